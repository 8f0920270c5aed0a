"""Runs with RunOptions: deadlines, step timings and partition graphs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from ..graph.body import Body
from ..graph.export import write_node
from ..graph.operation import Operation
from ..opdefs.kernels import op_type_of
from ..schemas import protos
from ..schemas.errors import DeadlineExceededError, InvalidArgumentError
from ..schemas.messages import as_message, is_message
from .interrupts import check_interrupt, current_check
from .placement import Placer
from .plan.request import Plan
from .plan.steps import Step


def run_observed(
    plan: Plan,
    inputs: Sequence[Any],
    placer: Placer,
    default_timeout_ms: int,
    run_options: Any,
    run_metadata: Any,
) -> Sequence[Any]:
    """Call this in a context of its own."""
    options = as_message(protos.RunOptions, b"" if run_options is None else run_options)
    if run_metadata is not None and not is_message(run_metadata, "RunMetadata"):
        raise InvalidArgumentError(f"expected a RunMetadata, not {type(run_metadata).__name__}")
    if (timeout_ms := options.timeout_in_ms or default_timeout_ms) > 0:
        _set_deadline(timeout_ms)
    program = plan.executable.program_for(inputs)
    ends: list[tuple[Step, int]] = []

    def observe(step: Step) -> None:
        ends.append((step, time.time_ns()))
        check_interrupt()

    start = time.time_ns()
    results = program.interpret(inputs, observe)
    if run_metadata is not None:
        metadata = protos.RunMetadata()
        devices = placer.place(program.body.graph) if options.ByteSize() else {}
        if options.trace_level:
            _write_timings(start, ends, devices, metadata.step_stats)
        if options.output_partition_graphs:
            _write_partitions(program.body, devices, metadata)
        run_metadata.ParseFromString(metadata.SerializeToString())
    return results


def _set_deadline(timeout_ms: int) -> None:
    deadline = time.monotonic() + timeout_ms / 1000

    def check() -> None:
        if time.monotonic() > deadline:
            raise DeadlineExceededError(f"the run took longer than its timeout of {timeout_ms} ms")

    current_check.set(check)


def _write_timings(
    start: int, ends: list[tuple[Step, int]], devices: dict[Operation, str], stats: protos.StepStats
) -> None:
    for step, end in ends:
        origin = step.origin
        # A region has one timing, which goes under the name of its last node.
        op = origin if isinstance(origin, Operation) else origin.operations[-1]
        label = origin.type if isinstance(origin, Operation) else origin.label
        add_timing(stats, devices[op], op.name, label, start, end)
        start = end


def add_timing(
    stats: protos.StepStats, device: str, name: str, label: str, start: int, end: int
) -> None:
    entry: Any = next((x for x in stats.dev_stats if x.device == device), None)
    (entry or stats.dev_stats.add(device=device)).node_stats.add(
        node_name=name,
        timeline_label=f"{name} = {label}",
        all_start_micros=start // 1000,
        all_start_nanos=start,
        **dict.fromkeys(("op_end_rel_micros", "all_end_rel_micros"), (end - start) // 1000),
        **dict.fromkeys(("op_end_rel_nanos", "all_end_rel_nanos"), end - start),
    )


def _write_partitions(
    body: Body, devices: dict[Operation, str], metadata: protos.RunMetadata
) -> None:
    graphs: dict[str, protos.GraphDef] = {}
    for op in (*[tensor.op for tensor in body.inputs], *body.operations()):
        if devices[op] not in graphs:
            graphs[devices[op]] = metadata.partition_graphs.add()
            graphs[devices[op]].versions.producer = body.graph.versions.producer
        node = graphs[devices[op]].node.add()
        write_node(op, node)
        node.op, node.device = op_type_of(node.op), devices[op]
