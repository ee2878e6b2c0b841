"""These tests run only under `make test-idle-gpu`, which loads the driver before anything can import CuPy."""

import importlib
import sys

import pytest

collect_ignore_glob = [] if "idle_gpu" in sys.modules else ["test_*.py"]


@pytest.fixture(autouse=True)
def fresh_memory():
    """Without CuPy's pool, every number that a kernel should have written reads as zero."""
    with importlib.import_module("cupy").cuda.using_allocator(None):
        yield
