"""adjoin: derivatives of NumPy and Numba code, as source.

The names are loaded on first use, so that `adjoin.runtime` can be imported without the compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adjoin.compiler.api.decorator import differentiate
    from adjoin.compiler.api.shorthands import derivative, grad, hessian, jacobian, value_and_grad
    from adjoin.compiler.api.vmap import vmap
    from adjoin.compiler.autodiff.annotations import Active, BatchDuplicated, Const, Duplicated, Forward, Reverse
    from adjoin.compiler.autodiff.call import autodiff
    from adjoin.compiler.bridges.jax import to_jax
    from adjoin.compiler.bridges.torch import to_torch
    from adjoin.compiler.signature.pytree import flatten
    from adjoin.compiler.signature.user_rules import jvp_rule, vjp_rule
    from adjoin.runtime.errors import AdjoinError
    from adjoin.runtime.structures import custom_root, shadow, stop_gradient
    from adjoin.runtime.version import __version__ as __version__

_HOMES = {
    "__version__": "runtime.version",
    "AdjoinError": "runtime.errors",
    **dict.fromkeys(("jvp_rule", "vjp_rule"), "compiler.signature.user_rules"),
    "autodiff": "compiler.autodiff.call",
    "differentiate": "compiler.api.decorator",
    "flatten": "compiler.signature.pytree",
    "vmap": "compiler.api.vmap",
    "to_jax": "compiler.bridges.jax",
    "to_torch": "compiler.bridges.torch",
    **dict.fromkeys(
        ("Active", "BatchDuplicated", "Const", "Duplicated", "Forward", "Reverse"), "compiler.autodiff.annotations"
    ),
    **dict.fromkeys(("custom_root", "shadow", "stop_gradient"), "runtime.structures"),
    **dict.fromkeys(("derivative", "grad", "hessian", "jacobian", "value_and_grad"), "compiler.api.shorthands"),
}
__all__ = [
    "Active",
    "AdjoinError",
    "BatchDuplicated",
    "Const",
    "Duplicated",
    "Forward",
    "Reverse",
    "autodiff",
    "custom_root",
    "derivative",
    "differentiate",
    "flatten",
    "grad",
    "hessian",
    "jacobian",
    "jvp_rule",
    "shadow",
    "stop_gradient",
    "to_jax",
    "to_torch",
    "value_and_grad",
    "vjp_rule",
    "vmap",
]


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adjoin' has no attribute {name!r}")
    with importlib.import_module("adjoin.collector").paused():
        module = importlib.import_module(f"adjoin.{_HOMES[name]}")
    globals()[name] = value = getattr(module, name)
    return value


if not TYPE_CHECKING:  # a type checker would take any name for right
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
