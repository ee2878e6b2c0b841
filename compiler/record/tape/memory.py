"""The tape of a run, and which numbers and which memory hold its nodes.

A number is tracked by its identity, and an array by the buffer that owns its memory. So every view is right, whoever
made it. An array that an entry keeps is copied only when its buffer is about to be written to.
"""

import bisect
import ctypes
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record import sites
from adjoin.compiler.record.heat import INTERVAL
from adjoin.compiler.record.tape.entries import Addition, Copy, Entry, Form, Layout, Like, Lost, Node, Read, Write
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.headroom import free_memory

ndarray = np.ndarray
INEXACT = float, complex, np.inexact
SMALL = 2048  # elements, up to which a constant is copied at once
WIDER = {"e": np.dtype(float), "f": np.dtype(float), "F": np.dtype(complex)}
HEADROOM, ENTRY_SIZE = 1 << 29, 300  # bytes
HEADER = object.__basicsize__
base_of = ndarray.base.__get__
RULE_CURE = (
    "Give the function that makes this call a rule, with adjoin.vjp_rule or adjoin.jvp_rule.\n"
    "If no derivative is meant to pass through it, give it adjoin.stop_gradient(x)."
)


def address(array: Any) -> int:
    """The first field of NumPy's C structure. `array.ctypes.data` takes five times as long."""
    return ctypes.c_size_t.from_address(id(array) + HEADER).value


class Buffer:
    """`node` is what it holds now. `readers` has the list and the position of each view of it that an entry keeps.

    `form` is that of its shadows. They are in double precision at least, since many terms may be added to an element.
    """

    __slots__ = ("root", "shape", "dtype", "strides", "form", "node", "readers", "copies", "is_split")

    def __init__(self, root: Any, node: Node) -> None:
        self.root, self.node = weakref.ref(root), node
        self.readers: list[tuple[list[Any], int]] = []
        self.copies: dict[Any, Any] | None = None  # of a constant's views, which may serve again
        self.is_split = False  # whether a plain call has one memory for this and another buffer
        if type(root) is not ndarray:
            root = ndarray.view(root, ndarray)
        self.shape, self.dtype = root.shape, root.dtype
        self.strides = None if root.ndim < 2 or root.flags.c_contiguous else root.strides
        self.form: Form = self.shape, self.dtype, self.strides
        if self.dtype.kind not in "fc":  # such as bytes or records, of which only views hold real numbers
            self.shape, self.form = None, ((root.nbytes,), np.dtype(np.uint8), None)
        elif self.dtype.char in WIDER:
            self.form = self.shape, WIDER[self.dtype.char], self.strides and self._widened(self.strides)

    def _widened(self, distances: Sequence[int]) -> tuple[int, ...]:
        return tuple([x * WIDER[self.dtype.char].itemsize // self.dtype.itemsize for x in distances])

    def layout_of(self, array: Any) -> Layout | None:
        """Of a view, in a shadow. None for all of it."""
        root = self.root()
        if array.shape == self.shape and array.dtype == self.dtype:
            is_alike = array.flags.c_contiguous if self.strides is None else array.strides == self.strides
            if array is root or is_alike and address(array) == address(root):
                return None
        offset = address(array) - address(root)
        if self.dtype.char in WIDER:
            return array.shape, WIDER[array.dtype.char], self._widened([offset])[0], self._widened(array.strides)
        return array.shape, array.dtype, offset, array.strides

    def is_misread_by(self, array: Any) -> bool:
        """Whether a view takes the bits of real numbers for something else. A record's fields lie side by side."""
        if self.shape is None:
            return array.dtype.kind in "biu" and not self.dtype.names
        return array.dtype.kind not in "fc" or array.dtype.char.lower() != self.dtype.char.lower()


class Tape:
    """One for each outermost derivative. Those inside it use stretches of the same."""

    def __init__(self, outermost: FrameType | None = None) -> None:
        self.entries: list[Entry] = []
        self.numbers: dict[int, int] = {}
        self.buffers: dict[int, Buffer] = {}  # by the id of the root, which may have been used again
        self.outermost = outermost
        self.nests = False  # whether a sweep may be recorded, so that what is kept must be tracked too
        self.refusal: AdjoinError | None = None  # which the user's code cannot catch for good
        self._unchecked = 0  # about how many bytes it has grown by since the free memory was looked at
        self._alive: list[Any] = []  # so that no number's id is used again
        self._spans: list[tuple[int, int, int]] = []  # of the memory that can be reached by address alone
        self._spanned: dict[int, Any] = {}

    # Finding buffers

    def buffer(self, array: Any) -> Buffer | None:
        root = base_of(array)
        if root is None:
            root = array
        elif type(root) is not ndarray or root.base is not None:
            root = self.root(array)
        found = self.buffers.get(id(root))
        return found if found is not None and found.root() is root else None

    def root(self, array: Any) -> Any:
        """The array that owns the memory, or else one that spans all of it."""
        owner = array
        while True:
            if isinstance(owner, ndarray):
                array, owner = owner, base_of(owner)
                if owner is None:
                    return array
            elif type(owner) is memoryview:
                owner = owner.obj
            elif type(owner) is np.nditer and (
                near := [x for x in operands_of(owner) if np.may_share_memory(x, array)]
            ):
                owner = near[0]
            elif isinstance(getattr(owner, "base", None), ndarray):  # as for `as_strided` and Cython's views
                owner = owner.base
            else:
                return self._foreign_root(ndarray.view(array, ndarray), owner)

    def _foreign_root(self, array: Any, owner: Any) -> Any:
        if not array.size:
            return array
        low, high = byte_bounds(array)
        k = bisect.bisect(self._spans, (low + 1,))
        if k and high <= self._spans[k - 1][1]:
            return self._spanned[self._spans[k - 1][2]]
        try:
            whole = np.frombuffer(owner, np.uint8)
        except (TypeError, ValueError, BufferError):
            whole = np.zeros(0, np.uint8)
        if not address(whole) <= low <= high <= address(whole) + whole.size:
            whole = np.frombuffer(memoryview((ctypes.c_uint8 * (high - low)).from_address(low)), np.uint8)
            self._alive.append(array)
        self._span(whole)
        return whole

    def expose(self, array: Any) -> None:
        """Native code is about to learn its address, and may make other arrays over it."""
        if array.size and id(root := self.root(array)) not in self._spanned:
            self._span(root)

    def _span(self, root: Any) -> None:
        low = address(root)
        high, k = low + root.nbytes, bisect.bisect(self._spans, (low,))
        if any(start < high and low < stop for start, stop, _ in self._spans[max(k - 1, 0) : k + 1]):
            self.refuse("this memory is shared by arrays that know nothing of each other", "Work on a copy.")
        self._spans.insert(k, (low, high, id(root)))
        self._spanned[id(root)] = root

    def _own_buffer(self, array: Any) -> Buffer:
        if (found := self.buffer(array)) is None:
            root = self.root(array)
            found = self.buffers[id(root)] = Buffer(root, None)
        return found

    # Reading

    def holds(self, array: Any) -> bool:
        """Whether its memory may hold differentiated numbers."""
        found = self.buffer(array)
        if found is None or found.node is None:
            return False
        return array.dtype is found.dtype and found.shape is not None or self._has_reals(array, found)

    def node(self, value: Any, key: Any = ...) -> Node:
        """Of a number, or of the elements of an array that has no class of its own."""
        if type(value) is not ndarray:
            return self.numbers.get(id(value))
        if base_of(value) is None:
            if (buffer := self.buffers.get(id(value))) is None or id(buffer.root()) != id(value):
                return None
            if key is ... and value.shape == buffer.shape and value.dtype is buffer.dtype:
                return buffer.node
        buffer = self.buffer(value)
        if buffer is None or buffer.node is None:
            return None
        if value.dtype is not buffer.dtype or buffer.shape is None:
            if not self._has_reals(value, buffer) or value.dtype.names:
                return None
        layout = buffer.layout_of(value)
        if layout is None and key is ...:
            return buffer.node
        return self.append(Read(buffer.node, buffer.form, layout, key))

    def _has_reals(self, array: Any, buffer: Buffer) -> bool:
        if array.size and buffer.is_misread_by(array):
            self.refuse(f"differentiated numbers are read as {array.dtype}", "Give them to adjoin.stop_gradient first.")
        return array.dtype.kind in "fcV"

    def keep(self, values: list[Any]) -> list[Any]:
        """The list, in which each array will go on having its present contents."""
        for position, value in enumerate(values):
            if type(value) is ndarray:
                buffer = self.buffer(value)
                if value.size <= SMALL and (buffer is None or buffer.node is None):
                    values[position] = value.copy()
                else:
                    (buffer or self._own_buffer(value)).readers.append((values, position))
                    self._grow(value.nbytes)
        return values

    def _grow(self, size: int) -> None:
        """Refuses before the machine runs out of memory."""
        self._unchecked += size
        if self._unchecked > HEADROOM // 4:
            self._unchecked = 0
            if free_memory() < HEADROOM:
                cure = "Put its long loops in functions that can be compiled: see docs/recording.md."
                self.refuse("the tape of this recorded function does not fit in memory", cure)

    # Writing

    def append(self, entry: Entry) -> int:
        node = len(self.entries)
        self.entries.append(entry)
        if not node % INTERVAL:
            self.sample()
            self._grow(INTERVAL * ENTRY_SIZE)
        return node

    def sample(self) -> None:
        """Called after every so many entries."""

    def define(self, value: Any, entry: Entry) -> Any:
        """A new number or array, as the result of an entry."""
        if type(value) is ndarray and value.base is None:
            self.buffers[id(value)] = Buffer(value, self.append(entry))
        elif isinstance(value, ndarray):
            array = ndarray.view(value, ndarray)
            self.wrote(array, ..., self.append(entry), Like(array.shape, False))
        else:
            self.define_number(value, entry)
        return value

    def define_number(self, value: Any, entry: Entry) -> Any:
        self.numbers[id(value)] = self.append(entry)
        self._alive.append(value)
        return value

    def will_write(self, array: Any) -> Buffer | None:
        """Entries that keep views of this memory get copies in their place."""
        if (buffer := self.buffer(array)) is not None and buffer.readers:
            self.detach(buffer)
        return buffer

    def detach(self, buffer: Buffer) -> None:
        readers, buffer.readers = buffer.readers, []
        earlier, copies = buffer.copies or {}, dict[Any, Any]()
        for values, position in readers:
            view = values[position]
            if (place := (address(view), view.shape, view.strides, view.dtype)) not in copies:
                if buffer.node is None and place in earlier and np.array_equal(earlier[place], view):
                    copies[place] = earlier[place]
                else:
                    copies[place] = self.copied(view, view.copy()) if self.nests else view.copy()
            values[position] = copies[place]
        buffer.copies = copies if buffer.node is None else None

    def detach_all(self) -> None:
        for buffer in self.buffers.values():
            if buffer.readers:
                self.detach(buffer)

    def wrote(self, array: Any, key: Any, source: Node, like: Like) -> None:
        """`array[key]` has been assigned what a node holds, or a constant."""
        buffer = self.buffer(array) if source is None else self._own_buffer(array)
        if buffer is not None and buffer.is_split:
            self._refuse_split()
        if buffer is None or source is None and buffer.node is None:
            return
        if array.dtype is not buffer.dtype or buffer.shape is None:
            if not self._has_reals(array, buffer):
                return
        layout = buffer.layout_of(array)
        if layout is not None or key is not ...:
            buffer.node = self.append(Write(buffer.node, source, buffer.form, layout, key, like))
        elif source is None or len(like.shape) <= array.ndim:
            buffer.node = None if source is None else self.append(Copy(source, array.shape, like))
        else:
            buffer.node = self.append(Write(None, source, buffer.form, None, key, like))

    def added(self, array: Any, key: Any, value: Any) -> None:
        """A number or an array has been added to `array[key]`. Adding a constant changes no derivative."""
        if (known := self.buffer(array)) is not None and known.is_split:
            self._refuse_split()
        if (source := self.node(value)) is not None:
            buffer = self._own_buffer(array)
            like = Like(getattr(value, "shape", ()), is_complex(array) and not is_complex(value))
            buffer.node = self.append(Addition(buffer.node, source, buffer.form, buffer.layout_of(array), key, like))

    def split(self, view: Any, copy: Any) -> None:
        """The program has the copy in place of the view, which is right as long as neither is written to."""
        self._own_buffer(view).is_split = self._own_buffer(copy).is_split = True

    def _refuse_split(self) -> NoReturn:
        reason = "this writes to memory that a function with a rule has both taken and returned"
        self.refuse(reason, "Let that function return a copy.")

    def copied(self, source: Any, result: Any) -> Any:
        """A new number or array has the source's numbers, broadcast or cast."""
        if result is source or (node := self.node(source)) is None:
            return result
        shape = getattr(result, "shape", ())
        if not is_complex(result) and is_complex(source):
            node = self.node(self.copied_real_part(source))
        like = Like(getattr(source, "shape", ()), is_complex(result) and not is_complex(source))
        return self.define(result, Copy(node, shape, None if like == (shape, False) else like))

    def copied_real_part(self, source: Any) -> Any:
        """As a view of an array."""
        return source.real if type(source) is ndarray else self.copied(source, np.array(source)).real

    def lose(self, value: Any, reason: str, cure: str = RULE_CURE) -> Any:
        return self.define(value, Lost(getattr(value, "shape", ()), self.stack(), reason, cure))

    def stack(self) -> sites.Stack:
        return sites.stack(self.outermost)

    def refuse(self, reason: str, cure: str = RULE_CURE) -> NoReturn:
        self.refusal = self.refusal or refusal(sites.site_of(self.stack()), reason, cure)
        raise self.refusal

    def close(self) -> None:
        """What the entries keep is all that the sweeps need."""
        self.numbers, self._alive, self.outermost, self.nests = {}, [], None, False


def operands_of(iterator: Any) -> tuple[Any, ...]:
    try:
        return iterator.operands  # type: ignore[no-any-return]
    except ValueError:  # it has been closed
        return ()


def is_complex(value: Any) -> bool:
    return value.dtype.kind == "c" if type(value) is ndarray else isinstance(value, (complex, np.complexfloating))
