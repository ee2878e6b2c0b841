"""SciPy's special functions of real numbers. Compiled code calls the C functions behind them, in double precision."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address

from adjoin.runtime.codegen.native import call_c, native
from adjoin.runtime.maths import mathlib, moments

LIBRARY = "scipy.special.cython_special"


@dataclass(frozen=True)
class _Symbol:
    """Calling it tells LLVM where a function is; Numba does so again when it loads cached code."""

    name: str
    arity: int

    def __call__(self) -> None:
        # Cython exports one function for each type, numbered differently from release to release.
        wanted = f'"double ({"double, " * self.arity}int __pyx_skip_dispatch)"'
        exported = next(
            key
            for key, capsule in importlib.import_module(LIBRARY).__pyx_capi__.items()
            if key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == self.name and wanted in repr(capsule)
        )
        llvmlite.binding.add_symbol(f"adjoin_special_{self.name}", get_cython_function_address(LIBRARY, exported))


def _function(name: str) -> Callable[..., Any]:
    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        symbol = _Symbol(name, len(args))
        symbol()
        context.active_code_library._reload_init.add(symbol)
        wide = [context.cast(builder, arg, kind, types.float64) for arg, kind in zip(args, signature.args)]
        result = call_c(builder, f"adjoin_special_{name}", ir.DoubleType(), *wide, ir.IntType(32)(0))
        return context.cast(builder, result, types.float64, signature.return_type)

    def interpreted(*args: Any) -> Any:
        """SciPy is slow to import, so that waits for the first call. Only the last argument can be complex."""
        return getattr(importlib.import_module("scipy.special"), name)(*[x.real for x in args[:-1]], args[-1])

    return native(lambda first, *rest: first, codegen)(interpreted)


erfcx, erfinv, erfcinv, ndtri, log_ndtr, logit = map(_function, "erfcx erfinv erfcinv ndtri log_ndtr logit".split())
rgamma, gammasgn, beta, betaln, binom = map(_function, "rgamma gammasgn beta betaln binom".split())
gammainc, gammaincc, betainc, exp1, expi = map(_function, "gammainc gammaincc betainc exp1 expi".split())
j0, j1, jv, y0, y1, yv = map(_function, "j0 j1 jv y0 y1 yv".split())
i0, i1, iv, i0e, i1e, ive = map(_function, "i0 i1 iv i0e i1e ive".split())
k0, k1, kv, k0e, k1e, kve = map(_function, "k0 k1 kv k0e k1e kve".split())
erfi, dawsn, owens_t, wrightomega, ellipk, ellipe = map(
    _function, "erfi dawsn owens_t wrightomega ellipk ellipe".split()
)
gammaincinv, gammainccinv, betaincc = map(_function, "gammaincinv gammainccinv betaincc".split())
betaincinv, betainccinv, hyp1f1, hyp2f1, hyperu = map(_function, "betaincinv betainccinv hyp1f1 hyp2f1 hyperu".split())
ndtri_exp = _function("ndtri_exp")
wofz, hankel1, hankel2 = map(_function, "wofz hankel1 hankel2".split())  # complex, so for the recorded path alone

# What SciPy lacks: the derivatives of some of those in their parameters.
gamma_moment, beta_moment = mathlib.on_doubles(moments.gamma_moment), mathlib.on_doubles(moments.beta_moment)
kv_moment, kve_moment = mathlib.on_doubles(moments.bessel_moment), mathlib.on_doubles(moments.bessel_moment)
