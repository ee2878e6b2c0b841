"""What a call that is left to the interpreter may give.

Emitted files and the cache hold these as plain tuples, which `runtime.interpreted` compares with what a call gives.
The front end reads and writes that form only here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from adjoin.runtime import interpreted


@dataclass(frozen=True)
class NumberResult:
    dtype: str
    weak: bool


@dataclass(frozen=True)
class ArrayResult:
    dtype: str
    rank: int
    shared: bool  # whether code that is not compiled knows it too


@dataclass(frozen=True)
class CupyResult(ArrayResult):
    pass


@dataclass(frozen=True)
class ObjectResult:
    family: str = ""  # as `interpreted.family` gives it


@dataclass(frozen=True)
class TupleResult:
    items: tuple["Kind", ...]


@dataclass(frozen=True)
class CalleeResult:
    """A function or a class that can be imported."""

    module: str
    name: str


@dataclass(frozen=True)
class ConstantResult:
    """A key, which is compiled in. One without a `value` only asks for that."""

    value: str | bytes | int | None = None


@dataclass(frozen=True)
class NoneResult:
    pass


@dataclass(frozen=True)
class EndResult:
    """An iterator has no more items."""


@dataclass(frozen=True)
class UnusedResult:
    """Anything at all, since nothing reads it."""


Leaf = NumberResult | ArrayResult | ObjectResult  # those that compiled code is handed a value for
Kind = Leaf | TupleResult | CalleeResult | ConstantResult | NoneResult | EndResult | UnusedResult

_CLASSES: dict[str, type[Kind]] = {
    "number": NumberResult,
    "array": ArrayResult,
    "cupy": CupyResult,
    "object": ObjectResult,
    "tuple": TupleResult,
    "callee": CalleeResult,
    "constant": ConstantResult,
    "none": NoneResult,
    "end": EndResult,
    "unused": UnusedResult,
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}


@dataclass(frozen=True)
class Outcome:
    """What one call did. The arrays and lists that it was lent are named by their positions."""

    result: Kind
    written: tuple[tuple[int, Kind], ...] = ()  # those that it changed, and what they are afterwards
    kept: tuple[int, ...] = ()  # those that it holds on to

    @property
    def kinds(self) -> list[Kind]:
        """Of all that comes back: the result, and then what was written."""
        return [self.result, *(kind for _, kind in self.written)]


def leaves(kind: Kind) -> Iterator[Leaf]:
    if isinstance(kind, TupleResult):
        for item in kind.items:
            yield from leaves(item)
    elif isinstance(kind, Leaf):
        yield kind


def decode_kind(stored: interpreted.Kind) -> Kind:
    tag, *fields = stored
    if tag == "tuple":
        return TupleResult(tuple(map(decode_kind, fields)))
    return _CLASSES[tag](*fields)


def encode_kind(kind: Kind) -> interpreted.Kind:
    fields = map(encode_kind, kind.items) if isinstance(kind, TupleResult) else vars(kind).values()
    return _TAGS[type(kind)], *fields


def decode(stored: interpreted.Outcome) -> Outcome:
    result, written, kept = stored
    return Outcome(decode_kind(result), tuple((position, decode_kind(kind)) for position, kind in written), kept)


def encode(outcome: Outcome) -> interpreted.Outcome:
    written = tuple((position, encode_kind(kind)) for position, kind in outcome.written)
    return encode_kind(outcome.result), written, outcome.kept
