"""Count a loop's turns: as they pass, and beforehand if sizes decide how many there are."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ....graph.body import Body
from ....graph.operation import GraphTensor, Operation, known_value
from ..builder import Builder
from ..expressions import Literal, Load, apply
from ..memory import View, allocate
from ..sizes import ceil_div, maximum, minimum
from .counts import as_count
from .handles import Count
from .scope import Lowered, Scope

# For a comparison of a counter with a limit: which way it must count, and whether it may be equal.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}
_MAX_COUNTED = 1 << 22  # A longer loop is likely to be stopped, so room for it is made as it goes.


def source_of(tensor: GraphTensor, body: Body) -> GraphTensor:
    """Look through the Identity nodes that control edges have kept."""
    while tensor.op.type == "Identity" and tensor not in body.inputs:
        tensor = tensor.op.inputs[0]
    return tensor


def _increment(body: Body, position: int) -> int:
    """What each turn adds to a variable, if that is a constant integer scalar, and else 0."""
    variable, op = body.inputs[position], source_of(body.outputs[position], body).op
    if op.type in ("Add", "AddV2", "Sub") and variable.dtype.name in ("int32", "int64"):
        amount = known_value(op.inputs[1])
        if op.inputs[0] is variable and amount is not None and not amount.ndim:
            return -int(amount) if op.type == "Sub" else int(amount)
    return 0


class Turns:
    """The turns of one loop."""

    def __init__(
        self, body: Body, initial: Sequence[Lowered], outer: Builder, inner: Builder
    ) -> None:
        self._body, self._outer, self._inner = body, outer, inner
        self._number: View | None = None
        self.counters = [
            position
            for position, value in enumerate(initial)
            if isinstance(value, View) and (value.dtype, value.rank) == ("int32", 0)
            if _increment(body, position) == 1 and as_count(value) == 0
        ]
        """The variables that always equal `number`."""
        self.planned: int | None = None
        """How many there will be, if sizes decide that."""

    @property
    def number(self) -> View:
        """How many have been completed."""
        if self._number is None:
            self._number = allocate("int32", ())
            self._inner.declare_state(self._number)
            self._outer.compute(Literal("int32", 0), self._number)
        return self._number

    @property
    def total(self) -> Count:
        """How many there were, once the loop has ended."""
        return self.number if self.planned is None else self.planned

    def advance(self) -> None:
        if self._number is not None:
            self._inner.compute(apply("Add", Load(self._number), Literal("int32", 1)), self._number)

    def plan(self, op: Operation, outer: Scope, test: Body, tested: Scope, is_wanted: bool) -> None:
        """Read the condition, once it is lowered. If `is_wanted`, fed limits become sizes."""
        comparisons, pending = [], list(test.outputs)
        while pending:
            tensor = source_of(pending.pop(), test)
            if tensor.op.type == "LogicalAnd":
                pending += tensor.op.inputs
            elif tensor.op.type in _COMPARISONS and tensor.fact.shape.rank == 0:
                comparisons.append(tensor.op)
            else:
                return
        bounds = []
        for comparison in comparisons:
            direction, inclusive = _COMPARISONS[comparison.type]
            counter, limit = comparison.inputs
            if counter not in test.inputs:
                return
            position = test.inputs.index(counter)
            if (step := direction * _increment(self._body, position)) < 1:
                return
            first = _size(outer, op.inputs[position], is_wanted)
            last = None if first is None else _size(tested, limit, is_wanted)
            if first is None or last is None:
                return
            if (step > 1 or inclusive) and direction * last > np.iinfo(np.int32).max - step:
                return  # The counter might wrap around.
            bounds.append(ceil_div(direction * (last - first) + inclusive, step))
        if (count := maximum(functools.reduce(minimum, bounds), 0)) <= _MAX_COUNTED:
            self.planned = count


def _size(scope: Scope, tensor: GraphTensor, is_wanted: bool) -> int | None:
    if is_wanted and scope.is_known(tensor):
        scope.known(tensor)
    count = as_count(scope.view(tensor))
    return None if isinstance(count, View) else count
