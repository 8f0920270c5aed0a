"""Where values enter a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.arrays import as_array
from ...schemas.dtypes import DTypeLike, as_dtype
from ...schemas.errors import ShapeError
from ...schemas.shapes import Shape, ShapeLike
from ...schemas.tensors import Literal
from ..seam import apply, call
from ..tensor import EagerTensor, Tensor


def constant(
    value: Any,
    dtype: DTypeLike | None = None,
    shape: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """A copy of a Python or numpy value. `shape` reshapes it, or repeats a single value."""
    if dtype is None and isinstance(value, EagerTensor):
        dtype = value.dtype
    array, dtype = as_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        wanted = Shape(shape)
        if array.size not in (1, wanted.size):
            raise ShapeError(f"a constant of shape {wanted} cannot hold {array.size} values")
        array = np.broadcast_to(
            array.reshape(() if array.size == 1 else wanted.sizes), wanted.sizes
        )
    return call("Const", value=Literal.adopt(array.copy(), dtype), dtype=dtype, name=name)


def placeholder(dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """An input of a graph, which a run must feed. None stands for an unknown size or rank."""
    return call("Placeholder", dtype=dtype, shape=shape, name=name)


def placeholder_with_default(input: Any, shape: ShapeLike, name: str | None = None) -> Tensor:
    """An input of a graph that is `input` unless a run feeds it."""
    return call("PlaceholderWithDefault", input, shape=shape, name=name)


def identity(input: Any, name: str | None = None) -> Tensor:
    """The same value, under a name of its own."""
    return apply("Identity", (input,), None, name).outputs[0]


def no_op(name: str | None = None) -> Any:
    """An operation that does nothing, for gathering control dependencies."""
    return apply("NoOp", (), None, name)
