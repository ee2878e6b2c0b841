"""The passes for products, from IR to IR."""

from ir_text import assert_becomes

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
