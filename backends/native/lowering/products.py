"""Matrix products."""

from __future__ import annotations

import math
from itertools import chain

from ....graph.operation import GraphTensor, Operation, known_value
from ..expressions import Literal, apply
from ..halves import HALVES
from ..memory import Dims, UnsupportedError, View, allocate, allocate_in_order
from ..sizes import estimate, same_shape
from .scope import Scope, operand, rule, shape_rule
from .shapes import broadcast_shape, broadcast_size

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
    """Lower to a batched product, after any sums that concern only one operand."""
    views, shape = list(map(scope.view, op.inputs)), scope.shape(op.outputs[0])
    *terms, output = _labels(op, *(view.rank for view in views))
    if len(set(output)) < len(output):
        raise UnsupportedError("its result repeats a label")
    if len(views) == 1:
        return _summed(scope, op, views[0], terms[0], output)
    first, second = (
        [x for x in dict.fromkeys(own) if x in output + other]
        for own, other in (terms, terms[::-1])
    )
    left, right = (_summed(scope, op, *x) for x in zip(views, terms, (first, second), strict=True))
    is_product = set(first) ^ set(second) and set(first) - set(output)
    if not is_product and left.dtype == right.dtype == _sum_type(op):
        return _multiplied(scope, op, [left, right], [first, second], output)
    if output and output[-1] not in second:  # Vectors run along the second operand's axes.
        left, right, first, second = right, left, second, first
    batch = [label for label in output if label in first and label in second]
    rows = [label for label in output if label not in second]
    columns = [label for label in output if label not in first]
    depth = [label for label in first if label not in output]
    extents = dict(zip(output, shape, strict=True))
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


def _aligned(view: View, labels: list[str], wanted: list[str]) -> View:
    """Give a view an axis for each wanted label. One that it repeats becomes a diagonal."""
    axes = [[axis for axis, own in enumerate(labels) if own == label] for label in wanted]
    shape = [view.shape[each[0]] if each else 1 for each in axes]
    return view.restrided(shape, [sum(view.strides[axis] for axis in each) for each in axes])


def _summed(scope: Scope, op: Operation, view: View, labels: list[str], kept: list[str]) -> View:
    """Sum over the labels that are not kept, and order the others."""
    dropped = [label for label in dict.fromkeys(labels) if label not in kept]
    view = _aligned(view, labels, kept + dropped)
    if not dropped:
        return view
    if view.dtype != _sum_type(op):
        raise UnsupportedError(f"there is no native code for its sum in {view.dtype}")
    return scope.builder.reduce(view, range(len(kept), view.rank), "Add").axes(range(len(kept)))


def _multiplied(
    scope: Scope, op: Operation, views: list[View], terms: list[list[str]], output: list[str]
) -> View:
    """Multiply elementwise and then sum, where a matrix product would have nothing to reuse."""
    labels = output + [label for label in terms[0] if label not in output]
    left, right = (_aligned(*pair, labels) for pair in zip(views, terms, strict=True))
    shape = broadcast_shape(left.shape, right.shape)
    order = max(left, right, key=lambda view: estimate(view.size)).memory_order()
    products = allocate_in_order(
        left.dtype, shape, order if len(labels) > len(output) else range(len(shape))
    )
    term = apply("Mul", operand(left, shape), operand(right, shape))
    scope.builder.compute(apply("Add", term, Literal(left.dtype, 0)), products)  # Never -0.0.
    return _summed(scope, op, products, labels, output)


@shape_rule("Einsum")
def _einsum_shape(scope: Scope, op: Operation) -> Dims:
    views = list(map(scope.view, op.inputs))
    *terms, output = _labels(op, *(view.rank for view in views))
    extents: dict[str, int] = {}
    for label, extent in zip(chain(*terms), chain(*(x.shape for x in views)), strict=True):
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
