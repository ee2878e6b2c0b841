"""`scipy.sparse` and its solvers."""
