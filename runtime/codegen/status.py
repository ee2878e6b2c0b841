"""The bar that a long compilation shows, on a terminal or in a notebook. Only the holder of the compilers' lock calls.

Writing a derivative and making its machine code are tasks of their own. Each clears its bar, since the user's code may
run between them, but the second counts the time of the first towards the delay.
"""

import contextlib
import importlib.util
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

DELAY = 3.0  # seconds before a compilation counts as long
PAUSE = 0.5  # after a longer one, the next task belongs to another compilation
FORMAT = "{desc} |{bar}| {n_fmt}/{total_fmt} [{elapsed}]"


class _Task:
    def __init__(self, title: str, count: Callable[[], int], start: float) -> None:
        self.title, self.count, self.start = title, count, start
        self.stage, self.done = "", set[object]()
        self.bar: Any = None

    def show(self) -> None:
        text = f"{self.title}: {self.stage}"
        if self.bar is None:
            self.bar = _new_bar(text, len(self.done), self.count())
        self.bar.set_description_str(text, refresh=False)
        self.bar.update(min(len(self.done), self.bar.total) - self.bar.n)


_task: _Task | None = None
_last = -math.inf, -math.inf  # when the latest compilation began, and when its latest task ended


def _in_a_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


def _is_watched() -> bool:
    with contextlib.suppress(AttributeError, ValueError):  # there is no stream, or it is closed
        return _in_a_notebook() or sys.stderr.isatty()
    return False


def _new_bar(text: str, done: int, total: int) -> Any:
    has_widgets = _in_a_notebook() and importlib.util.find_spec("ipywidgets") is not None
    tqdm = importlib.import_module("tqdm.notebook" if has_widgets else "tqdm.std").tqdm  # slow to import
    threadless = type("tqdm", (tqdm,), {"monitor_interval": 0})
    return threadless(desc=text, initial=min(done, total), total=total, leave=False, miniters=0, bar_format=FORMAT)


@contextlib.contextmanager
def task(name: str, count: Callable[[], int]) -> Iterator[None]:
    """`count` gives the number of its steps, and is called only if a bar is shown. An inner task shows nothing."""
    global _task, _last
    if _task is not None or not _is_watched():
        yield
        return
    now = time.monotonic()
    _task = own = _Task(f"Compiling {name}", count, _last[0] if now - _last[1] < PAUSE else now)
    try:
        yield
    finally:
        _task, _last = None, (own.start, time.monotonic())
        if own.bar is not None:
            own.bar.close()


def stage(name: str) -> None:
    """What the task is doing from now on."""
    if _task is not None:
        _task.stage = name
        advance()


def advance(*steps: object) -> None:
    """These steps are done. With none, only the clock moves on."""
    if _task is not None:
        _task.done.update(steps)
        if _task.stage and time.monotonic() - _task.start >= DELAY:
            _task.show()


def next_stage(name: str) -> None:
    """For a task whose steps are its stages."""
    if _task is not None and _task.stage:
        _task.done.add(_task.stage)
    stage(name)
