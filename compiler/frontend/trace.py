"""Traces a whole call: the function, its example arguments and what to differentiate, to IR and an Interface."""

import contextlib
import functools
import importlib
import inspect
import linecache
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from adjoin.compiler import library
from adjoin.compiler.analysis.alias import Memory
from adjoin.compiler.base import limits
from adjoin.compiler.base.errors import InternalError, Site, Unsupported, refusal
from adjoin.compiler.frontend.arrays import view_or_copy
from adjoin.compiler.frontend.extensions import custom_rules, large_calls, mpi, trees
from adjoin.compiler.frontend.extensions.repeated_calls import Repeats
from adjoin.compiler.frontend.python import calls, captured_state, cuda, early_writes
from adjoin.compiler.frontend.state.contexts import CudaContext, DerivativeContext, Fallbacks, Settings
from adjoin.compiler.frontend.state.heap_objects import Heap, Retrace
from adjoin.compiler.frontend.state.inputs import NeedsDevice
from adjoin.compiler.frontend.state.tracer import Diverges, Hooks, Tracer
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.passes.stages import Stages
from adjoin.compiler.signature.interface import FUNCTION, Interface, Origin
from adjoin.compiler.signature.request import FORWARD, SECOND, Request
from adjoin.runtime.errors import AdjoinError

Parameter = inspect.Parameter
MOST_TRACES = 60
MOST_LISTS = 4  # that are tried one by one


def trace(request: Request, arguments: Mapping[str, Any], speculative: bool) -> tuple[Function, Interface]:
    """With the back end left open, a device array or a kernel chooses CUDA."""
    load_functions()
    try:
        return _fallbacks_if_need_be(request, arguments, speculative)
    except NeedsDevice as signal:
        function, interface = _fallbacks_if_need_be(replace(request, backend="cuda"), arguments, speculative)
        interface.guards += signal.guards
        return function, interface


def load_functions() -> None:
    """Registers every function that can be traced, of the packages that have been imported so far."""
    library.load()
    _load_natives()


@functools.cache
def _load_natives() -> None:
    """A module of the front end registers its native functions when it is imported."""
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        importlib.import_module(module.name)


def _fallbacks_if_need_be(
    request: Request, arguments: Mapping[str, Any], speculative: bool
) -> tuple[Function, Interface]:
    """A call around what cannot be traced is left to the interpreter: the outermost that may be, and then others."""
    fallbacks: Fallbacks = request.effort.fallbacks if request.effort.is_limited else {}
    while True:
        try:
            return _whole_if_need_be(request, arguments, speculative, fallbacks)
        except Unsupported as cause:
            first = next((fallbacks[key] for key in cause.calls if key in fallbacks), cause)
            fresh = [key for key in cause.calls if key not in fallbacks]
            if not fresh or request.effort.is_spent():
                raise refusal(first.site, first.reason, first.cure) from first.__cause__
            fallbacks[fresh[-1]] = first


def _whole_if_need_be(
    request: Request, arguments: Mapping[str, Any], speculative: bool, fallbacks: Fallbacks
) -> tuple[Function, Interface]:
    """Whole numbers in a differentiated list are real, unless that is refused: then in one list, or in all, not."""
    lists: dict[str, bool] = {}
    try:
        return _specialised_if_need_be(request, arguments, speculative, fallbacks, lists)
    except (Unsupported, AdjoinError):
        tries = [{path: False} for path in lists] if 1 < len(lists) <= MOST_LISTS else []
        if lists:
            tries.append(dict.fromkeys(lists, False))
        for whole in tries:
            if request.effort.is_spent():
                break
            with contextlib.suppress(Unsupported, AdjoinError):
                return _specialised_if_need_be(request, arguments, speculative, fallbacks, whole)
        raise


def _specialised_if_need_be(
    request: Request, arguments: Mapping[str, Any], speculative: bool, fallbacks: Fallbacks, real_lists: dict[str, bool]
) -> tuple[Function, Interface]:
    """Flags, tests of sizes and large loops over known items are left to run time, unless that is refused.

    Only if that does not help either are types left to run time.
    """
    errors: list[Exception] = []
    for allows_unions, specialise in ((False, False), (False, True), (True, False), (True, True)):
        try:
            return _settled(request, arguments, speculative, fallbacks, real_lists, specialise, allows_unions)
        except (Unsupported, AdjoinError) as error:
            if isinstance(error, limits.Beyond) and not errors:
                raise
            errors.append(error)
        if request.effort.is_spent():
            raise errors[0]
        if len(errors) == 3 and not _is_further(errors[2], errors[0], fallbacks):
            raise errors[0]
    raise errors[2]


def _is_further(later: Exception, first: Exception, fallbacks: Fallbacks) -> bool:
    """Whether a trace with unions got past the first refusal: to another line, or to a call that may yet fall back."""
    if not isinstance(later, Unsupported) or later.site is None:
        return False
    tried = {*fallbacks, *getattr(first, "calls", ())}
    return later.site != getattr(first, "site", None) or not tried.issuperset(later.calls)


def _settled(
    request: Request,
    arguments: Mapping[str, Any],
    speculative: bool,
    fallbacks: Fallbacks,
    real_lists: dict[str, bool],
    specialise: bool,
    allows_unions: bool,
) -> tuple[Function, Interface]:
    heap = Heap(bounded=request.memory is not None)
    order = 2 if request.mode in SECOND else request.order
    derivative = DerivativeContext(order, reverses=request.mode not in FORWARD)
    for _ in range(MOST_TRACES):
        settings = Settings(
            Stages(request.disabled, request.backend == "cuda"),
            recursion_limit=request.recursion_limit,
            speculative=speculative,
            specialise=specialise,
            allows_unions=allows_unions or bool(heap.exact_joins),
            observed=request.observed,
            fallbacks=fallbacks,
        )
        around_call = functools.partial(large_calls.marked, Repeats())
        hooks = Hooks(calls.call, custom_rules.caller_for, early_writes.around_loop, around_call)
        builder = Builder(tracing=True, most=request.effort.most_steps())
        t = Tracer(builder, hooks, settings, heap, derivative, CudaContext(cuda.twins()))
        t.inputs.real_lists = real_lists
        t.inputs.volatile = heap.volatile
        t.inputs.changing = request.varying
        t.inputs.backend = request.backend
        t.inputs.interface.on_device = settings.stages.device
        try:
            return _trace(t, request, arguments)
        except Retrace:
            if request.effort.is_spent():
                break
        finally:
            guards = t.inputs.interface.guards
            code = {x.origin.path: x.expected for x in guards if inspect.iscode(x.expected)}
            request.effort.note(builder.steps, builder.allowed, code)
    raise refusal(t.site, "the types of what these objects hold do not settle", "Keep such values in arrays.")


def _trace(t: Tracer, request: Request, arguments: Mapping[str, Any]) -> tuple[Function, Interface]:
    interface, traced = t.inputs.interface, t.b.function
    try:
        result = _call(t, request, arguments)
        if request.mode in trees.SCALAR_MODES and not request.aux:
            result = trees.real_option(t, result)
        elif request.mode in trees.SCALAR_MODES and type(result) is tuple and result:
            result = trees.real_option(t, result[0]), *result[1:]
        writers = Memory(traced).writers
        written = [param for param in t.inputs.leaves if param in writers]
        interface.result = trees.results_tree(t, result)
        if request.in_place:
            interface.wrt, interface.result = [trees.active_leaves(t)], trees.final_state(t, interface.result, written)
    except Unsupported as error:
        if t.heap.take_in(error.places):
            raise Retrace from None
        error.site = error.site or t.site or site_of(request.function)
        raise
    except RecursionError:
        raise limits.out_of_stack(t.site or site_of(request.function)) from None
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
        raise InternalError(t.site or site_of(request.function), error) from error
    for param in written:
        leaf = t.inputs.leaves[param]
        leaf.written = writers[param][0].site
        if leaf.origin.is_lasting and not request.in_place and type(leaf.example) is not list:
            traced.observed |= {interface.leaves.index(leaf)}
    _check_borrowed(t)
    interface.sees_types |= any(each.type.dtype.char in "fF" for op in traced.body.walk() for each in op.results)
    return view_or_copy.settle(t.extents.apply(traced)), interface


def _check_borrowed(t: Tracer) -> None:
    """Compiled code writes to copies, which the user's code would not see when it runs in the interpreter."""
    interface = t.inputs.interface
    if (watcher := interface.watcher) is None:
        return
    written = {leaf.origin.path: leaf.written for leaf in interface.leaves if leaf.written} | interface.written_objects
    for path, site in written.items():
        if FUNCTION in path or any(path == x or path.startswith((f"{x}.", f"{x}[")) for x in t.inputs.handles):
            reason = f"this changes data that the uncompiled call at {watcher.short} may read"
            raise refusal(site, reason, "Pass that call the arrays that it needs as arguments.")


def _call(t: Tracer, request: Request, arguments: Mapping[str, Any]) -> Any:
    inputs, parameters = t.inputs, list(request.signature.parameters.values())
    inputs.names.taken.update(arguments)
    inputs.in_place = request.in_place
    own = len(parameters) - (request.in_place.hidden if request.in_place else 0)
    values = {
        each.name: (inputs.real if each.name in request.wrt else inputs.capture)(
            arguments[each.name], Origin(each.name, each.name)
        )
        for each in (*parameters[own:], *parameters[:own])
    }
    if not request.in_place:
        inputs.interface.wrt = [trees.inputs_tree(t, values[name], Origin(name, name)) for name in request.wrt]
    args, keywords = list[Any](), dict[Any, Any]()
    for each in parameters[:own]:
        if each.kind is Parameter.VAR_KEYWORD:
            keywords |= t.contents(values[each.name])
        elif each.kind is Parameter.KEYWORD_ONLY:
            keywords[each.name] = values[each.name]
        else:
            args += values[each.name] if each.kind is Parameter.VAR_POSITIONAL else [values[each.name]]
    try:
        result = calls.call(t, inputs.capture(request.function, Origin(FUNCTION, "function", True)), *args, **keywords)
        if not request.in_place:
            captured_state.write_back(t)
    except Diverges:
        result = (0.0, None) if request.aux else 0.0
    inputs.interface.return_site = inputs.interface.return_site or site_of(request.function)
    t.move_to(inputs.interface.return_site)
    return mpi.counted_once(t, request, result)


def site_of(function: Any) -> Site | None:
    code = getattr(inspect.unwrap(function) if callable(function) else None, "__code__", None)
    if code is None:
        return None
    # All code from strings has one file name, under which Python may keep the text of `python -c`.
    text = linecache.getline(code.co_filename, code.co_firstlineno).strip() if code.co_filename != "<string>" else ""
    return Site(code.co_filename, code.co_firstlineno, text or f"def {code.co_name}(...)", code.co_name)
