"""A Body as a function that gets faster with use.

Its first runs share one general program, which is quick to make. A set of input shapes that keeps
coming back gets a variant of its own, simplified for those shapes and given to a back end.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any

from ...graph.body import Body
from ...graph.memory import tensor_bytes
from ...opdefs.facts import Fact
from ...schemas import activity, dtypes
from ...schemas.concurrency import Lock, collector_paused
from ...schemas.shapes import Shape
from ..runtime import Runtime
from . import variables
from .backend import Backend
from .passes import optimize
from .program import Program, plain_schedule
from .settings import BACKENDS, Settings

_MAX_VARIANTS = 8
_MAX_COUNTED = 256
_RUNS_BEFORE_SPECIALISING = 2
# `auto` compiles once the interpreter has spent about as long as compiling would take.
SECONDS_BEFORE_COMPILING = 0.1
_SECONDS_TO_COMPILE_A_NODE = 1e-4  # It decides for graphs of thousands of nodes.
_SHORTEST_RUN_WORTH_COMPILING = 20e-6
_TRIAL_RUNS = 5
_CHANGES_BEFORE_GIVING_UP = 2


class Variant:
    """The program for one set of input shapes."""

    __slots__ = ("assumptions", "backend", "body", "program", "trial")

    def __init__(self, body: Body, assumptions: list[variables.Assumption]) -> None:
        self.body, self.assumptions = body, assumptions
        self.program: Program
        self.backend = BACKENDS.interpreter
        self.trial: _Trial | None = None


class _Trial:
    """What `auto` has measured, until it has chosen a back end for good."""

    def __init__(self, body: Body) -> None:
        self.patience = max(SECONDS_BEFORE_COMPILING, len(body.graph) * _SECONDS_TO_COMPILE_A_NODE)
        self.spent, self.best, self.runs = 0.0, float("inf"), 0
        self.baseline: tuple[Program, float] | None = None
        """While the compiled program is on trial, the interpreter's and its best time."""


class Executable:
    def __init__(
        self, body: Body, settings: Settings, runtime: Runtime, *, is_nested: bool = False
    ) -> None:
        """`body` is one that `passes.optimize` made. A nested one is a branch or a loop's body."""
        self._is_nested = is_nested
        self.body, self._settings, self._runtime = body, settings.for_body(body), runtime
        self._general: Program | None = None
        self._variants: dict[Hashable, Variant] = {}
        self._counts: dict[Hashable, int] = {}
        self._usage: variables.Usage | None = None
        self._changes: dict[int, int] = {}
        self._handles = [i for i, x in enumerate(body.inputs) if x.dtype is dtypes.resource]
        self._lock = Lock()

    @property
    def general(self) -> Program:
        """The program for any inputs, on the plain kernels."""
        program = self._general  # Another thread may drop it at any moment.
        if program is None:
            program = self._general = Program(self.body, plain_schedule(self.body), self._runtime)
        return program

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        variant = self.variant_for(inputs)
        program = self.general if variant is None else variant.program
        run = program.run_profiled if activity.recording else program.run
        if variant is None or variant.trial is None:
            return run(*inputs)
        start = perf_counter()
        results = run(*inputs)
        self._judge(variant, perf_counter() - start)
        return results

    def program_for(self, inputs: Sequence[Any], *, now: bool = False) -> Program:
        """`now` gives what a hot plan would run."""
        variant = self.variant_for(inputs, now)
        return self.general if variant is None else variant.program

    def variant_for(self, inputs: Sequence[Any], now: bool = False) -> Variant | None:
        key: Any = tuple([value.shape for value in inputs])
        if self._handles:
            key += tuple([id(next(inputs[index].flat, None)) for index in self._handles])
        variant = self._variants.get(key)
        if variant is not None:
            for assumption in variant.assumptions:
                if not assumption.holds():
                    break
            else:
                return variant
        with self._lock:
            if variant is not None:
                self._retire(key, variant)
            return self._variants.get(key) or self._when_due(key, inputs, now)

    def _retire(self, key: Hashable, variant: Variant) -> None:
        self._variants.pop(key, None)
        for assumption in variant.assumptions:
            if not assumption.holds():
                identity = id(assumption.variable)
                self._changes[identity] = self._changes.get(identity, 0) + 1

    def _when_due(self, key: Hashable, inputs: Sequence[Any], now: bool) -> Variant | None:
        backend = self._settings.backend
        compiles = backend not in (None, BACKENDS.interpreter)
        if not (compiles or self._settings.options.eliminate):
            return None
        is_full = len(self._variants) >= _MAX_VARIANTS
        # A loop may change its shapes on every iteration, and so may a caller on every run.
        planning = self._settings.planning
        waits = (
            self._is_nested or is_full or not compiles or bool(planning.jit and planning.jit.lazy)
        )
        if waits and not now and not planning.must_compile:
            if len(self._counts) >= _MAX_COUNTED:
                self._counts.clear()
            self._counts[key] = self._counts.get(key, 0) + 1
            # With the table full, shapes must be far commoner to push others out.
            if self._counts[key] <= _RUNS_BEFORE_SPECIALISING * (32 if is_full else 1):
                return None
            del self._counts[key]
        variant = self._specialised(inputs)
        self._schedule(variant, backend or BACKENDS.interpreter, inputs)
        if backend is None and BACKENDS.compiler.is_installed():
            variant.trial = _Trial(variant.body)
        if is_full:
            del self._variants[next(iter(self._variants))]
        self._variants[key] = variant
        self._runtime.planned_bytes += tensor_bytes(
            x for op in variant.body.graph for x in op.outputs
        )
        return variant

    def _specialised(self, inputs: Sequence[Any]) -> Variant:
        body, options = self.body, self._settings.options
        if self._usage is None:
            self._usage = variables.usage_of(body)
        mutated = {x for x, count in self._changes.items() if count >= _CHANGES_BEFORE_GIVING_UP}
        known, assumptions = variables.assume(self._usage, body, inputs, self._runtime, mutated)
        if not options.fold:
            known, assumptions = {}, []
        facts = [
            variables.handle_fact(known.get(tensor))
            if tensor.dtype is dtypes.resource and not value.ndim
            else Fact(tensor.dtype, Shape(value.shape), tensor.fact.contents)
            for tensor, value in zip(body.inputs, inputs, strict=True)
        ]
        if known or any(x.shape != y.shape for x, y in zip(facts, body.inputs, strict=True)):
            body = optimize(body, facts, options, known)
        return Variant(body, assumptions)

    def _schedule(self, variant: Variant, backend: Backend, inputs: Sequence[Any] = ()) -> None:
        activity.compilations[backend.name].tick()
        with activity.span(backend.name, "compile"), collector_paused():
            schedule = self._settings.schedule(backend, variant.body, inputs, self._runtime)
        variant.program, variant.backend = Program(variant.body, schedule, self._runtime), backend
        if all(x.shape.is_fully_defined for x in self.body.inputs) and not variant.assumptions:
            self._general = None  # It would keep a second copy of the weights for nothing.

    def _judge(self, variant: Variant, seconds: float) -> None:
        """Move to the compiler once that could pay, and back if it proves slower."""
        with self._lock:
            trial = variant.trial
            if trial is None:
                return
            # A first run also sets up the interpreter's regions, which compiling would not save.
            trial.spent += seconds if trial.runs else min(seconds, SECONDS_BEFORE_COMPILING)
            trial.runs += 1
            trial.best = min(trial.best, seconds)
            if trial.baseline and trial.runs >= _TRIAL_RUNS:
                if trial.best > trial.baseline[1]:
                    variant.program, variant.backend = trial.baseline[0], BACKENDS.interpreter
                variant.trial = None
            elif not trial.baseline and trial.best < _SHORTEST_RUN_WORTH_COMPILING:
                variant.trial = None
            elif not trial.baseline and trial.spent >= trial.patience:
                variant.trial = _Trial(variant.body)
                variant.trial.baseline = variant.program, trial.best
                self._schedule(variant, BACKENDS.compiler)
