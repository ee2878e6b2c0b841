"""Assembles Jacobians from batches of directions, a few at a time so that memory stays bounded.

The inputs count as one long vector, and so do the outputs. A batch of directions for one of them has its shape and a
last axis of lanes. Of the inputs and outputs themselves, only the shapes and types are read.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.placement import on_host
from adjoin.runtime.sparsity.assembly import Sparsity as Sparsity

Array = NDArray[Any]
# From the width and the inputs' directions, to what the function returns beside its result, and the outputs' tangents.
Forward = Callable[..., tuple[Any, Sequence[Array]]]
# From the width, to the same extras, the outputs, and a function from the outputs' directions to the inputs'.
Reverse = Callable[[int], tuple[Any, Sequence[Any], Callable[..., Sequence[Array]]]]
WIDEST = 16
NOT_HOLOMORPHIC = (
    "the function is not holomorphic at this point, as where it takes abs, conj, or a real or an imaginary part\n"
    "Leave out holomorphic=True, and pass the real and imaginary parts or use jvp."
)


def dense(
    inputs: Sequence[Any],
    forward: Forward | None,
    reverse: Reverse | None = None,
    at_once: bool = False,
    rows: int = WIDEST,
    holomorphic: bool = False,
    xp: Any = np,
) -> tuple[Any, list[list[Any]]]:
    """The extras, and the block for each output and input. With `at_once`, `forward` is called just once.

    `rows` is how many numbers the outputs have, if that is known. A `holomorphic` Jacobian is found along the real
    axes, and one more direction checks it. The directions and the blocks are arrays of `xp`, which may be CuPy.
    """
    columns = _size(inputs)
    if forward and reverse and columns > WIDEST:
        _, tangents = forward(1, *_directions(inputs, xp.zeros((columns, 1)), xp))
        rows = sum(math.prod(each.shape[:-1]) for each in tangents)
    if reverse and (not forward or columns > max(rows, WIDEST)):
        return _by_rows(inputs, reverse, _width(rows), xp)
    assert forward is not None
    blocks: list[Array] = []
    probe = _probe(inputs) if holomorphic else None
    for start, (extras, tangents) in _sweeps(inputs, columns, forward, at_once, probe, xp):  # noqa: B007
        blocks = blocks or [xp.empty((*each.shape[:-1], columns), each.dtype) for each in tangents]
        for block, tangent in zip(blocks, tangents):
            block[..., start : start + tangent.shape[-1]] = tangent[..., : columns - start]
    if probe is not None:
        for block, tangent in zip(map(on_host, blocks), map(on_host, tangents)):
            dtype = min(block.dtype, *map(np.result_type, inputs), key=lambda each: np.finfo(each).bits)
            require_holomorphic(tangent[..., columns - start], block @ probe, abs(block) @ abs(probe), dtype)
    return extras, [[_block(part, block.shape[:-1], x, xp) for part, x in _split(block, inputs)] for block in blocks]


def _probe(inputs: Sequence[Any]) -> Array:
    """A direction in which every number moves: a complex one along its imaginary axis."""
    probe = np.random.default_rng(0).uniform(1, 2, _size(inputs))
    if not any(map(np.iscomplexobj, inputs)):
        return probe
    axes: Array = np.concatenate([np.full(np.size(x), 1j if np.iscomplexobj(x) else 1) for x in inputs])
    return np.asarray(probe * axes)


def _differs(found: Array, expected: Array, scale: Array, dtype: Any) -> Array:
    """Where by more than rounding. `scale` has the sum of the sizes of each one's terms."""
    precision, largest = np.finfo(dtype).eps, np.max(np.where(np.isfinite(scale), scale, 0), initial=0)
    return np.asarray(abs(found - expected) > precision**0.5 * (scale + precision**0.25 * largest))


def require_holomorphic(found: Array, expected: Array, scale: Array, dtype: Any) -> None:
    """The Cauchy-Riemann equations: a derivative along imaginary axes is what those along the real ones predict."""
    if np.any(_differs(found, expected, scale, dtype)):
        raise AdjoinError(NOT_HOLOMORPHIC)


def _by_rows(inputs: Sequence[Any], reverse: Reverse, width: int, xp: Any) -> tuple[Any, list[list[Any]]]:
    extras, outputs, pullback = reverse(width)
    rows = _size(outputs)
    blocks = [xp.empty((rows, np.size(x)), np.result_type(x)) for x in inputs]
    for start in range(0, rows, width):
        found = pullback(*_directions(outputs, xp.eye(rows, width, -start), xp))
        for block, gradient in zip(blocks, found):
            block[start : start + width] = gradient.reshape(-1, width).T[: rows - start]
    parts = [
        [_block(part.T, np.shape(y), x, xp) for part, y in _split(block.T, outputs)] for block, x in zip(blocks, inputs)
    ]
    return extras, [[column[k] for column in parts] for k in range(len(outputs))]


def _size(leaves: Sequence[Any]) -> int:
    return sum(int(np.size(each)) for each in leaves)


def _width(count: int) -> int:
    """The fewest batches, and those of equal width."""
    return -(-count // -(-count // WIDEST)) if count else 1


def _split(matrix: Array, leaves: Sequence[Any]) -> Iterator[tuple[Array, Any]]:
    """The part of the last axis that belongs to each leaf, with that leaf."""
    ends = [0, *itertools.accumulate(int(np.size(each)) for each in leaves)]
    return ((matrix[..., start:stop], leaf) for start, stop, leaf in zip(ends, ends[1:], leaves))


def _directions(leaves: Sequence[Any], matrix: Array, xp: Any = np) -> list[Array]:
    parts = _split(matrix.T, leaves)
    numbers = [(part.T if np.iscomplexobj(x) else part.T.real, x) for part, x in parts]
    return [xp.asarray(part, np.result_type(x), order="C").reshape(*np.shape(x), part.shape[1]) for part, x in numbers]


def _block(numbers: Array, shape: tuple[int, ...], argument: Any, xp: Any) -> Any:
    """Like a gradient, it has the precision of its argument."""
    dtype = np.result_type(argument, np.complex64) if numbers.dtype.kind == "c" else np.result_type(argument)
    return xp.asarray(numbers, dtype, order="C").reshape(shape + np.shape(argument))[()]


def _sweeps(
    inputs: Sequence[Any], count: int, forward: Forward, at_once: bool, last: Array | None, xp: Any
) -> Iterator[tuple[int, tuple[Any, Sequence[Array]]]]:
    """One lane for each of `count` columns, and then one for the direction `last`. Gives each batch's first lane."""
    total = count + (last is not None)
    width = max(total, 1) if at_once else _width(total)
    for start in range(0, max(total, 1), width):
        matrix = xp.eye(count, width, -start, float if last is None else last.dtype)
        if last is not None and count < start + width:
            matrix[:, count - start] = xp.asarray(last)
        yield start, forward(width, *_directions(inputs, matrix, xp))


def sparse(
    inputs: Sequence[Any],
    forward: Forward,
    sparsity: Sparsity,
    at_once: bool = False,
    holomorphic: bool = False,
    symmetric: bool = False,
) -> tuple[Any, Any]:
    """The extras, and the whole Jacobian in CSR form. One more direction shows whether the pattern lacks an entry."""

    def require(size: int, axis: int) -> None:
        if size != sparsity.shape[axis]:
            what = "columns" if axis else "rows"
            raise AdjoinError(f"sparsity has {sparsity.shape[axis]} {what}, but the Jacobian has {size}")

    require(_size(inputs), 1)
    plan, data = sparsity.by_symmetry if symmetric else sparsity.by_columns, np.empty(0)
    probe = None if sparsity.is_found and sparsity.is_tested and not holomorphic else _probe(inputs)
    total = max(plan.count + (probe is not None), 1)
    width = total if at_once else _width(total)
    for start, part in zip(range(0, total, width), plan.parts(width)):
        matrix = np.zeros((sparsity.shape[1], width), float if probe is None else probe.dtype)
        matrix.reshape(-1)[part.ones] = 1
        if probe is not None and plan.count < start + width:
            matrix[:, plan.count - start] = probe
        extras, tangents = forward(width, *_directions(inputs, matrix))
        blocks = [each.reshape(-1, width) for each in tangents] or [np.empty((0, width))]
        found = np.concatenate(blocks) if blocks[1:] else blocks[0]
        require(len(found), 0)
        if total == width:
            data = found.reshape(-1)[part.places]
        else:
            data = data if start else np.empty(len(plan.lanes), found.dtype)
            data[part.entries] = found.reshape(-1)[part.places]
    jacobian = sparsity.filled(data)
    if probe is not None:
        _test(jacobian, probe, found[:, plan.count - start], np.result_type(np.float32, *inputs), sparsity.is_found)
        sparsity.is_tested = True
    return extras, jacobian


def _test(jacobian: Any, probe: Array, tangent: Array, dtype: Any, is_found: bool) -> None:
    wrong = np.flatnonzero(_differs(tangent, jacobian @ probe, abs(jacobian) @ abs(probe), dtype))
    if not wrong.size:
        return
    if np.iscomplexobj(probe):
        raise AdjoinError(NOT_HOLOMORPHIC if is_found else f"sparsity lacks an entry, or {NOT_HOLOMORPHIC}")
    cure = (
        "This is a fault in adjoin. Please report it, and give the pattern." if is_found else "Add it to the pattern."
    )
    raise AdjoinError(f"row {wrong[0]} of the Jacobian has an entry that sparsity lacks. {cure}")
