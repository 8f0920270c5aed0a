"""Ops that pack sparse tensors into strings or variants, and unpack them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ...schemas.dtypes import Array, DType, int64, string
from ...schemas.errors import (
    InvalidArgumentError,
    ShapeError,
)
from ...schemas.shapes import Dim, Shape, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import TENSOR, Components
from .serialization import packed_proto, tensor_in
from .sparse import Sparse, SparseShapes, check_sparse, count_and_rank, sparse_shapes
from .strings import strings_from


def batch_size(indices: Fact, values: Fact, shape: Fact) -> Dim:
    """The first size of a sparse tensor that is to be unstacked."""
    count_and_rank(indices, values, shape)
    return shape.as_shape().with_rank_at_least(2, "a batch of sparse tensors")[0]


def unstack_sparse(indices: Array, values: Array, shape: Array) -> list[Sparse]:
    check_sparse(indices, shape)
    check_expansion(int64, [shape[0], 64], indices.nbytes)  # Each part is three arrays.
    bounds = indices[:, 0].searchsorted(np.arange(shape[0] + 1)).tolist()
    return [(indices[a:b, 1:], values[a:b], shape[1:]) for a, b in itertools.pairwise(bounds)]


def stack_sparse(parts: Sequence[Sparse], batch: tuple[int, ...]) -> Sparse:
    """One sparse tensor, with these leading sizes and room for the largest part."""
    if not parts:
        raise InvalidArgumentError("needs at least one sparse tensor")
    for number, (indices, values, shape) in enumerate(parts):
        if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
            raise ShapeError(
                f"cannot make sparse tensor {number} from indices {Shape(indices.shape)}, values "
                f"{Shape(values.shape)} and sizes {Shape(shape.shape)}"
            )
        merge_dims(len(parts[0][2]), len(shape), "ranks for the sparse tensors")
    all_indices, all_values, shapes = zip(*parts, strict=True)
    places = np.indices(batch, np.int64).reshape(len(batch), len(parts)).T
    leading = places.repeat([len(x) for x in all_values], 0)
    sizes = np.array([*batch, *np.max(shapes, 0)], np.int64)
    return np.hstack([leading, np.concatenate(all_indices)]), np.concatenate(all_values), sizes


@shape_rule("SerializeSparse")
def _triple_shape(indices: Fact, values: Fact, shape: Fact) -> Shape:
    count_and_rank(indices, values, shape)
    return Shape([3])


@kernel("SerializeSparse")
def _serialize_sparse(*parts: Array, T: DType, out_type: DType) -> Array:
    pairs = zip(parts, (int64, T, int64), strict=True)
    if out_type is string:
        return strings_from(packed_proto(x, dtype).SerializeToString() for x, dtype in pairs)
    return np.fromiter((Components(TENSOR, [x], (dtype,)) for x, dtype in pairs), object)


@shape_rule("SerializeManySparse")
def _triples_shape(indices: Fact, values: Fact, shape: Fact) -> Shape:
    return Shape([batch_size(indices, values, shape), 3])


@kernel("SerializeManySparse")
def _serialize_many(
    indices: Array, values: Array, shape: Array, *, T: DType, out_type: DType
) -> Array:
    parts = unstack_sparse(indices, values, shape)
    rows = [_serialize_sparse(*part, T=T, out_type=out_type) for part in parts]
    return np.array(rows, object).reshape(-1, 3)


@shape_rule("DeserializeSparse")
def _unpacked_shapes(triples: Fact) -> SparseShapes:
    last = triples.shape.with_rank_at_least(1, "serialized sparse tensors")[-1]
    merge_dims(last, 3, "sizes for the last axis and a sparse tensor's parts")
    return sparse_shapes(None, None)


@shape_rule("DeserializeManySparse")
def _many_unpacked_shapes(triples: Fact) -> SparseShapes:
    triples.shape.with_rank(2, "serialized sparse tensors")
    return _unpacked_shapes(triples)


@kernel("DeserializeSparse", "DeserializeManySparse")
def _deserialize_sparse(triples: Array, *, dtype: DType) -> Sparse:
    parts = [
        (tensor_in(indices, int64), tensor_in(values, dtype), tensor_in(shape, int64))
        for indices, values, shape in triples.reshape(-1, 3).tolist()
    ]
    return stack_sparse(parts, triples.shape[:-1])
