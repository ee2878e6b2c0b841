"""Lends a call's arguments to a recorded function, which may change them, and leaves the caller's as they were.

An array is copied, since other threads may be reading it. All else is lent as it is, and put back afterwards.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin.compiler.record.operations import assign, bare, is_inexact, is_writable
from adjoin.compiler.record.snapshots import Snapshot
from adjoin.compiler.record.state import Recording

LARGE = 1 << 15  # elements, beyond which a copy may take longer than the function does


def own_copy(tape: Recording, value: Any) -> Any:
    return tape.copied(value, value.copy(order="K")) if _needs_copy(value) else value


def _needs_copy(value: Any) -> bool:
    return type(value) is np.ndarray and is_writable(value) and value.dtype.kind not in "OV"


class Loan:
    """`own` has the arguments that are the function's own already, by position.

    `unwritten` says for each position of a large array whether all calls so far have left it alone. Then it is not
    copied until it is about to be written to after all.
    """

    def __init__(
        self, tape: Recording, function: Any, arguments: Sequence[Any], own: dict[int, Any], unwritten: dict[int, bool]
    ) -> None:
        self.tape, self.originals, self.unwritten = tape, arguments, unwritten
        self.given, self._guarded, self._on_trial = list(arguments), dict[int, list[Any]](), list[int]()
        others = [function]
        for k, x in enumerate(arguments):
            if k in own:
                self.given[k] = own[k]
                others += [] if is_inexact(x) else [x]  # only what leads to its real numbers was copied
            elif not _needs_copy(x):
                others.append(x)
            elif x.size > LARGE and unwritten.get(k):
                self._guarded[k] = tape.keep([x])
            else:
                self.given[k] = own_copy(tape, x)
                self._on_trial += [k] if x.size > LARGE and k not in unwritten else []
        self.snapshot = Snapshot(others, captured=False)

    def is_shared(self) -> bool:
        """Whether a result may be a part of what is put back."""
        return bool(self.snapshot or self._guarded)

    def end(self) -> None:
        self.snapshot.restore()
        for k in self._on_trial:
            self.unwritten[k] = _is_same(self.given[k], self.originals[k])
        for k, (kept,) in self._guarded.items():
            if kept is not self.originals[k]:
                self.unwritten[k] = False
                if not _is_same(kept, self.originals[k]):
                    assign(self.tape, self.originals[k], ..., kept)

    def writes_overlap(self, copies: Sequence[tuple[Any, Any]]) -> bool:
        """Arrays that overlap were given separate copies, which is right only if neither is written to.

        `copies` has those in `own`, each after its original.
        """
        pairs = {id(new): (old, new) for old, new in (*copies, *zip(self.originals, self.given))}
        arrays = [(bare(old), bare(new)) for old, new in pairs.values() if isinstance(old, np.ndarray)]
        for k, (old, new) in enumerate(arrays):
            for other, its_copy in arrays[:k]:
                if old is other or old.base is not None or other.base is not None:
                    if np.may_share_memory(old, other) and np.shares_memory(old, other):
                        if not (_is_same(old, new) and _is_same(other, its_copy)):
                            return True
        return False


def _is_same(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.tobytes() == b.tobytes())
