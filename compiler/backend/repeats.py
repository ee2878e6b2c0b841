"""Writes the decorators by which `runtime.sweeps` may run a derivative's sweeps again."""

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.module import Module, quoted
from adjoin.compiler.backend.outline import joined
from adjoin.compiler.derive.activity import Families
from adjoin.compiler.ir.flow import flows, reach
from adjoin.compiler.ir.nodes import Call, Function, Load, Scalar, Store, Value
from adjoin.compiler.ir.subroutines import Invoke, all_ops, subroutines
from adjoin.compiler.signature.request import SECOND, Request


def starts_unmasked(module: Module, derivative: Derivative) -> bool:
    """Whether the sweeps have products to speed up, and a NaN from one would get nowhere but into a derivative."""
    if not module.compiled or derivative.blames or derivative.interface.communicates or _products(derivative.primal):
        return False
    if derivative.few_products:
        return False
    functions = [function for function in (derivative.forward, derivative.reverse) if function]
    return any(map(_products, functions)) and all(map(_only_passes_on, functions))


def _products(function: Function) -> list[Value]:
    return [op.result for op in all_ops(function) if isinstance(op, Scalar) and op.name == "chain"]


def _only_passes_on(function: Function) -> bool:
    """A rule might test a derivative, or hand it to the interpreter."""
    whole = joined([*(subroutine.function for subroutine in subroutines(function)), function]).function
    node, edges, looked_at = Families(whole).node, list(flows(whole)), list[Value]()
    for op in whole.body.walk():
        if isinstance(op, Invoke):
            body = op.callee.function.body
            edges += [*zip(op.args, body.params), *zip(body.yields, op.results)]
            edges += [(body.params[k], op.args[k]) for k in op.callee.summary.writes]
        elif isinstance(op, Load):
            edges.append((op.array, op.result))
        elif isinstance(op, Store):
            edges.append((op.value, op.array))
        elif isinstance(op, Scalar) and not op.result.type.inexact or isinstance(op, Call) and op.callee.body:
            looked_at += op.args
        elif isinstance(op, Scalar):
            edges += [(arg, op.result) for arg in op.args]
        elif isinstance(op, Call):
            edges += [(source, target) for source in op.inputs for target in op.filled]
    reached = reach(_products(function), [(node(source), node(target)) for source, target in edges])
    return reached.isdisjoint(map(node, looked_at))


def sweep_decorators(
    module: Module, request: Request, derivative: Derivative, taken: list[int], stem: str, count: int, unmasked: bool
) -> list[str]:
    """For a whole sweep, or for the two of a pullback. It takes the leaves at the positions in `taken`."""
    if not module.repeats:
        return []
    leaves = [derivative.interface.leaves[k] for k in taken]
    options: dict[str, object] = {"leaves": len(leaves), "kept": len(derivative.kept)}
    if written := [k for k, leaf in enumerate(leaves) if leaf.written]:
        options["written"] = written
    if unmasked:
        options["unmasked"] = True
    if module.device:
        options["transfers"] = f"({module.use('to_host')}, {module.use('to_device')})"
    if derivative.watch:
        options["watch"] = _watch(module, request, derivative, taken)
    # A Jacobian's two modes learn apart whether they need the tests for zero.
    wish = f"{stem.strip('_')}_{'sweep' if count == 1 else 'sweeps'}".upper()
    name = module.constant(wish, _call(module, "sweeps.Sweeps", options))
    return [f"@{name}.whole"] if count == 1 else [f"@{name}.forward", f"@{name}.reverse"]


def _watch(module: Module, request: Request, derivative: Derivative, taken: list[int]) -> str:
    watch = derivative.watch
    assert watch is not None
    results = [*derivative.kept, *watch.results]
    events = [[kind, *(text for site in sites for text in (site.short, site.text))] for kind, sites in watch.events]
    options: dict[str, object] = {
        "moved": [taken.index(k) for k in derivative.active],
        "results": len(results),
        "values": [results.index(position) for position in derivative.outputs],
        "events": f"[{', '.join(tuple_text(map(quoted, event)) for event in events)}]",
    }
    if (order := 2 if request.mode in SECOND else request.order) > 1:
        options["order"] = order
    if derivative.interface.nudge is not None:
        options["nudge"] = taken.index(derivative.interface.nudge)
    if derivative.interface.communicates:
        options["communicates"] = True
    return module.constant("WATCH", _call(module, "singular.Watch", options))


def _call(module: Module, function: str, options: dict[str, object]) -> str:
    return f"{module.use(function)}({', '.join(f'{key}={value}' for key, value in options.items())})"
