"""A function's twin has its globals, closure and defaults, and its rewritten code. The function is left as it is."""

import functools
import importlib
import inspect
import linecache
import marshal
from types import CellType, CodeType, FunctionType

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.base.lock import compiling
from adjoin.compiler.driver import cache
from adjoin.compiler.record.state import plain
from adjoin.compiler.signature.variant import fingerprint

HOOKS = "<adjoin's hooks>"  # a constant that the module takes the place of, so that no name is added to any scope
COMPREHENSIONS = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"


def twin(function: FunctionType) -> FunctionType | str:
    """Or the reason why it has none."""
    code = function.__code__
    if (found := _known.get(id(code))) is None:
        linecache.lazycache(code.co_filename, function.__globals__)  # its loader may have the text, as for a zip file
        found = _known[id(code)] = code, plain(_rewritten, code, code.co_filename)
    if isinstance(rewritten := found[1], str):
        return rewritten
    closure = function.__closure__
    if rewritten.co_freevars != code.co_freevars:
        cells = dict(zip(code.co_freevars, closure or ()))
        closure = tuple(cells.get(name, CellType()) for name in rewritten.co_freevars)
    made = FunctionType(rewritten, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def is_rewritten(code: CodeType) -> bool:
    return id(code) in _made


_known: dict[int, tuple[CodeType, CodeType | str]] = {}  # by id, since the hash of code takes as long as it is
_made: dict[int, CodeType] = {}


@functools.cache
def _rewritten(code: CodeType, file: str) -> CodeType | str:
    """Code objects compare equal without regard to their file."""

    def translate() -> bytes:
        from adjoin.compiler.record.python.translation import translated  # LibCST is slow to import

        with compiling():
            return marshal.dumps(translated(code))

    try:
        rewritten = marshal.loads(cache.remembered(("rewritten", fingerprint(code)), translate))
        return _linked(rewritten, _originals(rewritten, code))
    except Unsupported as error:
        return error.reason


def _is_inline(code: CodeType) -> bool:
    """Whether it is rewritten with the function around it, as a comprehension and the body of a class are."""
    return code.co_name in COMPREHENSIONS or not code.co_flags & inspect.CO_OPTIMIZED


def _defined_in(code: CodeType) -> list[CodeType]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [x for each in inner for x in (_defined_in(each) if _is_inline(each) else [each])]


def _originals(rewritten: CodeType, original: CodeType) -> dict[int, CodeType]:
    """The functions that a twin defines may outlive the run, so they get the very code that they always have."""
    new, old = (sorted(_defined_in(code), key=lambda each: each.co_name) for code in (rewritten, original))
    if [(x.co_name, x.co_freevars) for x in new] != [(x.co_name, x.co_freevars) for x in old]:
        raise Unsupported(f"the functions that {original.co_qualname} defines do not match its text")
    return dict(zip(map(id, new), old))


def _linked(code: CodeType, originals: dict[int, CodeType]) -> CodeType:
    def linked(constant: object) -> object:
        if isinstance(constant, CodeType):
            return originals.get(id(constant)) or _linked(constant, originals)
        return importlib.import_module(f"{__package__}.hooks") if constant == HOOKS else constant

    made = code.replace(co_consts=tuple(map(linked, code.co_consts)))
    _made[id(made)] = made
    return made
