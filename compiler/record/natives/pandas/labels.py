"""Series and DataFrames as arguments, results and derivatives. Their own functions here make views, never copies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from adjoin.compiler.record.operations import is_inexact
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import unread
from adjoin.compiler.record.snapshots import KEEPERS
from adjoin.compiler.record.trees import LABELLED, Labelled

NULLABLE = pd.arrays.FloatingArray, pd.arrays.IntegerArray


def _columns(value: Any) -> dict[Any, Any]:
    """By name, or by position where names repeat."""
    if isinstance(value, pd.Series):
        return {"values": value._values}
    keys = value.columns if value.columns.is_unique else range(value.shape[1])
    return {key: value._get_column_array(k) for k, key in enumerate(keys)}


@unread
def _parts(value: Any) -> dict[Any, Any]:
    return {key: _numbers(column) for key, column in _columns(value).items()}


def _numbers(column: Any) -> Any:
    if column.dtype == object and any(isinstance(x, (float, np.floating)) and x == x for x in column):
        return column.tolist()  # as in a row of a table of parameters
    return column._data if isinstance(column, NULLABLE) else column


def _column(old: Any, new: Any) -> Any:
    if new is None or isinstance(new, list):
        return np.fromiter(new or [None] * len(old), object)
    if not is_inexact(new):
        return old.copy()
    return pd.arrays.FloatingArray(new, old._mask.copy()) if isinstance(old, NULLABLE) else new


@unread
def _assembled(like: Any, parts: dict[Any, Any]) -> Any:
    arrays = map(_column, _columns(like).values(), parts.values())
    columns = [pd.Series(array, dtype=array.dtype, copy=False) for array in arrays]
    made = (
        columns[0]
        if like.ndim == 1
        else pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(like.columns, axis=1)
    )
    made.index = like.index.view()
    return like._constructor(made, copy=False).__finalize__(like)


def _aligned(value: Any, like: Any) -> Any:
    if value.index.equals(like.index):
        return value
    if len(value) != len(like) or not value.index.is_unique or set(value.index) != set(like.index):
        raise LookupError
    return value.reindex(like.index)


def _keeper(value: Any) -> Callable[[], object]:
    """It works on a copy of its data until it is given its own again."""
    fields = vars(value)
    own = dict(fields)
    fields.update(_mgr=callee(value._mgr.copy)(deep=True), _attrs=dict(value.attrs))

    def restore() -> None:
        fields.clear()
        fields.update(own)

    return restore


for _class in (pd.Series, pd.DataFrame):
    LABELLED[_class] = Labelled(_parts, _assembled, _aligned)
    KEEPERS[_class] = _keeper
