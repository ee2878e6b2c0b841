"""The decorator and its methods: what they take, what they give, and what they say when they cannot."""

import functools
import inspect
import math
import pickle
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np
import pytest
import scipy.optimize
from checks import BACKEND, check, fails_alike, normal
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import AdjoinError

differentiate = functools.partial(adjoin.differentiate, backend=BACKEND)
on_both_backends = pytest.mark.parametrize("backend", ["python", "cpu"])
X, Y = normal(3), normal(3, seed=1)
SCALE, POWER, WEIGHTS, SETTINGS = 2.0, 2, np.ones(3), {"gain": 1.0}
Point = namedtuple("Point", "x y")


def weighted(x, k, steps=2):
    """Some text."""
    return steps * k * np.sum(x * x)


def dot(a, b):
    return np.sum(a * b)


def square_in_place(x, y):
    x *= x
    return np.sum(x * y)


def helper(x):
    return x * x


@differentiate
def decorated(x):
    return np.sum(x**3)


@dataclass(frozen=True)
class Model:
    w: np.ndarray
    bias: float
    layers: int = 2
    label: str = "m"

    def plain(self, x):
        return self.layers * np.sum(self.w * x) + self.bias

    @differentiate
    def loss(self, x):
        return self.plain(x)

    @differentiate(wrt="self")
    def fit(self, x):
        return self.plain(x)

    @staticmethod
    @differentiate
    def static(x):
        return x * x

    @differentiate
    @staticmethod
    def static_inside(x):
        return x * x

    @differentiate
    @classmethod
    def of_class(cls, x):
        return cls.layers * x

    @classmethod
    @differentiate
    def of_class_outside(cls, x):
        return cls.layers * x

    __call__ = plain


# The methods


def test_the_function_is_untouched():
    f = differentiate(weighted)
    assert f(X, 3.0, steps=1) == weighted(X, 3.0, 1)
    assert (f.__name__, f.__doc__, inspect.signature(f)) == ("weighted", "Some text.", inspect.signature(weighted))


def test_a_decorated_function_can_be_called_by_another():
    assert_allclose(differentiate(lambda x: 2 * decorated(x)).grad(X), 6 * X**2)
    assert_allclose(differentiate(decorated).grad(X), 3 * X**2)


def test_pickling_for_worker_processes():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    f = differentiate(weighted)
    f.grad(X, 1.0)
    assert_allclose(pickle.loads(pickle.dumps(f.grad))(X, 1.0), 4 * X)
    assert_allclose(pickle.loads(pickle.dumps(Model(Y, 0.0).loss.grad))(X), 2 * Y)


@pytest.mark.parametrize("backend", ["python", "cpu", "auto"])
def test_backends(backend):
    f = differentiate(weighted, backend=backend)
    value, gradient = f.value_and_grad(X, 3.0)
    assert value == pytest.approx(weighted(X, 3.0))
    assert_allclose(gradient, 12 * X)
    assert ("@compiled" in f.source("value_and_grad", X, 3.0)) == (backend != "python")


def test_short_forms():
    assert_allclose(adjoin.grad(weighted, wrt="k", backend=BACKEND)(X, 3.0), 2 * X @ X)
    assert_allclose(adjoin.value_and_grad(lambda x: x * x, backend=BACKEND)(3.0), (9.0, 6.0))


def test_value_and_grad_fits_scipy():
    f = differentiate(lambda x, target: np.sum((x - target) ** 2))
    assert_allclose(scipy.optimize.minimize(f.value_and_grad, X, args=(Y,), jac=True).x, Y, atol=1e-6)


def test_jvp():
    assert_allclose(differentiate(weighted).jvp((X, 3.0), Y), (weighted(X, 3.0), 12 * X @ Y))
    assert_allclose(differentiate(dot, wrt=(1, 0)).jvp((X, Y), (X, 0 * Y))[1], X @ X)


@pytest.mark.parametrize("mode", ["grad", "value_and_grad", "vjp", "jvp"])
def test_source_is_a_module(mode):
    scope = {}
    exec(differentiate(weighted, backend="python").source(mode, X, k=3.0), scope)
    assert callable(scope[f"weighted_{mode}"])


def test_keywords_and_defaults():
    def f(x, /, k=2.0, *more, shift=0.0, **rest):
        return k * x * x + shift * x + sum(more) * x + rest.get("extra", 0.0) * x

    g = differentiate(f).grad
    assert [g(1.0), g(1.0, k=3.0), g(1.0, 1.0, 2.0, 3.0), g(1.0, shift=1.0, extra=2.0)] == [4, 6, 7, 7]
    assert differentiate(f, wrt="shift").grad(3.0) == 3
    assert differentiate(f, wrt="more").grad(3.0, 1.0, 1.0, 1.0) == (3, 3)
    assert differentiate(f, wrt=2).grad(3.0, 1.0, 1.0) == 3
    with pytest.raises(TypeError, match="missing"):
        g()


def test_threads():
    f = differentiate(lambda x, k: np.sum(np.sin(k * x)))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: f.grad(X, k), np.arange(16.0)))
    assert_allclose(found, [k * np.cos(k * X) for k in range(16)])


# wrt


@pytest.mark.parametrize(
    "wrt, want",
    [(None, 12.0), ("x", 12.0), (1, 8.0), (-2, 8.0), ("steps", 6.0), (("k", 0), (8.0, 12.0)), (("k",), (8.0,))],
)
def test_wrt(wrt, want):
    assert differentiate(weighted, wrt=wrt).grad(2.0, 1.5) == want


@pytest.mark.parametrize("wrt", ["y", "", 3, -4, (), ("x", 0), 1.0, 0.0, True, ("x", None), {"x"}, (("x",),)])
def test_a_bad_wrt_is_refused_at_once(wrt):
    with pytest.raises(AdjoinError, match="wrt"):
        differentiate(weighted, wrt=wrt)


def test_integers_named_in_wrt_are_real():
    f = differentiate(lambda x: np.sum(np.asarray(x) ** 2) / 4)
    assert f.grad(3) == 1.5
    assert_array_equal(f.grad(np.array([1, 3])), np.array([0.5, 1.5]), strict=True)
    assert f.grad([1, 3.0]) == [0.5, 1.5]


@pytest.mark.parametrize("value", ["text", None, True, np.array([True]), math.sin])
def test_wrt_with_nothing_real_has_no_gradient(value):
    assert differentiate(lambda x, y: y * y, wrt=(0, 1)).grad(value, 2.0) == (None, 4.0)


# What can be differentiated


def test_methods():
    model = Model(Y, 0.5)
    assert model.loss(X) == model.plain(X)
    for gradient in (model.loss.grad(X), Model.loss.grad(model, X), differentiate(model.plain).grad(X)):
        assert_allclose(gradient, 2 * Y)
    assert_allclose(model.loss.jvp((X,), X)[1], 2 * X @ Y)
    assert_allclose(Model(X, 0.5, 3).loss.grad(x=X), 3 * X)
    assert_allclose(model.fit.grad(X).w, 2 * X)
    assert_allclose(differentiate(model).grad(X), 2 * Y)


def test_a_bound_decorated_method_as_a_function():
    model = Model(Y, 0.5)
    assert list(inspect.signature(model.loss).parameters) == ["x"]
    assert_allclose(differentiate(model.loss).grad(X), 2 * Y)
    assert_allclose(differentiate(lambda x: model.loss(x)).grad(X), 2 * Y)
    assert_allclose(differentiate(lambda x, f: f(x)).grad(X, model.loss), 2 * Y)


@pytest.mark.parametrize("owner", [Model, Model(Y, 0.5)])
def test_static_and_class_methods(owner):
    assert owner.static.grad(3.0) == owner.static_inside.grad(3.0) == 6
    assert owner.static_inside(3.0) == 9
    assert (owner.of_class(3.0), owner.of_class.grad(3.0), owner.of_class_outside(3.0)) == (6, 2, 6)
    assert differentiate(lambda x: owner.static_inside(x) + owner.of_class(x)).grad(3.0) == 8


def test_partial():
    assert differentiate(functools.partial(weighted, X)).grad(1.0) == pytest.approx(2 * X @ X)
    for k in (1.0, 3.0):
        assert_allclose(differentiate(functools.partial(weighted, k=k, steps=1)).grad(X), 2 * k * X)


def test_numba_dispatcher():
    assert_allclose(differentiate(numba.njit(weighted), wrt="k").grad(X, 1.0), 2 * X @ X)


def test_a_wrapper_is_not_skipped():
    @functools.wraps(helper)
    def doubled(*args, **kwargs):
        return 2 * helper(*args, **kwargs)

    assert (differentiate(helper).grad(3.0), differentiate(doubled).grad(3.0)) == (6, 12)


def test_library_functions():
    assert differentiate(np.sin).grad(0.0) == differentiate(math.sin).grad(0.0) == 1
    assert_allclose(differentiate(np.linalg.norm).grad(X), X / np.linalg.norm(X))


@pytest.mark.parametrize("name", ["entry", "np", "tape", "chain", "captured", "tangent", "float", "self", "numba"])
def test_parameter_names_hide_nothing(name, tmp_path):
    text = f"def f({name}, x):\n    return (({name} ** 0.5 * x).sum() + float_(1)) ** 2, (1e999, float32)\n"
    (path := tmp_path / "named.py").write_text(text)
    scope = {"__name__": "named", "float_": float, "float32": np.float32(1)}
    exec(compile(text, path, "exec"), scope)
    f = differentiate(scope["f"], wrt=name, aux=True)
    gradient, aux = f.grad(np.ones(1), np.ones(1))
    assert (gradient, aux) == (2, (np.inf, 1))
    assert f.jvp((np.ones(1), np.ones(1)), np.ones(1))[1] == f.vjp(np.ones(1), np.ones(1))[1](1.0) == 2


# Gradients and arguments


def test_a_gradient_looks_like_its_argument():
    def f(p):
        return p["model"].plain(p["point"].x) * p["point"].y + p["list"][1][0] * p["list"][0]

    single = X.astype(np.float32)
    p = {"model": Model(single, 0.5), "point": Point(Y, np.float32(2)), "list": [3.0, (4.0, 1)], "mask": X > 0}
    gradient = differentiate(f).grad(p)
    assert list(gradient) == list(p) and gradient["mask"] is None and gradient["list"] == [4.0, (3.0, None)]
    model, point = gradient["model"], gradient["point"]
    assert (type(model), model.w.dtype, model.layers, model.label) == (Model, np.float32, None, None)
    assert (type(model.bias), type(point), type(point.y), point.x.shape) == (float, Point, np.float32, (3,))
    assert differentiate(f).jvp((p,), gradient)[1] > 0


def test_objects_are_rebuilt_without_init():
    class Counted:
        __slots__ = ("x",)
        made = []

        def __init__(self, x):
            self.x = x
            self.made.append(x)

    assert differentiate(lambda c: c.x**2).grad(Counted(3.0)).x == 6
    assert Counted.made == [3.0]


@pytest.mark.parametrize("x", [2.0, np.float64(2), np.float32(2), np.array(2.0), np.ones((0, 2)), np.ones((2, 3)).T])
def test_class_shape_and_float_type(x):
    gradient = differentiate(lambda x: np.sum(x * x * 0.5)).grad(x)
    assert type(gradient) is type(x)
    assert_array_equal(gradient, x, strict=True)


@on_both_backends
def test_arguments_are_never_changed(backend):
    x, tangent, f = X.copy(), Y.copy(), differentiate(square_in_place, backend=backend)
    assert_allclose(f.grad(x, Y), 2 * X * Y)
    f.jvp((x, Y), tangent)
    assert_array_equal([x, tangent], [X, Y])
    x.flags.writeable = False
    assert_allclose(f.grad(x, Y), 2 * X * Y)


def test_structures_are_never_changed():
    def f(x, state, log):
        state["sum"] += x
        log.append(x)
        return state["sum"] * log[-1]

    state, log = {"sum": 1.0}, [1.0]
    assert differentiate(f).grad(2.0, state, log) == 5
    assert (state, log) == ({"sum": 1.0}, [1.0])


def test_leaves_are_independent():
    assert_array_equal(differentiate(dot).grad(X, X), X)
    one, other = differentiate(lambda a, b: np.sum(a + b), wrt=(0, 1)).grad(X, X)
    assert not np.shares_memory(one, other)


def test_overlap_is_refused_if_written():
    f, x = differentiate(square_in_place), np.arange(6.0)
    assert_allclose(f.grad(x[::2], x[1::2]), 2 * x[::2] * x[1::2])
    for args in ((x, x), (x[:3], x[2:5])):
        with pytest.raises(AdjoinError, match=r"(?s)test_api.py:\d+.*x \*= x.*x shares its memory with y"):
            f.grad(*args)


@on_both_backends
def test_a_pullback_owns_its_data(backend):
    x, f = X.copy(), differentiate(lambda x: np.exp(x * x), backend=backend)
    value, pullback = f.vjp(x)
    x[:], value[:], cotangent = 0, 0, Y.copy()
    f.vjp(Y)[1](X)
    for _ in range(2):
        gradient = pullback(cotangent)
        assert_allclose(gradient, 2 * X * np.exp(X * X) * Y)
        gradient[:] = 0


def test_a_pullback_outlives_changes_to_what_was_captured():
    weights = np.ones(3)
    pullback = differentiate(lambda x: x * weights).vjp(X)[1]
    weights[:] = 5
    assert_array_equal(pullback(Y), Y)


def test_results_do_not_share_memory_with_arguments():
    f = differentiate(lambda x: x)
    value, tangent = f.jvp((X,), Y)
    assert not np.shares_memory(tangent, Y) and not np.shares_memory(value, X)
    assert not np.shares_memory(f.vjp(X)[1](Y), Y)


def test_aux():
    f = differentiate(lambda x: (x * x, {"double": 2 * x, "note": "ok"}), aux=True)
    aux = {"double": 6.0, "note": "ok"}
    assert f.grad(3.0) == (6, aux)
    assert f.value_and_grad(3.0) == ((9, aux), 6)
    assert f.jvp((3.0,), 1.0) == (9, 6, aux)
    value, pullback, found = f.vjp(3.0)
    assert (value, pullback(2.0), found) == (9, 12, aux)


def test_stop_gradient():
    assert_array_equal(differentiate(lambda x: dot(x, adjoin.stop_gradient(x))).grad(X), X)


# Mistakes


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: differentiate("x"), "needs a function"),
        (lambda: differentiate(dot, backend="gpu"), "backend must be one of"),
        (lambda: differentiate(backend="gpu"), "backend must be one of"),
        (lambda: differentiate(lambda: 1.0), "parameters of function are: none"),
        (lambda: differentiate(dot).source("curl", X, Y), "mode must be one of"),
        (lambda: differentiate(dot).jvp(X, Y), "one tuple"),
        (lambda: differentiate(dot).jvp((X, Y), np.ones(4)), r"tangent must be numbers of shape \(3,\)"),
        (lambda: differentiate(dot).jvp((X, Y), 1.0), r"tangent must be numbers of shape \(3,\)"),
        (lambda: differentiate(dot).jvp((X, Y), None), "tangent must be numbers"),
        (lambda: differentiate(dot).jvp((X, Y), 1j * X), "tangent must be numbers"),
        (lambda: differentiate(dot, (0, 1)).jvp((X, Y), X), "tangent must be a tuple or list of 2"),
        (lambda: differentiate(lambda p: p["a"]).jvp(({"a": 1.0},), {"b": 1.0}), "tangent is a dict of"),
        (lambda: differentiate(lambda p: p[0][0]).jvp(([X],), [X, X]), "tangent must be a tuple or list of 1"),
        (
            lambda: differentiate(lambda p: p[0][0]).jvp((((1.0,),),), ((1.0, 2.0),)),
            r"tangent\[0\] must be a tuple or list of 1",
        ),
        (lambda: differentiate(helper).vjp(X)[1](np.ones(2)), r"cotangent must be numbers of shape \(3,\)"),
        (lambda: differentiate(helper).grad(X), r"(?s)test_api.py:\d+.*return x \* x.*vjp"),
        (lambda: differentiate(lambda x: (x, x)).grad(1.0), "scalar result"),
        (lambda: differentiate(lambda x: None).grad(1.0), "returns nothing"),
        (lambda: differentiate(helper, aux=True).grad(1.0), "aux"),
        (lambda: differentiate(dot).grad(X, np.ma.array(Y)), "MaskedArray"),
        (lambda: differentiate(lambda x, n, m: x * (n % m)).grad(1.0, 2**70, 3), "64 bits"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(AdjoinError, match=message):
        call()


def test_the_form_of_a_refusal():
    def inner(x):
        return np.ma.sum(x)

    def middle(x):
        return 2 * inner(x)

    def outer(x):
        return middle(x) * x[0]

    with pytest.raises(AdjoinError) as caught:
        differentiate(outer).grad(X)
    lines, first = str(caught.value).splitlines(), inner.__code__.co_firstlineno
    assert lines[0].startswith(f"test_api.py:{first + 1}: ") and "sum" in lines[0]
    assert lines[1:4] == [
        "    return np.ma.sum(x)",
        f"  called from test_api.py:{first + 4}: return 2 * inner(x)",
        f"  called from test_api.py:{first + 7}: return middle(x) * x[0]",
    ]
    assert lines[4:], "a refusal ends with a way out"


# Later calls


def test_changed_globals_and_helpers_are_seen(monkeypatch):
    f = differentiate(lambda x: SCALE * SETTINGS["gain"] * np.sum(WEIGHTS) * helper(x) ** POWER)
    this = sys.modules[__name__]
    assert f.grad(1.0) == 24
    for change, want in [
        (lambda: monkeypatch.setattr(this, "SCALE", 1.0), 12),
        (lambda: monkeypatch.setattr(this, "POWER", 1), 6),
        (lambda: monkeypatch.setattr(this, "WEIGHTS", np.ones((2, 2))), 8),
        (lambda: WEIGHTS.fill(2), 16),
        (lambda: monkeypatch.setitem(SETTINGS, "gain", 0.5), 8),
        (lambda: monkeypatch.setattr(helper, "__code__", (lambda x: x**3).__code__), 12),
        (lambda: monkeypatch.setattr(this, "helper", lambda x, k=5.0: k * x), 20),
        (lambda: monkeypatch.setattr(helper, "__defaults__", (6.0,)), 24),
    ]:
        change()
        assert f.grad(1.0) == want


def test_changed_closure_variables_are_seen():
    f, k, g = differentiate(lambda x: k * g(x)), 2.0, np.sin
    assert f.grad(0.0) == 2
    k = 3
    assert f.grad(0.0) == 3
    g = np.cos
    assert f.grad(0.0) == 0


def test_changed_methods_are_seen(monkeypatch):
    model = Model(Y, 0.5)
    assert_allclose(model.loss.grad(X), 2 * Y)
    monkeypatch.setattr(Model, "plain", lambda self, x: np.sum(x))
    assert_allclose(model.loss.grad(X), 1)


def test_other_shapes_and_types():
    f = differentiate(dot, wrt=(0, 1))
    for one, other in [((3,), (3,)), ((5,), (5,)), ((1,), (4,)), ((4,), (1,)), ((2, 1), (1, 3)), ((3,), (3,))]:
        for dtype in (np.float64, np.float32):
            a, b = np.ones(one, dtype), np.ones(other, dtype)
            for gradient, x in zip(f.grad(a, b), (a, b)):
                assert_array_equal(gradient, x * ((a * b).size // x.size), strict=True)
    assert f.grad(2.0, 3.0) == (3, 2)
    with pytest.raises(ValueError, match="broadcast"):
        f.grad(np.ones(2), np.ones(3))


def test_other_strings_axes_and_callees():
    f = differentiate(lambda x, g, axis, how: g(x).sum(axis)[0] * (2 if how == "twice" else 1))
    x = np.zeros((2, 2))
    assert f.grad(x, np.sin, 0, "once").tolist() == [[1, 0], [1, 0]]
    assert f.grad(x, np.sin, 1, "once").tolist() == [[1, 1], [0, 0]]
    assert f.grad(x, np.sin, 1, "twice").tolist() == [[2, 2], [0, 0]]
    assert f.grad(x, np.cos, 1, "twice").tolist() == [[0, 0], [0, 0]]


# Meaning


def test_values_are_numpys():
    def shifted(x):
        x[1:] += x[:-1]
        return x * 0.1

    check(shifted, normal(5).astype(np.float32), backend="cpu")


def test_a_domain_error_gives_nan():
    assert np.isnan(differentiate(lambda x: math.sqrt(x)).value_and_grad(-1.0)).all()
    assert differentiate(lambda x: 1 / x).value_and_grad(0.0) == (np.inf, -np.inf)


def test_the_path_taken_and_unused_nans():
    assert differentiate(lambda x: x * x if x > 0 else -x).grad(-2.0) == -1
    assert differentiate(lambda x: np.where(x > 0, np.sqrt(x), 0).sum()).grad(np.array([-1, 0.25])).tolist() == [0, 1]


@on_both_backends
def test_prints_happen_once(backend, capsys):
    def f(x):
        print("at", x)
        return x * x

    pullback = differentiate(f, backend=backend).vjp(3.0)[1]
    assert pullback(1.0) == pullback(1.0) == 6
    assert capsys.readouterr().out == "at 3.0\n"


class Diverged(Exception):
    pass


@on_both_backends
def test_exceptions_arrive(backend):
    def f(x, k):
        if x[k] > 1:
            raise Diverged("too large")
        return x[k]

    fails_alike(f, np.full(2, 5.0), 0, backend=backend)
    fails_alike(f, np.ones(2), 2, backend=backend)


def test_endless_recursion():
    def f(x):
        return x if x < 0 else f(x + 1)

    fails_alike(f, 1.0)


def test_a_gufunc_takes_only_its_inputs():
    @numba.guvectorize(["void(f8[:], f8[:])"], "(n)->()")
    def norm(v, out):
        out[0] = (v * v).sum()

    assert adjoin.grad(norm, backend="python")(np.array([1.0, 2.0])).tolist() == [2, 4]
