"""The calling convention of kernels, and the builder that they are written with.

A kernel is `kernel(arguments, frame, first, last)`. It computes the work items in
[first, last), which are independent of each other. Sizes and addresses come from `arguments`,
so layers that differ only in size share their machine code. An address is an offset from one
of the bases in `frame`, which is all that differs from run to run.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from .emit import Code, Pointer, Type, Value
from .memory import Buffer, Dims, Recipe, View, allocate, offsets
from .sizes import highest, is_open, least_extent, lowest, minimum
from .target import Target

# The words of a frame. The base ABSOLUTE is always 0. PART and CHUNK count the turns of repeated
# launches, and cursors are bases that move with PART. The inputs' and outputs' bases come last.
DECLINED, ABSOLUTE, ARENA_BASE, PART, CHUNK, FIRST_CURSOR = range(6)
CURSORS = 64
FIRST_EXTERNAL_BASE = FIRST_CURSOR + CURSORS
CALLING_OUT = 2  # DECLINED is 0, or 1 to decline, or has this bit while Python runs a kernel.

_MAX_SHORT_STRIDE = 8
_FLUSHING_BITS = 0x8040  # In MXCSR: flush results to zero, and read operands as zero.


@dataclass(frozen=True)
class Launch:
    """One call of a kernel, whose work is divided among the threads."""

    text: str
    arguments: Sequence[int | View]  # A view takes two words: which base, and a byte offset.
    items: int  # With none, the launch is skipped.
    cycles: int  # A rough cost on one core.
    label: str
    jump: int = 0  # Added to the position in the program if the kernel returns non-zero.
    alternates: bool = False  # Whether each call takes the items in the opposite order to the last.
    origin: str = ""
    may_decline: bool = False
    call_out: Any = None  # The CallOut step that it stops the program for.

    def buffers(self) -> list[Buffer]:
        return [argument.buffer for argument in self.arguments if isinstance(argument, View)]


class Kernel(Code):
    """A kernel under construction, together with the arguments of one launch."""

    def __init__(self, target: Target) -> None:
        super().__init__(4)
        self.target = target
        self.converts_float16 = target.is_arm or "+f16c" in target.features
        self._bound: list[int | View] = []
        self._word_count = 0
        self._item_count = 1
        self._may_decline = False
        self._words = self.pointer_at_entry(self.arguments[0])
        self._passed: dict[int, Value] = {}
        self.frame = self.pointer_at_entry(self.arguments[1])

    def pointer_at_entry(self, address: Value) -> Pointer:
        with self.at_entry():
            return self.pointer_at(address, "int64")

    def size(self, number: int) -> Value:
        """Pass a number at run time instead of writing it into the code."""
        if number in self._passed:
            return self._passed[number]
        self._bound.append(number)
        with self.at_entry():
            word = self._next_word()
        if is_open(number):  # Fixed sizes may be equal by chance, which must not change the text.
            self._passed[number] = word
        return word

    def address(self, view: View) -> Value:
        """Pass the address of a view's first element."""
        self._bound.append(view)
        with self.at_entry():
            return self.frame[self._next_word()] + self._next_word()

    def pointer(self, view: View) -> Pointer:
        with self.at_entry():
            return self.pointer_at(self.address(view), view.dtype)

    def offset_table(self, shape: Dims, strides: Dims) -> Pointer:
        """Pass the offsets of all positions in a shape, in row-major order."""
        return self.pointer(
            allocate("int32", [math.prod(shape)], Recipe(offsets, (shape, strides)))
        )

    def locate(self, view: View, position: Sequence[Value]) -> Pointer:
        """Address a position along a view's leading axes."""
        pointer = self.pointer(view)
        for coordinate, stride in zip(position, view.strides, strict=False):
            if stride != 0:
                pointer += coordinate * self.size(stride)
        return pointer

    def unravel(self, flat: Value, extents: Sequence[int]) -> list[Value]:
        """Split a row-major position into coordinates."""
        position: list[Value] = []
        for axis in reversed(range(len(extents))):
            if extents[axis] == 1:
                position.append(self.index(0))
            elif math.prod(extents[:axis]) == 1:
                position.append(flat)
            else:
                extent = self.size(extents[axis]).convert("uint32")  # Faster to divide by.
                narrow = flat.convert("uint32")
                position.append(self.index(narrow % extent))
                flat = self.index(narrow // extent)
        return position[::-1]

    @contextlib.contextmanager
    def grid(self, *extents: int) -> Iterator[list[Value]]:
        """Declare the work items, and loop over the coordinates of those that are asked for."""
        count = math.prod(extents)
        self._item_count = count
        with self.loop(*self.arguments[2:]) as item:
            yield self.unravel(item, extents)

    @contextlib.contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """Treat subnormal floats as zero, as TensorFlow does.

        Trained weights often hold some, and x86 processors multiply them a hundred times slower.
        """
        if not self.target.is_x86:
            yield
            return
        saved, changed = self.scratch("int32", 1), self.scratch("int32", 1)
        self.declare("void @llvm.x86.sse.stmxcsr(ptr)")
        self.declare("void @llvm.x86.sse.ldmxcsr(ptr)")
        self.do(f"call void @llvm.x86.sse.stmxcsr(ptr {saved.name})")
        changed.store(saved.load() | _FLUSHING_BITS)
        self.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {changed.name})")
        yield
        self.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {saved.name})")

    @contextlib.contextmanager
    def block(self, number: Value, length: int, total: int, step: int = 1) -> Iterator[Value]:
        """Loop over one of the blocks of `length` that make up range(total)."""
        if highest(total) <= lowest(step):
            yield self.index(0)
            return
        size = self.size(length)
        start = number * size
        with self.loop(start, (start + size).at_most(self.size(total)), step) as position:
            yield position

    def each_row(
        self, tile: Sequence[Sequence[Value]], count: Value | None
    ) -> Iterator[tuple[Value | int, Sequence[Value]]]:
        """Visit a tile of vectors: unrolled, or else its first `count` rows in a loop."""
        if count is None or len(tile) == 1:
            yield from enumerate(tile)
            return
        element, lanes = tile[0][0].type
        width = len(tile[0]) * lanes
        parked = self.scratch(element, len(tile) * width)
        for number, value in enumerate(value for row in tile for value in row):
            (parked + number * lanes).store(value)
        with self.loop(0, count) as row:
            start = parked + row * width
            yield row, [(start + lane).load(lanes) for lane in range(0, width, lanes)]

    def require(self, condition: Value) -> None:
        """Fall back to numpy for the whole run unless the condition holds in every lane."""
        holds = condition.in_all_lanes() if condition.type.lanes else condition
        self._may_decline = True
        with self.when(~holds):
            (self.frame + DECLINED).store(self.index(1))

    def launch(self, label: str, cycles: int) -> Launch:
        text, items = self.text(), self._item_count
        return Launch(text, self._bound, items, cycles, label, may_decline=self._may_decline)

    def _next_word(self) -> Value:
        self._word_count += 1
        return self._words[self._word_count - 1]


def is_short_stride(stride: int, lanes: int) -> bool:
    """Whether shuffling whole vectors beats moving these elements one at a time."""
    return not is_open(stride) and abs(stride) <= min(lanes // 2, _MAX_SHORT_STRIDE)


@dataclass(frozen=True)
class Strip:
    """How vectors cover an axis.

    The last vector steps back to end with the axis, so nothing needs a mask: a few elements
    are computed twice instead. An axis shorter than a vector fills the first `count` lanes, and
    the others repeat one of those. For an open axis that may be so short, `count` is open too.
    """

    lanes: int
    count: int

    @staticmethod
    def covering(extent: int, lanes: int) -> Strip:
        if least_extent(extent) >= lanes:
            return Strip(lanes, lanes)
        if is_open(extent):
            return Strip(lanes, minimum(extent, lanes))
        return Strip(1 << (extent - 1).bit_length(), extent)

    def mask(self, code: Code) -> Value:
        """Which lanes are in use."""
        return code.vector("int32", range(self.lanes)) < self.count

    def load(self, row: Pointer, column: Value | int, stride: int = 1) -> Value:
        if stride == 0:
            return row.load().splat(self.lanes)
        first = row + (column if stride == 1 else column * stride)
        if self._is_interleaved(stride):
            return self._deinterleaved(first, stride)
        if stride != 1:
            vector = first.load().splat(self.lanes)
            for lane, offset in self._offsets(stride)[1:]:
                vector = vector.with_lane(lane, first[offset])
            return vector
        if is_open(self.count):
            return self._load_some(first)
        vector = first.load(self.count)
        if self.count == self.lanes:
            return vector
        return vector.shuffle([min(lane, self.count - 1) for lane in range(self.lanes)])

    def store(self, vector: Value, row: Pointer, column: Value | int, stride: int = 1) -> None:
        if stride == 0:
            row.store(vector.lane(0))
        elif self._is_interleaved(stride) and stride == -1:
            lowest_lane = row + column * stride + (1 - self.lanes)
            lowest_lane.store(vector.shuffle(range(self.lanes)[::-1]))
        elif self._is_interleaved(stride) and cast(Kernel, row.code).target.has_masks:
            self._interleave(vector, row + column * stride, stride)
        elif stride != 1:
            first = row + column * stride
            # Spare lanes land on the last element, whose own lane is therefore stored after them.
            for lane, offset in reversed(self._offsets(stride)):
                (first + offset).store(vector.lane(lane))
        elif is_open(self.count):
            self._store_some(vector, row + column)
        else:
            whole = self.count == self.lanes
            (row + column).store(vector if whole else vector.shuffle(range(self.count)))

    def _is_interleaved(self, stride: int) -> bool:
        return stride != 1 and self.count == self.lanes and is_short_stride(stride, self.lanes)

    def _pieces(self, stride: int) -> Iterator[tuple[int, dict[int, int]]]:
        """Cover the elements with whole vectors: each one's offset, and its lanes' places."""
        low, high = sorted((0, (self.lanes - 1) * stride))
        for start in range(low, high + 1, self.lanes):
            start = min(start, high + 1 - self.lanes)
            places = {lane: lane * stride - start for lane in range(self.lanes)}
            yield start, {lane: at for lane, at in places.items() if 0 <= at < self.lanes}

    def _deinterleaved(self, first: Pointer, stride: int) -> Value:
        code, lanes = first.code, self.lanes
        vector = code.literal(Type(first.element, lanes), 0)
        for start, places in self._pieces(stride):
            order = [lanes + places[lane] if lane in places else lane for lane in range(lanes)]
            operands = f"{vector}, {(first + start).load(lanes)}, {code.vector('int32', order)}"
            vector = code.value(vector.type, f"shufflevector {operands}")
        return vector

    def _interleave(self, vector: Value, first: Pointer, stride: int) -> None:
        for start, places in self._pieces(stride):
            sources = {at: lane for lane, at in places.items()}
            mask = first.code.vector("bool", [at in sources for at in range(self.lanes)])
            spread = vector.shuffle([sources.get(at, 0) for at in range(self.lanes)])
            (first + start).store_where(mask, spread)

    def _offsets(self, stride: int) -> list[tuple[int, int]]:
        if not is_open(self.count):
            return [(lane, lane * stride) for lane in range(self.count)]
        last = self.count - 1
        return [(lane, minimum(lane, last) * stride) for lane in range(self.lanes)]

    def _load_some(self, first: Pointer) -> Value:
        kernel = cast(Kernel, first.code)
        if kernel.target.has_masks:
            return first.load_where(self.mask(kernel), first.load().splat(self.lanes))
        count, short = kernel.size(self.count), kernel.scratch(first.element, self.lanes)
        with kernel.when(count < self.lanes), kernel.loop(0, self.lanes) as lane:
            (short + lane).store(first[lane.at_most(count - 1)])
        return short.if_else(count < self.lanes, first).load(self.lanes)

    def _store_some(self, vector: Value, first: Pointer) -> None:
        kernel = cast(Kernel, first.code)
        if kernel.target.has_masks:
            first.store_where(self.mask(kernel), vector)
            return
        count, short = kernel.size(self.count), kernel.scratch(first.element, self.lanes)
        short.if_else(count < self.lanes, first).store(vector)
        with kernel.when(count < self.lanes), kernel.loop(0, count) as lane:
            (first + lane).store(short[lane])
