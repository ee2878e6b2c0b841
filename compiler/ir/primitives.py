"""The table of scalar primitives: how each is computed, written and differentiated.

A partial derivative is a function of the arguments and then the result. Operands have one type, but for `select`'s
condition and `powi`'s constant exponent. On complex numbers the partials are those of holomorphic functions;
`derive.partials` has the few primitives that are only linear over the reals. A partial that may overflow or vanish
where the derivative does not is a pair of factors, which a tangent meets one after the other.

At kinks: abs and hypot have derivative 0 at 0, and maximum and minimum share a tie equally.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.ir.term import Operand, Term, function
from adjoin.compiler.ir.types import BOOL, INT, Type, scalar_type
from adjoin.runtime import special
from adjoin.runtime.codegen.tiles import tile_window
from adjoin.runtime.maths import mathlib

Partial = Callable[..., Operand | tuple[Operand, Operand]]
CHEAP, SLOW, COSTLY = 1, 4, 20
HUGE = 1e9  # beside the square of a larger number, 1 is lost in rounding


@dataclass(frozen=True)
class Primitive:
    """`spelling` is an operator, a NumPy function, or else a function of `adjoin.runtime`.

    `partials` has None for an argument that the result is locally constant in. The primitive is `brittle` if an
    argument's last bit can change the result by more than rounding does: a jump, or the edge of the domain.
    """

    evaluate: Callable[..., Any]
    spelling: str
    partials: tuple[Partial | None, ...]
    cost: int
    result: Callable[[Type], Type]
    brittle: bool


PRIMITIVES: dict[str, Primitive] = {}


def define(
    name: str,
    how: str | tuple[str, Callable[..., Any]],
    *partials: Partial | None,
    cost: int = CHEAP,
    result: Callable[[Type], Type] = lambda type: type,
    brittle: bool = False,
) -> Callable[..., Term]:
    if isinstance(how, str):
        module, _, attribute = how.rpartition(".")
        how = how, getattr({"np": np, "special": special, "": mathlib}[module], attribute)
    PRIMITIVES[name] = Primitive(how[1], how[0], partials, cost, result, brittle)
    return function(name)


def _one(*_: Term) -> Operand:
    return 1


def _share(wins: Term, ties: Term, like: Term) -> Term:
    return select(wins, 1, ties.like(like) * 0.5)


def _over(x: Term, r: Term) -> Term:
    return select(r.equals(0), 0, x / r)


def _powi(x: Term, n: Term, r: Term) -> Term | tuple[Term, Term]:
    if n.is_negative:
        return n.like(x) * r, 1 / x
    return n.like(x) * x ** (n - 1).like(x)


def _share_of_sum(x: Term, y: Term) -> Term:
    """Of exp(x) in exp(x) + exp(y). Two infinities count as equal."""
    gap = x - y
    return expit(select(isnan(gap), 0, gap))


def _arctan(x: Term, r: Term) -> Term | tuple[Term, Term]:
    if x.is_complex:
        return 1 / (1 + x**2)
    huge = absolute(x) > HUGE
    return 1 / select(huge, x, 1 + x**2), select(huge, 1 / x, 1)


def _arcsinh(x: Term, r: Term) -> Term:
    if x.is_complex:
        return 1 / sqrt(1 + x**2)
    return 1 / select(absolute(x) > HUGE, absolute(x), sqrt(1 + x**2))


def _turn(side: Term, length: Term) -> tuple[Term, Term]:
    return side / length, 1 / length


# Structure
define("cast", ("cast", lambda x: x), _one)
select = define("select", ("select", lambda c, x, y: x if c else y), None, _one, _one)
define("stop", ("first", lambda x: x), None)
define("graft", ("first", lambda value, surrogate: value), None, _one)  # one's value, the other's derivative
define("varies", ("varies", lambda x: False), None, result=lambda _: BOOL)  # `derive.variation` answers it

# Integers and booleans
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    define(_name, (_symbol, getattr(operator, _name)), None, None, result=lambda _: BOOL, brittle=True)
define("full", (">=", operator.ge), None, None, result=lambda _: BOOL)  # of a list's length and its room
define("ties", ("==", operator.eq), None, None, result=lambda _: BOOL)  # for `derive.event_counts`: it decides nothing
define("within", ("<=", operator.le), None, None, result=lambda _: BOOL)  # likewise
for _name in ("isnan", "isinf", "isfinite", "signbit"):
    define(_name, f"np.{_name}", None, result=lambda _: BOOL)
isnan = function("isnan")
define("not", ("not", operator.not_), None)
define("and", ("and", operator.and_), None, None)
define("or", ("or", operator.or_), None, None)
define("invert", ("~", operator.invert), None)
define("bitand", ("&", operator.and_), None, None)
define("bitor", ("|", operator.or_), None, None)
define("bitxor", ("^", operator.xor), None, None)
define("lshift", "left_shift", None, None)
define("rshift", "right_shift", None, None)
define("max", "larger", None, None)
define("min", "smaller", None, None)
define("wrap", "wrap", None, None)
define("window", ("tile_window", tile_window), None, None)
define("whole", "whole", None, result=lambda _: INT, brittle=True)

# Arithmetic
define("add", ("+", operator.add), _one, _one)
define("sub", ("-", operator.sub), _one, lambda x, y, r: -1)
define("neg", ("neg", operator.neg), lambda x, r: -1)
define("mul", ("*", operator.mul), lambda x, y, r: y, lambda x, y, r: x)
define("chain", "chain", lambda x, y, r: y, lambda x, y, r: x)
define("div", ("/", operator.truediv), lambda x, y, r: 1 / y, lambda x, y, r: (-r, 1 / y), cost=SLOW)
floordiv = define("floordiv", ("//", operator.floordiv), None, None, cost=COSTLY, brittle=True)
define("mod", ("%", operator.mod), _one, lambda x, y, r: -floordiv(x, y), cost=COSTLY, brittle=True)
define("fmod", "np.fmod", _one, lambda x, y, r: -rint((x - r) / y), cost=COSTLY, brittle=True)
define("powi", ("**", lambda x, n: x ** int(n)), _powi, None)
define(
    "pow",
    ("**", np.power),
    lambda x, y, r: chain(y, x ** (y - 1)),
    lambda x, y, r: chain(r, log(x)),
    cost=COSTLY,
    brittle=True,
)
chain = function("chain")

# Rounding, signs and choices
for _name in ("floor", "ceil", "trunc"):
    define(_name, f"np.{_name}", None, brittle=True)
floor, minimum = function("floor"), function("minimum")
rint = define("rint", "np.rint", None, brittle=True)
sign = define("sign", "np.sign", None, brittle=True)
absolute = define("abs", ("abs", abs), lambda x, r: sign(x))
copysign = define("copysign", "np.copysign", lambda x, y, r: sign(x) * copysign(1, y), None, brittle=True)
define("nextafter", "np.nextafter", _one, None, cost=COSTLY, brittle=True)
for _name, _wins in (("maximum", operator.gt), ("minimum", operator.lt)):
    define(
        _name,
        _name,
        lambda x, y, r, wins=_wins: _share(wins(x, y), x.equals(y), x),
        lambda x, y, r, wins=_wins: _share(wins(y, x), x.equals(y), x),
        brittle=True,
    )

# Complex numbers
define("real", (".real", np.real), _one, result=lambda type: type.real)
define("imag", (".imag", np.imag), _one, result=lambda type: type.real)
define("conj", "np.conj", _one)
define("complex", "join", _one, _one, result=lambda type: scalar_type(np.result_type(type.dtype, np.complex64)))

# Elementary functions
sqrt = define("sqrt", "np.sqrt", lambda x, r: 0.5 / r, cost=SLOW, brittle=True)
define("cbrt", "cbrt", lambda x, r: 1 / (3 * r**2), cost=COSTLY)
hypot = define("hypot", "np.hypot", lambda x, y, r: _over(x, r), lambda x, y, r: _over(y, r), cost=COSTLY)
exp = define("exp", "exp", lambda x, r: r, cost=COSTLY)
exp2 = define("exp2", "np.exp2", lambda x, r: math.log(2) * r, cost=COSTLY)
define("expm1", "np.expm1", lambda x, r: exp(x), cost=COSTLY)
log = define("log", "log", lambda x, r: 1 / x, cost=COSTLY)
log2 = define("log2", "np.log2", lambda x, r: 1 / (math.log(2) * x), cost=COSTLY)
define("log10", "np.log10", lambda x, r: 1 / (math.log(10) * x), cost=COSTLY)
log1p = define("log1p", "np.log1p", lambda x, r: 1 / (1 + x), cost=COSTLY)
expit = define("expit", "expit", lambda x, r: r * expit(-x), cost=COSTLY)
define(
    "logaddexp", "np.logaddexp", lambda x, y, r: _share_of_sum(x, y), lambda x, y, r: _share_of_sum(y, x), cost=COSTLY
)
sin = define("sin", "sin", lambda x, r: cos(x), cost=COSTLY)
cos = define("cos", "cos", lambda x, r: -sin(x), cost=COSTLY)
define("tan", "np.tan", lambda x, r: 1 + r**2, cost=COSTLY)
define("arcsin", "np.arcsin", lambda x, r: 1 / sqrt((1 - x) * (1 + x)), cost=COSTLY, brittle=True)
define("arccos", "np.arccos", lambda x, r: -1 / sqrt((1 - x) * (1 + x)), cost=COSTLY, brittle=True)
define("arctan", "np.arctan", _arctan, cost=COSTLY)
define(
    "arctan2",
    "np.arctan2",
    lambda y, x, r: _turn(x, hypot(x, y)),
    lambda y, x, r: _turn(-y, hypot(x, y)),
    cost=COSTLY,
    brittle=True,
)
sinh = define("sinh", "np.sinh", lambda x, r: cosh(x), cost=COSTLY)
cosh = define("cosh", "np.cosh", lambda x, r: sinh(x), cost=COSTLY)
tanh = define("tanh", "tanh", lambda x, r: 1 / cosh(x) ** 2 if x.is_complex else sech2(x), cost=COSTLY)
sech2 = define("sech2", "sech2", lambda x, r: -2 * tanh(x) * r, cost=COSTLY)  # 1 - tanh² would cancel
define("arcsinh", "np.arcsinh", _arcsinh, cost=COSTLY)
define("arccosh", "np.arccosh", lambda x, r: 1 / (sqrt(x - 1) * sqrt(x + 1)), cost=COSTLY, brittle=True)
define("arctanh", "np.arctanh", lambda x, r: 1 / ((1 - x) * (1 + x)), cost=COSTLY, brittle=True)


def _special(name: str, *partials: Partial | None) -> Callable[..., Term]:
    return define(name, f"special.{name}", *partials, cost=COSTLY)


def _no_rule(argument: str) -> Partial:
    """A partial is asked for only where its argument is active."""

    def refuse(first: Term, *rest: Term) -> Operand:
        raise refusal(first.b.site, f"adjoin has no derivative in {argument}, and the result depends on it")

    return refuse


def _gamma_shape(a: Term, x: Term) -> Term:
    """The derivative of `gammainc` in `a`, from the tail on which the integrand keeps its sign."""
    is_lower = log(x) < digamma(a)
    side = 2 * is_lower.like(a) - 1
    return side * gamma_moment(1, side, select(is_lower, gammainc(a, x), gammaincc(a, x)), a, x)


def _gamma_moment_shape(n: Term, side: Term, mass: Term, a: Term, x: Term, r: Term) -> Term:
    return gamma_moment(n + 1, side, mass, a, x) - chain(n, zeta(2, a) * gamma_moment(n - 1, side, mass, a, x))


def _gamma_moment_end(n: Term, side: Term, mass: Term, a: Term, x: Term, r: Term) -> Term:
    return chain(side * _gamma_density(a, x), (log(x) - digamma(a)) ** n)


def _beta_shape(m: int, n: int, a: Term, b: Term, x: Term) -> Term:
    """Likewise of `betainc`, in `a` if `m` is 1, and in `b` if `n` is."""
    is_lower = log(x) - log1p(-x) < digamma(a) - digamma(b)
    side = 2 * is_lower.like(a) - 1
    return side * beta_moment(m, n, side, select(is_lower, betainc(a, b, x), betaincc(a, b, x)), a, b, x)


def _beta_moment_shape(position: int) -> Partial:
    def partial(m: Term, n: Term, side: Term, mass: Term, a: Term, b: Term, x: Term, r: Term) -> Term:
        def moment(i: Term, j: Term) -> Term:
            return beta_moment(i, j, side, mass, a, b, x)

        shared = zeta(2, a + b)  # by which both means fall
        if position == 0:
            higher, first, second = moment(m + 1, n), shared - zeta(2, a), shared
        else:
            higher, first, second = moment(m, n + 1), shared, shared - zeta(2, b)
        return higher + chain(m, first * moment(m - 1, n)) + chain(n, second * moment(m, n - 1))

    return partial


def _beta_moment_end(m: Term, n: Term, side: Term, mass: Term, a: Term, b: Term, x: Term, r: Term) -> Term:
    first, second = log(x) - digamma(a) + digamma(a + b), log1p(-x) - digamma(b) + digamma(a + b)
    return chain(side * _beta_density(a, b, x), first**m * second**n)


def _beta_density(a: Term, b: Term, x: Term) -> Term:
    return exp(chain(a - 1, log(x)) + chain(b - 1, log1p(-x)) - betaln(a, b))


def _bessel(name: str, slope: Partial) -> Callable[..., Term]:
    """Its derivative in the order is by differences of eighth order, whose error is about 1e-12. The function is entire
    there, and varies at a known rate. The step is a power of two, so that the points are exact.
    """

    def in_order(v: Term, x: Term, r: Term) -> Term:
        rate = 2 + minimum(log1p((2 * absolute(v) + 2) / absolute(x)), 750)
        h = exp2(floor(log2(1 / rate))) / 64
        a, b, c, d = (function(name)(v + k * h, x) - function(name)(v - k * h, x) for k in (1, 2, 3, 4))
        return (4 / 5 * a - 1 / 5 * b + 4 / 105 * c - 1 / 280 * d) / h

    return _special(name, in_order, slope)


def _bessel_k(name: str, is_scaled: bool) -> Callable[..., Term]:
    """Its derivative of order n in `v` is a moment, which obeys the same recurrence in `x`."""
    bessel, moment = function(name), function(f"{name}_moment")

    def slope(neighbour: Callable[[Term], Term], v: Term, r: Term) -> Term:
        unscaled = -0.5 * (neighbour(v - 1) + neighbour(v + 1))
        return r + unscaled if is_scaled else unscaled

    _special(
        f"{name}_moment",
        None,
        None,
        lambda n, mass, v, x, r: moment(n + 1, mass, v, x),
        lambda n, mass, v, x, r: slope(lambda s: moment(n, bessel(s, x), s, x), v, r),
    )
    return _special(name, lambda v, x, r: moment(1, r, v, x), lambda v, x, r: slope(lambda s: bessel(s, x), v, r))


def _erfcx(x: Term, r: Term) -> Term:
    """The closed form cancels for large x, where the asymptotic series is exact to rounding."""
    z = 0.5 / x**2
    series = z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z * (1 - 9 * z * (1 - 11 * z)))))
    return select(x > 40, -2 / ROOT_PI * series, 2 * x * r - 2 / ROOT_PI)


def _rgamma(x: Term, r: Term) -> Term:
    """The reflection formula has no poles on the left."""
    reflected = gamma(1 - x) * (cos(math.pi * x) - digamma(1 - x) * sin(math.pi * x) / math.pi)
    return select(x > 0.5, -chain(r, digamma(x)), reflected)


def _binom(n: Term, x: Term, y: Term, r: Term) -> Term:
    """The derivative in x of r = gamma(n + 1) / (gamma(x) gamma(y))."""
    return select(r.equals(0), gamma(n + 1) * rgamma(y) * _rgamma(x, rgamma(x)), -r * digamma(x))


def _gamma_density(a: Term, x: Term) -> Term:
    return select(x.equals(math.inf), 0, exp(chain(a - 1, log(x)) - x - lgamma(a)))


# Error functions and the normal distribution
ROOT_PI = math.sqrt(math.pi)
erf = define("erf", "erf", lambda x, r: 2 / ROOT_PI * exp(-(x**2)), cost=COSTLY)
define("erfc", "erfc", lambda x, r: -2 / ROOT_PI * exp(-(x**2)), cost=COSTLY)
erfcx = _special("erfcx", _erfcx)
_special("erfinv", lambda x, r: ROOT_PI / 2 * exp(r**2))
_special("erfcinv", lambda x, r: -ROOT_PI / 2 * exp(r**2))
_special("ndtri", lambda x, r: math.sqrt(2 * math.pi) * exp(0.5 * r**2))
_special("ndtri_exp", lambda x, r: math.sqrt(math.pi / 2) * erfcx(-math.sqrt(0.5) * r))
_special("log_ndtr", lambda x, r: math.sqrt(2 / math.pi) / erfcx(-math.sqrt(0.5) * x))
_special("erfi", lambda x, r: 2 / ROOT_PI * exp(x**2))
_special("dawsn", lambda x, r: 1 - 2 * x * r)
_special("wofz", lambda x, r: 2j / ROOT_PI - 2 * x * r)
_special(
    "owens_t",
    lambda h, a, r: -exp(-0.5 * h**2) * erf(math.sqrt(0.5) * a * h) / math.sqrt(8 * math.pi),
    lambda h, a, r: exp(-0.5 * h**2 * (1 + a**2)) / (2 * math.pi * (1 + a**2)),
)
_special("logit", lambda x, r: 1 / (x * (1 - x)))

# The gamma function and its relatives
lgamma = define("lgamma", "lgamma", lambda x, r: digamma(x), cost=COSTLY)
gamma = define("gamma", "gamma", lambda x, r: r * digamma(x), cost=COSTLY)
digamma = define("digamma", "digamma", lambda x, r: zeta(2, x), cost=COSTLY)
zeta = define("zeta", "zeta", _no_rule("the order of polygamma"), lambda s, x, r: -s * zeta(s + 1, x), cost=COSTLY)
rgamma = _special("rgamma", _rgamma)
_special("gammasgn", None)
betaln = _special("betaln", lambda a, b, r: digamma(a) - digamma(a + b), lambda a, b, r: digamma(b) - digamma(a + b))
_special("beta", lambda a, b, r: r * (digamma(a) - digamma(a + b)), lambda a, b, r: r * (digamma(b) - digamma(a + b)))
_special(
    "binom",
    lambda n, k, r: r * digamma(n + 1) + _binom(n, n - k + 1, k + 1, r),
    lambda n, k, r: _binom(n, k + 1, n - k + 1, r) - _binom(n, n - k + 1, k + 1, r),
)
# `runtime.maths.moments` defines these. Their `mass` only saves work: the other partials account for its change.
gamma_moment = _special("gamma_moment", None, None, None, _gamma_moment_shape, _gamma_moment_end)
beta_moment = _special("beta_moment", *[None] * 4, _beta_moment_shape(0), _beta_moment_shape(1), _beta_moment_end)
gammainc = _special("gammainc", lambda a, x, r: _gamma_shape(a, x), lambda a, x, r: _gamma_density(a, x))
gammaincc = _special("gammaincc", lambda a, x, r: -_gamma_shape(a, x), lambda a, x, r: -_gamma_density(a, x))
for _name, _sign in (("", 1), ("c", -1)):
    _special(
        f"gammainc{_name}inv",
        lambda a, p, r: -_gamma_shape(a, r) / _gamma_density(a, r),
        lambda a, p, r, sign=_sign: sign / _gamma_density(a, r),
    )
    _special(
        f"betainc{_name}",
        lambda a, b, x, r, sign=_sign: sign * _beta_shape(1, 0, a, b, x),
        lambda a, b, x, r, sign=_sign: sign * _beta_shape(0, 1, a, b, x),
        lambda a, b, x, r, sign=_sign: sign * _beta_density(a, b, x),
    )
    _special(
        f"betainc{_name}inv",
        lambda a, b, p, r: -_beta_shape(1, 0, a, b, r) / _beta_density(a, b, r),
        lambda a, b, p, r: -_beta_shape(0, 1, a, b, r) / _beta_density(a, b, r),
        lambda a, b, p, r, sign=_sign: sign / _beta_density(a, b, r),
    )
betainc, betaincc = function("betainc"), function("betaincc")
_special("exp1", lambda x, r: -exp(-x) / x)
_special("expi", lambda x, r: exp(x) / x)

# Bessel functions
j0 = _special("j0", lambda x, r: -j1(x))
j1 = _special("j1", lambda x, r: 0.5 * (j0(x) - jv(2, x)))
jv = _bessel("jv", lambda v, x, r: 0.5 * (jv(v - 1, x) - jv(v + 1, x)))
y0 = _special("y0", lambda x, r: -y1(x))
y1 = _special("y1", lambda x, r: y0(x) - r / x)
yv = _bessel("yv", lambda v, x, r: 0.5 * (yv(v - 1, x) - yv(v + 1, x)))
i0 = _special("i0", lambda x, r: i1(x))
i1 = _special("i1", lambda x, r: 0.5 * (i0(x) + iv(2, x)))
iv = _bessel("iv", lambda v, x, r: 0.5 * (iv(v - 1, x) + iv(v + 1, x)))
i0e = _special("i0e", lambda x, r: i1e(x) - sign(x) * r)
# SciPy's ive gives up on huge arguments, and the quotient is singular at zero.
i1e = _special("i1e", lambda x, r: select(absolute(x) > 1, i0e(x) - r / x, 0.5 * (i0e(x) + ive(2, x))) - sign(x) * r)
ive = _bessel("ive", lambda v, x, r: 0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sign(x) * r)
k0 = _special("k0", lambda x, r: -k1(x))
k1 = _special("k1", lambda x, r: -k0(x) - r / x)
_bessel_k("kv", is_scaled=False)
k0e = _special("k0e", lambda x, r: r - k1e(x))
k1e = _special("k1e", lambda x, r: r - k0e(x) - r / x)
_bessel_k("kve", is_scaled=True)
hankel1 = _bessel("hankel1", lambda v, x, r: 0.5 * (hankel1(v - 1, x) - hankel1(v + 1, x)))
hankel2 = _bessel("hankel2", lambda v, x, r: 0.5 * (hankel2(v - 1, x) - hankel2(v + 1, x)))

# Hypergeometric functions and elliptic integrals
_fixed = _no_rule("a parameter of a hypergeometric function")
hyp1f1 = _special("hyp1f1", _fixed, _fixed, lambda a, b, x, r: chain(a / b, hyp1f1(a + 1, b + 1, x)))
hyperu = _special("hyperu", _fixed, _fixed, lambda a, b, x, r: -chain(a, hyperu(a + 1, b + 1, x)))
hyp2f1 = _special("hyp2f1", *[_fixed] * 3, lambda a, b, c, x, r: chain(a * b / c, hyp2f1(a + 1, b + 1, c + 1, x)))
_special("ellipk", lambda m, r: math.pi / 8 * hyp2f1(1.5, 1.5, 2, m))  # the usual forms cancel near zero
_special("ellipe", lambda m, r: -math.pi / 8 * hyp2f1(0.5, 1.5, 2, m))
_special("wrightomega", lambda x, r: r / (1 + r))
