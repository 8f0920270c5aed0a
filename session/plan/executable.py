"""A Body as a function that gets faster with use.

Its first runs share one general program, which is quick to make. Later runs get *variants*, which
are simplified for what is known of the inputs and variables, and given to a back end. The
compiler's variant leaves open the sizes that may change. The others' are for one set of shapes.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from time import monotonic, perf_counter
from typing import Any, TypeAlias

from ...graph.body import Body
from ...graph.branching import LOOPS
from ...graph.memory import tensor_bytes
from ...opdefs.facts import Fact
from ...schemas import activity, dtypes, paging
from ...schemas.concurrency import Lock
from ...schemas.errors import Error
from ...schemas.shapes import Shape
from ..runtime import Runtime
from . import variables
from .assignments import Assignments
from .backend import Backend
from .background import QUEUE, Compiler
from .program import Program, plain_schedule
from .settings import BACKENDS, Settings
from .variants import Order, Variant

_MAX_VARIANTS = 8
_MAX_COUNTED = 256
_RUNS_BEFORE_SPECIALISING = 2
# `auto` compiles once the interpreter has spent long enough to suggest that more will come.
SECONDS_BEFORE_COMPILING = 0.1
_SECONDS_TO_COMPILE_A_NODE = 1e-4  # It decides for graphs of thousands of nodes.
_SHORTEST_RUN_WORTH_COMPILING = 20e-6
_BACKOFF = 4  # After compiling in vain.
_TRIAL_RUNS = 5
# Shapes that are the only ones for this long get code that is tuned for them.
_STEADY_RUNS, STEADY_SECONDS = 32, 1.0

_Key: TypeAlias = tuple[Any, ...]
"""The inputs' shapes, and then the identities of their resources."""


class Executable:
    def __init__(
        self,
        body: Body,
        settings: Settings,
        runtime: Runtime,
        *,
        is_nested: bool = False,
        declared: Sequence[Shape] | None = None,
    ) -> None:
        """`body` is one that `passes.optimize` made. A nested one is a branch or a loop's body.

        `declared` tells which sizes are meant to vary, where the body's inputs do not.
        """
        self._is_nested, self._declared = is_nested, declared
        self.body, self._settings, self._runtime = body, settings.for_body(body), runtime
        self._general: Program | None = None
        self._variants: dict[_Key, Variant] = {}
        self._open: dict[Hashable, Variant] = {}  # By family.
        self._seen: dict[Hashable, list[Shape]] = {}  # For each family, the sizes that never vary.
        self._counts: dict[_Key, int] = {}
        self._usage: variables.Usage | None = None
        self._assignments = Assignments()
        self._deaths: dict[int, weakref.ref[Any]] = {}
        self._handles = [i for i, x in enumerate(body.inputs) if x.dtype is dtypes.resource]
        self._lock, self._job = Lock(), object()
        self._may_open = True
        self._spent = 0.0  # On the interpreter, since the last compilation.
        self._patience = math.inf
        if self._settings.backend is None and self._settings.options.eliminate:
            self._patience = max(
                SECONDS_BEFORE_COMPILING, len(body.graph) * _SECONDS_TO_COMPILE_A_NODE
            )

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
        if variant is not None and not variant.is_timed:
            return run(*inputs)
        # This waits for another run, so that a plan which runs once is never compiled.
        # Code for fixed shapes must also wait for those shapes to recur.
        if self._spent >= self._patience and (not variant.baseline if variant else self._may_open):
            self._compile_later(inputs)
        start, was_compiling = perf_counter(), self._job in QUEUE
        results = run(*inputs)
        self._judge(variant, inputs, perf_counter() - start)
        if was_compiling and self._job not in QUEUE:
            paging.trim()  # This run may have read weights back after they were repacked.
        return results

    def program_for(self, inputs: Sequence[Any], *, now: bool = False) -> Program:
        """The program for these inputs. `now` gives what a hot plan would run."""
        if now:
            QUEUE.wait(self._job)
        variant = self.variant_for(inputs, now)
        return self.general if variant is None else variant.program

    def warm_up(self, inputs: Sequence[Any]) -> None:
        """Compile now what `auto` would compile later. It runs nothing."""
        QUEUE.wait(self._job)
        variant = self.variant_for(inputs) if self._variants or self._open else None
        if self._patience == math.inf or not BACKENDS.compiler.is_installed():
            self.variant_for(inputs, now=True)
        elif variant is None or variant.backend is BACKENDS.interpreter:
            with self._lock:
                order = self._order(inputs, BACKENDS.compiler, may_open=self._may_open)
            self._adopt(self._key(inputs), order.fulfil())

    def variant_for(self, inputs: Sequence[Any], now: bool = False) -> Variant | None:
        key: Any = tuple([value.shape for value in inputs])  # `_key`, without a call.
        if self._handles:
            key = self._key(inputs)
        variant = self._variants.get(key) or (self._open_variant(key) if self._open else None)
        if variant is not None:
            for assumption in variant.assumptions:
                if not assumption.holds():
                    break
            else:
                if variant.changing:
                    self._watch_for_settled_variables(variant, inputs)
                if variant.is_open:
                    self._watch_for_steady_shapes(variant, key, inputs)
                return variant
        with self._lock:
            if variant is not None:
                self._retire(variant)
            found = self._variants.get(key) or self._open_variant(key)
            if found is not None and found.holds():
                return found
            return self._when_due(key, inputs, now)

    def _key(self, inputs: Sequence[Any]) -> _Key:
        identities = [id(next(inputs[index].flat, None)) for index in self._handles]
        return tuple([value.shape for value in inputs] + identities)

    def _family(self, key: _Key) -> Hashable:
        """What all inputs that one variant can serve have in common."""
        count = len(self.body.inputs)
        return *map(len, key[:count]), *key[count:]

    def _open_variant(self, key: _Key) -> Variant | None:
        variant = self._open.get(self._family(key))
        return variant if variant is not None and variant.accepts(key) else None

    def _retire(self, variant: Variant) -> None:
        """Replace all variants that rest on what this one assumed in vain, or else drop them."""
        stale = [
            (table, key, other)
            for table in list[dict[Any, Variant]]([self._variants, self._open])
            for key, other in table.items()
            if not other.holds()
        ]
        for table, key, other in stale:
            if other.fallback and other.fallback.holds():
                table[key] = other.fallback
            else:
                del table[key]
        if stale:
            changed = filter(None, (x.variable for x in variant.assumptions if not x.holds()))
            self._assignments.note(set(changed), variant.cost, monotonic() - variant.made_at)

    def _watch_for_settled_variables(self, variant: Variant, inputs: Sequence[Any]) -> None:
        """Have variables that are no longer assigned become constants, folded and packed anew."""
        if self._job in QUEUE or not self._assignments.have_settled(variant.changing):
            return
        if variant.backend is BACKENDS.compiler:
            self._compile_later(inputs, may_open=variant.is_open)
        elif variant.backend is BACKENDS.interpreter:
            with self._lock:
                self._variants.pop(self._key(inputs), None)

    def _when_due(self, key: _Key, inputs: Sequence[Any], now: bool) -> Variant | None:
        backend = self._settings.backend
        compiles = backend not in (None, BACKENDS.interpreter)
        if not (compiles or self._settings.options.eliminate):
            return None
        may_open = self._may_open and backend is BACKENDS.compiler
        if may_open or (backend is None and self._counts):  # A plan that runs once is spared this.
            self._note_shapes(key)
        is_full = max(len(self._variants), len(self._open)) >= _MAX_VARIANTS
        # A loop may change its shapes on every iteration, and so may a caller on every run.
        planning = self._settings.planning
        waits = (
            self._is_nested or is_full or not compiles or bool(planning.jit and planning.jit.lazy)
        )
        if waits and not now and not planning.must_compile:
            counted: Any = self._family(key) if may_open else key
            if len(self._counts) >= _MAX_COUNTED:
                self._counts.clear()
            self._counts[counted] = self._counts.get(counted, 0) + 1
            # With the table full, shapes must be far commoner to push others out.
            if self._counts[counted] <= _RUNS_BEFORE_SPECIALISING * (32 if is_full else 1):
                return None
            # An interpreter's variant is not worth a wait, if the compiler's is nearly due.
            if 4 * self._spent >= self._patience:
                self._compile_later(inputs)
            if self._job in QUEUE:
                return None
            del self._counts[counted]
        variant = self._order(inputs, backend or BACKENDS.interpreter, may_open=may_open).fulfil()
        variant.is_timed = backend is None and BACKENDS.compiler.is_installed()
        return self._adopt(key, variant) or self._when_due(key, inputs, now=True)

    def _note_shapes(self, key: _Key) -> list[Shape]:
        """Return the inputs' shapes, without the sizes that were declared open or have changed."""
        shapes, family = [Shape(x) for x in key[: len(self.body.inputs)]], self._family(key)
        if family not in self._seen:
            if len(self._seen) >= _MAX_COUNTED:
                self._seen.clear()
            declared = self._declared or [tensor.fact.shape for tensor in self.body.inputs]
            pairs = zip(declared, shapes, strict=True)
            self._seen[family] = [x if x.rank == y.rank else y for x, y in pairs]
        self._seen[family] = list(map(Shape.generalize, self._seen[family], shapes))
        return self._seen[family]

    def _order(self, inputs: Sequence[Any], backend: Backend, *, may_open: bool) -> Order:
        """Settle what a variant may rely on, as the variables are now."""
        body, settings = self.body, self._settings
        if self._usage is None:
            self._usage = variables.usage_of(body)
        mutated = self._assignments.changing()
        known, assumptions = variables.assume(self._usage, body, inputs, self._runtime, mutated)
        if not settings.options.fold:
            known, assumptions = {}, []
        key = self._key(inputs)
        shapes = self._note_shapes(key) if may_open else [Shape(value.shape) for value in inputs]
        facts = [
            variables.handle_fact(known.get(tensor))
            if tensor.dtype is dtypes.resource and shape.rank == 0
            else Fact(tensor.dtype, shape, tensor.fact.contents)
            for tensor, shape in zip(body.inputs, shapes, strict=True)
        ]
        compiler = Compiler(self, in_background=settings.backend is None)
        settings = settings._replace(planning=settings.planning._replace(compiler=compiler))
        changing = frozenset(id(x.variable) for x in assumptions if x.is_provisional)
        return Order(
            body, facts, known, assumptions, changing, inputs, backend, settings, self._runtime
        )

    def _compile_later(self, inputs: Sequence[Any], *, may_open: bool = True) -> None:
        if self._job in QUEUE:
            return
        if not BACKENDS.compiler.is_installed():
            self._patience = math.inf
            return
        with self._lock:
            order = self._order(inputs, BACKENDS.compiler, may_open=may_open and self._may_open)
        # The job must not keep a closed Session's plan alive.
        key, plan = self._key(inputs), weakref.ref(self)

        def job() -> None:
            try:
                variant = order.fulfil()
            except (Error, MemoryError):
                variant = None
            if (executable := plan()) is not None:
                if variant is None:
                    executable._patience = math.inf
                else:
                    executable._adopt(key, variant)

        QUEUE.add(self._job, job)

    def _adopt(self, key: _Key, variant: Variant) -> Variant | None:
        """Let later runs use a new variant, unless it gained nothing and may be declined."""
        with self._lock:
            is_compiled = variant.backend is not BACKENDS.interpreter
            if is_compiled:
                self._spent = 0.0
            is_optional = variant.is_open or self._settings.backend is None
            if is_compiled and is_optional and not _gains_from_compiler(variant):
                self._may_open &= not variant.is_open
                self._patience *= _BACKOFF
                return None
            previous = self._variants.pop(key, None)
            replaced = self._open.get(self._family(key)) if variant.is_open else previous
            if replaced and replaced.backend is BACKENDS.compiler:
                is_general = replaced.changing > variant.changing and replaced.baseline is None
                variant.fallback = replaced.fallback or (replaced if is_general else None)
            if variant.is_open:
                family = self._family(key)
                self._variants = {
                    other: x
                    for other, x in self._variants.items()
                    if not (x.is_timed and self._family(other) == family and variant.accepts(other))
                }
                _insert(self._open, family, variant)
            else:
                _insert(self._variants, key, variant)
            if previous is not None and previous.is_timed and previous.runs:
                self._variants[key] = variant.on_trial_against(previous)
            if self._handles:
                self._watch_variables(variant)
            outputs = (x for op in variant.program.body.graph for x in op.outputs)
            self._runtime.planned_bytes += tensor_bytes(outputs)
            is_only = all(x.shape.is_fully_defined for x in self.body.inputs)
            if variant.is_open or (is_only and not variant.assumptions):
                self._general = None  # It would keep a second copy of the weights for nothing.
            return variant

    def _watch_variables(self, variant: Variant) -> None:
        """A function outlives the variables that it is passed, and must not keep their values."""
        forget = functools.partial(_forget_dead_variable, weakref.ref(self))
        for variable in filter(None, (x.variable for x in variant.assumptions)):
            self._deaths[id(variable)] = weakref.ref(
                variable, functools.partial(forget, id(variable))
            )

    def _watch_for_steady_shapes(self, variant: Variant, key: _Key, inputs: Sequence[Any]) -> None:
        if key != variant.latest_key:
            variant.latest_key, variant.runs, variant.since = key, 0, monotonic()
        variant.runs += 1
        if (
            variant.runs % _STEADY_RUNS == 0
            and monotonic() - variant.since >= STEADY_SECONDS
            and self._job not in QUEUE
        ):
            variant.since = math.inf
            self._compile_later(inputs, may_open=False)

    def _judge(self, variant: Variant | None, inputs: Sequence[Any], seconds: float) -> None:
        """Count the interpreter's time, and go back to it if the compiler's code proves slower."""
        if seconds >= _SHORTEST_RUN_WORTH_COMPILING and not (variant and variant.baseline):
            self._spent += seconds
        if variant is None:
            return
        with self._lock:
            variant.runs, variant.best = variant.runs + 1, min(variant.best, seconds)
            if variant.baseline is None:
                variant.is_timed = variant.best >= _SHORTEST_RUN_WORTH_COMPILING
            elif variant.runs >= _TRIAL_RUNS and self._variants.get(key := self._key(inputs)):
                winner = variant.winner()
                if winner.is_open:
                    del self._variants[key]
                else:
                    self._variants[key] = winner


def _gains_from_compiler(variant: Variant) -> bool:
    """A loop that stays on numpy gains too, since its body is then compiled once for all shapes."""
    has_loops = any(op.type in LOOPS for op in variant.program.body.graph)
    return variant.has_compiled_regions() or (variant.is_open and has_loops)


def _forget_dead_variable(owner: weakref.ref[Executable], identity: int, _: object) -> None:
    """It may run in the midst of any method, so it replaces the tables and does not change them."""
    if (executable := owner()) is None:
        return

    def living(table: dict[Any, Variant]) -> dict[Any, Variant]:
        items = table.copy().items()
        return {key: x for key, x in items if all(y.variable for y in x.assumptions)}

    executable._variants, executable._open = living(executable._variants), living(executable._open)
    executable._deaths.pop(identity, None)


def _insert(table: dict[Any, Variant], key: Hashable, variant: Variant) -> None:
    table[key] = variant
    if len(table) > _MAX_VARIANTS:
        del table[next(iter(table))]
