"""Tries one random program in every way that it asks for, and says what came of it. A fault is an exception."""

import copy
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from checks import assert_same, flat, leaves, mapped, random_like

from adjoin import Active, AdjoinError, Duplicated, Reverse, autodiff, differentiate, shadow
from adjoin.runtime.codegen import threads

ROUNDING = 1e-9  # between two ways of computing the same number
DIFFERENCES = 1e-6  # between a derivative and finite differences; two of those must agree ten times better
STEPS = 1e-4, 1e-5, 1e-6, 1e-7
LARGEST = 1e6
SMALL_MEMORY = 600


class Unsettled(Exception):
    """The plain function overflows, or its finite differences do not converge: there is nothing to compare with."""


def assert_close(got, want, tolerance, what):
    assert np.isfinite(want).all(), what
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1.0), err_msg=what)


def slope(at):
    """The derivative of `at` at 0. The step shrinks until the two sides agree, so that no kink is within it."""
    here = at(0.0)
    for step in STEPS:
        a, b, c, d = (at(k * step) for k in (-2, -1, 1, 2))
        left, right = (a - 4 * b + 3 * here) / (2 * step), (4 * c - d - 3 * here) / (2 * step)
        found = (a - 8 * b + 8 * c - d) / (12 * step)
        if np.abs(left - right).max(initial=0.0) <= DIFFERENCES / 10 * np.abs(found).max(initial=1.0):
            return found
    raise Unsettled


def attempt(program, folder, samples=()):
    """What is to be counted, once for each point. `samples` names the slow comparisons that are wanted.

    Further points take other paths at other sizes, and cost little, since they seldom need other code.
    """
    path = Path(tempfile.mkdtemp(dir=folder), "program.py")
    path.write_text(program.text)
    module, seen, loaded = runpy.run_path(str(path)), [], set(sys.modules)
    for point in module["points"]:
        trial = Trial(program, module["program"], module["arguments"](*point), module["wrt"], samples)
        try:
            with np.errstate(invalid="ignore"):  # as for a root that np.where does not choose
                seen += [trial.run(), *trial.done]
        except Exception as error:
            error.add_note(f"at the point {point}")
            raise
    # Hypothesis would parse each emitted module, in search of constants.
    for name in sys.modules.keys() - loaded:
        if name.startswith("adjoin_"):
            del sys.modules[name]
    return seen


class Trial:
    """One program at one point. `done` lists the comparisons that have been made."""

    def __init__(self, program, function, arguments, wrt, samples):
        self.program, self.function, self.samples, self.done = program, function, samples, []
        self.args, self.wrt = tuple(arguments.values()), tuple(map(list(arguments).index, wrt))
        self.point, self.rng = tuple(self.args[k] for k in self.wrt), np.random.default_rng(0)
        self.direction, self.backend = random_like(self.point, self.rng), "python"

    def run(self):
        """One of "compared", "raised alike", "unsettled" and "refused: ...", unless there is a fault."""
        before = copy.deepcopy(self.args)
        try:
            try:
                self.value = self.plain(*self.args)
            except IndexError:
                self.raise_alike()
                return "raised alike"
            self.compare()
        except Unsettled:
            return "unsettled"
        except AdjoinError as error:
            # Only autodiff shows what became of the arguments, and only a gradient needs a result that is real.
            integer = "needs a real result" in str(error) and not flat(self.value, self.value).size
            assert not self.done or integer or "autodiff" in self.samples, f"refused only after {self.done}: {error}"
            found = re.match(r"program\.py:\d+: (.*)", str(error))
            assert found, f"the refusal names no line: {error}"
            return f"refused: {re.sub(r'`.*?`', '`...`', found[1])}"
        assert_same(self.args, before, 0)
        return "compared"

    def plain(self, *args):
        try:
            with np.errstate(over="ignore"):  # narrow integers are meant to
                value = self.function(*copy.deepcopy(args))
        except OverflowError:
            raise Unsettled from None
        if not np.abs(flat(value, value)).max(initial=0.0) < LARGEST:
            raise Unsettled
        return value

    def along(self, measure):
        """`measure` of the arguments, as a function of how far they are moved."""

        def at(distance):
            moved, steps = list(self.args), iter(leaves(self.direction, self.point))
            for k in self.wrt:
                moved[k] = mapped(lambda x: x + distance * next(steps)[()], moved[k])
            try:
                return measure(*moved)
            except IndexError:  # on another path
                return np.nan

        return at

    def derivative(self, **options):
        return differentiate(self.function, self.wrt, **{"backend": self.backend} | options)

    def raise_alike(self):
        f = self.derivative(backend="cpu" if "numba" in self.samples else "python")
        with pytest.raises(IndexError):
            f.jvp(self.args, self.direction)
        with pytest.raises(IndexError):
            (f.value_and_grad if self.program.reverse == "grad" else f.vjp)(*self.args)

    def tangent(self, f, what):
        value, tangent = f.jvp(self.args, self.direction)
        assert_same(value, self.value, ROUNDING)
        self.done.append(what)
        return flat(tangent, self.value)

    def gradient(self, f):
        if self.program.reverse == "grad":
            value, gradient = f.value_and_grad(*self.args)
        else:
            value, pullback = f.vjp(*self.args)
            gradient = pullback(self.weights)
            assert_same(pullback(self.weights), gradient, ROUNDING)
        assert_same(value, self.value, ROUNDING)
        return flat(gradient, self.point)

    def compare(self):
        program, f = self.program, self.derivative()
        differences = slope(self.along(lambda *args: flat(self.plain(*args), self.value)))
        self.weights = 1.0 if program.reverse == "grad" else random_like(self.value, self.rng)
        weights, direction = flat(self.weights, self.value), flat(self.direction, self.point)

        tangent = self.tangent(f, "forward")
        assert_close(tangent, differences, DIFFERENCES, "forward mode against finite differences")
        gradient = self.gradient(f)
        size = max(np.abs(gradient) @ np.abs(direction), np.abs(weights) @ np.abs(tangent), 1.0)
        assert abs(gradient @ direction - weights @ tangent) <= ROUNDING * size, "the dot-product test"
        assert abs(gradient @ direction - weights @ differences) <= 3 * DIFFERENCES * size, "reverse mode's differences"
        self.done += [program.reverse, *["zero gradient"] * (not gradient.any())]

        with mock.patch.dict(os.environ, ADJOIN_DISABLE=",".join([*program.disabled, "subroutines", "record"])):
            assert_close(self.gradient(self.derivative()), gradient, ROUNDING, "optimisations off against on")
        recorded = self.derivative(backend="record")
        assert_close(self.gradient(recorded), gradient, ROUNDING, "the recorded gradient against the compiled one")
        assert_close(self.tangent(recorded, "recorded"), tangent, ROUNDING, "the recorded tangent")
        for sample in self.samples:
            if sample == "numba":  # and so are the modes that follow
                self.backend = "cpu"
                f = compiled = self.derivative()
                with mock.patch.multiple(threads, LEAST=1, COPYING=0):  # every loop that can be shared, is
                    assert_close(self.gradient(compiled), gradient, ROUNDING, "Numba's gradient against Python's")
                assert_close(self.tangent(compiled, "numba"), tangent, ROUNDING, "Numba's tangent against Python's")
            elif sample == "memory":
                self.checkpointed(gradient)
            elif sample == "autodiff":
                self.in_place(gradient)
            else:
                self.higher(f, sample, tangent)
                if sample != "taylor":
                    self.higher(recorded, sample, tangent)

    def checkpointed(self, gradient):
        """The bound that a refusal asks for is tight, and must be enough."""
        memory = SMALL_MEMORY
        try:
            found = self.gradient(self.derivative(memory=memory))
        except AdjoinError as error:
            if not (least := re.search(r'needs "(.*?)"', str(error))):
                raise
            memory = least[1]
            try:
                found = self.gradient(self.derivative(memory=memory))
            except AdjoinError as again:
                raise AssertionError(f"memory={memory} was asked for, and refused") from again
        assert_close(found, gradient, ROUNDING, f"memory={memory} against none")
        self.done.append("memory")

    def higher(self, f, kind, tangent):
        """Against finite differences of the first derivatives, which have been checked."""
        args, direction, point = self.args, self.direction, self.point
        if kind == "jacobian":
            return self.jacobian(f, tangent)
        if kind == "taylor":
            got = flat(f.taylor(args, direction, 2)[2], self.value)
            want = slope(self.along(lambda *moved: flat(f.jvp(moved, direction)[1], self.value)))
        else:

            def pulled(weights, *given):
                return f.vjp(*given)[1](weights)

            want = slope(self.along(lambda *moved: flat(pulled(self.weights, *moved), point)))
            if kind == "hvp" and isinstance(self.value, float):
                got = flat(f.hvp(args, direction), point) * self.weights
            else:  # reverse over reverse: a Hessian is symmetric
                outer = differentiate(pulled, tuple(k + 1 for k in self.wrt), backend=self.backend)
                got = flat(outer.vjp(self.weights, *args)[1](direction), point)
        assert_close(got, want, DIFFERENCES, f"the second derivative by {kind}")
        self.done.append(kind)

    def jacobian(self, f, tangent):
        blocks = f.jacobian(*self.args)
        steps = leaves(self.direction, self.point)
        products = [
            sum(np.tensordot(block, d, d.ndim) for block, d in zip(leaves(row, self.point), steps, strict=True))
            for row in (blocks if isinstance(self.value, tuple) else [blocks])
        ]
        assert_close(flat(products, [0.0] * len(products)), tangent, ROUNDING, "the Jacobian against forward mode")
        if f._backend != "record":
            sparse = self.derivative(sparsity="auto").jacobian(*self.args)
            step, want = (np.concatenate([[], *map(np.ravel, parts)]) for parts in (steps, products))
            assert_close(sparse @ step, want, ROUNDING, "the sparse Jacobian")
        self.done.append("jacobian")

    def in_place(self, gradient):
        """With shadows, the arguments must also end as the plain call leaves them."""
        args, plain = copy.deepcopy(self.args), copy.deepcopy(self.args)
        self.function(*plain)
        shadows = {k: shadow(args[k]) for k in self.wrt if not isinstance(args[k], float)}
        marked = [
            Duplicated(arg, shadows[k]) if k in shadows else Active(arg) if k in self.wrt else arg
            for k, arg in enumerate(args)
        ]
        active = autodiff(Reverse, self.function, *marked, seed=self.weights, backend=self.backend)
        found = tuple(shadows.get(k, active[k]) for k in self.wrt)
        assert_close(flat(args, plain), flat(plain, plain), ROUNDING, "what autodiff leaves in the arguments")
        assert_close(flat(found, self.point), gradient, ROUNDING, "autodiff against the gradient")
        self.done.append("autodiff")
