"""The tensors that stand for lists at a region's border, and for the room that they grow into."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Sequence

from ....function.bodies import body_of
from ....graph.branching import LOOPS
from ....graph.builder import add_placeholder
from ....graph.graph import Graph
from ....graph.operation import GraphTensor, Operation
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....schemas.errors import Error
from ....schemas.shapes import Shape
from ....session.plan.partition import Group
from ..emit import ELEMENT_TYPES
from ..memory import UnsupportedError, allocate
from .counts import as_view
from .handles import Capacity, Handle
from .lists import from_rows, leading_rows
from .scope import Scope

CAPACITIES = 8
"""How many a region has. Further lists share them."""
MIN_ROWS = 32
"""What every capacity has, besides the rows that the region's input gives it."""

_MAKERS = ("EmptyTensorList", "TensorListReserve")


def _elements(tensor: GraphTensor) -> Fact | None:
    """What is known of a list's elements, if an array could hold them."""
    if tensor.dtype is not dtypes.variant or len(tensor.fact.contents) != 1:
        return None
    (fact,) = tensor.fact.contents
    return fact if fact.dtype.name in ELEMENT_TYPES else None


def _may_grow(operations: Sequence[Operation]) -> bool:
    """Whether these operations, or those of their functions, may need room for a list."""
    pending, seen = list(operations), set(operations)  # Functions may be recursive.
    for op in pending:
        if op.type in ("EmptyTensorList", "TensorListPushBack"):
            return True
        if op.defect:
            continue
        is_reserved = op.type == "TensorListReserve" and op.inputs[1].op.type != "Const"
        if is_reserved or op.attrs.get("resize_if_index_out_of_bounds"):
            return True
        for function in op.binding.functions:
            with contextlib.suppress(Error):  # A broken one matters only if it is called.
                inner = body_of(function, op.graph.library).operations()
                pending += [x for x in inner if x not in seen]
                seen.update(inner)
    return False


def with_list_border(group: Group, given: Container[GraphTensor]) -> Group:
    """The group as it is lowered. `given` are the tensors that are fed."""
    if not any(op.binding.functions or op.type in _MAKERS for op in group.operations):
        return group
    border = ListBorder(group, given)
    is_needed = border.made or border.inputs or border.outputs or border.may_grow
    return border.group if is_needed else group


class ListBorder:
    """How a group's lists enter and leave it.

    Only loops take or give lists, since only they repay the conversion to one array. `group` has
    that array in each list's place. Its further inputs are the capacities and their peaks, and its
    further output is the lengths of the lists that it gives.
    """

    def __init__(self, group: Group, given: Container[GraphTensor]) -> None:
        loops = [op for op in group.operations if op.type in LOOPS]
        taken = {x for op in loops for x in op.inputs}
        graph = Graph()

        def stand_in(dtype: dtypes.DType, *dims: int | None) -> GraphTensor:
            return add_placeholder(graph, Fact(dtype, Shape(dims)), "border")

        # Equal ops are merged, so two regions may start from one new list. Each makes its own.
        self.made = [
            x
            for x in group.inputs
            if x.op.type in _MAKERS and x in taken and x not in given
            if all(y.op.type == "Const" and y not in given for y in x.op.inputs)
        ]
        self.positions = [n for n, x in enumerate(group.inputs) if x not in self.made]
        """Those of the inputs that the region takes."""
        inputs = [group.inputs[n] for n in self.positions]
        self.inputs = {
            n: x
            for n, x in enumerate(inputs)
            if x in taken and (fact := _elements(x)) and fact.shape.rank is not None
        }
        for position, tensor in self.inputs.items():
            (element,) = tensor.fact.contents
            inputs[position] = stand_in(element.dtype, None, *element.shape)
        self.outputs = {n: x for n, x in enumerate(group.outputs) if x.op in loops and _elements(x)}
        self.may_grow = _may_grow(group.operations)
        if self.may_grow:
            inputs += [stand_in(dtypes.int32, CAPACITIES) for _ in ("capacities", "peaks")]
        lengths = [stand_in(dtypes.int32, len(self.outputs))] if self.outputs else []
        self.group = Group(group.operations, inputs, [*group.outputs, *lengths], self)

    def enter(self, scope: Scope) -> None:
        """Make the lists, once the group's inputs have their views."""
        inputs, count = self.group.inputs, 0
        for tensor in self.made:
            try:
                scope.lower(tensor.op)
            except UnsupportedError as error:  # Its kernel was replaced, say.
                scope.missing[tensor] = str(error)
        for position, tensor in self.inputs.items():
            shape = tensor.fact.contents[0].shape.dims
            if inputs[position] in scope.missing:  # Its elements are empty, say.
                scope.missing[tensor] = scope.missing[inputs[position]]
            else:
                scope.values[tensor] = from_rows(scope, scope.view(inputs[position]), shape)

        def new_capacity() -> Capacity:
            nonlocal count
            number, count = count % CAPACITIES, count + 1
            rows = scope.known(inputs[-2])[number] + MIN_ROWS
            return Capacity(rows, scope.view(inputs[-1]).item(0, number))

        if self.may_grow:
            scope.new_capacity = new_capacity

    def leave(self, scope: Scope) -> None:
        """Replace the lists among the results by their arrays, where that can be done."""
        if not self.outputs:
            return
        scope.values[self.group.outputs[-1]] = lengths = allocate("int32", [len(self.outputs)])
        for number, tensor in enumerate(self.outputs.values()):
            handle = scope.values.get(tensor)
            if isinstance(handle, Handle) and handle.version == handle.items.version:
                try:
                    rows = leading_rows(scope, handle)
                except UnsupportedError:
                    continue
                if handle.items.limit == -1:
                    scope.values[tensor] = rows
                    scope.builder.copy(as_view(handle.end), lengths.item(0, number))
