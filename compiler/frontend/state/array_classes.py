"""Whether an array is NumPy's, CuPy's or Numba's, and what CuPy does otherwise than NumPy.

The class of an input is known, and so is that of an array that was moved. Any other array may be of each class that the
function has met so far, and code that could tell those apart is refused.

Where NumPy gives a number, CuPy gives an array with no axes. An element is traced as that view. Any other stays a
number, so `+=` gives a new one, and is refused if something else may hold the old one.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.values import Array, Bound, Choice, Frame, Maybe, Number, Object, number
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import TRUE, Copied, If, Load, Scalar, Value
from adjoin.compiler.library.base import core
from adjoin.compiler.library.base.registry import METHODS, lookup
from adjoin.runtime.placement import is_array
from adjoin.runtime.structures import is_trusted

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer

T = TypeVar("T")
VIEWS = """asanyarray ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d broadcast_to expand_dims ravel
    reshape squeeze transpose view""".split()
CHOOSING = "select", "max", "min"  # the primitives that stand for Python's picking one of two objects


def cupy_class() -> Any:
    return getattr(sys.modules.get("cupy"), "ndarray", None)


def is_cupys(function: Any) -> bool:
    """Its ufuncs have no module of their own."""
    module = getattr(function, "__module__", None) or type(function).__module__
    return str(module).partition(".")[0] in ("cupy", "cupyx")


def _applies(t: Tracer) -> bool:
    """The library is written for NumPy, and Numba's code has arrays of its own."""
    return bool(t.cuda.twins) and not t.frame.library and not in_numba(t)


def _met(t: Tracer) -> set[type]:
    classes = set(t.cuda.classes)
    for leaf in t.inputs.leaves.values():
        if is_array(leaf.example):
            classes.add(cls := np.ndarray if isinstance(leaf.example, np.ndarray) else type(leaf.example))
            if t.settings.stages.device:  # the entry function takes arrays of any class
                t.inputs.require(f"{leaf.origin.path}.__class__.__module__ == {type(leaf.example).__module__!r}")
            if cls is not cupy_class():  # NumPy's functions bring Numba's arrays to the host
                classes.add(np.ndarray)
    return classes


def of_array(t: Tracer, array: Array) -> set[type]:
    """The classes that it may be of."""
    return _classes(t, array) if _applies(t) else {np.ndarray}


def _classes(t: Tracer, array: Array) -> set[type]:
    classes, leaf = _met(t), t.inputs.leaves.get(origin(array.ir))
    if leaf is not None:
        return {type(leaf.example) if type(leaf.example) in classes else np.ndarray}
    known = t.cuda.known.get(origin(array.ir))
    return {known} if known else classes or {np.ndarray}


def note_class(t: Tracer, array: Array, cls: type) -> Array:
    """Of a new array."""
    t.cuda.classes.add(cls)
    t.cuda.known[origin(array.ir)] = cls
    return array


def is_lent_as_cupys(t: Tracer, value: Array | Number, may_ask: bool) -> bool:
    """Whether the user's code in the interpreter gets a CuPy array for this, and not a copy on the host.

    Where the class is in doubt, or cannot be given, code that `may_ask` for it is refused.
    """
    if not t.cuda.twins or in_numba(t):
        return False
    if isinstance(value, Array):
        classes = _classes(t, value)
        if classes == {cupy_class()} and not t.frame.library:
            return True
        is_in_doubt, cure = classes != {np.ndarray}, "Pass it cupy.asarray(x) or cupy.asnumpy(x)."
    else:
        is_in_doubt, cure = may_be_array(t, value), "Pass it cupy.asarray(x) or float(x)."
    if is_in_doubt and may_ask:
        reason = "this call may ask whether it is given a device array, which is not known here"
        raise refusal(t.site, reason, cure)
    return False


def agreed(t: Tracer, ask: Callable[[type], T], classes: Iterable[type]) -> T:
    """What `ask` says of each of these classes."""
    first, *others = map(ask, classes)
    if any(answer != first for answer in others):
        reason = "whether this is a device array is not known here"
        raise refusal(t.site, reason, "Ask that of an argument, or outside the function.")
    return first


def may_be_cupys(t: Tracer, value: Any) -> bool:
    return isinstance(value, Array) and cupy_class() in of_array(t, value)


def may_be_array(t: Tracer, value: Any) -> bool:
    """Whether this number may stand for one of CuPy's arrays with no axes."""
    return _is_computed(t, value) and _applies(t) and cupy_class() in _met(t)


def _is_computed(t: Tracer, value: Any) -> bool:
    return isinstance(value, Number) and not value.weak and value.ir not in t.inputs.leaves


def after_call(t: Tracer, function: Any, args: Sequence[Any], result: Any) -> Any:
    """Notes where the user's call has made arrays, and what it has made of one with no axes."""
    if not _applies(t):
        return result
    while isinstance(function, Bound):
        function, args = function.function, [*function.args, *args]
    if args and may_be_array(t, args[0]):
        twin = t.cuda.twins.get(id(function), function)
        if _is_method(function, "copy", "astype") and isinstance(result, Number):
            return replace(result)  # another object
        if _is_method(function, *VIEWS) or any(twin is getattr(np, name, None) for name in VIEWS):
            note_view(t, args[0], result)
    if is_cupys(function):
        if isinstance(result, (Array, Number, tuple)) and function is not sys.modules["cupy"].asnumpy:
            t.cuda.classes.add(cupy_class())
    elif any(isinstance(each, Array) for each in _inside(result)) and (lookup(function) or is_trusted(function)):
        if id(function) not in t.cuda.twins and not any(_holds_array(t, each) for each in args):
            t.cuda.classes.add(np.ndarray)
    return result


def _is_method(function: Any, *names: str) -> bool:
    return any(function is METHODS.get((np.ndarray, name)) for name in names)


def note_view(t: Tracer, source: Any, view: Any) -> Any:
    """An array that is made of a number is a view in CuPy, so neither may change from now on."""
    if isinstance(view, Array) and may_be_array(t, source):
        note_kept(t, source)
        reason = "in CuPy this is a view of an array with no axes"
        t.b.add(Copied(reason, writable=False), [view.ir, view.ir, TRUE])
    return view


def _holds_array(t: Tracer, value: Any) -> bool:
    entries = tuple(t.state.get(value, {}).values()) if isinstance(value, Object) else value
    return any(isinstance(each, Array) for each in _inside(entries))


def element(t: Tracer, view: Array) -> Any:
    """What the user's code gets for the one element of a view."""
    classes = of_array(t, view)
    if cupy_class() not in classes:
        return number(t.b.load(view.ir, []), False)
    reason = "whether this element is a view, as in CuPy, depends on where the array is"
    return view if len(classes) == 1 else t.call(core.maybe_shared, t.call(np.copy, view), view, reason)


def as_number(t: Tracer, value: Any) -> Any:
    """The number in one of CuPy's arrays with no axes, for code that takes NumPy's elements. Else the value itself."""
    return number(t.b.load(value.ir, []), False) if may_be_cupys(t, value) and not value.ndim else value


# Numbers that are changed in place


def _inside(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, Choice)):
        for item in value.options if isinstance(value, Choice) else value:
            yield from _inside(item)
    else:
        yield value.value if isinstance(value, Maybe) else value


def _place(owner: Object, key: Hashable) -> Hashable:
    """An object may be replaced at a join, so all of one class count as one."""
    return (owner if isinstance(owner, Frame) else owner.cls), key


def _held(t: Tracer) -> list[tuple[Number, Object, Hashable]]:
    """The numbers that the user's variables and objects hold."""
    return [
        (each, owner, key)
        for owner, entries in t.state.items()
        for key, entry in entries.items()
        if not isinstance(owner, Frame) or not owner.library and isinstance(key, str)
        for each in _inside(entry)
        if _is_computed(t, each)
    ]


def _chosen_from(value: Value) -> set[Value]:
    """The values that this one is picked from."""
    found, waiting = set[Value](), [value]
    while waiting:
        op = (current := waiting.pop()).op
        options: Sequence[Value] = ()
        if isinstance(op, If):
            options = [arm.yields[op.results.index(current)] for arm in op.blocks]
        elif isinstance(op, Scalar) and op.name in CHOOSING:
            options = op.args[-2:]
        waiting += set(options) - found
        found.update(options)
    return found


def note_sharing(t: Tracer) -> None:
    """Marks the places that hold one number between them. A join would hide that, so each statement calls this."""
    if not _applies(t) or cupy_class() is None or cupy_class() not in _met(t):
        return
    held = _held(t)
    holders: dict[Value, list[tuple[Number, Object, Hashable]]] = {}
    for entry in held:
        holders.setdefault(entry[0].ir, []).append(entry)
    for entry in held:
        others = [each for each in holders[entry[0].ir] if each is not entry and each[0] is entry[0]]
        others += [each for option in _chosen_from(entry[0].ir) for each in holders.get(option, ())]
        for _, owner, key in [entry, *others] if others else ():
            # A caller's variable is looked at when the call has ended, and its parameters with it.
            if not isinstance(owner, Frame) or _is_visible(t, owner):
                t.cuda.shared.add(_place(owner, key))


def _is_visible(t: Tracer, frame: Frame) -> bool:
    scope: Frame | None = t.frame
    while scope is not None and scope is not frame:
        scope = scope.parent
    return scope is not None


def note_kept(t: Tracer, item: Any) -> None:
    """Of what is kept in an array, as the items of some lists are, where `note_sharing` cannot see it."""
    if t.cuda.twins and cupy_class() is not None:
        numbers = {id(each) for each in _inside(item)}
        t.cuda.shared.update(_place(owner, key) for each, owner, key in _held(t) if id(each) in numbers)


def refuse_writing_method(t: Tracer, value: Any, name: str) -> None:
    if name in ("fill", "put") and may_be_array(t, value):
        raise refusal(t.site, "in CuPy this changes an array with no axes in place", "Assign a new value.")


def require_own(t: Tracer, value: Any, is_variable: bool) -> None:
    """Before `value` is changed in place."""
    if not may_be_array(t, value):
        return
    note_sharing(t)
    is_listed = is_variable and isinstance(value.ir.op, Load)
    if is_listed or any(each is value and _place(owner, key) in t.cuda.shared for each, owner, key in _held(t)):
        reason = "in CuPy this is an array with no axes, which is changed in place, and something else may hold it too"
        raise refusal(t.site, reason, "Write `a = a + b` for a new value.")
