import os
from unittest import mock

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.kernels import tiling
from opweave.backends.native.target import LANES_VARIABLE
from support.native_checks import check, kernel_labels, noise, serve
from support.random_decoders import RandomDecoder

raw = ops.raw
COUNT = int(os.environ.get("OPWEAVE_RANDOM_NETWORKS", "3"))


def update(x, part, *corner):
    return raw.XlaDynamicUpdateSlice(x, part, ops.stack(corner))


@pytest.mark.parametrize("seed", range(COUNT))
def test_one_program_runs_a_random_decoding_loop(seed, monkeypatch):
    monkeypatch.setenv(LANES_VARIABLE, str(4 << (seed + seed // 3) % 3))
    model = RandomDecoder(seed)
    requests = [model.request(*sizes) for sizes in ((2, 5), (1, 1), (3, 110), (7, 2))]
    seen = serve(model.build, [[None], [None, None, model.width]], requests, tolerance=1e-4)
    assert not seen.reasons
    assert seen.completed == [True] * 4
    assert len(seen.programs) == 1
    assert kernel_labels(seen).count("attention") == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_cache_is_never_copied_in_the_loop(seed):
    model = RandomDecoder(seed)
    model.steps, model.vocabulary = 200, 7
    seen = check(model.build, *model.request(1, 3), tolerance=1e-3)
    cache_bytes = 2 * model.steps * model.width * 4
    assert cache_bytes < seen.programs[0].arena_size < 1.4 * cache_bytes


def _old_value_read_later(i, x, y):
    new = update(x, y[:1] + 1.0, i, 0)
    return new, y + x * new


def _old_value_handed_on(i, x, y):
    return update(x, y[:1] + 1.0, i, 0), x


def _slice_read_later(i, x, y):
    old, new = x[1:2], update(x, y[:1] + 1.0, i, 0)
    return new, y + old * new


def _updated_in_two_ways(i, x, y):
    return update(x, y[:1], i, 0), update(x, y[:2] * 2.0, i + 1, 0)


def _updated_from_itself(i, x, y):
    return update(x, x[:3], i, 0), y


def _updated_twice(i, x, y):
    first = update(x, y[:1], i, 0)
    return update(first, first[:1] * 2.0, 3 - i, 0), y + first


def _constant_updated(i, x, y):
    return x + update(ops.constant(noise(4, 5)), noise(1, 5), i, 0), y


def _appended_to_twice(i, x, y):
    first, second = ops.concat([x, y[:1]], 0), ops.concat([x, y[1:3]], 0)
    return update(first[:-1], second[-1:], i, 0), y + first[1:] * second[2:]


def _read_by_an_inner_loop(i, x, y):
    new = update(x, y[:1] + 1.0, i, 0)
    return new, ow.while_loop(lambda j, _: j < 2, lambda j, z: (j + 1, z + x), (0, new))[1]


@pytest.mark.parametrize(
    "turn",
    [
        _old_value_read_later,
        _old_value_handed_on,
        _slice_read_later,
        _updated_in_two_ways,
        _updated_from_itself,
        _updated_twice,
        _constant_updated,
        _appended_to_twice,
        _read_by_an_inner_loop,
    ],
)
def test_an_update_changes_nothing_that_is_still_read(turn):
    def build(x, y):
        loop = ow.while_loop(lambda i, *_: i < 3, lambda i, *xs: (i + 1, *turn(i, *xs)), (0, x, y))
        return [*loop, x * 1.5]

    check(build, noise(4, 5), noise(4, 5, seed=1))


def test_dynamic_slices_are_clamped_and_their_sizes_checked():
    def build(x, part, corner):
        sizes = ops.shape(part, out_type="int64")
        return [raw.XlaDynamicUpdateSlice(x, part, corner), raw.XlaDynamicSlice(x, corner, sizes)]

    cases = (5, 40, 2, 17, 1, 3), (5, 40, 2, 17, -9, 2**62), (1, 1, 1, 1, 4, 4), (3, 3, 4, 1, 0, 0)
    requests = [[noise(a, b), noise(c, d), np.int64(corner)] for a, b, c, d, *corner in cases]
    seen = serve(build, [[None, None], [None, None], [2]], requests)
    assert seen.completed == [True, True, True, False]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, places: raw.TensorScatterUpdate(x, places, noise(3, 6)),
        lambda x, places: raw.TensorScatterUpdate(x, places[:, :1], noise(3, 5, 6)),
        lambda x, places: raw.GatherNd(x, places),
        lambda x, places: raw.Slice(x[0], ops.reduce_max(places, 0), [2, 2]),
    ],
)
def test_bad_indices_give_numpys_error_and_the_last_duplicate_wins(build):
    places = [[1, 2], [3, 4], [1, 2]], [[0, 0], [4, 5], [0, 0]], [[-1, -1]] * 3
    seen = serve(build, [[None, 5, 6], [3, 2]], [[noise(4, 5, 6), np.int32(x)] for x in places])
    assert seen.completed == [True, False, False]


def test_masks_and_positions_are_native():
    def build(mask):
        floats = ops.cast(mask, "float32")
        return [
            raw.Cumsum(mask, 1, exclusive=True),
            raw.Cumsum(mask, 0, reverse=True),
            raw.Cumsum(ops.ones_like(mask), -1),
            raw.MatrixBandPart(floats, -1, 0) + raw.MatrixBandPart(floats, 1, -1),
            ops.reduce_max(raw.Where(mask), 0),
            ops.cast(ops.log(floats), "int32"),
        ]

    masks = noise(3, 20) > 0, noise(17, 2) > 1, noise(1, 1) > 9
    seen = serve(build, [[None, None]], [[x.astype(np.int32)] for x in masks])
    assert not seen.reasons
    assert seen.completed == [True] * 3


@pytest.mark.parametrize("shape", [(2003, 40), (37, 2048)])
def test_a_tied_embedding_is_packed_once_and_held_once(shape):
    def build(tokens):
        table = ops.constant(noise(*shape))

        def follow(tokens):
            logits = ops.gather(table, tokens)[None] @ ops.transpose(ops.stack([table]), [0, 2, 1])
            return ops.cast(ops.argmin(logits[0], 1), "int32"), logits

        return list(
            ow.while_loop(
                lambda i, *_: i < 2, lambda i, x, _: (i + 1, *follow(x)), (0, *follow(tokens))
            )
        )

    requests = [[np.arange(shape[0], dtype=np.int32)], [np.int32([shape[0]])]]
    config = ow.protos.ConfigProto()  # As for a real table, which is too large to fold.
    config.graph_options.optimizer_options.max_folded_constant_in_bytes = 64
    with mock.patch.object(tiling, "_pack", wraps=tiling._pack) as pack:
        seen = serve(build, [[None]], requests, config=config)
    assert seen.completed == [True, False]
    assert pack.call_count == 1
    held = {x.ctypes.data: x.nbytes for x in seen.programs[0]._constants}
    assert sum(held.values()) < 1.5 * noise(*shape).nbytes
