"""The text of an emitted module: its imports, constants and functions."""

import builtins
import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from adjoin.compiler.backend.names import RESERVED, Names
from adjoin.compiler.ir.types import Type
from adjoin.compiler.site import Unsupported

WIDTH = 120
INDENT = "    "


@dataclass
class Suite:
    """A compound statement."""

    header: str
    body: list["Suite | str"] = field(default_factory=list)


Line = Suite | str


def quoted(text: str) -> str:
    """A string literal, in double quotes."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text).strip()


def render(lines: Iterable[Line], indent: str = "") -> list[str]:
    text = []
    for line in lines:
        if isinstance(line, Suite):
            text += [*_fitted(line.header, indent), *render(line.body or ["pass"], indent + INDENT)]
        elif line.startswith("#") and len(indent + line) > WIDTH:
            text.append((indent + line)[: WIDTH - 3] + "...")
        else:
            text += _fitted(line, indent)
    return text


def _fitted(line: str, indent: str) -> list[str]:
    """A long line is broken at the commas of its widest pair of brackets."""
    if len(indent + line) <= WIDTH:
        return [indent + line if line else ""]
    depth, quote, escaped, groups = 0, "", False, list[list[int]]()
    for position, c in enumerate(line):
        if quote:
            quote, escaped = "" if c == quote and not escaped else quote, c == "\\" and not escaped
        elif c in "\"'":
            quote = c
        elif c in "([{":
            depth += 1
            groups += [[position]] * (depth == 1)
        elif c in ")]}" or c == ",":
            if depth == 1:
                groups[-1].append(position)
            depth -= c != ","
    marks = max(groups, key=lambda marks: marks[-1] - marks[0], default=[0, 0])
    if marks[-1] - marks[0] < WIDTH // 4:
        return [indent + line]
    rows = [""]
    for start, stop in zip(marks, marks[1:]):
        item = line[start + 1 : stop + (stop != marks[-1])].strip()
        if rows[-1] and len(indent + INDENT + rows[-1] + item) >= WIDTH:
            rows.append("")
        rows[-1] = f"{rows[-1]} {item}".strip()
    inside = [text for row in rows for text in _fitted(row, indent + INDENT)]
    return [indent + line[: marks[0] + 1], *inside, indent + line[marks[-1] :]]


class Module:
    """`avoid` has the names of the user's parameters, which must not hide what the entry functions use."""

    def __init__(self, compiled: bool, avoid: Iterable[str] = ()) -> None:
        self.compiled = compiled
        self.names = Names({*RESERVED, *avoid})
        self.entry = "entry" if "entry" not in avoid else self.names.fresh("entry")
        self.externals: dict[str, object] = {}
        self.constants: dict[str, str] = {}
        self.functions: list[list[Line]] = []
        self.shared: dict[object, str] = {}  # the names of what was defined once for several uses
        self._used = set[str]()

    def use(self, name: str) -> str:
        """Note that the text uses this function of NumPy, of the runtime, or built in."""
        self._used.add(name.partition(".")[0])
        return name

    def constant(self, wish: str, text: str) -> str:
        if (wish, text) not in self.shared:
            self.shared[wish, text] = self.names.fresh(wish)
            self.constants[self.shared[wish, text]] = text
        return self.shared[wish, text]

    def numba_type(self, type: Type) -> str:
        scalar = self.use(f"numba.{'boolean' if type.dtype == bool else type.dtype}")
        if type.rank is None:
            return scalar
        text = f'numba.types.Array({scalar}, {type.rank}, "{"C" if type.contiguous else "A"}")'
        return self.constant(f"{type.dtype}_{type.rank}d{'' if type.contiguous else '_strided'}".upper(), text)

    def external(self, thing: object) -> str:
        """The name of one of the user's classes or functions."""
        name = getattr(thing, "__name__", "external")
        if getattr(builtins, name, None) is thing:
            return name
        if id(thing) not in self.shared:
            self.shared[id(thing)] = self.names.fresh(name)
            self.externals[self.shared[id(thing)]] = thing
        return self.shared[id(thing)]

    def text(self, header: Sequence[str], imports: Sequence[str] = ()) -> str:
        """Without `imports` for them, the externals must be put in the module's namespace before it runs."""
        packages = [
            line for name, line in (("numba", "import numba"), ("np", "import numpy as np")) if name in self._used
        ]
        used = sorted(name for name in self._used - {"np", "numba"} if not hasattr(builtins, name))
        used = sorted([*used, "entry" if self.entry == "entry" else f"entry as {self.entry}"])
        runtime = f"from adjoin.runtime import {', '.join(used)}"
        if len(runtime) > WIDTH:
            runtime = "from adjoin.runtime import (\n" + "".join(f"{INDENT}{name},\n" for name in used) + ")"
        lines = [*header, "", *packages, *[""] * bool(packages), runtime, *imports]
        lines += ["", *render(f"{name} = {text}" for name, text in self.constants.items())] * bool(self.constants)
        for function in self.functions:
            lines += ["", "", *render(function)]
        return "\n".join(lines) + "\n"


def paragraph(text: str) -> list[str]:
    return [comment(line) for line in textwrap.wrap(text, WIDTH - 2, break_long_words=False, break_on_hyphens=False)]


def importable(thing: object) -> tuple[str, str]:
    """The module and the name by which an emitted file can import this."""
    module, name = getattr(thing, "__module__", None) or "", getattr(thing, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not thing:
        raise Unsupported(f"the emitted file would have to import {thing!r}", "Define it at the top level of a module.")
    return module, name
