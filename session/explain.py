"""The text of `Session.explain`: each step of a plan, and the back end that runs it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..graph.body import Body
from ..graph.operation import GraphTensor, Operation
from ..graph.order import PLACEHOLDERS
from ..opdefs.variants import zeros
from ..schemas.dtypes import Array
from .plan.backend import Region
from .plan.program import Program
from .plan.request import Plan
from .plan.settings import BACKENDS, Settings
from .plan.steps import Step

_MAX_KINDS_SHOWN = 6


def stand_in_feeds(body: Body) -> dict[GraphTensor, Array]:
    unfed = [op.outputs[0] for op in body.operations() if op.type in PLACEHOLDERS and not op.defect]
    return {
        tensor: np.broadcast_to(
            zeros((), tensor.dtype.base),
            [1 if size is None else size for size in tensor.shape.dims or ()],
        )
        for tensor in unfed
    }


def explain(plan: Plan, inputs: Sequence[Any], settings: Settings, profile: bool) -> str:
    program = plan.executable.program_for(inputs, now=True)
    remaining = [op for op in program.body.operations() if op.type != "Const"]
    regions = [step.origin for step in program.steps if isinstance(step.origin, Region)]
    in_regions = sum(op.type != "Const" for region in regions for op in region.operations)
    routines = len(program.schedule.substitutes)
    lines = [
        f"Operations: {len(plan.request.body.operations())} needed in the graph, "
        f"{len(remaining)} after inlining and folding.",
        f"Regions: {len(regions)}, holding {in_regions} of them. "
        + f"On routines: {routines}. " * bool(routines)
        + f"On plain kernels: {len(remaining) - in_regions - routines}.",
    ]
    compiler = BACKENDS.compiler.name
    is_compiled = routines or any(x.label.startswith(compiler) for x in regions)
    if settings.backend is None and not is_compiled:
        lines.append(
            f"The auto back end moves a plan to {compiler} code once it is hot, "
            "if that proves faster."
            if BACKENDS.compiler.is_installed()
            else f"The {compiler} back end is not installed, or cannot be loaded."
        )
    seconds = step_seconds(program, inputs) if profile else None
    for index, step in enumerate(program.steps):
        timing = f"{seconds[index] * 1e3:9.3f} ms  " if seconds else "  "
        first, *details = _described(step, program)
        lines += [timing + first, *(" " * (len(timing) + 2) + line for line in details)]
    return "\n".join(lines)


def step_seconds(program: Program, inputs: Sequence[Any]) -> list[float]:
    """Run a program, and time each of its steps."""
    marks = [perf_counter()]
    program.interpret(inputs, lambda _: marks.append(perf_counter()))
    return [end - start for start, end in itertools.pairwise(marks)]


def _described(step: Step, program: Program) -> list[str]:
    origin = step.origin
    if isinstance(origin, Operation):
        results = ", ".join(f"{tensor.dtype}{tensor.shape}" for tensor in origin.outputs)
        if substitute := program.schedule.substitutes.get(origin):
            return [f"{substitute.backend}: {origin.type} routine {origin.name!r} -> {results}"]
        reason = (
            origin.defect.message.splitlines()[0]
            if origin.defect
            else program.schedule.reasons.get(origin)
        )
        line = f"numpy: {origin.type!r:.60} {origin.name!r}".replace("'", "", 2)
        return [line + (f" -> {results}" if results else "") + (f" ({reason})" if reason else "")]
    kinds, last = counted_kinds(origin.operations), origin.operations[-1]
    return [f"{origin.label}: {kinds}, ending at {last.name!r}", *origin.details()]


def counted_kinds(operations: Iterable[Operation]) -> str:
    counts = collections.Counter(op.type for op in operations if op.type != "Const")
    kinds = [f"{count} {kind}" for kind, count in counts.most_common(_MAX_KINDS_SHOWN)]
    return ", ".join(kinds + ["..."] * (len(counts) > _MAX_KINDS_SHOWN))
