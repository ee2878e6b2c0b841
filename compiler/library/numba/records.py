"""Structured arrays and their records. An array is kept as one array for each field, so each has its own derivative."""

from typing import Any, NoReturn

import numpy as np

from adjoin.compiler.library.base.common import as_shape, as_tuple, size_of
from adjoin.compiler.library.base.core import allocate, intrinsic
from adjoin.compiler.library.base.standins import Model


@intrinsic
def position_of(dtype: Any, name: Any) -> Any:
    """Which field has this name. Raises ValueError if none has."""


@intrinsic
def with_fields(dtype: Any, names: Any) -> Any:
    """The dtype of a view of some of the fields."""


@intrinsic
def with_gaps(column: Any) -> Any:
    """The same array, noted as not being contiguous for NumPy."""


@intrinsic
def in_numba() -> Any:
    """Whether the user's code around this is compiled by Numba."""


@intrinsic
def unsupported(what: str) -> NoReturn:  # type: ignore[empty-body]
    """Leaves the structured arrays from outside to the interpreter, if they have no derivative. Otherwise refuses."""


class Structured(Model):
    """Either of the two. With `_dotted`, it is an `np.recarray` or an `np.record`."""

    _dotted: bool
    _dtype: Any

    def __eq__(self, other: Any) -> Any:
        unsupported("comparing records")

    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, index: Any, value: Any) -> None:
        raise NotImplementedError

    def _set_attribute(self, name: str, value: Any) -> None:
        if name not in self._dtype.names:
            unsupported(f"assigning to `.{name}` of records")
        self[name] = value


class Records(Structured):
    """A column has the array's axes and then its field's own. It is None for a field that does not hold numbers."""

    _is_sequence = True

    def __init__(self, columns: Any, dtype: Any, ndim: int, dotted: bool) -> None:
        self._columns, self._dtype, self._ndim, self._dotted = columns, dtype, ndim, dotted

    def _real_class(self) -> Any:
        return np.recarray if self._dotted else np.ndarray

    def _get_attribute(self, name: str) -> Any:
        if name not in self._dtype.names or hasattr(np.ndarray, name):
            unsupported(f"`.{name}` of a structured array")
        return self[name]

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def ndim(self) -> int:
        return self._ndim

    @property
    def shape(self) -> Any:
        return self._numbers()[0].shape[: self._ndim]

    @property
    def size(self) -> Any:
        return size_of(self.shape)

    @property
    def itemsize(self) -> Any:
        return self._dtype.itemsize

    @property
    def T(self) -> Any:
        return self._mapped(
            lambda column: np.moveaxis(column, tuple(range(self._ndim)), tuple(range(self._ndim))[::-1])
        )

    def __len__(self) -> Any:
        if self._ndim == 0:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def _numbers(self) -> Any:
        return tuple([column for column in self._columns if column is not None])

    def _column(self, name: Any) -> Any:
        column = self._columns[position_of(self._dtype, name)]
        if column is None:
            unsupported(f"the field {name!r}, which does not hold numbers,")
        return column

    def _mapped(self, function: Any) -> Any:
        """`function` of each column, which must leave the field's own axes last."""
        columns = tuple([None if column is None else function(column) for column in self._columns])
        own = self._numbers()[0].ndim - self._ndim
        ndim = [column.ndim - own for column in columns if column is not None][0]
        return Records(columns, self._dtype, ndim, self._dotted)

    def _widened(self, index: Any, column: Any) -> Any:
        """An index that leaves the field's own axes alone."""
        return (*index, *[slice(None)] * (column.ndim - self._ndim))

    def _selection(self, names: Any) -> Any:
        columns = tuple([self._columns[position_of(self._dtype, name)] for name in names])
        return Records(columns, with_fields(self._dtype, names), self._ndim, self._dotted)

    def _is_element(self, index: Any) -> Any:
        return len(index) == self._ndim and all([isinstance(i, (int, np.integer)) for i in index])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            column = self._column(index)
            return column if isinstance(column, Records) else with_gaps(column)
        if _is_names(index):
            return self._selection(index)
        index = index if isinstance(index, tuple) else (index,)
        if self._is_element(index):
            self._numbers()[0][(*index, ...)]  # for its IndexError
            return Record(self, index)
        return self._mapped(lambda column: column[self._widened(_with_ellipsis(index), column)])

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            self._column(index)[...] = value
        elif _is_names(index):
            self._selection(index)[...] = value
        else:
            index, parts = index if isinstance(index, tuple) else (index,), _by_field(value, self._dtype)
            # NumPy reads all before it writes any field, but for a tuple that it puts into one record.
            if not (isinstance(value, tuple) and self._is_element(index)):
                parts = _read(parts)
            index = _with_ellipsis(_read(index))
            for name, part in zip(self._dtype.names, parts):
                column = self._column(name)
                column[self._widened(index, column)] = part

    def copy(self) -> Any:
        return self._mapped(lambda column: column.copy())

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any) -> Any:
        extents = as_tuple(shape[0]) if len(shape) == 1 else shape
        return self._mapped(lambda column: column.reshape(extents + column.shape[self._ndim :]))

    def ravel(self) -> Any:
        return self.reshape(self.size)

    def flatten(self) -> Any:
        return self.copy().ravel()

    def view(self, type: Any = None) -> Any:
        if type is not None and type is not np.recarray and type is not np.ndarray:
            unsupported("viewing records as another type")
        return Records(self._columns, self._dtype, self._ndim, self._dotted if type is None else type is np.recarray)


class Record(Structured):
    """A view of one element."""

    def __init__(self, whole: Any, index: Any) -> None:
        self._whole, self._index, self._dtype, self._dotted = whole, index, whole._dtype, whole._dotted

    def _real_class(self) -> Any:
        return np.record if self._dotted else np.void

    def _get_attribute(self, name: str) -> Any:
        if name in self._dtype.names and (in_numba() or not hasattr(np.void, name)):
            return self[name]
        if name == "copy":
            return lambda: copied(self)
        if name in ("item", "tolist") and all([self._dtype[each].names is None for each in self._dtype.names]):
            return lambda: tuple([x if isinstance(x, np.ndarray) else x.item() for x in fields_of(self)])
        if name != "dtype":
            unsupported(f"`.{name}` of a record")
        return self._dtype

    def _alone(self) -> Any:
        """As an array without axes."""
        return self._whole[(*self._index, ...)]

    def _column(self, key: Any) -> Any:
        return self._whole._column(key if isinstance(key, str) else self._dtype.names[key])

    def __len__(self) -> int:
        return len(self._dtype.names)

    def __iter__(self) -> Any:
        return tuple([self[name] for name in self._dtype.names])

    def __getitem__(self, key: Any) -> Any:
        return self._column(key)[self._index]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._column(key)[self._index] = value


def copied(record: Any) -> Any:
    return Record(record._alone().copy(), ())


def _is_names(index: Any) -> Any:
    return isinstance(index, list) and len(index) > 0 and isinstance(index[0], str)


def _read(items: Any) -> Any:
    return tuple([_copy(item) for item in items])


def _copy(item: Any) -> Any:
    return (
        item.copy() if isinstance(item, (np.ndarray, Records)) else copied(item) if isinstance(item, Record) else item
    )


def _with_ellipsis(index: Any) -> Any:
    """With one, the result is an array even if it has no axes."""
    return index if any([item is ... for item in index]) else (*index, ...)


def _by_field(value: Any, dtype: Any) -> Any:
    """What each field is assigned. Those of other records go by position, not by name."""
    if isinstance(value, list):
        value = from_rows(value, dtype)
    if isinstance(value, Structured):
        value = tuple([value[name] for name in value._dtype.names])
    if not isinstance(value, tuple):
        return tuple([np.asarray(value)[(..., *[None] * dtype[name].ndim)] for name in dtype.names])
    if len(value) != len(dtype.names):
        raise ValueError("this has another number of fields than the records that it is assigned to")
    return value


def zeros(shape: Any, dtype: Any, dotted: bool = False) -> Any:
    extents = as_shape(shape)

    def column(field: Any) -> Any:
        if field.base.names is not None:
            return zeros(extents + field.shape, field.base, dotted)
        return allocate(extents + field.shape, field.base, True)

    return Records(tuple([column(dtype[name]) for name in dtype.names]), dtype, len(extents), dotted)


def from_rows(rows: Any, dtype: Any) -> Any:
    """From a list of tuples or records, or from one of them."""
    if not isinstance(rows, list):
        result = zeros(rows.shape if isinstance(rows, (Records, np.ndarray)) else (), dtype)
        result[...] = rows
        return result
    result = zeros(len(rows), dtype)
    for position, row in enumerate(rows):
        if isinstance(row, (list, Records)):
            unsupported("making a structured array of several axes from lists")
        result[position] = row
    return result


def fields_of(value: Any) -> Any:
    """The numbers of each field, or None where it has none."""
    if isinstance(value, Records):
        return value._columns
    return tuple([None if column is None else column[value._index] for column in value._whole._columns])


def assembled(cls: Any, dtype: Any, values: Any) -> Any:
    """The inverse of `fields_of`."""
    columns = tuple([x._alone() if isinstance(x, Record) else np.asarray(x) if np.isscalar(x) else x for x in values])
    ranks = [x.ndim - dtype[name].ndim for name, x in zip(dtype.names, columns) if x is not None]
    whole = Records(columns, dtype, ranks[0], cls is np.recarray or cls is np.record)
    return whole[()] if cls is np.void or cls is np.record else whole
