"""numpy-style indexing, expressed as StridedSlice and gathers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError
from .seam import apply, call

if TYPE_CHECKING:
    from .tensor import Tensor

_WIDE = (dtypes.int64, dtypes.uint32, dtypes.uint64)


def index_tensor(tensor: Tensor, index: Any) -> Tensor:
    items = list(index) if isinstance(index, tuple) else [index]
    arrays = [position for position, item in enumerate(items) if _is_array(item)]
    if not arrays:
        return _strided_slice(tensor, items)
    if len(arrays) > 1:
        raise InvalidArgumentError(
            "an index can hold only one array", hint="ops.gather_nd takes several."
        )
    return _index_with_array(tensor, items, arrays[0])


def _is_tensor(item: Any) -> bool:
    return isinstance(getattr(item, "dtype", None), dtypes.DType)


def _is_array(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) not in (0, None)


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
    if isinstance(item, bool) or np.asarray(item).dtype.kind not in "iu":
        raise InvalidArgumentError(f"{item!r} is not an index")
    return int(item)


def _cast(item: Any, dtype: dtypes.DType) -> Any:
    return call("Cast", item, DstT=dtype) if _is_tensor(item) and item.dtype is not dtype else item


def _index_with_array(tensor: Tensor, items: list[Any], position: int) -> Tensor:
    indices = items[position]
    if not _is_tensor(indices):
        indices = np.asarray(indices, None if np.size(indices) else np.int32)
    dtype = dtypes.as_dtype(indices.dtype).base
    is_mask = dtype is dtypes.bool_
    if not (is_mask or dtype.is_integer):
        raise InvalidArgumentError(f"an index should hold integers or bools, not {dtype}")
    width = indices.ndim if is_mask else 1
    before, after = items[:position], items[position + 1 :]
    advanced = [at for at, item in enumerate(items) if _is_integer(item)]
    if advanced[-1] - advanced[0] >= len(advanced):
        raise InvalidArgumentError(
            "an array and an integer apart in one index are ambiguous", hint="Index in two steps."
        )
    if before or after:
        tensor = _strided_slice(tensor, [*before, *[slice(None)] * width, *after])
    if any(item is ... for item in before):
        axis = -width - sum(not _is_integer(item) for item in after)
    else:
        axis = sum(not _is_integer(item) for item in before)
    if not is_mask:
        size = call("Shape", tensor, out_type=dtypes.int64)[axis]
        indices = call("Cast", indices, DstT=dtypes.int64)
        return call(
            "GatherV2", tensor, call("SelectV2", indices < 0, indices + size, indices), axis
        )
    tensor.shape[axis:][:width].merge_with(
        indices.shape, "shapes for the mask and the axes it covers"
    )
    if width == 1:
        if tensor.shape[axis] is None or indices.shape[0] is None:
            # This fails in a run where the mask is shorter than the axis.
            indices = call("Reshape", indices, [call("Shape", tensor)[axis]])
        return call("GatherV2", tensor, call("Where", indices)[:, 0], axis)
    if axis != 0:
        raise InvalidArgumentError("a mask of several axes must cover the first axes")
    return call("GatherNd", tensor, call("Where", indices))
