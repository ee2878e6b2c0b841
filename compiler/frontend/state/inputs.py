"""Turns the objects that a function is given or can reach into abstract values, noting what was taken for granted.

Real numbers and arrays become inputs of the IR function, wherever they come from. An argument's integers do too, but a
global's are constants until they are seen to keep changing, and so are strings, slices and ranges.
The fields of an instance are looked at only when the code reads them.
"""

import enum
import functools
import inspect
import types
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import Field, replace
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from adjoin.compiler.base.code import Code, concatenate
from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.base.spelling import attribute_step, key_text
from adjoin.compiler.frontend.state import standins, structured, typed_inputs
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.values import (
    COMMUNICATOR,
    NUMBERS,
    UNBOUND,
    Array,
    Bound,
    Conflict,
    Derivable,
    Given,
    Items,
    Kernel,
    Key,
    Number,
    Object,
    Opaque,
    Range,
    Rank,
    Vector,
    is_static,
    is_weak,
    type_of,
)
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Value
from adjoin.compiler.ir.types import FLOAT, INT, Type, array_type, supported
from adjoin.compiler.library.base.registry import METHODS, RECORDS, lookup
from adjoin.compiler.library.numba.conversions import on_doubles
from adjoin.compiler.library.numpy.vectorizing import call_vectorized
from adjoin.compiler.signature import numba_functions
from adjoin.compiler.signature.interface import Guard, Interface, Leaf, Origin
from adjoin.compiler.signature.names import Names
from adjoin.compiler.signature.parallel_ufuncs import serial_twin
from adjoin.compiler.signature.request import InPlace
from adjoin.compiler.signature.variant import fingerprint, members_condition
from adjoin.runtime import entry, interpreted, structures
from adjoin.runtime.foreign import holds_reals
from adjoin.runtime.placement import is_device_array
from adjoin.runtime.structures import is_trusted

SHORT_LIST = 16


def _is_constant(value: Any) -> bool:
    """Whether code may be compiled for this very object, which it takes never to change."""
    tokens = types.ModuleType, enum.Enum, np.finfo, np.iinfo, Field, types.CodeType
    known = type(value) is object or any(owner is type(value) for owner, _ in METHODS) and not isinstance(value, dict)
    known |= interpreted.is_of_mpi(value, "Datatype", "InPlaceType")
    return callable(value) or isinstance(value, tokens) or known or type(value).__module__.startswith(("numba", "cupy"))


def _is_data(value: Any) -> bool:
    """Some of what passes for a constant is a container, or a callable model of the user's with a library's base."""
    holds = isinstance(value, Collection) or not is_trusted(type(value))
    return holds and not isinstance(value, enum.Enum) and holds_reals(value)


def without_derivative(value: Any, name: str) -> Conflict:
    """For real numbers that are to be differentiated, in a form that cannot be."""
    what = f"an array of {value.dtype}" if type(value) is np.ndarray else f"a {type(value).__name__}"
    cure = "Use NumPy arrays, as from np.asarray, or lists, dicts and plain classes of them, or pass it outside wrt."
    return Conflict(f"{name} is {what}, which is not supported", f"{cure} For tensors, see adjoin.to_torch and to_jax.")


def _may_vary(value: Any) -> bool:
    """Whether this constant could be left to run time."""
    if type(value) in (slice, range):
        return all(x is None or _is_whole(x) and not _is_huge(x) for x in (value.start, value.stop, value.step))
    return type(value) is str or _is_whole(value)


def _is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer) and type(value) in entry.PLAIN


def _is_huge(value: Any) -> bool:
    return isinstance(value, int) and not -(2**63) <= value < 2**63


def _field(owner: Object, key: Hashable) -> tuple[Any, Origin]:
    assert owner.origin is not None
    if owner.cls is dict:
        return owner.actual[key], owner.origin.item(key)
    return getattr(owner.actual, str(key)), owner.origin.attribute(str(key))


class NeedsDevice(Exception):
    """The trace has to start again, for CUDA. That holds for the calls that pass the `guards`."""

    def __init__(self, guards: list[Guard]) -> None:
        self.guards = guards


class Inputs:
    def __init__(self, builder: Builder, specialise: bool, opaque: set[str], packs: bool) -> None:
        self.packs = packs  # whether long typed containers are packed into arrays
        self.volatile = set[tuple[int, Any]]()  # the entries of captured objects that the code assigns to
        self.b, self.specialise, self.opaque = builder, specialise, opaque
        self.changing = frozenset[str]()  # as `Request.varying`
        self.texts: dict[Code, tuple[str, Origin]] = {}  # what each Given is in the example
        self.real_lists: dict[str, bool] = {}  # whether the whole numbers in each are real; it outlasts the trace
        self.handles: dict[str, Opaque] = {}
        self.plain_records = set[str]()  # the paths of the structured arrays that have no derivative
        self.parallel = set[Any]()  # the functions that Numba was told to run on threads
        self.never_raising = set[Any]()  # those that it was told to divide by zero as NumPy does
        self.jitted_methods = set[Any]()  # those of jitclasses
        self.dispatchers: dict[Any, Any] = {}  # what Numba's decorators gave, by their Python functions
        self.classes: dict[Value, str] = {}  # of what each handle stands for, for messages
        self.interface = Interface()
        self.names = Names(())
        self.leaves: dict[Value, Leaf] = {}
        self.objects: list[Object] = []
        self.origins: dict[int, Origin] = {}  # of the functions, classes and modules that were met
        self.backend = "auto"
        self.in_place: InPlace | None = None
        self.notice: Callable[[Value, tuple[int, ...]], None]  # is told of each array and its example's shape
        self._arrays: dict[int, Array] = {}
        self._entries: dict[Object, dict[Hashable, Any]] = {}
        self._seen: dict[str, Any] = {}
        self._varying = set[str]()  # the paths of captured integers that are no constants
        self._told = set[str]()  # the conditions that have guards
        self._active = set[Object]()
        self._modules: dict[int, Any] = {}

    def use_device(self, reason: str, *guards: Guard) -> None:
        """Uncompiled code can run a kernel as loops, but cannot touch device memory."""
        if self.backend == "auto":
            raise NeedsDevice(list(guards))
        if self.backend == "cpu" or self.backend == "python" and guards:
            raise Unsupported(
                f'{reason}, which backend="{self.backend}" does not allow', 'Use backend="auto" or "cuda".'
            )

    def capture(self, value: Any, origin: Origin, active: bool = False, constant: bool = False) -> Any:
        """With `active`, the real leaves are differentiated. With `constant`, numbers are fixed at their values."""
        if origin.path not in self._seen:
            self._seen[origin.path] = self._capture(value, origin, active, constant)
        return self._seen[origin.path]

    def _capture(self, value: Any, origin: Origin, active: bool, constant: bool) -> Any:
        if origin.path in self.opaque or interpreted.is_communicator(value):
            return self._opaque(value, origin)
        if isinstance(value, NUMBERS) and not isinstance(value, enum.Enum) and not entry.is_plain(value):
            return self._foreign(value, origin, active)
        if interpreted.is_of_mpi(value, "Request", "Win"):
            reason = f"{origin.name} reads and writes memory that compiled code does not see"
            return Conflict(reason, "Start and complete each message inside the function.")
        if origin.path in self.changing and not constant and _may_vary(value):
            if not _is_whole(value) or _is_huge(value) or origin.captured:
                return self._vary(value, origin)
        if isinstance(value, NUMBERS) and not isinstance(value, enum.Enum) and supported(type_of(value).dtype):
            kind, flag = type_of(value), isinstance(value, (bool, np.bool_))
            constant |= _is_huge(value)
            settled = origin.captured and origin.path not in self._varying
            if not (constant or settled and not kind.inexact and not active or flag and self.specialise):
                return Number(self.leaf(value, origin, kind, active), is_weak(value))
        elif structured.is_modelled(value):
            if not (active and holds_reals(value)):
                self.plain_records.add(origin.path)
            return structured.structured_input(self, value, origin, active)
        elif isinstance(value, np.ndarray) or is_device_array(value):
            return self._array(value, origin, active)
        elif (kernel := self._kernel(value, origin)) is not None:
            return kernel
        elif (model := standins.model_input(self, value, origin)) is not None:
            return model
        elif standins.is_sparse(value):
            self._describe(value, origin)
            return standins.sparse_input(self, value, origin, active)
        elif isinstance(value, tuple):
            standins.require_plain_tuple(type(value))
            self._describe(value, origin, hasattr(value, "_fields"))
            steps = (
                map(origin.attribute, value._fields)
                if hasattr(value, "_fields")
                else map(origin.item, range(len(value)))
            )
            return tuple.__new__(
                value.__class__, [self.capture(x, at, active, constant) for x, at in zip(value, steps)]
            )
        elif structures.is_typed(value) and (model := typed_inputs.packed_input(self, value, origin, active)):
            return model
        elif value.__class__ in (list, dict) or structures.is_instance(value) or structures.is_typed(value):
            return self._object(value, origin, active)
        elif lookup(value) is None and (found := self._callable(value, origin)) is not None:
            return found
        elif isinstance(value, type) and structures.stand_in(value) is not value:
            return self.capture(structures.stand_in(value), Origin(f"__stand_in__({origin.path})", origin.name, True))
        if entry.is_literal(value) and not (active and holds_reals(value)):
            self._describe(value, origin)
            if _may_vary(value):
                self.interface.constants[origin.path] = entry.describe(value)
            return value
        if not _is_constant(value) or active and _is_data(value):
            return self._foreign(value, origin, active)
        first = self.origins.setdefault(id(value), origin)
        self.interface.guards += [Guard(origin, value, entry.describe(value)), Guard(origin, value)]
        if isinstance(value, type) and not is_trusted(value) and first is origin:
            # What the trace looks for in a class and does not find counts too.
            self.require(members_condition(value, origin.path))
        return value

    def _vary(self, value: Any, origin: Origin) -> Any:
        self.interface.varying.append(origin.path)
        if _is_whole(value) and not _is_huge(value):
            return Number(self.leaf(value, origin, type_of(value), False), is_weak(value))
        self.require_class(value, origin)
        if isinstance(value, int):
            self.require(f"{origin.path}.bit_length() > 63")
            return self._opaque(value, origin)
        if isinstance(value, str):
            path = concatenate(origin.path)
            self.texts[path] = value, origin
            return Given(path, ())
        start, stop, step = (origin.attribute(name) for name in ("start", "stop", "step"))
        self._varying |= {start.path, stop.path}
        bounds = self.capture(value.start, start), self.capture(value.stop, stop)
        self._describe(value.step, step)  # the strides of a view are constants
        return slice(*bounds, value.step) if isinstance(value, slice) else Range(*bounds, value.step)

    def require_class(self, value: Any, origin: Origin) -> None:
        self.interface.guards.append(Guard(origin.global_(".__class__"), type(value)))

    def is_among(self, text: Given, options: Iterable[str]) -> bool:
        """Whether it is one of these strings. A guard keeps that so, and all other strings share one variant."""
        (value, origin), options = self.texts[text.code], tuple(sorted(options))
        self.require(f"{origin.path} in {key_text(options)}", value in options)
        return value in options

    def fixed_text(self, text: Given) -> str:
        """For code that needs it as a constant."""
        value, origin = self.texts[text.code]
        self._describe(value, origin)
        self.interface.constants[origin.path] = entry.describe(value)
        return value

    def handle_of_text(self, text: Given) -> Opaque:
        return self._opaque(*self.texts[text.code])

    def require(self, condition: str, holds: bool = True) -> None:
        """A guard that only the decorator tests."""
        if condition not in self._told:
            self._told.add(condition)
            self.interface.guards.append(Guard(Origin(f"({condition})", "", True), holds, standalone=False))

    def _foreign(self, value: Any, origin: Origin, active: bool) -> Opaque | Conflict:
        """Data that compiled code cannot look into, and so cannot differentiate."""
        if active and holds_reals(value):
            self.require(f"__holds_reals__({origin.path})")
            return without_derivative(value, origin.path if not origin.captured else origin.name)
        if active:
            self.require(f"__holds_reals__({origin.path})", False)
        return self._opaque(value, origin)

    def leaf(self, value: Any, origin: Origin, type: Type, active: bool, fresh: bool = False) -> Value:
        name = origin.path if origin.path.isidentifier() and not fresh else self.names.fresh(origin.variable)
        self.interface.leaves.append(Leaf(origin, type, value, name, active and type.inexact))
        param = self.b.param(type, name, self.b.function.body)
        self.leaves[param] = self.interface.leaves[-1]
        return param

    def _opaque(self, value: Any, origin: Origin) -> Opaque:
        if origin.path not in self.handles:
            # Its own name may stand for the object, which other leaves are reached through.
            handle = self.leaf(value, replace(origin, name=f"{origin.name}_number"), INT, False, fresh=True)
            leaf = self.leaves[handle]
            leaf.opaque, leaf.communicator = True, interpreted.is_communicator(value)
            self.interface.dynamic |= not leaf.communicator
            self.classes[handle] = type(value).__name__
            family = COMMUNICATOR if leaf.communicator else interpreted.family(value)
            self.handles[origin.path] = Opaque(Number(handle, True), family)
        return self.handles[origin.path]

    def handle_of(self, thing: Object) -> Opaque | None:
        """An object from outside itself, for the interpreter, unless it holds differentiated data."""
        return None if thing.origin is None or thing in self._active else self._opaque(thing.actual, thing.origin)

    def real(self, value: Any, origin: Origin) -> Any:
        """An argument that `wrt` names: integers are taken as real numbers."""
        if isinstance(value, (int, np.integer)) and not isinstance(value, bool) and entry.is_plain(value):
            return Number(self.leaf(value, origin, FLOAT, True), is_weak(value))
        if (isinstance(value, np.ndarray) or is_device_array(value)) and value.dtype.kind in "iu":
            return self._array(value, origin, True, FLOAT.dtype)
        if structures.numbers_in(value) and (not isinstance(value[0], list) or self._is_real(value, origin)):
            return self._object(value, origin, True, real=True)
        return self.capture(value, origin, True)

    def _array(self, value: np.ndarray[Any, Any], origin: Origin, active: bool, dtype: Any = None) -> Any:
        dtype = dtype or value.dtype.newbyteorder("=")
        if on_device := is_device_array(value):
            self.use_device(f"{origin.name} is a device array", Guard(origin, value, entry.describe(value)))
        if not supported(dtype) or type(value) not in (np.ndarray, np.memmap) and not on_device:
            return self._foreign(value, origin, active)
        if self.in_place and not origin.captured and id(value) in self._arrays:
            return self._arrays[id(value)]
        if self.in_place and id(value) in self.in_place.views:
            name, offset, shape, strides = self.in_place.views[id(value)]
            memory = next(param for param, leaf in self.leaves.items() if leaf.origin.path == name)
            ir = Builder.at_end_of(self.b.function.body).view(memory, [offset], shape, [[step] for step in strides])
        else:
            ir = self.leaf(value, origin, array_type(dtype, value.ndim), active)
            self.notice(ir, tuple(value.shape))
        self._arrays[id(value)] = Array(ir, entry.order_of(value))
        return self._arrays[id(value)]

    def _describe(self, value: Any, origin: Origin, own_class: bool = False) -> None:
        self.interface.guards.append(Guard(origin, value, entry.describe(value)))
        if own_class:
            self.capture(structures.class_of(value), Origin(f"__class_of__({origin.path})", origin.name, True))

    def _object(self, value: Any, origin: Origin, active: bool, real: bool = False) -> Object:
        """With `real`, it is a list whose whole numbers are taken as real."""
        twin = next((each for each in self.objects if each.actual is value), None)
        if twin is not None and twin.origin is not None and (self.in_place or origin.captured and twin.origin.captured):
            self._same(origin, twin.origin)
            return twin
        thing = Object(structures.class_of(value), 0, frozenset([-1 - len(self.objects)]), origin=origin, actual=value)
        self.objects.append(thing)
        self.interface.objects.append((origin.path, thing.cls))
        self._entries[thing] = entries = dict[Hashable, Any]()
        if active:
            self._active.add(thing)
        if structures.is_typed(value):
            entries |= typed_inputs.entries_of(self, value, origin, active)
            return thing
        if isinstance(value, list):
            # Whole numbers among floats are real, unless that was refused, as it is for one that is an index.
            real = real or active and structures.is_real_list(value) and self._is_real(value, origin)
            kinds = {type(x) for x in value}
            element = FLOAT if real and kinds.isdisjoint({list, np.float32}) else None
            if element is None and len(kinds) == 1 and kinds <= {float, np.float64, np.float32, int}:
                short = len(value) <= SHORT_LIST and (origin.captured or kinds == {int})
                element = None if short else type_of(value[0])
            if element is not None:
                column = self.leaf(value, origin, array_type(element.dtype, 1), active)
                entries[Key.ITEMS] = Vector(Hole(element, is_weak(value[0])), column.shape[0], (column,))
                return thing
        elif isinstance(value, dict) and not all(map(entry.is_literal, value)):
            raise Unsupported(f"the keys of {origin.name} are not all strings or numbers")
        self._describe(value, origin, not isinstance(value, (list, dict)))
        if real:
            entries[Key.ITEMS] = Items(
                self._object(x, origin.item(k), True, real) if isinstance(x, list) else self.real(x, origin.item(k))
                for k, x in enumerate(value)
            )
        elif isinstance(value, list):
            if (id(value), Key.ITEMS) in self.volatile:
                self._varying.update(origin.item(k).path for k in range(len(value)))
            entries[Key.ITEMS] = Items(self.capture(x, origin.item(k), active) for k, x in enumerate(value))
        # At once, so that what has several paths is known by the one that `Pairing` finds first.
        for key in self._keys(thing) if self.in_place and not origin.captured else ():
            self.entry(thing, key)
        return thing

    def _is_real(self, numbers: list[Any], origin: Origin) -> bool:
        """Whether to take a list's whole numbers as real. One that has none may need its items one by one."""
        if not any(isinstance(x, (int, np.integer)) for x in structures.numbers_in(numbers) or ()):
            return not self.specialise
        # The rows of a matrix go with it.
        outer = next((path for path in self.real_lists if origin.path.startswith(f"{path}[")), origin.path)
        return self.real_lists.setdefault(outer, True)

    def modelled(self, value: Any, cls: type, fields: dict[Hashable, Any], origin: Origin) -> Object:
        """An object from outside, as the instance of a library class that has these fields."""
        thing = Object(cls, 0, frozenset([-1 - len(self.objects)]), origin=origin, actual=value)
        self.objects.append(thing)
        self._entries[thing] = dict(fields)
        return thing

    def _same(self, origin: Origin, first: Origin) -> None:
        self.interface.guards.append(Guard(Origin(f"({origin.path} is {first.path})", origin.name, True), True))

    def first_names(self, things: Iterable[Value | Object]) -> dict[Any, Any]:
        """For each input among these, the first that is the same array or object. Guards keep that true."""
        found, first = {}, dict[int, tuple[Any, Origin]]()
        for thing in things:
            if isinstance(thing, Object):
                actual, origin = thing.actual, thing.origin
            else:
                actual, origin = (leaf.example, leaf.origin) if (leaf := self.leaves.get(thing)) else (None, None)
            if origin is not None:
                found[thing], earlier = first.setdefault(id(actual), (thing, origin))
                if earlier is not origin:
                    self._same(origin, earlier)
        # A standalone file tests only its arguments.
        every = tuple(x for _, x in first.values())
        given = tuple(x for x in every if not x.captured)
        for origins in [every] if len(given) == len(every) else [every, given]:
            if len(origins) > 1:
                code = f"__distinct__({', '.join(x.path for x in origins)})"
                self.interface.guards.append(Guard(Origin(code, origins[0].name, True), True))
        return found

    def keys(self, owner: Object) -> list[Hashable]:
        """All of them, which the code may then rely on."""
        value = owner.actual
        if owner.origin is not None and owner.cls not in (list, dict) and not standins.is_model(owner):
            if hasattr(value, "__dict__"):
                self.require(f"(*{owner.origin.path}.__dict__,) == {key_text(tuple(vars(value)))}")
            for name in structures.slots(type(value)):
                if not hasattr(value, name):
                    self.lacks(owner.origin, name)
        return self._keys(owner)

    def _keys(self, owner: Object) -> list[Hashable]:
        if standins.is_model(owner):
            return list(self._entries[owner])
        if owner.cls is list:
            return [Key.ITEMS]
        return list(owner.actual if owner.cls is dict else structures.fields(owner.actual))

    def entry(self, owner: Object, key: Hashable) -> Any:
        """What an object from outside held at the start."""
        entries, value, origin = self._entries[owner], owner.actual, owner.origin
        assert origin is not None
        if isinstance(key, Rank):
            keys = self._keys(owner)
            return keys.index(key.key) if key.key in keys else UNBOUND
        if key not in entries and not isinstance(key, Key) and not standins.is_model(owner):
            active = owner in self._active
            if key in self._keys(owner):
                found = _field(owner, key)
                if (id(value), key) in self.volatile:
                    self._varying.add(found[1].path)
                entries[key] = self.capture(*found, active)
            else:
                entries[key] = UNBOUND
                if isinstance(key, str) and key in structures.slots(type(value)):
                    self.lacks(origin, key)
                elif isinstance(key, str) and hasattr(value, "__dict__") and owner.cls not in (list, dict):
                    code = f"({key_text(key)} in {origin.path}.__dict__)"
                    self.interface.guards.append(Guard(Origin(code, origin.name, True), False))
        return entries.get(key, UNBOUND)

    def has_text(self, owner: Object, key: Hashable) -> bool:
        """Whether this entry is a string, which the code may then rely on."""
        if isinstance(key, Key) or standins.is_model(owner):
            return False
        value, origin = _field(owner, key)
        if is_text := type(value) is str:
            self.require_class(value, origin)
        return is_text

    def read_so_far(self, owner: Object) -> list[Any]:
        return list(self._entries.get(owner, {}).values())

    def example_of(self, value: Opaque) -> Any:
        """The object itself, if it came from outside."""
        leaf = self.leaves.get(value.handle.ir) if isinstance(value.handle, Number) else None
        return leaf and leaf.example

    def lacks(self, origin: Origin | None, name: str) -> None:
        """The code relies on an attribute's absence."""
        if origin is not None:
            self.require(f"__has__({origin.path}, {key_text(name)})", False)

    def has_constants(self, owner: Object, key: Hashable) -> bool:
        """Whether an entry was read as a constant number, or as a list with one."""
        value = self._entries[owner].get(key)
        return any(isinstance(x, NUMBERS) for x in (value if isinstance(value, Items) else [value]))

    def note_write(self, owner: Object, site: Site | None) -> None:
        assert owner.origin is not None
        self.interface.written_objects.setdefault(owner.origin.path, site)

    def _kernel(self, value: Any, origin: Origin) -> Kernel | None:
        """What `cuda.jit` gives, with or without the sizes of a launch. The simulator has one class for both."""
        if not type(value).__module__.startswith("numba.cuda") or isinstance(value, (type, types.ModuleType)):
            return None
        steps = ["dispatcher", "py_func"] if hasattr(value, "griddim") else ["py_func"]
        if (function := functools.reduce(lambda x, name: getattr(x, name, None), steps, value)) is None:
            return None
        self.interface.guards.append(Guard(origin.global_(".__class__"), value.__class__))
        traced = self.capture(function, Origin(".".join([origin.path, *steps]), origin.name, origin.captured))
        return Kernel(traced, value, origin, ("griddim", "blockdim") if steps[1:] else ("grid_dim", "block_dim"))

    def _callable(self, value: Any, origin: Origin) -> Any:
        def part(name: str) -> Any:
            return self.capture(
                functools.reduce(getattr, name.split("."), value),
                Origin(f"{origin.path}.{name}", origin.name, origin.captured),
            )

        if isinstance(value, types.MethodType) and (
            method := METHODS.get((type(value.__self__), getattr(value, "__name__", "")))
        ):
            self.interface.guards += [
                Guard(origin.global_(".__class__"), value.__class__),
                Guard(origin.global_(".__func__"), value.__func__),
            ]
            return Bound(method, (part("__self__"),))
        if isinstance(value, np.ufunc) and (twin := serial_twin(value)) is not None:
            return self.capture(twin, Origin(f"__serial_twin__({origin.path})", origin.name, True))
        if isinstance(value, numba_functions.POINTERS) and (callee := numba_functions.callee_of(value)):
            found = self.capture(callee, Origin(f"__callee_of__({origin.path})", origin.name, True))
            return Bound(
                on_doubles if isinstance(callee, np.ufunc) else METHODS[type(callee), "_machine_code"], (found,)
            )
        if isinstance(value, (Dispatcher, DUFunc, *numba_functions.COMPILED)):
            self.interface.guards.append(Guard(origin, value, entry.describe(value)))
            self.interface.guards.append(Guard(origin.global_(".__class__"), value.__class__))
            if (first := self.origins.setdefault(id(value), origin)) is not origin:
                self._same(origin, first)
            return value
        if isinstance(value, types.FunctionType) and not is_trusted(value):
            self.interface.guards += [
                Guard(origin, value, entry.describe(value)),
                Guard(origin.global_(".__code__"), value.__code__),
            ]
            if (first := self.origins.setdefault(id(value), origin)) is not origin:
                self._same(origin, first)
            return value
        if isinstance(value, (np.vectorize, types.MethodType, functools.partial)) or hasattr(value, "_differentiable"):
            if (
                isinstance(value, types.MethodType)
                and is_trusted(value.__func__)
                and not hasattr(value.__self__, "_differentiable")
            ):
                return None
            self.interface.guards.append(Guard(origin.global_(".__class__"), value.__class__))
        if isinstance(value, np.vectorize):
            options = value.otypes and tuple(value.otypes), frozenset(value.excluded), value.cache, value.signature
            code = "({0}.otypes and (*{0}.otypes,), frozenset({0}.excluded), {0}.cache, {0}.signature)"
            fixed = self.capture(options, Origin(code.format(origin.path), origin.name, origin.captured), constant=True)
            return Bound(call_vectorized, (part("pyfunc"), fixed))
        if isinstance(value, types.MethodType):
            return Bound(part("__func__"), (part("__self__"),))
        if isinstance(value, functools.partial):
            self._describe(value.keywords, origin.attribute("keywords"))
            keywords = tuple(
                (key, self.capture(x, origin.attribute("keywords").item(key))) for key, x in value.keywords.items()
            )
            return Bound(part("func"), part("args"), keywords)
        if not inspect.getattr_static(value, "_differentiable", False) or isinstance(value, type):
            return None
        if is_static(function := part("__wrapped__")):
            return Derivable(value._meaning, function, origin)
        return Bound(Derivable(value._meaning, None, origin), (function,))

    def member(self, holder: Any, steps: str, name: str, value: Any, constant: bool = False) -> Any:
        """`value`, which `steps` reach from a function, class or module."""
        origin = self.origins.get(id(holder))
        if isinstance(value, types.FunctionType) and hasattr(holder, "_number_fields_"):
            self.jitted_methods.add(value)
        if isinstance(holder, types.ModuleType) and is_trusted(holder) and interpreted.is_communicator(value):
            return self.capture(value, Origin(f"__import__('sys').modules[{holder.__name__!r}]{steps}", name, True))
        if type(holder) in RECORDS and isinstance(value, types.MethodType):
            # It is a new object each time, which no guard would fit.
            raise Unsupported(f"adjoin has no rule for `.{name}` of this {type(holder).__name__}")
        if origin is None or is_trusted(holder) and type(holder) not in RECORDS:
            return value
        place = origin.global_(steps, name)
        return self.capture(value, place, constant=constant and not (place.path in self.changing and _may_vary(value)))

    def of_library(self, module: types.ModuleType, name: str, value: Any) -> Any:
        """What the user's code reads from a library's module. It is taken as it is, but a patch is seen."""
        origin = self.origins.get(id(module))
        if origin is None or interpreted.is_communicator(value):
            return self.member(module, attribute_step(name), name, value)
        place = origin.global_(attribute_step(name), name)
        if isinstance(value, types.FunctionType) and not is_trusted(value):
            return self.capture(value, place)
        is_token = callable(value) or isinstance(value, (types.ModuleType, *NUMBERS))
        if is_token and place.path not in self._told and value is getattr(module, name):
            self._told.add(place.path)
            description = None if fingerprint(value) else entry.describe(value)
            self.interface.guards.append(Guard(place, value, description, standalone=False))
        if isinstance(value, types.ModuleType):
            self.origins.setdefault(id(value), place)
        return value

    def global_(self, function: Any, name: str) -> Any:
        """Every function of a module reaches its globals by one path, so that each is captured once."""
        first = self._modules.setdefault(id(function.__globals__), function)
        return self.member(first, f".__globals__[{name!r}]", name, function.__globals__[name])

    def frozen(self, function: Any, steps: str, name: str, current: Any) -> Any:
        """Data that a function with a Numba dispatcher reads from outside itself."""
        dispatcher = self.dispatchers[function]
        path = self.origins[id(dispatcher)].path
        steps = numba_functions.python_function(dispatcher)[0] + steps
        origin = Origin(f"__frozen__({path}, {name!r}, {path}{steps})", name, True)
        return self.capture(numba_functions.frozen(dispatcher, name, current), origin)

    def declared(self, compiled: Any, steps: str, value: Any) -> Any:
        """What one of Numba's decorators was told."""
        return self.capture(value, self.origins[id(compiled)].global_(steps))

    def imported(self, module: types.ModuleType) -> Any:
        return self.capture(module, Origin(f"__import__('sys').modules[{module.__name__!r}]", module.__name__, True))

    def is_settled(self, value: Any, name: str) -> bool:
        """Whether an attribute of a constant is a constant too."""
        return (
            id(value) not in self.origins
            or isinstance(value, (type, np.dtype, enum.Enum, np.ufunc))
            or name == "__name__"
        )
