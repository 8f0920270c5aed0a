"""How a matrix product is cut into register tiles and cache blocks, and its packed operand."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ....schemas import paging
from ..halves import bits_of
from ..launch import Strip
from ..memory import Array, Recipe, View, allocate
from ..sizes import any_open, ceil_div, estimate, is_open, maximum, minimum, one_if_at_least
from ..target import Target

_MAX_TILE_ROWS = 8  # Each needs a pointer in a register.
_MAX_TILE_VECTORS = 8
_FMA_LATENCY = 4.5
_CYCLES_PER_VECTOR = 1.5  # To load it from the second-level cache.
_RIGHT_BLOCK_ELEMENTS = 32 * 1024  # With the left block, well inside a second-level cache.
_LEFT_BLOCK_ELEMENTS = 56 * 1024
_DEPTHS = range(256, 1025)  # Of the parts of a deep product.
_MANY_ROWS = 840  # Every height of tile divides it.
_SINGLE_ROWS = 32  # A width is chosen for this many products of one row beside one of many.
_OPEN_VECTORS = 2  # A narrow tile wastes little on few columns.
_LARGE_BYTES = 16 << 20
_ROUNDED_ELEMENTS = 1 << 17  # At a time, so that the temporaries stay small.
_ITEMS_WANTED = 32  # Enough for threads to finish together.


class Tile(NamedTuple):
    """The block of results that is kept in registers: `rows` by `vectors`."""

    rows: int
    vectors: int
    strip: Strip

    @property
    def width(self) -> int:
        return self.vectors * self.strip.lanes

    @property
    def cycles_per_turn(self) -> float:
        """Estimate the cost of one tile for each element of the depth."""
        each = max(self.rows * self.vectors / 2, (self.rows + self.vectors) / 2, _FMA_LATENCY)
        each = max(each, self.vectors * _CYCLES_PER_VECTOR)
        return each + self.rows / 16 + self.vectors / 2  # The right operand is in a further cache.

    def needed(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.width)

    def cycles(self, rows: int, columns: int) -> float:
        """Estimate the cost of a product for each element of its depth."""
        return estimate(self.needed(rows, columns)) * self.cycles_per_turn


def choose_tile(rows: int, columns: int, target: Target) -> Tile:
    """The width depends on the columns alone, so that one packing of weights serves all sizes."""
    typical = _OPEN_VECTORS * target.lanes if is_open(columns) else columns
    vectors = _best_width(typical, target)
    tile = _best_tile(_MANY_ROWS if is_open(rows) else rows, typical, vectors, target)
    return tile._replace(strip=Strip.covering(columns, target.lanes))


@functools.lru_cache(maxsize=1024)
def _best_width(columns: int, target: Target) -> int:
    def cycles(vectors: int) -> float:
        many, one = (
            _best_tile(n, columns, vectors, target).cycles(n, columns) for n in (_MANY_ROWS, 1)
        )
        return many + _SINGLE_ROWS * one

    needed = ceil_div(columns, Strip.covering(columns, target.lanes).lanes)
    return min(range(1, min(needed, _MAX_TILE_VECTORS) + 1), key=cycles)


@functools.lru_cache(maxsize=1024)
def _best_tile(rows: int, columns: int, vectors: int, target: Target) -> Tile:
    tiles = [
        Tile(height, vectors, Strip.covering(columns, target.lanes))
        for height in range(1, min(rows, _MAX_TILE_ROWS) + 1)
        if (height + (height > 1)) * vectors + 1 <= target.registers
    ]
    return min(tiles, key=lambda tile: tile.cycles(rows, columns))


class Blocks(NamedTuple):
    """The rows and panels of one work item."""

    rows: int
    panels: int


def choose_blocks(
    batches: int, rows: int, panels: int, tile: Tile, depth: int, row_elements: int
) -> Blocks:
    """Fit blocks to the cache. Each row adds `row_elements` to what the left operand covers."""
    row_tiles = ceil_div(rows, tile.rows)
    panel_blocks = ceil_div(panels, maximum(1, _RIGHT_BLOCK_ELEMENTS // (depth * tile.width)))
    row_blocks = ceil_div(row_tiles, maximum(4, _LEFT_BLOCK_ELEMENTS // (row_elements * tile.rows)))
    wanted = ceil_div(_ITEMS_WANTED, batches)
    # Threads divide the rows or the panels, whichever bring more data, and share the other.
    columns = panels * tile.width
    by_rows = one_if_at_least(rows * (row_elements + columns), columns * depth)
    row_blocks, panel_blocks = (
        maximum(row_blocks, by_rows * minimum(row_tiles, ceil_div(wanted, panel_blocks))),
        maximum(panel_blocks, (1 - by_rows) * minimum(panels, ceil_div(wanted, row_blocks))),
    )
    return Blocks(ceil_div(row_tiles, row_blocks) * tile.rows, ceil_div(panels, panel_blocks))


def split_depth(left: View, axis: int, group: int) -> list[View]:
    """Cut a deep product, whose panels would overflow the cache, into equal terms of a sum.

    The depth is made of `axis` and those after it. A lane of a panel holds `group` elements of it.
    """
    depth, extent = math.prod(left.shape[axis:]), left.shape[axis]
    if any_open(left.shape[axis:]) or depth <= 1.5 * group * _DEPTHS[-1]:
        return [left]
    if depth // extent > group * _DEPTHS[-1]:
        slices = [left.sliced(axis, start, 1) for start in range(extent)]
        return [part for each in slices for part in split_depth(each, axis + 1, group)]
    lengths = (size * group * extent // depth for size in reversed(_DEPTHS))
    length = next((n for n in lengths if n and extent % n == 0), extent)
    return [left.sliced(axis, start, length) for start in range(0, extent, length)]


def packed_shape(matrix: View, tile: Tile) -> tuple[int, ...]:
    """[..., depth, columns] is packed as [..., panels, depth, the tile's width]."""
    *batch, depth, columns = matrix.shape
    return (*batch, ceil_div(columns, tile.width), depth, tile.width)


def packing_copies(matrix: View, packed: View, tile: Tile) -> Iterator[tuple[View, View]]:
    """Yield the (source, destination) pairs that fill every element of the packed matrix."""
    *batch, depth, columns = matrix.shape
    rank, strip = len(batch), tile.strip
    whole = columns // tile.width
    if whole:
        panels = matrix.sliced(rank + 1, 0, whole * tile.width)
        source = panels.reshaped([*batch, depth, whole, tile.width])
        order = [*range(rank), rank + 1, rank, rank + 2]
        yield source.transposed(order), packed.sliced(rank, 0, whole)
    if columns % tile.width == 0:
        return
    last = packed.item(rank, whole)
    for lane in range(0, tile.width, strip.lanes):
        start = min(whole * tile.width + lane, columns - strip.count)
        yield matrix.sliced(rank + 1, start, strip.count), last.sliced(rank + 1, lane, strip.count)
    if spare := strip.lanes - strip.count:
        yield matrix.sliced(rank + 1, 0, 1), last.sliced(rank + 1, strip.count, spare)


def constant_words(matrix: View, dtype: str, places: tuple[int, ...]) -> View:
    """Narrow a matrix, and join each group of its rows into one row of 32-bit words."""
    *batch, depth, columns = matrix.shape
    shape = [*batch, depth // len(places), columns]
    return allocate("int32", shape, Recipe(_words, (matrix, dtype, places)))


def _words(matrix: View, dtype: str, places: tuple[int, ...]) -> Array:
    *batch, depth, columns = matrix.shape
    source, group = matrix.read(), len(places)
    words = np.empty([*batch, depth // group, columns, group], f"u{4 // group}")
    step = group * ceil_div(_ROUNDED_ELEMENTS, group * columns)
    for start in range(0, depth, step):
        rows = source[..., start : start + step, :]
        bits = rows.view(np.uint8) if dtype == "int8" else bits_of(rows, dtype)
        for row, place in enumerate(places):
            words[..., start // group : (start + step) // group, :, place] = bits[
                ..., row::group, :
            ]
    return words.view(np.int32)[..., 0]


def pack_constant(matrix: View, tile: Tile) -> View:
    recipe = Recipe(_pack, (matrix, tile._replace(rows=1)))
    return allocate(matrix.dtype, packed_shape(matrix, tile), recipe)


def unpacked(packed: View) -> View | None:
    """The matrix that `pack_constant` made a view's buffer from, if it did."""
    recipe = packed.buffer.contents
    if isinstance(recipe, Recipe) and recipe.function is _pack:
        return cast(View, recipe.arguments[0])
    return None


def _pack(matrix: View, tile: Tile) -> Array:
    source = np.ascontiguousarray(matrix.whole().read())
    packed = allocate(matrix.dtype, packed_shape(matrix, tile))
    is_large = packed.nbytes >= _LARGE_BYTES  # Then it is kept as it is made, and not copied.
    memory = paging.Pages(packed.nbytes) if is_large else np.empty(packed.nbytes, np.uint8)
    result = np.frombuffer(memory, matrix.dtype)
    for part, destination in packing_copies(matrix, packed, tile):
        axis = matrix.rank - 2  # The panels, if there are several.
        count = destination.shape[axis]
        step = ceil_div(count, ceil_div(destination.nbytes, _LARGE_BYTES))
        for start in range(0, count, step):
            length = min(step, count - start)
            piece, place = (x.sliced(axis, start, length) for x in (part, destination))
            place.over(result)[...] = piece.over(source)
            if is_large:
                paging.trim()  # The original need not be in memory all at once.
    return result.reshape(packed.shape)
