"""Find the gradients of gathers that flow into updates of variables, and keep them sparse."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ...graph.operation import GraphTensor, Operation
from ...opdefs.effects import Effect, is_known_to
from ...opdefs.kernels import Compute
from .. import sparse_rows
from ..sparse_rows import (
    ELEMENTWISE,
    MIN_ELEMENTS,
    MIN_ROWS_PER_INDEX,
    REDUCTIONS,
    SOURCES,
    SUMS,
    UPDATES,
    dense,
)
from .partition import Group
from .steps import Step


def sparse_paths(operations: Sequence[Operation]) -> list[Operation]:
    """List the operations on the way from a large scatter into zeros to an update, or a sum."""
    if SOURCES.isdisjoint([op.type for op in operations]):
        return []
    sparse: dict[Operation, None] = {}
    ends: list[Operation] = []
    for op in operations:
        if op.defect:
            continue
        if op.type in SOURCES:
            if _may_be_mostly_zeros(op):
                sparse[op] = None
        elif any(x.op in sparse for x in op.inputs):
            if op.type in UPDATES or op.type in REDUCTIONS:
                ends.append(op)
            elif op.type in ELEMENTWISE and all(
                x.op in sparse or _may_join(op, x) for x in op.inputs
            ):
                sparse[op] = None
    if not any(op.type in UPDATES for op in ends):
        return []
    found = set(ends)
    for op in reversed(operations):
        if op in found and op.type not in SOURCES:
            found.update(x.op for x in op.inputs if x.op in sparse)
    return [op for op in operations if op in found]


def _may_be_mostly_zeros(source: Operation) -> bool:
    size = source.outputs[0].fact.shape.size
    scattered = source.inputs[source.type == "ScatterNd"].fact.shape.size or 0
    return size is None or size >= max(MIN_ELEMENTS, MIN_ROWS_PER_INDEX * scattered)


def cut_paths(paths: Sequence[Operation], homes: Mapping[Operation, object]) -> list[Operation]:
    """The operations of all paths, if one of them passes from a region to somewhere else."""
    members = set(paths)
    edges = [(x.op, op) for op in paths for x in op.inputs if x.op in members and x.ndim != 0]
    return list(paths) if any(homes.get(x) is not homes.get(y) for x, y in edges) else []


def gathers_from_written_tables(group: Group) -> list[Operation]:
    """The gathers for which a group is handed the value of a large variable that it updates.

    Since its caller holds that value, the update would have to copy it.
    """
    writers = (
        op for op in group.operations if is_known_to(op.binding.spec, Effect.WRITES_VARIABLE)
    )
    handles = {op.inputs[0] for op in writers}
    tables = {
        x
        for x in group.inputs
        if x.op.type == "ReadVariableOp" and x.op.inputs[0] in handles
        if (x.fact.shape.size or 0) >= MIN_ELEMENTS
    }
    return [
        op for op in group.operations if op.type.startswith("Gather") and op.inputs[0] in tables
    ]


def _may_join(op: Operation, operand: GraphTensor) -> bool:
    return not operand.fact.shape.rank or (op.type in SUMS and operand.op.type == "ReadVariableOp")


def with_sparse_rows(
    steps: Sequence[Step], paths: Sequence[Operation], results: Sequence[Hashable]
) -> list[Step]:
    """Let the steps of these operations pass `SparseRows` on. Any other reader gets an array."""
    members, sparse, changed = set(paths), set[Hashable](), []
    for step in steps:
        op = step.origin
        if isinstance(op, Operation) and op in members:
            compute = functools.partial(sparse_rows.run, op.binding, step.compute)
            if not any(x in results for x in step.outputs):
                sparse.update(step.outputs)
            else:
                compute = functools.partial(_with_dense_result, compute)
            step = step._replace(compute=compute)
        elif not sparse.isdisjoint(step.inputs):
            step = step._replace(compute=functools.partial(_on_dense_inputs, step.compute))
        changed.append(step)
    return changed


def _on_dense_inputs(compute: Compute, *inputs: Any) -> Any:
    return compute(*map(dense, inputs))


def _with_dense_result(compute: Compute, *inputs: Any) -> Any:
    return dense(compute(*inputs))
