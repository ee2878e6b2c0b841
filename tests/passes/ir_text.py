"""Reads the text that `ir.printer` writes, so that a pass can be tested on IR alone."""

import ast
import builtins
import re
import textwrap

import numpy as np

from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.builder import Builder
from adjoin.compiler.ir.nodes import Loop, constant
from adjoin.compiler.ir.printer import show
from adjoin.compiler.ir.types import array_type, scalar_type
from adjoin.compiler.ir.verify import verify

OPERATION = re.compile(r"(?:(.*?) = )?(\w+)(?:\[(.*)\])?\((.*)\)")
DECLARATION = re.compile(r"(%[\w.]+): (\w+)(?:\[(\d)\])?")


def parse(text):
    """The builder simplifies as it reads, as it does in every pass."""
    reader = _Reader(textwrap.dedent(text).strip().splitlines())
    params = [reader.b.param(type, name[1:].partition(".")[0]) for name, type in _declared(reader.lines[0])]
    reader.b.block.yields = reader.block(params)
    verify(reader.b.function)
    return reader.b.function


def assert_becomes(change, before, after):
    found = change(parse(before))
    verify(found)
    assert _numbered(show(found)) == _numbered(textwrap.dedent(after).strip()), f"\n{show(found)}"


def _numbered(text):
    """Names do not count."""
    numbers = {}
    return re.sub(r"%[\w.]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", text).splitlines()


def _declared(text):
    found = DECLARATION.findall(text)
    return [(name, array_type(dtype, int(rank)) if rank else scalar_type(dtype)) for name, dtype, rank in found]


class _Reader:
    def __init__(self, lines):
        self.lines, self.b, self.values = [line.strip() for line in lines], Builder(), {}

    def operands(self, text):
        words = filter(None, text.strip().split(", "))
        return [self.values[word] if word[0] == "%" else _constant(ast.literal_eval(word)) for word in words]

    def block(self, params):
        self.values.update(zip((name for name, _ in _declared(self.lines.pop(0))), params, strict=True))
        while not (line := self.lines.pop(0)).startswith("yield"):
            results, kind, attributes, args = OPERATION.fullmatch(line).groups("")
            declared = _declared(results)
            found = self.operation(kind, attributes, self.operands(args), [type for _, type in declared])
            self.values.update(zip((name for name, _ in declared), found or (), strict=True))
        return self.operands(line.removeprefix("yield"))

    def operation(self, kind, attributes, args, types):
        b, flags = self.b, attributes.split(", ")
        match kind:
            case "scalar":
                return [b.apply(attributes, *args, type=types[0])]
            case "linear":
                factors, offset = ast.literal_eval(attributes)
                return [b.linear(sum((affine(arg) * k for arg, k in zip(args, factors)), Affine((), offset)))]
            case "dim":
                return [args[0].shape[int(attributes)]]
            case "alloc":
                return [b.alloc(args, types[0].dtype, "zeroed" in flags)]
            case "load":
                return [b.load(args[0], args[1:])]
            case "store":
                return b.store(args[0], args[1:-1], args[-1], "add" in flags)
            case "check":
                return b.check(args, getattr(builtins, flags[0]), flags[1])
            case "map":
                return [b.map(args, lambda index: self.block(index)[0])]
            case "loop":
                like = Loop(**dict.fromkeys(filter(None, flags), True))
                return b.loop(*args[:2], args[2:], lambda i, carried: self.block([i, *carried]), like, always=True)
            case "if":
                return b.branch(args[0], lambda: self.block([]), lambda: self.block([]))
        raise ValueError(f"{kind} cannot be read")


def _constant(value):
    return constant(value, scalar_type(np.asarray(value).dtype))
