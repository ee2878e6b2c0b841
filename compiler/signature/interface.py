"""How a traced function's inputs and results relate to the Python objects of a call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from adjoin.compiler.base.errors import Site
from adjoin.compiler.base.spelling import attribute_step, key_text
from adjoin.compiler.ir.types import Type

FUNCTION = "__function__"  # what paths call the differentiated function


@dataclass(frozen=True)
class Origin:
    """`path` is an expression over the parameters and FUNCTION. What is `captured` is not part of any argument."""

    path: str
    name: str
    captured: bool = False
    owner: str = field(default="", compare=False)  # the variable for what has this field or key

    @property
    def variable(self) -> str:
        """What emitted code calls it: `p["mu"]` is `p_mu`."""
        return f"{self.owner}_{self.name}" if self.owner else self.name

    def attribute(self, name: str) -> "Origin":
        return Origin(self.path + attribute_step(name), name, self.captured, self.variable)

    def item(self, key: object) -> "Origin":
        name, owner = (key, self.variable) if isinstance(key, str) else (f"{self.name}_{key}", self.owner)
        return Origin(f"{self.path}[{key_text(key)}]", name, self.captured, owner)

    @property
    def is_global(self) -> bool:
        return "__globals__" in self.path

    @property
    def is_lasting(self) -> bool:
        """Whether a write outlasts the call. What is bound to the function, as its `self` is, counts as an argument."""
        steps = "__globals__", "__closure__", "__defaults__", "__kwdefaults__", "__mro__", "__import__"
        return any(step in self.path for step in steps)

    def global_(self, steps: str, name: str = "") -> "Origin":
        return Origin(self.path + steps, name or self.name, True)


@dataclass(eq=False)
class Leaf:
    """An input of the IR function: a number, an array, or a list of numbers that is passed as an array."""

    origin: Origin
    type: Type
    example: Any
    name: str
    active: bool = False
    written: Site | None = None
    opaque: bool = False  # whether it is an object that compiled code has only a number for
    communicator: bool = False  # whether that object is one of mpi4py's, whose number needs no session


@dataclass
class Guard:
    """What the code was specialised on. It must be `expected` itself, or with a `description` only look like it."""

    origin: Origin
    expected: Any
    description: str | None = None
    standalone: bool = True  # whether an emitted file tests it too, if it is about an argument


@dataclass
class Slot:
    """In a Tree, the IR input or result at `position`. `kind` is "weak", "strong", "array", "list" or "rank"."""

    position: int
    kind: str
    type: Type


@dataclass
class Tree:
    """A structure of Trees, Slots and constants. With `like`, the path of an argument of the same class."""

    cls: Any
    children: dict[Any, Any]
    like: str | None = None
    ranks: list[Slot] = field(default_factory=list)  # by which a dict's keys are sorted, if a run decides their order
    dtype: Any = None  # of a structured array or a record, whose children are its fields


@dataclass
class Variation:
    """A result whose type depends on the run. The IR result at `which` says which of the `options` it really is."""

    which: int
    options: list[Slot]


@dataclass
class Interface:
    leaves: list[Leaf] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)  # conditions on the leaves' names that the code takes for granted
    fixed: list[str] = field(default_factory=list)  # such conditions that no more general code could do without
    constants: dict[str, str] = field(default_factory=dict)  # what could be left to run time, described, by path
    varying: list[str] = field(default_factory=list)  # the paths of what was
    needed: bool = False  # whether the code needs such an integer as a constant; such a string is in both
    written_objects: dict[str, Site | None] = field(default_factory=dict)
    objects: list[tuple[str, type]] = field(default_factory=list)
    dynamic: bool = False  # whether anything is left to the interpreter
    watcher: Site | None = None  # a line where the interpreter may reach the user's own objects
    rule_calls: list[Any] = field(default_factory=list)  # what the interpreter does for the user's rules
    communicates: bool = False  # whether it sends or receives messages
    communicators: list[int] = field(default_factory=list)  # the leaves through which messages go
    linked: list[int] = field(default_factory=list)  # those of them that carry real numbers
    approximates: bool = False  # whether a solver's result is SciPy's only to within its tolerances
    on_device: bool = False
    small: bool = False  # whether larger arrays would call for other code, which uses threads
    sees_order: bool = False  # whether memory order matters
    sees_types: bool = False  # whether it matters which of Python's and NumPy's numbers an argument is
    sees_integers: bool = False  # whether that matters for integer arguments
    moderate: set[Leaf] = field(default_factory=set)  # the integers that are taken to be far from overflow
    nudge: int | None = None  # the leaf that moves the points of inner derivatives, if they may meet events
    inner_order: int = 0  # the highest of those derivatives
    wrt: list[Any] = field(default_factory=list)
    result: Any = None
    aux: Any = None
    variations: dict[int, Variation] = field(default_factory=dict)  # by position; its slot has the widest type
    return_site: Site | None = None


def slots(tree: Any) -> list[Slot]:
    if isinstance(tree, Tree):
        return [slot for child in tree.children.values() for slot in slots(child)] + tree.ranks
    return [tree] if isinstance(tree, Slot) else []


def mapped(tree: Any, function: Callable[[Slot], Any]) -> Any:
    """The same structure, with `function` of each slot and None for each constant."""
    if isinstance(tree, Tree):
        children = {key: mapped(child, function) for key, child in tree.children.items()}
        return replace(tree, children=children, ranks=[slot for slot in tree.ranks if function(slot) is slot])
    return function(tree) if isinstance(tree, Slot) else None


def real_part(tree: Any) -> Any:
    """The structure of a derivative: None stands for whatever has none."""
    return mapped(tree, lambda slot: slot if slot.type.inexact else None)


def without_records(tree: Any) -> Any:
    """With a dict of the fields in place of each structured array, for what does not have that array's shape."""
    if not isinstance(tree, Tree):
        return tree
    children = {key: without_records(child) for key, child in tree.children.items()}
    return replace(tree, children=children) if tree.dtype is None else Tree(dict, children)
