"""Elementwise work that overwrites its own operands, such as an optimizer's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..emit import Pointer, Value
from ..expressions import Evaluator, Load, Node, Store, replace_views, walk
from ..launch import Kernel, Launch, Strip
from ..memory import Buffer, View, coalesce
from ..sizes import ceil_div
from ..steps import Step
from ..target import Target
from .elementwise import Map

_ITEM_ELEMENTS = 2048


@dataclass(eq=False)
class InPlaceMap(Step):
    """Like a Map, but it writes each position once, after all loads from that position.

    It stores to row-major views of one fixed shape, and loads their buffers only through them.
    """

    stores: Sequence[Store]

    def __post_init__(self) -> None:
        self._map = Map(list(self.stores))

    def reads(self) -> set[Buffer]:
        return self._map.reads()

    def writes(self) -> set[Buffer]:
        return self._map.writes()

    def cycles(self, target: Target) -> int:
        return self._map.cycles(target)

    def launches(self, target: Target) -> list[Launch]:
        self.emit(kernel := Kernel(target))
        return [kernel.launch("assign", self.cycles(target))]

    def emit(self, kernel: Kernel) -> None:
        merged = coalesce(self._map.views())
        shape = (1,) * (2 - merged[0].rank) + merged[0].shape
        views = {x: y.broadcast(shape) for x, y in zip(self._map.views(), merged, strict=True)}
        stores = replace_views(self.stores, views)
        *outer, rows, length = shape
        strip, block = Strip.covering(length, kernel.target.lanes), max(1, _ITEM_ELEMENTS // length)
        extents = *outer, ceil_div(rows, block), ceil_div(length, _ITEM_ELEMENTS)
        with (
            kernel.grid(*extents) as (*plane, row_block, chunk),
            kernel.block(row_block, block, rows) as number,
        ):
            row = {view: kernel.locate(view, [*plane, number]) for view in views.values()}
            with kernel.block(chunk, _ITEM_ELEMENTS, length, strip.count) as start:
                store_once(kernel, strip, stores, row, start, length)


def store_once(
    kernel: Kernel,
    strip: Strip,
    stores: Sequence[Store],
    row: Mapping[View, Pointer],
    start: Value,
    length: int,
) -> None:
    """Store a vector. The last of a row steps back, and spares the elements that are done."""
    if length % strip.count == 0:
        Evaluator(kernel, strip, row, start, {}).store(stores)
        return
    column = start.at_most(kernel.size(length - strip.count))
    evaluator = Evaluator(kernel, strip, row, column, {})
    values = [evaluator.value(node) for _, node in stores]
    with kernel.when(column.equals(start)):
        evaluator.store(stores)
    with kernel.when(column.differs(start)):
        repeated = (start - column).convert("int32").splat(strip.lanes)
        is_due = kernel.vector("int32", range(strip.lanes)) >= repeated
        for (view, _), value in zip(stores, values, strict=True):
            (row[view] + column).store_where(is_due, value)


class _Probe(Kernel):
    has_checks = False

    def require(self, condition: Value) -> None:
        self.has_checks = True


def may_decline(node: Node, target: Target) -> bool:
    """Whether some values of an elementwise expression would leave the run to numpy."""
    probe = _Probe(target)
    loads = [x for x in walk([node]) if isinstance(x, Load)]
    known: dict[Node, Value] = {x: probe.pointer(x.view).load(target.lanes) for x in loads}
    Evaluator(probe, Strip(target.lanes, target.lanes), {}, probe.index(0), known).value(node)
    return probe.has_checks
