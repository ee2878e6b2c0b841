"""Turns a pattern of arguments into a call, with dtypes, shapes, keywords and values that Hypothesis draws.

A pattern is Python, with `;` between the arguments, and with these holes:

    KINDS[SHAPE]   an array, or without axes perhaps a number. `!` adds NaN, infinities and -0.0; `!!` also huge numbers
    <a|b>          one of these
    AXIS           a word in capitals: the method of `Scene` with that name
    key=value?     a keyword that is sometimes given. `key?` alone takes its value from USUAL
"""

import re
from dataclasses import dataclass

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

FILLS = 3  # sets of values for one call, which need no other code
FLOATS, COMPLEXES = ["float64", "float64", "float32"], ["complex128", "complex64"]
INTEGERS = ["int64", "int64", "int32", "int8", "uint8", "uint32"]
KINDS = {
    "bool": ["bool"],
    "int": INTEGERS,
    "bits": [*INTEGERS, "bool"],
    "float": FLOATS,
    "double": ["float64"],
    "real": FLOATS * 2 + INTEGERS,
    "ordered": FLOATS * 2 + INTEGERS + ["bool"],
    "inexact": FLOATS + COMPLEXES,
    "signed": FLOATS + COMPLEXES + ["int64", "int32"],
    "number": FLOATS * 2 + INTEGERS + COMPLEXES,
    "any": FLOATS * 2 + INTEGERS + COMPLEXES + ["bool", "bool"],
    "index": INTEGERS,
    "count": INTEGERS,
    "positive": FLOATS,
    "fraction": FLOATS,
}
ONLY = {
    "index": [0, 1, -1, 0, 1, 2, -2, 5],
    "count": [0, 1, 2, 3, 1],
    "positive": [1.0, 0.5, 2.0, 3.25, 0.3, 7.0],
    "fraction": [0.5, 0.0, 1.0, 0.25, 0.75, 0.375],
}
WHOLE = [1, 0, 2, -1, 3, -3, 5, 7, -6, 100]
TAME = [1.0, 0.0, 0.5, -1.0, 2.0, -2.5, 3.0, 1.5, -0.75, 0.375, 7.25]
ODD = [np.nan, np.inf, -np.inf, -0.0]
USUAL = {
    "axis": "AXES",
    "dtype": "DTYPE",
    "out": "OUT",
    "where": "bool[fit]",
    "initial": "<0|2|-1|1.5>",
    "order": "<'C'|'F'|'K'|'A'>",
    "k": "<0|1|-1|2|-4>",
    "casting": "<'same_kind'|'unsafe'|'safe'|'no'>",
    "norm": "<'ortho'|'forward'|'backward'|None>",
}
HOLE = re.compile(rf"<([^<>]*)>|\b({'|'.join(KINDS)})\[([\w,+]*)\](!*)|(?<![\w'])([A-Z]{{3,}})\b")


@dataclass
class Call:
    """`fills` has the values of the names in `text`. The name `out` has only its dtype, since its shape must fit.

    A result that is `overwritten` afterwards shows whether it is a view.
    """

    text: str
    fills: list
    out: str | None
    overwritten: bool

    def __repr__(self):
        return self.text


class Scene:
    """What has been drawn so far. The first array gives the `shape` that later holes refer to."""

    def __init__(self, draw):
        self.draw, self.shape, self.extents, self.out_type = draw, None, {}, None
        self.fills = [{} for _ in range(FILLS)]

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def arguments(self, pattern):
        found = []
        for part in filter(None, map(str.strip, pattern.split(";"))):
            if part.endswith("?"):
                if self.pick(True, True, False):
                    continue
                part = part[:-1]
                part = f"{part}={USUAL.get(part, 'FLAG')}" if part.isidentifier() else part
            found.append(self.expand(part))
        return found

    def expand(self, text):
        return HOLE.sub(self._fill, text)

    def _fill(self, hole):
        options, kinds, shape, wildness, word = hole.groups()
        if options is not None:
            return self.expand(self.pick(*options.split("|")))
        return getattr(self, word.lower())() if word else self._array(kinds, self._shape(shape), len(wildness))

    def _name(self):
        return "abcdefgh"[len(self.fills[0])]

    def _extent(self):
        return self.pick(2, 3, 3, 4, 4, 2, 3, 1, 1, 0)

    def _shape(self, spelled):
        """`n,3` names extents, `2+` a least rank; `same` equals the first shape, and `fit` broadcasts to it."""
        if spelled.endswith("+"):
            shape = tuple(self._extent() for _ in range(max(int(spelled[:-1]), self.pick(1, 2, 0, 1, 2, 3))))
        elif spelled == "same":
            shape = self.shape
        elif spelled == "fit":
            shape = tuple(self.pick(n, n, 1) for n in self.shape[self.pick(0, 0, 1, 3) :])
        else:
            names = list(filter(None, spelled.split(",")))
            for name in names:
                if name not in self.extents:
                    self.extents[name] = int(name) if name.isdigit() else self._extent()
            shape = tuple(self.extents[name] for name in names)
        if self.shape is None:
            self.shape = shape
        return shape

    def _array(self, kinds, shape, wildness):
        dtype, name = np.dtype(self.pick(*KINDS[kinds])), self._name()
        form = self.pick("python", "numpy", "array") if not shape else self.pick("array", "array", "array", "fortran")
        if form == "python" and dtype.kind != "b":
            dtype = np.dtype({"f": float, "c": complex}.get(dtype.kind, int))
        size = int(np.prod(shape)) * (2 if dtype.kind == "c" else 1)
        for position, fill in enumerate(self.fills):
            pool = st.sampled_from(_pool(kinds, dtype, wildness if position else 0))
            values = np.array([self.draw(pool) for _ in range(size)], dtype.type(0).real.dtype).view(dtype)
            values = np.array(values.reshape(shape), order="F" if form == "fortran" else "C")
            fill[name] = values.item() if form == "python" else values[()] if form == "numpy" else values
        return name

    def axis(self):
        rank = len(self.shape)
        return str(self.pick(*[*range(-rank, rank)] * 4, rank + 1))

    def axes(self):
        rank = len(self.shape)
        several = tuple(self.draw(st.permutations(range(rank)))[: self.pick(1, 2, 0)])
        return self.pick(self.axis(), self.axis(), str(several), "None")

    def permutation(self):
        return str(tuple(self.draw(st.permutations(range(len(self.shape))))))

    def size(self):
        """A constant, or an argument that differs from one set of values to the next."""
        if self.pick(True, False):
            return str(self._extent())
        name, kind = self._name(), self.pick(int, int, np.int8)
        for fill in self.fills:
            fill[name] = kind(self._extent())
        return name

    def sizes(self):
        return str(tuple(self._extent() for _ in range(self.pick(1, 2, 0))))

    def flag(self):
        return self.pick("True", "False")

    def dtype(self):
        return "np." + self.pick("float64", "float32", "int64", "complex128", "int8", "uint8", "bool_")

    def floats(self):
        self.out_type = "float64"
        return "out"

    def out(self):
        self.out_type = self.pick("float64", "float64", "float32", "int64", "complex128", "bool")
        return "out"


def _pool(kinds, dtype, wildness):
    if dtype.kind == "b":
        return [True, False]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        ends = [limits.max, limits.min + 1] if wildness > 1 and dtype.itemsize < 8 else []
        return [x for x in ONLY.get(kinds, WHOLE + ends) if x >= limits.min]
    # Libraries differ in which parts of a complex result are NaN.
    if kinds in ONLY or not wildness or dtype.kind == "c":
        return ONLY.get(kinds, TAME)
    limits = np.finfo(dtype)
    extremes = [limits.max / 4, -limits.max / 4, limits.tiny * 4, 1e-20, -1e20] if wildness > 1 else []
    return TAME + ODD + extremes


@st.composite
def calls(draw, function, pattern):
    """A `function` such as `.sum` is a method of the first argument, and one such as `np.r_[]` is indexed."""
    # Each run begins with the simplest choices, which would be the same call for every seed.
    assume(draw(st.integers(0, 99)))
    scene = Scene(draw)
    arguments = scene.arguments(pattern)
    if function.startswith("."):
        owner = arguments.pop(0)
        assume(isinstance(scene.fills[0].get(owner, np.empty(0)), np.ndarray))
        function = owner + function.replace(".[]", "[]")
    inside = ", ".join(arguments)
    text = f"{function[:-2]}[{inside}]" if function.endswith("[]") else f"{function}({inside})"
    return Call(text, scene.fills, scene.out_type, scene.pick(False, True))
