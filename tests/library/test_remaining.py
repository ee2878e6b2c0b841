"""Aliases, named forms of operators, and conversions."""

import numpy as np
from checks import normal, positive, table

A, B, P = normal(3, 4), normal(3, 4, seed=1), positive(4)

test_remaining = table(
    (lambda a: (np.amax(a, axis=0), np.amin(a)), A),
    (lambda a: np.around(a, 1) * np.asanyarray(a), A),
    (lambda a: np.rad2deg(a), A),
    (lambda a, b: np.matmul(a, np.matrix_transpose(b)), A, B),
    (lambda a, b: np.linalg.matmul(np.linalg.matrix_transpose(a), b), A, B),
    (lambda a, b: (a * np.less(a, b), a * np.less_equal(a, b), a * np.greater(a, b), a * np.greater_equal(a, b)), A, B),
    (lambda a, b: (a * np.equal(a, a), a * np.not_equal(a, b), a * np.logical_not(a > b)), A, B),
    (lambda a, p: np.full(np.broadcast_shapes(a.shape, p.shape), p[0], np.result_type(a, p)), A, P),
    (lambda p: (p * np.isscalar(p), p * np.isscalar(p[0])), P),
    (lambda p: (np.complex128(p[0]), np.complex64(p[1])), P),
    (lambda p: (p * np.int8(5 * p[0]), p * np.uint16(5 * p[1]), p * np.uint32(5 * p[2]), p * np.uint64(5 * p[3])), P),
)
