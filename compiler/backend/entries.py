"""Writes the Python function that a user calls: it checks and flattens the arguments, and builds the results.

A standalone one has the user's signature and holds what the function captured as constants. Otherwise it takes every
argument by position, and then a tuple of the captured leaves, so that its text does not depend on their values.
"""

import enum
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.finish import finish
from adjoin.compiler.backend.functions import write_functions
from adjoin.compiler.backend.module import Line, Module, Suite, quoted
from adjoin.compiler.backend.names import RESERVED, Names
from adjoin.compiler.backend.statements import uses_tape
from adjoin.compiler.backend.wrapping import WIDTH
from adjoin.compiler.interface import FUNCTION, Leaf, Slot, Tree, slots
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.ir.types import FLOAT, INT
from adjoin.compiler.pipeline import Derivative
from adjoin.compiler.request import Request
from adjoin.compiler.site import describe
from adjoin.runtime import structures
from adjoin.runtime.entry import identity, is_literal, literal, order_of

TITLES = {
    "grad": "The gradient",
    "value_and_grad": "The value and gradient",
    "vjp": "The value and pullback",
    "jvp": "The value and tangent",
}


def write_entry(module: Module, request: Request, derivative: Derivative, name: str, fallback: str = "") -> None:
    """`fallback` is the entry to call for arguments of other shapes than were hoped for."""
    _Entry(module, request, derivative).write(name, fallback)


def constant_text(module: Module, value: Any) -> str:
    if isinstance(value, np.ndarray):
        items = ", ".join(literal(x) for x in value.ravel().tolist())
        text = f"{module.use('np.array')}([{items}], {quoted(value.dtype.name)})"
        return text if value.ndim == 1 else f"{text}.reshape({value.shape})"
    if type(value) in (list, tuple) and not is_literal(value):
        items = [constant_text(module, item) for item in value]  # type: ignore[assignment]
        return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_text(items)
    if isinstance(value, enum.Enum) and module.standalone:
        return f"{module.external(type(value))}[{quoted(value.name)}]"
    if not is_literal(value):
        return module.external(value)
    if "np." in (text := literal(value)):
        module.use("np")
    return text


def default_text(module: Module, value: Any) -> str:
    """A parameter's default, which may be any structure."""
    if is_literal(value) or (children := structures.children(value)) is None:
        return constant_text(module, value)
    return structure_text(module, type(value), {key: default_text(module, x) for key, x in children.items()})


def structure_text(module: Module, cls: type, children: dict[Any, str], like: str | None = None) -> str:
    if cls in (tuple, list):
        return tuple_text(children.values()) if cls is tuple else f"[{', '.join(children.values())}]"
    if cls is dict:
        return "{" + ", ".join(f"{constant_text(module, key)}: {child}" for key, child in children.items()) + "}"
    fields = ", ".join([like or module.external(cls), *(f"{key}={child}" for key, child in children.items())])
    return f"{module.entry}.{'like' if like else 'instance'}({fields})"


def _is_of_an_argument(path: str) -> bool:
    """What is reached through globals or a class is not: a standalone file holds it as it was."""
    return not any(step in path for step in (FUNCTION, ".__globals__[", ".__mro__[", "__import__(", "__stand_in__("))


class _Entry:
    def __init__(self, module: Module, request: Request, derivative: Derivative) -> None:
        self.module, self.request, self.derivative, self.standalone = module, request, derivative, module.standalone
        self.interface, self.leaves, self.entry = derivative.interface, derivative.interface.leaves, module.entry
        self.functions = finish(derivative.function)
        self.names = Names({*module.names.taken - {"tape"}, *(leaf.name for leaf in self.leaves)})
        self.rename_leaves()
        self.classes: dict[int, str] = {}
        self.tape = self.names.fresh("tape")
        self.captured = self.names.fresh("captured")
        self.wrt = Tree(tuple, dict(enumerate(self.interface.wrt))) if not request.single else self.interface.wrt[0]

    def rename_leaves(self) -> None:
        """A leaf is named after its key or field, which may be a keyword or something that the module defines."""
        module, interface = self.module, self.interface
        for leaf in self.leaves:
            clash = leaf.name in {*RESERVED, *module.constants, *module.externals, module.entry}
            if clash and leaf.name != leaf.origin.path:
                old, leaf.name = rf"(?<![.\w]){leaf.name}\b", self.names.fresh(leaf.name)
                interface.hoped = [re.sub(old, leaf.name, condition) for condition in interface.hoped]
                interface.fixed = [re.sub(old, leaf.name, condition) for condition in interface.fixed]
        module.locals |= {*self.request.signature.parameters, *(leaf.name for leaf in self.leaves)}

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
        about = f'"""{TITLES[request.mode]} of {request.name} with respect to {", ".join(request.wrt)}."""'
        title = textwrap.wrap(about, WIDTH - 4, break_long_words=False)
        if first and self.standalone and not name.startswith("_"):
            inner = module.names.fresh(f"_{name}")
            module.functions.append([Suite(f"def {inner}({self.parameters(first)}):", body)])
            line = f"return {inner}(tangent, *{self.call('arguments', 'args')})"
            module.functions.append([Suite(f"def {name}(args, tangent):", [*title, line])])
        else:
            module.functions.append([Suite(f"def {name}({self.parameters(first, name[0] == '_')}):", [*title, *body])])

    def parameters(self, first: list[str], positional: bool = False) -> str:
        parameters = self.request.signature.parameters.values()
        if not self.standalone or positional:
            return ", ".join([*first, *(each.name for each in parameters), *[self.captured] * (not self.standalone)])

        class Code(str):
            __repr__ = str.__str__

        def default(each: inspect.Parameter) -> Any:
            if each.default is each.empty:
                return each.empty
            text = default_text(self.module, each.default)
            simple = isinstance(each.default, str) or not re.search(r"\w\(|[\[{]", text)
            return Code(text if simple else self.module.constant(f"DEFAULT_{each.name.upper()}", text))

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
        lines += self.guards()
        lines += self.overlaps()
        for position, leaf in enumerate(self.leaves):
            source, path = self.source(leaf), quoted(leaf.origin.name if leaf.origin.captured else leaf.origin.path)
            if interface.sees_types and not leaf.type.is_array:
                lines.append(self.call("exactly", source, path, quoted(type(leaf.example).__name__)))
            elif leaf.active and leaf.type is FLOAT and not (self.standalone or self.request.in_place or first):
                self.classes[position] = self.names.fresh(f"{leaf.name}_class")
                lines.append(f"{self.classes[position]} = {self.call('float_class', source)}")
            if self.standalone and leaf.origin.captured and _is_of_an_argument(leaf.origin.path):
                lines.append(self.call("unchanged", leaf.origin.path, path, source))
            lines.append(f"{leaf.name} = {self.conversion(leaf, source, path)}")
        if interface.hoped and fallback:
            differ = " or ".join(condition.replace(" == ", " != ") for condition in interface.hoped)
            lines.append(Suite(f"if {differ}:", [f"return {fallback}(*{given})"]))
        conditions = [*(() if fallback else interface.hoped), *interface.fixed]
        return [*lines, *(self.call("require", condition, quoted(condition)) for condition in conditions)]

    def guards(self) -> list[str]:
        """A standalone entry also tests the callees and classes among its arguments, which a Variant otherwise does."""
        lines = []
        for guard in self.interface.guards:
            path, expected = guard.origin.path, guard.expected
            if not (_is_of_an_argument(path) if self.standalone else not guard.origin.captured):
                continue
            code = path.replace("__class_of__(", f"{self.entry}.class_of(")
            path = quoted(path.replace("__class_of__(", "type("))
            if self.standalone and (inspect.isroutine(expected) or isinstance(expected, type)):
                lines.append(self.call("callee", code, path, quoted(identity(expected))))
            elif guard.description is not None:
                lines.append(self.call("fixed", code, path, quoted(guard.description)))
            elif self.standalone and isinstance(expected, bool):
                lines.append(self.call("fixed", code, path, quoted(str(expected))))
        return list(dict.fromkeys(lines))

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
        changed = {path: site for path, site in self.interface.written_objects.items() if FUNCTION not in path}
        classes = {cls for path, cls in self.interface.objects if path in changed}
        things += [path for path, cls in self.interface.objects if cls in classes and FUNCTION not in path]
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

    def build(self, tree: Any, text: Callable[[Slot], str | None], ready: dict[int, str] | None = None) -> str:
        """`ready` has the text for slots that need no conversion."""
        if isinstance(tree, Slot) and ready and tree.position in ready:
            return ready[tree.position]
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
            # A parameter may be called np or float.
            literal = constant_text(self.module, tree)
            return self.module.constant("CONSTANT", literal) if re.match(r"np\.|\w+\(", literal) else literal
        children = {key: self.build(child, text, ready) for key, child in tree.children.items()}
        return structure_text(self.module, tree.cls, children, tree.like)

    def value_names(self, positions: Sequence[int], wish: str) -> dict[int, str]:
        return {position: self.names.fresh(wish) for position in positions}

    def gradient_names(self) -> dict[int, str]:
        return {k: self.names.fresh(f"d_{self.leaves[k].name}") for k in self.derivative.active}

    def built_gradient(self, names: dict[int, str]) -> str:
        """The code serves Python's floats and NumPy's alike, and a gradient has the class of its argument."""
        typed = {k: f"{cls}({names[k]})" for k, cls in self.classes.items() if k in names}
        return self.build(self.wrt, lambda slot: names[slot.position], typed)

    def with_aux(self, first: str, values: dict[int, str]) -> str:
        return (
            f"({first}, {self.build(self.interface.aux, lambda slot: values[slot.position])})"
            if self.request.aux
            else first
        )

    def gradient(self) -> list[Line]:
        values, gradients = self.value_names(self.derivative.kept, "value"), self.gradient_names()
        lines = self.run(0, [leaf.name for leaf in self.leaves], [*values.values(), *gradients.values()])
        gradient = self.built_gradient(gradients)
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
            elif isinstance(tree, Tree) and any(slot.type.inexact for slot in slots(tree)):
                if tree.cls in (tuple, list):
                    where = [constant_text(self.module, steps)] * bool(steps)
                    lines.append(self.call("count", whole, quoted(whole), str(len(tree.children)), *where))
                for key, child in tree.children.items():
                    yield from walk(child, (*steps, key))

        lines: list[Line] = []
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
        inner.append(f"return {self.built_gradient(gradients)}")
        lines = [
            f"{self.tape} = {self.call('tape')}",
            *self.run(0, [leaf.name for leaf in self.leaves], list(values.values()), own_tape=False),
        ]
        results = [self.build(self.interface.result, lambda slot: values[slot.position])]
        results.append(
            self.call("pullback", name, self.tape, *(leaf.name for leaf in self.leaves if leaf.type.is_array))
        )
        results += [self.build(self.interface.aux, lambda slot: values[slot.position])] if self.request.aux else []
        return [*lines, "", Suite(f"def {name}({cotangent}):", inner), "", f"return {', '.join(results)}"]


def _real_part(tree: Any) -> Any:
    """A result's structure with None for whatever has no tangent."""
    if isinstance(tree, Tree):
        return Tree(tree.cls, {key: _real_part(child) for key, child in tree.children.items()})
    return tree if isinstance(tree, Slot) else None
