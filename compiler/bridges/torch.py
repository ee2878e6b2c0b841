"""A differentiated function as an operation of PyTorch's autograd."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.bridges.calls import Bridge, Call, Result
from adjoin.runtime.errors import AdjoinError


class _Record:
    """What the forward pass hands on, since an operation can return and save only tensors."""

    result: Result
    pull: Callable[..., list[Any]]


@functools.cache
def _operation() -> Callable[..., Any]:
    """A function of a Bridge and its arguments. `torch.compile` leaves it out of its graphs."""
    import torch

    def tensor(array: Any, device: Any) -> Any:
        return torch.from_numpy(np.array(array, order="C")).to(device)

    def widened(x: Any) -> Any:
        """NumPy has no bfloat16, and autocast runs in float32 what has no rule of its own."""
        is_cast = x.dtype == torch.float16 and torch.is_autocast_enabled(x.device.type)
        return x.float() if x.dtype == torch.bfloat16 or is_cast else x

    class Adjoin(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, call: Call, recording: bool, record: _Record, *tensors: Any) -> Any:
            arrays = [x.numpy(force=True) for x in tensors]
            if recording:
                record.result, record.pull = call.vjp(arrays, context.needs_input_grad[3:])
                context.save_for_backward(torch.empty(0))
            else:
                record.result = call.plain(arrays)
            context.record, context.devices = weakref.ref(record), [x.device for x in tensors]
            outputs = [tensor(x, next(iter(context.devices), "cpu")) for x in record.result.arrays]
            context.mark_non_differentiable(*(x for x, constant in zip(outputs, record.result.constant) if constant))
            return tuple(outputs)

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(context: Any, *cotangents: Any) -> Any:
            if torch.is_grad_enabled():
                raise AdjoinError(
                    "create_graph=True cannot reach through to_torch.\n"
                    "To differentiate a gradient, bridge the gradient itself: adjoin.to_torch(loss.grad)."
                )
            _ = context.saved_tensors  # raises PyTorch's own error if they have been freed
            gradients = context.record().pull([x.numpy(force=True) for x in cotangents])
            return None, None, None, *(x if x is None else tensor(x, at) for x, at in zip(gradients, context.devices))

    def run(bridge: Bridge, args: Any, kwargs: Any) -> Any:
        (call, inputs), record = bridge._split(args, kwargs, torch.is_tensor), _Record()
        inputs = [widened(x) for x in inputs]
        if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            # The record is what the saved tensor is packed as. So PyTorch frees the tape when it frees that.
            with torch.autograd.graph.saved_tensors_hooks(lambda _: record, lambda _: torch.empty(0)):
                outputs = Adjoin.apply(call, True, record, *inputs)
        else:
            outputs = Adjoin.apply(call, False, record, *inputs)
        return record.result.rebuilt(outputs)

    uncompiled: Callable[..., Any] = torch.compiler.disable(run)
    return uncompiled


class _TorchBridge(Bridge):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options)
        self._run = _operation()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self, args, kwargs)


def to_torch(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Make a function that PyTorch can differentiate.

    Parameters
    ----------
    function : callable
        A function of NumPy arrays.
    **options
        As for `differentiate`, but for `wrt`.

    Returns
    -------
    callable
        It takes and gives tensors, with gradients for those that require them.

    Examples
    --------
    >>> import torch
    >>> x = torch.ones(2, requires_grad=True)
    >>> adjoin.to_torch(lambda x: np.sum(x**2))(x).backward()
    >>> x.grad
    tensor([2., 2.])
    """
    return _TorchBridge(function, options)
