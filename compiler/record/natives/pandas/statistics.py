"""Formulas for pandas' statistics, in whole arrays. They take its routines' arguments by name, and are recorded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record.state import plain

MOST_PAIRS = 1 << 20  # of a window and an element, beyond which sums are differences of running totals


class Samples:
    """Numbers that are not missing, in order of the sample that each belongs to."""

    def __init__(self, values: Any, labels: Any, size: int) -> None:
        kept = np.flatnonzero((labels >= 0) & ~np.isnan(values))
        kept = kept[np.argsort(labels[kept], kind="stable")]
        self.values, self.labels = values[kept], labels[kept]
        self.counts = np.bincount(self.labels, minlength=size)

    def total(self, terms: Any) -> Any:
        return np.bincount(self.labels, terms, len(self.counts))

    def mean(self, **_: Any) -> Any:
        return self.total(self.values) / np.maximum(self.counts, 1)

    def deviations(self) -> Any:
        return self.values - self.mean()[self.labels]

    def moment(self, order: int) -> Any:
        return self.total(self.deviations() ** order) / np.maximum(self.counts, 1)

    def var(self, ddof: int = 1, name: str = "var", **_: Any) -> Any:
        variance = self.moment(2) * (self.counts / np.maximum(self.counts - ddof, 1))
        return variance if name == "var" else np.sqrt(variance / np.maximum(self.counts if name == "sem" else 1, 1))

    def skew(self, **_: Any) -> Any:
        n = self.counts
        return np.sqrt(n * (n - 1)) / (n - 2) * self.moment(3) / self.moment(2) ** 1.5

    def kurt(self, **_: Any) -> Any:
        n = self.counts
        return (n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * self.moment(4) / self.moment(2) ** 2 - 3 * (n - 1))

    def at(self, values: Any, places: Any, default: float = 0.0) -> Any:
        """One of each sample's values."""
        index = np.where(self.counts > 0, np.cumsum(self.counts) - self.counts + places.astype(int), -1)
        return np.append(values, default)[index]

    def quantile(self, quantile: float, interpolation: str = "linear", **_: Any) -> Any:
        ordered = self.values[np.lexsort((self.values, self.labels))]
        place = quantile * (self.counts - 1)
        low, high = self.at(ordered, np.floor(place)), self.at(ordered, np.ceil(place))
        shares = {"lower": 0, "higher": 1, "midpoint": 0.5, "nearest": np.rint(place) - np.floor(place)}
        return low + shares.get(interpolation, place - np.floor(place)) * (high - low)


BY_NAME: dict[str, Callable[..., Any]] = {
    "sum": lambda s, **_: s.total(s.values),
    "prod": lambda s, **_: s.at(_scanned(np.multiply, s.values, s.labels), s.counts - 1, 1.0),
    "min": lambda s, **_: s.quantile(0, "lower"),
    "max": lambda s, **_: s.quantile(1, "lower"),
    "last": lambda s, **_: s.at(s.values, s.counts - 1),
    "ohlc": lambda s, **_: np.stack([BY_NAME[name](s) for name in ("first", "max", "min", "last")], -1),
    **dict.fromkeys(("first", "nth"), lambda s, **_: s.at(s.values, 0 * s.counts)),
    **dict.fromkeys(("median_c", "median_float64"), lambda s, **_: s.quantile(0.5)),
    **{name: getattr(Samples, name) for name in ("mean", "var", "skew", "kurt")},
}


def _cells(values: Any, labels: Any, mask: Any) -> Any:
    """For each element, its group and column as one label, which is negative if it is left out."""
    width = values.size // max(len(values), 1)
    cells = (labels[:, None] * width + np.arange(width)).ravel()
    return cells if mask is None else np.where(mask.ravel(), -1, cells)


def of_groups(statistic: Any, out: Any, values: Any, labels: Any, mask: Any = None, **options: Any) -> Any:
    size = len(out) * (values.size // max(len(values), 1))
    return statistic(Samples(values.ravel(), _cells(values, labels, mask), size), **options)


def group_quantiles(values: Any, mask: Any, qs: Any, starts: Any, ends: Any, **options: Any) -> Any:
    samples = _windows(np.where(mask, np.nan, values), starts, ends)
    return np.stack([samples.quantile(q, **options) for q in qs], -1)


def along_axis(statistic: Any, values: Any, mask: Any, axis: int = 0, **_: Any) -> Any:
    values, mask = (values.T, None if mask is None else mask.T) if axis else (values, mask)
    return of_groups(statistic, [0], values, np.zeros(len(values), int), mask)


def _windows(values: Any, start: Any, end: Any) -> Samples:
    lengths = np.maximum(end - start, 0)
    labels = np.repeat(np.arange(len(start)), lengths)
    return Samples(values[np.arange(len(labels)) + (end - np.cumsum(lengths))[labels]], labels, len(start))


def of_windows(statistic: Any, values: Any, start: Any, end: Any, **options: Any) -> Any:
    if statistic in (BY_NAME["sum"], Samples.mean) and np.sum(end - start) > MOST_PAIRS:
        known = ~np.isnan(values)
        totals, counts = np.cumsum(np.append(0, np.where(known, values, 0))), np.cumsum(np.append(0, known))
        divisor = np.maximum(counts[end] - counts[start], 1) if statistic is Samples.mean else 1
        return (totals[end] - totals[start]) / divisor
    return statistic(_windows(values, start, end), **options)


def of_window_pairs(is_scaled: bool, x: Any, y: Any, start: Any, end: Any, ddof: int = 1, **_: Any) -> Any:
    a, b = _windows(x + 0 * y, start, end), _windows(y + 0 * x, start, end)
    covariance = a.total(a.deviations() * b.deviations()) / np.maximum(a.counts - ddof, 1)
    return covariance / np.sqrt(a.var() * b.var()) if is_scaled else covariance


def weighted(is_mean: bool, values: Any, weights: Any, **_: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(np.append([np.nan] * (len(weights) - 1), values), len(weights))
    known = ~np.isnan(windows)
    return np.where(known, windows, 0) @ weights / (known @ weights if is_mean else 1)


def correlations(mat: Any, cov: bool = False, **_: Any) -> Any:
    """Each of two columns, over the rows where both are known."""
    known = np.isfinite(mat) * 1.0
    x = np.where(known, mat - plain(np.sum, mat, 0, where=known > 0) / np.maximum(known.sum(0), 1), 0)
    counts, sums = np.maximum(known.T @ known, 1), x.T @ known
    products, squares = x.T @ x - sums * sums.T / counts, (x * x).T @ known - sums * sums / counts
    return products / (counts - 1 if cov else np.sqrt(squares * squares.T))


# Recurrences, in as many steps as the length has bits


def _scanned(ufunc: np.ufunc, values: Any, labels: Any) -> Any:
    step = 1
    while step < len(values) and np.any(is_same := labels[step:] == labels[:-step]):
        later = np.where(is_same, ufunc(values[step:], values[:-step]), values[step:])
        values, step = np.concatenate([values[:step], later]), 2 * step
    return values


def accumulated(ufunc: np.ufunc, values: Any, labels: Any, mask: Any = None, **_: Any) -> Any:
    cells, result = np.where(np.isnan(values.ravel()), -1, _cells(values, labels, mask)), np.zeros(values.size)
    order = np.argsort(cells, kind="stable")[np.sum(cells < 0) :]
    result[order] = _scanned(ufunc, values.ravel()[order], cells[order])
    return result


def _recurrence(factors: Any, terms: Any) -> Any:
    """`y[k] = factors[k] * y[k - 1] + terms[k]`"""
    step = 1
    while step < len(terms):
        terms = np.concatenate([terms[:step], terms[step:] + factors[step:] * terms[:-step]])
        factors, step = np.concatenate([factors[:step], factors[step:] * factors[:-step]]), 2 * step
    return terms


def _forgetting(known: Any, start: Any, com: Any, adjust: bool, ignore_na: bool, deltas: Any = None, **_: Any) -> Any:
    """For each observation, the decay since the one before and its share in the mean. For each row, its latest one."""
    rows, alpha = np.flatnonzero(known), 1 / (1 + com)
    steps = np.ones(len(known)) if deltas is None else np.append(0, deltas)
    gaps = np.diff(np.cumsum(steps * known if ignore_na else steps)[rows], prepend=0)
    goes_on = np.diff(np.searchsorted(start, rows, "right"), prepend=0) == 0
    decays = np.where(goes_on, (1 - alpha) ** gaps, 0)
    if adjust:
        shares = 1 / _recurrence(decays, np.ones(len(rows)))
    else:
        shares = alpha / (decays + alpha) if deltas is None or np.all(deltas == 1) else 1 - decays
    return decays, shares, np.cumsum(known) - 1


def exponential_mean(vals: Any, com: Any, normalize: bool = True, **options: Any) -> Any:
    known = ~np.isnan(vals)
    decays, shares, latest = _forgetting(known, com=com, **options)
    if normalize:
        return np.append(_recurrence(1 - shares, shares * vals[known]), 0)[latest]
    ages = 0 if options["ignore_na"] else np.arange(len(vals)) - np.append(np.flatnonzero(known), 0)[latest]
    return np.append(_recurrence(decays, vals[known]), 0)[latest] * (com / (1 + com)) ** ages


def exponential_covariance(input_x: Any, input_y: Any, bias: bool, **options: Any) -> Any:
    known = ~np.isnan(input_x + input_y)
    _, shares, latest = _forgetting(known, **options)
    x, y = (z[known] - plain(np.mean, z[known]) for z in (input_x, input_y))
    mean_x, mean_y, mean_xy = (_recurrence(1 - shares, shares * z) for z in (x, y, x * y))
    correction = 1 if bias else 1 - _recurrence((1 - shares) ** 2, shares**2)
    return np.append((mean_xy - mean_x * mean_y) / correction, 0)[latest]
