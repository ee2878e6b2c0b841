"""Calls of functions that the user has given rules. Where only one is given, the other is its transpose."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.base.errors import refusal
from adjoin.compiler.record import trees
from adjoin.compiler.record.compiled import with_new_numbers
from adjoin.compiler.record.operations import bare, is_inexact, renewed
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import reaches
from adjoin.compiler.record.python.unknown import name_of
from adjoin.compiler.record.registry import Handler, claims, handles, unread
from adjoin.compiler.record.runs import record, typed, zeros_like
from adjoin.compiler.record.sites import site_of
from adjoin.compiler.record.state import ACTIVE, Recording, plain
from adjoin.compiler.record.tape.entries import Entry, Part
from adjoin.compiler.record.tape.sweeps import Sweep
from adjoin.compiler.signature.user_rules import RULES, Rules
from adjoin.runtime.structures import stop_gradient


@claims
def _ruled(function: Any) -> Handler | None:
    found = (x for x in RULES if x.function is function or x.function is _python_function(function))
    rules = next(found, None)
    return None if rules is None else functools.partial(_call, rules, function)


def _python_function(function: Any) -> Any:
    return getattr(function, "py_func", None) if type(function).__module__.startswith("numba.") else None


def _call(rules: Rules, function: Any, /, *args: Any, **keywords: Any) -> Any:
    tape, name = ACTIVE.tape, name_of(function)
    if keywords:
        bound = inspect.signature(rules.function).bind(*args, **keywords)
        if bound.kwargs:
            tape.refuse("a function with a rule is called with keywords that have no position", "Pass them in order.")
        args = bound.args
    leaves = trees.all_leaves(args)
    if reaches(tape, function, [x for x in leaves.values() if not is_inexact(x)]):
        reason = f"{name} has a rule, but also depends on differentiated data that is not among its arguments"
        tape.refuse(reason, "Pass that data as an argument.")
    reals = {path: bare(x) for path, x in leaves.items() if is_inexact(x)}
    entry = Ruled(tape, rules, args, reals)
    for k in rules.writes:
        tape.will_write(args[k])
    result = plain(function, *args)
    if not any(node is not None for node in entry.inputs):
        return result
    written = tuple(args[k] for k in rules.writes)
    # An array that it returns may be an argument, which keeps its own derivative, or a buffer that is used again.
    arrays = {path: y for path, y in trees.leaves(result).items() if isinstance(y, np.ndarray)}
    copies = {path: renewed(y) for path, y in arrays.items() if not _is_part(y, written)}
    result, _ = with_new_numbers(trees.replaced(result, copies))
    entry.bind(tape, result if not written else written if result is None else (*written, result))
    for path, copy in copies.items():
        if _is_part(arrays[path], reals.values()):
            tape.split(arrays[path], copy)
    return result


def _is_part(array: Any, others: Iterable[Any]) -> bool:
    return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others)


class Ruled(Entry):
    """`kept` has the real leaves of the arguments, and `results` those of the value."""

    __slots__ = ("rules", "args", "paths", "kept", "value", "places", "results", "stack")

    def __init__(self, tape: Recording, rules: Rules, args: Sequence[Any], reals: dict[trees.Path, Any]) -> None:
        self.inputs = [tape.node(x) for x in reals.values()]
        self.rules, self.paths, self.stack = rules, list(reals), tape.stack()
        self.args, self.kept = trees.replaced(args, reals), tape.keep(list(reals.values()))

    def bind(self, tape: Recording, value: Any) -> None:
        node, leaves = tape.append(self), trees.leaves(value)
        for position, leaf in enumerate(leaves.values()):
            tape.define(leaf, Part(node, position))
        self.value, self.places = trees.replaced(value, leaves), list(leaves)
        self.results = tape.keep([bare(x) for x in leaves.values()])

    def forward(self, sweep: Sweep) -> Any:
        return dict(enumerate(self.derivative("jvp", [typed(sweep.get(n), x) for n, x in zip(self.inputs, self.kept)])))

    def reverse(self, cotangent: Any, sweep: Sweep) -> None:
        seeds = [typed(cotangent.get(k), y) for k, y in enumerate(self.results)]
        for node, gradient in zip(self.inputs, self.derivative("vjp", seeds)):
            if node is not None:
                sweep.add(node, gradient)

    @unread
    def derivative(self, mode: str, seeds: Sequence[Any]) -> list[Any]:
        if getattr(self.rules, mode) is not None:
            return self._applied(mode, seeds)
        if self.rules in _transposing:
            reason = f"a rule calls {name_of(self.rules.function)} on a derivative, so it has no transpose"
            raise refusal(site_of(self.stack), reason, "Give it both rules.")
        # The other rule is linear in its derivatives, so its pullback at zero is its transpose.
        other, likes = ("jvp", self.kept) if mode == "vjp" else ("vjp", self.results)
        run = record(lambda *given: self._applied(other, given), list(map(zeros_like, likes)))
        _transposing.append(self.rules)
        try:
            return [callee(typed)(x, like) for x, like in zip(run.pullback(seeds), likes)]
        finally:
            _transposing.remove(self.rules)

    def _applied(self, mode: str, seeds: Sequence[Any]) -> list[Any]:
        inputs, outputs = dict(zip(self.paths, self.kept)), dict(zip(self.places, self.results))
        args, value = trees.replaced(self.args, inputs), trees.replaced(self.value, outputs)
        (source, sources), (target, targets) = ((value, outputs), (args, inputs))[:: 1 if mode == "vjp" else -1]
        given = trees.replaced(source, dict(zip(sources, seeds)), is_derivative=True)
        found = callee(getattr(self.rules, mode))(args, value, given)
        if mode == "vjp" and len(args) == 1 and not isinstance(found, (tuple, list)):
            found = (found,)
        return [self._checked(mode, found, target, path, like) for path, like in targets.items()]

    def _checked(self, mode: str, found: Any, target: Any, path: trees.Path, like: Any) -> Any:
        try:
            part = trees.part(found, target, path)
            if part is not None and np.shape(part) != np.shape(like):
                raise LookupError(path)
        except LookupError:
            reason = f"the result of the {mode} rule of {name_of(self.rules.function)} has the wrong structure or shape"
            raise refusal(site_of(self.stack), reason, "Correct the rule.") from None
        return callee(typed)(part if part is None else callee(np.asarray)(part), like)


_transposing: list[Rules] = []


@handles(stop_gradient)
def _stopped(x: Any) -> Any:
    return trees.replaced(x, {path: renewed(leaf) for path, leaf in trees.leaves(x).items()})
