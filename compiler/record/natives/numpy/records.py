"""How `np.recarray` and `np.record` reach a field by an attribute."""

from typing import Any

import numpy as np

from adjoin.compiler.record.registry import stands_in


@stands_in(np.ndarray.setfield, np.void.setfield)
def _set_field(owner: Any, value: Any, /, dtype: Any, offset: int = 0) -> None:
    np.asarray(owner).getfield(dtype, offset)[...] = value


@stands_in(np.void.getfield)
def _field(record: Any, dtype: Any, offset: int = 0) -> Any:
    return np.asarray(record).getfield(dtype, offset)[()]
