"""Runs with RunOptions: deadlines, step timings and partition graphs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..graph.export import write_node
from ..graph.operation import Operation
from ..opdefs.kernels import op_type_of
from ..schemas import protos
from ..schemas.errors import DeadlineExceededError, InvalidArgumentError
from ..schemas.messages import as_message, is_message
from .colocation import GraphPlacement
from .interrupts import check_interrupt, current_check
from .plan.program import Program
from .plan.request import Plan
from .plan.steps import Step

Observe: TypeAlias = "Callable[[Sequence[Any], protos.RunOptions, protos.RunMetadata], Any]"
"""Runs a plan, and fills the RunMetadata as the RunOptions ask."""


class Timing(NamedTuple):
    name: str
    label: str
    start_ns: int
    end_ns: int


def run_observed(
    observe: Observe,
    inputs: Sequence[Any],
    default_timeout_ms: int,
    run_options: Any,
    run_metadata: Any,
) -> Sequence[Any]:
    """Run with a deadline and RunOptions. It sets a context variable, so copy the context first."""
    options = as_message(protos.RunOptions, b"" if run_options is None else run_options)
    if run_metadata is not None and not is_message(run_metadata, "RunMetadata"):
        raise InvalidArgumentError(f"expected a RunMetadata, not {type(run_metadata).__name__}")
    if (timeout_ms := options.timeout_in_ms or default_timeout_ms) > 0:
        _set_deadline(timeout_ms)
    metadata = protos.RunMetadata()
    results = observe(inputs, protos.RunOptions() if run_metadata is None else options, metadata)
    if run_metadata is not None:
        run_metadata.ParseFromString(metadata.SerializeToString())
    return results


def observe_locally(
    plan: Plan,
    placement: GraphPlacement,
    inputs: Sequence[Any],
    options: protos.RunOptions,
    metadata: protos.RunMetadata,
) -> Sequence[Any]:
    program = plan.executable.program_for(inputs)
    results, timings = run_timed(program, inputs)
    body = program.body
    devices = placement.place(body.graph, as_hints=True) if options.ByteSize() else {}
    for op, timing in timings if options.trace_level else ():
        add_timing(metadata.step_stats, devices[op], timing)
    if options.output_partition_graphs:
        operations = *[tensor.op for tensor in body.inputs], *body.operations()
        write_partitions([(op, devices[op]) for op in operations], metadata)
    return results


def run_timed(
    program: Program, inputs: Sequence[Any]
) -> tuple[Sequence[Any], list[tuple[Operation, Timing]]]:
    """Run and time each step. A region has one timing, under the name of its last node."""
    timings, start = [], time.time_ns()

    def observe(step: Step) -> None:
        nonlocal start
        origin, end = step.origin, time.time_ns()
        op = origin if isinstance(origin, Operation) else origin.operations[-1]
        label = origin.type if isinstance(origin, Operation) else origin.label
        timings.append((op, Timing(op.name, label, start, end)))
        start = end
        check_interrupt()

    return program.interpret(inputs, observe), timings


def _set_deadline(timeout_ms: int) -> None:
    deadline = time.monotonic() + timeout_ms / 1000

    def check() -> None:
        if time.monotonic() > deadline:
            raise DeadlineExceededError(f"the run took longer than its timeout of {timeout_ms} ms")

    current_check.set(check)


def add_timing(stats: protos.StepStats, device: str, timing: Timing) -> None:
    name, label, start, end = timing
    entry: Any = next((x for x in stats.dev_stats if x.device == device), None)
    (entry or stats.dev_stats.add(device=device)).node_stats.add(
        node_name=name,
        timeline_label=f"{name} = {label}",
        all_start_micros=start // 1000,
        all_start_nanos=start,
        **dict.fromkeys(("op_end_rel_micros", "all_end_rel_micros"), (end - start) // 1000),
        **dict.fromkeys(("op_end_rel_nanos", "all_end_rel_nanos"), end - start),
    )


def write_partitions(placed: Iterable[tuple[Operation, str]], metadata: protos.RunMetadata) -> None:
    """Write a partition graph for each device into the RunMetadata."""
    graphs: dict[str, protos.GraphDef] = {}
    for op, device in placed:
        if device not in graphs:
            graphs[device] = metadata.partition_graphs.add()
            graphs[device].versions.producer = op.graph.versions.producer
        node = graphs[device].node.add()
        write_node(op, node)
        node.op, node.device = op_type_of(node.op), device
