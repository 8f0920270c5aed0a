"""The entry point: turn a body into compiled regions, with kernels for what is left."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from ...graph.body import Body
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...opdefs.effects import Effect, has_only, is_known_to
from ...opdefs.facts import Fact
from ...opdefs.kernels import is_pure
from ...opdefs.rules import infer
from ...schemas import dtypes
from ...schemas.errors import Error
from ...schemas.shapes import Shape
from ...session.plan.backend import Planning, Region, Schedule
from ...session.plan.partition import ONLY_VIEWS, Group, partition
from ...session.plan.sparse_updates import cut_paths, gathers_from_written_tables, sparse_paths
from .constants import release_originals
from .lowering import Example, Lowering, lower_group, may_hold_sizes, obstacle
from .lowering.borders import with_list_border
from .lowering.call_outs import between_native_ops, holds_effects
from .lowering.cells import variable_fact
from .memory import UnsupportedError
from .region import NativeRegion
from .routines import with_routines
from .running.list_runs import ListRuns

_ON_VARIABLES = Effect.READS_VARIABLE | Effect.WRITES_VARIABLE
_SPARSE = "a region would have to give or take a dense table for a few rows"
_NOT_WORTH_A_REGION = ONLY_VIEWS | {"ReadVariableOp", "VariableShape", "AssignVariableOp"}


def schedule(body: Body, planning: Planning) -> Schedule:
    operations = body.operations()
    reasons = {op: why for op in operations if op.type != "Const" and (why := obstacle(op))}
    called_out = {op: reasons.pop(op) for op in between_native_ops(operations, reasons)}
    effects = _ordered_effects(operations, reasons)
    paths = sparse_paths(operations)
    lowered: dict[tuple[Operation, ...], tuple[Group, Lowering]] = {}
    examples = _Examples(body, operations, planning)
    # Only lowering an operation shows whether it can be done, and a failure moves the borders.
    while True:
        parts = partition(body, operations, reasons, effects, _NOT_WORTH_A_REGION)
        count = len(reasons)
        groups = [part for part in parts if isinstance(part, Group)]
        cut = cut_paths(paths, {op: x for x in groups if paths for op in x.operations})
        cut += [op for group in groups if effects for op in gathers_from_written_tables(group)]
        if cut:
            reasons |= {op: _SPARSE for op in cut if op not in reasons}
            continue
        for group in groups:
            if group.operations not in lowered:
                inner = with_list_border(group, body.inputs)
                given = list(map(examples.of, inner.inputs))
                if result := lower_group(inner, given, reasons, planning):
                    lowered[group.operations] = inner, result
        if len(reasons) == count:
            break
    if groups:
        release_originals(planning.weights, operations)
    steps: list[Operation | Region] = []
    for part in parts:
        if isinstance(part, Group):
            steps += _compile(part, *lowered[part.operations], planning, reasons)
        else:
            steps.append(part)
    return with_routines(Schedule(steps, called_out | reasons), body, planning.compiler.check)


def _ordered_effects(
    operations: Sequence[Operation], reasons: dict[Operation, str]
) -> set[Operation]:
    """The operations that must keep their order, since regions may have effects among them."""
    for op in operations:
        handles = (x for x in op.inputs if x.dtype is dtypes.resource)
        if is_known_to(op.binding.spec, _ON_VARIABLES) and not all(map(variable_fact, handles)):
            reasons.setdefault(op, "its variable has no fixed shape, or no native form")
    users = [
        op
        for op in operations
        if op not in reasons and (any(map(variable_fact, op.inputs)) or holds_effects(op))
    ]
    if not users:
        return set()
    liveness = Liveness(operations)
    reasons.update((op, "it may be on a branch not taken") for op in users if liveness.of(op))
    unordered = Effect.RANDOM | Effect.CREATES_VARIABLE
    return {
        x for x in operations if not (is_pure(x.binding) or has_only(x.binding.spec, unordered))
    }


class _Examples:
    """The shapes that tensors have in the run that the plan is made for, as far as they follow."""

    def __init__(self, body: Body, operations: Sequence[Operation], planning: Planning) -> None:
        self._pending = iter(operations)
        self._facts: dict[GraphTensor, Fact] = {
            tensor: Fact.of_array(value, tensor.dtype)
            if may_hold_sizes(tensor)
            else Fact(tensor.dtype, Shape(value.shape), tensor.fact.contents)
            for tensor, value in zip(body.inputs, planning.inputs, strict=False)
            if value.shape is not None and value.size
        }

    def of(self, tensor: GraphTensor) -> Example:
        if tensor.fact.shape.is_fully_defined and not may_hold_sizes(tensor):
            return Example()
        while tensor not in self._facts and (op := next(self._pending, None)):
            self._infer(op)
        fact = self._facts.get(tensor, tensor.fact)
        return Example(fact.shape.dims, fact.elements() if may_hold_sizes(tensor) else None)

    def _infer(self, op: Operation) -> None:
        facts = [tensor.fact for tensor in op.outputs]
        if op.inputs and not op.defect:
            with contextlib.suppress(Error):
                facts = infer(op.binding, [self._facts.get(x, x.fact) for x in op.inputs])
        for tensor, fact in zip(op.outputs, facts, strict=True):
            self._facts.setdefault(tensor, fact)


def _compile(
    group: Group,
    inner: Group,
    lowering: Lowering,
    planning: Planning,
    reasons: dict[Operation, str],
) -> Sequence[Operation | Region]:
    try:
        region = NativeRegion(inner, lowering, planning)
    except (Error, UnsupportedError, MemoryError, OSError) as error:  # A damaged constant, say.
        if planning.is_optional and isinstance(error, OSError):  # The user should hear of it.
            raise
        reasons.update(dict.fromkeys(group.operations, f"its region failed to compile: {error}"))
        return group.operations
    run = ListRuns(inner.border, region.run).run if inner.border else region.run
    label = f"native: {len(group.operations)} operations as {region.programs[0].summary()}"

    def work() -> Counter[str]:
        return sum((program.ticks_by_operation() for program in region.programs), Counter())

    ends = group.inputs, group.outputs
    return [Region(group.operations, *ends, run, label, region.describe, work)]
