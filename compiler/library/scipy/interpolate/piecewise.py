"""Piecewise polynomials, whose coefficients have the axes: power, from the highest; interval; and those of a value."""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from adjoin.compiler.library.base.common import settled
from adjoin.compiler.library.base.core import Index, at, refuse, same_extent, static
from adjoin.compiler.library.base.registry import implements, models
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.interpolate.common import (
    column,
    doubles,
    is_between,
    last_where,
    mode,
    or_else,
    periodic_integral,
    reals,
    tabulated,
    wrapped,
)

CLASSES = (
    interpolate.PPoly,
    interpolate.CubicHermiteSpline,
    interpolate.CubicSpline,
    interpolate.PchipInterpolator,
    interpolate.Akima1DInterpolator,
)


class PiecewisePolynomial(Model):
    """`terms` is the length of `c`, as a constant."""

    def __init__(self, cls: Any, c: Any, x: Any, extrapolate: Any, axis: int, terms: int) -> None:
        self._class, self.c, self.x, self.extrapolate, self.axis, self._terms = cls, c, x, extrapolate, axis, terms

    def _real_class(self) -> Any:
        return self._class

    def _remade(self) -> Any:
        return self._class.construct_fast, self.c, self.x, self.extrapolate, self.axis

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        c, knots, nu, how = self.c, self.x, static(nu), mode(extrapolate, self.extrapolate)
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        start, end = knots[0], knots[-1]
        sign = 1.0 if settled(start) <= settled(end) else -1.0

        def element(point: Any, rest: Index) -> Any:
            point = wrapped(point, start, end) if how == "periodic" else point
            place = sign * settled(point)
            k = last_where(lambda j: sign * settled(at(knots, (j,))) <= place, 0, len(knots) - 2)
            offset = point - at(knots, (k,))
            total = 0.0 if nu >= self._terms else at(c, (0, k, *rest)) * math.perm(self._terms - 1, nu)
            for row in tuple(range(1, self._terms - nu)):
                total = total * offset + at(c, (row, k, *rest)) * math.perm(self._terms - 1 - row, nu)
            if how is False:
                return or_else(is_between(point, start, end), total, np.nan)
            return total if nu + 1 < self._terms else or_else(np.isnan(point), np.nan, total)

        return tabulated(x, c.shape[2:], self.axis, element, c.dtype)

    def _with(self, c: Any, extrapolate: Any, terms: int) -> Any:
        return PiecewisePolynomial(self._class, c, self.x, extrapolate, self.axis, terms)

    def derivative(self, nu: Any = 1) -> Any:
        nu, terms = static(nu), self._terms
        if nu < 0:
            return self.antiderivative(-nu)
        if nu >= terms:
            return self._with(np.zeros((1, *self.c.shape[1:]), self.c.dtype), self.extrapolate, 1)
        factors = np.array([math.perm(power, nu) for power in tuple(range(terms - 1, nu - 1, -1))], float)
        return self._with(self.c[: terms - nu] * column(factors, self.c), self.extrapolate, terms - nu)

    def antiderivative(self, nu: Any = 1) -> Any:
        nu, terms = static(nu), self._terms
        if nu <= 0:
            return self.derivative(-nu)
        c = np.zeros((terms + 1, *self.c.shape[1:]), self.c.dtype)
        c[:terms] = self.c / column(np.arange(terms, 0, -1), self.c)
        widths = column(self.x[1:] - self.x[:-1], c[0])
        areas = c[0] * widths
        for row in tuple(range(1, terms)):
            areas = (areas + c[row]) * widths
        c[terms, 1:] = np.cumsum(areas, axis=0)[:-1]
        once = self._with(c, False if self.extrapolate == "periodic" else self.extrapolate, terms + 1)
        return once if nu == 1 else once.antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        how, total = mode(extrapolate, self.extrapolate), self.antiderivative()
        if how == "periodic":
            return np.asarray(periodic_integral(lambda x: total(x, 0, True), a, b, self.x[0], self.x[-1]))
        return np.asarray(total(b, 0, how) - total(a, 0, how))


@implements(interpolate.PPoly)
def ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Any:
    c, x, axis = doubles(c), reals(x), static(axis)
    if not 0 <= axis < c.ndim - 1 or x.ndim != 1 or len(x) < 2:
        raise ValueError("the coefficients, the breakpoints or the axis have the wrong form")
    c = np.moveaxis(c, (axis, axis + 1), (0, 1))
    same_extent(c.shape[1], len(x) - 1, "number of coefficients != len(x)-1")
    steps = np.diff(x)
    if not (np.all(steps >= 0) or np.all(steps <= 0)):
        raise ValueError("`x` must be strictly increasing or decreasing.")
    if static(len(c)) == 0:
        refuse("a polynomial needs a coefficient")
    return PiecewisePolynomial(interpolate.PPoly, c, x, mode(extrapolate, True), axis, static(len(c)))


@models(*CLASSES)
def _outside(part: Any, fixed: Any) -> Any:
    fields = {"_class": fixed(".__class__"), "c": part(".c"), "x": part(".x"), "_terms": fixed(".c.shape[0]")}
    return PiecewisePolynomial, fields | {"extrapolate": fixed(".extrapolate"), "axis": fixed(".axis")}
