"""NumPy, SciPy and Python's builtins, written as ordinary Python on top of the few operations in `base.core`.

The front end traces this code as it does the user's, so a function here has every kind of derivative at once.

SciPy's subpackages are slow to import. So `scipy/<subpackage>` is loaded only once the program has imported that
subpackage, and other modules must not import it. Likewise `mpi` waits for `mpi4py.MPI`.
"""

import importlib
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def _awaited(parts: tuple[str, ...]) -> str:
    """The package that has to be imported before a module of the library is."""
    if parts[0] == "mpi":
        return "mpi4py.MPI"
    if parts[0] == "scipy":
        return f"scipy.{parts[1]}"
    return __name__


_modules = (path.relative_to(FOLDER).with_suffix("").parts for path in sorted(FOLDER.rglob("[!_]*.py")))
_waiting = {".".join(parts): _awaited(parts) for parts in _modules}


def load() -> None:
    """Import the modules that the program could need so far, which registers their functions. Quick to call again."""
    for name, package in list(_waiting.items()):
        if package in sys.modules:
            importlib.import_module(f"{__name__}.{name}")
            _waiting.pop(name, None)
