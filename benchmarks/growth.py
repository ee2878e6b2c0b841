"""Times a gradient for each family of the library at two sizes, beside the plain function.

    python benchmarks/growth.py [WORD ...]

The words choose cases by name. The last column is the gradient's growth over the plain function's. It is about 1 where
both have one complexity, and about FACTOR where the gradient has a power of the size more. A plain call that is mostly
overhead at the smaller size raises it too, and so do page faults. With glibc, leave those out by setting
MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_ to 1000000000.
"""

import bisect
import collections
import heapq
import math
import sys
import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, integrate, linalg, ndimage, optimize, signal, sparse, special, stats
from scipy.sparse.linalg import cg, spsolve
from scipy.spatial import distance

from adjoin import grad

FACTOR = 8  # between the two sizes
ARRAY, LOOP = 20_000, 1_000  # the smaller size, for whole arrays and for loops in Python


def square(x):
    n = math.isqrt(len(x))
    return x[: n * n].reshape(n, n)


def definite(x):
    a = square(x)
    return a + a.T + 2 * len(a) * np.eye(len(a))


def labels(x):
    return (x * len(x)).astype(np.int64)


def band(x):
    return np.stack((x, x + 4, x))


def tridiagonal(x):
    n = len(x)
    rows = np.concatenate((np.arange(n), np.arange(1, n), np.arange(n - 1)))
    columns = np.concatenate((np.arange(n), np.arange(n - 1), np.arange(1, n)))
    return sparse.csr_array((np.concatenate((x + 4, x[1:], x[1:])), (rows, columns)), shape=(n, n))


def sparse_rows(x):
    a, y = tridiagonal(x), np.zeros(len(x))
    for i in range(len(x)):
        for k in range(a.indptr[i], a.indptr[i + 1]):
            y[i] += a.data[k] * x[a.indices[k]]
    return y


def sparse_elements(x):
    a = tridiagonal(x)
    a = a + a.T
    return np.array([a[i, i] for i in range(len(x))])


def sparse_assembly(x):
    a = sparse.lil_array((len(x), len(x)))
    for i in range(len(x)):
        a[i, i] += x[i]
        a[i, i // 2] += 1.0
    return a.tocsr() @ x


def scattered(x):
    y = np.zeros(len(x))
    np.add.at(y, labels(x), x)
    return y


def stack(x):
    items, total = [], 0.0
    for value in x:
        items.append(value)
        if value < 0.3:
            total += items.pop()
    return total + sum(items)


def drained(x):
    queue, total = collections.deque(), 0.0
    for value in x:
        queue.append(value * value)
    while queue:
        total += queue.popleft()
    return total


def filled_from_the_left(x):
    queue, total = collections.deque(), 0.0
    for value in x:
        queue.appendleft(value * value)
    while queue:
        total += queue.pop()
    return total


def window(x):
    queue, total = collections.deque(maxlen=len(x) // 2), 0.0
    for value in x:
        queue.append(value)
        total += queue[0] * value
    return total


def rotated(x):
    queue, total = collections.deque(x), 0.0
    for value in x:
        queue.rotate(1)
        total += queue[0] * value
    return total


def heap_sorted(x):
    heap = []
    for value in x:
        heapq.heappush(heap, value)
    return np.array([heapq.heappop(heap) for _ in x])


def bisected(x):
    table = sorted(x)
    return np.array([table[bisect.bisect_left(table, value / 2)] for value in x])


def tallied(x):
    totals = {"low": 0.0, "high": 0.0}
    for value in x:
        totals["low" if value < 0.5 else "high"] += value
    return totals["low"] * totals["high"]


def distinct(x):
    seen, total = set(), 0.0
    for i, label in enumerate(labels(x)):
        if label not in seen:
            seen.add(label)
            total += x[i]
    return total


class Node:
    def __init__(self, value):
        self.value = value


def instances(x):
    nodes = []
    for value in x:
        nodes.append(Node(value * value))
    return sum(node.value for node in nodes if node is not nodes[0])


def visited(x):
    nodes, seen, total = [Node(value) for value in x], set(), 0.0
    for label in labels(x):
        if nodes[label] not in seen:
            seen.add(nodes[label])
            total += nodes[label].value
    return total


CASES = {
    "reductions": (ARRAY, lambda x: np.var(x) + np.max(x) + np.prod(1 + x / len(x)) + np.nanmean(x)),
    "reductions: running": (ARRAY, lambda x: np.cumsum(x) * np.cumprod(1 + x / len(x)) + np.maximum.accumulate(x)),
    "reductions: add.at, bincount": (ARRAY, lambda x: scattered(x) * np.bincount(labels(x), x, len(x))),
    "sorting": (ARRAY, lambda x: np.sort(x) * x[np.lexsort((x, labels(x)))]),
    "sorting: ties": (ARRAY, lambda x: x[np.argsort(x > 0.5, kind="stable")]),
    "sorting: partition, quantile": (ARRAY, lambda x: np.partition(x, 9)[9] * np.median(x) * np.quantile(x, 0.3)),
    "sets: unique": (ARRAY, lambda x: np.unique(x)[np.unique(labels(x), return_inverse=True)[1]]),
    "sets: isin, intersect1d": (ARRAY, lambda x: x[np.isin(x, x[::2])].sum() * np.intersect1d(x, x[::3])),
    "selection": (ARRAY, lambda x: np.delete(np.where(x > 0.5, x, 0)[labels(x)], labels(x)[::2])),
    "selection: interp, histogram": (
        ARRAY,
        lambda x: np.interp(x, np.linspace(0, 1, len(x)), np.histogram(x, len(x), weights=x)[0]),
    ),
    "joining": (ARRAY, lambda x: np.insert(np.concatenate((x, x)), labels(x), x)),
    "joining: many parts": (ARRAY, lambda x: np.concatenate(np.array_split(x, len(x) // 10))),
    "tiling": (ARRAY, lambda x: np.pad(np.roll(np.tile(x, 2) * np.repeat(x, 2), 7), len(x), "reflect")),
    "windows": (ARRAY, lambda x: sliding_window_view(x * np.hanning(len(x)), 5).max(axis=1)),
    "differences": (ARRAY, lambda x: np.gradient(np.unwrap(9 * x)) * integrate.simpson(x)),
    "polynomials": (ARRAY, lambda x: np.polyval(np.polyfit(np.linspace(0, 1, len(x)), x, 3), x)),
    "FFT": (ARRAY, lambda x: np.abs(np.fft.fft(x[1:]))),
    "FFT: dct": (ARRAY, lambda x: fft.dct(x)),
    "products": (ARRAY, lambda x: square(x) @ square(x)),
    "products: einsum": (ARRAY, lambda x: np.einsum("ij,jk,kl->il", square(x), square(x), square(x), optimize=True)),
    "products: multi_dot": (ARRAY, lambda x: np.linalg.multi_dot([x[:, None], x[None, :], x[:, None]])),
    "solvers: solve, cholesky": (ARRAY, lambda x: np.linalg.solve(definite(x), np.linalg.cholesky(definite(x)))),
    "solvers: eigh": (ARRAY // 4, lambda x: np.linalg.eigh(definite(x))[1][0] ** 2),
    "solvers: tall svd, lstsq": (
        ARRAY,
        lambda x: np.linalg.svd(x.reshape(-1, 4), False)[1] * np.linalg.lstsq(x.reshape(-1, 4), x[::-4])[0],
    ),
    "solvers: banded": (ARRAY, lambda x: linalg.solve_banded((1, 1), band(x), x)),
    "solvers: tridiagonal eigenvalue": (
        LOOP,
        lambda x: linalg.eigh_tridiagonal(x, x[1:], True, select="i", select_range=(0, 0)),
    ),
    "solvers: fixed_point": (
        LOOP,
        lambda x: optimize.fixed_point(lambda y: np.cos(y) / 2 + x, np.zeros(len(x)), method="iteration"),
    ),
    "sparse: products": (ARRAY, lambda x: (tridiagonal(x) @ tridiagonal(x)) @ x),
    "sparse: spsolve": (ARRAY, lambda x: spsolve(tridiagonal(x), x)),
    "sparse: cg": (ARRAY, lambda x: cg(tridiagonal(x), x)[0]),
    "sparse: loop over indptr": (LOOP, sparse_rows),
    "sparse: elements": (LOOP, sparse_elements),
    "sparse: assembly": (LOOP, sparse_assembly),
    "signal: convolve": (ARRAY, lambda x: signal.convolve(x, x)),
    "signal: lfilter, hilbert": (ARRAY, lambda x: signal.hilbert(signal.lfilter(x[:3], [1.0, 0.5], x)).imag),
    "signal: savgol, detrend": (ARRAY, lambda x: signal.savgol_filter(signal.detrend(x), 7, 2)),
    "ndimage: gaussian": (ARRAY, lambda x: ndimage.gaussian_filter(square(x), 2.0)),
    "ndimage: wide uniform": (ARRAY // 4, lambda x: ndimage.uniform_filter1d(x, len(x) // 10)),
    "spatial": (ARRAY // 100, lambda x: distance.squareform(distance.pdist(x.reshape(-1, 2)))),
    "stats": (ARRAY, lambda x: stats.gamma.logpdf(x, 2.0) + stats.norm.cdf(x) + special.logsumexp(x)),
    "lists": (LOOP, stack),
    "lists: instances": (LOOP, instances),
    "lists: sorted, bisect": (LOOP, bisected),
    "deques: popleft": (LOOP, drained),
    "deques: appendleft": (LOOP, filled_from_the_left),
    "deques: maxlen": (LOOP, window),
    "deques: rotate": (LOOP, rotated),
    "heaps": (LOOP, heap_sorted),
    "dicts": (LOOP, tallied),
    "sets of integers": (LOOP, distinct),
    "sets of instances": (LOOP, visited),
}


def seconds(function, size):
    """The least processor time of a few calls. The first may compile, and the first two may look into ties."""
    x, times = np.random.default_rng(0).uniform(0.01, 0.99, size), []
    while len(times) < 3 or len(times) < 6 and sum(times[1:]) < 0.2:
        start = time.process_time()
        function(x)
        times.append(time.process_time() - start)
    return min(times)


def report(name, size, function):
    def loss(x):
        return np.sum(function(x) ** 2)

    plain, gradient = ([seconds(each, n) for n in (size, FACTOR * size)] for each in (loss, grad(loss)))
    cells = [f"{1e3 * small:.3g}, {1e3 * large:.3g}" for small, large in (plain, gradient)]
    ratio = gradient[1] / gradient[0] / (plain[1] / plain[0])
    print(f"| {name} | {size} | {' | '.join(cells)} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    print(f"| Case | n | Plain at n and {FACTOR}n, ms | Gradient, ms | Ratio of growths |\n{'| --- ' * 5}|")
    for name, case in CASES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            report(name, *case)
