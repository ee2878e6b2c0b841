"""From a function's code to the code of its rewritten text, with the same file, lines, scopes and closure."""

import __future__

import ast
import warnings
from types import CodeType

from adjoin.compiler.frontend.parsing.source import parsed
from adjoin.compiler.record.python.rewriting import Rewriter


def translated(code: CodeType) -> CodeType:
    """Raises Unsupported if the text cannot be had."""
    module, definition, first, owner = parsed(code)
    text = module.visit(Rewriter(definition, owner)).code
    with warnings.catch_warnings(action="ignore"):  # the user has seen them when the file was imported
        statement = ast.parse(text).body[0]
        statement = statement.body[0] if isinstance(statement, ast.If) else statement
        _place(statement, first - 1)
        flags = code.co_flags & __future__.annotations.compiler_flag
        scope: CodeType = compile(
            _in_scopes(statement, code, owner), code.co_filename, "exec", flags, dont_inherit=True
        )
    for _ in range(3):
        *_, scope = (each for each in scope.co_consts if isinstance(each, CodeType))
    return scope.replace(co_qualname=code.co_qualname)


def _place(node: ast.AST, shift: int, has_columns: bool = False) -> None:
    """The columns of rewritten text would make a traceback underline the wrong words.

    Those in the functions that it defines tell one from another.
    """
    pending = [(node, has_columns)]
    while pending:
        each, has_columns = pending.pop()
        if hasattr(each, "lineno"):
            each.lineno, each.end_lineno = each.lineno + shift, each.end_lineno + shift  # type: ignore[attr-defined]
            if not has_columns:
                each.col_offset = each.end_col_offset = -1  # type: ignore[attr-defined]
        has_columns = has_columns or isinstance(each, ast.Lambda) and each is not getattr(node, "value", None)
        pending += [(child, has_columns) for child in ast.iter_child_nodes(each)]


def _in_scopes(statement: ast.stmt, code: CodeType, owner: str) -> ast.Module:
    """In a class, for its private names and for `super`, inside a function that has its free variables."""
    owner = owner or "_"
    names = [name for name in code.co_freevars if name != "__class__"]
    declared = "pass" if owner in names else f"global {owner}"
    module = ast.parse(f"def _({', '.join(names)}):\n {declared}\n class {owner}: pass")
    module.body[0].body[1].body = [statement]  # type: ignore[attr-defined]
    return module
