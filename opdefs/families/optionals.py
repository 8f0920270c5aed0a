"""Optional values, which carry a branch's intermediate results to its gradient."""

from __future__ import annotations

import numpy as np

from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType, variant
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from ..variants import OptionalValue, held


@shape_rule("OptionalFromValue", "OptionalNone")
def _optional_shape(components: list[Fact] | None = None) -> Fact:
    return Fact(variant, SCALAR, tuple(x.without_value() for x in components or ()))


@kernel("OptionalFromValue")
def _from_value(components: list[Array], *, Toutput_types: tuple[DType, ...]) -> Array:
    return boxed(OptionalValue(components, Toutput_types))


@kernel("OptionalNone")
def _none() -> Array:
    return boxed(OptionalValue())


@shape_rule("OptionalHasValue")
def _has_value_shape(optional: Fact) -> Shape:
    return optional.shape.with_rank(0, "an optional")


@kernel("OptionalHasValue")
def _has_value(optional: Array) -> Array:
    return np.array(held(optional, OptionalValue).values is not None)


@shape_rule("OptionalGetValue")
def _value_shapes(optional: Fact, *, output_shapes: tuple[Shape, ...]) -> list[Shape]:
    optional.shape.with_rank(0, "an optional")
    return list(output_shapes)


@kernel("OptionalGetValue")
def _get_value(
    optional: Array, *, output_types: tuple[DType, ...], output_shapes: tuple[Shape, ...]
) -> list[Array]:
    content = held(optional, OptionalValue)
    if content.values is None or content.dtypes != output_types:
        raise InvalidArgumentError(f"needs values of types {list(output_types)}, but got {content}")
    for value, shape in zip(content.values, output_shapes, strict=True):
        if not shape.is_compatible_with(value.shape):
            raise ShapeError(f"expects shape {shape}, but the optional holds {Shape(value.shape)}")
    return content.values
