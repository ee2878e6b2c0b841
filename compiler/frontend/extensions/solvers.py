"""What the library's implicit solutions need of the front end: code that no derivative is taken of."""

from typing import Any

from adjoin.compiler.frontend.python import calls, python_calls
from adjoin.compiler.frontend.state.natives import native
from adjoin.compiler.frontend.state.result_kinds import ArrayResult, Kind, TupleResult
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array
from adjoin.compiler.library.base import core


@native(core.undifferentiated)
def _undifferentiated(t: Tracer, function: Any, /, *args: Any) -> Any:
    with t.in_solver():
        return calls.call(t, function, *args)


def _kind(like: Any) -> Kind:
    if isinstance(like, tuple):
        return TupleResult(tuple(map(_kind, like)))
    if isinstance(like, Array):
        return ArrayResult(like.dtype.name, like.ndim, shared=False)
    if like is None:
        return python_calls.OBJECT
    return python_calls.FLAG if isinstance(like, bool) else python_calls.COUNT


@native(core.interpreted)
def _interpreted(t: Tracer, like: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    with t.in_solver():
        return python_calls.call(t, function, args, keywords, guess=_kind(like))


@native(core.parameter_count)
def _parameter_count(t: Tracer, function: Any) -> int:
    return len(calls.parameter_names(function))
