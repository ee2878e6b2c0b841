"""Lets the user's own `@njit` code call a differentiated function and its methods, by giving them a Numba type."""

import types as python_types
from collections.abc import Mapping, Sequence
from typing import Any

from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import typeof_impl

from adjoin.compiler.signature.request import MODES
from adjoin.runtime.njit.callers import Callee


class Method(Callee):
    def dispatcher(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        from adjoin.compiler.njit.compiled_call import compiled_call  # LibCST and the passes are slow to import

        return compiled_call(self.function, args, keywords)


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
    infer_getattr(_Methods)
    lower_getattr_generic(Method)(lambda context, *rest: context.get_dummy_value())
