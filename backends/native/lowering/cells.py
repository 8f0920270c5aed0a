"""Variables as lowering sees them: their memory, and the writes that wait for the commit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....function.hoisting import is_polled
from ....graph.body import Body
from ....graph.operation import GraphTensor
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....session.plan.partition import Group
from ....session.plan.variables import usage_of
from ....session.sparse_rows import MIN_ELEMENTS, SOURCES
from ..builder import Builder
from ..commit import assignments
from ..emit import ELEMENT_TYPES
from ..expressions import Apply, Literal, Load, Node, apply
from ..kernels.scatter import Scatter
from ..memory import UnsupportedError, View, allocate
from ..sizes import same_shape
from ..sparse import is_apply, require, rows_of
from ..steps import Step

MAX_COPIED_BYTES = 256 << 10
"""Up to this size, copying a variable costs about as much as leaving a region."""
_MAX_BYTES_SCATTERED_IN_A_LOOP = 16 << 20


class _DenseForm(NamedTuple):
    """The update of a whole table that a scatter stands for."""

    combiner: str
    change: View
    is_equivalent: Node


@dataclass(eq=False)
class Cell:
    """A variable. Its memory keeps the old value until the region, or a loop's turn, ends."""

    memory: View
    is_writable: bool
    lacks_negative_zeros: View | None = None
    """A bool scalar that tells whether this is known of `memory`."""
    value: View = field(init=False)
    """The value now, but for `scatters`."""
    scatters: list[Scatter] = field(default_factory=list)
    """The sparse updates that follow `value`. Their table is `memory`."""
    _dense_forms: dict[Scatter, _DenseForm] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.value = self.memory

    @staticmethod
    def of_input(memory: View, is_writable: bool, group: Group) -> Cell:
        may_add_rows = is_writable and memory.size >= MIN_ELEMENTS
        may_add_rows = may_add_rows and any(op.type in SOURCES for op in group.operations)
        return Cell(memory, is_writable, allocate("bool", ()) if may_add_rows else None)

    @property
    def is_changed(self) -> bool:
        return self.value != self.memory or bool(self.scatters)

    @property
    def only_adds(self) -> bool:
        """Whether its only changes are sums into rows, which make no negative zero."""
        return self.value == self.memory and all(
            x.combiner in ("Add", "Sub") for x in self.scatters
        )

    def read(self, builder: Builder) -> View:
        if self.scatters:
            if self.memory.nbytes > MAX_COPIED_BYTES:
                raise UnsupportedError("it reads a large variable after a sparse update")
            self.check_scatters(builder)
            table = builder.copy(self.value, builder.scratch(self.memory.dtype, self.memory.shape))
            for scatter in self.scatters:
                builder.add(scatter.into(table))
            self.value, self.scatters = table, []
        return self.value

    def check_scatters(self, builder: Builder) -> None:
        """Make a run decline if a scatter differs from the dense update that it stands for."""
        for form in filter(None, map(self._dense_forms.get, self.scatters)):
            require(builder, form.is_equivalent)

    def make_dense(self, builder: Builder) -> None:
        """Go back to the dense updates that the scatters stand for, if all of them do."""
        if all(scatter in self._dense_forms for scatter in self.scatters):
            for scatter in self.scatters:
                combiner, change, _ = self._dense_forms[scatter]
                new = apply(combiner, Load(self.value), Load(change))
                self.value = builder.compute(new, allocate(self.memory.dtype, self.memory.shape))
            self.scatters = []

    def assign(self, builder: Builder, value: View) -> None:
        self.check_writable()
        if value.dtype != self.memory.dtype or not same_shape(value.shape, self.memory.shape):
            raise UnsupportedError("it changes the shape of a variable")
        if self.scatters:
            raise UnsupportedError("it replaces a sparse update, whose indices must be checked")
        # Such a buffer may be overwritten before the commit.
        self.value = builder.contiguous(value) if value.buffer in builder.state else value
        self.value = self.value.restrided(self.memory.shape, self.value.strides)

    def scatter(self, builder: Builder, step: Scatter) -> None:
        self.check_writable()
        if step.updates.buffer in builder.state:
            step.updates = builder.contiguous(step.updates)
        self.scatters.append(step)

    def try_adding_rows(self, builder: Builder, combiner: str, change: View) -> bool:
        """Add or subtract only the rows of a table that are not zeros, if those are known."""
        if change.shape != self.memory.shape or not (rows := rows_of(builder, change)):
            return False
        # Adding -0.0 changes nothing, but adding 0.0 makes a negative zero positive.
        sign = "Less" if combiner == "Add" else "Greater"
        is_harmless = apply(sign, apply("Reciprocal", Load(rows.zero)), Literal(change.dtype, 0))
        if self.lacks_negative_zeros and self.only_adds:
            is_harmless = apply("LogicalOr", is_harmless, Load(self.lacks_negative_zeros))
        width = rows.values.shape[1]
        table = builder.reshape(self.memory, [self.memory.size // width, width])
        self.scatter(builder, Scatter(table, rows.numbers, rows.values, combiner, True))
        self._dense_forms[self.scatters[-1]] = _DenseForm(combiner, change, is_harmless)
        return True

    def update(self, builder: Builder, value: View) -> None:
        """Assign a value, as a change of a few rows if that is all that it differs by."""
        node = None if self.scatters else builder.expression_of(value)
        if isinstance(node, Apply) and is_apply(node, "Add", "AddV2", "Sub"):
            combiner = "Sub" if is_apply(node, "Sub") else "Add"
            views = [x.view if isinstance(x, Load) else None for x in node.operands]
            old, change = views[::-1] if combiner == "Add" and views[1] == self.value else views
            if change and old == self.value and self.try_adding_rows(builder, combiner, change):
                return
        self.assign(builder, value)

    def check_writable(self) -> None:
        if not self.is_writable:
            raise UnsupportedError("it cannot be told which variable it writes")


class VariableUse(NamedTuple):
    """Which of a region's inputs are variables, by position."""

    handles: list[int]
    writable: list[int]
    changed: dict[int, bool]
    """Those that the commit overwrites, and whether it only adds to each."""
    flagged: list[int]
    """Those for which a further input tells whether they are known to lack negative zeros."""
    returned: dict[int, int]
    """For each output that is simply a variable's old value, that variable. It has no view."""

    @staticmethod
    def of(cells: Mapping[int, Cell], outputs: Sequence[View]) -> VariableUse:
        old = {cell.memory: position for position, cell in cells.items()}
        return VariableUse(
            list(cells),
            [position for position, cell in cells.items() if cell.is_writable],
            {position: cell.only_adds for position, cell in cells.items() if cell.is_changed},
            [position for position, cell in cells.items() if cell.lacks_negative_zeros],
            {index: old[view] for index, view in enumerate(outputs) if view in old},
        )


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
    for cell in changed:
        cell.check_scatters(builder)
    written = {cell.memory.buffer for cell in changed}
    values = {cell.memory: cell.value for cell in changed if cell.value != cell.memory}
    steps: list[Step] = [*assignments(builder, values)]
    for scatter in dict.fromkeys(x for cell in changed for x in cell.scatters):
        if scatter.updates.buffer in written:
            scatter.updates = builder.contiguous(scatter.updates)
        steps.append(scatter)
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
