"""Attention in blocks, with a running softmax, so that the scores never leave the stack.

A work item is a block of queries, which meets the keys a block at a time. Its scores are held
with the queries along the vectors. So the softmax needs no reduction across lanes, and keys and
values are read where they lie, without packing.

Dividing by the softmax's sum last is right only for finite results. The others are computed a
second time, from the final weights, as the graph spells it. So are all results if the graph rounds
its weights to 16 bits; the first pass then finds only the peaks and the sums.

In bfloat16, the operands of both products are rounded. The scores and the softmax stay in float32.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..elementary import transcendental
from ..emit import Pointer, Type, Value, Variable
from ..expressions import PRODUCED, Evaluator, Load, Node, cost_of, walk
from ..formulas import COMBINERS, FORMULAS, identity_of
from ..launch import Kernel, Launch, Strip
from ..memory import View
from ..sizes import ceil_div, is_open
from ..steps import FusingStep
from ..target import Target
from .dots import Dot, bfloat16_dot, paired, plain, rounded_operand
from .transposition import transposed

MAX_DEPTH = 512
"""Of a query or a value. A block of each is kept on the stack."""

_KEYS_PER_BLOCK = 96
_QUERY_VECTORS = 3
_LINE_ELEMENTS = 16
_SOFTMAX_COST = 24


@dataclass(eq=False)
class Attention(FusingStep):
    """produced = weight(softmax(score(queries @ keys.T))) @ values

    The step's shape is (*batch, queries, a value's depth), and the expressions load views of the
    shape (*batch, queries, keys). Each view may divide the batch into axes in its own way.
    """

    queries: View  # (*batch, queries, depth)
    keys: View  # (*batch, keys, depth)
    values: View  # (*batch, keys, a value's depth)
    score: Node  # Here PRODUCED is the product of a query and a key.
    weight: Node  # Here it is the softmax, in which this must be linear.
    rounds_weights: bool

    def operands(self) -> Sequence[View]:
        return self.queries, self.keys, self.values, *_loads(self.score), *_loads(self.weight)

    def launches(self, target: Target) -> list[Launch]:
        kernel = Kernel(target)
        with kernel.flushing_subnormals():
            cycles = _AttentionWriter(kernel, self).emit()
        suffix = " in bfloat16" if self.queries.dtype == "bfloat16" else ""
        return [kernel.launch("attention" + suffix, cycles)]


def _loads(root: Node) -> dict[View, None]:
    return dict.fromkeys(node.view for node in walk([root]) if isinstance(node, Load))


class _AttentionWriter:
    def __init__(self, kernel: Kernel, step: Attention) -> None:
        self._kernel, self._step, target = kernel, step, kernel.target
        *batch, self._query_count, value_depth = step.shape
        self._batches = math.prod(batch)
        self._key_count, self._depth = step.keys.shape[-2:]

        self._dot = bfloat16_dot(target) if step.queries.dtype == "bfloat16" else plain("float32")
        self._is_narrow = self._dot.group > 1

        # A lone query, as in decoding, has vectors of one lane.
        self._lanes = 1 if self._query_count == 1 else target.lanes
        self._vectors = _QUERY_VECTORS
        if not is_open(self._query_count):
            self._vectors = min(_QUERY_VECTORS, ceil_div(self._query_count, self._lanes))
        self._width = self._vectors * self._lanes  # The queries in a block.

        self._value_strip = strip = Strip.covering(value_depth, target.lanes)
        last = value_depth - strip.count
        self._value_columns = [min(x, last) for x in range(0, value_depth, strip.count)]
        self._row_size = len(self._value_columns) * strip.lanes

        def scratch(count: int) -> Pointer:
            return kernel.scratch("float32", count * self._width)

        words = "int32" if self._is_narrow else "float32"
        self._queries = kernel.scratch(words, (self._depth + self._lanes) * self._width)
        if self._is_narrow:
            self._value_pairs = kernel.scratch(words, _KEYS_PER_BLOCK // 2 * self._row_size)
        self._scores = scratch(_KEYS_PER_BLOCK)
        self._totals, self._results = scratch(self._row_size), scratch(self._row_size)
        self._peaks, self._sums, self._decays, self._factors = (scratch(1) for _ in range(4))

    def emit(self) -> int:
        """Write the kernel, and estimate its cycles."""
        kernel, step, width = self._kernel, self._step, self._width
        blocks = ceil_div(self._query_count, width)
        with kernel.grid(self._batches, blocks) as (batch, block):
            self._starts = {
                view: kernel.locate(view, kernel.unravel(batch, view.shape[:-2]))
                for view in (*step.operands(), *step.views())
            }
            self._first_query = block * width
            self._rows = (kernel.size(self._query_count) - self._first_query).at_most(width)
            self._attend()
            self._store()
        expressions = _SOFTMAX_COST + cost_of(walk([step.score, step.weight]))
        products = ceil_div(
            width * (self._depth + self._row_size), kernel.target.lanes * self._dot.group
        )
        return self._batches * blocks * self._key_count * (products + expressions) // 2

    def _row(self, view: View, row: Value) -> Pointer:
        stride = view.strides[-2]
        return self._starts[view] + (row * self._kernel.size(stride) if stride != 0 else 0)

    def _query_row(self, view: View, row: Value) -> Pointer:
        """Address a row of this block. Those past the end repeat the last."""
        return self._row(view, self._first_query + row.at_most(self._rows - 1))

    def _fill(self, memory: Pointer, count: int, lanes: int, number: float) -> None:
        with self._kernel.loop(0, count, lanes) as position:
            (memory + position).store(self._kernel.literal(Type("float32", lanes), number))

    def _attend(self) -> None:
        kernel, width, lanes = self._kernel, self._width, self._lanes
        if lanes > 1:
            with kernel.loop(0, width, lanes) as row:
                depth, queries = self._depth // self._dot.group, self._step.queries
                self._stage(queries, row, 0, depth, self._queries + row, width)
        self._fill(self._peaks, width, lanes, identity_of("Peak", "float32"))
        self._fill(self._factors, width, lanes, 1)
        is_second = Variable(kernel.literal(Type("bool"), False))
        with kernel.repeat() as leave_if:
            self._fill(self._sums, width, lanes, 0)
            self._fill(self._totals, width * self._row_size, self._value_strip.lanes, 0)
            accumulates = is_second.get() | (not self._step.rounds_weights)
            if self._step.rounds_weights:
                with kernel.when(~accumulates):  # Then no result counts as finished.
                    size = width * self._row_size
                    self._fill(self._totals, size, self._value_strip.lanes, math.nan)
            total = kernel.size(self._key_count)
            with kernel.loop(0, total, _KEYS_PER_BLOCK) as first_key:
                count = (total - first_key).at_most(_KEYS_PER_BLOCK)
                (self._multiply_tiles if lanes > 1 else self._multiply_one)(first_key, count)
                with kernel.loop(0, self._rows, lanes) as row:
                    self._weigh(row, first_key, count)
                with kernel.when(accumulates):
                    if self._is_narrow:
                        self._pair_keys(first_key, count)
                    self._accumulate(first_key, count)
            leave_if(self._normalize(is_second.get()) | is_second.get())
            is_second.set(~is_second.get())

    def _stage(
        self, view: View, row: Value, first: Value | int, stop: Value | int, to: Pointer, pitch: int
    ) -> None:
        """Transpose some columns of a vector's worth of rows: to[column * pitch + lane].

        Up to a vector's worth of columns on either side may be written too. The columns are
        those of the destination's type, which may be words of bfloat16.
        """
        kernel, lanes = self._kernel, self._lanes
        length = view.shape[-1] // (1 if to.element == view.dtype else 2)
        strip = Strip(lanes, Strip.covering(length, lanes).count)
        rows = [self._query_row(view, row + lane) for lane in range(lanes)]
        rows = [Pointer(kernel, to.element, each.name) for each in rows]
        with kernel.loop(first, stop, lanes) as start:
            column = start.at_most(kernel.size(length - strip.count))
            square = transposed([strip.load(each, column, view.strides[-1]) for each in rows])
            for number, vector in enumerate(square):
                (to + (column + number) * pitch).store(vector)

    def _multiply_tiles(self, first_key: Value, count: Value) -> None:
        kernel, keys, lanes, width = self._kernel, self._step.keys, self._lanes, self._width
        height = 8 if kernel.target.registers > 16 else 4
        zero = kernel.literal(Type("float32", lanes), 0)
        with kernel.loop(0, count, height) as key:
            numbers = [first_key + (key + number).at_most(count - 1) for number in range(height)]
            rows = [self._row(keys, number) for number in numbers]
            self._prefetch(first_key + key, height)
            sums = [[Variable(zero) for _ in range(self._vectors)] for _ in rows]
            dot, depth = self._dot, self._depth // self._dot.group
            unroll = 2 - depth % 2
            with kernel.loop(0, depth, unroll) as start:
                for position in (start + turn for turn in range(unroll)):
                    queries = self._queries + position * width
                    vectors = [(queries + lane).load(lanes) for lane in range(0, width, lanes)]
                    offset = position * (dot.group * keys.strides[-1])
                    factors = [dot.factor(row + offset, 0) for row in rows]
                    _add_outer_product(dot, sums, factors, vectors)
            scores = self._scores + key * width
            for number, total in enumerate(total for row in sums for total in row):
                (scores + number * lanes).store(total.get())

    def _prefetch(self, key: Value, count: int) -> None:
        """Fetch the next block. The rows of a head lie too far apart for the processor to guess."""
        with self._kernel.loop(0, count) as number:
            for view in (self._step.keys, self._step.values):
                row = self._row(view, key + number + _KEYS_PER_BLOCK)
                for line in range(0, view.shape[-1], _LINE_ELEMENTS * self._dot.group):
                    (row + line).prefetch()

    def _multiply_one(self, first_key: Value, count: Value) -> None:
        """Take dot products, with the vectors along the depth."""
        kernel, queries, keys = self._kernel, self._step.queries, self._step.keys
        strip = Strip.covering(self._depth, kernel.target.lanes)
        lane = kernel.vector("int32", range(strip.lanes))
        with kernel.loop(0, count) as key:
            total = kernel.literal(Type("float32", strip.lanes), 0)
            row = self._row(keys, first_key + key)
            for start in range(0, self._depth, strip.count):
                column = min(start, self._depth - strip.count)
                query = strip.load(self._starts[queries], column, queries.strides[-1])
                added = query.times_plus(strip.load(row, column, keys.strides[-1]), total)
                total = ((lane >= start - column) & (lane < strip.count)).choose(added, total)
            (self._scores + key).store(total.across_lanes(operator.add))

    def _weigh(self, row: Value, first_key: Value, count: Value) -> None:
        """Turn one vector of queries' products into weights, and update their peaks and sums."""
        lanes, step = self._lanes, self._step
        before = (self._peaks + row).load(lanes)
        running = Variable(before)
        for slot, evaluator in self._each_key(step.score, row, first_key, count):
            evaluator.known[PRODUCED] = slot.load(lanes)
            slot.store(score := evaluator.value(step.score))
            running.set(COMBINERS["Peak"].compute(running.get(), score))
        peak, factor = running.get(), (self._factors + row).load(lanes)
        total = Variable(peak.like(0))
        for slot, evaluator in self._each_key(step.weight, row, first_key, count):
            power = transcendental.exp_of_negative(slot.load(lanes) - peak)
            total.set(total.get() + power)
            evaluator.known[PRODUCED] = power * factor
            slot.store(evaluator.value(step.weight))
        decay = peak.equals(before).choose(peak.like(1), transcendental.exp(before - peak))
        (self._peaks + row).store(peak)
        (self._decays + row).store(decay)
        (self._sums + row).store((self._sums + row).load(lanes).times_plus(decay, total.get()))

    def _each_key(
        self, root: Node, row: Value, first_key: Value, count: Value
    ) -> Iterator[tuple[Pointer, Evaluator]]:
        """Loop over a block's keys, with their scores and the operands of an expression."""
        kernel, lanes = self._kernel, self._lanes
        per_query: dict[View, Value] = {}
        staged: dict[View, Pointer] = {}
        for view in _loads(root):
            if view.strides[-2] != 0 and view.strides[-1] == 0:
                per_query[view] = kernel.literal(Type(view.dtype, lanes), 0)
                for lane in range(lanes):
                    element = self._query_row(view, row + lane).load()
                    per_query[view] = per_query[view].with_lane(lane, element)
            elif view.strides[-2] != 0:
                memory = kernel.scratch(view.dtype, (_KEYS_PER_BLOCK + 2 * lanes) * lanes)
                staged[view] = memory + (-first_key + lanes) * lanes
                self._stage(view, row, first_key, first_key + count, staged[view], lanes)
        with kernel.loop(0, count) as number:
            key, operands = first_key + number, dict(per_query)
            for view in _loads(root):
                if view in staged:
                    operands[view] = (staged[view] + key * lanes).load(lanes)
                elif view not in per_query:
                    operands[view] = self._starts[view][key * view.strides[-1]].splat(lanes)
            known: dict[Node, Value] = {
                node: operands[node.view] for node in walk([root]) if isinstance(node, Load)
            }
            evaluator = Evaluator(kernel, Strip(lanes, lanes), {}, key, known)
            yield self._scores + (number * self._width + row), evaluator

    def _pair_keys(self, first_key: Value, count: Value) -> None:
        """Round a block's weights and values, and join those of neighbouring keys in words."""
        kernel, values, strip = self._kernel, self._step.values, self._value_strip
        width, lanes = self._width, self._lanes
        with kernel.loop(0, count, 2) as key:
            has_second = key + 1 < count
            scores = self._scores + key * width
            words = Pointer(kernel, "int32", self._scores.name) + (key >> 1) * width
            with kernel.when(~has_second):
                self._fill(scores + width, width, lanes, 0)
            for lane in range(0, width, lanes):
                pair = (rounded_operand((scores + lane + n).load(lanes)) for n in (0, width))
                (words + lane).store(paired(*pair))
            rows = [self._row(values, first_key + (key + n).at_most(count - 1)) for n in (0, 1)]
            kept = has_second.choose(kernel.literal(Type("int32"), -1), 0xFFFF).splat(strip.lanes)
            for number, column in enumerate(self._value_columns):
                slot = self._value_pairs + (key >> 1) * self._row_size + number * strip.lanes
                slot.store(paired(*(strip.load(row, column) for row in rows)) & kept)

    def _accumulate(self, first_key: Value, count: Value) -> None:
        """Add the weighted values of a block of keys to the totals, which have decayed."""
        kernel, values, strip = self._kernel, self._step.values, self._value_strip
        registers, columns = kernel.target.registers, self._value_columns
        most = 8 if self._lanes == 1 else registers // 8
        vectors = ceil_div(len(columns), ceil_div(len(columns), most))
        heights = (n for n in (12, 8, 6, 4, 1) if self._width % n == 0)
        height = next(n for n in heights if n * vectors <= registers * 3 // 4)
        zero = kernel.literal(Type("float32", strip.lanes), 0)
        pitch = kernel.size(values.strides[-2])
        with (
            kernel.loop(0, len(columns), vectors) as group,
            kernel.loop(0, self._rows, height) as row,
        ):
            # The last group steps back, and its vectors that were done before are not stored.
            first = group.at_most(len(columns) - vectors)
            starts = [((first + n) * strip.count).at_most(columns[-1]) for n in range(vectors)]
            sums = [[Variable(zero) for _ in starts] for _ in range(height)]
            with kernel.loop(0, (count + 1) >> 1 if self._is_narrow else count) as key:
                weights = self._scores + (key * self._width + row)
                if self._is_narrow:
                    value = self._value_pairs + (key * self._row_size + first * strip.lanes)
                    loaded = [(value + n * strip.lanes).load(strip.lanes) for n in range(vectors)]
                else:
                    value = self._starts[values] + (first_key + key) * pitch
                    loaded = [strip.load(value, start, values.strides[-1]) for start in starts]
                factors = [self._dot.factor(weights + n, 0) for n in range(height)]
                _add_outer_product(self._dot, sums, factors, loaded)
            for number, column in enumerate(zip(*sums, strict=True)):
                with kernel.when(first + number >= group):
                    slots = self._totals + (row * self._row_size + (first + number) * strip.lanes)
                    for offset, total in enumerate(column):
                        slot, decay = slots + offset * self._row_size, self._decays[row + offset]
                        old = slot.load(strip.lanes)
                        slot.store(old.times_plus(decay.splat(strip.lanes), total.get()))

    def _normalize(self, is_second: Value) -> Value:
        """Set the results that are not finite yet, and say whether all are now."""
        kernel, lanes, is_finite = (
            self._kernel,
            self._value_strip.lanes,
            FORMULAS["IsFinite"].compute,
        )
        are_finite = Variable(kernel.literal(Type("bool", lanes), True))
        with kernel.loop(0, self._rows) as row:
            total = self._sums[row]
            (self._factors + row).store(factor := total.like(1) / total)
            with kernel.loop(row * self._row_size, (row + 1) * self._row_size, lanes) as position:
                totals, slot = (self._totals + position).load(lanes), self._results + position
                with kernel.when(~is_second):
                    slot.store(result := totals * factor.splat(lanes))
                    are_finite.set(are_finite.get() & is_finite(result))
                with kernel.when(is_second):
                    slot.store(is_finite(first := slot.load(lanes)).choose(first, totals))
        return are_finite.get().in_all_lanes()

    def _store(self) -> None:
        kernel, step, strip = self._kernel, self._step, self._value_strip
        with kernel.loop(0, self._rows) as row:
            pointers = {view: self._row(view, self._first_query + row) for view in step.views()}
            with kernel.loop(0, self._row_size, strip.lanes) as start:
                result = (self._results + (row * self._row_size + start)).load(strip.lanes)
                column = start.at_most(self._value_columns[-1])
                Evaluator(kernel, strip, pointers, column, {PRODUCED: result}).store(step.stores)


def _add_outer_product(
    dot: Dot, sums: Sequence[Sequence[Variable]], scalars: Sequence[Value], vectors: Sequence[Value]
) -> None:
    for row, scalar in zip(sums, scalars, strict=True):
        spread = scalar.splat(vectors[0].type.lanes)
        for total, vector in zip(row, vectors, strict=True):
            total.set(dot.add(spread, vector, total.get()))
