"""Calls of derivatives from the user's own Numba code."""
