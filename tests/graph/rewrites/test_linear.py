import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.draw import Draw
from support.graphs import planned_types

WINDOW = {"strides": [1, 1, 1, 1], "padding": "VALID"}
LAYERS = {
    "Conv2D": lambda x, draw: ops.raw.Conv2D(x, draw.array([3, 3, 2, 4]), **WINDOW),
    "DepthwiseConv2dNative": lambda x, draw: ops.raw.DepthwiseConv2dNative(
        x, draw.array([3, 3, 2, 2]), **WINDOW
    ),
}


def check(graph, build, shape, expected):
    draw = Draw("linear", 0)
    x = ops.placeholder("float32", [None, *shape[1:]])
    fetches, feeds = build(x, draw), {x: draw.array(shape)}
    session = ow.Session(graph, backend="numpy")
    assert planned_types(session, fetches, feeds) == sorted(expected)
    plain = ow.Session(graph, optimize=False).run(fetches, feeds)
    np.testing.assert_allclose(session.run(fetches, feeds), plain, rtol=1e-4, atol=1e-4)


def batch_norm(x, draw, is_training=False):
    gain, offset, mean = (draw.array([4]) for _ in range(3))
    variance = draw.array([4], low=0.5)
    return ops.raw.FusedBatchNormV3(x, gain, offset, mean, variance, is_training=is_training).y


@pytest.mark.parametrize("kind", LAYERS)
def test_padding_bias_and_batch_norm_go_into_a_convolution(graph, kind):
    def build(x, draw):
        padded = ops.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]])
        return batch_norm(ops.raw.BiasAdd(LAYERS[kind](padded, draw), draw.array([4])), draw)

    check(graph, build, [2, 5, 4, 2], ["BiasAdd", kind])


@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_scale_goes_into_a_matrix_product(graph, transpose_b):
    def build(x, draw):
        scale = draw.array([1, 3], low=0.5)
        return scale * ops.matmul(x, draw.array([3, 3]), transpose_b=transpose_b)

    check(graph, build, [2, 3], ["MatMul"])


def test_a_result_that_is_also_fetched_is_not_rescaled(graph):
    def build(x, draw):
        conv = LAYERS["Conv2D"](x, draw)
        return [conv, batch_norm(conv, draw)]

    check(graph, build, [2, 4, 4, 2], ["Conv2D", "FusedBatchNormV3"])


def test_a_training_batch_norm_and_channel_padding_stay(graph):
    def build(x, draw):
        padded = ops.pad(x, [[0, 0], [0, 0], [0, 0], [1, 0]])
        return batch_norm(LAYERS["Conv2D"](padded, draw), draw, is_training=True)

    check(graph, build, [2, 4, 4, 1], ["Conv2D", "FusedBatchNormV3", "Pad"])


def test_an_infinite_scale_stays_where_it_is(graph):
    def build(x, draw):
        return ops.matmul(x, draw.array([3, 2])) * [np.inf, 1.0]

    check(graph, build, [2, 3], ["MatMul", "Mul"])


@pytest.mark.parametrize(("second", "left"), [([2, 0, 1], []), ([0, 2, 1], ["Transpose"])])
def test_transposes_merge(graph, second, left):
    check(graph, lambda x, _: ops.transpose(ops.transpose(x, [1, 2, 0]), second), [2, 3, 4], left)


def test_padding_reads_a_ref_variable_before_a_later_assignment(graph):
    ones = np.ones((1, 2, 2, 1), np.float32)
    variable = ops.raw.VariableV2(shape=ones.shape, dtype="float32")
    padded = ops.pad(variable, [[0, 0], [1, 1], [1, 1], [0, 0]])
    with graph.control_dependencies([padded]):
        changed = ops.raw.Assign(variable, ones * 5)
    with graph.control_dependencies([changed]):
        total = ops.reduce_sum(ops.conv2d(padded, ones[:, :1, :1], 1, "VALID"))
    session = ow.Session(graph)
    session.run(ops.raw.Assign(variable, ones))
    assert session.run(total) == 4


@pytest.mark.parametrize("kind", ["Transpose", "Pad", "FusedBatchNorm"])
def test_a_result_stays_dead_if_only_a_constant_operand_is(graph, kind):
    x, flag = ops.placeholder("float32", [1, 2, 2, 1]), ops.placeholder("bool")
    otherwise, taken = ops.raw.Switch(x, flag)
    weights, order = np.ones((1, 1, 1, 1), np.float32), [0, 2, 1, 3]
    value = {"Transpose": order, "Pad": [[0, 0]] * 4, "FusedBatchNorm": [1.0]}[kind]
    with graph.control_dependencies([ops.identity(taken)]):
        gated = ops.constant(value)
    if kind == "Transpose":
        y = ops.transpose(ops.transpose(x, order), gated)
    elif kind == "Pad":
        y = ops.conv2d(ops.pad(x, gated), weights, 1, "VALID")
    else:
        convolved = ops.conv2d(x, weights, 1, "VALID")
        y = ops.raw.FusedBatchNorm(convolved, gated, [0.0], [0.0], [1.0], is_training=False).y
    merged = ops.raw.Merge([y, -otherwise]).output
    assert (ow.Session(graph).run(merged, {x: np.ones(x.shape), flag: False}) == -1).all()
