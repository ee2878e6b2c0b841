"""The mathematical functions of emitted code: elementary ones, BLAS and LAPACK."""
