"""Builds one call of the interpreter, and makes values of what it gives.

That is known only once it has run. The trace has a branch for each kind of outcome that has been seen, and ends at a
call that has none: `runtime.interpreted` tells how the run then goes on.
"""

import hashlib
import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import Site, Unsupported
from adjoin.compiler.frontend.arrays import exposure, indexing
from adjoin.compiler.frontend.arrays.view_or_copy import Shared
from adjoin.compiler.frontend.python import text
from adjoin.compiler.frontend.state import control
from adjoin.compiler.frontend.state.templates import Hole
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import (
    COMMUNICATOR,
    Array,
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
from adjoin.compiler.ir.nodes import TRUE, ZERO, Call, Callee, Copied, Foreign, Value, constant
from adjoin.compiler.ir.types import FLOAT, INT, scalar_type
from adjoin.runtime import interpreted
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.interpreted import DIGITS, Kind, Outcome
from adjoin.runtime.structures import is_trusted

RULE_CURE = (
    "Write it with what docs/supported.md lists, or give it a rule with @adjoin.vjp_rule (docs/rules.md).\n"
    "If no derivative is meant to pass through it, give it adjoin.stop_gradient(x)."
)
LOOKUPS = "contains", "is", "eq", "ne", "hash", "getitem", "get", "index", "count", "add", "discard", "remove"


def _is_for_its_writes(code: str, values: Sequence[Any], family: str, outcomes: Sequence[Outcome]) -> bool:
    """Whether a call seems to deliver through its arguments, or elsewhere in memory: not to a file or a screen."""
    callee = values[0]
    module, name = str(getattr(callee, "__module__", "")), str(getattr(callee, "__name__", ""))
    # The integers of a view are no counts or indices: they are the real numbers themselves.
    if "native" in (family, interpreted.family(callee)) or code.startswith(("\0.view(", "(\0).view(")):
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
    silent = any(each[0][0] in ("unused", "none") for each in outcomes) or re.search(r"\bout(put)?=", code)
    return bool(silent) and "__globals__" not in code and (own or numerical and "testing" not in module)


def _signature(value: Any) -> str:
    """Calls of one line with other types of argument are told apart."""
    if isinstance(value, Array) or is_number(value):
        return str(type_of(value))
    inner = parts(value) if isinstance(value, tuple) else None
    return (
        f"({', '.join(map(_signature, inner[1]))})"
        if inner
        else repr(value)
        if isinstance(value, str)
        else kind_of(value)
    )


def _place(site: Site | None, code: str, values: Sequence[Any]) -> str:
    lines = []
    while site is not None:
        lines.append(site.short.replace(" ", "_"))
        site = site.caller
    digest = hashlib.sha256(repr((lines, code, *map(_signature, values))).encode()).hexdigest()
    return f"{lines[0] if lines else '?'} {digest[:8]}"


def interpret(
    t: Tracer,
    label: str,
    code: str,
    values: Sequence[Any],
    why: str,
    guess: Kind | None = None,
    family: str = "",
    failure: Unsupported | None = None,
    then: Callable[[Any], Any] = lambda result: result,
    shape: Sequence[Value] = (),
    cure: str = RULE_CURE,
) -> Any:
    """`code` is an expression, with a NUL for each of the values. The result goes through `then`.

    `shape` is that of the result, if it is known.
    """
    if t.cuda.thread is not None or t.settings.observed is None:
        raise failure or Unsupported(why, "Compute it outside, or write it in terms of supported functions.")
    if (k := next((k for k, value in enumerate(values) if isinstance(value, Choice)), None)) is not None:

        def chosen(option: Any) -> Any:
            return interpret(
                t, label, code, [*values[:k], option, *values[k + 1 :]], why, guess, family, failure, then, shape, cure
            )

        return control.for_options(t, values[k], chosen)
    b, place, spelling = t.b, _place(t.site, code, values), text.Spelling(t, lends=True, watches=family != "log")
    users = [x for x in values if callable(x) and not is_trusted(x) and not inspect.isbuiltin(x)]
    pure = t.derivative.has_custom_rule
    if family == DIGITS:
        family = ""
    if family != "log":
        spelling.names, spelling.looks_up = exposure.names_used(code, values), label in LOOKUPS
        remembers = users or family == "" and any(isinstance(x, (Opaque, Closure)) for x in values)
        spelling.place = place if remembers and not pure else ""
    expression = spelling.fill(code, values)
    place += f" {len(spelling.lent)}"  # an outcome names what was lent by its position
    outcomes = list(t.settings.observed.get(place, ()))
    # The first outcome also tells what is wanted of the result, if it is not simply itself.
    if guess and (not outcomes or guess[0] in ("unused", "constant", "end")):
        outcomes.insert(0, (guess, (), ()))
    leaves = [leaf for each in outcomes for kind in interpreted.kinds_of(each) for leaf in interpreted.leaf_kinds(kind)]
    extents = [INT] * sum(leaf[2] for leaf in leaves if leaf[0] == "array")
    numbers = [scalar_type(np.dtype(leaf[1])) if leaf[0] == "number" else INT for leaf in leaves if leaf[0] != "array"]
    options = ", exact=True, pure=True" if pure else ", exact=True"
    if t.handlers:
        options += f", caught={spelling.fill(chr(0), [t.handlers])}"
    if related := spelling.related():
        options += f", related={{{related}}}"
    foreign = Foreign(
        *(why, failure.cure if failure else cure, failure.site if failure else None),
        keeps=(family != "log" or t.heap.reads_logs) and not pure,
        recalls=family in ("", "native", COMMUNICATOR)
        and not pure
        and (bool(users) or any(isinstance(x, (Opaque, Text, str, Closure)) for x in values)),
        writes=not pure and _is_for_its_writes(code, values, family, outcomes),
        uniform=1 + len(extents),
        unseen=place not in t.settings.observed and (not guess or guess[0] in ("constant", "end")),
        encodes=exposure.encodes(spelling.names, values) or ("object", DIGITS) in leaves,
    )
    t.inputs.interface.dynamic, t.inputs.interface.sees_types = True, True
    if not pure and (users or spelling.borrowed):
        t.inputs.interface.watcher = t.inputs.interface.watcher or t.site
    body = [f"return interpreted.call({place!r}, {outcomes!r}, lambda: {expression}{options})"]
    # Only a run shows that a call writes to its arguments, so one that is lent any is never dropped.
    effects = not pure or not outcomes or bool(spelling.lent)
    callee = Callee(label, spelling.params, body, spelling.externals, effects, pure, foreign)
    token, tag, *rest = b.add(Call(callee), spelling.args, [FLOAT, INT, *extents, *numbers]).results
    if not outcomes:
        t.fail(AdjoinError, "this call has not been compiled for")
    sizes, scalars, arrays = iter(rest[: len(extents)]), iter(rest[len(extents) :]), iter(range(len(leaves)))
    blueprints = [
        [list(_slots(kind, sizes, scalars, arrays)) for kind in interpreted.kinds_of(each)] for each in outcomes
    ]
    for outcome, (slots, *_) in zip(outcomes, blueprints):
        if shape and outcome[0] == guess:
            slots[0] = slots[0][0], shape

    def arrive(number_: int) -> Any:
        kinds, (_, written, kept) = interpreted.kinds_of(outcomes[number_]), outcomes[number_]
        result, *finals = (_built(t, kind, iter(slots), token) for kind, slots in zip(kinds, blueprints[number_]))
        for (position, _), final in zip(written, finals):
            _write_back(t, spelling.lent[position], final)
        for position in kept:
            _keep(t, spelling.lent[position])
        return then(result)

    def among(first: int) -> Any:
        if first == len(outcomes) - 1:
            return arrive(first)
        return control.branch(t, b.apply("eq", tag, constant(first)), lambda: arrive(first), lambda: among(first + 1))

    return t.known(among(0), TypeError, "")


def _slots(kind: Kind, sizes: Iterator[Value], scalars: Iterator[Value], arrays: Iterator[int]) -> Iterator[Any]:
    for leaf in interpreted.leaf_kinds(kind):
        yield (next(arrays), [next(sizes) for _ in range(leaf[2])]) if leaf[0] == "array" else next(scalars)


FILL = Callee("fill", ["token", "position", "out"], ["interpreted.fill(token, position, out)"], foreign=Foreign("", ""))


def _built(t: Tracer, kind: Kind, slots: Iterator[Any], token: Value) -> Any:
    b = t.b
    match kind:
        case ("tuple", *kinds):
            return tuple(_built(t, each, slots, token) for each in kinds)
        case ("number", _, weak):
            return number(next(slots), weak)
        case ("object", family):
            return Opaque(number(next(slots), True), family)
        case ("array", dtype, _, shared):
            (position, shape), stored = next(slots), np.dtype(dtype)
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
        case ("callee", module, name):
            home = importlib.import_module(module)
            return t.inputs.member(t.inputs.imported(home), f".{name}", name, getattr(home, name))
        case ("constant", None):
            t.fail(AdjoinError, "this call has not been compiled for")
        case ("constant", value):
            return value
    return interpreted.END if kind == ("end",) else None


def _keep(t: Tracer, lent: Any) -> None:
    """The interpreter holds on to a copy, which would not see a change."""
    if isinstance(lent, Closure):
        t.fail(AdjoinError, "this call keeps a function that differentiated code made. Define it outside.")
    if isinstance(lent, Object):
        t.state[lent] = {**t.state.get(lent, {}), Key.KEPT: True}
    else:
        t.b.add(Copied("this call keeps the array", kept=True), [t.b.alloc([0], lent.dtype), lent.ir, TRUE])


def _write_back(t: Tracer, target: Any, final: Array) -> None:
    if isinstance(target, Object):
        t.write(target, Key.ITEMS, Vector(Hole(final.ir.type.element, True), final.ir.shape[0], (final.ir,)))
    else:
        indexing.assign(t, target, final)
