"""Runs the members of a batch on threads, with the machine code that a single call has.

A member that raises, meets an event or needs the tests for zero is left for an ordinary call. So each member gets what
a call of its own would give.
"""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from adjoin.compiler.batches.batch import Batch
from adjoin.compiler.signature import pytree
from adjoin.compiler.signature.pytree import Path
from adjoin.compiler.signature.variant import KernelPlan, Variant
from adjoin.runtime.codegen.members import row_type, run_members
from adjoin.runtime.codegen.stored import has_threads
from adjoin.runtime.entry import MODERATE
from adjoin.runtime.tape import Tape

Array = NDArray[Any]
WORTH_A_THREAD = 2e-4  # seconds of work
SHORTEST, LONGEST = 2e-4, 0.05  # seconds for the part of a batch that a thread takes at a time
MOST_IN_A_PART = 1 << 14


class Unfit(Exception):
    """The compiled loop cannot run this batch."""


def stacks_for(plan: KernelPlan, batch: Batch, own: Sequence[Any], whole: Sequence[Any]) -> list[Array]:
    """Each parameter with the batch's leading axes. `own` has one member's leaves, and `whole` the batch's."""
    mapped, found = set(map(id, batch.stacks.values())), []
    for k, ((_, dtype), one, stack) in enumerate(zip(plan["leaves"], own, whole)):
        if id(stack) not in mapped:
            if not (stack is one or np.array_equal(stack, one)):  # as for a list of mapped numbers
                raise Unfit
            stack = np.asarray(one)[(None,) * len(batch.shape)]
        elif isinstance(one, (np.integer, np.bool_)):
            low, high = int(stack.min()), int(stack.max())
            if k in plan["held"] and low != high or not -MODERATE <= low <= high < MODERATE:
                raise Unfit
        found.append(np.require(stack, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"]))
    # An integer or a flag that is no leaf may be a constant of the code.
    others = (stack for stack in batch.stacks.values() if not any(stack is each for each in whole))
    if any(stack.ndim == len(batch.shape) and stack.dtype.kind not in "fc" for stack in others):
        raise Unfit
    return [found[k] for k in plan["taken"]]


class Loop:
    """The compiled loop for one batch. `first` has the results of its first member."""

    def __init__(self, variant: Variant, batch: Batch, stacks: Sequence[Array], first: dict[Path, Any]) -> None:
        plan, depth = variant.plan.kernel, len(batch.shape)
        assert plan is not None
        if plan["results"].keys() != set(map(repr, first)):
            raise Unfit
        self.batch, self.positions = batch, {path: plan["results"][repr(path)] for path in first}
        self.steps = np.array([_steps(stack.shape[:depth]) for stack in stacks]).T
        self.stacks = tuple(x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]) for x in stacks)
        self.copied = [stack[0].nbytes if k in plan["written"] else 0 for k, stack in zip(plan["taken"], self.stacks)]
        kernel = variant.run.__globals__[plan["name"]]
        self.sweeps: Any = getattr(kernel, "sweeps", None)
        self.is_unmasked = self.sweeps is not None and self.sweeps.unmasked
        kernel = kernel.versions[self.is_unmasked] if self.sweeps else kernel
        if not hasattr(kernel, "machine_code"):  # Numba is switched off
            raise Unfit
        self.is_taped = kernel.py_func.__code__.co_argcount > len(stacks)
        kinds = [row_type(numba.typeof(stack)) for stack in self.stacks]
        self.address, result = kernel.machine_code((*kinds, *[Tape._numba_type_] * self.is_taped))
        shapes = {self.positions[path]: np.shape(x) for path, x in first.items()}
        results = result if isinstance(result, types.BaseTuple) else [result]
        self.outputs = tuple(_output(kind, batch.count, shapes.get(k, ())) for k, kind in enumerate(results))
        self.done = np.zeros(batch.count, bool)
        self.pace = 0.0  # seconds for a member
        self._next, self._lock = 1, threading.Lock()

    def run(self) -> None:
        """All members but the first."""
        with self._running() as run:
            run(0, 0)  # which loads the loop's own code
            self._work(run, until=WORTH_A_THREAD / 4)
            work = self.pace * (self.batch.count - self._next)
            allowed = numba.get_num_threads() if has_threads() else 1
            count = min(allowed, int(work / WORTH_A_THREAD))
            helpers = [
                threading.Thread(target=self._help, args=[count, allowed], daemon=True) for _ in range(count - 1)
            ]
            try:
                with contextlib.suppress(RuntimeError):  # no thread can be started, as while the interpreter exits
                    for helper in helpers:
                        helper.start()
                self._work(run, max(count, 1))
            finally:
                self._give_up()
            for helper in helpers:
                if helper.ident is not None:
                    helper.join()

    def _help(self, threads: int, allowed: int) -> None:
        numba.set_num_threads(allowed)  # which decides how a member's own long loops round
        with self._running() as run:
            self._work(run, threads)

    @contextlib.contextmanager
    def _running(self) -> Iterator[Any]:
        """A function that runs a range of members, with what one thread needs for that."""
        spares = tuple(np.empty(size, np.uint8) for size in self.copied)

        def run(start: int, stop: int) -> None:
            rows = np.array(np.unravel_index(np.arange(start, stop), self.batch.shape)).T @ self.steps
            rows = np.ascontiguousarray(rows, np.int64)
            run_members(self.address, start, stop, rows, self.stacks, spares, self.outputs, tapes, self.done)

        with Tape.open() as tape:
            tapes = (tape,) * self.is_taped
            yield run

    def _work(self, run: Any, threads: int = 1, until: float = math.inf) -> None:
        """Takes parts until none is left, or until one has lasted so long."""
        size = 0
        while part := self._take(threads, 4 * size + 1 if until < math.inf else MOST_IN_A_PART):
            began, size = time.perf_counter(), len(part)
            try:
                run(part.start, part.stop)
            except Exception:  # an ordinary call raises it again, at the user's line
                return self._give_up()
            self.pace = (seconds := time.perf_counter() - began) / size
            if seconds > until:
                return

    def _take(self, threads: int, most: int) -> range:
        """Members may differ in length, so the parts shrink towards the end."""
        with self._lock:
            left, pace = self.batch.count - self._next, max(self.pace, 1e-9)
            seconds = min(max(pace * left / (2 * threads), SHORTEST), LONGEST)
            start, size = self._next, min(max(int(seconds / pace), 1), most, left)
            self._next += size
        return range(start, start + size)

    def _give_up(self) -> None:
        with self._lock:
            self._next = self.batch.count

    def unsettled(self) -> Iterator[int]:
        """The members that need an ordinary call. Those calls may show that the events of later ones do no harm."""
        left = ~self.done
        left[0] = False
        if self.is_unmasked:
            for stack in self.sweeps.derivatives(self.outputs):
                if np.isnan(stack.min(initial=0)):
                    left[1:] |= np.isnan(stack[1:]).reshape(len(left) - 1, -1).any(axis=1)
        counts = np.array(self.sweeps.counts(self.outputs) if self.sweeps else [], np.int64).reshape(-1, len(left)).T
        for k in np.flatnonzero(left | counts.any(axis=1)).tolist():
            if left[k] or not self.sweeps.trusts(tuple(counts[k].tolist())):
                yield k

    def results(self) -> dict[Path, Array]:
        return {path: self.outputs[position] for path, position in self.positions.items()}


def _steps(shape: Sequence[int]) -> list[int]:
    """How many rows of a stack a step along each level moves."""
    return [math.prod(shape[k + 1 :]) if extent > 1 else 0 for k, extent in enumerate(shape)]


def _output(kind: Any, count: int, shape: tuple[int, ...]) -> Array:
    is_array = isinstance(kind, types.Array)
    if (
        kind is types.none
        or (kind.ndim if is_array else 0) != len(shape)
        or is_array
        and (kind.layout, bool(shape)) != ("C", True)
    ):
        raise Unfit
    stack = np.empty((count, *shape), str(types.unliteral(kind.dtype if is_array else kind)))
    stack[0] = 0
    return stack


def whole_call(batch: Batch) -> Any:
    """The arguments, with its stack in place of each mapped array."""
    return pytree.replaced(batch.call, batch.stacks)
