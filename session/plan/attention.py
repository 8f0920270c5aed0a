"""Run large attention on the plain kernels a block of queries at a time, in linear memory.

A chain of steps leads from a product, through a softmax, to another product. When the scores are
large, each step but the last hands on only a way to compute rows of its result. The steps keep
their places, so shapes can be read and asserted between them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...graph.operation import GraphTensor, Operation
from ...opdefs.facts import Fact
from ...opdefs.kernels import Compute, is_built_in
from ...opdefs.rules import infer
from ...schemas.dtypes import Array
from ...schemas.shapes import Shape
from ..interrupts import check_interrupt
from .backend import Region
from .steps import Step

MIN_SCORES = 1 << 22
_SCORES_PER_BLOCK = 1 << 20
_MIN_ROWS = 64  # With fewer, a product is bound by reading the keys.
_MIN_OPERAND = 1 << 11  # Smaller operands cannot make so many scores.

_PRODUCTS = frozenset({"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"})
_ROW_BY_ROW = frozenset(
    {"Softmax", "Reshape", "Identity", "Cast", "SelectV2", "Tanh", "Minimum", "Maximum"}
    | {"Add", "AddV2", "Sub", "Mul", "RealDiv"}
)


class _Rows(NamedTuple):
    """A tensor that is not stored. Its rows lie along the last axis but one."""

    shape: tuple[int, ...]
    compute: Callable[[slice], Array]


def in_blocks(steps: list[Step], outputs: Sequence[GraphTensor]) -> list[Step]:
    """Wrap the steps of each chain. None of them may be dead."""
    wrappers: dict[Operation, Callable[..., Any]] = {}
    for chain, shapes in chains([step.origin for step in steps], outputs):
        wrappers |= dict.fromkeys(shapes, _measure) | dict.fromkeys(chain[1:-1], _continue)
        wrappers[chain[-1]] = _finish
        wrappers.setdefault(chain[0], _start)
    return [
        step._replace(compute=functools.partial(wrappers[op], op, step.compute))
        if isinstance(op := step.origin, Operation) and op in wrappers
        else step
        for step in steps
    ]


def chains(
    items: Sequence[Operation | Region], outputs: Sequence[GraphTensor]
) -> Iterator[tuple[list[Operation], list[Operation]]]:
    """Yield the operations of each attention, and the Shape ops that alone also read its scores."""
    readers: dict[Hashable, list[Any]] = {tensor: [None] for tensor in outputs}
    for item in items:
        for tensor in item.inputs:
            readers.setdefault(tensor, []).append(item)
    for first in items:
        if _is_one_of(first, _PRODUCTS) and (chain := _chain(first, readers)):
            yield chain, [x for op in chain[:-1] for x in readers[op.outputs[0]] if x not in chain]


def _is_one_of(op: Any, types: frozenset[str]) -> bool:
    if not isinstance(op, Operation) or op.type not in types or op.defect:
        return False
    return is_built_in(op.type) and not any(tensor.dtype.is_ref for tensor in op.inputs)


def _chain(first: Any, readers: dict[Hashable, list[Any]]) -> list[Operation]:
    """Follow a product's only readers up to the next product, if they pass a softmax."""
    chain = [first]
    while chain[-1].outputs[0].dtype.is_floating:
        found = readers.get(chain[-1].outputs[0], ())
        others = [op for op in found if not _is_one_of(op, frozenset({"Shape"}))]
        if len(others) != 1 or not _is_one_of(others[0], _PRODUCTS | _ROW_BY_ROW):
            break
        chain += others
        if chain[-1].type in _PRODUCTS:
            return chain if any(op.type == "Softmax" for op in chain) else []
    return []


def _result_shape(op: Operation, inputs: Sequence[Any]) -> tuple[int, ...]:
    facts = [
        Fact(x.dtype, Shape(y.shape)) if type(y) is _Rows else Fact.of_array(y, x.dtype)
        for x, y in zip(op.inputs, inputs, strict=True)
    ]
    return infer(op.binding, facts)[0].shape.sizes


def _whole(inputs: Sequence[Any]) -> list[Array]:
    return [x.compute(slice(None)) if type(x) is _Rows else x for x in inputs]


def _index(axis: int, rows: slice) -> tuple[Any, ...]:
    return ..., rows, *[slice(None)] * (-1 - axis)


def _free_axes(op: Operation) -> Iterator[tuple[int, int, int]]:
    """Yield the axes that only one operand has: its position, the axis, and that of the result."""
    if op.type != "Einsum":
        yield 0, -1 if op.attrs["transpose_a" if op.type == "MatMul" else "adj_x"] else -2, -2
        return
    terms = op.attrs["equation"].replace(" ", "").replace("->", ",").split(",")
    *operands, result = (term.rpartition(".")[2] for term in terms)
    for position, labels in enumerate(operands):
        for axis, label in enumerate(labels, -len(labels)):
            if label in result and "".join(terms).count(label) == 2:
                yield position, axis, result.index(label) - len(result)


def _start(op: Operation, compute: Compute, *inputs: Array) -> Any:
    if inputs[0].size < _MIN_OPERAND and inputs[-1].size < _MIN_OPERAND:
        return compute(*inputs)
    shape = _result_shape(op, inputs)
    free = next((x for x in _free_axes(op) if x[2] == -2), None)
    if free is None or math.prod(shape) < MIN_SCORES or shape[-2] <= _MIN_ROWS:
        return compute(*inputs)

    def block(rows: slice) -> Array:
        return compute(
            *(x[_index(free[1], rows)] if n == free[0] else x for n, x in enumerate(inputs))
        )

    return _Rows(shape, block)


def _continue(op: Operation, compute: Compute, *inputs: Any) -> Any:
    if _Rows not in map(type, inputs):
        return compute(*inputs)
    shape = _result_shape(op, inputs)
    if any(type(x) is _Rows and x.shape[-2:] != shape[-2:] for x in inputs):
        return compute(*_whole(inputs))

    def part(value: Any, rows: slice) -> Array:
        if type(value) is _Rows:
            return value.compute(rows)
        return value[_index(-2, rows)] if value.shape[-2:-1] == shape[-2:-1] else value

    def block(rows: slice) -> Array:
        if op.type == "Reshape":
            return inputs[0].compute(rows).reshape(*shape[:-2], -1, shape[-1])
        return compute(*[part(value, rows) for value in inputs])

    return _Rows(shape, block) if math.prod(shape) else np.empty(shape, op.outputs[0].dtype.numpy)


def _measure(op: Operation, compute: Compute, value: Any) -> Any:
    if type(value) is _Rows:
        return np.array(value.shape, op.outputs[0].dtype.numpy)
    return compute(value)


def _finish(op: Operation, compute: Compute, *inputs: Any) -> Any:
    lazy = [position for position, value in enumerate(inputs) if type(value) is _Rows]
    if not lazy:
        return compute(*inputs)
    free = next((x for x in _free_axes(op) if [x[0]] == lazy and x[1] == -2), None)
    if free is None:
        return compute(*_whole(inputs))
    result = np.empty(_result_shape(op, inputs), op.outputs[0].dtype.numpy)
    weights = inputs[free[0]]
    count = weights.shape[-2]
    step = max(_MIN_ROWS, _SCORES_PER_BLOCK * count // math.prod(weights.shape))
    for rows in (slice(start, start + step) for start in range(0, count, step)):
        check_interrupt()
        operands = [weights.compute(rows) if value is weights else value for value in inputs]
        result[_index(free[2], rows)] = compute(*operands)
    return result
