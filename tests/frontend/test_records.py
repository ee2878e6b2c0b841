"""Structured arrays and records: as data, as what is differentiated, and made inside the function."""

import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, refused
from numba import njit

import adjoin
from adjoin import differentiate

BODY = np.dtype([("place", "f8", (2,)), ("mass", "f8"), ("kind", "i2"), ("size", "f8")], align=True)
PAIR = np.dtype([("first", BODY), ("gap", "f8")])
X = normal(4)


def bodies(n=4):
    made = np.zeros(n, BODY)
    made["place"], made["mass"], made["kind"], made["size"] = normal(n, 2), 2 + normal(n), np.arange(n) % 2, 0.5
    return made


@njit
def pull(one, other):
    one.place += 0.1 * other.mass * np.sin(other["place"] - one.place)
    one.size = one.size * other.mass + one.kind


@njit
def pulled(x, start):
    state = start.copy()
    heaviest = state[0]
    for i in range(len(state)):
        state[i].mass *= x[i]
        if state[i]["mass"] > heaviest.mass:
            heaviest = state[i]
    for body in state:
        pull(body, heaviest)
    return np.sum(state.place**2) + state["size"].sum()


def test_records_are_views_that_helpers_write_to():
    check(pulled, X, bodies())


def filled(x):
    table = np.zeros((2, 2), dtype=PAIR)
    table["gap"] = x.reshape(2, 2)
    table[0, 1] = ((x[:2], x[2], 2.9, 1), x[3])
    table["first"]["mass"] += table["gap"] ** 2
    flat = table.reshape(-1)
    flat[2] = flat[1]
    flat[flat["gap"] > -9][0]["gap"] = 7.0  # in a copy
    return table[..., 1]["first"]["place"] * flat[2]["first"]["kind"], table["gap"], table["first"]["mass"]


def from_rows(x):
    rows = np.array([(x[0], 3), (x[1] * x[2], 1), (x[3], 2)], dtype=[("height", float), ("rank", int)])
    both = np.concatenate([np.sort(rows, order="rank"), rows[::-1]]).view(np.recarray)
    both.height[1:] *= both.rank[1:]
    height, rank = both[1]
    return [row.height * k for k, row in enumerate(both)][2] + height * rank, both[["rank", "height"]][0][1]


def from_columns(x):
    table = np.rec.fromarrays([x, x * x], dtype="f8,f8")
    other = np.zeros_like(np.rec.fromarrays([x, x], names="f0, f1"))
    table[["f0", "f1"]] = table[["f1", "f0"]]
    other[:] = x[0]
    kept = table[0].copy()
    table[0] = 0
    return sum(table[name] * other[name] for name in table.dtype.names) + kept["f1"]


def masked_by_its_own_field(x):
    table = np.zeros(4, [("alive", bool), ("energy", float)])
    table["alive"], table["energy"] = x > 0, x
    table[table["alive"]] = False, x[0] ** 2
    return table.T["energy"], table[0].item()[1]


@pytest.mark.parametrize("function", [filled, from_rows, from_columns, masked_by_its_own_field])
def test_numpy_code(function):
    check(function, X)


def moment(system):
    return np.sum(system["mass"] * np.sum(system["place"] ** 2, axis=-1) * (1 + system["kind"]))


@pytest.mark.parametrize("system", [bodies(), bodies().view(np.recarray), bodies().reshape(2, 2), bodies()[1]])
def test_a_gradient_is_a_structured_array(system):
    f, weight = differentiate(moment, backend=BACKEND), 1 + system["kind"]
    gradient = f.grad(system)
    assert (type(gradient), gradient.dtype, gradient.shape) == (type(system), BODY, system.shape)
    assert gradient["mass"] == pytest.approx(np.sum(system["place"] ** 2, axis=-1) * weight)
    assert gradient["place"] == pytest.approx(2 * (system["mass"] * weight)[..., None] * system["place"])
    assert not gradient["kind"].any() and not gradient["size"].any()
    assert f.jvp((system,), system)[1] == pytest.approx(3 * moment(system))
    assert f.hvp((system,), system)["place"] == pytest.approx(2 * gradient["place"])


def test_other_derivatives_of_a_structured_array():
    f, system = differentiate(moment, backend=BACKEND), bodies()
    assert f.check(system)
    assert f.hessian(system)["mass"]["place"][1, 1] == pytest.approx(4 * system["place"][1])
    vector, unflatten = adjoin.flatten(system)
    assert np.array_equal(unflatten(vector), system)
    squared = differentiate(lambda system: np.sum(f.grad(system)["mass"]), backend=BACKEND).grad(system)
    assert squared["place"] == pytest.approx(2 * (1 + system["kind"])[:, None] * system["place"])


def heavier(system, factor):
    system["mass"] *= factor
    return system[1:]


def test_a_result_that_is_a_structured_array():
    system = bodies()
    value, pullback = differentiate(heavier, wrt=1, backend="cpu").vjp(system, 3.0)
    assert np.array_equal(system, bodies())
    assert np.array_equal(value, heavier(bodies(), 3.0))
    assert pullback(np.ones(3, BODY)) == pytest.approx(system["mass"][1:].sum())


NAMED = np.array([("iron", 7.9), ("lead", 11.3)], [("name", "U8"), ("density", "f8")])


def test_numpy_itself_does_the_rest_where_there_is_no_derivative():
    check(lambda x: x * NAMED[1]["density"], X)
    check(lambda x: x * NAMED[NAMED["name"] == "lead"]["density"], X)
    check(lambda x, table: x * np.unique(table)["mass"], X, bodies())


def test_what_is_wrong_or_not_supported():
    fails_alike(lambda x: x * bodies()["charge"], X)
    fails_alike(lambda x, table: [x, table[4]][0], X, bodies())
    refused(lambda table: table.view("f8").sum(), bodies(), match="viewing records")


@njit
def first_of(table):
    return table[0]


def test_python_gets_a_copy_of_a_record_from_numba():
    def changed(x, table):
        first_of(table)["mass"] = x
        return table["mass"] * x

    check(changed, 2.0, bodies())


def weighed(system, same, body):
    system["mass"] *= same["size"]
    same["size"] *= system["mass"]
    body["mass"] *= body["size"]


def test_autodiff_works_in_place():
    system, body = bodies(), bodies()[0]
    d_system, d_body = adjoin.shadow((system, body))
    d_system["size"], d_body["mass"] = 1, 1
    pairs = [adjoin.Duplicated(system, d_system)] * 2
    adjoin.autodiff(adjoin.Reverse, weighed, *pairs, adjoin.Duplicated(body, d_body), backend=BACKEND)
    mass = bodies()["mass"]
    assert (system["size"], body["mass"]) == (pytest.approx(mass / 4), pytest.approx(mass[0] / 2))
    assert (d_system["mass"], d_system["size"]) == (pytest.approx(0.25), pytest.approx(mass))
    assert (d_body["mass"], d_body["size"]) == pytest.approx((0.5, mass[0]))
    with pytest.raises(adjoin.AdjoinError, match="share memory"):
        adjoin.autodiff(adjoin.Reverse, weighed, system, system[:], body, backend=BACKEND)
