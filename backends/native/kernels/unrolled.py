"""Small steps as one kernel of straight-line code, whose values stay in registers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..emit import Pointer, Type, Value, Variable
from ..expressions import Apply, Literal, Load, Node, Reduce, cost_of, operands_of, walk
from ..formulas import COMBINERS, FORMULAS, identity_of
from ..launch import Kernel, Launch
from ..memory import Buffer, View, offsets
from ..sizes import any_open, ceil_div, is_open
from ..steps import Step
from ..target import Target
from .border import Border
from .check import Check
from .control import Branch, jump
from .dynamic import DynamicCopy
from .elementwise import Map
from .in_place import InPlaceMap
from .indexed import IndexedCopy
from .registers import MAX_SCALARS, Element, RegisterFile, elements_of

_MAX_BUFFER = 4096  # A larger one stays in memory.
_MAX_SCALAR_COST = 10  # Of a formula that is computed for each element on its own.
_CYCLES_PER_BURST = 100_000  # Then the driver gets a turn, to see whether it should stop.

_Positions = tuple[int, ...]  # In the row-major order of a step's shape.


def _plain(step: Step) -> Step:
    """Once it is unrolled, any Map reads all that it needs before it writes."""
    return Map(list(step.stores)) if isinstance(step, InPlaceMap) else step


def extent_of(step: Step) -> float:
    """The most positions that a step visits, or infinity if it cannot be unrolled."""
    views: Sequence[View]
    step = _plain(step)
    if isinstance(step, Branch):
        return max((extent_of(x) for arm in step.arms for x in arm), default=1)
    if type(step) is Map and all(type(x) in (Literal, Load, Apply, Reduce) for x in step.nodes):
        views = step.views()
    elif type(step) is IndexedCopy and not any_open(step.table.strides[::2]):
        views = step.rows, step.indices
    elif type(step) is DynamicCopy and not step.table.is_open:
        views = step.parts, step.corners
    elif type(step) is Border:
        views = step.padded, step.interior
    elif type(step) is Check:
        views = [step.condition]
    else:
        return math.inf
    return math.inf if any(view.is_open for view in views) else max(x.size for x in views)


def instructions_of(step: Step, target: Target) -> int:
    """Estimate the length of a step's code, once it is unrolled."""
    if isinstance(step, Branch):
        return sum(instructions_of(x, target) for arm in step.arms for x in arm)
    vectors = ceil_div(int(extent_of(step)), target.lanes)
    if isinstance(step, IndexedCopy | DynamicCopy):
        windows = step.indices.size if isinstance(step, IndexedCopy) else step.parts.shape[0]
        return vectors + 4 * windows
    if not isinstance(step := _plain(step), Map):
        return vectors
    once: set[Node] = set()  # What is the same along a row that is reduced.
    for node in step.nodes if step.reduces else ():
        is_fixed = not isinstance(node, Load) or node.view.strides[-1] == 0
        if isinstance(node, Reduce) or (is_fixed and once.issuperset(operands_of(node))):
            once.add(node)
    rows = ceil_div(math.prod(step.shape[:-1]), target.lanes)
    reductions = sum(isinstance(node, Reduce) for node in once)
    return vectors * (cost_of(step.nodes) - cost_of(once) + reductions) + rows * cost_of(once)


@dataclass(eq=False)
class Unrolled(Step):
    """Run small steps, of whose results only `live` are needed afterwards.

    With `proceed`, they are a loop's whole body, and are repeated while that is true.
    """

    steps: Sequence[Step]
    live: set[Buffer]
    proceed: View | None = None

    def reads(self) -> set[Buffer]:
        tested = {self.proceed.buffer} if self.proceed else set()
        return tested.union(*(step.reads() for step in self.steps))

    def writes(self) -> set[Buffer]:
        return set[Buffer]().union(*(step.writes() for step in self.steps))

    def launches(self, target: Target) -> list[Launch]:
        kernel, written = Kernel(target), self.writes()
        large = {buffer for buffer in written if is_open(buffer.size) or buffer.size > _MAX_BUFFER}
        registers = RegisterFile(kernel, written, {*large, *_tables(self.steps)})
        writer = _Writer(kernel, registers)
        cycles = 1 + sum(instructions_of(step, target) for step in self.steps) // 2
        if self.proceed is None:
            writer.emit(self.steps, self.live)
            registers.write_back(self.live)
            return [kernel.launch("unrolled", cycles)]
        turns = Variable(kernel.size(ceil_div(_CYCLES_PER_BURST, cycles)))
        with kernel.repeat() as leave_if:
            with registers.block(self.live):
                writer.emit(self.steps, self.live)
                proceed = writer.scalars(self.proceed)[0]
            turns.set(turns.get() - 1)
            leave_if(~proceed | turns.get().equals(0))
        registers.write_back(self.live)
        kernel.finish(proceed)
        loop = dataclasses.replace(kernel.launch("loop", _CYCLES_PER_BURST), jump=-1)
        return [jump(target, self.proceed, 1, 1), loop]


def live_after(steps: Sequence[Step], live: set[Buffer]) -> list[set[Buffer]]:
    """For each step, those of its results that a later one reads, or that are `live` at the end."""
    needed, results = set(live), []
    for step in reversed(steps):
        results.append(step.writes() & needed)
        needed |= step.reads()
    return results[::-1]


def _tables(steps: Sequence[Step]) -> Iterator[Buffer]:
    """Yield the buffers that are accessed at computed places."""
    for step in steps:
        if isinstance(step, IndexedCopy | DynamicCopy):
            yield step.table.buffer
        if isinstance(step, IndexedCopy) and step.marks:
            yield step.marks.bits.buffer
        for arm in step.arms if isinstance(step, Branch) else ():
            yield from _tables(arm)


@functools.lru_cache(maxsize=256)
def _relative_offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Sequence[int]:
    return tuple(offsets(shape, strides).tolist())


def _offsets(view: View) -> list[int]:
    return [view.offset + offset for offset in _relative_offsets(view.shape, view.strides)]


class _Writer:
    def __init__(self, kernel: Kernel, registers: RegisterFile) -> None:
        self._kernel, self._registers = kernel, registers

    def emit(self, steps: Sequence[Step], live: set[Buffer]) -> None:
        for step, results in zip(map(_plain, steps), live_after(steps, live), strict=True):
            if isinstance(step, Map):
                _MapWriter(self._kernel, self._registers, step).emit()
            elif isinstance(step, IndexedCopy):
                self._indexed_copy(step)
            elif isinstance(step, DynamicCopy):
                self._dynamic_copy(step)
            elif isinstance(step, Border):
                margin = sorted({*_offsets(step.padded)} - {*_offsets(step.interior)})
                filler = Element(self._kernel.literal(Type(step.padded.dtype, 1), step.number), 0)
                self._registers.write(step.padded.buffer, margin, [filler] * len(margin))
            elif isinstance(step, Check):
                self._kernel.require(self.scalars(step.condition)[0])
            else:
                assert isinstance(step, Branch)
                self._branch(step, results)

    def scalars(self, view: View) -> list[Value]:
        return [x.vector.lane(x.lane) for x in self._registers.read(view.buffer, _offsets(view))]

    def _branch(self, step: Branch, results: set[Buffer]) -> None:
        selector = self.scalars(step.selector)[0]
        self._registers.flush(results)
        for number, arm in enumerate(step.arms):
            with self._kernel.when(selector.equals(number)), self._registers.block(results):
                self.emit(arm, results)

    def _indexed_copy(self, step: IndexedCopy) -> None:
        kernel, table = self._kernel, step.table
        window = _relative_offsets(table.shape[::2], table.strides[::2])
        for number, index in enumerate(map(kernel.index, self.scalars(step.indices))):
            in_range = index.convert("uint64") < kernel.size(table.shape[1]).convert("uint64")
            kernel.require(in_range)
            index = in_range.choose(index, 0)
            if step.marks:
                step.marks.update(kernel, index)
            row = self._registers.pointer(table.buffer) + table.offset + index * table.strides[1]
            self._transfer(row, window, step.rows.item(1, number), step.into_table, in_range)

    def _dynamic_copy(self, step: DynamicCopy) -> None:
        kernel, table = self._kernel, step.table
        window = _relative_offsets(step.parts.shape[1:], table.strides)
        for number in range(step.parts.shape[0]):
            offset = step.offset_of(kernel, self.scalars(step.corners.item(0, number)))
            start = self._registers.pointer(table.buffer) + table.offset + offset
            always = kernel.literal(Type("bool"), True)
            self._transfer(start, window, step.parts.item(0, number), step.into_table, always)

    def _transfer(
        self, start: Pointer, window: Sequence[int], part: View, into_table: bool, is_valid: Value
    ) -> None:
        registers = self._registers
        if not into_table:
            registers.write(part.buffer, _offsets(part), registers.load(start, window))
            return
        elements = registers.read(part.buffer, _offsets(part))
        with self._kernel.when(is_valid), registers.block(()):
            registers.store(start, window, elements)


class _MapWriter:
    """Evaluates a Map's nodes for a vector of positions at a time."""

    def __init__(self, kernel: Kernel, registers: RegisterFile, step: Map) -> None:
        self._kernel, self._registers, self._step = kernel, registers, step
        self._offsets = {view: _offsets(view) for view in step.views()}
        self._lanes = min(registers.lanes(view.dtype) for view in self._offsets)
        formulas = (node.formula for node in step.nodes if isinstance(node, Apply))
        self._is_cheap = all(formula.cost <= _MAX_SCALAR_COST for formula in formulas)
        self._values: dict[tuple[Node, _Positions], Value] = {}
        self._reduced: dict[Reduce, list[Element]] = {}

    def emit(self) -> None:
        order = sorted(range(self._step.size), key=self._offsets[self._step.views()[0]].__getitem__)
        results = []
        for view, node in self._step.stores:
            places: dict[int, int] = {}  # A reduction's result is stored once for each row.
            for position in order:
                places.setdefault(self._offsets[view][position], position)
            results.append((view.buffer, list(places), self._elements(node, [*places.values()])))
        for result in results:
            self._registers.write(*result)

    def _groups(self, positions: Sequence[int]) -> Iterator[tuple[_Positions, int]]:
        """Yield each vector's positions, and how many of its lanes are not repeats."""
        width = 1 if self._is_cheap and len(positions) <= MAX_SCALARS else self._lanes
        for start in range(0, len(positions), width):
            group = tuple(positions[start : start + width])
            spare = (1 << (len(group) - 1).bit_length()) - len(group)
            yield group + group[-1:] * spare, len(group)

    def _elements(self, node: Node, positions: Sequence[int]) -> list[Element]:
        if isinstance(node, Load):
            places = self._offsets[node.view]
            return self._registers.read(node.view.buffer, [places[x] for x in positions])
        if isinstance(node, Reduce):
            if node not in self._reduced:
                self._reduced[node] = self._reduce(node)
            return [self._reduced[node][x // self._step.shape[-1]] for x in positions]
        vectors = [(self._value(node, group), count) for group, count in self._groups(positions)]
        return [element for vector in vectors for element in elements_of(*vector)]

    def _value(self, node: Node, group: _Positions) -> Value:
        if (node, group) not in self._values:
            if isinstance(node, Literal):
                value = self._kernel.literal(Type(node.dtype, len(group)), node.number)
            elif isinstance(node, Apply):
                value = node.computed(*(self._value(x, group) for x in node.operands))
            else:
                value = self._registers.vector(self._elements(node, group))
            self._values[node, group] = value
        return self._values[node, group]

    def _reduce(self, node: Reduce) -> list[Element]:
        """Reduce each row, with vectors that run either along the rows or across them."""
        length = self._step.shape[-1]
        starts = range(0, self._step.size, length)
        across = self._cost(node, starts) * length
        along = (self._cost(node, range(length)) + 2 * (length - 1).bit_length()) * len(starts)
        if along < across:
            return [self._reduce_row(node, range(start, start + length)) for start in starts]
        results = []
        for group, count in self._groups(starts):
            total = self._identity(node, len(group))
            for column in range(length):
                total = self._combined(node, total, tuple(start + column for start in group))
            results += elements_of(total, count)
        return results

    def _cost(self, node: Reduce, positions: Sequence[int]) -> int:
        """Estimate the instructions for these terms. Each further source takes a shuffle."""
        nodes, groups = walk([node.operand]), [group for group, _ in self._groups(positions)]
        tables = [self._offsets[x.view] for x in nodes if isinstance(x, Load)]
        sources = sum(len({table[x] // self._lanes for x in groups[0]}) for table in tables)
        return len(groups) * (cost_of(nodes) - len(tables) + sources)

    def _reduce_row(self, node: Reduce, row: range) -> Element:
        groups = list(self._groups(row))
        lanes = len(groups[0][0])
        total = self._identity(node, lanes)
        for group, count in groups:
            combined = self._combined(node, total, group + group[-1:] * (lanes - len(group)))
            kept = [*elements_of(combined, count), *elements_of(total, lanes)[count:]]
            total = self._registers.vector(kept)
        return Element(total.folded(COMBINERS[node.combiner].compute, 1), 0)

    def _identity(self, node: Reduce, lanes: int) -> Value:
        return self._kernel.literal(Type(node.dtype, lanes), identity_of(node.combiner, node.dtype))

    def _combined(self, node: Reduce, total: Value, group: _Positions) -> Value:
        term = node.operand
        is_product = isinstance(term, Apply) and term.formula is FORMULAS["Mul"]
        if (
            isinstance(term, Apply)
            and is_product
            and (node.combiner, total.type.kind) == ("Add", "f")
        ):
            left, right = (self._value(factor, group) for factor in term.operands)
            return left.times_plus(right, total)
        return COMBINERS[node.combiner].compute(total, self._value(term, group))
