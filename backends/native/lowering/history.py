"""What a loop keeps of each turn, for its gradient or as its result.

A value has a table with a row for each turn, and all tables share one index. Nothing is kept that
is the same in all turns, that another table has, or that is cheaper to compute again.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from ....graph.operation import GraphTensor, Operation
from ..expressions import Literal
from ..formulas import FORMULAS
from ..kernels.call_out import Foreign
from ..memory import UnsupportedError, View, allocate, excuse_from_limits
from ..sizes import estimate
from .cells import Cell
from .counts import as_view, combined, with_room
from .handles import Capacity, Count, Handle, Items, Residual
from .lists import length_of, like, merged
from .scope import Lowered, Scope
from .turns import Turns

_RESHAPES = ("Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "StopGradient")
_COSTS = {
    **dict.fromkeys((*_RESHAPES, "BroadcastTo", "Split", "SplitV", "Unpack", "ReverseV2"), 0),
    **dict.fromkeys(("StridedSlice", "Slice", "GatherV2", "TensorListGetItem"), 0),
    **dict.fromkeys(("Cast", "BiasAdd", "AddN", "ConcatV2", "Pack", "OneHot"), 2),
    **{name: formula.cost for name, formula in FORMULAS.items()},
}
"""Of the ops that may be done again, in instructions for a vector."""
_MAX_COST = 20  # Storing a vector and loading it much later takes about as long.
_MAX_OPERATIONS = 8
_MIN_COMPUTED_ELEMENTS = 16  # For fewer, a table costs less than the longer code.
_SAVING = 4  # How much smaller than a result the operands must be, to be kept in its place.


class _Recipe(NamedTuple):
    """How to get a value back."""

    operations: set[Operation]
    operands: set[View]  # Those that would have to be kept for it.


class History:
    """The tables of one loop.

    If an outer loop keeps its lists, the runs of this loop follow each other in the same tables.
    """

    def __init__(self, scope: Scope, turns: Turns, outer: History | None) -> None:
        self._scope, self._turns, self._outer = scope, turns, outer
        self._home: Scope = outer._home if outer else scope
        self._capacity: Capacity | None = None
        if turns.planned is None:
            self._capacity = scope.new_capacity()
            self.rows: int = self._capacity.rows
        else:  # A variable has a value more than there are turns.
            self.rows = (turns.planned + 1) * (outer.rows if outer else 1)
        self.start: Count = 0
        if outer:
            self._used = allocate("int32", ())
            scope.declare_state(self._used)
            self._home.builder.compute(Literal("int32", 0), self._used)
            self.start = scope.builder.copy(self._used, allocate("int32", ()))
            if self._capacity:  # Even a run of no turns takes a row.
                self.start = with_room(scope, self._capacity, self.start, 1)
        self._tables: dict[View, View] = {}
        self._recomputed: set[Operation] = set()

    def start_turn(self, body: Scope) -> None:
        """Find the turn's row first, so that values can be computed straight into it."""
        self._body = body
        self._row = as_view(combined(body, "Add", self._turns.number, self.start))
        if self._capacity:
            self._row = with_room(body, self._capacity, self._row, 2)

    def keep(
        self, body: Scope, tensors: Sequence[GraphTensor], variables: Mapping[View, View]
    ) -> None:
        """End a turn by storing these tensors. `variables` gives each one's next value."""
        self._variables = variables
        self._kept = {body.value(x) for x in tensors if isinstance(body.value(x), View)}
        for old, new in variables.items():
            if not self._kept.isdisjoint((old, new)):
                self._kept |= {old, new}
        for tensor in tensors:
            value = body.value(tensor)
            if not isinstance(value, View):
                self._with_parts(value, self._table)
            elif not self._is_fixed(tensor) and not self._is_recomputed(tensor, value):
                self._table(value)

    def items(self, tensor: GraphTensor, empty: Items) -> Items:
        """Make the list of a tensor's values, from the empty one that the loop was given."""
        items, value = like(self._scope, empty, self.rows), self._body.value(tensor)
        if tensor.dtype.name != items.dtype:
            raise UnsupportedError("its list holds another type")
        items.is_shared, items.outlives = True, self._outer
        items.recall = functools.partial(self._recall, tensor)
        if isinstance(value, View):
            items.element_shape = merged(items.element_shape, value.shape)
            # The table is pruned unless something needs the list whole. It may be too large.
            with contextlib.suppress(UnsupportedError):
                items.array = self._table(value).sliced(0, 0, self.rows - 1 or 1)
                items.rows = items.array.shape[0]
        items.is_opaque = items.array is None
        return items

    def finish(self) -> Count:
        """Return the row after this run's last. It follows the loop."""
        end = combined(self._scope, "Add", self._turns.total, self.start)
        if self._outer:
            self._scope.builder.copy(as_view(combined(self._scope, "Add", end, 1)), self._used)
        return end

    def _with_parts(self, value: Any, replacement: Callable[[View], View]) -> Any:
        """Rebuild a list or a residual, with something else for each part that varies."""
        if isinstance(value, View):
            return value if self._lasts(value) else replacement(value)
        if isinstance(value, Residual):
            return Residual(*(self._with_parts(part, replacement) for part in value))
        if isinstance(value, Cell | Foreign):
            raise UnsupportedError("it keeps values that only numpy can hold")
        if not isinstance(value, Handle):
            return value
        if value.items.outlives is not self:  # Gradients need only the length of such a list.
            items = like(self._body, value.items, value.items.rows)
            items.is_shared = items.is_opaque = True
            value = Handle(items, 0, length_of(self._body, value))
        end, start = (self._with_parts(count, replacement) for count in (value.end, value.start))
        return value._replace(end=end, start=start)

    def _is_fixed(self, tensor: GraphTensor) -> bool:
        """Whether it is the same in all rows, and will still be there when they are read."""
        value = self._body.value(tensor)
        if isinstance(value, Handle):
            is_fixed = self._outer is None and value.items.is_shared and not value.addends
            array = value.items.array
            return (
                is_fixed
                and array is not None
                and self._lasts(array)
                and value.end == value.items.rows
            )
        return isinstance(value, View) and self._lasts(value)

    def _lasts(self, view: View) -> bool:
        if view.buffer.contents is not None:
            return True
        if self._outer or not self._body.builder.is_invariant(view):
            return False
        self._scope.retain(view)
        return True

    def _is_recomputed(self, tensor: GraphTensor, value: View) -> bool:
        """Decide whether to compute a tensor again, and if so keep what that takes."""
        is_variable = value in self._variables or value in self._variables.values()
        recipe = _Recipe(set(), set())
        if value in self._tables or is_variable or not self._expand(tensor, recipe, value):
            return False
        cost = sum(_COSTS[op.type] for op in recipe.operations)
        is_reshaped = all(op.type in _RESHAPES for op in recipe.operations)
        extra = sum(estimate(view.size) for view in recipe.operands) * (
            1 if is_reshaped else _SAVING
        )
        size = estimate(value.size)
        if extra > size or cost > (_MAX_COST if size >= _MIN_COMPUTED_ELEMENTS else 0):
            return False
        self._recomputed |= recipe.operations
        self._kept |= recipe.operands
        for view in sorted(recipe.operands, key=[*self._body.values.values()].index):
            self._table(view)
        return True

    def _expand(self, tensor: GraphTensor, recipe: _Recipe, result: View) -> bool:
        """Add a tensor's operation to a recipe, and those of its inputs that are not at hand."""
        if tensor.op.type not in _COSTS or len(recipe.operations) == _MAX_OPERATIONS:
            return False
        recipe.operations.add(tensor.op)
        for operand in tensor.op.inputs:
            if operand.op.type == "Const":
                continue
            if operand not in self._body.values:  # A list of no sizes.
                return False
            if self._is_fixed(operand) or operand.op in recipe.operations:
                continue
            if not isinstance(value := self._body.value(operand), View):
                return False
            if value in self._kept and value != result:
                if operand.op not in self._recomputed:
                    self._table(value)
                continue
            is_small = _SAVING * estimate(value.size) <= estimate(result.size)
            if is_small or tensor.op.type in _RESHAPES or operand.op.type not in _COSTS:
                recipe.operands.add(value)
            elif not self._expand(operand, recipe, result):
                return False
        return True

    def _table(self, view: View) -> View:
        """The rows that hold a value. A variable's old and new values are one table's."""
        if view in self._tables:
            return self._tables[view]
        table, body = allocate(view.dtype, [self.rows, *view.shape]), self._body
        excuse_from_limits(table.buffer)
        pairs = [x for x in self._variables.items() if view == x[1]]
        pairs += [x for x in self._variables.items() if view == x[0]]
        if pairs and self.rows != 1:
            old, new = pairs[0]
            self._scope.builder.put(table, as_view(self.start), old, None)
            later = table.sliced(0, 1, self.rows - 1)
            body.builder.put(later, self._row, new, None)
            self._tables.setdefault(new, later)
            self._tables.setdefault(old, table)
        else:
            body.builder.put(table, self._row, view, None)
            self._tables[view] = table
        return self._tables[view]

    def _recall(self, tensor: GraphTensor, scope: Scope, row: View) -> Lowered:
        """Give the value that a tensor had in the turn that wrote a row."""
        if self._is_fixed(tensor):
            return self._body.value(tensor)
        value = self._body.value(tensor)
        if not isinstance(value, View):
            return cast(Lowered, self._with_parts(value, lambda x: self._read(x, scope, row)))
        if tensor.op not in self._recomputed:
            return self._read(value, scope, row)
        again = scope.once((self, row), scope.beside)
        if tensor not in again.values:
            for operand in tensor.op.inputs:
                if operand.op.type != "Const" and operand not in again.values:
                    again.values[operand] = self._recall(operand, scope, row)
            again.lower(tensor.op)
        return again.values[tensor]

    def _read(self, view: View, scope: Scope, row: View) -> View:
        if self._outer is None and view == self._turns.number:
            return row
        is_full = self._outer is None and self._capacity is None
        table = self._tables[view].sliced(0, 0, self.rows - 1 or 1)
        take = scope.take if is_full else scope.builder.take
        return scope.once((table, row), lambda: take(table, 0, row))
