"""Gather from the packed copy of a table that is also a product's weights: a tied embedding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..launch import Kernel, Launch
from ..memory import Buffer, Recipe, View
from ..steps import Step
from ..target import Target
from .control import Branch, Loop
from .indexed import IndexedCopy
from .product import Product
from .tiling import Tile, unpacked


@dataclass(eq=False)
class PackedGather(Step):
    """Copy some columns of a packed matrix. A bad index leaves the run to numpy."""

    packed: View  # (parts of the depth, panels, depth, the tile's width)
    tile: Tile
    columns: int
    indices: View  # (count,)
    rows: View  # (count, parts of the depth, depth)

    def reads(self) -> set[Buffer]:
        return {self.packed.buffer, self.indices.buffer}

    def writes(self) -> set[Buffer]:
        return {self.rows.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel, strip, width = Kernel(target), self.tile.strip, self.tile.width
        with kernel.grid(*self.rows.shape[:2]) as (number, part):
            given = kernel.index(kernel.locate(self.indices, [number]).load())
            index = given.at_least(0).at_most(kernel.size(self.columns - 1))
            kernel.require(index.equals(given))
            # The last vector steps back to end with the columns.
            vector = index - index % strip.lanes
            place = vector + index - vector.at_most(kernel.size(self.columns - strip.count))
            source = kernel.locate(self.packed, [part, place // width]) + place % width
            with kernel.loop(0, kernel.size(self.rows.shape[2])) as position:
                kernel.locate(self.rows, [number, part, position]).store(source[position * width])
        return [kernel.launch("gather", 4 * self.rows.size)]


def _runs(steps: list[Step]) -> Iterator[list[Step]]:
    """Yield a list of steps, and those inside its loops and branches."""
    yield steps
    for step in steps:
        arms = step.arms if isinstance(step, Branch) else []
        for inner in [step.body] if isinstance(step, Loop) else arms:
            yield from _runs(inner)


def _source_of(view: View) -> Buffer:
    """The constant from which another is computed."""
    while isinstance(recipe := view.buffer.contents, Recipe):
        if not isinstance(recipe.arguments[0], View):
            break
        view = recipe.arguments[0]
    return view.buffer


def tie_tables(steps: list[Step]) -> Sequence[View]:
    """Replace the gathers whose tables are packed anyway, and return those tables.

    A table whose packed copy is narrow is returned too, though gathers still read some of its rows.
    """
    packings: dict[View, tuple[View, Tile]] = {}
    sources = set()
    for step in (step for run in _runs(steps) for step in run):
        if isinstance(step, Product) and (matrix := unpacked(step.right)) and matrix.rank == 3:
            parts, depth, columns = matrix.shape
            sources.add(_source_of(matrix))
            if table := matrix.transposed([2, 0, 1]).try_reshape([1, columns, parts * depth]):
                packed = step.right.whole().reshaped([parts, *step.right.shape])
                packings[table] = packed, step.tile
    tied = []
    for run in _runs(steps):
        for position, step in enumerate(run):
            if isinstance(step, IndexedCopy) and step.table in packings and not step.marks:
                packed, tile = packings[step.table]
                rows = step.rows.reshaped([step.indices.size, packed.shape[0], packed.shape[2]])
                run[position] = PackedGather(packed, tile, step.table.shape[1], step.indices, rows)
                run[position].origin = step.origin
            if isinstance(step, IndexedCopy) and _source_of(step.table) in sources:
                tied.append(step.table)
    return tied
