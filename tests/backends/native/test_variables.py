"""Training steps as one region: in place, all or nothing, and with snapshots intact."""

import itertools
import os
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import program
from opweave.session.kernels.optimizers import DENSE_STEPS, SPARSE_STEPS
from support.native_checks import assert_close, kernel_labels, noise, watching
from support.training import address_of

raw = ops.raw


@pytest.fixture
def native():
    with ow.Context(backend="native").as_default(), watching() as seen:
        yield seen


def on_both(train):
    """Compare what `train` returns, and demand that all of it ran as native code."""
    with ow.Context(backend="numpy").as_default():
        expected = list(map(np.array, train()))
    with ow.Context(backend="native").as_default(), watching() as seen:
        actual = list(map(np.array, train()))
    assert (seen.reasons, set(seen.completed)) == ({}, {True})
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-4)
    return seen


def adam(weight, mean, square, grad, count):
    mean.assign(0.9 * mean + 0.1 * grad)
    square.assign_add(0.01 * (grad * grad - square))
    weight.assign_sub(0.01 / (1 - 0.9**count) * mean / (ops.sqrt(square) + 1e-2))


def momentum(weight, velocity, old, grad, count):
    old.assign(weight)
    raw.ResourceApplyMomentum(weight.handle, velocity.handle, 0.05 / count, grad, 0.9)


def decayed(weight, mean, _, grad, count):
    weight.assign(0.99 * weight - 0.05 * ops.clip_by_value(grad, -0.1, 0.1))
    mean.assign_sub((mean - weight) / count)


def random_training(seed):
    """Return a step of a random network under random optimizers, its Variables and a batch."""
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 3, 16, 21, 40, 67], rng.integers(2, 5)).tolist()
    shapes = [(9, widths[0])]
    shapes += [x for pair in itertools.pairwise(widths) for x in (pair, pair[1:])]
    weights = [ow.Variable(noise(*x, seed=seed, scale=x[0] ** -0.5)) for x in shapes]
    slots = [[ow.Variable(np.zeros(x, np.float32)) for _ in range(2)] for x in shapes]
    optimizers, count = rng.choice([adam, momentum, decayed], len(shapes)), ow.Variable(0)
    activation = rng.choice([ops.tanh, ops.sigmoid, ops.softplus])

    def step(ids):
        with ow.GradientTape() as tape:
            x = ops.gather(weights[0], ids)
            for kernel, bias in zip(weights[1::2], weights[2::2], strict=True):
                x = activation(x @ kernel + bias)
            loss = ops.reduce_mean((x - 0.25) ** 2)
        count.assign_add(1)
        for n, grad in enumerate(tape.gradient(loss, weights)):
            optimizers[n](weights[n], *slots[n], grad, ops.cast(count, "float32"))
        return loss

    return step, [count, *weights, *(x for pair in slots for x in pair)], rng.integers(0, 9, 7)


def test_random_training_steps_give_numpys_weights(lanes):
    def train():
        step, variables, ids = random_training(lanes)
        step = ow.trace(step, input_signature=[ow.TensorSpec([None], "int64")])
        return [*(step(ids[n:]) for n in range(4)), *variables]

    seen = on_both(train)
    assert len(seen.programs) == 1
    labels = kernel_labels(seen)
    assert set(labels[labels.index("commit") + 1 :]) == {"assign"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "1"))))
def test_a_random_epoch_is_one_compiled_loop(seed):
    def train():
        step, variables, ids = random_training(seed)

        @ow.trace
        def epoch(ids):
            total = 0.0
            for turn in ops.range(5):
                before = variables[1].read_value()
                if turn != 2:
                    total += step(ids)
                total += ops.reduce_sum(before - variables[1])
                variables[1].scatter_mul(ids[:2], 0.5)
            return total

        return [epoch(ids), epoch(ids), *variables]

    assert len(on_both(train).completed) == 2


@pytest.mark.parametrize(
    ("op_types", "label"), [(DENSE_STEPS, "assign"), (SPARSE_STEPS, "scatter")]
)
def test_each_optimizer_op_is_one_pass(op_types, label):
    settings = {"lr_power": -0.5, "global_step": 3, "l1": 0.01, "logbase": 1.0}
    resource = ow.as_dtype("resource").enum

    def train():
        steps = []
        for op_type in op_types:
            inputs = ow.get_op_def(op_type).input_arg
            names, count = [x.name for x in inputs], sum(x.type == resource for x in inputs)
            slots = [ow.Variable(abs(noise(4, 21, seed=n)) + 1 + 4 * n) for n in range(count)]
            steps.append((op_type, slots, names[count:]))

        @ow.trace
        def step(grad, epsilon, indices):
            given = {"grad": grad, "delta": grad, "epsilon": epsilon, "indices": indices}
            for op_type, slots, names in steps:
                rest = [(settings | given).get(x, 0.5) for x in names]
                getattr(raw, op_type)(*(x.handle for x in slots), *rest)

        for seed in range(2):
            step(noise(4, 21, seed=seed), np.float32(0.1), np.int32([3, 0, 3, seed]))
        return [x for _, slots, _ in steps for x in slots]

    labels = kernel_labels(on_both(train))
    assert labels[labels.index("commit") + 1 :] == [label] * len(op_types)
    assert labels.index("commit") < len(op_types)  # Only scalars and indices come before.


def test_old_values_are_read_before_they_are_overwritten():
    def train():
        a, b, c = (ow.Variable(noise(19, 19, seed=n)) for n in range(3))
        scale = ow.Variable(2.0)

        @ow.trace
        def step():
            old = [x.read_value() for x in (a, b, c, scale)]
            scale.assign_add(1.0)
            a.assign(old[1] * old[3])
            b.assign(old[0])
            c.assign(ops.transpose(old[2]) + old[0][::-1])
            c.scatter_add([0, 1], old[1][2:4])
            return old[0], old[2][3]

        return [*step(), *step(), a, b, c, scale]

    on_both(train)


def test_values_that_were_read_stay_snapshots(native):
    v = ow.Variable(np.ones((40, 40), np.float32))
    step, total = ow.trace(lambda: v.assign(v * 2)[0, 0]), ow.trace(lambda x: x * ops.reduce_sum(v))
    address = address_of(v)
    step()
    assert address_of(v) == address
    for hold in (ops.identity, np.asarray, np.from_dlpack, lambda x: memoryview(np.asarray(x[1:]))):
        first, held = float(v[1, 1]), hold(v.read_value())
        step()
        assert (np.asarray(held) == first).all()
    for _ in range(3):  # A plan takes the value for a constant at first.
        assert 1600 * float(step()) == float(total(np.float32(1)))


def test_a_step_that_fails_writes_what_numpy_would(native):
    a, b = ow.Variable(np.ones(40, np.float32)), ow.Variable(np.ones(40, np.int32))

    @ow.trace
    def step(divisor):
        a.assign_add(a)
        b.assign(b * 4 // divisor)

    step(np.full(40, 2, np.int32))
    with pytest.raises(ow.InvalidArgumentError, match="zero"):
        step(np.arange(40, dtype=np.int32)[::-1])
    assert native.completed == [True, False]
    assert (set(a.numpy()), set(b.numpy())) == ({4}, {2})


def test_an_interrupted_step_writes_nothing(native, monkeypatch):
    a, b = ow.Variable(np.zeros(40, np.float32)), ow.Variable(0)

    @ow.trace
    def forever(limit):
        b.assign_add(1)
        while limit > 0:
            a.assign_add(ops.ones(40))

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(program, "check_interrupt", interrupt)
    with pytest.raises(KeyboardInterrupt):
        forever(np.int32(1))
    assert (set(a.numpy()), int(b)) == ({0}, 0)
    writer = threading.Thread(target=b.assign_add, args=(1,))  # No lock is still held.
    writer.start()
    writer.join(20)
    assert int(b) == 1


def test_threads_lose_no_update_and_see_no_half_of_one():
    context = ow.Context(backend="native")
    with context.as_default():
        v = ow.Variable(np.zeros(300_000, np.float32))
        one = ops.ones(300_000)
        step = ow.trace(lambda x: (v.assign_add(x * x), None)[1])
        step(one)
    spreads = []

    def work(update):
        with context.as_default():
            for _ in range(60):
                update(one)
                spreads.append(np.ptp(np.asarray(v.read_value())))

    workers = [threading.Thread(target=work, args=(x,)) for x in (step, step, v.assign_add)]
    for action in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            action(worker)
    assert (set(v.numpy()), spreads) == ({181}, [0] * 180)


def test_assignments_that_may_reshape_compile_unless_they_do(native):
    same, growing = ow.Variable([1.0, 2.0], shape=[None]), ow.Variable([1.0], shape=[None])
    double = ow.trace(lambda: (same.assign(same * 2), None)[1])
    grow = ow.trace(lambda: ops.size(growing.assign(ops.concat([growing, growing], 0))))
    double()
    assert (native.reasons, native.completed, same.numpy().tolist()) == ({}, [True], [2, 4])
    assert [int(grow()) for _ in range(4)] == [2, 4, 8, 16]


def test_two_handles_of_one_variable_see_each_others_writes(graph):
    first, second = (raw.VarHandleOp(dtype="float32", shape=[2], shared_name=x) for x in "vv")
    with ow.control_dependencies([raw.AssignAddVariableOp(first, [1.0, 2.0])]):
        doubled = raw.ReadVariableOp(second, dtype="float32") * 2
    session = ow.Session(graph, backend="native")
    session.run(raw.AssignVariableOp(first, [0.0, 0.0]))
    assert [session.run(doubled).tolist() for _ in range(2)] == [[2, 4], [4, 8]]


def test_adagrad_by_hand_on_a_large_table_is_one_pass():
    def train():
        table, squares = ow.Variable(noise(8192, 32)), ow.Variable(np.ones((8192, 32), np.float32))

        @ow.trace
        def step(ids):
            grad = ow.grad(lambda x: ops.reduce_sum(ops.gather(x, ids) ** 2))(table.read_value())
            squares.assign_add(grad * grad)
            table.assign_sub(0.1 * grad / ops.sqrt(squares))

        for ids in ([1, 5, 1], [8191, 5, 0]):
            step(np.int32(ids))
        return table.read_value(), squares.read_value()

    assert kernel_labels(on_both(train)).count("assign") == 1
