"""Short rows, axes that are not contiguous, and images of one channel."""

from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.kernels.across_rows import AcrossRows
from support.native_checks import check, kernel_labels, noise, serve


@pytest.fixture
def across():
    with mock.patch.object(AcrossRows, "emit", autospec=True, side_effect=AcrossRows.emit) as emit:
        yield emit


def test_short_rows_and_leading_axes_take_a_lane_for_each_row(lanes, across):
    def build(x, y):
        short = [ops.softmax(x), ops.argmax(x, 1), ops.tanh(x * x[0]), ops.reduce_all(x > -1, 1)]
        return [*short, ops.log_softmax(y, axis=1), ops.softmax(y, axis=0), ops.argmin(y, 1)]

    x, y = np.round(noise(1101, 2, scale=2)), noise(3, 70, 21)
    x[1], x[2, 0], x[3], x[-1, 1] = np.nan, np.inf, -np.inf, np.nan
    y[1, 4, 20], y[2, :, 0] = np.nan, -np.inf
    check(build, x, y, tolerance=1e-6)
    assert across.call_count >= 3


def test_any_number_of_rows_takes_one_program(across):
    def build(x, y):
        return [ops.softmax(x), ops.softmax(y, axis=1)]

    sizes = [(900, 40), (3, 2), (17, 3000), (16, 15)]
    requests = [[noise(2, n, 3), noise(2, m, n)] for n, m in sizes]
    seen = serve(build, [(2, None, 3), (2, None, None)], requests)
    assert (seen.completed, len(seen.programs)) == ([True] * 4, 1)
    assert across.call_count >= 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "bool"])
def test_slices_with_short_steps(dtype):
    def build(x):
        parts = [x[:, ::step][:, :37] for step in (-1, 2, -3, 8)]
        return [ops.stack(parts[:3], -1), ops.concat(parts, 0)]

    check(build, np.maximum(noise(2, 290, scale=20), 0).astype(dtype), tolerance=0)


def test_gradients_of_columns_and_of_slices_with_steps(lanes):
    def build(x):
        parts = x[..., 1], x[:, 1::2, :2], x[::2, ::-3], x[1, 2:-1, ::2]
        return [ow.gradients(part * part, x)[0] for part in parts]

    check(build, noise(3, 41, 3), tolerance=0)


def test_cross_products():
    x = noise(50, 3)
    check(lambda x: [ops.linalg.cross(x, x[::-1]), ops.linalg.cross(x[0], x[1])], x)


def test_a_convolution_of_one_channel_is_elementwise():
    def build(x, weights):
        y = ops.conv2d(x, weights, 1, "SAME", dilations=2)
        strided = ops.depthwise_conv2d(x, noise(3, 2, 1, 1), [1, 2, 2, 1], "VALID")
        return [y, strided, *ow.gradients(y * y, x)]

    x = noise(2, 19, 45, 1)
    x[1, 0, 0] = np.inf
    assert set(kernel_labels(check(build, x, noise(5, 5, 1, 1)))) == {"elementwise", "border"}
    requests = [[x, noise(5, 5, 1, 1)] for x in (x, noise(3, 4, 5, 1))]
    assert all(serve(build, [(None, None, None, 1), (5, 5, 1, 1)], requests).completed)
