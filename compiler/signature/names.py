"""Hands out identifiers that do not collide."""

import builtins
import itertools
import keyword
import unicodedata
from collections.abc import Iterable

from adjoin import runtime
from adjoin.compiler.analysis.parallel_loops import REDUCTIONS
from adjoin.runtime.maths.overrides import OVERRIDES

USED_BUILTINS = {"abs", "complex", "float", "list", "print", "range", "tuple"}
RESERVED = frozenset(
    {*keyword.kwlist, *runtime.__all__, *USED_BUILTINS, "np", "numba", "tape", "l", "I", "O"}
    | {name for name, value in vars(builtins).items() if isinstance(value, type) and issubclass(value, BaseException)}
)
DEVICE_NAMES = frozenset(
    {*OVERRIDES, *"blocks_for cell cuda fetch fft grid ifft irfft kernel launch rfft to_device to_host total".split()}
    | {*"add_complex apply_extremes apply_in_order linear_scan replayed scan".split()}
    | {f"block_{name}" for name in REDUCTIONS.values()}
)


class Names:
    def __init__(self, taken: Iterable[str] = RESERVED) -> None:
        self.taken = set(taken)
        self._last: dict[str, int] = {}  # for each stem, the number up to which all are taken

    def fresh(self, wish: str) -> str:
        """Without a wish, the name of a temporary."""
        if not wish:
            return self._numbered("t", 1)
        wish = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", wish))
        if not wish.isidentifier() or wish.startswith("__") and wish.endswith("__"):  # those are Python's own
            wish = f"v{wish}"
        if wish in RESERVED and wish in self.taken and f"{wish}_" not in self.taken:
            wish += "_"
        if wish in self.taken:
            return self._numbered(f"{wish}_", 2)
        self.taken.add(wish)
        return wish

    def _numbered(self, stem: str, first: int) -> str:
        numbers = itertools.count(self._last.get(stem, first))
        self._last[stem] = next(number for number in numbers if f"{stem}{number}" not in self.taken)
        self.taken.add(name := f"{stem}{self._last[stem]}")
        return name
