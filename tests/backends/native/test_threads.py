"""How runs that overlap share the cores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import program, runtime
from opweave.backends.native.running import threads
from support.native_checks import graph_of, noise


@pytest.fixture
def clock(monkeypatch):
    """Eight cores, whose workers never start."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(threads, "monotonic", lambda: clock.now)
    monkeypatch.setattr(threads, "available_threads", lambda: 8)
    monkeypatch.setattr(threads.Pool, "_add_worker", lambda *_: False)
    return clock


def nested_runs(cores, count):
    """Start each run while the others are in progress. Return the threads that each ends with."""

    def drive(address, given):
        with ThreadPoolExecutor(1) as pool:
            later = pool.submit(nested_runs, cores, count - 1).result() if count > 1 else []
        limits = [int(x._words[runtime.LIMIT]) for x in cores._pools if x.address == address]
        return [min([given, *limits]), *later]

    return cores.run(drive, 8, 0)


@pytest.mark.parametrize(("callers", "share"), [(1, 8), (2, 4), (3, 2), (9, 1)])
def test_runs_in_progress_get_equal_shares(clock, callers, share):
    assert nested_runs(threads.Cores(), callers) == [share] * callers


def test_a_caller_gets_all_cores_back_once_the_others_have_gone(clock):
    cores = threads.Cores()
    nested_runs(cores, 4)
    assert nested_runs(cores, 1) == [2]
    clock.now += 1
    assert nested_runs(cores, 1) == [8]


def test_callers_that_take_turns_each_get_all_cores(clock):
    cores = threads.Cores()
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(nested_runs, cores, 1).result() == [8]
    assert len(cores._pools) == 1


def test_callers_with_pools_of_their_own_agree_with_one_thread(monkeypatch):
    cores, barrier = threads.Cores(), threading.Barrier(3)
    monkeypatch.setattr(program, "CORES", cores)
    for module in (program, threads):
        monkeypatch.setattr(module, "available_threads", lambda: 6)
    weights = noise(256, 256, scale=0.06)
    graph, fetches, feeds = graph_of(lambda x: ops.tanh(x @ weights) @ weights, noise(300, 256))
    config = ow.protos.ConfigProto(intra_op_parallelism_threads=1)
    expected = ow.Session(graph, config, backend="native").run(fetches, feeds)
    session = ow.Session(graph, backend="native")

    def call(_):
        barrier.wait()
        return [session.run(fetches, feeds) for _ in range(10)]

    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(call, range(3)))
    finally:
        cores.stop()
    np.testing.assert_array_equal(results, [[expected] * 10] * 3)
