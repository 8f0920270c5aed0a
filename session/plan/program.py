"""Run a schedule's steps: by interpreting them at first, and as generated Python once that pays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from time import perf_counter_ns
from typing import Any, TypeAlias

from ...graph.body import Body
from ...graph.liveness import Liveness
from ...graph.operation import GraphTensor, Operation
from ...schemas import activity
from ...schemas.concurrency import collector_paused
from ...schemas.errors import Error
from ..runtime import Runtime
from .attention import in_blocks
from .backend import Region, Schedule
from .blas import BLAS_THREADS
from .sparse_updates import sparse_paths, with_sparse_rows
from .steps import Step, StepMaker

Observer: TypeAlias = Callable[[Step], None]
"""A callback that runs after each step."""

# Generating a step costs as much as some thirty interpretations of it lose.
_RUNS_BEFORE_GENERATING = 30
_MAX_GENERATED_STEPS = 20_000  # Python takes several kilobytes to compile each.
_BRIEF_NANOSECONDS = 100_000  # BLAS does less work than this on one thread.


class Program:
    """A schedule that is ready to run. It keeps no state of a run, so runs may overlap."""

    def __init__(self, body: Body, schedule: Schedule, runtime: Runtime) -> None:
        self.body, self.schedule, self._runtime = body, schedule, runtime
        self.constants: dict[Hashable, Any] = {}
        with collector_paused():
            self.steps = self._make_steps()
            self._last_reads = _last_reads(self.steps, body.outputs)
        self._runs, self._long_runs = 0, 0
        self.run: Callable[..., Sequence[Any]] = self._run_while_cold

    def interpret(self, inputs: Sequence[Any], observe: Observer | None = None) -> list[Any]:
        values = self.constants.copy()
        values.update(zip(self.body.inputs, inputs, strict=True))
        run_steps(zip(self.steps, self._last_reads, strict=True), values, observe)
        return [values[tensor] for tensor in self.body.outputs]

    def run_profiled(self, *inputs: Any) -> Sequence[Any]:
        """Run, recording a span for each step if the profiler is at the level of ops."""
        recording, start = activity.recording, perf_counter_ns()
        if recording is None or recording.level < activity.OPS:
            return self.run(*inputs)

        def observe(step: Step) -> None:
            nonlocal start
            if isinstance(origin := step.origin, Operation):
                recording.add(origin.type, "op", start, origin.name)
            else:
                recording.add(origin.label, "region", start, origin.operations[-1].name)
            start = perf_counter_ns()

        return self.interpret(inputs, observe)

    def _run_while_cold(self, *inputs: Any) -> Sequence[Any]:
        self._runs += 1
        if self._runs >= _RUNS_BEFORE_GENERATING and len(self.steps) <= _MAX_GENERATED_STEPS:
            run = self._generated()
            is_brief = 4 * self._long_runs < self._runs
            self.run = run if is_brief else functools.partial(BLAS_THREADS.run, run)
        start = perf_counter_ns()
        results = BLAS_THREADS.run(self.interpret, inputs)
        self._long_runs += perf_counter_ns() - start > _BRIEF_NANOSECONDS
        return results

    def _make_steps(self) -> list[Step]:
        items = self.schedule.steps
        operations = [x for x in items if type(x) is Operation]
        liveness = Liveness(
            operations
            if len(operations) == len(items)
            else (op for x in items for op in (x.operations if isinstance(x, Region) else (x,)))
        )
        awaited = (
            {x for op in operations for x in op.control_inputs if liveness.of(x)}
            if liveness
            else set()
        )
        maker = StepMaker(self._runtime, liveness, awaited)
        steps, wanted, substitutes = [], list[Hashable](), self.schedule.substitutes
        for item in items:
            if isinstance(item, Region):
                steps.append(maker.of_region(item, _fall_back(item, self.body, self._runtime)))
            elif item.type != "Const" or item.defect or liveness.of(item):
                steps.append(maker.of_operation(item, substitutes.get(item)))
            else:
                wanted += item.outputs
        if type(self.schedule) is not _WholeSchedule:  # It may leave constants out, or hold them.
            known = {*self.body.inputs, *[key for step in steps for key in step.outputs]}
            wanted = [key for step in steps for key in step.inputs if key not in known]
            wanted += [tensor for tensor in self.body.outputs if tensor not in known]
        for tensor in dict.fromkeys(wanted):
            assert isinstance(tensor, GraphTensor)
            try:
                self.constants[tensor] = tensor.op.attrs["value"].array
            except Error:
                steps.insert(0, maker.of_operation(tensor.op))  # It raises this under its name.
        if not liveness and (paths := sparse_paths(operations)):
            steps = with_sparse_rows(steps, paths, self.body.outputs)
        if not liveness and "Softmax" in [op.type for op in operations]:
            return in_blocks(steps, self.body.outputs)
        return steps

    def _generated(self) -> Callable[..., Sequence[Any]]:
        """Generate Python with a line for each step. No name from a graph reaches the text."""
        names: dict[Hashable, str] = {}

        def listed(keys: Sequence[Hashable]) -> str:
            return "".join(f"{names.setdefault(key, f'v{len(names)}')}, " for key in keys)

        listed(list(self.constants))
        namespace: dict[str, Any] = {names[key]: x for key, x in self.constants.items()}
        lines = [f"def run({listed(self.body.inputs)}):", " try:"]
        for index, (step, last_reads) in enumerate(zip(self.steps, self._last_reads, strict=True)):
            namespace[f"f{index}"] = step.compute
            targets = listed(step.outputs)[: -2 if len(step.outputs) == 1 else None]
            freed = listed([key for key in last_reads if key not in self.constants])
            call = f"f{index}({listed(step.inputs)})"
            lines.append(f"  {targets and targets + ' = '}{call}{freed and '; del ' + freed}")
        lines += [f"  return ({listed(self.body.outputs)})", " except Exception as e:"]
        lines.append("  raise explain(e, locals()) from e.__cause__")
        steps = self.steps

        def explain(exception: Exception, variables: dict[str, Any]) -> Exception:
            assert exception.__traceback__
            step = steps[exception.__traceback__.tb_lineno - 3]
            visible = namespace | variables
            return step.failure(exception, [visible[names[key]] for key in step.inputs])

        namespace["explain"] = explain
        exec(compile("\n".join(lines), "<opweave plan>", "exec"), namespace)
        return namespace["run"]


def run_steps(
    steps: Iterable[tuple[Step, Sequence[Hashable]]],
    values: dict[Hashable, Any],
    observe: Observer | None = None,
) -> None:
    """Interpret steps. Each comes with the values to free after it."""
    value_of = values.__getitem__
    for step, last_reads in steps:
        compute, inputs, outputs, _ = step
        try:
            result = compute(*map(value_of, inputs))
        except Exception as exception:
            error = step.failure(exception, [values[key] for key in inputs])
            raise error from error.__cause__
        if len(outputs) == 1:
            values[outputs[0]] = result
        elif outputs:
            values.update(zip(outputs, result, strict=True))
        del result
        for key in last_reads:
            del values[key]
        if observe:
            observe(step)


class _WholeSchedule(Schedule):
    """A schedule that lists every operation of a body, constants included."""


def plain_schedule(body: Body) -> Schedule:
    return _WholeSchedule(body.operations(), {})


def _fall_back(region: Region, outer: Body, runtime: Runtime) -> Callable[..., Sequence[Any]]:
    """The fallback that runs a region's operations on their kernels, when it declines a call."""

    @functools.cache
    def program() -> Program:
        body = Body(outer.graph, tuple(region.inputs), tuple(region.outputs))
        return Program(body, Schedule(region.operations, {}), runtime)

    return lambda *inputs: program().run(*inputs)


def _last_reads(steps: Sequence[Step], kept: Sequence[Hashable]) -> list[list[Hashable]]:
    """For each step, the values whose last use it is."""
    seen = set(kept)
    result = []
    for _, inputs, outputs, _ in reversed(steps):
        last = []
        for key in outputs + inputs:
            if key not in seen:
                seen.add(key)
                last.append(key)
        result.append(last)
    return result[::-1]
