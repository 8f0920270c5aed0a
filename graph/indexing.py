"""numpy-style indexing, expressed as StridedSlice and gathers."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..schemas import dtypes
from ..schemas.arrays import check_unmasked
from ..schemas.errors import ShapeError
from .seam import apply, call

if TYPE_CHECKING:
    from .tensor import Tensor

_WIDE = (dtypes.int64, dtypes.uint32, dtypes.uint64)


class _IndexingError(ShapeError, IndexError):
    """An IndexError too, as in numpy."""


def index_tensor(tensor: Tensor, index: Any) -> Tensor:
    items = list(index) if isinstance(index, tuple) else [index]
    return _strided_slice(tensor, items) if is_basic(items) else _advanced(tensor, items)


def updated(tensor: Tensor, index: Any, value: Any) -> Tensor:
    """A copy of a tensor, with `value` broadcast to the elements at an index."""
    # Indexing the elements' numbers says which of them the index picks.
    sizes = call("Shape", tensor, out_type=dtypes.int64)
    numbers = call("Range", np.int64(0), call("Size", tensor, out_type=dtypes.int64), np.int64(1))
    places = call("EnsureShape", call("Reshape", numbers, sizes), shape=tensor.shape)[index]
    updates = call("Reshape", call("BroadcastTo", value, call("Shape", places)), [-1])
    flat, places = call("Reshape", tensor, [-1]), call("Reshape", places, [-1, 1])
    return call("Reshape", call("TensorScatterUpdate", flat, places, updates), sizes)


def from_the_front(indices: Any, tensor: Tensor, axis: int) -> Tensor:
    """Indices along an axis as int64, with the negative ones counted from its end."""
    if not dtypes.as_dtype(indices.dtype).is_integer:
        raise _IndexingError(f"an index should hold integers or bools, not {indices.dtype}")
    length = call("Shape", tensor, out_type=dtypes.int64)[axis]  # An edit may change a static one.
    indices = call("Cast", indices, DstT=dtypes.int64)
    return call("SelectV2", indices < 0, indices + length, indices)


def _is_tensor(item: Any) -> bool:
    return isinstance(getattr(item, "dtype", None), dtypes.DType)


def _is_array(item: Any) -> bool:
    if isinstance(item, list | tuple | range | bool):
        return True
    return hasattr(item, "dtype") and (item.ndim not in (0, None) or _is_mask(item))


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and dtypes.as_dtype(item.dtype).base is dtypes.bool_


def _is_integer(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def is_basic(items: list[Any]) -> bool:
    """Whether an index has only integers, slices, None and `...`."""
    return not any(map(_is_array, items))


def _strided_slice(tensor: Tensor, items: list[Any]) -> Tensor:
    columns, attrs = slice_arguments(items)
    return apply("StridedSlice", (tensor, *columns), attrs).outputs[0]


def slice_arguments(items: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The begin, end and strides, and the attrs, with which ops express a basic index."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    rows: list[list[Any]] = []
    for position, item in enumerate(items):
        bit = 1 << position
        if isinstance(item, slice):
            masks["begin"] |= bit * (item.start is None)
            masks["end"] |= bit * (item.stop is None)
            parts = zip((item.start, item.stop, item.step), (0, 0, 1), strict=True)
            rows.append([default if part is None else _checked(part) for part, default in parts])
        elif _is_integer(item):
            masks["shrink_axis"] |= bit
            rows.append([_checked(item), _checked(item) + 1, 1])
        else:
            masks["ellipsis" if item is ... else "new_axis"] |= bit
            rows.append([0, 0, 1])
    flat = [part for row in rows for part in row]
    is_wide = any(x.dtype.base in _WIDE if _is_tensor(x) else abs(x) >= 1 << 31 for x in flat)
    dtype = dtypes.int64 if is_wide else dtypes.int32
    columns = [[_cast(row[column], dtype) for row in rows] for column in range(3)]
    attrs = {"Index": dtype, **{f"{name}_mask": mask for name, mask in masks.items()}}
    return columns, attrs


def _checked(item: Any) -> Any:
    if _is_tensor(item) and item.dtype.is_integer:
        return item
    check_unmasked(item)
    if isinstance(item, bool) or np.asarray(item).dtype.kind not in "iu":
        raise _IndexingError(f"{item!r} is not an index")
    return int(item)


def _cast(item: Any, dtype: dtypes.DType) -> Any:
    return call("Cast", item, DstT=dtype) if _is_tensor(item) and item.dtype is not dtype else item


def _as_array(item: Any) -> Any:
    if _is_tensor(item):
        return item.as_tensor()
    if isinstance(item, list | tuple) and any(map(_is_tensor, item)):
        return call("Pack", item)
    check_unmasked(item)
    return np.asarray(item, None if np.size(item) else getattr(item, "dtype", np.int32))


def _advanced(tensor: Tensor, items: list[Any]) -> Tensor:
    """An index with arrays. They and its integers broadcast together, and select by coordinates."""
    chosen = [at for at, item in enumerate(items) if _is_integer(item)]
    items = [_as_array(item) if at in chosen else item for at, item in enumerate(items)]
    widths = [x.ndim if _is_mask(x) else int(x is not None and x is not ...) for x in items]
    if None in widths:
        raise _IndexingError("a mask needs a known rank")
    if tensor.ndim is not None and sum(widths) > tensor.ndim:
        raise _IndexingError(f"an index of {sum(widths)} axes is too long for {tensor.describe()}")

    # Slice first, keeping the chosen axes whole. A mask of no axes chooses from a new one.
    basic: list[Any] = []
    starts = []
    for at, item in enumerate(items):
        starts.append(len(basic))
        basic += ([slice(None)] * widths[at] or [None]) if at in chosen else [item]
    if not all(map(_is_whole, basic)):
        tensor = _strided_slice(tensor, basic)
    axes: list[int] = []
    coordinates: list[Tensor] = []
    for at in chosen:
        axis = starts[at] - (len(basic) if any(x is ... for x in items[:at]) else 0)
        found = _coordinates(items[at], tensor, axis)
        axes += range(axis, axis + len(found))
        coordinates += found
    if len(axes) == 1:
        return call("GatherV2", tensor, coordinates[0], axes[0])
    # As in numpy, the new axes replace the chosen ones if those are adjacent, and else come first.
    return _gather(tensor, axes, coordinates, in_place=chosen[-1] - chosen[0] < len(chosen))


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _coordinates(item: Any, tensor: Tensor, axis: int) -> list[Tensor]:
    """The indices along each axis that an array covers."""
    if not _is_mask(item):
        return [from_the_front(item, tensor, axis)]
    mask = call("Reshape", item, [1]) if item.ndim == 0 else item
    covered = range(axis, axis + len(mask.shape))
    sizes = [tensor.shape[at] for at in covered]
    pairs = list(zip(sizes, mask.shape, strict=True))
    if any(size is not None and own not in (size, None, 0) for size, own in pairs):
        raise _IndexingError(f"a mask of shape {mask.shape} cannot cover axes of the sizes {sizes}")
    if 0 not in mask.shape:
        # This asks for more elements, and so fails, in a run where the mask does not fit.
        fits = call("Equal", call("Shape", mask), [call("Shape", tensor)[at] for at in covered])
        mask = call("Reshape", mask, call("Shape", mask) + call("Cast", ~fits, DstT=dtypes.int32))
    return list(apply("Unpack", (call("Where", mask),), {"num": len(sizes), "axis": 1}).outputs)


def _gather(tensor: Tensor, axes: list[int], coordinates: list[Tensor], in_place: bool) -> Tensor:
    zeros = functools.reduce(operator.add, [call("ZerosLike", x) for x in coordinates])
    indices = call("Pack", [x + zeros for x in coordinates], axis=-1)
    if axes == list(range(len(axes))):
        return call("GatherNd", tensor, indices)
    if tensor.ndim is None or zeros.ndim is None:
        raise _IndexingError("to index later axes with several arrays, their ranks must be known")
    axes = [axis % tensor.ndim for axis in axes]
    others = [axis for axis in range(tensor.ndim) if axis not in axes]
    result = call("GatherNd", call("Transpose", tensor, axes + others), indices)
    if not in_place:
        return result
    new, moved = zeros.ndim, zeros.ndim + axes[0]
    return call(
        "Transpose", result, [*range(new, moved), *range(new), *range(moved, new + len(others))]
    )
