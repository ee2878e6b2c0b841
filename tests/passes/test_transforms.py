"""Each derivative transform alone, from IR to IR."""

import dataclasses

import pytest
from ir_text import assert_becomes, parse

from adjoin.compiler.derive.event_counts import count_events
from adjoin.compiler.derive.tangent import tangent
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Op
from adjoin.compiler.optimise.dead import remove_dead
from adjoin.compiler.passes.stages import Stages


def forward(function):
    return remove_dead(tangent(function, [0], [0]))


def reverse(function):
    return remove_dead(Stages().gradient(function, [0], 0, []))


def counted(function):
    return count_events(function, [0], [0], [0], 1, Stages().versions)[0]


def test_a_tangent_is_carried_beside_its_value():
    assert_becomes(
        forward,
        """
        (%x: float64, %n: int64):
          %end: float64 = loop(0, %n, %x)
            (%i: int64, %u: float64):
              %next: float64 = scalar[sin](%u)
              yield %next
          yield %end
        """,
        """
        (%x.0: float64, %n.1: int64, %d_x.2: float64):
          %x.3: float64, %d_x.4: float64 = loop(0, %n.1, %x.0, %d_x.2)
            (%5: int64, %x.6: float64, %d_x.7: float64):
              %8: float64 = scalar[sin](%x.6)
              %9: float64 = scalar[cos](%x.6)
              %10: float64 = scalar[chain](%d_x.7, %9)
              yield %8, %10
          yield %x.3, %d_x.4
        """,
    )


def test_a_sum_is_reversed_with_no_tape():
    assert_becomes(
        reverse,
        """
        (%x: float64[1]):
          %n: int64 = dim[0](%x)
          %sum: float64 = loop(0, %n, 0.0)
            (%i: int64, %total: float64):
              %e: float64 = load(%x, %i)
              %s: float64 = scalar[sin](%e)
              %next: float64 = scalar[add](%total, %s)
              yield %next
          yield %sum
        """,
        """
        (%x.0: float64[1]):
          %1: int64 = dim[0](%x.0)
          rewind[0]()
          %d_x.2: float64[1] = alloc[zeroed](%1)
          loop(0, %1)
            (%3: int64):
              %4: float64 = load(%x.0, %3)
              %5: float64 = scalar[cos](%4)
              store[add](%d_x.2, %3, %5)
              yield
          yield %d_x.2
        """,
    )


def test_a_recurrence_stores_its_partials():
    assert_becomes(
        reverse,
        """
        (%x: float64, %n: int64):
          %end: float64 = loop(0, %n, %x)
            (%i: int64, %u: float64):
              %next: float64 = scalar[sin](%u)
              yield %next
          yield %end
        """,
        """
        (%x.0: float64, %n.1: int64):
          %2: int64 = scalar[max](%n.1, 0)
          %saved.3: float64[1] = alloc[tape=0](%2)
          %x.4: float64 = loop(0, %n.1, %x.0)
            (%5: int64, %x.6: float64):
              %7: float64 = scalar[sin](%x.6)
              %8: float64 = scalar[cos](%x.6)
              store(%saved.3, %5, %8)
              yield %7
          rewind[0]()
          %d_x.9: float64 = loop[reverse](0, %n.1, 1.0)
            (%10: int64, %d_x.11: float64):
              %12: float64 = load(%saved.3, %10)
              %d_x.13: float64 = scalar[chain](%d_x.11, %12)
              yield %d_x.13
          yield %d_x.9
        """,
    )


def test_a_shortcut_is_counted():
    assert_becomes(
        counted,
        """
        (%x: float64):
          %zero: bool = scalar[eq](%x, 0.0)
          %y: float64 = scalar[select](%zero, 0.0, %x)
          yield %y
        """,
        """
        (%x.0: float64):
          %1: bool = scalar[eq](%x.0, 0.0)
          %2: bool = scalar[ties](%x.0, 0.0)
          %3: int64 = scalar[cast](%2)
          %4: float64 = scalar[select](%1, 0.0, %x.0)
          yield %4, %3
        """,
    )


@dataclasses.dataclass(eq=False)
class Unknown(Op):
    pass


@pytest.mark.parametrize("transform", [forward, reverse])
def test_an_operation_with_no_rule_is_not_passed_over(transform):
    function = parse("(%x: float64):\n  yield %x")
    [x] = function.body.params
    function.body.yields = Builder.at_end_of(function.body).add(Unknown(), [x], [x.type]).results
    with pytest.raises(NotImplementedError, match="Unknown"):
        transform(function)
