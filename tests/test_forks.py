"""Forked children, as gunicorn and multiprocessing make them."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.eager import executor
from opweave.opdefs import families, kernels
from opweave.session.plan import executable
from support.forks import in_child

BACK_ENDS = ["numpy", "native", pytest.param("xla", marks=pytest.mark.xla)]


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_children_draw_their_own_unseeded_numbers_and_repeat_seeded_ones(backend):
    with ow.Graph().as_default() as graph:
        draws = [
            ops.random_uniform([8]) * 2,
            ops.random_normal([8]),
            ops.raw.RandomShuffle(np.arange(20)),
            ops.raw.Multinomial(np.zeros((1, 50), "f"), 9),
            ops.random_uniform([8], seed=1),
        ]
    session = ow.Session(graph, backend=backend)
    for _ in range(5):
        session.run(draws)
    runs = [in_child(lambda: session.run(draws)) for _ in range(2)] + [session.run(draws)]
    assert [len({x.tobytes() for x in column}) for column in zip(*runs)] == [3, 3, 3, 3, 1]  # noqa: B905


def test_children_draw_their_own_numbers_eagerly():
    def draw():
        return ops.random_uniform([8]).numpy().tobytes()

    draw()
    assert len({in_child(draw), in_child(draw), draw()}) == 3


def test_a_child_runs_a_plan_that_another_thread_was_compiling(monkeypatch):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        y = x * 2
    session, schedule = ow.Session(graph, backend="native"), executable.Settings.schedule
    entered, resume = threading.Event(), threading.Event()

    def stall_once(*arguments):
        if not entered.is_set():
            entered.set()
            resume.wait()
        return schedule(*arguments)

    monkeypatch.setattr(executable.Settings, "schedule", stall_once)
    thread = threading.Thread(target=session.run, args=(y, {x: 1}))
    thread.start()
    entered.wait()
    try:
        assert in_child(lambda: session.run(y, {x: 3})) == 6
    finally:
        resume.set()
        thread.join()


def test_a_child_calls_a_function_that_another_thread_was_tracing():
    entered, resume = threading.Event(), threading.Event()

    @ow.trace
    def double(x):
        if not entered.is_set():
            entered.set()
            resume.wait()
        return x * 2

    thread = threading.Thread(target=double, args=[np.float32(1)])
    thread.start()
    entered.wait()
    try:
        assert in_child(lambda: float(double(np.float32(3)))) == 6
    finally:
        resume.set()
        thread.join()


def test_a_child_updates_a_variable_that_another_thread_is_updating():
    variable, stop = ow.Variable(np.zeros(1 << 16, np.int32)), threading.Event()
    ones = ops.constant(np.ones(1 << 16, np.int32))

    def count():
        while not stop.is_set():
            variable.assign_add(ones)

    def step():
        before = variable.numpy()
        variable.assign_add(ones)
        return set((variable.numpy() - before).tolist())

    thread = threading.Thread(target=count)
    thread.start()
    try:
        assert [in_child(step) for _ in range(5)] == [{1}] * 5
    finally:
        stop.set()
        thread.join()


def test_a_child_sees_the_ops_that_were_queued_and_queues_its_own():
    with ow.Context(asynchronous=True) as context, context.as_default():
        total = ops.constant(0.0)
        for _ in range(100):
            total = total + 1
        assert in_child(lambda: float(total + 1)) == 101


def test_an_op_that_outlasts_the_fork_fails_only_in_the_child(monkeypatch):
    monkeypatch.setattr(executor, "_SECONDS_BEFORE_FORK", 0.01)
    queue, resume = executor.Executor(), threading.Event()
    future = queue.submit(resume.wait)

    def recover():
        for wait in (future.result, queue.wait):
            with pytest.raises(ow.AbortedError, match="forked"):
                wait()
        queue.clear_error()
        return queue.submit(lambda: 5).result()

    try:
        assert in_child(recover) == 5
    finally:
        resume.set()
    assert future.result()


@pytest.mark.xla
def test_a_child_falls_back_from_xla_unless_it_must_compile():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [2, 2])
        y = ops.reduce_sum(ops.tanh(x * 0) + x @ x)
    feeds, strict = {x: np.ones((2, 2), "f")}, ow.xla.Options(must_compile=True)
    sessions = [ow.Session(graph, backend=backend) for backend in ("xla", strict)]
    assert [session.run(y, feeds) for session in sessions] == [8, 8]
    assert in_child(lambda: sessions[0].run(y, feeds)) == 8
    assert in_child(lambda: ow.Session(graph, backend="xla").run(y, feeds)) == 8
    for session in (sessions[1], ow.Session(graph, backend=strict)):
        with pytest.raises(ow.FailedPreconditionError, match="forked after jax"):
            in_child(lambda session=session: session.run(y, feeds))


FORKS_DURING_PRODUCTS = """
import os, threading, warnings
import numpy as np
import opweave as ow
warnings.simplefilter("ignore")
a, stop = ow.ops.constant(np.ones((300, 300), "f")), threading.Event()
traced = ow.trace(lambda x: ow.ops.relu(x @ x) + 0.0)

def multiply(product):
    while not stop.is_set():
        product(a)

threads = [threading.Thread(target=multiply, args=[x]) for x in (traced, lambda x: x @ x)]
for thread in threads:
    thread.start()
for _ in range(4):
    if not (child := os.fork()):
        os._exit(int((a @ a).numpy().min() != 300))
    print(os.waitpid(child, 0)[1], end="")
stop.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_does_not_interrupt_the_threads_of_blas():
    command = [sys.executable, "-P", "-c", FORKS_DURING_PRODUCTS]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output(command, env=environment, timeout=120) == b"0000"


def test_every_family_that_calls_blas_is_listed():
    pattern = re.compile(
        r" @ |matrix_product|np\.(matmul|dot|tensordot|linalg)\b|import Convolution|scipy\.linalg"
    )
    paths = Path(families.__file__).parent.glob("*.py")
    found = {path.stem for path in paths if pattern.search(path.read_text("utf-8"))}
    of_integers = {"image_files", "jpeg", "png", "sparse"}
    assert found - of_integers == kernels.BLAS_FAMILIES
