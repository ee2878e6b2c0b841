"""Recognises a function's code in another process, wherever it then stands, and whatever its comments and docstring."""

import dis
import functools
import hashlib
from collections.abc import Iterator, Mapping
from types import CodeType

from adjoin.runtime.entry import describe

READS_A_CONSTANT = frozenset(dis.hasconst)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def lines_of(code: CodeType) -> list[int]:
    """Those on which its steps start or end, in order. In codes with one digest, they correspond one by one."""
    lines = {line for each in nested(code) for position in set(each.co_positions()) for line in position[:2]}
    return sorted({code.co_firstlineno, *filter(None, lines)})


def digest(code: CodeType) -> str:
    return _digest(id(code), code)


@functools.lru_cache(maxsize=4096)
def _digest(identity: int, code: CodeType) -> str:
    """Each stored variant asks again. Codes that compare equal may still differ, as in their qualified names."""
    ranks = {line: rank for rank, line in enumerate(lines_of(code))}
    return hashlib.sha256(repr(_parts(code, ranks)).encode()).hexdigest()


def constants(code: CodeType) -> tuple[bytes, list[object]]:
    """Its instructions without the numbers of their constants, which a docstring shifts, and those constants."""
    instructions, found = bytearray(code.co_code), list[object]()
    for offset in (2 * k for k, operation in enumerate(instructions[::2]) if operation in READS_A_CONSTANT):
        number, shift = 0, 0
        while not shift or offset >= 0 and instructions[offset] == dis.EXTENDED_ARG:
            number |= instructions[offset + 1] << shift
            instructions[offset + 1] = 0
            offset, shift = offset - 2, shift + 8
        found.append(code.co_consts[number])
    return bytes(instructions), found


def _parts(code: CodeType, ranks: Mapping[int, int]) -> object:
    instructions, values = constants(code)
    for k, value in enumerate(values):
        if isinstance(value, CodeType):
            # An inner function may be made again from its text, docstring and all.
            values[k] = _parts(value, ranks), [each for each in value.co_consts[:1] if isinstance(each, str)]
        elif isinstance(value, frozenset):
            values[k] = describe(value)
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    spans = dict.fromkeys(code.co_positions())
    positions = [(ranks.get(first or 0), ranks.get(last or 0), start, end) for first, last, start, end in spans]
    return instructions, values, names, counts, code.co_exceptiontable, positions
