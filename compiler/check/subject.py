"""The function under a check, as a map from one real vector to another that gives the same each time it runs."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.check.differences import Vector
from adjoin.compiler.record import blame, natives, trees
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.route.router import Router
from adjoin.compiler.route.undo import restorer
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.request import Request
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import has_other_ranks
from adjoin.runtime.structures import is_real, stop_gradient


def leaves(value: Any) -> dict[trees.Path, Any]:
    """The real ones, also those with labels."""
    return {path: leaf for path, leaf in trees.all_leaves(value).items() if is_real(leaf)}


def unflatten(like: Any, vector: Vector) -> Any:
    old = leaves(like)
    return trees.replaced(like, dict(zip(old, pytree.unflatten(list(old.values()), vector))))


class Subject:
    """Making it runs the function once as any call would. Later runs print nothing and leave no trace.

    `refused` has the reason for a mode that this function does not have, as with a rule that cannot be transposed.
    """

    def __init__(self, request: Request, arguments: Sequence[Any]) -> None:
        natives.load()
        self.request, names = replace(request, single=False, progress=False), list(request.signature.parameters)
        self.arguments, self.positions = list(arguments), [names.index(name) for name in request.wrt]
        self.point = tuple(pytree.as_real(arguments[k]) for k in self.positions)
        self.leaves = leaves(self.point)
        self.x = pytree.vector_of(list(self.leaves.values()))
        self.dispatchers = {mode: Router(replace(self.request, mode=mode)) for mode in ("vjp", "jvp")}
        self.refused: dict[str, AdjoinError] = {}
        self._restore = restorer(request.function, arguments)
        self.result = self._first_runs()
        self.outputs = leaves(self.result)

    @property
    def is_recorded(self) -> bool:
        return any(each.has_recorded for each in self.dispatchers.values())

    def _first_runs(self) -> Any:
        results = list[Any]()
        for mode, first in (("vjp", ()), ("jvp", (self.point,))):
            try:
                with self._again() if results else contextlib.nullcontext():
                    value, derivative, *_ = self.dispatchers[mode](self.arguments, *first)
                results.append(value)
                if mode == "vjp" and self.is_recorded:  # which may be refused only in its reverse sweep
                    with self._again():
                        derivative(unflatten(value, np.ones_like(pytree.vector_of(list(leaves(value).values())))))
            except AdjoinError as error:
                self.refused[mode] = error
        if len(self.refused) == len(self.dispatchers):
            raise self.refused["vjp"]
        if has_other_ranks() and any(x.plan.communicates for each in self.dispatchers.values() for x in each.variants):
            reason = f"{self.request.name} sends messages, and the ranks would not take the same steps in a check"
            raise AdjoinError(f"{reason}.\nCheck it in a job of one rank.")
        return results[0]

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        try:
            self._restore()
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        finally:
            self._restore()

    def _moved(self, x: Vector) -> list[Any]:
        moved = dict(zip(self.positions, unflatten(self.point, x)))
        return [moved.get(k, each) for k, each in enumerate(self.arguments)]

    def _run(self, mode: str, x: Vector, *first: Any, blame: bool = False) -> Any:
        dispatcher, memory = self.dispatchers[mode], self.request.memory
        if blame:  # the codes for where each NaN began double what is kept
            dispatcher = Router(replace(dispatcher.request, blame=True, memory=memory and 2 * memory))
        with self._again():
            return dispatcher(self._moved(x), *first)

    def _numbers(self, structure: Any, like: Any) -> Vector:
        """What it has where the point or the result has real leaves. There, None stands for a type with no rule."""
        parts = [(trees.part(structure, like, path), old) for path, old in leaves(like).items()]
        return pytree.vector_of([0 * old if new is None else new for new, old in parts])

    def value(self, x: Vector) -> Vector:
        if "jvp" in self.refused:
            return self.reverse(x)[0]
        return self._numbers(self._run("jvp", x, self.point)[0], self.result)

    def forward(self, x: Vector, direction: Vector, blame: bool = False) -> Vector:
        return self._numbers(self._run("jvp", x, unflatten(self.point, direction), blame=blame)[1], self.result)

    def reverse(self, x: Vector, weights: Sequence[Vector] = (), blame: bool = False) -> list[Vector]:
        """The value, and then the gradient for each of the weights."""
        value, pullback, *_ = self._run("vjp", x, blame=blame)
        with self._again():
            gradients = [self._numbers(pullback(unflatten(self.result, w)), self.point) for w in weights]
        return [self._numbers(value, self.result), *gradients]

    def plain(self) -> Vector:
        """The value as Python computes it."""
        with self._again():
            result = self.request.call(stop_gradient(self._moved(self.x)))
            return self._numbers(result[0] if self.request.aux else result, self.result)

    def blame_recorded(self) -> str:
        """Where a NaN or an infinity begins."""

        def function(*numbers: Any) -> list[Any]:
            moved = dict(zip(self.positions, trees.replaced(self.point, dict(zip(self.leaves, numbers)))))
            result = callee(self.request.call)([moved.get(k, each) for k, each in enumerate(self.arguments)])
            return list(trees.leaves(result[0] if self.request.aux else result).values())

        named = zip(self.request.signature.parameters, self.arguments)
        given = [name for name, x in named if any(np.isnan(leaf).any() for leaf in leaves(x).values())]
        with self._again():
            found = blame.blame(function, list(self.leaves.values()), self.request.backend)
        return "\n".join([*(f"{name} holds NaN from the start" for name in given), found])

    def name(self, index: int, whole: bool = False) -> str:
        """Of the number at this index of the vector, or of its whole leaf."""
        for path, leaf in self.leaves.items():
            size, parts = int(np.prod(np.shape(leaf))), [".real", ".imag"] if np.iscomplexobj(leaf) else [""]
            if index < size * len(parts):
                name = self.request.wrt[path[0]] + _spelled(self.point[path[0]], path[1:])
                at = ", ".join(map(str, np.unravel_index(index % size, np.shape(leaf))))
                return name if whole else name + (f"[{at}]" if at else "") + parts[index // size]
            index -= size * len(parts)
        raise IndexError(index)


def _spelled(value: Any, path: trees.Path) -> str:
    """The path as Python has it, such as `.layers[0]["w"]`."""
    text = ""
    for key in path:
        is_attribute = isinstance(key, str) and not (isinstance(value, Mapping) or trees.is_labelled(value))
        text += f".{key}" if is_attribute else f"[{key!r}]"
        value = (trees.children(value) or {})[key]
    return text
