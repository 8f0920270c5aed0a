"""Losses, and the ops that only gradients use."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, kernel_labels, noise, run_both, serve

SPARSE, DENSE = ops.raw.SparseSoftmaxCrossEntropyWithLogits, ops.raw.SoftmaxCrossEntropyWithLogits


def awkward_logits(classes):
    logits = noise(8, classes, scale=4)
    logits[1, 0], logits[2, -1], logits[3, 0], logits[4] = np.nan, np.inf, -np.inf, -np.inf
    logits[5] += 1e4
    return logits


@pytest.mark.parametrize("classes", [1, 10, 150])
def test_cross_entropies_match_numpy_row_by_row(classes):
    logits, labels = awkward_logits(classes), np.arange(8) * 3 % classes
    shares = np.abs(noise(8, classes, seed=1))

    def build(logits, labels, shares):
        return [*SPARSE(logits, labels), *DENSE(logits, shares), *DENSE(logits[:1], shares)]

    actual, expected, seen = run_both(build, logits, labels, shares)
    assert (seen.completed, seen.reasons) == ([True], {})
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_loss_and_its_gradient_are_one_pass():
    def build(logits, labels, weights):
        losses = ops.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return [losses, *ow.gradients(losses, logits, weights)]

    seen = check(build, noise(64, 100), np.arange(64, dtype=np.int32), noise(64))
    assert kernel_labels(seen) == ["reduce"]


def test_bad_labels_raise_whatever_the_sizes():
    labels = [[0, 6, 2], [0, 7, 2], [-1, 0, 0], [2**32, 0, 0], [0, 1]]
    requests = [(noise(3, 7), np.int64(x)) for x in labels] + [(noise(1, 40), np.int64([39]))]
    seen = serve(lambda x, y: list(SPARSE(x, y)), [[None, None], [None]], requests)
    assert seen.completed == [True, False, False, False, False, True]


def test_sums_of_squares_and_of_channels():
    def build(x):
        sums = [ops.raw.BiasAddGrad(x, data_format=layout) for layout in ("NHWC", "NCHW")]
        return [ops.raw.L2Loss(x), ops.raw.L2Loss(x[0, 0, 0]), ops.raw.EuclideanNorm(x, [1]), *sums]

    seen = serve(build, [[None, 3, 20]], [[noise(n, 3, 20)] for n in (4, 1, 9)])
    assert (seen.completed, seen.reasons) == ([True] * 3, {})


def test_the_gradients_of_slices():
    def build(x):
        parts = x[:, -1], x[1:, :, 2:5], x[::-1, None, ::2, ::-3], x[..., 1], x[:]
        return [ow.gradients(part * part, x)[0] for part in parts]

    assert not check(build, noise(4, 5, 20)).reasons
    seen = serve(build, [[None, 5, 20]], [[noise(n, 5, 20)] for n in (4, 7)])
    assert all(seen.completed)
    assert "StridedSliceGrad" not in seen.reasons


def test_running_sums_of_floats_have_numpys_bits():
    x = noise(5, 40)
    x[0, :3] = -0.0

    def build(x):
        return [ops.cumsum(x, 1), ops.cumsum(x, 1, exclusive=True), ops.cumsum(x, 0, reverse=True)]

    actual, expected, seen = run_both(build, x)
    assert (seen.completed, seen.reasons) == ([True], {})
    assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]
