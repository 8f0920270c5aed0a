"""Native code draws the numbers that the numpy kernels do, and leaves the streams as they do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, kernel_labels, noise, run_both, watching

raw = ops.raw


def runs_on(backend, build, shape, requests):
    """The results of successive runs of one Session, with None for each that fails."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder(requests[0].dtype, shape)
        fetches = build(x)
    session, results = ow.Session(graph, backend=backend), []
    for request in requests:
        try:
            results.append(session.run(fetches, {x: request}))
        except ow.InvalidArgumentError:
            results.append(None)
    return results


def assert_same_runs(build, shape, requests, tolerance=0.0):
    expected = runs_on("numpy", build, shape, requests)
    with watching() as seen:
        actual = runs_on("native", build, shape, requests)
    assert not seen.reasons
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours is None) == (theirs is None)
        for a, b in zip(ours or (), theirs or (), strict=True):
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
    return seen


def test_uniform_numbers_have_the_same_bits_at_every_size(lanes):
    def build(x):
        draws = [ops.random_uniform(ops.shape(x), dtype=t, seed=1) for t in ("float32", "float64")]
        return [*draws, ops.random_uniform(ops.shape(x), -3, 1000, "int32", seed=2)]

    requests = [noise(n) for n in (5, 1, 64, 1027, 2049, 0, 5)]
    seen = assert_same_runs(build, [None], requests)
    assert seen.completed == [bool(x.size) for x in requests]


def test_normal_numbers_match():
    def build(x):
        return [
            x + ops.random_normal([3, 345], seed=1),
            ops.random_normal([3], dtype="float64", seed=2),
            ops.random_normal([], seed=3),
        ]

    assert all(assert_same_runs(build, [345], [noise(345)] * 2, tolerance=2e-6).completed)


def test_stateless_ops_match_where_the_counter_carries():
    def build(seed, counter):
        key, start = raw.StatelessRandomGetKeyCounter(seed)
        return [
            key,
            start,
            raw.StatelessRandomUniform([7, 3], seed, dtype="float32"),
            raw.StatelessRandomUniformInt([9], seed, np.int64(-5), np.int64(2**40)),
            raw.StatelessRandomUniformFullIntV2([70], key, counter, 1, dtype="uint32"),
        ]

    actual, expected, seen = run_both(build, np.int32([-7, 3]), np.uint64([2**64 - 3, 5]))
    assert (seen.completed, seen.reasons) == ([True], {})
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


def test_dropout_stores_only_its_mask():
    def build(x, w, last):
        y = ops.dropout(ops.relu(x @ w), 0.3, seed=4)
        return [y, *ow.gradients(y @ last, w)]

    seen = check(build, noise(40, 16), noise(16, 64), noise(64, 8))
    assert kernel_labels(seen) == ["random", "matmul", "matmul", "matmul"]


def test_loops_and_branches_draw_only_as_often_as_they_run():
    def build(count):
        def turn(i, total):
            extra = ow.cond(i % 2 > 0, lambda: ops.random_uniform([5], seed=2), lambda: total * 0)
            return i + 1, total + ops.random_uniform([5], seed=1) + extra

        total = ow.while_loop(lambda i, _: i < count, turn, (0, ops.zeros([5])))[1]
        return [total, 6 // (count - 2)]

    requests = [np.int32(n) for n in (3, 0, 2, 4, 1)]
    seen = assert_same_runs(build, [], requests)
    assert (seen.completed[:3], seen.completed[-2:]) == ([True, True, False], [True, True])


def test_a_run_that_declines_leaves_its_numbers_to_numpy():
    def build(x):
        return [ops.sin(x) + ops.random_uniform([2], seed=5)]

    requests = [np.float32([0, angle]) for angle in (1, 1e30, 2)]
    assert assert_same_runs(build, [2], requests, 1e-6).completed == [True, False, True]


def test_bounds_in_the_wrong_order_are_reported():
    def build(high):
        return [raw.RandomUniformInt([4], 3, high, seed=1, seed2=2)]

    seen = assert_same_runs(build, [], [np.int32(n) for n in (9, 3, 9)])
    assert seen.completed == [True, False, True]


@pytest.mark.parametrize("seed", [None, 7])
def test_runs_that_overlap_never_share_numbers(seed):
    with ow.Graph().as_default() as graph:
        pair = [ops.random_uniform([2000], dtype="float64", seed=seed and seed + n) for n in (0, 1)]
    plain, native = (ow.Session(graph, backend=x) for x in ("numpy", "native"))
    with watching() as seen, ThreadPoolExecutor(4) as pool:
        draws = np.unique(list(pool.map(lambda _: native.run(pair), range(24))))
    assert (draws.size, seen.completed) == (24 * 4000, [True] * 24)
    assert abs(draws.mean() - 0.5) < 0.01
    assert np.array_equal(draws, np.unique([plain.run(pair) for _ in range(24)])) == bool(seed)


def test_a_generator_moves_on_inside_the_region():
    def draws(backend):
        with ow.Context(backend=backend) as context, context.as_default():
            generator = ow.Generator.from_seed(1)
            draw = ow.trace(lambda: [generator.uniform([3, 7]), generator.uniform([2])])
            return [x.numpy().tolist() for _ in range(3) for x in (*draw(), generator.state)]

    with watching() as seen:
        assert draws("native") == draws("numpy")
    assert (seen.completed, seen.reasons) == ([True] * 3, {})


def test_categorical_draws_match_from_run_to_run_and_in_loops():
    def build(x):
        def draw(count):
            return raw.Multinomial(x, count, seed=3, seed2=count)

        looped = ow.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y + draw(2)), (0, draw(2)))
        return [draw(5), looped[1], raw.StatelessMultinomial(x, 9, [1, 2], output_dtype="int32")]

    logits = noise(5, 11, scale=2)
    logits[0, :4], logits[1], logits[2, 3] = -np.inf, np.nan, np.inf
    with watching() as seen:
        actual = runs_on("native", build, (None, 11), [logits, logits[:3], logits])
    np.testing.assert_equal(
        actual, runs_on("numpy", build, (None, 11), [logits, logits[:3], logits])
    )
    assert (seen.completed, seen.reasons) == ([True] * 3, {})
