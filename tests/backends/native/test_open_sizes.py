import os

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.kernels import winograd
from opweave.backends.native.passes import parts
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import assert_close, kernel_labels, noise, serve, watching
from support.random_networks import OpenNetwork

raw = ops.raw
COUNT = int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "9"))
WEIGHTS = noise(24, 40, scale=0.2)


def check_once(build, shapes, requests, **options):
    """One program serves all the requests."""
    seen = serve(build, shapes, requests, **options)
    assert not seen.reasons
    assert seen.completed == [True] * len(requests)
    assert len(seen.programs) == 1


def sequences(*sizes, width=24):
    return [[noise(batch, length, width)] for batch, length in sizes]


VARIED = (1, 1), (2, 2), (3, 7), (1, 16), (2, 17), (5, 1), (1, 70)


@pytest.mark.parametrize("seed", range(COUNT))
def test_one_program_serves_a_random_network_for_all_images(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << seed % 3))
    network = OpenNetwork(seed)
    shapes, requests = [[None, None, None, network.channels]], [[x] for x in network.images(5)]
    check_once(network.build, shapes, requests, tolerance=2e-4)


def test_sizes_that_are_equal_only_in_the_example_stay_apart(lanes):
    def build(queries, keys):
        scores = ops.matmul(queries, keys, transpose_b=True)
        return [ops.softmax(scores) @ keys, ops.argmax(scores, 2), ops.reduce_mean(scores, 1)]

    sizes = (1, 1, 1), (2, 3, 40), (3, 17, 2), (1, 2, 5000)
    requests = [[noise(b, m, 8), noise(b, n, 8, seed=1)] for b, m, n in sizes]
    check_once(build, [[None, None, 8]] * 2, requests)


def test_a_size_that_is_broadcast_gets_one_more_program():
    sizes = (4, 4), (4, 1), (7, 7), (9, 1), (1, 1), (3, 2)
    requests = [[noise(m, 5), noise(n, 5)] for m, n in sizes]
    seen = serve(lambda x, y: ops.tanh(x + y), [[None, 5]] * 2, requests)
    assert seen.completed == [True] * 5 + [False]
    assert len(seen.programs) == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: x + y,
        lambda x, y: raw.AddN([x, y]),
        lambda x, y: ops.stack([x, y]) * 2.0,
        lambda x, y: ops.concat([x, y], 1) * 2.0,
        lambda x, y: x @ y,
        lambda x, y: ops.einsum("ij,jk->ik", x, y),
        lambda x, y: raw.BiasAdd(x, y[0]),
        lambda x, y: raw.Select(x[:, 0] > 0, y, -y),
        lambda x, y: ops.reshape(x, ops.shape(y)) * 2.0,
        lambda x, y: ops.reshape(x, [-1, 4]) * 2.0,
        lambda x, y: ops.broadcast_to(x, ops.shape(y)) * 2.0,
        lambda x, y: ops.split(x, 2)[1] * 2.0,
        lambda x, y: raw.Unpack(x, num=4)[1] * 2.0,
        lambda x, y: raw.Slice(x, [1, 1], ops.shape(y) - 1) * 2.0,
        lambda x, y: x[2] * 2.0,
        lambda x, y: ops.pad(x, [[2, 2], [0, 1]], "REFLECT"),
        lambda x, y: ops.conv2d(x[None, ..., None], noise(3, 3, 1, 2), 2, "VALID"),
    ],
)
def test_sizes_that_do_not_fit_give_numpys_error(build):
    sizes = (4, 4, 4, 4), (1, 4, 4, 4), (4, 4, 4, 1), (3, 5, 4, 4), (0, 4, 4, 4), (6, 2, 2, 6)
    seen = serve(build, [[None, None]] * 2, [[noise(a, b), noise(c, d)] for a, b, c, d in sizes])
    assert seen.completed[0]


def test_an_empty_first_request_does_not_keep_the_others_on_numpy():
    def build(x):
        return ops.tanh(x[:, 1:] @ WEIGHTS)

    for first in (0, 3), (2, 1):
        seen = serve(build, [[None, None, 24]], sequences(first, (2, 5), (3, 0), (1, 9)))
        assert seen.completed == [False, True, False, True]
        assert len(seen.programs) == 1


def test_a_result_that_is_too_large_is_refused_before_native_code_runs():
    def build(x):
        return ops.reduce_sum(ops.exp(x[:, None] * x), 1)

    seen = serve(build, [[None]], [[noise(5)], [noise(70_000)], [noise(9)]])
    assert seen.completed == [True, False, True]


def test_positions_and_masks_are_made_from_sizes():
    def build(x):
        length, table = ops.shape(x)[1], ops.constant(noise(70, 24))
        angles = ops.range(ops.cast(length, "float32"))[:, None] * noise(24)
        causal = ops.range(length)[:, None] >= ops.range(length)
        y = x + table[:length] + ops.sin(angles) + ops.gather(table, ops.range(length))
        return [ops.cast(causal, "float32") @ y, ops.one_hot(length - 1, length), ops.shape(y) * 2]

    check_once(build, [[None, None, 24]], sequences(*VARIED))


def test_a_loop_runs_for_a_length_and_fills_a_list_of_it():
    def build(x):
        batch, length = ops.shape(x)[0], ops.shape(x)[1]
        inputs = raw.TensorListFromTensor(ops.transpose(x, [1, 0, 2]), np.int32([-1, 24]))
        blank = raw.TensorListReserve(ops.stack([batch, 40]), length, element_dtype="float32")

        def step(i, state, outputs):
            row = raw.TensorListGetItem(inputs, i, np.int32([-1, 24]), element_dtype="float32")
            state = ops.tanh(row @ WEIGHTS + state @ noise(40, 40, scale=0.1))
            return i + 1, state, raw.TensorListSetItem(outputs, i, state)

        start = 0, ops.fill(ops.stack([batch, 40]), 0.0), blank
        _, _, outputs = ow.while_loop(lambda i, *_: i < length, step, start)
        return raw.TensorListStack(outputs, np.int32([-1, 40]), element_dtype="float32")

    check_once(build, [[None, None, 24]], sequences(*VARIED))


def test_a_fed_size_is_open_too():
    def build(x, count):
        return ops.reshape(ops.tile(x, ops.stack([count, 1])), ops.stack([-1, count * 4])) * 2.0

    requests = [[noise(rows, 4), np.int32(count)] for rows, count in ((2, 2), (3, 1), (1, 9))]
    check_once(build, [[None, 4], []], requests)


def test_what_follows_a_shape_that_depends_on_data_is_compiled_once():
    def build(x):
        chosen = ops.gather(x, raw.Where(x[:, 0] > 0)[:, 0])
        return ops.softmax(chosen @ WEIGHTS)

    seen = serve(build, [[None, 24]], [[noise(rows, 24)] for rows in (9, 30, 17, 50)])
    assert set(seen.reasons) == {"Where"}
    assert seen.completed == [True] * 8
    assert len(seen.programs) == 2


def test_a_traced_function_with_an_open_signature_compiles_once():
    function = ow.trace(
        lambda x: ops.tanh(x @ WEIGHTS),
        input_signature=[ow.TensorSpec([None, None, 24], "float32")],
    )
    with watching() as seen, ow.Context(backend="native") as context, context.as_default():
        for (x,) in sequences(*VARIED):
            assert_close(np.asarray(function(x)), np.tanh(x @ WEIGHTS), 2e-5)
    assert (len(seen.programs), len(seen.completed)) == (1, len(VARIED))


def test_a_large_open_batch_passes_through_the_layers_image_by_image(monkeypatch):
    monkeypatch.setattr(parts, "_CACHED_BYTES_PER_THREAD", 500)
    monkeypatch.setattr(winograd, "_MIN_CHUNK_PATCHES", 8)
    monkeypatch.setattr(winograd, "_CHUNK_ELEMENTS", 1)

    def build(x):
        y = ops.relu(ops.conv2d(x, noise(1, 1, 4, 32), 1, "SAME"))
        y = ops.conv2d(y, noise(3, 3, 32, 32), 1, "SAME")
        return ops.conv2d(y, noise(1, 1, 32, 4), 1, "SAME")

    seen = serve(build, [[None, 24, 22, 4]], [[noise(batch, 24, 22, 4)] for batch in (9, 1, 2)])
    assert "winograd product" in kernel_labels(seen)
    assert seen.programs[0].arena_size < 9 * 24 * 22 * 32 * 4 / 2


def test_a_channels_first_network_pays_for_no_transposes():
    def convolve(x, size, **attrs):
        weights = noise(size, size, x.shape[1], 8)
        return raw.Conv2D(x, weights, strides=[1, 1, 1, 1], data_format="NCHW", **attrs)

    def build(x):
        y = first = ops.relu(convolve(x, 3, padding="SAME") + noise(8, 1, 1))
        y = ops.pad(y, [[0, 0], [0, 0], [1, 1], [1, 1]])
        y = raw.MaxPool(y, ksize=[1, 1, 3, 3], strides=[1] * 4, padding="VALID", data_format="NCHW")
        y = ops.transpose(
            ops.conv2d(ops.transpose(y, [0, 2, 3, 1]), noise(1, 1, 8, 8), 1, "SAME"), [0, 3, 1, 2]
        )
        y = convolve(ops.concat([y + first, ops.relu(y)], 1), 1, padding="VALID")
        return ops.reduce_mean(y, [2, 3])

    seen = serve(build, [[None, 3, None, None]], [[noise(2, 3, 9, 7)], [noise(1, 3, 1, 20)]])
    # One pads the input, and one divides the sums.
    assert kernel_labels(seen).count("elementwise") <= 2


@pytest.mark.parametrize("channels", [1, 3, 20, None])
def test_a_bilinear_resize_is_one_pass_into_its_place(channels, lanes):
    def build(small, large):
        resized = raw.ResizeBilinear(small, ops.shape(large)[1:3], half_pixel_centers=True)
        return ops.concat([large, resized], 3)

    sizes = (3, 4, 7, 9), (1, 1, 2, 5), (9, 6, 2, 6)
    requests = [[noise(2, a, b, channels or a), noise(2, c, d, 2)] for a, b, c, d in sizes]
    check_once(build, [[None, None, None, channels], [None, None, None, 2]], requests)
