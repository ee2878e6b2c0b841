"""Strings made from run-time values, and the calls that hand them to the interpreter: `print` and `raise`.

Such a string is kept as the Python code that makes it. Nothing can be computed from it.
"""

import re
from collections.abc import Iterable
from typing import Any

from adjoin.compiler.frontend import containers
from adjoin.compiler.frontend.tracer import Tracer
from adjoin.compiler.frontend.values import Array, Maybe, Number, Object, Text, Vector, is_static, kind_of
from adjoin.compiler.ir.nodes import Call, Callee, Value
from adjoin.compiler.site import Unsupported
from adjoin.runtime.entry import is_literal, literal


def make(t: Tracer, code: str, values: Iterable[Any]) -> Any:
    """What `code` gives, with each NUL in it standing for one of the values."""
    values = [_snapshot(t, value) for value in values]
    if all(map(is_static, values)):
        names = iter(range(len(values)))
        return eval(re.sub("\0", lambda _: f"values[{next(names)}]", code), {"values": values})
    return Text(code, tuple(values))


def _snapshot(t: Tracer, value: Any) -> Any:
    """The value as it is now, whatever is written to it later."""
    if isinstance(value, Array):
        return Array(t.b.map(value.ir.shape, lambda index: t.b.load(value.ir, index), value.dtype))
    if isinstance(value, Object) and value.cls is dict:
        keys = containers.keys(t, value)
        return make(t, "{" + "\0: \0, " * len(keys) + "}", [x for key in keys for x in (key, t.peek(value, key))])
    if isinstance(value, Object) and value.cls is list:
        items = containers.items_of(t, value)
        if not isinstance(items, Vector):
            return Text("[" + "\0, " * len(items) + "]", tuple(_snapshot(t, item) for item in items))
    return tuple(_snapshot(t, item) for item in value) if type(value) is tuple else value


def host_call(t: Tracer, name: str, statement: str, values: Iterable[Any]) -> None:
    """Have the interpreter run a statement, with each NUL in it standing for one of the values."""
    args, externals = list[Value](), list[object]()

    def fill(code: str, values: Iterable[Any]) -> str:
        rest = iter(values)
        return re.sub("\0", lambda _: spell(next(rest)), code)

    def spell(value: Any) -> str:
        if isinstance(value, (Number, Array)):
            args.append(value.ir)
            param = f"x{len(args)}"
            return (
                f"{type(value.ir.type.dtype.type(0).item()).__name__}({param})"
                if isinstance(value, Number) and value.weak
                else param
            )
        if isinstance(value, Text):
            return f"({fill(value.code, value.values)})"
        if isinstance(value, Maybe):
            return f"({spell(value.value)} if {spell(Number(value.present, False))} else None)"
        if type(value) is tuple:
            return fill("(" + "\0, " * len(value) + ")", value)
        if not is_static(value):
            raise Unsupported(f"{kind_of(value)} cannot be turned into text here", "Print its numbers or arrays.")
        if is_literal(value):
            return literal(value)
        externals.append(value)
        return f"\0{len(externals) - 1}\0"

    line = fill(statement, [_snapshot(t, value) for value in values])
    t.inputs.interface.sees_types |= bool(args)
    t.b.add(Call(Callee(name, [f"x{k + 1}" for k in range(len(args))], [line], externals, effects=True)), args)
