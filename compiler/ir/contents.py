"""What a Builder knows of memory at the point where it is adding operations."""

from collections.abc import Collection, Sequence

from adjoin.compiler.ir.affine import Facts, differ
from adjoin.compiler.ir.cooperation import Atomic
from adjoin.compiler.ir.nodes import (
    Access,
    Alloc,
    Barrier,
    Call,
    Check,
    Launch,
    Load,
    Map,
    Op,
    Recur,
    Reshape,
    Store,
    Value,
    View,
)

Key = tuple[Value, ...]
MOST_REMEMBERED = 96


def origin(array: Value) -> Value:
    """The reference that a view was taken from."""
    while isinstance(array.op, (View, Reshape)):
        array = array.op.args[0]
    return array


def is_buffer(array: Value) -> bool:
    """Whether this reference is the first name of its memory: an input, or a new array."""
    return isinstance(array.op, (Alloc, Map)) or array.op is None and array.block.depth == 0


def surely_apart(first: Value, second: Value) -> bool:
    """Whether two references cannot overlap, judging by where they come from alone."""
    older, newer = sorted((origin(first), origin(second)), key=lambda value: value.serial)
    if older.type.dtype != newer.type.dtype:
        return True
    return older is not newer and (isinstance(newer.op, (Alloc, Map)) or is_buffer(older) and is_buffer(newer))


class Contents:
    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}
        self._unread: dict[Key, Store] = {}  # stores of this block that nothing has observed yet

    def branch(self) -> "Contents":
        """The knowledge at the start of a nested block that runs at most once."""
        inner = Contents()
        inner._values = dict(self._values)
        return inner

    def value(self, array: Value, index: Sequence[Value]) -> Value | None:
        return self._values.get((array, *index))

    def unread_store(self, array: Value, index: Sequence[Value]) -> Store | None:
        return self._unread.get((array, *index))

    def loaded(self, op: Load, facts: Facts) -> Value:
        for key in _touched(self._unread, op, facts):
            del self._unread[key]
        self._remember(op, op.result)
        return op.result

    def stored(self, op: Store, facts: Facts) -> None:
        for key in _touched(self._values, op, facts):
            del self._values[key]
            self._unread.pop(key, None)
        # A store to narrow integers may change the value.
        if not op.add and op.array.type.dtype == op.value.type.dtype:
            self._remember(op, op.value)
            self._unread[op.array, *op.indices] = op

    def _remember(self, op: Access, value: Value) -> None:
        if len(self._values) >= MOST_REMEMBERED:
            del self._values[oldest := next(iter(self._values))]
            self._unread.pop(oldest, None)
        self._values[op.array, *op.indices] = value

    def forget_stores(self) -> None:
        """No store so far may be dropped for a later one."""
        self._unread.clear()

    def disturb(self, op: Op) -> None:
        """Forget what any other operation may have changed or observed."""
        self.forget_stores()
        if isinstance(op, Check) or not self._values:
            return
        written = set[Value]()
        for inner in op.walk():
            if isinstance(inner, (Recur, Barrier, Atomic, Launch)):
                self._values.clear()
            written.update(
                [inner.array] if isinstance(inner, Store) else inner.filled if isinstance(inner, Call) else ()
            )
        spoilt = {x for x in {key[0] for key in self._values} if not all(surely_apart(x, array) for array in written)}
        self._values = {key: value for key, value in self._values.items() if key[0] not in spoilt}


def _touched(keys: Collection[Key], op: Access, facts: Facts) -> list[Key]:
    """The elements that may be the one that `op` accesses."""
    array, indices = op.array, op.indices
    near = {each for each in {key[0] for key in keys} if each is array or not surely_apart(each, array)}
    return [key for key in keys if key[0] in near and not (key[0] is array and differ(key[1:], indices, facts))]
