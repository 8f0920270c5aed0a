"""Every back end, once hot, keeps the kernels' zeros, NaNs, ties and digits."""

import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.formulas import FORMULAS
from support.native_checks import graph_of, noise

raw = ops.raw
SPECIAL = np.float32([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan])


@pytest.fixture(params=["numpy", "native", pytest.param("xla", marks=pytest.mark.xla)])
def run_hot(request):
    def run(build, *arrays):
        graph, fetches, feeds = graph_of(build, *arrays)
        session = ow.Session(graph, backend=request.param)
        return [session.run(fetches, feeds) for _ in range(3)][-1]

    return run


@pytest.fixture
def check(run_hot):
    def compare(build, *arrays):
        graph, fetches, feeds = graph_of(build, *arrays)
        expected = ow.Session(graph, backend="numpy", optimize=False).run(fetches, feeds)
        for tensor, ours, theirs in zip(fetches, run_hot(build, *arrays), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, err_msg=tensor.name)
            signs = (np.signbit(x[theirs == 0]) for x in (ours, theirs))
            np.testing.assert_array_equal(*signs, err_msg=tensor.name)

    return compare


def test_elementwise_ops_keep_the_sign_of_zero(check):
    def build(x, y):
        names = [name for name in FORMULAS if "float32" in FORMULAS[name].dtypes]
        counts = {name: len(ow.get_op_def(name).input_arg) for name in names}
        return [
            *(getattr(raw, name)(*(x, y)[:count]) for name, count in counts.items() if count < 3),
            *(raw.ClipByValue(x, *bounds) for bounds in ((0.0, 1.0), (-1.0, -0.0), (y, y))),
            *(x + 0.0, 0.0 - x, x * 0.0, x**0.5, ops.maximum(x, 0.0), ops.maximum(0.0, x)),
        ]

    check(build, *np.array(list(itertools.product(SPECIAL, repeat=2))).T)


def test_activations_of_negative_zero_are_tensorflows(run_hot):
    functions = raw.Relu, raw.Relu6, raw.Elu, raw.Selu
    results = run_hot(lambda x: [f(x) for f in functions], np.full(64, -0.0, np.float32))
    assert [set(np.signbit(y)) for y in results] == [{False}, {False}, {True}, {True}]


def test_the_extreme_of_two_zeros_does_not_depend_on_their_order(run_hot):
    def build(x):
        pooled = ops.max_pool2d(ops.reshape(x, [41, 4, 10, 1]), [4, 10], 1, "VALID")
        columns = ops.transpose(x) * 2.0
        return pooled, ops.reduce_max(x, 1), ops.reduce_max(columns, 0), -ops.reduce_min(-x, 1)

    for result in run_hot(build, np.where(np.eye(41, 40), 0.0, -0.0).astype(np.float32)):
        assert np.signbit(result).ravel().tolist() == [False] * 40 + [True]


def test_sums_of_negative_zeros(check):
    def build(x):
        weights = np.abs(noise(2, 2, 3, 1))
        return [
            *(ops.reduce_sum(x, axis) for axis in range(4)),
            *(ops.avg_pool2d(x, size, 1, "VALID") for size in (1, 2)),
            ops.reduce_mean(x, [1, 2]),
            ops.depthwise_conv2d(x, weights, 1, "VALID"),
            ops.conv2d(x[..., :1], weights[:1, :1, :1], 1, "VALID"),
            x[0, 0, :, :1] @ np.abs(noise(1, 4)),
        ]

    check(build, np.full((1, 4, 5, 3), -0.0, np.float32))


def test_an_infinite_weight_meets_the_same_padding(check):
    weights = noise(3, 3, 4, 4)
    weights[0, 0, 0, 0] = np.inf
    x = np.abs(noise(1, 6, 6, 4))

    def build(x, fed):
        results = [
            ops.conv2d(ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), weights, 1, "VALID"),
            ops.depthwise_conv2d(x, weights, 1, "SAME"),
            *(ops.conv2d_transpose(x, w, x.shape, 1, "SAME") for w in (weights, fed)),
        ]
        return [test(y) for y in results for test in (raw.IsNan, raw.IsInf)]

    check(build, x, weights)


def test_long_means_keep_their_digits(run_hot):
    length = 200_003  # A prime, which no split into equal parts suits.

    def build(row, square):
        return [
            ops.avg_pool2d(row, [1, length], 1, "VALID"),
            ops.avg_pool2d(square, 400, 1, "VALID"),
            ops.reduce_mean(row, 2),
            ops.reduce_mean(row),
        ]

    arrays = (np.full(shape, 100.1, np.float32) for shape in ((1, 1, length, 2), (1, 400, 400, 2)))
    for result in run_hot(build, *arrays):
        np.testing.assert_allclose(result, 100.1, rtol=3e-6)


def test_the_average_of_ones_is_one(run_hot):
    ones = np.ones((1, 41, 47, 2), np.float32)
    assert (run_hot(lambda x: ops.avg_pool2d(x, [41, 47], 1, "SAME"), ones)[0] == 1).all()


def test_a_large_mean_is_subtracted_before_scaling(check):
    def build(x):
        weights = np.float32([[1, 0.3], [0, 0.7]])  # The first column is exact.
        y = ops.conv2d(x, weights[None, None], 1, "VALID")
        normal = raw.FusedBatchNormV3(y, [0.7, 1], [0.0, 0], [1e6, 0], [1.0, 1], is_training=False)
        return normal.y, (x[0, 0] @ weights - [1e6, 0]) * [0.7, 1]

    check(build, noise(1, 5, 5, 2) + np.float32([1e6, 0]))


def test_a_scale_after_a_product_keeps_zeros_and_their_signs(check):
    def build(x, zeros):
        counts = np.float32([[1, 2], [6, 7], [7, 9]])
        scales = [-1.5, 2.0], [0.0, 2.0]
        return (x @ counts) * [0.1, 0.3], *(
            (zeros @ noise(3, 2, seed=n)) * scales[n] for n in (0, 1)
        )

    check(build, np.float32([[1, 1, -1], [3, 3, -3]]), np.zeros((2, 3), np.float32))


def test_an_outer_product_is_a_sum_that_starts_from_zero(run_hot):
    x, y = np.float32([-1, 2]), np.float32([0, 1])
    (product,) = run_hot(lambda x, y: [ops.einsum("i,j->ij", x, y)], x, y)
    assert not np.signbit(product[0, 0])
