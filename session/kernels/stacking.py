"""Join elements into a batch, for datasets and queues."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import DataLossError, ShapeError
from ...schemas.shapes import Shape
from ...schemas.tensors import check_expansion


def common_length(components: Sequence[Array]) -> int:
    """The size of the first axis, which all must share."""
    if any(x.shape[:1] != components[0].shape[:1] or not x.ndim for x in components):
        shapes = ", ".join(str(Shape(x.shape)) for x in components)
        raise ShapeError(f"needs tensors with first axes of one size, but got shapes {shapes}")
    return len(components[0])


def stack(values: Sequence[Array]) -> Array:
    first = values[0]
    for value in values:
        if value.shape != first.shape:
            raise ShapeError(
                f"cannot batch elements of shapes {Shape(first.shape)} and {Shape(value.shape)}"
            )
    return np.stack(values) if first.dtype.hasobject else np.array(values, first.dtype)


def stack_padded(values: Sequence[Array], shape: Shape, padding: Array) -> Array:
    """Pad each value to `shape`, and to the largest among them where a size is unknown."""
    if any(value.ndim != shape.rank for value in values):
        raise ShapeError(f"cannot pad an element of another rank to shape {shape}")
    sizes = [
        max((x.shape[axis] for x in values), default=0) if size is None else size
        for axis, size in enumerate(shape)
    ]
    check_expansion(padding.dtype, [len(values), *sizes], sum(x.nbytes for x in values))
    result = np.full([len(values), *sizes], padding, padding.dtype)
    for index, value in enumerate(values):
        if any(x > y for x, y in zip(value.shape, sizes, strict=True)):
            raise DataLossError(f"cannot pad shape {Shape(value.shape)} to the smaller {shape}")
        result[index, ...][tuple(map(slice, value.shape))] = value[()]
    return result
