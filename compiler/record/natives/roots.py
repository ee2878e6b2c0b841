"""`adjoin.custom_root`."""

from typing import Any

import numpy as np

from adjoin.compiler.library.linalg.regularity import UNEQUAL
from adjoin.compiler.library.python.flatten import joined, split
from adjoin.compiler.record import implicit, trees
from adjoin.compiler.record.callbacks import Solve
from adjoin.compiler.record.registry import stands_in
from adjoin.compiler.record.runs import typed
from adjoin.compiler.record.state import plain
from adjoin.compiler.signature.pytree import as_real
from adjoin.runtime.structures import custom_root


@stands_in(custom_root)
def _custom_root(residual: Any, guess: Any, solve: Any) -> Any:
    solver = Solve("custom_root", [residual, guess, solve])
    found = plain(as_real, solver.run(solve, residual, guess))
    leaves = trees.leaves(found)
    likes = tuple(leaves.values())

    def unflatten(x: Any) -> Any:
        return trees.replaced(found, dict(zip(leaves, map(typed, split(x, likes), likes))))

    def f(x: Any) -> Any:
        value = residual(unflatten(x))
        value = joined(tuple([np.asarray(each) for each in trees.all_leaves(value).values() if _is_numeric(each)]))
        if len(value) != len(x):
            raise ValueError(UNEQUAL)
        return value

    x = plain(joined, likes)
    if len(x) and (solver.is_reached or solver.returns_tracked(f, x)):
        x = solver.replay(implicit.root, solver, f, x)
        if solver.leaves_state:  # programs read what the last call has left
            f(x)
    return unflatten(x)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (int, float, complex, np.number, np.ndarray))
