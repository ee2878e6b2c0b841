"""Finds the text of a function, makes sure that it is what was loaded, and parses that alone with LibCST."""

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from adjoin.compiler.frontend.syntax import Source, Syntax
from adjoin.compiler.site import Unsupported
from adjoin.runtime.entry import describe

NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
OPERATORS = "BINARY_OP", "IS_OP", "CONTAINS_OP", "UNARY_"


def syntax_of(code: CodeType) -> Syntax:
    # Code objects compare equal without regard to their file.
    return _syntax_of(code, code.co_filename)


@functools.lru_cache(maxsize=4096)
def _syntax_of(code: CodeType, file: str) -> Syntax:
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    if not lines:
        cure = "Define it in a file or a notebook cell, not at the prompt or through exec."
        raise Unsupported(f"the source of {code.co_qualname} cannot be found", cure)
    text = "".join(lines)
    node = _find(code, text)
    if node is None:
        raise Unsupported(f"{file} has changed since {code.co_qualname} was loaded from it", "Reload the module.")
    if isinstance(node, ast.Lambda):
        segment, first = f"({ast.get_source_segment(text, node)})", node.lineno
    else:
        # An indented definition is put under an `if`: taking its indent away would change its strings.
        segment, first = "".join(lines[node.lineno - 1 : node.end_lineno]), node.lineno - bool(node.col_offset)
        segment = "if True:\n" * bool(node.col_offset) + segment
    module = cst.parse_module(segment)
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    statement: cst.CSTNode = module.body[0]
    if isinstance(statement, cst.If):
        statement = statement.body.body[0]
    elif isinstance(statement, cst.SimpleStatementLine):
        statement = cst.ensure_type(statement.body[0], cst.Expr).value
    assert isinstance(statement, (cst.FunctionDef, cst.Lambda))
    numbers = {each: position.start.line + first - 1 for each, position in positions.items()}
    owner = code.co_qualname.split(".")[-2:-1]
    return Source(file, lines, numbers, owner[0] if owner and owner != ["<locals>"] else "").syntax(statement)


@functools.lru_cache(maxsize=32)
def _index(text: str) -> tuple[list[ast.AST], list[CodeType]]:
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(text)
            compiled = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except SyntaxError:
            return [], []
    kinds = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
    return [node for node in ast.walk(tree) if isinstance(node, kinds)], list(nested(compiled))


def _find(code: CodeType, text: str) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    nodes, codes = _index(text)
    if code.co_name == "<lambda>":
        spots = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
        lambdas = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno]
        # Of the lambdas whose body holds all of the code, the innermost.
        found: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda] = [
            node for node in lambdas if all(_holds(node.body, spot) for spot in spots) and (spots or len(lambdas) == 1)
        ]
    else:
        functions = (node for node in nodes if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
        found = [
            node
            for node in functions
            if node.name == code.co_name and [*node.decorator_list, node][0].lineno == code.co_firstlineno
        ]
    if not found:
        return None
    # Test runners rewrite assertions, and python -O drops them.
    asserts = [node for node in ast.walk(found[-1]) if isinstance(node, ast.Assert)]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    wanted = _gist(code, skipped)
    twins = (each for each in codes if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno))
    return found[-1] if any(_gist(each, skipped) == wanted for each in twins) else None


def _holds(node: ast.expr, spot: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= spot <= (node.end_lineno or 0, node.end_col_offset or 0)


def _gist(code: CodeType, skipped: set[int]) -> set[object]:
    """The names, constants and operators of some code and where they stand, without what depends on its context."""
    found = set[object]()
    for each in dis.get_instructions(code):
        line, _, column, end = each.positions or (None,) * 4
        if isinstance(each.argval, CodeType):
            found |= _gist(each.argval, skipped)
        elif not line or column is None or line in skipped:
            continue
        elif each.opcode in dis.hasconst and each.argval is not None:
            found.add((line, column, describe(each.argval) if type(each.argval) is frozenset else repr(each.argval)))
        elif each.opcode in NAMING and not isinstance(each.argval, tuple):
            found.add((line, column, each.argval))
        elif each.opname.startswith(OPERATORS):
            found.add((line, column, each.opname, each.arg))
        elif "JUMP" in each.opname and not skipped:  # rewritten assertions move the jumps around them
            found.add((line, column, end, each.opname))
    return found
