"""`finally`, `__exit__` and `contextmanager` when an exception leaves the function."""

import contextlib
import json
import threading

import numpy as np
import pytest
from checks import BACKEND

from adjoin import AdjoinError, differentiate

X, LOCK, EVENTS = np.array([0.5, 1.5, 2.5]), threading.Lock(), []


class Held:
    def __init__(self, label):
        self.label = label

    def __enter__(self):
        LOCK.acquire()

    def __exit__(self, kind, error, traceback):
        EVENTS.append((self.label, kind is None))
        LOCK.release()


@contextlib.contextmanager
def held(label):
    LOCK.acquire()
    try:
        yield
    finally:
        EVENTS.append(label)
        LOCK.release()


def interrupt():
    class Untraceable: ...

    raise KeyboardInterrupt


def work(x, how):
    if how == 1:
        raise ValueError("mine")
    if how == 2:
        interrupt()
    if how == 3:
        json.loads("{")
    return x[how] ** 2


def by_finally(x, how):
    lock = LOCK
    lock.acquire()
    try:
        return work(x, how)
    finally:
        EVENTS.append(how)
        lock.release()


def by_a_class(x, how):
    with Held(how):
        return work(x, how)


def nested(x, how):
    total = 0.0
    for step in range(len(x)):
        try:
            with held(step):
                total += work(x, how * (step == 1))
        finally:
            EVENTS.append(-1)
    return total


def always_raises(x, how):
    with held(how):
        raise ValueError("mine")


def outcome(function, how):
    EVENTS.clear()
    try:
        function(X, how)
    except (Exception, KeyboardInterrupt) as error:
        return type(error), [*EVENTS], LOCK.locked()
    return None, [*EVENTS], LOCK.locked()


@pytest.mark.filterwarnings("ignore:.*runs in the interpreter")
@pytest.mark.parametrize(
    "function, backend", [(by_finally, "cpu"), (by_a_class, BACKEND), (nested, BACKEND), (always_raises, BACKEND)]
)
def test_the_same_things_happen(function, backend):
    gradient = differentiate(function, backend=backend).grad
    for how in range(5):
        expected, found = outcome(function, how), outcome(gradient, how)
        if LOCK.locked():
            LOCK.release()
        assert found == expected


def test_a_clean_up_that_reads_what_the_block_changes():
    def function(x, how):
        stage = 0
        try:
            stage = 1
            return work(x, how)
        finally:
            EVENTS.append(stage)

    gradient = differentiate(function, backend=BACKEND).grad
    assert outcome(gradient, 0) == outcome(function, 0)
    with pytest.raises(AdjoinError, match="clean-up was not run") as caught:
        gradient(X, 1)
    assert isinstance(caught.value.__cause__, ValueError)
