"""TensorSpec: the dtype and shape that a function accepts for one argument."""

from __future__ import annotations

from typing import Any

from ..graph.operands import as_tensor
from ..graph.tensor import Tensor
from ..schemas.dtypes import DTypeLike, as_dtype
from ..schemas.errors import InvalidArgumentError
from ..schemas.public import public
from ..schemas.shapes import Shape, ShapeLike


@public("__init__ shape dtype name")
class TensorSpec:
    """The tensors that an argument accepts. None stands for an unknown size or rank."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, shape: ShapeLike, dtype: DTypeLike = "float32", name: str | None = None):
        self.shape = Shape(shape)
        """What all the tensors that fit it have in common."""
        self.dtype = as_dtype(dtype)
        """The type of their elements."""
        self.name = name
        """The name of the input, in place of the parameter's."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self._parts())

    def _parts(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.name

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        dims = None if self.shape.dims is None else list(self.shape.dims)
        return f"TensorSpec({dims}, {self.dtype.name!r}{name})"


def fitted(value: Any, spec: TensorSpec) -> Tensor:
    """Convert a value to a tensor, and check it against the spec."""
    tensor = as_tensor(value, spec.dtype)
    if tensor.dtype.base is not spec.dtype or not spec.shape.is_compatible_with(tensor.shape):
        raise InvalidArgumentError(
            f"should be {spec.dtype}{spec.shape}, but is {tensor.describe()}"
        )
    return tensor
