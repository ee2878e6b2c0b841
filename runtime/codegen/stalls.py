"""Notices when threads are slower than one would be, as they are while other processes keep the cores busy.

A thread that has no core holds up its loop for a whole time slice, and the others spin. Shares then run one after
another for a while. They are the same shares, so no result changes.
"""

import time
from collections.abc import Callable

SHORTEST, LONGEST = 1e-3, 5e-2  # seconds of a delay that a time slice explains
USUAL_PACE = 2e-10  # seconds for one operation, of a loop that has not yet run on one thread
PATIENCE = 20  # the threads rest for so many times the delay


class Stalls:
    def __init__(self) -> None:
        self._paces: dict[int, float] = {}  # by loop, on one thread
        self._resting_until = 0.0

    def run(self, shares: Callable[[bool], None], loop: int, work: float) -> None:
        """`shares` is told whether to run them at once."""
        start, alone = time.perf_counter(), self._paces.get(loop, USUAL_PACE) * work
        at_once = start >= self._resting_until or alone > LONGEST
        shares(at_once)
        end = time.perf_counter()
        if not at_once:
            self._paces[loop] = (end - start) / work
        elif SHORTEST < (delay := end - start - alone) < LONGEST:
            self._resting_until = end + PATIENCE * delay
