"""Names each subroutine by its content, and keeps the versions that are made of it, for this process and later ones.

A key holds no line number. What a subroutine refers to outside itself, such as its lines, is listed as it is added, and
a version that is stored refers to that list. So a version that is read back has the lines of today's source.
"""

import contextlib
import hashlib
import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from adjoin.compiler.base.errors import Located, Site
from adjoin.compiler.ir import flat
from adjoin.compiler.ir.nodes import Callee, Const, Function, Label, constant
from adjoin.compiler.ir.subroutines import Subroutine
from adjoin.compiler.ir.types import Type, array_type, scalar_type
from adjoin.compiler.subroutines.summary import summarise

Key = tuple[object, ...]  # the digest of a subroutine as it was traced, and then each step that led to the version
Remember = Callable[[object, Callable[[], bytes]], bytes]


class _Missing(Exception):
    """A version is not on disk, or it cannot be written there."""


class Store:
    """`remember(key, make)` gives the bytes that an earlier process made for a key, or else makes and keeps them."""

    def __init__(self, remember: Remember | None = None) -> None:
        self.remember = remember
        self.versions: dict[Key, list[Subroutine]] = {}
        self.things: dict[object, dict[Hashable, int]] = {}  # by digest: lines, callees and classes, numbered
        self.places: dict[Hashable, tuple[object, int]] = {}  # where each of those was first listed

    def add(self, function: Function, sources: Sequence[tuple[int, int | None]]) -> Subroutine:
        """A subroutine as it was traced."""
        summary = summarise(function)
        function.observed = frozenset(summary.writes)
        digester = _Digester()
        digest = hashlib.sha256(digester.dumps(flat.flatten(function))).hexdigest()
        while digest in self.things:  # the same code, at other lines
            digest += "'"
        self.things[digest] = digester.things
        for thing, number in digester.things.items():
            self.places.setdefault(thing, (digest, number))
        subroutine = Subroutine(function.name, function=function, summary=summary, key=(digest,), sources=sources)
        self.versions[subroutine.key] = [subroutine]
        return subroutine

    def version(self, of: Subroutine, step: Hashable, make: Callable[[], list[Subroutine]]) -> list[Subroutine]:
        """One subroutine, or the two of a pair. `step` must say all that `make` depends on, beside `of`."""
        key = *of.key, step
        try:
            return self.load(key)
        except _Missing:
            made = make()
        self._enter(key, made)
        if self.remember is not None:
            with contextlib.suppress(_Missing):
                self.remember(key, lambda: _Writer(self, key).dumps([_fields(each) for each in made]))
        return made

    def load(self, key: Key) -> list[Subroutine]:
        def absent() -> bytes:
            raise _Missing

        if key not in self.versions:
            if self.remember is None or key[0] not in self.things:
                raise _Missing
            stored = _Reader(self, self.remember(key, absent)).load()
            self._enter(key, [Subroutine(**fields, function=flat.build(function)) for fields, function in stored])
        return self.versions[key]

    def _enter(self, key: Key, version: list[Subroutine]) -> None:
        for part, subroutine in enumerate(version):
            subroutine.key, subroutine.part = key, part
            subroutine.partner = version[1 - part].function if len(version) == 2 else None
        self.versions[key] = version


def _fields(subroutine: Subroutine) -> tuple[dict[str, object], object]:
    names = "name", "taped", "summary", "sources", "events", "is_finished"
    return {name: getattr(subroutine, name) for name in names}, flat.flatten(subroutine.function)


class _Pickler(pickle.Pickler):
    """Writes what is interned by its value, and leaves what is outside the function to `refer`."""

    def __init__(self) -> None:
        self.file, self.labels = io.BytesIO(), dict[Label, int]()
        super().__init__(self.file)
        self.fast = True  # the bytes must not depend on which equal objects are one

    def dumps(self, thing: object) -> bytes:
        self.dump(thing)
        return self.file.getvalue()

    def persistent_id(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is int or kind is tuple or kind is str:
            return None
        if kind is Type:
            return "type", thing.dtype.str, thing.rank, thing.contiguous
        if kind is Const:
            return "constant", thing.value, thing.type
        if kind is Label:
            return "label", self.labels.setdefault(thing, len(self.labels)), thing.name
        if kind is Located:
            return "message", thing.site, thing.reason, thing.cure
        if kind is Subroutine:
            return "subroutine", thing.key, thing.part
        if kind is Site or isinstance(thing, Callee) or isinstance(thing, type) and issubclass(thing, BaseException):
            return self.refer(thing)
        return None

    def refer(self, thing: Any) -> Any:
        raise NotImplementedError


class _Digester(_Pickler):
    def __init__(self) -> None:
        super().__init__()
        self.things: dict[Hashable, int] = {}

    def refer(self, thing: Any) -> Any:
        number = self.things.setdefault(thing, len(self.things))
        return number, thing.recipe if isinstance(thing, Callee) else getattr(thing, "__qualname__", "")


class _Writer(_Pickler):
    def __init__(self, store: Store, key: Key) -> None:
        super().__init__()
        self.store, self.digest, self.is_finished = store, key[0], store.versions[key][0].is_finished

    def refer(self, thing: Any) -> Any:
        is_reverse = isinstance(thing, Site) and thing.reverse
        listed = replace(thing, reverse=False) if is_reverse else thing
        if (number := self.store.things[self.digest].get(listed)) is not None:
            return "thing", self.digest, number, is_reverse
        if listed in self.store.places:
            return "thing", *self.store.places[listed], is_reverse
        if isinstance(thing, type) and thing.__module__.partition(".")[0] in ("builtins", "numpy", "adjoin"):
            return None
        if type(thing) is Callee and self.is_finished and thing.recipe:  # a rule called it, and its own rules are done
            return "callee", vars(replace(thing, jvp=None, vjp=None, series=None))
        raise _Missing


class _Reader(pickle.Unpickler):
    def __init__(self, store: Store, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.store = store
        self.known: dict[object, Any] = {}

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case "constant", value, type:
                return constant(value, type)
            case "message", site, reason, cure:
                return Located(site, reason, cure)
            case "callee", fields:
                return Callee(**fields)
        if reference not in self.known:
            self.known[reference] = self._shared(reference)
        return self.known[reference]

    def _shared(self, reference: Any) -> Any:
        match reference:
            case "type", dtype, rank, contiguous:
                return scalar_type(dtype) if rank is None else array_type(dtype, rank, contiguous)
            case "label", _, name:
                return Label(name)
            case "subroutine", key, part:
                return self.store.load(key)[part]
            case "thing", digest, number, is_reverse if digest in self.store.things:
                thing: Any = list(self.store.things[digest])[number]
                return replace(thing, reverse=True) if is_reverse else thing
        raise _Missing
