"""Whatever a function reaches may change between two calls, and the function may change what it has captured."""

import dataclasses
import functools
import os
import subprocess
import sys
import types

import numpy as np
import pytest
from checks import BACKEND, fails_alike

import adjoin
from adjoin import AdjoinError, differentiate, vjp_rule

X = np.array([0.5, 1.5, 2.5])


def derivable(function, **options):
    return differentiate(function, backend=BACKEND, **options)


def assert_follows(function, change, *args):
    compiled, before = derivable(function), function(X, *args)
    assert compiled.value_and_grad(X, *args)[0] == pytest.approx(before)
    change()
    assert compiled.value_and_grad(X, *args)[0] == pytest.approx(function(X, *args))
    assert function(X, *args) != pytest.approx(before)


def test_a_class_that_changes_is_seen():
    class Base:
        rate = 0.1

        def __mul__(self, x):
            return self.rate * x

    class Other:
        rate = 0.7
        __mul__ = Base.__mul__

    class Run(Base):
        pass

    def loss(x, run):
        return np.sum(run * x) * getattr(Run, "gain", 1.0) * (2 if run else 3) + isinstance(run, Other)

    assert_follows(loss, lambda: setattr(Run, "rate", 0.5), Run())
    assert_follows(loss, lambda: delattr(Run, "rate"), Run())
    assert_follows(loss, lambda: setattr(Base, "gain", 4.0), Run())
    assert_follows(loss, lambda: setattr(Run, "__len__", lambda self: 0), Run())
    assert_follows(loss, lambda: setattr(Run, "__bases__", (Other,)), Run())


def test_a_generated_method_that_is_replaced_is_seen():
    @dataclasses.dataclass
    class Point:
        x: float

    def doubling(self, x):
        self.x = 2 * x

    assert_follows(lambda x: Point(x[0]).x, lambda: setattr(Point, "__init__", doubling))


class Slotted:
    __slots__ = ("scale",)


@pytest.mark.parametrize(
    "make", [lambda: types.ModuleType("settings"), lambda: lambda: 0, Slotted, types.SimpleNamespace]
)
def test_an_attribute_that_was_absent_is_seen(make):
    holder = make()
    assert_follows(lambda x: getattr(holder, "scale", 1.0) * np.sum(x), lambda: setattr(holder, "scale", 3.0))


def test_a_gradient_has_a_field_that_its_argument_gained():
    p, f = types.SimpleNamespace(a=1.0), derivable(lambda p: p.a**2)
    assert vars(f.grad(p)) == {"a": 2.0}
    p.b = 1.0
    assert vars(f.grad(p)) == {"a": 2.0, "b": 0.0}


def test_new_code_and_defaults_are_seen():
    def function(x, power=2.0, *, gain=1.0):
        return gain * np.sum(x**power)

    def edited(x, shift=1.0, power=3.0, *, gain=1.0):
        return gain * np.sum((x + shift) ** power)

    def reload():
        function.__code__, function.__defaults__ = edited.__code__, edited.__defaults__

    assert_follows(function, lambda: setattr(function, "__defaults__", (4.0,)))
    assert_follows(function, lambda: function.__kwdefaults__.update(gain=2.0))
    assert_follows(function, reload)
    assert_follows(lambda x: function(x, 1.0), lambda: setattr(function, "__defaults__", (1.0, 3.0, 5.0)))


def test_a_patch_of_a_library_or_a_builtin_is_seen(monkeypatch):
    assert_follows(lambda x: np.sum(np.sinc(x)), lambda: monkeypatch.setattr(np, "sinc", np.sin))
    assert_follows(lambda x: np.linalg.norm(x), lambda: monkeypatch.setattr(np.linalg, "norm", lambda x: x[0]))
    assert_follows(lambda x: abs(x[0]), lambda: monkeypatch.setitem(globals(), "abs", np.exp))


def test_the_interpreter_calls_the_function_that_is_there_now():
    def make(rate):
        def lookup():
            return eval("2.0") * rate

        return lambda x: x * lookup()

    assert [derivable(make(rate)).grad(1.0) for rate in (1.0, 3.0)] == [2.0, 6.0]


SCRIPT = """
import adjoin, settings

def loss(x):
    return getattr(settings, "scale", 1.0) * settings.Run.rate * x

print(adjoin.grad(loss, backend="python")(1.0))
"""


def test_the_next_process_sees_what_a_file_has_gained(tmp_path):
    (tmp_path / "fit.py").write_text(SCRIPT)
    environment = os.environ | {"ADJOIN_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    text = "class Base:\n    rate = 2.0\nclass Run(Base):\n    pass\n"
    for more, slope in ("", 2.0), ("scale = 3.0\n", 6.0), ("Run.rate = 5.0\n", 5.0):
        (tmp_path / "settings.py").write_text(text + more)
        run = subprocess.run([sys.executable, "fit.py"], cwd=tmp_path, env=environment, capture_output=True, check=True)
        assert float(run.stdout) == slope


# Writes to captured state


class Annealer:
    def __init__(self):
        self.temperature, self.calls, self.field = 1.0, 0, np.zeros(3)

    def loss(self, x):
        self.temperature *= 0.5
        self.calls += 1
        self.field += x
        self.last = x * x
        return self.temperature * np.sum(self.last * self.field) / self.calls


def with_state():
    """A function, and one that tells all that it has changed."""
    annealer, history, window, table = Annealer(), [], [1.0, 2], {"best": 9.0, "spare": 1}

    def loss(x):
        history.append(value := annealer.loss(x))
        window[0], window[1] = value, window[1] + 1
        if value < table["best"]:
            table["best"] = value
        table.pop("spare", None)
        return value * window[0]

    def state():
        return [*np.hstack(list(vars(annealer).values())), *history, *window, *table.values()]

    return loss, state


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_writes_to_a_closure_happen_once_for_each_call(backend):
    (plain, wanted), (loss, found) = with_state(), with_state()
    compiled = differentiate(loss, backend=backend)
    for _ in range(3):
        assert compiled.value_and_grad(X)[0] == pytest.approx(plain(X))
        assert found() == pytest.approx(wanted())


@pytest.mark.parametrize("mode", ["vjp", "jacobian", "hessian", "jvp"])
def test_every_method_writes_once(mode):
    annealer, twin, x = Annealer(), Annealer(), np.linspace(0.5, 1.5, 40)
    annealer.field, twin.field = np.zeros(40), np.zeros(40)
    method = getattr(derivable(lambda x: annealer.loss(x) * (x if mode == "jacobian" else 1.0)), mode)
    method((x,), x) if mode == "jvp" else method(x)
    twin.loss(x)
    assert np.hstack(list(vars(annealer).values())) == pytest.approx(np.hstack(list(vars(twin).values())))


def test_a_long_list_of_numbers_is_written():
    counts = [0] * 40

    def loss(x):
        counts[int(x[1])] += 1
        return counts[1] * x[0]

    assert [derivable(loss).grad(X)[0] for _ in range(2)] == [1.0, 2.0]
    assert counts[:3] == [0, 2, 0]


def test_a_call_that_starts_again_finds_the_state_as_it_was():
    def cube(x):
        return x**3

    annealer = Annealer()
    vjp_rule(cube)(lambda args, value, cotangent: 3 * np.polynomial.Polynomial([0, 0, 1])(args[0]) * cotangent)
    assert derivable(lambda x: cube(annealer.loss(x))).value_and_grad(X)[0] == pytest.approx(Annealer().loss(X) ** 3)
    assert annealer.calls == 1


def test_a_counter_does_not_compile_on_each_call():
    annealer = Annealer()
    compiled = derivable(lambda x: annealer.loss(x))
    for _ in range(2):
        compiled.grad(X)
    modules = set(sys.modules)
    compiled.grad(X)
    assert annealer.calls == 3 and set(sys.modules) == modules


def test_what_is_bound_to_the_function_is_an_argument():
    annealer = Annealer()
    derivable(annealer.loss).grad(X)
    derivable(functools.partial(Annealer.loss, annealer)).grad(X)
    assert annealer.calls == 0 and not annealer.field.any()


def test_a_changed_object_cannot_be_both_captured_and_an_argument():
    annealer = Annealer()
    with pytest.raises(AdjoinError, match="both an argument and captured"):
        derivable(lambda x, other: annealer.loss(x) * other.temperature).grad(X, annealer)


def test_an_assignment_without_nonlocal_does_not_read_the_outer_variable():
    def function(x):
        total = x

        def add():
            total = total + 1  # noqa: F823
            return total

        return add()

    fails_alike(function, 1.0)


def inner_writes(x, mode):
    gain, log, field, own = x * x, [], np.ones(2), np.ones(2)

    def amplify(y, own):
        nonlocal gain
        gain = gain * y
        log.append({"gain": gain})
        field[0] *= gain
        own *= 2
        return gain

    if mode == "plain":
        amplify(3.0, own.copy())
    elif mode == "jvp":
        differentiate(amplify).jvp((3.0, own), 1.0)
    else:
        getattr(differentiate(amplify), mode)(3.0, own)
    return gain + log[0]["gain"] ** 2 + np.sum(field * own)


@pytest.mark.parametrize("mode", ["grad", "vjp", "jvp", "hessian"])
def test_an_inner_derivative_writes_to_what_it_captures_and_not_to_its_arguments(mode):
    value, slope = derivable(inner_writes).value_and_grad(0.7, mode)
    assert value == pytest.approx(inner_writes(0.7, "plain"))
    assert slope == pytest.approx(12 * 0.7 + 36 * 0.7**3)


TOTAL = np.zeros(1)


def test_an_inner_derivative_writes_to_a_global():
    def counted(y):
        TOTAL[0] += y
        return y**3

    TOTAL[0] = 0.0
    assert derivable(lambda x: adjoin.grad(counted)(x)).grad(2.0) == 12.0
    assert TOTAL[0] == 2.0


@pytest.mark.parametrize("checked", [lambda x: x, lambda x: x[::-1], lambda x: np.asarray_chkfinite(x)])
def test_a_function_with_a_rule_may_return_its_argument_unless_that_shows(checked):
    def writing(x):
        checked(x)[0] = x[1]
        return np.sum(x * x)

    vjp_rule(checked)(lambda args, value, cotangent: (cotangent,))
    assert derivable(lambda x: np.sum(checked(x))).grad(X).tolist() == [1, 1, 1]
    with pytest.raises(AdjoinError, match="not new"):
        derivable(writing).grad(X)
