"""The entry point: turn a body into XLA regions, with kernels for what is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...function.compiling import Options
from ...graph.body import Body
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...graph.order import PLACEHOLDERS
from ...opdefs.effects import Effect, has_only
from ...opdefs.kernels import instantiate, is_pure
from ...schemas import dtypes
from ...schemas.devices import DeviceName, parse_device
from ...schemas.errors import Error
from ...session.plan.backend import Planning, Region, Schedule
from ...session.plan.partition import ONLY_VIEWS, Group, partition
from .gpus import gpus
from .jax_config import tensorflow_semantics
from .region import CompiledGroup, refusal, variable_in
from .tracer import Tracer, foreign, has_lowering, reason_of
from .values import ELEMENT_TYPES, Cell, UnsupportedError

_HANDLE = "it only finds a variable"


def schedule(body: Body, planning: Planning) -> Schedule:
    options, operations = planning.jit or Options(), body.operations()
    reasons = {op: _HANDLE for op in operations if op.type == "VarHandleOp"}
    effects = {op for op in operations if op not in reasons and not is_pure(op.binding)}
    if options.must_compile:
        reasons |= _exempt(operations)
    else:
        liveness = Liveness(operations)
        reasons |= {op: "it may be on a branch not taken" for op in effects if liveness.of(op)}
        reasons |= _obstacles(body, operations, planning, reasons)
    while True:
        parts = partition(
            body, operations, reasons, effects, () if options.must_compile else ONLY_VIEWS
        )
        groups = [part for part in parts if isinstance(part, Group)]
        left_out = {} if options.must_compile else _unfit(groups, options)
        if not left_out:
            break
        reasons |= left_out
    steps = [
        _region(x, options, _device_for(x, planning)) if isinstance(x, Group) else x for x in parts
    ]
    return Schedule(steps, reasons)


def _device_for(group: Group, planning: Planning) -> Any:
    """The first GPU that a node asks for. Else that of the plan, unless a node asks for a CPU."""
    if "GPU" in planning.hidden_types or not gpus:
        return jax.devices("cpu")[0]
    requests = [x for op in group.operations if (x := _parsed(op.device)) is not None]
    asked = [x.number or 0 for x in requests if x.type == "GPU" and (x.number or 0) < len(gpus)]
    if not asked and any(x.type == "CPU" for x in requests):
        return jax.devices("cpu")[0]
    own = _parsed(planning.device)
    return gpus[asked[0] if asked else (own.number or 0) if own else 0]


def _parsed(device: str) -> DeviceName | None:
    try:
        return parse_device(device) if device else None
    except Error:
        return None  # It is a hint from a file.


def _region(group: Group, options: Options, device: Any) -> Region:
    compiled = CompiledGroup(group, options, device)
    label = f"xla: {len(group.operations)} operations on {device.platform}:{device.id}"
    return Region(
        group.operations, group.inputs, group.outputs, compiled.run, label, compiled.details
    )


def _exempt(operations: Sequence[Operation]) -> dict[Operation, str]:
    """Find the operations that `must_compile` exempts, and raise for other obstacles."""
    reasons = {}
    for op in operations:
        if op.defect or op.type in PLACEHOLDERS:
            reasons[op] = "it cannot run"
        elif has_only(op.binding.spec, Effect.RANDOM):  # Its kernel repeats TensorFlow's numbers.
            reasons[op] = "random numbers are drawn by numpy"
        elif not (op.type == "VarHandleOp" or has_lowering(op) or is_pure(op.binding)):
            error = UnsupportedError(f"there is no XLA code for {op.type}")
            error.path.append(op)
            raise refusal(error)
    return reasons


def _obstacles(
    body: Body, operations: Sequence[Operation], planning: Planning, known: dict[Operation, str]
) -> dict[Operation, str]:
    """Find why each operation cannot be compiled, by tracing it."""
    reasons = {}
    tracer, cells = Tracer(None), dict[Any, Cell]()

    def stand_in(tensor: GraphTensor, handle: Any = None) -> Any:
        if (variable := variable_in(handle)) is not None:
            value = variable.value
            zeros = None if value is None else jnp.zeros(value.shape, value.dtype)
            return cells.setdefault(variable, Cell(variable, zeros))
        if tensor.dtype in ELEMENT_TYPES and tensor.fact.shape.is_fully_defined:
            return jnp.zeros(tensor.fact.shape.sizes, tensor.dtype.numpy)
        return foreign(tensor)

    def attempt() -> None:
        values = {x: stand_in(x, y) for x, y in zip(body.inputs, planning.inputs, strict=True)}
        for op in operations:
            handle = None
            if op.type == "VarHandleOp" and not op.defect:
                handle = instantiate(op.binding, op.name, planning.runtime)()
            elif op not in known:
                try:
                    tracer.lower(op, values)
                    continue
                except UnsupportedError as error:
                    reasons[op] = reason_of(error)
            for tensor in op.outputs:
                values.setdefault(tensor, stand_in(tensor, handle))

    with tensorflow_semantics():
        jax.eval_shape(attempt)
    return reasons


def _unfit(groups: Sequence[Group], options: Options) -> dict[Operation, str]:
    """Find the operations that must leave their groups, given the groups' boundaries."""
    reasons: dict[Operation, str] = {}
    for group in groups:
        if len(group.operations) < options.min_cluster_size:
            reasons |= dict.fromkeys(group.operations, "its region is below min_cluster_size")
        # Lists and strings cannot cross a border.
        stuck = {
            x
            for x in group.inputs
            if x.dtype not in ELEMENT_TYPES and x.dtype is not dtypes.resource
        }
        for op in group.operations:
            if used := [x for x in op.inputs if x in stuck]:
                reasons[op] = foreign(used[0]).reason
                stuck.update(x for x in op.outputs if x.dtype is dtypes.variant)
        stuck = {x for x in group.outputs if x.dtype is dtypes.variant}
        for op in reversed(group.operations):
            if not stuck.isdisjoint(op.outputs):
                reasons.setdefault(op, "an operation on numpy needs its list")
                stuck.update(x for x in op.inputs if x.dtype is dtypes.variant)
    return reasons
