"""NumPy's C functions. Those that it has in Python are read."""
