"""`autodiff` on the recorded path: `vjp` or `jvp` of a function that also returns what became of its arguments.

It runs on the user's own objects, with the differentiated numbers put in, and then puts them back as they were. Its
result has the form of compiled code's, which `frontend.extensions.trees.final_state` describes.
"""

import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.autodiff.pairing import Pairing
from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record import operations, trees
from adjoin.compiler.record.methods import Recorded
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.sites import definition_site
from adjoin.compiler.record.snapshots import Snapshot
from adjoin.compiler.record.state import ACTIVE
from adjoin.compiler.signature.request import Request
from adjoin.runtime.foreign import holds_reals
from adjoin.runtime.structures import as_floats, children, is_real, is_real_list, numbers_in, set_child

LEAVES = inspect.Signature([inspect.Parameter("leaves", inspect.Parameter.POSITIONAL_ONLY)])
ABSENT = object()


class RecordedInPlace:
    """Called as a Dispatcher for the request is. Afterwards `finish` leaves the arguments as the call did."""

    def __init__(self, request: Request, pairing: Pairing) -> None:
        self.request, self.pairing, self.places = request, pairing, pairing.places | pairing.regions
        self.names = [name for name in request.signature.parameters if name not in pairing.regions]
        self.below = defaultdict[str | None, list[str]](list)
        for path, place in pairing.places.items():
            self.below[place.parent].append(path)
        self.leaves = self._leaves()
        self.after: Snapshot | None = None

    def _refuse(self, reason: str, cure: str) -> Exception:
        return refusal(definition_site(self.request.function), reason, cure)

    def _leaves(self) -> dict[str, Any]:
        """The numbers and arrays that have shadows. A list with whole numbers among them counts as one."""
        found = dict[str, Any]()
        for path, place in self.places.items():
            owner = self.places[place.parent] if place.parent else None
            if place.shadow is None and owner and owner.shadow is not None and not self.below[path]:
                if children(place.value) is None and not callable(place.value) and holds_reals(place.value):
                    reason = f"{path} is a {type(place.value).__name__}, which can have no shadow"
                    raise self._refuse(reason, "Pass its numbers as a NumPy array, or use differentiate.")
        for path, place in self.pairing.distinct().items():
            value, is_named = place.value, place.parent is None
            is_vector = type(value) is list and numbers_in(value) is value
            if is_vector and (is_named or is_real_list(value)) and not all(map(is_real, value)):
                found[path] = as_floats(value)
            elif is_real(value) and place.parent not in found:
                found[path] = value
            elif is_named and isinstance(value, (int, np.integer)):
                found[path] = float(value)
        return found

    def __call__(self, arguments: Sequence[Any], *tangents: Any) -> Any:
        @functools.wraps(self.request.function, assigned=(), updated=())  # so that messages have the user's line
        def in_place(leaves: dict[str, Any]) -> Any:
            return _run(self, leaves)

        request = replace(self.request, function=in_place, signature=LEAVES, wrt=("leaves",), in_place=None)
        given = [self.leaves or {"": 0.0}]
        if tangents:
            lanes = [{"": 0.0} | each for each in (tangents[0] if request.width else tangents)]
            return Recorded(request)(given, lanes if request.width else lanes[0])
        value, pullback = Recorded(request)(given)
        return value, (lambda lanes: tuple(map(pullback, lanes))) if request.width else pullback

    def finish(self) -> None:
        assert self.after is not None
        self.after.restore()


@unread
def _run(call: RecordedInPlace, leaves: dict[str, Any]) -> Any:
    originals = [call.places[name].value for name in call.names]
    before = Snapshot(originals, captured=False)
    try:
        state = _State(call, leaves)
        found = callee(call.request.function)(*state.arguments), *state.final()
        copies = {path: _copied(x) for path, x in trees.leaves(found).items()}
        found = trees.replaced(found, copies)
        state.take_out()
        if call.after is None:  # later runs are at points nearby
            call.after = Snapshot(originals, captured=False)
        return found
    finally:
        before.restore()


def _copied(value: Any) -> Any:
    return ACTIVE.tape.copied(value, value.copy(order="K")) if type(value) is np.ndarray else value


class _State:
    """The arguments during one run."""

    def __init__(self, call: RecordedInPlace, leaves: dict[str, Any]) -> None:
        self.call, self.leaves = call, leaves
        self.stand_ins: dict[int, Any] = {}  # for arrays that cannot be written to
        self.swapped: list[tuple[Any, Any, Any, Any]] = []  # an owner, a key, the user's entry and what replaces it
        for path in call.pairing.regions.keys() & leaves.keys():
            if self._put_in(path) is not call.places[path].value:
                raise call._refuse("arguments that share memory are read-only", "Pass copies of them.")
        self.arguments = [self._put_in(name) for name in call.names]
        owners = {path: place.value for path, place in call.pairing.distinct().items()}
        self.entries = {path: found for path, x in owners.items() if (found := children(x)) is not None}

    def _put_in(self, path: str) -> Any:
        """What the function is given at this path."""
        value, leaf = self.call.places[path].value, self.leaves.get(path)
        if isinstance(value, np.ndarray):
            if leaf is not None and value.flags.writeable:
                operations.assign(ACTIVE.tape, operations.bare(value), ..., operations.bare(leaf))
            elif leaf is not None:
                self.stand_ins[id(value)] = leaf
            return self.stand_ins.get(id(value), value)
        if (old := children(value)) is None:
            return value if leaf is None else leaf
        new = children(leaf) or {self.call.places[x].key: self._put_in(x) for x in self.call.below[path]}
        changed = {key: x for key, x in new.items() if x is not old[key]}
        if changed and isinstance(value, tuple):
            return tuple.__new__(type(value), (old | changed).values())
        for key, x in changed.items():
            set_child(value, key, x)
            self.swapped.append((value, key, old[key], x))
        return value

    def take_out(self) -> None:
        """Where the function has left what was put in, the user's own entry comes back."""
        for owner, key, old, new in self.swapped:
            if _entry(owner, key) is new:
                set_child(owner, key, old)

    def final(self) -> tuple[dict[str, Any], dict[Any, Any], tuple[Any, ...]]:
        """The arrays, the entries that were assigned to, and which of those hold objects from the arguments."""
        values = {path: self.call.places[path].value for path in self.leaves if path}
        arrays = {path: x for path, x in values.items() if isinstance(x, np.ndarray) and x.flags.writeable}
        entries = dict[Any, Any]()
        for path, old in self.entries.items():
            new = children(owner := self.call.places[path].value) or {}
            changed = {(path, key): x for key, x in new.items() if old.get(key, ABSENT) is not x}
            if isinstance(owner, list):
                entries |= {(path, None): list(owner)} if changed or len(new) != len(old) else {}
            elif deleted := old.keys() - new.keys():
                raise self.call._refuse(f"{deleted.pop()!r} is deleted from {path}", "Assign None to it instead.")
            else:
                entries |= changed
        paths = {id(place.value): path for path, place in reversed(self.call.places.items())}
        return arrays, entries, tuple((at, *found) for at, x in entries.items() for found in _old_in(x, (), paths))


def _entry(owner: Any, key: Any) -> Any:
    if isinstance(owner, list):
        return owner[key] if key < len(owner) else ABSENT
    return (children(owner) or {}).get(key, ABSENT)


def _old_in(value: Any, steps: tuple[Any, ...], paths: dict[int, str]) -> Iterator[tuple[tuple[Any, ...], str]]:
    """The steps to each array and structure that was part of the arguments, and its path there."""
    entries = None if isinstance(value, tuple) else children(value)
    if id(value) in paths and (entries is not None or isinstance(value, np.ndarray)):
        yield steps, paths[id(value)]
    elif entries is not None and len(steps) < 32:  # a new structure may hold itself
        for key, child in entries.items():
            yield from _old_in(child, (*steps, key), paths)
