"""`@numba.stencil`: which elements a kernel is applied to. `library.numba.stencils` has the loops."""

import ast
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import libcst as cst
import numba
from numba.stencils.stencil import StencilFunc

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.parsing import source
from adjoin.compiler.frontend.parsing.syntax import Syntax, descendants
from adjoin.compiler.frontend.python import calls, iteration, numba_calls
from adjoin.compiler.frontend.state.contexts import Centre
from adjoin.compiler.frontend.state.natives import Native, native, native_method
from adjoin.compiler.frontend.state.numba_frames import calling
from adjoin.compiler.frontend.state.tracer import Tracer
from adjoin.compiler.frontend.state.values import Array, Bound, Closure, is_number, kind_of
from adjoin.compiler.library.numba import stencils

Reach = tuple[tuple[int, int], ...]


@native_method(StencilFunc, "__call__")
def _call(t: Tracer, stencil: StencilFunc, /, *args: Any, out: Any = None) -> Any:
    options = t.inputs.declared(stencil, ".options", stencil.options)
    named = {key: t.peek(options, key) for key in stencil.options}
    return _apply(t, numba_calls.python_function(t, stencil), *args, out=out, **named)


@native(numba.stencil)
def _stencil(t: Tracer, func_or_mode: Any = "constant", **options: Any) -> Any:
    """One that is made inside differentiated code."""
    if not isinstance(func_or_mode, str):
        return Bound(Native(_apply), (func_or_mode,), tuple(options.items()))
    if func_or_mode != "constant":
        raise Unsupported(f"Numba has no stencil mode {func_or_mode!r}")
    return Bound(numba.stencil, (), tuple(options.items()))


def _apply(
    t: Tracer,
    kernel: Any,
    /,
    *args: Any,
    out: Any = None,
    cval: Any = None,
    neighborhood: Any = None,
    standard_indexing: Any = (),
) -> Any:
    if not args or not isinstance(first := t.definite(args[0]), Array):
        raise Unsupported("the first argument of a stencil must be an array")
    syntax = kernel.syntax if isinstance(kernel, Closure) else source.syntax_of(kernel, is_numbas=True)
    names, standard = calls.parameter_names(kernel), t.static(standard_indexing)
    # An array may be given twice, and be indexed in both ways. So each argument is told by an object of its own.
    given = [Array(x.ir, x.order) if isinstance(x, Array) else x for x in (first, *args[1:])]
    relative = {name: x for name, x in zip(names, given) if isinstance(x, Array) and name not in standard}
    subscripts = [
        node
        for node in descendants(syntax.node.body)
        if isinstance(node, cst.Subscript) and isinstance(node.value, cst.Name) and node.value.value in relative
    ]
    inferred = None if neighborhood is not None else _reach(syntax, subscripts, first.ndim)
    reach = inferred or tuple(tuple(iteration.unpack(t, pair, 2)) for pair in iteration.items(t, neighborhood))
    if len(reach) != first.ndim:
        raise Unsupported(f"this stencil has a neighborhood of {len(reach)} axes, and is given {kind_of(first)}")

    def element(t: Tracer, index: tuple[Any, ...]) -> Any:
        centre = Centre(syntax, tuple(relative.values()), tuple(map(t.integer, index)), inferred)
        with t.in_stencil(centre), calling(t, numba=True):
            result = t.definite(calls.call(t, kernel, *given))
        if not is_number(result):
            raise Unsupported(f"a stencil's kernel must return a number, not {kind_of(result)}")
        return result

    indexed = {cst.ensure_type(node.value, cst.Name).value for node in subscripts}
    others = tuple(x for name, x in relative.items() if name in indexed and x is not given[0])
    return calls.call(t, stencils.apply, Native(element), first, others, reach, cval, out)


def _reach(syntax: Syntax, subscripts: Sequence[cst.Subscript], rank: int) -> Reach:
    """The lowest and the highest offset along each axis, in all of the kernel: also in branches that never run."""
    constants, offsets = _constants(syntax), [(0,) * rank]
    for node in subscripts:
        items = [_literal(each.slice, constants) for each in node.slice]
        offset = items[0] if len(items) == 1 and isinstance(items[0], tuple) else tuple(items)
        if len(offset) != rank or not all(isinstance(each, int) for each in offset):
            reason = f"an index in the stencil {syntax.name} is not {rank} constant integers"
            raise Unsupported(reason, "Give the stencil a neighborhood.")
        offsets.append(offset)
    return tuple((min(along), max(along)) for along in zip(*offsets))


def _constants(syntax: Syntax) -> dict[str, Any]:
    """The variables that are assigned once, each with its value if that is a literal."""
    assigned = [
        (target.target.value, node.value)
        for node in descendants(syntax.node.body)
        if isinstance(node, cst.Assign)
        for target in node.targets
        if isinstance(target.target, cst.Name)
    ]
    counts = Counter(name for name, _ in assigned)
    return {name: _literal(value, {}) for name, value in assigned if counts[name] == 1}


def _literal(node: cst.CSTNode, constants: dict[str, Any]) -> Any:
    """None for anything else."""
    if isinstance(node, cst.Index):
        return _literal(node.value, constants)
    if isinstance(node, cst.Name):
        return constants.get(node.value)
    if isinstance(node, cst.Tuple):
        return tuple(_literal(each.value, constants) for each in node.elements)
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(cst.Module([]).code_for_node(node))
    return None
