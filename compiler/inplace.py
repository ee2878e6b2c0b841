"""`autodiff`: derivatives of a call that changes its arguments, kept in shadows.

The compiled code is that of `vjp` or `jvp`, for a function whose result also tells what became of its arguments
(see `frontend.trees.final_state`). This module reads the shadows, and writes the arguments and shadows back.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.annotations import Active, Const, Duplicated, Mode
from adjoin.compiler.api import check_backend, name_of
from adjoin.compiler.dispatch import Dispatcher
from adjoin.compiler.interface import Origin
from adjoin.compiler.pairing import Pairing, Place
from adjoin.compiler.request import Request
from adjoin.compiler.variant import follower
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import children, is_real, map_leaves, set_child, shadow

Parameter = inspect.Parameter


def autodiff(
    mode: Mode,
    function: Callable[..., Any],
    /,
    *args: Any,
    seed: Any = None,
    with_value: bool = False,
    backend: str = "auto",
) -> Any:
    """Call `function`, and differentiate it as the arguments' annotations say. A bare argument is Const.

    Forward gives the tangent of the result. Reverse gives, for each argument, its derivative if it is Active and
    otherwise None; `seed` is the result's adjoint, by default 1 for a scalar. The arguments end as a plain call would
    leave them.
    """
    if not isinstance(mode, Mode):
        raise AdjoinError(f"the mode must be adjoin.Forward or adjoin.Reverse, not {mode!r}")
    check_backend(backend)
    if mode is Mode.Forward and (seed is not None or any(isinstance(arg, Active) for arg in args)):
        raise AdjoinError("forward mode has no Active arguments and no seed. Use Duplicated(value, tangent).")
    given = dict(
        zip(_names(function, len(args)), (x if isinstance(x, (Active, Const, Duplicated)) else Const(x) for x in args))
    )
    # An Active argument is a Duplicated one whose shadow starts at zero, and is returned.
    holders = {name: [_zeros(arg.value)] for name, arg in given.items() if isinstance(arg, Active)}
    if any(isinstance(arg, Duplicated) and arg.shadow is None for arg in args):
        raise AdjoinError("a shadow is None. Make one with adjoin.shadow.")
    call = _Call(function, given, holders, mode, backend)
    value, result = call.forward() if mode is Mode.Forward else call.reverse(seed)
    if mode is Mode.Reverse:
        result = tuple(_gradient(holders[name][0]) if name in holders else None for name in given)
    return (value, result) if with_value else result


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
    return shadow(value)


def _gradient(value: Any) -> Any:
    return map_leaves(lambda leaf: leaf if is_real(leaf) else None, value)


class _Call:
    def __init__(
        self, function: Any, given: dict[str, Any], holders: dict[str, list[Any]], mode: Mode, backend: str
    ) -> None:
        shadows = {
            name: holders[name][0] if name in holders else getattr(arg, "shadow", None) for name, arg in given.items()
        }
        self.pairing = Pairing(
            {name: (arg.value, shadows[name]) for name, arg in given.items()}, set(holders), mode is Mode.Reverse
        )
        self.places, self.holders, self.function = self.pairing.places | self.pairing.regions, holders, function
        roots = {name: self.places[name] for name in (*given, *self.pairing.regions)}
        self.names, self.arguments = list(roots), [place.value for place in roots.values()]
        signature = inspect.Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in roots])
        wrt = tuple(name for name, place in roots.items() if place.shadow is not None)
        request = Request(
            function,
            name_of(function),
            signature,
            mode.value,
            wrt,
            True,
            False,
            backend != "python",
            self.pairing.in_place,
        )
        self.dispatcher = Dispatcher(request)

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
                targets[path][...] = final
        for place, steps, thing in (each for each in old if each[2] is not None):
            holder, key = entries, place
            for step in steps:
                holder, key = holder[key] if isinstance(holder, (dict, list)) else getattr(holder, key), step
            set_child(holder, key, thing)
        for (path, key), final in entries.items():
            if targets[path] is not None:
                set_child(targets[path], slice(None) if key is None else key, final)

    def forward(self) -> tuple[Any, Any]:
        tangents = {path: place.shadow for path, place in self.places.items()}
        (value, *final, moved), (tangent, d_arrays, d_entries, _) = self.dispatcher(self.arguments, tangents)
        d_entries = {place: _completed(d_entries[place], entry) for place, entry in final[1].items()}
        self.write_back(self.value_at, final[0], final[1], moved)
        self.write_back(self.shadow_at, d_arrays, d_entries, moved)
        return value, tangent

    def reverse(self, seed: Any) -> tuple[Any, None]:
        (value, arrays, entries, moved), pullback = self.dispatcher(self.arguments)
        if seed is None and (children(value) is not None or np.ndim(value)):
            raise AdjoinError("this function does not return a scalar, so reverse mode needs seed=")
        # What was assigned over is no longer part of the final contents, unless another path still leads to it.
        gone = [path if key is None else _step(self.value_at(path), path, key) for path, key in entries]
        left = {
            path
            for path in self.places
            if not any(path == top or path.startswith((f"{top}.", f"{top}[")) for top in gone)
        }
        still = {id(self.places[path].shadow) for path in left if isinstance(self.places[path].shadow, np.ndarray)}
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
        gradients = pullback((1.0 if seed is None else seed, d_arrays, d_entries, None))
        self.write_back(self.value_at, arrays, entries, moved)
        for path, place in self.pairing.distinct().items():
            self.deposit(path, place, gradients, keep=path in left and path not in arrays)
        return value, None

    def deposit(self, path: str, place: Place, gradients: dict[str, Any], keep: bool) -> None:
        """With `keep` the leaf is as it was, so the adjoint of its final contents passes to the initial ones."""
        old, new = place.shadow, gradients.get(path)
        if isinstance(old, np.ndarray):
            old[...] = (0 if new is None else new) + (old if keep else 0)
        elif isinstance(new, list):
            old[:] = [a + b for a, b in zip(old, new)] if keep else new
        elif children(old) is None and not isinstance(gradients.get(path.rpartition("[")[0]), list):
            self.replace(path, (type(old)(0) if new is None else new) + (old if keep else 0))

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
    return (Origin(path, "").item(key) if isinstance(owner, dict) else Origin(path, "").attribute(key)).path


def _seed(adjoint: Any, final: Any) -> Any:
    """The adjoint of `final` that a shadow holds: zero for the parts that the call added."""
    if (entries := children(final)) is not None:
        given = children(adjoint) or {}
        found = {key: _seed(given.get(key), entry) for key, entry in entries.items()}
        return list(found.values()) if isinstance(final, list) else found
    if not is_real(final) or adjoint is None or children(adjoint) is not None or not np.any(adjoint):
        return np.zeros_like(final) if is_real(final) else None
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
