"""Compute a cheap tensor again where it is read, instead of storing it.

Fusion only moves work backwards, so it leaves stores that a training step would keep until its
backward pass: the plain copy of a padded activation, or batch norm's centred input.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..expressions import Apply, Literal, Load, Node, Store, cost_of, replace_loads, walk
from ..kernels.border import Border
from ..kernels.columns import Columns
from ..kernels.filter_gradient import FilterGradient, SparseFilterGradient
from ..memory import Buffer, View
from ..sizes import estimate
from ..steps import FusingStep, Step

_MIN_ELEMENTS = 16 * 1024
_MAX_COST = 8
_MAX_NODES = 96

_Expression: TypeAlias = Callable[[View], Node | None]


def rematerialized(steps: Sequence[Step], outputs: set[Buffer]) -> list[Step]:
    """Drop each large store that its readers can compute from one other large tensor."""
    result = list(steps)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        for buffer in step.reads():
            readers[buffer].add(position)
        for buffer in step.writes():
            writers[buffer].append(position)

    def is_settled(buffer: Buffer, position: int) -> bool:
        return all(n <= position or isinstance(steps[n], Border) for n in writers[buffer])

    for position, step in enumerate(result):
        for store in list(step.stores) if isinstance(step, FusingStep) else ():
            assert isinstance(step, FusingStep)
            buffer = store.view.buffer
            if buffer in outputs or writers[buffer] != [position] or not _is_large(store.view):
                continue
            if (node := _cheap_form(store, step.stores)) is None:
                continue
            sources = {view.buffer for view in _loads(node)}
            if not all(is_settled(source, position) for source in sources):
                continue
            changed = {n: _reading(result[n], Store(store.view, node)) for n in readers[buffer]}
            if all(changed.values()):
                for number, reader in changed.items():
                    assert reader
                    reader.origin = result[number].origin
                    result[number] = reader
                for source in sources:
                    readers[source].update(changed)
                step.keep_only(step.writes() - {buffer})
    return [step for step in result if not isinstance(step, FusingStep) or step.stores]


def _is_large(view: View) -> bool:
    fills_buffer = view.size == view.buffer.size and view.strides[-1:] == (1,)
    return fills_buffer and estimate(view.size) >= _MIN_ELEMENTS


def _loads(node: Node) -> list[View]:
    return list(dict.fromkeys(x.view for x in walk([node]) if isinstance(x, Load)))


def _cheap_form(store: Store, stores: Sequence[Store]) -> Node | None:
    """Express a store by what its step loads and otherwise stores."""
    stored = {node: view for view, node in stores if view.buffer is not store.view.buffer}
    rebuilt: dict[Node, Node] = {node: Load(view) for node, view in stored.items()}
    for node in walk([store.node], stored):
        if isinstance(node, Apply):
            rebuilt[node] = Apply(node.formula, [rebuilt[operand] for operand in node.operands])
        elif isinstance(node, Load | Literal):
            rebuilt[node] = node
        else:
            return None
    node = rebuilt[store.node]
    loads = _loads(node)
    if cost_of(walk([node])) > _MAX_COST or any(x.strides[-1] not in (0, 1) for x in loads):
        return None
    # The readers must not read more than they did, but for vectors that stay in the cache.
    extra = sum(view.nbytes for view in loads) - store.view.nbytes
    return node if extra * 8 <= store.view.nbytes else None


def _reading(step: Step, store: Store) -> Step | None:
    """Make a step compute a store's expression wherever it would load the store."""
    buffer = store.view.buffer

    def expression(view: View) -> Node | None:
        if view.buffer is not buffer:
            return Load(view)
        if store.view.try_reshape(view.shape) != view:
            return None
        moved = {x: y for x in _loads(store.node) if (y := x.try_reshape(view.shape))}
        if len(moved) < len(_loads(store.node)) or any(
            x.strides[-1] not in (0, 1) for x in moved.values()
        ):
            return None
        return replace_loads([store], lambda x: Load(moved[x]))[0].node

    if isinstance(step, Columns):
        step = step.with_rows(store.view.shape) or step
        terms = _substituted(step.terms, expression)
        return dataclasses.replace(step, terms=terms) if terms else None
    if isinstance(step, FilterGradient | SparseFilterGradient) and step.gradient.buffer is buffer:
        node = expression(step.gradient)
        if not isinstance(node, Load):
            return None
        step = dataclasses.replace(step, gradient=node.view)
        if buffer not in step.reads():
            return step
    if isinstance(step, FusingStep) and all(x.buffer is not buffer for x in step.operands()):
        stores = _substituted(step.stores, expression)
        return dataclasses.replace(step, stores=stores) if stores else None
    return None


def _substituted(stores: Sequence[Store], expression: _Expression) -> list[Store] | None:
    nodes = walk(node for _, node in stores)
    views = dict.fromkeys(x.view for x in nodes if isinstance(x, Load))
    found = {view: node for view in views if (node := expression(view))}
    if len(found) < len(views) or len(nodes) + _MAX_COST > _MAX_NODES:
        return None
    return replace_loads(stores, found.__getitem__)
