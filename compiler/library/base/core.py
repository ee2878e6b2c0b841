"""The operations that the library is written in. `frontend.builtin.intrinsics` gives them their meaning.

Library code is traced, so ranks, dtypes, tuples and `isinstance` are settled at compile time. A `for` over a tuple is
unrolled and one over a `range` is a loop. An index tuple is built with ordinary tuple operations.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
Index = tuple[Any, ...]


def intrinsic(signature: F) -> F:
    def outside(*args: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"{signature.__name__} has a meaning only in traced code")

    outside.__name__, outside.__doc__ = signature.__name__, signature.__doc__
    return cast(F, outside)


@intrinsic
def build(shape: Index, element: Callable[[Index], Any], dtype: Any = None) -> Any:
    """The array with `element(index)` at each index; it fuses with its readers. `element` must write to nothing."""


@intrinsic
def allocate(shape: Index, dtype: Any, zeroed: bool = False) -> Any:
    """A new array. No extent may be negative."""


@intrinsic
def table(numbers: Any) -> Any:
    """A new array of doubles, with the numbers of one of the library's own arrays."""


@intrinsic
def at(array: Any, index: Index) -> Any:
    """An element. Nothing checks or wraps the index, so it must be in range and not negative."""


@intrinsic
def put(array: Any, index: Index, value: Any, add: bool = False) -> Any:
    """Convert a number and store it, or add it, at an index as for `at`."""


@intrinsic
def indices(shape: Index) -> Iterable[Index]:  # type: ignore[empty-body]
    """Every index of a shape, for a loop whose iterations are independent but for sums, products and extremes."""


@intrinsic
def view(array: Any, origin: Index, shape: Index, moves: Sequence[Sequence[int]]) -> Any:
    """The view that starts at `array[origin]`; one step along its axis k adds the constants `moves[k]` to the index."""


@intrinsic
def reshaped(array: Any, shape: Index) -> Any:
    """The same elements in C order, in a shape of the same size: a view wherever NumPy's is sure to be one."""


@intrinsic
def stretched(array: Any, shape: Index) -> Any:
    """An array or a number broadcast to a shape, for reading. Raises ValueError if it does not fit."""


@intrinsic
def elementwise(function: Callable[..., Any], *operands: Any, dtype: Any = None) -> Any:
    """`function` of the broadcast operands' elements: an array, or a number if no operand has an axis."""


@intrinsic
def primitive(name: str, *numbers: Any) -> Any:
    """A primitive of `ir.primitives`, on numbers that are promoted to one type."""


@intrinsic
def convert(number: Any, dtype: Any) -> Any:
    """A number as a NumPy scalar of this type, or as Python's own if `dtype` is int, float, complex or bool."""


@intrinsic
def dtype_of(value: Any) -> Any:
    """The dtype of an array or a number."""


@intrinsic
def is_complex(value: Any) -> Any:
    """Whether an array or a number is complex. Unlike `dtype_of`, this needs no code for each type that it may have."""


@intrinsic
def common_dtype(values: Any) -> Any:
    """The dtype of one array that holds these arrays and numbers."""


@intrinsic
def static(value: Any) -> Any:
    """The value at compile time, with lists as tuples. Fixes an integer argument; refuses what cannot be known."""


@intrinsic
def has_extent(extent: Any, number: int) -> Any:
    """Whether an integer is this constant, at compile time. If that follows from the arguments, they are held to it.

    None if it is known only at run time.
    """


@intrinsic
def exceeds(extent: Any, number: int) -> Any:
    """Whether an integer is larger than a constant, at compile time. None if it is known only at run time."""


@intrinsic
def is_static(value: Any) -> Any:
    """Whether the value is known at compile time."""


@intrinsic
def on_device() -> Any:
    """Whether the code is being compiled for CUDA."""


@intrinsic
def in_loop() -> Any:
    """Whether this code is inside a loop, or computes one element of an array."""


@intrinsic
def highest_order() -> Any:
    """The order of the highest derivative that will be taken of this code, all levels of nesting together."""


@intrinsic
def is_sized(sequence: Any) -> Any:
    """Whether a list's or a tuple's length is known at compile time."""


@intrinsic
def specimen(items: Any) -> Any:
    """The first item of a list of unknown length; if it is empty, one of that type with no elements."""


@intrinsic
def same_extent(first: Any, second: Any, message: str) -> Any:
    """One extent for two that must be equal. Raises ValueError if they are not."""


@intrinsic
def is_c_ordered(array: Any) -> Any:
    """Whether NumPy is sure to have this array contiguous in C order."""


@intrinsic
def unit_axis(array: Any) -> Any:
    """The axis along which elements are known to be adjacent, if every other axis steps forward; otherwise None."""


@intrinsic
def laid_out_like(new: Any, array: Any) -> Any:
    """A new array, noted as having the memory order that NumPy's order="K" takes from `array`."""


@intrinsic
def maybe_shared(copy: Any, source: Any, reason: str, when: Any = True) -> Any:
    """A new array, where NumPy would or might give a view. A program that could tell the difference is refused."""


@intrinsic
def refuse(reason: str, cure: str = "") -> NoReturn:  # type: ignore[empty-body]
    """Refuse the user's line at compile time."""


@dataclass(frozen=True)
class Routine:
    """Code that is called but not traced. It fills new arrays, and may return numbers of the dtypes in `returns`.

    `name` is a function of `adjoin.runtime`. With `host`, it is one that the emitted module defines for the
    interpreter: `host` has its parameters and then its lines, which may use `np`.

    The rules are traced. `jvp(inputs, outputs, tangents)` returns a tuple with the outputs' tangents, and
    `vjp(inputs, outputs, cotangents, wanted)` one with the inputs' cotangents; None is zero, on either side.
    The cotangent of a complex z is dL/d(Re z) + i dL/d(Im z). Without rules, active inputs are refused.
    `series(inputs, outputs)` is a quicker way to Taylor coefficient k than integrating `jvp`, which a rule that calls
    its own routine needs. It has a tuple of the inputs for each order up to k, and of the outputs for each below.
    """

    name: str
    jvp: Callable[..., Any] | None = None
    vjp: Callable[..., Any] | None = None
    host: tuple[str, ...] = ()
    returns: tuple[Any, ...] = ()
    series: Callable[..., Any] | None = None


@intrinsic
def invoke(routine: Routine, inputs: Index, outputs: Index) -> Any:
    """Call a routine on arrays and numbers, with `outputs` fresh from `allocate`. Gives the tuple that it returns."""


@intrinsic
def communicate(routine: Routine, inputs: Index, outputs: Index) -> Any:
    """As `invoke`, for a message, which is sent exactly once. The first input is the handle of a communicator.

    If it has real numbers and rules, those are applied whatever is active. In `host`, PLACE is the user's line.
    """


@intrinsic
def interpreted_method(handle: Any, name: str, *args: Any) -> Any:
    """Leave a call of a communicator's method to the interpreter."""


@intrinsic
def form_of(value: Any) -> Any:
    """Of a number or an array that may also be None: its dtype, its rank, whether it is a number, and whether weak.

    None for anything else.
    """


@intrinsic
def has_c_order(array: Any) -> Any:
    """Whether NumPy is sure to have this array in C order, if it has it contiguous."""


@intrinsic
def definite(value: Any) -> Any:
    """A value that is None on some paths. Raises TypeError on those."""


@intrinsic
def differentiate(function: Any, wrt: Any = None) -> Any:
    """As `adjoin.differentiate`."""


@intrinsic
def probes(function: Any, examples: Index, order: int, has_kinks: bool) -> Any:
    """Three views of `function(distance, *args)`, whose `args` are like `examples`. None of them has a derivative.

    The differentiated data that it captures moves with the distance too, in a fixed direction.
    `series(*args)` has its value and `order` derivatives in the distance, at zero. `tangent(*args)` is the first of
    those with the captured data held still. `piece(distance, *args)` is as in `extensions.switches`, and may be None.
    """


@intrinsic
def derivative(function: Any, x: Any, direction: Any, order: int) -> Any:
    """As `adjoin.derivative`."""


@intrinsic
def flattened(x: Any) -> Any:
    """As `adjoin.flatten`."""


@intrinsic
def undifferentiated(function: Any, /, *args: Any) -> Any:
    """Call a function whose result is to be a constant. Its comparisons are no events, and it may be interpreted."""


@intrinsic
def interpreted(like: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Leave such a call to the interpreter. It gives something `like` arrays, flags and integers; None is an object."""


@intrinsic
def parameter_count(function: Any) -> Any:
    """Of those that can be given by position, as far as they are known."""
