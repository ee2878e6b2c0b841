"""The user's own numerical functions as entries of the tape: Numba's, and those that have turned out to be hot.

Unlike a library's, they may write to their arguments, and only the compiler can tell. So they are compiled at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from adjoin.compiler.base.effort import Effort
from adjoin.compiler.driver.dispatch import Dispatcher
from adjoin.compiler.record import trees
from adjoin.compiler.record.compiled import (
    WORK_WORTH_COMPILING,
    Arguments,
    Call,
    Reader,
    Routine,
    agree,
    routine_for,
    with_new_numbers,
)
from adjoin.compiler.record.operations import bare, is_inexact, renewed
from adjoin.compiler.record.python.reach import reaches
from adjoin.compiler.record.runs import zeros_like
from adjoin.compiler.record.state import Recording, plain
from adjoin.compiler.signature.variant import Variant
from adjoin.runtime.errors import AdjoinError

REFUSED = object()
_refusals: dict[tuple[Any, Routine], str] = {}
_templates: dict[tuple[Any, Routine], tuple[Any]] = {}  # the structure of a result that has only real numbers


class _Pure(Dispatcher):
    """Refuses, before it runs, code that has any other effect than to write to the arrays that it is given."""

    def _compile_first(self, arguments: Sequence[Any]) -> Variant:
        is_limited = type(arguments[1][0]) is FunctionType  # recording a Numba function would be far slower
        self.request = replace(self.request, effort=Effort(is_limited))
        return super()._compile_first(arguments)

    def _keep(self, variant: Variant, outdated: Variant | None = None) -> Variant:
        plan = variant.plan
        if plan.dynamic or not plan.repeatable or not all(map(_is_argument, plan.written)):
            raise AdjoinError(": it has effects, such as printing, drawing or changing an object")
        return super()._keep(variant, outdated)


def _is_argument(path: str) -> bool:
    return path.partition("[")[0] in ("reals", "fixed") and path.partition("[")[2][:-1].isdigit()


def call(tape: Recording, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The result, or REFUSED if nothing has been done."""
    code = getattr(getattr(function, "py_func", function), "__code__", function)
    arguments = Arguments(tape, function, args, keywords)
    arrays = {path: x for path, x in arguments.arrays.items() if is_inexact(x)}
    body = f"return reals_in(fixed[0]({arguments.text})) + ({''.join(f'{path}, ' for path in arrays)})"
    routine = routine_for(function.__name__, body)
    routine.work = WORK_WORTH_COMPILING
    if (code, routine) in _refusals:
        tape.uncompiled[code] = _refusals[code, routine]
        return REFUSED
    is_numbas = type(function) is not FunctionType  # it has frozen what its functions capture
    if reaches(tape, [x for x in arguments.fixed[is_numbas:] if not hasattr(x, "py_func")]):
        tape.uncompiled[code] = (
            "differentiated data reaches it inside an object, or through a variable that it captures"
        )
        return REFUSED
    if not arguments.reals:
        return REFUSED
    given = tuple(arguments.reals), tuple(arguments.fixed)
    dispatcher = routine.dispatcher("vjp" if tape.reverses else "jvp", routine.backend(tape.backend, []), _Pure)
    try:
        values, pullback = plain(dispatcher, given, *([] if tape.reverses else [tuple(map(zeros_like, given[0]))]))
    except AdjoinError as error:
        tape.uncompiled[code] = _refusals[code, routine] = str(error).partition(": ")[2]
        return REFUSED
    except Exception:  # reading it raises the same, if it is the function's own, and leaves what a plain call would
        return REFUSED
    captured = _captured(dispatcher, given)
    entry = Call(
        tape,
        routine,
        arguments.reals,
        arguments.fixed,
        getattr(function, "py_func", None) if is_numbas else Reader(function),
    )
    entry.pullback = pullback if tape.reverses else None
    before = [renewed(x) if isinstance(x, np.ndarray) else x for x in captured]
    entry.is_current = lambda: all(map(np.array_equal, _captured(dispatcher, given), before))
    written = {path for variant in dispatcher.variants for path in variant.plan.written}
    for path in written & arguments.arrays.keys():
        tape.will_write(arguments.arrays[path])
    for array in arguments.arrays.values():
        tape.expose(array)  # a view that Numba returns does not name its base
    template = None if is_numbas else _templates.get((code, routine))
    if template is not None and _is_whole(template[0], values, arguments, written):
        outputs = [renewed(x) for x in values[: len(values) - len(arrays)]]
        result = trees.replaced(template[0], dict(zip(trees.leaves(template[0]), outputs)))
        for path, final in zip(arrays, values[len(outputs) :]):
            if path in written:
                arrays[path][...] = final
    else:
        result, outputs = with_new_numbers(plain(function, *args, **keywords))
        if all(x is None or type(bare(x)) is type(x) and is_inexact(x) for x in trees.all_leaves(result).values()):
            _templates[code, routine] = (trees.replaced(result, dict.fromkeys(trees.leaves(result), 0.0)),)
    roots = [tape.root(x) for x in arguments.arrays.values()]
    skipped = [isinstance(y, np.ndarray) and any(tape.root(y) is x for x in roots) for y in outputs]
    entry.bind(tape, [*outputs, *arrays.values()], [*skipped, *(path not in written for path in arrays)])
    if not agree(values, list(map(bare, entry.outputs)), given[0]):
        tape.refuse(f"{function.__name__} gives another value when adjoin compiles it", "Please report this as a bug.")
    tape.compiled[function] += 1
    return result


def _is_whole(template: Any, values: Sequence[Any], arguments: Arguments, written: set[str]) -> bool:
    """Whether the compiled run has given all that a plain call would, which a slow function is then spared."""
    arrays = [x for x in arguments.arrays.values() if is_inexact(x)]
    results, finals = values[: len(values) - len(arrays)], values[len(values) - len(arrays) :]
    if len(results) != len(trees.leaves(template)) or not all(is_inexact(arguments.arrays[path]) for path in written):
        return False
    others = [*arrays, *finals]
    return not any(np.may_share_memory(x, y) for k, x in enumerate(results) for y in (*others, *results[:k]))


def _captured(dispatcher: Dispatcher, given: tuple[Any, Any]) -> list[Any]:
    """The real numbers and arrays that compiled code takes from globals and closures."""
    for variant in dispatcher.variants:
        try:
            if (found := variant.enter(dispatcher.function, *given)) is not None:
                return [x for group in found for x in group]
        except (AttributeError, LookupError, TypeError, ValueError):
            continue
    return []
