"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule

# A bare ufunc is the cheapest kernel to call, and back ends can give it a buffer to write to.
UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.absolute,
    "Exp": np.exp,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Tanh": np.tanh,
}
BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Greater": np.greater,
    "Less": np.less,
    "LogicalAnd": np.logical_and,
    "Mul": np.multiply,
    "Sub": np.subtract,
}

for _op_type, _function in (UNARY | BINARY).items():
    kernel(_op_type)(_function)


@shape_rule(*UNARY, "Cast")
def unchanged(x: Fact) -> Shape:
    return x.shape


@shape_rule(*BINARY)
def broadcast(x: Fact, y: Fact) -> Shape:
    return x.shape.broadcast(y.shape)


@kernel("Cast")
def _cast(x: Array, *, DstT: DType) -> Array:
    return x.astype(DstT.numpy, copy=False)
