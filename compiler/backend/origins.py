"""Keeps track of the source line behind each emitted line that can raise, and writes the table for tracebacks."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from adjoin.compiler.backend.wrapping import INDENT, fitted, quoted
from adjoin.compiler.base.errors import Site
from adjoin.compiler.ir.nodes import Call, Callee, Check, Function
from adjoin.compiler.ir.subroutines import all_ops
from adjoin.runtime.tracebacks import Calls


class Raising(str):
    """A line of text that can raise. It has several `sites` when its function serves several callers."""

    sites: list[Site]


def raising(text: str, sites: list[Site]) -> str:
    line = Raising(text)
    line.sites = sites
    return line if sites else text


def sites_of(lines: Iterable[object]) -> list[list[Site]]:
    return [line.sites for line in lines if isinstance(line, Raising)]


def speaks_for_a_line(callee: Callee) -> bool:
    """Whether the interpreter runs something of the user's there, rather than fetching a result."""
    return bool(callee.body) and (callee.foreign is None or bool(callee.foreign.why))


def can_raise(function: Function) -> bool:
    ops = (op for op in all_ops(function) if op.site)
    return any(isinstance(op, Check) or isinstance(op, Call) and speaks_for_a_line(op.callee) for op in ops)


def table(lines: Sequence[str], portable: bool) -> list[str]:
    """The entries of the dict that `runtime.tracebacks.Origins` takes, for a module that starts with these lines."""
    numbers, number = dict[Calls, list[int]](), 0
    for line in lines:
        number += 1 + line.count("\n")
        if isinstance(line, Raising):
            numbers.setdefault(_common_calls(line.sites), []).append(number)
    rows = []
    for calls, found in numbers.items():
        texts = [f"({quoted(_imported(file) if portable else file)}, {k}, {quoted(name)})" for file, k, name in calls]
        rows += fitted(f"({', '.join(texts)}{',' * (len(texts) == 1)}): {found},", 2 * INDENT)
    return rows


def _common_calls(sites: Sequence[Site | None]) -> Calls:
    """As far outward as all of the sites agree."""
    places = {(site.file, site.line, site.function) if site else None for site in sites}
    if len(places) > 1 or (place := places.pop()) is None:
        return ()
    return (*_common_calls([site.caller for site in sites if site]), place)


def _imported(file: str) -> str:
    """The path below the folder that it is imported from. Python looks for such a name along `sys.path`."""
    path = Path(file)
    outside = (folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return path.relative_to(next(outside, path.parent)).as_posix()
