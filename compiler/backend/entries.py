"""Writes the Python function that a user calls: it checks and flattens the arguments, and builds the results.

A standalone one has the user's signature and holds what the function captured as constants. Otherwise it takes every
argument by position, and then a tuple of the captured leaves, so that its text does not depend on their values.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.finish import finish
from adjoin.compiler.backend.functions import write_functions
from adjoin.compiler.backend.module import Line, Module, Suite, quoted
from adjoin.compiler.backend.names import Names
from adjoin.compiler.backend.statements import uses_tape
from adjoin.compiler.interface import Leaf, Slot, Tree
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.types import FLOAT, INT
from adjoin.compiler.pipeline import Derivative
from adjoin.compiler.request import Request
from adjoin.compiler.site import describe
from adjoin.runtime.entry import is_literal, literal, order_of

TITLES = {
    "grad": "The gradient",
    "value_and_grad": "The value and gradient",
    "vjp": "The value and pullback",
    "jvp": "The value and tangent",
}


def write_entry(
    module: Module, request: Request, derivative: Derivative, name: str, standalone: bool, fallback: str = ""
) -> None:
    """`fallback` is the entry to call for arguments of other shapes than were hoped for."""
    _Entry(module, request, derivative, standalone).write(name, fallback)


def constant_text(module: Module, value: Any) -> str:
    if isinstance(value, np.ndarray):
        items = ", ".join(literal(x) for x in value.ravel().tolist())
        text = f"{module.use('np.array')}([{items}], {quoted(value.dtype.name)})"
        return text if value.ndim == 1 else f"{text}.reshape({value.shape})"
    if type(value) in (list, tuple) and not is_literal(value):
        items = [constant_text(module, item) for item in value]  # type: ignore[assignment]
        return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_text(items)
    if not is_literal(value):
        return module.external(value)
    if "np." in (text := literal(value)):
        module.use("np")
    return text


class _Entry:
    def __init__(self, module: Module, request: Request, derivative: Derivative, standalone: bool) -> None:
        self.module, self.request, self.derivative, self.standalone = module, request, derivative, standalone
        self.interface, self.leaves, self.entry = derivative.interface, derivative.interface.leaves, module.entry
        self.functions = finish(derivative.function)
        self.names = Names({*module.names.taken - {"tape"}, *(leaf.name for leaf in self.leaves)})
        self.tape = self.names.fresh("tape")
        self.captured = self.names.fresh("captured")
        self.wrt = Tree(tuple, dict(enumerate(self.interface.wrt))) if not request.single else self.interface.wrt[0]

    def call(self, helper: str, *args: str) -> str:
        return f"{self.entry}.{helper}({', '.join(args)})"

    def write(self, name: str, fallback: str) -> None:
        request, module = self.request, self.module
        wishes = [
            f"_{name.lstrip('_')}{suffix}"
            for suffix in (("_forward", "_reverse") if request.mode == "vjp" else ("_sweeps",))
        ]
        self.kernels = write_functions(module, self.functions, wishes)
        self.names.taken |= module.names.taken
        first = [self.names.fresh("tangent")] * (request.mode == "jvp")
        body = self.arguments(fallback, first)
        body += self.forward(first[0]) if first else self.pullback() if request.mode == "vjp" else self.gradient()
        title = f'"""{TITLES[request.mode]} of {request.name} with respect to {", ".join(request.wrt)}."""'
        if first and self.standalone and not name.startswith("_"):
            inner = module.names.fresh(f"_{name}")
            module.functions.append([Suite(f"def {inner}({self.parameters(first)}):", body)])
            module.functions.append([Suite(f"def {name}(args, tangent):", [title, f"return {inner}(tangent, *args)"])])
        else:
            module.functions.append([Suite(f"def {name}({self.parameters(first, name[0] == '_')}):", [title, *body])])

    def parameters(self, first: list[str], positional: bool = False) -> str:
        parameters = self.request.signature.parameters.values()
        if not self.standalone or positional:
            return ", ".join([*first, *(each.name for each in parameters), *[self.captured] * (not self.standalone)])

        class Code(str):
            __repr__ = str.__str__

        def default(each: inspect.Parameter) -> Any:
            return each.empty if each.default is each.empty else Code(constant_text(self.module, each.default))

        plain = [each.replace(annotation=each.empty, default=default(each)) for each in parameters]
        return ", ".join([*first, str(inspect.Signature(plain))[1:-1]])

    # Arguments

    def source(self, leaf: Leaf) -> str:
        if not leaf.origin.captured:
            return leaf.origin.path
        if self.standalone:
            return self.module.constant(
                leaf.origin.name.upper() + "_" * (leaf.origin.name.isupper()), constant_text(self.module, leaf.example)
            )
        return f"{self.captured}[{[each for each in self.leaves if each.origin.captured].index(leaf)}]"

    def arguments(self, fallback: str, first: list[str]) -> list[Line]:
        interface, lines = self.interface, list[Line]()
        given = self.names.fresh("given")
        if fallback:
            lines.append(f"{given} = {tuple_text([*first, *self.request.signature.parameters])}")
        for guard in interface.guards:
            if guard.description is not None and not guard.origin.captured:
                lines.append(
                    self.call("fixed", guard.origin.path, quoted(guard.origin.path), quoted(guard.description))
                )
        lines += self.overlaps()
        for leaf in self.leaves:
            source, path = self.source(leaf), quoted(leaf.origin.name if leaf.origin.captured else leaf.origin.path)
            if interface.sees_types and not leaf.type.is_array:
                lines.append(self.call("exactly", source, path, quoted(type(leaf.example).__name__)))
            lines.append(f"{leaf.name} = {self.conversion(leaf, source, path)}")
        if interface.hoped and fallback:
            lines.append(Suite(f"if not ({' and '.join(interface.hoped)}):", [f"return {fallback}(*{given})"]))
        conditions = [*(() if fallback else interface.hoped), *interface.fixed]
        return [*lines, *(self.call("require", condition, quoted(condition)) for condition in conditions)]

    def conversion(self, leaf: Leaf, source: str, path: str) -> str:
        type, dtype = leaf.type, quoted(leaf.type.dtype.name)
        if type in (FLOAT, INT):
            return self.call("real" if type is FLOAT else "integer", source, path)
        if not type.is_array:
            return self.call("scalar", source, path, dtype)
        if isinstance(leaf.example, list):
            kinds = sorted(
                {item.__class__.__name__ for item in leaf.example}
                | ({"float", "int"} if leaf.origin.path in self.request.wrt else set())
            )
            return self.call("items", source, path, dtype, tuple_text(map(quoted, kinds)))
        options = [f"order={quoted(order_of(leaf.example))}"] * (
            self.interface.sees_order and not (self.standalone and leaf.origin.captured)
        )
        options += ["copy=True"] * (leaf.written is not None or self.request.mode == "vjp")
        return self.call(
            "array",
            source,
            path,
            dtype,
            str(type.rank),
            *options,
            *["real=True"] * (leaf.origin.path in self.request.wrt),
        )

    def overlaps(self) -> list[Line]:
        if self.request.in_place:
            return []
        arrays = [leaf for leaf in self.leaves if isinstance(leaf.example, (np.ndarray, list))]
        written = {self.source(leaf): leaf.written for leaf in arrays if leaf.written}
        things = [self.source(leaf) for leaf in arrays] * bool(written)
        changed = {path: site for path, site in self.interface.written_objects.items() if "__function__" not in path}
        classes = {cls for path, cls in self.interface.objects if path in changed}
        things += [path for path, cls in self.interface.objects if cls in classes and "__function__" not in path]
        if len(things := list(dict.fromkeys(things))) < 2:
            return []
        where = ", ".join(
            f"{quoted(path)}: {quoted(describe(site, 'this changes an argument'))}"
            for path, site in (written | changed).items()
        )
        return [
            self.call("separate", f"{{{where}}}", "{" + ", ".join(f"{quoted(path)}: {path}" for path in things) + "}")
        ]

    # Running

    def run(self, position: int, args: Sequence[str], results: Sequence[str], own_tape: bool = True) -> list[Line]:
        function: Function = self.functions[position]
        taped = uses_tape(function.body.ops)
        line = f"{self.kernels[position]}({', '.join([*args, *[self.tape] * taped])})"
        line = f"{', '.join(results)} = {line}" if results else line
        contexts = [f"{self.call('tape')} as {self.tape}"] * (taped and own_tape) + [self.call("quiet")] * (
            not self.module.compiled
        )
        lines: list[Line] = [Suite(f"with {', '.join(contexts)}:", [line]) if contexts else line]
        # A global array is changed as a plain call would change it.
        changed = (self.leaves[k] for k in sorted(function.observed) if k < len(self.leaves))
        return lines + [f"{self.source(leaf)}[...] = {leaf.name}" for leaf in changed]

    def build(self, tree: Any, text: Callable[[Slot], str | None]) -> str:
        if isinstance(tree, Slot):
            value, type = text(tree), tree.type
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
            return constant_text(self.module, tree)
        children = {key: self.build(child, text) for key, child in tree.children.items()}
        if tree.cls in (tuple, list):
            return tuple_text(children.values()) if tree.cls is tuple else f"[{', '.join(children.values())}]"
        if tree.cls is dict:
            return (
                "{" + ", ".join(f"{constant_text(self.module, key)}: {child}" for key, child in children.items()) + "}"
            )
        fields = (f"{key}={child}" for key, child in children.items())
        return (
            self.call("like", tree.like, *fields)
            if tree.like
            else self.call("instance", self.module.external(tree.cls), *fields)
        )

    def value_names(self, positions: Sequence[int], wish: str) -> dict[int, str]:
        return {position: self.names.fresh(wish) for position in positions}

    def gradient_names(self) -> dict[int, str]:
        return {k: self.names.fresh(f"d_{self.leaves[k].name}") for k in self.derivative.active}

    def with_aux(self, first: str, values: dict[int, str]) -> str:
        return (
            f"({first}, {self.build(self.interface.aux, lambda slot: values[slot.position])})"
            if self.request.aux
            else first
        )

    def gradient(self) -> list[Line]:
        values, gradients = self.value_names(self.derivative.kept, "value"), self.gradient_names()
        lines = self.run(0, [leaf.name for leaf in self.leaves], [*values.values(), *gradients.values()])
        gradient = self.build(self.wrt, lambda slot: gradients[slot.position])
        if self.request.mode == "grad":
            return [*lines, f"return {self.with_aux(gradient, values)}"]
        value = self.build(self.interface.result, lambda slot: values[slot.position])
        return [*lines, f"return {self.with_aux(value, values)}, {gradient}"]

    def parts(
        self, tree: Any, whole: str, like: Callable[[Slot], str], copy: Callable[[Slot], bool]
    ) -> tuple[list[Line], dict[int, str]]:
        """Reads a tangent or a cotangent that has the structure of `tree`."""

        def walk(tree: Any, steps: tuple[Any, ...]) -> Iterator[tuple[Slot, tuple[Any, ...]]]:
            if isinstance(tree, Slot) and tree.type.inexact:
                yield tree, steps
            for key, child in tree.children.items() if isinstance(tree, Tree) else ():
                yield from walk(child, (*steps, key))

        lines: list[Line] = (
            [self.call("count", whole, quoted(whole), str(len(tree.children)))]
            if isinstance(tree, Tree) and tree.cls is tuple
            else []
        )
        names = {}
        for slot, steps in walk(tree, ()):
            names[slot.position] = self.names.fresh(f"d_{like(slot)}")
            primal = like(slot) if slot.type.is_array else self.call("strong", "0", quoted(slot.type.dtype.name))
            read = self.call(
                "derivative",
                whole,
                quoted(whole),
                constant_text(self.module, steps),
                primal,
                *["copy=True"] * copy(slot),
            )
            lines.append(f"{names[slot.position]} = {read}{'' if slot.type.is_array else '[()]'}")
        return lines, names

    def forward(self, tangent: str) -> list[Line]:
        leaves, derivative = self.leaves, self.derivative
        lines, given = self.parts(
            self.wrt,
            tangent,
            lambda slot: leaves[slot.position].name,
            lambda slot: leaves[slot.position].written is not None,
        )
        values, tangents = self.value_names(derivative.kept, "value"), self.value_names(derivative.outputs, "d_value")
        lines += self.run(
            0,
            [*(leaf.name for leaf in leaves), *(given[k] for k in derivative.active)],
            [*values.values(), *tangents.values()],
        )
        value = self.build(self.interface.result, lambda slot: values[slot.position])
        result = self.build(_real_part(self.interface.result), lambda slot: tangents.get(slot.position))
        aux = f", {self.build(self.interface.aux, lambda slot: values[slot.position])}" if self.request.aux else ""
        return [*lines, f"return {value}, {result}{aux}"]

    def pullback(self) -> list[Line]:
        values, gradients = self.value_names(self.derivative.kept, "value"), self.gradient_names()
        cotangent, name = self.names.fresh("cotangent"), self.names.fresh("pullback")
        inner, seeds = self.parts(
            self.interface.result, cotangent, lambda slot: values[slot.position], lambda slot: False
        )
        inner += self.run(1, [seeds[k] for k in self.derivative.outputs], list(gradients.values()), own_tape=False)
        inner.append(f"return {self.build(self.wrt, lambda slot: gradients[slot.position])}")
        lines = [
            f"{self.tape} = {self.call('tape')}",
            *self.run(0, [leaf.name for leaf in self.leaves], list(values.values()), own_tape=False),
        ]
        results = [self.build(self.interface.result, lambda slot: values[slot.position])]
        results.append(self.call("pullback", name, *(leaf.name for leaf in self.leaves if leaf.type.is_array)))
        results += [self.build(self.interface.aux, lambda slot: values[slot.position])] if self.request.aux else []
        return [*lines, "", Suite(f"def {name}({cotangent}):", inner), "", f"return {', '.join(results)}"]


def _real_part(tree: Any) -> Any:
    """A result's structure with None for whatever has no tangent."""
    if isinstance(tree, Tree):
        return Tree(tree.cls, {key: _real_part(child) for key, child in tree.children.items()})
    return tree if isinstance(tree, Slot) else None
