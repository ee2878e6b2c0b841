"""Puts objects back as they were, so that a run on the real ones leaves no trace."""

import collections
import copy
import functools
import itertools
import random
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import NUMBERS, assign, bare, is_writable
from adjoin.compiler.record.python.reach import ATOMS, named_globals
from adjoin.compiler.record.state import ACTIVE, is_recording
from adjoin.runtime import structures

GENERATORS = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random
ABSENT = object()
DATA_LIBRARIES = "numpy", "scipy", "pandas", "xarray", "sklearn"
# For classes that keep their state where Python cannot see it: from an object, to what puts it back.
KEEPERS: dict[type, Callable[[Any], Callable[[], object]]] = {}


def generator_restorer(generator: Any) -> Callable[[], object]:
    if isinstance(generator, random.SystemRandom):
        return lambda: None
    if isinstance(generator, random.Random):
        return functools.partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return functools.partial(generator.set_state, generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return functools.partial(setattr, bits, "state", copy.deepcopy(bits.state))


class Snapshot:
    """Of all that the roots hold. With `captured`, also of functions' variables, classes and random generators."""

    def __init__(self, roots: Iterable[Any], captured: bool = True) -> None:
        self._captured = captured
        self._restorers: list[Callable[[], object]] = []
        self._arrays: list[tuple[Any, Any]] = []
        found, seen = list(roots), set[int]()
        for each in found:
            if type(each) not in ATOMS and type(each) not in NUMBERS and type(each) is not str and id(each) not in seen:
                seen.add(id(each))
                found += self._noted(each)

    def __bool__(self) -> bool:
        return bool(self._restorers or self._arrays)

    def restore(self) -> None:
        for restore in self._restorers:
            restore()
        tape = ACTIVE.tape
        for array, old in self._arrays:
            if is_recording() and tape.holds(array) or array.shape == old.shape and array.tobytes() != old.tobytes():
                assign(tape, array, ..., old)

    def _noted(self, value: Any) -> Iterable[Any]:
        """What it holds."""
        cls = type(value)
        if keeper := next((KEEPERS[base] for base in cls.__mro__ if base in KEEPERS), None):
            self._restorers.append(keeper(value))
            return ()
        if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
            return value.__self__, getattr(value, "__func__", None)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, (*GENERATORS, types.FunctionType, type, types.CellType)):
            return self._noted_capture(value) if self._captured else ()
        if structures.is_trusted(cls) and cls.__module__.partition(".")[0] not in DATA_LIBRARIES:
            if not isinstance(value, (tuple, list, dict, set, collections.deque, types.SimpleNamespace)):
                return ()  # such as queues, which other threads may be using, and Numba's compiler
        return [*self._noted_contents(value), *self._noted_fields(value)]

    def _noted_contents(self, value: Any) -> Iterable[Any]:
        if isinstance(value, np.ndarray):
            array = bare(value)
            if is_writable(array):
                old = array.copy()
                self._arrays.append((array, ACTIVE.tape.copied(array, old) if array.dtype.kind in "fc" else old))
            return array.ravel().tolist() if array.dtype.hasobject else ()
        if isinstance(value, dict):
            kind: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
            self._restorers.append(functools.partial(_restore_dict, kind, value, entries := dict(kind.items(value))))
            return entries.values()
        for kind in (list, set, collections.deque):
            if isinstance(value, kind):
                self._restorers.append(functools.partial(_restore_items, kind, value, items := [*kind.__iter__(value)]))
                return items
        return tuple.__iter__(value) if isinstance(value, tuple) else ()

    def _noted_fields(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        found = [object.__getattribute__(value, "__dict__")] if cls.__dictoffset__ else []
        bases = (base for base in cls.__mro__ if "__slots__" in vars(base))
        for slot in (x for base in bases for x in vars(base).values() if type(x) is types.MemberDescriptorType):
            found.append(old := _slot(slot, value))
            self._restorers.append(functools.partial(_restore_slot, slot, value, old))
        return () if isinstance(value, types.ModuleType) else found

    def _noted_capture(self, value: Any) -> Iterable[Any]:
        if isinstance(value, GENERATORS):
            self._restorers.append(generator_restorer(value))
            return ()
        if isinstance(value, types.CellType):
            slot = vars(types.CellType)["cell_contents"]
            self._restorers.append(functools.partial(_restore_slot, slot, value, old := _slot(slot, value)))
            return [old]
        if structures.is_trusted(value):
            return () if isinstance(value, type) else value.__closure__ or ()
        if isinstance(value, type):
            members = {name: x for name, x in vars(value).items() if not name.startswith("__")}
            self._restorers.append(functools.partial(_restore_class, value, members))
            return [*value.__bases__, *(x for x in members.values() if not hasattr(type(x), "__get__"))]
        variables = named_globals(value)
        self._restorers += [functools.partial(space.__setitem__, name, x) for space, name, x in variables]
        owned = value.__defaults__, value.__kwdefaults__, vars(value)
        return [*(value.__closure__ or ()), *owned, *(x for _, _, x in variables)]


def _is_same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(a is b for a, b in itertools.zip_longest(new, old, fillvalue=ABSENT))


def _restore_dict(kind: Any, value: Any, entries: dict[Any, Any]) -> None:
    if not (_is_same(kind.keys(value), entries) and _is_same(kind.values(value), entries.values())):
        kind.clear(value)
        for key, entry in entries.items():
            kind.__setitem__(value, key, entry)


def _restore_items(kind: Any, value: Any, items: list[Any]) -> None:
    if not _is_same(kind.__iter__(value), items):
        kind.clear(value)
        (kind.update if kind is set else kind.extend)(value, items)


def _slot(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except (AttributeError, ValueError):
        return ABSENT


def _restore_slot(slot: Any, owner: Any, old: Any) -> None:
    if _slot(slot, owner) is not old:
        slot.__delete__(owner) if old is ABSENT else slot.__set__(owner, old)


def _restore_class(cls: type, members: dict[str, Any]) -> None:
    for name in [name for name in vars(cls) if name not in members and not name.startswith("__")]:
        type.__delattr__(cls, name)
    for name, member in members.items():
        if vars(cls).get(name, ABSENT) is not member:
            type.__setattr__(cls, name, member)
