"""When shares run one after another. The clock is the test's own."""

from adjoin.runtime.codegen import stalls


def choices(monkeypatch, together, alone, calls):
    now, made, watch = [100.0], [], stalls.Stalls()
    monkeypatch.setattr(stalls.time, "perf_counter", lambda: now[0])

    def shares(at_once):
        made.append(at_once)
        now[0] += together if at_once else alone

    for _ in range(calls):
        watch.run(shares, 0, 1e6)
    return made


def test_threads_that_wait_for_a_core_rest_and_are_tried_again(monkeypatch):
    assert 2 <= sum(choices(monkeypatch, together=4e-3, alone=1e-3, calls=200)) <= 5


def test_a_loop_that_is_only_slower_than_it_looks_gets_its_threads_back(monkeypatch):
    assert all(choices(monkeypatch, together=1e-2, alone=2e-2, calls=40)[12:])


def test_a_long_loop_keeps_its_threads(monkeypatch):
    assert all(choices(monkeypatch, together=1.0, alone=2.0, calls=5))
