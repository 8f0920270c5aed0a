"""Updates of a few rows cost what they touch, and give what a dense update would."""

import functools
import pickle
import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.lowering import cells
from support.native_checks import noise, watching
from support.training import MODES, address_of, assert_same_bits, in_mode

raw = ops.raw
ROWS, WIDTH = 20_000, 20
IDS = np.int32([[7, 19_999, 7], [0, 512, 7]])
WEIGHTS = np.round(noise(2, 3, WIDTH) * 4)  # Sums of these are exact in any order.


@functools.cache
def _table():
    values = np.round(noise(ROWS, WIDTH))
    assert np.signbit(values[values == 0]).any()
    return values


def table():
    return _table().copy()


def gradient_of(v, ids):
    with ow.GradientTape() as tape:
        loss = ops.reduce_sum(ops.gather(v, ids) * WEIGHTS) + ops.reduce_sum(ops.gather(v, ids[0]))
    return tape.gradient(loss, v)


def dense_gradient():
    grad = np.zeros((ROWS, WIDTH), np.float32)
    np.add.at(grad, IDS, WEIGHTS)
    np.add.at(grad, IDS[0], 1)
    return grad


def clipped(g, rate):
    return g * (rate * 16 / ops.maximum(ops.ceil(ops.reduce_sum(ops.square(g)) / 1e6), 16.0))


UPDATES = {
    "subtract": (lambda v, g, rate: v.assign_sub(rate * g), lambda v, g, rate: v - rate * g),
    "add": (lambda v, g, rate: v.assign_add(g * rate), lambda v, g, rate: v + g * rate),
    "assign": (lambda v, g, rate: v.assign(v - rate * g), lambda v, g, rate: v - rate * g),
    "negate": (lambda v, g, rate: v.assign(-g / rate + v), lambda v, g, rate: -g / rate + v),
    "clip": (lambda v, g, rate: v.assign_sub(clipped(g, rate)), lambda v, g, rate: v - g * rate),
    "descend": (
        lambda v, g, rate: raw.ResourceApplyGradientDescent(v.handle, rate, g),
        lambda v, g, rate: v - rate * g,
    ),
}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("mode", "name"),
    [(x, y) for x in MODES for y in UPDATES if x in ("eager", "native") or y in ("assign", "clip")],
)
def test_a_gathers_gradient_stays_sparse_and_exact(mode, name):
    (update, reference), (context, wrap) = UPDATES[name], in_mode(mode)
    with context, watching() as seen, np.errstate(all="ignore"):
        v, expected, grad = ow.Variable(table()), table(), dense_gradient()
        step = wrap(lambda ids, rate: (update(v, gradient_of(v, ids), rate), None)[1])
        for rate in np.float32([0.5, -2, -0.25, 0.5]):
            step(IDS, rate)
            expected = reference(expected, grad, rate)
            assert_same_bits(v.numpy(), expected)
        address, seen.completed = address_of(v), []
        for rate in np.float32([0.5, -2]):
            assert peak_bytes(lambda: step(IDS, rate)) < expected.nbytes / 4  # noqa: B023
            expected = reference(expected, grad, rate)
        assert address_of(v) == address
        assert seen.completed == [True] * 2 * (mode == "native")
        assert not seen.reasons
        assert all(program.arena_size < 20_000 for program in seen.programs)
        for rate in np.float32([0, np.nan] if name == "assign" else [np.inf]):
            v.assign(expected)
            step(IDS, rate)
            assert_same_bits(v.numpy(), reference(expected, grad, rate))


@pytest.mark.parametrize("mode", MODES)
def test_what_users_see_of_the_gradient_is_dense(mode):
    context, wrap = in_mode(mode)
    with context:
        v = ow.Variable(table())

        def step(ids):
            grad, old = gradient_of(v, ids), v.read_value()
            new = v - 2 * grad
            v.assign(new)
            return grad, old, new, ops.reduce_max(grad, 0)

        step = wrap(step)
        first, second = step(IDS), step(IDS)
        assert first[0].shape == (ROWS, WIDTH)
        grad = dense_gradient()
        for ours, theirs in zip(
            first, (grad, table(), table() - 2 * grad, grad.max(0)), strict=True
        ):
            assert_same_bits(pickle.loads(pickle.dumps(ours)).numpy(), theirs)
        assert_same_bits(second[2].numpy(), table() - 4 * grad)


@pytest.mark.parametrize("mode", MODES)
def test_scatters_work_in_place_and_a_bad_index_changes_nothing(mode):
    context, wrap = in_mode(mode)
    with context:
        v, expected = ow.Variable(table()), table()

        def step(ids):
            v.scatter_add(ids, WEIGHTS)
            v.scatter_nd_update(ops.stack([ids[1], ids[1] % WIDTH], 1), [1.0, 2.0, 3.0])
            v.scatter_max(ids[0], 1.5)

        step, before, address = wrap(step), v.read_value(), address_of(v)
        for turn in range(4):
            step(IDS)
            np.add.at(expected, IDS, WEIGHTS)
            expected[IDS[1], IDS[1] % WIDTH] = [1, 2, 3]
            np.maximum.at(expected, IDS[0], 1.5)
            assert (address_of(v) == address) == (turn > 0)  # The snapshot forced one copy.
            address = address_of(v)
        with pytest.raises(ow.InvalidArgumentError, match="20000"):
            step(IDS + 1)
        assert_same_bits(v.numpy(), expected)
        assert_same_bits(before.numpy(), table())


def test_sparse_optimizers_and_slice_assignments_copy_no_table():
    v, total = ow.Variable(table()), ow.Variable(np.ones((ROWS, WIDTH), np.float32))

    def step():
        raw.ResourceSparseApplyAdagrad(v.handle, total.handle, 0.5, WEIGHTS[0], IDS[0])
        v[3, 1:] = 4.0

    step()
    assert peak_bytes(step) < ROWS * WIDTH
    np.testing.assert_array_equal(total[7], 1 + 2 * (WEIGHTS[0, ::2] ** 2).sum(0))


@pytest.mark.parametrize("mode", MODES)
def test_gradients_of_gather_nd_and_of_a_traced_call_stay_sparse(mode):
    context, wrap = in_mode(mode)
    with context:
        v = ow.Variable(np.ones((ROWS, WIDTH), np.float32))
        loss_of = ow.trace(lambda places: ops.reduce_sum(ops.gather_nd(v, places)))

        def step(places):
            with ow.GradientTape() as tape:
                loss = loss_of(places)
            v.assign_sub(tape.gradient(loss, v))

        step, places = wrap(step), np.int32([[5, 1], [9, 0], [5, 1]])
        step(places)
        assert peak_bytes(lambda: step(places)) < ROWS * WIDTH
        assert (float(v[5, 1]), float(v[9, 0]), float(ops.reduce_sum(1 - v))) == (-3, -1, 6)


def descend(v, ids):
    v.assign(v - 0.5 * gradient_of(v, ids))


def on_numpy(ids):
    """The same numbers, from ops that end a region."""
    return raw.StringToNumber(raw.AsString(ids + 0 * ids), out_type="int32")


STEPS = {
    "twice": lambda v, ids: (descend(v, ids), descend(v, ids)),
    "late indices": lambda v, ids: descend(v, on_numpy(ids)),
    "gather between scatters": lambda v, ids: [
        v.scatter_add(ids, 0.5 * ops.gather(v, ids[::-1])) for _ in range(2)
    ],
    "kernel after the gradient": lambda v, ids: v.assign_sub(
        gradient_of(v, ids) * ops.cast(on_numpy(ids)[0, 0], "float32")
    ),
    "branch": lambda v, ids: ow.cond(ids[0, 0] > 0, lambda: descend(v, ids), lambda: None),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_of_several_regions_copies_no_table(name):
    expected = ow.Variable(table())
    with ow.Context(backend="native").as_default():
        v, step = ow.Variable(table()), ow.trace(lambda ids: (STEPS[name](v, ids), None)[1])
        for _ in range(4):
            step(IDS)
        assert peak_bytes(lambda: step(IDS)) < ROWS * WIDTH
    for _ in range(5):
        STEPS[name](expected, ops.constant(IDS))
    np.testing.assert_allclose(v.numpy(), expected.numpy(), 1e-6)


@pytest.mark.parametrize("limit", [1 << 30, 1000])
def test_a_loop_copies_a_modest_table_once_and_a_huge_one_never(limit, monkeypatch):
    monkeypatch.setattr(cells, "_MAX_BYTES_SCATTERED_IN_A_LOOP", limit)
    with ow.Context(backend="native").as_default(), watching() as seen:
        v = ow.Variable(table())

        @ow.trace
        def epoch(ids):
            for _ in ops.range(5):
                v.assign_sub(0.5 * gradient_of(v, ids))

        epoch(IDS)
        assert peak_bytes(lambda: epoch(IDS)) < ROWS * WIDTH
    assert_same_bits(v.numpy(), table() - 5 * dense_gradient())
    assert all(seen.completed)
    tables = max(program.arena_size for program in seen.programs) // v.read_value().nbytes
    assert (tables, "While" in seen.reasons) == ((0, True) if limit == 1000 else (1, False))
