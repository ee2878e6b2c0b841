"""The scalar functions of CUDA modules. In Python each is NumPy's or SciPy's; `lowering` overrides it in kernels."""

import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adjoin.runtime.device import integers
from adjoin.runtime.maths.overrides import OVERRIDES

# SciPy is slow to import, so each function is looked up at its first call.
_resolve = functools.cache(pkgutil.resolve_name)


def _function(name: str) -> Callable[..., Any]:
    host = OVERRIDES[name].host

    def function(*args: Any) -> Any:
        return _resolve(host)(*args)

    function.__name__ = function.__qualname__ = name
    return function


def _functions(names: str) -> Iterator[Callable[..., Any]]:
    return map(_function, names.split())


def power(x: Any, y: Any) -> Any:
    """A kernel cannot raise, so an integer to a negative power is 1. Emitted code checks for that itself."""
    are_whole = isinstance(x, (int, np.integer)) and isinstance(y, (int, np.integer))
    return np.power(x, max(y, 0) if are_whole else y)


# The host computes sizes with these before most launches, so they take no detour.
larger, smaller = integers.larger, integers.smaller
isnan, isinf, isfinite, signbit = _functions("isnan isinf isfinite signbit")
left_shift, right_shift, wrap = _functions("left_shift right_shift wrap")
chain, product, divide, floor_divide, remainder, fmod = _functions("chain product divide floor_divide remainder fmod")
floor, ceil, trunc, rint, truncate, whole = _functions("floor ceil trunc rint truncate whole")
sign, absolute, copysign, nextafter = _functions("sign absolute copysign nextafter")
maximum, minimum, conj, join = _functions("maximum minimum conj join")
sqrt, cbrt, hypot, exp, exp2, expm1 = _functions("sqrt cbrt hypot exp exp2 expm1")
log, log2, log10, log1p, expit, logit, logaddexp = _functions("log log2 log10 log1p expit logit logaddexp")
sin, cos, tan, arcsin, arccos, arctan, arctan2 = _functions("sin cos tan arcsin arccos arctan arctan2")
sinh, cosh, tanh, sech2, arcsinh, arccosh, arctanh = _functions("sinh cosh tanh sech2 arcsinh arccosh arctanh")
erf, erfc, erfcx, erfinv, erfcinv, ndtri, log_ndtr = _functions("erf erfc erfcx erfinv erfcinv ndtri log_ndtr")
gamma, lgamma, digamma, zeta, rgamma, gammasgn = _functions("gamma lgamma digamma zeta rgamma gammasgn")
beta, betaln, binom, gammainc, gammaincc, betainc = _functions("beta betaln binom gammainc gammaincc betainc")
exp1, expi, j0, j1, jv, y0, y1, yv = _functions("exp1 expi j0 j1 jv y0 y1 yv")
i0, i1, iv, i0e, i1e, ive = _functions("i0 i1 iv i0e i1e ive")
k0, k1, kv, k0e, k1e, kve = _functions("k0 k1 kv k0e k1e kve")
hankel1, hankel2, erfi, dawsn, wofz, owens_t = _functions("hankel1 hankel2 erfi dawsn wofz owens_t")
wrightomega, ellipk, ellipe, hyp1f1, hyp2f1, hyperu = _functions("wrightomega ellipk ellipe hyp1f1 hyp2f1 hyperu")
gammaincinv, gammainccinv, betaincc = _functions("gammaincinv gammainccinv betaincc")
betaincinv, betainccinv, ndtri_exp = _functions("betaincinv betainccinv ndtri_exp")
gamma_moment, beta_moment, kv_moment, kve_moment = _functions("gamma_moment beta_moment kv_moment kve_moment")
