"""What the generated cases cannot ask TensorFlow's CPU about the ops that move elements."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops

raw = ops.raw
MATRICES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def in_format(images, data_format):
    first = images.transpose(0, 3, 1, 2)
    if data_format == "NCHW":
        return first
    batch, channels, height, width = first.shape
    return first.reshape(batch, channels // 4, 4, height, width).transpose(0, 1, 3, 4, 2)


@pytest.mark.parametrize("data_format", ["NCHW", "NCHW_VECT_C"])
@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
def test_blocks_move_alike_in_every_layout(op, data_format):
    images = np.arange(2 * 4 * 6 * 32, dtype=np.int32).reshape(2, 4, 6, 32)
    move = getattr(raw, op)
    expected = in_format(np.asarray(move(images, block_size=2)), data_format)
    same(move(in_format(images, data_format), block_size=2, data_format=data_format), expected)


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        ("BatchMatrixDiag", "MatrixDiag", [MATRICES]),
        ("BatchMatrixDiagPart", "MatrixDiagPart", [MATRICES]),
        ("BatchMatrixSetDiag", "MatrixSetDiag", [MATRICES, -MATRICES[..., 0]]),
        ("BatchMatrixBandPart", "MatrixBandPart", [MATRICES, np.int64(1), np.int64(0)]),
    ],
)
def test_retired_spellings_still_run(old, new, arguments):
    same(getattr(raw, old)(*arguments), getattr(raw, new)(*arguments))


def test_the_retired_top_k_takes_k_as_an_attr():
    values, indices = raw.TopK(np.float32([1, 3, 2, 3]), k=3)
    same(values, np.float32([3, 3, 2]))
    same(indices, np.int32([1, 3, 2]))


def test_top_k_of_a_long_row_that_holds_nans_is_still_k_long():
    row = np.full(2000, np.nan, np.float32)
    row[[5, 1500]] = 1, 2
    same(raw.TopKV2(row, 3)[1], np.int32([1500, 5, 0]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "int16", "uint16", "uint32"])
def test_range_counts_in_narrow_types(dtype):
    bounds = np.array([3, 127, 31], ow.as_dtype(dtype).numpy)
    same(raw.Range(*bounds), np.array([3, 34, 65, 96], bounds.dtype))


def test_range_spans_all_of_its_type():
    same(raw.Range(*np.int8([-128, 127, 100])), np.int8([-128, -28, 72]))
    same(raw.Range(*np.int64([2**63 - 3, 2**63 - 1, 5])), np.int64([2**63 - 3]))


def test_sizes_may_be_narrow_integers():
    parts = raw.SplitV(np.arange(300), np.int8([100, -1]), 0, num_split=2)
    assert [part.shape for part in parts] == [[100], [200]]
    same(raw.StridedSlice(MATRICES, *np.int16([[1], [2], [1]])), MATRICES[1:])


def test_a_negative_narrow_index_does_not_pass_for_a_large_one():
    with pytest.raises(ow.Error, match=r"indices\[0\] = -1 is not in \[0, 70000\)"):
        raw.GatherV2(np.zeros(70000), np.int16([-1]), 0)


def test_gathers_from_a_transposed_view():
    gathered = raw.GatherV2(raw.Transpose(MATRICES, [2, 1, 0]), [2, 0], 1)
    same(gathered, MATRICES.T[:, [2, 0]])


def test_rows_that_no_stitch_writes_are_blank():
    same(raw.DynamicStitch([np.int32([2])], [np.float32([7])]), np.float32([0, 0, 7]))
    same(
        raw.DynamicStitch([np.int32([1])], [np.array([b"a"], object)]),
        np.array([b"", b"a"], object),
    )


def test_a_scalar_index_gathers_one_ragged_row():
    nested = [np.int64([0, 1, 3]), np.int64([0, 2, 3, 5])]
    (splits,), values = raw.RaggedGather(nested, np.arange(5), 1, OUTPUT_RAGGED_RANK=1)
    same(splits, np.int64([0, 1, 3]))
    same(values, np.int64([2, 3, 4]))


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda: raw.Reshape(MATRICES, [5, -1]), r"24 elements of shape \[2, 3, 4\] as \[5, -1\]"),
        (lambda: raw.Slice(MATRICES, [0, 2, 0], [1, 2, 1]), r"sizes \[1, 2, 1\] from \[0, 2, 0\]"),
        (lambda: raw.ConcatV2([MATRICES, MATRICES[:1]], 1), "differ only on axis 1"),
        (
            lambda: raw.Gather(MATRICES, [[0, 1], [1, -1]]),
            r"indices\[1, 1\] = -1 is not in \[0, 2\)",
        ),
        (lambda: raw.GatherNd(MATRICES, [[0, 0], [1, 3]]), r"indices\[1\] = \[1, 3\] is outside"),
        (lambda: raw.GatherNd(MATRICES, [0], bad_indices_policy="CLIP"), "'CLIP' is not a policy"),
        (lambda: raw.ScatterNd([[0]], [1.0, 2.0], [3]), r"updates of shape \[1\], but got \[2\]"),
        (lambda: raw.SparseToDense([1, 1], [3], 1, 0), r"indices\[1\] = 1 is repeated"),
        (lambda: raw.Range(0.0, np.inf, 1.0), "too many steps"),
        (lambda: raw.Range(0.0, np.nan, 1.0), "cannot count from 0.0 to nan"),
        (lambda: raw.RaggedRange(0.0, np.inf, 1.0), "more values than int64"),
        (lambda: raw.UnravelIndex([-1], [2, 2]), r"indices\[0\] = -1"),
        (
            lambda: raw.RaggedTensorToSparse([np.int64([0, 2, 1])], [7]),
            "splits that rise from 0 to 1",
        ),
    ],
)
def test_a_refusal_names_its_cause(apply, message):
    with pytest.raises(ow.Error, match=message) as refusal:
        apply()
    assert refusal.value.code == ow.Code.INVALID_ARGUMENT


def test_shapes_follow_partly_known_sizes():
    with ow.Graph().as_default():
        x = ops.placeholder("float32", [None, 3, 4])
        batch = raw.Shape(x)[0]
        assert raw.Reshape(x, raw.Pack([batch, 12])).shape == [None, 12]
        assert raw.Tile(x, raw.Pack([batch, 2, 0])).shape == [None, 6, 0]
        assert raw.Slice(x, [0, 1, 0], raw.Pack([batch, -1, 2])).shape == [None, 2, 2]
        assert raw.StridedSlice(x, [0, 1], raw.Pack([batch, 9]), [1, 1]).shape == [None, 2, 4]
        assert raw.Fill(raw.Shape(x)[1:], 0.0).shape == [3, 4]
