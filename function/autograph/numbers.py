"""Tensors that stand for Python's numbers, which take the dtype of the tensor that they meet."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...graph.operation import GraphTensor
from ...graph.seam import call
from ...graph.tensor import Operand, Tensor, refusal
from ...schemas import dtypes

_ARITHMETIC = frozenset(
    ("AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "FloorMod", "Pow", "Neg", "Cast", "Const")
)


class _Unsettled(NamedTuple):
    start: int | float
    is_counter: bool
    """A narrow type might not count far enough."""


class Numbers:
    def __init__(self) -> None:
        self.tensors: set[Tensor] = set()
        """Those that hold what would be a number if Python ran the function."""
        self._rounded: set[Tensor] = set()
        """Those of them whose number float32 may have rounded."""
        self.unsettled: dict[Tensor, _Unsettled] = {}
        """The loop variables that began as numbers, until an op reads them."""

    def add_loop_variable(self, parameter: Tensor, start: int | float, is_counter: bool) -> None:
        self.unsettled[parameter] = _Unsettled(start, is_counter and type(start) is int)
        if self.unsettled[parameter].is_counter:
            self.tensors.add(parameter)

    def add_if_number(self, tensor: Tensor, values: list[Any]) -> None:
        """For a tensor that holds one of these values."""
        if all(map(self._is_number, values)):
            self.tensors.add(tensor)
            if any(map(self._is_rounded, values)):
                self._rounded.add(tensor)

    def _is_rounded(self, value: Any) -> bool:
        if type(value) is float:
            return not abs(value) < 2**24 or float(np.float32(value)) != value
        is_narrow = isinstance(value, Tensor) and value.dtype is dtypes.float32
        return is_narrow and (value not in self.tensors or value in self._rounded)

    def _is_number(self, value: Any) -> bool:
        """Whether it is a number, a tensor that stands for one, or arithmetic on those."""
        if type(value) is not GraphTensor:
            return type(value) in (int, float)
        found, has_number = [value], False
        for tensor in found:  # It grows as inputs are found.
            if tensor in self.tensors:
                has_number = True
            elif tensor.op.type in _ARITHMETIC and tensor.ndim == 0 and len(found) < 32:
                found += tensor.op.inputs
            else:
                return False
        return has_number

    def promoted(self, a: Any, b: Any) -> tuple[Any, Any]:
        """The operands of a binary operator, with any number among them converted."""
        return self._like(a, b), self._like(b, a)

    def _like(self, value: Any, other: Any) -> Any:
        if type(value) is not GraphTensor:
            return value
        own = value.dtype
        if type(other) is float and own.is_integer:
            dtype = dtypes.float32
        elif isinstance(other, Operand) and other not in self.unsettled:
            dtype = other.dtype.base
        else:
            return value
        is_inexact = dtype.is_floating or dtype.is_complex
        if dtype is own or not (is_inexact or (own.is_integer and dtype is dtypes.int64)):
            return value
        if not self._is_number(value):
            return value
        if self._is_rounded(value) and dtype in (dtypes.float64, dtypes.complex128):
            raise refusal(
                f"a Python float that depends on a tensor is a float32 now, and meets a {dtype}",
                f"Write it as ops.constant(number, '{dtype}'), so that it keeps its digits.",
            )
        if own is dtypes.float32 and type(other) is GraphTensor and self._is_number(other):
            return value  # Of two numbers, the other becomes a float32.
        return call("Cast", value, DstT=dtype)

    def settle(self, first: Any, second: Any) -> None:
        """Give an unsettled loop variable the dtype of what it first meets."""
        for tensor, other in ((first, second), (second, first)):
            if type(tensor) is not GraphTensor or tensor not in self.unsettled:
                continue
            start, is_counter = self.unsettled[tensor]
            if isinstance(other, Operand):
                dtype = other.dtype.base
            else:
                dtype = dtypes.float32 if type(other) is float else tensor.dtype
            fits = (
                dtype.is_floating or dtype.is_complex or (dtype.is_integer and type(start) is int)
            )
            if (dtype is dtypes.int64 if is_counter else fits) and dtype is not tensor.dtype:
                tensor.op.set_attr("dtype", dtype)
