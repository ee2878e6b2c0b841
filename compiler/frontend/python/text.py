"""Python code for run-time values, for the interpreter to run: `print`, `raise`, and calls that are left to it.

A string that is made from such values is kept as the code that makes it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from adjoin.compiler.base.code import Code, External, call_code, concatenate, join, template
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.base.spelling import literal
from adjoin.compiler.frontend.arrays import exposure
from adjoin.compiler.frontend.python import closures, containers, identity, sets
from adjoin.compiler.frontend.state import array_classes, dict_order, structured, widening
from adjoin.compiler.frontend.state.standins import is_model
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    AbstractValue,
    Array,
    Bound,
    Choice,
    Closure,
    Derivable,
    Frame,
    Given,
    Key,
    Maybe,
    Number,
    Object,
    Opaque,
    Range,
    Text,
    Vector,
    is_static,
    kind_of,
    parts,
)
from adjoin.compiler.ir.nodes import Call, Callee, Value
from adjoin.compiler.library.python.sets import Members
from adjoin.runtime.entry import is_literal
from adjoin.runtime.structures import is_instance, is_trusted

DEQUE = template("__import__('collections').deque({}, {})")


def make(t: Tracer, code: Code, values: Iterable[AbstractValue]) -> Any:
    """What `code` gives, with the values for its placeholders."""
    values = [_snapshot(t, value) for value in values]
    if all(map(is_static, values)):
        expression = code.fill(f"values[{k}]" for k in range(len(values)))
        with t.folding():
            return eval(expression.outline, {"values": values})
    return Text(code, tuple(values))


def _code_of(t: Tracer, value: Text) -> Code:
    if not isinstance(value.code, Code):  # texts of two paths were merged part by part
        raise refusal(t.site, "how this text is made depends on the path taken", "Make it in one way on every path.")
    return value.code


def constant(t: Tracer, value: Any) -> Any:
    """As `Tracer.static`, for a key or a name, which may be text that is made of such values."""
    if isinstance(value, Text) and not isinstance(value, Given):
        return make(t, _code_of(t, value), [constant(t, part) for part in value.values])
    return t.static(value)


def _dict_code(t: Tracer, thing: Object) -> tuple[Code, list[Any]]:
    keys = containers.keys(t, thing)
    if containers.is_ordered(t, thing):
        code = concatenate("{", template("{}: {}, " * len(keys)), "}")
        return code, [x for key in keys for x in (key, t.peek(thing, key))]
    ranked = [(t.known(dict_order.rank(t, thing, key), TypeError, ""), key, t.peek(thing, key)) for key in keys]
    triples = template("({}, {}, {}), " * len(keys))
    code = concatenate("{key: value for _, key, value in sorted([", triples, "])}")
    return code, [x for each in ranked for x in each]


def _snapshot(t: Tracer, value: Any) -> Any:
    """The value as it is now, whatever is written to it later."""
    if isinstance(value, frozenset):
        sets.need_real(t)
    if containers.is_deque(t, value):
        items = _snapshot(t, t.new_list(containers.items_of(t, value)))
        return Text(DEQUE, (items, t.known(t.peek(value, Key.LIMIT), TypeError, "")))
    if isinstance(value, Array):
        return Array(t.b.map(value.ir.shape, lambda index: t.b.load(value.ir, index), value.dtype))
    if isinstance(value, Object) and value.cls is dict:
        return make(t, *_dict_code(t, value))
    if isinstance(value, Object) and value.cls is list:
        items = containers.items_of(t, value)
        if not isinstance(items, Vector):
            return Text(template("[" + "{}, " * len(items) + "]"), tuple(_snapshot(t, item) for item in items))
        if (column := _column(t, items)) is not None:
            return Text(_as_list(items), (_snapshot(t, column),))
    return tuple(_snapshot(t, item) for item in value) if type(value) is tuple else value


def _as_list(items: Any) -> Code:
    """Makes a list of its column."""
    return template("{}.tolist()" if items.element.weak else "[*{}]")


def _column(t: Tracer, items: Vector) -> Array | None:
    """A list of numbers as an array."""
    is_plain = isinstance(items.element, Hole) and not items.element.type.is_array
    return Array(t.b.view(items.columns[0], [0], [items.length], [[1]])) if is_plain else None


class Spelling:
    """Collects the parameters of a function for the interpreter.

    With `lends`, that gets copies of arrays and structures, which `lent` lists in the order in which they are made.
    With `watches`, it matters whether it holds on to a structure. An object that occurs twice is lent once.
    """

    copies = False  # whether the arrays outlive the call, as an exception's do
    outlives = False  # whether the code is run later, on the captured objects themselves

    def __init__(self, t: Tracer, lends: bool = False, watches: bool = False) -> None:
        self.t, self.lends, self.watches = t, lends, watches
        self.args: list[Value] = []
        self.lent: list[Any] = []
        self.borrowed = False  # whether it gets objects from outside that the trace may look into as well
        self.place = ""  # of the call, if it may remember the objects that it is given
        self.names = set[str]()  # as `exposure.names_used` gives them
        self.looks_up = False  # whether it only looks for an object in a container
        self.keeps_classes = False  # whether CuPy's arrays stay CuPy's, as for the user's own code
        self.sources: dict[int, Code] = {}  # the parameter of each array, by its position in `lent`
        self._around = list[Object | Closure]()

    @property
    def params(self) -> list[str]:
        return [f"x{k + 1}" for k in range(len(self.args))]

    def fill(self, code: Code, values: Iterable[AbstractValue]) -> Code:
        return code.fill([self.spell(value) for value in values])

    def _param(self, value: Value) -> str:
        self.args.append(value)
        return f"x{len(self.args)}"

    def _lend(self, value: Any, code: Code) -> Code:
        if not self.lends:
            return code
        options: list[Code | str] = []
        if isinstance(value, Array):
            self.sources[len(self.lent)] = code
            options.append(exposure.options(self.t, value, self.names, bool(self._around)))
            options.append(", cupy=True" * self._is_cupys(value))
        elif isinstance(value, Object) and not (self.watches and _is_reachable(self.t, value)):
            options.append(", watched=False")
        if (name := self._name(value)) is not None:
            options += [", name=", name]
        self.lent.append(value)
        return concatenate("interpreted.lend(", code, *options, ")")

    def _is_cupys(self, value: Array | Number) -> bool:
        may_ask = not self.names.isdisjoint(exposure.SEES_CLASS)
        return self.keeps_classes and array_classes.is_lent_as_cupys(self.t, value, may_ask)

    def _name(self, value: Any) -> Code | str | None:
        """Code for what tells this object from others in all calls of a run, where a call could ask."""
        t = self.t
        if identity.is_instance(value):
            return self.spell(identity.number_of(t, value)) if self.watches else None
        names = t.heap.arrays(t).names
        known = next((name for each, name in names if each is value), "")
        if not known and self.place and isinstance(value, (Array, Object)) and not identity.may_repeat(t, value):
            known = f"{self.place} {sum(name.startswith(self.place) for _, name in names)}"
            names.append((value, known))
        return repr(known) if known and self.place else None

    def related(self) -> list[Code]:
        """Code for the arrays that may overlap one another, by their positions."""
        arrays = {position: self.lent[position] for position in self.sources}
        exposure.check_overlaps(self.t, list(arrays.values()), self.names)
        return [
            concatenate(f"{position}: ", self.sources[position])
            for position, array in arrays.items()
            if any(other is not array and exposure.may_overlap(self.t, array, other) for other in arrays.values())
        ]

    def spell(self, value: Any) -> Code | str:
        t = self.t
        value = t.known(value, TypeError, "")
        for position, each in enumerate(self.lent):
            if each is value:
                return f"interpreted.lent({position})"
        match value:
            case widening.Widened():
                widening.observe(self.t, value)
            case Number(weak=True):
                return f"{type(value.ir.type.dtype.type(0).item()).__name__}({self._param(self.t.scalar(value))})"
            case Number():  # uncompiled code has Python's numbers for NumPy's
                self._is_cupys(value)  # refuses one that may be an array with no axes
                return f"np.{value.ir.type.dtype.type.__name__}({self._param(value.ir)})"
            case Array():
                param = self._param(value.ir)
                return self._lend(value, concatenate(f"{param}.copy()" if self.copies else param))
            case Opaque():
                return self.fill(template("interpreted.held({})"), [value.handle])
            case Given():
                return self.spell(t.inputs.handle_of_text(value))
            case Text():
                keeps, self.keeps_classes = self.keeps_classes, False  # the call gets only the text
                code = concatenate("(", self.fill(_code_of(t, value), value.values), ")")
                self.keeps_classes = keeps
                return code
            case Maybe() if not isinstance(value.value, (Array, Object)) or not self.lends:
                return template("({} if {} else None)").fill([self.spell(value.value), self._param(value.present)])
            case Choice() if all(isinstance(option, str) for option in value.options):
                return template("{}[{}]").fill([self.spell(tuple(value.options)), self._param(value.index)])
            case Range() | slice():
                bounds = [value.start, value.stop, value.step]
                return self.fill(call_code(bounds, callee=type(value).__name__.lower()), bounds)
            case tuple() if type(value) is tuple:
                return self.fill(template("(" + "{}, " * len(value) + ")"), value)
            case tuple():
                return self.fill(call_code(value), [type(value), *value])
            case Derivable() if value.function is not None:
                return self.spell(value.function)
            case Bound() if identity.is_method(value):
                return self.fill(template("__import__('types').MethodType({}, {})"), [value.function, *value.args])
            case Bound():
                given = dict(value.keywords)
                code = call_code([value.function, *value.args], given, "__import__('functools').partial")
                return self.fill(code, [value.function, *value.args, *given.values()])
            case Closure() if self.lends and value not in self._around and not value.attributes:
                source, variables = closures.remade(t, value)
                self._around.append(value)
                code = self.fill(
                    call_code((), variables, template("interpreted.maker({})")), [source, *variables.values()]
                )
                self._around.pop()
                self.borrowed = True
                return self._lend(value, code)
            case Object() if not isinstance(value, Frame) and value not in self._around:
                return self._object(value)
        if (
            not is_static(value)
            or type(value).__module__.startswith("adjoin.")
            or str(getattr(value, "__module__", "")).startswith("adjoin.compiler")
        ):
            raise Unsupported(f"{kind_of(value)} cannot be handed to the interpreter", "Pass it numbers or arrays.")
        if isinstance(value, frozenset) and self.place:
            sets.need_real(t)
        if is_literal(value):
            return literal(value)
        return concatenate(External(value))

    def _object(self, thing: Object) -> Code | str:
        t = self.t
        if structured.is_structured(thing):
            structured.unsupported(t, "handing records to code that is not compiled")
        is_captured = self.outlives and thing.origin and thing.origin.captured
        if (self.lends or is_captured) and (handle := t.inputs.handle_of(thing)) is not None:
            self.borrowed = True
            return self.spell(handle)
        if not (self.looks_up and identity.is_known_by_address(thing) and (outside := identity.outside(t, thing))):
            return self._copy(thing)
        originals = [(identity.number_of(t, each), t.inputs._opaque(each.actual, each.origin)) for each in outside]  # type: ignore[arg-type]
        known = self.fill(template("{}, dict({})"), [identity.number_of(t, thing), tuple(originals)])
        if thing.origin:
            return template("interpreted.known_as({})").fill([known])
        return template("interpreted.known_as({}, {})").fill([known, self._copy(thing)])

    def _copy(self, thing: Object) -> Code:
        t = self.t
        if is_model(thing) and hasattr(thing.cls, "_remade"):
            maker, *args = t.hooks.call(t, thing.cls._remade, thing)
            return self.fill(call_code(args), [maker, *args])
        if thing.cls is Members:
            return self.fill(template("set({})"), [t.peek(thing, "items")])
        if (keys := containers.viewed_keys(t, thing)) is not None:
            return self.fill(template("dict.fromkeys({}).keys()"), [keys])
        self._around.append(thing)
        if thing.cls is list:
            items = containers.items_of(t, thing)
            column = _column(t, items) if isinstance(items, Vector) else None
            if column:
                code = _as_list(items).fill([self._param(column.ir)])
            else:
                code = concatenate("[", join(", ", map(self.spell, _known(items))), "]")
            if containers.is_deque(t, thing):
                code = DEQUE.fill([code, self.spell(t.peek(thing, Key.LIMIT))])
        elif thing.cls is dict:
            code = self.fill(*_dict_code(t, thing))
        elif (
            not is_trusted(thing.cls)
            or is_instance(thing.cls.__new__(thing.cls))
            and "adjoin" not in thing.cls.__module__
        ):
            fields = {str(key): x for key, x in t.contents(thing).items() if not isinstance(key, Key)}
            code = self.fill(call_code([thing.cls], fields, "interpreted.instance"), [thing.cls, *fields.values()])
        else:
            cure = "Use a function that adjoin has a rule for." if is_model(thing) else "Make a list of it."
            raise Unsupported(f"{kind_of(thing)} cannot be handed to the interpreter", cure)
        self._around.pop()
        return self._lend(thing, code)


def _is_reachable(t: Tracer, thing: Object) -> bool:
    """Whether the traced code may come to it again, as it cannot to a `[]` that is written in a call."""
    seen, pending = set[Object](), list[Any](each for each in t.state if isinstance(each, Frame) or each.origin)
    while pending:
        if isinstance(value := pending.pop(), Object):
            pending += () if value in seen else t.state.get(value, {}).values()
            seen.add(value)
        elif isinstance(value, (Maybe, Choice)):
            pending += value.options if isinstance(value, Choice) else [value.value]
        elif (inner := parts(value)) is not None:
            pending += inner[1]
    return thing in seen or thing.copy or thing.origin is not None


def _known(items: Any) -> Sequence[Any]:
    if isinstance(items, Vector):
        raise Unsupported("a list of unknown length can be handed to the interpreter only if it holds numbers")
    return list(items)


def host_call(t: Tracer, name: str, statement: Code, values: Iterable[AbstractValue]) -> None:
    """Have the interpreter run a statement, with the values for its placeholders."""
    spelling = Spelling(t)
    spelling.copies = name == "raise"
    line = spelling.fill(statement, [_snapshot(t, value) for value in values])
    t.inputs.interface.sees_types |= bool(spelling.args)
    callee = Callee(name, spelling.params, [line], effects=True, repeatable=name == "raise")
    t.b.add(Call(callee), spelling.args)
