import itertools
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.session.kernels import control_flow
from opweave.session.plan import executable
from opweave.session.plan.background import QUEUE
from opweave.session.plan.functions import Functions


@pytest.mark.parametrize(("native_seconds", "chosen"), [(0.01, "native"), (0.09, "numpy")])
def test_a_hot_plan_is_compiled_and_kept_only_if_it_is_faster(
    graph, monkeypatch, native_seconds, chosen
):
    x = ops.placeholder("float32", [8, 8])
    y, feeds, session = ops.tanh(x @ x), {x: np.eye(8)}, ow.Session(graph)
    session.explain(y, feeds)  # This gives the interpreter its variant.
    # Each timed run reads the clock twice.
    durations = [0.04] * 4 + [native_seconds] * 5
    readings = iter([reading for duration in durations for reading in (0, duration)])
    monkeypatch.setattr(executable, "perf_counter", lambda: next(readings))
    started = threading.Event()
    QUEUE.add("first", started.wait)
    for count in range(20):
        np.testing.assert_allclose(session.run(y, feeds), np.tanh(np.eye(8)), rtol=1e-6)
        if count == 3:
            started.set()
            QUEUE.wait()
    assert ("native:" in session.explain(y, feeds)) == (chosen == "native")


def test_a_long_plan_waits_longer_before_it_is_compiled(graph, monkeypatch):
    y = x = ops.placeholder("float32", [])
    for _ in range(4000):
        y = -y
    session, clock = ow.Session(graph), itertools.count(0, 0.1)
    monkeypatch.setattr(executable, "perf_counter", lambda: next(clock))
    assert [session.run(y, {x: 1}) for _ in range(2)] == [1] * 2
    assert "native:" not in session.explain(y, {x: 1})


def loop_outcomes(monkeypatch):
    """Have a loop ask for the compiler at once, and wait for the answer."""
    outcomes, ask = [], Functions.compile_loop

    def ask_and_wait(self, loop, values, deliver):
        ask(self, loop, values, lambda function: outcomes.append(function) or deliver(function))
        QUEUE.wait()

    monkeypatch.setattr(control_flow, "SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(Functions, "compile_loop", ask_and_wait)
    return outcomes


@pytest.mark.parametrize("is_compilable", [True, False])
def test_a_long_loop_moves_to_native_code_while_it_runs(graph, monkeypatch, is_compilable):
    outcomes = loop_outcomes(monkeypatch)

    def body(index, total):
        step = index
        for _ in range(1 if is_compilable else 4):  # Compiled code calls out for a few such ops.
            step = ops.raw.StringToNumber(ops.raw.AsString(step), out_type="int32")
        return index + 1, total + step

    count = ops.placeholder("int32", [])
    _, total = ow.while_loop(lambda index, _: index < count, body, (0, 0))
    assert ow.Session(graph).run(total, {count: 100}) == 4950
    assert [outcome is not None for outcome in outcomes] == [is_compilable]


def test_a_loop_that_native_code_declines_is_offered_to_it_once(graph, monkeypatch):
    outcomes = loop_outcomes(monkeypatch)
    count = ops.placeholder("int32", [])

    def body(index, total):  # Angles this large are left to numpy.
        return index + 1, total + ops.sin(ops.cast(index, "float32") + 1e7)

    _, total = ow.while_loop(lambda index, _: index < count, body, (0, 0.0))
    expected = np.sin(np.arange(500) + 1e7).sum()
    np.testing.assert_allclose(ow.Session(graph).run(total, {count: 500}), expected, atol=1e-4)
    assert sum(map(bool, outcomes)) == 1
