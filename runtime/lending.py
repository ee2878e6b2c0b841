"""The copies that the interpreter is given, made so that it cannot tell them from the originals."""

import gc
import sys
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.placement import host_copy, is_array, is_cupy_array
from adjoin.runtime.structures import children, is_instance, set_child, span


@dataclass
class Loan:
    """`before` is the original of an array, or the children that a structure had."""

    copy: Any
    before: Any
    watched: bool
    name: Hashable

    @property
    def is_array(self) -> bool:
        return is_array(self.copy)


class Loans:
    """Of all the calls of one run."""

    def __init__(self) -> None:
        self.lent: list[Loan] = []  # to the call that is being made
        self.kept: dict[int, tuple[Any, Any, str]] = {}  # by id, what calls held on to, as it was then, and where
        self.stand_ins: dict[Hashable, Any] = {}  # the one copy of each object that has a name
        self._ready: dict[int, Any] = {}  # copies of overlapping arrays, by their positions in `lent`

    def begin(self, related: Mapping[int, Any]) -> None:
        self.lent, self._ready = [], _mirrored(related) if related else {}

    def array(self, value: Any, watched: bool, name: Hashable, order: Any, swapped: bool, cupy: bool) -> Any:
        copy = self._ready.pop(len(self.lent), None)
        if name in self.stand_ins:  # it was kept, and compiled code may not change it after that
            copy = self.stand_ins[name]
        elif copy is None or swapped:
            copy = np.array(value, value.dtype.newbyteorder() if swapped else value.dtype, order=order)
        if cupy:
            copy = sys.modules["cupy"].asarray(copy)
        self.lent.append(Loan(copy, value.astype(copy.dtype, copy=False), watched, name))
        return copy

    def structure(self, value: Any, watched: bool, name: Hashable) -> Any:
        copy = value if name is None else self.stand_ins.setdefault(name, value)
        if copy is not value and not any(copy is loan.copy for loan in self.lent):
            record = self.kept.get(id(copy))
            if record is None or is_unchanged(copy, record[1]):  # otherwise `check_kept` refuses the run
                self.kept.pop(id(copy), None)
                _empty(copy)
                _refill(copy, value)
        self.lent.append(Loan(copy, _contents(copy), watched, name))
        return copy

    def held_on(self) -> set[int]:
        """The positions of the loans that something else knows, or that are inside one that it does."""
        loans = self.lent
        plain = {id(each.copy) for each in loans if each.is_array and each.name is None}
        if len(plain) == len(loans):  # the usual case, in which only its loan should know each
            return {position for position, each in enumerate(loans) if sys.getrefcount(each.copy) > 2}
        if any(callable(each.copy) and sys.getrefcount(each.copy) > 2 + (each.name is not None) for each in loans):
            gc.collect()  # solvers leave their callbacks in cycles
        ours, inside = Counter(id(each.copy) for each in loans), dict[int, list[int]]()
        ours.update({id(each.copy) for each in loans if each.name in self.stand_ins})
        for each in loans:
            if not each.is_array:
                # A structure refers to each of its members, and so does each record of what it held.
                members = [id(x) for x in each.before.values()]
                ours.update(members if id(each.copy) in inside else members * 2)
                inside[id(each.copy)] = members
        found = set[int]()
        for each in reversed(loans):
            shows_fields = is_instance(each.copy) and sys.getrefcount(getattr(each.copy, "__dict__", {})) > 2
            if shows_fields or id(each.copy) in found or sys.getrefcount(each.copy) > 1 + ours[id(each.copy)]:
                found.update([id(each.copy), *inside.get(id(each.copy), ())])
        return {position for position, each in enumerate(loans) if id(each.copy) in found}

    def keep(self, held_on: set[int], line: str) -> tuple[int, ...]:
        """Notes those of them that are watched, and gives their positions."""
        if not held_on:
            return ()
        positions = tuple(position for position in sorted(held_on) if self.lent[position].watched)
        for loan in (self.lent[position] for position in positions):
            if id(loan.copy) not in self.kept:
                now = host_copy(loan.copy) if loan.is_array else _contents(loan.copy)
                self.kept[id(loan.copy)] = loan.copy, now, line
            if loan.name is not None:
                self.stand_ins[loan.name] = loan.copy
        return positions

    def changed(self, line: str) -> Iterator[tuple[int, Any]]:
        """The copies that the call has written to, with their positions."""
        for position, loan in enumerate(self.lent):
            if loan.is_array and (loan.copy.shape, loan.copy.dtype) != (loan.before.shape, loan.before.dtype):
                raise AdjoinError(f"{line}: this call changes the shape or the type of an array.\nMake a new one.")
            if not is_unchanged(loan.copy, loan.before):
                yield position, loan.copy

    def end(self, held_on: set[int]) -> None:
        for position, loan in enumerate(self.lent):
            if loan.name is not None and position not in held_on and not loan.is_array:
                _empty(loan.copy)  # only its address has to last

    def check_kept(self) -> None:
        for copy, before, line in self.kept.values():
            if not is_unchanged(copy, before):
                what = "an array" if is_array(copy) else f"a {type(copy).__name__}"
                raise AdjoinError(f"{line}: this call kept {what}, which was changed through it. Pass a copy.")


def is_unchanged(copy: Any, before: Any) -> bool:
    """`before` is an array, or the children that a structure had."""
    if isinstance(before, np.ndarray):
        copy = host_copy(copy) if is_cupy_array(copy) else copy
        return bool(copy.shape == before.shape and copy.tobytes() == before.tobytes())
    after = _contents(copy)
    return list(after) == list(before) and all(after[key] is x for key, x in before.items())


def _mirrored(arrays: Mapping[int, Any]) -> dict[int, Any]:
    """Copies of those that overlap, by the same keys, which overlap alike. Those that coincide become one array."""
    copies = dict[int, Any]()
    for keys in _overlapping(arrays):
        flat, places = span([arrays[key] for key in keys])
        memory, made = np.empty_like(flat), dict[Any, Any]()
        for key, place in zip(keys, places):
            view = arrays[key]
            if place not in made:
                made[place] = np.lib.stride_tricks.as_strided(memory[place[0] :], view.shape, view.strides)
                made[place][...] = view
            copies[key] = made[place]
    return copies


def _overlapping(arrays: Mapping[int, Any]) -> list[list[int]]:
    """The keys of each group of arrays whose ranges of addresses meet."""
    groups, end = list[list[int]](), 0
    for (low, high), key in sorted((byte_bounds(array), key) for key, array in arrays.items() if array.size):
        if low >= end:
            groups.append([])
        groups[-1].append(key)
        end = max(end, high)
    return [group for group in groups if len(group) > 1]


def _contents(structure: Any) -> dict[Any, Any]:
    return dict(enumerate(structure)) if isinstance(structure, deque) else children(structure) or {}


def _empty(structure: Any) -> None:
    if isinstance(structure, (list, deque, dict)):
        structure.clear()
        return
    for name in _contents(structure):
        object.__delattr__(structure, name)


def _refill(structure: Any, source: Any) -> None:
    """Give an empty list, dict or instance the contents of another."""
    if isinstance(structure, (list, deque)):
        structure.extend(source)
        return
    for key, child in _contents(source).items():
        set_child(structure, key, child)
