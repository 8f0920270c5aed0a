"""Convert values, build tensors and rearrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.operation import known_value
from ..graph.ops._rows import described
from ..graph.ops.arrays import as_sizes
from ..graph.ops.math import as_pair
from ..graph.seam import apply, call
from ..graph.tensor import EagerTensor, Operand, Tensor
from ..schemas import dtypes
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import Array, DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError, ShapeError
from ..schemas.shapes import Shape, ShapeLike, as_shape, normalize_axis
from ._axes import (
    as_size,
    check_choice,
    flatten,
    larger,
    move_axes,
    named,
    rank_of,
    size_of,
    sizes_of,
    tile,
)


def convert_to_tensor(
    value: Any,
    dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A tensor as it is, a Variable's value, or anything else as `constant` converts it.

    A tensor must already have the `dtype`. The `dtype_hint` is used if the value suits it.
    """
    if isinstance(value, Operand):
        tensor = value.as_tensor()
        if dtype is not None and tensor.dtype.base is not as_dtype(dtype):
            raise InvalidArgumentError(
                f"needs a tensor of {as_dtype(dtype)}, but got {tensor.describe()}",
                hint="Use ops.cast.",
            )
        return tensor
    if dtype is None and dtype_hint is not None:
        hint = as_dtype(dtype_hint)
        try:
            return ops.constant(value, hint, name=name)
        except InvalidArgumentError:
            pass
    return ops.constant(value, dtype, name=name)


def is_tensor(x: Any) -> bool:
    """Whether it is a tensor or a Variable."""
    return isinstance(x, Operand)


def get_static_value(tensor: Any) -> Array | None:
    """The value, if it is known without running a graph, and otherwise None."""
    if isinstance(tensor, EagerTensor):
        return tensor.numpy()
    if isinstance(tensor, Tensor):
        value = known_value(tensor)
        return None if value is None else value.copy()
    return None if isinstance(tensor, Operand) else tensor


def ensure_shape(x: Any, shape: ShapeLike, name: str | None = None) -> Tensor:
    """The same value, with a shape that inference may rely on and that each run checks."""
    return call("EnsureShape", x, shape=shape, name=name)


def bitcast(input: Any, type: DTypeLike, name: str | None = None) -> Tensor:
    """The same bytes, read as another dtype."""
    return call("Bitcast", input, type=type, name=name)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape that two shapes broadcast to, as a vector."""
    return call("BroadcastArgs", as_sizes(shape_x), as_sizes(shape_y))


def broadcast_static_shape(shape_x: ShapeLike, shape_y: ShapeLike) -> Shape:
    """The TensorShape that two others broadcast to."""
    return as_shape(shape_x).broadcast(as_shape(shape_y))


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    sizes = [as_size(num_rows), as_size(num_rows if num_columns is None else num_columns)]
    if batch_shape is not None:
        sizes = ops.concat([ops.cast(as_sizes(batch_shape), dtypes.int32), sizes], 0)  # type: ignore[assignment]
    return call("MatrixBandPart", ops.ones(sizes, dtype), 0, 0, name=name)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values from start to stop, both included, along a new axis."""
    start, stop = as_pair(start, stop)
    if start.dtype.is_integer:
        start, stop = ops.cast(start, dtypes.float64), ops.cast(stop, dtypes.float64)
    start, stop, last = start[..., None], stop[..., None], larger(as_size(num) - 1, 1)
    steps = ops.range(as_size(num))
    step = (stop - start) / ops.cast(last, start.dtype)
    # Rounding must not move the ends, nor an infinite step make a NaN of the first.
    values = ops.where(steps == 0, start, start + step * ops.cast(steps, start.dtype))
    return move_axes(ops.where(ops.equal(steps, last), stop, values), -1, axis, name)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """For each vector, its coordinate at each point of their grid. 'xy' swaps two axes."""
    check_choice("indexing", indexing, ("xy", "ij"))
    vectors, axes = [flatten(as_tensor(x)) for x in args], list(range(len(args)))
    if indexing == "xy" and len(args) > 1:
        axes[:2] = 1, 0
    sizes = [size_of(vectors[axis], 0) for axis in axes]
    return [
        ops.broadcast_to(
            ops.reshape(x, [n if at == axis else 1 for at, n in enumerate(sizes)]), sizes, name
        )
        for x, axis in zip(vectors, axes, strict=True)
    ]


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeat each slice along an axis, or each element: all alike, or each by its own count."""
    x, counts = as_tensor(input), as_tensor(repeats)
    if not counts.dtype.is_integer and counts.shape.size != 0:
        raise InvalidArgumentError(f"repeat needs integers for its counts, not {counts.describe()}")
    if isinstance(counts, EagerTensor) and (counts.numpy() < 0).any():
        raise InvalidArgumentError(f"repeat cannot take the negative count {counts.numpy().min()}")
    counts.shape.with_rank_at_most(1, "counts")
    x, axis = (flatten(x), 0) if axis is None else (x, normalize_axis(axis, rank_of(x)))
    sizes, counts = sizes_of(x), ops.cast(counts, dtypes.int32)
    if counts.shape.size == 1:
        count = repeats if type(repeats) is int else ops.reshape(counts, [])
        copies = [count if at == axis + 1 else 1 for at in range(len(sizes) + 1)]
        sizes[axis] *= count
        return ops.reshape(tile(ops.expand_dims(x, axis + 1), copies), sizes, name)
    counts = ops.broadcast_to(counts, [sizes[axis]])
    sources = call("UpperBound", ops.cumsum(counts)[None], ops.range(ops.reduce_sum(counts))[None])
    return ops.gather(x, sources[0], axis=axis, name=name)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Shift the elements along some axes. Those that leave at one end enter at the other."""
    return call("Roll", input, shift, axis, name=name)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Reverse the first `seq_lengths[i]` steps of each sequence in a batch."""
    return call(
        "ReverseSequence",
        input,
        seq_lengths,
        seq_dim=seq_axis,
        batch_dim=batch_axis or 0,
        name=name,
    )


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: DTypeLike = dtypes.bool_, name: str | None = None
) -> Tensor:
    """A new last axis, on which the first `lengths` elements are true."""
    lengths = as_tensor(lengths)
    maxlen = ops.maximum(ops.reduce_max(lengths), 0) if maxlen is None else maxlen
    steps = ops.range(ops.cast(maxlen, dtypes.int64))
    return ops.cast(steps < ops.cast(lengths, dtypes.int64)[..., None], dtype, name)


def boolean_mask(
    tensor: Any, mask: Any, axis: int | None = None, name: str | None = None
) -> Tensor:
    """The slices where the mask is true. It covers the axes from `axis` on."""
    tensor, mask = as_tensor(tensor), as_tensor(mask)
    if mask.dtype.base is not dtypes.bool_ or rank_of(mask) == 0:
        raise ShapeError(f"needs a mask of bools with at least one axis, not {mask.describe()}")
    before = normalize_axis(axis, rank_of(tensor)) if axis else 0
    return named(tensor[(*[slice(None)] * before, mask)], name)


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """Distribute the slices among the parts that `partitions` names."""
    attrs = {"num_partitions": num_partitions}
    return list(apply("DynamicPartition", (data, partitions), attrs, name).outputs)


@explains_arguments
def dynamic_stitch(indices: Sequence[Any], data: Sequence[Any], name: str | None = None) -> Tensor:
    """One tensor with the slices of each `data[i]` at the rows `indices[i]`."""
    return call("DynamicStitch", list(indices), list(data), name=name)


def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """Pad the spatial axes, and make each position in a block a member of the batch."""
    return call("SpaceToBatchND", input, block_shape, paddings, name=name)


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """The inverse of `space_to_batch`."""
    blocks = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return call("BatchToSpaceND", input, blocks, crops, name=name)


class _Scatter(Protocol):
    def __call__(
        self, tensor: Any, indices: Any, updates: Any, *, name: str | None = None
    ) -> Tensor: ...


def _scatter(kind: str, what: str) -> _Scatter:
    def function(tensor: Any, indices: Any, updates: Any, *, name: str | None = None) -> Tensor:
        return call(f"TensorScatter{kind}", tensor, indices, updates, name=name)

    doc = f"A copy of a tensor, {what} `updates` at the coordinates in `indices`."
    return described(function, f"tensor_scatter_nd_{kind.lower()}", doc)


tensor_scatter_nd_add = _scatter("Add", "plus")
tensor_scatter_nd_sub = _scatter("Sub", "minus")
tensor_scatter_nd_max = _scatter("Max", "raised to at least")
tensor_scatter_nd_min = _scatter("Min", "lowered to at most")
