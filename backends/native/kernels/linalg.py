"""Factorizations and triangular solves of batches of small matrices.

All of them spend their time in `_subtract_products`, on a tile of a few rows that stays in
registers. One thread factorizes each matrix.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View, allocate
from ..sizes import ceil_div, estimate
from ..steps import Step
from ..target import Target

_TILE_ROWS = 4
_LEAST_PIVOT = 2.0**-44
"""A pivot that cancellation has left below this share of its terms may be zero in LAPACK."""


class _Matrix:
    """One matrix of a batch. Its vectors run along its rows."""

    def __init__(self, kernel: Kernel, view: View, position: Sequence[Value], strip: Strip) -> None:
        self._start, self._strip = kernel.locate(view, position), strip
        self._stride = view.strides[-1] or int(strip.count == 1)
        self._down = kernel.size(view.strides[-2])
        self._across = kernel.index(1) if self._stride == 1 else kernel.size(self._stride)

    def at(self, row: Value, column: Value) -> Pointer:
        return self._start + row * self._down + column * self._across

    def vector(self, row: Value, column: Value) -> Value:
        return self._strip.load(self._start + row * self._down, column, self._stride)

    def store(self, row: Value, column: Value, vector: Value) -> None:
        self._strip.store(vector, self._start + row * self._down, column, self._stride)


@contextlib.contextmanager
def _counting(kernel: Kernel, start: Value | int, stop: Value, step: int = 1) -> Iterator[Value]:
    """Loop over a range that may be empty."""
    with kernel.when(stop > start), kernel.loop(start, stop, step) as position:
        yield position


def _subtract_products(
    kernel: Kernel,
    tile: Sequence[Value],
    span: tuple[Value | int, Value],
    factor: Callable[[int, Value], Pointer],
    vector: Callable[[Value], Value],
) -> list[Value]:
    """Return tile[r] less the sum of factor(r, k) * vector(k), for k in a span."""
    totals = list(map(Variable, tile))
    with _counting(kernel, *span) as k:
        negated = -vector(k)
        for r, total in enumerate(totals):
            scalar = factor(r, k).load().splat(negated.type.lanes)
            total.set(scalar.times_plus(negated, total.get()))
    return [total.get() for total in totals]


def _substitute(
    tile: Sequence[Value], factor: Callable[[int, int], Pointer], is_unit: bool
) -> list[Value]:
    """Solve for a tile, with the triangle that lies on the diagonal beside it."""
    solved: list[Value] = []
    for r, value in enumerate(tile):
        lanes = value.type.lanes
        for k, known in enumerate(solved):
            value = factor(r, k).load().splat(lanes).times_plus(-known, value)
        solved.append(value if is_unit else value / factor(r, r).load().splat(lanes))
    return solved


@dataclass(eq=False)
class TriangularSolve(Step):
    """Solve with lower triangles. An upper one is a lower one with both of its axes reversed."""

    triangle: View
    rhs: View
    solution: View  # It has the triangle's type.
    is_unit: bool = False  # Whether the diagonal is taken to hold ones.
    order: View | None = None  # Which row of `rhs` belongs to each equation.

    def reads(self) -> set[Buffer]:
        return {view.buffer for view in (self.triangle, self.rhs, self.order) if view}

    def writes(self) -> set[Buffer]:
        return {self.solution.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        *batch, size, columns = self.solution.shape
        strip = Strip.covering(columns, 2 * target.for_elements(self.solution.dtype).lanes)
        blocks = ceil_div(columns, strip.lanes)
        with kernel.grid(*batch, blocks) as (*position, block):
            column = (block * strip.lanes).at_most(kernel.size(columns - strip.count))
            views = self.triangle, self.rhs, self.solution
            triangle, rhs, solution = (_Matrix(kernel, x, position, strip) for x in views)

            def solve(top: Value, count: int) -> None:
                rows = [top + r for r in range(count)]
                if self.order:
                    order = kernel.locate(self.order, position)
                    rows = [kernel.index(order[row]) for row in rows]
                tile = _subtract_products(
                    kernel,
                    [rhs.vector(row, column).convert(self.solution.dtype) for row in rows],
                    (0, top),
                    lambda r, k: triangle.at(top + r, k),
                    lambda k: solution.vector(k, column),
                )
                tile = _substitute(tile, lambda r, k: triangle.at(top + r, top + k), self.is_unit)
                for r, value in enumerate(tile):
                    solution.store(top + r, column, value)

            whole = kernel.size(size) & -_TILE_ROWS
            with _counting(kernel, 0, whole, _TILE_ROWS) as top:
                solve(top, _TILE_ROWS)
            with _counting(kernel, whole, kernel.size(size)) as top:
                solve(top, 1)
        return [kernel.launch("solve", math.prod(batch) * blocks * size * (size // 2 + 16))]


class _Factorization(Step):
    """Factorizes square matrices in float64, as numpy does whatever their type."""

    def __init__(self, source: View, target: Target) -> None:
        *batch, size, _ = source.shape
        self._source, self._batch, self._size = source, batch, size
        self._lanes = min(max(1 << (estimate(size) - 1).bit_length(), _TILE_ROWS), target.lanes)
        self._width = ceil_div(size, self._lanes) * self._lanes
        # Rows that lie a large power of two apart compete for a few lines of the cache.
        pitch = self._width + (self._lanes if estimate(self._width) % 64 == 0 else 0)
        self._work = allocate("float64", [*batch, ceil_div(size, _TILE_ROWS) * _TILE_ROWS, pitch])
        self.factors = self._work.restrided(source.shape, self._work.strides)
        self.is_doubtful = allocate("bool", batch)
        """Whether each matrix is nearly singular or not finite. Its factors are then useless."""

    def reads(self) -> set[Buffer]:
        return {self._source.buffer}

    def writes(self) -> set[Buffer]:
        return {self._work.buffer, self.is_doubtful.buffer}

    def _load(
        self, kernel: Kernel, position: Sequence[Value], *, only_upper: bool
    ) -> tuple[_Matrix, _Matrix]:
        """Copy a matrix into whole tiles, with zeros around it. Return it and the copy."""
        strip, size = Strip(self._lanes, self._lanes), kernel.size(self._size)
        source, work = (_Matrix(kernel, x, position, strip) for x in (self._source, self._work))
        with (
            kernel.loop(0, kernel.size(self._work.shape[-2])) as row,
            kernel.loop(0, size, self._lanes) as column,
        ):
            work.store(row, column, kernel.literal(Type("float64", self._lanes), 0))
        with kernel.loop(0, size) as row, kernel.loop(row if only_upper else 0, size) as column:
            work.at(row, column).store(source.at(row, column).load().convert("float64"))
        return source, work

    def _compared(self, first: Value, index: Value) -> Value:
        """For each lane of the vector at column `first`, how far it lies beyond a column."""
        return first.code.vector("int64", range(self._lanes)) + (first - index).splat(self._lanes)

    def _cycles(self, products_per_cube: int) -> int:
        size = self._size
        products = size * size * self._width // (products_per_cube * self._lanes)
        return math.prod(self._batch) * (products + 4 * size * size + 40 * size)


class Cholesky(_Factorization):
    """source = transpose(factors) @ factors. It reads and gives upper triangles."""

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        with kernel.grid(*self._batch) as position:
            source, work = self._load(kernel, position, only_upper=True)
            size, is_sound = kernel.size(self._size), Variable(kernel.literal(Type("bool"), 1))
            with kernel.loop(0, size, _TILE_ROWS) as top:
                with kernel.loop(top & -self._lanes, size, self._lanes) as column:
                    tile = self._reduced(kernel, work, top, _TILE_ROWS, column, (0, top))
                    for r, value in enumerate(tile):
                        work.store(top + r, column, value)
                with kernel.loop(top, (top + _TILE_ROWS).at_most(size)) as row:
                    square = self._finish_row(kernel, work, top, row)
                    least = source.at(row, row).load().convert("float64").call("fabs")
                    is_sound.set(is_sound.get() & (square > least * _LEAST_PIVOT))
            kernel.locate(self.is_doubtful, position).store(~is_sound.get())
        return [kernel.launch("cholesky", self._cycles(6))]

    @staticmethod
    def _reduced(
        kernel: Kernel,
        work: _Matrix,
        top: Value,
        count: int,
        column: Value,
        span: tuple[Value | int, Value],
    ) -> list[Value]:
        """A tile, less what a span of finished rows contributes to it."""
        tile = [work.vector(top + r, column) for r in range(count)]
        return _subtract_products(
            kernel, tile, span, lambda r, k: work.at(k, top + r), lambda k: work.vector(k, column)
        )

    def _finish_row(self, kernel: Kernel, work: _Matrix, top: Value, row: Value) -> Value:
        """Finish a row of the tiles at `top`, and return the square of its diagonal element."""
        square = Variable(work.at(row, row).load())
        with _counting(kernel, top, row) as k:
            above = work.at(k, row).load()
            square.set(above.times_plus(-above, square.get()))
        root = square.get().call("sqrt")
        inverse = (root.like(1) / root).splat(self._lanes)
        with kernel.loop(top & -self._lanes, kernel.size(self._size), self._lanes) as column:
            (value,) = self._reduced(kernel, work, row, 1, column, (top, row))
            beyond = self._compared(column, row)
            on_diagonal = beyond.equals(0).choose(root.splat(self._lanes), 0)
            work.store(row, column, (beyond > 0).choose(value * inverse, on_diagonal))
        return square.get()


class Lu(_Factorization):
    """source[order] = lower @ upper, with partial pivoting. The lower diagonal's ones are implied.

    It works on one panel of columns, a vector wide, at a time.
    """

    def __init__(self, source: View, target: Target) -> None:
        super().__init__(source, target)
        self.order = allocate("int32", source.shape[:-1])
        self.sign = allocate("float64", source.shape[:-2])
        """That of the permutation."""

    def writes(self) -> set[Buffer]:
        return super().writes() | {self.order.buffer, self.sign.buffer}

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        with kernel.grid(*self._batch) as position:
            _, work = self._load(kernel, position, only_upper=False)
            size, order = kernel.size(self._size), kernel.locate(self.order, position)
            with kernel.loop(0, size) as row:
                (order + row).store(row.convert("int32"))
            sign = Variable(kernel.literal(Type("float64"), 1))
            is_sound = Variable(kernel.literal(Type("bool"), 1))
            with kernel.loop(0, size, self._lanes) as panel:
                with kernel.when(panel > 0):
                    self._update(kernel, work, panel)
                end = (panel + self._lanes).at_most(size)
                with kernel.loop(panel, end) as k:
                    best = self._pivot_row(kernel, work, k)
                    with kernel.when(best.differs(k)):
                        self._swap(kernel, work, order, k, best)
                        sign.set(-sign.get())
                    self._eliminate(kernel, work, panel, k)
                is_sound.set(is_sound.get() & self._has_sound_pivots(kernel, work, panel, end))
            kernel.locate(self.sign, position).store(sign.get())
            kernel.locate(self.is_doubtful, position).store(~is_sound.get())
        return [kernel.launch("lu", self._cycles(3))]

    def _update(self, kernel: Kernel, work: _Matrix, panel: Value) -> None:
        """Apply the eliminations of all earlier panels to this one."""
        with kernel.loop(0, kernel.size(self._size), _TILE_ROWS) as top:
            tile = _subtract_products(
                kernel,
                [work.vector(top + r, panel) for r in range(_TILE_ROWS)],
                (0, top.at_most(panel)),
                lambda r, k: work.at(top + r, k),
                lambda k: work.vector(k, panel),
            )
            solved = _substitute(tile, lambda r, k: work.at(top + r, top + k), is_unit=True)
            for r, (above, below) in enumerate(zip(solved, tile, strict=True)):
                work.store(top + r, panel, (top < panel).choose(above, below))

    def _pivot_row(self, kernel: Kernel, work: _Matrix, k: Value) -> Value:
        """The first row from k on whose element in column k is largest."""
        best, peak = Variable(k), Variable(kernel.index(-1))
        with kernel.loop(k, kernel.size(self._size)) as row:
            # Integers order sizes as floats do, and are quicker to compare and select.
            size = work.at(row, k).load().reinterpret("int64") & (2**63 - 1)
            best.set((size > peak.get()).choose(row, best.get()))
            peak.set(peak.get().at_least(size))
        return best.get()

    def _swap(self, kernel: Kernel, work: _Matrix, order: Pointer, a: Value, b: Value) -> None:
        with kernel.loop(0, kernel.size(self._size), self._lanes) as column:
            first, second = work.vector(a, column), work.vector(b, column)
            work.store(a, column, second)
            work.store(b, column, first)
        first, second = order[a], order[b]
        (order + a).store(second)
        (order + b).store(first)

    def _eliminate(self, kernel: Kernel, work: _Matrix, panel: Value, k: Value) -> None:
        """Clear column k below its pivot, within the panel, and leave the multipliers there."""
        pivot, negated = work.at(k, k).load(), -work.vector(k, panel)
        inverse, beyond = pivot.like(1) / pivot, self._compared(panel, k)
        is_later, is_own = beyond > 0, beyond.equals(0)
        with _counting(kernel, k + 1, kernel.size(self._size)) as row:
            old = work.vector(row, panel)
            factor = (work.at(row, k).load() * inverse).splat(self._lanes)
            new = is_later.choose(factor.times_plus(negated, old), is_own.choose(factor, old))
            work.store(row, panel, new)

    def _has_sound_pivots(self, kernel: Kernel, work: _Matrix, panel: Value, end: Value) -> Value:
        """No multiplier exceeds 1, so a column of the upper factor bounds its pivot's terms."""
        zero = kernel.literal(Type("float64", self._lanes), 0)
        terms, pivots = Variable(zero), Variable(zero)
        with kernel.loop(0, end) as row:
            sizes, beyond = work.vector(row, panel).call("fabs"), self._compared(panel, row)
            terms.set(terms.get() + (beyond >= 0).choose(sizes, 0))
            pivots.set(beyond.equals(0).choose(sizes, pivots.get()))
        is_padding = self._compared(panel, end) >= 0
        return (is_padding | (pivots.get() > terms.get() * _LEAST_PIVOT)).in_all_lanes()
