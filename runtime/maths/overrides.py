"""What each scalar function of emitted code is on a GPU. This is only data: it needs no CUDA."""

from typing import NamedTuple


class Override(NamedTuple):
    """`host` is the dotted name of the function that gives the meaning, and `kinds` the dtype kinds that a GPU has.

    For reals, `libdevice` names the float64 and the float32 function. All else is a formula of the same name in
    `device.integers`, `device.reals` or `device.complexes`.
    """

    host: str
    kinds: str
    libdevice: tuple[str, str] | None = None


def _libdevice(module: str, kinds: str, names: str) -> dict[str, Override]:
    """`names` has `ours=theirs` where the two differ."""
    pairs = ((name.partition("=")[0], name.rpartition("=")[2]) for name in names.split())
    return {ours: Override(f"{module}.{ours}", kinds, (theirs, f"{theirs}f")) for ours, theirs in pairs}


def _formulas(module: str, kinds: str, names: str) -> dict[str, Override]:
    return {name: Override(f"{module}.{name}", kinds) for name in names.split()}


_SPECIAL, _OWN = "scipy.special", "adjoin.runtime.maths.mathlib"
PREDICATES = ("isnan", "isinf", "isfinite", "signbit")
OVERRIDES = {
    **_libdevice("numpy", "fc", "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"),
    **_libdevice("numpy", "fc", "arcsin=asin arccos=acos arctan=atan arcsinh=asinh arccosh=acosh arctanh=atanh"),
    **_libdevice("numpy", "f", "cbrt hypot arctan2=atan2 floor ceil trunc rint fmod copysign nextafter"),
    **_libdevice("numpy", "ifc", "absolute=fabs power=pow"),
    **_libdevice(_SPECIAL, "f", "erf erfc erfcx erfinv erfcinv ndtri=normcdfinv gamma=tgamma"),
    **_libdevice(_SPECIAL, "f", "j0 j1 y0 y1 i0=cyl_bessel_i0 i1=cyl_bessel_i1"),
    "product": Override("numpy.multiply", "f", ("dmul_rn", "fmul_rn")),  # never fused with a sum
    "lgamma": Override(f"{_SPECIAL}.gammaln", "f", ("lgamma", "lgammaf")),
    "isnan": Override("numpy.isnan", "fc", ("isnand", "isnanf")),
    "isinf": Override("numpy.isinf", "fc", ("isinfd", "isinff")),
    "isfinite": Override("numpy.isfinite", "fc", ("isfinited", "finitef")),
    "signbit": Override("numpy.signbit", "f", ("signbitd", "signbitf")),
    **_formulas("numpy", "i", "left_shift right_shift"),
    **_formulas("numpy", "if", "sign floor_divide remainder"),
    **_formulas("numpy", "bif", "maximum minimum"),
    **_formulas("numpy", "f", "logaddexp"),
    **_formulas("numpy", "fc", "conj divide"),
    **_formulas(_OWN, "iu", "larger smaller"),
    **_formulas(_OWN, "i", "wrap"),
    **_formulas(_OWN, "f", "truncate whole join sech2"),
    **_formulas(_OWN, "fc", "chain"),
    **_formulas(_SPECIAL, "f", "expit logit log_ndtr digamma zeta rgamma gammasgn"),
    **_formulas(_SPECIAL, "", "beta betaln binom gammainc gammaincc betainc exp1 expi"),
    **_formulas(_SPECIAL, "", "jv yv iv i0e i1e ive k0 k1 kv k0e k1e kve hankel1 hankel2"),
    **_formulas(_SPECIAL, "", "erfi dawsn wofz owens_t wrightomega ellipk ellipe hyp1f1 hyp2f1 hyperu"),
    **_formulas(_SPECIAL, "", "gammaincinv gammainccinv betaincc betaincinv betainccinv ndtri_exp"),
    **_formulas("adjoin.runtime.special", "", "gamma_moment beta_moment kv_moment kve_moment"),
}


def available(name: str, kind: str) -> bool:
    """Whether kernels have this function for arguments of a dtype kind: b, i, u, f or c."""
    return name in OVERRIDES and kind in OVERRIDES[name].kinds


_BOTH_TYPES = {
    "exp10": f"{_SPECIAL}.exp10",
    "normcdf": f"{_SPECIAL}.ndtr",
    "jn": f"{_SPECIAL}.jv",
    "yn": f"{_SPECIAL}.yv",
    "fmax": "numpy.fmax",
    "fmin": "numpy.fmin",
    "nearbyint": "numpy.rint",
    "ldexp": "numpy.ldexp",
    "scalbn": "numpy.ldexp",
    "powi": "numpy.power",
}
_ROUNDED = {"add": "add", "mul": "multiply", "div": "divide", "rcp": "reciprocal", "sqrt": "sqrt"}

# The functions of libdevice that NumPy or SciPy has too. Its predicates are left out, since they give integers.
LIBDEVICE: dict[str, str] = {
    **{
        theirs: each.host
        for name, each in OVERRIDES.items()
        if name not in PREDICATES
        for theirs in each.libdevice or ()
    },
    **{name + suffix: host for name, host in _BOTH_TYPES.items() for suffix in ("", "f")},
    **{f"fast_{name}f": f"numpy.{name}" for name in "sin cos tan exp log log2 log10".split()},
    **{f"{prefix}{name}_rn": f"numpy.{host}" for name, host in _ROUNDED.items() for prefix in "df"},
    **dict.fromkeys(("abs", "llabs"), "numpy.absolute"),
    **dict.fromkeys(("max", "llmax"), "numpy.maximum"),
    **dict.fromkeys(("min", "llmin"), "numpy.minimum"),
    "fsub_rn": "numpy.subtract",
    "fast_exp10f": f"{_SPECIAL}.exp10",
    "fast_powf": "numpy.power",
    "fast_fdividef": "numpy.divide",
}
