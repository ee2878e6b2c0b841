"""Writes the Python function that a user calls: it runs the compiled ones, and builds the results."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin.compiler.backend import for_numba
from adjoin.compiler.backend.arguments import BLOCKS, Arguments
from adjoin.compiler.backend.derivative import Derivative, Kernel
from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.finish import finish
from adjoin.compiler.backend.functions import write_functions
from adjoin.compiler.backend.graphs import GRAPHS
from adjoin.compiler.backend.literals import constant_text, structure_text
from adjoin.compiler.backend.module import Line, Module, Suite, quoted, render
from adjoin.compiler.backend.origins import can_raise
from adjoin.compiler.backend.repeats import starts_unmasked, sweep_decorators
from adjoin.compiler.backend.statements import uses_tape
from adjoin.compiler.backend.variables import used_parameters
from adjoin.compiler.backend.wrapping import WIDTH
from adjoin.compiler.ir.flow import users
from adjoin.compiler.ir.nodes import Dim, Function
from adjoin.compiler.ir.types import FLOAT, Type
from adjoin.compiler.signature.interface import Slot, Tree, mapped, real_part, slots, without_records
from adjoin.compiler.signature.request import DIRECTED, Request
from adjoin.runtime.jacobians import Sparsity

TITLES = {
    "grad": "The gradient",
    "value_and_grad": "The value and gradient",
    "vjp": "The value and pullback",
    "jvp": "The value and tangent",
    "jacobian": "The Jacobian",
    "hessian": "The Hessian",
    "hvp": "The Hessian-vector product",
    "taylor": "The value and directional derivatives",
    "value": "The value",
}
# What an entry takes before the arguments, or a standalone one after their tuple.
LEADING = {"jvp": ["tangent"], "hvp": ["v"], "taylor": ["direction", "order"]}
Named = dict[int, str]  # a variable for each position among the leaves or the results


def write_entry(
    module: Module, request: Request, derivative: Derivative, name: str, fallback: str = "", public: bool = True
) -> list[Kernel]:
    """`fallback` is the entry to call for arguments of other shapes than were assumed. That one is not `public`.

    Gives the compiled functions that it calls.
    """
    (entry := _Entry(module, request, derivative)).write(name, fallback, public)
    return [*entry.forward, *entry.reverse]


class _Entry(Arguments):
    def __init__(self, module: Module, request: Request, derivative: Derivative) -> None:
        super().__init__(module, request, derivative.interface)
        self.derivative, self.tape = derivative, self.names.fresh("tape")
        self.wrt = Tree(tuple, dict(enumerate(self.interface.wrt))) if not request.single else self.interface.wrt[0]
        self.lanes, self.unmasked = range(request.width or 1), starts_unmasked(module, derivative)

    def write(self, name: str, fallback: str, public: bool) -> None:
        request, module, mode = self.request, self.module, self.request.mode
        module.dynamic, module.repeats = self.interface.dynamic, self.unmasked or self.derivative.watch is not None
        stem = f"_{name.lstrip('_')}"
        self.forward = self.kernels(self.derivative.forward, stem)
        self.reverse = self.kernels(self.derivative.reverse, stem)
        self.pattern = self.pattern_kernel(stem)
        self.names.taken |= module.names.taken
        leading = LEADING.get(mode, ["sparsity"] if request.sparsity and not self.standalone else [])
        first = [self.names.fresh(wish) for wish in leading]
        body = self.arguments(fallback, first)
        writers: dict[str, Callable[..., list[Line]]] = {"vjp": self.pullback, "value": self.value}
        writers |= dict.fromkeys(DIRECTED, self.directed) | dict.fromkeys(BLOCKS, self.blocks)
        body = self.without_idle_names([*body, *writers.get(mode, self.gradient)(*first)])
        wrt = f" with respect to {', '.join(request.wrt)}" if request.wrt else ""
        about = f'"""{TITLES[mode]} of {request.name}{wrt}."""'
        title = textwrap.wrap(about, WIDTH - 4, break_long_words=False)
        opens = module.dynamic and self.standalone and public
        session: list[Line] = [f"@{module.use('interpreted.entry_point')}"] if opens else []
        if self.standalone and public and module.compiled:
            session.insert(0, for_numba.decorator(self, self.derivative, self.wrt, self.reverse))
        if first and self.standalone and public:
            inner, given = module.names.fresh(f"_{name}"), ", ".join(leading)
            module.functions.append([Suite(f"def {inner}({self.parameters(first)}):", body)])
            line = f"return {inner}({given}, *{self.call('arguments', 'args', quoted(mode))})"
            module.functions.append([*session, Suite(f"def {name}(args, {given}):", [*title, line])])
        else:
            module.functions.append(
                [*session, Suite(f"def {name}({self.parameters(first, not public)}):", [*title, *body])]
            )

    def without_idle_names(self, body: list[Line]) -> list[Line]:
        """A leaf that the sweeps do not take is only checked."""
        words = Counter(re.findall(r"\w+", "\n".join(render(body))))
        idle = tuple(f"{leaf.name} = " for leaf in self.leaves if words[leaf.name] == 1)
        return [x.partition(" = ")[2] if isinstance(x, str) and x.startswith(idle) else x for x in body]

    def kernels(self, function: Function | None, stem: str) -> list[Kernel]:
        if function is None:
            return []
        functions = finish(function, idioms=not self.module.device)
        wishes = [stem + suffix for suffix in (("_forward", "_reverse") if functions[1:] else ("_sweeps",))]
        moved = [*self.derivative.active, self.interface.nudge] if self.derivative.watch else []  # by a run nearby
        taken = self.drop_unused(functions[0], moved)
        decorators = sweep_decorators(
            self.module, self.request, self.derivative, taken, stem, len(functions), self.unmasked
        )
        names = write_functions(self.module, functions, wishes, decorators, GRAPHS not in self.request.disabled)
        return list(map(Kernel, names, functions, [taken, []]))

    def drop_unused(self, function: Function, kept: Sequence[int | None]) -> list[int]:
        """Gives the positions of the leaves that stay parameters."""
        params, count = function.body.params, len(self.leaves)
        needed = set(range(count) if self.module.device else used_parameters(function))
        taken = [k for k in range(count) if k in needed or k in kept]
        params[:count] = [params[k] for k in taken]
        return taken

    def pattern_kernel(self, stem: str) -> Kernel | None:
        if self.derivative.pattern is None:
            return None
        [function] = finish(self.derivative.pattern)
        taken = self.drop_unused(function, [])
        return Kernel(write_functions(self.module, [function], [f"{stem}_pattern"])[0], function, taken)

    # Running

    def opened(self) -> str:
        return self.call("tape", *([str(self.request.memory)] if self.request.memory is not None else []))

    def run(self, kernel: Kernel, more: Sequence[str], results: Sequence[str], own_tape: bool = True) -> list[Line]:
        """A kernel takes the leaves and then `more`, but for a pullback's, which takes only those."""
        name, function, taken = kernel
        leaves = [] if kernel in self.reverse[1:] else self.leaves
        args, lines = [leaf.name for leaf in leaves], list[Line]()
        for k, leaf in enumerate(leaves):
            if leaf.written and self.request.mode in BLOCKS:
                args[k] = self.names.fresh(leaf.name)
                lines.append(f"{args[k]} = {leaf.name}.copy()")
        self.held = [arg for arg, leaf in zip(args, leaves) if leaf.type.is_array]
        taped = uses_tape(function.body.ops) or self.module.repeats and not own_tape
        line = f"{name}({', '.join([*(args[k] for k in taken), *more, *([self.tape] if taped else [])])})"
        line = f"{', '.join(results)} = {line}" if results else line
        contexts = [f"{self.opened()} as {self.tape}"] if taped and own_tape else []
        if not self.module.compiled:
            contexts.append(self.call("quiet"))
        contexts += [self.module.origins()] if can_raise(function) else []
        if self.interface.communicates:
            used = [leaf.name for k, leaf in enumerate(leaves) if k in self.interface.communicators]
            contexts.append(self.call("messages", *used))
        # A global array is changed as a plain call would change it.
        if changed := [tuple_text([self.source(self.leaves[k]), args[k]]) for k in sorted(function.observed)]:
            assign = [f"assign={self.module.use('write_back')}"] if self.module.device else []
            contexts.append(f"{self.module.use('interpreted.writing_back')}({', '.join([*changed, *assign])})")
        return [*lines, Suite(f"with {', '.join(contexts)}:", [line]) if contexts else line]

    def build(self, tree: Any, text: Callable[[Slot], str | None], ready: dict[int, str] | None = None) -> str:
        """`ready` has the text for slots that need no conversion."""
        if isinstance(tree, Slot) and ready and tree.position in ready:
            return ready[tree.position]
        if isinstance(tree, Slot):
            value, type = text(tree), tree.type
            if value is not None and self.module.device:
                return self.from_device(value, tree)
            if value is None or tree.kind == "array" or tree.kind == "weak" and self.module.compiled:
                return str(value)
            return (
                f"{value}.tolist()"
                if tree.kind == "list"
                else self.call("weak", value)
                if tree.kind == "weak"
                else self.call("strong", value, quoted(type.dtype.name))
            )
        if not isinstance(tree, Tree):
            # A parameter may be called np or float.
            literal = constant_text(self.module, tree)
            return self.module.constant("CONSTANT", literal) if re.match(r"np\.|\w+\(", literal) else literal
        children = {key: self.build(child, text, ready) for key, child in tree.children.items()}
        if tree.dtype is not None:
            layout = repr(np.lib.format.dtype_to_descr(tree.dtype))
            return self.call("records", quoted(tree.cls.__name__), layout, tuple_text(children.values()))
        structure = structure_text(self.module, tree.cls, children, tree.like)
        ranks = [self.on_host(str(text(slot)), slot.type) for slot in tree.ranks]
        return self.call("ordered", structure, tuple_text(ranks)) if ranks else structure

    def from_device(self, value: str, slot: Slot) -> str:
        """Arrays and NumPy's numbers go where the arguments were, and Python's own objects to the host."""
        if slot.kind == "array":
            return f"{self.home}.array({value})"
        if slot.kind == "strong":
            return f"{self.home}.scalar({value}, {quoted(slot.type.dtype.name)})"
        return f"{self.on_host(value, slot.type)}.tolist()"

    def on_host(self, value: str, type: Type) -> str:
        if not self.module.device:
            return value
        return f"{self.module.use('to_host')}({value})" if type.is_array else self.call("number", value)

    def value_names(self, positions: Sequence[int], wish: str) -> Named:
        return {position: self.names.fresh(wish) for position in positions}

    def gradient_names(self) -> Named:
        return {k: self.names.fresh(f"d_{self.leaves[k].name}") for k in self.derivative.active}

    def built(self, tree: Any, names: Named) -> str:
        return self.build(tree, lambda slot: names[slot.position])

    def built_result(self, tree: Any, names: Named, values: Named, is_derivative: bool = False) -> str:
        """The result, a part of it or its derivative, with each number and array in the type of this run."""

        def narrowed(wide: Slot, option: Slot) -> str:
            name, option = names[wide.position], wide if is_derivative and not option.type.inexact else option
            part = f"{name}.real" if wide.type.is_complex and not option.type.is_complex else name
            if option.kind == "array" and option.type.dtype == wide.type.dtype:
                return self.build(option, lambda _: name)
            if option.kind == "array":
                return self.build(option, lambda _: f"{part}.astype({quoted(option.type.dtype.name)})")
            strong = self.build(replace(option, kind="strong"), lambda _: part)
            return f"{strong}.item()" if option.kind == "weak" else strong

        ready = dict[int, str]()
        for wide in slots(tree):
            if variation := self.interface.variations.get(wide.position):
                texts = [narrowed(wide, option) for option in variation.options]
                ready[wide.position] = _by_option(texts, values[variation.which])
        return self.build(tree, lambda slot: names[slot.position], ready)

    def built_gradient(self, names: Named) -> str:
        """The code serves Python's floats and NumPy's alike, and a gradient has the class of its argument."""
        typed = {k: f"{cls}({self.on_host(names[k], FLOAT)})" for k, cls in self.classes.items() if k in names}
        return self.build(self.wrt, lambda slot: names[slot.position], typed)

    def with_aux(self, first: str, values: Named) -> str:
        return f"({first}, {self.built_result(self.interface.aux, values, values)})" if self.request.aux else first

    def batch(self, texts: Sequence[str]) -> str:
        return tuple_text(texts) if self.request.width else texts[0]

    def parts(
        self, tree: Any, whole: str, like: Callable[[Slot], str], copy: Callable[[Slot], bool]
    ) -> tuple[list[Line], list[Named]]:
        """Reads a tangent or a cotangent that has the structure of `tree`, or a tuple of them for a batch."""

        def walk(tree: Any, steps: tuple[Any, ...]) -> Iterator[tuple[Slot, tuple[Any, ...]]]:
            if isinstance(tree, Slot) and tree.type.inexact:
                yield tree, steps
            elif isinstance(tree, Tree) and any(slot.type.inexact for slot in slots(tree)):
                if tree.cls in (tuple, list):
                    where = [constant_text(self.module, steps)] if steps else []
                    lines.append(self.call("count", whole, quoted(whole), str(len(tree.children)), *where))
                for key, child in tree.children.items():
                    yield from walk(child, (*steps, key))

        lines: list[Line] = []
        names = [Named() for _ in self.lanes]
        for lane in self.lanes:
            for slot, steps in walk(tree, (lane,) if self.request.width else ()):
                names[lane][slot.position] = name = self.names.fresh(f"d_{like(slot)}")
                primal = like(slot) if slot.type.is_array else self.call("strong", "0", quoted(slot.type.dtype.name))
                path, options = constant_text(self.module, steps), ["copy=True"] if copy(slot) else []
                read = self.call("derivative", whole, quoted(whole), path, primal, *options)
                lines.append(f"{name} = {read}{'' if slot.type.is_array else '[()]'}")
        return lines, names

    # The modes

    def value(self) -> list[Line]:
        values = self.value_names(self.derivative.kept, "value")
        lines = self.run(self.forward[0], [], list(values.values()))
        return [*lines, f"return {self.built_result(self.interface.result, values, values)}"]

    def gradient(self) -> list[Line]:
        values, gradients = self.value_names(self.derivative.kept, "value"), self.gradient_names()
        lines = self.run(self.reverse[0], [], [*values.values(), *gradients.values()])
        gradient = self.built_gradient(gradients)
        if self.request.mode == "grad":
            return [*lines, f"return {self.with_aux(gradient, values)}"]
        value = self.built_result(self.interface.result, values, values)
        return [*lines, f"return {self.with_aux(value, values)}, {gradient}"]

    def directed(self, direction: str, order: str = "") -> list[Line]:
        leaves, derivative, request = self.leaves, self.derivative, self.request
        lines, given = self.parts(
            self.wrt,
            direction,
            lambda slot: leaves[slot.position].name,
            lambda slot: bool(leaves[slot.position].written),
        )
        if order:
            lines.insert(0, f"{order} = {self.call('order', order, str(request.order))}")
        values = self.value_names(derivative.kept, "value")
        wishes = [f"d{k if k > 1 else ''}_value" for k in range(1, request.order + 1)] * len(self.lanes)
        found = (
            [self.value_names(derivative.outputs, x) for x in wishes]
            if request.mode != "hvp"
            else [self.gradient_names()]
        )
        lines += self.run(
            self.forward[0], _interleaved(given, derivative.active), [*values.values(), *_interleaved(found)]
        )
        if request.mode == "hvp":
            return [*lines, f"return {self.with_aux(self.built_gradient(found[0]), values)}"]
        value = self.built_result(self.interface.result, values, values)
        tangent = mapped(self.interface.result, lambda slot: slot if slot.type.inexact or slot.kind == "rank" else None)
        derivatives = [self.built_result(tangent, values | names, values, True) for names in found]
        if order:
            return [*lines, f"return {self.with_aux(f'{tuple_text([value, *derivatives])}[: {order} + 1]', values)}"]
        aux = [self.built_result(self.interface.aux, values, values)] if request.aux else []
        return [*lines, f"return {', '.join([value, self.batch(derivatives), *aux])}"]

    def taped(self, more: Sequence[str], values: Named, define: Callable[[str], Suite]) -> tuple[list[Line], str]:
        """Runs a forward sweep and defines its pullback. Also gives the expression to hand that out by."""
        lines = [f"{self.tape} = {self.opened()}", *self.run(self.reverse[0], more, list(values.values()), False)]
        name = self.names.fresh("pullback")
        guarded = self.call("pullback", name, self.tape, *self.held)
        return [*lines, "", define(name), ""], guarded

    def pullback(self) -> list[Line]:
        values, gradients = self.value_names(self.derivative.kept, "value"), [self.gradient_names() for _ in self.lanes]

        def define(name: str) -> Suite:
            cotangent = self.names.fresh("cotangent")
            body, seeds = self.parts(
                self.interface.result, cotangent, lambda slot: values[slot.position], lambda _: False
            )
            body += self.run(
                self.reverse[1], _interleaved(seeds, self.derivative.outputs), _interleaved(gradients), False
            )
            body.append(f"return {self.batch([self.built_gradient(names) for names in gradients])}")
            return Suite(f"def {name}({cotangent}):", body)

        lines, pullback = self.taped([], values, define)
        value = self.built_result(self.interface.result, values, values)
        aux = [self.built_result(self.interface.aux, values, values)] if self.request.aux else []
        return [*lines, f"return {', '.join([value, pullback, *aux])}"]

    def finding(self, kernel: Kernel, forward: str, target: str) -> list[Line]:
        """For sparsity="auto". The pattern is found again when a shape changes, or integer data that it came from."""
        function, name, graph = kernel.function, self.names.fresh("dependences"), self.names.fresh("graph")
        nodes = [self.names.fresh("nodes") for _ in function.body.yields]
        body = [*self.run(kernel, [graph], nodes), f"return {tuple_text(nodes)}"]
        uses = users(function)
        read = [any(not isinstance(use, Dim) for use in uses.get(param, ())) for param in function.body.params]
        inputs = (self.leaves[k] for k in self.derivative.active)
        groups = (
            inputs,
            (x for x in self.leaves if x.type.is_array),
            (self.leaves[k] for k in itertools.compress(kernel.leaves, read)),
        )
        args = ", ".join(tuple_text(leaf.name for leaf in group) for group in groups)
        text = f"{self.module.use('patterns.Finder')}({'hessian=True' * (self.request.mode == 'hessian')})"
        finder = self.module.constant(f"{kernel.name.strip('_').upper()}S", text)
        return ["", Suite(f"def {name}({graph}):", body), "", f"{target} = {finder}.pattern({name}, {forward}, {args})"]

    def blocks(self, sparsity: str = "") -> list[Line]:
        """Jacobians and Hessians, which the runtime assembles from batches of directions."""
        derivative, module, fresh = self.derivative, self.module, self.names.fresh
        second = self.request.mode == "hessian"
        rows, positions = (
            (self.wrt, derivative.active) if second else (real_part(self.interface.result), derivative.outputs)
        )
        width, extras, blocks = fresh("width"), fresh("extras"), fresh("blocks")
        values, columns = self.value_names(derivative.kept, "value"), list(self.gradient_names().values())
        seeds = list(self.value_names(positions, "d_value").values())
        aux, variations = self.built_result(self.interface.aux, values, values), self.interface.variations
        if variations:
            aux = tuple_text([aux, *(values[each.which] for each in variations.values())])

        moves = module.device and bool(sparsity or self.request.sparsity)  # a sparse result is SciPy's, on the host

        def sent(names: Sequence[str]) -> list[str]:
            return [f"{module.use('to_device')}({name})" if moves else name for name in names]

        def form(name: str, type: Type) -> str:
            """What has a value's shape and type."""
            return self.call("form", name, str(type.rank)) if module.device else name

        def returned(names: Sequence[str]) -> str:
            return tuple_text(f"{module.use('to_host')}({name})" if moves else name for name in names)

        lines, sweeps = list[Line](), [fresh("forward") if self.forward else "None"]
        if self.forward:
            body = self.run(self.forward[0], [*sent(columns), width], [*values.values(), *seeds])
            body.append(f"return {aux}, {returned(seeds)}")
            lines += ["", Suite(f"def {sweeps[0]}({', '.join([width, *columns])}):", body)]
        if self.reverse:

            def define(name: str) -> Suite:
                body = [*self.run(self.reverse[1], sent(seeds), columns, False), f"return {returned(columns)}"]
                return Suite(f"def {name}({', '.join(seeds)}):", body)

            body, pullback = self.taped([width], values, define)
            sweeps.append(fresh("reverse"))
            outputs = tuple_text(form(values[slot.position], slot.type) for slot in slots(rows))
            body.append(f"return {aux}, {outputs}, {pullback}")
            lines += ["", Suite(f"def {sweeps[1]}({width}):", body)]
        if self.pattern:
            sparsity = sparsity or fresh("sparsity")
            lines += self.finding(self.pattern, sweeps[0], sparsity)
        elif isinstance(pattern := self.request.sparsity, Sparsity) and self.standalone:
            parts = (constant_text(module, x) for x in (pattern.shape, pattern.indptr, pattern.indices, pattern.matrix))
            sparsity = module.constant("SPARSITY", f"{module.use('jacobians.Sparsity')}({', '.join(parts)})")
        args = [
            tuple_text(form(self.leaves[k].name, self.leaves[k].type) for k in derivative.active),
            *sweeps,
            *filter(None, [sparsity]),
        ]
        if self.forward and not derivative.repeatable:
            args.append("at_once=True")
        if self.request.holomorphic:
            args.append("holomorphic=True")
        if module.device and not sparsity:
            args.append(f"xp={self.call('array_module')}")
        if second and sparsity:
            args.append("symmetric=True")
        if not self.forward and not any(slot.type.rank for slot in slots(rows)):
            args.append(f"rows={len(positions)}")
        assemble = f"{module.use('jacobians.sparse' if sparsity else 'jacobians.dense')}({', '.join(args)})"
        texts = list[str]()

        def block(row: Slot, column: Slot) -> Slot:
            texts.append(f"{blocks}[{positions.index(row.position)}][{derivative.active.index(column.position)}]")
            if not second and row.position in variations and row.type.is_complex:
                variation = variations[row.position]
                parts = [texts[-1] if each.type.is_complex else f"{texts[-1]}.real" for each in variation.options]
                texts[-1] = _by_option(parts, values[variation.which])
            return Slot(
                len(texts) - 1,
                "array" if row.type.rank or column.type.rank or not module.device else "strong",
                column.type,
            )

        tree = mapped(rows, lambda row: mapped(self.wrt, lambda column: block(row, column)))
        result = blocks if sparsity else self.built(without_records(tree), dict(enumerate(texts)))
        target = extras if self.request.aux else "_"
        if variations:
            target = tuple_text([target, *(values[each.which] for each in variations.values())])
        lines += ["", f"{target}, {blocks} = {assemble}"]
        return [*lines, f"return {result}{f', {extras}' if self.request.aux else ''}"]


def _by_option(texts: Sequence[str], which: str) -> str:
    cases = [f"{text} if {which} == {k} else " for k, text in enumerate(texts[:-1])]
    return f"({''.join(cases)}{texts[-1]})"


def _interleaved(lanes: Sequence[Named], positions: Sequence[int] | None = None) -> list[str]:
    """In the order of a kernel's parameters and results: all those of one value, and then those of the next."""
    return [names[k] for k in (lanes[0] if positions is None else positions) for names in lanes]
