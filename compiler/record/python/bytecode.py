"""Rewrites code without its text, so that it calls the same `hooks` as `rewriting` would make it.

Each instruction that could compute on a number is replaced by a call, or has its operands passed through one. CPython
still runs the result, so frames, generators and exceptions need no care. The instructions are those of Python 3.11.
"""

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.record.python import hooks
from adjoin.compiler.record.python.operators import BINARY, IN_PLACE, UNARY

Step = tuple[str, Any]  # an opcode and its argument: for a jump the old offset, and for LOAD_CONST the object

ARITHMETIC = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
# For each argument of an opcode, the hook that takes its two operands.
OPERATORS: dict[str, list[Any]] = {
    "BINARY_OP": [table[name] for table in (BINARY, IN_PLACE) for name in ARITHMETIC],
    "COMPARE_OP": [BINARY[name] for name in ("lt", "le", "eq", "ne", "gt", "ge")],
    "CONTAINS_OP": [hooks.is_in, hooks.is_not_in],
    "BINARY_SUBSCR": [hooks.item],
}
SIGNS = {"UNARY_POSITIVE": UNARY["pos"], "UNARY_NEGATIVE": UNARY["neg"], "UNARY_INVERT": UNARY["invert"]}
TESTS = "UNARY_NOT", *(name for name in dis.opmap if name.endswith(("IF_TRUE", "IF_FALSE")))
ITERATIONS = "GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "SET_UPDATE"
# These stay, but first the operand at this depth of the stack goes through a hook.
PREPARED: dict[str, tuple[int, Any]] = {
    **dict.fromkeys(TESTS, (1, hooks.tested)),
    **dict.fromkeys(ITERATIONS, (1, hooks.iterate)),
    **dict.fromkeys(("DICT_UPDATE", "DICT_MERGE"), (1, hooks.mapping)),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), (1, hooks.members)),
    **dict.fromkeys(("STORE_SUBSCR", "DELETE_SUBSCR"), (2, hooks.Items)),
    **dict.fromkeys(("MATCH_MAPPING", "MATCH_SEQUENCE"), (1, hooks.matched)),
    "MATCH_CLASS": (3, hooks.matched),
    "BEFORE_WITH": (1, hooks.managed),
    "SET_ADD": (1, hooks.keyed),
    "MAP_ADD": (2, hooks.keyed),
}
# CPython puts NULL beneath a callable that is not a method. No hook can be given that, so this takes its place.
NO_METHOD: Step = "LOAD_CONST", operator.call
JUMPS = frozenset(dis.opname[each] for each in dis.hasjrel)


def instrumented(code: CodeType, inner: Callable[[CodeType], CodeType]) -> CodeType:
    """`inner` gives what takes the place of each piece of code that is defined in it."""
    if sys.version_info[:2] != (3, 11):
        raise Unsupported("only Python 3.11's bytecode can be recorded")
    constants = [inner(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    instructions = list(dis.get_instructions(code))
    blocks, names = [], list[Step]()
    for each in instructions:
        if each.opname == "KW_NAMES":  # they are for the next call, which must not be a hook's
            names, steps = [(each.opname, each.arg)], []
        elif each.opname == "PRECALL":
            names, steps = [], [*_before_call(each.argval), *names, (each.opname, each.arg)]
        else:
            steps = _steps(each, constants)
        blocks.append((each, steps))
    return _assembled(code, blocks, constants)


def _call(hook: Any, count: int) -> list[Step]:
    """Takes so many operands off the stack. The first stands where a method's `self` would."""
    sink = [("SWAP", depth) for depth in range(count + 1, 1, -1)]
    return [("LOAD_CONST", hook), *sink, ("PRECALL", count - 1), ("CALL", count - 1)]


def _through(depth: int, hook: Any) -> list[Step]:
    swap = [("SWAP", depth)] if depth > 1 else []
    return [*swap, *_call(hook, 1), *swap]


def _callees(method: Any, first: Any) -> tuple[Any, Any]:
    return (method, hooks.callee(first)) if method is operator.call else (hooks.callee(method), first)


def _before_call(count: int) -> list[Step]:
    copies = [("COPY", count + 2), ("COPY", count + 2)]
    put_back = [("SWAP", count + 4), ("POP_TOP", 0), ("SWAP", count + 2), ("POP_TOP", 0)]
    return [*copies, *_call(_callees, 2), ("UNPACK_SEQUENCE", 2), *put_back]


def _steps(instruction: dis.Instruction, constants: list[Any]) -> list[Step]:
    name, number = instruction.opname, instruction.arg or 0
    itself = name, instruction.argval if name in JUMPS else number
    if name in OPERATORS:
        return _call(OPERATORS[name][number], 2)
    if name in SIGNS:
        return _call(SIGNS[name], 1)
    if name in PREPARED:
        return [*_through(*PREPARED[name]), itself]
    match name:
        case "EXTENDED_ARG":
            return []
        case "LOAD_CONST":
            return [(name, constants[number])]
        case "PUSH_NULL":
            return [NO_METHOD]
        case "LOAD_GLOBAL" if number & 1:
            return [NO_METHOD, (name, number - 1)]
        case "LOAD_ATTR":
            return [("LOAD_CONST", instruction.argval), *_call(hooks.attribute, 2)]
        case "LOAD_METHOD":
            return [("LOAD_CONST", instruction.argval), *_call(hooks.attribute, 2), NO_METHOD, ("SWAP", 2)]
        case "CALL_FUNCTION_EX":
            null = [("PUSH_NULL", 0), ("SWAP", number + 4), ("POP_TOP", 0)]
            return [*_through(number + 1, hooks.iterate), *_through(number + 2, hooks.callee), *null, itself]
        case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
            jump = f"POP_JUMP_FORWARD_IF_{name.split('_')[2]}", instruction.argval
            return [("COPY", 1), *_call(hooks.tested, 1), jump, ("POP_TOP", 0)]
        case "RAISE_VARARGS" if number:
            return [*_through(number, hooks.raised), itself]
        case "BUILD_MAP":
            return [*(step for k in range(number) for step in _through(2 * k + 2, hooks.keyed)), itself]
        case "BUILD_SET":
            return [("BUILD_LIST", number), *_call(hooks.set_of, 1)]
        case "BUILD_STRING":
            return [("BUILD_TUPLE", number), *_call(lambda texts: hooks.joined(*texts), 1)]
        case "FORMAT_VALUE":
            conversion, has_format = ("", "!s", "!r", "!a")[number & 3], number & 4
            template = "{0" + conversion + (":{1}}" if has_format else "}")
            return _call(functools.partial(hooks.formatted, template), 2 if has_format else 1)
    return [itself]


def _assembled(code: CodeType, blocks: list[tuple[dis.Instruction, list[Step]]], constants: list[Any]) -> CodeType:
    """Each block has the steps that take an instruction's place. Offsets count units of two bytes."""
    numbers = {id(each): k for k, each in enumerate(constants)}
    units, lines, line = bytearray(), bytearray(), code.co_firstlineno
    offsets, jumps = {}, []
    for old, steps in blocks:
        offsets[old.offset] = len(units) // 2
        for name, argument in steps:
            if name in JUMPS:
                jumps.append((len(units) // 2, name, argument))
                argument = 0
            elif name == "LOAD_CONST":
                if id(argument) not in numbers:
                    numbers[id(argument)] = len(constants)
                    constants.append(argument)
                argument = numbers[id(argument)]
            units += _encoded(name, argument)
        lines.extend(_locations(len(units) // 2 - offsets[old.offset], old.positions, line))
        if steps and old.positions and old.positions.lineno is not None:
            line = old.positions.lineno
    offsets[len(code.co_code)] = len(units) // 2
    for start, name, target in jumps:
        end = start + len(_encoded(name, 0)) // 2
        units[2 * start : 2 * end] = _encoded(name, abs(offsets[target] - end))
    return code.replace(
        co_code=bytes(units),
        co_consts=(*constants, hooks),
        co_linetable=bytes(lines),
        co_exceptiontable=bytes(_handlers(code, offsets)),
        co_stacksize=code.co_stacksize + 4,
    )


@functools.lru_cache(maxsize=4096)
def _encoded(name: str, argument: int) -> bytes:
    """A jump has the same length however far it goes."""
    *high, low = argument.to_bytes(3 if name in JUMPS else max(1, (argument.bit_length() + 7) // 8))
    opcode = dis.opmap[name]
    caches = bytes(2 * dis._inline_cache_entries[opcode])  # type: ignore[attr-defined]
    return bytes([*itertools.chain(*((dis.EXTENDED_ARG, each) for each in high)), opcode, low]) + caches


# The formats of these tables are in CPython's Objects/locations.md and Objects/exception_handling_notes.txt.


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _continued(digits: list[int]) -> list[int]:
    return [*(each | 64 for each in digits[:-1]), digits[-1]]


def _locations(length: int, position: dis.Positions | None, previous: int) -> Iterator[int]:
    """They have lines alone, as those of rewritten text do."""
    line = position.lineno if position else None
    for start in range(0, length, 8):
        yield 128 | (15 if line is None else 13) << 3 | min(8, length - start) - 1
        if line is not None:
            change, previous = line - previous, line
            yield from _continued(_digits(2 * abs(change) + (change < 0)))


def _handlers(code: CodeType, offsets: dict[int, int]) -> Iterator[int]:
    for start, end, target, depth, has_lasti in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        fields = offsets[start], offsets[end] - offsets[start], offsets[target], 2 * depth + has_lasti
        first, *others = (digit for field in fields for digit in _continued(_digits(field)[::-1]))
        yield from (first | 128, *others)
