"""Run a model once, by the keys of its inputs and outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph.body import Body
from ..graph.editing.regions import in_order
from ..graph.editing.roles import NameList, initializers
from ..graph.operation import GraphTensor, Operation
from ..graph.order import needed_by, sources_of
from ..schemas.arguments import explains_arguments
from ..schemas.dtypes import Array
from ..session.plan.backend import Region, Schedule
from ..session.plan.precision import Precision, as_precision
from ..session.session import Session
from .ports import Ports, Source, ports_of


class Timing(NamedTuple):
    """The time of one step of a run."""

    node: str
    op_type: str
    """For a compiled region, its back end; `node` is then its last node."""
    seconds: float
    backend: str = "numpy"
    """What ran it: 'numpy', 'native' or 'xla'."""
    remark: str = ""
    """Why a compiler left the node to numpy, or that it has no time of its own."""
    parts: tuple[Timing, ...] = ()
    """For a compiled region, each of its nodes with its share of the time."""


@explains_arguments
def run(
    source: Source,
    feeds: Mapping[Any, Any] | None = None,
    outputs: NameList = (),
    *,
    signature: str | None = None,
    backend: str = "auto",
    precision: str | Precision = "float32",
) -> dict[str, Array]:
    """The signature's outputs, or the likely ones, or those named, each under its key.

    `feeds` go by key or by tensor name. A bare graph's initializers are run first. With a
    narrow `precision`, which only compiled code has, 'auto' compiles at once.
    """
    ports = ports_of(source, signature, list(feeds or ()), outputs)
    return results_of(ports, ports.keyed(feeds), **_options(backend, precision))


@explains_arguments
def profile(
    source: Source,
    feeds: Mapping[Any, Any] | None = None,
    outputs: NameList = (),
    *,
    signature: str | None = None,
    backend: str = "auto",
    precision: str | Precision = "float32",
) -> list[Timing]:
    """The time of each step of such a run, slowest first. One run comes first, to warm up."""
    ports = ports_of(source, signature, list(feeds or ()), outputs)
    fed = {ports.inputs[key]: value for key, value in ports.keyed(feeds).items()}
    with session_for(ports, **_options(backend, precision)) as session:
        session.run(ports.outputs, fed)
        program, seconds = session.run_timed(ports.outputs, fed)
    timings = [
        _timing(step.origin, each, program.schedule)
        for step, each in zip(program.steps, seconds, strict=True)
    ]
    return sorted(timings, key=lambda timing: -timing.seconds)


def _timing(step: Operation | Region, seconds: float, schedule: Schedule) -> Timing:
    if isinstance(step, Operation):
        if substitute := schedule.substitutes.get(step):
            return Timing(step.name, step.type, seconds, substitute.backend)
        return Timing(step.name, step.type, seconds, "numpy", schedule.reasons.get(step, ""))
    backend, last = step.label.partition(":")[0], step.operations[-1]
    operations = {op.name: op for op in step.operations if op.type != "Const" or op is last}
    # Work under any other name was done inside a branch or a loop.
    outer = next((op for op in step.operations if op.binding.functions), last)
    work = dict.fromkeys(operations, 0.0)
    for name, amount in step.work().items():
        work[name if name in work else outer.name] += amount
    if not any(work.values()):
        work[last.name] = 1
    unit, fused = seconds / sum(work.values()), "its time counts under another node"
    parts = [
        Timing(name, op.type, work[name] * unit, backend, "" if work[name] else fused)
        for name, op in operations.items()
    ]
    return Timing(last.name, step.label, seconds, backend, parts=tuple(parts))


def _options(backend: str, precision: str | Precision) -> dict[str, Any]:
    is_narrow = as_precision(precision).name != "float32"
    backend = "native" if is_narrow and backend == "auto" else backend
    return {"backend": backend, "precision": precision}


def results_of(ports: Ports, feeds: Mapping[str, Any], **options: Any) -> dict[str, Array]:
    """`feeds` go by key. Every call starts from the same state."""
    with session_for(ports, **options) as session:
        values = session.run([*ports.outputs.values()], {ports.inputs[x]: feeds[x] for x in feeds})
    return dict(zip(ports.outputs, values, strict=True))


@contextlib.contextmanager
def session_for(ports: Ports, **options: Any) -> Iterator[Session]:
    with ports.model.copy_of_session(**options) as session:
        if ports.model.metadata.file is None:
            for stage in _in_stages(needed_initializers(ports)):
                session.run(stage)
        yield session


def _in_stages(setters: list[Operation]) -> list[list[Operation]]:
    """One run for all that read no variable or table, since each run looks at the whole graph."""
    holders = {op.inputs[0].op for op in setters}
    is_free = {op: holders.isdisjoint(needed_by(sources_of(op)[1:])) for op in setters}
    stages = [[op for op in setters if is_free[op]], *([op] for op in setters if not is_free[op])]
    return list(filter(None, stages))


def needed_initializers(ports: Ports) -> list[Operation]:
    graph = ports.model.graph
    if not (candidates := initializers(graph)):
        return []
    given: Sequence[GraphTensor] = [x for x in ports.inputs.values() if not x.op.inputs]
    needed = set(Body(graph, tuple(given), tuple(ports.outputs.values())).operations())
    found: list[Operation] = []
    while fresh := [op for op in candidates if op.inputs[0].op in needed and op not in needed]:
        needed.update(in_order(graph, fresh))
        found = fresh + found  # What an initializer reads must be set before it.
    return found
