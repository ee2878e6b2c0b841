"""All that is known during one recording, and which one each thread is in."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from adjoin.compiler.record.heat import Sampler, name_of
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.sites import Stack
from adjoin.compiler.record.tape.edges import Edges
from adjoin.compiler.record.tape.memory import Tape


class Recording(Tape):
    """Its caches last for one run, so a function or a class that has changed since the last is seen anew."""

    def __init__(self, outermost: FrameType | None = None, backend: str = "auto", reverses: bool = True) -> None:
        super().__init__(outermost)
        self.backend, self.reverses = backend, reverses
        self.edges = Edges()
        self.inputs: dict[int, Any] = {}  # the value of each node that a derivative is taken in
        self.running: list[list[int]] = []  # the inputs of each derivative that is being taken, outermost first
        self.inner: list[range] = []  # the stretches of the derivatives that the function takes itself
        # By id, each callable and what is called in its place; by class and name, how an attribute is reached.
        self.callees: dict[int, tuple[Any, Any]] = {}
        self.getters: dict[type, dict[str, Any]] = {}
        self.setters: dict[tuple[type, str], Any] = {}
        self.methods: dict[tuple[type, str], Any] = {}
        self.busy: set[int] = set()  # the ids of objects that have been seen to reach differentiated data
        self.switched: set[tuple[type, str]] = set()  # the classes' finalizers that are recorded for now
        self.numba_depth = 0  # of Numba's functions that are being read
        # Where differentiated data has gone without the tape.
        self.digits: set[str] = set()
        self.has_bytes = False
        self.has_leaked = False  # to a file or another process, from which any text may come
        self.holders: dict[int, Any] = {}  # native objects that were given some
        self.fed: set[str] = set()  # native packages that were given some, and returned nothing
        self.exposed: list[Any] = []  # arrays whose address has been taken
        # For running again.
        self.is_rerun = False
        self.effect: Stack | None = None  # the first that could not be undone
        self.generators: dict[int, Callable[[], object]] = {}  # each puts one back as it was before its first draw
        self.drawn_from: dict[int, Any] = {}
        # For `explain`, and to find what is worth compiling.
        self.compiled: Counter[Any] = Counter()
        self.uncompiled: dict[Any, str] = {}
        self.recorded: dict[CodeType, None] = {}
        self.outermost_code: CodeType | None = None  # which is always recorded
        self._sampler = Sampler()

    def sample(self) -> None:
        if len(self.entries) > 1 and (hot := self._sampler.sample(self.outermost)):
            for key, (function, _) in list(self.callees.items()):
                if type(function) is FunctionType and name_of(function.__code__) in hot:
                    del self.callees[key]

    def close(self) -> None:
        super().close()
        self._sampler = Sampler()
        self.getters, self.setters, self.methods, self.holders, self.exposed = {}, {}, {}, {}, []


IDLE = Recording()  # for rewritten code that outlives its run, as a generator may. Nothing is ever put on it


class _Active(threading.local):
    tape = IDLE


ACTIVE = _Active()


@unread
def is_recording() -> bool:
    """Whether this thread is inside a recorded call."""
    return ACTIVE.tape is not IDLE


@contextlib.contextmanager
def active(tape: Recording) -> Iterator[None]:
    before, ACTIVE.tape = ACTIVE.tape, tape
    try:
        yield
    finally:
        ACTIVE.tape = before


@unread
def plain(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function with no recording. What it computes is a constant; it must write to nothing that is tracked."""
    before, ACTIVE.tape = ACTIVE.tape, IDLE
    try:
        return function(*args, **keywords)
    finally:
        ACTIVE.tape = before
