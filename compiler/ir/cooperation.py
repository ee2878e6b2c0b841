"""The operations by which the threads of a hand-written kernel cooperate.

They are found only in the code of one thread, between its trace and `parallel.launches`, so no other pass meets them.
"""

from dataclasses import dataclass

from adjoin.compiler.ir.nodes import Barrier, Op, Value, constant

WARP_SIZE, MOST_THREADS = 32, 1024
ALL_LANES = constant(2**WARP_SIZE - 1)


@dataclass(eq=False)
class Rendezvous(Barrier):
    """A barrier for just the threads that come to it, so it may be in a loop that they run unequally often."""


@dataclass(eq=False)
class Warp(Rendezvous):
    """What the lanes of a warp do together. The first argument is the mask of those that take part.

    "sync" only waits. "shuffle" takes a number and a lane, and gives that lane's number. "ballot" takes a condition,
    and gives the mask of the lanes in which it holds. "active" gives that of those that are here, and waits for none.
    """

    name: str


@dataclass(eq=False)
class Count(Barrier):
    """Gives the number of the block's threads in which its argument is true."""


@dataclass(eq=False)
class Atomic(Op):
    """Changes an element in one step, and gives what it held. Arguments: as for a Store.

    `name` is "add", "max", "min" or "exch".
    """

    name: str

    @property
    def array(self) -> Value:
        return self.args[0]

    @property
    def indices(self) -> list[Value]:
        return self.args[1:-1]

    @property
    def value(self) -> Value:
        return self.args[-1]


@dataclass(eq=False)
class InTurn(Op):
    """The threads that share the array which is its argument must run this code one after another."""
