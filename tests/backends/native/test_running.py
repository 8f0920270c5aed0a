import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import cache, program
from opweave.backends.native.running.threads import Pool
from support.native_checks import assert_close, check, graph_of, noise, watching

WEIGHTS = noise(96, 96, scale=0.1)
X = noise(200, 96)


def layers(x):
    for _ in range(4):
        x = ops.tanh(x @ WEIGHTS)
    return x


def runner(build, *arrays, **options):
    graph, fetches, feeds = graph_of(build, *arrays)
    session = ow.Session(graph, backend="native", **options)
    return lambda *given: session.run(fetches[0], dict(zip(feeds, given or arrays, strict=True)))


def forever(x):
    return ow.while_loop(lambda x: x >= 0, lambda x: (x * 0.5,), (x,))


def test_operations_whose_shapes_depend_on_data_run_between_regions():
    def build(x):
        return ops.tanh(ops.raw.Unique(ops.floor(x[0]))[0])

    seen = check(build, X, on_numpy={"Unique"})
    assert len(seen.completed) == 2


def test_empty_tensors_and_other_types_stay_on_numpy():
    arrays = noise(0, 3), noise(4).astype(np.complex64)
    check(lambda x, y: (ops.exp(x), ops.tanh(y)), *arrays, on_numpy={"Exp", "Tanh"})


def test_inputs_may_be_strided_or_read_only_and_results_are_fresh():
    run = runner(layers, X)
    first, frozen = run(), X.copy()
    frozen.flags.writeable = False
    kept = first.copy()
    np.testing.assert_array_equal(run(frozen), kept)
    np.testing.assert_array_equal(run(np.asfortranarray(X)), kept)
    run(2 * X)
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("index", [-1, 200, 2**40])
def test_a_bad_index_is_reported_by_its_kernel(index):
    run = runner(lambda x, indices: ops.gather(x, indices) * 2, X, np.int64([0, index]))
    with pytest.raises(ow.InvalidArgumentError, match=str(index)):
        run()


def test_concurrent_runs_of_one_session_do_not_disturb_each_other():
    run = runner(layers, X)
    inputs = [X * scale for scale in range(1, 9)]
    expected = list(map(run, inputs))
    with ThreadPoolExecutor(4) as executor:
        for position, result in enumerate(executor.map(run, inputs * 10)):
            np.testing.assert_array_equal(result, expected[position % 8])


@pytest.mark.parametrize("threads", [2, 7])
def test_any_number_of_threads_gives_the_same_answer(threads, monkeypatch):
    alone = runner(layers, X, config=ow.protos.ConfigProto(intra_op_parallelism_threads=1))()
    monkeypatch.setattr(program, "available_threads", lambda: threads)
    run = runner(layers, X)
    for _ in range(20):
        np.testing.assert_array_equal(run(), alone)


def test_the_config_limits_the_threads(monkeypatch):
    engaged = []
    monkeypatch.setattr(program, "available_threads", lambda: 8)
    monkeypatch.setattr(Pool, "engage", lambda _, threads, __: engaged.append(threads))
    runner(layers, X, config=ow.protos.ConfigProto(intra_op_parallelism_threads=3))()
    assert engaged == [3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own(monkeypatch):
    monkeypatch.setattr(program, "available_threads", lambda: 2)
    run = runner(layers, X)
    expected = run()
    if not (child := os.fork()):
        try:
            signal.alarm(20)
            os._exit(0 if np.array_equal(run(), expected) and threading.active_count() == 2 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_timeout_stops_a_compiled_loop():
    config = ow.protos.ConfigProto(operation_timeout_in_ms=300)
    with watching() as seen, pytest.raises(ow.DeadlineExceededError):
        runner(forever, np.float32(1), config=config)()
    assert not seen.reasons


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_a_compiled_loop_and_the_session_goes_on():
    run = runner(forever, np.float32(1))
    assert run(np.float32(-1)) == -1
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run()
    assert run(np.float32(-2)) == -2


_SCRIPT = """
import opweave as ow
with ow.Graph().as_default() as graph:
    x = ow.ops.placeholder("float32", [2])
    y = x * x + 1
print(ow.Session(graph, backend="native").run(y, {x: [2, 3]}).tolist())
"""


def test_a_new_process_uses_cached_code_and_replaces_what_is_damaged(tmp_path):
    def run():
        environment = os.environ | {cache.DIRECTORY_VARIABLE: str(tmp_path)}
        assert subprocess.check_output(
            [sys.executable, "-c", _SCRIPT], env=environment
        ).split() == [
            b"[5.0,",
            b"10.0]",
        ]
        return {path: path.stat().st_ino for path in tmp_path.rglob("*.o")}

    before = run()
    damaged = next(iter(before))
    damaged.write_bytes(damaged.read_bytes()[:-40])
    after = run()
    assert [path for path in before if after[path] != before[path]] == [damaged]


def test_explain_shows_regions_reasons_and_where_the_time_goes():
    graph, fetches, feeds = graph_of(lambda x: ops.raw.BesselI0e(layers(x)), X)
    session = ow.Session(graph, backend="native")
    assert_close(session.run(fetches, feeds)[0], np.asarray(ops.raw.BesselI0e(layers(X))), 1e-5)
    text = str(session.explain(fetches, feeds))
    assert "native: 8 operations" in text
    assert "there is no native code for BesselI0e" in text
    assert "% matmul at 'MatMul" in text


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs thread clocks")
def test_workers_fall_asleep_after_a_run(monkeypatch):
    monkeypatch.setattr(program, "available_threads", lambda: 2)
    runner(layers, X)()
    worker = next(x for x in threading.enumerate() if x.name == "opweave-native")
    clock, readings = time.pthread_getcpuclockid(worker.ident), [None]
    while (reading := time.clock_gettime(clock)) != readings[-1]:
        assert len(readings) < 100
        readings.append(reading)
        time.sleep(0.05)
