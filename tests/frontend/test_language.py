"""Python itself: control flow, calls, structures and lists mean in the derivative what they mean in the function."""

import copy
import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numba
import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, refused, table
from numba.experimental import jitclass

from adjoin import differentiate, stop_gradient

X, A = normal(5), normal(3, 4)


def while_else(x):
    i, y = 0, x[0]
    while i < len(x):
        y = math.sin(y) * x[i]
        if abs(y) < 1e-9:
            break
        i += 1
    else:
        y *= x[1]
    return y


def previous_is_none_at_first(x):
    previous, total = None, 0.0
    for value in x:
        if previous is not None:
            total += previous * value
        previous = value
    return total


def number_becomes_array(a):
    total = 0.0
    for row in a:
        total = total * 0.5 + row**2
    return total


def flag_chooses_a_function(x, smooth):
    return (np.tanh if smooth else np.abs)(x).sum()


def arrays_in_a_growing_list(x, n):
    states = [x]
    for _ in range(n):
        states.append(np.sin(states[-1])[:-1])
        states[-2][0] *= 2.0
    return sum(np.sum(state**2) for state in states)


def queue(x):
    window = [x[0], x[1]]
    for value in x:
        window.append(window.pop(0) * value + window[0])
    return np.array(window)


def tuples_in_a_growing_list(x):
    pairs = [(i, value * value) for i, value in enumerate(x) if value > -0.5]
    return sum(i * square for i, square in pairs) + max(square for _, square in pairs)


def nested_comprehension(x):
    return np.array([[a * b for a in x] for b in x[1:]])


def counter_closure(x):
    total = 0.0

    def add(value):
        nonlocal total
        total = total * 0.5 + value

    for value in x:
        add(value**2)
    return total


def power(x, n):
    if n == 0:
        return 1.0
    half = power(x, n // 2)
    return half * half * (x if n % 2 else 1.0)


def even(x, n):
    return x[0] if n == 0 else math.sin(odd(x, n - 1)) * x[n]


def odd(x, n):
    return x[1] if n == 0 else even(x, n - 1) ** 2


def recursion_that_collects(x):
    found = []

    def descend(part, scale):
        if len(part) < 2:
            found.append(scale * part[0] * x[0])
            return
        part[0] *= part[1]
        descend(part[:1], scale * 2)
        descend(part[1:], scale)

    descend(x, 1.0)
    return np.array(found)


@dataclass
class Body:
    mass: float
    velocity: np.ndarray
    history: list = field(default_factory=list)

    def __post_init__(self):
        self.inverse = 1.0 / self.mass

    @property
    def energy(self):
        return 0.5 * self.mass * (self.velocity @ self.velocity)

    def kick(self, force):
        self.velocity = self.velocity + force * self.inverse
        self.history.append(self.energy)

    @classmethod
    def at_rest(cls, mass, size):
        return cls(mass, np.zeros(size))


def methods_in_a_loop(mass, forces):
    body = Body.at_rest(mass, forces.shape[1])
    for force in forces:
        body.kick(force)
    heavier = dataclasses.replace(copy.deepcopy(body), mass=2 * mass)
    return sum(body.history) + heavier.energy


class Point(NamedTuple):
    x: float
    y: float = 1.0

    def turned(self, angle):
        return self._replace(x=self.x * math.cos(angle) - self.y, y=self.x * angle)


def structure_rebuilt_each_step(angles):
    point, body = Point(angles[0]), Body(1.0, angles)
    for angle in angles:
        point, body = point.turned(angle), Body(body.mass + angle**2, np.sin(body.velocity))
        body.mass *= 1.1
    return {"point": point, "both": [body.energy, body.velocity]}


class Base:
    __slots__ = ("__scale",)

    def __init__(self, scale):
        self.__scale = scale

    def __call__(self, x):
        return self.__scale * x


class Shifted(Base):
    def __init__(self, scale, shift):
        super().__init__(scale)
        self.shift = shift

    def __call__(self, x):
        return super().__call__(x) + self.shift**2


@jitclass([("gain", numba.float64), ("state", numba.float64[:])])
class Filter:
    def __init__(self, gain, size):
        self.gain, self.state = gain, np.zeros(size)

    def feed(self, x):
        self.state = self.gain * self.state + x

    @property
    def power(self):
        return np.sum(self.state**2)


def uses_jitclass(a, gain):
    made = Filter(gain, a.shape[1])
    for row in a:
        made.feed(row)
    return made.power


@numba.vectorize(["float64(float64, float64)"])
def blend(a, b):
    return a * b if a > b else a + b * b


@numba.njit("float64(float64[:])", cache=False, parallel=True)
def parallel_sum(x):
    total = 0.0
    for i in numba.prange(len(x)):
        total += x[i] ** 3
    return total


@numba.njit("float64(int64, float64)")
def times(count, value):
    return count * value


def layers(weights, x):
    for k in range(len(weights)):
        x = np.tanh(weights[k] @ x)
    return x


def random_generator_by_hand(x, seed):
    total = 0.0
    for value in x:
        seed = (seed * 1103515245 + 12345) % 2**31
        total += value**2 * (seed / 2**31)
    return total


def state_machine(x):
    state, gains, total = "idle", {"idle": 0.5, "rising": 2.0, "falling": -1.0}, 0.0
    for value in x:
        shape = np.sin if state == "idle" else np.exp
        total += gains[state] * shape(value)
        if state != "rising" and value > -0.5:
            state = "rising"
        elif state in ("rising", "falling"):
            state = "falling"
    return total


def changed_through_either_name(x):
    a, b = Body(1.0, x), Body(2.0, x)
    (a if x[0] > 0 else b).mass = x[1]
    return a.mass * b.mass


def objects_changed_inside_a_growing_list(x):
    bodies = [Body(value**2 + 1, x) for value in x]
    first = bodies[0]
    for body in bodies:
        body.mass *= first.mass
        body.kick(x)
    return sum(body.energy + body.history[0] for body in bodies)


def table_of_lists(x, n):
    rows = [[0] * n for _ in range(n)]
    for i in range(n):
        for j in range(n):
            rows[i][j] = math.sin(rows[i - 1][j] + rows[i][j - 1] + x[i] * x[j])
    return np.array(rows)


def buckets(x, n):
    cells = [[] for _ in range(n)]
    for i, value in enumerate(x):
        cells[i % n].append(value)
    return sum(a * b for cell in cells for a in cell for b in cell)


def objects_trade_places(x):
    a, b = Body(1.0, x), Body(2.0, x)
    for value in x:
        b.mass = a.mass * value + b.mass
        a, b = b, a
    return a.mass * b.mass


def array_first_bound_in_a_loop(a):
    previous = None
    for row in a:
        if previous is not None:
            product = row @ previous * row
            if product[0] > 100:
                break
        previous = row
    return product @ a[0]


def while_condition_changes_a_list(x):
    items = [x[0]]

    def grow():
        items.append(items[-1] * x[1])
        return len(items) < 4

    while grow():
        items[0] *= 2
    return sum(items)


def views_see_later_changes(x):
    entries, total = {"a": x[0], "b": x[1]}, 0.0
    for _, value in entries.items():
        total += value * value
        entries["b"] = total
    return total


def lazy_attribute(x):
    body, total = Body(1.0, x), 0.0
    for value in x:
        if not hasattr(body, "doubled"):
            body.doubled = x * value
        total += body.doubled.mean()
    return total


test_shared_objects = table(
    (while_condition_changes_a_list, X),
    (views_see_later_changes, X),
    (lazy_attribute, X),
    (changed_through_either_name, X),
    (objects_changed_inside_a_growing_list, X),
    (table_of_lists, X, 3),
    (buckets, X, 2),
    (objects_trade_places, X),
)
test_control_flow = table(
    (array_first_bound_in_a_loop, A),
    (state_machine, X),
    (while_else, X),
    (previous_is_none_at_first, X),
    (number_becomes_array, A),
    (flag_chooses_a_function, X, True),
    (random_generator_by_hand, X, 7),
    (lambda x, step: sum(x[i] ** 2 * i for i in range(4, 0, step)), X, -3),
    (lambda x: sum(x[i] * x[j] for i, j in itertools.product(range(3), range(1, 4)) if i != j), X),
    (lambda x: x[0] * x[1] if any(value > 0.1 for value in x) else x[2], X),
)
test_lists = table(
    (arrays_in_a_growing_list, X, 3),
    (queue, X),
    (tuples_in_a_growing_list, X),
    (nested_comprehension, X),
    (layers, [normal(4, 5), normal(3, 4)], X),
    (lambda values: [a * b for a, b in zip(values, values[1:])], [0.5, 1.5, -2.0]),
    (lambda x: sum(k * v for k, v in enumerate(sorted(x, key=abs))), X),
    (lambda p: sum(v.sum() * len(k) for k, v in p.items()) * p.get("c", 2.0), {"a": X, "bb": A}),
)
test_functions = table(
    (counter_closure, X),
    (power, 1.1, 13),
    (even, X, 4),
    (lambda x: times(x[0] * 30, x[1]), X),
    (recursion_that_collects, X),
    (lambda x, f: f(x).sum(), X, functools.partial(np.multiply, 2.0)),
    (lambda x: blend(x, x[::-1]).sum() + blend(x[0], 0.3), X),
    (lambda x: functools.reduce(lambda a, b: a * b + 1, map(math.sin, x)), X),
    (lambda x, axis: np.sum(x**2, axis=axis), A, 1),
)
test_structures = table(
    (methods_in_a_loop, 1.5, A),
    (structure_rebuilt_each_step, X),
    (lambda body: body.energy * body.inverse, Body(2.0, X)),
    (lambda x: Shifted(x[0], x[1])(x), X),
    (uses_jitclass, A, 0.5),
)
test_numbers = table(
    (lambda x: abs(np.sum(np.exp(1j * x) * x)) + (x[0] + 2j).conjugate().imag * (1 / (x[1] - 1j)).real, X),
    (lambda x: x * 2.0 + math.sqrt(2.0) * x**2, X.astype(np.float32)),
    (lambda x, n: x[: n - 7 : -1] ** 2 * x[-n:].sum(), X, 3),
    (lambda x, y: np.sum(x[1:] * y), positive(2), X),
)


@pytest.mark.parametrize("function", [even, recursion_that_collects, arrays_in_a_growing_list, queue])
def test_recursion_and_lists_compiled(function):
    check(function, *(X, 3)[: function.__code__.co_argcount], backend="cpu")


def test_prange_in_a_function_with_a_signature():
    np.testing.assert_allclose(differentiate(parallel_sum, backend=BACKEND).grad(X), 3 * X**2)


def test_jitclass_instance_as_the_argument():
    given = Filter(0.5, 2)
    given.state = np.array([1.0, 2.0])

    def fed(instance):
        instance.feed(1.0)
        return instance.power

    gradient = differentiate(fed, backend=BACKEND).grad(given)
    assert (gradient.gain, gradient.state.tolist(), given.state.tolist()) == (11.0, [1.5, 2.0], [1.0, 2.0])


def test_stop_gradient_of_a_structure():
    def f(x):
        frozen = stop_gradient({"x": x, "first": x[0]})
        return np.sum(x * frozen["x"]) * frozen["first"]

    value, gradient = differentiate(f, backend=BACKEND).value_and_grad(X)
    assert value == pytest.approx(f(X))
    np.testing.assert_allclose(gradient, X * X[0])


class Unstable(Exception):
    pass


def reports(x):
    for k, value in enumerate(x):
        print(f"step {k}: {value:.2f}", [k], x[:1], sep="|")
        if value > 1:
            raise Unstable("too large: %.1f {}".format("here") % value)
    return x.sum()


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_prints_happen_once_and_exceptions_keep_their_text(backend, capsys):
    x = np.array([0.25, 0.5, 1.5])
    reports(x[:2])
    plain = capsys.readouterr().out
    f = differentiate(reports, backend=backend)
    f.grad(x[:2])
    assert capsys.readouterr().out == plain
    with pytest.raises(Unstable, match="^too large: 1.5 here$"):
        f.grad(x)


def unbound(x, flag):
    if flag:
        y = x[0]
    return y


def asserts(x):
    assert x[0] > 100, f"{x[0]} is small"
    return x[0]


def endless(x, n):
    return x if n == 0 else endless(x, n + 1) * x


FAILURES = [
    (lambda x, i: x[i], X, 5),
    (lambda x, i: x[i], X, -6),
    (lambda x, n: sum(x[i] for i in range(n)), X, 6),
    (lambda x, y: (x + y).sum(), X, normal(4)),
    (lambda x: x[int(x[0] * np.nan)], X),
    (lambda x, n: x[5 // n], X, 0),
    (lambda x, n: np.zeros(n).sum() * x[0], X, -1),
    (unbound, X, False),
    (lambda x: np.copyto(np.broadcast_to(x, (2, 5)), 0.0), X),
    (asserts, X),
    (endless, 1.0, 1),
]


@pytest.mark.parametrize("backend", ["python", "cpu"])
@pytest.mark.parametrize("row", FAILURES)
def test_errors_arrive_as_in_python(row, backend):
    fails_alike(*row, backend=backend)


def written_through_a_reshape_that_may_copy(a):
    flat = a[:, :2].reshape(-1)
    flat[0] = 0.0
    return a.sum()


def list_grows_under_its_loop(x):
    items = [x[0]]
    for item in items:
        if item < 100:
            items.append(item + 200)
    return sum(items)


REFUSALS = [
    (lambda x: np.linalg.tensorinv(np.diag(x), ind=1), "no rule for"),
    (lambda x: x.view(np.int64).view(np.float64) @ x, "view"),
    (lambda x: x.view(np.int64)[0] / 2**52, "view"),
    (lambda x: x[x[0]], "integer"),
    (lambda x: x[0] if x[1] > 0 else x, "one path"),
    (lambda x: written_through_a_reshape_that_may_copy(np.ones((3, 3)) * x[4]), "shares memory"),
    (list_grows_under_its_loop, "changes its length"),
]


@pytest.mark.parametrize(("function", "message"), REFUSALS)
def test_refusals_name_the_line(function, message):
    refused(function, X, match=message)


def doublings(x, n):
    return [x] if n == 0 else [x, *doublings(np.sin(2 * x), n - 1)]


test_unpacking_any_number_into_a_list = table(
    (lambda v: np.array([1.0, *v[v > 0], v[0], *(2 * x for x in v)]), normal(5)),
    (lambda v, n: np.stack(doublings(v, n)), normal(2), 6),
)
