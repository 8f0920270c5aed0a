"""Ops that move elements about, and tensor lists."""

import numpy as np

from opweave import ops
from opweave.ops import raw

from . import NO_KERNEL, NONE, PARTIAL, case, cplx, op, real

for name in ("Identity", "Snapshot", "DeepCopy", "GuaranteeConst"):
    op(name, real(2), differs=NONE * (name != "Identity"))
case("IdentityN", lambda x, y: raw.IdentityN([x, y])[1], real(2), real(3))
op("EnsureShape", real(2), shape=[2])
op("PlaceholderWithDefault", real(2), shape=[2])
op("CheckNumerics", real(2), message="x")
op("CheckNumericsV2", real(2), message="x")
op("Reshape", real(2, 3), [3, -1])
op("ExpandDims", real(2, 3), 1)
op("Squeeze", real(2, 1, 3))
op("Transpose", real(2, 3, 4), [1, 2, 0])
op("ConjugateTranspose", cplx(2, 3), np.int64([1, 0]))
op("Roll", real(3, 4), [1, -2], [0, 1])
op("ReverseV2", real(2, 3), [-1])
op("Reverse", real(2, 3), [True, False])
op("ReverseSequence", real(2, 4), [3, 2], seq_dim=1)
op("BroadcastTo", real(3, 1), [2, 3, 4])
op("Tile", real(2, 3), [3, 2])
op("Tile", real(), np.zeros(0, np.int32))
op("Fill", [2, 3], real())
op("OneHot", [0, 2, -1], 3, real(), real(), differs=NONE)
op("Range", np.array(0.3), 2.0, np.array(0.5), differs=NONE)
op("LinSpace", real(), real(), 4, differs=NONE)
op("SpaceToBatchND BatchToSpaceND", real(1, 3, 4, 2), [2, 2], [[1, 0], [0, 2]])
op("SpaceToBatch BatchToSpace", real(1, 3, 4, 2), [[1, 0], [0, 2]], block_size=2)
op("SpaceToDepth DepthToSpace", real(1, 2, 4, 2), block_size=2)
op("Diag DiagPart", real(3))
op("MatrixBandPart", real(2, 3, 4), 1, 0)
for mode in ("REFLECT", "SYMMETRIC"):
    op("MirrorPad MirrorPadGrad", real(3, 4), [[1, 2], [3, 0]], mode=mode)
op("Pad", real(2, 3), np.int64([[1, 0], [2, 1]]))
op("PadV2", real(2, 3), [[1, 0], [2, 1]], real(), differs=PARTIAL)
case("Pack", lambda x, y: ops.stack([x, y, x], -1), real(2, 3), real(2, 3))
case("Unpack", lambda x: ops.unstack(x, 3, 1)[:2], real(2, 3))
case("ConcatV2", lambda x, y: ops.concat([x, y, x[:, :0]], -1), real(2, 3), real(2, 1))
case("Concat", lambda x, y: raw.Concat(0, [x, y]), real(2, 3), real(1, 3))
case(
    "ParallelConcat",
    lambda x, y: raw.ParallelConcat([x, y], shape=[2, 3]),
    *(real(1, 3), real(1, 3)),
    knowledge="shapes",
    differs=NONE,
)
case("Split", lambda x: ops.split(x, 3, -1)[1:], real(2, 6))
case("SplitV", lambda x: ops.split(x, [1, -1, 2], 1)[::2], real(2, 6))
op("Slice", real(3, 4), [1, 1], [-1, 2])
case("StridedSlice StridedSliceGrad", lambda x: x[None, ::-2, ..., 1], real(5, 2, 3))
op("TensorStridedSliceUpdate", real(4, 3), [1], [4], [2], real(2, 3))

op("Gather", real(4, 2), [[3, 0], [3, 1]])
op("GatherV2", real(4, 2), 2, 0)
op("GatherV2", real(2, 4, 3), [[3, 0], [3, 1]], -2)
op("GatherV2", real(2, 3, 4, 2), [[3, 0, 3], [1, 1, 2]], 2, batch_dims=1)
op("GatherV2", real(2, 4), np.int64([[3, 0, 3], [1, 1, 2]]), 1, batch_dims=-1)
op("GatherV2", real(2, 4), np.zeros(0, np.int32), 1)
op("GatherNd", real(3, 4, 2), [[2, 1], [0, 3], [2, 1]])
op("GatherNd", real(3, 4, 2), [2, 1], differs="it takes no lone index")
op("ScatterNd", [[2], [0], [2]], real(3, 2), [4, 2])
op("TensorScatterUpdate", real(4, 2), [[2], [0]], real(2, 2))
for name in ("Add", "Sub", "Max", "Min"):
    op(f"TensorScatter{name}", real(4, 2), [[2], [0], [2]], real(3, 2))
op("TopKV2", real(2, 3, 5), 2)
op("TopK", real(5), k=3, differs=NO_KERNEL)
op("NthElement", real(2, 5), 2)
op("DynamicPartition", real(4, 2), [1, 0, 1, 2], num_partitions=3)
for name in ("DynamicStitch", "ParallelDynamicStitch"):
    case(name, lambda x, y, name=name: getattr(raw, name)([[2, 0], 1], [x, y]), real(2, 3), real(3))
WINDOW = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
op("ExtractImagePatches", real(2, 4, 5, 2), padding="SAME", **WINDOW)
op(
    "ExtractVolumePatches",
    real(1, 3, 3, 3, 2),
    ksizes=[1, 2, 2, 2, 1],
    strides=[1] * 5,
    padding="VALID",
)
op("MatrixDiag", real(2, 3))
op("MatrixDiagPart", real(2, 3, 4))
op("MatrixSetDiag", real(2, 3, 4), real(2, 3))
for version in ("V2", "V3"):
    op(f"MatrixDiag{version}", real(2, 3), [0, 1], 3, 3, real(), differs=PARTIAL)
    op(f"MatrixDiagPart{version}", real(3, 4), [-1, 1], 0)
    op(f"MatrixSetDiag{version}", real(3, 4), real(3, 3), [-1, 1])

PLACES, SIZES = np.int64([[0, 1], [2, 0], [2, 3]]), np.int64([3, 4])
op("SparseToDense", PLACES, SIZES, real(3), real())
op("SparseReorder", PLACES[::-1], real(3), SIZES)
op("SparseFillEmptyRows", PLACES, real(3), SIZES, real())
op("SparseTensorDenseAdd", PLACES, real(3), SIZES, real(3, 4))
SPLITS = {"row_partition_types": ["ROW_SPLITS"]}
op("RaggedTensorToTensor", np.int64([3, 2]), real(4), real(), [np.int64([0, 3, 3, 4])], **SPLITS)

DOUBLE = {"element_dtype": "float64"}


def as_list(x):
    return raw.TensorListFromTensor(x, -1)


def stacked(items):
    return raw.TensorListStack(items, [2], **DOUBLE)


def pushed_and_popped(x, y):
    items = raw.TensorListPushBack(raw.TensorListPushBack(as_list(x), y), y * y)
    items, last = raw.TensorListPopBack(items, -1, **DOUBLE)
    return stacked(raw.TensorListPopBack(items, -1, **DOUBLE)[0]), last


def set_and_read(x, y):
    items = raw.TensorListSetItem(as_list(x), 1, y)
    return [raw.TensorListGetItem(items, index, -1, **DOUBLE) for index in (1, 2, 1)]


def grown(x, y):
    items = raw.TensorListSetItem(as_list(x), 4, y, resize_if_index_out_of_bounds=True)
    return stacked(items)


def split_and_joined(x):
    items = raw.TensorListSplit(x, [-1, 2], np.int64([1, 3]))
    return (
        raw.TensorListConcatV2(items, [-1, 2], np.int64([]), **DOUBLE).tensor,
        raw.TensorListConcat(items, **DOUBLE).tensor,
    )


case("TensorListFromTensor TensorListStack", lambda x: stacked(as_list(x)), real(3, 2))
case("TensorListPushBack TensorListPopBack", pushed_and_popped, real(3, 2), real(2))
case("TensorListSetItem TensorListGetItem", set_and_read, real(3, 2), real(2))
case("TensorListSetItem", grown, real(3, 2), real(2), differs="its lengths do not match")
case("TensorListResize", lambda x: stacked(raw.TensorListResize(as_list(x), 2)), real(3, 2))
case(
    "TensorListGather",
    lambda x: raw.TensorListGather(as_list(x), [2, 0, 2], -1, **DOUBLE),
    real(3, 2),
    differs="it loses repeated indices",
)
case("TensorListScatter", lambda x: stacked(raw.TensorListScatter(x, [2, 0], -1)), real(2, 2))
case(
    "TensorListScatterV2", lambda x: stacked(raw.TensorListScatterV2(x, [2, 0], -1, 4)), real(2, 2)
)
case(
    "TensorListScatterIntoExistingList",
    lambda x, y: stacked(raw.TensorListScatterIntoExistingList(as_list(x), y, [2, 0])),
    *(real(3, 2), real(2, 2)),
)
case("TensorListSplit TensorListConcat TensorListConcatV2", split_and_joined, real(4, 2))
case(
    "TensorListSplit",
    lambda x: raw.TensorListGetItem(raw.TensorListSplit(x, -1, np.int64([1, 3])), 0, -1, **DOUBLE),
    real(4, 2),
    differs="it cannot size the unset element",
)
