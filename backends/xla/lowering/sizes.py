"""Shapes as values, and arithmetic on sizes that may be symbolic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....opdefs.binding import Binding
from ....opdefs.kernels import instantiate
from ....schemas.dtypes import DType
from ..values import sizes_array
from .table import lowering

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": jax.core.max_dim,
    "Minimum": jax.core.min_dim,
}
# Their kernels work on arrays of objects.
_BY_KERNEL = {"Pack", "Unpack", "ConcatV2", "Split", "SplitV", "StridedSlice", "Slice", "Prod"}
_BY_KERNEL |= {"Reshape", "ExpandDims", "Squeeze", "Gather", "GatherV2", "ReverseV2", "Transpose"}


def computed(binding: Binding, inputs: Sequence[Any]) -> list[Any] | None:
    """The results of an op on known integers of which some are symbolic, if they stay known."""
    kind, types = binding.spec.name, binding.output_dtypes
    if not all(dtype.is_integer for dtype in types):
        return None
    if kind in _ARITHMETIC:
        result = np.frompyfunc(_ARITHMETIC[kind], 2, 1)(*(x.astype(object) for x in inputs))
    elif kind == "Cast" and types[0].numpy.itemsize >= 4:
        result = inputs[0]
    elif kind in _BY_KERNEL and not any(x.dtype.hasobject for x in _parameters(kind, inputs)):
        if kind == "Pack":
            inputs = [x.astype(object) for x in inputs]
        result = instantiate(binding)(*inputs)
    else:
        return None
    return list(map(sizes_array, [result] if len(types) == 1 else result, types))


def _parameters(kind: str, inputs: Sequence[Any]) -> Sequence[Any]:
    return {"Pack": (), "ConcatV2": inputs[-1:], "Split": inputs[:1]}.get(kind, inputs[1:])


@lowering("Shape")
def _shape(value: Any, *, out_type: DType) -> Any:
    return sizes_array(value.shape, out_type)


@lowering("ShapeN")
def _shapes(values: list[Any], *, out_type: DType) -> list[Any]:
    return [sizes_array(value.shape, out_type) for value in values]


@lowering("Size")
def _size(value: Any, *, out_type: DType) -> Any:
    return sizes_array(math.prod(value.shape), out_type)


@lowering("Rank")
def _rank(value: Any) -> int:
    return value.ndim


@lowering("Range")
def _range(start: Any, limit: Any, delta: Any, *, Tidx: DType) -> Any:
    if Tidx.is_integer:
        return jnp.arange(start.item(), limit.item(), delta.item(), Tidx.numpy)
    count = math.ceil(((limit - start) / delta).item())
    return start + jnp.arange(count).astype(Tidx.numpy) * delta
