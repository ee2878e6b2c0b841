"""wrapt's decorators are written in C, and again in Python. That version is recorded on the C objects."""

import sys

from adjoin.compiler.record.registry import stands_in

for _name in ("_FunctionWrapperBase", "BoundFunctionWrapper"):
    _native, _python = (getattr(sys.modules.get(f"wrapt.{part}"), _name, None) for part in ("_wrappers", "wrappers"))
    if _native and _python:
        stands_in(vars(_native)["__call__"])(vars(_python)["__call__"])
