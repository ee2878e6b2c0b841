"""The text of an emitted module: its imports, constants and functions."""

import builtins
import keyword
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.compiler.backend import origins
from adjoin.compiler.backend.comments import Note, Noted, comment, with_note
from adjoin.compiler.backend.wrapping import INDENT, WIDTH, fitted
from adjoin.compiler.backend.wrapping import quoted as quoted
from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.base.spelling import is_name
from adjoin.compiler.ir.types import Type
from adjoin.compiler.signature.names import DEVICE_NAMES, RESERVED, Names
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import home_of
from adjoin.runtime.structures import is_trusted

IMPORT_WIDTH = 88  # beyond this, an import sorter with its default settings would put each name on a line of its own


@dataclass
class Suite:
    """A compound statement."""

    header: str
    body: list["Suite | str"] = field(default_factory=list)
    site: Site | None = field(default=None, compare=False)
    note: Note | None = field(default=None, compare=False)


Line = Suite | str


def check_nesting(lines: Iterable[Line], depth: int = 0, loops: int = 0, site: Site | None = None) -> None:
    """Of a function's body."""
    for suite in (line for line in lines if isinstance(line, Suite)):
        inside, at = loops + suite.header.startswith(("for ", "while ")), suite.site or site
        if inside > limits.DEEPEST_LOOPS:
            raise limits.too_deep(at, "loops, with one for each axis of an array,", limits.DEEPEST_LOOPS)
        if depth == limits.DEEPEST_INDENT:
            raise limits.too_deep(at, "the derivative's branches and loops", limits.DEEPEST_INDENT)
        check_nesting(suite.body, depth + 1, inside, at)


def render(lines: Iterable[Line], indent: str = "", comments: bool = True) -> list[str]:
    text = []
    for line in lines:
        if isinstance(line, Suite):
            text += with_note(fitted(line.header, indent), line.note if comments else None, indent)
            text += render(line.body or ["pass"], indent + INDENT, comments)
        elif isinstance(line, Noted) and comments:
            text += with_note(fitted(line, indent), line.note, indent)
        elif line.startswith("#") and len(indent + line) > WIDTH:
            text.append((indent + line)[: WIDTH - 3] + "...")
        elif isinstance(line, origins.Raising):
            text += [origins.raising(row, line.sites) for row in fitted(line, indent)]
        else:
            text += fitted(line, indent)
    return text


class Module:
    """`avoid` has the names of the user's parameters, which must not hide what the entry functions use.

    The `target` is "cpu", "python" or "cuda". For the last, only the kernels are compiled.
    """

    def __init__(self, target: str, avoid: Iterable[str] = (), standalone: bool = False) -> None:
        self.compiled, self.device, self.standalone = target == "cpu", target == "cuda", standalone
        self.dynamic = False  # whether the entry that is being written has a session of `runtime.interpreted`
        self.repeats = False  # whether its sweeps may run again, which must have no effects
        self.reserved = RESERVED | DEVICE_NAMES if self.device else RESERVED
        self.names = Names({*self.reserved, *avoid})
        self.entry = "entry" if "entry" not in avoid else self.names.fresh("entry")
        self.externals: dict[str, object] = {}
        self.constants: dict[str, str] = {}
        self.data_file = ""  # the name of the file for the `tables`; without one, the text holds them
        self.tables: dict[str, NDArray[Any]] = {}  # the large arrays, by their keys
        self.functions: list[list[Line]] = []
        self.shared: dict[object, str] = {}  # the names of what was defined once for several uses
        self.repeated = set[object]()  # the forms of the small loops that share functions
        self.locals = set[str]()  # of the entry functions, which would hide a constant or an external
        self._used = set[str]()
        self._sites: dict[object, list[list[Site]]] = {}

    def _global(self, wish: str) -> str:
        # The functions that the interpreter runs number their parameters.
        while (name := self.names.fresh(wish)) in self.locals or re.fullmatch(r"x\d+", name):
            pass
        return name

    def use(self, name: str) -> str:
        """Note that the text uses this function of NumPy, of the runtime, or built in."""
        self._used.add(name.partition(".")[0])
        return name

    def constant(self, wish: str, text: str) -> str:
        if (wish, text) not in self.shared:
            self.shared[wish, text] = self._global(wish)
            self.constants[self.shared[wish, text]] = text
        return self.shared[wish, text]

    def origins(self) -> str:
        """The name of the context that leads tracebacks to the user's lines."""
        if origins not in self.shared:
            self.shared[origins] = self._global("ORIGINS")
        return self.shared[origins]

    def share(self, key: object, lines: Sequence[Line]) -> object:
        """The key in `shared` of a function with these lines. Only those that raise for the same lines are one."""
        sites = origins.sites_of(render(lines, comments=False))
        key = key, *((each[0].file, each[0].line) for each in sites)
        for known, new in zip(self._sites.setdefault(key, sites), sites):
            known += [site for site in new if site not in known]
        return key

    def numba_type(self, type: Type) -> str:
        scalar = self.use(f"numba.{'boolean' if type.dtype == bool else type.dtype}")
        name = "BOOL" if type.dtype == bool else f"{type.dtype.kind.upper()}{8 * type.dtype.itemsize}"
        if type.rank is None:
            return self.constant(name, scalar)
        text = f'numba.types.Array({scalar}, {type.rank}, "{"C" if type.contiguous else "A"}")'
        return self.constant(f"{name}_{type.rank}D{'' if type.contiguous else '_STRIDED'}", text)

    def external(self, thing: object) -> str:
        """The name of one of the user's classes or functions."""
        name = getattr(thing, "__name__", type(thing).__name__.lower())
        if getattr(builtins, name, None) is thing and name not in self.locals:
            return name
        if vars(np).get(name) is thing and "np" not in self.locals:
            return self.use(f"np.{name}")
        if thing is AdjoinError and name not in self.locals:
            return self.use(name)
        if id(thing) not in self.shared:
            self.shared[id(thing)] = self._global(name)
            self.externals[self.shared[id(thing)]] = thing
        return self.shared[id(thing)]

    def text(self, header: Sequence[str], imports: Sequence[str] = ()) -> str:
        """Without `imports` for them, the externals must be put in the module's namespace before it runs."""
        packages = [
            line for name, line in (("numba", "import numba"), ("np", "import numpy as np")) if name in self._used
        ]
        used = sorted(name for name in self._used - {"np", "numba"} if not hasattr(builtins, name))
        used = sorted([*used, "entry" if self.entry == "entry" else f"entry as {self.entry}"])
        source = "adjoin.runtime.device" if self.device else "adjoin.runtime"
        runtime = f"from {source} import {', '.join(used)}"
        if len(runtime) > IMPORT_WIDTH:
            names = textwrap.indent(textwrap.fill(", ".join(used), WIDTH - len(INDENT)), INDENT)
            runtime = f"from {source} import (  # isort: skip\n{names}\n)"
            packages += [""] * bool(packages)
        lines = [*header, "", *packages, runtime, *imports]
        if self.constants:
            lines += ["", *render(f"{name} = {text}" for name, text in self.constants.items())]
        for function in self.functions:
            lines += ["", "", *render(function)]
        if origins in self.shared:
            rows = [INDENT + "{", *origins.table(lines, self.standalone), INDENT + "}", ")"]
            about = "# For tracebacks: lines of the source, with their callers, and the lines here that raise for them."
            lines += ["", "", about, f"{self.origins()} = {self.entry}.Origins(", *rows]
        return "\n".join(lines) + "\n"


class LocalNames(Names):
    """For an entry function. Its variables and the module's globals keep apart, whichever comes first."""

    def __init__(self, module: Module, taken: Iterable[str]) -> None:
        super().__init__(taken)
        self.module = module

    def fresh(self, wish: str) -> str:
        self.taken.update(self.module.externals, self.module.constants)
        self.module.locals.add(name := super().fresh(wish))
        return name


def paragraph(text: str) -> list[str]:
    return [comment(line) for line in textwrap.wrap(text, WIDTH - 2, break_on_hyphens=False)]


def importable(thing: object) -> tuple[str, str]:
    """The module and the name by which an emitted file can import this."""
    own = (
        (module, name)
        for module, found in list(sys.modules.items())
        if not is_trusted(found) or module == "mpi4py.MPI"
        for name, x in getattr(found, "__dict__", {}).items()
        if x is thing and is_name(name)
    )
    module, name = home_of(thing) or next(own, ("__main__", ""))
    if module == "__main__":
        raise Unsupported(f"the emitted file would have to import {thing!r}", "Define it at the top level of a module.")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in (*module.split("."), name)):
        raise Unsupported(f"the emitted file would have to import {name} from {module}", "Rename that file.")
    return module, name
