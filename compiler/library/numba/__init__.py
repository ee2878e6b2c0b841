"""What Numba does to values that enter and leave its functions."""
