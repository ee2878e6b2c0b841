"""NumPy's arrays and numbers: arithmetic, subscripts, broadcasting and memory order."""
