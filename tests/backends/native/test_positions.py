"""Scans, reversed sequences, and gathers of many small pieces."""

import numpy as np

from opweave import ops
from support.native_checks import check, kernel_labels, noise, serve


def test_running_sums_and_products_along_every_axis(lanes):
    def build(x):
        modes = [(0, False, True), (1, True, False), (2, True, True), (2, False, False)]
        return [f(x, *mode) for f in (ops.cumsum, ops.cumprod) for mode in modes]

    x = noise(4, 7, 3)
    x[1, 2] = np.nan, np.inf, 0
    check(build, x)


def test_scans_and_reversed_sequences_serve_every_size():
    def build(x, lengths):
        return [ops.cumprod(x, 0), ops.reverse_sequence(x, lengths, seq_axis=0, batch_axis=1)]

    cases = [(5, [0, 5, 2]), (9, [*range(10)] * 2), (3, [1, 4]), (3, [-1, 1])]
    requests = [[noise(steps, len(x), 2), np.int64(x)] for steps, x in cases]
    seen = serve(build, [(None, None, 2), (None,)], requests)
    assert (seen.completed, seen.reasons) == ([True, True, False, False], {})


def test_every_index_of_a_long_gather_is_checked():
    def build(x, indices):
        return [ops.gather_nd(x, indices), ops.gather(x, indices[:, 0], axis=1)]

    x, good = noise(5, 4, 3), np.random.default_rng(0).integers(0, 4, (600, 2))
    requests = [[x, good.copy()] for _ in range(4)]
    requests[1][1][599, 0], requests[2][1][300, 1], requests[3][1][0, 0] = 4, 4, -1
    seen = serve(build, [x.shape, good.shape], requests)
    assert seen.completed == [True, False, False, False]


def test_frames_are_not_gathered():
    seen = check(lambda x: ops.signal.frame(x[:, 1:], 20, 7, axis=1) * 2, noise(3, 90, 2))
    assert kernel_labels(seen) == ["elementwise"]
    for indices in ([[0, 1], [2, 4]], [[3, 2], [1, 0]]):
        check(lambda x, indices=indices: ops.gather(x, indices) * 2, noise(5))
    serve(lambda x: ops.gather(x, [[0, 1], [4, 5]]) * 2, [(None,)], [[noise(6)], [noise(5)]])


def test_sorted_segments_without_a_count():
    def build(x, ids):
        return [ops.math.segment_sum(x, ids), ops.math.segment_mean(x[:, ::2], ids)]

    cases = [0, 0, 2, 2, 2, 5], [1] * 6, [0, 1, 0, 1, 1, 1], [-1, 0, 0, 0, 0, 0]
    serve(build, [(6, 20), (6,)], [[noise(6, 20), np.int32(ids)] for ids in cases])
