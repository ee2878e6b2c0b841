"""`vmap`: a function for one member of a batch, as one for all of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.api import Differentiable
from adjoin.compiler.batches.batch import Batch, Level, numbers_of
from adjoin.compiler.batches.compiled import Loop, Unfit, stacks_for, whole_call
from adjoin.compiler.library.base.registry import nests
from adjoin.compiler.route.router import is_recording
from adjoin.compiler.signature import axes
from adjoin.compiler.signature.pytree import Path
from adjoin.compiler.signature.request import DIRECT
from adjoin.compiler.signature.variant import Variant, follower
from adjoin.runtime import structures
from adjoin.runtime.errors import AdjoinError


@nests
def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, backend: str | None = None
) -> Callable[..., Any]:
    """Make a function run once for each member of a batch, in compiled code and on threads, as `jax.vmap` does.

    Parameters
    ----------
    function : callable
        Any function, or a method such as `loss.grad`. Its arguments are not changed.
    in_axes : int, None or a tuple with one entry for each positional argument
        The axis along which the members lie, or None for what they share. An entry may have the structure of its
        argument, to any depth. Keyword arguments are mapped along their first axis.
    out_axes : int, None or a structure of them
        Where that axis goes in each result, or None for a result that the members share.
    backend : str, optional
        As for `differentiate`. A differentiated function and its methods have their own.

    Returns
    -------
    callable
        It takes the batch, and gives the members' results, stacked.

    Examples
    --------
    >>> slope = adjoin.grad(lambda x, n: x**n)
    >>> adjoin.vmap(slope, in_axes=(0, None))(np.array([1.0, 2.0]), 3)
    array([ 3., 12.])
    """
    if not callable(function):
        raise AdjoinError(f"vmap needs a function, not {function!r}")
    both = axes.frozen(in_axes, structures.children, "in_axes"), axes.frozen(out_axes, structures.children, "out_axes")
    return functools.partial(vmapped, _method(function, backend), *both)


def _method(function: Any, backend: str | None) -> Any:
    """What is called for each member: a `vmap`, or a method that is one call of compiled code."""
    owner = getattr(function, "__self__", function)
    if not isinstance(owner, Differentiable):
        if not _is_vmap(function):
            return Differentiable(function, backend=backend or "auto").value
        if backend is None:
            return function
    elif backend in (None, owner._backend):
        if function is owner or function.__name__ == "value":
            return owner.value
        if function.__name__ in DIRECT and not owner._meaning.holomorphic:
            return function
        return Differentiable(function, backend=owner._backend).value
    raise AdjoinError("this function has a backend of its own.\nGive backend= where it is made, and not to this vmap.")


def _is_vmap(function: Any) -> bool:
    return (
        type(function) is functools.partial
        and function.func is vmapped
        and len(function.args) == 3
        and not function.keywords
    )


@nests
def vmapped(method: Any, in_axes: axes.Axes, out_axes: axes.Axes, /, *args: Any, **kwargs: Any) -> Any:
    levels = [Level(in_axes, out_axes)]
    while _is_vmap(method):
        method, *inner = method.args
        levels.append(Level(*inner))
    batch = Batch(levels, (args, kwargs))
    first, variant = _first(method, batch)
    numbers = numbers_of(first)
    stacks = None if variant is None else _together(method, variant, batch, numbers)
    if stacks is None:
        rest = [_numbers(method, batch, k, numbers) for k in range(1, batch.count)]
        stacks = {path: np.stack([each[path] for each in (numbers, *rest)]) for path in numbers}
    return batch.result(first, stacks)


def _call(method: Any, batch: Batch, k: int) -> Any:
    args, kwargs = batch.member(k)
    try:
        return method(*args, **kwargs)
    except Exception as error:
        error.add_note(f"This is member {', '.join(map(str, batch.index(k)))} of the batch.")
        raise


def _numbers(method: Any, batch: Batch, k: int, first: dict[Path, Any]) -> dict[Path, Any]:
    found = numbers_of(_call(method, batch, k))
    if found.keys() != first.keys() or any([np.shape(found[path]) != np.shape(first[path]) for path in first]):
        raise ValueError(f"{axes.UNEQUAL_RESULTS}: member {', '.join(map(str, batch.index(k)))} and the first")
    return found


def _first(method: Any, batch: Batch) -> tuple[Any, Variant | None]:
    """The first member's result, and the variant that gave it, if the compiled loop can call that."""
    if is_recording() or batch.count == 1:
        return _call(method, batch, 0), None
    owner = method.__self__
    arguments = owner._arguments(*batch.member(0))
    router = owner._dispatcher(method.__name__, arguments)
    if (found := router.run_with_kernel(arguments)) is not None:
        return found  # type: ignore[no-any-return]
    first = _call(method, batch, 0)
    return router.run_with_kernel(arguments) or (first, None)


def _together(method: Any, variant: Variant, batch: Batch, first: dict[Path, Any]) -> dict[Path, Any] | None:
    """The stacked results, unless the members must be called one by one."""
    owner, plan = method.__self__, variant.plan.kernel
    assert plan is not None
    own, whole = owner._arguments(*batch.member(0)), owner._arguments(*whole_call(batch))
    follow = _follower(
        tuple(path for path, _ in plan["leaves"]), tuple(owner._dispatcher(method.__name__, own).parameters)
    )
    try:
        leaves = follow(owner._function, *own), follow(owner._function, *whole)
    except (AttributeError, LookupError, TypeError, ValueError):  # a leaf is computed from a member
        return None
    try:
        loop = Loop(variant, batch, stacks_for(plan, batch, *leaves), first)
    except Unfit:
        return None
    loop.run()
    stacks = loop.results()
    for k in loop.unsettled():
        for path, number in _numbers(method, batch, k, first).items():
            stacks[path][k] = number
    for path, number in first.items():
        stacks[path][0] = number
    return stacks


_follower = functools.lru_cache(maxsize=64)(follower)
