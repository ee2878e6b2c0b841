"""From IR to the text of a Python module. The Numba back end is the Python one with decorators."""
