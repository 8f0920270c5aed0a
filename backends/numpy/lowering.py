"""Operations as numpy calls that write into given arrays. Other ops go through their kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph.operation import Operation
from ...opdefs.families.activations import ACTIVATIONS
from ...opdefs.families.basic import IDENTITIES
from ...opdefs.families.convolution import Convolution, blocks
from ...opdefs.families.elementwise import BINARY, UNARY
from ...opdefs.families.error_functions import erf, erfc
from ...opdefs.families.windows import Windows
from ...opdefs.kernels import evaluate
from ...schemas import dtypes
from ...schemas.dtypes import Array
from .call_builder import CallBuilder, Lowering
from .call_list import CallList, constant, copy, is_constant

_PLAIN_TYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.bool_)
_ELEMENTWISE = {**UNARY, **BINARY, **ACTIVATIONS, "Erf": erf, "Erfc": erfc}
_PATCH_BYTES = 2 << 20
_FEW_WEIGHTS = 4096
_LONG_ROW = 16

VIEWS = frozenset(
    {*IDENTITIES, "Reshape", "ExpandDims", "Squeeze", "Transpose"}
    | {"Slice", "StridedSlice", "SplitV", "Split", "Unpack"}
)


def lowering_for(op: Operation) -> Lowering | None:
    if op.type in VIEWS:
        return _view
    return _LOWERINGS.get(op.type) if all(x.dtype in _PLAIN_TYPES for x in op.inputs) else None


def _view(builder: CallBuilder, op: Operation, *inputs: Array) -> Sequence[Array] | None:
    """Lower an op that only makes views, by running its kernel once while recording."""
    call_list, position = builder.call_list, int(op.type == "Split")
    before, source, after = inputs[:position], inputs[position], inputs[position + 1 :]
    if is_constant(source) or not all(map(is_constant, before + after)):
        return None
    results = evaluate(op.binding, inputs)
    if op.type == "Reshape" and results[0].base is not source.base:
        source = builder.call_list.map(copy, builder.scratch(source.shape, source.dtype), source)
        results = evaluate(op.binding, (source, *after))
    if not all(x.base is source.base and x.flags.writeable for x in results):
        return None
    call_list.flush()
    return [call_list.hold(result) for result in results]


def _elementwise(builder: CallBuilder, op: Operation, *inputs: Array) -> Sequence[Array]:
    function: Callable[..., Array] = _ELEMENTWISE[op.type]
    if op.type == "LeakyRelu":
        function = functools.partial(function, alpha=op.attrs["alpha"])
    return [builder.call_list.map(function, builder.overwrite(op.outputs[0], *inputs), *inputs)]


# Each step is a ufunc and its operands, where None stands for the value so far.
_FORMULAS: dict[str, list[tuple[Any, ...]]] = {
    "Relu": [(np.maximum, None, 0)],
    "Relu6": [(np.maximum, None, 0), (np.minimum, None, 6)],
    "Sigmoid": [(np.negative, None), (np.exp, None), (np.add, None, 1), (np.divide, 1, None)],
}


def _formula(
    builder: CallBuilder, op: Operation, x: Array, steps: Sequence[tuple[Any, ...]] = ()
) -> list[Array]:
    out = builder.overwrite(op.outputs[0], x)
    for function, *operands in steps or _FORMULAS[op.type]:
        x = builder.call_list.map(
            function, out, *(x if item is None else item for item in operands)
        )
    return [out]


def _per_channel(op: Operation, x: Array, vector: Array) -> Array:
    is_first = op.attrs.get("data_format", "").startswith("NC")
    return vector[(slice(None), *[np.newaxis] * (x.ndim - 2))] if is_first else vector


def _bias_add(builder: CallBuilder, op: Operation, x: Array, bias: Array) -> Sequence[Array]:
    return _formula(builder, op, x, [(np.add, None, _per_channel(op, x, bias))])


def _batch_norm(
    builder: CallBuilder, op: Operation, x: Array, *vectors: Array
) -> list[Array] | None:
    has_more_readers = any(map(builder.is_read, op.outputs[1:]))
    if op.attrs["is_training"] or has_more_readers or not all(map(is_constant, vectors)):
        return None
    scale, offset, mean, variance = (_per_channel(op, x, vector) for vector in vectors)
    gain = constant(scale / np.sqrt(variance + op.attrs["epsilon"]))
    steps = [(np.subtract, None, mean), (np.multiply, None, gain), (np.add, None, offset)]
    return _formula(builder, op, x, steps)


def _softmax(builder: CallBuilder, op: Operation, x: Array) -> Sequence[Array]:
    call_list, per_row = builder.call_list, builder.scratch((*x.shape[:-1], 1), x.dtype)
    call_list.call(np.maximum.reduce, x, axis=-1, keepdims=True, out=per_row)
    (out,) = _formula(builder, op, x, [(np.subtract, None, per_row), (np.exp, None)])
    call_list.call(np.add.reduce, out, axis=-1, keepdims=True, out=per_row)
    return [builder.call_list.map(np.divide, out, out, per_row)]


def _concatenate(builder: CallBuilder, op: Operation, *inputs: Array) -> Sequence[Array] | None:
    if not is_constant(inputs[-1]):
        return None
    out = builder.allocate(op.outputs[0])
    builder.call_list.call(np.concatenate, inputs[:-1], inputs[-1].item(), out)
    return [out]


def _product(builder: CallBuilder, op: Operation, a: Array, b: Array) -> Sequence[Array]:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    a, b = (x.mT if op.attrs[flag] else x for x, flag in zip((a, b), flags, strict=True))
    builder.call_list.flush()
    out = builder.allocate(op.outputs[0])
    builder.call_list.call(np.matmul, a, b, out)
    return [out]


def _surround(builder: CallBuilder, x: Array, padded: Array, inside: Sequence[slice]) -> Array:
    for axis, part in enumerate(inside):
        for margin in (slice(0, part.start or 0), slice(part.stop or padded.shape[axis], None)):
            if (border := padded[(*inside[:axis], margin)]).size:
                builder.call_list.call_early(border.fill, 0)
    interior: Any = (*inside, ...)
    builder.call_list.map(copy, padded[interior], x)
    return padded


def _pad(builder: CallBuilder, op: Operation, x: Array, paddings: Array) -> Sequence[Array] | None:
    if not is_constant(paddings):
        return None
    pairs = zip(paddings.tolist(), x.shape, strict=True)
    inside = [slice(before, before + size) for (before, _), size in pairs]
    return [_surround(builder, x, builder.allocate(op.outputs[0]), inside)]


def _convolve(builder: CallBuilder, op: Operation, x: Array, filters: Array) -> list[Array] | None:
    convolution = Convolution.of(op.type, op.attrs)
    layout, windows = convolution.sliding.layout, convolution.windows(x.shape, filters.shape)
    x, (inputs, outputs) = layout.to_last(x), filters.shape[-2:]
    is_depthwise = convolution.is_depthwise
    if not is_constant(filters) or inputs != x.shape[-1] or (is_depthwise and outputs > 1):
        return None
    if windows.padded_sizes != windows.sizes or not x.flags.c_contiguous:
        padded = builder.scratch((len(x), *windows.padded_sizes, inputs), x.dtype)
        x = _surround(builder, x, padded, windows.interior)
    builder.call_list.flush()
    shape = (len(x), *windows.counts, inputs if is_depthwise else outputs)
    out = builder.call_list.allocate(shape, x.dtype)
    if is_depthwise:
        _correlate_channels(builder.call_list, windows, x, filters, out)
    else:
        _correlate(builder, windows, x, filters, out)
    return [layout.from_last(out)]


def _correlate(
    builder: CallBuilder, windows: Windows, x: Array, filters: Array, out: Array
) -> None:
    """Lower a convolution to products of the filters with rows of patches."""
    call_list, weights = builder.call_list, filters.reshape(-1, filters.shape[-1])
    patches, (depth, outputs) = windows.view(x), weights.shape
    if patches.flags.c_contiguous and weights.size <= _FEW_WEIGHTS and out.shape[-2] >= _LONG_ROW:
        # Moving the data costs more than the product, so it joins the passes that follow it.
        rows = patches.reshape(*out.shape[:-1], depth)
        call_list.map_rows(lambda rows, out: np.matmul(rows, weights, out), out, rows)
        return
    if patches.flags.c_contiguous:
        call_list.call(np.matmul, patches.reshape(-1, depth), weights, out.reshape(-1, outputs))
        return
    # BLAS repacks the weights for each product, so a block is never much smaller than they are.
    parts = list(blocks(patches, max(_PATCH_BYTES, weights.nbytes)))
    scratch = builder.scratch([patches[parts[0]].size], x.dtype)
    for block in parts:
        rows = scratch[: patches[block].size]
        call_list.call(copy, patches[block], rows.reshape(patches[block].shape))
        call_list.call(np.matmul, rows.reshape(-1, depth), weights, out[block].reshape(-1, outputs))


def _correlate_channels(
    call_list: CallList, windows: Windows, x: Array, filters: Array, out: Array
) -> None:
    """Lower a depthwise convolution.

    Where windows are adjacent, a whole row is one long inner loop.
    """
    patches, weights = windows.view(x).transpose(0, 1, 3, 4, 2, 5), filters[..., 0]
    if windows.strides[1] == 1:
        patches = patches.reshape(*patches.shape[:4], 1, -1, copy=False)
        weights = np.tile(weights, out.shape[2])

    def correlate(patches: Array, out: Array) -> None:
        out = out.reshape(*out.shape[:2], *patches.shape[4:])
        np.einsum("nhijwc,ijc->nhwc", patches, weights, out=out)

    call_list.map_rows(correlate, out, patches)


_LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_FORMULAS, _formula),
    **dict.fromkeys(("BiasAdd", "BiasAddV1"), _bias_add),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2"), _product),
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), _convolve),
    "ConcatV2": _concatenate,
    "Pad": _pad,
    "Softmax": _softmax,
}
