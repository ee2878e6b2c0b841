"""Device arrays as the leaves of structures and of `autodiff`'s arguments."""

from dataclasses import dataclass

import numpy as np
import pytest

from adjoin import AdjoinError, BatchDuplicated, Duplicated, Reverse, autodiff, shadow, stop_gradient
from adjoin.compiler.autodiff.pairing import Pairing
from adjoin.runtime.device import cuda, to_host
from adjoin.runtime.placement import assign, is_device_array
from adjoin.runtime.structures import children, is_instance, is_real, overlapping


@dataclass
class Model:
    weights: object
    again: object
    labels: object
    rate: float = 0.5


@pytest.fixture(params=["cupy", "numba", "numba without cupy"])
def place(request):
    cp = None if "without" in request.param else request.getfixturevalue("cp")
    return lambda values: (cp.asarray if request.param == "cupy" else cuda.to_device)(np.array(values))


def dot(a, b):
    return a @ b


def test_a_device_array_is_a_leaf(place):
    x = place([1.0])
    assert is_device_array(x) and is_real(x) and not is_real(place([1]))
    assert children(x) is None and not is_instance(x)
    assert not any(map(is_device_array, (np.ones(1), 1.0, type(x), Model(x, x, x))))


def test_shadows_and_copies_stay_on_the_device(place):
    x, labels = place(np.float32([1, 2])), place([3, 4])
    d, copy = shadow(Model(x, x, labels)), stop_gradient(Model(x, x, labels))
    assert type(d.weights) is type(copy.weights) is type(x) and d.weights.dtype == np.float32
    assert d.weights is d.again and d.labels is labels and d.rate == 0 and copy.weights is copy.again
    assign(copy.weights, x, add=True)
    assert [to_host(each).tolist() for each in (d.weights, copy.weights, x)] == [[0, 0], [2, 4], [1, 2]]


def test_shadows_overlap_as_their_primals_do(place):
    x = place(np.arange(6.0))
    views = [x[1:4], x[::-2], x[4:5], place([1.0])]
    assert [list(map(id, group)) for group in overlapping(views)] == [list(map(id, views[:2]))]
    d = shadow(views)
    assign(d[0], np.array([1.0, 2.0, 3.0]))
    assert [to_host(each).tolist() for each in d] == [[1, 2, 3], [0, 3, 1], [0], [0]]
    (region,) = Pairing({"views": (views, d)}, set(), True).regions.values()
    assert type(region.value) is type(region.shadow) is type(x)
    assert (to_host(region.value).tolist(), to_host(region.shadow).tolist()) == ([1, 2, 3, 4, 5], [1, 2, 3, 0, 0])


def test_pairing_reads_no_data(cp, syncs):
    x = cp.arange(6.0)
    model = Model(x, x[1:], cp.arange(3))
    assert Pairing({"model": (model, shadow(model))}, set(), True).regions and syncs.count == 0


def test_shadows_that_cannot_be_right(place):
    x, y, d = place([1.0, 2.0, 3.0]), place([4.0, 5.0, 6.0]), place([0.0, 0.0, 0.0])
    mistakes = {
        "device array of float64, but a is a 1-D array": (Duplicated(np.ones(3), d), np.ones(3)),
        "is a 1-D array of float64, but a is a 1-D device array": (Duplicated(x, np.zeros(3)), y),
        r"of shape \(2,\); both must be floats": (Duplicated(x, d[:2]), y),
        "float32 of shape": (Duplicated(x, place(np.zeros(3, np.float32))), y),
        "a shares memory with the shadow of a": (Duplicated(x, x[:]), y),
        "b shares memory with the shadow of a": (Duplicated(x, y), y),
        "overlap, but those arguments do not": (Duplicated(x[1:], d[1:]), Duplicated(y[:2], d[:2])),
        "do not overlap alike": (Duplicated(x[1:], d[1:]), Duplicated(x[:2], y[:2])),
        "two shadows of a batch share memory": (BatchDuplicated(x, (d, d[:])), y),
    }
    for message, args in mistakes.items():
        with pytest.raises(AdjoinError, match=message):
            autodiff(Reverse, dot, *args)
