"""Work that is shared among threads, and what that leaves behind in a user's program."""

import os
import sys
import threading

import numpy as np
import pytest
from support import run
from threadpoolctl import threadpool_info, threadpool_limits

from tgo.geometry.cores import at_most
from tgo.geometry.threads import map_threads


@pytest.mark.parametrize("failing", ["the caller", "a helper"])
def test_threads_keep_the_order_and_stop_at_a_failure(failing):
    assert map_threads(lambda item: -item, range(50), 3) == list(range(0, -50, -1))
    both, started = threading.Barrier(2), []

    def work(item):
        started.append(item)
        if item < 2:
            both.wait(30)
        if (threading.current_thread() is threading.main_thread()) == (failing == "the caller"):
            raise KeyError(failing)
        threading.Event().wait(0.01)

    with pytest.raises(KeyError, match=failing):
        map_threads(work, range(5000), 2)
    assert len(started) < 5000


@pytest.mark.parametrize("long", [0, 1])
def test_a_thread_without_work_helps_inside_the_others_piece(long):
    both = threading.Barrier(2)

    def together(item):
        both.wait(30)  # breaks unless two threads come
        with pytest.raises(FloatingPointError):  # the caller's settings reach the helper
            np.float64(1) / 0
        return item

    def work(item):
        both.wait(30)
        with np.errstate(divide="raise"):
            return map_threads(together, "ab") if item == long else None

    assert map_threads(work, range(2), 2)[long] == ["a", "b"]


def test_a_failure_inside_a_piece_reaches_the_caller_and_the_cap_holds(monkeypatch):
    monkeypatch.setattr("tgo.geometry.threads.threads_at_hand", lambda: 6)
    places = threading.BoundedSemaphore(2)

    def work(item):
        assert places.acquire(blocking=False)
        found = map_threads(lambda part: 1 / (item + part), range(20))
        places.release()
        return found[0]

    assert map_threads(work, range(1, 200), 2) == [1 / item for item in range(1, 200)]
    with pytest.raises(ZeroDivisionError):
        map_threads(work, [5, -7, 3], 2)


@pytest.mark.parametrize("failure", [KeyError, KeyboardInterrupt])
def test_a_failure_stops_the_work_inside_other_pieces(failure):
    under_way, done = threading.Event(), []

    def part(item):
        under_way.set()
        done.append(threading.Event().wait(0.01))

    def work(item):
        if item:
            return map_threads(part, range(1000))
        under_way.wait(30)
        raise failure

    with pytest.raises(failure):
        map_threads(work, range(2), 2)
    assert 0 < len(done) < 1000


def test_a_failure_that_a_piece_handles_stops_nothing_else():
    def work(item):
        try:
            return sum(map_threads(lambda part: 6 // part, [item, 1]))
        except ZeroDivisionError:
            return None

    assert map_threads(work, [0, 2, 3] * 50, 2) == [None, 9, 8] * 50


def test_overlapping_callers_leave_the_limits_as_they_were():
    with threadpool_limits(2):
        before, first, second = threadpool_info(), at_most(1), at_most(1)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        second.__exit__(None, None, None)
        assert threadpool_info() == before


FORKING = """
import multiprocessing, threading
import numpy as np, tgo
from tgo.geometry.threads import map_threads

def work():
    for rows in (500, 2000):
        points = np.random.default_rng(0).standard_normal((rows, 8))
        tgo.observe(points, np.arange(rows) % 5, metrics=["knn_accuracy"])
    both = threading.Barrier(2)
    map_threads(lambda _: both.wait(30), range(2), 2)

work()
child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_process_measures_on_threads_of_its_own(tmp_path):
    run(sys.executable, "-c", FORKING, cwd=tmp_path, env={"OMP_NUM_THREADS": "2"})
