"""What is taken for granted about the sizes of the arguments.

Whether two extents are equal or one of them is 1 is known only at run time, and code that allows for both is slow. So
is whether a slice reaches past its array. Where the answer follows from the arguments, a speculative trace assumes that
it is as in the example. The entry function tests that before anything runs, and other arguments get other code.
"""

import sys
from typing import Any

from adjoin.compiler.frontend.state.inputs import Inputs
from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import ZERO, Const, Dim, Function, Linear, Scalar, Value, applied, constant
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.rewrite import Rewriter, equate
from adjoin.compiler.ir.types import BOOL, INT

WIDEST_POINT, FEWEST_POINTS = 4, 64
MOST_BOUNDS = 5  # that are put in place of loop indices, one after another
SPELLINGS = {"mul": "({} * {})", "max": "({0} if {0} > {1} else {1})", "min": "({0} if {0} < {1} else {1})"}
SPELLINGS |= {name: f"({{}} {PRIMITIVES[name].spelling} {{}})" for name in "lt le gt ge eq ne and or".split()}
SPELLINGS["not"] = "(not {})"


class Extents:
    def __init__(self, builder: Builder, inputs: Inputs, speculative: bool) -> None:
        self.b, self.inputs, self.speculative = builder, inputs, speculative
        inputs.notice = self._notice
        self.equal: dict[Value, Affine] = {}  # each symbol that is taken to be a form of the others
        self._least: dict[Affine, int] = {}  # forms of symbols, each with what it is taken to be at least

    def _notice(self, array: Value, shape: tuple[int, ...]) -> None:
        """Many rows of a few numbers are points or the like. With their width a constant, a row needs no memory."""
        if len(shape) > 1 and shape[-1] <= WIDEST_POINT and shape[0] >= FEWEST_POINTS:
            self.are_equal(array.shape[-1], constant(shape[-1]))

    def _symbol(self, value: Value) -> tuple[str, int] | None:
        """The expression and the example's value of an integer argument or an argument's extent."""
        op = value.op
        leaf = self.inputs.leaves.get(op.args[0] if isinstance(op, Dim) else value)
        if leaf is None or value.type not in (INT, BOOL):
            return None
        if not isinstance(op, Dim):
            return leaf.name, int(leaf.example)
        return f"{leaf.name}.shape[{op.axis}]", len(leaf.example) if op.axis == 0 else leaf.example.shape[op.axis]

    def _evaluate(self, form: Affine) -> tuple[str, int] | None:
        """The same for a form, if it follows from the arguments."""
        terms, total = [], form.offset
        for atom, factor in form.terms:
            if (found := self._symbol(atom) or self._compound(atom)) is None:
                return None
            terms.append(found[0] if factor == 1 else f"{factor} * {found[0]}")
            total += factor * found[1]
        if form.offset or not terms:
            terms.append(str(form.offset))
        return " + ".join(terms).replace("+ -", "- "), total

    def _compound(self, atom: Value) -> tuple[str, int] | None:
        op = atom.op
        if not isinstance(op, Scalar) or atom.type.inexact:
            return None
        divides = op.name == "floordiv" and isinstance(op.args[1], Const) and op.args[1].value > 0
        args = [self._evaluate(affine(arg)) for arg in op.args] if op.name in SPELLINGS or divides else [None]
        if not all(args):
            return None
        texts, values = zip(*filter(None, args))
        texts = tuple(f"({text})" if " " in text else text for text in texts)
        return SPELLINGS.get(op.name, "({} // {})").format(*texts), int(PRIMITIVES[op.name].evaluate(*values))

    def resolve(self, value: Value) -> Value:
        """The same integer, in terms of the symbols that are left."""
        return self._rebuilt(self.b, value, lambda symbol: symbol) if self.equal else value

    def _rebuilt(self, b: Builder, value: Value, symbol: Any, always: bool = False) -> Value:
        def form(of: Affine, always: bool) -> Value:
            terms = (affine(self._rebuilt(b, atom, symbol, always)) * factor for atom, factor in of.terms)
            return b.linear(sum(terms, Affine((), of.offset)))

        op = value.op
        if value in self.equal:
            # The form's own operations may have been built in another block.
            return b.cast(form(self.equal[value], True), value.type)
        if isinstance(op, Linear):
            return form(affine(value), always)
        if isinstance(op, Scalar) and self._compound(value):
            args = [self._rebuilt(b, arg, symbol, always) for arg in op.args]
            return b.apply(op.name, *args) if always or args != op.args else value
        return value if isinstance(value, Const) else symbol(value)

    def spelling(self, value: Value) -> str | None:
        """How an integer follows from the arguments, if it does."""
        found = self._evaluate(affine(self.resolve(value))) if value.type in (INT, BOOL) else None
        return found[0] if found else None

    def again(self, value: Value) -> Value:
        """Such an integer, computed anew from the arguments."""
        return self._rebuilt(self.b, value, lambda symbol: symbol, always=True)

    def hint(self, value: Value) -> int | None:
        found = self._evaluate(affine(value))
        return found[1] if found else None

    def are_equal(self, first: Value, second: Value, needed: bool = False) -> bool:
        """Whether two integers are known to be equal, or are from now on taken to be."""
        first, second = self.resolve(first), self.resolve(second)
        if first is second or first.type is not INT:
            return first is second
        if not (self.speculative or needed) or self.hint(first) != self.hint(second):
            return False
        # Slices such as a[i:] and b[i:] have no length in the example, but the gap between them has.
        is_moving = self.hint(first) is None
        gap = _unclamped(first) - _unclamped(second)
        gap = self._resolved(gap) if is_moving else gap
        found = self._evaluate(gap)
        if found is None or found[1] or not gap.terms:
            return gap.constant == 0
        for atom, factor in reversed(gap.terms):
            solution = (gap - affine(atom) * factor) * -factor
            if (
                abs(factor) == 1
                and (symbol := self._symbol(atom))
                and not any(_contains(each, atom) for each in solution.atoms)
            ):
                text = self._evaluate(solution)
                assert text is not None
                interface = self.inputs.interface
                (interface.fixed if needed else interface.assumed).append(f"{symbol[0]} == {text[0]}")
                self.equal[atom] = solution
                return is_moving or self.resolve(first) is self.resolve(second)
        return False

    def _resolved(self, form: Affine) -> Affine:
        return sum((affine(self.resolve(atom)) * factor for atom, factor in form.terms), Affine((), form.offset))

    def is_never_negative(self, form: Affine) -> bool:
        """Whether that is known, or is from now on taken to be so in every iteration of the loops around."""
        form = self._resolved(form)
        if self.b.proves(form):
            return True
        lowest = self._lowest(form, MOST_BOUNDS) if self.speculative else None
        if lowest is not None and lowest.terms and not self.b.proves(lowest):
            self._assume(lowest)
        return lowest is not None

    def _lowest(self, form: Affine, steps: int) -> Affine | None:
        """A form of the symbols that is not negative in the example. Wherever it is not, neither is this one."""
        moving = [(atom, factor) for atom, factor in form.terms if self.hint(atom) is None]
        if not moving:
            found = self._evaluate(form)
            return form if found and found[1] >= 0 else None
        atom, factor = moving[-1]
        for fact in atom.facts if steps else ():
            if (own := fact.coefficient(atom)) * factor > 0:
                lower = self._resolved(form * abs(own) - fact * abs(factor))
                if (lowest := self._lowest(lower, steps - 1)) is not None:
                    return lowest
        return None

    def _assume(self, form: Affine) -> None:
        """Of the conditions that differ only in a constant, the strictest is kept."""
        symbols, assumed = form - form.offset, self.inputs.interface.assumed
        if symbols in self._least:
            assumed.remove(self._at_least(symbols, self._least[symbols]))
        self._least[symbols] = max(self._least.get(symbols, -form.offset), -form.offset)
        assumed.append(self._at_least(symbols, self._least[symbols]))

    def _at_least(self, form: Affine, least: int) -> str:
        left = Affine(tuple(term for term in form.terms if term[1] > 0))
        sides = self._evaluate(left), self._evaluate(left - form + least)
        return " >= ".join(side[0] for side in sides if side)

    def exceeds(self, value: Value, number: int) -> bool | None:
        """Whether an integer is known to be larger, or is from now on taken to be as in the example; else None."""
        form = affine(self.resolve(value))
        if form.terms and not self.speculative or (found := self._evaluate(form)) is None:
            return None
        assumed, condition = self.inputs.interface.assumed, f"({found[0]} > {number}) == {found[1] > number}"
        if form.terms and condition not in assumed:
            assumed.append(condition)
        return found[1] > number

    def fix(self, value: Value) -> Any:
        """The example's value of an integer or a flag, which the arguments must then have; None if it has none."""
        if value.type not in (INT, BOOL):
            return None
        form = affine(self.resolve(value))
        if (found := self._evaluate(form)) is None:
            return None
        leaves, interface = (self.inputs.leaves.get(atom) for atom in form.atoms), self.inputs.interface
        interface.needed |= any(leaf and leaf.origin.path in interface.varying for leaf in leaves)
        if form.terms and not self.are_equal(value, constant(found[1]), needed=True):
            interface.fixed.append(f"{found[0]} == {found[1]}")
        return constant(found[1], value.type).value

    def apply(self, function: Function) -> Function:
        """Replace the symbols in what was traced before they were known."""
        return _Apply(self).run(function)


def _unclamped(value: Value) -> Affine:
    """An extent without the `max` that keeps it from being negative. `max(n, 0) - 1` is then `n - 1` too."""
    form = affine(value)
    if len(form.terms) == 1 and form.terms[0][1] == 1 and form.offset <= 0:
        if (args := applied(form.terms[0][0], "max")) and args[1] is ZERO:
            return _unclamped(args[0]) + form.offset
    return form


def _contains(value: Value, symbol: Value) -> bool:
    return (
        value is symbol
        or isinstance(value.op, (Scalar, Linear))
        and any(_contains(arg, symbol) for arg in value.op.args)
    )


class _Apply(Rewriter):
    keeps_marks = True

    def __init__(self, extents: Extents) -> None:
        super().__init__(Builder(most=sys.maxsize))  # the trace has had its own limit
        self.extents = extents

    def begin(self, function: Function) -> None:
        def symbol(value: Value) -> Value:
            return self[value.op.args[0]].shape[value.op.axis] if isinstance(value.op, Dim) else self[value]

        for old in self.extents.equal:
            new = self.extents._rebuilt(self.b, old, symbol)
            if isinstance(old.op, Dim):
                equate(self.b, self[old.op.args[0]], old.op.axis, new)
            else:
                self.values[old] = new
