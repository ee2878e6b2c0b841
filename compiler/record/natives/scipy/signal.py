"""The C beneath `scipy.signal`, where the compiler's library lacks the function."""

from typing import Any

import numpy as np
from scipy import signal

from adjoin.compiler.record.equations import followed
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.registry import stands_in
from adjoin.compiler.record.state import plain


@stands_in(signal.upfirdn)
def _upfirdn(h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0) -> Any:
    if mode != "constant" or cval:
        return followed(signal.upfirdn, h, x, up, down, axis, mode, cval)
    h, x = np.asarray(h), np.asarray(x)
    found, lines = plain(signal.upfirdn, h, x, up, down, axis), np.moveaxis(x, axis, -1)
    spread = np.zeros((*lines.shape[:-1], (lines.shape[-1] - 1) * up + len(h)), found.dtype)
    spread[..., : lines.shape[-1] * up : up] = lines
    return graft(found, np.moveaxis(signal.lfilter(h, [1.0], spread)[..., ::down], -1, axis))
