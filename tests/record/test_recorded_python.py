"""Recorded Python: code with no text, methods that C calls, memos, text, effects and threads."""

import ast
import bisect
import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import decimal
import fractions
import functools
import hashlib
import heapq
import inspect
import io
import json
import logging
import math
import multiprocessing.pool
import pathlib
import queue
import re
import statistics
import struct
import sys
import threading
import traceback
import typing
import weakref

import numpy as np
import pytest
from checks import check, table

from adjoin import AdjoinError, differentiate

pytestmark = pytest.mark.filterwarnings("error")
needs_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="only this bytecode is recorded")


def gradient(function, x=1.5):
    return differentiate(function, backend="record").grad(x)


def refused(function, match="differentiated"):
    with pytest.raises(AdjoinError, match=match) as caught:
        gradient(function)
    assert "test_recorded_python.py:" in str(caught.value)


def made(text, name="f"):
    exec(text, space := {"np": np, "math": math, "contextlib": contextlib})
    return space[name]


@dataclasses.dataclass(frozen=True)
class Point:
    a: float
    b: float = 2.0


class Pair(typing.NamedTuple):
    a: float
    b: int = 1


class Length(float):
    pass


WITHOUT_TEXT = """
def terms(x, n):
    total = yield from (x**k for k in range(n) if k != 1 and x > 0)
    yield -x

def f(x, *rest, scale=2.0, **options):
    a = np.arange(4.0) * x
    a[1:] += a[:-1] ** 2
    first, *others = a
    table = {"first": first, **{f"k{k:02d}": v for k, v in enumerate(others)}}
    class Box:
        side = x * x
    try:
        with contextlib.nullcontext(x) as y:
            raise ValueError(y / 3)
    except ValueError as error:
        (third,) = error.args
    finally:
        del table["first"]
    match [third]:
        case [found] if 0 < found < 9 or not found:
            Box.side *= found
    return math.hypot(*others) + sum(terms(x, 4), start=Box.side) + max(table.values()) * scale
"""


@needs_bytecode
@pytest.mark.parametrize(
    "function",
    [
        made(WITHOUT_TEXT),
        made("def f(x):\n    y = x\n" + "    y = y * 0.999 + x / 7 if y else 0.0\n" * 300 + "    return y"),
        lambda x: dataclasses.replace(Point(1.0), b=x).b * Pair(x)._replace(b=2).a,
        lambda x: eval("x * math.sin(x)"),
        lambda x: eval(compile("a * a", "formula", "eval"), {}, collections.ChainMap({"a": x})),
    ],
)
def test_code_without_text(function):
    value, slope = differentiate(function, wrt=0, backend="record").value_and_grad(1.5)
    assert value == function(1.5)
    assert slope == pytest.approx((function(1.5 + 1e-6) - function(1.5 - 1e-6)) / 2e-6, rel=1e-7)


@needs_bytecode
def test_traceback_has_only_the_users_lines():
    inner = made("def f(x):\n    y = x + 1\n    return {}[y > 0]")

    class Holder:
        def __init__(self, x):
            inner(x)

    with pytest.raises(KeyError) as caught:
        gradient(lambda x: Holder(x))
    *_, outer, constructor, last = traceback.extract_tb(caught.tb)
    assert (outer.name, constructor.line, last.lineno) == ("<lambda>", "inner(x)", 3)


def test_frames_are_those_of_a_plain_call():
    class Spy:
        def __init__(self):
            self.found = sys._getframe(1).f_locals["x"] * inspect.currentframe().f_back.f_locals["x"]

    assert gradient(lambda x: Spy().found) == 3.0


class Lazy:
    """Each special method is the first to compute the square, which is kept."""

    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def square(self):
        return self.x * self.x

    def __len__(self):
        return int(self.square)

    __hash__ = __index__ = __int__ = __len__

    def __lt__(self, other):
        return self.square < other.square

    def __repr__(self):
        return f"Lazy({self.square})"


@pytest.mark.parametrize(
    "use",
    [
        len,
        hash,
        int,
        range,
        repr,
        inspect.getmembers,
        lambda it: it or 1,
        lambda it: 1 if it and it.x else 0,
        lambda it: {it: 1},
        lambda it: it in {},
        lambda it: [0, 1, 2][it],
        lambda it: sorted([(it, 1), (Lazy(3.0), 2)]),
        lambda it: heapq.heappush([Lazy(3.0)], it),
        lambda it: bisect.insort([Lazy(3.0)], it),
        lambda it: f"{it} {[it]}",
        lambda it: print(it, file=io.StringIO()),
        lambda it: logging.getLogger(__name__).warning("%s", it),
        lambda it: re.sub("a", lambda match: str(it.square), "a"),
        lambda it: weakref.ref(Lazy(0.0), lambda _: it.square),
    ],
)
def test_methods_that_c_calls(use):
    def f(x):
        use(lazy := Lazy(x))
        return lazy.square

    assert gradient(f) == pytest.approx(3.0)


@pytest.mark.parametrize(
    "key",
    [
        lambda x: (1, x),
        lambda x: f"k{x:.12g}",
        lambda x: round(x, 12),
        lambda x: round(x, 7),
        lambda x: tuple(np.round(np.array([x, 1.0]), 10)),
        lambda x: np.round(x, 10).tobytes(),
        lambda x: int(x * 1e10),
        lambda x: x // 1e-10,
        lambda x: np.rint(x * 1e10) / 1e10,
        lambda x: tuple((np.array([x]) * 1e10).astype(int)),
        lambda x: frozenset([x]),
        lambda x: hashlib.sha256(np.array([x])).hexdigest(),
        lambda x: json.dumps({"x": x}),
        pytest.param(Point, marks=needs_bytecode),
    ],
)
def test_memo_that_an_earlier_call_has_filled(key):
    memo = {}

    def f(x):
        if (found := key(x)) not in memo:
            memo[found] = x * x
        return memo[found] + x

    f(1.5)
    assert gradient(f) == pytest.approx(4.0)


def test_a_rounded_number_is_a_constant():
    assert gradient(lambda x: x * round(x, 10) + int(x * 1e9) / 1e9, 1.234) == pytest.approx(1.234)


def test_a_destructor_is_recorded():
    class Report:
        def __init__(self, x, lines):
            self.x, self.lines = x, lines

        def __del__(self):
            self.lines.append(self.x**2)

    def f(x):
        Report(x, lines := [])
        return lines[0]

    before = Report.__del__
    assert gradient(f) == 3.0
    assert vars(Report)["__del__"] is before


class Squaring(type):
    def __new__(cls, name, bases, members, power=2):
        return super().__new__(cls, name, bases, members | {"square": members["side"] ** power})


class Squared:
    def __init_subclass__(cls, power=2):
        cls.square = cls.side**power


@pytest.mark.parametrize(("bases", "options"), [((), {"metaclass": Squaring}), ((Squared,), {})])
def test_what_the_hooks_of_a_class_compute_is_refused(bases, options):
    def box(x):
        class Box(*bases, **options, power=2):
            side = x

        return Box

    assert gradient(lambda x: box(x).side * box(2.0).square) == 4.0
    refused(lambda x: box(x).square)


def test_broadcast_arrays_give_no_warning():
    wide, _ = np.broadcast_arrays(np.ones(3), np.ones((2, 1)))
    assert differentiate(lambda x, a: 2.25 if x == 1.5 else x * x * a.mean(), wrt=0, backend="record").grad(
        1.5, wide
    ) == pytest.approx(3.0)


@functools.cache
def recurrence(n, x):
    return 1.0 if n < 2 else 0.3 * x * recurrence(n - 1, x) + 0.5 * recurrence(n - 2, x)


def in_threads(x):
    with concurrent.futures.ThreadPoolExecutor(2) as executor, multiprocessing.pool.ThreadPool(2) as pool:
        return sum(executor.map(math.sin, [x, 2 * x])) + sum(pool.starmap(pow, [(x, 2), (x, 3)]))


class Settings:
    def run(self):
        return self.square()

    def square(self):
        return SCALE[0] ** 2


class Failure(Exception):
    def __init__(self):
        self.square = Settings().run()


SCALE = [1.0]


def through_a_global(x):
    SCALE[0] = x
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        total = executor.submit(Settings().run).result()
    try:
        raise Failure
    except Failure as failure:
        return total + failure.square


test_standard_library = table(
    (lambda x: recurrence(50, x), 1.5),
    (lambda x: statistics.mean([x, x * x, 1]) + statistics.stdev(iter([x, 4.0, 1.0])), 1.5),
    (lambda x: statistics.harmonic_mean([x, 2.0]) + statistics.NormalDist(x, x).inv_cdf(x / 4), 1.5),
    (lambda x: copy.deepcopy({"a": [Length(x), np.array([x])]})["a"][0] * x, 1.5),
    (lambda x: x ** fractions.Fraction(1, 3) + sum(heapq.nsmallest(2, [x, x * x, 9.0])), 1.5),
    (in_threads, 1.5),
    (through_a_global, 1.5),
    (lambda x: sum(dict.fromkeys(np.array([x, x * x]))), 1.5),
    (lambda x: sum(k * v for k, v in enumerate(iterable=np.ones(2) * x)), 1.5),
    backend="record",
    higher=False,
)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: float(f"x = {x}".split()[-1]) * x,
        lambda x: float(re.search(r"[\d.]+", f"x = {x}")[0]) * x,
        lambda x: float("".join(c for c in f"x = {x}" if c not in "x= ")) * x,
        lambda x: float(str(x).encode().decode().casefold()) * x,
        lambda x: int(f"{x:.10f}".replace(".", "")) * x,
        lambda x: json.loads(json.dumps([x]))[0] * x,
        lambda x: struct.unpack("d", struct.pack("d", x))[0] * x,
        lambda x: float(decimal.Decimal(x)) * x,
        lambda x: float(fractions.Fraction(str(x))) * x,
        lambda x: ast.literal_eval(repr(x)) * x,
        lambda x: eval(f"lambda y: {x} * y")(x),
    ],
)
def test_numbers_that_come_back_from_text_are_refused(function):
    refused(function)


def test_only_the_file_that_was_written_is_suspect(tmp_path):
    (tmp_path / "data.txt").write_text("2.5 4.0")

    def f(x, name):
        (tmp_path / "log.txt").write_text(f"{x * 1.1}")
        return x * np.loadtxt(tmp_path / name).sum()

    check(f, 1.5, "data.txt", backend="record", higher=False)
    refused(lambda x: f(x, "log.txt"))


def test_messages_and_reading_are_no_effects(tmp_path):
    (tmp_path / "data.txt").write_text("1.5 2.0")

    def f(x):
        logging.getLogger(__name__).info(f"step 2.0 has x = {x}".upper())
        with open(pathlib.Path(tmp_path, "data").with_suffix(".txt")) as file:
            scale = sum(map(float, file.read().split()))
        return scale * (2.25 if x == 1.5 else x * x)

    assert gradient(f) == pytest.approx(10.5)


def test_a_queue_that_another_thread_reads_is_refused():
    jobs, results = queue.Queue(), queue.Queue()
    worker = threading.Thread(target=lambda: results.put(jobs.get() ** 2))
    worker.start()
    try:
        refused(lambda x: jobs.put(x) or results.get() * x, match="another thread")
    finally:
        jobs.put(0.0)
        worker.join()
