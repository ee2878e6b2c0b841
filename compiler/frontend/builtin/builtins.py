"""The builtins and standard functions that need to see abstract values. The others are in `library.python.builtins`."""

import collections
import dataclasses
import functools
import itertools
import numbers
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import numba.typed
import numpy as np

from adjoin.compiler.base.code import call_code, template
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.arrays import arithmetic
from adjoin.compiler.frontend.python import (
    attributes,
    calls,
    containers,
    identity,
    iteration,
    operators,
    python_calls,
    result_types,
    sets,
    text,
)
from adjoin.compiler.frontend.state import array_classes, control, typed_items, widening
from adjoin.compiler.frontend.state.natives import Native, native, native_method
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.standins import is_model
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    Array,
    Bound,
    Choice,
    Closure,
    Derivable,
    Given,
    Maybe,
    Number,
    Object,
    Opaque,
    Raised,
    Range,
    Text,
    is_list,
    is_number,
    kind_of,
    number,
)
from adjoin.compiler.ir.nodes import TRUE, Scalar
from adjoin.compiler.library.python import iterators
from adjoin.runtime.structures import is_trusted

T = TypeVar("T")
ITERATORS: dict[str, type] = {
    "function": types.GeneratorType,
    "generator": types.GeneratorType,
    "zip": zip,
    "enumerate": enumerate,
    "reversed": reversed,
    "product": itertools.product,
}


@native(range)
def _range(t: Tracer, first: Any, stop: Any = None, step: Any = 1) -> Any:
    bounds = [number(t.integer(each), True) for each in ((0, first, step) if stop is None else (first, stop, step))]
    return Range(*bounds)


@native(numba.prange)
def _prange(t: Tracer, *bounds: Any) -> Any:
    """On a CPU it is a promise only where Numba takes it for one: elsewhere it runs as `range` does."""
    return dataclasses.replace(
        _range(t, *bounds), promised=t.settings.stages.device or t.frame.actual in t.inputs.parallel
    )


@native(slice)
def _slice(t: Tracer, *bounds: Any) -> slice:
    return slice(*bounds)


@native(len)
def _len(t: Tracer, value: Any) -> Any:
    value = t.definite(value)
    if attributes.has_user_class(value) and (method := attributes.of_class(t, value, "__len__")) is not UNBOUND:
        return calls.call(t, method)
    if isinstance(value, Object) and value.cls is iteration.Lazy:
        raise Unsupported("an iterator has no length")
    steps = iteration.walk(t, value)
    return number(
        steps.stop if isinstance(value, Array) or is_list(value) else t.b.count(steps.start, steps.stop), True
    )


def _flows(t: Tracer, source: Any) -> bool:
    """A file or an iterator of the interpreter's must keep the items that a loop does not get to."""
    return isinstance(source, Opaque) or iteration.is_stream(t, source)


@native(enumerate)
def _enumerate(t: Tracer, iterable: Any, start: Any = 0) -> Any:
    if _flows(t, source := iteration.source(t, iterable)):
        return calls.call(t, iterators.enumerate_stream, source, number(t.integer(start), True))
    return iteration.lazy(t, "enumerate", source, start)


@native(zip)
def _zip(t: Tracer, *iterables: Any, strict: bool = False) -> Any:
    sources = [iteration.source(t, each) for each in iterables]
    if not (streams := [k for k, each in enumerate(sources) if _flows(t, each)]):
        return iteration.lazy(t, "zip", t.static(strict), *sources)
    stepped = tuple(iteration.iterator_of(t, each) for each in sources)
    if t.static(strict):
        return calls.call(t, iterators.zip_strictly, sources[0], stepped[1:])
    first = next((k for k in streams if not _is_counter(t, sources[k])), streams[0])
    return calls.call(t, iterators.zip_stream, stepped[:first], sources[first], stepped[first + 1 :])


def _is_counter(t: Tracer, stream: Any) -> bool:
    """These are easy to step, which not every generator is."""
    frame = t.peek(stream, "args")[0] if iteration.kind_of_iterator(t, stream) == "function" else None
    return getattr(frame, "actual", None) in (iterators.count, iterators.repeat, iterators.cycle)


@native(iter)
def _iter(t: Tracer, iterable: Any) -> Any:
    return iteration.iterator_of(t, iterable)


@native(iterators.is_stream)
def _is_stream(t: Tracer, iterable: Any) -> bool:
    return attributes.has_user_class(iterable) or _flows(t, iterable)


@native(reversed)
def _reversed(t: Tracer, sequence: Any) -> Any:
    if (method := operators.special(t, sequence, "reversed")) is not UNBOUND:
        return calls.call(t, method)
    if is_list(sequence):  # it starts from what is the last item now
        return iteration.lazy(t, "reversed", sequence, number(containers.length(t, sequence), True))
    if identity.is_instance(sequence):
        raise Unsupported(f"{kind_of(sequence)} has no __reversed__")
    return iteration.lazy(t, "reversed", sequence)


@native(itertools.product)
def _product(t: Tracer, *iterables: Any, repeat: Any = 1) -> Object:
    def taken(source: Any) -> Any:
        """Python reads each argument at once, and does not see later changes. The rows of an array are views."""
        if isinstance(source, Array):
            return calls.call(t, np.copy, source) if source.ndim == 1 else source
        return iteration.to_list(t, source) if isinstance(source, Object) else source

    return iteration.lazy(t, "product", *[taken(iteration.source(t, each)) for each in iterables] * t.static(repeat))


def _class_of(t: Tracer, value: Any) -> type:
    if isinstance(value, Opaque):
        raise Unsupported("the type of this is known only at run time")
    if isinstance(value, Choice):
        if len(classes := set[type](map(attributes.class_of, value.options))) > 1:
            raise Unsupported("the type of this is known only at run time")
        return classes.pop()
    if is_model(value) and not t.frame.library:
        return t.static(calls.call(t, attributes.get(t, value, "_real_class")))  # type: ignore[no-any-return]
    if isinstance(value, Number):
        widening.observe(t, value)
        t.inputs.interface.sees_types = True
        zero = value.ir.type.dtype.type(0)
        return type(zero.item() if value.weak else zero)
    if isinstance(value, Raised):
        return value.cls  # type: ignore[no-any-return]
    if containers.is_deque(t, value) and not t.frame.library:
        return collections.deque
    if typed_items.item_type(t, value) is not None and not t.frame.library and not in_numba(t):
        return numba.typed.List if is_list(value) else numba.typed.Dict  # type: ignore[no-any-return]
    if kind := iteration.kind_of_iterator(t, value):
        return ITERATORS.get(kind, type(iter(())))
    if attributes.class_of(value) is containers.DictView:
        part = t.known(t.peek(value, "part"), TypeError, "")
        return type({}.keys() if part == 0 else {}.values() if part == 1 else {}.items())
    if isinstance(value, Bound) and identity.is_method(value):
        return types.MethodType
    kinds = {Array: np.ndarray, Range: range, Text: str, Closure: types.FunctionType, Bound: functools.partial}
    kinds |= {Derivable: types.FunctionType, Given: str}
    return kinds.get(type(value)) or attributes.class_of(value)


def _subclasses(t: Tracer, value: Number) -> list[tuple[str, type]]:
    """The inputs of the user's own classes that this number may be. A sum or a product is none of them."""
    leaves, op = t.inputs.leaves, value.ir.op
    if isinstance(op, Scalar) and op.name in ("add", "sub", "mul", "div"):
        return []
    inputs = [leaves[value.ir]] if value.ir in leaves else [x for x in leaves.values() if not x.opaque]
    classes = ((x, set(map(type, x.example if type(x.example) is list else [x.example]))) for x in inputs)
    return [
        (leaf.origin.name, cls)
        for leaf, found in classes
        for cls in found
        if not is_trusted(cls) and leaf.type.dtype == value.ir.type.dtype
    ]


def _agreed(t: Tracer, value: Any, ask: Callable[[type], T]) -> T:
    """What `ask` says of the value's class. A traced set or iterator may stand for one of several."""
    if isinstance(value, Array):
        return array_classes.agreed(t, ask, array_classes.of_array(t, value))
    answer = ask(_class_of(t, value))
    if array_classes.may_be_array(t, value):
        array_classes.agreed(t, ask, {_class_of(t, value), array_classes.cupy_class()})
    if isinstance(value, Number) and not t.frame.library:
        for name, cls in _subclasses(t, value):
            if ask(cls) != answer:
                reason = f"{name} is a {cls.__name__}, and compiled code has only its number"
                raise refusal(t.site, reason, "Test its class outside the function.")
    if isinstance(value, frozenset) and ask(set) != answer:
        sets.need_real(t)
    kind = iteration.kind_of_iterator(t, value)
    if kind in ("function", "generator") and not t.frame.library:
        frame = t.known(t.peek(value, "args"), TypeError, "")[0 if kind == "function" else 1]
        if frame.library:  # it stands for one of Python's own iterators
            if ask(map) != ask(itertools.chain):
                raise Unsupported("the class of this iterator is not known")
            return ask(map)
    return answer


@native(type)
def _type(t: Tracer, value: Any) -> type:
    if isinstance(value, Maybe):
        raise Unsupported("the type of this is known only at run time")
    return _agreed(t, value, lambda cls: cls)


@native(isinstance)
def _isinstance(t: Tracer, value: Any, classes: Any) -> Any:
    if isinstance(value, Choice):
        return control.for_options(t, value, lambda option: _isinstance(t, option, classes))
    if isinstance(value, Opaque) and not t.frame.library:
        return python_calls.apply(t, isinstance, value, classes, guess=python_calls.FLAG)
    if isinstance(value, Maybe):
        return control.branch(
            t, value.present, lambda: _isinstance(t, value.value, classes), lambda: isinstance(None, classes)
        )
    if t.frame.library:
        value = widening.plain(value)
    elif isinstance(value, widening.Widened):
        return widening.agreed(t, lambda number: isinstance(number, classes), value)
    for cls in classes if isinstance(classes, tuple) else get_args(classes) or [classes]:
        attributes.refuse_metaclass(cls, "__instancecheck__")

    def is_subclass(cls: type) -> bool:
        with t.folding():
            return issubclass(cls, classes)

    # The library asks only what kind of thing it was given, which no argument's exact type changes.
    saw = t.inputs.interface.sees_types
    result = _agreed(t, value, is_subclass)
    t.inputs.interface.sees_types &= saw or not t.frame.library
    return result


@native(np.isscalar)
def _isscalar(t: Tracer, value: Any) -> Any:
    return _isinstance(t, value, (numbers.Number, np.generic, str))


@native(callable)
def _callable(t: Tracer, value: Any) -> bool:
    return any("__call__" in vars(base) for base in _class_of(t, value).__mro__)


@native(getattr)
def _getattr(t: Tracer, value: Any, name: Any, default: Any = UNBOUND) -> Any:
    present = TRUE if default is UNBOUND else operators.truth(t, _hasattr(t, value, name))
    return control.branch(t, present, lambda: attributes.get(t, value, _attribute_name(t, name)), lambda: default)


def _attribute_name(t: Tracer, value: Any) -> str:
    name = text.constant(t, value)
    if not isinstance(name, str):
        raise Unsupported(f"an attribute's name must be a string, not {kind_of(name)}")
    return name


@native(hasattr)
def _hasattr(t: Tracer, value: Any, name: Any) -> Any:
    name = _attribute_name(t, name)
    if isinstance(value, Opaque):
        return python_calls.apply(t, hasattr, value, name, guess=python_calls.FLAG)
    if isinstance(value, Choice):
        return control.for_options(t, value, lambda option: _hasattr(t, option, name))
    if isinstance(value, Maybe):
        return identity.for_cases(t, lambda case, _: _hasattr(t, case, name), value, None)
    if isinstance(value, Closure) and name in dict(value.attributes):
        return True
    plain = (
        isinstance(value, (Object, tuple))
        and not attributes.has_user_class(value)
        and _class_of(t, value) is not types.SimpleNamespace
    )
    if plain or value is None or is_number(value) or isinstance(value, (Array, Range, Text, Closure, Bound)):
        return _agreed(t, value, lambda cls: hasattr(cls, name))
    if isinstance(value, (Object, tuple)) and (hasattr(object, name) or name == "__dict__"):
        return hasattr(object, name) or _class_of(t, value).__dictoffset__ != 0
    if isinstance(value, Object) and isinstance(field := t.peek(value, name), Maybe) and field.absent is UNBOUND:
        found = hasattr(value.cls, name) or number(field.present, True)
    else:
        found = attributes.find(t, value, name) is not UNBOUND
    if found is not True:
        attributes.refuse_hooks(t, value, "__getattr__", cure="Read the attribute without asking whether it is there.")
    return found


@native(setattr)
def _setattr(t: Tracer, owner: Any, name: Any, value: Any) -> None:
    attributes.put(t, owner, text.constant(t, name), value)


@native(object.__setattr__)
def _force_attribute(t: Tracer, owner: Object, name: Any, value: Any) -> None:
    attributes.store(t, owner, text.constant(t, name), value)


@native(globals)
def _globals(t: Tracer) -> Any:
    why = "the globals are reached by their names"
    return result_types.interpret(t, "globals", template("{}.__globals__"), [t.frame.actual], why, python_calls.OBJECT)


@native(divmod)
def _divmod(t: Tracer, left: Any, right: Any, /) -> Any:
    return operators.binary(t, "divmod", left, right)


@native(bool)
def _bool(t: Tracer, value: Any = False) -> Any:
    return number(operators.truth(t, value), True)


for _name in (*arithmetic.OPERATORS, "matmul"):
    _run = operators.unary if _name in ("neg", "pos", "invert", "abs") else operators.binary
    _function = getattr(operator, f"__{_name}__")
    _targets = [_function, abs] if _name == "abs" else [_function]
    native(*_targets)(lambda t, *args, run=_run, name=_name: run(t, name, *args))
native(operator.getitem)(operators.get_item)
native(operator.setitem)(operators.set_item)


@native(functools.partial)
def _partial(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Bound:
    return Bound(function, args, tuple(keywords.items()))


@native(functools.wraps)
def _wraps(t: Tracer, wrapped: Any) -> Native:
    return Native(lambda t, wrapper: wrapper)


@native(types.SimpleNamespace)
def _namespace(t: Tracer, **fields: Any) -> Object:
    return t.new(types.SimpleNamespace, fields)


@native(dataclasses.replace)
def _replace(t: Tracer, instance: Object, /, **changes: Any) -> Any:
    kept = {each.name: attributes.get(t, instance, each.name) for each in dataclasses.fields(instance.cls) if each.init}
    return attributes.construct(t, instance.cls, (), kept | changes)


@native(dataclasses.fields)
def _fields(t: Tracer, instance: Any) -> tuple[Any, ...]:
    return dataclasses.fields(instance.cls if isinstance(instance, Object) else instance)


@native_method(tuple, "_replace")
def _replace_fields(t: Tracer, record: Any, /, **changes: Any) -> Any:
    return attributes.construct(t, type(record), (), dict(zip(record._fields, record)) | changes)


@native_method(tuple, "_asdict")
def _as_dict(t: Tracer, record: Any) -> Object:
    return t.new(dict, dict(zip(record._fields, record)))


@native(print)
def _print(t: Tracer, *values: Any, **options: Any) -> None:
    if options.get("file") is not None or t.redirected:
        raise Unsupported("printing to a file is not compiled")
    text.host_call(t, "print", call_code(values, options, "print"), [*values, *options.values()])


@native(warnings.warn)
def _warn(t: Tracer, message: Any, category: Any = UserWarning, stacklevel: int = 1) -> None:
    if t.heap.reads_logs:
        raise Unsupported("a warning that is recorded is not compiled")
    text.host_call(t, "warn", template("__import__('warnings').warn({}, {})"), [message, category])


for _builtin in (str, repr, format):
    native(_builtin)(lambda t, *values, name=_builtin.__name__: text.make(t, call_code(values, callee=name), values))


@native_method(str, "format")
def _format(t: Tracer, pattern: str, /, *values: Any, **named: Any) -> Any:
    return text.make(t, call_code(values, named, template("{}.format")), [pattern, *values, *named.values()])
