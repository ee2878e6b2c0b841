"""NumPy calls a subclass's `__array_finalize__` from C, whenever it makes a view or a copy. This has it recorded."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import is_library_class
from adjoin.compiler.record.registry import unread

NAME = "__array_finalize__"
_lock = threading.Lock()
_runs: Counter[type] = Counter()


class _Switch:
    """Gives the class's own function to all but a thread that is recording."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    @unread
    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return callee(self.function.__get__(owner, cls))


@contextlib.contextmanager
def finalizers_recorded() -> Iterator[None]:
    family: list[type] = [np.ndarray]
    for cls in family:
        family += type.__subclasses__(cls)
    with _lock:
        classes = {x for x in family if type(vars(x).get(NAME)) in (FunctionType, _Switch) and not is_library_class(x)}
        for cls in classes - _runs.keys():
            type.__setattr__(cls, NAME, _Switch(vars(cls)[NAME]))
        _runs.update(classes)
    try:
        yield
    finally:
        with _lock:
            _runs.subtract(classes)
            for cls in [x for x in classes if not _runs[x]]:
                del _runs[cls]
                if type(switch := vars(cls).get(NAME)) is _Switch:
                    type.__setattr__(cls, NAME, switch.function)
