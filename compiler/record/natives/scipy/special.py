"""SciPy's special functions, wherever the compiler's scalar rules do not reach: other functions, complex arguments and
parameters. Their slopes come from differences of high order, at a step that is shrunk until they agree to ten digits.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special
from scipy.special import _ufuncs

from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.library.base.registry import KERNELS
from adjoin.compiler.record import operations
from adjoin.compiler.record.callbacks import lost
from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import assume_fixed, constant, orders, settled
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.natives.numpy.ufuncs import FORMULAS, apply, primitive_of
from adjoin.compiler.record.python.calls import callee, usual
from adjoin.compiler.record.registry import handles, stands_in, unread
from adjoin.compiler.record.state import ACTIVE, plain

# The primitives whose rule in the last argument holds for complex numbers, and those with no rule in the others.
HOLOMORPHIC = "erf erfc erfi dawsn wofz exp1 expi jv yv iv kv kve hankel1 hankel2 hyp1f1 hyp2f1 wrightomega".split()
WITH_PARAMETERS = "hyp1f1", "hyp2f1", "hyperu", "zeta"
SCALED_BY_A_PART = "ive", "jve", "yve", "airye"  # and so not holomorphic
OFFSETS, SLOPE, MIDDLE = (1, 2, 3), (3 / 4, -3 / 20, 1 / 60), (3 / 4, -3 / 10, 1 / 20)
AIMED, ACCEPTED = 1e-10, 1e-6
# Distribution functions that are incomplete gamma or beta functions under another name. They get the scalar rules.
RENAMINGS = {
    "chdtr": lambda v, x: special.gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: special.gammaincc(v / 2, x / 2),
    "chdtri": lambda v, p: 2 * special.gammainccinv(v / 2, p),
    "gdtr": lambda a, b, x: special.gammainc(b, a * x),
    "gdtrc": lambda a, b, x: special.gammaincc(b, a * x),
    "fdtr": lambda n, m, x: special.betainc(n / 2, m / 2, n * x / (m + n * x)),
    "fdtrc": lambda n, m, x: special.betainc(m / 2, n / 2, m / (m + n * x)),
    "_beta_ppf": lambda q, a, b: special.betaincinv(a, b, q),
    "_binom_cdf": lambda k, n, p: special.betaincc(k + 1, n - k, p),
    "_binom_sf": lambda k, n, p: special.betainc(k + 1, n - k, p),
    "_nbinom_cdf": lambda k, n, p: special.betainc(n, k + 1, p),
    "_nbinom_sf": lambda k, n, p: special.betaincc(n, k + 1, p),
}
POISSON_TAILS = {special.pdtr: special.gammaincc, special.pdtrc: special.gammainc}  # where the count is constant


def _moved(operands: Sequence[Any], position: int, change: Any) -> list[Any]:
    return [x + change if k == position else x for k, x in enumerate(operands)]


def _search(function: Any, operands: Sequence[Any], position: int, unit: complex) -> tuple[Any, Any, Any]:
    """The best step for each element, the slope along `unit`, and whether that is inaccurate."""

    def at(change: Any) -> Any:
        try:
            return function(*_moved(operands, position, change))
        except (ArithmeticError, ValueError):  # out of its domain
            return np.nan * change

    value, size = at(0.0), abs(operands[position])
    is_idle = ~np.isfinite(value) | np.isinf(size)
    scale = _power_below(np.where(np.isfinite(size), np.maximum(size, 1), 1))
    h, previous = scale / 16, np.nan
    best_step, best, least = h, np.where(np.isfinite(value), 0 * value, np.nan), np.full(np.shape(value), np.inf)
    for _ in range(30):
        pairs = [(at(k * h * unit), at(-k * h * unit)) for k in OFFSETS]
        slope = sum(c * (ahead - behind) for c, (ahead, behind) in zip(SLOPE, pairs)) / h
        # The value in the middle shows a bump that both steps have stepped over. Quartering gains 4096 in accuracy.
        bump = abs(sum(c * (ahead + behind) for c, (ahead, behind) in zip(MIDDLE, pairs)) - value)
        error = abs(slope - previous) / 100 + (bump + 1e-16 * abs(value)) / h
        error = error / (abs(slope) + abs(value) / scale + 1e-300)
        is_better = (error < least) & (least > AIMED) & ~is_idle
        best_step, best, least = (
            np.where(is_better, *pair) for pair in ((h, best_step), (slope, best), (error, least))
        )
        if (is_idle | (least <= AIMED) | (least <= ACCEPTED) & ~is_better).all():
            break
        # Near zero, the edge of the domain may be what is in the way.
        h, previous = np.where(np.isnan(slope) & (size > 0), np.minimum(h, _power_below(size) / 4), h) / 4, slope
    return best_step, best, ~is_idle & (least > ACCEPTED)


def _power_below(x: Any) -> Any:
    return np.exp2(np.floor(np.log2(x)))


@unread
def _is_tracked(x: Any) -> bool:
    return operations.is_tracked(ACTIVE.tape, x)


def _differenced(function: Callable[..., Any], name: str, operands: Sequence[Any], order: int) -> Any:
    """The value, plus each operand's change times its mean slope on the way, which is found to one order less."""
    fixed = [constant(x).astype(np.result_type(x, np.float64)) if _is_tracked(x) else x for x in operands]
    changes = {k: graft(np.zeros(np.shape(x), fixed[k].dtype), x) for k, x in enumerate(operands) if _is_tracked(x)}
    total = plain(function, *fixed)
    for position, change in changes.items():
        is_split = name in SCALED_BY_A_PART and np.iscomplexobj(change)
        for unit, part in ((1, change.real), (1j, change.imag)) if is_split else ((1, change),):
            with np.errstate(all="ignore"):
                h, slope, is_bad = plain(_search, function, fixed, position, unit)
            if order > 1:
                mean: Any = 0
                for node, weight in zip(*np.polynomial.legendre.leggauss((order + 1) // 2)):
                    way = [x + (node + 1) / 2 * changes[k] if k in changes else x for k, x in enumerate(fixed)]
                    for offset, c in zip(OFFSETS, SLOPE):
                        for sign in (1, -1):
                            there = _moved(way, position, sign * offset * h * unit)
                            mean = mean + sign * c * weight / 2 / h * _differenced(function, name, there, order - 1)
                slope = graft(slope, mean)
            if (at_edge := is_bad & (fixed[position] == 0)).any():  # such zeros seldom move, as a radius does not
                assume_fixed(operands[position], fixed[position] == 0, 0.0)
                slope, is_bad = np.where(at_edge, np.nan, slope), is_bad & ~at_edge
            total = total + slope * part
            if is_bad.any():
                reason = f"scipy.special's {name} has no derivative that can be found accurately at this point"
                total = np.where(is_bad, lost(constant(total), reason), total)
    return total


@unread
def _formula(ufunc: np.ufunc, *operands: Any) -> Any:
    tape, name = ACTIVE.tape, primitive_of(ufunc)
    value, in_parameters = ufunc(*operands), any(map(_is_tracked, operands[:-1]))
    if ufunc in POISSON_TAILS and not in_parameters:
        return callee(POISSON_TAILS[ufunc])(np.floor(operands[0]) + 1, operands[1])
    if not operations.is_complex(value):
        if name is not None and not (in_parameters and name in WITH_PARAMETERS):
            return operations.elementwise(tape, name, operands, value)
        if name is None and ufunc in KERNELS:
            return compiled(ufunc, operands, {})
    elif name in HOLOMORPHIC and not in_parameters:
        return operations.elementwise(tape, name, operands, value)
    return callee(_differenced)(ufunc, ufunc.__name__, operands, len(orders()))


def _output(ufunc: np.ufunc, position: int, *operands: Any) -> Any:
    return ufunc(*operands)[position]


@unread
def _apply(ufunc: np.ufunc, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return apply(ufunc, "__call__", args, keywords)


def _several(ufunc: np.ufunc, /, *args: Any, **keywords: Any) -> Any:
    if keywords or len(args) != ufunc.nin:
        return _apply(ufunc, args, keywords)
    operands, order = [np.asarray(x) for x in args], len(orders())
    return tuple(
        [
            graft(value, _differenced(functools.partial(_output, ufunc, k), ufunc.__name__, operands, order))
            for k, value in enumerate(plain(ufunc, *operands))
        ]
    )


def _harmonic(function: Any, /, *args: Any, **keywords: Any) -> Any:
    operands, plain_function = [np.asarray(x) for x in args], functools.partial(function, **keywords)
    if keywords.get("diff_n"):
        return usual(function)(*args, **keywords)
    value = plain(plain_function, *operands)
    shape = np.broadcast_shapes(*[x.shape for x in operands])
    found = _differenced(lambda *xs: plain_function(*xs).reshape(shape), "harmonic", operands, len(orders()))
    return graft(value, found)


def _lambert(z: Any, k: Any, tol: Any) -> Any:
    start = plain(_ufuncs._lambertw, z, k, tol)
    return settled(start, lambda w: w - (w - z * np.exp(-w)) / (1 + start))


def _moment(name: str, *operands: Any) -> Any:
    """A primitive that only the scalar rules call, in a sweep that is itself recorded."""
    return operations.elementwise(ACTIVE.tape, name, operands, plain(PRIMITIVES[name].evaluate, *operands))


for _name in ("gamma_moment", "beta_moment", "kv_moment", "kve_moment"):
    handles(PRIMITIVES[_name].evaluate)(functools.partial(_moment, _name))
for _ufunc in vars(_ufuncs).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nout > 1:
        stands_in(_ufunc)(functools.partial(_several, _ufunc))
    elif isinstance(_ufunc, np.ufunc):
        if _ufunc not in KERNELS or "D" in "".join(_ufunc.types) or _ufunc.__name__ in WITH_PARAMETERS:
            FORMULAS[_ufunc] = functools.partial(_formula, _ufunc)
FORMULAS.update({getattr(_ufuncs, name): x for name, x in RENAMINGS.items() if hasattr(_ufuncs, name)})
if hasattr(_ufuncs, "_lambertw"):
    FORMULAS[_ufuncs._lambertw] = _lambert
for _name in vars(special).keys() & {"legendre_p", "assoc_legendre_p", "sph_legendre_p", "sph_harm_y"}:
    stands_in(getattr(special, _name))(functools.partial(_harmonic, getattr(special, _name)))
