"""Leaves a call to the interpreter: one that has no rule, one on an `Opaque` value, or one that cannot be traced.

`result_types` builds the call. `derive.activity` refuses the function if a derivative would have to pass through it.
"""

import contextlib
import inspect
import operator
import random
import time
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.code import VALUE, Code, call_code, concatenate, template
from adjoin.compiler.base.errors import Unsupported, refusal
from adjoin.compiler.frontend.arrays import exposure, float_errors, random_draws
from adjoin.compiler.frontend.python import attributes, calls, cuda, expressions, result_types, sets
from adjoin.compiler.frontend.state import array_classes, control, standins
from adjoin.compiler.frontend.state.contexts import CallSite
from adjoin.compiler.frontend.state.control import Body
from adjoin.compiler.frontend.state.heap_objects import Retrace
from adjoin.compiler.frontend.state.result_kinds import (
    ConstantResult,
    EndResult,
    Kind,
    NumberResult,
    ObjectResult,
    UnusedResult,
)
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    AbstractValue,
    Array,
    Bound,
    Given,
    Key,
    Number,
    Object,
    Opaque,
    is_communicator,
    is_list,
    is_number,
    is_static,
    kind_of,
    number,
    type_of,
)
from adjoin.compiler.ir.nodes import FOREVER, ZERO, Loop, Value
from adjoin.compiler.library.base.registry import Nesting, lookup
from adjoin.compiler.library.python.draws import DRAWS
from adjoin.runtime import interpreted

OBJECT_CURE = (
    "Convert it to a NumPy array outside the function, as with np.asarray.\n"
    "If no derivative is meant to pass through it, give it adjoin.stop_gradient(x)."
)
LOGS = "logging", "warnings", "tqdm", "time"
MESSAGES = {"debug", "info", "warning", "warn", "error", "exception", "critical", "log", "write", "update"}
IF_HEARD = "interpreted.is_heard() and "
LOOKS_AT_ITS_CALLER = eval, exec, locals, vars, dir, inspect.currentframe, inspect.stack
# The parts of the library that convert such objects themselves, or pass them on to the user's functions.
TAKING_OBJECTS = "linalg.implicit", "scipy.interpolate", "scipy.optimize.common", "scipy.optimize.minima"
# Guesses at what a call will give
OBJECT = ObjectResult()
UNUSED = UnusedResult()
FLAG = NumberResult("bool", weak=True)
COUNT = NumberResult("int64", weak=True)
SECONDS = NumberResult("float64", weak=True)
# The methods of a string that give a number, whatever its text.
QUESTIONS = {"count", "endswith", "find", "rfind", "startswith", *(name for name in dir(str) if name.startswith("is"))}
CLOCKS = time.time, time.perf_counter, time.monotonic, time.process_time


def is_involved(t: Tracer, *values: Any) -> bool:
    """Whether any of these is Opaque, or is a tuple or a list that holds one."""
    for value in values:
        items = t.peek(value, Key.ITEMS) if is_list(value) else value
        if isinstance(value, Opaque) or isinstance(items, tuple) and is_involved(t, *items):
            return True
    return False


def is_for_the_interpreter(t: Tracer, function: Any, args: Sequence[AbstractValue], keywords: dict[str, Any]) -> bool:
    """Whether a call that adjoin might trace is made there instead: NumPy's library knows nothing of Opaque values."""
    if function is len and args and isinstance(args[0], Given):
        return True
    known = lookup(function) or function
    if isinstance(known, Nesting):  # its class is the library's, but the front end implements it
        return False
    of_arrays = (
        isinstance(known, np.ufunc)
        or str(getattr(known, "__module__", "")).startswith("adjoin.compiler.library.")
        and not known.__module__.endswith(("builtins", "queues", "iterators", "draws"))
        and not known.__module__.removeprefix("adjoin.compiler.library.").startswith(TAKING_OBJECTS)
    )
    return (
        (of_arrays or function is len)
        and is_involved(t, *args, *keywords.values())
        and not (function is len and not isinstance(args[0], Opaque))
    )


def with_fallback(t: Tracer, call_site: CallSite, trace_call: Callable[[], Any], given: Any = None) -> Any:
    """Run `trace_call`. If it is refused, add `call_site` to the error, so that the next trace can fall back there.

    That is for the innermost call, and for those around it that are `given` only constant data.
    """
    try:
        return trace_call()
    except Unsupported as error:
        error.site = error.site or t.site
        if not t.frame.library and (not error.calls or given is not None and _is_constant(t, given)):
            error.calls.append(call_site)
        raise


def _is_constant(t: Tracer, value: Any) -> bool:
    """Whether it plainly has no derivative."""
    if isinstance(value, (Number, Array)):
        leaf = t.inputs.leaves.get(value.ir)
        return not type_of(value).inexact or leaf is not None and not leaf.active
    if isinstance(value, Object) and value.origin is not None:
        return value.origin.captured
    if is_list(value):
        value = t.peek(value, Key.ITEMS)
    if isinstance(value, tuple):
        return all(_is_constant(t, each) for each in value)
    return isinstance(value, (Opaque, Given)) or is_static(value)


def trace_or_fall_back(
    t: Tracer, node: Hashable, owner: Any, name: str | None, arguments: Callable[[], Any], unused: bool
) -> Any:
    """A call in the source, of `owner` or of its method `name`. `unused` says that its result is dropped.

    One that an earlier trace failed on is left to the interpreter.
    """
    key = (t.site, node)
    failure = t.settings.fallbacks.get(key)
    message = is_communicator(owner) and standins.of_communicator(name or "")
    if message and failure:  # the other ranks may have traced theirs, and would wait for its derivatives
        raise refusal(failure.site, failure.reason, failure.cure)
    if name and failure and calls.is_derivable(owner):  # the interpreter is given the plain function alone
        raise refusal(failure.site, failure.reason, failure.cure)
    if isinstance(owner, Given) and name in QUESTIONS:
        owner = t.inputs.handle_of_text(owner)
    opaque = isinstance(owner, Opaque) and not message
    whole = name is not None and (opaque or failure and not isinstance(owner, types.ModuleType))
    function = owner if name is None or whole else with_fallback(t, key, lambda: attributes.get(t, owner, name))
    args, keywords = arguments()
    if function is super and not args:
        return expressions.implicit_super(t)
    if name is not None and whole:
        return with_fallback(t, key, lambda: method(t, owner, name, args, keywords, failure, unused))
    if failure:
        return with_fallback(t, key, lambda: call(t, function, args, keywords, failure, unused=unused))
    given = owner, *args, *keywords.values()
    result = with_fallback(t, key, lambda: calls.invoke(t, function, tuple(args), dict(keywords), unused), given)
    if not t.frame.library:
        float_errors.after_numpy(t, result)
        result = exposure.converted(t, [*args, *keywords.values()], result)
        exposure.note_byte_order(t, [owner, *args, *keywords.values()], result)
        result = array_classes.after_call(t, function, [*args, *keywords.values()], result)
    return result


def apply(t: Tracer, function: Any, *args: AbstractValue, guess: Kind | None = None) -> Any:
    """An operator or a builtin, on Opaque values."""
    label, why = getattr(function, "__name__", "call").strip("_"), _no_rule(t, args)
    return result_types.interpret(t, label, call_code(args), [function, *args], why, guess, cure=OBJECT_CURE)


def attribute(t: Tracer, owner: Opaque, name: str) -> Any:
    code = template("interpreted.attribute({}, {})")
    return result_types.interpret(t, "getattr", code, [owner, name], _no_rule(t, [owner]), cure=OBJECT_CURE)


def _no_rule(t: Tracer, args: Sequence[AbstractValue]) -> str:
    known = (t.inputs.classes.get(t.scalar(x.handle)) for x in args if isinstance(x, Opaque))
    return f"adjoin has no rule for this use of {next((f'a {name}' for name in known if name), 'an object')}"


def call(
    t: Tracer,
    function: Any,
    args: Sequence[AbstractValue],
    keywords: dict[str, Any],
    failure: Unsupported | None = None,
    guess: Kind | None = None,
    unused: bool = False,
) -> Any:
    """`failure` is why the function could not be traced. `unused` says that the result is dropped."""
    if isinstance(function, Bound):
        return call(t, function.function, (*function.args, *args), dict(function.keywords) | keywords, failure)
    function = cuda.for_the_interpreter(t, function, [*args, *keywords.values()], failure)
    if isinstance(function, Opaque) and not failure:
        return method(t, function, "__call__", args, keywords, None, unused)
    if any(function is each for each in LOOKS_AT_ITS_CALLER) and (not args or function in (eval, exec)):
        raise Unsupported(f"{function.__name__} reaches variables by their names", "Name them in the code.")
    t.heap.reads_logs |= function is warnings.catch_warnings and keywords.get("record", False) is not False
    if function is contextlib.redirect_stdout:
        t.note_redirection()
    module, label = getattr(function, "__module__", None) or "", kind_of(function)
    name = (
        f"{module.partition('._')[0]}.{label}"
        if module and module != "builtins" and hasattr(function, "__name__")
        else label
    )
    owner = getattr(function, "__self__", None)
    family = interpreted.family(owner)
    if not family and module.partition(".")[0] in LOGS:
        family = "log"
    home = next((each for each in (np.random, random) if getattr(each, label, None) is function), None)
    if home and not failure and (draw := _scaled_draw(t, family, label, [*args, *keywords.values()])):
        return calls.call(t, draw, home, *args, **keywords)
    if not family and function is np.random.default_rng:
        family = "Generator"
    drawn, shape = random_draws.foresee(t, family, label, function, args, keywords)
    why = failure.reason if failure else f"adjoin has no rule for {name}"
    values = [function, *args, *keywords.values()]
    guess = guess or (UNUSED if unused else COUNT if function is len else drawn)
    guess = guess or (SECONDS if any(function is each for each in CLOCKS) else None)
    code = _if_heard(call_code(args, keywords), family, label, unused)
    return result_types.interpret(t, label, code, values, why, guess, family, failure, shape=shape)


def _if_heard(code: Code, family: str, name: str, unused: bool) -> Code:
    """A message to a log, like a print, is left out of a run that may be given up."""
    return concatenate(IF_HEARD, code) if family == "log" and name in MESSAGES and unused else code


def method(
    t: Tracer,
    owner: Any,
    name: str,
    args: Sequence[AbstractValue],
    keywords: dict[str, Any],
    failure: Unsupported | None,
    unused: bool = False,
) -> Any:
    if name == "getvalue" and not t.heap.reads_logs:  # of a stream in memory, which a logger may write to
        t.heap.reads_logs = True
        raise Retrace
    sets.notice(t, owner, args)
    family = owner.family if isinstance(owner, Opaque) and isinstance(owner.family, str) else ""
    if not failure and (draw := _scaled_draw(t, family, name, [*args, *keywords.values()])):
        return calls.call(t, draw, owner, *args, **keywords)
    guess, shape = random_draws.foresee(t, family, name, None, args, keywords)
    why = failure.reason if failure else f"adjoin has no rule for `.{name}` of {kind_of(owner)}"
    values = [owner, *args, *keywords.values()]
    receiver = template("({})") if is_number(owner) else VALUE
    code = _if_heard(call_code(args, keywords, concatenate(receiver, f".{name}")), family, name, unused)
    return result_types.interpret(t, name, code, values, why, UNUSED if unused else guess, family, failure, shape=shape)


def _scaled_draw(t: Tracer, family: str, name: str, given: Sequence[Any]) -> Any:
    """The library's version of a draw, if its parameters may have derivatives."""
    real = any(isinstance(x, (Number, Array)) and type_of(x).inexact for x in given)
    return DRAWS.get(family, {}).get(name) if real and not is_involved(t, *given) else None


def constant_of(t: Tracer, value: Opaque) -> Any:
    """The string or the integer that it is: one of those that it has been so far."""
    return result_types.interpret(t, "key", VALUE, [value], "a key is known only at run time", ConstantResult())


def truth(t: Tracer, value: Opaque) -> Value:
    return t.scalar(apply(t, bool, value, guess=FLAG))


def items(t: Tracer, iterable: Opaque) -> tuple[Value, Callable[[Value], Any]]:
    """How many there are, and a function that gives each. All are taken at once."""
    whole = apply(t, list, iterable, guess=OBJECT)
    return t.integer(apply(t, len, whole, guess=COUNT)), lambda i: apply(t, operator.getitem, whole, number(i, True))


def advance(t: Tracer, iterator: Opaque, then: Callable[[Any], Any]) -> Any:
    """`then` of the next item, or of END."""
    why = f"{kind_of(iterator)} is iterated over"
    return result_types.interpret(
        t, "next", template("interpreted.advance({})"), [iterator], why, EndResult(), str(iterator.family), then=then
    )


def for_each(t: Tracer, iterable: Opaque, run: Callable[[Any], object], body: Body) -> None:
    """Each item is asked for when Python would, which a progress bar or a file needs."""
    iterator, site, stopped = apply(t, iter, iterable, guess=OBJECT), t.site, t.new_frame(body.frame)

    def arrive(item: Any) -> None:
        if item is not interpreted.END:
            run(item)
            return
        t.set(Key.BREAK, True, body.frame)
        t.set(Key.ENDED, True, stopped)

    def step(_: Value) -> None:
        t.move_to(site)
        advance(t, Opaque(iterator.handle, iterable.family), arrive)

    t.set(Key.ENDED, False, stopped)
    control.loop(t, ZERO, FOREVER, step, body, Loop())
    t.set(Key.BREAK, number(t.b.apply("not", control.flag(t, Key.ENDED, stopped)), True), body.frame)


def enter(t: Tracer, manager: Opaque) -> Any:
    return result_types.interpret(
        t,
        "enter",
        template("interpreted.enter({})"),
        [manager],
        "a context manager is entered",
        family=str(manager.family),
    )


def leave(t: Tracer, manager: Opaque) -> None:
    result_types.interpret(
        t, "leave", template("interpreted.leave({})"), [manager], "a context manager is left", UNUSED
    )


def assign_global(t: Tracer, name: str, value: Any) -> None:
    """From now on the variable is read from the interpreter too."""
    if (id(t.frame.actual.__globals__), name) not in t.heap.volatile:
        t.heap.volatile.add((id(t.frame.actual.__globals__), name))
        raise Retrace
    result_types.interpret(
        t,
        "assign",
        template("{}.__globals__.__setitem__({}, {})"),
        [t.frame.actual, name, value],
        f"the global {name} is assigned to",
        UNUSED,
    )


def read_global(t: Tracer, name: str) -> Any:
    return result_types.interpret(
        t, "read", template("{}.__globals__[{}]"), [t.frame.actual, name], f"the global {name} is assigned to"
    )
