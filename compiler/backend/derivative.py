"""What the back end is given: a derivative's IR, and how that relates to the Python objects of a call."""

from dataclasses import dataclass
from typing import NamedTuple

from adjoin.compiler.base.errors import Site
from adjoin.compiler.derive.event_counts import Watch
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.signature.interface import Interface


@dataclass
class Derivative:
    """Each function takes the interface's leaves. A Jacobian may have both, to choose between when it runs.

    `forward` then takes tangents of the `active` leaves. It returns the `kept` results, and then derivatives of the
    `outputs`, or for second derivatives those of the gradient. `reverse` returns the `kept` results, and then gradients
    for the `active` leaves, at once or from its Pullback.
    """

    interface: Interface
    primal: Function
    lines: list[Site]  # of the source, as they were traced
    active: list[int]
    outputs: list[int]
    kept: list[int]
    repeatable: bool  # whether the function may run more than once without anyone noticing
    blames: bool = False  # whether it raises for a NaN
    few_products: bool = False  # whether it is quickest to run with the tests for zero from the start
    watch: Watch | None = None  # with one, further results follow the `kept` ones
    forward: Function | None = None
    reverse: Function | None = None
    pattern: Function | None = None  # for sparsity="auto", as `derive.sparsity.dependences` makes it


class Kernel(NamedTuple):
    """An emitted function of the sweeps, and the positions of the leaves that it takes."""

    name: str
    function: Function
    leaves: list[int]
