"""Functions that are compiled by themselves, kept by their contents, and linked for each module."""

import linecache
import traceback

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from adjoin.compiler.driver import cache
from adjoin.runtime.codegen import units

TEXT = """
import numba
from adjoin.runtime import chain, compiled, host, routine, subroutine, zeros
VECTOR = numba.types.Array(numba.float64, 1, "C")

@host
def _offset() -> numba.float64:
    return 0.5

@routine()
def _scaled(x, k) -> numba.float64:
    if k >= x.shape[0]:
        raise IndexError("beyond (model.py:12)")
    return chain(2.0, x[k])

@subroutine()
def _leaf(x, k) -> VECTOR:
    y = zeros((2,))
    y[1] = _scaled(x, k) + _offset()
    return y

@subroutine()
def _middle(x, k) -> tuple[numba.float64, numba.int64]:
    work = zeros((3,))
    y = _leaf(x, k)
    return chain(y[1], x[0]) + work[0], k

@compiled()
def top(x, k):
    total, k = _middle(x, k)
    return total + k
"""
X = np.array([1.0, 3.0])


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path))
    names, compile = [], units._compile

    def counted(contents, *rest):
        names.append(contents.things[0].__name__)
        return compile(contents, *rest)

    monkeypatch.setattr(units, "_compile", counted)
    return names


def top_of(text, tag):
    return cache.load(f"{text}# {tag}\n", {}).top


def failure(top):
    with pytest.raises(Exception) as caught:
        top(X, 2)
    last = traceback.extract_tb(caught.tb)[-1]
    linecache.checkcache(last.filename)
    assert "raise" in linecache.getline(last.filename, last.lineno)
    return repr(caught.value), last.name, last.lineno


def test_only_what_changed_is_compiled_and_each_module_keeps_its_meaning(compilations, tmp_path):
    first = top_of(TEXT, tmp_path)
    assert first(X, 1) == 7.5
    assert compilations == ["top", "_middle", "_leaf"]
    compilations.clear()

    renamed = TEXT.replace("_leaf", "_leaf_2").replace("_scaled", "_twice").replace("work", "room")
    moved = top_of("\n\n" + renamed.replace(":12", ":14").replace("Index", "Key").replace("0.5", "1.5"), tmp_path)
    assert (moved(X, 1), first(X, 1), compilations) == (8.5, 7.5, [])
    assert failure(first) == ("IndexError('beyond (model.py:12)')", "_scaled", 13)
    assert failure(moved) == ("KeyError('beyond (model.py:14)')", "_twice", 15)

    edited = top_of(TEXT.replace("2.0", "4.0"), tmp_path)
    assert (edited(X, 1), first(X, 1), compilations) == (13.5, 7.5, ["_leaf"])
    compilations.clear()

    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:-1])
    assert top_of(TEXT + "\n", tmp_path)(X, 1) == 7.5
    assert compilations == ["top", "_middle", "_leaf"]


def test_each_signature_and_masking_has_its_own_code():
    top, x = top_of(TEXT, "kinds"), np.array([0.0, np.inf])
    assert top(x, 1) == 1 and np.isnan(units.unmasked(top)(x, 1))
    assert top(np.array([1.0, 0.0, 3.0])[::2], 1) == 7.5


def test_an_exception_frees_the_arrays_of_every_caller():
    top = top_of(TEXT, "leaks")
    top(X, 1)
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        failure(top)
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free > 1


def test_calls_from_the_users_numba_code():
    module = cache.load(TEXT, {})
    top, middle, scaled = module.top, module._middle, module._scaled
    call = numba.njit(lambda x, k: top(x, k) + middle(x, k)[0] + scaled(x, k))
    assert call(X, 1) == 20
    with pytest.raises(IndexError, match="beyond"):
        call(X, 2)


def test_a_long_chain_of_calls_needs_no_deep_stack(compilations, tmp_path):
    chain = "".join(f"@subroutine()\ndef _f{k}(x) -> numba.int64: return _f{k + 1}(x) + 1\n" for k in range(500))
    ends = "@subroutine()\ndef _f500(x) -> numba.int64: return x\n@compiled()\ndef top(x): return _f0(x)\n"
    assert top_of(f"import numba\nfrom adjoin.runtime import compiled, subroutine\n{chain}{ends}", tmp_path)(1) == 501
    assert compilations == ["top", "_f0", "_f500"]


def test_an_emitted_file_keeps_its_code_when_its_lines_move(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for text, compiled in ((TEXT, 3), ("\n" + TEXT, 3), (TEXT.replace("2.0", "4.0"), 4)):
        (tmp_path / "derived.py").write_text(text)
        exec(compile(text, tmp_path / "derived.py", "exec"), names := {"__name__": "derived"})
        failure(names["top"])
        assert (len(compilations), len(list(tmp_path.glob("__pycache__/*.nbc")))) == (compiled, 3)


@pytest.mark.parametrize("value", ["TABLE[k]", "2 if k else len('')"])
def test_what_a_key_cannot_cover_is_not_stored(compilations, tmp_path, value):
    text = f"from adjoin.runtime import compiled\nTABLE = (1, 2)\n@compiled()\ndef top(k): return {value}\n"
    assert [top_of(each, tmp_path)(1) for each in (text, text.replace("2", "3"))] == [2, 3]
    assert not list(tmp_path.rglob("*.nbc"))
