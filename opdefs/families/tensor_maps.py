"""Tensor maps: immutable dictionaries from tensors to tensors."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType
from ...schemas.errors import (
    InvalidArgumentError,
)
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import TensorMap, held, stacked


def _hashable(key: Array, dtype: DType) -> Hashable:
    if dtype.is_handle:
        raise InvalidArgumentError(f"cannot use a {dtype} as a key")
    return dtype.name, key.shape, tuple(key.ravel().tolist())


def _present(items: TensorMap, key: Array, dtype: DType) -> Hashable:
    if (at := _hashable(key, dtype)) not in items.entries:
        raise InvalidArgumentError(f"the map has no key {np.array2string(key, threshold=8):.80}")
    return at


@shape_rule(
    "EmptyTensorMap", "TensorMapSize", "TensorMapInsert", "TensorMapErase", "TensorMapHasKey"
)
def _scalar_shape(*inputs: Fact) -> Shape:
    return inputs[0].shape.with_rank(0, "a map") if inputs else SCALAR


@shape_rule("TensorMapLookup", "TensorMapStackKeys")
def _any_shape(handle: Fact, *key: Fact) -> Shape:
    handle.shape.with_rank(0, "a map")
    return UNKNOWN


@kernel("EmptyTensorMap")
def _empty() -> Array:
    return boxed(TensorMap({}))


@kernel("TensorMapSize")
def _size(handle: Array) -> Array:
    return np.array(len(held(handle, TensorMap).entries), np.int32)


@kernel("TensorMapInsert")
def _insert(
    handle: Array, key: Array, value: Array, *, key_dtype: DType, value_dtype: DType
) -> Array:
    entry = {_hashable(key, key_dtype): (key, value, value_dtype)}
    return boxed(TensorMap(held(handle, TensorMap).entries | entry))


@kernel("TensorMapErase")
def _erase(handle: Array, key: Array, *, key_dtype: DType) -> Array:
    items = held(handle, TensorMap)
    entries = dict(items.entries)
    del entries[_present(items, key, key_dtype)]
    return boxed(TensorMap(entries))


@kernel("TensorMapHasKey")
def _has_key(handle: Array, key: Array, *, key_dtype: DType) -> Array:
    return np.array(_hashable(key, key_dtype) in held(handle, TensorMap).entries)


@kernel("TensorMapLookup")
def _lookup(handle: Array, key: Array, *, key_dtype: DType, value_dtype: DType) -> Array:
    items = held(handle, TensorMap)
    _, value, dtype = items.entries[_present(items, key, key_dtype)]
    if dtype is not value_dtype:
        raise InvalidArgumentError(f"the map holds {dtype} under this key, not {value_dtype}")
    return value


@kernel("TensorMapStackKeys")
def _stack_keys(handle: Array, *, key_dtype: DType) -> Array:
    """In the order of insertion. TensorFlow promises none."""
    keys = [key for key, _, _ in held(handle, TensorMap).entries.values()]
    if not keys:
        raise InvalidArgumentError("cannot stack the keys of an empty map")
    if any((key.dtype, key.shape) != (key_dtype.numpy, keys[0].shape) for key in keys):
        raise InvalidArgumentError(f"needs keys of {key_dtype} that all have one shape")
    return stacked(enumerate(keys), (len(keys), *keys[0].shape), key_dtype)
