"""Warp operations and atomics in hand-written kernels, with the types that numba-cuda gives them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import indexing
from adjoin.compiler.frontend.python import cuda
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, is_weak, number, type_of
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.cooperation import ALL_LANES, WARP_SIZE, Atomic, Count, Warp
from adjoin.compiler.ir.nodes import ONE, ZERO, Value, constant
from adjoin.compiler.ir.types import BOOL, INT, Type, scalar_type

INT32, UINT32, LAST_LANE = scalar_type(np.int32), scalar_type(np.uint32), constant(WARP_SIZE - 1)
SHUFFLED, ATOMIC = "int32 int64 float32 float64".split(), "int32 int64 uint32 uint64 float32 float64".split()


def _low_bits(t: Tracer, value: Any, mask: Value) -> Value:
    return t.b.apply("bitand", t.scalar(value, INT), mask)


def _together(t: Tracer, name: str, mask: Any, args: list[Value], types: list[Type]) -> list[Value]:
    cuda.running_thread(t)
    return t.b.add(Warp(name), [_low_bits(t, mask, ALL_LANES), *args], types).results


def _shuffle(step: str | None, t: Tracer, mask: Any, value: Any, operand: Any) -> Any:
    """Only five bits of the operand count, and a lane whose source is beyond the warp's ends keeps its own number."""
    b, own, source, given = t.b, cuda.lane(t), _low_bits(t, operand, LAST_LANE), t.scalar(value)
    if given.type.dtype.name not in SHUFFLED:
        raise Unsupported(f"a {given.type} cannot be shuffled", f"Convert it to one of {', '.join(SHUFFLED)}.")
    source = b.apply(step, own, source) if step else source
    if step in ("add", "sub"):
        is_within = b.apply("le", source, LAST_LANE) if step == "add" else b.apply("ge", source, ZERO)
        source = b.apply("select", is_within, source, own)
    return number(_together(t, "shuffle", mask, [given, source], [given.type])[0], is_weak(value))


def _ballot(t: Tracer, mask: Any, predicate: Any, truth: bool = True) -> Value:
    holds = t.scalar(predicate, BOOL)
    return _together(t, "ballot", mask, [holds if truth else t.b.apply("not", holds)], [INT])[0]


def _in_none(t: Tracer, mask: Any, predicate: Any, truth: bool) -> Value:
    return t.b.apply("eq", _ballot(t, mask, predicate, truth), ZERO)


def _agree(t: Tracer, mask: Any, predicate: Any) -> Any:
    return number(t.b.apply("or", _in_none(t, mask, predicate, True), _in_none(t, mask, predicate, False)), True)


def _synchronise(t: Tracer, mask: Any = ALL_LANES.value) -> None:
    _together(t, "sync", mask, [], [])


def _active_lanes(t: Tracer) -> Any:
    return _typed(t, _together(t, "active", ALL_LANES.value, [], [INT])[0], UINT32)


def _lanes_below(t: Tracer) -> Any:
    return _typed(t, t.b.apply("sub", t.b.apply("lshift", ONE, cuda.lane(t)), ONE), UINT32)


def _typed(t: Tracer, value: Value, type: Type) -> Any:
    return number(t.b.cast(value, type), False)


def _count(t: Tracer, predicate: Any, truth: bool = True) -> Value:
    """Of the block's threads. Numba takes the predicate as an int32."""
    cuda.running_thread(t)
    holds = t.b.apply("ne" if truth else "eq", _low_bits(t, predicate, ALL_LANES), ZERO)
    return t.b.add(Count(), [holds], [INT]).result


# Bits


def _set_bits(b: Builder, bits: Value, type: Type) -> Value:
    """Among as many of the lowest as the type has. Each step adds neighbouring fields, which double in width."""
    if type.dtype.itemsize == 8:  # in halves, so that no sum overflows
        return b.apply("add", *(_set_bits(b, half, INT32) for half in (bits, b.apply("rshift", bits, constant(32)))))
    bits = b.apply("bitand", bits, constant(256**type.dtype.itemsize - 1))
    for width, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0x0000FFFF)):
        fields = bits, b.apply("rshift", bits, constant(width))
        bits = b.apply("add", *(b.apply("bitand", each, constant(mask)) for each in fields))
    return bits


def _population(t: Tracer, x: Any) -> Any:
    return number(t.b.cast(_set_bits(t.b, t.integer(x), type_of(x)), type_of(x)), is_weak(x))


def _first_set(t: Tracer, x: Any) -> Any:
    """The position of the lowest bit that is set, from 1, or 0."""
    b, bits = t.b, t.integer(x)
    position = _set_bits(b, b.apply("bitxor", bits, b.apply("sub", bits, ONE)), type_of(x))
    return _typed(t, b.apply("select", b.apply("eq", bits, ZERO), ZERO, position), UINT32)


# Atomics


def _atomic(name: str, t: Tracer, ary: Array, idx: Any, val: Any) -> Any:
    cuda.running_thread(t)
    b, type = t.b, ary.ir.type.element
    if type.dtype.name not in ATOMIC or name == "exch" and type.inexact:
        raise Unsupported(f"Numba has no atomic.{name} for an array of {type}", "Use an array of another type.")
    indices = idx if isinstance(idx, tuple) else [idx]
    array, place = b.locate(ary.ir, [indexing.position(t, *pair) for pair in zip(indices, t.shape(ary), strict=True)])
    operand = b.apply("neg", t.scalar(val, type)) if name == "sub" else t.scalar(val, type)
    return number(b.add(Atomic("add" if name == "sub" else name), [array, *place, operand], [type]).result, False)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "shfl_sync": functools.partial(_shuffle, None),
    "shfl_up_sync": functools.partial(_shuffle, "sub"),
    "shfl_down_sync": functools.partial(_shuffle, "add"),
    "shfl_xor_sync": functools.partial(_shuffle, "bitxor"),
    "ballot_sync": lambda t, mask, predicate: _typed(t, _ballot(t, mask, predicate), INT32),
    "all_sync": lambda t, mask, predicate: number(_in_none(t, mask, predicate, False), True),
    "any_sync": lambda t, mask, predicate: number(t.b.apply("ne", _ballot(t, mask, predicate), ZERO), True),
    "eq_sync": _agree,
    "syncwarp": _synchronise,
    "activemask": _active_lanes,
    "lanemask_lt": _lanes_below,
    "syncthreads_count": lambda t, predicate: _typed(t, _count(t, predicate), INT32),
    "syncthreads_or": lambda t, predicate: _typed(t, t.b.apply("ne", _count(t, predicate), ZERO), INT32),
    "syncthreads_and": lambda t, predicate: _typed(t, t.b.apply("eq", _count(t, predicate, False), ZERO), INT32),
    "popc": _population,
    "ffs": _first_set,
    **{f"atomic.{name}": functools.partial(_atomic, name) for name in ("add", "sub", "max", "min", "exch")},
}
cuda.provide(FUNCTIONS)
