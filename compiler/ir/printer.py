"""The IR as text, for those who work on the compiler."""

from collections.abc import Iterable, Iterator

from adjoin.compiler.ir.nodes import Block, Callee, Const, Function, Label, Value


def show(function: Function) -> str:
    """For example `%lap.7: float64 = scalar[sub](%5, %6)`; a block is `(params):`, its operations, `yield`."""
    numbers: dict[Value, int] = {}

    def name(value: Value) -> str:
        if isinstance(value, Const):
            return repr(value.value)
        number = numbers.setdefault(value, len(numbers))
        return f"%{value.name}.{number}" if value.name else f"%{number}"

    def declared(values: Iterable[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.type}" for value in values)

    def attribute(value: object) -> str:
        return value.name if isinstance(value, (Callee, Label)) else getattr(value, "__name__", str(value))

    def lines(block: Block, indent: str) -> Iterator[str]:
        yield f"{indent}({declared(block.params)}):"
        for op in block.ops:
            attributes = ", ".join(map(attribute, op.attributes()))
            call = (
                f"{type(op).__name__.lower()}{f'[{attributes}]' if attributes else ''}({', '.join(map(name, op.args))})"
            )
            yield f"{indent}  {declared(op.results)} = {call}" if op.results else f"{indent}  {call}"
            for nested in op.blocks:
                yield from lines(nested, indent + "    ")
        yield f"{indent}  yield {', '.join(map(name, block.yields))}".rstrip()

    return function.name + "\n".join(lines(function.body, ""))
