"""The state of one trace: the IR being built, and the variables and objects at the current point."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import libcst as cst
import numpy as np

from adjoin.compiler.base.code import call_code
from adjoin.compiler.base.errors import Located, Site, Unsupported, refusal
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.frontend.state import heap_objects, integers, object_ids, widening
from adjoin.compiler.frontend.state.contexts import (
    Activation,
    Centre,
    CudaContext,
    DerivativeContext,
    ExceptionContext,
    NumbaContext,
    Settings,
    TryBlock,
)
from adjoin.compiler.frontend.state.inputs import Inputs
from adjoin.compiler.frontend.state.shape_guards import Extents
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    AbstractValue,
    Array,
    Cell,
    Choice,
    Conflict,
    Frame,
    Given,
    Items,
    Key,
    Maybe,
    Number,
    Object,
    Opaque,
    Raised,
    Rank,
    Text,
    is_dict,
    is_integer,
    is_number,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.frontend.state.variable_names import name_entry
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Const, Label, Value, constant
from adjoin.compiler.ir.types import INT, Type
from adjoin.runtime.errors import AdjoinError

State = dict[Object, Mapping[Hashable, Any]]
Region = AbstractContextManager[None]


class Diverges(Exception):
    """The code that is being traced raises here, so what follows it is never run."""


class Caught(Exception):
    """The code that is being traced is sure to raise here, and goes on in a handler of `try_block`."""

    def __init__(self, try_block: TryBlock, raised: Raised) -> None:
        self.try_block = try_block
        self.raised = raised


RuleCall = Callable[[Sequence[Any], dict[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class Hooks:
    """What the layers above implement, and those beneath them have to call.

    `call` traces a call. `custom_rule` gives what traces a call of a function that has the user's rules, or None if
    it has none. `around_loop` runs what traces a loop, and may add to it. `around_call` does so for a call of
    the user's, and is given its syntax, the frame around it, its variables, and what traces it with those.
    """

    call: Callable[..., Any]
    custom_rule: Callable[["Tracer", Any], RuleCall | None] = lambda t, function: None
    around_loop: Callable[["Tracer", Callable[[], object]], object] = lambda t, loop: loop()
    around_call: Callable[..., Any] = lambda t, syntax, around, variables, run: run(variables)


class Tracer:
    """An object's contents are never changed in place, so copying `state` is enough to remember a point.

    `state`, `serial` and `site` are that point, which the code for branches and loops moves back and forth. What
    holds for a region of the traced code is changed only by the context managers here.
    """

    def __init__(
        self,
        builder: Builder,
        hooks: Hooks,
        settings: Settings,
        heap: "heap_objects.Heap | None" = None,
        derivative: DerivativeContext | None = None,
        cuda: CudaContext | None = None,
    ) -> None:
        # For the whole trace
        self.b = builder
        self.hooks = hooks
        self.settings = settings
        self.heap = heap or heap_objects.Heap()
        self.inputs = Inputs(builder, settings.specialise, self.heap.opaque, self.heap.packs)
        self.extents = Extents(builder, self.inputs, settings.speculative)
        # What has been found so far
        self.copied: set[int] = set()  # the tokens of every copy
        self.bounds: dict[Value, float] = {}  # on the sizes of integers
        self.loop_memory: dict[Hashable, dict[Hashable, Hole]] = {}  # the types that each loop was last seen to carry
        self.redirected = False  # whether what is printed may be read back
        # The current point
        self.state: State = {}
        self.serial = 1
        self.site: Site | None = builder.site
        # The current region
        self.derivative = derivative or DerivativeContext()
        self.exceptions = ExceptionContext()
        self.cuda = cuda or CudaContext()
        self.numba = NumbaContext()
        self.caller: Site | None = None
        self.activations: list[Activation] = []  # the innermost last
        self.boxes: dict[Type, Label] = {}
        self.frame = self.root = object_ids.start(self)

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        return self.hooks.call(self, function, *args, **keywords)

    def note_redirection(self) -> None:
        self.redirected = True

    # Positions

    def at(self, node: cst.CSTNode) -> None:
        """Library code has the position of the user's call."""
        if not self.frame.library and (syntax := self.frame.syntax) is not None:
            source, line = syntax.source, syntax.source.numbers[node]
            self.site = Site(source.file, line, source.lines[line - 1].strip(), syntax.name, self.caller)
        self.b.site = self.site

    def move_to(self, site: Site | None) -> None:
        """Refusals, and the operations that are built from now on, belong to this line."""
        self.site = self.b.site = site

    # Regions

    @contextmanager
    def _with(self, **fields: object) -> Iterator[None]:
        outer = {name: getattr(self, name) for name in fields}
        for name, value in fields.items():
            setattr(self, name, value)
        try:
            yield
        finally:
            for name, value in outer.items():
                setattr(self, name, value)

    def within(self, frame: Frame) -> Region:
        return self._with(frame=frame)

    def called_from(self, caller: Site | None) -> Region:
        return self._with(caller=caller)

    def in_call(self, frame: Frame) -> Region:
        """The frame is entered from the current line. The library's frames are not shown as callers."""
        return self._with(frame=frame, caller=self.caller if frame.library else self.site)

    def under(self, try_blocks: tuple[TryBlock, ...]) -> Region:
        return self._with(exceptions=dataclasses.replace(self.exceptions, try_blocks=try_blocks))

    def in_handler(self, raised: Raised) -> Region:
        return self._with(exceptions=dataclasses.replace(self.exceptions, handling=raised))

    def in_cuda(self, context: CudaContext) -> Region:
        return self._with(cuda=context)

    def in_stencil(self, centre: Centre) -> Region:
        return self._with(numba=dataclasses.replace(self.numba, centre=centre))

    def declaring(self, syntax: Syntax, types: Mapping[str, object]) -> Region:
        """The function's variables have these types of Numba's."""
        return self._with(numba=dataclasses.replace(self.numba, locals={**self.numba.locals, syntax: types}))

    def in_primal(self) -> Region:
        """The code is a function that has the user's rules."""
        return self._with(derivative=dataclasses.replace(self.derivative, in_primal=True))

    @contextmanager
    def in_solver(self) -> Iterator[None]:
        """The code finds something that is differentiated by other means, so its searches are no events."""
        hid, self.b.hides_comparisons = self.b.hides_comparisons, True
        try:
            with self._with(derivative=dataclasses.replace(self.derivative, order=0, in_primal=True)):
                yield
        finally:
            self.b.hides_comparisons = hid

    def in_rule(self) -> Region:
        """The code is one of the user's rules. It becomes a function of its own, so no recursion reaches out of it."""
        inner = dataclasses.replace(self.derivative, rule_depth=self.derivative.rule_depth + 1, in_primal=False)
        return self._with(derivative=inner, activations=[])

    def in_inner_derivative(self, order: int, reverses: bool) -> Region:
        """The code becomes a function of its own, and is differentiated `order` more times than that around it."""
        outer = self.derivative
        inner = dataclasses.replace(
            outer, order=outer.order + order, reverses=outer.reverses or reverses, nesting=outer.nesting + 1
        )
        return self._with(derivative=inner, activations=[], boxes=dict(self.boxes))

    # Errors at run time

    @property
    def handlers(self) -> tuple[type, ...]:
        """The exception classes that would be caught here."""
        return tuple(cls for each in self.exceptions.try_blocks for cls in each.classes)

    def catcher(self, error: type) -> TryBlock | None:
        found = (each for each in reversed(self.exceptions.try_blocks) if each.catches(error))
        return None if error is AdjoinError else next(found, None)

    def refuse_if_caught(self, error: type, *conditions: Value) -> None:
        """Python would raise where all of the conditions hold."""
        if self.catcher(error):
            reason = f"this raises {error.__name__}, and compiled code cannot go on in the handler that catches it."
            self.check(AdjoinError, f"{reason} Test for the condition with `if` instead.", *conditions)

    def intercept(self, error: type, args: Sequence[AbstractValue], keywords: Mapping[str, AbstractValue]) -> None:
        """An exception is raised on this path. Returns only if nothing would catch it."""
        if (catcher := self.catcher(error)) and catcher.block is self.b.block:
            raised = Raised(call_code(args, keywords), (error, *args, *keywords.values()), tuple(keywords))
            raise Caught(catcher, raised)
        self.refuse_if_caught(error)

    def check(self, error: type[Exception], message: str, *conditions: Value) -> None:
        """Raise where all of the conditions hold."""
        if certain := all(isinstance(condition, Const) and condition.value for condition in conditions):
            # The library may trip over what NumPy accepts, and then Python would not enter the handler.
            if message and not (self.frame.library and issubclass(error, (TypeError, NameError, AttributeError))):
                self.intercept(error, [message], {})
        if self.catcher(error):
            return self.refuse_if_caught(error, *conditions)
        self.b.check(conditions, error, Located(self.site, message, "" if error is AdjoinError else None))
        if certain:
            raise Diverges

    def fail(self, error: type[Exception], message: str) -> NoReturn:
        self.check(error, message)
        raise AssertionError

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Around Python's own operation on constants. What that raises is about the traced code, not the compiler."""
        try:
            yield
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raised = f"{type(error).__name__}: {error}"
            if self.frame.library:
                raise refusal(self.site, f"this call is not supported with these arguments ({raised})") from error
            raise refusal(
                self.site, f"this line raises {raised}", "Correct it: Python would raise here too."
            ) from error

    # Objects

    def new(self, cls: Any, contents: Mapping[Any, Any]) -> Object:
        thing = Object(cls, 0, frozenset(), places=frozenset([(self.site, self.frame.syntax, self.frame.nesting, cls)]))
        object_ids.give(self, thing)
        if is_dict(thing):
            ranks = {Rank(key): k for k, key in enumerate(contents) if not isinstance(key, (Key, Rank))}
            contents = {**ranks, **contents}
        in_memory = self.heap.group(thing) is not None
        self.register(thing, {} if in_memory else contents)
        for key, value in contents.items() if in_memory else ():
            self.write(thing, key, value)
        return thing

    def new_list(self, items: Any) -> Object:
        return self.new(list, {Key.ITEMS: Items(items) if isinstance(items, (list, tuple)) else items})

    def new_frame(self, like: Frame, **changes: Any) -> Frame:
        frame = dataclasses.replace(like, copy=False, tokens=frozenset(), **changes)
        self.register(frame, {Key.SKIP: False, Key.BREAK: False, Key.DONE: False, Key.RESULT: UNUSED})
        return frame

    def register(self, thing: Object, contents: Mapping[Any, Any], state: State | None = None) -> Object:
        thing.serial, thing.tokens = self.serial, thing.tokens or frozenset([self.serial])
        self.serial += 1
        self.copied.update(thing.tokens if thing.copy else ())
        (self.state if state is None else state)[thing] = contents
        return thing

    def forget_since(self, first: Object) -> None:
        """Drops it and all newer objects, which nothing can reach. Each branch and loop would go through them."""
        newer = itertools.takewhile(lambda each: each.serial >= first.serial, reversed(self.state))
        for thing in [each for each in newer if each.origin is None and each is not first]:
            del self.state[thing]
        del self.state[first]

    def peek(self, owner: Object, key: Hashable, state: State | None = None) -> Any:
        """An entry just as it is, or UNBOUND."""
        contents = (self.state if state is None else state).get(owner, {})
        if key in contents:
            return contents[key]
        return UNBOUND if owner.origin is None else self.inputs.entry(owner, key)

    def entries(self, owner: Object, state: State | None = None) -> dict[Hashable, Any]:
        """All that is bound, with the ranks of a dict's keys."""
        given = self.inputs.keys(owner) if owner.origin else []
        ranks = map(Rank, given) if is_dict(owner) else ()
        keys = [*given, *ranks, *(self.state if state is None else state).get(owner, ())]
        return {key: value for key in keys if (value := self.peek(owner, key, state)) is not UNBOUND}

    def contents(self, owner: Object) -> dict[Hashable, Any]:
        """The entries without ranks: in a dict's order, where that is known."""
        entries = self.entries(owner)
        ranks = {key.key: x.value if isinstance(x, Maybe) else x for key, x in entries.items() if isinstance(key, Rank)}
        keys = [key for key in entries if not isinstance(key, Rank)]
        if all(isinstance(rank, int) for rank in ranks.values()):
            keys.sort(key=lambda key: ranks.get(key, 0))
        return {key: entries[key] for key in keys}

    def before_change(self, owner: Object) -> None:
        if any(Key.KEPT in self.state.get(each, ()) for each in (owner, *self.kin(owner))):
            reason = f"this changes {kind_of(owner)} that code which is not compiled has kept"
            raise refusal(self.site, reason, "Give that code a copy.")

    def write(self, owner: Object, key: Hashable, value: AbstractValue) -> None:
        self.before_change(owner)
        if owner.origin is not None and "__globals__" in owner.origin.path:
            self.heap.opaque.add(owner.origin.path)  # the change must last, so the interpreter makes it
            raise heap_objects.Retrace
        if owner.origin is not None:
            self.inputs.note_write(owner, self.site)
        if isinstance(key, str) and not isinstance(owner, Frame):
            name_entry(owner, key, value, self.state)
        if (group := self.heap.group(owner)) is not None and not isinstance(key, Rank):
            return heap_objects.store(self, owner, group, key, value)
        related = self.kin(owner)
        places = owner.places.union(*(each.places for each in related))
        if any(self.state.get(each, {}).get(Key.FROZEN, UNBOUND) is not UNBOUND for each in (owner, *related)):
            cure = "Keep such values in arrays, or make the list's length a constant."
            raise Unsupported(
                f"this changes {kind_of(owner)} inside a list whose length is known only at run time", cure, places
            )
        self.state[owner] = {**self.state.get(owner, {}), key: value}
        for other in related:
            reason = f"{kind_of(owner)} was changed through a name that may or may not be this one"
            lost = Conflict(reason, "Change it through one name, or assign into its arrays.", places)
            self.state[other] = {**self.state.get(other, {}), key: lost}

    def kin(self, owner: Object) -> list[Object]:
        """The other objects that may be this one at run time."""
        if isinstance(owner, Frame) and not owner.copy:
            return []
        if not owner.copy and owner.tokens.isdisjoint(self.copied):
            return []
        others = (
            each for each in (*self.state, *self.inputs.objects) if each is not owner and each.tokens & owner.tokens
        )
        return [each for each in dict.fromkeys(others) if (each if each.serial > owner.serial else owner).copy]

    def set(self, key: Hashable, value: AbstractValue, frame: Frame | None = None) -> None:
        frame = frame or self.frame
        self.state[frame] = {**self.state[frame], key: value}

    def known(self, value: AbstractValue, error: type[Exception], message: str) -> Any:
        """An entry that is being read: raises where it is unbound."""
        if isinstance(value, Conflict):
            raise Unsupported(value.reason, value.cure, value.places)
        if isinstance(value, Cell):
            return self.known(heap_objects.load(self, value), error, message)
        if isinstance(value, Maybe) and self.b.holds(value.present):
            return self.known(value.value, error, message)
        if value is UNBOUND or value is UNUSED:
            self.fail(error, message)
        if isinstance(value, Maybe) and value.absent is UNBOUND:
            self.check(error, message, self.b.apply("not", value.present))
            return self.known(value.value, error, message)
        return value

    def definite(self, value: AbstractValue) -> Any:
        """A value that is being computed with: raises where it is None."""
        message = "None was used where a value is needed"
        if isinstance(value, Maybe):
            self.check(TypeError, message, self.b.apply("not", value.present))
            return self.known(value.value, TypeError, message)
        return self.fail(TypeError, message) if value is None else value

    # Numbers

    def scalar(self, value: AbstractValue, type: Type | None = None) -> Value:
        value = self.definite(value)
        if isinstance(value, Array) and value.ndim == 0:
            value = Number(self.b.load(value.ir, []), False)
        if not is_number(value):
            raise Unsupported(f"a number is needed here, not {kind_of(value)}")
        if isinstance(value, integers.Wide):
            return integers.converted(self, value, type or INT)
        if type is None:
            widening.observe_dtype(self, value)
        if isinstance(value, Number):
            return self.b.cast(value.ir, type or value.ir.type)
        if isinstance(value, int):
            return integers.as_constant(self, value, type or type_of(value))
        if type is not None and type.inexact and not isinstance(value, complex):
            return constant(value, type)
        return self.b.cast(constant(value, type_of(value)), type or type_of(value))

    def integer(self, value: AbstractValue) -> Value:
        value = self.definite(value)
        if isinstance(value, widening.Widened) and type_of(value).inexact:
            widening.observe(self, value)
        if not (is_number(value) or isinstance(value, Array) and value.ndim == 0) or type_of(value).inexact:
            what = "a float" if is_number(value) else kind_of(value)
            raise Unsupported(f"an integer is needed here, not {what}")
        return self.extents.resolve(self.scalar(integers.as_index(value), INT))

    def static(self, value: AbstractValue) -> Any:
        """A value that has to be known at compile time. An integer argument is fixed at what it is now."""
        if isinstance(value, tuple):
            return tuple(map(self.static, value))
        if isinstance(value, Object) and value.cls is list and isinstance(items := self.peek(value, Key.ITEMS), Items):
            return self.static(tuple(items))
        if isinstance(value, Given):
            return self.inputs.fixed_text(value)
        if isinstance(value, Number) and (fixed := self.extents.fix(self.scalar(value))) is not None:
            return fixed
        if isinstance(value, (Number, Array, Object, Maybe, Choice, Opaque, Text)):
            cure = "Make it a constant, or an argument of the differentiated function."
            raise Unsupported("this needs a value that is known before the code runs", cure)
        return int(value) if isinstance(value, (int, np.integer)) and is_integer(value) else value

    def shape(self, array: Array) -> list[Value]:
        return [self.extents.resolve(extent) for extent in array.ir.shape]

    def shape_tuple(self, array: Array) -> tuple[Any, ...]:
        return tuple(number(extent, True) for extent in self.shape(array))
