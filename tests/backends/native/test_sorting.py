"""Top-k, sorts and searches give numpy's answers bit for bit."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.native_checks import check, noise, run_both, serve

raw = ops.raw


def assert_identical(build, *arrays):
    actual, expected, seen = run_both(build, *arrays)
    assert (seen.completed, seen.reasons) == ([True], {})
    assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]


def awkward_rows(length):
    """Many ties, both zeros, infinities, NaNs, and rows that rise or fall throughout."""
    x = np.round(noise(8, length, scale=9))
    x[0], x[1, :3], x[2, 1:], x[3, ::3], x[4] = -0.0, np.inf, -np.inf, np.nan, np.nan
    x[0, 1], x[5], x[6] = 0.0, np.arange(length), -np.arange(length)
    return x


def test_top_k_keeps_the_order_of_ties_and_puts_nan_last(lanes):
    def build(x):
        tops = [ops.top_k(x, k) for k in (1, 2, 7, 16, 50, 1100, 1237)]
        tops += [ops.top_k(ops.cast(x, "float64"), k, index_type="int64") for k in (9, 1237)]
        return [result for top in tops for result in top]

    assert_identical(build, awkward_rows(1237))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_top_k_orders_the_whole_range_of_integers(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (3, 21), dtype)
    x[0], x[1, :2] = limits.min, limits.max
    assert_identical(lambda x: list(ops.top_k(x, 20)), x)


def test_one_program_sorts_and_searches_every_length():
    def build(x):
        ordered = ops.sort(x)
        return [ordered, ops.argsort(x, 0), ops.searchsorted(ordered, x), ops.top_k(x, 3)[1]]

    shapes = [(3, 40), (2, 3), (5, 64), (2, 1500), (9, 17)]
    seen = serve(build, [(None, None)], [[np.round(noise(*x, scale=9))] for x in shapes])
    assert (seen.completed, seen.reasons, len(seen.programs)) == ([True] * 5, {}, 1)


def test_searches_match_even_in_rows_that_are_not_sorted():
    def build(x, y):
        searches = [f(x, y) for f in (raw.LowerBound, raw.UpperBound)]
        buckets = [raw.Bucketize(y, boundaries=[-3, 0, 0, 2.5])]
        return [*searches, *buckets, raw.LowerBound(x[:, :1], y[:, :3], out_type="int64")]

    x = awkward_rows(37)
    x[7].sort()
    assert_identical(build, x, awkward_rows(300))


def test_sorts_stay_inside_a_loop():
    def build(x):
        return ow.scan(lambda last, row: ops.sort(last * 0.5 + row), x, x[0])

    check(build, noise(4, 11))
