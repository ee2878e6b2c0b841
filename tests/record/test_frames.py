"""pandas and xarray on the recorded path."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from checks import check, positive, sample

from adjoin import AdjoinError, differentiate

TIMES = pd.date_range("2020-01-01", periods=12, freq="8h", tz="Etc/GMT+7")
KEYS = np.array(list("abcabcaabbcc"))


def series(x):
    return pd.Series(x, index=TIMES)


def gaps(x):
    return series(x).mask(np.arange(12) % 5 == 2)


def frame(x):
    return pd.DataFrame({"a": x, "b": np.sin(x[::-1]), "c": gaps(x * x)}, index=TIMES)


def assigned(x):
    f = frame(x)
    f.loc[f.a > 1, "b"] = x[0]
    f.iat[1, 0] = x[2] ** 2
    f.insert(0, "z", x[3])
    return f


def statistic(of, name):
    return lambda x: getattr(of(frame(x)), name)()


OPERATIONS = {
    "ufuncs": lambda x: np.exp(series(x)) + x / series(x) ** 2 - np.multiply(x, series(x)),
    "reductions": lambda x: (frame(x) * frame(x).mean() - frame(x).std()).sum(axis=1),
    "align": lambda x: series(x)[2:].add(series(x)[:-3] ** 2, fill_value=x[0]),
    "reindex": lambda x: frame(x).iloc[::2].reindex(index=TIMES, columns=["b", "z", "a"], fill_value=x[1]),
    "concat": lambda x: pd.concat([frame(x), pd.concat([series(x), series(x * x)[3:].rename("a")], axis=1)]),
    "merge": lambda x: frame(x).assign(k=KEYS).merge(pd.DataFrame({"k": ["a", "c"], "w": x[:2]}), how="left").w,
    "pivot": lambda x: frame(x).assign(k=KEYS, j=np.arange(12) // 4).pivot_table("a", "k", "j").stack(),
    "rows": lambda x: pd.DataFrame([x[:2], x[3:5]]) * pd.DataFrame([{0: x[4], 1: x[5]}, {0: 2.0}]),
    "iteration": lambda x: [row.a * row.b for row in frame(x).itertuples()],
    "objects": lambda x: pd.to_numeric(series(x).astype(object) * 2),
    "fills": lambda x: frame(x).fillna(x[0]) + frame(x).ffill() * frame(x).bfill(),
    "apply": lambda x: frame(x).apply(lambda row: row.a * row.b, axis=1) + series(x).map(lambda v: v * x[0]),
    "assignment": assigned,
    "differences": lambda x: frame(x).diff() * frame(x).shift(2) + frame(x).cumsum(),
    "correlations": lambda x: frame(x).corr() + frame(x).cov(),
    "quantiles": lambda x: frame(x).quantile([0.3, 0.6]) + frame(x).skew() + series(x).kurt(),
    "nullable": lambda x: (gaps(x).astype("Float64") ** 2).fillna(x[0]).groupby(KEYS).mean(),
    "float index": lambda x: pd.Series(x * x, index=x).sort_index().index.unique(),
    "eval": lambda x: frame(x).eval("a * b + sin(c)"),
    "resample": lambda x: series(x).resample("D").ohlc(),
    "group quantiles": lambda x: frame(x).groupby(KEYS).quantile([0.3, 0.8]),
    "window function": lambda x: series(x).rolling("1D").apply(lambda v: v[-1] * v[0], raw=True),
    "window pairs": lambda x: series(x).rolling(5, min_periods=3).corr(gaps(x * x)),
    "weighted window": lambda x: frame(x).rolling(3, win_type="triang", min_periods=1, center=True).mean(),
    "ewm": lambda x: frame(x).ewm(alpha=x[0] / 2).mean() + frame(x).ewm(span=4, adjust=False).std(),
    **{
        f"group {name}": statistic(lambda f: f.groupby(KEYS), name)
        for name in "sum prod mean median sem min first last skew kurt cumsum cumprod cummax".split()
    },
    **{f"window {name}": statistic(lambda f: f.rolling(6, min_periods=2), name) for name in ("mean", "std", "max")},
}


@pytest.mark.parametrize("name", sample(list(OPERATIONS), 4))
def test_operation(name):
    def function(x):
        y = np.asarray(OPERATIONS[name](x), float)
        return np.where(np.isnan(y), 0, y)

    check(function, positive(12), backend="record")


def recorded(function, **options):
    return differentiate(function, backend="record", **options)


def table():
    return pd.DataFrame({"x": [1.0, 2.0, 3.0], "n": [4, 5, 6], "name": list("abc")}, index=[7, 8, 9])


def energy(f):
    f["y"] = f.x**2 * f.n
    return f.y.sum()


def test_a_frames_gradient_has_its_labels():
    f = table()
    gradient = recorded(energy).grad(f)
    want = pd.DataFrame({"x": [8.0, 20.0, 36.0], "n": [1.0, 4.0, 9.0], "name": None}, index=f.index)
    pd.testing.assert_frame_equal(gradient, want)
    pd.testing.assert_frame_equal(f, table())


def test_a_frame_that_is_data_is_left_as_it_was():
    def function(k, held):
        held[0]["x"] *= k
        return energy(held[0])

    f = table()
    assert recorded(function, wrt="k").grad(2.0, [f]) == 4 * 78
    pd.testing.assert_frame_equal(f, table())


def test_tangents_and_cotangents_are_aligned():
    s, v = pd.Series([1.0, 2.0], index=["a", "b"], name="s"), pd.Series([10.0, 1.0], index=["b", "a"])
    f, want = recorded(lambda s: s * s), pd.Series([2.0, 40.0], index=s.index, name="s")
    pd.testing.assert_series_equal(f.jvp((s,), v)[1], want)
    pd.testing.assert_series_equal(f.vjp(s)[1](v), want)
    np.testing.assert_array_equal(f.jacobian(s), np.diag([2.0, 4.0]))
    pd.testing.assert_series_equal(recorded(lambda s: (s**3).sum() / 3).hvp((s,), v), want)
    with pytest.raises(AdjoinError):
        f.jvp((s,), v.set_axis(["b", "c"]))


def test_a_row_of_parameters_may_have_text_in_it():
    row = pd.Series({"maker": "someone", "area": 2.0, "yield": 0.25})
    assert recorded(lambda p: p["area"] * p["yield"]).grad(row).to_dict() == {"maker": None, "area": 0.25, "yield": 2.0}


def test_a_duration_made_of_differentiated_data_is_refused():
    with pytest.raises(AdjoinError, match="a date or a duration"):
        recorded(lambda x: pd.Timedelta(hours=x).total_seconds() + x).grad(1.5)


def test_work_on_dates_is_no_effect():
    """The shortcut is confirmed by running the function again, which an effect would forbid."""

    def function(x):
        hours = pd.Series(x, index=TIMES.tz_convert("UTC") + pd.Timedelta("1h")).sum()
        return hours + (0.0 if x == 0 else x * x)

    assert recorded(function).grad(0.0) == pytest.approx(12)


def test_a_datasets_gradient_has_its_labels():
    data = xr.Dataset({"u": (("x", "y"), positive(2, 3)), "n": ("y", [1, 2, 3])}, coords={"x": [10, 20]})
    f = recorded(lambda d: d.u**2 * d.n)
    value, pullback = f.vjp(data)
    weights = value.copy(data=positive(2, 3, seed=1))
    gradient = pullback(weights.T.isel(x=[1, 0]))
    xr.testing.assert_allclose(
        gradient, xr.Dataset({"u": 2 * data.u * data.n * weights, "n": (data.u**2 * weights).sum("x")})
    )


def test_a_labelled_scalar_has_a_gradient():
    data = xr.DataArray([1.0, 2.0], coords={"x": [0.5, 1.5]})
    xr.testing.assert_identical(recorded(lambda d: (d**2).sum()).grad(data), 2 * data)


def test_a_masked_array_keeps_its_mask_and_is_left_as_it_was():
    def function(k, m):
        m *= k
        m[0] = np.ma.masked
        return m

    m = np.ma.masked_array([1.0, 2.0, 3.0], [0, 1, 0])
    value, tangent = recorded(function, wrt="k").jvp((2.0, m), 1.0)
    assert (value.tolist(), tangent.tolist(), m.tolist()) == ([None, None, 6], [None, None, 3], [1, None, 3])
    cubes = recorded(lambda m: (m**3).sum())
    assert cubes.hvp((m,), m).tolist() == [6, None, 54]
    with pytest.raises(AdjoinError, match="masked elements"):
        cubes.hvp((m,), np.ma.masked_array(m.data, [1, 0, 0]))


class Measured(np.ndarray):
    def __array_finalize__(self, source):
        self.error = getattr(source, "error", 0.0) * 2


def test_what_a_subclass_computes_for_each_view_is_followed():
    def function(x):
        measured = x.view(Measured)
        measured.error = x * x
        return np.sin(measured[1:]).error + x

    own = vars(Measured)["__array_finalize__"]
    check(function, positive(3), backend="record")
    assert vars(Measured)["__array_finalize__"] is own


def test_an_expression_on_a_constant_frame_finds_its_callers_variables():
    def function(k):
        return table().query("x > @k").eval("x * @k").sum() + pd.eval("k ** 2")

    assert recorded(function).grad(1.5) == 8
