"""Numba's decorators other than `njit`, its typed containers, and the arrays of records that its users keep data in."""
