"""The abstract values. Anything that is none of these is known at compile time, and stands for itself.

Tuples and slices are Python's own, with abstract values inside. Only an `Object` can change.
"""

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from adjoin.compiler.base.code import Code
from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.ir.nodes import Const, Value
from adjoin.compiler.ir.types import Type, scalar_type, supported
from adjoin.compiler.signature.interface import Origin
from adjoin.compiler.signature.request import Options

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.templates import Template


class Absent(enum.Enum):
    UNBOUND = enum.auto()  # no such variable, field or key
    UNUSED = enum.auto()  # nothing reads it on this path, so any value will do


UNBOUND, UNUSED = Absent


@dataclass(frozen=True)
class Number:
    """A `weak` number is one of Python's own, which takes the precision of the array that it meets."""

    ir: Value
    weak: bool


@dataclass(frozen=True)
class Array:
    """`order` is how NumPy would lay it out: "C", "F", "c" for C order with gaps, or "?"."""

    ir: Value
    order: str = "C"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.ir.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.ir.shape)


@dataclass(eq=False)
class Object:
    """An instance, a list or a dict. Its contents are in the tracer's state; a list's are under ITEMS.

    A `copy` stands for one of several objects, which `tokens` name. One with an `origin` came from outside.
    """

    cls: Any
    serial: int
    tokens: frozenset[int]
    copy: bool = False
    origin: Origin | None = None
    actual: Any = None
    places: frozenset[Hashable] = frozenset()  # where in the code it may have been made
    identity: Any = None  # as `object_ids` gives it
    name: str = ""  # of the first variable that held it


@dataclass(eq=False)
class Frame(Object):
    """The variables of a call or a comprehension. `actual` is the function whose globals it sees."""

    syntax: Syntax | None = None
    parent: "Frame | None" = None
    library: bool = False

    @property
    def nesting(self) -> int:
        return 0 if self.parent is None else self.parent.nesting + 1


class Key(enum.Enum):
    """Entries of an object that are not the user's."""

    ITEMS = enum.auto()
    FROZEN = enum.auto()  # it is in a Vector, which would not see a change
    KEPT = enum.auto()  # the interpreter holds on to a copy of it
    SKIP = enum.auto()  # the rest of the loop's body, or of the function, is not run
    BREAK = enum.auto()
    DONE = enum.auto()
    ENDED = enum.auto()  # a while loop's test failed
    RESULT = enum.auto()
    CONSUMER = enum.auto()  # of a generator that a loop drives
    PLACE = enum.auto()  # where a generator that is stepped has stopped
    YIELDED = enum.auto()
    ITERATOR = enum.auto()  # of a loop in such a generator
    FACTORY = enum.auto()  # a defaultdict's
    LIMIT = enum.auto()  # a deque's maxlen
    TYPED = enum.auto()  # Numba's type for the items of a typed list or dict
    COUNT = enum.auto()  # the number of the next object

    __hash__ = object.__hash__  # an enum's own is written in Python


@dataclass(frozen=True)
class Rank:
    """The entry of a dict that says where `key` comes in its order."""

    key: Hashable


class Unordered(str):
    """The name of a keyword argument that is from a dict whose order is known only at run time."""


class Items(tuple[Any, ...]):
    """The contents of a list whose length is known."""


@dataclass(frozen=True)
class Vector:
    """The contents of a list whose length is not known: one array for each hole of the elements' template."""

    element: "Template"
    length: Value
    columns: tuple[Value, ...]


@dataclass(frozen=True)
class Cell:
    """An entry that lives in memory: an array of one element for each hole of the template."""

    template: "Template"
    columns: tuple[Array, ...]


@dataclass(frozen=True)
class Closure:
    """A function that was defined in the traced code. `defaults` and `attributes` pair names with values."""

    syntax: Syntax
    frame: Frame
    defaults: tuple[tuple[str, Any], ...]
    attributes: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Bound:
    """A bound method or a partial application."""

    function: Any
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Derivable:
    """What `differentiate` gives. With no `function`, that is its first argument, and it stands in a Bound."""

    options: Options
    function: Any = None
    origin: Origin | None = None


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function under `cuda.jit`. `sizes` names the attributes in which `actual` may have its grid and its block."""

    function: Any
    actual: Any
    origin: Origin
    sizes: tuple[str, str]


@dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: Any
    parallel: bool = False
    promised: bool = False  # by the user, to be parallel


@dataclass(frozen=True)
class Maybe:
    """`value` where `present` holds, and otherwise `absent`: None or UNBOUND."""

    present: Value
    value: Any
    absent: Any


@dataclass(frozen=True)
class Choice:
    """One of several constants, objects of different classes or, in a trace with unions, values of any sorts."""

    index: Value
    options: tuple[Any, ...]


@dataclass(frozen=True)
class Conflict:
    """A value that the compiler lost track of. Only reading it is refused."""

    reason: str
    cure: str = ""
    places: frozenset[Hashable] = frozenset()  # cells for the objects made there would cure it


@dataclass(frozen=True)
class Text:
    """A string made from run-time values. `code` has a placeholder for each of `values`."""

    code: Code
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Given(Text):
    """A string from outside that keeps changing. `code` is its path, by which the trace's inputs know it."""


@dataclass(frozen=True)
class Opaque:
    """An object that only the interpreter can look into. `handle` is the number that stands for it in a run."""

    handle: Any
    family: Any = ""  # as `runtime.interpreted.family` gives it


@dataclass(frozen=True)
class Raised(Text):
    """An exception that was caught. `values` has its class, its arguments, and the values of its `keywords`."""

    keywords: tuple[str, ...] = ()

    @property
    def cls(self) -> Any:
        return self.values[0]


@dataclass(frozen=True)
class Super:
    cls: type
    instance: Any


COMMUNICATOR = "communicator"  # the family of an Opaque whose methods the library may have
NUMBERS = bool, int, float, complex, np.number, np.bool_

# What is known only at run time, in whole or in part
Dynamic = (
    Number
    | Array
    | Object
    | Vector
    | Cell
    | Closure
    | Bound
    | Range
    | Maybe
    | Choice
    | Conflict
    | Text
    | Super
    | Opaque
)
# A constant can be any object, so nothing can be done with an abstract value until its class has been tested.
AbstractValue: TypeAlias = Dynamic | object


def number(ir: Value, weak: bool) -> Any:
    """A constant becomes the Python or NumPy number that it is."""
    if isinstance(ir, Const):
        return ir.value if weak else ir.type.dtype.type(ir.value)
    return Number(ir, weak)


def is_number(value: object) -> bool:
    return isinstance(value, (Number, *NUMBERS))


def is_weak(value: object) -> bool:
    return value.weak if isinstance(value, Number) else is_number(value) and not isinstance(value, np.generic)


def type_of(value: Any) -> Type:
    if isinstance(value, (Number, Array)):
        return value.ir.type
    return scalar_type(np.int64 if isinstance(value, int) and not isinstance(value, bool) else np.asarray(value).dtype)


def is_integer(value: object) -> bool:
    return is_number(value) and type_of(value).dtype.kind in "iu"


def is_communicator(value: object) -> bool:
    return isinstance(value, Opaque) and value.family == COMMUNICATOR


def is_list(value: object) -> bool:
    return isinstance(value, Object) and value.cls is list


def is_dict(value: object) -> bool:
    return isinstance(value, Object) and issubclass(value.cls, dict)


def promotable(value: Any) -> Any:
    """What NumPy's promotion rules are to see of a number or an array."""
    dtype = type_of(value).dtype
    return {"i": 0, "f": 0.0, "c": 0j}[dtype.kind] if is_weak(value) and dtype.kind != "b" else dtype


def parts(value: AbstractValue) -> tuple[Any, Sequence[Any]] | None:
    """The kind and the contents of an immutable composite; `assemble` is the inverse."""
    if isinstance(value, tuple):
        return (type(value), len(value)), value
    if isinstance(value, slice):
        return (slice,), (value.start, value.stop, value.step)
    if isinstance(value, (Range, Bound, Cell, Closure, Text, Super, Opaque)):
        return (type(value),), list(vars(value).values())
    return None


def assemble(kind: Any, contents: Sequence[Any]) -> Any:
    return tuple.__new__(kind[0], contents) if issubclass(kind[0], tuple) else kind[0](*contents)


def is_static(value: AbstractValue) -> bool:
    if isinstance(value, Dynamic):
        return False
    return (found := parts(value)) is None or all(map(is_static, found[1]))


def same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    one, other = parts(first), parts(second)
    if one is not None and other is not None:
        return one[0] == other[0] and all(map(same, one[1], other[1]))
    if isinstance(first, NUMBERS):
        return repr(first) == repr(second)
    return isinstance(first, (Number, Array, Vector, Maybe, Choice, Conflict, Code, str, np.dtype)) and first == second


def kind_of(value: AbstractValue) -> str:
    """A few words for a message."""
    if isinstance(value, Array):
        return f"a {value.ndim}-D array of {value.dtype}"
    if is_number(value):
        return "a number"
    if isinstance(value, Frame):
        return "a scope that a function refers to"
    if isinstance(value, (Closure, Bound, Derivable)):
        return "a function"
    if isinstance(value, Choice):
        return f"one of {', '.join(map(kind_of, value.options))}"
    if isinstance(value, Opaque):
        return "an object that is not compiled"
    if isinstance(value, Raised):
        return "an exception"
    if isinstance(value, Text):
        return "text made from numbers"
    if isinstance(value, (Items, Vector)):
        return "a list"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if value is None or isinstance(value, str):
        return repr(value)
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else f"a {(value.cls if isinstance(value, Object) else type(value)).__name__}"


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Numba's types are dtypes too."""
    if isinstance(dtype, Object):
        raise Unsupported("arrays of records are not supported")
    if type(dtype).__module__.startswith("numba."):
        dtype = str(dtype).replace("boolean", "bool")
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        raise Unsupported(f"{kind_of(dtype)} is not a dtype") from None
    if not supported(found):
        raise Unsupported(f"arrays of {found} are not supported")
    return found.newbyteorder("=")
