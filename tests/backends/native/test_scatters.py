"""Scatters and segment reductions as native code."""

import numpy as np
import pytest

from opweave import ops
from support.native_checks import check, noise, run_both, serve
from support.training import assert_same_bits

raw = ops.raw


def test_segments_and_scatters_match_numpy_exactly(lanes):
    def build(data, ids, places, target):
        rows, order = raw.Abs(ids), np.int32([0, 0, 1, 4, 4, 4])
        sorted_ids = order + 0 * ids
        return [
            *(
                getattr(raw, f"UnsortedSegment{x}")(data, ids, 5)
                for x in ("Sum", "Prod", "Max", "Min")
            ),
            raw.UnsortedSegmentMax(ids, ids, 5),
            raw.SegmentSumV2(data, sorted_ids, 6),
            raw.SparseSegmentMeanWithNumSegments(data, rows, sorted_ids, 6),
            raw.SparseSegmentSqrtNWithNumSegments(data, rows, sorted_ids, 6),
            raw.ScatterNd(places, data, [2, 3, 21]),
            raw.ScatterNd(places - 1, data, [2, 3, 21], bad_indices_policy="IGNORE"),
            *(
                getattr(raw, f"TensorScatter{x}")(target, places, data)
                for x in ("Add", "Sub", "Max")
            ),
        ]

    data = np.round(noise(6, 21))
    data[0, :2] = np.nan, -np.inf
    places = np.int32([[0, 1], [1, 2], [0, 1], [0, 0], [1, 2], [0, 1]])
    actual, expected, seen = run_both(
        build, data, np.int32([3, -1, 0, 3, 3, 1]), places, np.round(noise(2, 3, 21))
    )
    assert (seen.reasons, seen.completed) == ({}, [True])
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_bits(ours, theirs)


def test_threads_share_a_large_segment_sum_and_keep_its_order():
    ids = np.random.default_rng(0).integers(0, 50, (40, 50))
    check(lambda x, ids: raw.UnsortedSegmentSum(x, ids, 50), noise(40, 50, 40), ids, tolerance=0)


@pytest.mark.parametrize("op_type", ["UnsortedSegmentSum", "SegmentSumV2"])
def test_open_sizes_share_one_program_and_bad_ids_are_errors(op_type):
    ids = [[0, 2, 2], [1, 1, 2, 3, 3], [0, 4], [2, 1, 3], [-1, 0, 0]]
    requests = [(noise(len(x), 3 + 9 * n), np.int32(x)) for n, x in enumerate(ids)]
    seen = serve(lambda x, ids: getattr(raw, op_type)(x, ids, 4), [[None, None], [None]], requests)
    assert len(seen.programs) == 1
    assert seen.completed == [True, True, False, *[op_type != "SegmentSumV2"] * 2]
