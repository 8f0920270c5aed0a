"""The groups of `ops`, against numpy and against TensorFlow's functions of the same names."""

import functools
import importlib
import inspect
import operator
import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph import ops as core
from support.graphs import refused
from support.group_cases import CASES, CUBE, IMAGES, SEED, SEQUENCES, SOUND, X
from support.traced_calls import assert_same, gradients, in_graph, map_arrays, run_in_graph

GROUPS = ("bitwise", "image", "linalg", "math", "nn", "random", "signal", "strings")
PATHS = [x for x in ops.__all__ if x not in (*GROUPS, *core.__all__)]
PATHS += [f"{group}.{name}" for group in GROUPS for name in getattr(ops, group).__all__]
PATHS = [x for x in PATHS if inspect.isfunction(operator.attrgetter(x)(ops))]
ELSEWHERE = {
    "math.truncatediv": "truncatediv",
    "math.truncatemod": "truncatemod",
    "nn.stateless_dropout": "nn.experimental.stateless_dropout",
}
TESTED_BELOW = """is_tensor get_static_value broadcast_static_shape random.categorical
    signal.inverse_stft_window_fn image.random_flip_left_right image.random_flip_up_down
    image.random_crop image.random_brightness image.random_contrast random.gamma
    random.poisson random.stateless_parameterized_truncated_normal"""


def find(library, path):
    return operator.attrgetter(path if library is ops else ELSEWHERE.get(path, path))(library)


def bound(library, case):
    return functools.partial(find(library, case.path), **case.kwargs)


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.path)


@each(CASES)
def test_a_graph_of_unknown_sizes_and_an_eager_call_give_numpys_answer(case):
    eager = bound(ops, case)(*case.args)
    assert_same(run_in_graph(bound(ops, case), case.args), eager)
    if case.expected is not None:
        assert_same(eager, case.expected)


@each(x for x in CASES if "name" in inspect.signature(find(ops, x.path)).parameters)
def test_name_names_a_node(case):
    graph, _, _ = in_graph(functools.partial(bound(ops, case), name="result"), case.args)
    assert "result" in graph


def test_every_function_has_a_case():
    tested = [*(x.path for x in CASES), *TESTED_BELOW.split(), *core.__all__]
    covered = {find(ops, path) for path in tested}
    assert [path for path in PATHS if find(ops, path) not in covered] == []


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_is_a_module(group):
    assert importlib.import_module(f"opweave.ops.{group}") is getattr(ops, group)


def test_the_groups_load_on_first_use(tmp_path):
    code = "import sys, opweave; assert not [x for x in sys.modules if 'opweave.ops.' in x]"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_conversion_keeps_a_tensor_and_never_casts_it():
    x, variable = ops.constant(X), ow.Variable(X)
    assert ops.convert_to_tensor(x, "float32", dtype_hint="int32") is x
    assert_same(ops.convert_to_tensor(variable), X)
    assert [ops.is_tensor(value) for value in (x, variable, X)] == [True, True, False]
    with refused("float64", "ops.cast"):
        ops.convert_to_tensor(x, "float64")


def test_static_values_and_shapes(graph):
    x = ops.placeholder("float32", [None, 3])
    assert ops.get_static_value(ops.shape(x)[1] * 2) == 6
    assert ops.get_static_value(ops.shape(x)) is None
    assert ops.broadcast_static_shape(x.shape, [2, 1, 1]) == [2, None, 3]


def test_known_sizes_stay_known(graph):
    images, sound = (
        ops.placeholder("float32", [None, None, None, 3]),
        ops.placeholder("float32", [None, None]),
    )
    assert ops.image.resize(images, [4, 5], "lanczos3").shape == [None, 4, 5, 3]
    assert ops.image.resize_with_crop_or_pad(images, 4, 5).shape == [None, 4, 5, 3]
    assert ops.tensordot(images, X, 1).shape == [None, None, None, 4]
    assert ops.signal.stft(sound, 12, 5).shape == [None, None, 9]
    assert ops.sort(ops.repeat(images, 2, -1)).shape == [None, None, None, 6]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_sorting_puts_nan_last_and_keeps_the_order_of_zeros(dtype):
    x = ops.constant([np.nan, 0.0, np.inf, -0.0, -np.nan, -2, 0.0, -1], dtype)
    assert ops.argsort(x).numpy().tolist() == [5, 7, 1, 3, 6, 2, 0, 4]
    assert ops.searchsorted(ops.sort(x), x).numpy().tolist() == [6, 2, 5, 2, 6, 0, 2, 1]


def test_channels_first_is_channels_last_transposed():
    first, filters = SEQUENCES.mT, CUBE
    convolved = ops.nn.convolution(SEQUENCES, filters, 2, "SAME")
    assert_same(ops.nn.convolution(first, filters, [1, 1, 2], "SAME", "NCW"), convolved.numpy().mT)
    assert_same(
        ops.nn.max_pool(first, 2, 2, "SAME", "NCW"),
        ops.nn.max_pool(SEQUENCES, 2, 2, "SAME").numpy().mT,
    )
    back = ops.nn.conv_transpose(convolved.numpy().mT, filters, [2, 3, 7], 2, data_format="NCW")
    assert_same(back, ops.nn.conv_transpose(convolved, filters, [2, 7, 3], 2).numpy().mT)


def test_the_inverse_window_undoes_a_short_time_transform():
    window = ops.signal.inverse_stft_window_fn(3)
    restored = ops.signal.inverse_stft(ops.signal.stft(SOUND, 10, 3), 10, 3, window_fn=window)
    assert_same(restored[:, 10:30], SOUND[:, 10:30])


def test_distributions_have_the_right_means():
    gamma, poisson = (
        ops.random.gamma([4000], 3, [1, 6], seed=1),
        ops.random.poisson([4000], [2, 50], seed=1),
    )
    half = ops.random.stateless_parameterized_truncated_normal([4000], SEED, 1.0, 2.0, 1.0, np.inf)
    for samples, mean in [(gamma, [3, 0.5]), (poisson, [2, 50]), (half, 1 + np.sqrt(8 / np.pi))]:
        np.testing.assert_allclose(samples.numpy().mean(axis=0), mean, rtol=0.04)


def test_random_functions_choose_among_the_right_results():
    batch = np.broadcast_to(IMAGES[0], (64, 5, 6, 3))
    for flip, axis in ((ops.image.random_flip_left_right, 1), (ops.image.random_flip_up_down, 0)):
        seen = {x.tobytes() for x in flip(batch, seed=1).numpy()}
        assert seen == {IMAGES[0].tobytes(), np.flip(IMAGES[0], axis).tobytes()}
    crops = {tuple(ops.image.random_crop([0, 1, 2], [2], seed=1).numpy()) for _ in range(20)}
    assert crops == {(0, 1), (1, 2)}
    change = (ops.image.random_brightness(IMAGES, 0.2, seed=1) - IMAGES).numpy()
    assert 0 < abs(change.mean()) <= 0.2 and change.std() < 1e-6
    assert (
        2
        <= ops.image.random_contrast(IMAGES[0, ..., :1], 2, 3, seed=1).numpy().std()
        / IMAGES[0, ..., 0].std()
        <= 3
    )
    draws = ops.random.categorical(np.log([[0.2, 0.8]]), 4000, seed=1).numpy()
    assert draws.mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.sort(ops.placeholder("float32")), "needs to know the rank"),
        (lambda: ops.sort(X, direction="up"), "direction should be one of"),
        (lambda: ops.sort([1j]), "only real numbers"),
        (lambda: ops.repeat(X, [1, -1, 1], 0), "negative count"),
        (lambda: ops.repeat(X, 1.5), "integers"),
        (lambda: ops.tensordot(X, X, 1), "axis 1 of a and 0 of b"),
        (lambda: ops.norm(X, "max"), "order of a vector norm"),
        (lambda: ops.nn.convolution(SEQUENCES, CUBE, 2, dilations=2), "both the strides"),
        (lambda: ops.nn.max_pool(IMAGES, [2, 2, 2], 1, "SAME"), "1 or 2 spatial sizes"),
        (lambda: ops.nn.max_pool(IMAGES, 2, 1, "SAME", "NWC"), "data_format"),
        (lambda: ops.image.resize(X, [2, 2]), "an image or a batch"),
        (lambda: ops.image.resize(IMAGES, [2, 2], "cubic"), "method should be one of"),
        (lambda: ops.image.pad_to_bounding_box(IMAGES, 1, 0, 5, 6), "does not fit"),
        (lambda: ops.image.crop_to_bounding_box(IMAGES, 0, 0, -1, 2), "cannot crop"),
        (lambda: ops.signal.frame(SOUND, 4, 0), "frame_step"),
        (lambda: ops.signal.linear_to_mel_weight_matrix(sample_rate=100), "half the sample rate"),
        (lambda: ops.random.stateless_uniform([2], SEED, dtype="int32"), "both minval and maxval"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with ow.Graph().as_default(), pytest.raises(ow.Error, match=message):
        build()


@pytest.mark.tensorflow
@each(CASES)
def test_values_and_gradients_are_tensorflows(tf, case):
    from support import oracle

    ours, theirs = bound(ops, case), bound(tf, case)
    expected = theirs(*map_arrays(tf.constant, case.args))
    assert_same(ours(*case.args), expected)
    assert_same(oracle.run(*in_graph(ours, case.args)), expected)
    if case.differentiable:
        found = gradients(ops, ow.GradientTape, ours, case.args)
        assert_same(found, gradients(tf, tf.GradientTape, theirs, case.args), 5e-4)


@pytest.mark.tensorflow
@pytest.mark.parametrize("path", sorted(set(PATHS) - {"meshgrid"}))
def test_parameters_have_tensorflows_names_order_and_defaults(tf, path):
    if find(ops, path) in vars(core).values():
        assert callable(find(tf, path))  # The tests of the core compare its parameters.
        return
    theirs = inspect.signature(find(tf, path)).parameters
    for position, ours in enumerate(inspect.signature(find(ops, path)).parameters.values()):
        if ours.kind is not ours.KEYWORD_ONLY:
            assert list(theirs)[position] == ours.name
        if ours.name not in ("name", "window_fn", "forward_window_fn"):
            default = theirs[ours.name].default
            assert ours.default in ((None, False) if default is None else (default,))
