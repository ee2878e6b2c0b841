"""`check`, as a method and as a command, and the other commands that only look."""

import dataclasses
import math
import random
import sys

import numpy as np
import pytest
from checks import BACKEND, normal
from click.testing import CliRunner

import adjoin
from adjoin import AdjoinError, differentiate
from adjoin.cli import main
from adjoin.compiler.check.differences import DOUBLE, slopes

X = np.array([1.0, 2.0, 3.0])
RNG = np.random.default_rng(0)


def checked(function, *args, **options):
    return differentiate(function, **{"backend": BACKEND} | options).check(*args)


def verdicts(function, *args, **options):
    header, *rows = checked(function, *args, **options).splitlines()
    return {row.split("  ")[0]: row[header.index("verdict") :] for row in rows if not row.endswith(".")}


def failure(function, *args, **options):
    with pytest.raises(AdjoinError) as caught:
        checked(function, *args, **options)
    return str(caught.value)


def cube(x, errors, forward_error):
    return x**3


@adjoin.vjp_rule(cube)
def _(args, value, cotangent):
    return 3 * args[0] ** 2 * cotangent * (1 + args[1]), None, None


@adjoin.jvp_rule(cube)
def _(args, value, tangents):
    return 3 * args[0] ** 2 * tangents[0] * (1 + args[2])


def cubes(x, errors=0.0, forward_error=0.0):
    return np.sum(cube(x, errors, forward_error) + np.abs(x - 2))


def test_the_table_has_the_partial_derivatives_and_reads_at_a_prompt():
    table = checked(lambda x, k: np.sum(k * x**2), X, 2, wrt=("x", "k"))
    rows = [row.split() for row in repr(table).splitlines()[1:]]
    assert [row[0] for row in rows] == ["x[0]", "x[1]", "x[2]", "k"]
    np.testing.assert_allclose([list(map(float, row[1:4])) for row in rows], np.outer([4, 8, 12, 14], np.ones(3)))


def test_structures_array_results_aux_and_writes():
    @dataclasses.dataclass
    class Model:
        field: np.ndarray
        rates: list
        extra: dict

        @differentiate(wrt="self", aux=True, backend=BACKEND)
        def step(self, *, power):
            self.field[1:] *= sum(self.rates)
            return {"field": self.field**power, "z": self.extra["z"] ** 2}, np.nan

    model = Model(normal(5), [0.1] * 20, {"z": 1 + 2j, "name": "a"})
    rows = model.step.check(power=2).splitlines()[1:4]
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [
        (name, "ok") for name in ("self.field", "self.rates", "self.extra['z']")
    ]
    assert model.field.tolist() == normal(5).tolist()


def test_random_draws_are_the_same_in_every_run_and_prints_happen_once(capsys):
    def f(x, rng):
        print("running")
        return x * x * (np.random.normal() + random.random() + RNG.normal() + rng.uniform())

    rng = np.random.default_rng(1)
    assert verdicts(f, 1.5, rng) == {"x": "ok"}
    assert capsys.readouterr().out == "running\n" and rng.uniform() == np.random.default_rng(1).uniform()
    assert "Seed the random generators" in failure(lambda x: x * np.random.default_rng().normal(), 1.0)


def test_badly_scaled_arguments():
    def f(x, errors):
        return np.sin(1e9 * x[0]) + np.log(x[1]) + cube(1 + x[2], errors, errors) + np.sin(x[3])

    x = np.array([1e-9, 1e9, 1e-14, 1e6])
    assert set(verdicts(f, x, 0.0).values()) == {"ok"}
    assert "The derivative in x[2] is 3.0003 in reverse" in failure(f, x, 1e-4)


def test_noise_in_the_smallest_numbers_is_set_apart():
    x = np.append(np.full(20, 100), 1e-6).astype(np.float32)
    assert verdicts(lambda x: np.sum(x * x), x) == {"x": "ok; its smallest numbers are too noisy to tell"}


def test_a_wrong_small_entry_of_a_result():
    assert "WRONG" in failure(lambda x, error: (1e9 * x, cube(x, error, error)), 1.0, 1e-3)


@pytest.mark.parametrize("dtype, error", [(np.float64, 1e-5), (np.float32, 1e-2)])
def test_a_slightly_wrong_rule(dtype, error):
    x = normal(20).astype(dtype)
    assert verdicts(cubes, x) == {"x": "ok"}
    assert "Look at the rules of what is called here:\n  test_check.py:" in failure(cubes, x, error, error)
    assert "Look at the vjp rule" in failure(cubes, x, error, 0.0)
    assert "Look at the jvp rule" in failure(cubes, x, 0.0, error)
    assert "WRONG" in failure(cubes, x, 1e6, 1e6) and "WRONG" in failure(cubes, x, -1.0, -1.0)


def test_one_wrong_entry_among_many_is_named():
    errors = 1e-3 * (np.arange(40) == 27)
    assert "The derivative in x[27] is" in failure(cubes, 3 + normal(40), errors, errors)


def test_a_kink_is_no_fault_and_hides_none():
    assert verdicts(cubes, X) == {"x[0]": "ok", "x[1]": "kink; ok nearby", "x[2]": "ok"}
    assert "WRONG at a point nearby" in failure(cubes, X[1:2], 1e-4, 1e-4)
    assert verdicts(cubes, np.array([2 + 1e-6])) == {"x[0]": "ok"}


@pytest.mark.parametrize(
    "function, x, verdict",
    [
        (lambda x: (x + 1e13) - 1e13, 1.1, "too noisy to tell"),
        (lambda x: float(np.sin(np.float32(x))), 1.1, "ok"),
        (lambda x: np.floor(x) + x, 1.0, "ok"),
        (lambda x: (x - 1) ** 2 + 5, 1.0, "ok"),
        (lambda x: x + 1e-7 * np.sin(1e7 * x), 1.0, "ok"),
        (lambda x: np.log(1.001 - x), 1.0, "ok"),
        (lambda x: x if x == 1 else np.nan, 1.0, "no differences here"),
    ],
)
def test_hard_points(function, x, verdict):
    assert verdicts(function, x) == {"x": verdict}


def test_chaos_is_no_fault():
    def logistic(x, steps):
        for _ in range(steps):
            x = 4 * x * (1 - x)
        return x

    assert verdicts(logistic, 0.3, 15) == {"x": "ok"}
    assert verdicts(logistic, 0.3, 80) == {"x": "too noisy to tell"}


def test_differences_know_their_error():
    rng = np.random.default_rng(0)
    for noise, rate in 10 ** rng.uniform([-16, -2], [-5, 4], (100, 2)):

        def change(t):
            return math.sin(rate * t + 1) - math.sin(1) + noise * rng.normal()

        found = slopes(change, DOUBLE.epsilon, DOUBLE, lambda _: False).best
        assert abs(found.value - rate * math.cos(1)) < 2 * found.error < 300 * max(rate, 1) * noise**0.6


def test_a_branch_that_serves_one_point():
    assert checked(lambda x: 0.0 if x == 0 else np.sin(x), 0.0).endswith("ok")
    assert "path taken" in failure(lambda x: 0.0 if adjoin.stop_gradient(x) == 0 else np.sin(x), 0.0)


def test_a_mode_that_is_refused_is_left_out():
    def erf(x):
        return math.erf(x)

    @adjoin.jvp_rule(erf)
    def _(args, value, tangents):
        return float(str(tangents[0])) * math.exp(-(args[0] ** 2)) * 2 / math.sqrt(math.pi)

    _, row, note = checked(lambda x: erf(x), 0.5).splitlines()
    assert row.split()[1] == "-" and row.endswith("ok") and note.startswith("vjp is refused")


def distance(x, y):
    return np.sqrt(np.sum(x - y))


def troubled(x, centre, limit):
    harmless = np.where(x > 2, np.sqrt(x - 2), 0.0)
    u = x.copy()
    while u[0] < 3:
        u *= 1.5
        u[1:] += np.log(limit - u[1:])
    return np.sum(harmless) + np.exp(-np.linalg.norm(np.outer(u, u) @ u) / 1e5) + distance(x, centre)


@pytest.mark.parametrize("options", [{}, {"memory": "10kB"}])
def test_a_nan_is_traced_to_its_line(options):
    x = X + 0.1
    message = failure(troubled, x, x, 100.0, **options)
    assert message.startswith("the derivative in x[0] (and 2 more) of troubled is not finite")
    assert "an infinity first appears in the reverse sweep of this line\n    return np.sqrt(np.sum(" in message
    assert "called from test_check.py" in message
    message = failure(troubled, x, X, 9.0, **options)
    assert "NaN first appears in the value of this line\n    u[1:] += np.log(limit - u[1:])" in message
    assert "centre holds NaN from the start" in failure(troubled, x, X * np.nan, 100.0, **options)


def test_a_nan_in_compiled_float32_code_and_through_a_rule():
    def f(x):
        y = np.exp(x)
        return cube(y, 0.0, 0.0) * 0 + 1

    assert "an infinity first appears in the value of this line\n    y = " in failure(f, np.float32(90), backend="cpu")


def test_a_nan_that_only_forward_mode_meets():
    assert "the tangent along x[0]" in failure(lambda x: (y := 1e200 * (1e200 * x[0])) - y + x[1], np.zeros(2))


MODEL = """\
import numpy as np
from adjoin import differentiate, stop_gradient
print("imported")

@differentiate(backend="python")
def hidden(x, i=0):
    return x[i] * stop_gradient(x[i])

@differentiate(backend="python")
def right(x, i=0):
    return x[i] ** 2
"""


@pytest.mark.parametrize(
    "words, status, out, err",
    [
        (["check", "m.py:right", "--example", "np.ones(2)"], 0, "x[0]      2", "imported"),
        (["check", "m.py", "--example", "np.ones(2)"], 1, "right\nargument", "derivatives of hidden disagree"),
        (["check", "m.py:right", "--example", "np.ones(2), 5"], 1, "", "raises IndexError"),
        (["check", "m.py:right"], 2, "", "--example"),
        (["explain", "m.py:right", "--example", "np.ones(2)"], 0, "m.py:11", ""),
        (["explain", "m.py:right", "--example", "np.ones(2)", "--wrt", "y"], 2, "", "parameters of right"),
    ],
)
def test_the_commands(words, status, out, err, tmp_path, monkeypatch):
    (tmp_path / "m.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    del sys.modules["m"]
    assert result.exit_code == status and out in result.stdout and err in result.stderr, result.output
    assert "imported" not in result.stdout


def test_the_cache_command(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path))
    assert adjoin.grad(lambda x: 1234.5 * x, backend="python")(1.0) == 1234.5
    shown, cleared, after = (CliRunner().invoke(main, ["cache", *more]).stdout for more in ([], ["--clear"], []))
    assert shown.startswith(f"{tmp_path}: 1 module") and "Removed 1 module" in cleared and "0 modules" in after
