"""A `numba.typed.Dict` whose keys are integers, or tuples of them, that are computed at run time."""

from typing import Any

import numpy as np
from numba import typed

from adjoin.compiler.library.base.core import dtype_of, refuse
from adjoin.compiler.library.base.standins import Model

MODULUS = 2**31 - 1
MULTIPLIER = 1597334677  # its product with twice the modulus fits in 63 bits
MISSING = object()


def _hash(key: Any) -> Any:
    mixed = np.int64(0)
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, str) or dtype_of(part).kind not in "biu":
            refuse("a dict with keys that are computed at run time can have only integers in its keys")
        mixed = (mixed + np.int64(part) % MODULUS) * MULTIPLIER % MODULUS
    return mixed


class HashMap(Model):
    """The entries are in two lists, in their order. The table is probed linearly, and has a position or -1."""

    def __init__(self, keys: Any, values: Any) -> None:
        self._keys, self._values = keys, values
        self._table = np.full(8, -1)

    def _real_class(self) -> Any:
        return typed.Dict

    def _slot(self, key: Any) -> Any:
        mask = len(self._table) - 1
        slot = _hash(key) & mask
        while self._table[slot] >= 0 and self._keys[self._table[slot]] != key:
            slot = (slot + 1) & mask
        return slot

    def _position(self, key: Any) -> Any:
        # The items of an empty list have no type, so no code may be traced that reads one.
        return self._table[self._slot(key)] if len(self._keys) > 0 else -1

    def _rebuild(self, size: Any) -> None:
        self._table = np.full(size, -1)
        for position in range(len(self._keys)):
            self._table[self._slot(self._keys[position])] = position

    def __len__(self) -> int:
        return len(self._keys)

    def __bool__(self) -> bool:
        return len(self._keys) > 0

    def __contains__(self, key: Any) -> Any:
        return self._position(key) >= 0

    def __getitem__(self, key: Any) -> Any:
        if (position := self._position(key)) < 0:
            raise KeyError("the dict has no such key")
        return self._values[position]

    def __setitem__(self, key: Any, value: Any) -> None:
        if (position := self._position(key)) >= 0:
            self._values[position] = value
            return
        self._keys.append(key)
        self._values.append(value)
        if 2 * len(self._keys) > len(self._table):
            self._rebuild(4 * len(self._table))
        else:
            self._table[self._slot(key)] = len(self._keys) - 1

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __iter__(self) -> Any:
        return iter(self._keys)

    def keys(self) -> Any:
        return iter(self._keys)

    def values(self) -> Any:
        return iter(self._values)

    def items(self) -> Any:
        return zip(self._keys, self._values)

    def get(self, key: Any, default: Any = None) -> Any:
        position = self._position(key)
        return self._values[position] if position >= 0 else default

    def setdefault(self, key: Any, default: Any) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = MISSING) -> Any:
        if (position := self._position(key)) < 0:
            if default is MISSING:
                raise KeyError("the dict has no such key")
            return default
        self._keys.pop(position)
        self._rebuild(len(self._table))
        return self._values.pop(position)

    def update(self, other: Any) -> None:
        for key, value in other.items():
            self[key] = value

    def clear(self) -> None:
        self._keys.clear()
        self._values.clear()
        self._table[:] = -1

    def copy(self) -> Any:
        new = HashMap(self._keys.copy(), self._values.copy())
        new._table = self._table.copy()
        return new
