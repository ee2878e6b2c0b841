"""The IR as text, for those who work on the compiler."""

import dataclasses
from collections.abc import Iterable, Iterator

from adjoin.compiler.ir.nodes import Block, Const, Function, Op, Value


def show(function: Function) -> str:
    """For example `%lap.7: float64 = scalar[sub](%5, %6)`; a block is `(params):`, its operations, `yield`."""
    numbers: dict[Value, int] = {}

    def name(value: Value) -> str:
        if isinstance(value, Const):
            return repr(value.value)
        number = numbers.setdefault(value, len(numbers))
        return f"%{value.name}.{number}" if value.is_named else f"%{number}"

    def declared(values: Iterable[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.type}" for value in values)

    def lines(block: Block, indent: str) -> Iterator[str]:
        yield f"{indent}({declared(block.params)}):"
        for op in block.ops:
            call = f"{_head(op)}({', '.join(map(name, op.args))})"
            yield f"{indent}  {declared(op.results)} = {call}" if op.results else f"{indent}  {call}"
            for nested in op.blocks:
                yield from lines(nested, indent + "    ")
        yield f"{indent}  yield {', '.join(map(name, block.yields))}".rstrip()

    return function.name + "\n".join(lines(function.body, ""))


def _head(op: Op) -> str:
    """Its kind, and the attributes that are not at their defaults. A flag is shown by its name."""
    attributes = []
    for field in dataclasses.fields(op):  # type: ignore[arg-type]
        value = getattr(op, field.name)
        if value is True:
            attributes.append(field.name)
        elif value != field.default:
            text = str(getattr(value, "name", None) or getattr(value, "__name__", value))
            attributes.append(text if field.default is dataclasses.MISSING else f"{field.name}={text}")
    kind = type(op).__name__.lower()
    return f"{kind}[{', '.join(attributes)}]" if attributes else kind
