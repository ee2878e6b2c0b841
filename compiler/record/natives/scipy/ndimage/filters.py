"""The C beneath `scipy.ndimage`'s filters, where the compiler's library lacks the function or its options."""

from typing import Any

import numpy as np
from scipy import ndimage
from scipy.ndimage import _filters, _nd_image

from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import opaque
from adjoin.compiler.record.registry import stands_in
from adjoin.compiler.record.state import plain

MODES = {0: "nearest", 1: "wrap", 2: "reflect", 3: "mirror", 4: "constant", 5: "grid-wrap", 6: "grid-constant"}


def _selector(native: Any) -> None:
    """It picks elements by their order, so it can be given their ranks."""

    @stands_in(native)
    def select(x: Any, first: Any, second: Any, out: Any, mode: int, cval: Any, *rest: Any) -> Any:
        if native is _nd_image.min_or_max_filter and second is not None:
            return opaque(native, x, first, second, out, mode, cval, *rest)
        values = np.append(x, cval)
        order = np.argsort(values, kind="stable")
        ranks, picked = np.argsort(order).astype(float), np.zeros(out.shape)
        plain(native, ranks[:-1].reshape(x.shape), first, second, picked, mode, ranks[-1], *rest)
        out[...] = values[order[picked.astype(np.intp)]]
        return None


for _native in (_nd_image.rank_filter, _nd_image.min_or_max_filter, _nd_image.min_or_max_filter1d):
    _selector(_native)
if hasattr(_filters, "_rank_filter_1d"):
    _selector(_filters._rank_filter_1d.rank_filter)


@stands_in(_nd_image.correlate1d)
def _correlate(x: Any, weights: Any, axis: int, out: Any, mode: int, cval: Any, origin: int) -> None:
    out[...] = compiled(ndimage.correlate1d, [x, weights, axis, None, MODES[mode], cval, origin], {})
