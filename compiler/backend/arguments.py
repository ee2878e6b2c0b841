"""Writes an entry function's parameters, and the lines that check its arguments and flatten them to leaves.

A standalone entry has the user's signature and holds what the function captured as constants. Otherwise it takes every
argument by position, and then a tuple of the captured leaves, so that its text does not depend on their values.
"""

import inspect
import re
from typing import Any

from adjoin.compiler.backend.expressions import tuple_text
from adjoin.compiler.backend.literals import constant_text, default_text
from adjoin.compiler.backend.module import Line, LocalNames, Module, Suite, quoted
from adjoin.compiler.base.errors import describe
from adjoin.compiler.ir.types import FLOAT, INT
from adjoin.compiler.signature.interface import FUNCTION, Guard, Interface, Leaf
from adjoin.compiler.signature.request import Request
from adjoin.runtime.entry import identity, order_of

GRADIENTS = "grad", "value_and_grad", "vjp", "hvp"  # their results look like the arguments
BLOCKS = "jacobian", "hessian"  # these may run the function many times, each on copies of what it writes
# The helpers in paths that lead away from the arguments
LOOKUPS = ["__import__(", "__stand_in__(", "__rules__", "__overload__(", "__implementation__(", "__frozen__("]
LOOKUPS += ["__callee_of__(", "__serial_twin__("]


def is_of_an_argument(path: str) -> bool:
    """What is reached through globals or a class is not: a standalone file holds it as it was."""
    return not any(step in path for step in (FUNCTION, ".__globals__[", ".__mro__[", *LOOKUPS))


class Arguments:
    def __init__(self, module: Module, request: Request, interface: Interface) -> None:
        self.module, self.request, self.standalone = module, request, module.standalone
        self.interface, self.leaves, self.entry = interface, interface.leaves, module.entry
        self.names = LocalNames(module, {*module.names.taken - {"tape"}, *(leaf.name for leaf in self.leaves)})
        self.rename_leaves()
        self.classes: dict[int, str] = {}  # the variable that holds the class of each float that has a gradient
        self.captured, self.home = self.names.fresh("captured"), self.names.fresh("home")

    def rename_leaves(self) -> None:
        """A leaf is named after its key or field, which may be a keyword or something that the module defines."""
        module, interface = self.module, self.interface
        for leaf in self.leaves:
            clash = leaf.name in {*module.reserved, *module.shared.values(), module.entry}
            if clash and leaf.name != leaf.origin.path:
                old, leaf.name = rf"(?<![.\w]){leaf.name}\b", self.names.fresh(leaf.name)
                interface.assumed = [re.sub(old, leaf.name, condition) for condition in interface.assumed]
                interface.fixed = [re.sub(old, leaf.name, condition) for condition in interface.fixed]
        module.locals |= {*self.request.signature.parameters, *(leaf.name for leaf in self.leaves)}

    def call(self, helper: str, *args: str) -> str:
        return f"{self.entry}.{helper}({', '.join(args)})"

    def parameters(self, first: list[str], positional: bool = False) -> str:
        parameters = self.request.signature.parameters.values()
        if not self.standalone or positional:
            captures = not self.standalone and any(leaf.origin.captured for leaf in self.leaves)
            return ", ".join([*first, *(each.name for each in parameters), *([self.captured] if captures else [])])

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

    def code(self, path: str) -> str:
        """An entry function has the helpers of a path from the runtime."""
        return re.sub(r"__(class_of|distinct|joined|places|key_order)__\(", rf"{self.entry}.\1(", path)

    def source(self, leaf: Leaf) -> str:
        if not leaf.origin.captured:
            return self.code(leaf.origin.path)
        if self.standalone and leaf.opaque:
            return leaf.origin.path if is_of_an_argument(leaf.origin.path) else self.module.external(leaf.example)
        if self.standalone:
            return self.module.constant(
                leaf.origin.name.upper() + ("_" if leaf.origin.name.isupper() else ""),
                constant_text(self.module, leaf.example),
            )
        return f"{self.captured}[{[each for each in self.leaves if each.origin.captured].index(leaf)}]"

    def arguments(self, fallback: str, first: list[str]) -> list[Line]:
        interface, mode, lines = self.interface, self.request.mode, list[Line]()
        given = self.names.fresh("given")
        if fallback:
            lines.append(f"{given} = {tuple_text([*first, *self.request.signature.parameters])}")
        lines += self.guards()
        if self.module.device:
            arrays = (x for x in self.leaves if x.type.is_array and not (x.origin.captured or type(x.example) is list))
            lines.append(f"{self.home} = {self.call('home', *(f'{x.name}={x.origin.path}' for x in arrays))}")
        lines += self.overlaps()
        for position, leaf in enumerate(self.leaves):
            source, path = self.source(leaf), quoted(leaf.origin.name if leaf.origin.captured else leaf.origin.path)
            sees_type = interface.sees_types or interface.sees_integers and leaf.type is INT
            if sees_type and not leaf.type.is_array and not leaf.opaque:
                lines.append(self.call("exactly", source, path, quoted(type(leaf.example).__name__)))
            elif (
                leaf.active
                and leaf.type is FLOAT
                and mode in GRADIENTS
                and not (self.standalone or self.request.in_place)
            ):
                self.classes[position] = self.names.fresh(f"{leaf.name}_class")
                lines.append(f"{leaf.name}, {self.classes[position]} = {self.call('real_and_class', source, path)}")
                continue
            if self.standalone and leaf.origin.captured and is_of_an_argument(leaf.origin.path) and not leaf.opaque:
                lines.append(self.call("unchanged", leaf.origin.path, path, source))
            lines.append(f"{leaf.name} = {self.conversion(leaf, source, path)}")
        if interface.assumed and fallback:
            differ = " or ".join(each.replace(" == ", " != ").replace(" >= ", " < ") for each in interface.assumed)
            lines.append(Suite(f"if {differ}:", [f"return {fallback}(*{given})"]))
        sized = [leaf.name for leaf in self.leaves if leaf.type.is_array]
        if interface.small and sized and not self.standalone:
            lines.append(self.call("small", *sized))
        conditions = [*(() if fallback else interface.assumed), *interface.fixed]
        return [*lines, *(self.call("require", condition, quoted(condition)) for condition in conditions)]

    def tested(self) -> list[Guard]:
        """A standalone entry also tests the callees and classes among its arguments, which a Variant otherwise does."""
        if self.standalone:
            return [each for each in self.interface.guards if each.standalone and is_of_an_argument(each.origin.path)]
        return [each for each in self.interface.guards if not each.origin.captured]

    def guards(self) -> list[str]:
        lines = []
        for guard in self.tested():
            path, expected = guard.origin.path, guard.expected
            code = self.code(path)
            path = quoted(path.replace("__class_of__(", "type(").replace("__distinct__(", "distinct("))
            if self.standalone and (inspect.isroutine(expected) or isinstance(expected, type)):
                lines.append(self.call("callee", code, path, quoted(identity(expected))))
            elif guard.description is not None:
                lines.append(self.call("fixed", code, path, quoted(guard.description)))
            elif self.standalone and isinstance(expected, bool):
                lines.append(self.call("fixed", code, path, quoted(str(expected))))
        return list(dict.fromkeys(lines))

    def conversion(self, leaf: Leaf, source: str, path: str) -> str:
        type, dtype, mode = leaf.type, quoted(leaf.type.dtype.name), self.request.mode
        if leaf.communicator:
            return f"{self.module.use('interpreted.communicator')}({source}, {path})"
        if leaf.opaque:
            cls = quoted(leaf.example.__class__.__name__)
            return f"{self.module.use('interpreted.argument')}({source}, {path}, {cls})"
        if type is FLOAT:
            return self.call("real", source, path)
        if type is INT and leaf in self.interface.moderate:
            return self.call("whole", source, path)
        if type is INT:
            return self.call("whole", source, path, "moderate=False")
        if not type.is_array:
            return self.call("scalar", source, path, dtype)
        if isinstance(leaf.example, list):
            classes = {item.__class__.__name__ for item in leaf.example}
            kinds = sorted(classes | ({"float", "int"} if leaf.origin.path in self.request.wrt else set()))
            return self.call("items", source, path, dtype, tuple_text(map(quoted, kinds)))
        options = (
            [f"order={quoted(order_of(leaf.example))}"]
            if self.interface.sees_order and not (self.standalone and leaf.origin.captured)
            else []
        )
        if leaf.written is not None and mode not in BLOCKS:
            options.append("copy=True")
        elif mode == "vjp" and not (self.module.device and self.request.in_place and not self.interface.dynamic):
            # `autodiff` calls the pullback at once, and on a device a copy takes as long as a kernel.
            options.append(f"copy={self.call('may_change', source)}")
        return self.call(
            "array",
            source,
            path,
            dtype,
            str(type.rank),
            *options,
            *(["real=True"] if leaf.origin.path in self.request.wrt else []),
        )

    def overlaps(self) -> list[Line]:
        if self.request.in_place:
            return []
        arrays = [leaf for leaf in self.leaves if leaf.type.is_array]
        written = {self.source(leaf): leaf.written for leaf in arrays if leaf.written}
        things = [self.source(leaf) for leaf in arrays] if written else []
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
