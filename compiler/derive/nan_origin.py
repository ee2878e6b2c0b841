"""Makes a derivative raise NotFinite, naming the line where it began, when a NaN or an infinity reaches its results.

Assumes that no Map and no marker is left. Each real value gets a companion: zero while the value is finite, and
otherwise a code for where that began. Codes flow just as the values do, so a NaN that goes nowhere is never reported.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from adjoin.compiler.base.code import External, concatenate
from adjoin.compiler.base.errors import Site, describe
from adjoin.compiler.derive.adjoint import Sweeps
from adjoin.compiler.derive.shadows import Shadowing
from adjoin.compiler.ir.nodes import (
    Alloc,
    Block,
    Call,
    Callee,
    Const,
    Function,
    Label,
    Load,
    Loop,
    Op,
    Pop,
    Pullback,
    Push,
    Scalar,
    Store,
    Value,
    constant,
)
from adjoin.compiler.ir.types import FLOAT
from adjoin.runtime.errors import AdjoinError

FIRST = 2**24  # codes count down from here, so that the earliest place wins a maximum; float32 holds them all
FINITE = constant(0, FLOAT)
CURE = "Keep its operands away from overflow, poles and the edge of its domain, such as 0 for sqrt and log."


class NotFinite(AdjoinError):
    pass


@dataclass(frozen=True)
class _Part(Site):
    """A line, and what of it an operation computes."""

    part: str = ""


def note_parts(sweeps: Sweeps) -> None:
    """Partials are computed in the forward sweep, so later on nothing would tell them from values."""
    for op in sweeps.function.body.walk():
        if type(op.site) is Site:
            part = "the value of this line" if op in sweeps.primal else "the reverse sweep of this line"
            op.site = _Part(**vars(op.site), part=part)


@dataclass(eq=False)
class Places:
    """Each place is a line or the name of an input. It has two codes: for infinity, and one less for NaN."""

    codes: dict[Site | str | None, int] = field(default_factory=dict)

    def __call__(self, code: float) -> None:
        position, is_nan = divmod(FIRST - int(code), 2)
        place, what = list(self.codes)[position], "NaN" if is_nan else "an infinity"
        if isinstance(place, str):
            raise NotFinite(f"{place} holds {what} from the start")
        part = place.part if isinstance(place, _Part) else "the value or the tangent of this line"
        raise NotFinite(describe(place, f"{what} first appears in {part}", CURE))


def blame(function: Function, inputs: Sequence[str], watched: Sequence[int]) -> Function:
    """`inputs` names the first inputs. The results at the `watched` positions count, and all those of a Pullback."""
    return _Blame(inputs, watched).run(function)


class _Blame(Shadowing):
    def __init__(self, inputs: Sequence[str], watched: Sequence[int]) -> None:
        super().__init__(lambda value: value.type.inexact)
        self.inputs, self.watched, self.places = inputs, watched, Places()
        self.labels: dict[Label, Label] = {}

    def begin(self, function: Function) -> None:
        for param, name in zip(function.body.params, self.inputs):
            if param.type.inexact:
                self._examine(param, FINITE, name)
        super().begin(function)

    def rest(self, block: Block, start: int) -> list[Value]:
        results = super().rest(block, start)
        self._report([block.yields[k] for k in self.watched] if block.yields else [])
        return results

    def allocate(self, op: Alloc) -> Value:
        return self.b.alloc(self.all(op.args), op.result.type.dtype, True, op.tape)

    def beside(self, value: Value) -> list[Value]:
        """An infinite constant is blamed where it is used."""
        if isinstance(value, Const) and not value.type.is_array:
            return [self._code(value, FINITE, self.b.site)]
        return super().beside(value)

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, Loop):
            op.parallel, op.role = False, None  # codes are not sums
        if isinstance(op, Pullback):
            self._report([op.args[k] for k in self.watched])
            self.region(op, self.all(op.args), op.body.params, [], functools.partial(self._reverse, op))
        elif isinstance(op, Store) and op.array.type.inexact:
            self._store(op)
        elif isinstance(op, Pop) and op.result.type.inexact:
            popped = b.add(Pop(op.tape, self.labels.setdefault(op.label, Label())), [], [op.result.type])
            self.accompany(op.results, [b.measure(popped.result)])
            super().visit(op)
        else:
            super().visit(op)
        if isinstance(op, Push) and op.args[0].type.inexact:
            b.add(Push(op.tape, self.labels.setdefault(op.label, Label())), self.beside(op.args[0]))
        elif isinstance(op, Load) and op.result.type.inexact:
            self.accompany(op.results, [b.load(self.beside(op.array)[0], self.all(op.indices))])
        elif isinstance(op, Scalar) and op.result.type.inexact and op.name == "select":
            self.accompany(op.results, [b.apply("select", self[op.args[0]], *(self.beside(x)[0] for x in op.args[1:]))])
        elif isinstance(op, Scalar) and op.result.type.inexact:
            self._examine(op.result, self._earliest(op.args), op.site)
        elif isinstance(op, Call):
            self._call_code(op)

    def _reverse(self, op: Pullback, seeds: list[Value]) -> list[Value]:
        self.bind(op.body.params, seeds)
        for seed in (seed for seed in op.body.params if seed.type.inexact):
            self._examine(seed, FINITE, "the cotangent")
        results = self.block(op.body)
        self._report(op.body.yields)
        return results

    def _store(self, op: Store) -> None:
        b, array, indices, [codes] = self.b, self[op.array], self.all(op.indices), self.beside(op.array)
        value, [code] = self[op.value], self.beside(op.value)
        if op.add:
            value = b.apply("add", b.load(array, indices), value)
            earliest = self._larger(b.cast(b.load(codes, indices), FLOAT), b.cast(code, FLOAT))
            code = self._code(value, earliest, op.site)
        b.store(array, indices, value)
        b.store(codes, indices, code)

    def _call_code(self, op: Call) -> None:
        outputs = [x for x in (*op.filled, *op.results) if x.type.inexact]
        earliest = self._earliest(op.inputs) if outputs else FINITE
        if op.callee.foreign and op.results:
            # The token by which the interpreter's arrays are fetched hands on what the call was given.
            self.accompany([outputs.pop(0)], [earliest])
        for output in outputs:
            self._examine(output, earliest, op.site)

    def _larger(self, one: Value, other: Value) -> Value:
        if one is FINITE or other is FINITE:
            return other if one is FINITE else one
        return self.b.apply("select", self.b.apply("gt", one, other), one, other)

    def _earliest(self, values: Sequence[Value]) -> Value:
        """The largest code in these numbers and arrays."""
        b = self.b

        def over(codes: Value, found: Value, index: list[Value]) -> Value:
            if len(index) == len(codes.shape):
                return self._larger(found, b.cast(b.load(codes, index) if codes.type.is_array else codes, FLOAT))
            return b.loop(0, codes.shape[len(index)], [found], lambda i, x: [over(codes, x[0], [*index, i])])[0]

        found: Value = FINITE
        for value in (value for value in values if value.type.inexact):
            found = over(self.beside(value)[0], found, [])
        return found

    def _code(self, number: Value, earliest: Value, place: Site | str | None) -> Value:
        b, codes = self.b, self.places.codes
        first = codes.setdefault(place, FIRST - 2 * len(codes))
        own = b.apply("select", b.apply("isnan", number), constant(first - 1, FLOAT), constant(first, FLOAT))
        code = b.apply("select", b.apply("gt", earliest, FINITE), earliest, own)
        return b.cast(b.apply("select", b.apply("isfinite", number), FINITE, code), number.type)

    def _examine(self, old: Value, earliest: Value, place: Site | str | None) -> None:
        """Give a number or a whole array its codes. What is not finite begins here, unless it began earlier."""
        b, new = self.b, self[old]
        if not old.type.is_array:
            return self.accompany([old], [self._code(new, earliest, place)])
        if old not in self.companions and old.op is None:
            self.accompany([old], [b.alloc(new.shape, new.type.dtype)])
        [codes] = self.beside(old)
        b.nest(new.shape, lambda index: b.store(codes, index, self._code(b.load(new, index), earliest, place)), False)

    def _report(self, values: Sequence[Value]) -> None:
        b, code = self.b, self._earliest(values)
        line = concatenate(External(self.places), "(code)")
        callee = Callee("report", ["code"], [line], effects=True, repeatable=True)
        b.branch(b.apply("gt", code, FINITE), lambda: b.add(Call(callee), [code]).results)
