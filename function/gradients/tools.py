"""Shapes and zeros for gradient rules, which use what is static and compute the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...graph import ops
from ...graph.seam import apply, call
from ...graph.tensor import Tensor
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.dtypes import DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN, Shape


def is_differentiable(dtype: DType) -> bool:
    """Whether the dtype has gradients. A variable's is like its value, and a list's is a list."""
    return dtype.is_floating or dtype.is_complex or dtype.is_handle


def is_array_handle(fact: Fact) -> bool:
    """Whether it is a TensorArray's. Only those and stacks have handles that are not scalars."""
    return fact.dtype is dtypes.resource and fact.shape.dims == (2,)


def static_shape(x: Tensor) -> Shape:
    """The inferred shape of a tensor or a variable's value, without a file's shape hints."""
    fact = x.fact
    if x.dtype is dtypes.resource:
        return fact.contents[0].shape if fact.contents else UNKNOWN
    return fact.shape


def shape_of(x: Tensor, dtype: DType = dtypes.int32) -> Any:
    """The sizes of a tensor or variable: an array if they are static, and otherwise a tensor."""
    shape = static_shape(x)
    if shape.is_fully_defined:
        return np.array(shape.sizes, dtype.numpy)
    return call("VariableShape" if x.dtype is dtypes.resource else "Shape", x, out_type=dtype)


def size_along(x: Tensor, axis: int) -> Any:
    size = static_shape(x)[axis]
    return shape_of(x)[axis] if size is None else size


def rank_of(x: Tensor) -> Any:
    rank = static_shape(x).rank
    return ops.size(shape_of(x)) if rank is None else rank


def as_number(value: Any, like: Tensor) -> Any:
    """A count as a float, or cast to the dtype of `like` if it is a tensor."""
    return ops.cast(value, like.dtype.base) if isinstance(value, Tensor) else float(value)


def reshape_like(grad: Tensor, x: Tensor) -> Tensor:
    return ops.reshape(grad, shape_of(x))


def zeros_for(x: Tensor, dtype: DType | None = None) -> Tensor:
    """A gradient of zero. `dtype` is that of a variable, whose handle may not tell."""
    contents = x.fact.contents
    if x.dtype is dtypes.variant:
        if not contents or contents[0].dtype is dtypes.variant:
            return ops.zeros_like(x)
        return unset_list(x, contents[0].dtype)
    if x.dtype is not dtypes.resource:
        return ops.zeros(shape_of(x), x.dtype.base)
    if dtype is None and not contents:
        raise InvalidArgumentError(f"cannot tell the dtype of the variable {x.describe()}")
    return ops.zeros(shape_of(x), dtype or contents[0].dtype)


def unset_list(x: Tensor, dtype: DType) -> Tensor:
    """A list as long as `x` whose elements read as zeros, in whatever shape is asked for."""
    length = call("TensorListLength", x)
    return call("TensorListReserve", element_shape(x), length, element_dtype=dtype)


def element_shape(items: Tensor) -> Any:
    """The static shape of a list's elements, as an `element_shape` input."""
    contents = items.fact.contents
    return stated(contents[0].shape if contents else UNKNOWN)


def stated(shape: Shape) -> Any:
    return np.array([-1 if n is None else n for n in shape] if shape else -1, np.int32)


def unbroadcast(grad: Tensor, x: Tensor, *others: Shape) -> Tensor:
    """Sum a gradient over the axes along which `x` was repeated to fit the other shapes."""
    shape = static_shape(x)
    axes = _repeated_axes(shape, others)
    if axes is None:
        sizes = shape_of(x)
        repeated = apply("BroadcastGradientArgs", (sizes, shape_of(grad))).outputs[0]
        return ops.reshape(ops.reduce_sum(grad, repeated), sizes)
    if inner := [axis for axis in axes if axis >= -len(shape)]:
        grad = ops.reduce_sum(grad, inner, keepdims=True)
    added = len(axes) - len(inner)
    return ops.reduce_sum(grad, list(range(added))) if added else grad


def _repeated_axes(shape: Shape, others: tuple[Shape, ...]) -> list[int] | None:
    """The broadcast axes, as negative numbers. None if they depend on unknown sizes."""
    if not (shape and all(others)):
        return None
    axes = []
    for axis in range(-max(map(len, others)), 0):
        if axis < -len(shape):
            axes.append(axis)
        elif shape[axis] in (1, None) and any(axis >= -len(x) and x[axis] != 1 for x in others):
            if shape[axis] is None:
                return None
            axes.append(axis)
    return axes


def batch_shape(matrices: Tensor) -> Shape:
    """The batch axes of some matrices, followed by two axes of size 1."""
    return static_shape(matrices)[:-2] + Shape([1, 1])


def masked(grad: Tensor, mask: Any) -> Tensor:
    """The gradient where the mask is true, and else zero, even if it is NaN there."""
    return ops.where(mask, grad, 0)
