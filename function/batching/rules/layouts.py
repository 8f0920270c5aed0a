"""Batching rules of ops that need only their inputs' axes rearranged. Each op is a row.

A row maps op types to the names of their data inputs, which get a batch axis. The rule applies
when the other inputs are the same for every example.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....graph import ops
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ...gradients.tools import shape_of
from ..axes import (
    NotVectorizedError,
    merge_leading,
    move_axis,
    prepend,
    shifted,
    sizes,
    split_leading,
)
from ..registry import BatchedOp, Outputs, Shared, batching_rule

# Ops that already take any number of leading batch axes.
LEADING = {
    "Cholesky LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse": "input",
    "MatrixSquareRoot MatrixBandPart NthElement TopK TopKV2": "input",
    "MatrixDiag MatrixDiagV2 MatrixDiagV3": "diagonal",
    "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3": "input",
    "MatrixSetDiag": "input diagonal",
    "MatrixSolve MatrixSolveLs": "matrix rhs",
    "Eig Qr SelfAdjointEigV2 Svd": "input",
    "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D": "input",
    "Softmax LogSoftmax": "logits",
    "AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV": "images",
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel": "inputs",
    "LookupTableFindV2": "keys",
}

# Ops with one batch axis of their own, the first, into which the examples are folded.
MERGED = {
    "AvgPool": "value",
    "AvgPool3D MaxPool MaxPool3D MaxPoolV2 LRN DepthToSpace SpaceToDepth": "input",
    "AvgPoolGrad AvgPool3DGrad": "grad",
    "MaxPoolGrad MaxPoolGradV2 MaxPoolGradGrad MaxPoolGradGradV2": "orig_input orig_output grad",
    "MaxPool3DGrad MaxPool3DGradGrad": "orig_input orig_output grad",
    "LRNGrad": "input_grads input_image output_image",
    "Conv2D Conv3D DepthwiseConv2dNative Dilation2D ExtractVolumePatches": "input",
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput": "out_backprop",
    "Dilation2DBackpropInput": "input out_backprop",
    "ExtractImagePatches ResizeArea ResizeBicubic ResizeBilinear": "images",
    "ResizeNearestNeighbor ScaleAndTranslate": "images",
    "ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad": "grads original_image",
    "ResizeNearestNeighborGrad": "grads",
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": "features labels",
    "InTopKV2": "predictions targets",
    "LowerBound UpperBound": "sorted_inputs values",
    "Multinomial": "logits",
}
_INPUT_SIZES = ("input_sizes", "orig_input_shape")

# Ops that work along the first axes, and carry any further ones along.
TRAILING = {
    "SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum": "data",
    "SegmentMaxV2 SegmentMinV2 SegmentProdV2 SegmentSumV2": "data",
    "SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum": "data",
    "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments": "data",
    "SparseSegmentSumWithNumSegments DynamicPartition DynamicStitch ParallelDynamicStitch": "data",
    "BatchToSpaceND SpaceToBatchND": "input",
}

# Ops with an input or attrs among _AXES, which move up by one.
ALONG_AXES = {
    "All Any EuclideanNorm Max Mean Min Prod Sum ArgMax ArgMin": "input",
    "ExpandDims Roll ReverseSequence": "input",
    "Cumprod Cumsum CumulativeLogsumexp": "x",
    "ReverseV2": "tensor",
    "Concat ConcatV2 Pack": "values",
    "Split SplitV Unpack": "value",
    "OneHot": "indices",
}
_AXES = (
    "axis",
    "batch_dim",
    "concat_dim",
    "dim",
    "dimension",
    "reduction_indices",
    "seq_dim",
    "split_dim",
)

# Ops whose outputs of type T are copies of elements of their data inputs, or zeros.
COPYING = {
    "Diag": "diagonal",
    "DiagPart": "input",
    "MatrixDiagV2 MatrixDiagV3": "diagonal padding_value",
    "MatrixDiagPartV2 MatrixDiagPartV3": "input padding_value",
    "MatrixSetDiagV2 MatrixSetDiagV3": "input diagonal",
    "OneHot": "on_value off_value",
    "PadV2": "input constant_values",
    "RaggedTensorToTensor SparseFillEmptyRows": "values default_value",
    "RaggedFillEmptyRows": "values default_value",
    "RaggedGather": "params_dense_values",
    "RaggedTensorToSparse": "rt_dense_values",
    "SparseConcat SparseSlice": "values",
    "SparseReorder": "input_values",
    "SparseToDense": "sparse_values default_value",
}


def _inputs(op: BatchedOp, data: list[str], arrange: Callable[[Tensor], Tensor]) -> list[Any]:
    others = {i: op.shared(i) for i, name in enumerate(op.arguments) if name not in data}
    return [others[i] if i in others else arrange(op.stacked(i)) for i in range(len(op.inputs))]


def _leading(data: list[str], op: BatchedOp) -> Outputs:
    outputs = op.apply(*_inputs(op, data, lambda x: x))
    if op.attrs.get("compute_uv", op.attrs.get("compute_v", True)):
        return outputs
    return [outputs[0], *(Shared(ops.zeros([0], y.dtype)) for y in outputs[1:])]


def merged(data: list[str], op: BatchedOp) -> list[Tensor]:
    positions = [i for i, name in enumerate(op.arguments) if name in data]
    counts = {op.facts[i].shape[0] for i in positions if op.rank(i)} - {None}
    if len(counts) > 1 or not all(map(op.rank, positions)):  # They broadcast.
        raise NotVectorizedError
    count = sizes(op.inputs[positions[0]])[op.is_batched[positions[0]]]
    inputs = _inputs(op, data, merge_leading)
    for i, name in enumerate(op.arguments):
        if name in _INPUT_SIZES and op.facts[i].shape[0] != 2:  # Two are a height and a width.
            inputs[i] = prepend(op.size * count, inputs[i][1:])
    return [split_leading(y, op.size, count) for y in op.apply(*inputs)]


def _trailing(data: list[str], op: BatchedOp) -> Outputs:
    outputs = op.apply(*_inputs(op, data, lambda x: move_axis(x, 0, -1)))
    return [move_axis(y, -1, 0) for y in outputs]


def _along_axes(data: list[str], op: BatchedOp) -> Outputs:
    pairs = zip(op.arguments, _inputs(op, data, lambda x: x), strict=True)
    attrs = {name: shifted(op.attrs[name]) for name in _AXES if name in op.binding.spec.attrs}
    return op.apply(*(shifted(x) if name in _AXES else x for name, x in pairs), **attrs)


def _copying(data: list[str], op: BatchedOp) -> Outputs:
    """Run the op once on numbered elements, and gather each example's elements by those numbers."""
    inputs: list[Any] = [None if x in data else op.shared(i) for i, x in enumerate(op.arguments)]
    positions = [i for i, x in enumerate(inputs) if x is None]
    columns, end = (
        [ops.zeros([op.size, 1], op.inputs[positions[0]].dtype)],
        ops.constant(1, "int64"),
    )
    for i in positions:
        x = op.stacked(i)
        shape = shape_of(x, dtypes.int64)[1:]
        count = ops.reduce_prod(shape)
        inputs[i], end = ops.reshape(ops.range(end, end + count), shape), end + count
        columns.append(ops.reshape(x, [ops.cast(op.size, "int64"), count]))
    table = ops.concat(columns, 1)
    declared = op.binding.spec.outputs
    outputs = [x for x in declared for _ in range(op.attrs.get(x.number_attr, 1))]
    return [
        ops.gather(table, y, axis=1) if x.type_attr in ("T", "Tvalues") else Shared(y)
        for x, y in zip(outputs, op.apply(*inputs), strict=True)
    ]


@batching_rule("PadV2")
def _pad_with_shared_value(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], prepend([0, 0], op.shared(1)), op.shared(2))


@batching_rule("MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_one_diagonal(op: BatchedOp) -> Outputs:
    if op.rank(0) == op.rank(
        1
    ):  # TensorFlow's shape rule refuses a band in a batch of unknown size.
        raise NotVectorizedError
    return _leading(["input", "diagonal"], op)


for _table, _rule in [
    (LEADING, _leading),
    (MERGED, merged),
    (TRAILING, _trailing),
    (ALONG_AXES, _along_axes),
    (COPYING, _copying),
]:
    for _op_types, _data in _table.items():
        batching_rule(*_op_types.split())(functools.partial(_rule, _data.split()))
