"""The parts of a tracer's state that are fixed for a trace, or that hold for one region of the traced code."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.frontend.state.values import AbstractValue, Array, Frame, Raised
from adjoin.compiler.ir.nodes import Block, Value
from adjoin.compiler.passes.stages import Stages
from adjoin.compiler.signature.request import Observed

CallSite = tuple[Site | None, Hashable]  # a line, and what tells the call from others on it
Fallbacks = dict[CallSite, Unsupported]  # calls that are left to the interpreter, with why they cannot be traced


@dataclass(frozen=True)
class Settings:
    """What is decided before a trace begins."""

    stages: Stages
    recursion_limit: int = 0
    speculative: bool = False  # whether sizes are taken to relate as they do in the example
    specialise: bool = False  # whether flags, tests of sizes and loops over known items are decided now
    allows_unions: bool = False  # whether values of different types merge to a Choice
    observed: Observed | None = None  # None where the interpreter cannot be called
    fallbacks: Fallbacks = field(default_factory=dict)


@dataclass(frozen=True)
class DerivativeContext:
    """Which derivatives will be taken of the code that is being traced."""

    order: int = 0  # of the highest
    reverses: bool = False  # whether one of them is in reverse mode
    nesting: int = 0  # how many inner derivatives the code is in
    rule_depth: int = 0  # how many of the user's rules it is in
    in_primal: bool = False  # whether it is in a function that has such rules

    @property
    def has_custom_rule(self) -> bool:
        """Whether the code is in one of the user's rules, or in a function that has them."""
        return self.rule_depth > 0 or self.in_primal


@dataclass(eq=False)
class Activation:
    """A call of the user's function that is being inlined, which a call inside it may turn out to repeat."""

    syntax: Syntax
    around: Frame
    variables: dict[str, AbstractValue]
    block: Block
    handlers: frozenset[type]
    recur: Callable[[dict[str, AbstractValue]], AbstractValue] | None = None  # once it is traced as a Recursion


@dataclass(eq=False)
class TryBlock:
    """A `try` or a `with` that began in `block`. One that `cleans` has something to do on the way out."""

    classes: tuple[type, ...]
    block: Block
    cleans: bool

    def catches(self, error: type) -> bool:
        return issubclass(error, self.classes)


@dataclass(frozen=True)
class ExceptionContext:
    """Where an exception would go, and which one a bare `raise` would raise again."""

    try_blocks: tuple[TryBlock, ...] = ()  # the innermost last
    handling: Raised | None = None


@dataclass
class Thread:
    """The kernel that is being traced. The parameters of `block` are those of a `ThreadCode`."""

    block: Block
    grid: list[Value]
    size: list[Value]
    room: dict[int, Value]  # how many elements of each size fit in the dynamic shared memory
    dynamic: Array | None = None


@dataclass(frozen=True)
class CudaContext:
    """`twins` has what stands for each function of CuPy and `numba.cuda`, by its id. On the host, `thread` is None."""

    twins: Mapping[int, object] = field(default_factory=dict)
    thread: Thread | None = None
    classes: set[type] = field(default_factory=set)  # of the arrays that the code has made
    known: dict[Value, type] = field(default_factory=dict)  # of those that were put on one side in so many words
    shared: set[Hashable] = field(default_factory=set)  # the places whose number another has held too


@dataclass(frozen=True)
class Centre:
    """The element that a stencil's kernel computes. In the kernel itself, indices of `arrays` count from there."""

    kernel: Syntax
    arrays: tuple[Array, ...]
    index: tuple[Value, ...]
    reach: tuple[tuple[int, int], ...] | None  # the offsets that the kernel's text shows, if it has no neighborhood


@dataclass(frozen=True)
class NumbaContext:
    """`locals` has the types that `locals=` declares for the variables of each function that is being called."""

    locals: Mapping[Syntax, Mapping[str, object]] = field(default_factory=dict)
    centre: Centre | None = None
