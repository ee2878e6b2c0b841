"""`np.einsum`. Operands are contracted two at a time. A term is a string with a label for each axis of its operand."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import deliver, only, picked
from adjoin.compiler.library.base.core import Index, same_extent, static, stretched, view
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import contract

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
UNNAMED = "0123456789!#$%&*+/:;<=?@^_|~"  # for the axes that an ellipsis stands for


def _among(term: str, labels: str) -> str:
    return "".join([label for label in tuple(term) if label in labels])


def _without(term: str, labels: str) -> str:
    return "".join([label for label in tuple(term) if label not in labels])


def _distinct(term: str) -> str:
    found = ""
    for label in tuple(term):
        found += "" if label in found else label
    return found


def _axes(term: str, labels: str) -> Index:
    return tuple([term.index(label) for label in tuple(labels)])


def _spelled(sublist: Any) -> str:
    return "".join(["..." if label is ... else LETTERS[label] for label in static(sublist)])


def _subscripts(args: Index) -> Any:
    """The subscripts and the operands, from either way of calling."""
    if isinstance(args[0], str):
        return static(args[0]).replace(" ", ""), args[1:]
    inputs = ",".join([_spelled(sublist) for sublist in args[1::2]])
    return (inputs + "->" + _spelled(args[-1]), args[:-1:2]) if len(args) % 2 else (inputs, args[::2])


def _named(term: str) -> str:
    named = term.replace("...", "", 1)
    if _without(named, LETTERS):
        raise ValueError("invalid subscript in einstein sum subscripts string, subscripts must be letters")
    return named


def _parsed(subscripts: str, ranks: Index) -> Any:
    """The operands' terms and the result's, with no ellipses."""
    inputs, arrow, output = subscripts.partition("->")
    terms = tuple(inputs.split(","))
    if len(terms) != len(ranks):
        raise ValueError("the number of operands does not match the einstein sum subscripts string")
    spare = tuple([rank - len(_named(term)) for term, rank in zip(terms, ranks)])
    for term, count in zip(terms, spare):
        if count < 0 or count > 0 and "..." not in term:
            raise ValueError("einstein sum subscripts do not match an operand's dimensions")
    unnamed = UNNAMED[: max(spare)]
    if not arrow:
        once = [label for label in tuple(_distinct(inputs)) if label in LETTERS and inputs.count(label) == 1]
        output = "..." + "".join(sorted(once))
    if _among(_distinct(_named(output)), inputs) != _named(output) or unnamed and "..." not in output:
        raise ValueError("einstein sum output subscripts repeat a label, have a new one, or lack an ellipsis")
    terms = tuple([term.replace("...", unnamed[len(unnamed) - count :]) for term, count in zip(terms, spare)])
    return terms, output.replace("...", unnamed)


def _diagonal(a: Any, term: str) -> Any:
    """The view with one axis for each distinct label."""
    labels = _distinct(term)
    if labels == term:
        return a, term
    for axis, first in enumerate(_axes(term, term)):
        same_extent(a.shape[first], a.shape[axis], "dimensions for a collapsing index of einsum don't match")
    moves = [[int(each == label) for each in tuple(term)] for label in tuple(labels)]
    return view(a, (0,) * a.ndim, picked(a.shape, _axes(term, labels)), moves), labels


def _broadcast(operands: Index) -> Any:
    """Each label gets one extent."""

    def extent(label: str) -> Any:
        return np.broadcast_shapes(*[(a.shape[term.index(label)],) for a, term in operands if label in term])[0]

    extents = {label: extent(label) for label in tuple(_distinct("".join([term for _, term in operands])))}
    return tuple([(stretched(a, tuple([extents[label] for label in tuple(term)])), term) for a, term in operands])


def _summed(a: Any, term: str, kept: str) -> Any:
    if not _without(term, kept):
        return a, term
    return np.asarray(np.sum(a, _axes(term, _without(term, kept))), a.dtype), _among(term, kept)


def _aligned(a: Any, term: str, labels: str) -> Any:
    """A view that broadcasts against an array with these labels."""
    moved = np.transpose(a, _axes(term, _among(labels, term)))
    return moved[(*[slice(None) if label in term else None for label in tuple(labels)], ...)]


def _product(first: Any, second: Any, kept: str) -> Any:
    (a, left), (b, right) = (
        _summed(first[0], first[1], kept + second[1]),
        _summed(second[0], second[1], kept + first[1]),
    )
    shared, own_a, own_b = _among(left, right), _without(left, right), _without(right, left)
    stack, inner = _among(shared, kept), _without(shared, kept)
    if inner and own_a and own_b:
        axes = _axes(left, inner), _axes(right, inner), _axes(left, stack), _axes(right, stack)
        return contract(a, b, *axes), stack + own_a + own_b
    labels = left + own_b if len(left) >= len(right) else right + own_a
    return _summed(np.asarray(_aligned(a, left, labels) * _aligned(b, right, labels)), labels, kept)


def _contracted(operands: Index, output: str) -> Any:
    """Extents are not known yet, so the next pair is the one with the fewest axes left, then the fewest loops."""
    if len(operands) == 1:
        return _summed(operands[0][0], operands[0][1], output)
    best: Any = None
    for j in tuple(range(len(operands))):
        for i in tuple(range(j)):
            rest = operands[:i] + operands[i + 1 : j] + operands[j + 1 :]
            kept, labels = output + "".join([term for _, term in rest]), _distinct(operands[i][1] + operands[j][1])
            cost = len(_among(labels, kept)) * 100 + len(labels)
            if best is None or cost < best[0]:
                best = cost, operands[i], operands[j], kept, rest
    return _contracted((_product(*best[1:4]), *best[4]), output)


@implements(np.einsum)
def einsum(
    *args: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe", optimize: Any = False
) -> Any:
    """Every path gives the same value, so `optimize` has nothing to choose."""
    only("order", order, "K", "C")
    subscripts, given = _subscripts(args)
    arrays = tuple([np.asarray(each) for each in given])
    terms, output = _parsed(subscripts, tuple([a.ndim for a in arrays]))
    is_view = len(arrays) == 1 and not _without(terms[0], output) and out is None
    common = np.result_type(*arrays, *(() if out is None else (out,))) if dtype is None or is_view else dtype
    for a in arrays:
        if not np.can_cast(a.dtype, common, casting):
            raise TypeError("an operand of einsum could not be cast to the requested dtype")
    if out is not None and not np.can_cast(common, out.dtype, casting):
        raise TypeError("the result of einsum could not be cast to the type of out")
    operands = tuple([_diagonal(np.asarray(a, common), term) for a, term in zip(arrays, terms)])
    result, term = _contracted(_broadcast(operands), output)
    if term != output:
        result = _aligned(result, term, output) if is_view else _aligned(result, term, output).copy()
    return deliver(result if output else result[()], out)
