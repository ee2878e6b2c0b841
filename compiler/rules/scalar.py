"""The table of scalar primitives: how each is computed, written and differentiated.

A partial derivative is a function of the arguments and then the result. Operands have one type, but for `select`'s
condition and `powi`'s constant exponent. On complex numbers the partials are those of holomorphic functions;
`derive.partials` has the few primitives that are only linear over the reals.

At kinks: abs and hypot have derivative 0 at 0, and maximum and minimum share a tie equally.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adjoin.compiler.ir.types import BOOL, Type, scalar_type
from adjoin.compiler.rules.term import Operand, Term, function
from adjoin.runtime import mathlib

Partial = Callable[..., Operand]
CHEAP, SLOW, COSTLY = 1, 4, 20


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
        how = how, getattr(np, how[3:]) if how.startswith("np.") else getattr(mathlib, how)
    PRIMITIVES[name] = Primitive(how[1], how[0], partials, cost, result, brittle)
    return function(name)


def _one(*_: Term) -> Operand:
    return 1


def _share(wins: Term, ties: Term, like: Term) -> Term:
    return select(wins, 1, ties.like(like) * 0.5)


def _over(x: Term, r: Term) -> Term:
    return select(r.equals(0), 0, x / r)


def _powi(x: Term, n: Term, r: Term) -> Term:
    return n.like(x) * x ** (n - 1).like(x)


# Structure
define("cast", ("cast", lambda x: x), _one)
select = define("select", ("select", lambda c, x, y: x if c else y), None, _one, _one)
define("stop", ("first", lambda x: x), None)
define("graft", ("first", lambda value, surrogate: value), None, _one)  # one's value, the other's derivative

# Integers and booleans
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    define(_name, (_symbol, getattr(operator, _name)), None, None, result=lambda _: BOOL, brittle=True)
for _name in ("isnan", "isinf", "isfinite", "signbit"):
    define(_name, f"np.{_name}", None, result=lambda _: BOOL)
define("not", ("not", operator.not_), None)
define("and", ("and", operator.and_), None, None)
define("or", ("or", operator.or_), None, None)
define("invert", ("~", operator.invert), None)
define("bitand", ("&", operator.and_), None, None)
define("bitor", ("|", operator.or_), None, None)
define("bitxor", ("^", operator.xor), None, None)
define("lshift", "np.left_shift", None, None)
define("rshift", "np.right_shift", None, None)
define("max", "larger", None, None)
define("min", "smaller", None, None)
define("wrap", "wrap", None, None)

# Arithmetic
define("add", ("+", operator.add), _one, _one)
define("sub", ("-", operator.sub), _one, lambda x, y, r: -1)
define("neg", ("neg", operator.neg), lambda x, r: -1)
define("mul", ("*", operator.mul), lambda x, y, r: y, lambda x, y, r: x)
define("chain", "chain", lambda x, y, r: y, lambda x, y, r: x)
define("div", ("/", operator.truediv), lambda x, y, r: 1 / y, lambda x, y, r: -(r * (1 / y)), cost=SLOW)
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
rint = define("rint", "np.rint", None, brittle=True)
sign = define("sign", "np.sign", None, brittle=True)
define("abs", ("abs", abs), lambda x, r: sign(x))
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
define("exp2", "np.exp2", lambda x, r: math.log(2) * r, cost=COSTLY)
define("expm1", "np.expm1", lambda x, r: exp(x), cost=COSTLY)
log = define("log", "log", lambda x, r: 1 / x, cost=COSTLY)
define("log2", "np.log2", lambda x, r: 1 / (math.log(2) * x), cost=COSTLY)
define("log10", "np.log10", lambda x, r: 1 / (math.log(10) * x), cost=COSTLY)
define("log1p", "np.log1p", lambda x, r: 1 / (1 + x), cost=COSTLY)
expit = define("expit", "expit", lambda x, r: r * expit(-x), cost=COSTLY)
define("logaddexp", "np.logaddexp", lambda x, y, r: expit(x - y), lambda x, y, r: expit(y - x), cost=COSTLY)
sin = define("sin", "sin", lambda x, r: cos(x), cost=COSTLY)
cos = define("cos", "cos", lambda x, r: -sin(x), cost=COSTLY)
define("tan", "np.tan", lambda x, r: 1 + r**2, cost=COSTLY)
define("arcsin", "np.arcsin", lambda x, r: 1 / sqrt((1 - x) * (1 + x)), cost=COSTLY, brittle=True)
define("arccos", "np.arccos", lambda x, r: -1 / sqrt((1 - x) * (1 + x)), cost=COSTLY, brittle=True)
define("arctan", "np.arctan", lambda x, r: 1 / (1 + x**2), cost=COSTLY)
define(
    "arctan2",
    "np.arctan2",
    lambda y, x, r: x / hypot(x, y) / hypot(x, y),
    lambda y, x, r: -y / hypot(x, y) / hypot(x, y),
    cost=COSTLY,
    brittle=True,
)
sinh = define("sinh", "np.sinh", lambda x, r: cosh(x), cost=COSTLY)
cosh = define("cosh", "np.cosh", lambda x, r: sinh(x), cost=COSTLY)
define("tanh", "tanh", lambda x, r: 1 - r**2, cost=COSTLY)
define("arcsinh", "np.arcsinh", lambda x, r: 1 / sqrt(1 + x**2), cost=COSTLY)
define("arccosh", "np.arccosh", lambda x, r: 1 / (sqrt(x - 1) * sqrt(x + 1)), cost=COSTLY, brittle=True)
define("arctanh", "np.arctanh", lambda x, r: 1 / ((1 - x) * (1 + x)), cost=COSTLY, brittle=True)

# Special functions
define("erf", "erf", lambda x, r: 2 / math.sqrt(math.pi) * exp(-(x**2)), cost=COSTLY)
define("erfc", "erfc", lambda x, r: -2 / math.sqrt(math.pi) * exp(-(x**2)), cost=COSTLY)
define("lgamma", "lgamma", lambda x, r: digamma(x), cost=COSTLY)
define("gamma", "gamma", lambda x, r: r * digamma(x), cost=COSTLY)
digamma = define("digamma", "digamma", lambda x, r: zeta(2, x), cost=COSTLY)
# The derivative in the order has no rule, so the front end allows constant orders alone.
zeta = define("zeta", "zeta", None, lambda s, x, r: -s * zeta(s + 1, x), cost=COSTLY)
