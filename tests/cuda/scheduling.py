"""Runs the threads of a block one at a time, with the meaning that PTX gives to its barriers, shuffles and votes."""

from typing import NamedTuple

import greenlet

WARP, UNDEFINED = 32, -1  # all bits set are a NaN in either precision


class Wait(NamedTuple):
    """Why a thread has stopped. One with no `mask` waits for its whole block."""

    kind: str
    mask: int | None = None
    value: int = 0


def wait(*why):
    """Gives the value of each thread that took part, by its lane or its place in the block."""
    return greenlet.getcurrent().parent.switch(Wait(*why))


def shuffle(lane, mask, mode, value, operand):
    operand %= WARP
    source = (operand, lane - operand, lane + operand, lane ^ operand)[mode]
    return wait(f"shuffle {mode}", mask, value).get(source if 0 <= source < WARP else lane, UNDEFINED)


def vote(mask, mode, predicate):
    votes = wait(f"vote {mode}", mask, predicate)
    ballot = sum(vote << lane for lane, vote in votes.items())
    return (all(votes.values()), any(votes.values()), len(set(votes.values())) == 1, ballot)[mode]


def active_lanes():
    return sum(1 << lane for lane in wait("active", 0))


def _party(rank, waiting):
    """The threads that this one may go on with, or None. Those that have ended are not waited for."""
    own, first = waiting[rank], rank - rank % WARP
    if own.mask is None:
        party = list(waiting)
    else:
        lanes = [k for k in range(first, first + WARP) if k in waiting]
        party = [k for k in lanes if own.mask >> k % WARP & 1 or own.kind == waiting[k].kind == "active"]
    return party if all(waiting[k][:2] == own[:2] for k in party) else None


def run_block(ranks, enter, body):
    """`enter(rank)` is called whenever a thread is about to run. `ranks` has the order in which they do."""
    threads, ready, waiting = {k: greenlet.greenlet(lambda _: body()) for k in ranks}, dict.fromkeys(ranks), {}
    while ready:
        for rank in (k for k in ranks if k in ready):
            enter(rank)
            if (why := threads[rank].switch(ready[rank])) is not None:
                waiting[rank] = why
        ready = {}
        for rank in waiting:
            if rank not in ready and (party := _party(rank, waiting)):
                values = {k if waiting[k].mask is None else k % WARP: waiting[k].value for k in party}
                ready.update(dict.fromkeys(party, values))
        waiting = {rank: why for rank, why in waiting.items() if rank not in ready}
    if waiting:
        raise RuntimeError(f"the threads wait for each other for ever: {set(why[:2] for why in waiting.values())}")
