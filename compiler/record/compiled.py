"""A call as one entry of the tape, whose derivatives come from the compiler.

The real function gives the value. The compiler is given a wrapper, from a tuple of the differentiated numbers and
arrays and one of the other arguments, to a tuple of the real results. Higher derivatives wrap that wrapper in turn.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.driver.dispatch import Dispatcher
from adjoin.compiler.library.base.core import differentiate
from adjoin.compiler.library.python.flatten import reals_in
from adjoin.compiler.record import trees
from adjoin.compiler.record.operations import NUMBERS, bare, is_inexact, is_tracked, renewed
from adjoin.compiler.record.python.calls import callee, usual
from adjoin.compiler.record.registry import handles, unread
from adjoin.compiler.record.runs import record, typed
from adjoin.compiler.record.sites import site_of
from adjoin.compiler.record.state import ACTIVE, Recording, is_recording, plain
from adjoin.compiler.record.tape.entries import Entry, Part
from adjoin.compiler.record.tape.partials import defined
from adjoin.compiler.record.tape.sweeps import Sweep
from adjoin.compiler.signature.request import Request
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import is_trusted

# Uncompiled loops take about a microsecond for each element, and machine code half a second to make.
WORK_OF_A_CALL, WORK_WORTH_COMPILING = 100, 300_000
WRAPPERS = {
    "vjp": "return differentiate(inner).vjp(reals[:{0}], fixed)[1](reals[{0}:])",
    "jvp": "return differentiate(inner).jvp((reals[:{0}], fixed), reals[{0}:])[1]",
}


class Arguments:
    """Those of a call, as a wrapper takes them. `text` spells them in its terms, and `arrays` names each array."""

    def __init__(self, tape: Recording, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        self.fixes_integers = (
            is_trusted(function) or type(function) is np.ufunc
        )  # a library's are axes and options, and the user's may be counters
        self.tape, self.reals, self.fixed = tape, list[Any](), [function]
        self.arrays: dict[str, Any] = {}
        texts = [*map(self._spelled, args), *(f"{name}={self._spelled(x)}" for name, x in keywords.items())]
        self.text = ", ".join(texts)

    def _spelled(self, value: Any) -> str:
        if value is ...:
            return "..."
        if value is None or type(value) in (bool, str) or type(value) is int and self.fixes_integers:
            return repr(value)
        if type(value) is tuple or type(value) is list and not all(type(x) is int for x in value):
            items = "".join(f"{self._spelled(x)}, " for x in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{self._spelled(type(value))}({', '.join(map(self._spelled, value))})"
        value = bare(value)
        name, group = (
            ("reals", self.reals) if is_inexact(value) and is_tracked(self.tape, value) else ("fixed", self.fixed)
        )
        group.append(value)
        text = f"{name}[{len(group) - 1}]"
        if type(value) is np.ndarray:
            self.arrays[text] = value
        return text

    def is_plain(self) -> bool:
        """Whether no argument holds others out of sight."""
        return all(
            type(x) in NUMBERS or x is None or isinstance(x, (str, np.dtype, type, np.ufunc, tuple, list, slice))
            or type(x) is np.ndarray and x.dtype.kind in "biufc"
            for x in self.fixed[1:]
        )  # fmt: skip


class Routine:
    """A wrapper, and the code that has been compiled for it. One of a derivative has its `parent`'s for `inner`."""

    def __init__(self, name: str, body: str, parent: "Routine | None" = None, mode: str = "", count: int = 0) -> None:
        self.parent, self.mode, self.count, self.work = parent, mode, count, 0
        name = name if name.isidentifier() else "function"
        self.name = f"{name}_{hashlib.sha256(body.encode()).hexdigest()[:8]}"
        namespace = {"reals_in": reals_in, "differentiate": differentiate, "inner": parent and parent.wrapper}
        self.wrapper: Any = defined(f"def {self.name}(reals, fixed):\n    {body}\n", self.name, namespace)
        self._dispatchers: dict[tuple[str, str], Dispatcher] = {}

    def dispatcher(self, mode: str, backend: str, kind: type[Dispatcher] = Dispatcher) -> Dispatcher:
        if (mode, backend) not in self._dispatchers:
            request = Request(
                self.wrapper, self.name, inspect.signature(self.wrapper), mode, ("reals",), True, False, backend
            )
            self._dispatchers[mode, backend] = kind(request)
        return self._dispatchers[mode, backend]

    def backend(self, wanted: str, values: Sequence[Any]) -> str:
        self.work += WORK_OF_A_CALL + 10 * sum(x.size for x in values if type(x) is np.ndarray)
        return "python" if wanted == "python" or self.work < WORK_WORTH_COMPILING else "auto"

    def derived(self, mode: str, count: int) -> "Routine":
        return routine_for(self.name, WRAPPERS[mode].format(count), self, mode, count)

    def read(self, reals: Sequence[Any], fixed: Sequence[Any]) -> Sequence[Any]:
        """The wrapper's results, by recording."""
        if self.parent is None:
            return callee(self.wrapper)(tuple(reals), fixed)  # type: ignore[no-any-return]
        return _by_reading(self.parent, self.mode, reals[: self.count], fixed, reals[self.count :])


routine_for = functools.cache(Routine)


def _by_reading(
    routine: Routine, mode: str, reals: Sequence[Any], fixed: Sequence[Any], seeds: Sequence[Any]
) -> list[Any]:
    run = record(lambda *points: routine.read(points, fixed), reals)
    found, likes = (run.pullback(seeds), reals) if mode == "vjp" else (run.pushforward(seeds), run.values)
    return [callee(typed)(x, like) for x, like in zip(found, likes)]


class Reader:
    """Stands for a function that the compiler has refused."""

    def __init__(self, implementation: Any) -> None:
        self.implementation = implementation

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return usual(self.implementation)(*args, **keywords)


handles(Reader.__call__)(Reader.__call__)


class Call(Entry):
    """`reader` records the function, should the compiler refuse it. `pullback` is there if its run has been made."""

    __slots__ = ("routine", "reals", "fixed", "outputs", "backend", "stack", "reader", "pullback", "is_current")

    def __init__(self, tape: Recording, routine: Routine, reals: list[Any], fixed: list[Any], reader: Any) -> None:
        self.inputs = [tape.node(x) for x in reals]
        self.routine, self.reals, self.fixed, self.reader = routine, tape.keep(reals), tape.keep(fixed), reader
        self.backend, self.stack = tape.backend, tape.stack()
        self.outputs: list[Any] = []
        self.pullback: Any = None
        self.is_current: Callable[[], bool] = lambda: True  # whether what the function captures is as it was

    def bind(self, tape: Recording, outputs: list[Any], skipped: Sequence[bool] = ()) -> None:
        """The results are new numbers and arrays, or arrays that the call has written to."""
        node = tape.append(self)
        for position, output in enumerate(outputs):
            if not (skipped and skipped[position]):
                tape.define(output, Part(node, position))
        self.outputs = tape.keep([bare(x) for x in outputs])

    def forward(self, sweep: Sweep) -> Any:
        tangents = [typed(sweep.get(node), x) for node, x in zip(self.inputs, self.reals)]
        return dict(enumerate(self.derivative("jvp", tangents)))

    def reverse(self, cotangent: Any, sweep: Sweep) -> None:
        seeds = [typed(cotangent.get(k), y) for k, y in enumerate(self.outputs)]
        for node, gradient in zip(self.inputs, self.derivative("vjp", seeds)):
            if node is not None:
                sweep.add(node, gradient)

    def change(self, sweep: Sweep) -> Any:
        """By the real function, so that nothing is compiled for what only decides a branch."""
        if self.routine.parent is not None:
            return self.forward(sweep)
        changes = map(sweep.get, self.inputs)
        moved = [renewed(x) if d is None else typed(x + d, x) for x, d in zip(self.reals, changes)]
        try:
            found = self.routine.wrapper(moved, [renewed(x) if type(x) is np.ndarray else x for x in self.fixed])
            return {k: new - old for k, (new, old) in enumerate(zip(found, self.outputs, strict=True))}
        except Exception:  # it may refuse a point in any way that it likes
            return {k: np.full(np.shape(old), np.nan) for k, old in enumerate(self.outputs)}

    @unread
    def derivative(self, mode: str, seeds: list[Any]) -> Sequence[Any]:
        found = plain(self._derivative, mode, seeds)
        if is_recording():
            tape, routine = ACTIVE.tape, self.routine.derived(mode, len(self.reals))
            found = [renewed(x) for x in found]
            call = Call(tape, routine, [*self.reals, *seeds], list(self.fixed), self.reader)
            call.stack, call.is_current = self.stack, self.is_current
            routine.work = max(routine.work, self.routine.work)
            call.bind(tape, found)
        return found  # type: ignore[no-any-return]

    def _derivative(self, mode: str, seeds: list[Any]) -> Sequence[Any]:
        if mode == "vjp" and self.pullback is not None:
            return self.pullback(tuple(seeds))  # type: ignore[no-any-return]
        if not self.is_current():
            reason = "a variable that this function captures was changed after it had been called"
            raise refusal(site_of(self.stack), reason, "Pass that variable as an argument.")
        try:
            return self._compiled(mode, tuple(seeds))
        except AdjoinError as error:
            first = str(error)
        if self.reader is not None:
            try:
                return _by_reading(self.routine, mode, self.reals, [self.reader, *self.fixed[1:]], seeds)
            except AdjoinError as error:
                first = f"{first.splitlines()[0]}\n{error}"
        reason, _, rest = first.partition(": ")[2].partition("\n")
        raise refusal(site_of(self.stack), reason, rest.splitlines()[-1] if rest else "")

    def _compiled(self, mode: str, seeds: tuple[Any, ...]) -> Sequence[Any]:
        arguments = tuple(self.reals), tuple(self.fixed)
        dispatcher = self.routine.dispatcher(mode, self.routine.backend(self.backend, [*self.reals, *self.outputs]))
        values, found = dispatcher(arguments, seeds) if mode == "jvp" else dispatcher(arguments)
        if not agree(values, self.outputs, self.reals):
            raise AdjoinError(": adjoin's version of this function gives another value than the real one")
        return found if mode == "jvp" else found(seeds)  # type: ignore[no-any-return]


def agree(values: Sequence[Any], expected: Sequence[Any], inputs: Sequence[Any]) -> bool:
    """Loosely, since the problem may be ill-conditioned. It is for another choice of sign, or another meaning."""
    if len(values) != len(expected) or any(np.shape(a) != np.shape(b) for a, b in zip(values, expected)):
        return False
    for a, b in zip(values, expected):
        if not np.asarray(a == b).all():
            size, noise = (np.max(abs(x), initial=0, where=np.isfinite(x)) for x in (b, inputs[0]))
            if not np.allclose(a, b, 0, 1e-4 * size + 1e-10 * noise, equal_nan=True):
                return False
    return True


def with_new_numbers(result: Any) -> tuple[Any, list[Any]]:
    """The result and its real leaves. A number that a function returns may be a constant that others use."""
    leaves = trees.leaves(result)
    new = {path: renewed(x) for path, x in leaves.items() if not isinstance(x, np.ndarray)}
    return trees.replaced(result, new), list((leaves | new).values())


@unread
def compiled(function: Any, args: Sequence[Any], keywords: dict[str, Any], method: str = "", reader: Any = None) -> Any:
    """A call of a library's pure function, or of its method. Nothing is compiled until a sweep needs it."""
    tape = ACTIVE.tape
    real = getattr(function, method) if method else function
    arguments = Arguments(tape, function, args, keywords)
    if not arguments.reals:
        return real(*args, **keywords)
    body = f"return reals_in(fixed[0]{method and '.'}{method}({arguments.text}))"
    call = Call(tape, routine_for(getattr(function, "__name__", ""), body), arguments.reals, arguments.fixed, reader)
    result, outputs = with_new_numbers(plain(real, *args, **keywords))
    roots = [tape.root(x) for x in arguments.arrays.values()]
    call.bind(tape, outputs, [isinstance(y, np.ndarray) and any(tape.root(y) is x for x in roots) for y in outputs])
    tape.compiled[function] += 1
    return result
