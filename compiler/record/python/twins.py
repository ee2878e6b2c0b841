"""A function's twin has its globals, closure and defaults, and its rewritten code. The function is left as it is."""

import importlib
import inspect
import linecache
import marshal
from types import CellType, CodeType, FunctionType, ModuleType

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.base.lock import compiling
from adjoin.compiler.driver import cache
from adjoin.compiler.record.state import ACTIVE, plain
from adjoin.compiler.signature.bytecode import digest, lines_of

HOOKS = "<adjoin's hooks>"  # a constant that the module takes the place of, so that no name is added to any scope
HOOKS_MODULE = f"{__package__}.hooks"
COMPREHENSIONS = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"
MOST_PARSED = 100  # functions in one recording. Text takes ten times as long to rewrite as bytecode
MOST_KEPT = 20_000  # pieces of code, of which `exec` may make more at every call

_known: dict[int, tuple[CodeType, CodeType | str]] = {}  # by id, since equal code may have other files and constants


def twin(function: FunctionType) -> FunctionType | str:
    """Or the reason why it has none."""
    code = function.__code__
    if id(code) not in _known:
        linecache.lazycache(code.co_filename, function.__globals__)  # its loader may have the text, as for a zip file
    if isinstance(found := rewritten(code), str):
        return found
    closure = function.__closure__
    if found.co_freevars != code.co_freevars:
        cells = dict(zip(code.co_freevars, closure or ()))
        closure = tuple(cells.get(name, CellType()) for name in found.co_freevars)
    made = FunctionType(found, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


def is_rewritten(code: CodeType) -> bool:
    """Its last constant is the module of the hooks."""
    last = code.co_consts[-1] if code.co_consts else None
    return type(last) is ModuleType and last.__name__ == HOOKS_MODULE


def rewritten(code: CodeType) -> CodeType | str:
    """Or the reason why it cannot be."""
    if (found := _known.get(id(code))) is None:
        if len(_known) > MOST_KEPT:
            _known.clear()
        found = _known[id(code)] = code, plain(_by_any_means, code, len(ACTIVE.tape.recorded) > MOST_PARSED)
    return found[1]


def _by_any_means(code: CodeType, is_hurried: bool) -> CodeType | str:
    reasons = []
    for means in (_from_bytecode, _from_text) if is_hurried else (_from_text, _from_bytecode):
        try:
            return means(code)
        except Unsupported as error:
            reasons.append(error.reason)
    return ", and ".join(reasons)


def _from_bytecode(code: CodeType) -> CodeType:
    from adjoin.compiler.record.python.bytecode import instrumented  # it needs the hooks, which need this module

    return instrumented(code, lambda inner: _from_bytecode(inner) if _is_inline(inner) else inner)


def _from_text(code: CodeType) -> CodeType:
    def translate() -> bytes:
        from adjoin.compiler.record.python.translation import translated  # LibCST is slow to import

        with compiling():
            return marshal.dumps(translated(code))

    if _is_inline(code) or not linecache.getlines(code.co_filename):
        raise Unsupported("it has no text")
    docstring = [each for each in code.co_consts[:1] if isinstance(each, str)]
    key = "rewritten", digest(code), code.co_filename, lines_of(code), docstring  # a twin has all of these
    found = marshal.loads(cache.remembered(key, translate))
    return _linked(found, _originals(found, code))


def _is_inline(code: CodeType) -> bool:
    """Whether it is rewritten with the function around it, as a comprehension and the body of a class are."""
    return code.co_name in COMPREHENSIONS or not code.co_flags & inspect.CO_OPTIMIZED


def _defined_in(code: CodeType) -> list[CodeType]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [x for each in inner for x in (_defined_in(each) if _is_inline(each) else [each])]


def _originals(code: CodeType, original: CodeType) -> dict[int, CodeType]:
    """The functions that a twin defines may outlive the run, so they get the very code that they always have."""
    new, old = (sorted(_defined_in(outer), key=lambda each: each.co_name) for outer in (code, original))
    if [(x.co_name, x.co_freevars) for x in new] != [(x.co_name, x.co_freevars) for x in old]:
        raise Unsupported(f"the functions that {original.co_qualname} defines do not match its text")
    return dict(zip(map(id, new), old))


def _linked(code: CodeType, originals: dict[int, CodeType]) -> CodeType:
    hooks = importlib.import_module(HOOKS_MODULE)

    def linked(constant: object) -> object:
        if isinstance(constant, CodeType):
            return originals.get(id(constant)) or _linked(constant, originals)
        return hooks if type(constant) is str and constant == HOOKS else constant

    return code.replace(co_consts=(*map(linked, code.co_consts), hooks))
