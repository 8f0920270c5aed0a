"""Batching rules of ops that read, change or take shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.shapes import Shape
from ..axes import NotVectorizedError, prepend, rank, shifted
from ..registry import BatchedOp, Outputs, Shared, batching_rule


def _example_shape(op: BatchedOp, position: int, dtype: Any) -> Tensor:
    shape = op.facts[position].shape
    if shape.is_fully_defined:
        return ops.constant(np.array(shape.sizes, dtype.numpy))
    return ops.shape(op.inputs[position], dtype)[int(op.is_batched[position]) :]


@batching_rule("Shape", "ShapeN")
def _shape(op: BatchedOp) -> Outputs:
    return [Shared(_example_shape(op, i, x.dtype)) for i, x in enumerate(op.results)]


@batching_rule("Size", "Rank")
def _size(op: BatchedOp) -> Outputs:
    shape = _example_shape(op, 0, op.results[0].dtype)
    return [Shared(ops.reduce_prod(shape) if op.type == "Size" else ops.size(shape))]


@batching_rule("EnsureShape", "PlaceholderWithDefault")
def _ensure_shape(op: BatchedOp) -> Outputs:
    return raw.EnsureShape(op.inputs[0], shape=Shape([None]) + op.attrs["shape"], name=op.name)


@batching_rule("Reshape")
def _reshape(op: BatchedOp) -> Outputs:
    wanted, known = op.shared(1), op.results[0].shape
    if known.is_fully_defined:  # A -1 could not be worked out for an empty batch.
        wanted = np.array(known.sizes, np.int64 if wanted.dtype == "int64" else np.int32)
    elif wanted.ndim != 1:
        wanted = ops.reshape(wanted, [-1])
    return op.apply(op.inputs[0], prepend(op.size, wanted))


@batching_rule("Squeeze")
def _squeeze(op: BatchedOp) -> Outputs:
    axes, shape = op.attrs["squeeze_dims"], op.facts[0].shape
    if not axes and not shape.is_fully_defined:
        raise NotVectorizedError
    axes = axes or [axis for axis, size in enumerate(shape.sizes) if size == 1]
    return op.apply(op.inputs[0], squeeze_dims=list(map(shifted, axes))) if axes else op.inputs[0]


@batching_rule("Transpose", "ConjugateTranspose")
def _transpose(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], prepend(0, op.shared(1) % max(op.rank(0), 1) + 1))


@batching_rule("Reverse")
def _reverse(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], ops.concat([[False], op.shared(1)], 0))


@batching_rule("Tile")
def _tile(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], prepend(1, op.shared(1)))


@batching_rule("Pad", "MirrorPad", "MirrorPadGrad")
def _pad(op: BatchedOp) -> Outputs:
    return op.apply(op.inputs[0], prepend([0, 0], op.shared(1)))


@batching_rule("BroadcastTo", "Fill")
def _broadcast(op: BatchedOp) -> Outputs:
    value, shape = (1, 0) if op.type == "Fill" else (0, 1)
    wanted = prepend(op.size, op.shared(shape))
    return ops.broadcast_to(op.aligned(value, rank(op.results[0])), wanted, name=op.name)


@batching_rule("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
def _random(op: BatchedOp) -> Outputs:
    shape, *bounds = map(op.shared, range(len(op.inputs)))
    return op.apply(prepend(op.size, shape), *bounds)


@batching_rule("ParallelConcat")
def _parallel_concat(op: BatchedOp) -> Outputs:
    return op.define(lambda *rows: ops.concat(rows, 0))


@batching_rule("SpaceToBatch", "BatchToSpace")
def _square_blocks(op: BatchedOp) -> Outputs:
    general, block = getattr(raw, f"{op.type}ND"), [op.attrs["block_size"]] * 2
    return op.define(lambda x, edges: general(x, block, edges))


@batching_rule("LinSpace")
def _linspace(op: BatchedOp) -> Outputs:
    zero, one = (ops.constant(x, op.results[0].dtype) for x in (0, 1))
    share = raw.LinSpace(zero, one, op.shared(2))
    return op.define(lambda start, stop, _: start * (1 - share) + stop * share)
