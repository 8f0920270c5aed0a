"""Seeded random training steps of dense networks, and products of awkward views."""

import os

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import assert_close, serve, watching

SEEDS = range(int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", 2)))
SIZES = 1, 2, 3, 7, 16, 17, 40, 64, 130, 300


@pytest.fixture
def rng(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    return np.random.default_rng(seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_products(rng):
    batch, (rows, depth, columns) = rng.integers(1, 4), rng.choice(SIZES, 3).tolist()
    depth *= 9 if rng.random() < 0.2 else 1
    dtype, (flip_a, flip_b, is_open) = rng.choice(["float32", "float64"]), rng.random(3) < 0.5
    steps = rng.choice([1, 1, 1, -1, 2], (2, 2)).tolist()
    shapes = [(rows, depth)[:: -1 if flip_a else 1], (depth, columns)[:: -1 if flip_b else 1]]
    arrays = [
        rng.standard_normal([rng.choice([1, batch]), *np.multiply(shape, np.abs(step))]).astype(
            dtype
        )
        for shape, step in zip(shapes, steps, strict=True)
    ]
    is_summed = rng.random() < 0.4

    def build(*operands):
        a, b = (x[:, ::i, ::j] for x, (i, j) in zip(operands, steps, strict=True))
        y = ops.matmul(a, b, transpose_a=bool(flip_a), transpose_b=bool(flip_b))
        return ops.reduce_sum(y, 0) if is_summed else ops.relu(y) + y

    seen = serve(build, [[None] * 3 if is_open else x.shape for x in arrays], [arrays])
    assert (seen.completed, seen.reasons) == ([True], {})


def train(seed):
    rng = np.random.default_rng(seed)
    batch, length, classes = rng.choice(SIZES[:7], 3).tolist()
    widths = rng.choice(SIZES[2:9], 3).tolist()
    kinds = rng.choice(["gelu", "dropout", "norm", "attention", "gate"], (2, 2))
    shapes = zip(widths, [*widths[1:], classes], strict=True)
    weights = [ow.Variable(np.float32(rng.normal(0, x[0] ** -0.5, x))) for x in shapes]
    biases = [ow.Variable(np.float32(rng.normal(0, 0.1, x))) for x in widths[1:]]
    layers = {
        "gelu": ops.gelu,
        "dropout": lambda x: ops.dropout(x, 0.2),
        "norm": lambda x: x * ops.rsqrt(ops.reduce_mean(x * x, -1, keepdims=True) + 0.1),
        "attention": lambda x: ops.softmax(ops.einsum("bqd,bkd->bqk", x, x) * 0.1) @ x,
        "gate": lambda x: x * ops.sigmoid(x[:, :1]),
    }
    specs = [ow.TensorSpec([None, None, widths[0]]), ow.TensorSpec([None, None], "int64")]

    @ow.trace(input_signature=specs if rng.random() < 0.4 else None)
    def step(x, labels):
        with ow.GradientTape() as tape:
            for weight, bias, (first, second) in zip(weights, biases, kinds, strict=False):
                x = layers[second](layers[first](x @ weight + bias))
            loss = ops.sparse_softmax_cross_entropy_with_logits(labels, x @ weights[-1])
            loss = ops.reduce_mean(loss) + 0.01 * ops.raw.L2Loss(weights[0])
        gradients, _ = ops.clip_by_global_norm(tape.gradient(loss, weights + biases), 1.0)
        for variable, gradient in zip(weights + biases, gradients, strict=True):
            variable.assign_sub(0.3 * gradient)

    for _ in range(3):
        x = np.float32(rng.standard_normal([batch, length, widths[0]]))
        step(x, rng.integers(classes, size=[batch, length]))
    return [variable.numpy() for variable in weights + biases]


def trained_on(backend, seed):
    with ow.Context(backend=backend) as context, context.as_default():
        ow.set_seed(seed)
        try:
            return train(seed)
        finally:
            ow.set_seed(None)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_training_steps(seed, rng):
    expected = trained_on("numpy", seed)
    with watching() as seen:
        actual = trained_on("native", seed)
    assert (seen.completed, seen.reasons) == ([True] * 3, {})
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 2e-5)
