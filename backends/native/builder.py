"""Array operations on views, which append fused steps to a sequence."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from ...schemas.dtypes import as_dtype
from .expressions import PRODUCED, Apply, Literal, Load, Node, Reduce, Store, apply
from .formulas import COMBINERS, FLOATS, Formula, cast_to, identity_of
from .fusion import append_fused
from .kernels.border import Border
from .kernels.columns import Columns
from .kernels.elementwise import Map, copy
from .kernels.indexed import IndexedCopy, Marks
from .kernels.packing import Packing
from .kernels.product import Product
from .kernels.tiling import (
    Tile,
    choose_tile,
    pack_constant,
    packed_shape,
    packing_copies,
    split_depth,
)
from .kernels.window import Slide, Window, check_slides
from .memory import Array, Buffer, MisfitError, Recipe, View, allocate, allocate_in_order, inverse
from .passes.unrolling import MAX_VECTORS
from .products.attention import Definitions
from .products.narrowing import narrowed_attention, operands_of
from .products.streaming import may_stream, multiply_streamed
from .sizes import any_open, estimate, is_open, same_shape
from .steps import Step
from .target import Target
from .widening import Widening, without_repeats

Margins = Sequence[tuple[int, int]]  # For each axis, what goes before and after.
_T = TypeVar("_T")

_SHORT_ROW, _LONG_ROW = 64, 16384
_FEW_PLANES = 4
_LONG_COLUMN = 256


def _distinct_rows(view: View) -> View:
    """Keep one position along each leading axis that is broadcast."""
    return view.restrided([*without_repeats(view).shape[:-1], *view.shape[-1:]], view.strides)


def _read_as(view: View, dtype: str) -> Array:
    return view.read().astype(as_dtype(dtype).numpy)


class Builder:
    """A straight run of steps under construction."""

    def __init__(self, target: Target, outside_loop: Builder | None = None) -> None:
        self.target = target
        self.steps: list[Step] = []
        self.origin = ""
        """The name of the operation that is being lowered."""
        self.precision = "float32"
        """The narrowest type to which that operation's products may round float32 operands."""
        self.state: set[Buffer] = set()
        """The buffers that are updated in place."""
        self.is_in_loop = outside_loop is not None
        self._outside_loop = outside_loop
        self._varying: set[Buffer] = set()
        self._made: dict[Hashable, Any] = {}
        self._definitions = Definitions()
        self.widening = Widening()

    def for_arm(self) -> Builder:
        """Make the builder of one arm of a branch."""
        arm = Builder(self.target)
        arm.is_in_loop = self.is_in_loop
        return arm

    def is_unrolled(self, positions: int) -> bool:
        """Whether a Map of this size would work in registers."""
        most = MAX_VECTORS * self.target.lanes
        return self.is_in_loop and not is_open(positions) and positions <= most

    def add(self, step: Step) -> None:
        """Append a step, hoisting it out of the loop if it is loop-invariant."""
        if not self.state.isdisjoint(step.writes()):
            self._made.clear()
        for each in self.widening.resolved(step):
            self._definitions.record(each)
            self._place(each)

    def append(self, source: View, room: View) -> View:
        """Copy to a part of a variable's buffer that nothing has read in this turn."""
        if source != room:
            self._place(copy(source, room))
        return room

    def _place(self, step: Step) -> None:
        step.origin = step.origin or self.origin
        if self._outside_loop and self._varying.isdisjoint(step.reads() | step.writes()):
            self._outside_loop.add(step)
        else:
            self._varying |= step.writes()
            append_fused(self.steps, step)

    def keep(self, view: View) -> None:
        """Say that a view will be stored in any case, so that no reader computes it again."""
        self._definitions.forget(view.buffer)

    def declare_state(self, view: View) -> None:
        """Mark a buffer as updated in place, so that it is kept between iterations."""
        self.state.add(view.buffer)
        self._varying.add(view.buffer)
        if self._outside_loop:
            self._outside_loop.declare_state(view)

    def scratch(self, dtype: str, shape: Sequence[int]) -> View:
        """Allocate a table that is set and then changed in place, afresh in each turn of a loop."""
        view = allocate(dtype, shape)
        self._varying.add(view.buffer)
        return view

    def is_invariant(self, view: View) -> bool:
        """Whether this is a loop's body and the view is loop-invariant."""
        buffer = self.widening.original(view).buffer
        return self._outside_loop is not None and buffer not in self._varying

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Share the steps that `make` adds, until something is updated in place."""
        if key not in self._made:
            self._made[key] = make()
        return cast(_T, self._made[key])

    def expression_of(self, view: View) -> Node | None:
        """The elementwise expression that gave a view its value, if it would give it again."""
        return self._definitions.expression_of(view)

    def compute(self, node: Node, result: View) -> View:
        self.add(Map([Store(result, node)]))
        return result

    def copy(self, source: View, result: View) -> View:
        if source != result:
            self.add(copy(source, result))
        return result

    def contiguous(self, view: View) -> View:
        """Copy a view to row-major order, at compile time if it is constant."""
        if (original := self.widening.original(view)) is not view:
            return self.widening.widened(self.contiguous(original))
        if view.is_constant:
            return allocate(view.dtype, view.shape, Recipe(View.read, (view,)))
        return self.copy(view, allocate(view.dtype, view.shape))

    def converted(self, view: View, dtype: str, formula: Formula | None = None) -> View:
        """Cast to a buffer with dense rows. Leading axes that are broadcast stay so."""
        if view.dtype == dtype:
            return view
        if (original := self.widening.original(view)) is not view:
            return self.converted(original, dtype, formula)
        own = _distinct_rows(view)
        if view.is_constant:
            return allocate(dtype, own.shape, Recipe(_read_as, (own, dtype))).broadcast(view.shape)

        def convert() -> View:
            # In the source's order, the cast can join the step that computes the source.
            order = [*(a for a in own.memory_order() if a != own.rank - 1), own.rank - 1]
            result = allocate_in_order(dtype, own.shape, order[: own.rank])
            return self.compute(Apply(formula or cast_to(dtype), [Load(own)]), result)

        return self.once((own, dtype, formula), convert).broadcast(view.shape)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.reshaped_in_place(shape) or self.contiguous(view).reshaped(shape)

    def with_dense_rows(self, view: View) -> View:
        """Copy a view unless its last axis is contiguous."""
        return view if view.strides[-1] == 1 or view.shape[-1] == 1 else self.contiguous(view)

    def pad(self, view: View, margins: Margins, number: float) -> View:
        """Pad a view. Once fused, its producer writes straight into the interior."""
        if all(margin == (0, 0) for margin in margins):
            return view

        def pad() -> View:
            axes = list(zip(view.shape, margins, strict=True))
            interior = padded = allocate(view.dtype, [n + sum(margin) for n, margin in axes])
            for axis, (extent, (before, _)) in enumerate(axes):
                interior = interior.sliced(axis, before, extent)
            self.copy(view, interior)
            self.add(Border(padded, interior, number))
            return padded

        # Zeros of either sign are equal as numbers.
        return self.once((view, tuple(margins), repr(number)), pad)

    def take(self, table: View, axis: int, indices: View, marks: Marks | None = None) -> View:
        """Gather along an axis, which the indices' shape replaces."""
        before, after = table.shape[:axis], table.shape[axis + 1 :]
        entries = self.reshape(table, [math.prod(before), table.shape[axis], math.prod(after)])
        rows = allocate(table.dtype, [entries.shape[0], indices.size, entries.shape[2]])
        self.add(IndexedCopy(entries, self.reshape(indices, [indices.size]), rows, False, marks))
        return rows.reshaped([*before, *indices.shape, *after])

    def put(self, table: View, index: View, item: View, marks: Marks | None) -> None:
        """Overwrite table[index] in place."""
        entries = table.reshaped([1, table.shape[0], item.size])
        row = self.reshape(item, [1, 1, item.size])
        self.add(IndexedCopy(entries, index.reshaped([1]), row, True, marks))

    def multiply(self, left: View, right: View, result: View, label: str) -> None:
        """result[*batch, *rows, column] = left[*batch, *rows, *depth] @ right[*batch, :, column]

        The right operand's batch axes may have one element, and are then broadcast. Sums have
        the result's type, and the operands may have any type that converts to it exactly.
        """
        row_rank = result.rank - 1
        needed = (*left.shape[:row_rank], math.prod(left.shape[row_rank:]), result.shape[-1])
        if not same_shape(needed, result.shape[:-1] + right.shape[-2:]):
            raise MisfitError
        is_plain = left.dtype == right.dtype == result.dtype in FLOATS
        if is_plain and self.is_unrolled(result.size * right.shape[-2]):
            self._multiply_unrolled(left, right, result)
            return
        is_float32 = left.dtype == right.dtype == result.dtype == "float32"
        weights = self.widening.original(left)
        if is_float32 and (attention := self._definitions.attention(weights, right, result)):
            # This product may be in bfloat16 while that of the scores is not.
            scored = map(self.widening.original, (attention.queries, attention.keys))
            is_mixed = weights is not left and any(x.dtype != weights.dtype for x in scored)
            self.add(attention if is_mixed else narrowed_attention(self, attention))
            return
        if self._streams(left, right, result):
            multiply_streamed(self, left, right, result, label)
        else:
            left = self._with_dense_depth(left)
            self._multiply_packed(left, right, result, label)
        self._record_product(left, right, result)

    def _record_product(self, left: View, right: View, result: View) -> None:
        if not right.is_constant:  # Attention may read the operands later.
            for step in self.widening.fill([left.buffer, right.buffer]):
                self.add(step)
        self._definitions.record_product(left, right, result)

    def _multiply_unrolled(self, left: View, right: View, result: View) -> None:
        *batch, depth, columns = right.shape
        shape, spare = (*result.shape, depth), [1] * (result.rank - right.rank + 1)
        rows = self.reshape(left, [*result.shape[:-1], 1, depth])
        turned = right.transposed([*range(len(batch)), right.rank - 1, right.rank - 2])
        factors = rows, turned.reshaped([*batch, *spare, columns, depth])
        terms = apply("Mul", *(Load(factor.broadcast(shape)) for factor in factors))
        sums = result.restrided(shape, (*result.strides, 0))
        self.compute(Reduce("Add", terms, result.dtype), sums)

    def _streams(self, left: View, right: View, result: View) -> bool:
        return may_stream(left, right, result) and not self.is_invariant(right)

    def _with_dense_depth(self, left: View) -> View:
        """Like `with_dense_rows`, but leading axes that are broadcast stay so."""
        return self.with_dense_rows(_distinct_rows(left)).broadcast(left.shape)

    def _multiply_packed(self, left: View, right: View, result: View, label: str) -> None:
        left, right, dot, finish, few_rows = operands_of(
            self, left, self.widening.original(right), result
        )
        batch_rank, row_rank = right.rank - 2, result.rank - 1
        *batch, depth, columns = right.shape
        rows = math.prod(result.shape[batch_rank:-1])
        tile = choose_tile(rows, columns, self.target.for_elements(result.dtype))
        lefts = [left] if is_open(depth) else split_depth(left, row_rank, dot.group)
        packed = self._packed(
            right.reshaped([*batch, len(lefts), depth // len(lefts), columns]), tile
        )
        packed = packed.broadcast(result.shape[:batch_rank] + packed.shape[batch_rank:])
        total: Node = PRODUCED
        for number, part in enumerate(lefts):
            store = Store(result, finish(total) if finish else total)
            if number < len(lefts) - 1:
                store = Store(allocate(result.dtype, result.shape), total)
            wide = few_rows and few_rows._replace(
                left=split_depth(few_rows.left, row_rank, dot.group)[number]
            )
            panels = packed.item(batch_rank, number)
            self.add(Product([store], part, panels, tile, label, dot, result.dtype, wide))
            total = apply("Add", Load(store.view), PRODUCED)

    def _packed(self, matrix: View, tile: Tile) -> View:
        if matrix.is_constant:
            return pack_constant(matrix, tile)
        packed = allocate(matrix.dtype, packed_shape(matrix, tile))
        if is_open(matrix.shape[-1]):
            self.add(Packing(matrix, packed, tile))
        else:
            for source, destination in packing_copies(matrix, packed, tile):
                self.copy(source, destination)
        return packed

    def matmul(self, left: View, right: View, result: View) -> None:
        """Multiply matrices, broadcasting over their leading axes."""
        left = left.broadcast(result.shape[:-1] + left.shape[-1:])
        is_column = right.shape[-1] == 1 and estimate(right.shape[-2]) >= self.target.lanes
        if is_column and not (left.strides[-2] == 1 and self._streams(left, right, result)):
            # With one column, vectors must run along the depth.
            left = self._with_dense_depth(left)
            column = self.with_dense_rows(right.axes(range(right.rank - 1)))
            row = column.reshaped([*column.shape[:-1], 1, column.shape[-1]])
            factors = (self.converted(x, result.dtype) for x in (left, row.broadcast(left.shape)))
            terms = apply("Mul", *map(Load, factors))
            self.compute(Reduce("Add", terms, result.dtype), result.broadcast(left.shape))
            columns = right.broadcast(result.shape[:-2] + right.shape[-2:])
            self._record_product(left, columns, result)
            return
        if math.prod(right.shape[:-2]) == 1:  # Then the batch is only more rows.
            right = right.reshaped(right.shape[-2:])
        else:
            right = right.reshaped((1,) * (result.rank - right.rank) + right.shape)
        self.multiply(left, right, result, "matmul")

    def slide(
        self,
        image: View,
        slides: Sequence[Slide],
        weights: View | None,
        combiner: str,
        result: View,
        label: str,
    ) -> None:
        """Combine each two-dimensional window of an NHWC image, channel by channel."""
        window = tuple(slide.size for slide in slides)
        if not same_shape(image.shape[::3], result.shape[::3]):
            raise MisfitError
        check_slides(slides, image.shape)
        is_reversed = any(stride < 0 for stride in image.strides)
        image = self.contiguous(image) if is_reversed else self.with_dense_rows(image)
        weights = weights and weights.broadcast(window + image.shape[3:])
        self.add(Window([Store(result, PRODUCED)], image, slides, weights, combiner, label))

    def reduce(
        self, view: View, axes: Sequence[int], combiner: str, *, is_only_reader: bool = False
    ) -> View:
        """Reduce along some axes, which stay with one element each.

        A reduction that is a tensor's only reader may compute it on the way, so it is not stored.
        """
        shape = [1 if axis in axes else extent for axis, extent in enumerate(view.shape)]
        if axes and self.is_unrolled(view.size):  # Any order of its elements is then as good.
            kept = [axis for axis in range(view.rank) if axis not in axes]
            extents = [view.shape[axis] for axis in kept]
            rows = view.transposed([*kept, *axes])
            rows = self.reshape(rows, [*extents, view.size // math.prod(extents)])
            return self.reshape(self._reduce_rows(rows, combiner), shape)
        order = view.memory_order()
        # Neighbouring axes that are all reduced, or all kept, are treated as one.
        runs = [
            (reduced, math.prod(view.shape[axis] for axis in run))
            for reduced, run in itertools.groupby(
                (axis for axis in order if view.shape[axis] != 1), lambda axis: axis in axes
            )
        ]
        if [axis for axis in axes if view.shape[axis] != 1] == [view.rank - 1] == order[-1:]:
            return self._reduce_rows(view, combiner)
        if runs and runs[-1][0] and estimate(runs[-1][1]) >= _LONG_ROW:
            # Its own rows come first: threads can share them, and they fuse with their producer.
            rows = view.transposed(order)
            if _SHORT_ROW <= estimate(rows.shape[-1]) < estimate(runs[-1][1]):
                totals = self._reduce_rows(rows, combiner).transposed(inverse(order))
                return self.reduce(totals, axes, combiner)
        partial = self.reshape(view.transposed(order), [extent for _, extent in runs])
        for axis, (reduced, _) in enumerate(runs):
            if reduced and axis == partial.rank - 1:
                partial = self._reduce_rows(partial, combiner)
            elif reduced:
                partial = self._reduce_columns(partial, axis, combiner, is_only_reader)
        return self.reshape(partial, [shape[axis] for axis in order]).transposed(inverse(order))

    def _reduce_rows(self, view: View, combiner: str) -> View:
        result = allocate_in_order(view.dtype, [*view.shape[:-1], 1], view.memory_order())
        self.compute(Reduce(combiner, Load(view), view.dtype), result.broadcast(view.shape))
        return result

    def _combine_planes(self, view: View, combiner: str) -> View:
        """Reduce along a short first axis elementwise, which fuses with what follows."""
        total: Node = Literal(view.dtype, identity_of(combiner, view.dtype))
        for number in range(view.shape[0]):
            total = Apply(COMBINERS[combiner], [total, Load(view.item(0, number))])
        return self.compute(total, allocate(view.dtype, view.shape[1:]))

    def _reduce_columns(self, view: View, axis: int, combiner: str, inlines: bool) -> View:
        before, length, after = view.shape[:axis], view.shape[axis], view.shape[axis + 1 :]
        outer, inner = math.prod(before), math.prod(after)
        view = self.reshape(view, [outer, length, inner])
        if (
            outer == 1
            and not is_open(length)
            and length <= _FEW_PLANES
            and estimate(inner) >= _LONG_ROW
        ):
            return self._combine_planes(view.item(0, 0), combiner).reshaped([*before, 1, *after])
        # Stages share a long reduction among threads, and round less.
        while estimate(view.shape[1]) >= _LONG_COLUMN:
            if not any_open(view.shape[1:]) and inner < self.target.lanes:
                rows = math.gcd(view.shape[1], self.target.lanes)  # Together, they fill vectors.
                view = view.try_reshape([outer, view.shape[1] // rows, rows * inner]) or view
            term = (inlines and self._definitions.cheap_expression(view)) or Load(view)
            partials = allocate(view.dtype, Columns.partial_shape(view.shape))
            self.add(Columns([Store(partials, term)], view.shape, combiner))
            view = partials.reshaped([outer, partials.size // (outer * inner), inner])
        count, result = view.shape[1], allocate(view.dtype, [outer, 1, 1, inner])
        source = view.reshaped([outer, count, 1, inner])
        self.slide(source, [Slide(count), Slide(1)], None, combiner, result, "reduce")
        return result.reshaped([*before, 1, *after])
