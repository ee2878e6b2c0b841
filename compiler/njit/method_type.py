"""Lets the user's own `@njit` code call a differentiated function and its methods, by giving them a Numba type."""

import types as python_types
from collections.abc import Mapping, Sequence
from typing import Any

from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from adjoin.compiler.signature.request import MODES

# For good, since machine code refers to their constants.
_callees: dict[tuple[Any, ...], Any] = {}


class Method(types.Callable, types.Opaque):  # type: ignore[misc]
    """Like a Numba dispatcher, it is known at compile time, and is compiled for the arguments of each call."""

    def __init__(self, function: Any) -> None:
        self.function, self.overloads = function, dict[tuple[Any, ...], Any]()
        super().__init__(f"adjoin({function!r} at {hash(function):#x})")

    @property
    def key(self) -> Any:
        return self.function

    def get_call_type(self, context: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        from adjoin.compiler.njit.compiled_call import compiled_call  # LibCST and the passes are slow to import

        if (key := (self.function, tuple(args), tuple(keywords.items()))) not in _callees:
            _callees[key] = compiled_call(self.function, args, keywords)
        callee = types.Dispatcher(_callees[key])
        signature = callee.get_call_type(context, args, keywords)
        self.overloads[signature.args, signature.pysig] = callee.get_impl_key(signature)
        return signature

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return self.overloads[signature.args, signature.pysig]


class _Methods(AttributeTemplate):  # type: ignore[misc]
    key = Method

    def generic_resolve(self, owner: Method, name: str) -> Method | None:
        return Method(getattr(owner.function, name)) if name in MODES and hasattr(owner.function, name) else None


def register(cls: type) -> None:
    """Gives the type to the instances of `cls`, and to their methods."""
    otherwise = typeof_impl.dispatch(python_types.MethodType)

    def of_method(method: python_types.MethodType, context: Any) -> Any:
        return Method(method) if isinstance(method.__self__, cls) else otherwise(method, context)

    typeof_impl.register(cls, lambda function, context: Method(function))
    typeof_impl.register(python_types.MethodType, of_method)
    register_model(Method)(models.OpaqueModel)
    unbox(Method)(lambda kind, thing, c: NativeValue(c.context.get_dummy_value()))
    infer_getattr(_Methods)
    lower_getattr_generic(Method)(lambda context, *rest: context.get_dummy_value())
