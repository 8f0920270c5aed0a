"""What does not depend on a clock. benchmarks/scaling.py has the full sizes, and the times."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops

BACK_ENDS = pytest.mark.parametrize("backend", ["numpy", "native"])


def blocks_in_use():
    gc.collect()
    return sys.getallocatedblocks()


@BACK_ENDS
def test_runs_leave_nothing_behind(graph, backend):
    x = ops.placeholder("float32", [2])
    y, session = ops.relu(x * 2 + 1), ow.Session(graph, backend=backend)

    def blocks_after_runs():
        for index in range(1000):
            assert session.run([y], {x: [index, 0]})[0][0] == 2 * index + 1
        return blocks_in_use()

    settled = blocks_after_runs()
    assert blocks_after_runs() < settled + 200


def test_a_loop_keeps_nothing_of_its_iterations(graph):
    count = ops.placeholder("int32", [])
    _, total = ow.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y + 1), (0, 0.0))
    session = ow.Session(graph, backend="numpy")
    session.run(total, {count: 100})
    tracemalloc.start()
    try:
        assert session.run(total, {count: 5000}) == 5000
        assert tracemalloc.get_traced_memory()[1] < 20_000
    finally:
        tracemalloc.stop()


@BACK_ENDS
def test_eight_threads_share_a_session_from_its_first_run(graph, backend):
    x = ops.placeholder("float32", [None])
    y, session = ops.relu(x * 2 + 1), ow.Session(graph, backend=backend)
    feeds = [np.full(1 + index % 2, index, np.float32) for index in range(400)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: session.run(y, {x: feed}), feeds))
    assert [x.tolist() for x in results] == [(2 * x + 1).tolist() for x in feeds]


def test_a_long_chain_of_effects_is_kept_without_an_edge_from_each_to_each():
    @ow.trace
    def step(x, count):
        ops.raw.Assert(x < 300, [x])
        return x + 1, count + 1

    @ow.trace
    def steps(x):
        count = ops.constant(0.0)
        for _ in range(300):
            x, count = step(x, count)
        return count

    flat = ow.edit.inline(steps.get_concrete_function(ow.TensorSpec([])))
    assert max(len(op.control_inputs) for op in flat) < 40
    for run in steps, lambda x: ow.Session(flat).run("output:0", {"x:0": x}):
        assert float(run(np.float32(0))) == 300
        with pytest.raises(ow.InvalidArgumentError, match="300"):
            run(np.float32(1))


def calls_made(work, size):
    """A count of the calls to functions, Python's and C's, which stands for time."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    ready, before = work(size), sys.getprofile()
    sys.setprofile(tally)
    try:
        ready()
    finally:
        sys.setprofile(before)
    return count


def chain(size, link=ops.tanh):
    with ow.Graph().as_default() as graph:
        y = ops.placeholder("float32", [2], name="x")
        for _ in range(size):
            y = link(y)
        ops.identity(y, name="y")
    return graph


def running(graph, backend="numpy"):
    return lambda: ow.Session(graph, backend=backend).run("y:0", {"x:0": [1, 2]})


def tracing_nested_calls(size):
    def trace():
        inner = ops.tanh
        for _ in range(size):
            inner = ow.trace(lambda y, call=inner: call(y) + y)
        inner.get_concrete_function(ow.TensorSpec([2]))

    return trace


def compiling_a_wide_concatenation(size):
    return running(chain(1, lambda x: ops.concat([x + i for i in range(3 * size)], 0)), "native")


def inserting_a_node_before_each(size):
    graph = chain(size)

    def insert():
        for op in list(graph)[1:]:
            op.update_input(0, ops.identity(op.inputs[0]))

    return insert


@pytest.mark.parametrize(
    "work", [tracing_nested_calls, compiling_a_wide_concatenation, inserting_a_node_before_each]
)
def test_four_times_the_size_takes_about_four_times_the_calls(work):
    work(3)()
    assert calls_made(work, 160) < 5.5 * calls_made(work, 40)
