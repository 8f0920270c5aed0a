"""Constants, placeholders, identities, shapes and checks."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from ...schemas.tensors import Literal
from ..effects import Effect, declare_effects
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

IDENTITIES = (
    "Identity",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
    "DeepCopy",
    "GuaranteeConst",
)
"""They pass one value on. Arrays are never written to, so not even a copy needs to copy."""
declare_effects("DeepCopy", "GuaranteeConst", effects=Effect.NONE)


@shape_rule("Const", "HostConst")
def _const_shape(*, value: Literal, dtype: DType) -> Shape:
    if value.dtype is not dtype:
        raise InvalidArgumentError(f"declares the dtype {dtype}, but its value is {value.dtype}")
    return value.shape


@kernel("Const", "HostConst")
def _const(*, value: Literal) -> Array:
    return value.array


@shape_rule("Placeholder", "PlaceholderV2")
def _placeholder_shape(*, shape: Shape) -> Shape:
    return shape


@kernel("Placeholder", "PlaceholderV2", needs_runtime=True)
def _placeholder(*, dtype: DType, shape: Shape) -> NoReturn:
    hint = "A placeholder is built inside `with graph.as_default()`, and fed by Session.run."
    raise InvalidArgumentError(f"needs to be fed a value of type {dtype}{shape}", hint=hint)


@shape_rule("PlaceholderWithDefault")
def _default_shape(default: Fact, *, shape: Shape) -> Shape:
    shape.merge_with(default.shape, "shapes for the placeholder and its default")
    return shape


@shape_rule(*IDENTITIES, "RefIdentity", "DebugGradientIdentity", "DebugGradientRefIdentity")
def _same(value: Fact) -> Fact:
    return value


@kernel(*IDENTITIES, "RefIdentity", "DebugGradientIdentity", "EnsureShape")
@kernel("DebugGradientRefIdentity", effects=Effect.READS_VARIABLE)
def _identity(value: Array) -> Array:
    return value


kernel("PlaceholderWithDefault", needs_runtime=True)(_identity)


@shape_rule("IdentityN")
def _all_the_same(values: list[Fact]) -> list[Fact]:
    return values


@kernel("IdentityN")
def _identity_n(values: list[Array]) -> list[Array]:
    return values


@shape_rule("EnsureShape")
def _ensured(value: Fact, *, shape: Shape) -> Shape:
    if not value.shape.is_compatible_with(shape):
        raise ShapeError(f"expects shape {shape}, but got {value.shape}")
    return value.shape.merge_with(shape)


@shape_rule("NoOp", "ControlTrigger")
@kernel("NoOp", "ControlTrigger", needs_runtime=True)
def _nothing() -> None:
    return None


@shape_rule("Shape")
def _one_size_per_axis(value: Fact) -> Shape:
    return Shape([value.shape.rank])


@kernel("Shape")
def _shape(value: Array, *, out_type: DType) -> Array:
    return np.array(value.shape, out_type.numpy)


@shape_rule("ShapeN")
def _one_size_per_axis_each(values: list[Fact]) -> list[Shape]:
    return [_one_size_per_axis(value) for value in values]


@kernel("ShapeN")
def _shape_n(values: list[Array], *, out_type: DType) -> list[Array]:
    return [_shape(value, out_type=out_type) for value in values]


@shape_rule("Size", "Rank")
def _scalar(value: Fact) -> Shape:
    return SCALAR


@kernel("Size")
def _size(value: Array, *, out_type: DType) -> Array:
    return np.array(value.size, out_type.numpy)


@kernel("Rank")
def _rank(value: Array) -> Array:
    return np.array(value.ndim, np.int32)


@shape_rule("CheckNumerics", "CheckNumericsV2")
def _checked_shape(value: Fact) -> Shape:
    return value.shape


@kernel("CheckNumerics", "CheckNumericsV2", effects=Effect.ASSERTS)
def _check_numerics(value: Array, *, message: str) -> Array:
    if not np.isfinite(value).all():
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(value).any()]
        raise InvalidArgumentError(f"{message!r}: the tensor holds {' and '.join(found)}")
    return value


@shape_rule("Assert")
def _assert_shape(condition: Fact, data: list[Fact]) -> None:
    condition.shape.with_rank(0, "a condition")


@kernel("Assert", effects=Effect.ASSERTS)
def _assert(condition: Array, data: list[Array], *, summarize: int) -> None:
    if not condition:
        shown = " ".join(summary(value, summarize) for value in data)
        raise InvalidArgumentError(f"assertion failed: {shown}")


def summary(value: Array, limit: int) -> str:
    """The first elements as text, or all of them for a negative limit."""
    items = value.ravel()[: None if limit < 0 else limit].tolist()
    texts = [repr(x.decode(errors="replace")) if type(x) is bytes else str(x) for x in items]
    return f"[{' '.join(texts)}{'...' if len(items) < value.size else ''}]"
