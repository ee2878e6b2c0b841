import builtins
import gc
import os
import symtable
import tempfile
from pathlib import Path

import pytest

# Every pass is verified, and no test sees another run's cache.
_cache = tempfile.TemporaryDirectory(prefix="adjoin-tests-")
os.environ["ADJOIN_CACHE_DIR"] = _cache.name
os.environ["ADJOIN_VERIFY"] = "1"

# Numba reads this when it is imported. `make test-gpu` sets it to 0.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")


def pytest_collection_finish():
    """Each compilation ends in a collection, which need not walk all the libraries and tests again."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def compiled_or_refused(request):
    """Most tests are of the compiler, whose gaps the recorded path would hide."""
    path = request.path.relative_to(Path(__file__).parent)
    with pytest.MonkeyPatch.context() as patch:
        if path.parts[0] not in ("packages", "record", "route", "test_docs.py"):
            patch.setenv("ADJOIN_DISABLE", "record")
        yield


@pytest.fixture(autouse=True, scope="session")
def subroutines_everywhere():
    """Few of the tests' programs are large enough to have any of their own accord."""
    from sections import outline_everything

    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("ADJOIN_TEST_SUBROUTINES"):
            outline_everything(patch)
        yield


def undefined_names(text, given=()):
    """The globals that a module reads, and neither defines nor is given."""
    top = symtable.symtable(text, "emitted", "exec")
    known = {each.get_name() for each in top.get_symbols() if each.is_assigned() or each.is_imported()}
    tables, read = [top], set()
    for table in tables:
        tables += table.get_children()
        read |= {each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()}
    return read - known - set(given) - set(vars(builtins))


@pytest.fixture(autouse=True, scope="session")
def no_undefined_names():
    """Of all text that the tests emit, also on lines that they never run."""
    from adjoin.compiler.backend.module import Module

    unchecked = Module.text

    def text(self, *args, **keywords):
        found = unchecked(self, *args, **keywords)
        assert not undefined_names(found, ["__file__"] if self.standalone else self.externals), found
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Module, "text", text)
        yield
