"""Objects whose entries live in memory, for code that changes them through names that cannot be told apart.

Entries are normally followed as SSA values, which is faster. When that fails, for `rows[i][j] = x` or for a field of
one of many objects in a list, the function is traced again, and the objects made at those places keep each entry in
a `Cell`. All names of an object then share its memory, as in Python.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.state import dynamic_lists, merge
from adjoin.compiler.frontend.state.templates import EMPTY, Clash, Column, Copy, Template, column_type, holes
from adjoin.compiler.frontend.state.values import UNBOUND, Array, Cell, Key, Object, Vector, is_dict, kind_of
from adjoin.compiler.ir.nodes import ONE, Block, Value

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer


class Retrace(Exception):
    """The heap has found out something that the trace so far did not know."""


@dataclass
class Arrays:
    """What one trace knows of its arrays as the objects that they are in Python."""

    addresses: list[tuple[Array, int]] = field(default_factory=list)  # what `id` has given
    names: list[tuple[Array | Object, str]] = field(default_factory=list)  # for the interpreter; lists and dicts too
    swapped: set[Value] = field(default_factory=set)  # the buffers whose bytes NumPy has in the other order
    swaps: bool = False  # whether the code asks for that order anywhere


@dataclass
class Heap:
    """What outlasts a trace: which birthplaces' objects have cells, and what each kind of cell holds."""

    bounded: bool = False  # whether loops may be checkpointed, for which a list has to stay in its arrays
    groups: dict[Hashable, int] = field(default_factory=dict)
    templates: dict[tuple[int, Hashable], Template] = field(default_factory=dict)
    opaque: set[str] = field(default_factory=set)  # the paths of global objects that the code changes
    volatile: set[tuple[int, str]] = field(default_factory=set)  # the globals that it assigns to
    stepped: set[Hashable] = field(default_factory=set)  # the birthplaces of iterators that outlive a loop over them
    hashed: set[Site | None] = field(default_factory=set)  # where typed dicts are made whose keys are computed
    packs: bool = True  # whether the code only reads the long typed containers that it is given
    real_sets: bool = False  # whether the code changes a set, or depends on the order of one
    raises: bool = False  # whether it tells NumPy to raise for floating-point errors
    clean_ups: dict[Hashable, bool] = field(default_factory=dict)  # with effects; whether the interpreter can run each
    reads_logs: bool = False  # whether it may read back what it has logged or warned of
    numbered: list[type] = field(default_factory=list)  # the classes whose objects only a run can tell apart
    traced_sets: set[Hashable] = field(default_factory=set)  # the birthplaces of the sets that hold instances
    set_places: dict[Value, Hashable] = field(default_factory=dict)  # the birthplace of each of the others, by handle
    exact_joins: set[Site | None] = field(default_factory=set)  # where numbers of different types merge to a Choice
    _arrays: dict[Block, Arrays] = field(default_factory=dict)

    def arrays(self, t: "Tracer") -> Arrays:
        return self._arrays.setdefault(t.inputs.b.function.body, Arrays())

    def group(self, owner: Object) -> int | None:
        return next((self.groups[place] for place in owner.places if place in self.groups), None)

    def take_in(self, places: frozenset[Hashable]) -> bool:
        """Objects from these places may stand for each other. Tells whether that is news."""
        known = {self.groups.get(place) for place in places}
        if not places or len(known) == 1 and None not in known:
            return False
        joined = [*places, *(place for place, group in self.groups.items() if group in known)]
        self.groups.update(dict.fromkeys(joined, max(self.groups.values(), default=0) + 1))
        self.templates.clear()  # they may describe objects without their cells
        return True


def _has_objects(template: Template) -> bool:
    inner = [getattr(template, name) for name in ("inner", "element") if hasattr(template, name)]
    return isinstance(template, Copy) or any(
        map(_has_objects, [*inner, *getattr(template, "parts", ()), *getattr(template, "options", ())])
    )


def _vector(cell: Cell) -> Vector:
    return Vector(cell.template, ONE, tuple(column.ir for column in cell.columns))


def load(t: "Tracer", cell: Cell) -> Any:
    return dynamic_lists.get(t, _vector(cell), 0)


def store(t: "Tracer", owner: Object, group: int, key: Hashable, value: Any) -> None:
    old = t.heap.templates.get((group, key), EMPTY)
    if key is Key.ITEMS:
        earlier = [Vector(old.element, ONE, ())] if isinstance(old, Column) else []
        template: Template = Column(dynamic_lists.element_template(t, [*earlier, value], dict(t.state)))
    else:
        template = merge.Merger(t, -1, 0).widen(old, value, t.state)
    if isinstance(template, Clash):
        raise Unsupported(template.conflict.reason, template.conflict.cure)
    if template != old:
        # A template that describes other objects may describe their cells as they were.
        stale = [place for place, each in t.heap.templates.items() if old is not EMPTY and _has_objects(each)]
        t.heap.templates = {place: each for place, each in t.heap.templates.items() if place not in stale}
        t.heap.templates[group, key] = template
        raise Retrace
    if not isinstance(cell := t.peek(owner, key), Cell):
        others = owner.copy or is_dict(owner) and t.kin(owner)
        if cell is not UNBOUND or others or t.peek(owner, Key.FROZEN) is not UNBOUND:
            raise Unsupported(f"{kind_of(owner)} that is shared gets the new entry {key!r}", "Set it when it is made.")
        cell = Cell(old, tuple(Array(t.b.alloc([1], column_type(hole).dtype)) for hole in holes(old)))
        t.state[owner] = {**t.state[owner], key: cell}
    dynamic_lists.put(t, _vector(cell), 0, value)
