"""Traces a whole call: the function, its example arguments and what to differentiate, to IR and an Interface."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from adjoin.compiler import library
from adjoin.compiler.frontend import builtins, calls, containers, intrinsics, sharing  # noqa: F401 (natives register)
from adjoin.compiler.frontend.templates import Hole
from adjoin.compiler.frontend.tracer import Diverges, Tracer
from adjoin.compiler.frontend.values import (
    Array,
    Conflict,
    Frame,
    Items,
    Key,
    Maybe,
    Number,
    Object,
    Vector,
    is_number,
    is_static,
    is_weak,
    kind_of,
)
from adjoin.compiler.interface import FUNCTION, Interface, Origin, Slot, Tree
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.memory import Memory
from adjoin.compiler.ir.nodes import Function, Value
from adjoin.compiler.site import Site, Unsupported, refusal
from adjoin.runtime.errors import AdjoinError

Parameter = inspect.Parameter


def trace(
    function: Any, signature: inspect.Signature, arguments: Mapping[str, Any], wrt: Sequence[str], hopeful: bool
) -> tuple[Function, Interface]:
    """Flags are run-time values where they can be; a function that needs them as constants is traced again."""
    library.load()
    try:
        return _trace(Tracer(Builder(), hopeful), function, signature, arguments, wrt)
    except AdjoinError as error:
        try:
            return _trace(Tracer(Builder(), hopeful, fix_flags=True), function, signature, arguments, wrt)
        except AdjoinError:
            raise error from error.__cause__


def _trace(
    t: Tracer, function: Any, signature: inspect.Signature, arguments: Mapping[str, Any], wrt: Sequence[str]
) -> tuple[Function, Interface]:
    interface = t.inputs.interface
    t.inputs.names.taken.update(arguments)
    try:
        values = {
            name: (t.inputs.real if name in wrt else t.inputs.capture)(x, Origin(name, name))
            for name, x in arguments.items()
        }
        interface.wrt = [_inputs_tree(t, values[name], Origin(name, name)) for name in wrt]
        args, keywords = list[Any](), dict[str, Any]()
        for name, parameter in signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                keywords |= t.contents(values[name])  # type: ignore[arg-type]
            elif parameter.kind is Parameter.KEYWORD_ONLY:
                keywords[name] = values[name]
            else:
                args += values[name] if parameter.kind is Parameter.VAR_POSITIONAL else [values[name]]
        try:
            result = calls.call(t, t.inputs.capture(function, Origin(FUNCTION, "function", True)), *args, **keywords)
        except Diverges:
            result = 0.0
        t.site = t.b.site = interface.return_site
        interface.result = _results_tree(t, result)
    except Unsupported as error:
        raise refusal(t.site or _site_of(function), error.reason, error.cure) from None
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError, RecursionError) as error:
        raise refusal(
            t.site or _site_of(function), f"adjoin cannot follow this line ({type(error).__name__}: {error})"
        ) from error
    traced = t.b.function
    memory = Memory(traced)
    for param, leaf in t.inputs.leaves.items():
        if param in memory.writers:
            leaf.written = memory.writers[param][0].site
    traced.observed = frozenset(
        k
        for k, leaf in enumerate(interface.leaves)
        if leaf.written and leaf.origin.captured and "__globals__" in leaf.origin.path
    )
    interface.sees_types |= any(r.type.dtype.char in "fF" for op in traced.body.walk() for r in op.results)
    return sharing.settle(t.extents.apply(traced)), interface


def _site_of(function: Any) -> Site | None:
    code = getattr(inspect.unwrap(function) if callable(function) else None, "__code__", None)
    return code and Site(code.co_filename, code.co_firstlineno, f"def {code.co_name}(...)", code.co_name)


def _kind(value: Any) -> str:
    return "array" if isinstance(value, Array) else "weak" if is_weak(value) else "strong"


def _inputs_tree(t: Tracer, value: Any, origin: Origin, around: tuple[Any, ...] = ()) -> Any:
    """Where an argument has real leaves, and which inputs they are."""

    def slot(ir: Value, kind: str) -> Slot | None:
        return Slot(t.b.function.body.params.index(ir), kind, ir.type) if t.inputs.leaves[ir].active else None

    if isinstance(value, Conflict) and not around:
        raise Unsupported(value.reason, value.cure)
    if isinstance(value, (Number, Array)):
        return slot(value.ir, _kind(value))
    if isinstance(value, Object):
        if any(value.actual is each for each in around):
            raise Unsupported(
                f"{origin.path} leads back to a structure that holds it, so it has no gradient of its own shape"
            )
        entries: Mapping[Hashable, Any] = t.contents(value)
        if isinstance(items := entries.get(Key.ITEMS), Vector):
            return slot(items.columns[0], "list")
        entries = dict(enumerate(items)) if items is not None else entries
    elif isinstance(value, tuple):
        entries = dict(zip(getattr(value, "_fields", range(len(value))), value))
    else:
        return None
    cls = value.cls if isinstance(value, Object) else type(value)
    step = origin.item if cls in (tuple, list, dict) else origin.attribute
    inner = (*around, value.actual if isinstance(value, Object) else None)
    return Tree(cls, {key: _inputs_tree(t, each, step(key), inner) for key, each in entries.items()}, origin.path)  # type: ignore[arg-type]


def _results_tree(t: Tracer, value: Any) -> Any:
    """The structure of a result, whose numbers and arrays become the IR function's results."""

    def slot(ir: Value, kind: str) -> Slot:
        t.b.function.body.yields.append(ir)
        return Slot(len(t.b.function.body.yields) - 1, kind, ir.type)

    value = t.known(value, TypeError, "")
    if isinstance(value, Maybe):
        t.check(
            AdjoinError,
            "the function returns None on this path, and a value on another",
            t.b.apply("not", value.present),
        )
        return _results_tree(t, value.value)
    if is_number(value) or isinstance(value, Array):
        return slot(value.ir if isinstance(value, Array) else t.scalar(value), _kind(value))
    if isinstance(value, tuple):
        return Tree(
            type(value),
            dict(zip(getattr(value, "_fields", range(len(value))), (_results_tree(t, each) for each in value))),
        )
    if isinstance(value, Object) and value.cls is list:
        if isinstance(items := containers.items_of(t, value), Items):
            return Tree(list, {k: _results_tree(t, each) for k, each in enumerate(items)})
        if not isinstance(items.element, Hole) or items.element.type.is_array:
            raise Unsupported("a returned list of unknown length can hold only numbers", "Return np.array(...) of it.")
        return slot(t.b.view(items.columns[0], [0], [items.length], [[1]]), "list")
    if isinstance(value, Object) and not isinstance(value, Frame):
        return Tree(
            value.cls,
            {key: _results_tree(t, each) for key, each in t.contents(value).items() if not isinstance(key, Key)},
        )
    if not is_static(value):
        raise Unsupported(f"{kind_of(value)} cannot be returned from differentiated code")
    return value
