"""A variant is the code for one kind of call, with the tests that tell whether a call is of that kind.

The entry function tests the arguments' types and sizes. The tests here cover the rest: which functions, classes and
constants the code reached. Each is a path, an expression over the parameters and the function itself.
"""

import ast
import hashlib
import re
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numba
import numpy as np

from adjoin.compiler.base.spelling import key_text
from adjoin.compiler.signature import bytecode
from adjoin.compiler.signature.interface import FUNCTION
from adjoin.compiler.signature.numba_functions import callee_of, frozen, implementation, overload
from adjoin.compiler.signature.parallel_ufuncs import serial_twin
from adjoin.compiler.signature.request import Observed
from adjoin.compiler.signature.user_rules import RULES
from adjoin.runtime import packing
from adjoin.runtime.entry import describe, distinct, is_literal
from adjoin.runtime.foreign import holds_reals
from adjoin.runtime.structures import class_of, stand_in

ROOT, STEP_END = re.compile(r"(?<![\w.])__"), re.compile(r"[.\[), ]|$")  # where a path within another starts and ends
LAZY_MEMBERS = {"__slotnames__", "__annotations__"}  # Python adds these to a class when it first needs them


def has_members(cls: type, expected: tuple[tuple[str, ...], ...]) -> bool:
    """`expected` has the name of each class in the order of lookup, and then the names that it defines."""
    bases = cls.__mro__
    if len(bases) != len(expected) + 1:
        return False
    for base, names in zip(bases, expected):
        if (found := (base.__name__, *base.__dict__)) != names and not {*found} ^ {*names} <= LAZY_MEMBERS:
            return False
    return True


def members_condition(cls: type, path: str) -> str:
    """That a class has the bases and the members that it has now. One with no base is spared the call."""
    names = tuple((base.__name__, *vars(base)) for base in cls.__mro__[:-1])
    general = f"__has_members__({path}, {key_text(names)})"
    quick = f"{path}.__mro__[1].__base__ is None and (*{path}.__dict__,) == {key_text(names[0][1:])}"
    return general if names[1:] else f"{quick} or {general}"


HELPERS = {
    "__has__": hasattr,
    "__has_members__": has_members,
    "__holds_reals__": holds_reals,
    "__class_of__": class_of,
    "__distinct__": distinct,
    "__stand_in__": stand_in,
    "__describe__": describe,
    "__rules__": RULES,
    "__overload__": overload,
    "__frozen__": frozen,
    "__serial_twin__": serial_twin,
    "__joined__": packing.joined,
    "__places__": packing.places,
    "__key_order__": packing.key_order,
    "__callee_of__": callee_of,
    "__implementation__": implementation,
}  # what paths may call


class Test(NamedTuple):
    """What `path` gives must have the `description`, or without one be the very object that it gave at first.

    `fingerprint` recognises that object in another process; None if nothing can.
    """

    path: str
    description: str | None
    fingerprint: str | None


class Span(NamedTuple):
    """Where a function stands: the `lines` of its steps, and the text of each line from their first to their last."""

    file: str
    lines: list[int]
    texts: list[str]


class KernelPlan(TypedDict):
    """How `vmap` calls the compiled function of this `name`. Leaves and results go by their positions."""

    name: str
    leaves: list[list[str]]  # the path and the dtype of each
    taken: list[int]  # those that are its parameters
    written: list[int]
    held: list[int]  # the numbers whose values the code may rely on
    results: dict[str, int]  # by the text of its path in the entry's result, where each number or array comes from


@dataclass(frozen=True)
class Blueprint:
    """All that another process needs to use a variant. `captured` and `externals` hold paths."""

    text: str
    entry: str
    tests: Sequence[Test]
    captured: Sequence[str]
    externals: dict[str, str | None]
    constants: dict[str, str] = field(default_factory=dict)  # these three are as an Interface has them
    varying: Sequence[str] = ()
    needed: bool = False
    repeatable: bool = False  # whether a call may run twice without anyone noticing
    communicates: bool = False  # then it must never start again
    written: Sequence[str] = ()  # the paths of the arrays and objects that it changes
    kernel: KernelPlan | None = None
    spans: Sequence[Span] = ()  # of the code that its tests expect
    movable: bool = False  # whether its text can be rewritten for other spans
    dynamic: bool = False  # whether it calls the interpreter; what follows is about those calls
    observed: str = "{}"
    unsure: bool = False  # whether a rule has one that has not run yet
    watched: Sequence[str] = ()  # what they must not change
    watcher: str = ""
    warnings: Sequence[str] = ()
    obstacles: Sequence[str] = ()  # why those that have source could not be compiled

    def outcomes(self) -> Observed:
        found: Observed = ast.literal_eval(self.observed)
        return found

    @property
    def portable(self) -> bool:
        return all(test.fingerprint is not None for test in self.tests) and None not in self.externals.values()


def fingerprint(value: Any) -> str | None:
    if isinstance(value, types.CodeType):
        return bytecode.digest(value)
    if isinstance(value, type):
        declared = [
            (each.name, each.init, each.kw_only) for each in getattr(value, "__dataclass_fields__", {}).values()
        ]
        shape = getattr(value, "_fields", None), getattr(value, "__dataclass_params__", None), declared
        return f"{value.__module__}.{value.__qualname__} {hashlib.sha256(repr(shape).encode()).hexdigest()}"
    if isinstance(value, numba.types.Type):
        return f"Numba's {value}"
    if isinstance(value, (types.ModuleType, np.ufunc)) or is_literal(value):
        return describe(value)
    name = getattr(value, "__qualname__", None)
    if not isinstance(name, str) or "<" in name or _is_bound(value):
        return None
    # A wrapper takes the name of what it wraps, but not its code.
    file = getattr(getattr(value, "__code__", None), "co_filename", "")
    return f"{getattr(value, '__module__', '')}.{name} {type(value).__name__} {file}"


def _is_bound(value: Any) -> bool:
    return not isinstance(getattr(value, "__self__", None), (types.ModuleType, types.NoneType))


def follower(paths: Sequence[str], parameters: Sequence[str]) -> Callable[..., tuple[Any, ...]]:
    """A function of the differentiated function and its arguments that gives what the paths lead to."""
    code = f"lambda {', '.join([FUNCTION, *parameters])}: ({''.join(f'{path}, ' for path in paths)})"
    follow: Callable[..., tuple[Any, ...]] = eval(code, dict(HELPERS))
    return follow


@dataclass(frozen=True, eq=False)
class Variant:
    """`enter(function, *arguments)` gives what `run` takes after them, or None if a test fails. It may raise."""

    plan: Blueprint
    enter: Callable[..., list[Any] | None]
    run: Callable[..., Any]


def make_variant(
    plan: Blueprint, expected: Sequence[object], parameters: Sequence[str], module: types.ModuleType
) -> Variant:
    scope, known = dict[str, Any](HELPERS, __module__=module), dict[str, str]()
    conditions, identical = ["True"], {test.path for test in plan.tests if test.description is None}
    for k, test in enumerate(plan.tests):
        if test.path in known or test.description is not None and test.path in identical:
            continue
        path, name = _shortened(test.path, known), f"__expected_{k}__"
        scope[name] = expected[k]
        same, looks = f"{path} is {name}", f"__describe__({path}) == {test.description!r}"
        if test.description is None:
            conditions.append(same)
            known[test.path] = name
        else:
            conditions.append(looks if type(expected[k]) in (list, dict) else f"({same} or {looks})")
    # The interpreter calls these very objects, so others with the same code will not do.
    externals = {name: path for name, path in plan.externals.items() if path and path not in identical}
    conditions += [f"{path} is __module__.{name}" for name, path in externals.items()]
    captured = f"({''.join(f'{_shortened(path, known)}, ' for path in plan.captured)})" if plan.captured else ""
    code = f"lambda {', '.join([FUNCTION, *parameters])}: [{captured}] if {' and '.join(conditions)} else None"
    return Variant(plan, eval(code, scope), getattr(module, plan.entry))


def _shortened(path: str, known: dict[str, str]) -> str:
    """Where an earlier test has found the very object, the path goes on from its name."""
    ends = [end.start() for end in STEP_END.finditer(path)]
    starts = [each for root in ROOT.finditer(path) for end in ends if (each := path[root.start() : end]) in known]
    if not starts:
        return path
    start = max(starts, key=len)
    head, *rests = path.split(start)
    return head + "".join((start if re.match(r"\w", rest) else known[start]) + rest for rest in rests)
