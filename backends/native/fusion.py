"""Fuse each elementwise step into an earlier step, as it is added.

A Map is moved back to the last step that it depends on. If it reads that step's results
position for position, the loads become the stored expressions and the two are one step.
Stores that lose their last reader this way are pruned later.
"""

from __future__ import annotations

from collections.abc import Callable

from .expressions import Load, Store, cost_of, replace_loads, replace_views, walk
from .kernels.columns import Columns
from .kernels.elementwise import Map
from .kernels.indexed import IndexedCopy
from .kernels.philox import Samples
from .kernels.spread import Winners
from .memory import View, inverse
from .sizes import estimate
from .steps import FusingStep, Step

_LOOK_BACK = 48
_MAX_NODES = 96
_MAX_EPILOGUE_COST = 160
_SMALL_ELEMENTS = 1024  # Below this, a step costs mostly its call.
_SMALL_BYTES = 16 * 1024
_COSTLY = 20  # A formula's cost, from which it pays to run vectors down many short rows.
_MANY_ROWS = _SHORT_ROW = 256


def append_fused(steps: list[Step], new: Step) -> None:
    """Add a step to a sequence, fusing it where possible."""
    if isinstance(new, IndexedCopy | Samples):
        steps.insert(_earliest_place(steps, new), new)  # There it keeps no two steps apart.
    elif isinstance(new, Winners):
        # Back in the forward pass, its input is still in the cache.
        steps.insert(_earliest_place(steps, new, len(steps)), new)
    elif isinstance(new, Columns):
        others = steps[_earliest_place(steps, new) :]
        if not any(isinstance(step, Columns) and step.absorb(new) for step in others):
            steps.append(new)
    elif not isinstance(new, Map):
        steps.append(new)
    elif not _fuse_backwards(steps, new):
        # A small result costs nothing to keep, and its readers can then fuse with later steps.
        is_small = all(view.nbytes <= _SMALL_BYTES for view, _ in new.stores)
        reach = _LOOK_BACK - 1  # There the next step still finds it.
        steps.insert(_earliest_place(steps, new, reach) if is_small else len(steps), new)


def _earliest_place(steps: list[Step], new: Step, reach: int = _LOOK_BACK) -> int:
    reads, writes, place = new.reads(), new.writes(), len(steps)
    for step in reversed(steps[-reach:]):
        if not (writes.isdisjoint(step.reads()) and step.writes().isdisjoint(reads | writes)):
            break
        place -= 1
    return place


def _fuse_backwards(steps: list[Step], new: Map) -> bool:
    reads, writes = new.reads(), new.writes()
    siblings: list[Map] = []
    room = _MAX_NODES - len(new.nodes)
    for step in reversed(steps[-_LOOK_BACK:]):
        # A step over one element loads everything before it stores, so it can work in place.
        overwrites = not writes.isdisjoint(step.reads())
        if overwrites and not (isinstance(step, Map) and step.size == new.size == 1):
            break
        if not reads.isdisjoint(step.writes()):
            if isinstance(step, FusingStep) and _join_producer(step, new):
                return True
            break
        if isinstance(step, Map) and len(step.nodes) <= room and _belong_together(step, new):
            siblings.append(step)
        if overwrites:
            break
    return any(_merge(sibling, new.stores) for sibling in siblings)


def _belong_together(step: Map, new: Map) -> bool:
    if step.shape != new.shape or step.reduces != new.reduces:
        return False
    if estimate(new.size) <= _SMALL_ELEMENTS:
        return True
    return not step.reads().isdisjoint(new.reads()) and _same_order(step.views()[0], new.views()[0])


def _same_order(first: View, second: View) -> bool:
    return first.memory_order() == second.memory_order()


def _join_producer(producer: FusingStep, new: Map) -> bool:
    if new.reduces and not (isinstance(producer, Map) and producer.shape[-1:] == new.shape[-1:]):
        return False
    written = producer.writes()
    link = next(view for view in new.loads if view.buffer in written)
    for stored, _ in producer.stores:
        if stored.buffer is link.buffer and not _wastes_lanes(new, stored):
            for carry_over in _mappings(link, stored, new.reduces):
                stores = _forward(producer, new, carry_over)
                if stores and _merge(producer, stores):
                    return True
    return False


def _wastes_lanes(new: Map, stored: View) -> bool:
    """Whether costly work on the totals of many short rows would be done a row at a time."""
    if stored.strides[-1:] != (0,) or new.size == stored.size:
        return False
    is_costly = any(cost_of([node]) >= _COSTLY for node in new.nodes)
    return (
        is_costly and estimate(new.size) >= _MANY_ROWS and estimate(stored.shape[-1]) <= _SHORT_ROW
    )


def _mappings(link: View, stored: View, reduces: bool) -> list[Callable[[View], View | None]]:
    """List ways to give a consumer's views the producer's shape, that may turn link to stored."""
    shape = stored.shape

    def reshape(view: View) -> View | None:
        return view if view.shape == shape else view.try_reshape(shape)

    def permute(view: View) -> View | None:
        order = stored.memory_order()
        ordered = view.transposed(link.memory_order()).try_reshape([shape[a] for a in order])
        return ordered and ordered.transposed(inverse(order))

    def repeat_along_rows(view: View) -> View | None:
        column = view.try_reshape([*shape[:-1], 1])
        return column and column.broadcast(shape)

    if link.size == stored.size:
        return [reshape] if reduces else [reshape, permute]
    return [repeat_along_rows] if stored.strides[-1:] == (0,) and not reduces else []


def _forward(
    producer: FusingStep, new: Map, carry_over: Callable[[View], View | None]
) -> list[Store] | None:
    """Express the consumer's stores over the producer's shape and expressions, if possible."""
    written, stored = producer.writes(), dict(producer.stores)
    views: dict[View, View] = {}
    for view in new.views():
        moved = carry_over(view)
        # Only a Map can choose which axis its vectors run along.
        if moved is None or not (isinstance(producer, Map) or moved.strides[-1] in (0, 1)):
            return None
        views[view] = moved
    if any(view.buffer in written and views[view] not in stored for view in new.loads):
        return None
    stores = replace_views(new.stores, views)
    return replace_loads(stores, lambda view: stored.get(view) or Load(view))


def _merge(step: FusingStep, stores: list[Store]) -> bool:
    added = walk((node for _, node in stores), step.nodes)
    if max(len(step.nodes) + len(added), len(step.stores) + len(stores)) > _MAX_NODES:
        return False
    if not isinstance(step, Map) and cost_of((*step.nodes, *added)) > _MAX_EPILOGUE_COST:
        return False
    step.add_stores(stores)
    return True
