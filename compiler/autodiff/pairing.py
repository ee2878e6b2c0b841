"""Pairs the arguments of `autodiff` with their shadows, leaf by leaf, and refuses shadows that cannot be right."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.compiler.signature.interface import Origin
from adjoin.compiler.signature.request import InPlace
from adjoin.runtime.entry import describe
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.foreign import unmasked
from adjoin.runtime.placement import is_array, is_device_array, outline
from adjoin.runtime.structures import children, class_of, has_fields, is_keyed, is_real, is_typed, overlapping, span


@dataclass
class Place:
    """A part of an argument. `shadow` is None where it has none, and `parent` is the path of what holds it."""

    value: Any
    shadow: Any
    parent: str | None
    key: Any


class Pairing:
    """`places` has every part of every argument by its path; `regions` has the memory of arrays that overlap."""

    def __init__(self, arguments: dict[str, tuple[Any, Any]], returned: set[str], reverse: bool) -> None:
        """The shadows of the `returned` arguments are not the user's, so they need not be writable."""
        self.places: dict[str, Place] = {}
        self.regions: dict[str, Place] = {}
        self._first: dict[int, str] = {}
        self._pattern: list[Any] = []
        for name, (value, shadow) in arguments.items():
            self._written = reverse and name not in returned
            self._visit(Origin(name, name), Place(value, shadow, None, None))
        self.in_place = self._share_memory()

    def distinct(self) -> dict[str, Place]:
        """The places that have a shadow, each piece of memory once, by the first path that leads to it."""
        again = {path for path, *_ in self._pattern}
        return {
            path: place
            for path, place in (self.places | self.regions).items()
            if place.shadow is not None and path not in again
        }

    def _visit(self, origin: Origin, place: Place) -> None:
        path, value, shadow = origin.path, place.value, place.shadow
        if isinstance(value, np.void) and has_fields(value):
            # Only the fields of the array that a record views can be written to.
            self.places[path] = place
            mirror = shadow.__array__() if isinstance(shadow, np.void) else shadow
            return self._visit(Origin(f"{path}.__array__()", origin.name), Place(value.__array__(), mirror, path, None))
        self.places[path], entries = place, children(value)
        if is_array(value) or entries is not None and not isinstance(value, tuple):
            if (first := self._first.setdefault(id(value), path)) != path:
                if self.places[first].shadow is not shadow and (entries is not None or is_real(value)):
                    raise AdjoinError(f"{path} is {first}, but their shadows are not one and the same")
                self._pattern.append((path, first))
                return
        if entries is None:
            return self._check_leaf(path, place)
        mirrored = children(shadow) if shadow is not None else dict.fromkeys(entries)
        if shadow is not None and (
            class_of(shadow) is not class_of(value) or mirrored is None or list(mirrored) != list(entries)
        ):
            raise AdjoinError(f"the shadow of {path} is {describe(shadow)}, but {path} is {describe(value)}")
        step = origin.item if is_keyed(value) else origin.attribute
        for key, child in entries.items():
            own = mirrored[key] if mirrored else None
            if shadow is not None and own is None and (is_real(child) or children(child)):
                raise AdjoinError(f"the shadow of {step(key).path} is None")
            self._visit(step(key), Place(child, own, path, key))

    def _check_leaf(self, path: str, place: Place) -> None:
        value, shadow = place.value, unmasked(place.shadow, f"the shadow of {path}")
        if (
            shadow is None
            or not is_real(value)
            and (place.parent is not None or not (isinstance(value, int) or is_array(value)))
        ):
            place.shadow = None
        elif is_array(value):
            if not is_array(shadow) or (shadow.shape, shadow.dtype) != (value.shape, value.dtype) or not is_real(value):
                given = f"{describe(shadow)} of shape {np.shape(outline(shadow))}"
                raise AdjoinError(
                    f"the shadow of {path} is {given}; both must be floats of one type and shape {value.shape}"
                )
            if is_device_array(shadow) != is_device_array(value):
                raise AdjoinError(
                    f"the shadow of {path} is {describe(shadow)}, but {path} is {describe(value)}. "
                    "Make it with adjoin.shadow."
                )
            if not outline(shadow).flags.writeable:
                raise AdjoinError(f"the shadow of {path} is read-only")
        elif not isinstance(shadow, (int, float, complex, np.number)):
            raise AdjoinError(f"the shadow of {path} is {describe(shadow)}, but {path} is a number")
        elif self._written and (place.parent is None or isinstance(self.places[place.parent].shadow, tuple)):
            raise AdjoinError(f"the shadow of {path} is a number that cannot be written to. Pass it as Active(...).")

    def _is_made_anew(self, place: Place) -> bool:
        """Whether its holder may give another array object each time, which a trace would not know for this one."""
        holder = None if place.parent is None else self.places[place.parent].value
        return has_fields(holder) or is_typed(holder)

    def _share_memory(self) -> InPlace:
        firsts = {path: self.places[path] for path in self._first.values()}
        arrays = {path: x for path, x in firsts.items() if is_array(x.value) and not has_fields(x.value)}
        paths = {id(place.value): path for path, place in arrays.items()}
        owners: dict[int, list[str]] = {}
        for path, place in arrays.items():
            owners.setdefault(id(place.shadow), []).extend([path] if place.shadow is not None else [])
        shadows = [arrays[each[0]].shadow for each in owners.values() if each]
        primals, views, mirrored = [place.value for place in arrays.values()], dict[int, Any](), []
        if both := next((id(x) for x in shadows if id(x) in paths), None):
            raise AdjoinError(f"{paths[both]} shares memory with the shadow of {owners[both][0]}")
        groups = overlapping([*primals, *shadows])
        for group in groups:
            own = [paths[id(x)] for x in group if id(x) in paths]
            if own and len(own) < len(group):
                other = next(owners[id(x)][0] for x in group if id(x) not in paths)
                raise AdjoinError(f"{own[0]} shares memory with the shadow of {other}")
            if any(self._is_made_anew(arrays[path]) for path in own):
                raise AdjoinError(f"{' and '.join(own)} share memory. Pass a copy of one of them.")
            if own:
                name = f"shared_{len(self.regions)}"
                self.regions[name], places = _region([arrays[path] for path in own], own)
                views |= {id(x): (name, *place) for x, place in zip(group, places)}
                self._pattern += zip(own, [name] * len(own), places)
                mirrored.append(set(own))
        together = [{path for x in group for path in owners[id(x)]} for group in groups if id(group[0]) not in paths]
        for each in (*together, *(set(each) for each in owners.values() if len(each) > 1)):
            if not any(each <= group for group in mirrored):
                raise AdjoinError(f"the shadows of {' and '.join(sorted(each))} overlap, but those arguments do not")
        return InPlace(tuple(self._pattern), views, len(self.regions))


def _region(group: list[Place], paths: list[str]) -> tuple[Place, list[tuple[int, tuple[int, ...], tuple[int, ...]]]]:
    shadows, names = [place.shadow for place in group if place.shadow is not None], " and ".join(paths)
    try:
        memory, places = span([place.value for place in group])
    except ValueError as error:
        raise AdjoinError(f"{names} share memory, but {error}") from None
    if shadows and (
        len(shadows) < len(group)
        or len(overlapping([outline(x).view() for x in shadows])) != 1
        or span(shadows)[1] != places
    ):
        raise AdjoinError(f"{names} overlap, but their shadows do not overlap alike. Make them with adjoin.shadow.")
    return Place(memory, span(shadows)[0] if shadows else None, None, None), places
