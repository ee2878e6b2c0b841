"""SciPy, by subpackage."""
