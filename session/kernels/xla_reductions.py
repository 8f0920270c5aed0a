"""The Xla ops that take a function of scalars: reductions, scatters and sorts.

The function runs on whole arrays at once, so no op loops over its elements in Python.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...function.batching.rules.elementwise import BROADCASTING, UNARY
from ...function.bodies import body_of
from ...function.inlining import simplify
from ...graph.branching import check_signature
from ...graph.library import FunctionLibrary
from ...graph.rewrites.draft import Options
from ...opdefs.facts import Fact
from ...opdefs.families.parameters import common_shape, integers, reduced
from ...opdefs.families.xla_gather import SliceAxes
from ...opdefs.families.xla_geometry import (
    other_axes,
    result_shape,
    taps,
    window_from,
    window_of,
)
from ...opdefs.kernels import Site, as_outputs, instantiate, is_pure, kernel
from ...opdefs.rules import shape_rule
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ..interrupts import check_interrupt

_ELEMENTWISE = {*UNARY.split(), *BROADCASTING.split(), "Const", "Identity", "Select", "ZerosLike"}


class _Elementwise:
    """Applies a function of scalars to arrays of one shape."""

    def __init__(
        self, site: Site, function: FunctionRef, given: Sequence[DType], wanted: Sequence[DType]
    ) -> None:
        body = body_of(function, FunctionLibrary())
        check_signature(function, body, given, wanted)
        self._body = body = simplify(body, Options(), [Fact(dtype, SCALAR) for dtype in given])
        if not all(x.shape.is_compatible_with(SCALAR) for x in body.outputs):
            raise InvalidArgumentError(f"function {function.name!r} must return scalars")
        arguments = {x.op for x in body.inputs}
        operations = [op for op in body.operations() if op not in arguments]
        if all(
            op.type in _ELEMENTWISE
            and not op.defect
            and is_pure(op.binding)
            and op.outputs[0].shape == SCALAR
            for op in operations
        ):
            self._steps = [(op, instantiate(op.binding)) for op in operations]
            self._on_scalars = None
        else:  # A branch or a loop, say, has to see one element at a time.
            self._on_scalars = site.runtime.functions.prepare(function)

    def __call__(self, *arrays: Array) -> list[Array]:
        check_interrupt()
        shape = np.shape(arrays[0])
        if self._on_scalars:
            results = [np.empty(shape, x.dtype.numpy) for x in self._body.outputs]
            for index in np.ndindex(shape):
                scalars = self._on_scalars(*(np.asarray(x[index]) for x in arrays))
                for result, scalar in zip(results, scalars, strict=True):
                    result[index] = scalar
            return results
        values = dict(zip(self._body.inputs, map(np.asarray, arrays), strict=True))
        for op, compute in self._steps:
            result = compute(*(np.broadcast_to(values[x], shape) for x in op.inputs))
            values.update(
                zip(op.outputs, as_outputs(result, op.binding.output_dtypes), strict=True)
            )
        return [np.broadcast_to(values[x], shape) for x in self._body.outputs]


def _combiner(site: Site, function: FunctionRef) -> _Elementwise:
    types = site.binding.output_dtypes
    return _Elementwise(site, function, [*types, *types], types)


@shape_rule("XlaVariadicReduce", "XlaVariadicReduceV2")
def _reduced_shapes(
    inputs: list[Fact], initial: list[Fact], *, dimensions_to_reduce: Sequence[int]
) -> list[Shape]:
    common_shape(initial).with_rank(0, "initial values")
    if (shape := common_shape(inputs)).rank is not None:
        other_axes(shape.rank, dimensions_to_reduce, "dimensions to reduce")
        shape = reduced(shape, dimensions_to_reduce, keep_dims=False)
    return [shape] * len(inputs)


@shape_rule("XlaReduce")
def _reduced_shape(x: Fact, initial: Fact, *, dimensions_to_reduce: Sequence[int]) -> Shape:
    return _reduced_shapes([x], [initial], dimensions_to_reduce=dimensions_to_reduce)[0]


@kernel("XlaVariadicReduce", "XlaVariadicReduceV2")
class _VariadicReduce:
    """Combines neighbours in pairs, so the order of the elements is kept."""

    def __init__(
        self, *, site: Site, reducer: FunctionRef, dimensions_to_reduce: Sequence[int]
    ) -> None:
        self._combine, self._axes = _combiner(site, reducer), sorted(dimensions_to_reduce)

    def __call__(self, inputs: Any, initial: Any) -> Any:
        kept = [size for axis, size in enumerate(inputs[0].shape) if axis not in self._axes]
        count = math.prod(inputs[0].shape[axis] for axis in self._axes)
        moved = (np.moveaxis(x, self._axes, range(len(self._axes))) for x in inputs)
        rows = [
            np.concatenate([np.broadcast_to(first, (1, *kept)), x.reshape(count, *kept)])
            for x, first in zip(moved, initial, strict=True)
        ]
        while end := len(rows[0]) // 2 * 2:
            pairs = self._combine(*(x[0:end:2] for x in rows), *(x[1:end:2] for x in rows))
            rows = [np.concatenate([x, old[end:]]) for x, old in zip(pairs, rows, strict=True)]
        return [x[0, ...] for x in rows]


@kernel("XlaReduce")
class _Reduce(_VariadicReduce):
    def __call__(self, x: Array, initial: Array) -> Array:
        return super().__call__([x], [initial])[0]


@shape_rule("XlaReduceWindow")
def _pooled_shape(x: Fact, initial: Fact, sizes: Fact, strides: Fact, *rest: Fact) -> Shape:
    initial.shape.with_rank(0, "an initial value")
    if (lengths := integers(sizes, "window dimensions", x.shape.rank)) is None:
        return UNKNOWN
    window = window_of(lengths, strides, rest[-1], *rest[:-1])
    extents = x.shape.with_rank(len(window))
    return Shape(axis.positions(extent) for axis, extent in zip(window, extents, strict=True))


@kernel("XlaReduceWindow")
class _ReduceWindow:
    def __init__(self, *, site: Site, computation: FunctionRef) -> None:
        self._combine = _combiner(site, computation)

    def __call__(self, x: Array, initial: Array, sizes: Array, strides: Array, *rest: Array) -> Any:
        window = window_from(sizes.tolist(), strides, rest[-1], *rest[:-1])
        result = np.broadcast_to(initial, result_shape(x.shape, window))
        for tap in taps(x, initial, window):
            (result,) = self._combine(result, tap)
        return result


def _scatter(combine: _Elementwise, target: Array, places: Array, updates: Array) -> Array:
    """Combine updates into a copy at flat positions. Those for one position keep their order."""
    result, order = target.flatten(), np.argsort(places, kind="stable")
    places, updates = places[order], updates[order]
    pending = np.flatnonzero(np.diff(places, prepend=-1))
    while pending.size:  # Each round takes the next update for every position.
        (result[places[pending]],) = combine(result[places[pending]], updates[pending])
        pending = pending[pending + 1 < len(places)] + 1
        pending = pending[places[pending] == places[pending - 1]]
    return result.reshape(target.shape)


def _update_sizes(axes: SliceAxes, operand: Shape, updates: Shape) -> list[Any]:
    other_axes(len(updates), axes.window, "window dimensions")
    sizes = dict(zip(axes.kept(len(operand)), (updates[i] for i in axes.window), strict=True))
    return [sizes.get(axis) for axis in range(len(operand))]


@shape_rule("XlaScatter")
def _scattered_shape(x: Fact, indices: Fact, updates: Fact, *, dimension_numbers: str) -> Shape:
    axes = SliceAxes.parse("Scatter", dimension_numbers)
    if None not in (x.shape.rank, indices.shape.rank, updates.shape.rank):
        shape = axes.shape(x.shape, indices.shape, _update_sizes(axes, x.shape, updates.shape))
        shape.merge_with(updates.shape, "shapes of the indexed slices and of the updates")
    return x.shape


@kernel("XlaScatter")
class _Scatter:
    """Leaves out each update whose slice does not lie wholly inside the operand."""

    def __init__(
        self, *, site: Site, update_computation: FunctionRef, dimension_numbers: str
    ) -> None:
        self._combine = _combiner(site, update_computation)
        self._axes = SliceAxes.parse("Scatter", dimension_numbers)

    def __call__(self, x: Array, indices: Array, updates: Array) -> Array:
        if not (x.size and updates.size):
            return x
        axes = self._axes
        sizes = [n or 1 for n in _update_sizes(axes, Shape(x.shape), Shape(updates.shape))]
        rows = np.moveaxis(updates, axes.window, range(-len(axes.window), 0))
        rows = rows.reshape(-1, math.prod(sizes))
        starts = np.reshape(axes.starts(x.ndim, indices), (x.ndim, len(rows))).astype(np.int64)
        fits = ((starts.T >= 0) & (np.subtract(x.shape, sizes) >= starts.T)).all(axis=1)
        strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)], np.int64)
        offsets = strides @ np.indices(sizes, np.int64).reshape(x.ndim, rows.shape[1])
        places = (strides @ starts[:, fits])[:, None] + offsets
        return _scatter(self._combine, x, places.ravel(), rows[fits].ravel())


@shape_rule("XlaSelectAndScatter")
def _unpooled_shape(
    x: Fact, sizes: Fact, strides: Fact, padding: Fact, source: Fact, initial: Fact
) -> Shape:
    pooled = _pooled_shape(x, initial, sizes, strides, padding)
    pooled.merge_with(source.shape, "shapes of the windows' positions and of the source")
    return x.shape


@kernel("XlaSelectAndScatter")
class _SelectAndScatter:
    def __init__(self, *, site: Site, T: DType, select: FunctionRef, scatter: FunctionRef) -> None:
        self._keeps = _Elementwise(site, select, [T, T], [dtypes.bool_])
        self._combine = _combiner(site, scatter)

    def __call__(
        self, x: Array, sizes: Array, strides: Array, padding: Array, source: Array, initial: Array
    ) -> Array:
        window = window_from(sizes.tolist(), strides, padding)
        numbered = np.arange(x.size).reshape(x.shape)
        best, places = np.zeros_like(source), np.full(source.shape, -1)
        for tap, place in zip(taps(x, 0, window), taps(numbered, -1, window), strict=True):
            takes = (place >= 0) & ((places < 0) | ~self._keeps(best, tap)[0])
            best, places = np.where(takes, tap, best), np.where(takes, place, places)
        target = np.broadcast_to(initial, x.shape)
        return _scatter(self._combine, target, places[places >= 0], source[places >= 0])


@shape_rule("XlaVariadicSort")
def _sorted_shapes(inputs: list[Fact], dimension: Fact) -> list[Shape]:
    shape, axis = common_shape(inputs), dimension.scalar("a dimension")
    if shape.rank is not None and axis is not None and not -1 <= axis < shape.rank > 0:
        raise ShapeError(f"cannot sort shape {shape} along dimension {axis}")
    return [shape] * len(inputs)


@kernel("XlaVariadicSort")
class _VariadicSort:
    """A stable bitonic sort, which gives a permutation even if the comparator is no order."""

    def __init__(self, *, site: Site, T: Sequence[DType], comparator: FunctionRef) -> None:
        pairs = [dtype for dtype in T for _ in range(2)]
        self._is_less = _Elementwise(site, comparator, pairs, [dtypes.bool_])

    def __call__(self, inputs: list[Array], dimension: Array) -> list[Array]:
        keys = [np.moveaxis(x, int(dimension), 0) for x in inputs]
        positions = np.arange(count := len(keys[0]))
        order = np.indices(keys[0].shape)[0]
        for level in range(max(count - 1, 0).bit_length()):
            for mask in [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]:
                low = positions[(positions < positions ^ mask) & (positions ^ mask < count)]
                a, b = order[low], order[low ^ mask]
                early, late = np.minimum(a, b), np.maximum(a, b)
                pairs = (np.take_along_axis(x, i, 0) for x in keys for i in (late, early))
                (swaps,) = self._is_less(*pairs)
                order[low] = np.where(swaps, late, early)
                order[low ^ mask] = np.where(swaps, early, late)
        return [np.moveaxis(np.take_along_axis(x, order, 0), 0, int(dimension)) for x in keys]
