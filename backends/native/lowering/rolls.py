"""Roll, as a slice of a copy that wraps around. All of a stencil's shifts share one such copy."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ....graph.operation import GraphTensor, Operation, known_value
from ..builder import Builder
from ..memory import View, allocate_in_order
from .scope import Scope, rule

_MAX_SHARED_MARGIN = 4


@rule("Roll")
def _roll(scope: Scope, op: Operation) -> View:
    view = scope.view(op.inputs[0])
    given = np.array(scope.known(op.inputs[1]), object).ravel()
    shifts: dict[int, int] = {}
    for axis, shift in zip(scope.axes(op.inputs[2], view.rank), given, strict=True):
        shifts[axis] = shifts.get(axis, 0) + shift
    margins = {axis: (n, n) for axis, n in _stencil(op.inputs[0], view).items()}
    for axis, shift in shifts.items():
        if axis not in margins or max(shift, -shift) > margins[axis][0]:
            shifts = {axis: shift % view.shape[axis] for axis, shift in shifts.items()}
            margins = {axis: (shift, 0) for axis, shift in shifts.items()}
            break
    key = "wrapped", view, *sorted(margins.items())
    result = scope.builder.once(key, lambda: _wrapped(scope.builder, view, margins))
    for axis, (before, _) in margins.items():
        result = result.sliced(axis, before - shifts.get(axis, 0), view.shape[axis])
    return result


def _stencil(tensor: GraphTensor, view: View) -> dict[int, int]:
    """For each axis, the longest of the short, constant shifts that a tensor is rolled by."""
    reach: dict[int, int] = {}
    for op in (x for x in tensor.consumers if x.type == "Roll" and x.inputs[0] is tensor):
        shifts, axes = map(known_value, op.inputs[1:])
        if shifts is not None and axes is not None:
            for shift, axis in zip(shifts.ravel().tolist(), axes.ravel().tolist(), strict=True):
                if abs(shift) <= _MAX_SHARED_MARGIN and abs(shift) <= view.shape[axis]:
                    reach[axis % view.rank] = max(reach.get(axis % view.rank, 0), abs(shift))
    return reach


def _wrapped(builder: Builder, view: View, margins: Mapping[int, tuple[int, int]]) -> View:
    """Copy a view. Along each of some axes, its last items go before it and its first after it."""
    shape = [extent + sum(margins.get(axis, ())) for axis, extent in enumerate(view.shape)]
    result = filled = allocate_in_order(view.dtype, shape, view.memory_order())
    for axis, (before, _) in margins.items():
        filled = filled.sliced(axis, before, view.shape[axis])
    builder.copy(view, filled)
    for axis, (before, after) in margins.items():
        extent = view.shape[axis]
        longer = (*filled.shape[:axis], shape[axis], *filled.shape[axis + 1 :])
        wider = filled.restrided(longer, result.strides, -before * result.strides[axis])
        for source, count, place in (extent - before, before, 0), (0, after, before + extent):
            if count > 0:
                builder.copy(filled.sliced(axis, source, count), wider.sliced(axis, place, count))
        filled = wider
    return result
