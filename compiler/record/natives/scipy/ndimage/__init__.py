"""The C routines beneath `scipy.ndimage`."""
