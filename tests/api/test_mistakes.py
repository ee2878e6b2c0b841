"""What a newcomer gets wrong first, mostly by habits from other tools. Each message names the cause and the cure."""

import functools

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.integrate import romb
from scipy.interpolate import krogh_interpolate
from scipy.optimize import nnls

import adjoin
from adjoin import Active, AdjoinError, Reverse, autodiff, cli

differentiate = functools.partial(adjoin.differentiate, backend="python")
X = np.array([1.0, 2.0])


def loss(x, k):
    return np.sum(k * x**2)


def silent(x):
    x *= 2


def decay(k):
    return romb(np.exp(-k * np.arange(5.0)))


def interpolated(y):
    return float(krogh_interpolate([0.0, 1.0], y, 0.3))


def fitted(y):
    return nnls(np.eye(2), y)[0][0]


@pytest.mark.parametrize(
    "call, error, cause, cure",
    [
        (lambda: differentiate(loss, argnums=1), TypeError, "no option argnums", "wrt chooses the arguments"),
        (lambda: differentiate(has_aux=True), TypeError, "no option has_aux", "aux=True"),
        (lambda: adjoin.grad(loss, argnum=1), TypeError, "no option argnum", "wrt chooses the arguments"),
        (lambda: differentiate(loss).grad(X, 1.0, wrt="k"), TypeError, "keyword argument 'wrt'", "to differentiate"),
        (lambda: differentiate(loss).vjp(X, 1.0, 1.0), TypeError, "too many", "arguments of loss(x, k)"),
        (lambda: differentiate(loss).backward(), AttributeError, "no attribute 'backward'", "grad, value_and_grad"),
        (lambda: differentiate(loss, wrt="x, k"), AdjoinError, "parameters of loss are: x, k", "a tuple of them"),
        (lambda: differentiate(loss, memory="2 gigs"), AdjoinError, "not '2 gigs'", '"2GB"'),
        (lambda: differentiate(loss).source(X, 1.0), AdjoinError, "the mode must be", 'source("grad", x)'),
        (lambda: differentiate(loss).jvp((X, 1.0), (X,)), AdjoinError, "a tuple of 1", "Leave out the tuple"),
        (lambda: differentiate(silent).grad(X), AdjoinError, "returns nothing", "adjoin.autodiff"),
        (lambda: differentiate(lambda a: a[0, 1]).grad([[1.0, 2.0]]), AdjoinError, "a list takes one", "np.array"),
        (lambda: differentiate(lambda x: x.at[0].set(1)).vjp(X), AdjoinError, "have no `.at`", "x[i] = y"),
        (lambda: differentiate(decay).grad(1.0), AdjoinError, "rule for scipy.integrate.romb", "vjp_rule"),
        (
            lambda: differentiate(interpolated).grad(X),
            AdjoinError,
            "scipy.interpolate.krogh_interpolate",
            "supported.md",
        ),
        (lambda: differentiate(fitted).grad(X), AdjoinError, "rule for scipy.optimize.nnls", "vjp_rule"),
        (lambda: autodiff(Reverse, loss, Active, Active(X), 1.0), AdjoinError, "without a value", "Leave it out"),
    ],
)
def test_calls(call, error, cause, cure):
    with pytest.raises(error) as caught:
        call()
    message = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert cause in message and cure in message


def test_arrays_of_another_library():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(AdjoinError, match=r"(?s)x is a Array\w*, which is not supported.*np.asarray.*to_jax"):
        differentiate(loss).grad(jnp.ones(2), 1.0)
    with pytest.raises(AdjoinError, match=r"(?s)no rule for this use of a Array.*np.asarray"):
        differentiate(lambda k, data: float((k * data)[0])).grad(1.0, jnp.ones(2))
    with pytest.raises(AdjoinError, match=r"(?s)cannot be returned.*with NumPy"):
        differentiate(lambda x: jnp.sum(x)).grad(X)


@pytest.mark.parametrize(
    "target, example, cause, cure",
    [
        ("test_mistakes.loss", "1.0, 2.0", "no module test_mistakes.loss", "file.py:name"),
        ("test_mistakes:loss", "ones(2), 2.0", "'ones' is not defined", '"np.ones(3), 0.1"'),
    ],
)
def test_commands(target, example, cause, cure, monkeypatch):
    monkeypatch.syspath_prepend("")  # the command adds to the path
    result = CliRunner().invoke(cli.main, ["emit", target, "--example", example])
    assert result.exit_code == 2 and cause in result.output and cure in result.output
