"""Each optimisation alone, from IR to IR."""

import functools

from ir_text import assert_becomes

from adjoin.compiler.passes.order import PASSES


def passes(*names):
    return lambda function: functools.reduce(lambda found, name: PASSES[name].run(found), names, function)


def test_what_nothing_reads_is_dropped_but_a_check_stays():
    assert_becomes(
        passes("dead"),
        """
        (%x: float64[1]):
          %n: int64 = dim[0](%x)
          %unused: float64[1] = alloc(%n)
          loop(0, %n)
            (%i: int64):
              store(%unused, %i, 1.0)
              yield
          %empty: bool = scalar[eq](%n, 0)
          check[IndexError, no elements](%empty)
          yield 2.0
        """,
        """
        (%x.0: float64[1]):
          %1: int64 = dim[0](%x.0)
          %2: bool = scalar[eq](%1, 0)
          check[IndexError, no elements](%2)
          yield 2.0
        """,
    )


def test_a_map_is_computed_where_it_is_read():
    assert_becomes(
        passes("fuse", "dead"),
        """
        (%x: float64[1]):
          %n: int64 = dim[0](%x)
          %sines: float64[1] = map(%n)
            (%i: int64):
              %e: float64 = load(%x, %i)
              %s: float64 = scalar[sin](%e)
              yield %s
          %squares: float64[1] = map(%n)
            (%j: int64):
              %f: float64 = load(%sines, %j)
              %q: float64 = scalar[mul](%f, %f)
              yield %q
          yield %squares
        """,
        """
        (%x.0: float64[1]):
          %1: int64 = dim[0](%x.0)
          %2: float64[1] = map(%1)
            (%3: int64):
              %4: float64 = load(%x.0, %3)
              %5: float64 = scalar[sin](%4)
              %6: float64 = scalar[mul](%5, %5)
              yield %6
          yield %2
        """,
    )


def test_a_map_becomes_a_loop():
    assert_becomes(
        passes("lower"),
        """
        (%n: int64):
          %halves: float64[1] = map(%n)
            (%i: int64):
              yield 0.5
          yield %halves
        """,
        """
        (%n.0: int64):
          %1: float64[1] = alloc(%n.0)
          loop[parallel](0, %n.0)
            (%2: int64):
              store(%1, %2, 0.5)
              yield
          yield %1
        """,
    )


def test_a_small_array_becomes_scalars():
    assert_becomes(
        passes("unroll", "dead", "scalarise", "dead"),
        """
        (%x: float64):
          %pair: float64[1] = alloc(2)
          loop(0, 2)
            (%i: int64):
              store(%pair, %i, %x)
              yield
          %a: float64 = load(%pair, 0)
          %b: float64 = load(%pair, 1)
          %p: float64 = scalar[mul](%a, %b)
          yield %p
        """,
        """
        (%x.0: float64):
          %1: float64 = scalar[mul](%x.0, %x.0)
          yield %1
        """,
    )


def test_a_counter_becomes_a_function_of_the_index():
    assert_becomes(
        passes("induction", "dead"),
        """
        (%x: float64[1]):
          %n: int64 = dim[0](%x)
          %count: int64 = loop(0, %n, 0)
            (%i: int64, %k: int64):
              store(%x, %k, 1.0)
              %next: int64 = linear[(1,), 1](%k)
              yield %next
          yield %x, %count
        """,
        """
        (%x.0: float64[1]):
          %1: int64 = dim[0](%x.0)
          loop(0, %1)
            (%2: int64):
              store(%x.0, %2, 1.0)
              yield
          yield %x.0, %1
        """,
    )


def test_an_invariant_leaves_its_loop():
    assert_becomes(
        passes("hoist", "dead"),
        """
        (%x: float64[1], %a: float64):
          %n: int64 = dim[0](%x)
          loop(0, %n)
            (%i: int64):
              %e: float64 = scalar[exp](%a)
              store(%x, %i, %e)
              yield
          yield %x
        """,
        """
        (%x.0: float64[1], %a.1: float64):
          %2: int64 = dim[0](%x.0)
          %3: float64 = scalar[exp](%a.1)
          loop(0, %2)
            (%4: int64):
              store(%x.0, %4, %3)
              yield
          yield %x.0
        """,
    )


def test_a_half_power_becomes_a_root():
    assert_becomes(
        passes("half_powers", "dead"),
        """
        (%x: float64):
          %y: float64 = scalar[pow](%x, -1.5)
          yield %y
        """,
        """
        (%x.0: float64):
          %1: float64 = scalar[sqrt](%x.0)
          %2: float64 = scalar[mul](%1, %x.0)
          %3: float64 = scalar[abs](%2)
          %4: float64 = scalar[div](1.0, %3)
          yield %4
        """,
    )


def test_a_marker_is_dropped():
    assert_becomes(
        passes("markers", "dead"),
        """
        (%x: float64):
          %y: float64 = scalar[stop](%x)
          yield %y
        """,
        """
        (%x.0: float64):
          yield %x.0
        """,
    )
