"""pandas, xarray and astropy use bottleneck where it is installed. It has each of its routines in NumPy too."""

import importlib
from typing import Any

from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.registry import harmless, stands_in
from adjoin.compiler.record.state import plain

bottleneck, slow = importlib.import_module("bottleneck"), importlib.import_module("bottleneck.slow")


def _follows(native: Any, formula: Any) -> None:
    @stands_in(native)
    def call(*args: Any, **keywords: Any) -> Any:
        return graft(plain(native, *args, **keywords), formula(*args, **keywords))


for _name in "nansum nanmean nanstd nanvar nanmin nanmax median nanmedian ss push".split():
    _follows(getattr(bottleneck, _name), getattr(slow, _name))
for _name in "sum mean std var min max median".split():
    _follows(getattr(bottleneck, f"move_{_name}"), getattr(slow, f"move_{_name}"))
for _name in "anynan allnan nanargmin nanargmax rankdata nanrankdata argpartition".split():
    harmless(getattr(bottleneck, _name))
