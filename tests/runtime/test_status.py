"""The bar of a long compilation."""

import io
import re
import sys

import numpy as np
import pytest

from adjoin import differentiate
from adjoin.runtime.codegen import status


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_a_terminal(x):
    return np.sum(np.cumsum(x) ** 2)


def in_a_pipe(x):
    return np.sum(np.cumsum(x) ** 3)


def in_a_hurry(x):
    return np.sum(np.cumsum(x) ** 4)


def written(monkeypatch, stream, delay, function):
    monkeypatch.setattr(status, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream)
    differentiate(function, backend="cpu").grad(np.ones(3))
    return stream.getvalue()


def test_a_long_compilation_shows_its_stages_and_then_clears_the_line(monkeypatch):
    text = written(monkeypatch, Terminal(), 0.0, on_a_terminal)
    assert re.search(r"Compiling on_a_terminal: tracing .* 0/4", text)
    assert re.search(r"machine code .* 0/\d", text)
    assert "\n" not in text and re.search(r"\r +\r$", text)


@pytest.mark.parametrize(("stream", "delay", "function"), [(io.StringIO, 0.0, in_a_pipe), (Terminal, 1e9, in_a_hurry)])
def test_a_pipe_and_a_short_compilation_get_no_bar(monkeypatch, stream, delay, function):
    assert written(monkeypatch, stream(), delay, function) == ""
