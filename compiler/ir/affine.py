"""Integers as affine forms, and proofs that such a form is not negative."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from adjoin.compiler.ir.nodes import Const, Linear, Scalar, Value, applied
from adjoin.compiler.ir.types import INT

Facts = Mapping[Value, Sequence["Affine"]]
PROOF_STEPS = 120


@dataclass(unsafe_hash=True, slots=True)  # never changed, but a frozen one takes twice as long to make
class Affine:
    """`offset` plus multiples of atoms, which are in order of definition."""

    terms: tuple[tuple[Value, int], ...] = ()
    offset: int = 0

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.terms, self.offset + other)
        if not other.terms or not self.terms:
            return Affine(self.terms or other.terms, self.offset + other.offset)
        merged = dict(self.terms)
        for atom, factor in other.terms:
            merged[atom] = merged.get(atom, 0) + factor
        terms = [term for term in merged.items() if term[1]]
        terms.sort(key=lambda term: term[0].serial)
        return Affine(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: int) -> "Affine":
        if factor == 1:
            return self
        if not factor or not self.terms:
            return Affine((), self.offset * factor)
        return Affine(tuple([(atom, own * factor) for atom, own in self.terms]), self.offset * factor)

    def __neg__(self) -> "Affine":
        return self * -1

    def __sub__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, Affine) and not other.terms:
            return Affine(self.terms, self.offset - other.offset)
        return self + -other

    @property
    def atoms(self) -> list[Value]:
        return [atom for atom, _ in self.terms]

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    def coefficient(self, atom: Value) -> int:
        return next((factor for each, factor in self.terms if each is atom), 0)

    def substitute(self, atom: Value, form: "Affine") -> "Affine":
        return self + (form - Affine(((atom, 1),))) * self.coefficient(atom)


def affine(value: Value | Affine | int) -> Affine:
    if isinstance(value, Value):
        if isinstance(value, Const):
            return Affine((), value.value)
        if isinstance(op := value.op, Linear):
            return Affine(tuple(zip(op.args, op.coefficients)), op.offset)
        return Affine(((value, 1),))
    return value if isinstance(value, Affine) else Affine((), value)


def never_negative(form: Affine, facts: Facts | None = None) -> bool:
    """Replaces the latest atom by one of its bounds until a constant is left. False means "not proved"."""
    steps = PROOF_STEPS

    def prove(goal: Affine) -> bool:
        nonlocal steps
        if not goal.terms:
            return goal.offset >= 0
        if (steps := steps - 1) < 0:
            return False
        atom, factor = goal.terms[-1]
        for fact in (*atom.facts, *(facts.get(atom, ())[:-5:-1] if facts else ())):
            own = fact.terms[-1][1]
            if (own > 0) == (factor > 0) and prove(goal * abs(own) - fact * abs(factor)):
                return True
        choices = applied(atom, "select", "min" if factor > 0 else "max")
        return choices is not None and all(prove(goal.substitute(atom, affine(each))) for each in choices[-2:])

    return prove(form)


def comparison(condition: Value) -> Affine | None:
    """The form that is not negative exactly when an ordering of integers holds."""
    op = condition.op
    if not isinstance(op, Scalar) or op.name not in ("lt", "le", "gt", "ge") or op.args[0].type is not INT:
        return None
    return ordering(op.name, *op.args)


def ordering(name: str, left: Value, right: Value) -> Affine:
    gap = affine(left) - affine(right)
    return (gap if name[0] == "g" else -gap) - (name[1] == "t")


def consequences(condition: Value, truth: bool, facts: Facts | None = None) -> Iterable[Affine]:
    """Forms that are not negative when `condition` has this truth value."""
    if (form := comparison(condition)) is not None:
        return [form if truth else -form - 1]
    if args := applied(condition, "not"):
        return consequences(args[0], not truth, facts)
    if args := applied(condition, "and" if truth else "or"):
        return [form for arg in args for form in consequences(arg, truth, facts)]
    if (args := applied(condition, "eq", "ne")) and args[0].type is INT:
        gap = affine(args[0]) - affine(args[1])
        if truth == bool(applied(condition, "eq")):
            return [gap, -gap]
        return [side - 1 for side in (gap, -gap) if never_negative(side, facts)]
    return []


def differ(left: Sequence[Value], right: Sequence[Value], facts: Facts | None = None) -> bool:
    """Whether two indices of one array are sure to name different elements."""
    if any(a is not b and isinstance(a, Const) and isinstance(b, Const) for a, b in zip(left, right)):
        return True
    gaps = [affine(a) - affine(b) for a, b in zip(left, right) if a is not b]
    return any(never_negative(gap - 1, facts) or never_negative(-gap - 1, facts) for gap in gaps)
