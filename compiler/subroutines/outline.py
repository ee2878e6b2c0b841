"""Replaces the regions that were chosen by calls of subroutines, and drops the tracer's marks.

Assumes a traced function. The caller allocates the arrays that a region gives, and the subroutine fills them. So no
reference passes through a call, and the caller's analyses of memory need only know what it reads and writes.
"""

import itertools
from collections.abc import Sequence

from adjoin.compiler.base.errors import callers, chained
from adjoin.compiler.derive.events import contexts
from adjoin.compiler.ir.affine import affine, consequences, never_negative
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.extract import receive
from adjoin.compiler.ir.naming import description
from adjoin.compiler.ir.nodes import Alloc, Block, Check, Function, Loop, Map, Op, Value
from adjoin.compiler.ir.rewrite import Relocator
from adjoin.compiler.ir.subroutines import Invoke, Subroutine, is_indexing
from adjoin.compiler.subroutines.choice import Choice, Group, is_worth_a_look
from adjoin.compiler.subroutines.regions import Region
from adjoin.compiler.subroutines.store import Store


def outline(function: Function, wrt: Sequence[int], store: Store, keeps_series: bool) -> Function:
    """`wrt` has the positions of the differentiated inputs. `keeps_series` is as `Choice` takes it."""
    if not is_worth_a_look(function):
        return function
    choice = Choice(function, contexts(function, wrt), keeps_series)
    return _Outliner(choice, store, {}, []).run(function) if choice.chosen else function


class _Outliner(Relocator):
    """Copies the program, or the innermost of the regions that it is `within`.

    It leaves out so many of each line's outermost callers as are `unknown`, because the code serves several.
    """

    def __init__(
        self, choice: Choice, store: Store, made: dict[Group, Subroutine], within: list[Region], unknown: int = 0
    ) -> None:
        name = within[-1].name if within else ""
        super().__init__(Builder(name), lambda site: chained(callers(site)[unknown:] or callers(site)[-1:], None))
        self.choice, self.store, self.made, self.within, self.unknown = choice, store, made, within, unknown
        self.targets: dict[Value, Value] = {}  # the parameter for each array that the subroutine gives

    def rest(self, block: Block, start: int) -> list[Value]:
        self._copy(block, start, len(block.ops))
        return self.all(block.yields)

    def block(self, block: Block) -> list[Value]:
        return self.rest(block, 0)

    def _copy(self, block: Block, start: int, stop: int) -> None:
        position = start
        while position < stop:
            starting = self.choice.chosen.get(block.ops[position], ())
            if region := next((each for each in starting if each not in self.within), None):
                self._invoke(region)
                position = region.stop
            else:
                self.step(block.ops[position])
                position += 1

    def visit(self, op: Op) -> None:
        if self.within and is_indexing(op) and op.result not in self.within[-1].own:
            return  # it was computed from the parameters, if it is needed
        if not isinstance(op, (Alloc, Map)) or op.result not in self.targets:
            return super().visit(op)
        if isinstance(op, Map):
            self.b.assign(self.targets[op.result], self.copy(op, self.all(op.args))[0])
        self.bind(op.results, [self.targets[op.result]])

    def _invoke(self, region: Region) -> None:
        b, outputs, group = self.b, self.choice.outputs(region), self.choice.groups[region]
        arrays = [value for value in outputs if value.type.is_array]
        numbers = [value for value in outputs if not value.type.is_array]
        if group not in self.made:
            self.made[group] = self._subroutine(group)
        self._prepare(region, arrays)
        b.site = self.moved(region.site)
        for array in arrays:
            is_zeroed = isinstance(array.op, Alloc) and array.op.zeroed
            target = self.targets.get(array) or b.alloc(self.all(array.shape), array.type.dtype, is_zeroed)
            target.offer_name(_successor_name(array))
            self.bind([array], [target])
        args = self.made[group].arguments(self.all([*region.inputs, *arrays]))
        self.bind(numbers, b.add(Invoke(self.made[group]), args, [value.type for value in numbers]).results)
        for value in numbers:
            self[value].offer_name(description(value))
        known = set(outputs)
        for op in region.ops:
            if region.is_repeated(op) and op.result in region.own:
                if all(arg in known or arg not in region.own for arg in op.args):
                    self.step(op)
                    known.add(op.result)

    def _prepare(self, region: Region, arrays: list[Value]) -> None:
        """Computes the region's indexing that follows from its inputs, and tests what the arrays' extents rest on."""
        forms = [affine(extent) for array in arrays for extent in array.shape]
        doubtful = {atom for form in forms if not never_negative(form) for atom in form.atoms}
        for op in region.ops:
            if any(arg in region.own for arg in op.args):
                continue
            learnt = consequences(op.args[0], False) if isinstance(op, Check) and len(op.args) == 1 else ()
            if is_indexing(op) or any(doubtful.intersection(form.atoms) for form in learnt):
                self.step(op)

    def _subroutine(self, group: Group) -> Subroutine:
        region = group.model
        assert region is not None
        outputs = self.choice.outputs(region)
        arrays = [value for value in outputs if value.type.is_array]
        starting = self.choice.chosen[region.block.ops[region.start]]
        unknown = _differing_callers(group) if len(group.regions) > 1 else self.unknown
        inner = _Outliner(self.choice, self.store, self.made, starting[: starting.index(region) + 1], unknown)
        inner.b.site = inner.moved(region.site)
        order = {value: k for k, value in enumerate(region.names)}
        inputs = sorted(region.inputs, key=lambda value: order.get(value, len(order)))
        given = receive(inner, [*inputs, *arrays], sorted(region.derived, key=lambda value: value.serial))
        for value in given:
            inner[value].name = region.names.get(value, value.name or description(value))
        for array in arrays if len(group.regions) == 1 else ():
            inner[array].name = _successor_name(array) or inner[array].name
        inner.targets = {array: inner.values.pop(array) for array in arrays}
        inner._copy(region.block, region.start, region.stop)
        for array, target in inner.targets.items():
            if inner[array] is not target:
                inner.b.assign(target, inner[array])
        inner.b.block.yields = inner.all(value for value in outputs if not value.type.is_array)
        positions = {value: k for k, value in enumerate([*region.inputs, *arrays])}
        return self.store.add(inner.b.function, [(positions[value], None) for value in given])


def _differing_callers(group: Group) -> int:
    """How many of the outermost lines that lead to its model do not lead to all of its regions."""
    assert group.model is not None
    chains = [[(site.file, site.line) for site in reversed(callers(region.site))] for region in group.regions]
    common = itertools.takewhile(lambda lines: len(set(lines)) == 1, itertools.zip_longest(*chains))
    return len(callers(group.model.site)) - len(list(common))


def _successor_name(array: Value) -> str:
    """For the next value of a loop's variable. That says more to a caller than the callee's own word for it."""
    loop = array.block.owner
    carried = loop.carried() if isinstance(loop, Loop) else []
    return next(
        (f"{param.name}_new" for _, param, following, _ in carried if following is array and param.is_named), ""
    )
