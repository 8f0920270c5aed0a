"""A body's program for certain inputs and variables, and how one is made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from ...graph.body import Body
from ...graph.operation import GraphTensor
from ...opdefs.facts import Fact
from ...schemas.errors import ResourceExhaustedError
from ...schemas.shapes import Shape
from ...schemas.tensors import Literal
from ..kernels.variables import VariableResource
from ..runtime import Runtime
from .backend import Backend, Region
from .passes import optimize
from .program import Program
from .settings import Settings
from .variables import Assumption, handle_fact, keeps_shapes


class Variant:
    """A program, the shapes and assumptions that it relies on, and how it has fared."""

    def __init__(
        self,
        program: Program,
        backend: Backend,
        shapes: Sequence[Shape],
        assumptions: list[Assumption],
    ) -> None:
        self.program, self.backend, self.assumptions = program, backend, assumptions
        self.is_open = not all(shape.is_fully_defined for shape in shapes)
        self._fixed = [
            (position, axis, size)
            for position, shape in enumerate(shapes if self.is_open else ())
            for axis, size in enumerate(shape.dims or ())
            if size is not None
        ]
        self.is_timed = False
        """Whether `auto` has yet to settle on a back end for it."""
        self.runs, self.best = 0, math.inf
        self.baseline: Variant | None = None
        """While compiled code is on trial, the interpreter's variant."""
        self._tried: Variant | None = None
        self.latest_key: Any = None
        self.since = 0.0
        """For an open variant, when the shapes last changed."""
        self.made_at, self.cost = monotonic(), 0.0
        """When it was ready, and how many seconds that took."""
        self.changing: frozenset[int] = frozenset()
        """The ids of variables that it reads on every run, since others were assigning them."""
        self.fallback: Variant | None = None
        """What takes over when a variable changes: compiled code that reads it on every run."""

    def holds(self) -> bool:
        return all(assumption.holds() for assumption in self.assumptions)

    def accepts(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether inputs of the right ranks have the sizes that an open variant fixes."""
        return all(shapes[position][axis] == size for position, axis, size in self._fixed)

    def has_compiled_regions(self) -> bool:
        steps, _, substitutes = self.program.schedule
        regions = (x for x in steps if isinstance(x, Region))
        return bool(substitutes) or any(x.label.startswith(self.backend.name) for x in regions)

    def on_trial_against(self, baseline: Variant) -> Variant:
        """A stand-in for one set of shapes, whose runs are timed."""
        trial = Variant(self.program, self.backend, (), self.assumptions)
        trial.is_timed, trial.baseline, trial._tried = True, baseline, self
        trial.fallback = self.fallback
        return trial

    def winner(self) -> Variant:
        """End a trial."""
        if self.baseline is None or self._tried is None:
            return self
        self.baseline.is_timed = False
        return self.baseline if self.best > self.baseline.best else self._tried


class Order(NamedTuple):
    """All that it takes to make a variant, on any thread."""

    body: Body
    facts: Sequence[Fact]
    variables: Mapping[GraphTensor, Fact]
    assumptions: list[Assumption]
    changing: frozenset[int]
    example: Sequence[Any]
    backend: Backend
    settings: Settings
    runtime: Runtime

    def _unused_values(self) -> list[Any]:
        """Those of the other variables, such as a decoder's or an optimizer's."""
        used = {x.variable for x in self.assumptions}
        others = [x for x in self.runtime.resources.values() if isinstance(x, VariableResource)]
        return [x.value for x in others if used and x not in used and x.value is not None]

    def _specialised(self) -> Body:
        options = self.settings.options
        body = optimize(self.body, self.facts, options, self.variables)
        if not any(isinstance(op.defect, ResourceExhaustedError) for op in body.graph):
            return body
        # These shapes make a tensor too large to store, which attention's scores need not be.
        pairs = zip(self.body.inputs, self.facts, strict=True)
        facts = [y if x.dtype.is_handle else Fact(x.dtype, x.fact.shape) for x, y in pairs]
        return optimize(self.body, facts, options, self.variables)

    def _without_written_shapes(self) -> Order:
        """Assume nothing of the variables that the body writes, nor the shapes of the others."""
        known = {x: fact for x, fact in self.variables.items() if isinstance(fact.origin, Literal)}
        pairs = zip(self.body.inputs, self.facts, strict=True)
        facts = [handle_fact(known.get(x)) if x in self.variables else fact for x, fact in pairs]
        assumptions = [x for x in self.assumptions if not x.is_written]
        return self._replace(facts=facts, variables=known, assumptions=assumptions)

    def fulfil(self) -> Variant:
        body, settings, shapes = self.body, self.settings, [fact.shape for fact in self.facts]
        assumptions = self.assumptions
        weights = [x.value for x in assumptions if x.value is not None]
        weights += self._unused_values()
        settings = settings._replace(planning=settings.planning._replace(weights=weights))
        settings.planning.compiler.check()
        start = monotonic()
        with settings.planning.compiler.counted(self.backend.name):
            if self.variables or shapes != [tensor.shape for tensor in body.inputs]:
                body = self._specialised()
            if any(x.is_written for x in assumptions) and not keeps_shapes(body):
                cautious = self._without_written_shapes()
                body, assumptions = cautious._specialised(), cautious.assumptions
            schedule = settings.schedule(self.backend, body, self.example, self.runtime)
        program = Program(body, schedule, self.runtime)
        variant = Variant(program, self.backend, shapes, assumptions)
        variant.changing, variant.cost = self.changing, variant.made_at - start
        return variant
