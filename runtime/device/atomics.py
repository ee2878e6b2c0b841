"""The atomic addition that a GPU lacks: that of complex numbers, whose parts are added one after the other."""

import importlib
from collections.abc import Sequence
from typing import Any

from adjoin.runtime.device.toolkit import SIMULATED, cuda


def add_complex(array: Any, index: Any, value: Any) -> None:
    """The simulator's threads take turns only at barriers."""
    array[index] += value


def _typed(typing: Any, array: Any, index: Any, value: Any) -> Any:
    cgutils, nvvm = (importlib.import_module(f"numba.cuda.{name}") for name in ("cgutils", "nvvmutils"))

    def codegen(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        is_tuple = isinstance(index, cuda.types.BaseTuple)
        given = zip(cgutils.unpack_tuple(builder, args[1]), index) if is_tuple else [(args[1], index)]
        indices = [context.cast(builder, each, kind, cuda.types.intp) for each, kind in given]
        whole = context.make_array(array)(context, builder, args[0])
        element = cgutils.get_item_pointer(context, builder, array, whole, indices)
        single = array.dtype == cuda.types.complex64
        add = (nvvm.declare_atomic_add_float32 if single else nvvm.declare_atomic_add_float64)(builder.module)
        for part in (0, 1):
            builder.call(add, [cgutils.gep_inbounds(builder, element, 0, part), builder.extract_value(args[2], part)])
        return context.get_dummy_value()

    return cuda.types.none(array, index, array.dtype), codegen


if not SIMULATED:
    _extending = importlib.import_module("numba.cuda.extending")
    _add = _extending.intrinsic(_typed)
    _extending.overload(add_complex, strict=False)(
        lambda array, index, value: lambda array, index, value: _add(array, index, value)
    )
