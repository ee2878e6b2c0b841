import numpy as np

from adjoin import differentiate


def test_a_row_of_nan_that_is_left_out_of_a_product_does_no_harm(cp):
    data = cp.asarray(np.array([[1.0, 1.0], [np.nan, 1.0], [1.0, 1.0]]))
    f = differentiate(lambda weights, data: np.nansum((data @ weights) ** 2), wrt=0, backend="cuda")
    np.testing.assert_allclose(cp.asnumpy(f.grad(cp.asarray(np.ones((2, 2))), data)), 8.0)
