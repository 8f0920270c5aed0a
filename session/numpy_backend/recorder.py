"""What a lowering works with: the arrays that stand for tensors, and the tape."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...graph.operation import GraphTensor, Operation
from ...graph.rewrites.folding import literal_of
from ...opdefs.kernels import instantiate
from ...schemas.arrays import read_only
from ...schemas.dtypes import Array
from .tape import Tape, is_row_major

Lowering: TypeAlias = Callable[..., Sequence[Array] | None]
"""Takes the recorder, the operation and its inputs' arrays, and records calls.

It returns arrays for the outputs, each with a holder of its own, or None if it recorded nothing.
"""

_MAX_TILE = 16384


class Recorder:
    def __init__(self, reads: Iterable[GraphTensor]) -> None:
        """`reads` has an entry for every use of a tensor."""
        self.tape = Tape()
        self.arrays: dict[GraphTensor, Array] = {}
        self._reads = Counter(reads)
        self._expiring: list[Array] = []
        self._tiles: dict[Any, Array] = {}

    def record(self, op: Operation, lowering: Lowering | None) -> None:
        inputs = [self._array(tensor) for tensor in op.inputs]
        self._reads.subtract(op.inputs)
        expired = [tensor for tensor in dict.fromkeys(op.inputs) if not self._reads[tensor]]
        self._expiring = [self.arrays.pop(tensor) for tensor in expired]
        results = lowering(self, op, *inputs) if lowering else None
        if results is None:
            results = self._call_kernel(op, inputs)
        for tensor, array in zip(op.outputs, results, strict=False):
            if self._reads[tensor]:
                self.arrays[tensor] = array
            else:
                self._expiring.append(array)
        self.tape.drop(self._expiring)

    def is_read(self, tensor: GraphTensor) -> bool:
        return self._reads[tensor] > 0

    def allocate(self, tensor: GraphTensor) -> Array:
        return self.tape.allocate(tensor.fact.shape.sizes, tensor.dtype.numpy)

    def scratch(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """An array that lasts until the end of the current operation."""
        self._expiring.append(self.tape.allocate(shape, dtype))
        return self._expiring[-1]

    def overwrite(self, tensor: GraphTensor, *operands: Array) -> Array:
        """An array for an elementwise result: an operand that nothing else needs, if one fits."""
        kind = tensor.fact.shape.sizes, tensor.dtype.numpy
        for index, array in enumerate(self._expiring):
            fits = (array.shape, array.dtype) == kind and any(array is x for x in operands)
            if fits and self.tape.has_one_holder(array) and _is_dense(array):
                return self._expiring.pop(index)
        return self.allocate(tensor)

    def map(self, function: Callable[..., Any], out: Array, *operands: Array | float) -> Array:
        """Record an elementwise function. Python numbers take the result's dtype."""
        # numpy's maximum and minimum are vectorized against a row, but not against a scalar.
        least = 1 if function in (np.maximum, np.minimum) else 2
        arrays = [
            x if type(x) is np.ndarray else read_only(np.array(x, out.dtype)) for x in operands
        ]
        tiled = [self._tiled(x, out) if is_constant(x) and x.size >= least else x for x in arrays]
        self.tape.map(function, tiled, out)
        return out

    def _tiled(self, constant: Array, out: Array) -> Array:
        """A constant repeated over the last axes, so that numpy's inner loops are long."""
        shape = out.shape
        while math.prod(shape) > _MAX_TILE:
            shape = shape[1:]
        if not shape or not is_row_major(out) or constant.shape == shape:
            return constant
        leading = max(constant.ndim - len(shape), 0)
        if math.prod(constant.shape[:leading]) > 1:
            return constant
        key = constant.dtype, constant.shape, constant.tobytes(), shape
        if key not in self._tiles:
            self._tiles[key] = np.broadcast_to(constant, (1,) * leading + shape).copy()
        return self._tiles[key]

    def _array(self, tensor: GraphTensor) -> Array:
        if tensor not in self.arrays:
            literal = literal_of(tensor)
            assert literal, tensor
            self.arrays[tensor] = read_only(np.require(literal.array, requirements="CA").view())
        return self.arrays[tensor]

    def _call_kernel(self, op: Operation, inputs: Sequence[Array]) -> list[Array]:
        self.tape.flush()
        compute, nowhere = instantiate(op.binding), np.empty(0)
        outputs = [self.allocate(x) if self.is_read(x) else nowhere for x in op.outputs]

        def call() -> None:
            results = (compute(*inputs),) if len(outputs) == 1 else compute(*inputs)
            for output, result in zip(outputs, results, strict=True):
                if output is not nowhere:
                    output[...] = result

        self.tape.call(call)
        return outputs


def _is_dense(array: Array) -> bool:
    """Whether it has no gaps. Those make it slow, and numpy 2.4 negates wrongly into some."""
    return array.transpose(np.argsort(array.strides)).flags.f_contiguous


def is_constant(array: Array) -> bool:
    return not array.flags.writeable


def copy(source: Array, out: Array) -> None:
    out[...] = source
