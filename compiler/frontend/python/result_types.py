"""Builds one call of the interpreter, and makes values of what it gives.

That is known only once it has run. The trace has a branch for each kind of outcome that has been seen, and ends at a
call that has none: `runtime.interpreted` tells how the run then goes on.
"""

import hashlib
import importlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from adjoin.compiler.base.code import Code, concatenate, join
from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.arrays import exposure, indexing
from adjoin.compiler.frontend.arrays.view_or_copy import Shared
from adjoin.compiler.frontend.python import text
from adjoin.compiler.frontend.state import array_classes, control, result_kinds
from adjoin.compiler.frontend.state.result_kinds import (
    ArrayResult,
    CalleeResult,
    ConstantResult,
    CupyResult,
    EndResult,
    Kind,
    NoneResult,
    NumberResult,
    ObjectResult,
    Outcome,
    TupleResult,
    UnusedResult,
)
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    COMMUNICATOR,
    AbstractValue,
    Array,
    Bound,
    Choice,
    Closure,
    Key,
    Object,
    Opaque,
    Text,
    Vector,
    is_communicator,
    is_number,
    kind_of,
    number,
    parts,
    type_of,
)
from adjoin.compiler.ir.contents import origin
from adjoin.compiler.ir.nodes import TRUE, ZERO, Call, Callee, Copied, Foreign, Value, constant
from adjoin.compiler.ir.types import FLOAT, INT, Type, scalar_type
from adjoin.runtime import interpreted
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import DIGITS
from adjoin.runtime.structures import is_trusted

RULE_CURE = (
    "Write it with what docs/supported.md lists, or give it a rule with @adjoin.vjp_rule (docs/rules.md).\n"
    "If no derivative is meant to pass through it, give it adjoin.stop_gradient(x)."
)
LOOKUPS = "contains", "is", "eq", "ne", "hash", "getitem", "get", "index", "count", "add", "discard", "remove"
STORES = "assign", "append", "extend", "insert", "setitem", "setattr", "write"


def _may_tell_sides(value: AbstractValue) -> bool:
    """Whether it has code that may treat a device array otherwise than a host array, as most libraries' does not."""
    if isinstance(value, Bound):
        return _may_tell_sides(value.function)
    if isinstance(value, Opaque):
        return bool(value.family == "")
    if isinstance(value, Object):
        return not is_trusted(value.cls)
    if not callable(value) or isinstance(value, (np.ufunc, Dispatcher)):  # Numba's functions take only host arrays
        return isinstance(value, Closure)
    if array_classes.is_cupys(value) or getattr(value, "__name__", "") in exposure.SEES_CLASS:
        return True
    return not is_trusted(value) and not inspect.isbuiltin(value)


def _is_for_its_writes(code: Code, values: Sequence[AbstractValue], family: str, outcomes: Sequence[Outcome]) -> bool:
    """Whether a call seems to deliver through its arguments, or elsewhere in memory: not to a file or a screen."""
    callee = values[0]
    module, name = str(getattr(callee, "__module__", "")), str(getattr(callee, "__name__", ""))
    # The integers of a view are no counts or indices: they are the real numbers themselves.
    if "native" in (family, interpreted.family(callee)) or code.outline.startswith(("{}.view(", "({}).view(")):
        return True
    numerical = isinstance(callee, np.ufunc) or module.startswith(("numpy", "scipy")) and "save" not in name
    own = (
        isinstance(callee, (Object, Closure))
        or callable(callee)
        and not is_trusted(callee)
        and not inspect.isbuiltin(callee)
    )
    if own and interpreted.has_other_ranks() or any(map(is_communicator, values)) and family != "log":
        return True  # it may send what it is given
    silent = any(isinstance(each.result, (UnusedResult, NoneResult)) for each in outcomes)
    silent |= re.search(r"\bout(put)?=", code.outline) is not None
    return silent and "__globals__" not in code.outline and (own or numerical and "testing" not in module)


def _signature(value: AbstractValue) -> str:
    """Calls of one line with other types of argument are told apart."""
    if isinstance(value, Array) or is_number(value):
        return str(type_of(value))
    inner = parts(value) if isinstance(value, tuple) else None
    if inner:
        return f"({', '.join(map(_signature, inner[1]))})"
    return repr(value) if isinstance(value, str) else kind_of(value)


def _place(site: Site | None, code: Code, values: Sequence[AbstractValue]) -> str:
    """The lines stand apart from the digest, so that they can be rewritten when they move."""
    lines, own = [], site and site.short
    while site is not None:
        lines.append(site.short.replace(" ", "_"))
        site = site.caller
    outline = code.text(lambda _: chr(0))  # the digest is in emitted files, which `emit --check` compares
    signatures = [_signature(value) for value in values if not isinstance(value, str) or value != own]
    digest = hashlib.sha256(repr((outline, *signatures)).encode()).hexdigest()
    return f"{' from '.join(lines) or '?'} {digest[:8]}"


def interpret(
    t: Tracer,
    label: str,
    code: Code,
    values: Sequence[AbstractValue],
    why: str,
    guess: Kind | None = None,
    family: str = "",
    failure: Unsupported | None = None,
    then: Callable[[Any], Any] = lambda result: result,
    shape: Sequence[Value] = (),
    cure: str = RULE_CURE,
) -> Any:
    """`code` is an expression, with a placeholder for each of the values. The result goes through `then`.

    `shape` is that of the result, if it is known.
    """
    if t.cuda.thread is not None or t.settings.observed is None:
        raise failure or Unsupported(why, "Compute it outside, or write it in terms of supported functions.")
    unions = [(k, value) for k, value in enumerate(values) if isinstance(value, Choice)]
    if unions:
        k, union = unions[0]

        def chosen(option: Any) -> Any:
            return interpret(
                t, label, code, [*values[:k], option, *values[k + 1 :]], why, guess, family, failure, then, shape, cure
            )

        return control.for_options(t, union, chosen)
    b = t.b
    place = _place(t.site, code, values)
    spelling = text.Spelling(t, lends=True, watches=family != "log")
    users = [x for x in values if callable(x) and not is_trusted(x) and not inspect.isbuiltin(x)]
    pure = t.derivative.has_custom_rule
    if family == DIGITS:
        family = ""
    if family != "log":
        spelling.names, spelling.looks_up = exposure.names_used(code, values), label in LOOKUPS
        spelling.keeps_classes = family in ("", "native") and any(map(_may_tell_sides, values))
        if label in STORES:
            spelling.names -= exposure.SEES_CLASS
        elif isinstance(values[0], Opaque) and label not in LOOKUPS:
            spelling.names.add(exposure.UNREAD)
        remembers = users or family == "" and any(isinstance(x, (Opaque, Closure)) for x in values)
        spelling.place = place if remembers and not pure else ""
    expression = spelling.fill(code, values)
    place += f" {len(spelling.lent)}"  # an outcome names what was lent by its position
    outcomes = [result_kinds.decode(each) for each in t.settings.observed.get(place, ())]
    # The first outcome also tells what is wanted of the result, if it is not simply itself.
    if guess and (not outcomes or isinstance(guess, (UnusedResult, ConstantResult, EndResult))):
        outcomes.insert(0, Outcome(guess))
    leaves = [leaf for each in outcomes for kind in each.kinds for leaf in result_kinds.leaves(kind)]
    extents = [INT] * sum(leaf.rank for leaf in leaves if isinstance(leaf, ArrayResult))
    numbers = [_scalar_type(leaf) for leaf in leaves if not isinstance(leaf, ArrayResult)]
    line = _statement(t, place, outcomes, expression, spelling)
    foreign = Foreign(
        *(why, failure.cure if failure else cure, failure.site if failure else None),
        keeps=(family != "log" or t.heap.reads_logs) and not pure,
        recalls=family in ("", "native", COMMUNICATOR)
        and not pure
        and (bool(users) or any(isinstance(x, (Opaque, Text, str, Closure)) for x in values)),
        writes=not pure and _is_for_its_writes(code, values, family, outcomes),
        uniform=1 + len(extents),
        unseen=place not in t.settings.observed and (not guess or isinstance(guess, (ConstantResult, EndResult))),
        encodes=exposure.encodes(spelling.names, values) or ObjectResult(DIGITS) in leaves,
    )
    t.inputs.interface.dynamic, t.inputs.interface.sees_types = True, True
    if not pure and (users or spelling.borrowed):
        t.inputs.interface.watcher = t.inputs.interface.watcher or t.site
    # Only a run shows that a call writes to its arguments, so one that is lent any is never dropped.
    effects = not pure or not outcomes or bool(spelling.lent)
    callee = Callee(label, spelling.params, [line], effects, repeatable=pure, foreign=foreign)
    token, tag, *rest = b.add(Call(callee), spelling.args, [FLOAT, INT, *extents, *numbers]).results
    if not outcomes:
        t.fail(AdjoinError, "this call has not been compiled for")
    sizes = iter(rest[: len(extents)])
    scalars = iter(rest[len(extents) :])
    positions = itertools.count()
    slots = [[list(_slots(kind, sizes, scalars, positions)) for kind in each.kinds] for each in outcomes]
    for outcome, (of_result, *_) in zip(outcomes, slots):
        if shape and outcome.result == guess:
            of_result[0] = _ArraySlot(of_result[0].position, shape)

    def arrive(which: int) -> Any:
        outcome = outcomes[which]
        result, *finals = (_built(t, kind, iter(own), token) for kind, own in zip(outcome.kinds, slots[which]))
        _note_classes(t, outcome.result, result, spelling)
        for (position, _), final in zip(outcome.written, finals):
            _require_apart(t, spelling.lent[position], spelling.lent)
            _write_back(t, spelling.lent[position], final)
        for position in outcome.kept:
            _keep(t, spelling.lent[position])
        return then(result)

    def among(first: int) -> Any:
        if first == len(outcomes) - 1:
            return arrive(first)
        return control.branch(t, b.apply("eq", tag, constant(first)), lambda: arrive(first), lambda: among(first + 1))

    return t.known(among(0), TypeError, "")


def _statement(t: Tracer, place: str, outcomes: Sequence[Outcome], expression: Code, spelling: "text.Spelling") -> Code:
    """The call of `runtime.interpreted.call`."""
    stored = [result_kinds.encode(each) for each in outcomes]
    arguments: list[Code | str] = [repr(place), repr(stored), concatenate("lambda: ", expression), "exact=True"]
    if t.derivative.has_custom_rule:
        arguments.append("pure=True")
    if t.handlers:
        arguments.append(concatenate("caught=", spelling.spell(t.handlers)))
    if related := spelling.related():
        arguments.append(concatenate("related={", join(", ", related), "}"))
    return concatenate("return interpreted.call(", join(", ", arguments), ")")


def _scalar_type(leaf: NumberResult | ObjectResult) -> Type:
    """An object comes as its handle."""
    return scalar_type(np.dtype(leaf.dtype)) if isinstance(leaf, NumberResult) else INT


@dataclass(frozen=True)
class _ArraySlot:
    position: int  # among the arrays that the call's token stands for
    shape: Sequence[Value]


def _slots(kind: Kind, sizes: Iterator[Value], scalars: Iterator[Value], positions: Iterator[int]) -> Iterator[Any]:
    """For each leaf, an `_ArraySlot` or the call's scalar result."""
    for leaf in result_kinds.leaves(kind):
        if isinstance(leaf, ArrayResult):
            yield _ArraySlot(next(positions), [next(sizes) for _ in range(leaf.rank)])
        else:
            yield next(scalars)


FILL = Callee("fill", ["token", "position", "out"], ["interpreted.fill(token, position, out)"], foreign=Foreign("", ""))


def _built(t: Tracer, kind: Kind, slots: Iterator[Any], token: Value) -> Any:
    b = t.b
    match kind:
        case TupleResult(items):
            return tuple(_built(t, each, slots, token) for each in items)
        case NumberResult(weak=weak):
            return number(next(slots), weak)
        case ObjectResult(family):
            return Opaque(number(next(slots), True), family)
        case ArrayResult(shared=shared):
            slot = next(slots)
            position, shape = slot.position, slot.shape
            stored = np.dtype(kind.dtype)
            dtype = stored.newbyteorder("=")
            array = b.alloc([b.apply("max", extent, ZERO) for extent in shape], dtype)
            b.add(Call(FILL, 1), [token, constant(position), array])
            if shared:
                source, array = array, b.map(array.shape, lambda index: b.load(array, index), dtype)
                reason = "this array is also known to code that is not compiled"
                b.add(Shared(reason, writable=False, position=position), [array, source, TRUE, token])
            if not stored.isnative:
                t.heap.arrays(t).swapped.add(array)
            return Array(array, "C" if len(shape) < 2 else "?")
        case CalleeResult(module, name):
            home = importlib.import_module(module)
            return t.inputs.member(t.inputs.imported(home), f".{name}", name, getattr(home, name))
        case ConstantResult(None):
            t.fail(AdjoinError, "this call has not been compiled for")
        case ConstantResult(value):
            return value
        case EndResult():
            return interpreted.END
    return None


def _note_classes(t: Tracer, kind: Kind, result: Any, spelling: "text.Spelling") -> None:
    if isinstance(kind, TupleResult):
        for pair in zip(kind.items, result):
            _note_classes(t, *pair, spelling)
    elif isinstance(kind, CupyResult):
        array_classes.note_class(t, result, array_classes.cupy_class())
    elif isinstance(kind, ArrayResult) and spelling.keeps_classes and t.cuda.twins:
        arrays = [each for each in spelling.lent if isinstance(each, Array)]
        if all(len(array_classes.of_array(t, each)) == 1 for each in arrays):  # or it has followed a copy to the host
            array_classes.note_class(t, result, np.ndarray)
        t.cuda.classes.add(np.ndarray)


def _keep(t: Tracer, lent: Any) -> None:
    """The interpreter holds on to a copy, which would not see a change."""
    if isinstance(lent, Closure):
        t.fail(AdjoinError, "this call keeps a function that differentiated code made. Define it outside.")
    if isinstance(lent, Object):
        t.state[lent] = {**t.state.get(lent, {}), Key.KEPT: True}
    else:
        t.b.add(Copied("this call keeps the array", kept=True), [t.b.alloc([0], lent.dtype), lent.ir, TRUE])


def _require_apart(t: Tracer, written: Any, lent: Sequence[Any]) -> None:
    """The copies that come from a device do not overlap as their originals do."""
    if t.settings.stages.device and isinstance(written, Array):
        if any(isinstance(x, Array) and x is not written and origin(x.ir) is origin(written.ir) for x in lent):
            t.fail(AdjoinError, "this call writes to a device array that it is also given a view of. Pass a copy.")


def _write_back(t: Tracer, target: Any, final: Array) -> None:
    if isinstance(target, Object):
        t.write(target, Key.ITEMS, Vector(Hole(final.ir.type.element, True), final.ir.shape[0], (final.ir,)))
    else:
        indexing.assign(t, target, final)
