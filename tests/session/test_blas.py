"""Runs that overlap share BLAS's threads, and leave its setting as they found it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.session.plan import blas
from opweave.session.plan.background import QUEUE


class Library:
    num_threads = 8

    def set_num_threads(self, count):
        self.num_threads = count

    def clear_controlling_thread(self):
        pass


@pytest.fixture
def library(monkeypatch):
    QUEUE.wait()
    library = Library()
    monkeypatch.setattr(blas, "_shared_pools", lambda: [library])
    monkeypatch.setattr(blas, "cpu_count", lambda: 8)
    return library


def overlapping(count, look):
    """What each of these callers sees while all are in a run."""
    barrier = threading.Barrier(count)

    def meet():
        barrier.wait()
        seen = look()
        barrier.wait()
        return seen

    with ThreadPoolExecutor(count) as pool:
        return set(pool.map(blas.BLAS_THREADS.run, [meet] * count))


@pytest.mark.parametrize(
    ("usual", "callers", "share"), [(8, 1, 8), (8, 2, 4), (8, 3, 2), (8, 9, 1), (2, 2, 2)]
)
def test_each_caller_gets_its_share(library, usual, callers, share):
    library.num_threads = usual
    assert overlapping(callers, lambda: library.num_threads) == {share}
    assert library.num_threads == usual


def test_the_compiler_keeps_a_core(library):
    seen = []
    QUEUE.add("look", lambda: seen.append(library.num_threads))
    QUEUE.wait()
    assert [*seen, library.num_threads] == [7, 8]


def test_a_session_counts_as_a_caller_even_if_it_fails(graph, library, monkeypatch):
    x, counts = ops.placeholder("float32", [2, 2]), []
    session, y = ow.Session(graph), ops.raw.CheckNumerics(x @ x, message="")
    monkeypatch.setattr(library, "set_num_threads", counts.append)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ow.InvalidArgumentError):
        blas.BLAS_THREADS.run(lambda: pool.submit(session.run, y, {x: np.eye(2) * np.nan}).result())
    assert counts == [4, 8]


def test_the_real_library_is_put_back_by_whichever_thread_is_last():
    QUEUE.wait()

    def look():
        return tuple(library.num_threads for library in blas._shared_pools())

    before = look()
    for _ in range(5):
        (during,) = overlapping(blas.cpu_count() + 1, look)
        assert (set(during) <= {1}, look()) == (True, before)
