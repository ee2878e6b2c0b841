"""Finds the function behind a ufunc that Numba made with `target="parallel"`.

Numba keeps nothing of it but machine code. So it is read again from the top level of the module that defined it.
"""

import ast
import functools
import gc
import os
import sys
import time
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError


@functools.cache
def serial_twin(ufunc: np.ufunc) -> Any:
    """What the same decorator gives with `target="cpu"`. None if that cannot be known for sure."""
    if not any(type(each).__name__ == "_UFuncCleaner" for each in gc.get_referents(ufunc)):
        return None
    try:
        return _made_again(ufunc)
    except (NameError, AttributeError, NumbaError):  # the module has changed its globals since
        return None


def _made_again(ufunc: np.ufunc) -> Any:
    name = ufunc.__name__
    holders = [x for x in list(sys.modules.values()) if isinstance(x, ModuleType) and vars(x).get(name) is ufunc]
    found = {id(module): definition for module in holders if (definition := _definition(module, name))}
    if len(found) != 1:
        return None
    ((function, decorator, args),) = found.values()
    twin = decorator(*args, identity=ufunc.identity)(function)
    return twin if twin.types == ufunc.types else None


def _definition(module: ModuleType, name: str) -> tuple[FunctionType, Any, list[Any]] | None:
    """The function, its decorator and that one's arguments, if the module binds the name only by decorating it."""
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix != ".py" or not file.is_file() or not _is_older_than_this_process(file):
        return None
    tree = ast.parse(file.read_bytes())
    if not (nodes := [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name]):
        return None
    rebound = (x for x in ast.walk(tree) if isinstance(x, ast.Name) and x.id == name and isinstance(x.ctx, ast.Store))
    code = compile(tree, str(file), "exec", dont_inherit=True)
    codes = [each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name]
    if any(rebound) or len(codes) != 1:
        return None

    def evaluated(node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), str(file), "eval"), dict(vars(module)))

    match nodes[0].decorator_list:
        case [ast.Call(func=callee, args=args)] if args:
            if (decorator := evaluated(callee)) is numba.vectorize or decorator is numba.guvectorize:
                return FunctionType(codes[0], vars(module)), decorator, list(map(evaluated, args))
    return None


def _is_older_than_this_process(file: Path) -> bool:
    """Then it has the text that was imported. Only Linux tells."""
    if not (status := Path("/proc/self/stat")).exists():
        return False
    ticks = int(status.read_text().rpartition(")")[2].split()[19])  # from the boot to this process's start
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return file.stat().st_mtime < time.time() - age
