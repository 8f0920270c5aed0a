"""Ragged and other composite tensors in variants, which is how lists and datasets hold them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ...schemas import protos
from ...schemas.arrays import boxed
from ...schemas.attrs import attr_bytes
from ...schemas.dtypes import Array, DType, int64
from ...schemas.errors import (
    InvalidArgumentError,
    ShapeError,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape, add_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import COMPOSITE, RAGGED, Components, held, is_blank, rows, stated_zeros
from .ragged import check_components, nested_row_lengths, splits_of


@shape_rule("RaggedTensorToVariant")
def _encoded_shape(nested_splits: list[Fact], values: Fact, *, batched_input: bool) -> Shape:
    if nested_splits or batched_input:
        check_components(nested_splits, values)
    if not batched_input:
        return SCALAR
    if nested_splits and nested_splits[0].shape[0] == 0:
        raise ShapeError("needs at least one row split")
    return Shape([add_dims(nested_splits[0].shape[0], -1) if nested_splits else values.shape[0]])


@kernel("RaggedTensorToVariant")
def _to_variant(
    nested_splits: list[Array],
    values: Array,
    *,
    batched_input: bool,
    Tvalues: DType,
    Tsplits: DType,
) -> Array:
    def encoded(*parts: Array) -> Components:
        return Components(RAGGED, parts, (Tsplits,) * (len(parts) - 1) + (Tvalues,))

    def row(start: int, end: int) -> Components:
        inner = []
        for splits in nested_splits[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return encoded(*inner, values[start:end])

    if not batched_input:
        return boxed(encoded(*nested_splits, values))
    if not nested_splits:
        check_expansion(int64, [len(values), 32], 4 * values.nbytes)  # Each row is an array.
        return np.fromiter(map(encoded, rows(values)), object)
    nested_row_lengths(nested_splits, len(values))
    bounds = itertools.pairwise(nested_splits[0].tolist())
    return np.fromiter(itertools.starmap(row, bounds), object)


def _inner_rank(rank: int, input_ragged_rank: int, output_ragged_rank: int) -> int:
    """The ragged rank of each element of a variant tensor of this rank."""
    if output_ragged_rank == 0 and input_ragged_rank <= 0 and rank <= 1:
        return 0
    if output_ragged_rank < rank or input_ragged_rank not in (-1, output_ragged_rank - rank):
        raise ShapeError(
            f"cannot get a ragged rank of {output_ragged_rank} from variants of rank {rank} "
            f"whose input_ragged_rank is {input_ragged_rank}"
        )
    return output_ragged_rank - rank


@shape_rule("RaggedTensorFromVariant")
def _decoded_shapes(
    encoded: Fact, *, input_ragged_rank: int, output_ragged_rank: int
) -> tuple[list[Shape], Shape]:
    if encoded.shape.rank is not None:
        _inner_rank(encoded.shape.rank, input_ragged_rank, output_ragged_rank)
    return [Shape([None])] * output_ragged_rank, UNKNOWN


@kernel("RaggedTensorFromVariant")
def _from_variant(
    encoded: Array,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType,
) -> tuple[list[Array], Array]:
    inner_rank = _inner_rank(encoded.ndim, input_ragged_rank, output_ragged_rank)
    types, items = (Tsplits,) * inner_rank + (Tvalues,), encoded.ravel().tolist()
    for item in items:
        if not (isinstance(item, Components) and item.kind == RAGGED and item.dtypes == types):
            raise InvalidArgumentError(
                f"needs ragged tensors of {Tvalues} with {inner_rank} row splits of {Tsplits}, "
                f"but got {'a variant that was never set' if is_blank(item) else item}"
            )
    if not encoded.ndim:
        return list(items[0].values[:-1]), items[0].values[-1]
    flat = [item.values[-1] for item in items] or [np.zeros(0, Tvalues.numpy)]
    if not output_ragged_rank:
        if len(shapes := {x.shape for x in flat}) > 1:
            raise ShapeError(f"cannot stack values of the shapes {sorted(map(list, shapes))}")
        return [], np.stack(flat) if items else flat[0]
    if not all(x.ndim for x in flat):
        raise ShapeError("cannot make a row of a ragged tensor from a scalar")
    check_expansion(int64, [math.prod(filter(None, encoded.shape))], encoded.nbytes)
    lengths: list[Any] = [
        np.full(math.prod(encoded.shape[:axis]), encoded.shape[axis])
        for axis in range(1, encoded.ndim)
    ]
    lengths.append([len(item.values[0]) - bool(inner_rank) for item in items])
    for level in range(inner_rank):
        lengths.append(np.concatenate([np.diff(item.values[level]) for item in items] or [[]]))
    # A row with no values need not know the inner sizes.
    values = np.concatenate([x for x in flat if len(x)] or flat[:1])
    return [splits_of(np.asarray(x, np.int64), Tsplits) for x in lengths], values


@shape_rule("RaggedTensorToVariantGradient")
def _values_shape(grads: Fact, splits: Fact, shape: Fact) -> Shape:
    return shape.as_shape()


@kernel("RaggedTensorToVariantGradient")
def _to_variant_gradient(grads: Array, splits: Array, shape: Array, *, Tvalues: DType) -> Array:
    """A variant that was never set stands for as many zeros as its row has values."""
    sizes, pieces = shape.tolist(), [np.zeros(0, Tvalues.numpy)]
    has_rows = bool(grads.ndim and splits.ndim and any(map(is_blank, grads.flat)))
    lengths = np.diff(splits.ravel().astype(np.int64))
    if has_rows and (len(lengths) != grads.size or lengths.min() < 0 or lengths.sum() > sizes[0]):
        raise InvalidArgumentError(f"has row splits that do not fit {grads.size} rows of {sizes}")
    for row, item in enumerate(grads.flat):
        if isinstance(item, Components) and item.kind == RAGGED and item.dtypes[-1] is Tvalues:
            pieces.append(item.values[-1].ravel())
        elif not is_blank(item):
            raise InvalidArgumentError(f"needs ragged tensors of {Tvalues}, but got {item}")
        else:
            count = (
                lengths[row] * math.prod(sizes[1:]) if has_rows else math.prod(sizes) // grads.size
            )
            pieces.append(stated_zeros([count], Tvalues))
    return np.concatenate(pieces).reshape(sizes)


def _spec_class(metadata: bytes) -> int:
    """The class of the type spec in a CompositeTensorVariantMetadata, whose one field it is."""
    try:
        spec = b"".join(protos.BytesList.FromString(metadata).value)
        return protos.TypeSpecProto.FromString(spec).type_spec_class
    except DecodeError:
        raise InvalidArgumentError("cannot read its metadata as a type spec") from None


@shape_rule("CompositeTensorVariantFromComponents")
def _composite_shape(components: list[Fact]) -> Shape:
    return SCALAR


@kernel("CompositeTensorVariantFromComponents")
def _from_components(
    components: list[Array], *, metadata: str, Tcomponents: tuple[DType, ...]
) -> Array:
    return boxed(Components(COMPOSITE, components, Tcomponents, attr_bytes(metadata)))


@shape_rule("CompositeTensorVariantToComponents")
def _component_shapes(encoded: Fact, *, Tcomponents: tuple[DType, ...]) -> list[Shape]:
    encoded.shape.with_rank(0, "a composite tensor")
    return [UNKNOWN] * len(Tcomponents)


@kernel("CompositeTensorVariantToComponents")
def _to_components(encoded: Array, *, metadata: str, Tcomponents: tuple[DType, ...]) -> list[Array]:
    item = held(encoded, Components)
    if (item.kind, item.dtypes) != (COMPOSITE, Tcomponents):
        raise InvalidArgumentError(f"needs a composite of {list(Tcomponents)}, but got {item}")
    if (wanted := _spec_class(attr_bytes(metadata))) != (found := _spec_class(item.metadata)):
        raise InvalidArgumentError(f"needs a type spec of class {wanted}, but got class {found}")
    return list(item.values)
