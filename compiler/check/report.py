"""Chooses what a check probes, and makes a table or an error of what it finds."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from adjoin.compiler.base.errors import Site
from adjoin.compiler.base.lock import compiling
from adjoin.compiler.check.differences import DOUBLE, SINGLE, Precision, Vector
from adjoin.compiler.check.probes import Finding, Indices, Prober, Verdict
from adjoin.compiler.check.subject import Subject, leaves, unflatten
from adjoin.compiler.derive.nan_origin import NotFinite
from adjoin.compiler.driver.table import Table, tabulated
from adjoin.compiler.frontend.trace import trace
from adjoin.compiler.ir.nodes import TIE, Call
from adjoin.compiler.route.reach import Reach
from adjoin.compiler.signature import pytree, user_rules
from adjoin.compiler.signature.request import Request, name_of
from adjoin.runtime.errors import AdjoinError

MOST_SINGLE = 16  # up to so many numbers are each moved alone
CLASS_RATIO, MOST_CLASSES = 1e3, 4  # of the sizes of the numbers that move together
RULES = {"reverse": "vjp rule", "forward": "jvp rule"}
ONLY_HERE = """\
They agree at a point nearby. In a rule, and behind stop_gradient, a derivative is that of the path taken. So look there
for a branch that serves this very point, such as `if x == 0`."""
NO_RULE = """\
No rule of yours takes part. Look for stop_gradient, an iterative solver with a loose tolerance, or rounding that
swallows every step. If there is none, this is a fault in adjoin."""


def check(request: Request, arguments: Sequence[Any]) -> Table:
    subject = Subject(request, arguments)
    if not subject.x.size:
        raise AdjoinError(f"there is nothing to check: no real number is in {', '.join(request.wrt)}")
    if not any(np.size(leaf) for leaf in subject.outputs.values()):
        raise AdjoinError(f"there is nothing to check: {request.name} returns no real number")
    with np.errstate(all="ignore"):
        return _Check(subject).run()


def _precision(subject: Subject) -> Precision:
    numbers = *subject.leaves.values(), *subject.outputs.values()
    return SINGLE if any(getattr(each, "dtype", np.dtype(float)).char in "fF" for each in numbers) else DOUBLE


def _groups(subject: Subject) -> list[Indices]:
    """The indices of each leaf in the vector. A long list of numbers counts as one."""
    sizes = dict[pytree.Path, int]()
    for path, leaf in subject.leaves.items():
        listed = len(path) > 1 and isinstance(path[-1], int) and not np.ndim(leaf)
        owner = path[:-1] if listed and (*path[:-1], MOST_SINGLE) in subject.leaves else path
        sizes[owner] = sizes.get(owner, 0) + int(np.prod(np.shape(leaf))) * (1 + np.iscomplexobj(leaf))
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes.values())])
    return [np.arange(start, stop) for start, stop in bounds if stop > start]


class _Check:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.name, self.precision = subject, subject.request.name, _precision(subject)
        x, y, self.rng = subject.x, subject.value(subject.x), np.random.default_rng(1)
        self.groups, self.scales = _groups(subject), np.where(np.isfinite(x), abs(x), 0.0)
        for group in self.groups:
            self.scales[group[self.scales[group] == 0]] = self.scales[group].max() or 1.0
        self.weights = [
            self.rng.uniform(0.5, 1, y.size) * self.rng.choice([-1, 1], y.size) if y.size > 1 else np.ones(1)
        ]
        if not np.isfinite(y).all():
            self._trace("the value", np.ones_like(x))
        if not np.array_equal(y, again := subject.value(x)) and not self._is_near(again, y):
            raise AdjoinError(
                f"{self.name} gives another value each time that it runs, so its derivatives cannot be compared.\n"
                "Seed the random generators that it makes, or pass them as arguments."
            )
        if (sizes := abs(y[y != 0])).size and sizes.max() > CLASS_RATIO * sizes.min():
            self.weights.append(self.weights[0] / np.where(y == 0, sizes.max(), np.maximum(abs(y), 1e-30)))
        self.here = Prober(subject, x, self.scales, self.weights, self.precision)
        for gradient in self.here.gradients[:1]:
            if (bad := np.flatnonzero(~np.isfinite(gradient))).size:
                more = f" (and {bad.size - 1} more)" if bad.size > 1 else ""
                self._trace(f"the derivative in {subject.name(bad[0])}{more}")

    def _is_near(self, one: Vector, other: Vector) -> bool:
        return one.shape == other.shape and bool(abs(one - other).max() <= self.precision.tolerance * abs(other).max())

    def _trace(self, what: str, direction: Vector | None = None) -> NoReturn:
        """Runs a derivative that knows where each NaN and infinity began. Forward mode needs a `direction`."""
        subject, headline = self.subject, f"{what} of {self.name} is not finite."
        if subject.is_recorded:
            raise AdjoinError(f"{headline}\n{subject.blame_recorded()}")
        try:
            if direction is None or what == "the value" and "vjp" not in subject.refused:
                subject.reverse(subject.x, self.weights[:1], blame=True)
            else:
                subject.forward(subject.x, direction, blame=True)
        except NotFinite as error:
            raise AdjoinError(f"{headline}\n{error}") from None
        raise AdjoinError(f"{headline} It is finite when it is computed in another order, so it is close to overflow.")

    @functools.cached_property
    def nearby(self) -> Prober | None:
        """A point that is off any kink, if the function takes it."""
        x = self.subject.x
        shift = self.precision.top / 10 * self.scales * self.rng.uniform(0.5, 1, x.size)
        moved = unflatten(self.subject.point, x + np.copysign(shift, x))
        try:
            x = pytree.vector_of(list(leaves(moved).values()))
            prober = Prober(self.subject, x, self.scales, self.weights, self.precision)
        except Exception:  # the function may refuse a point in any way that it likes
            return None
        return prober if np.isfinite(prober.y).all() else None

    def _row(self, group: Indices) -> tuple[Finding, Finding | None, str]:
        """The worst finding; unless that is clear, one for the same numbers at a point nearby; and the verdict."""
        ranks = np.log(self.scales[group].max()) - np.log(self.scales[group])
        ranks = ranks // max(math.log(CLASS_RATIO), 1.001 * ranks.max() / MOST_CLASSES)
        rows = []
        for found in (self.here.probe(group[ranks == rank]) for rank in np.unique(ranks)):
            if found.verdict is Verdict.NOT_FINITE:
                self._trace(f"the tangent along {self._label(group)}", found.direction)
            near = self.nearby.probe(found.indices) if found.verdict is not Verdict.OK and self.nearby else None
            rows.append((found, near))
        found, near = max(rows, key=lambda row: (_fails(*row), row[0].verdict))
        if rows[0][0].verdict is Verdict.OK and found.verdict is Verdict.NOISY and not _fails(found, near):
            return *rows[0], "ok; its smallest numbers are too noisy to tell"
        return found, near, _words(found, near)

    def _label(self, group: Indices) -> str:
        first, last = (self.subject.name(k, whole=len(group) > 1) for k in (group[0], group[-1]))
        return first if first == last else first.rpartition("[")[0]

    def run(self) -> Table:
        single = self.subject.x.size <= MOST_SINGLE
        groups = np.arange(self.subject.x.size)[:, None] if single else self.groups
        rows = [(self._label(group), *self._row(group)) for group in groups]
        cells: list[Sequence[str]] = [("argument", "reverse", "forward", "differences", "their error", "verdict")]
        cells += [(label, *_numbers(found), words) for label, found, _, words in rows]
        text = "\n".join([tabulated(cells), *self._notes(any(len(group) > 1 for group in groups))])
        if failed := [(found, near) for _, found, near, _ in rows if _fails(found, near)]:
            raise AdjoinError("\n".join([f"the derivatives of {self.name} disagree.", text, *self._causes(*failed[0])]))
        return Table(text)

    def _notes(self, mixed: bool) -> list[str]:
        notes = ["An array's row has its slope along one direction."] if mixed else []
        if self.here.y.size > 1:
            notes.append("The numbers of the result are summed with random weights.")
        for mode, error in self.subject.refused.items():
            notes.append(f"{mode} is refused, and was not compared: {str(error).splitlines()[0]}")
        try:
            plain = self.subject.plain()
            if self._is_near(plain, self.here.y) or self._is_rounding(plain):
                return notes
            if not self._is_near(plain, self.subject.plain()):
                return [*notes, "The value was not compared with a plain call's, which is another each time."]
        except Exception as error:  # the user's code, which may need what only adjoin or Numba provides
            return [*notes, f"The value was not compared with a plain call's, which raises {error!r}."]
        k = int(abs(plain - self.here.y).argmax())
        raise AdjoinError(
            f"{self.name} returns {plain[k]:.10g} when it is called, and {self.here.y[k]:.10g} in its derivatives.\n"
            "adjoin computes what Python and NumPy would. Numba differs, as for x[1:] += x[:-1]; so may rounding, if "
            "the function is very sensitive to it."
        )

    def _is_rounding(self, plain: Vector) -> bool:
        """Whether the plain value is as near as that of a point which differs in its last digits."""
        x, y = self.subject.x, self.here.y
        moved = self.subject.value(x + 64 * self.precision.epsilon * self.scales * self.here.mixture)
        return bool(abs(plain - y).max() <= 10 * abs(moved - y).max() + 64 * self.precision.epsilon)

    def _causes(self, found: Finding, near: Finding | None) -> list[str]:
        at_fault = found.verdict >= Verdict.DOUBTFUL or near is None
        prober, finding = (self.here, found) if at_fault else (self.nearby, near)
        assert prober is not None and finding is not None
        finding, lines = _narrowed(prober.probe, finding), []
        if len(finding.indices) == 1:
            slopes = [f"{claim / finding.unit:.10g} in {mode} mode" for mode, claim in finding.claims.items()]
            slopes.append(f"{finding.slopes.best.value / finding.unit:.10g} by differences")
            where = self.subject.name(finding.indices[0]) + (", at a point nearby," if not at_fault else "")
            lines.append(f"The derivative in {where} is {', '.join(slopes)}.")
        if near is not None and near.verdict is Verdict.OK:
            return [*lines, ONLY_HERE]
        kind = RULES.get(finding.culprit(), "rules")
        if self.subject.is_recorded:
            names = [name_of(each.function) for each in _rules_reached(self.subject)]
            return [*lines, f"Look at the {kind} of: {', '.join(names)}" if names else NO_RULE]
        if sites := _lines_with_rules(self.subject):
            return [*lines, f"Look at the {kind} of what is called here:", *(f"  {x.short}: {x.text}" for x in sites)]
        return [*lines, NO_RULE]


def _rules_reached(subject: Subject) -> list[user_rules.Rules]:
    reach = Reach([subject.request.function, *subject.arguments])
    return [each for each in user_rules.RULES if id(each.function) in reach.things or not reach.is_whole()]


def _lines_with_rules(subject: Subject) -> list[Site]:
    """Where the function calls something that the user has given a rule."""
    dispatcher = next(each for mode, each in subject.dispatchers.items() if mode not in subject.refused)
    request = replace(dispatcher.request, observed=dispatcher.observed)
    with compiling():
        function, _ = trace(request, dict(zip(dispatcher.parameters, subject.arguments)), True)
    sites = (op.site for op in function.body.walk() if isinstance(op, Call) and op.callee.name == TIE)
    return list({site.short: site for site in sites if site}.values())


def _fails(found: Finding, near: Finding | None) -> bool:
    return found.verdict >= Verdict.WRONG or near is not None and _is_wrong(near)


def _is_wrong(finding: Finding) -> bool:
    return Verdict.DOUBTFUL <= finding.verdict <= Verdict.MODES


def _narrowed(probe: Callable[[Indices], Finding], finding: Finding) -> Finding:
    """Halves the numbers that move, for as long as one half shows the fault."""
    while len(finding.indices) > 1:
        half = next(filter(_is_wrong, map(probe, np.array_split(finding.indices, 2))), None)
        if half is None:
            break
        finding = half
    return finding


def _numbers(found: Finding) -> list[str]:
    best, digits = found.slopes.best, 10 if found.precision is DOUBLE else 6
    slopes = found.claims.get("reverse", math.nan), found.claims.get("forward", math.nan), best.value
    cells = ["-" if math.isnan(slope) else f"{slope / found.unit + 0:.{digits}g}" for slope in slopes]
    if found.verdict is Verdict.KINK:
        sides = (found.slopes.left, found.slopes.right)[:: 1 if found.unit > 0 else -1]
        cells[2] = " to ".join(f"{side.value / found.unit + 0:.4g}" for side in sides)
    return [*cells, f"{abs(best.error / found.unit):.0e}" if math.isfinite(best.error) else "-"]


def _words(found: Finding, near: Finding | None) -> str:
    if found.verdict is Verdict.MODES:
        return "WRONG: the modes differ"
    if _fails(found, near):
        return "WRONG" if found.verdict >= Verdict.DOUBTFUL else "WRONG at a point nearby"
    if found.verdict is Verdict.OK:
        return "ok"
    state = "too noisy to tell" if found.slopes.noise or found.slopes.best.noise else "no differences here"
    state = state if found.verdict is Verdict.NOISY else "kink"
    return state + ("; ok nearby" if near is not None and near.verdict is Verdict.OK else "")
