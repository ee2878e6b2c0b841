"""Functions that the traced code has defined: their text, for the interpreter to make them again, and attributes."""

import dis
import types
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import libcst as cst

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import descendants
from adjoin.compiler.frontend.python import expressions
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import UNBOUND, Choice, Closure, Maybe, Vector, parts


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


def set_attribute(t: Tracer, function: Closure, name: str, value: Any) -> None:
    """Such as `terminal` of an event. A closure is a value with no identity, so the variables that hold it get another.

    That is refused if anything else might hold it too.
    """
    holders = [
        (owner, key, held)
        for owner, contents in t.state.items()
        for key, held in contents.items()
        if _may_hold(held, function)
    ]
    is_simple = all(held is function and owner in (t.frame, function.frame) for owner, _, held in holders)
    if not is_simple or value is UNBOUND or name.startswith("__"):
        cure = "Set its attributes right after its definition."
        raise Unsupported(f"`.{name}` of this function cannot be assigned to here", cure)
    changed = replace(function, attributes=tuple((dict(function.attributes) | {name: value}).items()))
    for owner, key, _ in holders:
        t.write(owner, key, changed)


def _may_hold(value: Any, function: Closure) -> bool:
    """One from the same definition that has other attributes is from another run of it."""
    if isinstance(value, Closure) and value.syntax is function.syntax and value.frame is function.frame:
        if dict(value.attributes).keys() == dict(function.attributes).keys():
            return True
    if isinstance(value, (Choice, Maybe, Vector)):
        return any(_may_hold(each, function) for each in vars(value).values())
    found = parts(value)
    return found is not None and any(_may_hold(each, function) for each in found[1])
