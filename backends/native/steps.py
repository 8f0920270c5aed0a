"""Steps: the units of work that a region is lowered to."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from .expressions import Load, Node, Reduce, Store, replace_views, walk
from .launch import Launch
from .memory import Buffer, Dims, View
from .target import Target


class Cut(Protocol):
    """Slices a view along its first axis. It is also shown the views that stay whole."""

    def __call__(self, view: View, *, whole: bool = False) -> View: ...


class Step(abc.ABC):
    """Work that reads some buffers and writes others."""

    origin = ""
    """The name of the operation that it stems from, for `explain`."""

    @abc.abstractmethod
    def reads(self) -> set[Buffer]: ...

    @abc.abstractmethod
    def writes(self) -> set[Buffer]: ...

    @abc.abstractmethod
    def launches(self, target: Target) -> list[Launch]: ...

    def keep_only(self, needed: set[Buffer]) -> bool:
        """Drop what no needed buffer depends on, and say whether anything is left."""
        return not needed.isdisjoint(self.writes())

    def divided(self, cut: Cut) -> Step | None:
        """Do the same on a slice of the data, if the step's first axis may be divided."""
        return None


@dataclass(eq=False)
class FusingStep(Step):
    """A step that ends by evaluating expressions at every position of a shape.

    All views in `stores` have that shape. A position may be computed twice, so a step never
    writes an element that it reads.
    """

    stores: list[Store]

    def __post_init__(self) -> None:
        self._set_stores(self.stores)

    def _set_stores(self, stores: Sequence[Store]) -> None:
        self.stores = []
        self.nodes: dict[Node, None] = {}  # Each after its operands.
        self.loads: dict[View, None] = {}
        self._reads = {view.buffer for view in self.operands()}
        self._writes: set[Buffer] = set()
        self.reduces = False
        self.add_stores(stores)

    def add_stores(self, stores: Sequence[Store]) -> None:
        nodes = walk((node for _, node in stores), self.nodes)
        loads = [node.view for node in nodes if isinstance(node, Load)]
        self.reduces |= any(isinstance(node, Reduce) for node in nodes)
        self.stores += stores
        self.nodes |= dict.fromkeys(nodes)
        self.loads |= dict.fromkeys(loads)
        self._reads.update(view.buffer for view in loads)
        self._writes.update(view.buffer for view, _ in stores)

    @property
    def shape(self) -> Dims:
        return self.stores[0].view.shape

    @property
    def size(self) -> int:
        return self.stores[0].view.size

    def views(self) -> list[View]:
        """List the views that the expressions store to and load from."""
        return list(dict.fromkeys([view for view, _ in self.stores]) | self.loads)

    def operands(self) -> Sequence[View]:
        """List the views that the main work reads."""
        return ()

    def reads(self) -> set[Buffer]:
        return self._reads

    def writes(self) -> set[Buffer]:
        return self._writes

    def keep_only(self, needed: set[Buffer]) -> bool:
        self._set_stores([store for store in self.stores if store.view.buffer in needed])
        return bool(self.stores)

    def with_views(self, change: Callable[[View], View], **operands: Any) -> Self:
        stores = replace_views(self.stores, {view: change(view) for view in self.views()})
        changed = dataclasses.replace(self, stores=stores, **operands)
        changed.origin = self.origin
        return changed


def launches_of(steps: Sequence[Step], target: Target) -> list[Launch]:
    texts: dict[str, str] = {}  # A long program repeats a few kernels, each of many kilobytes.
    return [
        dataclasses.replace(
            launch,
            text=texts.setdefault(launch.text, launch.text),
            origin=launch.origin or step.origin,
        )
        for step in steps
        for launch in step.launches(target)
    ]


def prune(steps: Sequence[Step], needed: set[Buffer]) -> list[Step]:
    """Remove the stores that nothing reads. What the other steps read is added to `needed`."""
    kept = []
    for step in reversed(steps):
        if step.keep_only(needed):
            needed |= step.reads()
            kept.append(step)
    return kept[::-1]
