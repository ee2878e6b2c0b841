"""What a reader of emitted code may count on."""

import ast
import re
from dataclasses import dataclass

import numpy as np
import pytest
from checks import normal

from adjoin import differentiate
from adjoin.compiler.backend.wrapping import WIDTH, fitted


@dataclass
class State:
    eta: np.ndarray


def east(a):
    return np.roll(a, -1, axis=1)


def advance(s, p):
    slope = (east(s.eta) - s.eta) / (1.0 + p["mu"] ** 2)
    s.eta += np.tanh(slope)


def drift(start, p, offset, steps):
    state = State(start.copy())
    for _ in range(steps):
        advance(state, p)
    return np.sum(state.eta**2) + offset


@pytest.fixture(scope="module")
def text():
    return differentiate(drift, wrt=("start", "p"), backend="cpu").source("grad", normal(3, 4), {"mu": 0.5}, 1.0, 2)


def sweeps(text):
    return [each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef) and each.name[0] == "_"]


def test_names_are_the_users(text):
    names = {node.id for function in sweeps(text) for node in ast.walk(function) if isinstance(node, ast.Name)}
    assert {"state_eta", "p_mu", "slope", "d_slope", "inv_slope_denominator"} <= names
    assert not [name for name in names if re.fullmatch(r"(t|a|work|saved)_?\d*", name)]
    assert not [function.name for function in sweeps(text) if re.search(r"\d\d", function.name)]


def test_each_line_of_a_loop_is_named_where_it_is_reversed(text):
    for line in (advance.__code__.co_firstlineno + 1, advance.__code__.co_firstlineno + 2):
        assert re.search(rf"^ {{8,}}\S.*# reverse of test_readable.py:{line}\b", text, re.MULTILINE)


def test_every_parameter_is_used(text):
    for function in sweeps(text):
        read = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        assert {parameter.arg for parameter in function.args.args} <= read


@pytest.mark.parametrize(
    "line",
    [
        f"{'x' * 30} = {'x' * 30}_tape[n - 1, i, j] = ({' + '.join('abcdefghijklmnop')}) / y[i + 1, j]",
        f"d_x[{'i' * 40}, {'j' * 40}] += 0.5 * chain({'a' * 30}, b)",
        f"def f({', '.join(f'name_{k}' for k in range(20))}) -> tuple[{', '.join(['F64'] * 30)}]: pass",
    ],
)
def test_a_long_line_is_broken_and_means_the_same(line):
    head, ending, _ = line.partition(" pass")
    rows = fitted(head, "")
    assert max(map(len, rows)) <= WIDTH
    assert ast.dump(ast.parse("\n".join(rows) + ending)) == ast.dump(ast.parse(line))
