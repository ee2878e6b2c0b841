"""The entries of a tape. Each defines one node: a number, an array, or one version of a buffer's contents.

Both sweeps are plain NumPy code, so that recording a sweep gives the next order of derivative. A node's derivative has
its shape, and None stands for zero, as it does for an input that is a constant.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record.sites import Stack, site_of
from adjoin.compiler.record.tape.partials import Rule

if TYPE_CHECKING:
    from adjoin.compiler.record.tape.sweeps import Sweep

Node = int | None
Shape = tuple[int, ...]
Form = tuple[Shape, Any, Shape | None]  # a buffer's shape, dtype and strides; None is C order
Layout = tuple[Shape, Any, int, Shape]  # a view's shape, dtype, offset and strides, in its buffer's bytes


class Like(NamedTuple):
    """An operand that was broadcast or made complex."""

    shape: Shape
    is_real: bool


def fitted(cotangent: Any, like: Like) -> Any:
    """The transpose of broadcasting."""
    shape = np.shape(cotangent)
    if shape != like.shape:
        extra = len(shape) - len(like.shape)
        axes = tuple([k for k in range(len(shape)) if k < extra or like.shape[k - extra] != shape[k]])
        cotangent = np.add.reduce(cotangent, axes)
        if like.shape:
            cotangent = np.reshape(cotangent, like.shape)
    return cotangent.real if like.is_real else cotangent


def spread(derivative: Any, shape: Shape) -> Any:
    if np.shape(derivative) == shape:
        return derivative
    if math.prod(shape) > 4096:
        return np.broadcast_to(derivative, shape)
    filled = np.empty(shape, np.result_type(derivative))  # quicker than a view, for few elements
    filled[...] = derivative
    return filled


class Entry:
    __slots__ = ("inputs",)
    inputs: Sequence[Node]

    def forward(self, sweep: "Sweep") -> Any:
        """The node's tangent. Some input has one."""
        raise NotImplementedError

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        """Adds to the inputs' cotangents."""
        raise NotImplementedError

    def change(self, sweep: "Sweep") -> Any:
        """How far the node moves, if the sweep holds finite changes of the inputs. For a linear entry, its tangent."""
        return self.forward(sweep)


class Copy(Entry):
    """The same numbers in another object. An input of the recording is a copy of nothing, or of an outer one's node."""

    __slots__ = ("shape", "like")

    def __init__(self, source: Node, shape: Shape = (), like: Like | None = None) -> None:
        self.inputs, self.shape, self.like = (source,), shape, like

    def forward(self, sweep: "Sweep") -> Any:
        tangent = sweep.get(self.inputs[0])
        return tangent if self.like is None else spread(tangent, self.shape)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        sweep.add(self.inputs[0], cotangent if self.like is None else fitted(cotangent, self.like))


class Reshape(Entry):
    __slots__ = ("before", "after", "order")

    def __init__(self, source: int, before: Shape, after: Shape, order: Any) -> None:
        self.inputs, self.before, self.after, self.order = (source,), before, after, order

    def forward(self, sweep: "Sweep") -> Any:
        return np.asarray(sweep.get(self.inputs[0])).reshape(self.after, order=self.order)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        sweep.add(self.inputs[0], np.asarray(cotangent).reshape(self.before, order=self.order))


class Elementwise(Entry):
    """A primitive. `saved` has its operands and its result, or None for those that a linear one does not need."""

    __slots__ = ("rule", "saved", "shape", "likes")

    def __init__(
        self, rule: Rule, inputs: Sequence[Node], saved: Sequence[Any], shape: Shape = (), likes: Any = None
    ) -> None:
        self.rule, self.inputs, self.saved, self.shape, self.likes = rule, inputs, saved, shape, likes

    def forward(self, sweep: "Sweep") -> Any:
        total = None
        for node, step in zip(self.inputs, self.rule.forward):
            if (tangent := sweep.get(node)) is not None:
                part = step(tangent, sweep.chain, *self.saved)
                total = part if total is None else total + part
        return total if self.likes is None else spread(total, self.shape)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        for position, node in enumerate(self.inputs):
            if node is not None:
                part = self.rule.reverse[position](cotangent, sweep.chain, *self.saved)
                if self.likes is not None and self.likes[position] is not None:
                    part = fitted(part, self.likes[position])
                sweep.add(node, part)

    def change(self, sweep: "Sweep") -> Any:
        name, result = self.rule.name, self.saved[-1]
        if result is None or name in ("add", "sub", "mod", "fmod", "arctan2", "chain"):
            return self.forward(sweep)
        moved, zero = [], np.complex128(0) if self.rule.is_complex else np.float64(0)
        for x, node in zip(self.saved, self.inputs):
            change = sweep.get(node)
            moved.append(zero + x if change is None else zero + x + change)
        if type(result) is not np.ndarray:
            return self.rule.evaluate(*moved) - result if abs(result) < math.inf else zero
        return np.where(np.isfinite(result), self.rule.evaluate(*moved) - result, 0)


def window(memory: Any, layout: Layout | None) -> Any:
    """The view of a shadow that has the place of a view of its buffer."""
    if layout is None:
        return memory
    return np.ndarray(layout[0], layout[1], memory if memory.base is None else memory.base, layout[2], layout[3])


def is_basic(key: Any) -> bool:
    """Whether an index names no element twice."""
    for part in key if type(key) is tuple else (key,):
        if type(part) is np.ndarray and part.ndim and part.dtype.kind != "b":
            return False
    return True


def overlaps_itself(layout: Layout | None) -> bool:
    if layout is None:
        return False
    reach = layout[1].itemsize
    for stride, extent in sorted(zip(map(abs, layout[3]), layout[0])):
        if extent > 1:
            if stride < reach:
                return True
            reach += stride * (extent - 1)
    return False


class Read(Entry):
    """Elements of a buffer: those at `key` of the view with this `layout`. It costs only as much as they are many."""

    __slots__ = ("form", "layout", "key")

    def __init__(self, version: int, form: Form, layout: Layout | None, key: Any) -> None:
        self.inputs, self.form, self.layout, self.key = (version,), form, layout, key

    def forward(self, sweep: "Sweep") -> Any:
        found = window(sweep.memory(self.inputs[0], self.form), self.layout)[self.key]
        return found.copy() if type(found) is np.ndarray and found.base is not None else found

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        memory, layout = sweep.memory(self.inputs[0], self.form), self.layout
        if layout is not None and overlaps_itself(layout):
            shape, dtype, offset, strides = layout
            places = offset + sum([i * stride for i, stride in zip(np.indices(shape, sparse=True), strides)])
            size, start = dtype.itemsize, offset % dtype.itemsize
            flat = window(memory, (((memory.nbytes - start) // size,), dtype, start, (size,)))
            np.add.at(flat, (places // size)[self.key], cotangent)
        else:
            _add_to(window(memory, layout), self.key, cotangent)


class Write(Entry):
    """The next version of a buffer, after an assignment. It takes over the shadow of the one before."""

    __slots__ = ("form", "layout", "key", "like")

    def __init__(self, before: Node, source: Node, form: Form, layout: Layout | None, key: Any, like: Like) -> None:
        self.inputs, self.form, self.layout, self.key, self.like = (before, source), form, layout, key, like

    def forward(self, sweep: "Sweep") -> Any:
        before, source = self.inputs
        tangent = sweep.get(source)
        memory = sweep.take_memory(before, self.form)
        window(memory, self.layout)[self.key] = 0 if tangent is None else tangent
        return memory

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        before, source = self.inputs
        memory = sweep.as_memory(cotangent, self.form)
        target, key = window(memory, self.layout), self.key
        part = None if source is None else target[key].copy()
        if part is not None and not is_basic(key):  # of several writes to one element, the last counts
            order, last = np.arange(part.size).reshape(part.shape), np.empty(target.shape, np.intp)
            last[key] = order
            part = np.where(last[key] == order, part, 0)
        if before is not None:
            target[key] = 0
            sweep.add_memory(before, memory)
        if part is not None:
            extra = len(self.like.shape) - part.ndim  # leading axes of length 1 may be assigned too
            sweep.add(source, fitted(part[(None,) * extra] if extra > 0 else part, self.like))


class Addition(Write):
    """The next version of a buffer, after `+=` or `np.add.at`."""

    __slots__ = ()

    def forward(self, sweep: "Sweep") -> Any:
        before, source = self.inputs
        tangent = sweep.get(source)
        memory = sweep.take_memory(before, self.form)
        if tangent is not None:
            _add_to(window(memory, self.layout), self.key, tangent)
        return memory

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        before, source = self.inputs
        memory = sweep.as_memory(cotangent, self.form)
        part = window(memory, self.layout)[self.key].copy()
        if before is not None:
            sweep.add_memory(before, memory)
        sweep.add(source, fitted(part, self.like))


def _add_to(target: Any, key: Any, derivative: Any) -> None:
    if key is ...:
        target += derivative
    elif is_basic(key):
        target[key] += derivative
    else:
        np.add.at(target, key, derivative)


class Pack(Entry):
    """An array made of separate numbers. `places` has the flat position of each input."""

    __slots__ = ("places", "shape", "dtype", "reals")

    def __init__(self, inputs: list[int], places: list[int], shape: Shape, dtype: Any, reals: list[bool]) -> None:
        self.inputs, self.places, self.shape, self.dtype, self.reals = inputs, places, shape, dtype, reals

    def forward(self, sweep: "Sweep") -> Any:
        found = np.zeros(math.prod(self.shape), self.dtype)
        for node, place in zip(self.inputs, self.places):
            if (tangent := sweep.get(node)) is not None:
                found[place] = tangent
        return found.reshape(self.shape)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        flat = np.asarray(cotangent).ravel()
        for node, place, is_real in zip(self.inputs, self.places, self.reals):
            sweep.add(node, flat[place].real if is_real else flat[place])


class Gather(Entry):
    """Each element is one of the inputs', by its position when all are laid end to end after a zero."""

    __slots__ = ("likes", "index")

    def __init__(self, inputs: list[int], likes: list[Like], index: Any) -> None:
        self.inputs, self.likes, self.index = inputs, likes, index

    def forward(self, sweep: "Sweep") -> Any:
        parts = [np.zeros(1, np.float32)]
        for node, like in zip(self.inputs, self.likes):
            tangent = sweep.get(node)
            parts.append(np.zeros(math.prod(like.shape), np.float32) if tangent is None else np.ravel(tangent))
        return np.concatenate(parts)[self.index]

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        sizes = [math.prod(like.shape) for like in self.likes]
        total, start = np.zeros(1 + sum(sizes), np.result_type(cotangent)), 1
        np.add.at(total, self.index, cotangent)
        for node, like, size in zip(self.inputs, self.likes, sizes):
            sweep.add(node, fitted(total[start : start + size].reshape(like.shape), like))
            start += size


class Sum(Entry):
    """`kept` is the shape that the result has with `keepdims`."""

    __slots__ = ("like", "axes", "kept", "shape")

    def __init__(self, source: int, like: Like, axes: Shape, shape: Shape) -> None:
        self.inputs, self.like, self.axes, self.shape = (source,), like, axes, shape
        self.kept = tuple([1 if k in axes else extent for k, extent in enumerate(like.shape)])

    def forward(self, sweep: "Sweep") -> Any:
        return np.sum(sweep.get(self.inputs[0]), self.axes, keepdims=len(self.shape) == len(self.kept))

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        if self.shape:
            cotangent = cotangent.reshape(self.kept)
        sweep.add(self.inputs[0], spread(cotangent.real if self.like.is_real else cotangent, self.like.shape))


class Product(Entry):
    """A matrix product. `saved` has each factor if the other is differentiated."""

    __slots__ = ("saved", "likes")

    def __init__(self, inputs: Sequence[Node], saved: list[Any], likes: tuple[Like, Like]) -> None:
        self.inputs, self.saved, self.likes = inputs, saved, likes

    def forward(self, sweep: "Sweep") -> Any:
        left, right = sweep.get(self.inputs[0]), sweep.get(self.inputs[1])
        if left is None:
            return sweep.product(self.saved[0], right)
        first = sweep.product(left, self.saved[1])
        return first if right is None else first + sweep.product(self.saved[0], right)

    def change(self, sweep: "Sweep") -> Any:
        left, right = sweep.get(self.inputs[0]), sweep.get(self.inputs[1])
        return self.forward(sweep) + (0 if left is None or right is None else left @ right)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        left, right = self.saved
        is_row, is_column = len(self.likes[0].shape) == 1, len(self.likes[1].shape) == 1
        cotangent = np.asarray(cotangent)
        cotangent = cotangent[..., None] if is_column else cotangent
        cotangent = cotangent[..., None, :] if is_row else cotangent
        if self.inputs[0] is not None:
            part = sweep.product(cotangent, _conjugate(right[None] if is_column else right.mT))
            sweep.add(self.inputs[0], fitted(part[..., 0, :] if is_row else part, self.likes[0]))
        if self.inputs[1] is not None:
            part = sweep.product(_conjugate(left[:, None] if is_row else left.mT), cotangent)
            sweep.add(self.inputs[1], fitted(part[..., 0] if is_column else part, self.likes[1]))


def _conjugate(x: Any) -> Any:
    return np.conj(x) if x.dtype.kind == "c" else x


class Part(Entry):
    """One result of an entry that has several, whose derivative is a dict of theirs by position."""

    __slots__ = ("position",)

    def __init__(self, whole: int, position: int) -> None:
        self.inputs, self.position = (whole,), position

    def forward(self, sweep: "Sweep") -> Any:
        return sweep.get(self.inputs[0]).get(self.position)

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        sweep.derivatives.setdefault(self.inputs[0], {})[self.position] = cotangent


class Lost(Entry):
    """Numbers that depend on differentiated data in an unknown way. They are refused if they affect the result."""

    __slots__ = ("shape", "stack", "reason", "cure")

    def __init__(self, shape: Shape, stack: Stack, reason: str, cure: str) -> None:
        self.inputs, self.shape, self.stack, self.reason, self.cure = (), shape, stack, reason, cure

    def reverse(self, cotangent: Any, sweep: "Sweep") -> None:
        # A cotangent that is itself being differentiated may be zero only at this point.
        if sweep.is_recorded or np.any(cotangent):
            sweep.refuse(refusal(site_of(self.stack), self.reason, self.cure))
