"""Arrays that are mapped from files, or are read-only, are read where they are."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from adjoin import differentiate

SIZE = 300_000


def read_only(array):
    array.flags.writeable = False
    return array


def made(kind, folder):
    data = np.arange(float(SIZE))
    if kind in ("r", "r+", "c"):
        np.save(folder / "data.npy", data)
        return np.load(folder / "data.npy", mmap_mode=kind)
    return np.frombuffer(data.tobytes()) if kind == "bytes" else read_only(data)


@differentiate(backend="cpu")
def pick(x, data):
    return x * x * data[5]


RUNS = {
    "grad": lambda data: pick.grad(1.0, data),
    "jvp": lambda data: pick.jvp((1.0, data), 1.0)[1],
    "vjp": lambda data: pick.vjp(1.0, data)[1](1.0),
}


@pytest.mark.parametrize("kind", ["r", "r+", "c", "bytes", "flag"])
def test_it_is_not_copied(kind, tmp_path):
    data = made(kind, tmp_path)
    for mode in RUNS if kind in ("r", "bytes") else ("grad", "jvp"):
        assert RUNS[mode](data) == 10
        tracemalloc.start()
        RUNS[mode](data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < data.nbytes / 10


def test_a_pullback_does_not_see_a_later_change(tmp_path):
    derivative = differentiate(lambda x, data: np.sum(x * data), backend="python")
    mapped, owner, base = made("r+", tmp_path), made("flag", tmp_path), np.arange(9.0)
    pullbacks = [derivative.vjp(1.0, each[:3])[1] for each in (mapped, owner, read_only(base[:]))]
    owner.flags.writeable = True
    mapped[0] = owner[0] = base[0] = 100
    assert [pullback(1.0) for pullback in pullbacks] == [3, 3, 3]


def test_the_file_is_neither_written_nor_handed_out(tmp_path):
    def changes(x, data):
        data[1] = x
        return data[:3]

    value, _ = differentiate(lambda x, data: data[:3], backend="python").jvp((1.0, made("r", tmp_path)), 1.0)
    value[0] = 7
    value, _ = differentiate(changes, backend="python").jvp((9.0, data := made("r+", tmp_path)), 1.0)
    assert_array_equal(value, [0, 9, 2])
    assert_array_equal(data[:3], [0, 1, 2])
