"""The methods of `scipy.stats`' distributions of one variable: their parameters, their edges, and their frozen forms.

`continuous` and `discrete` have the formulas.
"""

import functools
import types
from typing import Any

import numpy as np
from scipy import stats

from adjoin.compiler.library.base.core import convert, elementwise, refuse
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import RECORDS, implements, method_of
from adjoin.compiler.library.scipy.stats.continuous import CONTINUOUS
from adjoin.compiler.library.scipy.stats.discrete import DISCRETE
from adjoin.compiler.library.scipy.stats.families import Family


def register(dist: Any, frozen: type, methods: dict[str, Any]) -> None:
    """Each method takes the point, and then the parameters as the distribution itself does."""
    for name, function in methods.items():
        method_of(type(dist), name)(_unbound(type(dist), _ends(dist), function))
    RECORDS.add(frozen)


def _ends(dist: Any) -> Any:
    """They tell apart two distributions of one class, such as `vonmises` and `vonmises_line`."""
    return (dist.a, dist.b) if hasattr(dist, "a") else None


def _unbound(cls: type, ends: Any, function: Any) -> Any:
    def method(self: Any, /, *args: Any, **keywords: Any) -> Any:
        if type(self) is not cls or _ends(self) != ends:
            refuse(
                "subclasses and variants of SciPy's distributions are not supported", "Write the density as a function."
            )
        return function(*args, **keywords)

    return method


def _pointwise(one: Any, *operands: Any) -> Any:
    if any([np.iscomplexobj(each) for each in operands]):
        refuse("distributions are supported for real arguments only")
    return elementwise(lambda *xs: one(*[convert(x, np.float64) for x in xs]), *operands, dtype=np.float64)


def _shifted(one: Any, x: Any, loc: Any, *rest: Any) -> Any:
    """For a function of `x - loc`. SciPy subtracts in the operands' own type, where narrow and unsigned ones wrap."""
    dtype = np.result_type(np.asarray(x), np.asarray(loc))
    if dtype.kind in "biu" and dtype != np.int64:
        return _pointwise(one, np.subtract(x, loc), 0, *rest)
    return _pointwise(one, x, loc, *rest)


def _is_valid(family: Family, x: Any, scale: Any, shapes: Any) -> Any:
    return (scale > 0) & (x == x) & family.is_valid(*shapes)


def _density(family: Family, log: bool) -> Any:
    def one(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z = (x - loc) / scale
        if not _is_valid(family, z, scale, shapes):
            return np.nan
        low, high = family.support(*shapes)
        if not (low < z < high if family.is_open else low <= z <= high):
            return -np.inf if log else 0.0
        return family.density(z, *shapes) - np.log(scale) if log else np.exp(family.density(z, *shapes)) / scale

    return lambda *operands: _shifted(one, *operands)


def _mass(family: Family, log: bool) -> Any:
    def one(count: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        k = count - loc
        if not _is_valid(family, k, scale, shapes):
            return np.nan
        low, high = family.support(*shapes)
        if k < low or k > high or np.floor(k) != k:
            return -np.inf if log else 0.0
        if log:
            return family.density(k, *shapes)
        return np.exp(family.density(k, *shapes)) if family.pmf is None else family.pmf(k, *shapes)

    return lambda *operands: _shifted(one, *operands)


def _tail(family: Family, is_discrete: bool, upper: bool, log: bool) -> Any:
    own, other = (family.sf, family.cdf) if upper else (family.cdf, family.sf)
    exact = family.logsf if upper else family.logcdf

    def one(x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        z = np.floor(x - loc) if is_discrete else (x - loc) / scale
        if not _is_valid(family, z, scale, shapes):
            return np.nan
        low, high = family.support(*shapes)
        is_below = z < low if is_discrete else z <= low
        if is_below or z >= high:
            whole = float(is_below == upper)
            return np.log(whole) if log else whole
        if log and exact is not None:
            return exact(z, *shapes)
        p = own(z, *shapes)
        return p if not log else np.log(p) if constant(p) < 0.5 else np.log1p(-other(z, *shapes))

    return lambda *operands: _shifted(one, *operands)


def _quantile(family: Family, is_discrete: bool, upper: bool) -> Any:
    own = family.isf if upper else family.ppf

    def one(q: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
        if not _is_valid(family, q, scale, shapes) or q < 0 or q > 1:
            return np.nan
        if q == 0 or q == 1:
            low, high = family.support(*shapes)
            return loc + scale * (high if (q == 0) == upper else low - is_discrete)
        return loc + scale * own(q, *shapes)

    return lambda *operands: _pointwise(one, *operands)


def _methods(family: Family, is_discrete: bool) -> dict[str, Any]:
    """Each takes the point, the location, the scale and the shapes."""
    name, density = ("pmf", _mass) if is_discrete else ("pdf", _density)
    methods = {name: density(family, False), f"log{name}": density(family, True)}
    if family.cdf is not None:
        for upper, tail, quantile in ((False, "cdf", "ppf"), (True, "sf", "isf")):
            methods[tail] = _tail(family, is_discrete, upper, False)
            methods[f"log{tail}"] = _tail(family, is_discrete, upper, True)
            methods[quantile] = _quantile(family, is_discrete, upper)
    return methods


def _with_signature(method: Any, point: str, shapes: tuple[str, ...], placement: tuple[str, ...]) -> Any:
    """It takes its arguments as SciPy's does, by position or by name."""
    names = point, *shapes, *placement

    def call(*args: Any, **keywords: Any) -> Any:
        given = {**dict(zip(names, args)), **keywords}
        is_unknown = any([name not in names for name in keywords])
        is_missing = any([name not in given for name in (point, *shapes)])
        if is_unknown or is_missing or len(given) < len(args) + len(keywords):
            raise TypeError("the arguments are not those of this distribution")
        return method(given[point], given.get("loc", 0), given.get("scale", 1), *[given[name] for name in shapes])

    return call


def _with_parameters(dist: Any, name: str, args: Any, keywords: Any, x: Any) -> Any:
    return getattr(dist, name)(x, *args, **keywords)


def _freezer(dist: Any, names: tuple[str, ...]) -> Any:
    def freeze(*args: Any, **keywords: Any) -> Any:
        methods = {name: functools.partial(_with_parameters, dist, name, args, keywords) for name in names}
        return types.SimpleNamespace(**methods)

    return freeze


def _of_frozen(name: str) -> Any:
    """A method of a distribution that was frozen outside the traced code."""
    return lambda self, x: _with_parameters(self.dist, name, self.args, self.kwds, x)


def _univariate(name: str, family: Family) -> None:
    dist = getattr(stats, name)
    is_discrete, shapes = isinstance(dist, stats.rv_discrete), tuple((dist.shapes or "").replace(",", " ").split())
    frozen, placement = (FROZEN_DISCRETE, ("loc",)) if is_discrete else (FROZEN_CONTINUOUS, ("loc", "scale"))
    methods = {}
    for key, method in _methods(family, is_discrete).items():
        point = "q" if key in ("ppf", "isf") else "k" if is_discrete else "x"
        methods[key] = _with_signature(method, point, shapes, placement)
        method_of(frozen, key)(_of_frozen(key))
    register(dist, frozen, methods)
    implements(dist)(_freezer(dist, tuple(methods)))


FROZEN_CONTINUOUS, FROZEN_DISCRETE = type(stats.norm()), type(stats.poisson(1))
for _name, _family in (CONTINUOUS | DISCRETE).items():
    _univariate(_name, _family)
