"""A differentiated function as a JAX function with a custom VJP, which calls back to the host."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adjoin.compiler.bridges.calls import Arrays, Bridge, Call, Result
from adjoin.compiler.signature import pytree
from adjoin.runtime.errors import AdjoinError

LIKE_CURE = "JAX must know the shapes ahead. Give to_jax a function of the arguments that has them: like=lambda u, k: u"


def to_jax(
    function: Callable[..., Any], *, like: Callable[..., Any] | None = None, **options: Any
) -> Callable[..., Any]:
    """Make a function that `jax.grad`, `jax.jit` and `jax.vmap` can take.

    Parameters
    ----------
    function : callable
        A function of NumPy arrays.
    like : callable, optional
        A JAX function of the same arguments whose result has the structure, shapes and types of this one's. Without it
        the result must be a real number.
    **options
        As for `differentiate`, but for `wrt`.

    Returns
    -------
    callable
        It takes and gives JAX arrays.

    Examples
    --------
    >>> import jax
    >>> jax.grad(adjoin.to_jax(lambda x: np.sum(x**2)))(jax.numpy.ones(2)).tolist()
    [2.0, 2.0]
    """
    return _JaxBridge(function, options, like)


class _JaxBridge(Bridge):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any], like: Callable[..., Any] | None) -> None:
        importlib.import_module("jax")  # if it is missing, that is said here and not at the first call
        super().__init__(function, options)
        self._like, self._recipe = like, (function, options, like)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import jax

        call, inputs = self._split(args, kwargs, lambda x: isinstance(x, jax.Array))
        if self._like is None:
            real = (np.finfo(x.dtype).dtype for x in inputs if np.issubdtype(x.dtype, np.inexact))
            model = jax.ShapeDtypeStruct((), jax.numpy.result_type(float, *real))
        else:
            model = self._like(*args, **kwargs)
        shaped = pytree.leaves(model, lambda x: hasattr(x, "shape") or isinstance(x, (int, float, complex)))
        shapes = {path: jax.ShapeDtypeStruct(np.shape(x), jax.numpy.result_type(x)) for path, x in shaped.items()}
        outputs = _operation(call, shapes)(*inputs)
        return pytree.replaced(model, dict(zip(shapes, outputs)))


def _fitted(result: Result, shapes: dict[pytree.Path, Any], name: str) -> Arrays:
    arrays = dict(zip(result.paths, result.arrays))
    found, expected = ({path: x.shape for path, x in each.items()} for each in (arrays, shapes))
    if found != expected:
        raise AdjoinError(f"{name} gives shapes {[*found.values()]}, not {[*expected.values()]}.\n{LIKE_CURE}")
    return [arrays[path].astype(x.dtype, casting="same_kind") for path, x in shapes.items()]


def _operation(call: Call, shapes: dict[pytree.Path, Any]) -> Any:
    import jax

    name = call.request.name

    def on_host(work: Callable[..., Any], results: Any, *arrays: Any) -> Any:
        def run(*given: Any) -> Any:
            return work(*([np.asarray(x) for x in each] for each in given))

        if any(isinstance(x, jax.core.Tracer) for each in arrays for x in each):
            return jax.pure_callback(run, results, *arrays, vmap_method="sequential")
        # JAX would compile a program around each new callback.
        return [x if x is None else jax.numpy.array(x, like.dtype) for x, like in zip(run(*arrays), results)]

    def value(*inputs: Any) -> Any:
        return on_host(lambda arrays: _fitted(call.plain(arrays), shapes, name), list(shapes.values()), inputs)

    def forward(*primals: Any) -> Any:
        """Only arrays can be kept for the reverse pass, so that runs the function again."""
        inputs, wanted = [jax.numpy.asarray(x.value) for x in primals], [() if x.perturbed else None for x in primals]

        def run(arrays: Arrays) -> Arrays:
            return _fitted(call.vjp(arrays, [x is not None for x in wanted])[0], shapes, name)

        outputs = on_host(run, list(shapes.values()), inputs)
        return outputs, (inputs, outputs, wanted)  # the flags are kept as structure, which JAX does not trace

    def reverse(kept: Any, cotangents: Sequence[Any]) -> Any:
        inputs, outputs, wanted = kept
        wanted = [x is not None and np.issubdtype(each.dtype, np.inexact) for x, each in zip(wanted, inputs)]
        zero = jax.custom_derivatives.SymbolicZero
        seeds = [jax.numpy.zeros_like(y) if isinstance(d, zero) else d for d, y in zip(cotangents, outputs)]

        def run(arrays: Arrays, before: Arrays, seeds: Arrays) -> list[Any]:
            result, pull = call.vjp(arrays, wanted)
            if not all(np.allclose(x, y, 1e-5, 0, True) for x, y in zip(_fitted(result, shapes, name), before)):
                raise AdjoinError(f"JAX needs a pure function, but {name} is not. Pass its random numbers to it.")
            # JAX's complex cotangents are the conjugates of adjoin's.
            by_path = dict(zip(shapes, seeds))
            return [x if x is None else np.conj(x) for x in pull([np.conj(by_path[path]) for path in result.paths])]

        likes = [jax.ShapeDtypeStruct(x.shape, x.dtype) if needed else None for x, needed in zip(inputs, wanted)]
        return tuple(on_host(run, likes, inputs, outputs, seeds))

    operation = jax.custom_vjp(value)
    operation.defvjp(forward, reverse, symbolic_zeros=True)
    return operation
