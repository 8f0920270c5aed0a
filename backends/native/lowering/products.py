"""Matrix products."""

from __future__ import annotations

import math

from ....graph.operation import GraphTensor, Operation, known_value
from ..halves import HALVES
from ..memory import Dims, UnsupportedError, View, allocate
from ..sizes import same_shape
from .scope import Scope, rule, shape_rule
from .shapes import broadcast_size

MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def _sum_type(op: Operation) -> str:
    """Sums of integers wrap around, so wider ones have the same low bits."""
    dtype = op.outputs[0].dtype
    if dtype.is_integer:
        return "int64" if dtype.numpy.itemsize == 8 else "int32"
    return "float32" if dtype.name in HALVES else dtype.name


def _as_result(scope: Scope, op: Operation, sums: View) -> View:
    dtype = op.outputs[0].dtype
    return scope.builder.converted(sums, dtype.name) if dtype.is_integer else sums


def matmul_operands(scope: Scope, op: Operation) -> tuple[View, View]:
    """Return the two matrices as they are multiplied, after any transposition."""

    def oriented(position: int, attr: str) -> View:
        view = scope.view(op.inputs[position])
        swapped = [*range(view.rank - 2), view.rank - 1, view.rank - 2]
        return view.transposed(swapped) if op.attrs[attr] else view

    if op.type == "MatMul":
        return oriented(0, "transpose_a"), oriented(1, "transpose_b")
    return oriented(0, "adj_x"), oriented(1, "adj_y")


@rule(*MATMULS)
def _matmul(scope: Scope, op: Operation) -> View:
    left, right = matmul_operands(scope, op)
    shape = scope.shape(op.outputs[0])  # It checks the operands' sizes.
    dtype = _sum_type(op)
    is_rounded = dtype != op.outputs[0].dtype.name
    if not is_rounded and (axes := _summed_batch_axes(scope, op.outputs[0], len(shape))):
        return _contract_batch(scope, op, left, right, axes)
    if row := _row_of_hoisted_product(scope, left, right, dtype):
        return _as_result(scope, op, row)
    result = allocate(dtype, shape) if is_rounded else scope.result(op.outputs[0])
    scope.builder.matmul(left, right, result)
    return _as_result(scope, op, result)


def _summed_batch_axes(scope: Scope, products: GraphTensor, rank: int) -> list[int]:
    """The batch axes along which a product is summed, if nothing else is done with it."""
    if [x.type for x in products.consumers] != ["Sum"] or products in scope.outputs:
        return []
    listed = products.consumers[0].inputs[1]
    axes = sorted(set(scope.axes(listed, rank))) if known_value(listed) is not None else []
    return axes if all(axis < rank - 2 for axis in axes) else []


def _contract_batch(scope: Scope, op: Operation, left: View, right: View, axes: list[int]) -> View:
    """Lower a batch of products, and the Sum that reads it, as one deeper product.

    That is how the gradient of a weight arrives, if a sequence was multiplied by it.
    """
    (products,), (total,) = op.outputs, op.outputs[0].consumers
    *batch, rows, columns = shape = scope.shape(products)
    kept = [axis for axis in range(len(batch)) if axis not in axes]
    left, right = (x.broadcast([*batch, *x.shape[-2:]]) for x in (left, right))
    left = left.transposed([*kept, len(batch), *axes, len(batch) + 1])
    right = right.transposed([*kept, *axes, len(batch), len(batch) + 1])
    outer, depth = left.shape[: len(kept)], math.prod(right.shape[len(kept) : -1])
    result = allocate(products.dtype.name, [*outer, rows, columns])
    right = scope.builder.reshape(right, [*outer, depth, columns])
    scope.builder.multiply(left, right, result, "matmul")
    if total.attrs["keep_dims"]:
        result = result.reshaped([1 if axis in axes else n for axis, n in enumerate(shape)])
    scope.values[total.outputs[0]] = result
    return allocate(result.dtype, []).broadcast(shape)  # What reads this is pruned.


def _row_of_hoisted_product(scope: Scope, left: View, right: View, dtype: str) -> View | None:
    """Replace a loop's small product by a row of one large product before the loop.

    Where a loop reads a sequence item by item, one large product is quicker than many small.
    """
    if (left := scope.builder.widening.original(left)) not in scope.taken or right.rank != 2:
        return None
    table, axis, index = scope.taken[left]
    # A constant table is likelier to be an embedding, of which the loop reads little.
    is_sequence = axis == index.rank == 0 and not table.is_constant
    if not (is_sequence and all(map(scope.builder.is_invariant, (table, right)))):
        return None
    products = allocate(dtype, [*table.shape[:-1], right.shape[-1]])
    scope.builder.matmul(table, right, products)
    return scope.take(products, 0, index)


@rule("Einsum")
def _einsum(scope: Scope, op: Operation) -> View:
    """Lower a contraction of two operands to a batched product."""
    views = list(map(scope.view, op.inputs))
    if len(views) != 2:
        raise UnsupportedError("it does not have two operands")
    left, right = views
    first, second, output = _labels(op, left.rank, right.rank)
    if output and output[-1] not in second:  # Vectors run along the second operand's axes.
        left, right, first, second = right, left, second, first
    batch = [label for label in output if label in first and label in second]
    rows = [label for label in output if label not in second]
    columns = [label for label in output if label not in first]
    depth = [label for label in first if label not in output]
    if sorted(first) != sorted(batch + rows + depth) or (
        sorted(second) != sorted(batch + depth + columns) or len(set(depth)) != len(depth)
    ):
        raise UnsupportedError("it is not a plain contraction")
    extents = dict(zip(output, scope.shape(op.outputs[0]), strict=True))
    batch_shape, row_shape, column_shape = (
        [extents[label] for label in labels] for labels in (batch, rows, columns)
    )
    left = left.transposed([first.index(label) for label in batch + rows + depth])
    right = right.transposed([second.index(label) for label in batch + depth + columns])
    depth_shape = left.shape[len(batch + rows) :]
    if not same_shape(depth_shape, right.shape[len(batch) : len(batch + depth)]):
        raise UnsupportedError("it broadcasts along a summed axis")
    left = left.broadcast([*batch_shape, *row_shape, *depth_shape])
    matrix = [*right.shape[: len(batch)], math.prod(depth_shape), math.prod(column_shape)]
    result = allocate(_sum_type(op), [*batch_shape, *row_shape, matrix[-1]])
    scope.builder.multiply(left, scope.builder.reshape(right, matrix), result, "matmul")
    order = [(batch + rows + columns).index(label) for label in output]
    result = _as_result(scope, op, result)
    return result.reshaped([*batch_shape, *row_shape, *column_shape]).transposed(order)


@shape_rule("Einsum")
def _einsum_shape(scope: Scope, op: Operation) -> Dims:
    left, right = map(scope.view, op.inputs)
    first, second, output = _labels(op, left.rank, right.rank)
    extents: dict[str, int] = {}
    for label, extent in zip(first + second, left.shape + right.shape, strict=True):
        if label.startswith("."):
            extents[label] = broadcast_size(extents.get(label, 1), extent)
        elif not same_shape([extents.setdefault(label, extent)], [extent]):
            raise UnsupportedError("a label has two sizes")
    return tuple(extents[label] for label in output)


def _labels(op: Operation, *ranks: int) -> list[list[str]]:
    """Label the axes of an Einsum's operands, and of its result."""
    *terms, output = op.attrs["equation"].replace(" ", "").replace("->", ",").split(",")
    operands = list(map(_spelled_out, terms, ranks))
    hidden = {label for labels in operands for label in labels if label.startswith(".")}
    return [*operands, _spelled_out(output, len(output.replace("...", "")) + len(hidden))]


def _spelled_out(term: str, rank: int) -> list[str]:
    """Replace an ellipsis by a label for each of its axes, counted from the right."""
    before, dots, after = term.partition("...")
    hidden = range(rank - len(before) - len(after) if dots else 0, 0, -1)
    return [*before, *(f".{distance}" for distance in hidden), *after]
