"""Variables as lowering sees them: their memory, and the writes that wait for the commit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....function.hoisting import is_polled
from ....graph.body import Body
from ....graph.operation import GraphTensor
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....session.plan.variables import usage_of
from ..builder import Builder
from ..commit import assignments
from ..emit import ELEMENT_TYPES
from ..memory import UnsupportedError, View, allocate
from ..sizes import same_shape
from ..steps import Step

MAX_COPIED_BYTES = 256 << 10
"""Up to this size, copying a variable costs about as much as leaving a region."""
_MAX_BYTES_SCATTERED_IN_A_LOOP = 16 << 20


@dataclass(eq=False)
class Cell:
    """A variable. Its memory keeps the old value until the region, or a loop's turn, ends."""

    memory: View
    is_writable: bool
    value: View = field(init=False)
    """The value now, but for `scatters`."""
    scatters: list[Any] = field(default_factory=list)
    """The sparse updates that follow `value`. Their table is `memory`."""

    def __post_init__(self) -> None:
        self.value = self.memory

    @property
    def is_changed(self) -> bool:
        return self.value != self.memory or bool(self.scatters)

    def read(self, builder: Builder) -> View:
        if self.scatters:
            if self.memory.nbytes > MAX_COPIED_BYTES:
                raise UnsupportedError("it reads a large variable after a sparse update")
            table = allocate(self.memory.dtype, self.memory.shape)
            builder.declare_state(table)
            builder.copy(self.value, table)
            for scatter in self.scatters:
                builder.add(scatter.into(table))
            self.value, self.scatters = table, []
        return self.value

    def assign(self, builder: Builder, value: View) -> None:
        self.check_writable()
        if value.dtype != self.memory.dtype or not same_shape(value.shape, self.memory.shape):
            raise UnsupportedError("it changes the shape of a variable")
        # Such a buffer may be overwritten before the commit.
        self.value = builder.contiguous(value) if value.buffer in builder.state else value
        self.value, self.scatters = self.value.restrided(self.memory.shape, self.value.strides), []

    def check_writable(self) -> None:
        if not self.is_writable:
            raise UnsupportedError("it cannot be told which variable it writes")


def variable_fact(tensor: GraphTensor) -> Fact | None:
    """What is known of the value behind a handle, if that is a variable with a native form."""
    if tensor.dtype is not dtypes.resource or len(tensor.fact.contents) != 1:
        return None
    if tensor.op.type not in ("Placeholder", "VarHandleOp"):
        return None
    (fact,) = tensor.fact.contents
    return fact if fact.shape.size and fact.dtype.name in ELEMENT_TYPES else None


def commit(builder: Builder, cells: Iterable[Cell]) -> list[Step]:
    """Make the steps that write these variables' memory. None of them can decline."""
    changed = [cell for cell in cells if cell.is_changed]
    written = {cell.memory.buffer for cell in changed}
    values = {cell.memory: cell.value for cell in changed if cell.value != cell.memory}
    steps: list[Step] = [*assignments(builder, values)]
    for cell in changed:
        steps += [scatter.reading_none_of(written, builder) for scatter in cell.scatters]
    for step in steps:
        step.origin = step.origin or builder.origin
    return steps


def _written_by(body: Body, arguments: Sequence[object]) -> list[Cell]:
    if not any(isinstance(x, Cell) for x in arguments):
        return []
    written, pairs = usage_of(body).written, zip(body.inputs, arguments, strict=True)
    return list(dict.fromkeys(y for x, y in pairs if isinstance(y, Cell) and x in written))


class LoopCells:
    """A loop works on copies of the variables that it writes, so that it can still decline."""

    def __init__(
        self, test: Body, body: Body, arguments: Sequence[object], outer: Builder, inner: Builder
    ) -> None:
        pairs = zip(test.inputs, arguments, strict=True)
        if any(isinstance(y, Cell) and is_polled(x) for x, y in pairs):
            raise UnsupportedError("its condition reads a flag that another thread may set")
        if _written_by(test, arguments):
            raise UnsupportedError("its condition writes a variable")
        self._outer, self._inner = outer, inner
        self._copies: dict[Cell, Cell] = {}
        written = _written_by(body, arguments)
        for cell in dict.fromkeys(x for x in arguments if isinstance(x, Cell)):
            value = cell.read(outer)
            if cell in written:
                cell.check_writable()
                copy = allocate(value.dtype, value.shape)
                inner.declare_state(copy)
                value = outer.copy(value, copy)
            self._copies[cell] = Cell(value, cell in written)

    def inside(self, values: Sequence[Any]) -> list[Any]:
        return [self._copies[x] if isinstance(x, Cell) else x for x in values]

    def end_turn(self, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Write the copies. Return the body's results, in memory that this leaves alone."""
        if any(isinstance(x, Cell) and x is not y for x, y in zip(arguments, results, strict=True)):
            raise UnsupportedError("it passes on another variable than it was given")
        inner, cells = self._inner, [x for x in self._copies.values() if x.is_changed]
        for cell in cells:
            if cell.value == cell.memory and cell.memory.nbytes > _MAX_BYTES_SCATTERED_IN_A_LOOP:
                raise UnsupportedError("it would copy a large variable to update a few rows")
        written = {cell.memory.buffer for cell in cells}
        results = [
            inner.contiguous(x) if isinstance(x, View) and x.buffer in written else x
            for x in results
        ]
        for step in commit(inner, cells):
            inner.add(step)
        for cell in cells:
            cell.value, cell.scatters = cell.memory, []
        return results

    def outside(self, values: Sequence[Any]) -> list[Any]:
        """Give the variables the loop's last values."""
        for cell, copy in self._copies.items():
            if copy.is_writable:
                cell.value = copy.memory
        originals = {copy: cell for cell, copy in self._copies.items()}
        return [originals[x] if isinstance(x, Cell) else x for x in values]


class BranchCells:
    """Each arm of a branch gives the values of the variables that any arm writes."""

    def __init__(self, bodies: Sequence[Body], arguments: Sequence[object], outer: Builder) -> None:
        self._values = {x: x.read(outer) for x in arguments if isinstance(x, Cell)}
        written = dict.fromkeys(x for body in bodies for x in _written_by(body, arguments))
        if sum(cell.memory.nbytes for cell in written) > MAX_COPIED_BYTES:
            raise UnsupportedError("it would copy large variables, whichever branch is taken")
        self._results = {x: allocate(x.memory.dtype, x.memory.shape) for x in written}
        for cell in written:
            cell.check_writable()
        self._copies: dict[Cell, Cell] = {}

    def start_arm(self, arguments: Sequence[Any]) -> list[Any]:
        self._copies = {x: Cell(value, x in self._results) for x, value in self._values.items()}
        return [self._copies[x] if isinstance(x, Cell) else x for x in arguments]

    def end_arm(self, arm: Builder) -> None:
        for cell, result in self._results.items():
            arm.copy(self._copies[cell].read(arm), result)

    def finish(self) -> None:
        for cell, result in self._results.items():
            cell.value = result
