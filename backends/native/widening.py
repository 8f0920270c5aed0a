"""Present 16-bit floats to the lowering rules as float32, without storing them so.

A widened view has a buffer of its own, laid out like the original's, which is filled only if a
kernel needs it. Elementwise steps read the original instead, and convert it in registers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from .expressions import Apply, Load, Node, Store, replace_loads
from .formulas import cast_to
from .kernels.elementwise import Map
from .memory import Array, Buffer, Recipe, View
from .steps import Step

_WIDEN = cast_to("float32")


class Widening:
    """The widened views of a straight run of steps."""

    def __init__(self) -> None:
        self._originals: dict[Buffer, Buffer] = {}
        self._unfilled: dict[Buffer, View] = {}
        self._constants: dict[Buffer, Buffer] = {}

    def widened(self, view: View) -> View:
        """The result must be used before anything is updated in place."""
        original = view.buffer
        if view.is_constant:
            if original not in self._constants:
                contents = Recipe(_in_float32, (view.whole(),))
                self._constants[original] = Buffer("float32", original.size, contents)
            wide = view._replace(buffer=self._constants[original])
        else:
            wide = view._replace(buffer=Buffer("float32", original.size))
            self._unfilled[wide.buffer] = without_repeats(wide)
        self._originals[wide.buffer] = original
        return wide

    def original(self, view: View) -> View:
        """The 16-bit floats that a view stands for, or else the view itself."""
        original = self._originals.get(view.buffer)
        return view if original is None else view._replace(buffer=original)

    def resolved(self, step: Step) -> list[Step]:
        """The steps that do the work of one that may read widened views."""
        if not self._unfilled or self._unfilled.keys().isdisjoint(step.reads()):
            return [step]
        if type(step) is Map:
            return [Map(replace_loads(step.stores, self._load))]
        return [*self.fill([x for x in self._unfilled if x in step.reads()]), step]

    def fill(self, buffers: Iterable[Buffer]) -> Iterator[Step]:
        """Yield the steps that give widened buffers their contents, if they lack them."""
        for buffer in buffers:
            if view := self._unfilled.get(buffer):
                step = Map([Store(view, self._load(view))])
                del self._unfilled[buffer]
                yield step

    def _load(self, view: View) -> Node:
        is_unfilled = view.buffer in self._unfilled
        return Apply(_WIDEN, [Load(self.original(view))]) if is_unfilled else Load(view)


def without_repeats(view: View) -> View:
    """Keep one position along each axis that is broadcast."""
    return view.restrided(
        [n if x != 0 else 1 for n, x in zip(*view[2:], strict=True)], view.strides
    )


def _in_float32(view: View) -> Array:
    return view.read().astype(np.float32)
