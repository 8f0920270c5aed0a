"""Every kind of kernel keeps all the digits of float64."""

import numpy as np

import opweave as ow
from opweave import ops
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, serve

raw = ops.raw


def doubles(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def products(a, b):
    weights = doubles(21, 37)
    scores = ops.softmax(ops.matmul(a, a, transpose_b=True) / 8)
    return [
        a @ weights,
        a @ b,
        ops.matmul(a, a, transpose_a=True),
        a @ b[:, :1],
        ops.einsum("bij,bkj->ik", a, a),
        scores @ a,
        ops.log_softmax(a),
        ops.reduce_logsumexp(a, 1),
        ops.reduce_sum(a * a, [0, 1]),
        ops.cumsum(a, 1),
    ]


def test_products_softmax_and_reductions():
    requests = [(doubles(n, m, 21), doubles(21, k)) for n, m, k in [(2, 9, 5), (3, 40, 33)]]
    seen = serve(products, [[None, None, 21], [21, None]], requests, tolerance=1e-14)
    assert (seen.completed, seen.reasons) == ([True, True], {})


def test_a_convolutional_network_and_its_gradients(monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, "4")

    def build(x, dense, separate):
        y = ops.elu(ops.conv2d(x, dense, 2, "SAME"))
        y = ops.depthwise_conv2d(y, separate, 1, "SAME")
        y = raw.ResizeNearestNeighbor(y, [9, 8])
        pooled = ops.max_pool2d(y, 2, 2, "SAME") * ops.avg_pool2d(y, 3, 2, "SAME")
        loss = ops.reduce_sum(ops.sparse_softmax_cross_entropy_with_logits([1, 2], pooled[:, 1, 1]))
        total = loss + ops.reduce_mean(pooled**2)
        fixed = ops.conv2d(x, doubles(3, 3, 3, 20), 1, "VALID")
        return [pooled, fixed, *ow.gradients(total, [x, dense, separate])]

    check(build, doubles(2, 11, 10, 3), doubles(3, 3, 3, 18), doubles(3, 3, 18, 1), tolerance=1e-13)


def test_bilinear_resizing_gives_float32():
    check(lambda x: raw.ResizeBilinear(x * 2, [7, 9]), doubles(1, 4, 5, 3), tolerance=1e-6)
