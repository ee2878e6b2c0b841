"""Compares adjoin with the plain function: its value, and its derivatives against finite differences."""

import copy
import inspect
import os
import zlib
from unittest import mock

import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

from adjoin import AdjoinError, differentiate

# Compiling takes a second or so for each function, so most tests interpret the emitted code unless asked.
BACKEND = os.environ.get("ADJOIN_TEST_BACKEND", "python")
# Unless it is to be thorough, the suite takes samples of what is slow, such as higher derivatives.
THOROUGH = bool(os.environ.get("ADJOIN_TEST_THOROUGH"))
HIGHER_EVERY = 1 if THOROUGH else 30


def sample(items, every, start=0):
    return items if THOROUGH else items[start % every :: every]


def uncompiled(function):
    """Numba takes longer to compile a whole program than Python takes to run it on a small case."""

    def run(*args):
        with mock.patch.object(CPUDispatcher, "__call__", lambda self, *a, **k: self.py_func(*a, **k), create=True):
            return function(*args)

    return run


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def positive(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, size=shape)


def children(value):
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (tuple, list)):
        return list(enumerate(value))
    return [] if inspect.isroutine(value) or isinstance(value, type) else list(getattr(value, "__dict__", {}).items())


def is_inexact(value):
    return isinstance(value, (float, complex, np.ndarray, np.inexact)) and np.asarray(value).dtype.kind in "fc"


def leaves(value, like):
    """What `value` has where `like` has real or complex numbers."""
    if is_inexact(like):
        return [np.asarray(value)]
    get = (lambda key: value[key]) if isinstance(like, (dict, tuple, list)) else lambda key: getattr(value, key)
    return [leaf for key, child in children(like) if leaves(child, child) for leaf in leaves(get(key), child)]


def flat(value, like):
    parts = [part for leaf in leaves(value, like) for part in (leaf.real.ravel(), leaf.imag.ravel())]
    return np.concatenate([np.zeros(0), *parts])


def mapped(function, value):
    """A copy, with `function` applied to each real or complex leaf."""
    if is_inexact(value):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, child) for key, child in value.items()}
    if isinstance(value, (tuple, list)):
        items = [mapped(function, child) for child in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    result = copy.copy(value)
    for key, child in children(value):
        object.__setattr__(result, key, mapped(function, child))
    return result


def random_like(value, rng):
    def draw(x):
        noise = rng.normal(size=np.shape(x)) + (1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else 0)
        return np.asarray(noise, x.dtype) if isinstance(x, np.ndarray) else type(x)(noise)

    return mapped(draw, value)


def assert_same(got, want, tolerance):
    """The same structure, shapes, types of number and values."""
    if isinstance(want, (np.ndarray, np.generic, int, float, complex)):
        assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray), (got, want)
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape
        assert got.dtype == want.dtype, (got.dtype, want.dtype)
        scale = np.abs(want[np.isfinite(want)].astype(complex)).max(initial=1.0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
    elif children(want):
        assert [key for key, _ in children(got)] == [key for key, _ in children(want)]
        for (_, one), (_, other) in zip(children(got), children(want)):
            assert_same(one, other, tolerance)
    else:
        assert got == want


def check(function, *args, wrt=None, backend=None, step=None, higher=None, slow=False):
    """Both modes, with respect to the positions in `wrt`: by default every argument that holds a float.

    Unless the suite is to be thorough, reverse mode alone is tried on what is `slow` to compile, and on two in three of
    the library's checks.
    """
    wrt = tuple(k for k, arg in enumerate(args) if leaves(arg, arg)) if wrt is None else wrt
    f, rng = differentiate(function, wrt=wrt, backend=backend or BACKEND), np.random.default_rng(1)
    function = uncompiled(function) if slow and not THOROUGH else function
    point, before = tuple(args[k] for k in wrt), copy.deepcopy(args)
    want, direction = function(*copy.deepcopy(args)), random_like(point, rng)
    single = any(leaf.dtype.char in "fF" for leaf in leaves((args, want), (args, want)))
    loose, tight = (3e-3, 1e-5) if single else (1e-6, 1e-10)
    step = step or (1e-2 if single else 1e-4)

    def slope_of(measure):
        def at(distance):
            moved = list(copy.deepcopy(args))
            for k, along in zip(wrt, direction):
                steps = iter(leaves(along, along))
                moved[k] = mapped(lambda x: _shifted(x, distance * next(steps)), moved[k])
            return measure(*moved)

        return (at(-2 * step) - 8 * at(-step) + 8 * at(step) - at(2 * step)) / (12 * step)

    slope = slope_of(lambda *moved: flat(function(*moved), want))
    scale = max(np.abs(slope).max(initial=0), 1.0)
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    lot = zlib.crc32(test.encode())
    # The library is traced like any code, so its two modes come from the same rules.
    if not THOROUGH and (slow or test.startswith("tests/library") and higher is None and lot % 3):
        scalar = isinstance(want, (float, np.floating))
        value, found = f.value_and_grad(*args) if scalar else f.vjp(*args)
        weights = 1.0 if scalar else random_like(want, rng)
        assert_same(value, want, tight)
        gradient = found if scalar else found(weights)
        assert _forms(gradient, point) == _forms(point, point)
        found = flat(gradient, point) @ flat(direction, point)
        assert found == pytest.approx(flat(weights, want) @ slope, abs=loose * scale * slope.size**0.5)
        np.testing.assert_array_equal(flat(args, args), flat(before, args))
        return
    value, tangent = f.jvp(args, direction)
    assert_same(value, want, tight)
    np.testing.assert_allclose(flat(tangent, want), slope, rtol=0, atol=loose * scale)

    value, pullback = f.vjp(*args)
    assert_same(value, want, tight)
    weights = random_like(want, rng)
    expected = flat(weights, want) @ flat(tangent, want)
    for _ in range(2):
        gradient = pullback(weights)
        assert _forms(gradient, point) == _forms(point, point)
        assert flat(gradient, point) @ flat(direction, point) == pytest.approx(expected, abs=30 * tight * scale)
    if isinstance(want, (float, np.floating)):
        np.testing.assert_allclose(flat(f.grad(*args), point) * weights, flat(gradient, point), atol=30 * tight * scale)
    if higher is None:
        higher = lot % HIGHER_EVERY == 0 and not single
    if higher:
        _check_higher(f, args, point, want, direction, weights, slope_of, 100 * loose)
    np.testing.assert_array_equal(flat(args, args), flat(before, args))


def _forms(value, like):
    return [(x.shape, x.dtype.type) for x in leaves(value, like)]


def _check_higher(f, args, point, want, direction, weights, slope_of, tolerance):
    """Each derivative against finite differences of the one below it, and batches against single directions."""

    def assert_close(got, expected):
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1.0))

    options = f._options()

    def series(*moved):
        if options["backend"] == "record":  # which has no Taylor mode
            return np.array([flat(each, want) for each in f.jvp(moved, direction)])
        return np.array([flat(each, want) for each in f.taylor(moved, direction, 3)])

    for got, expected in zip(series(*args)[1:], slope_of(series)):
        assert_close(got, expected)

    def pulled(weights, *given):
        return f.vjp(*given)[1](weights)

    outer = differentiate(pulled, tuple(k + 1 for k in options["wrt"]), backend=options["backend"])
    expected = slope_of(lambda *moved: flat(pulled(weights, *moved), point))
    assert_close(flat(outer.jvp((weights, *args), direction)[1], point), expected)
    assert_close(flat(outer.vjp(weights, *args)[1](direction), point), expected)  # a Hessian is symmetric
    if isinstance(want, (float, np.floating)):
        assert_close(flat(f.hvp(args, direction), point) * weights, expected)
    if all(isinstance(x, (float, np.ndarray)) and np.isrealobj(x) for x in point) and flat(point, point).size <= 200:
        blocks = f.jacobian(*args)
        products = [
            sum(np.tensordot(block, d, d.ndim) for block, d in zip(row, leaves(direction, point), strict=True))
            for row in _rows(blocks, want)
        ]
        assert_close(flat(products, [np.zeros(1)] * len(products)), series(*args)[1])


def _rows(blocks, like):
    """What a Jacobian has for each real leaf of the result."""
    if is_inexact(like) or isinstance(like, list) and isinstance(blocks, tuple):
        return [blocks]
    get = (lambda key: blocks[key]) if isinstance(like, (dict, tuple, list)) else lambda key: getattr(blocks, key)
    return [row for key, child in children(like) if leaves(child, child) for row in _rows(get(key), child)]


def _shifted(x, change):
    if not isinstance(x, np.ndarray):
        return type(x)(x + change)
    result = x.copy(order="K")
    result += change
    return result


def refused(function, *args, match, wrt=None, backend=None):
    """The refusal says this, and names a line of the function's file."""
    with pytest.raises(AdjoinError, match=match) as caught:
        differentiate(function, wrt=wrt, backend=backend or BACKEND).vjp(*args)
    assert f"{os.path.basename(inspect.unwrap(function).__code__.co_filename)}:" in str(caught.value)


def fails_alike(function, *args, backend=None):
    """The derivative raises the exception that the plain function does."""
    with pytest.raises(Exception) as plain:
        function(*copy.deepcopy(args))
    with pytest.raises(plain.type):
        differentiate(function, backend=backend or BACKEND).vjp(*args)


def table(*rows, **options):
    """Turns rows of `(function, *args)` into a test: `test_name = table(...)`. A failure is named by its line."""

    @pytest.mark.parametrize("row", rows, ids=[f"line{row[0].__code__.co_firstlineno}" for row in rows])
    def test(row):
        check(*row, **options)

    return test
