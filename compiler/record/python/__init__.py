"""Rewrites functions, and gives Python's operations the meaning that CPython does, in steps that the tape can see."""
