"""Weights are constants of the compiled code whenever nobody is assigning them."""

import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import jit
from opweave.session.plan import assignments, executable, variants
from opweave.session.plan.background import QUEUE
from support.native_checks import noise

raw = ops.raw


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(assignments, "monotonic", lambda: clock.now)
    monkeypatch.setattr(executable, "STEADY_SECONDS", float("inf"))
    return clock


class Server:
    """x @ first @ second, where both are variables."""

    def __init__(self, graph, backend, batch):
        self.x, self.value = ops.placeholder("float32", [batch, 8]), ops.placeholder("float32")
        handles = [raw.VarHandleOp(dtype="float32", shape=[8, 8], shared_name=x) for x in "ab"]
        first, second = (raw.ReadVariableOp(x, dtype="float32") for x in handles)
        self.y, self.assigns = (
            self.x @ first @ second,
            [raw.AssignVariableOp(x, self.value) for x in handles],
        )
        self.session, self.weights, self.seed = ow.Session(graph, backend=backend), {}, 0
        self.assign(0, 1)

    def assign(self, *positions):
        for position in positions:
            self.seed += 1
            self.weights[position] = value = noise(8, 8, seed=self.seed)
            self.session.run(self.assigns[position], {self.value: value})

    def reads(self):
        """Check some answers, and count the variables that a run still reads."""
        feeds = {self.x: noise(3, 8)}
        for _ in range(4):
            expected = feeds[self.x] @ self.weights[0] @ self.weights[1]
            np.testing.assert_allclose(self.session.run(self.y, feeds), expected, atol=1e-4)
            QUEUE.wait()
        counts = re.findall(r"(\d+|numpy:) ReadVariableOp", self.session.explain(self.y, feeds))
        return sum(1 if count == "numpy:" else int(count) for count in counts)


@pytest.mark.parametrize("batch", [3, None])
@pytest.mark.parametrize("backend", ["native", "numpy", "auto"])
def test_weights_become_constants_again_once_they_are_left_alone(graph, clock, backend, batch):
    server = Server(graph, backend, batch)
    assert server.reads() == 0
    server.assign(0, 1)
    assert server.reads() == 0
    for _ in range(3):
        server.assign(0, 1)
        assert server.reads() == 2
        clock.now += 1000
        assert server.reads() == 0


@pytest.mark.parametrize("batch", [3, None])
def test_later_assignments_wait_for_no_plan_and_need_no_new_code(graph, clock, batch):
    server = Server(graph, "native", batch)
    for _ in range(3):
        server.assign(0, 1)
        server.reads()
    clock.now += 1000
    server.reads()
    server.assign(0, 1)
    with mock.patch.object(variants.Order, "fulfil", side_effect=AssertionError):
        assert server.reads() == 2
    loaded = len(jit._addresses)
    clock.now += 1000
    assert server.reads() == 0
    assert len(jit._addresses) == loaded


def test_a_variable_that_keeps_changing_does_not_hold_back_the_others(graph, clock):
    server = Server(graph, "native", None)
    for _ in range(3):
        server.assign(0, 1)
        server.reads()
    for _ in range(3):
        clock.now += 1000
        server.assign(1)
        assert server.reads() == 1
