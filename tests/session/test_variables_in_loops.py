"""Loops and branches that read variables compile, and never see a stale value."""

import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import noise, watching

raw = ops.raw


def repeat(count, step, state):
    return ow.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(x)), (0, state))[1]


def read(handle):
    return raw.ReadVariableOp(handle, dtype="float32")


def handle_of(name, shape=(8, 8), dtype="float32"):
    return raw.VarHandleOp(dtype=dtype, shape=shape, shared_name=name)


def in_loop(x, w):
    return repeat(3, lambda h: ops.tanh(h @ read(w)), x)


def in_branch(x, w):
    return ow.cond(ops.reduce_sum(x * x) > 0, lambda: x @ read(w), lambda: x)


def nested(x, w):
    return repeat(2, lambda h: in_loop(in_branch(h, w), w), x)


def gathered(x, w):
    return repeat(3, lambda h: h * raw.ResourceGather(w, ops.argmax(h, 1), dtype="float32"), x)


def twice(x, w):
    return in_loop(in_loop(x, w), w)


@pytest.mark.parametrize("network", [in_loop, in_branch, nested, gathered, twice])
@pytest.mark.parametrize("is_assigned_first", [False, True])
def test_control_flow_that_only_reads_a_variable_is_compiled(graph, network, is_assigned_first):
    x, value = ops.placeholder("float32", [None, 8]), ops.placeholder("float32", [8, 8])
    w = handle_of("w")
    assign = raw.AssignVariableOp(w, value, validate_shape=True)
    with ow.control_dependencies([assign] * is_assigned_first):
        y = network(x, w)
    ours, plain = ow.Session(graph, backend="native"), ow.Session(graph, optimize=False)
    with watching() as seen:
        for seed in range(4):
            feeds = {x: noise(1 + seed, 8), value: noise(8, 8, seed=seed, scale=0.4)}
            for session in (ours, plain) if not (seed and is_assigned_first) else ():
                session.run(assign, feeds)
            np.testing.assert_allclose(ours.run(y, feeds), plain.run(y, feeds), 1e-4, 1e-5)
    assert seen.completed
    assert all(seen.completed)
    assert set(seen.reasons) <= {"VarHandleOp", "ReadVariableOp", "AssignVariableOp", "Identity"}


def test_a_loop_sees_its_own_writes_through_another_handle():
    @ow.trace
    def total(written, watched):
        def step(x):
            written.assign_add(1.0)
            return x + watched

        return repeat(3, step, 0.0)

    counter = ow.Variable(0.0)
    assert [float(total(counter, counter)) for _ in range(5)] == [6, 15, 24, 33, 42]


def test_a_variable_in_a_loop_that_never_turns_may_lack_a_value(graph):
    count = ops.placeholder("int32", [])
    w = handle_of("w", ())
    y = repeat(count, lambda x: x + read(w), 1.0)
    session = ow.Session(graph, backend="native")
    assert session.run(y, {count: 0}) == 1
    with pytest.raises(ow.FailedPreconditionError, match="not initialized"):
        session.run(y, {count: 1})


def test_a_loop_that_waits_for_a_flag_sees_another_thread_set_it(graph):
    flag, value = handle_of("flag", (), "bool"), ops.placeholder("bool", [])
    assign = raw.AssignVariableOp(flag, value)
    waiting = lambda _: ~raw.ReadVariableOp(flag, dtype="bool")  # noqa: E731
    (turns,) = ow.while_loop(waiting, lambda i: (i + 1,), (0,))
    config = ow.protos.ConfigProto(operation_timeout_in_ms=20_000)
    session = ow.Session(graph, config, backend="native")
    for _ in range(3):
        session.run(assign, {value: False})
        setter = threading.Timer(0.05, session.run, (assign, {value: True}))
        setter.start()
        assert session.run(turns) >= 0
        setter.join()


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_assignment_does_not_overtake_an_assertion_in_a_compiled_function(graph, in_a_loop):
    x, w = ops.placeholder("float32", [8]), handle_of("w", [8])

    def checked(value):
        with ow.control_dependencies([raw.Assert(ops.reduce_min(value) > 0, [value])]):
            return value * 2

    guard = repeat(2, checked, x) if in_a_loop else ow.cond(x[0] < 9, lambda: checked(x), lambda: x)
    with ow.control_dependencies([guard]):
        assign = raw.AssignVariableOp(w, x)
    session = ow.Session(graph, backend="native")
    session.run(assign, {x: np.ones(8)})
    with pytest.raises(ow.InvalidArgumentError, match="assertion failed"):
        session.run(assign, {x: -np.ones(8)})
    np.testing.assert_array_equal(session.run(read(w)), np.ones(8))
