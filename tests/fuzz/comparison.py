"""Makes one call plainly and through adjoin, and compares value, dtype, exception and warnings."""

import copy
import functools
import re
import runpy
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from checks import is_inexact

from adjoin import AdjoinError, differentiate

TEMPLATE = """\
import cmath, math
import numpy as np
import scipy.fft, scipy.integrate, scipy.linalg, scipy.ndimage, scipy.signal, scipy.spatial.distance, scipy.special
import scipy.stats


def call(unused{names}):
    result = {call}{after}
    return result{names},
"""
OVERWRITE = """
    part = result[0] if isinstance(result, tuple) and result else result
    if isinstance(part, np.ndarray) and part.ndim:
        result = part.copy()
        part[...] = 9"""
# These come from the processor's flags, which compiled code does not look at.
FLAGGED = re.compile("(invalid value|divide by zero|overflow|underflow) encountered")


@dataclass
class Outcome:
    value: object = None
    error: Exception | None = None
    warned: frozenset = frozenset()
    is_undefined: bool = False  # as a NaN is that becomes an integer


def _outcome(function, arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = function(1.0, *copy.deepcopy(arguments))
        except Exception as error:
            return Outcome(error=error)
    about_results = [each for each in caught if issubclass(each.category, RuntimeWarning)]
    warned = frozenset(each.category for each in about_results if not FLAGGED.match(str(each.message)))
    return Outcome(value, None, warned, any(str(each.message).endswith("in cast") for each in about_results))


def _function(text, names, folder, overwritten=False):
    """It returns its arguments too, since a call may write to them."""
    path, listed = Path(tempfile.mkdtemp(dir=folder), "call.py"), "".join(f", {name}" for name in names)
    source = TEMPLATE.format(names=listed, call=text, after=OVERWRITE if overwritten else "")
    path.write_text(source)
    return runpy.run_path(str(path))["call"]


def _with_out(call, folder):
    """Each set of values, with an array of the shape that the result has without it."""
    function = _function(call.text, [*call.fills[0], "out"], folder)
    for fill in call.fills:
        plain = _outcome(function, [*fill.values(), None])
        if not plain.error:
            yield fill | {"out": np.ones(np.shape(plain.value[0]), call.out)}


def _is_pointwise(call):
    """Nothing cancels in such a function, so that tiny results and the signs of zeros count."""
    name = call.text.partition("(")[0]
    found = getattr(np, name.removeprefix("np."), None)
    if found in (np.maximum, np.minimum, np.fmax, np.fmin):  # which of two zeros wins depends on the processor
        return False
    return name.startswith("math.") or isinstance(found, np.ufunc) and found.signature is None


def _through_adjoin(function, wrt, backend):
    derivative = differentiate(function, wrt=wrt, backend=backend)
    return lambda *arguments: derivative.jvp(arguments, tuple(arguments[k] for k in wrt))[0]


def compare(call, folder, backend="python"):
    """For each set of values: "agreed", "raised" or "refused"."""
    fills = list(_with_out(call, folder)) if call.out else call.fills
    if not fills:
        return []
    function, loaded = _function(call.text, list(fills[0]), folder, call.overwritten), set(sys.modules)
    # With derivatives wanted, what the library cannot do is refused. Without, the interpreter may do it.
    inexact = [k for k, value in enumerate(fills[0].values(), 1) if is_inexact(value)]
    verdicts = _verdicts(call, fills, function, _through_adjoin(function, (0, *inexact), backend))
    if "refused" in verdicts and inexact:
        verdicts += _verdicts(call, fills, function, _through_adjoin(function, (0,), backend))
    # Hypothesis would parse each emitted module, in search of constants.
    for name in sys.modules.keys() - loaded:
        if name.startswith("adjoin_"):
            del sys.modules[name]
    return verdicts


def _verdicts(call, fills, plain, compiled):
    verdicts = []
    for fill in fills if fills[0] else fills[:1]:
        want = _outcome(plain, list(fill.values()))
        if want.is_undefined or call.overwritten and "read-only" in str(want.error):
            continue
        got = _outcome(compiled, list(fill.values()))
        try:
            verdicts.append(_verdict(got, want, fill, call))
        except AssertionError as error:
            raise AssertionError(f"{call.text} with {fill}: {error}") from got.error
        if verdicts[-1] == "refused":
            break
    return verdicts


def _verdict(got, want, fill, call):
    if isinstance(got.error, AdjoinError):
        return "refused"
    if want.error:
        assert got.error, f"no {want.error!r}"
        # NumPy has private subclasses of Python's exceptions.
        public = next(cls for cls in type(want.error).__mro__ if "._" not in cls.__module__)
        assert isinstance(got.error, public), f"{got.error!r} in place of {want.error!r}"
        return "raised"
    assert not got.error, f"raised {got.error!r}"
    single = "float32" in call.text or any(np.asarray(each).dtype.char in "fF" for each in fill.values())
    _assert_same(got.value, want.value, functools.partial(_are_close, single=single, pointwise=_is_pointwise(call)))
    # NumPy also warns of lost imaginary parts when it only reads `out` into a buffer.
    spurious = {np.exceptions.ComplexWarning} if "out" in fill else set()
    assert got.warned - spurious == want.warned - spurious, (
        f"warned of {set(got.warned)} in place of {set(want.warned)}"
    )
    return "agreed"


def _assert_same(got, want, are_close):
    if isinstance(want, (tuple, list)):
        assert isinstance(got, (tuple, list)) and len(got) == len(want), f"{got!r} in place of {want!r}"
        for one, other in zip(got, want):
            _assert_same(one, other, are_close)
    elif isinstance(want, (np.ndarray, np.generic, int, float, complex)):
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape, f"shape {got.shape} in place of {want.shape}"
        assert got.dtype == want.dtype, f"dtype {got.dtype} in place of {want.dtype}"
        assert are_close(got, want), f"{got!r} in place of {want!r}"
    else:
        assert got == want, f"{got!r} in place of {want!r}"


def _are_close(got, want, single, pointwise):
    """A sum may cancel, so an error counts against the largest result, up to the size of the tame inputs."""
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    finite = np.isfinite(want)
    if want.dtype.kind == "c":
        same_elsewhere = np.array_equal(np.isfinite(got), finite)
    else:
        same_elsewhere = np.array_equal(got[~finite], want[~finite], equal_nan=True)
    tolerance = 2e-5 if single or want.dtype.char in "fF" else 1e-10
    scale = min(np.abs(want[finite]).max(initial=1.0), 1e4)
    if pointwise and want.dtype.kind == "f":
        scale = np.finfo(want.dtype).tiny
        same_elsewhere &= np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    with np.errstate(all="ignore"):
        return same_elsewhere and np.allclose(got[finite], want[finite], rtol=tolerance, atol=tolerance * scale)
