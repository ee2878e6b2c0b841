"""A function that has turned out to be hot is compiled from its next call on, if the compiler takes it."""

import functools
from types import FunctionType
from typing import Any

from adjoin.compiler.record import heat, kernels
from adjoin.compiler.record.python.calls import usual
from adjoin.compiler.record.registry import Handler, claims
from adjoin.compiler.record.state import ACTIVE
from adjoin.runtime.structures import is_trusted

LEAST_ENTRIES = 100  # for each call, below which a compiled call costs more than recording does
_cold: dict[heat.Name, str] = {}  # why not, after all


@claims
def _hot(function: Any) -> Handler | None:
    if type(function) is not FunctionType or heat.samples[name := heat.name_of(function.__code__)] < heat.HOT:
        return None
    tape = ACTIVE.tape
    if name in _cold:
        tape.uncompiled[function.__code__] = _cold[name]
    if name in _cold or is_trusted(function) or function.__code__ is tape.outermost_code:
        return None
    return functools.partial(_call, function, name, usual(function))


def _call(function: Any, name: heat.Name, recorded: Handler, /, *args: Any, **keywords: Any) -> Any:
    tape = ACTIVE.tape
    if name in _cold:
        return recorded(*args, **keywords)
    if name not in heat.long_running:
        before = len(tape.entries)
        result = recorded(*args, **keywords)
        if len(tape.entries) - before >= LEAST_ENTRIES:
            heat.long_running.add(name)
        elif len(tape.entries) > before:
            _cold[name] = "each call does too little to be worth compiling"
        return result
    if (result := kernels.call(tape, function, args, keywords)) is not kernels.REFUSED:
        return result
    if function.__code__ in tape.uncompiled:
        _cold[name] = tape.uncompiled[function.__code__]
    return recorded(*args, **keywords)
