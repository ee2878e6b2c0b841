"""joblib's tasks are done in the recording thread, one after another."""

import copy
from typing import Any

import joblib

from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.python.iteration import iterate
from adjoin.compiler.record.python.reach import may_read
from adjoin.compiler.record.registry import handles
from adjoin.compiler.record.state import ACTIVE, plain


@handles(joblib.Parallel.__call__)
def _parallel(self: Any, iterable: Any) -> Any:
    tasks = list(iterate(iterable))
    if not may_read(ACTIVE.tape, tasks):
        return plain(joblib.Parallel.__call__, self, tasks)
    shares_memory = getattr(self._backend, "supports_sharedmem", False) or joblib.effective_n_jobs(self.n_jobs) == 1
    tasks = tasks if shares_memory else list(map(callee(copy.deepcopy), tasks))
    results = [callee(function)(*args, **keywords) for function, args, keywords in tasks]
    return iter(results) if getattr(self, "return_generator", False) else results
