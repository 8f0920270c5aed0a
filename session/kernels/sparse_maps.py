"""Sparse tensors that are set aside under integer handles, so that a queue can batch them."""

from __future__ import annotations

import itertools

import numpy as np

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.families.sparse import Sparse, SparseShapes, count_and_rank, sparse_shapes
from ...opdefs.families.sparse_serialization import batch_size, stack_sparse, unstack_sparse
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.concurrency import Lock
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import SCALAR, Shape


class SparseTensorsMap:
    def __init__(self) -> None:
        self._items: dict[int, tuple[DType, Sparse]] = {}
        self._handles = itertools.count()
        self._lock = Lock()

    def add(self, parts: Sparse, dtype: DType) -> int:
        indices, values, shape = parts
        with self._lock:
            handle = next(self._handles)
            self._items[handle] = dtype, (indices.copy(), values.copy(), shape.copy())
        return handle

    def take(self, handles: list[int], dtype: DType) -> Sparse:
        """Stack and remove these tensors. If that fails, none is removed."""
        with self._lock:
            if len(set(handles)) < len(handles):
                raise InvalidArgumentError("cannot take a sparse tensor twice")
            for handle in handles:
                if self._items.get(handle, [None])[0] is not dtype:
                    raise InvalidArgumentError(f"has no sparse tensor of {dtype} under {handle}")
            stacked = stack_sparse([self._items[handle][1] for handle in handles], (len(handles),))
            for handle in handles:
                del self._items[handle]
        return stacked


def _map_of(site: Site) -> SparseTensorsMap:
    attrs = site.binding.attrs
    name = attrs["shared_name"] or site.name
    return site.runtime.resource(SparseTensorsMap, attrs["container"], name, SparseTensorsMap)


@shape_rule("AddSparseToTensorsMap")
def _handle_shape(indices: Fact, values: Fact, shape: Fact) -> Shape:
    count_and_rank(indices, values, shape)
    return SCALAR


@kernel("AddSparseToTensorsMap", effects=Effect.WRITES_RESOURCE)
def _add(indices: Array, values: Array, shape: Array, *, site: Site, T: DType) -> Array:
    return np.array(_map_of(site).add((indices, values, shape), T), np.int64)


@shape_rule("AddManySparseToTensorsMap")
def _handles_shape(indices: Fact, values: Fact, shape: Fact) -> Shape:
    return Shape([batch_size(indices, values, shape)])


@kernel("AddManySparseToTensorsMap", effects=Effect.WRITES_RESOURCE)
def _add_many(indices: Array, values: Array, shape: Array, *, site: Site, T: DType) -> Array:
    store, parts = _map_of(site), unstack_sparse(indices, values, shape)
    handles = np.empty(len(parts), np.int64)
    # TensorFlow numbers the empty rows last.
    for row in sorted(range(len(parts)), key=lambda row: not len(parts[row][1])):
        handles[row] = store.add(parts[row], T)
    return handles


@shape_rule("TakeManySparseFromTensorsMap")
def _taken_shapes(handles: Fact) -> SparseShapes:
    handles.shape.with_rank(1, "handles")
    return sparse_shapes(None, None)


@kernel("TakeManySparseFromTensorsMap", effects=Effect.WRITES_RESOURCE)
def _take_many(handles: Array, *, site: Site, dtype: DType) -> Sparse:
    return _map_of(site).take(handles.tolist(), dtype)
