"""Pooling over volumes, and with a window that is an input."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, noise, serve


def with_gradient(pool, x):
    y = pool(x)
    return [y, *ow.gradients(y * y + y, x)]


@pytest.mark.parametrize(
    ("window", "strides", "padding", "layout"),
    [([2, 2, 2], [2, 2, 2], "VALID", "NDHWC"), ([3, 2, 3], [2, 1, 2], "SAME", "NCDHW")],
)
def test_volumes_are_pooled_with_ties_going_to_the_first(window, strides, padding, layout):
    def build(x):
        pools = ops.nn.max_pool3d, ops.nn.avg_pool3d
        pairs = [
            with_gradient(lambda x, f=f: f(x, window, strides, padding, layout), x) for f in pools
        ]
        return [*pairs[0], *pairs[1]]

    check(build, np.round(noise(2, 5, 6, 7, 5)))


def test_volumes_of_every_size_and_with_any_values():
    def build(x):
        return with_gradient(lambda x: ops.nn.max_pool3d(x, 2, 2, "SAME"), x)

    volumes = [noise(2, 4, 5, 6, 3), noise(3, 7, 4, 3, 3), noise(2, 4, 4, 4, 3)]
    volumes[1][0, 0] = -np.inf
    volumes[2][0, 1, 0, 0] = np.nan
    seen = serve(build, [(None, None, None, None, 3)], [[x] for x in volumes])
    assert (seen.completed, seen.reasons) == ([True, True, False], {})


def test_a_window_that_is_an_input():
    def build(x):
        return with_gradient(
            lambda x: ops.raw.MaxPoolV2(x, [1, 3, 2, 1], [1, 2, 2, 1], padding="SAME"), x
        )

    seen = serve(build, [(None, None, 6, 3)], [[noise(2, 7, 6, 3)], [noise(3, 4, 6, 3)]])
    assert (seen.completed, seen.reasons, len(seen.programs)) == ([True, True], {}, 1)
