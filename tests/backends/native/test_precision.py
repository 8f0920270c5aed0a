"""Products and convolutions under `precision`, with each set of instructions that the host has."""

import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.halves import bits_of
from opweave.backends.native.kernels.dots import bfloat16_dot
from opweave.backends.native.target import FEATURES_VARIABLE, LANES_VARIABLE, host_target

BOUNDS = {"bfloat16": 0.005, "int8": 0.02}
HIDDEN = {
    "host": "",
    "no_dot_products": "avx512bf16,avx512vnni,avxvnni,bf16,dotprod,i8mm",
    "avx_vnni": "avx512",
    "avx2": "avx512,avxvnni",
    "sse": "avx,fma,f16c",
}


@pytest.fixture(params=HIDDEN)
def instructions(request, monkeypatch):
    if request.param not in ("host", "no_dot_products") and not host_target().has("avx2"):
        pytest.skip("it is for x86")
    monkeypatch.setenv(FEATURES_VARIABLE, HIDDEN[request.param])


@pytest.fixture(params=BOUNDS)
def precision(request):
    return request.param


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def dense(weights, rows=None):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [rows, len(weights)], name="x")
        ops.add(ops.matmul(x, weights, name="layer/product"), 1.0, name="y")
    return graph


def test_a_product_is_close_for_every_batch(instructions, precision):
    weights = normal(72, 37)
    with ow.Session(dense(weights), backend="native", precision=precision) as session:
        for rows in (20, 1, 3, 4):
            x = normal(rows, 72)
            assert 1e-4 < error(session.run("y:0", {"x:0": x}), x @ weights + 1) < BOUNDS[precision]
        assert f"matmul in {precision}" in session.explain("y:0", {"x:0": x})


@pytest.mark.parametrize("lanes", [4, 16])
def test_deep_and_narrow_products_at_other_widths(precision, lanes, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(lanes))
    weights, x = normal(8192, 2), np.abs(normal(5, 8192))
    with ow.Session(dense(weights, 5), backend="native", precision=precision) as session:
        assert error(session.run("y:0", {"x:0": x}), x @ weights + 1) < 2 * BOUNDS[precision]


def test_convolutions_are_close(precision):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 9, None, 8])
        y = ops.relu(ops.conv2d(x, normal(3, 3, 8, 24), 1, "SAME"))
        results = [ops.conv2d(y, normal(1, 1, 24, 6), 2, "VALID")]
        results.append(ops.conv2d(y, normal(2, 3, 12, 10), 1, "SAME", dilations=2))  # Two groups.
    feeds = {x: normal(2, 9, 7, 8)}
    expected = ow.Session(graph, backend="numpy").run(results, feeds)
    with ow.Session(graph, backend="native", precision=precision) as session:
        for actual, wanted in zip(session.run(results, feeds), expected, strict=True):
            assert 1e-4 < error(actual, wanted) < BOUNDS[precision]
        assert f"convolution in {precision}" in session.explain(results, feeds)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_stay_what_they_are(precision, special):
    weights, x = normal(72, 37), normal(20, 72)
    x[5, 70] = special
    with ow.Session(dense(weights), backend="native", precision=precision) as session:
        actual, expected = session.run("y:0", {"x:0": x}), x @ weights + 1
    np.testing.assert_array_equal(actual[5], expected[5])
    assert error(np.delete(actual, 5, 0), np.delete(expected, 5, 0)) < BOUNDS[precision]


def test_weights_that_are_not_finite_spoil_only_their_columns(precision):
    weights = normal(72, 37)
    weights[3, 1], weights[4, 2], weights[:, 3] = np.nan, np.inf, 0
    with ow.Session(dense(weights), backend="native", precision=precision) as session:
        for rows in (20, 1):
            result = session.run("y:0", {"x:0": normal(rows, 72)})
            assert not np.isfinite(result[:, 1:3]).any()
            assert np.isfinite(np.delete(result, [1, 2], 1)).all() and (result[:, 3] == 1).all()


def test_a_row_does_not_depend_on_the_others(precision):
    x = normal(20, 72)
    other = x * 1e6
    other[0], other[1], other[2] = x[0], 0, np.nan
    with ow.Session(dense(normal(72, 37)), backend="native", precision=precision) as session:
        first, second = (session.run("y:0", {"x:0": each}) for each in (x, other))
    np.testing.assert_array_equal(first[0], second[0])
    assert (second[1] == 1).all()


@pytest.mark.parametrize("name", ["layer", "product", "layer/product"])
def test_a_layer_is_kept_in_float32_by_name(name):
    weights, x = normal(72, 37), normal(20, 72)
    precision = ow.Precision("int8", keep_float32=[name])
    with ow.Session(dense(weights), backend="native", precision=precision) as session:
        assert error(session.run("y:0", {"x:0": x}), x @ weights + 1) < 1e-6


def test_wrong_names_are_refused(tmp_path):
    graph = dense(normal(8, 8))
    with pytest.raises(ow.InvalidArgumentError, match="bfloat16"):
        ow.Context(precision="bfloat")
    with pytest.raises(ow.InvalidArgumentError, match="keep_float32"):
        ow.Precision("int8", [3])
    misspelt = ow.Precision("int8", ["layer/prodcut"])
    with pytest.raises(ow.NotFoundError, match="'product'"):
        ow.Session(graph, precision=misspelt)
    ow.save(graph, tmp_path / "graph.pb")
    with pytest.raises(ow.NotFoundError, match="prodcut"):
        ow.load(tmp_path / "graph.pb", precision=misspelt)


def test_training_keeps_float32_variables(precision):
    x, target = normal(32, 16), normal(32, 24)

    def train(**options):
        with ow.Context(backend="native", **options) as context, context.as_default():
            weights = ow.Variable(normal(16, 24))

            @ow.trace
            def step(x):
                with ow.GradientTape() as tape:
                    loss = ops.reduce_mean((x @ weights - target) ** 2)
                weights.assign_sub(tape.gradient(loss, weights))

            for _ in range(10):
                step(x)
            return weights.numpy()

    narrow = train(precision=precision)
    assert narrow.dtype == np.float32
    assert error(narrow, train()) < BOUNDS["bfloat16"]


def test_outlying_channels_do_not_take_the_whole_range():
    weights, x = normal(128, 32), normal(20, 128)
    x[:, 5] *= 30
    weights[70] *= 30
    expected = x @ weights + 1

    def rounded(array, axis):
        step = np.abs(array).max(axis, keepdims=True) / 127
        return np.rint(array / step) * step

    unmixed = error(rounded(x, 1) @ rounded(weights, 0) + 1, expected)
    with ow.Session(dense(weights), backend="native", precision="int8") as session:
        assert error(session.run("y:0", {"x:0": x}), expected) < unmixed / 2


def test_winograd_in_bfloat16_keeps_an_outlier_to_itself():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [1, 14, 14, 128])
        y = ops.conv2d(x, normal(3, 3, 128, 128), 1, "SAME")
    image = normal(1, 14, 14, 128)
    image[0, 5, 5, 3] = 1e4
    expected = ow.Session(graph, backend="numpy").run(y, {x: image})
    with ow.Session(graph, backend="native", precision="bfloat16") as session:
        errors = np.linalg.norm(session.run(y, {x: image}) - expected, axis=-1)
        assert "winograd product" in session.explain(y, {x: image})
    assert (errors / np.linalg.norm(expected, axis=-1)).max() < 0.01


def test_attention_is_close_and_keeps_its_nans():
    with ow.Graph().as_default() as graph:
        q = ops.placeholder("float32", [2, None, 20])
        k, v = (ops.placeholder("float32", [2, None, 20]) for _ in "kv")
        y = ops.softmax(ops.matmul(q, k, transpose_b=True) * 0.2) @ v
    with ow.Session(graph, backend="native", precision="bfloat16") as session:
        for keys in (101, 1, 96):
            feeds = {q: normal(2, 50, 20), k: normal(2, keys, 20), v: normal(2, keys, 20, seed=1)}
            feeds[q][1, 7, 0], feeds[v][0, -1, 3] = np.nan, np.inf
            actual, expected = session.run(y, feeds), ow.Session(graph).run(y, feeds)
            is_finite = np.isfinite(expected)
            np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
            assert error(actual[is_finite], expected[is_finite]) < 0.01
        has_instruction = bfloat16_dot(host_target()).left == "bfloat16"
        assert ("attention in bfloat16" in session.explain(y, feeds)) == has_instruction


def test_a_loop_keeps_narrow_weights_and_can_be_kept_by_name(precision):
    weights, x = normal(32, 32) / 6, normal(1, 32)
    with ow.Graph().as_default() as graph:
        start = ops.placeholder("float32", [1, 32])
        body = lambda i, h: (i + 1, ops.tanh(h @ weights))  # noqa: E731
        y = ow.while_loop(lambda i, _: i < 3, body, (0, start), name="decoder")[1]
    expected = ow.Session(graph, backend="numpy").run(y, {start: x})
    for kept, low, high in ([], 1e-4, 0.03), (["decoder"], 0, 1e-5):
        with ow.Session(
            graph, backend="native", precision=ow.Precision(precision, kept)
        ) as session:
            assert low <= error(session.run(y, {start: x}), expected) < high


@pytest.mark.parametrize("transposes", [(False, False), (True, True)])
def test_products_of_changing_operands_are_rounded_as_they_run(transposes):
    left, right = normal(50, 1060), normal(1060, 70)
    left[49, 1059] = np.inf
    given = [
        x.T.copy() if turned else x for x, turned in zip((left, right), transposes, strict=True)
    ]
    with ow.Graph().as_default() as graph:
        a, b = (ops.placeholder("float32", x.shape) for x in given)
        y = ops.matmul(a, b, transpose_a=transposes[0], transpose_b=transposes[1])
    feeds = dict(zip((a, b), given, strict=True))
    with ow.Session(graph, backend="native", precision="bfloat16") as session:
        actual, expected = session.run(y, feeds), ow.Session(graph).run(y, feeds)
    np.testing.assert_array_equal(actual[49], expected[49])
    is_rounded = bfloat16_dot(host_target()).left == "bfloat16"
    assert 1e-4 * is_rounded <= error(actual[:49], expected[:49]) < BOUNDS["bfloat16"]


WITHOUT_ML_DTYPES = """
import sys, numpy as np, opweave as ow
with ow.Graph().as_default() as graph:
    x = ow.ops.placeholder("float32", [2, 8, 8, 8])
    y = ow.ops.conv2d(x, np.ones((3, 3, 8, 8), np.float32), 2, "SAME")
ow.Session(graph, backend="native", precision="bfloat16").run(y, {x: np.ones((2, 8, 8, 8))})
print("ml_dtypes" in sys.modules)
"""


def test_compiling_does_not_import_ml_dtypes():
    # That import would stop every other thread for half a second.
    command = [sys.executable, "-P", "-c", WITHOUT_ML_DTYPES]
    assert subprocess.check_output(command, text=True).strip() == "False"


def test_constants_are_rounded_as_numpy_rounds_them():
    numbers = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(np.float32)
    numbers[:4] = 1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.finfo(np.float32).max
    dtype = ow.as_dtype("bfloat16").numpy
    with np.errstate(all="ignore"):
        rounded = bits_of(numbers, "bfloat16").view(dtype), numbers.astype(dtype)
        np.testing.assert_array_equal(*(x.astype(np.float32) for x in rounded))
