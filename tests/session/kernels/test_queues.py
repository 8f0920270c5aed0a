"""Blocking: queues, readers, staging areas, accumulators and mutexes."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.ops import raw
from support.graphs import refused

Code = ow.Code
INTS = {"component_types": ["int32"]}
BRIEFLY = ow.protos.RunOptions(timeout_in_ms=20)


def queue(**attrs):
    return raw.FIFOQueueV2(shapes=[[]], **INTS, **attrs)


def wait_for(is_ready):
    deadline = time.monotonic() + 60
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def session(graph, pool):
    """It is closed before the pool, so a failed test leaves no thread blocked."""
    with ow.Session(graph) as session:
        yield session


BLOCKED = {
    "dequeue": lambda: raw.QueueDequeueV2(queue(), **INTS),
    "enqueue": lambda: raw.QueueEnqueueManyV2(queue(capacity=1), [ops.constant([1, 2])]),
    "read": lambda: raw.ReaderReadV2(
        raw.IdentityReaderV2(), raw.FIFOQueueV2(component_types=["string"])
    ),
    "unstage": lambda: raw.Unstage(dtypes=["int32"]),
    "key": lambda: raw.MapUnstage(np.int64(1), [0], dtypes=["int32"]),
    "gradient": lambda: raw.AccumulatorTakeGradient(
        raw.ConditionalAccumulator(dtype="float32", shape=[]), 1, dtype="float32"
    ),
}


@pytest.mark.parametrize("name", BLOCKED)
def test_a_blocked_op_honours_a_timeout_and_close(session, pool, name):
    blocked = BLOCKED[name]()
    with refused(code=Code.DEADLINE_EXCEEDED):
        session.run(blocked, options=BRIEFLY)
    waiting = pool.submit(session.run, blocked)
    time.sleep(0.03)
    session.close()
    with refused("closed", code=Code.CANCELLED):
        waiting.result(60)


@pytest.mark.parametrize("ending", ["timeout", "attr", "Ctrl-C"])
def test_an_interrupted_dequeue_loses_nothing(session, pool, ending):
    handle = queue()
    session.run(raw.QueueEnqueueManyV2(handle, [ops.constant([1, 2])]))
    three = raw.QueueDequeueManyV2(handle, 3, timeout_ms=5 if ending == "attr" else -1, **INTS)
    size = raw.QueueSizeV2(handle)

    def press():
        wait_for(lambda: session.run(size) == 0)
        signal.raise_signal(signal.SIGINT)

    if ending == "Ctrl-C":
        pool.submit(press)
    with pytest.raises(KeyboardInterrupt if ending == "Ctrl-C" else ow.DeadlineExceededError):
        session.run(three, options=BRIEFLY if ending == "timeout" else None)
    assert session.run(raw.QueueDequeueManyV2(handle, 2, **INTS))[0].tolist() == [1, 2]


def test_batches_larger_than_the_capacity_pass_through_in_order(session, pool):
    handle = queue(capacity=2)
    batch = raw.QueueDequeueManyV2(handle, 25, **INTS)[0]
    pool.submit(session.run, raw.QueueEnqueueManyV2(handle, [ops.range(50)]))
    batches = [pool.submit(session.run, batch) for _ in range(2)]
    assert sorted(x.result(60).tolist() for x in batches) == [[*range(25)], [*range(25, 50)]]


@pytest.mark.parametrize("cancels", [False, True])
def test_closing_lets_a_blocked_enqueue_finish_unless_it_cancels(session, pool, cancels):
    handle = queue(capacity=1)
    size, rest = raw.QueueSizeV2(handle), raw.QueueDequeueUpToV2(handle, 9, **INTS)[0]
    close = raw.QueueCloseV2(handle, cancel_pending_enqueues=cancels)
    filling = pool.submit(session.run, raw.QueueEnqueueManyV2(handle, [ops.range(3)]))
    wait_for(lambda: session.run(size))
    session.run(close)
    assert session.run(rest).tolist() == ([0] if cancels else [0, 1, 2])
    assert isinstance(filling.exception(60), ow.CancelledError) == cancels


def test_closing_a_queue_ends_a_blocked_dequeue(session, pool):
    handle = queue()
    close, take = raw.QueueCloseV2(handle), raw.QueueDequeueV2(handle, **INTS)
    waiting = pool.submit(session.run, take)
    session.run(close)
    with refused("closed", code=Code.OUT_OF_RANGE):
        waiting.result(60)


def test_queues_are_shared_only_by_name_and_keep_copies():
    value = np.array(1, np.int32)
    with ow.Context() as context, context.as_default():
        for name in ("", "shared"):
            raw.QueueEnqueueV2(queue(shared_name=name), [value])
            assert raw.QueueSizeV2(queue(shared_name=name)) == bool(name)
        value[()] = 2
        assert raw.QueueDequeueV2(queue(shared_name="shared"), **INTS)[0] == 1
        with refused("another kind"):
            queue(shared_name="shared", capacity=3)


def test_a_mutex_excludes_other_runs_and_a_failed_run_frees_it(session, pool):
    mutex, handle = raw.MutexV2(), queue()
    lock = raw.MutexLock(mutex)
    section = raw.QueueDequeueManyV2(handle, 2, **INTS)[0].op
    section.set_control_inputs([lock.op])
    unlock = raw.ConsumeMutexLock(lock)
    unlock.set_control_inputs([section])
    other, size = raw.ConsumeMutexLock(raw.MutexLock(mutex)), raw.QueueSizeV2(handle)
    close = raw.QueueCloseV2(handle)
    session.run(raw.QueueEnqueueV2(handle, [ops.constant(1)]))
    holding = pool.submit(session.run, unlock)
    wait_for(lambda: session.run(size) == 0)
    with refused(code=Code.DEADLINE_EXCEEDED):
        session.run(other, options=BRIEFLY)
    session.run(close)
    assert isinstance(holding.exception(60), ow.OutOfRangeError)
    session.run(other, options=ow.protos.RunOptions(timeout_in_ms=20_000))


def test_a_loaded_reader_reads_only_what_is_allowed(tmp_path):
    (private := tmp_path / "private").write_text("secret")
    with ow.Graph().as_default() as graph:
        graph.versions = graph.versions._replace(producer=21)
        names = raw.FIFOQueue(component_types=["string"])
        raw.QueueEnqueue(names, [ops.constant(str(private))], name="fill")
        raw.ReaderRead(raw.FixedLengthRecordReader(record_bytes=3), names, name="read")
    ow.save(graph, tmp_path / "model" / "graph.pb")
    model = ow.load(tmp_path / "model" / "graph.pb")
    with model.session() as session, refused("private", code=Code.PERMISSION_DENIED):
        session.run(["fill", "read:1"])
    with model.session(allow_read=[private]) as session:
        assert session.run(["fill", "read:1"])[1] == b"sec"
