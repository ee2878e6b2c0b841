"""Compiles one call of a method, such as `loss.grad(x, k)`, as a function that Numba code can call.

The call is traced as one inside differentiated code is, so every method that nests is served.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba import types

from adjoin.compiler.backend.finish import finish
from adjoin.compiler.backend.functions import write_functions
from adjoin.compiler.backend.module import Module
from adjoin.compiler.backend.statements import uses_tape
from adjoin.compiler.base.errors import refusal
from adjoin.compiler.base.lock import compiling
from adjoin.compiler.derive.event_counts import count_events
from adjoin.compiler.driver import cache
from adjoin.compiler.driver.explain import interpreted
from adjoin.compiler.frontend.trace import trace
from adjoin.compiler.ir.nodes import Function
from adjoin.compiler.passes.order import BEFORE, THREADS
from adjoin.compiler.passes.stages import Stages
from adjoin.compiler.signature.examples import example_of
from adjoin.compiler.signature.interface import Interface, Leaf, Slot, Tree
from adjoin.compiler.signature.request import MODES, Request, name_of
from adjoin.runtime.codegen.arrays import reshape
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.njit.callers import OUTSIDE, Script


def compiled_call(method: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A Numba dispatcher that takes such arguments, given by their Numba types."""
    owner, name = getattr(method, "__self__", method), name_of(method)
    if owner._memory is not None or owner._progress or owner._backend in ("cuda", "record"):
        options = 'memory=, progress=, backend="cuda" or backend="record"'
        raise AdjoinError(f"{name} has {options}, which @njit code cannot use.\n{OUTSIDE}")
    if method is not owner and method.__name__ not in set(MODES) - {"vjp"}:
        raise AdjoinError(f"what {method.__name__} gives has no place in @njit code.\n{OUTSIDE}")
    given = {f"argument_{k + 1}": kind for k, kind in enumerate(args)}
    parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in given]
    parameters += [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in keywords]
    request = Request(method, name, inspect.Signature(parameters), "jvp", (), False, False, "cpu", order=0)
    examples = {key: _example(kind, name) for key, kind in (given | dict(keywords)).items()}
    with compiling():
        return _Call(request, examples, speculative=True).dispatcher()


def _example(kind: Any, name: str) -> Any:
    if isinstance(kind, types.Literal) and isinstance(kind.literal_value, (int, str)):
        return kind.literal_value
    if isinstance(kind, types.BaseTuple):
        return tuple.__new__(getattr(kind, "instance_class", tuple), [_example(each, name) for each in kind])
    if isinstance(kind, types.Array) and kind.layout == "A":
        return np.stack([example_of(kind)] * 2, axis=-1)[..., 0]
    if (example := example_of(kind)) is None and kind != types.none:
        raise AdjoinError(
            f"@njit code can give {name} numbers, arrays and tuples of them, but not a {kind}.\n{OUTSIDE}"
        )
    return example


class _Call(Script):
    """Writes what an entry function does, in the Python that Numba compiles."""

    def __init__(self, request: Request, examples: dict[str, Any], speculative: bool) -> None:
        super().__init__({})
        self.request, self.examples = request, examples
        traced, self.interface = trace(request, examples, speculative)
        _refuse_what_needs_python(traced, self.interface)
        stages = Stages(request.disabled | {THREADS.name})  # the threads are the caller's to use
        function, self.results = stages.optimise(traced, BEFORE), len(traced.body.yields)
        if (nudge := self.interface.nudge) is not None:
            outputs = [k for k, result in enumerate(function.body.yields) if result.type.inexact]
            kept, order = range(self.results), self.interface.inner_order
            function, _ = count_events(function, [nudge], outputs, kept, order, stages.versions)
        [self.function] = finish(stages.finished(function, None))

    def confirming(self) -> list[str]:
        """Where the sweeps have counted an event, the method itself is called, which confirms its derivative."""
        names = [f"__result_{k}__" for k in range(len(self.function.body.yields))]
        if not (counts := names[self.results :]):
            return []
        request, result, types = self.request, self.interface.result, [x.type for x in self.function.body.yields]

        def call(*arguments: Any) -> tuple[Any, ...]:
            found = dict(_parts(result, request.call(arguments)))
            return tuple(
                np.array(found[k], types[k].dtype, order="C")[() if types[k].rank is None else ...]
                for k in range(len(found))
            )

        kinds = [numba.from_dtype(x.dtype) for x in types]
        kinds = [x if own.rank is None else numba.types.Array(x, own.rank, "C") for x, own in zip(kinds, types)]
        declared = ", ".join(f"{name}={self.known(kind)}" for name, kind in zip(names[: self.results], kinds))
        return [
            f"if {' or '.join(counts)}:",
            f"    with {self.known(numba.objmode)}({declared}):",
            f"        {', '.join(names[: self.results])}, = {self.known(call)}({', '.join(self.examples)})",
        ]

    def kernel(self) -> Any:
        module = Module("cpu")
        [name] = write_functions(module, [self.function], [f"_{self.request.name}"])
        return getattr(cache.load(module.text(["# Written by adjoin for a call in Numba."]), module.externals), name)

    def read(self, leaf: Leaf) -> str:
        """Globals are frozen, as Numba's own are."""
        source = self.known(np.array(leaf.example, order="C")[()]) if leaf.origin.captured else leaf.origin.path
        if not leaf.type.is_array:
            return f"{self.known(leaf.type.dtype.type)}({source})"
        source = self.known(np.array(leaf.example)) if leaf.origin.captured and not leaf.type.rank else source
        return f"{self.known(reshape)}({self.known(np.ascontiguousarray)}({source}), {source}.shape)"

    def built(self, tree: Any) -> str:
        if isinstance(tree, Slot):
            return f"__result_{tree.position}__"
        if not isinstance(tree, Tree):
            return self.known(tree)
        if not issubclass(tree.cls, tuple):
            reason = f"this gives a {tree.cls.__name__}, and @njit code can take numbers, arrays and tuples of them"
            raise refusal(self.interface.return_site, reason, OUTSIDE)
        items = "".join(f"{self.built(child)}, " for child in tree.children.values())
        return f"({items})" if tree.cls is tuple else f"{self.known(tree.cls)}({items})"

    def dispatcher(self) -> Any:
        interface, name, parameters = self.interface, self.request.name, ", ".join(self.examples)
        names = [leaf.name for leaf in interface.leaves]
        lines = [f"{leaf.name} = {self.read(leaf)}" for leaf in interface.leaves]
        if interface.assumed:
            general = self.known(_Call(self.request, self.examples, speculative=False).dispatcher())
            lines = [f"__given__ = ({parameters},)", *lines]
            lines += [f"if not ({' and '.join(interface.assumed)}):", f"    return {general}(*__given__)"]
        flags = (x for x in interface.guards if not x.origin.captured and type(x.expected) in (bool, int))
        for condition in (*interface.fixed, *(f"{x.origin.path} == {x.expected}" for x in flags)):
            message = f"{name} needs a constant, and took {condition} for it. In @njit code, write it in the call."
            lines += [f"if not ({condition}):", f"    raise {self.known(AdjoinError)}({message!r})"]
        results = [f"__result_{k}__" for k in range(len(self.function.body.yields))]
        lines += self.run(self.kernel(), names, results, uses_tape(self.function.body.ops))
        return self.compiled(
            list(self.examples), [*lines, *self.confirming(), f"return {self.built(interface.result)}"]
        )


def _parts(tree: Any, value: Any) -> Iterator[tuple[int, Any]]:
    """What a result has at each slot of its structure."""
    if isinstance(tree, Slot):
        yield tree.position, value
    elif isinstance(tree, Tree):
        for child, item in zip(tree.children.values(), value):
            yield from _parts(child, item)


def _refuse_what_needs_python(function: Function, interface: Interface) -> None:
    for _, site, why in interpreted(function):
        raise refusal(site, f"{why}, so this line needs the interpreter, which @njit code does not have", OUTSIDE)
    for leaf in interface.leaves:
        if leaf.opaque or leaf.written:
            what = "changes" if leaf.written else "needs the interpreter for"
            raise refusal(leaf.written or interface.return_site, f"a call from @njit code {what} {leaf.name}", OUTSIDE)
