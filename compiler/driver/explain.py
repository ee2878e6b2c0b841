"""What becomes of each line of the user's source in a derivative, as a table, and what its tape will take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.driver.cost_model import Footprint, amount
from adjoin.compiler.driver.table import tabulated
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import Alloc, Call, Function, Op, Push, Scalar, Spread, Store
from adjoin.compiler.ir.subroutines import all_ops, subroutines
from adjoin.runtime.errors import size_text

WIDEST_SOURCE = 60


@dataclass
class _Line:
    site: Site
    active: bool = False
    threaded: bool = False
    keeps: dict[str, None] = field(default_factory=dict)
    reasons: dict[str, None] = field(default_factory=dict)


def interpreted(function: Function) -> Iterator[tuple[Op, Site, str]]:
    """The calls that are left to the interpreter, each with its line and why."""
    for op in function.body.walk():
        if isinstance(op, Call) and op.site and op.callee.foreign and op.callee.foreign.why:
            yield op, op.site, op.callee.foreign.why


def in_loops(function: Function) -> list[str]:
    """A warning for each line that is interpreted again and again."""
    lines = {
        site.short: f"{site.short} runs in the interpreter, inside a loop, since {why}:\n    {site.text}"
        for op, site, why in interpreted(function)
        if any(block.owner and block.owner.repeats for block in op.block.outward())
    }
    return list(lines.values())


def table(derivative: Derivative, where: str) -> str:
    """For a reverse derivative. `where` says how the lines run that are not interpreted."""
    function, lines = derivative.reverse, dict[tuple[str, int], _Line]()
    assert function is not None

    def line(site: Site) -> _Line:
        return lines.setdefault((site.file, site.line), _Line(site))

    for site in derivative.lines:
        line(site)
    primal = derivative.primal.body
    inputs, outputs = [primal.params[k] for k in derivative.active], [primal.yields[k] for k in derivative.outputs]
    activity = Activity(derivative.primal, inputs, outputs)
    reversing = {op for each in subroutines(function) if each.part for op in each.function.body.walk()}
    for op in primal.walk():
        if op.site and any(x in activity for x in ([op.value] if isinstance(op, Store) else op.results)):
            line(op.site).active = True
    for op in (op for op in all_ops(function) if op.site):
        assert op.site is not None
        own, around = line(op.site), (block.owner for block in op.block.outward())
        own.active |= op.site.reverse
        target = origin(op.array).op if isinstance(op, Store) else None
        if not op.site.reverse and (isinstance(op, Push) or isinstance(target, Alloc) and target.tape is not None):
            own.keeps["stored"] = None
        elif not op.site.reverse and isinstance(op, Scalar) and op.result.type.inexact:
            is_late = op in reversing or any(x and x.site and x.site.reverse for x in around)
            own.keeps |= {"recomputed": None} if is_late else {}
    for _, site, why in (*interpreted(derivative.primal), *interpreted(function)):
        line(site).reasons[why] = None
    for op in (x for each in all_ops(function) if isinstance(each, Spread) for x in each.walk() if x.site):
        assert op.site is not None
        line(op.site).threaded = True
    rows = [("line", "source", "derivative", "for the reverse sweep", "runs")]
    for _, each in sorted(lines.items()):
        source = each.site.text if len(each.site.text) <= WIDEST_SOURCE else f"{each.site.text[: WIDEST_SOURCE - 3]}..."
        runs = (
            f"interpreted: {'; '.join(each.reasons)}"
            if each.reasons
            else where + (", on threads" if each.threaded else "")
        )
        rows.append((each.site.short, source, "active" if each.active else "-", ", ".join(each.keeps) or "-", runs))
    return tabulated(rows)


def tape_size(derivative: Derivative) -> float:
    """In bytes, or NaN."""
    assert derivative.reverse is not None
    return sum(Footprint(derivative.reverse, derivative.interface.leaves).sizes(derivative.reverse.body).values())


def memory_use(whole: Derivative, bounded: Derivative | None, memory: int | None) -> str:
    """`whole` keeps its whole tape, and `bounded` is the same derivative under `memory`."""
    size = tape_size(whole)
    lines = [f"The whole tape takes {'up to ' if math.isfinite(size) else ''}{amount(size)}."]
    if bounded and bounded.reverse and memory:
        taken = tape_size(bounded)
        loops = Footprint(bounded.reverse, bounded.interface.leaves).checkpoints(taken)
        kept = "none" if taken == 0 else amount(taken)
        lines += [f"With memory={size_text(memory)}, {kept} of it is kept whole.", *loops]
    return "\n".join(lines)
