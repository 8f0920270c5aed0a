"""Shape arithmetic in the graph, on small arrays whose elements may be open sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....graph.operation import Operation
from ....opdefs.kernels import evaluate
from ..halves import HALVES
from ..memory import Array, MisfitError
from ..sizes import any_open, ceil_div, is_open, maximum, minimum, one_if_at_least

MAX_SIZES = 64
"""The most elements that a tensor of sizes may have."""

_EXACT_FLOATS = 1 << 24


def _equal(a: int, b: int) -> int:
    return one_if_at_least(a, b) * one_if_at_least(b, a)


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else ceil_div(-abs(a), abs(b))


# A bool is 0 or 1.
_ELEMENTWISE: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Square": lambda a: a * a,
    "Div": _truncated_quotient,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": maximum,
    "Minimum": minimum,
    "GreaterEqual": one_if_at_least,
    "Greater": lambda a, b: 1 - one_if_at_least(b, a),
    "LessEqual": lambda a, b: one_if_at_least(b, a),
    "Less": lambda a, b: 1 - one_if_at_least(a, b),
    "Equal": _equal,
    "NotEqual": lambda a, b: 1 - _equal(a, b),
    "LogicalAnd": minimum,
    "LogicalOr": maximum,
    "LogicalNot": lambda a: 1 - a,
    "SelectV2": lambda condition, a, b: a if condition else b,
}
_REDUCTIONS: dict[str, Callable[[int, int], int]] = {
    "Sum": operator.add,
    "Prod": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "Any": maximum,
    "All": minimum,
}
# Ops that only move elements, and which of their inputs hold those.
_MOVERS = {
    "Pack": slice(None),
    "ConcatV2": slice(0, -1),
    **dict.fromkeys(("Gather", "GatherV2", "StridedSlice", "Slice"), slice(0, 1)),
    **dict.fromkeys(("Tile", "Transpose"), slice(0, 1)),
}
FOLDED = frozenset({"Cast", "Select", *_ELEMENTWISE, *_REDUCTIONS, *_MOVERS})


def fold(op: Operation, inputs: Sequence[Array]) -> Array | None:
    """Compute an op of `FOLDED` on arrays of objects, or else return None."""
    dtype = op.outputs[0].dtype.numpy
    if dtype.name in HALVES or (dtype.kind == "f" and op.type != "Cast"):
        return None
    result = _compute(op, inputs)
    if result is None or result.size > MAX_SIZES:
        return None
    if dtype.kind != "b":  # Sizes never wrap around or round, as the tensor's elements would.
        is_float = dtype.kind == "f"
        low, high = (0, _EXACT_FLOATS) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(low <= size <= high for size in result.flat):
            raise MisfitError(f"a size does not fit in {dtype}")
    return result


def _compute(op: Operation, inputs: Sequence[Array]) -> Array | None:
    kind = op.type
    if any(x.dtype.is_floating for x in op.inputs):
        return None
    if kind == "Select" and inputs[0].shape in ((), inputs[1].shape):
        kind = "SelectV2"
    if kind == "Cast":
        return None if op.outputs[0].dtype.numpy.kind == "b" else inputs[0]
    if kind in _ELEMENTWISE:
        return _objects(np.frompyfunc(_ELEMENTWISE[kind], len(inputs), 1)(*inputs))
    if kind in _REDUCTIONS and inputs[0].ndim == 1 and inputs[1].size == 1:
        if not (sizes := [1] * (kind == "Prod") + list(inputs[0])):
            return None
        total = _objects(functools.reduce(_REDUCTIONS[kind], sizes))
        return total.reshape((1,) * op.attrs["keep_dims"])
    return _moved(op, inputs) if kind in _MOVERS else None


def _moved(op: Operation, inputs: Sequence[Array]) -> Array | None:
    """Run the op's own kernel on the positions of the elements."""
    carriers = range(len(inputs))[_MOVERS[op.type]]
    pool: list[Any] = []
    arrays = []
    for position, (array, tensor) in enumerate(zip(inputs, op.inputs, strict=True)):
        if position in carriers and tensor.dtype.numpy.itemsize >= 4:
            pool += array.flat
            array = np.arange(len(pool) - array.size, len(pool)).reshape(array.shape)
        elif position in carriers or any_open(array.flat):
            return None
        arrays.append(array.astype(tensor.dtype.numpy))
    return _objects(np.array(pool, object)[evaluate(op.binding, arrays)[0]])


def _objects(value: Any) -> Array:
    result = np.empty(() if is_open(value) else np.shape(value), object)
    result[()] = value
    return result
