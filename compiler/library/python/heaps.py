"""`heapq` and `bisect` on lists. Items end in the places that Python gives them, which decide the order of ties."""

import bisect
import heapq
from typing import Any

from adjoin.compiler.library.base.registry import implements


def _rise(heap: Any, item: Any, place: Any, top: Any) -> None:
    """Puts the item at this place, or as far toward `top` as it belongs."""
    while place > top and item < heap[(place - 1) // 2]:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, item: Any, top: Any) -> None:
    """The gap at `top` follows the smaller children to a leaf, from where the item rises."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place] = heap[child]
        place = child
    _rise(heap, item, place, top)


@implements(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


@implements(heapq.heapreplace)
def heapreplace(heap: Any, item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


@implements(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if len(heap) else last


@implements(heapq.heappushpop)
def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if len(heap) and heap[0] < item else item


@implements(heapq.heapify)
def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


def _search(a: Any, lo: Any, hi: Any, key: Any, is_before: Any) -> Any:
    """The first position whose key does not come before what is sought."""
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        if is_before(a[middle] if key is None else key(a[middle])):
            lo = middle + 1
        else:
            hi = middle
    return lo


@implements(bisect.bisect_left)
def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _search(a, lo, hi, key, lambda item: item < x)


@implements(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _search(a, lo, hi, key, lambda item: not x < item)
