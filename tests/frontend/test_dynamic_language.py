"""Generators, values that change type, `match`, `with`, `try`, and the containers of `collections`."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, refused, table

from adjoin import AdjoinError, differentiate

X, P = normal(5), positive(5)


# Generators


def products(x):
    product = 1.0
    for value in x:
        product *= value
        yield product


def states(u):
    """Endless, and yields one array again and again."""
    u = u.copy()
    while True:
        yield u
        u += 0.1 * np.sin(u)


def halves(x):
    while True:
        yield x
        x = x / 2
        if x < 0.3:
            yield -x


def leaves_of(tree, scale):
    if isinstance(tree, tuple):
        for part in tree:
            yield from leaves_of(part, 2 * scale)
    else:
        yield scale * tree


def bisected(low, high):
    if high - low < 0.3:
        yield low, high
    else:
        yield from bisected(low, (low + high) / 2)
        yield from bisected((low + high) / 2, high)


def scaled_at_each_level(x, n):
    yield x
    if n > 0:
        for item in scaled_at_each_level(x * x, n - 1):
            yield x + item


class Path:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        yield self.x[0]
        yield from self.x[2:]


def consumer_writes_what_is_read_next(x):
    x, total = x.copy(), 0.0
    for k, product in enumerate(products(x)):
        x[(k + 1) % len(x)] += product
        total += product
    return total


def breaks_and_returns(x, limit):
    for u in states(x):
        if u[0] < 0:
            continue
        if u.sum() > limit:
            break
    else:
        return 0.0
    for low, high in bisected(0.0, u[0]):
        if high > 1:
            return low * high
    return u[1]


def stops_as_python_does(x):
    count = np.zeros(1)

    def counted():
        for value in x:
            count[0] += value
            yield value

    first = sum(a * b for a, b in zip(x[:2], counted()))
    second = sum(a * b for a, b in zip(counted(), x[:2]))
    return first + second + sum(itertools.islice(counted(), 1, 4, 2)) * count[0]


def takes_a_result(x):
    def inner():
        yield x[0]
        return x[1]

    def outer():
        last = yield from inner()
        yield last * x[2]

    a, b = outer()
    return a * b


def stepped(x):
    rates, total = halves(x[0]), 0.0
    for value in x:
        total = total * next(rates) + value
    return total


def first_then_the_rest(x):
    items, running = iter(x), products(x)
    total = next(items) * next(running) * next(running)
    for item in items:
        total = math.sin(total) + item
    return total + sum(running) + next(running, 2.0)


def goes_on_after_break(x):
    running = products(x)
    for product in running:
        if product < 1:
            break
    return product * sum(running)


def iterator_used_twice(x):
    pairs = zip(x, x)
    return sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)


test_generators = table(
    (lambda x: sum(p * p for p in products(x)), X),
    (lambda x: np.array(list(products(x))), X),
    (lambda x: sum(leaves_of((x[0], (x[1], (x[2], x[3])), x[4]), x[0])), X),
    (lambda x: sum(a * b for a, b in bisected(0.0, x[0])), P),
    (lambda x: sum(scaled_at_each_level(x[0], 2)), P),
    (lambda x: sum(a * b for a in Path(x) for b in Path(x * x)), X),
    (lambda x: sum(itertools.islice(states(x), 3)), X),
    (lambda x: sum(a * b for a, b in zip(products(x), halves(x[0]))), P),
    (lambda x: sum(a * b for a, b in zip(x, products(x), strict=True)), P),
    (lambda x: sum(k * v for k, v in zip(itertools.count(2), itertools.chain(x, products(x)))), X),
    (lambda x: sum(itertools.takewhile(lambda v: v > 0.4, halves(x[0]))), P),
    (lambda x: sum(itertools.dropwhile(lambda v: v > 1, itertools.accumulate(x, lambda a, b: a * b))), P),
    (lambda x: sum(itertools.starmap(lambda a, b: a * b, itertools.pairwise(products(x)))), X),
    (lambda x: sum(map(math.atan2, x, itertools.cycle((x[0], 2.0)))) + sum(itertools.repeat(x[1], 2)), X),
    (lambda x: sum(itertools.chain.from_iterable(products(row) for row in x)), normal(2, 3)),
    (lambda x: functools.reduce(lambda a, b: a * b + b, products(x)), X),
    (lambda x: next((v * v for v in x if v > 1), x[0]) + next((v for v in x if v > 9), x[1]), P),
    (lambda x: next(x[k] for k in itertools.count() if x[k] == x.max()), P),
    (lambda x: np.fromiter(halves(x[0]), float, 3), P),
    (consumer_writes_what_is_read_next, X),
    (breaks_and_returns, P, 8.0),
    (stops_as_python_does, X),
    (takes_a_result, X),
    (stepped, P),
    (first_then_the_rest, X),
    (goes_on_after_break, P),
    (iterator_used_twice, X),
)


# Values that change type


def none_then_number_then_array(x):
    value = None
    for i in range(len(x)):
        value = x[i] if value is None else np.sin(value * x)
    return np.sum(value)


def rank_depends_on_data(x):
    total = 0.0
    for v in x:
        y = np.outer(x, x) if v > 1 else x.copy() if v > 0.7 else v
        y *= v
        total += np.sum(-y) * y.ndim
    return total


def tuples_of_two_lengths(x):
    total = 0.0
    for v in x:
        parts = (v, v * v) if v > 1 else (v, x[0], x[1])
        for k, part in enumerate(parts):
            total += k * part
        if len(parts) == 2:
            a, b = parts
            total *= a + b
    return total


def closure_chosen_by_data(x):
    total = x[0]
    for v in x:
        step = (lambda y: y * v) if v > 1 else functools.partial(math.atan2, v) if v > 0.7 else math.sin
        total = step(total)
    return total


def mixed_list(x):
    items, total = [x[0], x * x, (x[1], x[2]), "skip"], 0.0
    for v in x:
        item = items[int(10 * v) % 4]
        if isinstance(item, tuple):
            total += item[0] * item[1]
        elif not isinstance(item, str):
            total += np.sum(item)
    return total


def list_grows_with_mixed_items(x):
    items = []
    for v in x:
        items.append(v * x if v > 1 else v)
    return sum(np.sum(item**2) for item in items)


STEPS = {0: np.sin, 1: np.cos, 5: lambda u: u * u}


def step_from_a_dict(x, codes):
    for code in codes:
        x = STEPS[code](x) if code in STEPS else STEPS.get(code + 1, np.tanh)(x)
    return x


def step_by_name(x):
    steps, total = {"up": lambda v: v * x[0], "down": lambda v: v / x[1]}, 1.0
    for v in x:
        total = steps["up" if v > 1 else "down"](total) + getattr(math, "sin" if v > 0.8 else "cos")(v)
    return total


def sums_by_label(x, labels):
    sums = {0: 0.0, 1: 0.0, 2: 0.0}
    for v, label in zip(x, labels):
        sums[label] += v * v
    return sums[0] * sums[1] + sums[2]


test_values_that_change_type = table(
    (none_then_number_then_array, X),
    (rank_depends_on_data, P),
    (tuples_of_two_lengths, P),
    (closure_chosen_by_data, P),
    (mixed_list, positive(9)),
    (list_grows_with_mixed_items, P),
    (step_from_a_dict, X, np.array([5, 0, 4, 1, 7])),
    (step_by_name, P),
    (sums_by_label, X, np.array([0, 2, 1, 1, 0])),
)


# match


@dataclass
class Circle:
    radius: float


@dataclass
class Box:
    width: float
    height: float


def area(shape):
    match shape:
        case Circle(radius) if radius > 1:
            return radius
        case Circle(radius=radius):
            return 3 * radius**2
        case Box(width, height):
            return width * height
        case {"scale": scale, **rest}:
            return scale * area(rest["shape"])
        case [first, *middle, last]:
            return area(first) * area(last) + len(middle)
        case float(size) | (size,):
            return size
        case None | "nothing":
            return 0.0
    raise TypeError("unknown")


def matches_numbers(x):
    total = rest = 0.0
    for k, v in enumerate(x):
        match k % 3, bool(v > 1):
            case rest, True:
                total += v * rest
            case 0 | 1, _:
                for w in x:
                    total += v * w * rest
            case _:
                continue
        total *= v
    return total


test_match = table(
    (lambda x: sum(area(Circle(v) if v > 0.7 else Box(v, x[0])) for v in x), P),
    (lambda x: area([Circle(x[0]), 1, 2, {"scale": x[1], "shape": Box(x[2], x[3])}]), P),
    (lambda x: area(x[0]) * area((x[1],)) + area(None) + area("nothing"), P),
    (matches_numbers, P),
)


# with and try


class Scaled:
    def __init__(self, x, factor):
        self.x, self.factor = x, factor

    def __enter__(self):
        self.x *= self.factor
        return self.x

    def __exit__(self, kind, error, trace):
        self.x[0] += 1.0 if kind is None else 2.0
        return False


class Swallows(Scaled):
    def __exit__(self, *exception):
        return True


@contextlib.contextmanager
def shifted(x, *, by):
    x += by
    try:
        yield x[0]
    finally:
        x *= by


def managers(x):
    y = x.copy()
    for v in x:
        with Scaled(y, v) as z, shifted(y, by=v) as first, contextlib.nullcontext(2.0) as two:
            if v > 1:
                continue
            z[1] *= first * two
    return y


def returns_through_managers(x):
    @contextlib.contextmanager
    def squared_after():
        yield
        y[:] = y * y

    y = x.copy()
    with squared_after(), Scaled(y, x[1]):
        if x[0] > 0:
            return y
    return x


def finally_sees_variables(x):
    y = x.copy()
    for v in x:
        try:
            w = v * v
            if v > 1.2:
                return y
        except KeyError:
            w = 0.0
        else:
            w += v
        finally:
            y *= w
    return y


def certain_exceptions(x, box):
    options, y, total = {"a": x[0]}, x.copy(), x[1]
    for key in ("a", "b"):
        try:
            total *= x[2]
            with Scaled(y, x[3]):
                total += options[key]
        except (IndexError, KeyError):
            total *= y[0]
    try:
        try:
            total += box.depth
        except AttributeError as error:
            total *= box.width if isinstance(error, AttributeError) else 0.0
            raise
        finally:
            total += x[4]
    except Exception:
        with contextlib.suppress(TypeError):
            total *= len(total)
    try:
        area(Scaled(x, 1.0))
    except TypeError:
        return total
    return 0.0


def logarithm(x):
    try:
        return math.log(x[0])
    except ValueError:
        return 0.0


def quotient(x):
    try:
        return 1 / float(x[0] - x[1])
    except ZeroDivisionError:
        return 0.0


def exponential(x):
    try:
        return math.exp(-x[0]) + float(x[1]) ** 200
    except ArithmeticError:
        return 0.0


def element(x):
    try:
        return x[int(x[0])]
    except LookupError:
        return 0.0


def validated(x):
    try:
        if x[0] < 0:
            raise ValueError(f"{x[0]} is negative")
        return x[0] ** 2
    except ValueError:
        return 0.0


def factorised(x):
    try:
        return np.linalg.cholesky(np.diag(x)).sum()
    except np.linalg.LinAlgError:
        return 0.0


def catches_everything(x):
    try:
        return np.sum(2.0) * np.clip(float(x[0]), 0.1, None) * np.linalg.norm(x) * np.mean([x[1], 2.0])
    except Exception:
        return 0.0


test_with_and_try = table(
    (catches_everything, P),
    (managers, P),
    (returns_through_managers, P),
    (finally_sees_variables, P),
    (certain_exceptions, X, Box(1.5, 2.0)),
)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (logarithm, [-1.0, 1.0]),
        (logarithm, [0.0, 1.0]),
        (quotient, [1.0, 1.0]),
        (exponential, [-1e3, 1.0]),
        (exponential, [1.0, 1e3]),
        (element, [7.0, 1.0]),
        (validated, [-1.0, 1.0]),
        (factorised, [-1.0, 1.0]),
    ],
)
def test_a_handler_is_refused_only_when_it_is_needed(function, bad):
    check(function, np.array([1.5, 0.9]))
    assert function(np.array(bad)) == 0.0
    with pytest.raises(AdjoinError, match=r"test_dynamic_language.py:\d+: this raises"), np.errstate(all="ignore"):
        differentiate(function, backend=BACKEND).grad(np.array(bad))


def other_handler(x):
    try:
        return x[9]
    except KeyError:
        return 0.0


@pytest.mark.parametrize(
    "function",
    [
        other_handler,
        lambda x: next(v for v in x if v > 9),
        lambda x: STEPS[int(x[0]) + 9](x),
        lambda x: sum(a for a, _ in zip(products(x), x[1:], strict=True)),
        lambda x: defaultdict(float).pop("a") * x,
    ],
)
def test_errors_that_nothing_catches_arrive_as_in_python(function):
    fails_alike(function, X)


# collections


def grouped(x):
    sums, rows = defaultdict(float), defaultdict(list)
    for v in x:
        sums["squares"] += v * v
        sums["cubes"] += v**3
        rows["all"].append(v)
    return np.array([sums[key] for key in sorted(sums)]) * sum(sums.values()) + sum(rows["all"]) + len(rows["none"])


def counted(x):
    counts, weights = Counter("abca"), OrderedDict(b=x[0], a=x[1])
    counts.update({"b": 3})
    weights["keys"] = x[2]
    return sum(counts[key] * weights[key] for key in weights.keys()) * counts.most_common(1)[0][1] + counts.total()  # noqa: SIM118


def moving_average(x, width):
    window, total = deque(maxlen=width), 0.0
    for v in x:
        window.append(v)
        total += sum(window) / len(window) * window[0]
    return total


def queued(x):
    queue, total = deque([x[0], x[1]]), 0.0
    queue.appendleft(x[2])
    queue.rotate()
    while queue:
        total = 0.9 * total + (v := queue.popleft())
        if v > 0.4:
            queue.append(v / 2)
    return total


test_collections = table((grouped, X), (counted, X), (moving_average, X, 3), (queued, P))


# Refusals


def swallowed(x):
    with Swallows(x.copy(), 2.0) as y:
        return y


def abandoned(x):
    def cleaning():
        try:
            yield from x
        finally:
            print("done")

    return next(iter(itertools.islice(cleaning(), 1)))


def left_early(x):
    def cleaning():
        with Scaled(x.copy(), 2.0) as y:
            yield from y

    return sum(itertools.islice(cleaning(), 1))


def jumps_in_finally(x):
    try:
        return x[9]
    finally:
        return x[0]  # noqa: B012, SIM107


def recurs_in_try(x, k=0):
    value = x[k]
    try:
        return value * recurs_in_try(x, k + 1)
    except IndexError:
        return value


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (swallowed, "swallow"),
        (abandoned, "outside `try`"),
        (left_early, "left unfinished"),
        (jumps_in_finally, "swallow"),
        (recurs_in_try, "inside `try`"),
        (lambda x: defaultdict(float, {0: x[0]})[int(9 * x[1])], "adds a key"),
        (lambda x: deque(x, 2).copy()[0], "deque"),
    ],
)
def test_refusals_name_the_line(function, message):
    refused(function, X, match=message)


Axis = enum.IntEnum("Axis", "ROW COLUMN")


@dataclasses.dataclass
class Length:
    metres: float

    def __add__(self, other):
        return Length(self.metres + other.metres)

    def __radd__(self, other):
        return Length(self.metres + other)


def with_defaults(x):
    settings = same = dict.fromkeys("ab", x[0]) | {"b": x[1]}
    settings |= {"c": x[2]}
    return same["a"] * same["b"] ** same["c"] * (collections.Counter("aab") | collections.Counter("abb"))["b"]


test_enums_unions_and_sums_of_instances = table(
    (lambda x: x[Axis["ROW"]] * x[Axis(2)] + sum(x[axis] ** 2 for axis in Axis), np.array([0.3, 0.7, 1.1])),
    (with_defaults, np.array([0.3, 0.7, 1.1])),
    (lambda x: sum(Length(each**2) for each in x).metres, np.array([0.3, 0.7, 1.1])),
)


def molar_mass(masses, formula):
    counts = {name: int(count or 1) for name, count in re.findall(r"([A-Z][a-z]?)(\d*)", re.sub(" ", "", formula))}
    return sum(masses[name] ** 2 * count for name, count in counts.items())


test_keys_that_are_parsed_from_a_constant = table((molar_mass, {"C": 12.0, "H": 1.0, "Cl": 35.5}, "C H3 Cl"))


def with_optional_terms(x):
    terms = {"bond": x[0] ** 2}
    if x[1] > 0:
        terms["angle"] = np.sin(x[1])
    terms["field"] = x[0] * x[1]
    total = sum(terms.values())
    for name, term in terms.items():
        if name == "field":
            break
        total *= term
    return total, np.array(list(terms.values())), sum(len(name) for name in terms) * x[0]


test_keys_that_only_some_paths_add = table(
    (with_optional_terms, np.array([0.7, 0.4])), (with_optional_terms, np.array([0.7, -0.4]))
)


def test_an_error_state_that_raises_is_not_left_to_the_interpreter():
    def f(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x)
        except FloatingPointError:
            return x

    refused(f, -1.0, match="cannot be made to raise")
