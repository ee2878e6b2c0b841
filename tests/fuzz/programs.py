"""A Hypothesis strategy for random programs. Each is a module of its own, with its arguments."""

import functools
import random
import re
import textwrap
from dataclasses import dataclass, replace

from grammar import ARGUMENTS, CUTS, DEFINITIONS, FEATURES, GRAMMAR, LENGTHS, LOCALS, USES, lines
from hypothesis import assume
from hypothesis import strategies as st

from adjoin.compiler.passes.order import OPTIONAL

DEEPEST_BLOCK, DEEPEST_EXPRESSION = 3, 2
POINTS = 3
CHANCES = 99, 45, 45  # in percent, of each statement of a block
EXPRESSIONS = frozenset({"scalar", "array", "grid"})
BLOCKS = {"block": "statement", "terms": "term", "sweeps": "sweep"}
IMPURE = frozenset({"call", "scaled"})
HOLE = re.compile(r"\{(\w+)(?::(\w+))?(=\w)?\}")
HELPER = "x, y, m, s, n, c, ramp, order, steps"


@dataclass(frozen=True)
class Program:
    """`text` defines `program`, `wrt`, and `arguments` for each of some `points`. The rest says how to try it."""

    text: str
    reverse: str  # "grad" or "vjp"
    disabled: tuple[str, ...]

    def __str__(self):
        disabled = "all" if self.disabled == OPTIONAL else ",".join(self.disabled)
        return f"# {self.reverse}; passes left out: {disabled}\n{self.text}"

    def _repr_pretty_(self, printer, cycle):
        """What Hypothesis shows."""
        printer.text(f"\n{self}")


@dataclass(frozen=True)
class Scope:
    """No line is used that has a `banned` word. `inner` and `whole` are the indices of the loops around."""

    banned: frozenset[str]
    pair: bool  # whether the function returns a vector beside its number
    inner: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    length: str = "all"
    height: str = "all"
    depth: int = 0
    nesting: int = 0  # of expressions
    in_loop: bool = False

    @property
    def new(self):
        return "ijhl"[self.depth]

    def without(self, words):
        return replace(self, banned=self.banned | words)

    def unusable(self):
        rules = {
            "inner": not self.inner,
            "whole": not self.whole,
            "entire": self.length != "all",
            "triple": self.length != "three",
            "break continue": not self.in_loop,
            " ".join(BLOCKS): self.depth >= DEEPEST_BLOCK,
            "scalar array grid": self.nesting >= DEEPEST_EXPRESSION,
        }
        return self.banned.union(*(words.split() for words, applies in rules.items() if applies))


def _sized(draw, scope):
    return replace(scope, length=draw(st.sampled_from(LENGTHS)), height=draw(st.sampled_from(LENGTHS)))


SCOPES = {
    None: lambda draw, scope: scope,
    "any": _sized,
    "all": lambda draw, scope: replace(scope, length="all", height="all"),
    "three": lambda draw, scope: replace(scope, length="three"),
    "turned": lambda draw, scope: replace(scope, length=scope.height, height=scope.length),
    "again": lambda draw, scope: replace(scope, in_loop=True),
    "whole": lambda draw, scope: replace(scope, in_loop=True, whole=(scope.new, *scope.whole)),
    "inner": lambda draw, scope: replace(
        scope, in_loop=True, whole=(scope.new, *scope.whole), inner=(scope.new, *scope.inner)
    ),
}


@functools.cache
def words(text):
    return frozenset(re.findall(r"(?<![\w.:=])\w+", text))


def named(text):
    return set(re.findall(r"(?<![\w.])\w+", text))


@functools.lru_cache(maxsize=256)
def _closed(banned):
    """A symbol is banned too if all of its lines are."""
    more = {symbol for symbol, options in GRAMMAR.items() if all(words(line) & banned for line in options)}
    return banned if more <= banned else _closed(banned | more)


def _choose(draw, options, banned):
    """A choice keeps its meaning when others are banned, so that a part can move while a program shrinks."""
    k = draw(st.integers(0, len(options) - 1))
    if words(options[k]).isdisjoint(banned):
        return options[k]
    usable = [line for line in options if words(line).isdisjoint(banned)]
    return usable[k % len(usable)]


@st.composite
def _part(draw, symbol, scope):
    """Hypothesis replaces such a part whole, by a simpler one or by one from inside it."""
    return _filled(draw, symbol, scope)


@st.composite
def _statement(draw, symbol, scope, chance):
    """At its simplest it is not there. In a list of at least one, the first could not be deleted."""
    return _filled(draw, symbol, _sized(draw, scope)) if draw(st.integers(0, 99)) >= 100 - chance else ""


def _filled(draw, symbol, scope):
    if symbol in EXPRESSIONS:
        scope = replace(scope, nesting=scope.nesting + 1)
    if symbol == "kernel":
        scope = scope.without(IMPURE)
    options = lines(CUTS[scope.length if symbol == "cut" else scope.height]) if symbol in ("cut", "down") else None
    same = {}

    def fill(hole):
        if not hole[3] or hole[0] not in same:
            same[hole[0]] = _text(draw, hole[1], SCOPES[hole[2]](draw, scope))
        return same[hole[0]]

    return HOLE.sub(fill, _choose(draw, options or GRAMMAR[symbol], _closed(scope.unusable())))


def _text(draw, symbol, scope):
    match symbol:
        case "new":
            return scope.new
        case "inner" | "whole":
            indices = getattr(scope, symbol)
            return indices[draw(st.sampled_from([0, 0, 0, 1, 1, 2])) % len(indices)]
        case "result":
            return _result(draw, _text(draw, "scalar", scope), scope)
        case _ if symbol in BLOCKS:
            return _block(draw, BLOCKS[symbol], replace(scope, depth=scope.depth + 1), 2)
    return draw(_part(symbol, scope)) if symbol in EXPRESSIONS else _filled(draw, symbol, scope)


def _result(draw, number, scope):
    return f"{number}, {_text(draw, 'vector', scope)}" if scope.pair else number


def _block(draw, symbol, scope, most):
    statements = [draw(_statement(symbol, scope, chance)) for chance in CHANCES[:most]]
    return textwrap.indent("\n".join(filter(None, statements)) or "pass", "    ")


def _needed(table, text):
    """The entries that the text names, and those that they name."""
    found = []
    for name, entry in reversed(table.items()):
        if name in named("\n".join([text, *found])):
            found.insert(0, entry)
    return found


def _closure(draw, scope):
    scope = replace(scope.without({"nested"}), pair=False, depth=DEEPEST_BLOCK - 1)
    body = f"{_block(draw, 'statement', scope, 2)}\n    return np.sin(a) * {_text(draw, 'leaf', scope)}"
    shared = [name for name in (*ARGUMENTS, *LOCALS) if name in named(body)]
    return "def nested(a):\n" + f"    nonlocal {', '.join(shared)}\n" * bool(shared) + body


def _body(draw, scope, most, uses):
    """Nearly every variable that the statements name counts towards the result."""
    body = _block(draw, "statement", scope, most)
    if "nested" in named(body):
        body = f"{textwrap.indent(_closure(draw, scope), '    ')}\n{body}"
    terms = []
    for variables, use in uses:
        total = " + 0.7 * ".join(name for name in variables if named(name) & named(body) & {*ARGUMENTS, *LOCALS})
        terms += [use.replace("#", total)] * bool(total)
    body += "\n    return " + _result(draw, " + ".join(terms) or "x[0]", scope)
    return "".join(f"    {line}\n" for line in _needed(LOCALS, body)) + body


@st.composite
def programs(draw, seed, length):
    """Hypothesis draws and shrinks the statements. The seed fixes all else, which keeps its choices few.

    Each function has at most `length` characters. The time to compile it grows faster than that.
    """
    # Each run begins with the simplest choices, which would be the same program for every seed.
    assume(draw(st.integers(0, 99)))
    rng = random.Random(seed)
    reverse, pair = rng.choice([("grad", False), ("grad", False), ("vjp", False), ("vjp", True)])
    disabled = rng.choice([OPTIONAL, tuple(name for name in OPTIONAL if rng.random() < 0.5) or OPTIONAL])
    sizes = [rng.randint(4, 8) for _ in range(POINTS)]
    points = [(seed + k, size, rng.randint(0, size - 2), rng.choice([0, 1, 2, 3, 5])) for k, size in enumerate(sizes)]
    banned = frozenset(word for group in FEATURES if rng.random() < 0.5 for word in group.split())
    constant = [name for name in ("y", "m", "s", "box") if rng.random() < 0.25]
    uses = [
        ([name for name in variables.split() if rng.random() < 0.9], rng.choice(lines(options)))
        for variables, options in USES.items()
    ]

    scope = Scope(banned, pair)
    body, functions = _body(draw, scope, 3, uses), []
    if "helper" in named(body):
        inside = replace(
            scope.without({"helper", "nested", "box", "boxes", "counted", "shortcut"}), pair=False, depth=1
        )
        functions.append(f"def helper({HELPER}):\n{_body(draw, inside, 2, uses)}")
    assume(max(map(len, [body, *functions])) <= length)
    known = ARGUMENTS | {"n": "n", "steps": "steps"}
    arguments = {name: value for name, value in known.items() if name == "x" or name in named(body)}
    wrt = tuple(name for name in arguments if name in ("x", "y", "m", "s", "box", "zeros") and name not in constant)
    functions.append(f"def program({', '.join(arguments)}):\n{body}")
    functions.append(
        "def arguments(seed, size, n, steps):\n    rng = np.random.default_rng(seed)\n"
        f"    return dict({', '.join(f'{name}={value}' for name, value in arguments.items())})\n\n"
        f"wrt, points = {wrt}, {points}\n"
    )
    text = "\n\n".join(["import numpy as np", *_needed(DEFINITIONS, "\n".join(functions)), *functions])
    return Program(text, reverse, disabled)
