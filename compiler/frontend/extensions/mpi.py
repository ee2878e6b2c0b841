"""The operations that `library.mpi_*` is written in, and what a result means when several ranks have one."""

from dataclasses import replace
from typing import Any

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.frontend.builtin import intrinsics
from adjoin.compiler.frontend.python import calls, python_calls
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    COMMUNICATOR,
    Array,
    Maybe,
    Number,
    Opaque,
    is_number,
    is_weak,
    type_of,
)
from adjoin.compiler.library.base import core
from adjoin.compiler.signature.request import FORWARD, Request


@native(core.communicate)
def _communicate(t: Tracer, routine: core.Routine, inputs: Any, outputs: Any) -> tuple[Any, ...]:
    if t.settings.stages.device:
        raise refusal(t.site, "messages are supported on the CPU only", 'Use host arrays and backend="cpu".')
    if t.derivative.nesting or t.derivative.has_custom_rule:
        reason = "messages are not supported in an inner derivative, a rule, or a function that has a rule"
        raise refusal(t.site, reason, "Send them outside it.")
    interface = t.inputs.interface
    linked = routine.vjp is not None and any(type_of(x).inexact for x in (*inputs, *outputs))
    interface.communicates = True
    # A handle that control flow has chosen may be any of them.
    known = t.inputs.leaves.get(t.scalar(inputs[0])) if is_number(inputs[0]) else None
    used = [k for k, leaf in enumerate(interface.leaves) if leaf.communicator and known in (leaf, None)]
    if linked or known is not None:
        interface.communicators += [k for k in used if k not in interface.communicators]
    if linked:
        interface.linked += [k for k in used if k not in interface.linked]
    place = repr(t.site.short if t.site else "?")
    routine = replace(routine, host=tuple(line.replace("PLACE", place) for line in routine.host))
    return intrinsics.invoke(t, routine, inputs, outputs, effects=True, message=True, linked=linked)


@native(core.interpreted_method)
def _interpreted_method(t: Tracer, handle: Any, name: str, *args: Any) -> Any:
    return python_calls.method(t, Opaque(handle, COMMUNICATOR), name, args, {}, None)


@native(core.form_of)
def _form_of(t: Tracer, value: Any) -> tuple[Any, ...] | None:
    value = value.value if isinstance(value, Maybe) else value
    if isinstance(value, Array):
        return value.dtype, value.ndim, False, False
    return (type_of(value).dtype, 0, True, is_weak(value)) if is_number(value) else None


@native(core.has_c_order)
def _has_c_order(t: Tracer, array: Array) -> bool:
    t.inputs.interface.sees_order |= array.ndim > 1
    return array.ndim < 2 or array.order in "Cc"


@native(core.definite)
def _definite(t: Tracer, value: Any) -> Any:
    return t.definite(value)


def counted_once(t: Tracer, request: Request, result: Any) -> Any:
    """A reverse sweep adds up what all ranks seed, but a result that is one real number is one loss."""
    interface = t.inputs.interface
    if not interface.linked or request.mode in FORWARD:
        return result
    if request.mode == "vjp" and any(op.callee.foreign.unseen for op in interface.rule_calls):
        # `driver.recompile` would try the pullback, on this rank alone.
        reason = "a pullback that sends messages cannot have a rule that is interpreted"
        raise refusal(interface.rule_calls[0].site, reason, "Use grad, or a rule that adjoin can compile.")
    loss, *aux = result if request.aux and isinstance(result, tuple) and result else (result,)
    form = _form_of(t, loss)
    if form is None or form[0].kind != "f" or form[1]:
        return result
    from adjoin.compiler.library.mpi.collectives import one_loss  # which imports mpi4py

    handles = tuple(Number(t.b.function.body.params[k], True) for k in interface.linked)
    loss = calls.call(t, one_loss, t.definite(loss), handles)
    return (loss, *aux) if aux else loss
