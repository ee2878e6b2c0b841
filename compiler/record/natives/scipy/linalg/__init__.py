"""`scipy.linalg`, LAPACK and BLAS."""
