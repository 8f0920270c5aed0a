"""Rewrites around convolutions and matrix products. They change rounding at most."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array
from ...schemas.tensors import Literal
from ..graph import Graph
from ..operation import GraphTensor, Operation
from ..seam import apply, call
from ..tensor import Tensor
from .embeddings import skip_unique_rows
from .folding import literal_of
from .local import Rewrite, has_single_use, rewrite

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_LINEAR = frozenset({*_CONVOLUTIONS, "MatMul"})
_ADDS = ("BiasAdd", "Add", "AddV2")
_FOLDABLE_TYPES = (dtypes.float32, dtypes.float64)
# Beyond these, a scaled weight might underflow or overflow where the result would not.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-12, 1e6
_MAX_DEVIATIONS = 64  # A mean further from zero must be subtracted before anything is rounded.
_MAX_INSPECTED_WEIGHTS = 1 << 16


@rewrite("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fold_batch_norm(norm: Operation) -> Tensor | None:
    """batch_norm(conv(x, w) + b) -> conv(x, w * s) + c, for a batch norm that is not training"""
    data, *parameters = norm.inputs
    literals = [literal for tensor in parameters if (literal := _plain_literal(tensor))]
    if norm.attrs["is_training"] or not norm.attrs["data_format"].endswith("C"):
        return None
    if len(literals) < 4 or len({literal.shape for literal in literals}) > 1:
        return None
    gain, offset, mean, variance = (literal.array.astype(np.float64) for literal in literals)
    with np.errstate(all="ignore"):
        if data.op.type in _ADDS and data.op.attrs.get("data_format", "NHWC") == "NHWC":
            inner, bias = _split_off_channels(data.op)
            if bias is None or not has_single_use(data) or bias.shape != mean.shape:
                return None
            data, mean = inner, mean - bias
        deviation = np.sqrt(variance + norm.attrs["epsilon"])
        if not (abs(mean) <= _MAX_DEVIATIONS * deviation).all():
            return None
        scale = gain / deviation
        return _scaled(data, scale, offset - mean * scale)


@rewrite("Mul")
def fold_channel_scale(product: Operation) -> Tensor | None:
    """conv(x, w) * s -> conv(x, w * s), which is how a batch norm is often spelled"""
    data, scale = _split_off_channels(product)
    # Any other scale gives zeros a sign that a sum would not.
    return _scaled(data, scale, None) if scale is not None and (scale > 0).all() else None


@rewrite(*_CONVOLUTIONS)
def fold_padding(conv: Operation) -> Tensor | None:
    """conv(pad(x), w) -> conv(x, w) with explicit padding"""
    pad = conv.inputs[0].op
    margins = _plain_literal(pad.inputs[1]) if pad.type == "Pad" and _may_move(pad) else None
    if not margins or conv.attrs["padding"] != "VALID":
        return None
    spatial = slice(1, 3) if conv.attrs["data_format"] == "NHWC" else slice(2, 4)
    if margins.shape != (4, 2) or margins.array.sum() != margins.array[spatial].sum():
        return None
    attrs = {
        **conv.attrs,
        "padding": "EXPLICIT",
        "explicit_paddings": margins.array.ravel().tolist(),
    }
    return apply(conv.type, (pad.inputs[0], conv.inputs[1]), attrs).outputs[0]


@rewrite("Transpose")
def merge_transposes(outer: Operation) -> Tensor | None:
    """transpose(transpose(x, p), q) -> transpose(x, p[q])"""
    inner = outer.inputs[0].op
    if inner.type != "Transpose" or not _may_move(inner):
        return None
    first, second = _plain_literal(inner.inputs[1]), _plain_literal(outer.inputs[1])
    if not first or not second:
        return None
    order = first.array[second.array]
    is_unmoved = inner.inputs[0].ndim == len(order) and (order == np.arange(len(order))).all()
    return inner.inputs[0] if is_unmoved else call("Transpose", inner.inputs[0], order)


def rewrites_for(graph: Graph) -> list[Rewrite]:
    """The rewrites that may match in this graph, in the order in which they are tried."""
    kinds = {op.type for op in graph.nodes.by_name.values()}
    rewrites = [fold_padding, fold_batch_norm, fold_channel_scale] if kinds & _LINEAR else []
    return [x for x in (*rewrites, merge_transposes, skip_unique_rows) if x.op_types & kinds]


def is_fixed_point(weights: Array) -> bool:
    """Whether all are multiples of 1/256, as those of counts, masks and stencils are.

    Their sums are often exact, so rounding the weights would change zeros and ties.
    """
    with np.errstate(all="ignore"):
        parts = (part * 256 for part in (weights.flat[:16], weights))  # The first usually decides.
        return all((part == np.rint(part)).all() for part in parts)


def _plain_literal(tensor: GraphTensor) -> Literal | None:
    """The value of a constant that a rewrite may drop. A control input could make it dead."""
    return None if tensor.op.control_inputs else literal_of(tensor)


def _may_move(op: Operation) -> bool:
    """Whether an op may be fused into its consumer. A ref input may have changed by then."""
    return not (op.defect or op.control_inputs or any(x.dtype.is_ref for x in op.inputs))


def _split_off_channels(op: Operation) -> tuple[GraphTensor, Array | None]:
    """One operand, and the other if that is a constant with a value for each channel."""
    for data, other in (op.inputs, op.inputs[::-1]):
        literal, rank = _plain_literal(other), data.shape.rank
        if not literal or not rank or other.dtype not in _FOLDABLE_TYPES:
            continue
        sizes = literal.shape.sizes
        if 0 < len(sizes) <= rank and sizes[-1] == literal.shape.size == data.shape[-1]:
            return data, literal.array.ravel().astype(np.float64)
    return op.inputs[0], None


def _scaled(data: GraphTensor, scale: Array, shift: Array | None) -> Tensor | None:
    """data * scale + shift along the last axis, with the scale taken into constant weights."""
    linear, dtype = data.op, data.dtype
    weights = _plain_literal(linear.inputs[1]) if linear.type in _LINEAR else None
    if not weights or not has_single_use(data) or not _may_move(linear):
        return None
    if dtype not in _FOLDABLE_TYPES or linear.attrs.get("data_format", "NHWC") != "NHWC":
        return None
    sizes = abs(scale[scale != 0])
    if not ((sizes > _SMALLEST_SCALE) & (sizes < _LARGEST_SCALE)).all():
        return None
    if scale.shape != (data.shape[-1],):
        return None
    if shift is not None and not (abs(shift) < np.finfo(dtype.numpy).max).all():
        return None
    if (weights.shape.size or 0) <= _MAX_INSPECTED_WEIGHTS and is_fixed_point(weights.array):
        return None
    scaled = Literal(dtype, weights.shape, _scaling(weights, scale.astype(dtype.numpy), linear))
    inputs = linear.inputs[0], call("Const", value=scaled, dtype=dtype)
    # Under its old name, by which a user may keep it in float32.
    with linear.graph.scopes.using(prefix=f"{linear.name}/"):
        result = apply(linear.type, inputs, linear.attrs).outputs[0]
    return result if shift is None else call("BiasAdd", result, shift.astype(dtype.numpy))


def _scaling(weights: Literal, scale: Array, linear: Operation) -> Callable[[], Array]:
    if linear.type == "DepthwiseConv2dNative":
        scale = scale.reshape(weights.shape.sizes[2:])
    elif linear.attrs.get("transpose_b"):
        scale = scale[:, np.newaxis]

    def compute() -> Array:
        with np.errstate(all="ignore"):
            return weights.array * scale

    return compute
