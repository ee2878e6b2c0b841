"""Distances, trees, hulls and rotations. The real routine finds neighbours or facets, and formulas do the rest."""

import math
import sys
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import cKDTree, distance

from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import followed, opaque, state_of
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import renewed
from adjoin.compiler.record.registry import harmless, reads, stands_in
from adjoin.compiler.record.state import plain


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = 1.0) -> Any:
    if p == np.inf:
        return ((np.asarray(w) > 0) * abs(u - v)).max(-1)
    return np.sqrt((w * (u - v) ** 2).sum(-1)) if p == 2 else (w * abs(u - v) ** p).sum(-1) ** (1 / p)


def _cosine(u: Any, v: Any, w: Any = 1.0) -> Any:
    return 1 - (w * u * v).sum(-1) / np.sqrt((w * u * u).sum(-1) * (w * v * v).sum(-1))


def _correlation(u: Any, v: Any, w: Any = None) -> Any:
    u, v = (x - np.average(x, -1, w, keepdims=True) for x in (u, v))
    return _cosine(u, v, 1.0 if w is None else w)


def _canberra(u: Any, v: Any, w: Any = 1.0) -> Any:
    size = abs(u) + abs(v)
    return (w * abs(u - v) / np.where(size == 0, 1, size)).sum(-1)


METRICS: dict[str, Any] = {
    "euclidean": lambda u, v, w=1.0: _minkowski(u, v, 2, w),
    "sqeuclidean": lambda u, v, w=1.0: (w * (u - v) ** 2).sum(-1),
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1 / V),
    "cityblock": lambda u, v, w=1.0: (w * abs(u - v)).sum(-1),
    "chebyshev": lambda u, v, w=1.0: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "mahalanobis": lambda u, v, VI: np.sqrt(((u - v) @ VI * (u - v)).sum(-1)),
    "cosine": _cosine,
    "correlation": _correlation,
    "canberra": _canberra,
    "braycurtis": lambda u, v, w=1.0: (w * abs(u - v)).sum(-1) / (w * abs(u + v)).sum(-1),
}


def _distances(function: Any, sets: list[Any], metric: Any, out: Any, options: dict[str, Any]) -> Any:
    info = distance._METRIC_ALIAS.get(metric.lower()) if isinstance(metric, str) else None
    if info is None or (name := info.canonical_name) not in METRICS or out is not None:
        return followed(function, *sets, metric, out=out, **options)
    sets = [np.asarray(x) for x in sets]
    options = {key: np.asarray(x)[()] for key, x in options.items() if x is not None}
    if name in ("euclidean", "sqeuclidean") and not options:
        return compiled(function, [*sets, name], {})
    found = plain(function, *sets, name, **options)
    if name == "seuclidean" and not options:
        options["V"] = np.var(np.vstack(sets), 0, ddof=1)
    if name == "mahalanobis" and not options:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.vstack(sets).T)))
    pairs = (sets[0][:, None], sets[1]) if sets[1:] else [sets[0][k] for k in np.triu_indices(len(sets[0]), 1)]
    return graft(found, METRICS[name](*pairs, **options))


@stands_in(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    return _distances(distance.cdist, [XA, XB], metric, out, options)


@stands_in(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    return _distances(distance.pdist, [X], metric, out, options)


harmless(cKDTree.query_ball_point, cKDTree.query_ball_tree, cKDTree.query_pairs, cKDTree.__new__)


@stands_in(cKDTree.__init__)
def _grow(tree: Any, data: Any, *args: Any, **keywords: Any) -> Any:
    if (box := keywords.get("boxsize", args[4] if args[4:] else None)) is not None:
        box = np.asarray(box, float)
    plain(cKDTree.__init__, tree, points := np.array(data, float, order="C"), *args, **keywords)
    state_of(tree, points, box)
    return tree


stands_in(cKDTree)(lambda *args, **keywords: _grow(cKDTree.__new__(cKDTree), *args, **keywords))
reads(cKDTree.data)(cKDTree.data.__get__)


@stands_in(cKDTree.query)
def _query(tree: Any, x: Any, k: Any = 1, eps: Any = 0, p: Any = 2, *args: Any, **keywords: Any) -> Any:
    if (state := state_of(tree)) is tree:
        return opaque(cKDTree.query, tree, x, k, eps, p, *args, **keywords)
    (points, box), x = state or (tree.data, tree.boxsize), np.asarray(x, float)
    found, index = plain(cKDTree.query, tree, x, k, eps, p, *args, **keywords)
    steps = (x[..., None, :] if np.ndim(index) == x.ndim else x) - points[np.minimum(index, tree.n - 1)]
    if box is not None:
        steps = steps - box * np.rint(steps / np.where(box == 0, np.inf, box))
    return graft(found, np.where(index < tree.n, _minkowski(steps, 0.0, p), 0.0)), index


def _qhull(cls: Any) -> None:
    @stands_in(cls.__init__)
    def build(self: Any, points: Any, *args: Any, **keywords: Any) -> None:
        opaque(cls.__init__, self, np.array(points := np.array(points, float)), *args, **keywords)
        self._points = points
        if cls is spatial.ConvexHull:
            corners, n = points[self.simplices], points.shape[1]
            cones, edges = corners - points[self.vertices].mean(0), corners[:, 1:] - corners[:, :1]
            volume = abs(np.linalg.det(cones)).sum() / math.factorial(n)
            area = np.sqrt(np.linalg.det(edges @ edges.mT)).sum() / math.factorial(n - 1)
            self.volume, self.area = graft(plain(renewed, self.volume), volume), graft(plain(renewed, self.area), area)


_qhull(spatial.ConvexHull)
_qhull(spatial.Delaunay)


def _backend(native: Any, portable: Any) -> None:
    """Rotations have a second implementation, in Python, for other libraries' arrays."""

    @stands_in(native)
    def call(*args: Any, **keywords: Any) -> Any:
        args = tuple([np.asarray(x) if isinstance(x, (list, float)) else x for x in args])
        return portable(*args, **keywords)


for _kind in ("rotation", "rigid_transform"):
    _cython, _python = (sys.modules.get(f"scipy.spatial.transform._{_kind}_{x}") for x in ("cy", "xp"))
    for _name, _function in vars(_python).items() if _cython and _python else ():
        if getattr(getattr(_cython, _name, None), "__module__", None) == f"scipy.spatial.transform._{_kind}_cy":
            _backend(getattr(_cython, _name), _function)
