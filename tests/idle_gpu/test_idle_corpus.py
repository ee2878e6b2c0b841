"""The host's side of every case of the corpus, on real CuPy.

No kernel computes anything, so what the host reads back is zero. That may fail one of the function's own checks, or
keep a loop going. Anything else that is raised, but for a refusal, is a fault.
"""

import importlib.util
import inspect
import itertools
import os
import re
import sys
import traceback
from pathlib import Path

import cupy as cp
import numpy as np
import pytest

from adjoin import AdjoinError, differentiate, shadow
from adjoin.runtime import device
from adjoin.runtime.device.machine import Gpu
from adjoin.runtime.structures import is_instance

FOLDER = Path(os.environ.get("ADJOIN_TEST_CORPUS") or Path(__file__).parents[1] / "corpus")
MOST_WAITS = 5000
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class NeedsNumbers(BaseException):
    """The host cannot go on without a number that no kernel has computed."""


def cases():
    for file in sorted(FOLDER.rglob("*.py")):
        if re.search(r"^CASES\b", file.read_text(), re.MULTILINE):
            spec = importlib.util.spec_from_file_location(file.stem, file)
            module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            for number, case in enumerate(module.CASES):
                yield pytest.param(case, id=f"{file.stem}-{number}-{getattr(case.fn, '__name__', '')}")


def on_device(value):
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return cp.asarray(value)
    if type(value) in (tuple, list):
        return type(value)(map(on_device, value))
    if type(value) is dict:
        return {key: on_device(each) for key, each in value.items()}
    if hasattr(value, "_make"):
        return value._make(map(on_device, value))
    if is_instance(value) and hasattr(value, "__dict__"):
        vars(value).update(on_device(vars(value)))
    return value


@pytest.fixture(autouse=True)
def stops_on_zeros(monkeypatch):
    waits, download, unbox = itertools.count(), Gpu.download, device.unbox

    def counted(gpu, memory):
        if next(waits) > MOST_WAITS:
            raise NeedsNumbers("a loop does not end on zeros")
        return download(gpu, memory)

    def checked(tape, number, position, kind, *rest):
        box = tape.boxes[number] if tape.boxes else ()
        if position >= len(box) or box[position].ndim != kind.ndim:
            raise NeedsNumbers("which array a list holds has been read as zero")
        return unbox(tape, number, position, kind, *rest)

    monkeypatch.setattr(Gpu, "download", counted)
    monkeypatch.setattr(device, "unbox", checked)


def reverse(f, args, point):
    value, pullback = f.vjp(*args)
    pullback(shadow(value) if not np.isscalar(value) else 1.0)


def forward(f, args, point):
    f.jvp(args, tuple(1.0 if np.isscalar(each) else shadow(each) for each in point))


@pytest.mark.parametrize("mode, place", [(reverse, on_device), (forward, tuple)], ids=["vjp-cupy", "jvp-numpy"])
@pytest.mark.parametrize("case", list(cases()))
def test_no_foreign_exception(case, mode, place):
    args = place(tuple(case.args(np.random.default_rng(0))))
    names = list(inspect.signature(getattr(case.fn, "py_func", case.fn)).parameters)
    wrt = case.wrt or (names[0],)
    try:
        mode(differentiate(case.fn, wrt, backend="cuda"), args, [args[names.index(name)] for name in wrt])
    except NeedsNumbers as reason:
        pytest.skip(str(reason))
    except AdjoinError as error:
        assert "bug in adjoin" not in str(error)
        pytest.skip(f"refused: {str(error).splitlines()[0]}")
    except Exception as error:
        if not Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(FOLDER):
            raise
        pytest.skip(f"its own check failed on zeros: {error!r}")
