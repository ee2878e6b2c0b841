"""`autodiff`: derivatives of a call that changes its arguments, kept in shadows.

The compiled code is that of `vjp` or `jvp`, for a function whose result also tells what became of its arguments
(see `frontend.extensions.trees.final_state`). This module reads the shadows, and writes the arguments and shadows back.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.api import check_backend
from adjoin.compiler.autodiff.annotations import Active, BatchDuplicated, Const, Duplicated, Mode
from adjoin.compiler.autodiff.pairing import Pairing, Place
from adjoin.compiler.route.router import Router
from adjoin.compiler.signature.interface import Origin
from adjoin.compiler.signature.request import Request, checked_memory, name_of
from adjoin.compiler.signature.variant import follower
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.foreign import holds_reals, unmasked
from adjoin.runtime.placement import assign, is_array, is_device_array, on_host, outline, zeros_like
from adjoin.runtime.structures import (
    as_floats,
    children,
    is_keyed,
    is_real,
    map_leaves,
    numbers_in,
    overlapping,
    set_child,
    shadow,
)

Parameter = inspect.Parameter


def autodiff(
    mode: Mode,
    function: Callable[..., Any],
    /,
    *args: Any,
    seed: Any = None,
    with_value: bool = False,
    backend: str = "auto",
    memory: int | str | None = None,
    progress: bool = False,
) -> Any:
    """Call a function, and differentiate it as the annotations of its arguments say.

    The arguments end as a plain call would leave them.

    Parameters
    ----------
    mode : Forward or Reverse
    function : callable
    *args
        Each is `Const`, `Active`, `Duplicated` or `BatchDuplicated`. A bare one is `Const`.
    seed : optional
        In reverse, the adjoint of the result; by default 1 for a scalar.
    with_value : bool
        Whether to return `(value, derivatives)`.
    backend, memory, progress
        As for `differentiate`.

    Returns
    -------
    derivatives
        Forward, the tangent of the result. In reverse, for each argument its derivative if it is `Active`, else None.
        In a batch, the tangent, each derivative and the seed are tuples.

    Examples
    --------
    >>> def scale(u, k):
    ...     u *= k
    >>> u, d_u = np.array([1.0, 2.0]), np.ones(2)
    >>> adjoin.autodiff(adjoin.Reverse, scale, adjoin.Duplicated(u, d_u), adjoin.Active(3.0))
    (None, 3.0)
    >>> u, d_u
    (array([3., 6.]), array([3., 3.]))
    """
    if not isinstance(mode, Mode):
        raise AdjoinError(f"the mode must be adjoin.Forward or adjoin.Reverse, not {mode!r}")
    check_backend(backend)
    if bare := next((x for x in args if any(x is kind for kind in (Active, Const, Duplicated, BatchDuplicated))), None):
        raise AdjoinError(f"{bare.__name__} is given without a value. Leave it out: the result takes no annotation.")
    if mode is Mode.Forward and (seed is not None or any(isinstance(arg, Active) for arg in args)):
        raise AdjoinError("forward mode has no Active arguments and no seed. Use Duplicated(value, tangent).")
    annotated = (x if isinstance(x, (Active, Const, Duplicated, BatchDuplicated)) else Const(x) for x in args)
    given, width = dict(zip(_names(function, len(args)), annotated)), _width(args)
    lanes = [_Lane(function, given, lane, mode) for lane in range(width or 1)]
    dispatcher, arguments = lanes[0].dispatcher(backend, width, checked_memory(memory), progress), lanes[0].arguments

    def packed(items: list[Any]) -> Any:
        return tuple(items) if width else items[0]

    if mode is Mode.Forward:
        (value, *final), tangents = dispatcher(arguments, packed([lane.tangents() for lane in lanes]))
        _check_apart(lanes, list(final[0]))
        result = packed([lane.advance(final, each) for lane, each in zip(lanes, tangents if width else [tangents])])
    else:
        _check_apart(lanes, list(lanes[0].places))
        (value, *final), pullback = dispatcher(arguments)
        seeds = _seeds(seed, value, width)
        gradients = pullback(packed([lane.cotangent(final, each) for lane, each in zip(lanes, seeds)]))
        for lane, each in zip(lanes, gradients if width else [gradients]):
            lane.deposit_all(final, each)
        result = tuple(
            packed([_gradient(lane.holders[name][0]) for lane in lanes]) if isinstance(arg, Active) else None
            for name, arg in given.items()
        )
    if dispatcher.has_recorded:
        dispatcher.recorded.finish()
    else:
        lanes[0].write_back(lanes[0].value_at, *final)
    return (value, result) if with_value else result


def _width(args: Sequence[Any]) -> int:
    """How many shadows each argument has in a batch; 0 if this is none."""
    batches = [arg.shadows for arg in args if isinstance(arg, BatchDuplicated)]
    if not all(isinstance(each, (tuple, list)) and each for each in batches):
        raise AdjoinError("BatchDuplicated takes a value and a tuple of one or more shadows")
    if len(set(map(len, batches))) > 1 or batches and any(isinstance(arg, Duplicated) for arg in args):
        raise AdjoinError("in a batch, every argument with shadows must be BatchDuplicated, with as many as the others")
    return len(batches[0]) if batches else 0


def _seeds(seed: Any, value: Any, width: int) -> Sequence[Any]:
    unmasked(seed, "the seed")
    scalar = children(value) is None and not np.ndim(outline(value))
    if seed is None and not scalar:
        raise AdjoinError("this function does not return a scalar, so reverse mode needs seed=")
    if not width or scalar and not isinstance(seed, (tuple, list)):
        return [1.0 if seed is None else seed] * (width or 1)
    if not isinstance(seed, (tuple, list)) or len(seed) != width:
        raise AdjoinError(f"this batch needs a tuple of {width} seeds, one for each shadow")
    return seed


def _check_apart(lanes: list["_Lane"], paths: list[str]) -> None:
    """The shadows at these paths are written, so no two lanes may share them."""
    shadows = (({id(x): x for x in map(lane.shadow_at, paths)}.values(), lane) for lane in lanes)
    # Views, so that one array in two lanes is two objects.
    views = [(outline(x).view(), lane) for own, lane in shadows for x in own if is_array(x)] * (len(lanes) > 1)
    owners = {id(x): lane for x, lane in views}
    if any(len({owners[id(x)] for x in group}) > 1 for group in overlapping([x for x, _ in views])):
        raise AdjoinError("two shadows of a batch share memory. Make each with adjoin.shadow.")


def _names(function: Any, count: int) -> list[str]:
    """The parameters' own names where they have them."""
    try:
        parameters = list(inspect.signature(getattr(function, "py_func", function)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD][:count]
    return names + [f"argument_{k}" for k in range(len(names), count)]


def _zeros(value: Any) -> Any:
    """Integers that are named directly are taken as real."""
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return 0.0
    return shadow(as_floats(value) if numbers_in(value) else value)


def _gradient(value: Any) -> Any:
    return map_leaves(lambda leaf: leaf if is_real(leaf) else None, value)


class _Router(Router):
    def __init__(self, request: Request, pairing: Pairing) -> None:
        super().__init__(request)
        self.pairing = pairing

    @functools.cached_property
    def recorded(self) -> Any:
        from adjoin.compiler.autodiff.recorded import RecordedInPlace  # slow to import

        return RecordedInPlace(self.request, self.pairing)


class _Lane:
    """The arguments with one shadow each."""

    def __init__(self, function: Any, given: dict[str, Any], lane: int, mode: Mode) -> None:
        # An Active argument is a Duplicated one whose shadow starts at zero, and is returned.
        self.holders = {name: [_zeros(arg.value)] for name, arg in given.items() if isinstance(arg, Active)}
        shadows = {name: holder[0] for name, holder in self.holders.items()}
        for name, arg in given.items():
            if isinstance(arg, (Duplicated, BatchDuplicated)):
                shadows[name] = arg.shadow if isinstance(arg, Duplicated) else arg.shadows[lane]
                if shadows[name] is None:
                    raise AdjoinError("a shadow is None. Make one with adjoin.shadow.")
        for name in shadows:
            if not is_real(value := given[name].value) and children(value) is None and holds_reals(value):
                cure = "Pass its numbers as a NumPy array, or use differentiate."
                raise AdjoinError(f"{name} is a {type(value).__name__}, which can have no shadow.\n{cure}")
        pairs = {name: (arg.value, shadows.get(name)) for name, arg in given.items()}
        self.pairing = Pairing(pairs, set(self.holders), mode is Mode.Reverse)
        self.places, self.function, self.mode = self.pairing.places | self.pairing.regions, function, mode
        self.names = [*given, *self.pairing.regions]
        self.arguments = [self.places[name].value for name in self.names]

    def dispatcher(self, backend: str, width: int, memory: int | None, progress: bool) -> "_Router":
        signature = inspect.Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in self.names])
        wrt = tuple(name for name in self.names if self.places[name].shadow is not None)
        options = self.mode.value, wrt, True, False, backend, self.pairing.in_place
        request = Request(self.function, name_of(self.function), signature, *options)
        return _Router(dataclasses.replace(request, width=width, memory=memory, progress=progress), self.pairing)

    def value_at(self, path: str) -> Any:
        """What the function reaches through its closure or its `self` is not among the places."""
        if path in self.places:
            return self.places[path].value
        return follower([path], self.names)(self.function, *self.arguments)[0]

    def shadow_at(self, path: str) -> Any:
        return self.places[path].shadow if path in self.places else None

    def write_back(self, at: Callable[[str], Any], arrays: dict[str, Any], entries: dict[Any, Any], moved: Any) -> None:
        """Make the arguments, or their shadows, what the call left them."""
        old = [(place, steps, at(source)) for place, steps, source in moved]
        targets = {path: at(path) for path in (*arrays, *(path for path, _ in entries))}
        for path, final in arrays.items():
            if targets[path] is not None:
                assign(targets[path], final)
        for place, steps, thing in (each for each in old if each[2] is not None):
            holder, key = entries, place
            for step in steps:
                holder, key = holder[key] if isinstance(holder, (dict, list)) else getattr(holder, key), step
            set_child(holder, key, thing)
        for (path, key), final in entries.items():
            if targets[path] is not None:
                set_child(targets[path], slice(None) if key is None else key, final)

    def tangents(self) -> dict[str, Any]:
        return {path: place.shadow for path, place in self.places.items()}

    def advance(self, final: Sequence[Any], tangents: Sequence[Any]) -> Any:
        """Make the shadows the tangents of the final contents. Gives the tangent of the result."""
        (_, entries, moved), (tangent, d_arrays, d_entries, _) = final, tangents
        completed = {place: _completed(d_entries[place], entry) for place, entry in entries.items()}
        self.write_back(self.shadow_at, d_arrays, completed, moved)
        return tangent

    def cotangent(self, final: Sequence[Any], seed: Any) -> tuple[Any, ...]:
        arrays, entries, _ = final
        # What was assigned over is no longer part of the final contents, unless another path still leads to it.
        gone = [path if key is None else _step(self.value_at(path), path, key) for path, key in entries]
        self.left = left = {
            path
            for path in self.places
            if not any(path == top or path.startswith((f"{top}.", f"{top}[")) for top in gone)
        }
        still = {id(self.places[path].shadow) for path in left if is_array(self.places[path].shadow)}
        left |= {path for path, place in self.places.items() if id(place.shadow) in still}
        d_arrays = {
            path: _seed(self.shadow_at(path) if path in left else None, final) for path, final in arrays.items()
        }
        d_entries = {}
        for (path, key), final in entries.items():
            owner = self.shadow_at(path) if path in left or key is None else None
            d_entries[path, key] = _seed(
                owner if key is None or owner is None else (children(owner) or {}).get(key), final
            )
        return seed, d_arrays, d_entries, None

    def deposit_all(self, final: Sequence[Any], gradients: dict[str, Any]) -> None:
        for path, place in self.pairing.distinct().items():
            self.deposit(path, place, gradients, keep=path in self.left and path not in final[0])

    def deposit(self, path: str, place: Place, gradients: dict[str, Any], keep: bool) -> None:
        """With `keep` the leaf is as it was, so the adjoint of its final contents passes to the initial ones."""
        old, new = place.shadow, gradients.get(path)
        if is_array(old):
            if new is not None or not keep:
                assign(old, 0 if new is None else new, add=keep)
        elif isinstance(new, list):
            old[:] = [a + b for a, b in zip(old, new)] if keep else new
        elif children(old) is None and not isinstance(gradients.get(path.rpartition("[")[0]), list):
            self.replace(path, (type(old)(0) if new is None else on_host(new)) + (old if keep else 0))

    def replace(self, path: str, value: Any) -> None:
        """Put a new leaf in a shadow. A tuple, which only an Active argument's has, is made anew."""
        place = self.places[path]
        place.shadow = value
        if place.parent is None:
            self.holders[path][0] = value
        elif isinstance(holder := self.places[place.parent].shadow, tuple):
            entries = {**(children(holder) or {}), place.key: value}
            self.replace(place.parent, tuple.__new__(type(holder), entries.values()))
        else:
            set_child(holder, place.key, value)


def _step(owner: Any, path: str, key: Any) -> str:
    return (Origin(path, "").item(key) if is_keyed(owner) else Origin(path, "").attribute(key)).path


def _seed(adjoint: Any, final: Any) -> Any:
    """The adjoint of `final` that a shadow holds: zero for the parts that the call added."""
    if (entries := children(final)) is not None:
        given = children(adjoint) or {}
        found = {key: _seed(given.get(key), entry) for key, entry in entries.items()}
        return list(found.values()) if isinstance(final, list) else found
    if not is_real(final):
        return None
    if is_device_array(adjoint) and adjoint.shape == np.shape(outline(final)):
        return adjoint  # to look at it would make the host wait
    if adjoint is None or children(adjoint) is not None or not np.any(on_host(adjoint)):
        return zeros_like(final)
    return adjoint


def _completed(tangent: Any, final: Any) -> Any:
    """A tangent as a shadow: with the final value's own leaves where it has none."""
    entries, given = children(final), children(tangent)
    if entries is None or given is None:
        return final if tangent is None else tangent
    if isinstance(final, tuple):
        return tuple.__new__(type(final), (_completed(given[key], entry) for key, entry in entries.items()))
    for key, entry in entries.items():
        set_child(tangent, key, _completed(given[key], entry))
    return tangent
