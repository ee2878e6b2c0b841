"""Finds the text of a function, makes sure that it is what was loaded, and parses that alone with LibCST."""

import __future__

import ast
import contextlib
import dis
import functools
import inspect
import itertools
import linecache
import os
import threading
import unicodedata
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FunctionType
from typing import NamedTuple

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from adjoin.compiler import library
from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.parsing import generated
from adjoin.compiler.frontend.parsing.syntax import Source, Syntax
from adjoin.compiler.signature.bytecode import nested
from adjoin.runtime.entry import describe

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
OPERATORS = "BINARY_", "BUILD_", "IS_OP", "CONTAINS_OP", "UNARY_", "UNPACK_", "RAISE_", "YIELD_", "STORE_S", "DELETE_S"
KINDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
LIBRARY = os.path.join(os.path.dirname(library.__file__), "")
PARSER_STACK = 32 << 20
CURE = (
    "Define it in a file, or in an IPython or Jupyter cell with no %% magic. Python keeps no text for the plain prompt,"
    " python -c, standard input, exec or eval."
)


class Parsed(NamedTuple):
    """A module that holds one `definition`, and begins at line `first` of its file. `owner` is the enclosing class."""

    module: cst.Module
    definition: cst.FunctionDef | cst.Lambda
    first: int
    owner: str


def syntax_of(function: FunctionType, is_numbas: bool = False) -> Syntax:
    """A function that Numba compiles needs no source, since Numba reads only its bytecode."""
    file = function.__code__.co_filename
    linecache.lazycache(file, function.__globals__)  # its loader may have the text, as for a zip file
    try:
        # Code objects compare equal without regard to their file.
        return _syntax_of(function.__code__, file)
    except Unsupported as error:
        if is_numbas and error.cure is CURE:
            with contextlib.suppress(generated.Unreadable):
                return _rewritten(function, function.__code__)
        raise


@functools.lru_cache(maxsize=256)
def _rewritten(function: FunctionType, code: CodeType) -> Syntax:
    lines = generated.text_of(function, code.co_name.strip("<>").replace("lambda", "anonymous"))
    return _numbered(_read("\n".join(lines), 1, code.co_qualname), f"<bytecode of {code.co_name.strip('<>')}>", lines)


@functools.lru_cache(maxsize=4096)
def _syntax_of(code: CodeType, file: str) -> Syntax:
    found = _of_the_library(code) if file.startswith(LIBRARY) else None
    return _numbered(found or parsed(code), file, linecache.getlines(file))


def _of_the_library(code: CodeType) -> Parsed | None:
    """adjoin's own text needs no checking. It is formatted, so a `def` ends where its indent does."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    start = next((k for k, line in enumerate(lines) if line.lstrip().startswith(f"def {code.co_name}(")), None)
    if start is None:  # a lambda
        return None
    indent = lines[start].index("def")
    ends = (k for k in range(start + 1, len(lines)) if lines[k][: indent + 1].strip() not in ("", ")"))
    segment = "".join(["if True:\n"] * bool(indent) + lines[start : next(ends, None)])
    return _read(segment, code.co_firstlineno + start - bool(indent), code.co_qualname, is_shallow=True)


def _numbered(found: Parsed, file: str, lines: Sequence[str]) -> Syntax:
    module, definition, first, owner = found

    def numbers() -> dict[cst.CSTNode, int]:
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        return {each: position.start.line + first - 1 for each, position in positions.items()}

    return Source(file, lines, numbers, owner).syntax(definition)


def parsed(code: CodeType) -> Parsed:
    file = code.co_filename
    linecache.checkcache(file)
    lines, name = linecache.getlines(file), code.co_qualname
    node = _find(code, text := "".join(lines))
    if node is None and file.startswith("<"):
        raise Unsupported(f"the source of {name} cannot be found", CURE)
    if not lines:
        raise Unsupported(f"the source of {name} cannot be found, since {file} cannot be read", CURE)
    if node is None:
        cure = "Reload the module, or start Python again."
        raise Unsupported(f"{file} has changed since {name} was loaded from it", cure)
    if (line := _too_deep(node)) is not None:
        site = Site(file, line, lines[line - 1].strip(), code.co_name)
        raise limits.too_deep(site, "expressions and statements", limits.DEEPEST_SYNTAX)
    if isinstance(node, ast.Lambda):
        segment, first = f"({ast.get_source_segment(text, node)})", node.lineno
    else:
        # An indented definition is put under an `if`: taking its indent away would change its strings.
        indented = bool(lines[node.lineno - 1][: node.col_offset].rpartition("\f")[2])
        segment = "".join(lines[node.lineno - 1 : node.end_lineno])
        if indented:
            segment = "if True:\n" + segment
        first = node.lineno - indented
    return _read(segment, first, name)


def _read(segment: str, first: int, name: str, is_shallow: bool = False) -> Parsed:
    """Parses a definition, whose text starts at the line `first`."""
    try:
        module = cst.parse_module(segment) if is_shallow else _parsed(segment)
    except (cst.ParserSyntaxError, cst.CSTValidationError):
        reason = f"LibCST, which adjoin reads source with, cannot parse {name}"
        raise Unsupported(reason, "Run a formatter on it: a stray backslash or form feed can be the cause.") from None
    module = module if segment.isascii() else module.visit(_Normalised())
    statement: cst.CSTNode = module.body[0]
    if isinstance(statement, cst.If):
        statement = statement.body.body[0]
    elif isinstance(statement, cst.SimpleStatementLine):
        statement = cst.ensure_type(statement.body[0], cst.Expr).value
    assert isinstance(statement, (cst.FunctionDef, cst.Lambda))
    classes = [part for part, inner in itertools.pairwise(name.split(".")) if part[0] != "<" and inner != "<locals>"]
    return Parsed(module, statement, first, classes[-1] if classes else "")


def _parsed(text: str) -> cst.Module:
    """LibCST's parser recurses on the machine's stack, of which a thread may have 2 MB or less."""
    with ThreadPoolExecutor(1) as pool:
        usual = threading.stack_size(PARSER_STACK)
        try:
            parsing = pool.submit(cst.parse_module, text)
        except RuntimeError:  # no thread can be started, as while the interpreter exits
            return cst.parse_module(text)
        finally:
            threading.stack_size(usual)
        return parsing.result()


def _too_deep(node: ast.AST) -> int | None:
    """The first line that is beyond the limit. Each further term of a sum is a level."""
    level = [node]
    for _ in range(limits.DEEPEST_SYNTAX):
        if not (level := [child for each in level for child in ast.iter_child_nodes(each)]):
            return None
    return min((each.lineno for each in level if isinstance(each, (ast.expr, ast.stmt))), default=None)


class _Normalised(cst.CSTTransformer):
    """To Python, the micro sign and the Greek mu are one name."""

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        return updated_node.with_changes(value=unicodedata.normalize("NFKC", updated_node.value))


@functools.lru_cache(maxsize=32)
def _index(text: str, flags: int) -> tuple[dict[int, list[Definition]], dict[int, list[CodeType]]]:
    """The definitions in a file, and what they compile to, by their first lines."""
    nodes, codes = dict[int, list[Definition]](), dict[int, list[CodeType]]()
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(text)
            compiled = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | flags, dont_inherit=True)
        except (SyntaxError, ValueError):  # the latter for a null byte
            return nodes, codes
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            nodes.setdefault([*getattr(node, "decorator_list", ()), node][0].lineno, []).append(node)
    for code in nested(compiled):
        codes.setdefault(code.co_firstlineno, []).append(code)
    return nodes, codes


def _find(code: CodeType, text: str) -> Definition | None:
    # A cell inherits this flag from earlier ones.
    nodes, codes = _index(text, code.co_flags & __future__.annotations.compiler_flag)
    found = [node for node in nodes.get(code.co_firstlineno, ()) if getattr(node, "name", "<lambda>") == code.co_name]
    if found[1:]:
        spots = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
        if not spots:
            reason = "there are several lambdas on this line, and Python has kept no columns to tell them apart"
            raise Unsupported(reason, "Give each a line of its own, or unset PYTHONNODEBUGRANGES.")
        # Of the lambdas whose body holds all of the code, the innermost is last.
        found = [node for node in found if isinstance(node, ast.Lambda) and all(_holds(node.body, x) for x in spots)]
    if not found:
        return None
    if code in codes.get(code.co_firstlineno, ()):  # which compares their positions too
        return found[-1]
    # Test runners rewrite assertions, with names that no source can have.
    rewritten = any(name.startswith("@") for each in nested(code) for name in each.co_names)
    asserts = [node for node in ast.walk(found[-1]) if isinstance(node, ast.Assert)] if rewritten else []
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    wanted = _gist(code, skipped)
    twins = (each for each in codes.get(code.co_firstlineno, ()) if each.co_name == code.co_name)
    return found[-1] if any(_gist(each, skipped) == wanted for each in twins) else None


def _holds(node: ast.expr, spot: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= spot <= (node.end_lineno or 0, node.end_col_offset or 0)


def _gist(code: CodeType, skipped: set[int]) -> set[object]:
    """The names, constants and operators of some code and where they stand, without what depends on its context."""
    count = code.co_argcount + code.co_kwonlyargcount
    count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    found: set[object] = {(code.co_firstlineno, code.co_varnames[:count], code.co_argcount, code.co_flags & KINDS)}
    instructions = list(dis.get_instructions(code))
    for each, following in itertools.zip_longest(instructions, instructions[1:]):
        line, _, column, end = each.positions or (None,) * 4
        if not line or line in skipped:
            continue
        if isinstance(each.argval, CodeType):
            found |= _gist(each.argval, skipped)
        elif each.opname == "KW_NAMES" or following and following.opname == "CALL_KW":
            # The names of a call's keywords stand where the call does, and that depends on its context.
            found.add(code.co_consts[each.arg or 0])
        elif each.opcode in dis.hasconst and each.argval is not None:
            found.add((line, column, describe(each.argval) if type(each.argval) is frozenset else repr(each.argval)))
        elif each.opcode in NAMING and not (skipped and isinstance(each.argval, tuple)):
            found.add((line, column, each.argval))
        elif each.opname.startswith(OPERATORS):
            found.add((line, column, each.opname, each.arg))
        elif "JUMP" in each.opname and not skipped:  # rewritten assertions move the jumps around them
            found.add((line, column, end, each.opname))
    return found
