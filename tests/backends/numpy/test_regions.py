"""Regions give what the plain kernels give, and keep their buffers to themselves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.numpy import backend, lowering
from opweave.backends.numpy import call_list as tape
from opweave.graph.body import Body
from opweave.ops import raw
from opweave.session.plan.backend import Planning, Region
from support.draw import Draw
from support.window_cases import draw_window

HOT = 4


@pytest.fixture
def replays(monkeypatch):
    """What each run of a region returned. Every region is judged to be worth making."""
    results, run = [], backend._Runner.run

    def observed(self, *values):
        results.append(run(self, *values))
        return results[-1]

    monkeypatch.setattr(backend._Runner, "run", observed)
    monkeypatch.setattr(backend, "_saving", lambda op: 1 << 30)
    return results


def _weights(draw, shape, like):
    return draw.array(shape, like.dtype, -1, 1)


def _unary(draw, x, pool):
    names = ["Relu", "Relu6", "Sigmoid", "Tanh", "Neg", "LeakyRelu", "Elu", "Erf", "Softmax", "Abs"]
    return getattr(raw, draw.choice(names))(x)


def _binary(draw, x, pool):
    fitting = [y for y in pool if y.shape == x.shape]
    y = draw.choice(
        [
            *[draw.choice(fitting)] * 2,
            _weights(draw, draw.broadcastable(list(x.shape)), x),
            ops.reduce_mean(x, draw.axis(4), keepdims=True),
        ]
    )
    name = draw.choice(["AddV2", "Sub", "Mul", "Maximum", "Minimum", "SquaredDifference"])
    return getattr(raw, name)(*draw.choice([(x, y), (y, x)]))


def _per_channel(draw, x, pool):
    data_format = draw.choice(["NHWC", "NCHW"])
    vectors = abs(_weights(draw, [4, x.shape[data_format.index("C")]], x)) + 0.5
    if x.dtype == "float64" or draw.chance():
        return raw.BiasAdd(x, vectors[0], data_format=data_format)
    return raw.FusedBatchNormV3(x, *vectors, data_format=data_format, is_training=False)[0]


def _layout(draw, x, pool):
    axis, order = draw.integer(0, 3), draw.random.permutation(4)
    return draw.choice(
        [
            raw.Transpose(x, order),
            raw.Reshape(x, np.int32(x.shape)[order]),
            raw.Reshape(raw.Transpose(x, order), np.int32(x.shape)),
            x[:, ::-1],
            x[..., ::2],
            draw.choice(raw.Split(axis, x, num_split=2 - x.shape[axis] % 2)),
            raw.ExpandDims(raw.Unpack(x, num=x.shape[axis], axis=axis)[-1], axis),
            raw.ConcatV2([x, -x], axis),
            raw.Pad(x, draw.array([4, 2], "int32", 0, 1)),
        ]
    )


def _product(draw, x, pool):
    if draw.chance():
        return raw.BatchMatMulV2(x, x, **{draw.choice(["adj_x", "adj_y"]): True})
    weights = _weights(draw, [3, x.shape[-1]], x)
    rows = raw.MatMul(raw.Reshape(x, [-1, x.shape[-1]]), weights, transpose_b=True)
    return raw.Reshape(rows, [*x.shape[:-1], 3])


def _convolution(draw, x, pool):
    window = draw_window(draw, explicit=True, dilated=True)
    attrs = window.attrs
    if any(size < wanted for size, wanted in zip(x.shape[1:3], window.sizes, strict=True)):
        attrs = {**attrs, "padding": "SAME", "explicit_paddings": []}
    if draw.chance(0.2):
        attrs = {"strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW"}
    channels = x.shape[1 if "data_format" in attrs else 3]
    name, outputs = draw.choice([("Conv2D", 4), *(("DepthwiseConv2dNative", n) for n in (1, 1, 2))])
    filters = _weights(draw, [*window.taps, channels, outputs], x)
    return getattr(raw, name)(
        x, filters * ops.reduce_max(x) if draw.chance(0.2) else filters, **attrs
    )


def _random_graph(draw):
    shape, dtype = [draw.integer(1, 2), 6, 6, 4], draw.choice(["float32", "float32", "float64"])
    builders = [_unary, _unary, _binary, _binary, _per_channel, _layout, _product, _convolution]
    with ow.Graph().as_default() as graph:
        pool = [ops.placeholder(dtype, shape, name=name) for name in "ab"]
        for _ in range(16):
            x = draw.choice(pool[-2:] if draw.chance(0.7) else pool)
            y = draw.choice(builders)(draw, x, pool)
            pool += [y] if y.shape.size < 2000 else []
    fetches = [*pool[-3:], draw.choice(pool)]
    return graph, fetches, lambda: {f"{name}:0": draw.array(shape, dtype, -1, 1) for name in "ab"}


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_give_the_kernels_answers(seed, replays, monkeypatch):
    draw = Draw("regions", seed)
    for module, name in (
        (tape, "_BLOCK_BYTES"),
        (lowering, "_PATCH_BYTES"),
        (tape, "_SMALL_TILE"),
    ):
        monkeypatch.setattr(module, name, draw.choice([30, 200, 1 << 20]))
    monkeypatch.setattr(lowering, "_LONG_ROW", draw.choice([1, 16]))
    graph, fetches, make_feeds = _random_graph(draw)
    plain, fast = (
        ow.Session(graph, backend="numpy", optimize=False),
        ow.Session(graph, backend="numpy"),
    )
    feeds = [make_feeds() for _ in range(HOT + 1)]
    copies = [{name: value.copy() for name, value in x.items()} for x in feeds]
    # Comparing only after the last run shows that no run disturbed an earlier one's results.
    results = [fast.run(fetches, x) for x in feeds]
    for result, x in zip(results[-2:], copies[-2:], strict=True):
        for actual, expected in zip(result, plain.run(fetches, x), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * max(abs(expected).max(), 1))
    np.testing.assert_equal(feeds, copies)
    assert replays and all(result is not None for result in replays)


def _hot_session(build, *placeholders):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(x.dtype, x.shape) for x in placeholders]
        output = build(*inputs)
    run = ow.Session(graph, backend="numpy").make_callable(output, inputs)
    for _ in range(HOT):
        run(*placeholders)
    return run


def test_special_values_come_out_as_from_the_kernels(replays):
    x = Draw("special", 0).array([5, 40], special=True)

    def build(x):
        return [getattr(raw, name)(-x) for name in ("Relu", "Relu6", "Sigmoid", "Softmax")]

    for actual, expected in zip(_hot_session(build, x)(x), build(ops.constant(x)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert replays[-1] is not None


def test_overlapping_runs_do_not_share_buffers(replays):
    weights = Draw("threads", 0).array([200, 200], low=-0.1, high=0.1)
    inputs = [np.full([200, 200], number, np.float32) for number in range(24)]
    run = _hot_session(lambda x: ops.tanh(x @ weights + 1.0) @ weights, inputs[0])
    expected = [run(x) for x in inputs]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose(list(threads.map(run, inputs)), expected, atol=1e-5)
    assert all(result is not None for result in replays)


def test_a_failure_inside_a_region_names_its_node_and_leaves_the_region_usable(replays):
    ones = np.ones(3, np.int32)
    run = _hot_session(lambda x: raw.FloorDiv(6, x * 2, name="share") + 1, ones)
    with pytest.raises(ow.InvalidArgumentError, match=r"FloorDiv 'share'.*division by zero"):
        run(ones - 1)
    assert run(ones).tolist() == [4, 4, 4]
    assert [result is None for result in replays[-2:]] == [True, False]


def test_a_long_chain_reuses_its_buffers():
    with ow.Graph().as_default():
        x = first = ops.placeholder("float32", [64, 64])
        for _ in range(20):
            x = ops.tanh(x @ np.eye(64, dtype=np.float32))
    (region,) = [step for step in _schedule(first, x) if isinstance(step, Region)]
    region.run(np.ones([64, 64], np.float32))
    assert region.details() == ["40 numpy calls on 32 KiB"]


def test_one_large_operation_is_left_to_its_kernel():
    with ow.Graph().as_default():
        x = ops.placeholder("float32", [512, 512])
        assert not any(isinstance(step, Region) for step in _schedule(x, ops.tanh(x)))


def _schedule(x, y):
    return backend.schedule(Body(x.graph, (x,), (y,)), Planning(threads=0)).steps
