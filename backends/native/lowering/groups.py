"""Lower a group of operations, with a symbol for each size of its inputs that is open."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....graph.body import Body
from ....graph.operation import GraphTensor, Operation
from ....schemas.shapes import Dim
from ....session.plan.backend import Planning
from ....session.plan.partition import Group
from ....session.plan.variables import usage_of
from ..builder import Builder
from ..kernels.call_out import Foreign
from ..memory import Array, MisfitError, UnsupportedError, View, allocate
from ..running.streams import Draws
from ..sizes import LowerAgain, Symbols
from ..steps import Step
from ..target import host_target
from .call_outs import between_native_ops, lower_or_call_out, mostly_native, native_type
from .cells import Cell, VariableUse, commit, variable_fact
from .scope import Scope, SizesWanted, element_type, holding, obstacle

_ON_NUMPY = "it takes a list or resource that numpy holds"
_MAX_SIZES_IN_AN_INPUT = 16
# What code is tuned for. A first axis is usually a batch.
_TYPICAL_BATCH, _TYPICAL_SIZE = 3, 192


class Example(NamedTuple):
    """What is known of an input in one run."""

    shape: Sequence[Dim] | None = None
    values: Sequence[Dim] | None = None

    @staticmethod
    def of(array: Array) -> Example:
        is_small = array.dtype.kind == "i" and array.size <= _MAX_SIZES_IN_AN_INPUT
        return Example(array.shape, array.ravel().tolist() if is_small else None)


class Lowering(NamedTuple):
    steps: list[Step]
    inputs: list[View]
    outputs: list[View]
    """Like `inputs`, row-major views of whole buffers."""
    symbols: Symbols
    size_inputs: list[int]
    """The positions of the inputs whose values are sizes."""
    parameters: list[int]
    """The inputs' shapes and then those values: each a fixed size, or the next of the symbols."""
    variables: VariableUse
    commit: list[Step]
    """The steps that write to variables, once `steps` have all succeeded."""
    foreign: set[int]
    """The positions of the inputs that only call-outs read. A byte stands in for each."""
    draws: Draws


def lower_group(
    group: Group,
    examples: Sequence[Example],
    reasons: dict[Operation, str],
    planning: Planning,
) -> Lowering | None:
    """Lower a group, or else add to `reasons` every operation that stands in the way."""
    attempt = _Attempt(group, examples, planning)
    lowering = attempt.settle()
    if lowering is None and attempt.may_suit_other_sizes:
        # The example may be one of a few that leave a tensor empty, say.
        lowering = _Attempt(group, [Example(None, x.values) for x in examples], planning).settle()
    if lowering is None:
        reasons.update(attempt.reasons)
    return lowering


def lower_for(group: Group, examples: Sequence[Example], planning: Planning) -> Lowering | None:
    """Lower a group for a class of shapes that holds this very example."""
    return _Attempt(group, examples, planning).settle()


def may_hold_sizes(tensor: GraphTensor) -> bool:
    size = tensor.fact.shape.size or math.inf
    return tensor.dtype.name in ("int32", "int64") and size <= _MAX_SIZES_IN_AN_INPUT


def _is_foreign(tensor: GraphTensor) -> bool:
    return not (native_type(tensor) or variable_fact(tensor))


class _Attempt:
    def __init__(self, group: Group, examples: Sequence[Example], planning: Planning) -> None:
        self._group, self._examples, self._planning = group, examples, planning
        self._symbols = Symbols()
        self._foreign = {n for n, tensor in enumerate(group.inputs) if _is_foreign(tensor)}
        self._shapes = list(map(self._open_shape, group.inputs, examples))
        self._values: dict[int, list[int]] = {}
        left_out = set(filter(obstacle, group.operations))
        self._called_out = between_native_ops(group.operations, left_out)
        self._written: set[GraphTensor] = set()
        if any(map(variable_fact, group.inputs)):
            body = Body(group.inputs[0].graph, tuple(group.inputs), (), group.operations)
            self._written = usage_of(body).written
        self.reasons: dict[Operation, str] = {}
        self.may_suit_other_sizes = False

    def settle(self) -> Lowering | None:
        """Lower until nothing more is learnt. Each round eliminates a symbol or reads an input."""
        while True:
            self._symbols.restart()
            self.reasons, self.may_suit_other_sizes = {}, False
            try:
                return self._lower()
            except SizesWanted as wanted:
                self._values |= {x: self._open_values(x) for x in sorted(wanted.positions)}
            except LowerAgain:
                pass

    def _open_shape(self, tensor: GraphTensor, example: Example) -> list[int] | None:
        dims = () if _is_foreign(tensor) else (variable_fact(tensor) or tensor.fact).shape.dims
        if dims is None:
            return None
        given = example.shape if example.shape and len(example.shape) == len(dims) else dims
        return [
            self._symbols.new(seen or None, _TYPICAL_SIZE if axis else _TYPICAL_BATCH)
            if size is None
            else size
            for axis, (size, seen) in enumerate(zip(dims, given, strict=True))
        ]

    def _open_values(self, position: int) -> list[int]:
        """A negative value has a meaning of its own, such as 'the rest', and stays fixed."""
        count = self._group.inputs[position].fact.shape.size or 0
        return [
            self._symbols.new(x, _TYPICAL_SIZE, low=0) if x is None or x >= 0 else x
            for x in self._examples[position].values or [None] * count
        ]

    def _lower(self) -> Lowering | None:
        group, builder = self._group, Builder(host_target())
        scope = Scope(builder, group.operations, group.outputs, precision=self._planning.precision)
        inputs = [self._input(scope, position) for position in range(len(group.inputs))]
        if group.border:
            group.border.enter(scope)
        failed: set[Operation] = set()
        for op in group.operations:
            self._planning.compiler.check()
            if any(x.op in failed and x not in scope.values for x in op.inputs):
                failed.add(op)  # It gets its turn in the next region, where that input is given.
                continue
            try:
                self._lower_op(scope, op)
            except UnsupportedError as error:
                self.reasons[op] = str(error)
                self.may_suit_other_sizes |= isinstance(error, MisfitError) and scope.is_open(op)
                failed.add(op)
                self._stand_ins(scope, op)
        if group.border:
            group.border.leave(scope)
        outputs = []
        for tensor in group.outputs:
            if isinstance(view := scope.values.get(tensor), View):
                outputs.append(view)
            elif tensor.op not in failed:
                self.reasons[tensor.op] = (
                    "an operation on numpy needs a result that has no native form"
                )
        if self.reasons:
            return None
        given = enumerate(map(scope.values.get, group.inputs))
        cells = {position: x for position, x in given if isinstance(x, Cell)}
        use = VariableUse.of(cells, outputs)
        old = {cell.memory for cell in cells.values()}
        inputs += [cell.lacks_negative_zeros for cell in cells.values()]
        fresh = [builder.copy(x, allocate(x.dtype, x.shape)) for x in outputs if x not in old]
        writes = commit(builder, cells.values())
        parameters = [x for sizes in (*self._shapes, *self._values.values()) for x in sizes or ()]
        return Lowering(
            builder.steps,
            list(filter(None, inputs)),
            fresh,
            self._symbols,
            list(self._values),
            parameters,
            use,
            writes,
            self._foreign,
            scope.draws,
        )

    def _lower_op(self, scope: Scope, op: Operation) -> None:
        if op.binding.functions:
            with mostly_native(scope):
                scope.lower(op)
        elif op in self._called_out:
            lower_or_call_out(scope, op)
        else:
            scope.lower(op)

    def _input(self, scope: Scope, position: int) -> View | None:
        """Make room for an input. One that has no view stops its readers."""
        tensor, shape = self._group.inputs[position], self._shapes[position]
        resolved = self._symbols.resolved
        try:
            if shape is None:
                raise UnsupportedError("a rank is not known until it runs")
            if fact := variable_fact(tensor):
                view = allocate(fact.dtype.name, shape)
                scope.values[tensor] = Cell.of_input(view, tensor in self._written, self._group)
                return view
            view = allocate(element_type(tensor), list(map(resolved, shape)))
        except UnsupportedError as error:
            scope.missing[tensor] = _ON_NUMPY if tensor.dtype.is_handle else str(error)
            if position not in self._foreign:
                return None
            scope.values[tensor] = Foreign(tensor.fact.shape.dims, position=position)
            return allocate("uint8", ())
        scope.values[tensor] = view
        if position in self._values:
            values = list(map(resolved, self._values[position]))
            scope.values[tensor] = holding(values, view.shape, view.dtype)
        elif may_hold_sizes(tensor):
            scope.sources[view.buffer] = {position}
        return view

    @staticmethod
    def _stand_ins(scope: Scope, op: Operation) -> None:
        """Let the readers of an op that failed go on, so that one round finds many failures."""
        for tensor in op.outputs:
            shape = tensor.fact.shape
            try:
                if shape.is_fully_defined and not may_hold_sizes(tensor):
                    scope.values[tensor] = allocate(element_type(tensor), shape.sizes)
            except UnsupportedError as error:
                scope.missing[tensor] = _ON_NUMPY if tensor.dtype.is_handle else str(error)
