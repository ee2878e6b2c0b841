"""What recorded code does at calls that cannot be read, by family. None of this is a table of derivatives: a handler
either tells the tape of a basic operation, hands the call to the compiler, or records Python that computes the same.

A module outside `python` and `numpy` is loaded only once the program has imported the package of its name.
"""

import importlib
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
ALWAYS = "python", "numpy", "rules", "roots", "numba", "hot"

_modules = (path.relative_to(FOLDER).with_suffix("").parts for path in sorted(FOLDER.rglob("[!_]*.py")))
# The user's rules make the first claim. `scipy/linalg` waits for `scipy.linalg`, and `pandas/frames` for `pandas`.
_waiting = {"rules": __name__} | {
    ".".join(parts): __name__ if parts[0] in ALWAYS else ".".join(parts[: 2 if parts[0] == "scipy" else 1])
    for parts in _modules
}
_imported = 0


def load() -> None:
    """Quick to call again."""
    global _imported
    if len(sys.modules) == _imported:
        return
    from adjoin.compiler import library
    from adjoin.compiler.base.lock import LOCK
    from adjoin.compiler.record.state import plain

    with LOCK:
        plain(library.load)
        for name, package in list(_waiting.items()):
            if package in sys.modules and name in _waiting:  # a module that is being loaded may load the rest
                del _waiting[name]
                plain(importlib.import_module, f"{__name__}.{name}")
        _imported = len(sys.modules)
