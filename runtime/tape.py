"""The tape: what a forward sweep keeps for its reverse sweep.

It has a stack of single values and an arena of whole arrays. Reading does not use it up, so a reverse sweep can
run again. A pushed array is a bare reference: its memory must come from `reserve` or outlive the tape.
Closed tapes keep their memory for the next call, since fresh pages cost more than the sweep that fills them.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model
from numba.extending import unbox as from_python
from numpy.typing import DTypeLike, NDArray

from adjoin.runtime.codegen.arrays import ALIGNMENT, Shape, array_type, byte_count, check_size
from adjoin.runtime.codegen.host import call_python
from adjoin.runtime.codegen.native import BYTES, WORD, Codegen, array_words, call_apart, make_array, native, size_of
from adjoin.runtime.errors import TapeTooLarge
from adjoin.runtime.headroom import free_memory

# The words that compiled code shares with a Tape. All but the last two are addresses.
TOP, END, CURSOR, FREE, FREE_END, OWNER, SIZE = range(7)
SMALLEST_BLOCK = 1 << 16
MOST_KEPT = 1 << 30
SMALL = 1 << 26
SPARED = 16  # one part in so many of the free memory is left for arrays that are not on the tape


class TapeType(types.Type):
    def __init__(self) -> None:
        super().__init__("Tape")

    @staticmethod
    def object_at(builder: Any, tape: Any) -> Any:
        """The Python object's address, from what compiled code has of it."""
        return builder.load(_word(builder, tape, OWNER))

    @staticmethod
    def ends(builder: Any, tape: Any) -> dict[int, Any]:
        """Of an empty tape, for `take_back`."""
        return {index: builder.load(_word(builder, tape, index)) for index in (TOP, END, FREE, FREE_END)}

    @staticmethod
    def take_back(context: Any, builder: Any, tape: Any, before: dict[int, Any]) -> None:
        """Empties the tape. That needs the interpreter only if it has grown."""
        now = TapeType.ends(builder, tape)
        has_grown = builder.or_(*(builder.icmp_signed("!=", now[end], before[end]) for end in (END, FREE_END)))
        with builder.if_else(has_grown, likely=False) as (grown, same):
            with grown:
                owner = builder.inttoptr(TapeType.object_at(builder, tape), BYTES)
                call_python(context, builder, lambda api: api.object_getattr_string(owner, "restart"), [])
            with same:
                for index in (TOP, FREE):
                    builder.store(before[index], _word(builder, tape, index))


class Tape:
    """Use as `with Tape.open() as tape:`, or keep the result of `open` for as long as a pullback lives."""

    _numba_type_ = TapeType()
    _spare: list["Tape"] = []

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * SIZE)()
        self._words[OWNER] = id(self)
        self.address = ctypes.addressof(self._words)
        self._stack: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._bottom = 0
        self._blocks: list[NDArray[np.uint8]] = []
        self._used = 0
        self.values: list[Any] = []  # the stack of uncompiled code
        self.position = 0
        self.boxes: list[tuple[Any, ...]] = []
        self.log: list[Any] = []  # what the calls of checkpointed loops delivered
        self.bar: Any = None
        self.start: Any = None  # what `sweeps` keeps of a forward sweep, to run it again
        self.limit: int | None = None
        self.obstacles: list[str] = []  # why loops are not checkpointed
        self.shortfall: Any = None  # what `schedules` has found that a loop needs, if that is over the limit
        self.has_plans = False  # then a pullback's forward sweep alone cannot tell which limit is enough
        self._ceiling: int | None = None  # the size at which the memory that was free is used up
        self._overflowed = False  # then its memory is wanted for the next attempt
        self.filled = 0  # bytes of the blocks before the current one, or of the arrays of uncompiled code
        self._start = 0  # of the current block
        self._marks: list[tuple[int, ...]] = []

    @classmethod
    def open(cls, limit: int | None = None) -> "Tape":
        """Without a `limit` in bytes, the tape may take the memory that is free."""
        try:
            tape = cls._spare.pop()
        except IndexError:
            tape = cls()
        tape.limit = limit
        return tape

    def __enter__(self) -> "Tape":
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is None:
            self.check()
        self.close()

    def close(self) -> None:
        del self._blocks[self._used :]
        self.values.clear()
        self.boxes.clear()
        self.log.clear()
        self.start = self._ceiling = None
        self.obstacles, self.shortfall, self.has_plans = [], None, False
        self.end_bar()
        self._marks.clear()
        self._used = self.filled = self._start = 0
        self._words[TOP] = self._bottom
        self._words[FREE] = self._words[FREE_END] = 0
        if self._overflowed:
            self._blocks.clear()
        elif not self._spare and self._stack.size + sum(block.size for block in self._blocks) <= MOST_KEPT:
            self._spare.append(self)

    def restart(self) -> None:
        """Empties the tape, and leaves it one block that holds as much as it has held."""
        self._words[TOP] = self._bottom
        if self._used > 1:
            needed = self.size()
            self._blocks.clear()
            self._used = self.filled = self._start = self._words[FREE] = self._words[FREE_END] = 0
            self.next_block(needed)
        self._words[FREE] = self._start

    def end_bar(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def size(self) -> int:
        return int(
            self.filled + self._words[FREE] - self._start + self._words[TOP] - self._bottom + 8 * len(self.values)
        )

    def make_room(self, more: int) -> None:
        """A small tape may pass its limit, so that `check` or a schedule can tell exactly what it needs."""
        if (needed := self.size() + more) <= SMALL:
            return
        if self.limit is not None and not self._marks and needed > self.limit:
            raise TapeTooLarge(None, self.limit, self.obstacles)
        if more > self._room(more):
            raise self._too_large(needed)

    def _room(self, wanted: int) -> int:
        """By how many bytes the tape may grow. The system is not asked while the tape would stay small."""
        size = self.size()
        if size + wanted <= SMALL:
            return sys.maxsize
        if self._ceiling is None:
            # Asked once, since a block counts as free for as long as it has not been written.
            free, held = free_memory(), sum(block.size for block in self._blocks)
            self._ceiling = max(size, held) + free - free // SPARED
        return self._ceiling - size

    def _too_large(self, needed: int) -> TapeTooLarge:
        self._overflowed = True
        free = needed if self._ceiling is None else min(needed, self._ceiling)
        return TapeTooLarge(needed, free, self.obstacles, bounded=False)

    def allocate(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        try:
            return np.empty(shape, dtype)
        except MemoryError:  # other arrays have grown too, or the system has a limit that it does not tell
            needed = self.size() + int(math.prod(shape)) * np.dtype(dtype).itemsize
            self._ceiling = min(self.size() + free_memory(), needed)
            raise self._too_large(needed) from None

    def check(self) -> None:
        if self.limit is not None and not self.has_plans and self.size() > self.limit:
            raise TapeTooLarge(self.size(), self.limit, self.obstacles)

    def mark(self) -> int:
        words, bottom = self._words, self._bottom
        stack = words[TOP] - bottom, words[CURSOR] - bottom, len(self.values), self.position
        self._marks.append((*stack, self._used, self._start, words[FREE], words[FREE_END], self.filled))
        return self.size()

    def release(self) -> int:
        size, words = self.size(), self._words
        top, cursor, count, self.position, self._used, self._start, words[FREE], words[FREE_END], self.filled = (
            self._marks.pop()
        )
        words[TOP], words[CURSOR] = self._bottom + top, self._bottom + cursor
        del self.values[count:]
        return size - self.size()

    def grow_stack(self, size: int) -> None:
        used = self._words[TOP] - self._bottom
        self.make_room(size)
        # No question is asked until the new stack is full, and the old one lives while it is copied.
        room = self._room(used + size)
        if room < used + 2 * size:
            raise self._too_large(self.size() + size)
        stack = self.allocate((max(min(2 * (used + size), room), SMALLEST_BLOCK),), np.uint8)
        stack[:used] = self._stack[:used]
        self._stack, self._bottom = stack, stack.ctypes.data
        self._words[TOP], self._words[END] = self._bottom + used, self._bottom + stack.size

    def next_block(self, size: int) -> None:
        self.make_room(size)
        self.filled += self._words[FREE] - self._start
        size += ALIGNMENT
        if self._used == len(self._blocks) or self._blocks[self._used].size < size:
            del self._blocks[self._used :]
            # Pages that are never touched cost nothing, so blocks can grow fast.
            generous = min(sum(block.size for block in self._blocks), 1 << 26)
            generous = min(generous, self._room(generous))
            self._blocks.append(self.allocate((max(size, generous, SMALLEST_BLOCK),), np.uint8))
        block = self._blocks[self._used]
        self._used += 1
        start = ctypes.addressof(ctypes.c_char.from_buffer(block.data))  # much quicker than `block.ctypes`
        self._words[FREE], self._words[FREE_END] = start + -start % ALIGNMENT, start + block.size
        self._start = self._words[FREE]


@register_model(TapeType)
class _TapeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        # An address, not a pointer: Python changes the words behind it, so it must never be marked `noalias`.
        super().__init__(manager, kind, WORD)


@from_python(TapeType)
def _from_python(kind: Any, tape: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(tape, "address")
    words = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(words)


def _word(builder: Any, tape: Any, index: int) -> Any:
    return builder.gep(_slots(builder, tape, WORD), [WORD(index)], inbounds=True)


def _take(context: Any, builder: Any, tape: Any, size: Any, start: int, end: int, method: str) -> Any:
    """The address of `size` bytes between two of the tape's words; `method` is called when they do not fit."""

    def grow(builder: Any, tape: Any, size: Any) -> None:
        check_size(context, builder, size)
        owner = builder.inttoptr(TapeType.object_at(builder, tape), BYTES)
        call_python(context, builder, lambda api: api.object_getattr_string(owner, method), [(types.int64, size)])

    room = builder.sub(builder.load(_word(builder, tape, end)), builder.load(_word(builder, tape, start)))
    with builder.if_then(builder.icmp_signed("<", room, size), likely=False):
        call_apart(context, builder, method, grow, tape, size)
    address = builder.load(_word(builder, tape, start))
    builder.store(builder.add(address, size), _word(builder, tape, start))
    return address


def _slot_size(context: Any, kind: Any) -> int:
    if isinstance(kind, types.Array):
        return int(8 + 16 * kind.ndim)
    return int(max(8, size_of(context.get_value_type(kind))))


def _slots(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _write(context: Any, builder: Any, address: Any, kinds: Sequence[Any], values: Sequence[Any]) -> None:
    for kind, value in zip(kinds, values):
        if isinstance(kind, types.Array):
            value = cgutils.pack_array(builder, array_words(context, builder, kind, value))
        builder.store(value, _slots(builder, address, value.type), align=8)
        address = builder.add(address, WORD(_slot_size(context, kind)))


def _read(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    if not isinstance(kind, types.Array):
        return builder.load(_slots(builder, address, context.get_value_type(kind)), align=8)
    words = builder.load(_slots(builder, address, ir.ArrayType(WORD, 1 + 2 * kind.ndim)))
    data, *extents = cgutils.unpack_tuple(builder, words)
    return make_array(context, builder, kind, builder.inttoptr(data, BYTES), extents[: kind.ndim], extents[kind.ndim :])


def _push(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    sizes = [_slot_size(context, kind) for kind in signature.args[1:]]
    address = _take(context, builder, args[0], WORD(sum(sizes)), TOP, END, "grow_stack")
    _write(context, builder, address, signature.args[1:], args[1:])
    return context.get_dummy_value()


@native(lambda tape, *values: types.none, _push)
def push(tape: Tape, *values: Any) -> None:
    tape.values.extend(values)


def _rewind(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    builder.store(builder.load(_word(builder, args[0], TOP)), _word(builder, args[0], CURSOR))
    return context.get_dummy_value()


@native(lambda tape: types.none, _rewind)
def rewind(tape: Tape) -> None:
    """Start reading at the value that was pushed last."""
    tape.position = len(tape.values)


def _pop(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kinds, cursor = [kind.instance_type for kind in signature.args[1:]], _word(builder, args[0], CURSOR)
    address, values = builder.load(cursor), list[Any]()
    for kind in reversed(kinds):
        address = builder.sub(address, WORD(_slot_size(context, kind)))
        values.insert(0, _read(context, builder, address, kind))
    builder.store(address, cursor)
    return context.make_tuple(builder, signature.return_type, values) if values[1:] else values[0]


def _popped_type(tape: Any, *kinds: Any) -> Any:
    return types.Tuple([kind.instance_type for kind in kinds]) if kinds[1:] else kinds[0].instance_type


@native(_popped_type, _pop, allocates=False)
def pop(tape: Tape, *kinds: object) -> Any:
    """The next value going backward, or a tuple of several in the order of their pushes. `kinds` are Numba types."""
    tape.position -= len(kinds)
    values = tape.values[tape.position : tape.position + len(kinds)]
    return tuple(values) if kinds[1:] else values[0]


def _reserve(context: Any, builder: Any, signature: Any, args: Sequence[Any], zeroed: bool = False) -> Any:
    shape = cgutils.unpack_tuple(builder, args[1], len(signature.args[1]))
    size = byte_count(context, builder, signature.return_type, shape)
    padded = builder.and_(builder.add(size, WORD(15)), WORD(-16))
    data = builder.inttoptr(_take(context, builder, args[0], padded, FREE, FREE_END, "next_block"), BYTES)
    if zeroed:
        cgutils.memset(builder, data, size, 0)
    return make_array(context, builder, signature.return_type, data, shape)


@native(lambda tape, *rest: array_type(*rest), _reserve, allocates=False)
def reserve(tape: Tape, shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An uninitialised array that lives as long as the tape."""
    tape.make_room(int(math.prod(shape)) * np.dtype(dtype).itemsize)
    return tape.allocate(counted(tape, shape, dtype), dtype)


@native(lambda tape, *rest: array_type(*rest), functools.partial(_reserve, zeroed=True), allocates=False)
def reserve_zeros(tape: Tape, shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    (array := reserve(tape, shape, dtype)).fill(0)
    return array


def counted(tape: Tape, shape: Shape, dtype: DTypeLike) -> Shape:
    """Uncompiled code allocates each array by itself, and tells the tape its size."""
    tape.filled += int(math.prod(shape)) * np.dtype(dtype).itemsize
    return shape


def _method(name: str) -> Codegen:
    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        owner = builder.inttoptr(TapeType.object_at(builder, args[0]), BYTES)
        return call_python(context, builder, lambda api: api.object_getattr_string(owner, name), [], types.int64)

    return codegen


@native(lambda tape: types.int64, _method("mark"))
def mark(tape: Tape) -> int:
    """Note how far the tape is written and read. Gives its size in bytes."""
    return tape.mark()


@native(lambda tape: types.int64, _method("release"))
def release(tape: Tape) -> int:
    """Go back to the last mark. Gives the size of what is dropped."""
    return tape.release()


def _box(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    size = sum(_slot_size(context, kind) for kind in signature.args[1:])
    address = _take(context, builder, args[0], WORD(size + -size % 16), FREE, FREE_END, "next_block")
    _write(context, builder, address, signature.args[1:], args[1:])
    return address


@native(lambda tape, *arrays: types.int64, _box)
def box(tape: Tape, *arrays: NDArray[Any]) -> int:
    """A number that stands for these arrays. Their memory must live as long as the tape."""
    tape.boxes.append(arrays)
    return len(tape.boxes) - 1


def _unbox(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    offset = builder.mul(args[2], WORD(_slot_size(context, signature.return_type)))
    offset = builder.add(offset, builder.mul(args[4], WORD(16))) if args[4:] else offset
    return _read(context, builder, builder.add(args[1], offset), signature.return_type)


@native(lambda tape, number, position, kind, *rest: kind.instance_type, _unbox, allocates=False)
def unbox(tape: Tape, number: int, position: int, kind: object, more_axes: int = 0) -> Any:
    """`more_axes` is how many more axes the arrays before this one have, in all, than if they had its rank."""
    return tape.boxes[number][position]
