"""Datasets of tensors and ranges."""

from __future__ import annotations

import numpy as np

from ...opdefs.kernels import Site
from ...schemas import dtypes
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape
from .datasets import INFINITE, Dataset, Element, cursor_over, dataset_op, of_elements
from .stacking import common_length


@dataset_op("TensorDataset")
def _tensors(components: list[Array]) -> Dataset:
    return of_elements([components])


def slices_of(components: Element) -> Dataset:
    count = common_length(components)
    return Dataset(
        lambda: cursor_over([x[index, ...] for x in components] for index in range(count)), count
    )


dataset_op("TensorSliceDataset")(slices_of)


@dataset_op("ListDataset")
def _list(tensors: list[Array], output_types: tuple[DType, ...]) -> Dataset:
    width = len(output_types)
    if len(tensors) % width:
        raise InvalidArgumentError(f"cannot make elements of {width} from {len(tensors)} tensors")
    return of_elements([tensors[i : i + width] for i in range(0, len(tensors), width)])


@dataset_op("RangeDataset")
def _range(start: int, stop: int, step: int, output_types: tuple[DType, ...]) -> Dataset:
    if not step:
        raise InvalidArgumentError("needs a step other than 0")
    dtype = output_types[0].numpy
    if dtype.hasobject:
        raise InvalidArgumentError(f"cannot count in {output_types[0]}")
    numbers = range(start, stop, step)
    # `Dataset.counter` is a range that stops at an end of int64.
    is_endless = stop == (2**63 - 1 if step > 0 else -(2**63))
    count = INFINITE if is_endless else min(max(0, -((start - stop) // step)), 2**63 - 1)
    return Dataset(
        lambda: cursor_over((np.array(x, np.int64).astype(dtype),) for x in numbers), count
    )


@dataset_op("SparseTensorSliceDataset")
def _sparse_slices(site: Site, indices: Array, values: Array, dense_shape: Array) -> Dataset:
    if values.ndim != 1 or dense_shape.ndim != 1 or not dense_shape.size or dense_shape.min() < 0:
        raise ShapeError("needs a vector of values, and a dense shape of rank 1 or more")
    Shape(indices.shape).merge_with(Shape([len(values), len(dense_shape)]), "shapes for indices")
    firsts, count = indices[:, 0], int(dense_shape[0])
    if (np.diff(firsts) < 0).any():
        raise InvalidArgumentError("needs indices that are ordered along the first axis")

    def row(index: int) -> Element:
        part = slice(*np.searchsorted(firsts, [index, index + 1]))
        return indices[part, 1:], values[part], dense_shape[1:]

    rank = len(dense_shape) - 1
    return Dataset(
        lambda: cursor_over(map(row, range(count))),
        count,
        (dtypes.int64, site.binding.attrs["Tvalues"], dtypes.int64),
        (Shape([None, rank]), Shape([None]), Shape([rank])),
    )
