"""What is copied, and when, is as in Python, or the line is refused where that would show."""

import copy
import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
from checks import BACKEND, check, refused
from numpy.testing import assert_allclose

from adjoin import AdjoinError, differentiate, stop_gradient

X = np.array([0.3, 0.8, -0.5, 1.2])
TWICE = "may or may not occur twice"


@dataclass
class Node:
    v: np.ndarray
    kids: list = field(default_factory=list)
    weight: float = 1.0


def changed_after_copying(first, second, x):
    node = copy.deepcopy(Node(first, [Node(second)]))
    node.v[0] = x[3] ** 2
    return np.sum(np.sin(node.v)) * np.sum(node.kids[0].v ** 2) + first[0]


def one_array_twice(x):
    return changed_after_copying(a := 2 * x, a, x)


def one_object_twice(x):
    kid = Node(2 * x)
    node = copy.deepcopy(Node(x, [kid, kid]))
    node.kids[0].weight = x[0]
    node.kids[0].v *= x[1]
    return node.kids[1].weight * np.sum(node.kids[1].v) + kid.v[0]


def a_cycle(x):
    node = Node(2 * x)
    node.kids.append(node)
    node = copy.deepcopy(node)
    node.v[0] *= x[1]
    return node.kids[0].v @ x


def two_slices(x):
    return changed_after_copying(x[:3], x[:2], x) + changed_after_copying(x[:2], x[2:], x)


def swapped_in_a_loop(x):
    old, new = 2 * x, 3 * x
    for _ in range(len(x)):
        old, new = new, old
    return changed_after_copying(old, new, x)


def a_list_of_new_arrays(x):
    rows = copy.deepcopy([x * k for k in range(len(x))])
    rows[1][0] *= x[2]
    return rows[1] @ rows[2]


def only_read(x):
    a = 2 * x
    node = copy.deepcopy(Node(a, [a if x[0] > 0 else x, [a] * len(x)]))
    return node.v @ np.sin(node.kids[0]) + node.kids[1][2][0]


def an_optional_array(x):
    a = 2 * x if x[0] > 0 else None
    if (b := copy.copy(a)) is None or a is None:
        return x[0]
    b *= x
    return a @ b


RIGHT = one_array_twice, one_object_twice, a_cycle, two_slices, swapped_in_a_loop, a_list_of_new_arrays, only_read


@pytest.mark.parametrize("function", [*RIGHT, an_optional_array])
def test_sharing_is_as_in_python(function):
    check(function, X)


def test_stop_gradient_keeps_sharing():
    def f(x):
        a = 2 * x
        first, (second,) = stop_gradient([a, [a]])
        first *= x
        return np.sum(second)

    assert_allclose(differentiate(f, backend=BACKEND).grad(X), 2 * X)


@pytest.mark.parametrize(
    "name",
    [
        lambda a: a[:],
        lambda a: a[...],
        lambda a: a.view(),
        lambda a: a.T,
        lambda a: a.ravel(),
        lambda a: a.reshape(-1),
        lambda a: a.reshape(a.shape),
        lambda a: np.squeeze(a),
        lambda a: np.asarray(a),
        lambda a: np.atleast_1d(a),
        lambda a: np.ascontiguousarray(a),
        lambda a: a.astype(float, copy=False),
        lambda a: a.real,
        lambda a: np.moveaxis(a, 0, 0),
        lambda a: np.split(a, 1)[0],
        lambda a: np.transpose(a),
        lambda a: np.swapaxes(a, 0, 0),
        lambda a: np.flip(a, ()),
        lambda a: np.expand_dims(a, ()),
        lambda a: np.rollaxis(a, 0),
        lambda a: np.broadcast_arrays(a)[0],
        lambda a: np.diff(a, 0),
        lambda a: a.conj(),
    ],
)
def test_another_name_for_a_whole_array_is_right_or_refused(name):
    try:
        check(lambda x: changed_after_copying(a := 2 * x, name(a), x), X)
    except AdjoinError as error:
        assert TWICE in str(error)


def chosen_array(x):
    a = 2 * x
    return changed_after_copying(a, a if x[0] > 0 else 3 * x, x)


def repeated_array(x):
    rows = copy.deepcopy([2 * x] * len(x))
    rows[1][0] *= x[2]
    return rows[1] @ rows[2]


def latest_of_a_history(x):
    u, history = 2 * x, []
    for _ in range(len(x)):
        history.append(u := np.sin(u))
    u, history = copy.deepcopy((u, history))
    u *= x
    return history[-1] @ x


def chosen_object(x):
    one, other = SimpleNamespace(s=x[0]), SimpleNamespace(s=x[1])
    first, second = copy.deepcopy((one, one if x[0] > 0 else other))
    first.s *= x[2]
    return second.s


def repeated_object(x):
    items = copy.deepcopy([SimpleNamespace(s=x[0])] * len(x))
    items[1].s *= x[2]
    return items[2].s


@pytest.mark.parametrize(
    "function", [chosen_array, repeated_array, latest_of_a_history, chosen_object, repeated_object]
)
def test_a_change_is_refused_where_only_a_run_knows_what_is_shared(function):
    refused(function, X, match="may or may not")


def of_an_argument(x, node):
    node = copy.deepcopy(node)
    node.kids[0].v *= x
    node.kids[0].weight = x[0]
    return np.sum(node.kids[1].v)


def test_arguments_that_come_to_share_are_noticed():
    f = differentiate(of_an_argument, backend=BACKEND)
    apart, kid = Node(X.copy(), [Node(X.copy()), Node(X.copy())]), Node(X.copy())
    assert_allclose(f.grad(X, apart), 0)
    for kids in ([kid, kid], [kid, Node(kid.v)]):
        with pytest.raises(AdjoinError, match=TWICE):
            f.grad(X, Node(X.copy(), kids))
    check(lambda x, node: copy.deepcopy(node).kids[1].v @ x, X, Node(X, [kid, kid]), wrt=(0,))


HOOKS = {
    "__deepcopy__": lambda self, memo: Node(2 * self.v),
    "__getstate__": lambda self: {"v": 2 * self.v},
    "__setstate__": lambda self, state: setattr(self, "v", 2 * state["v"]),
    "__reduce__": lambda self: (Node, (2 * self.v,)),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_a_class_that_copies_itself_is_refused(hook):
    special = type("Special", (Node,), {hook: HOOKS[hook], "__module__": __name__})
    refused(lambda x: np.sum(copy.deepcopy(special(x)).v), X, match=f"defines {hook}")


def test_a_frozen_class_with_slots_is_copied():
    @dataclass(frozen=True, slots=True)
    class Frozen:
        v: np.ndarray

    check(lambda x: copy.deepcopy(Frozen(2 * x)).v @ copy.copy(Frozen(x)).v, X)


@pytest.mark.filterwarnings("ignore:.*interpreter")
def test_a_copy_of_a_generator_draws_by_itself():
    def f(x, rng):
        return x[0] * copy.deepcopy(rng).random() + x[1] * rng.random()

    first = np.random.default_rng(0).random()
    assert_allclose(differentiate(f, backend=BACKEND).grad(X, np.random.default_rng(0)), [first, first, 0, 0])
    refused(lambda x, rng: copy.deepcopy((x, rng))[0][0], X, np.random.default_rng(0), wrt=0, match="copied whole")


def product_reads_at_once(x):
    items, array = [x[0], x[1]], 2 * x
    pairs = itertools.product(items, array)
    items[0] = x[2]
    array *= x
    return sum(a * b for a, b in pairs)


def pairwise_reads_as_it_goes(x):
    array, total = 2 * x, 0.0
    for i, (a, b) in enumerate(itertools.pairwise(array)):
        array[i + 1] *= a
        array[-1] += b
        total += a * b
    return total


def cycle_reads_its_first_round_as_it_goes(x):
    array, total = 2 * x[:2], 0.0
    for item, _ in zip(itertools.cycle(array), range(5)):
        total += item**2
        array *= x[3]
    return total


@pytest.mark.parametrize(
    "function", [product_reads_at_once, pairwise_reads_as_it_goes, cycle_reads_its_first_round_as_it_goes]
)
def test_iterators_copy_when_python_does(function):
    check(function, X)


def test_a_write_through_flat_is_not_lost():
    def f(x):
        square = np.outer(x, x)
        square.T.flat[1] = x[0]
        return square @ x

    check(f, X)


@pytest.mark.parametrize("index", [np.s_[:, [0, 2]], np.s_[:, X > 0], np.s_[[0, 2]], np.s_[np.ix_([0, 1], [2, 3])]])
def test_picked_elements_are_laid_out_as_in_numpy(index):
    def f(x):
        picked = np.outer(x, x)[index]
        picked.ravel()[1] = 0.0
        return picked

    if np.outer(X, X)[index].flags.c_contiguous:
        check(f, X)
    else:
        refused(f, X, match="depends on its strides")
