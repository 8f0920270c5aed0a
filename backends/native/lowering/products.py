"""Matrix products, convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....graph.operation import Operation
from .. import convolution
from ..expressions import Load, apply
from ..kernels.window import Slide
from ..memory import Array, Dims, Recipe, UnsupportedError, View, allocate, inverse
from ..sizes import maximum, same_shape
from .scope import Scope, operand, rule, shape_rule
from .shapes import broadcast_size

MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def matmul_operands(scope: Scope, op: Operation) -> tuple[View, View]:
    """Return the two matrices as they are multiplied, after any transposition."""

    def oriented(position: int, attr: str) -> View:
        view = scope.floats(op.inputs[position])
        swapped = [*range(view.rank - 2), view.rank - 1, view.rank - 2]
        return view.transposed(swapped) if op.attrs[attr] else view

    if op.outputs[0].dtype.name != "float32":
        raise UnsupportedError(f"there is no native code for it in {op.outputs[0].dtype.name}")
    if op.type == "MatMul":
        return oriented(0, "transpose_a"), oriented(1, "transpose_b")
    return oriented(0, "adj_x"), oriented(1, "adj_y")


@rule(*MATMULS)
def _matmul(scope: Scope, op: Operation) -> View:
    left, right = matmul_operands(scope, op)
    scope.shape(op.outputs[0])  # It checks the operands' sizes.
    if row := _row_of_hoisted_product(scope, left, right):
        return row
    result = scope.result(op.outputs[0])
    scope.builder.matmul(left, right, result)
    return result


def _row_of_hoisted_product(scope: Scope, left: View, right: View) -> View | None:
    """Replace a loop's small product by a row of one large product before the loop.

    Where a loop reads a sequence item by item, one large product is quicker than many small.
    """
    if left not in scope.taken or right.rank != 2:
        return None
    table, axis, index = scope.taken[left]
    # A constant table is likelier to be an embedding, of which the loop reads little.
    is_sequence = axis == index.rank == 0 and not table.is_constant
    if not (is_sequence and all(map(scope.builder.is_invariant, (table, right)))):
        return None
    products = allocate("float32", [*table.shape[:-1], right.shape[-1]])
    scope.builder.matmul(table, right, products)
    return scope.take(products, 0, index)


@rule("Einsum")
def _einsum(scope: Scope, op: Operation) -> View:
    """Lower a contraction of two operands to a batched product."""
    views = [scope.floats(tensor) for tensor in op.inputs]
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
    left = scope.builder.with_dense_rows(left.broadcast([*batch_shape, *row_shape, *depth_shape]))
    matrix = [*right.shape[: len(batch)], math.prod(depth_shape), math.prod(column_shape)]
    result = allocate("float32", [*batch_shape, *row_shape, matrix[-1]])
    scope.builder.multiply(left, scope.builder.reshape(right, matrix), result, "matmul")
    order = [(batch + rows + columns).index(label) for label in output]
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


class _Geometry:
    """An op's attrs and tensors, with the channels moved to the end."""

    def __init__(self, scope: Scope, op: Operation) -> None:
        self._scope, self._op = scope, op
        rank, data_format = len(scope.shape(op.outputs[0])), op.attrs["data_format"]
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise UnsupportedError("its data format is not a plain one")
        self._order = [0, *range(2, rank), 1] if data_format[1] == "C" else list(range(rank))

    def spatial(self, values: Sequence[int]) -> list[int]:
        batch, *spatial, channel = (values[axis] for axis in self._order)
        if batch != 1 or channel != 1:
            raise UnsupportedError("its window moves along the batch or the channels")
        return spatial

    def image(self, position: int) -> View:
        return self._scope.floats(self._op.inputs[position]).transposed(self._order)

    def result(self) -> View:
        return self._scope.result(self._op.outputs[0], self._order).transposed(self._order)

    def restored(self, view: View) -> View:
        return view.transposed(inverse(self._order))

    def slides(self, window: Sequence[int], image: Dims, result: Dims) -> list[Slide]:
        attrs = self._op.attrs
        strides = self.spatial(attrs["strides"])
        dilations = self.spatial(attrs.get("dilations", (1,) * len(image)))
        slides = []
        for axis, slide in enumerate(map(Slide, window, strides, dilations), 1):
            before = 0
            if attrs["padding"] == "EXPLICIT":
                before = attrs["explicit_paddings"][2 * self._order[axis]]
            elif attrs["padding"] == "SAME":
                before = maximum(slide.span(result[axis]) - image[axis], 0) // 2
            slides.append(slide._replace(before=before))
        return slides


@rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(scope: Scope, op: Operation) -> View:
    geometry = _Geometry(scope, op)
    image, weights, result = geometry.image(0), scope.floats(op.inputs[1]), geometry.result()
    slides = geometry.slides(weights.shape[:-2], image.shape, result.shape)
    depthwise = op.type == "DepthwiseConv2dNative"
    convolve = convolution.convolve_depthwise if depthwise else convolution.convolve
    convolve(scope.builder, image, weights, slides, result)
    return geometry.restored(result)


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed_convolution(scope: Scope, op: Operation) -> View:
    scope.known(op.inputs[0])
    geometry = _Geometry(scope, op)
    image, weights, result = geometry.image(2), scope.floats(op.inputs[1]), geometry.result()
    slides = geometry.slides(weights.shape[:-2], result.shape, image.shape)
    convolution.convolve_transposed(scope.builder, image, weights, slides, result)
    return geometry.restored(result)


@rule("MaxPool", "AvgPool")
def _pooling(scope: Scope, op: Operation) -> View:
    geometry = _Geometry(scope, op)
    image, result = geometry.image(0), geometry.result()
    slides = geometry.slides(geometry.spatial(op.attrs["ksize"]), image.shape, result.shape)
    if op.type == "MaxPool":
        scope.builder.slide(image, slides, None, "PoolMax", result, "pooling")
        return geometry.restored(result)
    sums = allocate("float32", result.shape)
    scope.builder.slide(image, slides, None, "Add", sums, "pooling")
    axes = zip(map(tuple, slides), image.shape[1:3], sums.shape[1:3], strict=True)
    divisors = allocate("float32", [*sums.shape[1:3], 1], Recipe(_covered, tuple(axes)))
    scope.builder.compute(apply("RealDiv", Load(sums), operand(divisors, sums.shape)), result)
    return geometry.restored(result)


def _covered(*axes: tuple[Dims, int, int]) -> Array:
    """Count the elements under each position of a window that are not padding.

    Each axis has a slide, the image's extent and the number of positions.
    """
    counts = []
    for (size, stride, _, before), extent, positions in axes:
        starts = np.arange(positions) * stride - before
        counts.append(np.minimum(starts + size, extent) - np.maximum(starts, 0))
    return np.multiply.outer(*counts).astype(np.float32)
