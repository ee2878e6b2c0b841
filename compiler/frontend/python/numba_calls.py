"""Calls of functions that Numba compiles: their declared signatures, their results, and the overloads that they see."""

import contextlib
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.ufunc_base import UfuncBase

from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.arrays import arithmetic
from adjoin.compiler.frontend.parsing import source
from adjoin.compiler.frontend.python import calls, expressions, numba_typing, python_calls
from adjoin.compiler.frontend.state import array_classes
from adjoin.compiler.frontend.state.natives import Native, native
from adjoin.compiler.frontend.state.numba_frames import calling, in_numba, is_typed_by_numba
from adjoin.compiler.frontend.state.structured import is_structured
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.typed_items import BOXED
from adjoin.compiler.frontend.state.values import UNBOUND, Array, Bound, Closure, Derivable, is_number, is_weak, kind_of
from adjoin.compiler.ir.nodes import ZERO
from adjoin.compiler.ir.types import INT
from adjoin.compiler.library.numba.records import Record, Records, copied
from adjoin.compiler.signature import numba_functions
from adjoin.compiler.signature.interface import Guard, Origin
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import is_trusted


def enter(t: Tracer, work: Callable[[], Any]) -> Any:
    """Makes a call as Numba would. Python gets its own numbers from it."""
    with calling(t, numba=True):
        result = work()
    # On a device, Python's own number as the last result would make the host wait.
    return result if in_numba(t) or t.settings.stages.device and t.frame.library else _boxed(t, result)


def _boxed(t: Tracer, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_boxed(t, item) for item in value])
    if is_structured(value) and value.cls is Record:
        return calls.call(t, copied, value)
    if not is_number(value):
        return value
    if numba_typing.dtype_of(value) == np.uint64:
        reason = "this gives Python an unsigned integer of 2**63 or more, and compiled code has only 64 bits for it"
        t.site = t.site or t.inputs.interface.return_site
        t.check(AdjoinError, reason, t.b.apply("lt", t.scalar(value, INT), ZERO))
    return numba_typing.converted(t, value, np.dtype(BOXED[numba_typing.dtype_of(value).kind]))


def call(t: Tracer, function: Dispatcher | DUFunc, args: Sequence[Any], keywords: dict[str, Any], unused: bool) -> Any:
    if isinstance(function, DUFunc):
        return _vectorized(t, function, args, keywords, unused)
    options, plain = function.targetoptions, python_function(t, function)
    if options.get("forceobj"):
        return calls.call(t, plain, *args, **keywords)
    args = [array_classes.as_number(t, each) for each in args]
    keywords = {name: array_classes.as_number(t, each) for name, each in keywords.items()}
    if options.get("parallel"):
        t.inputs.parallel.add(function.py_func)
    if options.get("error_model") == "numpy":
        t.inputs.never_raising.add(function.py_func)
    # The interpreter can hand only some values to machine code, and runs the Python function for the others.
    key = (t.site, function.py_func)
    failure = t.settings.fallbacks.get(key)
    if failure:
        runs = function if all(map(numba_typing.is_numeric, (*args, *keywords.values()))) else plain
        return python_calls.call(t, runs, args, keywords, failure, unused=unused and runs is function)
    signatures = [] if function._can_compile else function.nopython_signatures
    return python_calls.with_fallback(
        t, key, lambda: declared(t, plain, signatures, function.locals, *args, **keywords)
    )


def python_function(t: Tracer, compiled: Any) -> Any:
    """The function that one of Numba's decorators was given."""
    steps, function = numba_functions.python_function(compiled)
    if not getattr(compiled, "targetoptions", {}).get("forceobj"):
        t.inputs.dispatchers[function] = compiled
    if isinstance(compiled, UfuncBase):
        t.inputs.never_raising.add(function)
    return t.inputs.capture(function, t.inputs.origins[id(compiled)].global_(steps, function.__name__))


@native(numba.njit, numba.jit)
def _jit(t: Tracer, function: Any = None, **options: Any) -> Any:
    """A function that is compiled inside differentiated code."""
    named = expressions.mapping(t, options.get("locals", ()))
    variables = tuple((name, t.static(kind)) for name, kind in named.items())
    if isinstance(function, (Closure, Bound, Derivable, types.FunctionType)):
        return function if options.get("forceobj") else Bound(Native(declared), (function, (), variables))
    given = () if function is None else t.static(function)
    signatures = [_parsed(each) for each in (given if isinstance(given, tuple) else [given])]
    return Native(lambda t, plain: Bound(Native(declared), (plain, tuple(signatures), variables)))


def _parsed(signature: Any) -> Any:
    args, result = numba.core.sigutils.normalize_signature(signature)
    return numba.core.typing.signature(result, *args)


def declared(
    t: Tracer, function: Any, signatures: Sequence[Any], variables: Any, /, *args: Any, **keywords: Any
) -> Any:
    """A call of a function that was compiled for these signatures, if any, with `variables` as its `locals=`."""
    is_plain = isinstance(function, (Closure, types.FunctionType))
    if variables and not is_plain:
        raise Unsupported(f"locals= is not supported for {kind_of(function)}", "Apply it to a plain function.")
    if not is_plain or not variables and not t.numba.locals:
        return _with_signatures(t, function, signatures, *args, **keywords)
    # The text that is written for a function without source has other names for its variables.
    syntax = function.syntax if isinstance(function, Closure) else source.syntax_of(function, is_numbas=not variables)
    if variables and syntax.is_generator:
        raise Unsupported("locals= is not supported for a generator", "Convert the variables where they are assigned.")
    with t.declaring(syntax, dict(variables)):
        return _with_signatures(t, function, signatures, *args, **keywords)


def _with_signatures(t: Tracer, function: Any, signatures: Sequence[Any], /, *args: Any, **keywords: Any) -> Any:
    if not signatures:
        return enter(t, lambda: calls.call(t, function, *args, **keywords))
    given = _in_order(t, function, args, keywords)
    chosen = _chosen(t, function, signatures, given)
    given = [numba_typing.as_type(t, *pair) for pair in zip(given, chosen.args)]
    return enter(t, lambda: numba_typing.as_type(t, calls.call(t, function, *given), chosen.return_type))


def _in_order(t: Tracer, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    names = calls.parameter_names(function)
    if not keywords and len(args) >= len(names):
        return list(args)
    default = dict(function.defaults).get if isinstance(function, Closure) else calls.defaults_of(t, function)
    return list(calls.match(kind_of(function), names, args, keywords, default).values())


def _chosen(t: Tracer, function: Any, signatures: Sequence[Any], args: Sequence[Any]) -> Any:
    """Arrays are never converted, so they only rule signatures out. Among the others, Numba rates the numbers."""
    fitting = [each for each in signatures if len(each.args) == len(args) and all(map(_fits, args, each.args))]
    if len(signatures) == 1 or len(fitting) == 1:
        return (fitting or signatures)[0]
    kinds = {k: numba_typing.numba_type(t, x) for k, x in enumerate(args) if is_number(x) or isinstance(x, tuple)}
    rated = {k: kind for k, kind in kinds.items() if kind is not None}
    cases = [numba.types.none(*(each.args[k] for k in rated)) for each in fitting]
    best = numba_typing.context().resolve_overload(kind_of(function), cases, list(rated.values()), {})
    if best is None:
        raise Unsupported(f"no signature of {kind_of(function)} fits these arguments", "Convert them, or declare one.")
    return fitting[cases.index(best)]


def _fits(value: Any, kind: Any) -> bool:
    kind = kind.type if isinstance(kind, numba.types.Optional) else kind
    if isinstance(value, Array) and isinstance(kind, numba.types.Array):
        return bool(kind.ndim == value.ndim and kind.dtype == numba.from_dtype(value.dtype))
    if is_structured(value):
        return isinstance(kind, numba.types.Array if value.cls is Records else numba.types.Record)
    return not isinstance(value, Array) and not isinstance(kind, numba.types.Array)


def _vectorized(t: Tracer, function: DUFunc, args: Sequence[Any], keywords: dict[str, Any], unused: bool) -> Any:
    if keywords or len(args) != function.nin:
        raise Unsupported(f"{function.__name__} is supported with its inputs only", "Assign its result instead.")
    if python_calls.is_involved(t, *args):
        return python_calls.call(t, function, args, keywords, unused=unused)
    plain = python_function(t, function)
    operands = [arithmetic.operand(t, each) for each in args]
    loop = declared_loop(t, function, operands, [None]) if function._frozen else None

    def element(*numbers: Any) -> Any:
        given = [numba_typing.converted(t, *pair) for pair in zip(numbers, loop)] if loop else numbers
        with calling(t, numba=True):
            return calls.call(t, plain, *given)

    return arithmetic.elementwise(t, element, operands, loop[-1] if loop else None)


def declared_loop(t: Tracer, function: Any, operands: Sequence[Any], outputs: Sequence[Any]) -> list[np.dtype[Any]]:
    """The dtypes of a ufunc's inputs and outputs. Outside Numba's code it is NumPy that chooses."""
    dtypes = [numba_typing.dtype_of(x) for x in operands]
    if in_numba(t):
        loop = numba_typing.loop_of(function, dtypes)
    else:
        kinds = {"i": int, "f": float, "c": complex}
        given = [kinds.get(dtype.kind, dtype) if is_weak(x) else dtype for x, dtype in zip(operands, dtypes)]
        try:
            loop = list(function.ufunc.resolve_dtypes((*given, *(x and x.dtype for x in outputs))))
        except TypeError:
            loop = None
    if loop is None:
        raise Unsupported(f"no signature of {function.__name__} fits these arguments", "Convert them, or declare one.")
    return loop


# Overloads


def overloaded(t: Tracer, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The result of the user's `@overload` of a function, or UNBOUND if none applies."""
    return _first_of(t, function, numba_functions.overloads_of(function), args, keywords)


def operated(t: Tracer, name: str, *operands: Any) -> Any:
    """The same for an operator, by its name in the module `operator`. Numba's own meaning may come first."""
    function = getattr(operator, f"__{name}__", None)
    if not is_typed_by_numba(t) or not numba_functions.is_overloaded(function):
        return UNBOUND
    kinds, context = tuple(numba_typing.numba_type(t, x) for x in operands), numba_typing.context()
    for template in () if None in kinds else context.resolve_value_type(function).templates:
        if found := numba_functions.users_overload(template):
            if (result := _first_of(t, function, [found], operands, {})) is not UNBOUND:
                return result
        else:
            with contextlib.suppress(NumbaError):
                if template(context).apply(kinds, {}) is not None:
                    break
    return UNBOUND


def _first_of(
    t: Tracer, function: Any, overloads: Sequence[tuple[str, int]], args: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    for name, position in overloads:
        if (found := _implementation(t, function, name, position, args, keywords)) is None:
            continue
        signatures, chosen = found
        body = Native(lambda t, *args, **keywords: calls.resolved(t, chosen, args, keywords))
        try:
            return _with_signatures(t, body, signatures, *args, **keywords)
        except Unsupported as error:
            # Calls inside it may yet be left to the interpreter. For this one, that would run the Python function.
            if error.places or not set(error.calls) <= set(t.settings.fallbacks):
                raise
            raise refusal(error.site or t.site, error.reason, error.cure) from None
    return UNBOUND


def _implementation(
    t: Tracer, function: Any, name: str, position: int, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[Any], Any] | None:
    """The signatures and the function that an overload chooses. That may be any Python, so it is run, not traced."""
    if (origin := t.inputs.origins.get(id(function))) is not None:
        target = f"__overload__({name!r}, {position})[0]"
        t.inputs.interface.guards.append(Guard(Origin(f"({target} is {origin.path})", "", True), True))
    prefers_literals = numba_functions.prefers_literals(name, position)
    for literally in (prefers_literals, not prefers_literals):
        kinds = [_argument_type(t, x, literally) for x in (*args, *keywords.values())]
        if None in kinds and is_trusted(function):  # packages overload such as `len` for types of their own
            return None
        if None in kinds:
            raise refusal(t.site, f"the overload of {kind_of(function)} is given a value whose Numba type is not known")
        asked = numba_functions.question(tuple(kinds[: len(args)]), dict(zip(keywords, kinds[len(args) :])))
        try:
            found = numba_functions.implementation(name, position, asked)
        except Exception as error:
            raise refusal(t.site, f"the overload of {kind_of(function)} raises {error!r}") from error
        path = f"__implementation__({name!r}, {position}, {asked!r})"
        if found is None:
            t.inputs.require(f"{path} is None")
            continue
        if not isinstance(found[1], types.FunctionType):
            raise refusal(t.site, f"the overload of {kind_of(function)} chooses {kind_of(found[1])}, not a function")
        t.inputs.require(f"{path}[0].__repr__() == {repr(found[0])!r}")
        chosen = t.inputs.capture(found[1], Origin(f"{path}[1]", "overload", True))
        return [] if found[0] is None else [found[0]], chosen
    return None


def _argument_type(t: Tracer, value: Any, literally: bool) -> Any:
    if literally and type(value) in (bool, int, str):
        return numba.types.literal(value)
    return numba_typing.numba_type(t, value)


@native(numba.literally)
def _literally(t: Tracer, obj: Any) -> Any:
    return t.static(obj)


native(numba.literal_unroll)(lambda t, container: container)


def member(t: Tracer, value: Any, name: str) -> Any:
    """What the user's `@overload_method` or `@overload_attribute` gives, or UNBOUND."""
    for template in numba_functions.overloaded_members(name):
        kind, key = numba_typing.numba_type(t, value), template.key
        if isinstance(kind, key) if isinstance(key, type) else kind == key:
            # Numba registers each as an overload of the function that chooses its implementation.
            method = Bound(Native(_member), (template._overload_func, value))
            return method if template.is_method else calls.call(t, method)
    return UNBOUND


def _member(t: Tracer, chooser: Any, /, *args: Any, **keywords: Any) -> Any:
    if (result := overloaded(t, chooser, args, keywords)) is UNBOUND:
        raise refusal(t.site, f"the overload {kind_of(chooser)} does not take these arguments")
    return result
