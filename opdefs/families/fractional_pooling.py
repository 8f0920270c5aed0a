"""Fractional pooling (Graham, 2014), whose cells have random sizes, and its gradient ops."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Dim, Shape, add_dims
from .. import philox
from ..distributions import Draws
from ..effects import Effect
from ..facts import Fact
from ..kernels import kernel
from ..philox import Philox
from ..rules import shape_rule


class _Cells(NamedTuple):
    """The first and last position of each cell along an axis."""

    firsts: Array
    lasts: Array

    @staticmethod
    def between(edges: Array, size: int, overlapping: bool) -> _Cells:
        if edges[0] < 0 or edges[-1] > size or (edges[1:] <= edges[:-1]).any():
            raise InvalidArgumentError(f"needs pooling sequences that rise from 0 to {size}")
        return _Cells(edges[:-1], np.minimum(edges[1:] - 1 + overlapping, size - 1))

    @property
    def sizes(self) -> Array:
        return self.lasts - self.firsts + 1

    def taps(self) -> Iterator[tuple[Array, Array]]:
        """For each offset, the cells that reach so far, and their positions there."""
        for offset in range(self.sizes.max(initial=0)):
            cells = np.flatnonzero(self.sizes > offset)
            yield cells, self.firsts[cells] + offset


def _cell_count(size: Dim, ratio: float) -> Dim:
    count = None if size is None else int(np.float32(size) / np.float32(ratio))
    if count == 0:
        raise ShapeError(f"cannot pool {size} positions with a ratio of {ratio}")
    return count


@shape_rule("FractionalMaxPool", "FractionalAvgPool")
def _pooled_shapes(
    x: Fact, *, pooling_ratio: tuple[float, ...], deterministic: bool, seed: int, seed2: int
) -> tuple[Shape, ...]:
    ratios = list(pooling_ratio)
    if len(ratios) != 4 or ratios[::3] != [1, 1] or not all(ratio >= 1 for ratio in ratios):
        raise InvalidArgumentError(f"needs a pooling_ratio of [1, >= 1, >= 1, 1], but got {ratios}")
    if (seed or seed2) and not deterministic:
        raise InvalidArgumentError("takes seeds only if it is deterministic")
    shape = Shape(map(_cell_count, x.shape.with_rank(4), ratios))
    return shape, Shape([add_dims(shape[1], 1)]), Shape([add_dims(shape[2], 1)])


def _draw_edges(shape: tuple[int, ...], **attrs: Any) -> Iterator[Array]:
    """For the rows and then the columns. A deterministic op has the same ones in every run."""
    seeds = (attrs["seed"], attrs["seed2"]) if attrs["deterministic"] else (secrets.randbits(64), 0)
    bits = Philox.of_seeds(*seeds)
    for size, ratio in zip(shape[1:3], attrs["pooling_ratio"][1:3], strict=True):
        count = _cell_count(size, ratio) or 1
        least, step = size // count, size / count
        if attrs["pseudo_random"]:
            # The shift is small enough for the first and last cells to be as large as the others.
            most = min((least + 2) / step - 1, (size + 1 - least) / step - (count - 1))
            inner = np.ceil(step * (np.arange(1, count) + Draws(bits).double() * most)) - 1
            bits = bits.skipped(1)
        else:
            inner = np.cumsum(least + (philox.permutation(bits, count) < size % count))[:-1]
            bits = bits.skipped(-(-count // 4))
        yield np.concatenate([[0], inner, [size]]).astype(np.int64)


def _grid(shape: Any, edges: Any, overlapping: bool) -> list[_Cells]:
    return [_Cells.between(x, n, overlapping) for x, n in zip(edges, shape[1:3], strict=True)]


def _argmax(x: Array, grid: list[_Cells]) -> Array:
    """Where in the flattened input each cell's first maximum is."""
    places = np.arange(x.size).reshape(x.shape)
    for axis in (2, 1):
        candidates, cells = places.swapaxes(0, axis), grid[axis - 1]
        best = candidates[cells.firsts]
        for some, positions in cells.taps():
            old, new = best[some], candidates[positions]
            best[some] = np.where((x.take(new) > x.take(old)) | np.isnan(x.take(old)), new, old)
        places = best.swapaxes(0, axis)
    return places


def _areas(grid: list[_Cells]) -> Array:
    return np.multiply.outer(grid[0].sizes, grid[1].sizes)[..., None]


@kernel("FractionalMaxPool", effects=Effect.RANDOM)
def _maximum(x: Array, *, overlapping: bool, **attrs: Any) -> tuple[Array, ...]:
    edges = list(_draw_edges(x.shape, **attrs))
    return x.take(_argmax(x, _grid(x.shape, edges, overlapping))), *edges


@kernel("FractionalAvgPool", effects=Effect.RANDOM)
def _average(x: Array, *, overlapping: bool, **attrs: Any) -> tuple[Array, ...]:
    edges = list(_draw_edges(x.shape, **attrs))
    grid = _grid(x.shape, edges, overlapping)
    for axis, cells in enumerate(grid, 1):
        terms = x.swapaxes(0, axis)
        total = np.zeros_like(terms[cells.firsts])
        for some, positions in cells.taps():
            total[some] += terms[positions]
        x = total.swapaxes(0, axis)
    areas = _areas(grid).astype(x.dtype)
    return x / areas if x.dtype.kind == "f" else np.sign(x) * (np.abs(x) // areas), *edges


def _input_shape(x: Shape, pooled: Shape, *edges: Fact) -> Shape:
    batch, _, _, channels = x = x.with_rank(4)
    lengths = [fact.shape.with_rank(1, "a pooling sequence")[0] for fact in edges]
    if 0 in lengths:
        raise ShapeError("needs pooling sequences that are not empty")
    expected = Shape([batch, *(add_dims(length, -1) for length in lengths), channels])
    expected.merge_with(pooled, "shapes for the cells and out_backprop")
    return x


@shape_rule("FractionalMaxPoolGrad")
def _max_gradient_shape(x: Fact, result: Fact, gradient: Fact, *edges: Fact) -> Shape:
    pooled = result.shape.merge_with(gradient.shape, "shapes for orig_output and out_backprop")
    return _input_shape(x.shape, pooled, *edges)


@kernel("FractionalMaxPoolGrad")
def _max_gradient(
    x: Array, result: Array, gradient: Array, *edges: Array, overlapping: bool
) -> Array:
    total = np.zeros(x.size, x.dtype)
    np.add.at(total, _argmax(x, _grid(x.shape, edges, overlapping)).ravel(), gradient.ravel())
    return total.reshape(x.shape)


@shape_rule("FractionalAvgPoolGrad")
def _average_gradient_shape(sizes: Fact, gradient: Fact, *edges: Fact) -> Shape:
    return _input_shape(sizes.as_shape("orig_input_tensor_shape"), gradient.shape, *edges)


@kernel("FractionalAvgPoolGrad")
def _average_gradient(sizes: Array, gradient: Array, *edges: Array, overlapping: bool) -> Array:
    grid = _grid(sizes, edges, overlapping)
    spread = gradient / _areas(grid)
    for axis, cells in enumerate(grid, 1):
        shares = spread.swapaxes(0, axis)
        total = np.zeros((sizes[axis], *shares.shape[1:]))
        for some, positions in cells.taps():
            total[positions] += shares[some]
        spread = total.swapaxes(0, axis)
    return spread.astype(gradient.dtype)
