import os

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import program
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, kernel_labels, noise, serve
from support.random_attention import RandomAttention

COUNT = int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "8"))


def attend(queries, keys, values):
    return ops.softmax(ops.matmul(queries, keys, transpose_b=True)) @ values


def assert_fused(seen):
    assert not seen.reasons
    assert all(seen.completed)
    assert kernel_labels(seen).count("attention") == 1
    assert "matmul" not in kernel_labels(seen)


@pytest.mark.parametrize("seed", range(COUNT))
def test_one_program_serves_random_attention_for_all_lengths(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    block = RandomAttention(seed)
    sizes = (2, 7, 9), (1, 1, 1), (3, 1, 100), (1, 50, 3), (2, 17, 97), (1, 101, 210)
    requests = [block.request(*x, special) for special in (False, True) for x in sizes]
    seen = serve(block.build, block.shapes(None, None, None), requests)
    assert_fused(seen)
    assert len(seen.programs) == 1


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_random_attention_of_fixed_sizes(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    block = RandomAttention(1000 + 3 * seed)
    queries = block.rng.integers(2, 60) if seed % 2 else 1
    sizes = int(block.rng.integers(1, 3)), int(queries), int(block.rng.choice([2, 13, 96, 131]))
    requests = [block.request(*sizes, special) for special in (False, True, True)]
    assert_fused(serve(block.build, block.shapes(*sizes), requests))


def test_memory_is_linear_in_the_length_even_with_a_causal_mask():
    def build(x):
        positions = ops.range(ops.shape(x)[1])
        scores = ops.matmul(x, x, transpose_b=True)
        return ops.softmax(ops.where(positions[:, None] >= positions, scores, -np.inf)) @ x

    seen = serve(build, [[None, None, 8]], [[noise(2, 700, 8)]])
    assert_fused(seen)
    assert seen.programs[0].arena_size < 20 * 700


def test_huge_values_and_vanishing_weights_give_numpys_answers():
    queries, keys, values = noise(20, 8), noise(200, 8), noise(200, 8, seed=1)
    values[:, 0] = 3e38  # Their sum overflows, and their mean does not.
    values[0, 1] = np.inf
    keys[0], queries[:, 0] = 0, np.where(np.arange(20) % 2, 0, 2)
    keys[[100, 199], 0] = 30, 60  # In two steps, the first key's weight becomes zero.
    assert_fused(check(attend, queries, keys, values))


def test_a_nan_in_one_query_leaves_the_bits_of_the_others():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [20, 8])
        y = attend(x, *[ops.placeholder("float32", [30, 8], name="memory")] * 2)
    session, queries = ow.Session(graph, backend="native"), noise(20, 8)
    before = session.run(y, {x: queries, "memory:0": noise(30, 8)})
    queries[0, 0] = np.nan
    after = session.run(y, {x: queries, "memory:0": noise(30, 8)})
    assert np.isnan(after[0]).all()
    np.testing.assert_array_equal(after[1:], before[1:])


def test_weights_that_are_fetched_too_are_still_stored():
    def build(x):
        weights = ops.softmax(ops.matmul(x, x, transpose_b=True))
        return [weights @ x, weights]

    check(build, noise(2, 20, 8))


@pytest.mark.parametrize(
    "weigh",
    [
        lambda scores: ops.softmax(scores, 1),
        lambda scores: ops.softmax(scores) + 1.0,
        lambda scores: ops.softmax(scores) * scores,
        lambda scores: ops.softmax(ops.softmax(scores)),
        lambda scores: ops.softmax(scores + ops.transpose(scores, [0, 2, 1])),
        lambda scores: ops.softmax(scores[:, ::-1]),
        lambda scores: ops.softmax(scores - ops.reduce_max(scores, 1)[..., None]),
        lambda scores: ops.transpose(ops.softmax(scores), [1, 0, 2]),
        lambda scores: ops.exp(scores) / ops.reduce_sum(ops.exp(scores), 2)[:, None],
    ],
)
def test_what_only_resembles_attention_keeps_its_answer(weigh):
    def build(x, y):
        return weigh(ops.matmul(x, y, transpose_b=True)) @ x

    check(build, noise(4, 4, 4), noise(4, 4, 4, seed=1))


def test_assertions_do_not_divide_a_region():
    def build(x):
        scores = ops.matmul(x, x, transpose_b=True)
        checks = [
            ops.raw.Assert(ops.shape(scores)[0] < 10, ["too long", ops.shape(x)]),
            ops.raw.Assert(x[0, 0] < 100.0, ["too large"]),
        ]
        with ow.control_dependencies(checks):
            return ops.softmax(scores) @ x

    requests = [[noise(5, 8)], [noise(12, 8)], [np.abs(noise(5, 8)) + 100], [noise(9, 8)]]
    seen = serve(build, [[None, 8]], requests)
    assert not seen.reasons
    assert seen.completed == [True, False, False, True]
    assert "attention" in kernel_labels(seen)


def test_a_bias_from_numpy_does_not_divide_attention():
    def build(x, bias):
        scores = ops.matmul(x, x, transpose_b=True)
        return ops.softmax(scores + ops.raw.BesselI0e(bias)) @ x

    seen = check(build, noise(2, 20, 8), noise(20), on_numpy={"BesselI0e"})
    assert kernel_labels(seen) == ["attention"]


def test_only_scores_that_are_stored_count_against_the_limit_on_tensors(monkeypatch):
    def with_weights(x):
        weights = ops.softmax(ops.matmul(x, x, transpose_b=True))
        return [weights @ x, weights]

    monkeypatch.setattr(program, "MAX_SIZE", 2000)
    requests = [[noise(5, 8)], [noise(100, 8)]]
    assert serve(lambda x: attend(x, x, x), [[None, 8]], requests).completed == [True, True]
    assert serve(with_weights, [[None, 8]], requests).completed == [True, False]
