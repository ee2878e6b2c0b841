"""The compiled routines that search, sort and list, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from adjoin.runtime import compiled, search_places, sort_order, true_places
from adjoin.runtime.ordering import sort

RNG = np.random.default_rng(0)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -np.nan, 5e-324, -1.7e308, 1.7e308])
WIDE = RNG.integers(-(2**63), 2**63, 3000)


@compiled()
def _search(table, keys, right, places):
    search_places(table, keys, right, places)


@compiled()
def _sort(rows, ranks, order):
    return sort_order(rows, ranks, order)


@compiled()
def _list(mask, places):
    true_places(mask, places)


def guarded(count):
    """An array to fill, and the one that it is the start of."""
    whole = np.full(count + 16, -7)
    return whole[:count], whole


TABLES = {
    "even": np.linspace(-0.3, 0.7, 101),
    "even, far from zero": 1e9 + np.linspace(0, 1e-3, 50),
    "even, single": np.linspace(0.1, 3, 20, dtype=np.float32),
    "nearly even": np.linspace(0, 1, 64) + 1e-6 * RNG.normal(size=64),
    "uneven": np.geomspace(1e-9, 1e9, 200),
    "repeated": np.repeat([0.0, 1.0, 2.0], [40, 1, 7]),
    "constant": np.ones(9),
    "tiny": np.arange(9) * 5e-324,
    "infinite ends": np.array([-np.inf, 0, 1, 2, 3, np.inf]),
    "special": np.sort(np.tile(SPECIAL, 2)),
    "NaN at the end": np.append(np.arange(9.0), np.nan),
    "only NaN": np.full(2, np.nan),
    "one": np.zeros(1),
    "empty": np.zeros(0),
    "integers": np.arange(0, 60, 3),
    "integers that round alike": 2**62 + 100 * np.arange(40),
    "wide integers": np.sort(WIDE[:99]),
}


@pytest.mark.parametrize("name", TABLES)
def test_search(name):
    table = TABLES[name]
    with np.errstate(all="ignore"):
        if table.dtype.kind == "f":
            part = RNG.uniform(-0.2, 1.2, 2000)
            spread = (1 - part) * table[0] + part * table[-1] if len(table) else part
            near = np.nextafter(table, np.inf), np.nextafter(table, -np.inf), SPECIAL
        else:
            spread, near = RNG.integers(table[0] - 9, table[-1] + 9, 2000), (table + 1, table - 1)
        keys = np.concatenate([spread, table, *near]).astype(table.dtype)
    for side in ("left", "right"):
        for some in (keys, keys[-1:], keys[:0]):
            places, whole = guarded(len(some))
            _search(table, some, side == "right", places)
            assert_array_equal(whole, np.append(np.searchsorted(table, some, side), [-7] * 16))


def test_a_table_that_is_not_sorted_gives_places_in_range():
    for table in (RNG.normal(size=50), RNG.permutation(np.append(SPECIAL, np.arange(30))), -np.arange(30.0)):
        places = np.empty(1009, int)
        _search(table, np.append(RNG.normal(size=1000), SPECIAL), True, places)
        assert places.min() >= 0 and places.max() <= len(table)


ROWS = {
    "distinct": RNG.normal(size=3000),
    "sorted": np.arange(3000.0),
    "repeated": RNG.integers(0, 5, 3000) * 0.1,
    "equal": np.ones(3000),
    "apart in the last bits": np.append(1 + RNG.permutation(2999) * 2.0**-52, -1e300),
    "special": np.append(RNG.choice(SPECIAL, 1000), RNG.normal(size=2000)),
    "only NaNs tie": np.append(RNG.normal(size=2990), [np.nan] * 10),
    "single": RNG.normal(size=3000).astype(np.float32),
    "wide integers": np.append(WIDE[:1500], WIDE[:1500] ^ 1),
    "unsigned": WIDE.astype(np.uint64),
    "flags": RNG.random(3000) < 0.5,
}


@pytest.mark.parametrize("name", ROWS)
def test_sort(name):
    for rows in (ROWS[name].reshape(shape) for shape in ((1, 3000), (1500, 2), (3000, 1), (100, 30))):
        order, ordered = np.empty(rows.shape, int), np.sort(rows)
        assert _sort(rows, np.zeros(0, int), order) == np.any(ordered[:, 1:] == ordered[:, :-1])
        assert_array_equal(order, np.argsort(rows, kind="stable"))


@pytest.mark.parametrize("name", ROWS)
def test_selection(name):
    row, order = ROWS[name], np.empty((1, 3000), int)
    stable = np.argsort(row, kind="stable")
    for ranks in ([0], [1499, 1500, 2999], RNG.integers(0, 3000, 50)):
        has_tie = _sort(row[None], np.array(ranks), order)
        assert_array_equal(np.sort(order[0]), np.arange(3000))
        for rank in ranks:
            assert order[0, rank] == stable[rank]
            assert_array_equal(np.sort(order[0, :rank]), np.sort(stable[:rank]))
            assert has_tie or np.sum(row == row[stable[rank]]) <= 1


def test_the_sort_for_a_numpy_that_has_no_c_function():
    words = WIDE.copy()
    assert sort.SORT(sort._through_python)(words.ctypes.data_as(sort.SORT._argtypes_[0]), 99, None) == 0
    assert_array_equal(words, np.append(np.sort(WIDE[:99]), WIDE[99:]))


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_listing(share):
    for length in (*range(18), 1003):
        mask = RNG.random(length) < share
        places, whole = guarded(mask.sum())
        _list(mask, places)
        assert_array_equal(whole, np.append(np.flatnonzero(mask), [-7] * 16))
