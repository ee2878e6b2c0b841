"""The function under a check, as a map from one real vector to another that gives the same each time it runs."""

import contextlib
import copy
import functools
import io
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.check.differences import Vector
from adjoin.compiler.route.router import Router
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.request import Request
from adjoin.runtime import entry
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import has_other_ranks
from adjoin.runtime.structures import stop_gradient

GENERATORS = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random


def _restorer(thing: Any) -> Callable[[], object]:
    """Puts a random generator or an array back as it is now."""
    if isinstance(thing, np.ndarray):
        return functools.partial(np.copyto, thing, thing.copy())
    if thing is random or isinstance(thing, random.Random):
        return functools.partial(thing.setstate, thing.getstate())
    if thing is np.random or isinstance(thing, np.random.RandomState):
        return functools.partial(thing.set_state, thing.get_state(legacy=False))
    bits = getattr(thing, "bit_generator", thing)
    return functools.partial(setattr, bits, "state", copy.deepcopy(bits.state))


def _has_state(thing: Any) -> bool:
    return isinstance(getattr(thing, "__self__", thing), GENERATORS)


class Subject:
    """Making it runs the function once as any call would. Later runs print nothing and leave no trace.

    `refused` has the reason for a mode that this function does not have, as with a rule that cannot be transposed.
    """

    def __init__(self, request: Request, arguments: Sequence[Any]) -> None:
        self.request, names = replace(request, single=False, progress=False), list(request.signature.parameters)
        self.arguments, self.positions = list(arguments), [names.index(name) for name in request.wrt]
        self.point = tuple(pytree.as_real(arguments[k]) for k in self.positions)
        self.leaves = pytree.leaves(self.point)
        self.x = pytree.vector_of(list(self.leaves.values()))
        self.dispatchers = {mode: Router(replace(self.request, mode=mode)) for mode in ("vjp", "jvp")}
        self.refused: dict[str, AdjoinError] = {}
        self._restorers: dict[int, Callable[[], object]] = {}
        self._remember([np.random, random, *pytree.leaves(self.arguments, _has_state).values()])
        self.result = self._first_runs()
        self.outputs = pytree.leaves(self.result)

    def _remember(self, things: Sequence[Any]) -> None:
        for thing in (getattr(each, "__self__", each) for each in things):
            if id(thing) not in self._restorers and not isinstance(thing, random.SystemRandom):
                self._restorers[id(thing)] = _restorer(thing)

    def _first_runs(self) -> Any:
        results = list[Any]()
        for mode, first in (("vjp", ()), ("jvp", (self.point,))):
            try:
                with self._again() if results else contextlib.nullcontext():
                    results.append(self.dispatchers[mode](self.arguments, *first)[0])
            except AdjoinError as error:
                self.refused[mode] = error
            else:
                self._remember(self._captured(self.dispatchers[mode]))
        if not results:
            raise self.refused["vjp"]
        if has_other_ranks() and any(x.plan.communicates for each in self.dispatchers.values() for x in each.variants):
            reason = f"{self.request.name} sends messages, and the ranks would not take the same steps in a check"
            raise AdjoinError(f"{reason}.\nCheck it in a job of one rank.")
        return results[0]

    def _captured(self, dispatcher: Router) -> list[Any]:
        """The generators and the arrays that the function reaches through globals and closures."""
        for variant in dispatcher.variants:
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                if (found := variant.enter(dispatcher.function, *self.arguments)) is not None:
                    things = [x for group in found for x in group]
                    return [x for x in things if _has_state(x) or type(x) is np.ndarray and x.flags.writeable]
        return []

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        try:
            self._restore()
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        finally:
            self._restore()

    def _restore(self) -> None:
        for restore in self._restorers.values():
            restore()

    def _moved(self, x: Vector) -> list[Any]:
        moved = dict(zip(self.positions, pytree.unflatten(self.point, x)))
        return [moved.get(k, each) for k, each in enumerate(self.arguments)]

    def _run(self, mode: str, x: Vector, *first: Any, blame: bool = False) -> Any:
        dispatcher, memory = self.dispatchers[mode], self.request.memory
        if blame:  # the codes for where each NaN began double what is kept
            dispatcher = Router(replace(dispatcher.request, blame=True, memory=memory and 2 * memory))
        with self._again():
            return dispatcher(self._moved(x), *first)

    def _numbers(self, structure: Any, like: dict[pytree.Path, Any]) -> Vector:
        """What it has where the point or the result has real leaves. There, None stands for a type with no rule."""
        parts = (entry.part(structure, "the result", path)[0] for path in like)
        return pytree.vector_of([0 * old if new is None else new for new, old in zip(parts, like.values())])

    def value(self, x: Vector) -> Vector:
        if "jvp" in self.refused:
            return self.reverse(x)[0]
        return self._numbers(self._run("jvp", x, self.point)[0], self.outputs)

    def forward(self, x: Vector, direction: Vector, blame: bool = False) -> Vector:
        return self._numbers(self._run("jvp", x, pytree.unflatten(self.point, direction), blame=blame)[1], self.outputs)

    def reverse(self, x: Vector, weights: Sequence[Vector] = (), blame: bool = False) -> list[Vector]:
        """The value, and then the gradient for each of the weights."""
        value, pullback, *_ = self._run("vjp", x, blame=blame)
        with self._again():
            gradients = [self._numbers(pullback(pytree.unflatten(self.result, w)), self.leaves) for w in weights]
        return [self._numbers(value, self.outputs), *gradients]

    def plain(self) -> Vector:
        """The value as Python computes it."""
        with self._again():
            result = self.request.call(stop_gradient(self._moved(self.x)))
        return self._numbers(result[0] if self.request.aux else result, self.outputs)

    def name(self, index: int, whole: bool = False) -> str:
        """Of the number at this index of the vector, or of its whole leaf."""
        for path, leaf in self.leaves.items():
            size, parts = int(np.prod(np.shape(leaf))), [".real", ".imag"] if np.iscomplexobj(leaf) else [""]
            if index < size * len(parts):
                name = self.request.wrt[path[0]] + pytree.spelled(self.point[path[0]], path[1:])
                at = ", ".join(map(str, np.unravel_index(index % size, np.shape(leaf))))
                return name if whole else name + (f"[{at}]" if at else "") + parts[index // size]
            index -= size * len(parts)
        raise IndexError(index)
