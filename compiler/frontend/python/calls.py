"""Calls: the user's and the library's functions are inlined, and constant calls of pure functions are made at once."""

import enum
import inspect
import math
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst
import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.arrays import arithmetic, float_errors
from adjoin.compiler.frontend.parsing import source
from adjoin.compiler.frontend.parsing.syntax import Syntax
from adjoin.compiler.frontend.parsing.syntax import statements as statements_of
from adjoin.compiler.frontend.python import (
    attributes,
    containers,
    cuda,
    expressions,
    generators,
    numba_calls,
    numba_typing,
    python_calls,
    recursion,
    statements,
)
from adjoin.compiler.frontend.state import structured, typed_inputs, unions, variable_names
from adjoin.compiler.frontend.state.control import branch, flag, for_options
from adjoin.compiler.frontend.state.natives import NESTINGS, Native
from adjoin.compiler.frontend.state.numba_frames import NumbaFrame, calling, in_numba, is_typed_by_numba
from adjoin.compiler.frontend.state.standins import is_converted, is_traced, needs_arrays
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    UNBOUND,
    AbstractValue,
    Array,
    Bound,
    Choice,
    Closure,
    Derivable,
    Frame,
    Items,
    Kernel,
    Key,
    Number,
    is_list,
    is_number,
    is_static,
    kind_of,
)
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import TRUE, Alloc, Map
from adjoin.compiler.library.base.registry import C_ORDERED, METHODS, Nesting, lookup
from adjoin.compiler.library.numba import conversions
from adjoin.compiler.library.numpy import ufuncs
from adjoin.compiler.signature import numba_functions
from adjoin.compiler.signature.request import Options
from adjoin.compiler.signature.user_rules import RULES
from adjoin.runtime.structures import is_trusted

LIBRARY = "adjoin.compiler.library."
PLAIN = int, float, complex, str, np.generic, np.dtype, np.ufunc, type
CONSTANT_CALLS = [
    np.dtype,
    np.finfo,
    np.iinfo,
    np.issubdtype,
    np.promote_types,
    np.can_cast,
    np.isdtype,
    numba.from_dtype,
]
CONSTANT_CALLS += [ord, chr, issubclass, frozenset, bin, hex, int, float, sorted, len, max, min]
CONSTANT_CALLS += [re.findall, re.split, re.sub, re.escape]  # so that what they find can be the keys of a dict


def call(t: Tracer, function: AbstractValue, /, *args: AbstractValue, **keywords: AbstractValue) -> Any:
    return invoke(t, function, args, keywords)


def invoke(
    t: Tracer, function: AbstractValue, args: Sequence[AbstractValue], keywords: dict[str, Any], unused: bool = False
) -> Any:
    """`unused` says that the result is dropped. If the interpreter makes the call, its type then does not matter."""
    function = t.cuda.twins.get(id(function)) or t.definite(function)
    if RULES and (with_rules := t.hooks.custom_rule(t, function)) is not None:
        return with_rules(args, keywords)
    return without_rules(t, function, args, keywords, unused)


def without_rules(
    t: Tracer, function: AbstractValue, args: Sequence[AbstractValue], keywords: dict[str, Any], unused: bool = False
) -> Any:
    if is_typed_by_numba(t) and (result := numba_calls.overloaded(t, function, args, keywords)) is not UNBOUND:
        return result
    return resolved(t, function, args, keywords, unused)


def resolved(t: Tracer, function: Any, args: Sequence[Any], keywords: dict[str, Any], unused: bool = False) -> Any:
    """A call of the function itself, not of a rule or an overload."""
    if isinstance(function, (Dispatcher, DUFunc)) and id(function) in t.inputs.origins:
        return numba_calls.call(t, function, args, keywords, unused)
    if isinstance(function, numba_functions.COMPILED) and id(function) in t.inputs.origins:
        return _native(t, METHODS[type(function), "__call__"], kind_of(function), (function, *args), keywords)
    if isinstance(function, numba.types.Type) and len(args) == 1 and is_number(args[0]):
        return numba_typing.as_type(t, args[0], function)
    if isinstance(function, Kernel):
        return cuda.call(t, function, args, keywords)
    if isinstance(function, Choice):
        return for_options(t, function, lambda option: call(t, option, *args, **keywords))
    if isinstance(function, Bound):
        return call(t, function.function, *function.args, *args, **(dict(function.keywords) | keywords))
    if isinstance(function, Derivable):
        with calling(t, numba=False):
            if function.function is None:
                return invoke(t, args[0], args[1:], keywords)
            return invoke(t, function.function, args, keywords)
    if unions.is_open(t, given := (tuple(args), tuple(keywords.values()))) and _is_typed(function):
        return unions.spread(
            t, given, lambda args, named: invoke(t, function, args, dict(zip(keywords, named)), unused)
        )
    if python_calls.is_for_the_interpreter(t, function, args, keywords):
        return python_calls.call(t, function, args, keywords, unused=unused)
    if _is_pure(function) and (constants := _constants(t, (tuple(args), tuple(keywords.values())))) is not None:
        if (result := _folded(t, function, constants[0], dict(zip(keywords, constants[1])))) is not UNBOUND:
            return t.new_list(result) if type(result) is list else result
    if (result := structured.call(t, function, args, keywords)) is not UNBOUND:
        return result
    if any(map(typed_inputs.is_packed, args)) and needs_arrays(function):
        typed_inputs.unpack(t)
    if is_converted(function, args):
        args = call(t, attributes.get(t, args[0], "__array__")), *args[1:]
    target = lookup(function) or function
    if isinstance(target, Nesting):
        target = NESTINGS[target]
    if isinstance(target, Native):
        return _native(t, target, kind_of(function), args, keywords)
    if isinstance(target, np.ufunc) and arithmetic.has_kernel(target):
        if len(args) == target.nin and not keywords:
            return arithmetic.apply_ufunc(t, target, args)
        if is_typed_by_numba(t) and args[target.nin :] and numba_typing.may_overlap(args[-1], args[:-1]):
            return call(t, conversions.in_order, target, args[-1], *args[:-1])
        return call(t, ufuncs.with_options, target, *args, **keywords)
    if isinstance(target, Closure):
        return _inline(
            t, target.syntax, t.known(target.frame, NameError, ""), dict(target.defaults).get, args, keywords
        )
    if isinstance(target, types.FunctionType) and str(target.__module__).startswith(LIBRARY):
        result = float_errors.after_call(t, function, args, _function(t, target, args, keywords))
        return _ordered(t, target, result, [*args, *keywords.values()])
    if isinstance(target, types.FunctionType) and id(target) in t.inputs.origins and not is_trusted(target):
        if target in t.inputs.jitted_methods:
            return numba_calls.enter(t, lambda: _function(t, target, args, keywords))
        return _function(t, target, args, keywords)
    if isinstance(target, type) and (is_traced(target) or issubclass(target, tuple) and hasattr(target, "_fields")):
        return attributes.construct(t, target, tuple(args), keywords)
    if attributes.has_user_class(target) and (method := attributes.of_class(t, target, "__call__")) is not UNBOUND:
        return call(t, method, *args, **keywords)
    return python_calls.call(t, function, args, keywords, unused=unused)


def is_derivable(value: Any) -> bool:
    return isinstance(value.function if isinstance(value, Bound) else value, Derivable)


def _unwrapped(value: Any) -> tuple[Any, Derivable]:
    marker, args = (value.function, value.args) if isinstance(value, Bound) else (value, ())
    if marker.function is not None:
        args = (marker.function, *args)
    function, *rest = args
    return Bound(function, tuple(rest)) if rest else function, marker


def derivable(t: Tracer, value: Any) -> tuple[Any, Options]:
    """The plain function and the options of what `differentiate` gave."""
    if not is_derivable(value := t.definite(value)):
        raise Unsupported("which function is differentiated here is known only at run time", "Call each in a branch.")
    function, marker = _unwrapped(value)
    if marker.origin is not None:
        t.inputs.capture(marker.options, marker.origin.global_("._meaning"), constant=True)
    return function, marker.options


def parameter_names(function: Any) -> list[str]:
    """Of the parameters that can be given by position, as far as they are known."""
    if is_derivable(function):
        return parameter_names(_unwrapped(function)[0])
    if isinstance(function, Bound):
        derived = isinstance(lookup(function.function) or function.function, Nesting)
        return (
            parameter_names(function.args[0]) if derived else parameter_names(function.function)[len(function.args) :]
        )
    if isinstance(function, (Dispatcher, CFunc)):
        return parameter_names(function.__wrapped__)
    if isinstance(function, Closure):
        params = function.syntax.node.params
        return [each.name.value for each in (*params.posonly_params, *params.params)]
    code = getattr(inspect.unwrap(function) if isinstance(function, types.FunctionType) else None, "__code__", None)
    return list(code.co_varnames[: code.co_argcount]) if code else []


def subscripter(container: Any) -> Any:
    """The library's `__getitem__` for objects such as `np.r_`, if it has one."""
    return METHODS.get((type(container), "__getitem__")) if is_static(container) else None


def _is_typed(function: Any) -> bool:
    """Whether it has to know its arguments' types, as the library does."""
    return (
        isinstance(function, (Native, Nesting, np.ufunc))
        or is_trusted(function)
        and is_static(function)
        or lookup(function) is not None
    )


def _is_pure(function: Any) -> bool:
    if isinstance(function, types.BuiltinFunctionType):
        owner = function.__self__
        if owner is math or isinstance(owner, (str, tuple, frozenset, np.dtype)):
            return True
    if isinstance(function, type) and issubclass(function, numba.types.Type):
        return True
    return isinstance(function, enum.EnumType) or any(function is each for each in CONSTANT_CALLS)


def _folded(t: Tracer, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """What a pure function gives for constants, or UNBOUND if they are outside its domain."""
    with t.folding():
        try:
            return function(*args, **keywords)
        except (ValueError, ArithmeticError) as error:
            if float_errors.is_watched(t):  # otherwise NaN or infinity, as the library's version gives
                t.intercept(type(error), error.args, {})
    return UNBOUND


def _constants(t: Tracer, value: Any) -> Any:
    """Python's own objects for values that are known in full, else None."""

    def real(value: Any) -> Any:
        if is_list(value) and isinstance(items := t.peek(value, Key.ITEMS), Items):
            return [real(item) for item in items]
        if isinstance(value, tuple):
            return tuple(map(real, value))
        if not is_static(value) or id(value) in t.inputs.origins and not isinstance(value, (type, numba.types.Type)):
            raise LookupError
        return value

    try:
        return real(value)
    except LookupError:
        return None


def _native(t: Tracer, target: Native, label: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    try:
        return target.run(t, *args, **keywords)
    except TypeError:
        try:
            inspect.signature(target.run).bind(t, *args, **keywords)
        except TypeError as error:
            raise Unsupported(f"{label} is not supported with these arguments: {error}") from None
        raise


def _ordered(t: Tracer, function: Any, result: Any, args: Sequence[Any]) -> Any:
    """NumPy's results mostly take their layout from the arguments, in ways that the library does not follow."""
    if t.frame.library or function in C_ORDERED:
        return result
    if type(result) is tuple:
        return tuple(_ordered(t, function, each, args) for each in result)
    if not isinstance(result, Array) or result.ndim < 2 or result.order != "C":
        return result
    given = [x for arg in args for x in (arg if isinstance(arg, tuple) else _items(t, arg)) if isinstance(x, Array)]
    fresh = isinstance(origin(result.ir).op, (Alloc, Map)) and all(origin(x.ir) is not origin(result.ir) for x in given)
    return Array(result.ir, "?") if fresh and any(x.ndim > 1 and x.order not in "Cc" for x in given) else result


def _items(t: Tracer, value: Any) -> Sequence[Any]:
    return items if is_list(value) and isinstance(items := t.peek(value, Key.ITEMS), Items) else [value]


def defaults_of(t: Tracer, function: types.FunctionType) -> Callable[[str, Any], Any]:
    code = function.__code__

    def default(name: str, missing: Any) -> Any:
        defaults, names = function.__defaults__ or (), code.co_varnames[: code.co_argcount]
        if name in (function.__kwdefaults__ or {}):
            return t.inputs.member(
                function, f".__kwdefaults__[{name!r}]", name, (function.__kwdefaults__ or {})[name], True
            )
        position = names.index(name) - len(names) + len(defaults) if name in names else -1
        return (
            missing
            if position < 0
            else t.inputs.member(function, f".__defaults__[{position - len(defaults)}]", name, defaults[position], True)
        )

    return default


def _function(t: Tracer, function: types.FunctionType, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    outermost = Frame(Frame, 0, frozenset(), actual=function, library=str(function.__module__).startswith(LIBRARY))
    is_numbas = not outermost.library and (in_numba(t) or numba_functions.is_overloaded(function))
    return _inline(t, source.syntax_of(function, is_numbas), outermost, defaults_of(t, function), args, keywords)


def match(
    label: str, names: Sequence[str], args: Sequence[Any], keywords: dict[str, Any], default: Callable[[str, Any], Any]
) -> dict[str, Any]:
    """Each named parameter's value."""
    given = dict(zip(names, args))
    if len(args) > len(names):
        raise Unsupported(f"{label} is called with too many arguments, or with some that are not supported")
    for key in keywords:
        if key in given or key not in names:
            raise Unsupported(
                f"{label} is given {key!r} twice"
                if key in given
                else f"the keyword {key!r} of {label} is not supported"
            )
    given |= keywords
    found = {name: given[name] if name in given else default(name, UNBOUND) for name in names}
    if missing := [name for name, value in found.items() if value is UNBOUND]:
        raise Unsupported(f"{label} is called without {missing[0]!r}")
    return found


def _bind(
    t: Tracer, syntax: Syntax, default: Callable[[str, Any], Any], args: Sequence[Any], keywords: dict[str, Any]
) -> dict[str, Any]:
    params, rest = syntax.node.params, dict[str, Any]()
    only, either, named = (
        [expressions.identifier(t, p.name) for p in group]
        for group in (params.posonly_params, params.params, params.kwonly_params)
    )
    count = len(only + either)
    if isinstance(params.star_arg, cst.Param):
        args, rest[params.star_arg.name.value] = args[:count], tuple(args[count:])
    if params.star_kwarg is not None:
        others = {k: v for k, v in keywords.items() if k not in either + named}
        rest[params.star_kwarg.name.value] = containers.make_dict(t, others)
        keywords = {k: v for k, v in keywords.items() if k in either + named}
    label = syntax.name.strip("_") if t.frame.library else syntax.name
    names = only + either
    if len(args) <= count:  # otherwise the surplus would be taken for the keyword-only parameters
        names += named
    return match(label, names, args, keywords, default) | rest


def _inline(
    t: Tracer,
    syntax: Syntax,
    around: Frame,
    default: Callable[[str, Any], Any],
    args: Sequence[Any],
    keywords: dict[str, Any],
) -> Any:
    if isinstance(syntax.node, cst.FunctionDef) and syntax.node.asynchronous:
        raise Unsupported(f"{syntax.name} is a coroutine, which is not supported")
    with t.within(Frame(Frame, 0, frozenset(), syntax=syntax, library=around.library)):
        variables = _bind(t, syntax, default, args, keywords)
    if syntax.is_generator:
        return generators.make(t, _new_frame(t, syntax, around), variables)
    return enter(t, syntax, around, variables)


def _new_frame(t: Tracer, syntax: Syntax, around: Frame) -> Frame:
    like = NumbaFrame(**vars(around)) if in_numba(t) else around
    return t.new_frame(like, cls=Frame, syntax=syntax, parent=around if around.serial else None)


def enter(t: Tracer, syntax: Syntax, around: Frame, variables: dict[Any, Any]) -> Any:
    def run(variables: dict[str, Any]) -> Any:
        t.b.spend()
        frame = _new_frame(t, syntax, around)
        site = t.site
        t.state[frame] = dict([*t.state[frame].items(), *variables.items()])
        with t.in_call(frame):
            result = _body(t, syntax, variables)
        if around.library and not around.serial and _is_plain((result, *variables.values())):
            t.forget_since(frame)
        elif not syntax.has_closures:
            del t.state[frame]
        t.move_to(site)
        return result

    if around.library:
        return run(variables)
    return recursion.activate(
        t, syntax, around, variables, lambda given: t.hooks.around_call(t, syntax, around, given, run)
    )


def _is_plain(value: Any) -> bool:
    """Whether no object of the trace can be reached through it."""
    if isinstance(value, (Array, Number)):
        return True
    return all(map(_is_plain, value)) if type(value) is tuple else value is None or isinstance(value, PLAIN)


def _body(t: Tracer, syntax: Syntax, variables: dict[str, Any]) -> Any:
    t.at(syntax.node)
    for name, value in () if t.frame.library else variables.items():
        variable_names.name_argument(value, syntax.name, name, t.state)
        if syntax in t.numba.locals:
            t.set(name, numba_typing.as_declared(t, name, value))
    if isinstance(syntax.node, cst.Lambda):
        return expressions.evaluate(t, syntax.node.body)
    statements.run(t, statements_of(syntax.node.body))
    result, done = t.state[t.frame][Key.RESULT], flag(t, Key.DONE, t.frame)
    return t.known(result if done is TRUE else branch(t, done, lambda: result, lambda: None), TypeError, "")
