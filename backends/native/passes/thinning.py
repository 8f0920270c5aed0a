"""Compute only the positions that are read, when every reader of a result skips the same ones.

A layer that is followed only by 1x1 convolutions of stride 2 does a quarter of the work.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..kernels.elementwise import Map
from ..kernels.product import Product
from ..kernels.winograd import Winograd
from ..memory import Buffer, View
from ..sizes import estimate, is_open
from ..steps import FusingStep, Step

_Selection = tuple[tuple[int, int], ...]  # For each axis, a count and a step.


def thinned(steps: Sequence[Step], outputs: set[Buffer]) -> list[Step]:
    read: dict[Buffer, set[View | None]] = {buffer: {None} for buffer in outputs}
    result = []
    for step in reversed(steps):
        if isinstance(step, Map | Product | Winograd):
            selections = {_selection(x, y) for x, _ in step.stores for y in read[x.buffer]}
            if len(selections) == 1 and (selection := selections.pop()):
                step = _restricted(step, selection)
        if isinstance(step, FusingStep):
            for view in (*step.loads, *step.operands()):
                read.setdefault(view.buffer, set()).add(view)
        else:
            for buffer in step.reads():
                read.setdefault(buffer, set()).add(None)
        result.append(step)
    return result[::-1]


def _selection(stored: View, read: View | None) -> _Selection | None:
    """Describe a view that takes whole rows of another, at intervals."""
    if (
        read is None
        or read.offset != stored.offset
        or 2 * estimate(read.size) > estimate(stored.size)
    ):
        return None
    ours, theirs = (
        [axis for axis in zip(*x[2:], strict=True) if axis[0] != 1] for x in (stored, read)
    )
    if len(ours) != len(theirs) or stored.shape[-1] == 1 or ours[-1] != theirs[-1]:
        return None
    selection, remaining = [], iter(theirs)
    for extent, stride in zip(stored.shape, stored.strides, strict=True):
        count, skip = next(remaining) if extent != 1 else (1, 1)
        step, rest = divmod(skip, stride) if stride > 0 else (int(extent == 1), 0)
        if rest != 0 or is_open(step) or step < 1 or (count - 1) * step >= extent:
            return None
        selection.append((count, step))
    return tuple(selection)


def _restricted(step: Map | Product | Winograd, selection: _Selection) -> Step:
    def select(view: View) -> View:
        for axis, (count, skip) in enumerate(selection[:-1]):
            view = view.sliced(axis, 0, count, skip)
        return view

    if isinstance(step, Winograd) and step.prepared:
        return step
    plain = step.as_product() if isinstance(step, Winograd) else step
    if isinstance(plain, Product) and plain.right.rank > 3:
        return step
    return plain.with_rows(select) if isinstance(plain, Product) else plain.with_views(select)
