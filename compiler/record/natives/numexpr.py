"""numexpr's expressions are Python's, with NumPy's functions. pandas uses it where it is installed."""

import importlib
import sys
from collections import ChainMap
from typing import Any

import numpy as np

from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.natives.numpy.conversion import store
from adjoin.compiler.record.operations import is_inexact
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.reach import is_inert
from adjoin.compiler.record.registry import handles
from adjoin.compiler.record.state import ACTIVE, plain

numexpr = importlib.import_module("numexpr")
FUNCTIONS = {name: getattr(np, name) for name in numexpr.expressions.functions if hasattr(np, name)}
FUNCTIONS["complex"] = lambda real, imag: real + 1j * imag


@handles(numexpr.evaluate)
def _evaluate(ex: str, local_dict: Any = None, global_dict: Any = None, out: Any = None, **keywords: Any) -> Any:
    caller = sys._getframe(1)
    scope = ChainMap(caller.f_locals if local_dict is None else local_dict, keywords, global_dict or caller.f_globals)
    names = [name for name in compile(ex.strip(), "<numexpr>", "eval").co_names if name in scope]
    arrays = {name: callee(np.asarray)(scope[name]) for name in names if not callable(scope[name])}
    result = plain(numexpr.evaluate, ex, arrays, {}, **keywords)  # which admits nothing but arithmetic
    if is_inexact(result) and not is_inert(ACTIVE.tape, arrays.values()):
        formula = eval(f"lambda {', '.join(arrays)}: ({ex})", dict(FUNCTIONS))
        graft(result, callee(formula)(*arrays.values()))
    if out is not None:
        store(out, ..., result)
    return result if out is None else out
