"""Writes random programs with nested control flow, overwrites, views, aliasing and stencils."""

import random

HEADER = """import numpy as np


def mix(a, b):
    a[0] = np.sin(a[-1] + b)
    return a[1] * b


def program(x, y, m, s, n):
    u, v, w, z = x.copy(), y * 0.5, np.zeros(len(x)), np.zeros_like(m)
    p, q, k = s, 0.5, 0
    small, kept = np.array([s, 1.0, x[0]]), [s]
"""
FOOTER = """    total = np.sum(np.sin(u) + v * w) + np.sum(x * y) + np.sum(np.cos(m + z))
    return total + p * q + small[0] * small[2] + sum(kept)
"""
VECTORS, MATRICES, SCALARS = "xyuvw", "mz", "pqs"


class Writer:
    """Vectors have 5 elements and matrices are 5 by 5. `loops` has the enclosing indices, each from 1 to 3."""

    def __init__(self, seed):
        self.random, self.lines, self.loops = random.Random(seed), [], []
        self.pick = lambda *options: self.random.choice(options)

    def index(self):
        if self.loops and self.random.random() < 0.85:
            return self.pick(*self.loops) + self.pick("", "", "", " - 1", " + 1", " - 3")
        return self.pick("0", "1", "-1", "n", "k % 5")

    def element(self):
        vector, matrix = (
            f"{self.pick(*VECTORS)}[{self.index()}]",
            f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}]",
        )
        return self.pick(vector, vector, matrix, f"small[{self.pick(0, 1, 2)}]")

    def combined(self, leaf, depth):
        if depth == 0:
            return leaf()
        a, b = self.combined(leaf, depth - 1), self.combined(leaf, self.random.randrange(depth))
        return self.pick(
            f"({a} + {b})", f"({a} - 0.5 * {b})", f"np.sin({a} * {b})", f"np.tanh({a}) * {b}", f"{a} / (2.0 + {b} ** 2)"
        )

    def scalar(self, depth=2):
        def leaf():
            return self.pick(self.element(), self.element(), self.pick(*SCALARS), "0.3")

        return self.combined(leaf, self.random.randrange(depth + 1))

    def part(self, length):
        start = self.random.randrange(6 - length)
        cut = self.pick(f"{start}:{start + length}", f"{start or ''}:{start + length - 5 or ''}")
        vector, matrix = self.pick(*VECTORS), self.pick(*MATRICES)
        return self.pick(
            f"{vector}[{cut}]",
            f"{vector}[{cut}]",
            f"{vector}[::-1][{cut}]",
            f"{matrix}[{self.index()}, {cut}]",
            f"{matrix}.T[1, {cut}]",
        )

    def vector(self, length):
        return self.combined(lambda: self.part(length), self.random.randrange(3))

    def block_of(self):
        return f"{self.pick(*MATRICES)}[{self.pick('1:-1', ':-2', '2:')}, {self.pick('1:-1', ':-2', '2:')}]"

    def simple(self):
        length, assign = self.pick(3, 4, 5), self.pick("=", "=", "+=", "-=")
        a, b = self.random.sample(VECTORS, 2)
        return self.pick(
            lambda: f"{self.element()} {assign} {self.scalar()}",
            lambda: f"{self.element()} {assign} {self.scalar()}",
            lambda: f"{self.pick(*'pq')} {assign} {self.scalar()}",
            lambda: f"{self.part(length)} {assign} {self.vector(length)}",
            lambda: f"{self.block_of()} {assign} {self.combined(self.block_of, 2)}",
            lambda: f"{a} = {self.vector(5)}",
            lambda: self.pick(f"{a}, {b} = {b}, {a}", f"{a} = {b}", "m, z = z, m", "k += 1", "small = np.sin(small)"),
            lambda: f"p {assign} 0.2 * np.sum({self.vector(length)})",
            lambda: self.pick(
                f"q = mix({a}, p)", f"{a} = np.tanh(m @ {b})", "z = np.tanh(m @ z)", f"kept.append({self.scalar()})"
            ),
        )()

    def write(self, depth, count):
        indent = "    " * (depth + 1)
        for _ in range(count):
            kind = self.random.random() if depth < 3 else 1.0
            if kind < 0.25:
                name = "ijh"[len(self.loops)]
                inner = f"range({self.loops[-1]}, 4)" if self.loops else "range(1, n)"
                steps = self.pick("range(1, n + 1)", "range(1, len(x) - 1)", "range(n, 0, -1)", inner)
                self.lines.append(f"{indent}for {name} in {steps}:")
                self.loops.append(name)
                self.write(depth + 1, self.pick(1, 1, 2, 3))
                self.loops.pop()
            elif kind < 0.33:
                self.lines.append(
                    f"{indent}if {self.pick(f'{self.scalar(1)} > 0.123', 'k % 2', f'{self.index()} > 1')}:"
                )
                self.write(depth + 1, self.pick(1, 2))
                ending = self.pick("", "", "else", *(["break", "continue"] if self.loops else ["return p * u[1]"]))
                if ending == "else":
                    self.lines.append(f"{indent}else:")
                    self.write(depth + 1, 1)
                elif ending:
                    self.lines.append(f"{indent}    {ending}")
            else:
                self.lines.append(indent + self.simple())


def random_program(seed):
    writer = Writer(seed)
    writer.write(0, writer.pick(2, 3, 5))
    return HEADER + "".join(f"{line}\n" for line in writer.lines) + FOOTER
