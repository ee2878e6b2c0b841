"""Finds where a smooth function may pass through a shortcut or a singular point, at which the path's derivative is not
the function's.

Assumes that no Map is left. Only data that depends on the differentiated inputs counts, so `stop_gradient` hides it.
`derive.event_counts` has the compiled code count these events, and `runtime.singular` says what is done about them.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from adjoin.compiler.analysis.graphs import strong_components
from adjoin.compiler.derive.activity import Activity
from adjoin.compiler.ir.affine import affine
from adjoin.compiler.ir.flow import flows, reach, users
from adjoin.compiler.ir.fold import is_never_negative
from adjoin.compiler.ir.nodes import (
    FALSE,
    Call,
    Check,
    Const,
    Function,
    If,
    Load,
    Loop,
    Map,
    Op,
    Recur,
    Recursion,
    Scalar,
    Store,
    Value,
    applied,
    constant,
    filler,
)
from adjoin.compiler.ir.rewrite import Rewriter
from adjoin.compiler.ir.subroutines import Invoke
from adjoin.compiler.ir.types import BOOL
from adjoin.runtime.ordering import SORT_ORDER
from adjoin.runtime.singular import GAP, SEARCH, TIE, TINY

ORDERINGS = "lt", "le", "gt", "ge"
WARM = 1e3  # an iteration that starts within so many tolerances of its end hardly differentiates
CONVERGED = 1e-4  # the relative gap between the two sides of a comparison, once a search has closed in
# The primitives that have a kink or an infinite slope where their arguments are zero, or where they are 1 in size.
AT_ZERO, AT_ONE = ("sqrt", "cbrt", "abs", "sign", "hypot", "arctan2"), ("arcsin", "arccos", "arccosh")
LOGARITHMS, SATURATING = ("log", "log2", "log10"), ("exp", "exp2", "expm1", "pow", "tanh", "expit", "logaddexp")
NEAR = 8  # steps from a pole, within which a formula such as 1 / sum(1 / r) comes back from infinity
# The position of the eigenvalues or singular values among what each routine fills.
SPECTRA = {"syevd": 0, "gesdd": 1, "geev": 0, "tridiagonal_pairs": 0}


@dataclass(frozen=True)
class Event:
    """`test` builds, in a copy of the function, whether it has happened. A gap has none: its operation fills arrays."""

    kind: str
    test: Callable[[Rewriter], Value] | None = None


def find_events(function: Function, activity: Activity, order: int, is_called: bool = False) -> dict[Op, list[Event]]:
    """`order` is that of the highest derivative that is taken. If the function `is_called`, its results go on."""
    finder = _Finder(function, activity, order)
    given = [arg for op in function.body.walk() if isinstance(op, Invoke) for arg in op.inputs]
    returned = [*function.body.yields, *(function.body.params[k] for k in function.observed)] if is_called else []
    finder.leaving.update(map(activity.node, [*given, *returned]))
    found = {op: finder.events(op) for op in function.body.walk() if isinstance(op, (Scalar, Call))}
    return {op: events for op, events in found.items() if events}


def contexts(function: Function, wrt: Sequence[int]) -> list[set[Op | None]]:
    """Sets of operations that show an event only together, so that no call may part them. None is the outside.

    They are a search with its bracket, and a comparison with its tolerance and the loop that it ends.
    """
    finder = _Finder(function, Activity(function, [function.body.params[k] for k in wrt], None), 1)
    found = [{op, *(x.op or x.block.owner for x in cycle)} for op, cycle in finder.steering.items()]
    for op in function.body.walk():
        if isinstance(op, Scalar) and op.name in ORDERINGS and any(map(finder.activity.varies, op.args)):
            if loop := finder.loop_ended_by(op.result):
                found.append({op, loop})
            found += [{op, *parts} for side in op.args if (parts := finder.parts_of_tolerance(side))]
    return found


class _Finder:
    def __init__(self, function: Function, activity: Activity, order: int) -> None:
        self.function, self.activity, self.order = function, activity, order
        self.users = users(function)
        self.leaving = set[Value]()  # for another function, which might do anything with it
        # Code that sends messages cannot run again, so its events are refused. What is most likely a kink is none.
        self.counts_kinks = not any(isinstance(op, Call) and op.callee.message for op in function.body.walk())

    def events(self, op: Scalar | Call) -> list[Event]:
        if isinstance(op, Call) and op.callee.name == SORT_ORDER:  # whose result tells of a tie
            is_watched = self.counts_kinks and self.activity.varies(op.args[0])
            return [Event(TIE, lambda r: r[op.result])] if is_watched else []
        if isinstance(op, Call):
            return [Event(GAP)] if self._divides_by_gaps(op) else []
        if not any(map(self.activity.varies, op.args)):
            return []
        if op.name in ("eq", "ne", *ORDERINGS):
            return self._of_comparison(op) if self._decides(op.result) else []
        if op.name != "sign" and op.result not in self.activity:
            return []
        x, y = op.args[0], op.args[-1]
        if op.name in ("abs", "hypot") and self.order == 1 and self._is_only_squared(op.result):
            return []
        if op.name in AT_ZERO and not x.type.is_complex or op.name == "sqrt":
            may_be_zero = not any(map(_is_positive, op.args)) and (self.counts_kinks or self.order > 1)
            zeros = [Event(TIE, functools.partial(self._at_zero, op.args))] if may_be_zero else []
            return zeros + self._of_search(op, x, filler(x.type))
        if (pole := self._pole(op)) is not None:
            return [Event(TIE, functools.partial(self._at_zero, [pole]))]
        if not self.counts_kinks:
            return []
        if op.name in AT_ONE and not x.type.is_complex:
            return [Event(TIE, lambda r: r.b.apply("ties", r.b.apply("abs", r[x]), constant(1, x.type)))]
        if op.name == "pow" and self.activity.varies(x) and not _is_positive(x):
            is_smooth = isinstance(y, Const) and not 0 < y.value.real < self.order
            return [] if is_smooth else [Event(TIE, functools.partial(self._at_zero, [x]))]
        if op.name in ("maximum", "minimum") and self.order > 1:  # sharing a tie is right to first order
            return [Event(TIE, lambda r: r.b.apply("ties", r[x], r[y]))]
        return []

    def _is_only_squared(self, size: Value) -> bool:
        """Then the path's slope at zero is the function's: none."""
        squares = ("mul", [size, size]), ("powi", [size, constant(2)])
        return all(
            isinstance(use, Scalar) and (use.name, list(use.args)) in squares for use in self.users.get(size, ())
        )

    def _pole(self, op: Scalar) -> Value | None:
        """The argument at whose zero the result is infinite, if what follows may make that finite with a slope."""
        pole = op.args[-1] if op.name == "div" or op.name in LOGARITHMS else op.args[0] if _is_inverse(op) else None
        if pole is None or not self.activity.varies(pole) or _is_positive(pole):
            return None
        reached = {self.activity.node(op.result)}
        for _ in range(NEAR):
            reached |= {target for source in reached for target in self._following.get(source, ())}
        if not reached.isdisjoint(self.leaving):
            return pole
        for use in (use for value in reached for use in self.users.get(value, ()) if isinstance(use, Scalar)):
            divides = use.name == "div" and use.args[1] in reached or _is_inverse(use)
            if divides or use.name in ("arctan", "arctan2") or op.name in LOGARITHMS and use.name in SATURATING:
                return pole
        return None

    @functools.cached_property
    def _following(self) -> dict[Value, list[Value]]:
        found: dict[Value, list[Value]] = {}
        for source, target in self.activity.edges:
            found.setdefault(source, []).append(target)
        return found

    def _divides_by_gaps(self, op: Call) -> bool:
        if op.callee.name not in SPECTRA:
            return False
        if op.callee.vjp is None:  # the rules are tied to a copy of what it fills
            ties = (each for each in op.block.ops if isinstance(each, Call) and self.activity.touches(each))
            return any(each.callee.name == "tie" and each.site == op.site for each in ties)
        vectors = [array for k, array in enumerate(op.filled) if k != SPECTRA[op.callee.name]]
        return self.activity.touches(op) and (self.order > 1 or any(array in self.activity for array in vectors))

    def _decides(self, condition: Value) -> bool:
        """Whether it does more than raise."""
        for use in self.users.get(condition, ()):
            is_logic = isinstance(use, Scalar) and use.name in ("not", "and", "or")
            if self._decides(use.result) if is_logic and use else not isinstance(use, Check):
                return True
        return False

    # Shortcuts

    def _at_zero(self, values: Sequence[Value], r: Rewriter) -> Value:
        return r.b.all_of(self._is_moving_zero(value, r) for value in values)

    def _is_moving_zero(self, value: Value, r: Rewriter) -> Value:
        """Behind a floor or a mask, zero is constant, and nothing is amiss."""
        b = r.b
        if args := applied(value, "maximum", "minimum"):
            moving = [arg for arg in args if self.activity.varies(arg)]
            if len(moving) == 1:
                return self._is_moving_zero(moving[0], r)
        if args := applied(value, "select"):
            arms = (self._is_moving_zero(arm, r) if self.activity.varies(arm) else FALSE for arm in args[1:])
            return b.apply("select", r[args[0]], *arms)
        return b.apply("ties", r[value], filler(value.type))

    def _of_comparison(self, op: Scalar) -> list[Event]:
        x, y = op.args
        if any(isinstance(side, Const) and not np.isfinite(side.value) for side in op.args) or x is y:
            return []
        if op.name in ("eq", "ne"):
            return [Event(TIE, lambda r: r.b.apply("ties", r[x], r[y]))]
        if any(isinstance(side, Const) and _slack(side) > TINY for side in op.args):
            return self._of_search(op, x, y)
        return [Event(TIE, functools.partial(self._is_on_the_edge, op)), *self._of_search(op, x, y)]

    def _is_on_the_edge(self, op: Scalar, r: Rewriter) -> Value:
        """The two sides tie, or one is a tolerance that the other is within."""
        b, (x, y), loop = r.b, op.args, self.loop_ended_by(op.result)
        radius: Value = filler(x.type)
        for side in op.args:
            own = b.apply("abs", r[side]) if not isinstance(side, Const) else constant(_slack(side), x.type)
            radius = b.apply("select", self._is_tolerance(side, r), own, radius)
        if radius is filler(x.type):
            near = b.apply("ties", r[x], r[y])
        else:
            radius = b.apply("mul", constant(WARM if loop else 2, x.type), radius)
            near = b.apply("within", b.apply("abs", b.apply("sub", r[x], r[y])), radius)
        if loop is None:
            return near if self.counts_kinks else b.apply("and", near, b.apply("gt", radius, filler(x.type)))
        # Every iteration ends within its tolerance. It is amiss only if it starts there, or if it is a series that
        # leaves out a term which is small but has a slope.
        done, terms = (
            b.linear(affine(r[loop.index]) - affine(r[loop.start])),
            [z for z in op.args if self._is_term(z, loop)],
        )
        early = b.apply("le", done, constant(self.order if terms else 0))
        for term in terms:
            early = b.apply("or", early, b.apply("ties", r[term], filler(x.type)))
        return b.apply("and", near, early)

    def _is_term(self, value: Value, loop: Loop, seen: frozenset[Value] = frozenset()) -> bool:
        """Whether it is a product, as a term of a series is, and not a difference, as a residual is."""
        if not self.activity.varies(value):
            return False
        if value in seen or isinstance(value.op, Invoke):
            return True
        if not loop.body.defines(value):
            return False
        if value.op is None:
            following = (after for _, param, after, _ in loop.carried() if param is value)
            return any(self._is_term(after, loop, seen | {value}) for after in following)
        if isinstance(value.op, If):
            position = value.op.results.index(value)
            factors = [block.yields[position] for block in value.op.blocks if block.yields[position] not in seen]
        else:
            factors = (
                list(applied(value, "mul") or ()) or (applied(value, "div", "pow", "powi", "abs", "neg") or [])[:1]
            )
            factors += [arm for arm in (applied(value, "select") or [])[1:] if arm not in seen]
        is_power = bool(applied(value, "pow")) and self.activity.varies(factors[0])
        return is_power or any(self._is_term(factor, loop, seen) for factor in factors)

    def _is_tolerance(self, value: Value, r: Rewriter) -> Value:
        b = r.b
        if isinstance(value, Const):
            return constant(0 < _slack(value) <= TINY, BOOL)
        if not self.activity.varies(value):
            return b.apply("within", b.apply("abs", r[value]), constant(TINY, value.type))
        sizes = applied(value, "mul") or ()
        if any(applied(each, "abs", "sqrt", "hypot", "maximum", "add", "select") for each in sizes):
            relative = (self._is_tolerance(each, r) for each in sizes if not self.activity.varies(each))
            return next(relative, FALSE)
        if terms := applied(value, "add", "maximum"):
            return b.all_of(self._is_tolerance(term, r) for term in terms)
        return FALSE

    def parts_of_tolerance(self, value: Value) -> list[Op]:
        """The operations by which `_is_tolerance` knows one that varies."""
        if value.op is None or not self.activity.varies(value) or self._is_tolerance(value, Rewriter()) is FALSE:
            return []
        parts = [value.op]
        for arg in value.op.args:
            parts += [arg.op] if applied(value, "mul") and isinstance(arg.op, Scalar) else self.parts_of_tolerance(arg)
        return parts

    def loop_ended_by(self, condition: Value) -> Loop | None:
        loop = next((x.owner for x in condition.block.outward() if isinstance(x.owner, Loop)), None)
        if loop is None or not loop.exits or loop.reverse:
            return None
        pending = [loop.body.yields[-1]]
        for value in pending:
            op = value.op
            if value is condition:
                return loop
            if isinstance(op, Scalar) and op.name in ("not", "and", "or", "select"):
                pending += [arg for arg in op.args if arg not in pending]
            elif isinstance(op, If):
                pending += [*op.args, *(block.yields[op.results.index(value)] for block in op.blocks)]
        return None

    # Searches

    def _of_search(self, op: Scalar, x: Value, y: Value) -> list[Event]:
        if op not in self.steering:
            return []
        return [Event(SEARCH, functools.partial(self._has_closed_in, x, y))]

    def _has_closed_in(self, x: Value, y: Value, r: Rewriter) -> Value:
        b = r.b
        if y is filler(y.type) or x is filler(x.type):
            residual = x if y is filler(y.type) else y
            if factors := applied(residual, "mul"):
                return b.apply("or", *(self._has_closed_in(each, filler(each.type), r) for each in factors))
            if not (sides := applied(residual, "sub", "add")):
                return constant(True, BOOL)  # nothing gives the scale
            gap, (x, y) = r[residual], sides
        else:
            gap = b.apply("sub", r[x], r[y])
        size = b.apply("add", b.apply("abs", r[x]), b.apply("abs", r[y]))
        return b.apply("within", b.apply("abs", gap), b.apply("mul", constant(CONVERGED, x.type), size))

    @functools.cached_property
    def steering(self) -> dict[Op, set[Value]]:
        """The comparisons that steer a bracket: a cycle of linear steps which they read, and no derivative enters."""
        activity, node = self.activity, self.activity.node
        tests = [
            op
            for op in self.function.body.walk()
            if isinstance(op, Scalar) and op.name in (*ORDERINGS, "sign") and any(map(activity.varies, op.args))
            if any(_may_iterate(block.owner) for block in op.block.outward())
        ]
        if not tests:
            return {}
        deciding = [(node(source), node(target)) for source, target in self._decisions()]
        found: dict[Op, set[Value]] = {}
        # What a subroutine computes was seen whole by `contexts`, which keeps a bracket out of it.
        filled = {node(array) for op in self.function.body.walk() if isinstance(op, Invoke) for array in op.filled}
        for cycle in strong_components(activity.edges):
            if (
                len(cycle) == 1
                or not cycle.isdisjoint(filled)
                or not all(self._is_linear(value, cycle) for value in cycle)
            ):
                continue
            if any(self._enters(source, target, cycle) for source, target in activity.edges if target in cycle):
                continue
            read = reach(cycle, activity.edges)
            for op in tests:
                if any(node(arg) in read for arg in op.args) and not cycle.isdisjoint(reach(op.results, deciding)):
                    found.setdefault(op, set()).update(cycle)
        return found

    def _is_linear(self, value: Value, cycle: set[Value]) -> bool:
        if not isinstance(op := value.op, Scalar):
            return not isinstance(op, Call)
        if op.name == "mul" and all(
            applied(use.result, "sqrt") for use in self.users[value] if isinstance(use, Scalar)
        ):
            if any(isinstance(use, Scalar) for use in self.users[value]):
                return True  # a geometric mean
        if op.name in ("mul", "div"):
            return op.args[1] not in cycle or op.name == "mul" and op.args[0] not in cycle
        return op.name in ("add", "sub", "neg", "cast", "select", "sqrt")

    def _enters(self, source: Value, target: Value, cycle: set[Value]) -> bool:
        """Whether a derivative joins the cycle on its way round. Where it starts from does not count."""
        if source in cycle or not self.activity.varies(source):
            return False
        if target.type.is_array:
            stores = (use for use in self.users.get(source, ()) if isinstance(use, Store))
            return any(self._is_in_a_repeat(op, cycle) for op in stores if self.activity.node(op.array) is target)
        return not (target.op is None and isinstance(target.block.owner, (Loop, Recursion)))

    def _is_in_a_repeat(self, store: Store, cycle: set[Value]) -> bool:
        """Whether the loop around a store also reads the cycle's arrays."""
        loop = next((x.owner for x in store.block.outward() if isinstance(x.owner, Loop)), None)
        loads = (op for op in (loop.walk() if loop else ()) if isinstance(op, Load))
        return any(self.activity.node(op.array) in cycle for op in loads)

    def _decisions(self) -> Iterable[tuple[Value, Value]]:
        """The ways in which a value that carries no derivative, such as a condition, affects others."""
        edges = list(flows(self.function))
        for op in self.function.body.walk():
            if isinstance(op, Scalar):
                edges += [(arg, op.result) for arg in op.args]
            elif isinstance(op, Load):
                edges.append((op.array, op.result))
            elif isinstance(op, Store):
                edges.append((op.value, op.array))
            elif isinstance(op, Map):
                edges.append((op.body.yields[0], op.result))
            elif isinstance(op, Call):
                edges += [(arg, target) for arg in op.inputs for target in (*op.filled, *op.results)]
            elif isinstance(op, If):
                chosen = [*op.results, *(each.array for each in op.walk() if isinstance(each, Store))]
                chosen += [arg for each in op.walk() if isinstance(each, Recur) for arg in each.args]
                edges += [(op.args[0], value) for value in chosen]
        return (edge for edge in edges if not self.activity.varies(edge[0]))


def _may_iterate(op: Op | None) -> bool:
    """Whether one run of its block may go on from what another has left. Those of `x[x < 0] = 0` do not."""
    return op is not None and op.repeats and not (isinstance(op, Loop) and op.parallel)


def _is_inverse(op: Scalar) -> bool:
    return op.name in ("pow", "powi") and isinstance(exponent := op.args[1], Const) and exponent.value.real < 0


def _slack(bound: Const) -> float:
    """How far a constant is from a whole number, as 1e-12 and 1 - 1e-9 are."""
    return float(abs(bound.value - round(bound.value))) if abs(bound.value) < 4 else np.inf


def _is_positive(value: Value) -> bool:
    """As a softened distance is, but for underflow."""
    if isinstance(value, Const):
        return bool(value.value.real > 0)
    if applied(value, "exp", "cosh"):
        return True
    if terms := applied(value, "add"):
        return any(map(_is_positive, terms)) and all(map(is_never_negative, terms))
    return any(map(_is_positive, applied(value, "maximum") or ()))
