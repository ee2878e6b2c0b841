"""NumPy and Python's builtins, written as ordinary Python on top of the few operations in `core`.

The front end traces this code as it does the user's, so a function here has every kind of derivative at once.
"""

import importlib
import pkgutil


def load() -> None:
    """Import every module of the library, which registers its functions."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
