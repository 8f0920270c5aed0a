"""The entry point: turn a body into compiled regions, with kernels for what is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...graph.body import Body
from ...graph.operation import GraphTensor, Operation
from ...schemas.errors import Error
from ...session.plan.backend import Planning, Region, Schedule
from ...session.plan.partition import Group, partition
from .builder import Builder
from .lowering import Scope, obstacle
from .lowering.scope import element_type, static_shape
from .memory import UnsupportedError, View, allocate
from .program import Program
from .steps import Step
from .target import host_target

_ON_NUMPY = "it takes a list or resource that numpy holds"


class _Lowered(NamedTuple):
    steps: list[Step]
    inputs: list[View]
    outputs: list[View]


def schedule(body: Body, planning: Planning) -> Schedule:
    operations = body.operations()
    reasons = {op: why for op in operations if op.type != "Const" and (why := obstacle(op))}
    lowered: dict[tuple[Operation, ...], _Lowered] = {}
    # Only lowering an operation shows whether it can be done, and a failure moves the borders.
    while True:
        parts = partition(body, operations, reasons)
        count = len(reasons)
        for group in (part for part in parts if isinstance(part, Group)):
            if group.operations not in lowered and (result := _lower(group, reasons)):
                lowered[group.operations] = result
        if len(reasons) == count:
            break
    steps: list[Operation | Region] = []
    for part in parts:
        if isinstance(part, Group):
            steps += _compile(part, lowered[part.operations], planning, reasons)
        else:
            steps.append(part)
    return Schedule(steps, reasons)


def _lower(group: Group, reasons: dict[Operation, str]) -> _Lowered | None:
    """Lower a group, or else add to `reasons` every operation that stands in the way."""
    builder, count = Builder(host_target()), len(reasons)
    scope = Scope(builder, group.operations)
    inputs = _stand_ins(scope, group.inputs)
    for op in group.operations:
        try:
            scope.lower(op)
        except UnsupportedError as error:
            reasons[op] = str(error)
            _stand_ins(scope, op.outputs)
    outputs = []
    for tensor in group.outputs:
        if isinstance(view := scope.values.get(tensor), View):
            outputs.append(view)
        else:
            reasons.setdefault(
                tensor.op, "an operation on numpy needs a result that has no native form"
            )
    if len(reasons) > count:
        return None
    fresh = [builder.copy(view, allocate(view.dtype, view.shape)) for view in outputs]
    return _Lowered(builder.steps, inputs, fresh)


def _stand_ins(scope: Scope, tensors: Sequence[GraphTensor]) -> list[View]:
    """Make room for tensors that are computed elsewhere. One that has no view stops its readers."""
    views = []
    for tensor in tensors:
        try:
            views.append(allocate(element_type(tensor), static_shape(tensor)))
            scope.values[tensor] = views[-1]
        except UnsupportedError as error:
            scope.missing[tensor] = _ON_NUMPY if tensor.dtype.is_handle else str(error)
    return views


def _compile(
    group: Group, lowered: _Lowered, planning: Planning, reasons: dict[Operation, str]
) -> Sequence[Operation | Region]:
    try:
        program = Program(*lowered, host_target(), planning.threads)
    except (Error, UnsupportedError, MemoryError, OSError) as error:  # A damaged constant, say.
        if planning.is_optional and isinstance(error, OSError):  # The user should hear of it.
            raise
        reasons.update(dict.fromkeys(group.operations, f"its region failed to compile: {error}"))
        return group.operations
    label = f"native: {len(group.operations)} operations as {program.summary()}"
    return [
        Region(group.operations, group.inputs, group.outputs, program.run, label, program.profile)
    ]
