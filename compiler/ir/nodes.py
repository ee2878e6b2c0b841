"""Values, blocks and operations.

Scalars are in SSA form, and arrays are references to mutable memory. Control flow is nested blocks: a block sees
the values of the blocks around it, receives `params` and hands back `yields`. Every index is in range and not
negative; the front end has put a `Check` before each one that might not be.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from adjoin.compiler.base.code import Code
from adjoin.compiler.base.errors import Site
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, Type

if TYPE_CHECKING:
    from adjoin.compiler.ir.affine import Affine

_serials = itertools.count(1)


class Description(str):
    """A name that the compiler made up. It gives way to the user's, and its value needs no variable of its own."""


class Value:
    """`op` defines it, or is None for a block's parameter. `serial` orders values as they were defined.

    An array's `shape` holds its extents. Each of an integer's `facts` is a form that is never negative.
    """

    __slots__ = ("type", "name", "op", "block", "serial", "shape", "facts")

    def __init__(self, type: Type, block: "Block", op: "Op | None" = None, name: str = "") -> None:
        self.type, self.block, self.op, self.name = type, block, op, name
        self.serial = next(_serials)
        self.shape: tuple[Value, ...] = ()
        self.facts: tuple[Affine, ...] = ()

    def __repr__(self) -> str:
        return f"%{self.name}.{self.serial}"

    @property
    def is_named(self) -> bool:
        return bool(self.name) and not isinstance(self.name, Description)

    def offer_name(self, name: str) -> None:
        """The first name stays, unless it is only a Description and this one is not."""
        if not self.name or name and isinstance(self.name, Description) and not isinstance(name, Description):
            self.name = name


class Block:
    __slots__ = ("params", "ops", "yields", "parent", "owner", "depth")

    def __init__(self, parent: "Block | None" = None) -> None:
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.yields: list[Value] = []
        self.parent = parent
        self.owner: Op | None = None
        self.depth: int = 0 if parent is None else parent.depth + 1

    def walk(self) -> Iterator["Op"]:
        """Every operation, each before those nested in it."""
        pending = [iter(self.ops)]  # nested generators would hand each one up through every level
        while pending:
            for op in pending[-1]:
                yield op
                if op.blocks:
                    pending += [iter(block.ops) for block in reversed(op.blocks)]
                    break
            else:
                pending.pop()

    def unlooped(self) -> Iterator["Op"]:
        """The operations that run at most once each time that this block does."""
        for op in self.ops:
            yield op
            for block in () if op.repeats else op.blocks:
                yield from block.unlooped()

    def outward(self) -> Iterator["Block"]:
        block: Block | None = self
        while block is not None:
            yield block
            block = block.parent

    def defines(self, value: Value) -> bool:
        """Whether `value` is defined in this block or in one nested in it."""
        return value.block.depth >= self.depth and any(block is self for block in value.block.outward())


_NOWHERE = Block()
_NOWHERE.depth = -1


class Const(Value):
    """A scalar constant, or with `value` None an array that is never accessed. Made by `constant`."""

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        super().__init__(type, _NOWHERE)
        self.value, self.serial = value, 0

    def __repr__(self) -> str:
        return repr(self.value)

    def offer_name(self, name: str) -> None:
        """Constants are shared."""


_constants: dict[tuple[Type, int | str], Const] = {}


def constant(value: Any, type: Type = INT) -> Const:
    """Constants are interned, so equal ones are the same object."""
    if type is INT:
        value = (int(value) + 2**63) % 2**64 - 2**63
    elif type is BOOL and value.__class__ is bool or type is FLOAT and value.__class__ is float:
        pass
    elif type.is_sized and not type.is_array:
        value = np.int64(constant(value).value).astype(type.dtype).item()
    elif not type.is_array:
        with np.errstate(all="ignore"):
            value = type.dtype.type(value).item()
    key = type, value if type is INT else repr(value)  # the text tells -0.0 from 0.0
    if key not in _constants:
        _constants[key] = Const(type, value)
        _constants[key].shape = tuple(constant(0) for _ in range(type.rank or 0))
    return _constants[key]


@functools.cache
def filler(type: Type) -> Const:
    """Zero, or a value for a path on which it is never used."""
    return constant(None if type.is_array else 0, type)


ZERO, ONE, TRUE, FALSE = constant(0), constant(1), constant(True, BOOL), constant(False, BOOL)


class Op:
    """The fields that a subclass declares are its attributes: static data that a copy of it shares."""

    pure: ClassVar[bool] = False  # no effect, and the result depends on the arguments alone
    repeats: ClassVar[bool] = False  # its block may run more than once
    args: list[Value]
    results: list[Value]
    blocks: Sequence[Block] = ()
    block: Block
    site: Site | None

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.blocks[0]

    def attributes(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])  # type: ignore[attr-defined]

    def walk(self) -> Iterator["Op"]:
        return itertools.chain([self], *[block.walk() for block in self.blocks]) if self.blocks else iter([self])

    def operands(self) -> list[Value]:
        """The arguments, and what the operation's own blocks yield."""
        return [*self.args, *(value for block in self.blocks for value in block.yields)] if self.blocks else self.args

    def captures(self) -> list[Value]:
        """The values from outside that this operation, or any nested in it, uses."""
        used = dict.fromkeys(value for op in self.walk() for value in op.operands())
        return [value for value in used if 0 <= value.block.depth <= self.block.depth]


@dataclass(eq=False)
class Scalar(Op):
    """A primitive of `ir.primitives` applied to scalars."""

    pure = True
    name: str


@dataclass(eq=False)
class Linear(Op):
    """An integer: `offset` plus each argument times its coefficient. No argument is itself Linear."""

    pure = True
    coefficients: tuple[int, ...]
    offset: int


@dataclass(eq=False)
class Dim(Op):
    """An extent of an array. A second argument is a value that the extent is known to equal."""

    pure = True
    axis: int


@dataclass(eq=False)
class Alloc(Op):
    """A new C-ordered array, whose shape is the arguments. With `tape`, it lives as long as that tape.

    In a Launch, its `space` is "local" or "shared".
    """

    zeroed: bool = False
    tape: int | None = None
    space: str = ""


@dataclass(eq=False)
class View(Op):
    """Arguments: base, its index at the view's origin, the view's shape.

    One step along the view's axis k adds `moves[k]` to the index in the base. The base is never itself a View.
    """

    pure = True
    moves: tuple[tuple[int, ...], ...]

    @property
    def origin(self) -> list[Value]:
        return self.args[1 : len(self.args) - len(self.moves)]


@dataclass(eq=False)
class Reshape(Op):
    """Arguments: an array that is contiguous at run time, and another shape for the same elements."""

    pure = True


class Access(Op):
    """An operation on one element. The array is never a View."""

    @property
    def array(self) -> Value:
        return self.args[0]

    @property
    def indices(self) -> list[Value]:
        return self.args[1 : 1 + (self.array.type.rank or 0)]


@dataclass(eq=False)
class Load(Access):
    pass


@dataclass(eq=False)
class Store(Access):
    """Its last argument replaces the element, or with `add` is added to it."""

    add: bool = False
    atomic: bool = False

    @property
    def value(self) -> Value:
        return self.args[-1]


@dataclass(eq=False)
class Map(Op):
    """A new array, whose shape is the arguments; its block gives the element at each index, and writes nothing."""

    repeats = True


class Role(enum.Enum):
    """What the iterations of a loop stand for. With any role, they are promised to be independent."""

    LANES = enum.auto()  # the directions of a batch
    GRID = enum.auto()  # all threads of a launch, or a `prange`
    BLOCKS = enum.auto()
    THREADS = enum.auto()  # of one block


@dataclass(eq=False)
class Loop(Op):
    """Arguments: start, stop, and the initial carried values. Its block takes the index and the carried values.

    `reverse` visits the same indices from the last. With `exits`, one more yield says whether to go on.
    `parallel` promises that the iterations may run in any order: what is carried is only summed or the like.
    In a Launch, each thread or block runs only its share of a `strided` loop.
    """

    repeats = True
    reverse: bool = False
    exits: bool = False
    parallel: bool = False
    role: Role | None = None
    strided: bool = False

    @property
    def start(self) -> Value:
        return self.args[0]

    @property
    def stop(self) -> Value:
        return self.args[1]

    @property
    def index(self) -> Value:
        return self.body.params[0]

    def spans(self, extent: Value) -> bool:
        """Whether the loop visits each index of an axis of this extent."""
        whole = self.stop is extent or applied(extent, "max") == [self.stop, ZERO]
        return whole and self.start is ZERO and not self.exits

    def carried(self) -> list[tuple[Value, Value, Value, Value]]:
        """For each carried value: its initial value, parameter, next value and result."""
        return list(zip(self.args[2:], self.body.params[1:], self.body.yields, self.results))

    def carry(self, initial: Value, param: Value, following: Value) -> Value:
        """Makes a finished loop carry one more number, and gives its result."""
        self.args.append(initial)
        self.body.params.append(param)
        self.body.yields.insert(len(self.results), following)
        self.results.append(Value(param.type, self.block, self, param.name))
        return self.results[-1]


FOREVER = constant(2**63 - 1)  # the `stop` of a while loop


@dataclass(eq=False)
class If(Op):
    pass


@dataclass(eq=False)
class Recursion(Op):
    """Defines a function by its block and calls it with the arguments. A `Recur` inside calls it again."""

    repeats = True
    label: "Label"


@dataclass(eq=False)
class Recur(Op):
    label: "Label"


@dataclass(eq=False)
class Pullback(Op):
    """Ends a function: returns the arguments, and later runs its block on cotangents, any number of times."""

    repeats = True


@dataclass(eq=False)
class Launch(Op):
    """Runs its block as a CUDA kernel. Arguments: the number of blocks, and of threads in each."""

    repeats = True


@dataclass(eq=False)
class Spread(Op):
    """Runs its block for a range, or on a CPU's threads for each of some parts of it. Each result is `combined`.

    Arguments: the cost of one index, the range's start and stop, and the arrays that any two indices may add to. Else
    they meet only by adding, at most `reach` apart.
    """

    repeats = True
    combined: tuple[str, ...]
    reach: int


@dataclass(eq=False)
class Place(Op):
    """An integer that tells a thread where it is, such as `cuda.threadIdx.x`."""

    pure = True
    name: str


@dataclass(eq=False)
class Barrier(Op):
    """The threads of a block wait for each other. Afterwards, any memory may have changed."""


@dataclass(eq=False)
class Exit(Op):
    """Ends a thread."""


@dataclass(eq=False)
class Check(Op):
    """Raises `error(message)` if all of its arguments are true."""

    error: type[Exception]
    message: str


@dataclass(eq=False)
class Call(Op):
    """Calls code that the compiler does not see. It fills its last `outputs` arguments, which are new arrays."""

    callee: "Callee"
    outputs: int = 0

    @property
    def tape(self) -> int | None:
        return TAPE if self.callee.taped else None

    @property
    def inputs(self) -> list[Value]:
        return self.args[: len(self.args) - self.outputs]

    @property
    def filled(self) -> list[Value]:
        return self.args[len(self.args) - self.outputs :]


@dataclass(eq=False)
class Copied(Op):
    """Arguments: a copy, its source, and whether NumPy might share their memory. `view_or_copy` settles it."""

    reason: str
    writable: bool = True
    kept: bool = False  # whether the copy may be read at any later time


@dataclass(eq=False)
class Duplicate(Copied):
    """An array of the deep copy that `label` names. Python makes one copy of sources that are one array."""

    label: "Label | None" = None
    repeated: bool = False  # for each item of a list

    @property
    def original(self) -> Value:
        return self.args[1]


@dataclass(eq=False)
class Box(Op):
    """Gives an integer that stands for its arguments, which are arrays: so memory can hold references."""

    pure = True
    label: "Label"


@dataclass(eq=False)
class Unbox(Op):
    """The arrays that a `Box` with the same label was given."""

    pure = True
    label: "Label"


TAPE = 0  # the tape of the outermost derivative


@dataclass(eq=False)
class Push(Op):
    """Puts a value on a tape's stack, for the `Pop` with the same label."""

    tape: int
    label: "Label"


@dataclass(eq=False)
class Pop(Op):
    tape: int
    label: "Label"


@dataclass(eq=False)
class Rewind(Op):
    """Makes the next `Pop` read what was pushed last."""

    tape: int


@dataclass(eq=False)
class Mark(Op):
    """Notes how far the tape is written and read. Gives its size in bytes."""

    tape: int


@dataclass(eq=False)
class Release(Op):
    """Takes the tape back to the last Mark. Gives the size of what it drops."""

    tape: int


@dataclass(eq=False)
class Label:
    """Ties operations together, across copies of a function."""

    name: str = ""


Rule = Callable[..., Sequence[Value | None]]


TIE = "tie with rules"  # a call that copies its last inputs to its outputs, and is dropped once no transform is left


@dataclass(frozen=True)
class Foreign:
    """Of a call that is left to the interpreter: `why` that is, and how to do without. `site` is where the reason is.

    One that `keeps` what it is given may hand it back through a later one that `recalls`. One that `writes` may put
    it where no comparison shows: a buffer can hold the same numbers from an earlier call. After the first of its
    results, so many are `uniform`: sizes, which are the same for all directions of a batch.
    """

    why: str
    cure: str
    site: Site | None = None
    keeps: bool = False
    recalls: bool = False
    writes: bool = False
    uniform: int = 0
    unseen: bool = False  # whether it has never run, so that the trace ends here
    encodes: bool = False  # whether its result may spell the numbers that it is given, as bytes, text or integers


@dataclass(eq=False)
class Callee:
    """A function of `adjoin.runtime`, or with `body` one that the emitted module defines for the interpreter.

    `body` holds its lines, in which its parameters are `params`. A line that refers to other objects is a `Code`.
    `jvp(builder, inputs, outputs, tangents)` gives the outputs' tangents, and
    `vjp(builder, inputs, outputs, cotangents, wanted)` the inputs' cotangents, with None for zero.
    `series(builder, inputs, outputs)` gives the outputs' next Taylor coefficient. It has the inputs' up to that order,
    and the outputs' below it. Without one, `jvp` is integrated. A rule covers only the arrays that it fills.
    """

    name: str
    params: Sequence[str] = ()
    body: Sequence[Code | str] = ()
    effects: bool = False
    repeatable: bool = False  # whether a second call would go unnoticed, in spite of its effects
    foreign: Foreign | None = None
    jvp: Rule | None = None
    vjp: Rule | None = None
    series: Rule | None = None
    words: Sequence[str] = ()  # strings that it takes before the values
    taped: bool = False  # whether it takes the tape before those
    message: bool = False  # whether other processes take part. Its last line is then `return` and an expression
    linked: bool = False  # whether they apply its rules too, so that its real numbers always count as active
    recipe: str = ""  # what tells it from other callees in any process. Without one, no subroutine may call it

    @property
    def lasts(self) -> bool:
        return self.effects and not self.repeatable


@dataclass(eq=False)
class Function:
    """The block's parameters are the inputs, and its yields the results. No written input overlaps another.

    `observed` has the positions of the input arrays whose final contents the caller sees.
    """

    name: str
    body: Block = field(default_factory=Block)
    observed: frozenset[int] = frozenset()


def applied(value: Value, *names: str) -> list[Value] | None:
    """The arguments, if `value` is the result of one of these primitives."""
    op = value.op
    return op.args if isinstance(op, Scalar) and op.name in names else None
