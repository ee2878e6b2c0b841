"""Takes back what a call does to Python's objects and to random generators."""

from collections.abc import Callable, Sequence
from typing import Any

from adjoin.compiler.driver.dispatch import Dispatcher
from adjoin.compiler.record.snapshots import KEEPERS, Snapshot
from adjoin.compiler.route.reach import Reach

KEEPERS[Dispatcher] = lambda _: lambda: None  # what has been compiled stays


def restorer(function: Any, arguments: Sequence[Any]) -> Callable[[], None]:
    """What puts back, as it is now, all that a call could reach: also through methods and libraries' modules."""
    roots = [function, *arguments]
    return Snapshot([*roots, *Reach(roots).things.values()]).restore
