"""SciPy. Each module or folder here is named after a subpackage, and is loaded once that has been imported."""
