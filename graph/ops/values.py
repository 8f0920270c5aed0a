"""Where values enter a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.arrays import as_array
from ...schemas.dtypes import DType, DTypeLike, as_dtype
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape, ShapeLike
from ...schemas.tensors import Literal
from ..seam import apply, call, current_handler
from ..taping import open_tapes
from ..tensor import EagerTensor, Operand, Tensor, operands_in


def constant(
    value: Any,
    dtype: DTypeLike | None = None,
    shape: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """A value as a tensor. `shape` reshapes it, or repeats a single value.

    Python and numpy values are copied. Tensors and Variables, also in lists, keep their gradients.
    """
    if not isinstance(value, np.ndarray | float | int) and _may_have_gradient(value):
        tensor = _converted(value, None if dtype is None else as_dtype(dtype))
        return identity(tensor if shape is None else _shaped(tensor, Shape(shape)), name)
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


def _may_have_gradient(value: Any) -> bool:
    """Otherwise the values of its tensors are at hand, and are all that matters."""
    operands = operands_in(value)
    if not all(isinstance(x, EagerTensor) for x in operands):
        return True
    floats = [x for x in operands if x.dtype.is_floating or x.dtype.is_complex]
    return bool(floats and (open_tapes or getattr(current_handler().destination, "is_tracing", 0)))


def _converted(value: Any, dtype: DType | None) -> Tensor:
    if not (operands := operands_in(value)):
        return constant(value, dtype)
    if not isinstance(value, Operand):
        dtype = dtype or _common_dtype([x.dtype.base for x in operands])
        return call("Pack", [_converted(item, dtype) for item in value])
    tensor = value.as_tensor()
    if dtype is None or tensor.dtype.base is dtype:
        return tensor
    source = tensor.dtype.base
    is_real = source.is_floating or source.is_integer or source is dtypes.bool_
    is_inexact = dtype.is_complex or dtype.is_floating
    is_wider = dtype.is_integer and np.can_cast(source.numpy, dtype.numpy)
    if (is_real and (is_inexact or is_wider)) or (source.is_complex and dtype.is_complex):
        return call("Cast", tensor, DstT=dtype)
    if isinstance(tensor, EagerTensor):
        return constant(tensor.numpy(), dtype)
    raise InvalidArgumentError(
        f"cannot convert {tensor.describe()} to {dtype}, which might change it",
        hint="Use ops.cast.",
    )


def _common_dtype(types: list[DType]) -> DType:
    if len(set(types)) == 1:
        return types[0]
    try:
        return dtypes.of_numpy(np.result_type(*[x.numpy for x in types]))
    except TypeError:
        raise InvalidArgumentError(f"cannot make one tensor of {types}") from None


def _shaped(tensor: Tensor, shape: Shape) -> Tensor:
    sizes = np.array(shape.sizes, np.int64)
    if tensor.shape.size == 1:
        return call("BroadcastTo", call("Reshape", tensor, sizes[:0]), sizes)
    return call("Reshape", tensor, sizes)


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
