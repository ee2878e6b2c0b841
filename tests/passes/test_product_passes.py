"""The passes for products, from IR to IR."""

from ir_text import assert_becomes, parse

from adjoin.compiler.ir.nodes import Load, Loop
from adjoin.compiler.ir.verify import verify
from adjoin.compiler.passes.order import PASSES


def test_a_triangle_of_dot_products_is_one_call():
    assert_becomes(
        PASSES["products"].run,
        """
        (%a: float64[2]):
          %n: int64 = dim[0](%a)
          %m: int64 = dim[1](%a)
          %c: float64[2] = alloc[zeroed](%n, %n)
          loop(0, %n)
            (%i: int64):
              loop(0, %i)
                (%j: int64):
                  %sum: float64 = loop(0, %m, 0.0)
                    (%k: int64, %total: float64):
                      %x: float64 = load(%a, %i, %k)
                      %y: float64 = load(%a, %j, %k)
                      %term: float64 = scalar[mul](%x, %y)
                      %next: float64 = scalar[add](%total, %term)
                      yield %next
                  store(%c, %i, %j, %sum)
                  yield
              yield
          yield %c
        """,
        """
        (%a: float64[2]):
          %n: int64 = dim[0](%a)
          %m: int64 = dim[1](%a)
          %c: float64[2] = alloc[zeroed](%n, %n)
          %fewer: int64 = linear[(1,), -1](%n)
          %size: int64 = scalar[max](%fewer, 0)
          %left: float64[2] = view[((1, 0), (0, 1))](%a, 1, 0, %size, %m)
          %right: float64[2, strided] = view[((0, 1), (1, 0))](%a, 0, 0, %m, %size)
          %product: float64[2] = alloc(%size, %size)
          call[triangular_matmul, outputs=1](%left, %right, 1, -1, 0, 0, %product)
          loop(0, %n)
            (%i: int64):
              loop(0, %i)
                (%j: int64):
                  %row: int64 = linear[(1,), -1](%i)
                  %sum: float64 = load(%product, %row, %j)
                  store(%c, %i, %j, %sum)
                  yield
              yield
          yield %c
        """,
    )


DOT_AND_SUM = """
    (%a: float64[2], %x: float64[1], %t: float64[1], %y: float64[1]):
      %m: int64 = dim[0](%a)
      %n: int64 = dim[1](%a)
      %x_n: int64 = dim[0](%x)
      %t_n: int64 = dim[0](%t)
      %y_n: int64 = dim[0](%y)
      loop(0, %m)
        (%i: int64):
          %dot: float64 = loop(0, %n, 0.0)
            (%j: int64, %total: float64):
              %e: float64 = load(%a, %i, %j)
              %f: float64 = load(%x, %j)
              %term: float64 = scalar[mul](%e, %f)
              %next: float64 = scalar[add](%total, %term)
              yield %next
          store(%t, %i, %dot)
          yield
      loop(0, %m)
        (%k: int64):
          %factor: float64 = load(%t, ROW)
          loop(0, %n)
            (%l: int64):
              %g: float64 = load(%a, %k, %l)
              %part: float64 = scalar[mul](%factor, %g)
              store[add](%y, %l, %part)
              yield
          yield
      yield %y
"""


def test_two_passes_over_a_matrix_are_one():
    assert_becomes(
        PASSES["same_matrix"].run,
        DOT_AND_SUM.replace("ROW", "%k"),
        """
        (%a: float64[2], %x: float64[1], %t: float64[1], %y: float64[1]):
          %m: int64 = dim[0](%a)
          %n: int64 = dim[1](%a)
          %x_n: int64 = dim[0](%x)
          %t_n: int64 = dim[0](%t)
          %y_n: int64 = dim[0](%y)
          loop(0, %m)
            (%i: int64):
              %dot: float64 = loop(0, %n, 0.0)
                (%j: int64, %total: float64):
                  %e: float64 = load(%a, %i, %j)
                  %f: float64 = load(%x, %j)
                  %term: float64 = scalar[mul](%e, %f)
                  %next: float64 = scalar[add](%total, %term)
                  yield %next
              loop(0, %n)
                (%l: int64):
                  %g: float64 = load(%a, %i, %l)
                  %part: float64 = scalar[mul](%dot, %g)
                  store[add](%y, %l, %part)
                  yield
              yield
          yield %y
        """,
    )


def test_a_pass_that_needs_another_row_stays_apart():
    apart = DOT_AND_SUM.replace("ROW", "0")
    assert_becomes(PASSES["same_matrix"].run, apart, apart)


def test_four_rows_share_the_loads_of_a_vector():
    blocked = PASSES["row_blocks"].run(parse(DOT_AND_SUM.replace("ROW", "%k")))
    verify(blocked)
    inner = [op for op in blocked.body.walk() if isinstance(op, Loop) and op.block.depth]
    loads = [[op.array.name for op in loop.body.ops if isinstance(op, Load)] for loop in inner]
    assert loads == [[*"aaaax"], [*"ax"], [*"aaaa"], ["a"]]


def test_a_matrix_is_turned_for_loops_along_its_columns():
    nest = """
        (%m: int64, %n: int64):
          %q: float64[2] = alloc[zeroed](SHAPE)
          loop(0, %m)
            (%step: int64):
              loop(0, %n)
                (%j: int64):
                  loop(0, %m)
                    (%i: int64):
                      store[add](%q, INDEX, 1.0)
                      yield
                  yield
              yield
          %corner: float64 = load(%q, 0, 0)
          yield %corner
    """
    by_rows = nest.replace("SHAPE", "%n, %m").replace("INDEX", "%j, %i")
    for before in (nest.replace("SHAPE", "%m, %n").replace("INDEX", "%i, %j"), by_rows):
        assert_becomes(lambda function: PASSES["dead"].run(PASSES["columns"].run(function)), before, by_rows)
