"""Puts the stages together: from requests to the text of a module."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from adjoin.compiler.backend.derivative import Derivative
from adjoin.compiler.backend.entries import write_entry
from adjoin.compiler.backend.kernel import kernel_plan
from adjoin.compiler.backend.module import Module, importable, paragraph
from adjoin.compiler.base import limits
from adjoin.compiler.base.effort import Effort
from adjoin.compiler.base.errors import Unsupported, describe, refusal
from adjoin.compiler.base.lock import compiling
from adjoin.compiler.driver import explain, relocation
from adjoin.compiler.driver.changing import Draft
from adjoin.compiler.driver.dispatch import fallback_memory, observed_in_a_run
from adjoin.compiler.driver.pipeline import derive
from adjoin.compiler.driver.table import Table
from adjoin.compiler.frontend.trace import site_of
from adjoin.compiler.ir.nodes import Call
from adjoin.compiler.passes.order import THREADS
from adjoin.compiler.signature.interface import Interface, Slot
from adjoin.compiler.signature.request import Observed, Request
from adjoin.compiler.signature.variant import Blueprint, Test, fingerprint
from adjoin.runtime.codegen import status
from adjoin.runtime.codegen.stored import has_threads
from adjoin.runtime.entry import is_literal
from adjoin.runtime.headroom import free_memory
from adjoin.runtime.interpreted import home_of
from adjoin.runtime.structures import is_trusted
from adjoin.runtime.version import __version__

BANNER = "# Written by adjoin"
STAGES = 4  # tracing, optimising, differentiating and writing
Observe = Callable[[Request, Sequence[Any]], Observed]


@dataclass(frozen=True)
class Emitted:
    """A standalone module, and its large arrays by their keys."""

    text: str
    tables: Mapping[str, NDArray[Any]]
    on_device: bool


@contextlib.contextmanager
def _compiling(request: Request) -> Iterator[None]:
    """The limits leave room for each kind of nesting, but not for the most of all kinds at once."""
    try:
        with compiling(), status.task(request.name, lambda: STAGES):
            yield
    except RecursionError:
        raise limits.out_of_stack(site_of(request.function)) from None


def _target(request: Request, derivative: Derivative) -> str:
    return "cuda" if derivative.interface.on_device else "python" if request.backend == "python" else "cpu"


def blueprint(request: Request, arguments: Mapping[str, Any], observed: Observed) -> Draft:
    disabled = request.disabled if has_threads() else request.disabled | {THREADS.name}
    with _compiling(request):
        derivative = derive(replace(request, observed=observed, disabled=disabled), arguments)
        module = Module(_target(request, derivative), request.signature.parameters)
        name = module.names.fresh(f"{request.name}_{request.mode}")
        status.next_stage("writing")
        kernels = write_entry(module, request, derivative, name)
    interface = derivative.interface
    guards = [guard for guard in interface.guards if guard.origin.captured or guard.description is None]
    tests = [
        Test(guard.origin.path, guard.description, guard.description or fingerprint(guard.expected)) for guard in guards
    ]
    captured = [leaf.origin.path for leaf in interface.leaves if leaf.origin.captured]
    paths = {id(guard.expected): guard.origin.path for guard in interface.guards}
    externals = {name: paths.get(id(thing)) or _imported(thing) for name, thing in module.externals.items()}
    plan = Blueprint(module.text([f"{BANNER} for {request.name}.{request.mode}."]), name, tests, captured, externals)
    plan = replace(plan, constants=interface.constants, varying=interface.varying, needed=interface.needed)
    plan = replace(plan, repeatable=derivative.repeatable, communicates=interface.communicates)
    plan = replace(plan, written=[*(x.origin.path for x in interface.leaves if x.written), *interface.written_objects])
    if _target(request, derivative) == "cpu":
        plan = replace(plan, kernel=kernel_plan(request, derivative, kernels[0].name, kernels[0].leaves))
    if interface.dynamic:
        read = [x.origin for x in interface.leaves if not x.opaque]
        read += [x.origin for x in guards if type(x.expected) in (int, bool, str)]
        foreign = [op.callee.foreign for op in derivative.primal.body.walk() if isinstance(op, Call)]
        plan = replace(
            plan,
            dynamic=True,
            observed=repr(observed),
            unsure=any(op.callee.foreign.unseen for op in interface.rule_calls),
            watched=[each.path for each in read] if interface.watcher else [],
            watcher=interface.watcher.short if interface.watcher else "",
            warnings=explain.in_loops(derivative.primal),
            obstacles=list(dict.fromkeys(describe(x.site, x.why) for x in foreign if x and x.site)),
        )
    expected = [guard.expected for guard in guards]
    plan = relocation.anchored(plan, expected, _users_strings(interface, observed))
    return Draft(plan, expected, module.externals, derivative)


def _users_strings(interface: Interface, observed: Observed) -> Iterator[str]:
    """Text that has each string that the trace was given, but for the constants of code."""
    yield repr(list(observed.values()))
    for guard in interface.guards:
        yield guard.origin.path
        yield guard.description or (repr(guard.expected) if is_literal(guard.expected) else "")


def _imported(thing: object) -> str | None:
    home = home_of(thing) if is_trusted(thing) or inspect.isbuiltin(thing) else None
    return home and f"__import__('sys').modules[{home[0]!r}].{home[1]}"


def _settled(
    request: Request, arguments: Mapping[str, Any], observe: Observe = observed_in_a_run
) -> tuple[Request, Derivative]:
    """A function that calls the interpreter is run once, on the example, to see what it gets."""
    with _compiling(request):
        derivative = derive(request, arguments)
    if derivative.interface.dynamic:
        request = replace(request, observed=observe(request, list(arguments.values())), effort=Effort())
        with _compiling(request):
            derivative = derive(request, arguments)
    return request, derivative


def explanation(request: Request, arguments: Sequence[Any], observe: Observe) -> str:
    """Of the gradient, or if the result is no real number, of the pullback."""
    named = dict(zip(request.signature.parameters, arguments))
    request, derivative = _settled(request, named, observe)
    request = replace(request, effort=Effort())
    result, whole, memory = derivative.interface.result, derivative, request.memory
    with _compiling(request):
        if isinstance(result, Slot) and not result.type.rank and result.type.dtype.kind == "f":
            request = replace(request, mode="grad")
        if request.mode == "grad" or memory:
            whole = derive(replace(request, memory=None), named)
        if memory is None and explain.tape_size(whole) > (free := free_memory()):
            memory = fallback_memory(free)
        bounded = derive(replace(request, memory=memory), named) if memory else None
    where = {"cpu": "compiled", "cuda": "on the device", "python": "as Python"}[_target(request, derivative)]
    return Table(f"{explain.table(whole, where)}\n\n{explain.memory_use(whole, bounded, memory)}")


def standalone(requests: Sequence[tuple[Request, Mapping[str, Any]]], command: str, data_file: str) -> Emitted:
    """A module that needs nothing but the runtime, and serves every shape."""
    settled = [(*_settled(request, arguments), arguments) for request, arguments in requests]
    requests, derivatives = [(each[0], each[2]) for each in settled], [each[1] for each in settled]
    targets = [_target(request, derivative) for (request, _), derivative in zip(requests, derivatives)]
    if "cuda" in targets and len(set(targets)) > 1:
        raise refusal(None, "some of these functions run on a device, and some do not", "Emit them to two files.")
    module = Module(
        targets[0],
        [name for request, _ in requests for name in request.signature.parameters],
        standalone=True,
    )
    module.data_file = data_file
    names = [module.names.fresh(f"{request.name}_{request.mode}") for request, _ in requests]
    general = []
    with _compiling(requests[0][0]):
        status.next_stage("writing")
        for name, (request, arguments), derivative in zip(names, requests, derivatives):
            fallback = module.names.fresh(f"_{name}_for_any_shapes") if derivative.interface.assumed else ""
            write_entry(module, request, derivative, name, fallback=fallback)
            if fallback:
                general.append((request, arguments, fallback))
        if general:
            module.functions.append(
                [*paragraph("The rest serves other relations of sizes, as when an axis of length 1 is broadcast.")]
            )
        for request, arguments, fallback in general:
            write_entry(module, request, derive(request, arguments, speculative=False), fallback, public=False)
    try:
        sources = {name: importable(thing) for name, thing in module.externals.items()}
    except Unsupported as error:
        raise refusal(None, error.reason, error.cure) from None
    imports = sorted(
        f"from {source} import {own}" + (f" as {name}" if name != own else "")
        for name, (source, own) in sources.items()
    )
    text = module.text(
        # Python would take "coding:" in the first two lines for the name of an encoding.
        [f"{BANNER} {__version__}. Do not edit it.", "# To change it, change the source and run:", *paragraph(command)],
        # Only the user's project knows which of these modules are its own.
        ["", "# isort: off", *imports, "# isort: on"] if imports else [],
    )
    return Emitted(text, module.tables, module.device)
