"""Marks where a large call of the user's was inlined, so that `subroutines` can take it out again."""

from collections.abc import Callable, Iterator
from typing import Any

from adjoin.compiler.base import limits
from adjoin.compiler.frontend.extensions.repeated_calls import Repeats
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import AbstractValue, Array, Frame, Items, Key, Number, Object
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.ir.subroutines import Enter
from adjoin.compiler.subroutines.choice import is_large

DEEPEST = 3  # of the fields and items that lend their names
LONGEST = 32  # of a list or a tuple whose items do


Variables = dict[str, Any]


def marked(
    repeats: Repeats, t: Tracer, syntax: Syntax, around: Frame, variables: Variables, run: Callable[[Variables], Any]
) -> Any:
    """Traces a call by `run`, or copies an earlier one."""
    if syntax.source not in repeats.sources:
        repeats.sources.add(syntax.source)
        t.b.allow(limits.PER_LINE * len(set(syntax.source.numbers.values())))
    if t.settings.stages.device or len(t.activations) == 1 and t.site is None:
        return run(variables)
    b, names = t.b, dict[Value, str]()
    for name, value in variables.items():
        for ir, text in _named(t, value, name, DEEPEST):
            names.setdefault(ir, text)
    block, mark = b.block, b.mark()
    result = repeats.call(t, syntax, around, variables, run)
    if b.block is block and is_large(each for op in block.ops[mark[0] :] for each in op.walk()):
        b.end_call(mark, Enter(syntax.name.strip("<>"), tuple(names.values())), names)
        repeats.last[syntax] = block
    return result


def _named(t: Tracer, value: AbstractValue, name: str, depth: int) -> Iterator[tuple[Value, str]]:
    """The numbers and arrays in an argument. What comes straight from outside has its name already."""
    if isinstance(value, (Number, Array)):
        yield value.ir, name
    elif depth and isinstance(value, tuple) and len(value) <= LONGEST:
        for key, item in zip(getattr(value, "_fields", range(len(value))), value):
            yield from _named(t, item, f"{name}_{key}", depth - 1)
    elif depth and isinstance(value, Object) and not isinstance(value, Frame):
        for key, item in t.state.get(value, {}).items():
            if key is Key.ITEMS and isinstance(item, Items):
                yield from _named(t, item, name, depth)
            elif isinstance(key, str) and key.isidentifier():
                yield from _named(t, item, key if name == "self" else f"{name}_{key}", depth - 1)
