"""Builds a call list. Lowerings use it to find the arrays that stand for tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...graph.operation import GraphTensor, Operation
from ...graph.rewrites.folding import literal_of
from ...opdefs.kernels import instantiate
from ...schemas.dtypes import Array
from .call_list import CallList, constant

Lowering: TypeAlias = Callable[..., Sequence[Array] | None]
"""Takes the builder, the operation and its inputs' arrays, and records calls.

It returns arrays for the outputs, each with a holder of its own, or None if it recorded nothing.
"""


class CallBuilder:
    def __init__(self, reads: Iterable[GraphTensor]) -> None:
        """`reads` has an entry for every use of a tensor."""
        self.call_list = CallList()
        self.arrays: dict[GraphTensor, Array] = {}
        self._reads = Counter(reads)
        self._expiring: list[Array] = []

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
        self.call_list.drop(self._expiring)

    def is_read(self, tensor: GraphTensor) -> bool:
        return self._reads[tensor] > 0

    def allocate(self, tensor: GraphTensor) -> Array:
        return self.call_list.allocate(tensor.fact.shape.sizes, tensor.dtype.numpy)

    def scratch(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """An array that lasts until the end of the current operation."""
        self._expiring.append(self.call_list.allocate(shape, dtype))
        return self._expiring[-1]

    def overwrite(self, tensor: GraphTensor, *operands: Array) -> Array:
        """An array for an elementwise result: an operand that nothing else needs, if one fits."""
        kind = tensor.fact.shape.sizes, tensor.dtype.numpy
        for index, array in enumerate(self._expiring):
            fits = (array.shape, array.dtype) == kind and any(array is x for x in operands)
            if fits and self.call_list.has_one_holder(array) and _is_dense(array):
                return self._expiring.pop(index)
        return self.allocate(tensor)

    def _array(self, tensor: GraphTensor) -> Array:
        if tensor not in self.arrays:
            literal = literal_of(tensor)
            assert literal, tensor
            self.arrays[tensor] = constant(literal.array)
        return self.arrays[tensor]

    def _call_kernel(self, op: Operation, inputs: Sequence[Array]) -> list[Array]:
        self.call_list.flush()
        compute, nowhere = instantiate(op.binding), constant(())
        outputs = [self.allocate(x) if self.is_read(x) else nowhere for x in op.outputs]

        def call() -> None:
            results = (compute(*inputs),) if len(outputs) == 1 else compute(*inputs)
            for output, result in zip(outputs, results, strict=True):
                if output is not nowhere:
                    output[...] = result

        self.call_list.call(call)
        return outputs


def _is_dense(array: Array) -> bool:
    """Whether it has no gaps. Those make it slow, and numpy 2.4 negates wrongly into some."""
    return array.transpose(np.argsort(array.strides)).flags.f_contiguous
