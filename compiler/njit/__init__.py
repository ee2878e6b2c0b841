"""Calls of a derivative from the user's own Numba code."""
