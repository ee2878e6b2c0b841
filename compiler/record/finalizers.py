"""Has the methods recorded that C code may call at any time: `__array_finalize__` for a new array, and `__del__`."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import is_library_class
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.state import ACTIVE, Recording

_lock = threading.RLock()  # a destructor may run while it is held
_runs: Counter[tuple[type, str]] = Counter()


class _Switch:
    """Gives the class's own function to all but a thread that is recording."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    @unread
    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return callee(self.function.__get__(owner, cls))


@contextlib.contextmanager
def finalizers_recorded(tape: Recording) -> Iterator[None]:
    family: list[type] = [np.ndarray]
    for cls in family:
        family += type.__subclasses__(cls)
    _switch(tape, family, "__array_finalize__")
    try:
        yield
    finally:
        with _lock:
            _runs.subtract(tape.switched)
            for cls, name in [x for x in tape.switched if not _runs[x]]:
                del _runs[cls, name]
                if type(switch := vars(cls).get(name)) is _Switch:
                    type.__setattr__(cls, name, switch.function)
            tape.switched.clear()


def record_destructor(cls: type) -> None:
    """Until the run ends."""
    _switch(ACTIVE.tape, cls.__mro__, "__del__")


def _switch(tape: Recording, classes: Iterable[type], name: str) -> None:
    for cls in classes:
        if type(cls.__dict__.get(name)) in (FunctionType, _Switch) and not is_library_class(cls):
            with _lock:
                if type(member := vars(cls)[name]) is FunctionType:
                    type.__setattr__(cls, name, _Switch(member))
                _runs.update({(cls, name)} - tape.switched)
                tape.switched.add((cls, name))
