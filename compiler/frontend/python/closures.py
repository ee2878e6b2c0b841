"""Spells a function that was defined in the traced code, so that the interpreter can make it again."""

import dis
import types
from collections.abc import Iterator
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import descendants
from adjoin.compiler.frontend.python import expressions
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Closure


def remade(t: Tracer, closure: Closure) -> tuple[str, dict[str, Any]]:
    """The source of `make`, which returns the function, and the present values of the variables that it takes."""
    node, frame = closure.syntax.node, t.known(closure.frame, NameError, "")
    inner = list(descendants(node))
    private = any(isinstance(each, cst.Name) and (each.value[:2] == "__" or each.value == "super") for each in inner)
    assigns = any(isinstance(each, (cst.Nonlocal, cst.Global)) for each in inner)
    recurs = closure.syntax.name in closure.syntax.reads(node.body)
    if frame.library or private or assigns or recurs or closure.defaults:
        raise Unsupported("this function cannot be handed to the interpreter", "Define it outside.")
    if isinstance(node, cst.Lambda):
        body: list[cst.BaseStatement] = [cst.SimpleStatementLine([cst.Return(node)])]
    else:
        body = [node.with_changes(decorators=()), cst.SimpleStatementLine([cst.Return(node.name)])]
    text = cst.Module([cst.FunctionDef(cst.Name("make"), cst.Parameters(), cst.IndentedBlock(body))]).code
    names = sorted(set(_globals(compile(text, "", "exec"))))
    with t.within(frame):
        return text.replace("()", f"({', '.join(names)})", 1), {each: expressions.lookup(t, each) for each in names}


def _globals(code: types.CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if isinstance(each.argval, types.CodeType):
            yield from _globals(each.argval)
        elif each.opname == "LOAD_GLOBAL":
            yield each.argval
