"""Make tensors, and move their elements about."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.arguments import explains_arguments
from ...schemas.dtypes import DType, DTypeLike, as_dtype
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape, normalize_axis
from ..operands import as_tensor
from ..seam import apply, call
from ..tensor import Tensor
from . import raw
from .math import cast, equal

_RANGE_TYPES = (dtypes.int32, dtypes.int64, dtypes.float16, dtypes.float32, dtypes.float64)


def shape(input: Any, out_type: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The sizes of a tensor when it is computed, as a vector."""
    return call("Shape", input, out_type=out_type or dtypes.int32, name=name)


def size(input: Any, out_type: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The number of elements."""
    return call("Size", input, out_type=out_type or dtypes.int32, name=name)


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    return call("Rank", input, name=name)


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor with one value everywhere."""
    return call("Fill", as_sizes(dims), value, name=name)


def zeros(shape: Any, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    dtype = as_dtype(dtype)
    return fill(shape, as_tensor(b"" if dtype is dtypes.string else 0, dtype), name)


def ones(shape: Any, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return fill(shape, as_tensor(1, as_dtype(dtype)), name)


def zeros_like(input: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of a tensor."""
    return (
        call("ZerosLike", input, name=name) if dtype is None else zeros(shape(input), dtype, name)
    )


def ones_like(input: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Ones in the shape of a tensor."""
    return call("OnesLike", input, name=name) if dtype is None else ones(shape(input), dtype, name)


def range(
    start: Any,
    limit: Any = None,
    delta: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The numbers from start up to limit in steps of delta, like Python's `range`."""
    given = (0, start, delta) if limit is None else (start, limit, delta)
    if dtype is None:
        types = [x.dtype if hasattr(x, "dtype") else as_tensor(x).dtype for x in given]
        dtype = max((as_dtype(x).base for x in types), key=_range_precedence)
    dtype = as_dtype(dtype)
    return call("Range", *(cast(as_tensor(x, dtype), dtype) for x in given), name=name)


def _range_precedence(dtype: DType) -> int:
    return _RANGE_TYPES.index(dtype) if dtype in _RANGE_TYPES else len(_RANGE_TYPES)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A new axis of `depth` elements that are off, but for the one at each index."""
    if dtype is None:
        given = off_value if on_value is None else on_value
        dtype = dtypes.float32 if given is None else as_tensor(given).dtype
    on = as_tensor(1 if on_value is None else on_value, as_dtype(dtype))
    off = as_tensor(0 if off_value is None else off_value, as_dtype(dtype))
    return call("OneHot", indices, depth, on, off, axis=-1 if axis is None else axis, name=name)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return call("Reshape", tensor, as_sizes(shape), name=name)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """Insert an axis of size 1."""
    return call("ExpandDims", input, axis, name=name)


def squeeze(input: Any, axis: int | Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Remove the given axes of size 1, or all of them."""
    axes = [] if axis is None else np.ravel(axis).tolist()
    return call("Squeeze", input, squeeze_dims=axes, name=name)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """Put the axes in the order `perm`, or reverse them."""
    a = as_tensor(a)
    perm = all_axes(a)[::-1] if perm is None else perm
    op_type = "ConjugateTranspose" if conjugate and a.dtype.is_complex else "Transpose"
    return call(op_type, a, perm, name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeat a tensor to a shape, by numpy's rules."""
    return call("BroadcastTo", input, as_sizes(shape), name=name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat a whole tensor a number of times along each axis."""
    return call("Tile", input, multiples, name=name)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along a list of axes."""
    return call("ReverseV2", tensor, axis, name=name)


@explains_arguments
def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Tensor:
    """Add a [before, after] pair of elements to each axis: CONSTANT, REFLECT or SYMMETRIC ones."""
    if mode.upper() != "CONSTANT":
        return call("MirrorPad", tensor, paddings, mode=mode.upper(), name=name)
    if type(constant_values) is int and constant_values == 0:
        return call("Pad", tensor, paddings, name=name)
    return call("PadV2", tensor, paddings, constant_values, name=name)


@explains_arguments
def concat(values: Sequence[Any], axis: Any, name: str | None = None) -> Tensor:
    """Join tensors along an axis that they have."""
    values = list(values)
    if len(values) == 1:
        return call("Identity", values[0], name=name)
    return call("ConcatV2", values, axis, name=name)


@explains_arguments
def stack(values: Sequence[Any], axis: int = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return call("Pack", list(values), axis=axis, name=name)


@explains_arguments
def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """The `num` slices along an axis, without that axis."""
    value = as_tensor(value)
    if num is None and (num := value.shape[axis]) is None:
        raise ShapeError(f"unstack needs `num`, as axis {axis} of {value.describe()} has no size")
    return list(apply("Unpack", (value,), {"num": num, "axis": axis}, name).outputs)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """Cut a tensor along an axis, into a number of equal parts or into parts of listed sizes."""
    if isinstance(num_or_size_splits, int | np.integer):
        return list(apply("Split", (axis, value), {"num_split": num_or_size_splits}, name).outputs)
    sizes = as_tensor(num_or_size_splits)
    attrs = {"num_split": len(sizes) if num is None else num}
    return list(apply("SplitV", (value, sizes, axis), attrs, name).outputs)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of a given size that starts at `begin`. A size of -1 reaches to the end."""
    return call("Slice", input_, begin, size, name=name)


def gather(
    params: Any,
    indices: Any,
    *,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices at `indices` along an axis, which is the first after the batch by default."""
    axis = batch_dims if axis is None else axis
    return call("GatherV2", params, indices, axis, batch_dims=batch_dims, name=name)


def gather_nd(params: Any, indices: Any, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """The slices whose coordinates lie along the last axis of `indices`.

    Each position on the first `batch_dims` axes of `indices` reads its own part of `params`.
    """
    if batch_dims:
        params, indices = as_tensor(params), as_tensor(indices)
        indices.shape.with_rank_at_least(batch_dims + 1, "indices")
        params.shape[:batch_dims].merge_with(indices.shape[:batch_dims], "batch sizes")
        steps = ones_like(indices[..., :1])
        places = [call("Cumsum", steps, x, exclusive=True) for x in builtins.range(batch_dims)]
        indices = concat([*places, indices], -1)
    return call("GatherNd", params, indices, name=name)


def scatter_nd(indices: Any, updates: Any, shape: Any, *, name: str | None = None) -> Tensor:
    """Zeros of a shape, with `updates` added at the coordinates in `indices`."""
    return call("ScatterNd", indices, updates, as_sizes(shape), name=name)


def tensor_scatter_nd_update(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """A copy of a tensor, with `updates` at the coordinates in `indices`."""
    return call("TensorScatterUpdate", tensor, indices, updates, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """x where the condition holds and y elsewhere; without them, the coordinates where it does."""
    if x is None and y is None:
        return call("Where", condition, name=name)
    if x is None or y is None:
        raise InvalidArgumentError("where needs both x and y, or neither")
    return call("SelectV2", condition, x, y, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same value, which gradients treat as a constant."""
    return call("StopGradient", input, name=name)


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The k largest values along the last axis, and their indices, as a named tuple."""
    return raw.TopKV2(input, k, sorted=sorted, index_type=index_type, name=name)


def as_sizes(shape: Any) -> Any:
    """A shape in any of its forms, as the input of an op."""
    if isinstance(shape, Shape):
        return np.array(
            shape.sizes, np.int32 if max(shape.sizes, default=0) < 1 << 31 else np.int64
        )
    if isinstance(shape, int | np.integer):
        return [shape]
    return np.zeros(0, np.int32) if isinstance(shape, list | tuple) and not shape else shape


def all_axes(x: Tensor) -> Any:
    """0, 1, ... up to the rank."""
    return range(rank(x)) if x.ndim is None else np.arange(x.ndim, dtype=np.int32)


def swap_with_last(x: Tensor, axis: int, name: str | None = None) -> Tensor:
    """Exchange an axis and the last one. Doing so twice changes nothing."""
    if x.ndim is None:
        axes, last, chosen = all_axes(x), rank(x) - 1, axis % rank(x)
        order = where(equal(axes, last), chosen, where(equal(axes, chosen), last, axes))
        return transpose(x, order, name=name)
    perm, axis = list(builtins.range(x.ndim)), normalize_axis(axis, x.ndim)
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return transpose(x, perm, name=name)
