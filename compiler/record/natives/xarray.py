"""xarray's objects as arguments, results and derivatives. All of xarray is Python, and is read."""

from typing import Any

import numpy as np
import xarray as xr

from adjoin.compiler.record.operations import is_inexact
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.trees import LABELLED, Labelled


@unread
def _parts(value: Any) -> dict[Any, Any]:
    variables = value.data_vars if isinstance(value, xr.Dataset) else {"values": value}
    return {name: variable.data for name, variable in variables.items()}


@unread
def _assembled(like: Any, parts: dict[Any, Any]) -> Any:
    data = {
        name: new if is_inexact(new) else np.full(old.shape, None) if new is None else old.copy()
        for (name, old), new in zip(_parts(like).items(), parts.values())
    }
    return like.copy(deep=False, data=data if isinstance(like, xr.Dataset) else data["values"])


def _aligned(value: Any, like: Any) -> Any:
    if isinstance(like, xr.Dataset):
        return {name: _aligned(x, like[name]).data for name, x in value.items() if name in like}
    if dict(value.sizes) != dict(like.sizes):
        raise LookupError
    for name, index in getattr(like, "indexes", {}).items():
        if name in like.dims and name in getattr(value, "indexes", {}) and not index.equals(value.indexes[name]):
            if not value.indexes[name].is_unique or set(value.indexes[name]) != set(index):
                raise LookupError
            value = value.isel({name: value.indexes[name].get_indexer(index)})
    return value.transpose(*like.dims)


for _class in (xr.DataArray, xr.Dataset, xr.Variable):
    LABELLED[_class] = Labelled(_parts, _assembled, _aligned)
