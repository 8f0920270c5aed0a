"""Calls, branches and loops, in their structured form and as Switch and Merge."""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ...function.bodies import body_of
from ...graph.branching import (
    BRANCHES,
    CALLS,
    LOOPS,
    branch_index,
    branches_of,
    check_signature,
    is_true,
)
from ...graph.library import FunctionLibrary
from ...graph.liveness import FRAME, MAYBE_DEAD
from ...graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...opdefs.variants import zeros
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import start_thread
from ...schemas.dtypes import Array, DType
from ...schemas.limits import limits, over_limit
from ...schemas.shapes import SCALAR, UNKNOWN, Shape
from ...schemas.tensors import check_expansion
from ..interrupts import check_interrupt
from ..plan.executable import SECONDS_BEFORE_COMPILING
from ..plan.steps import DEAD
from ..runtime import Function

_CALLS_PER_STACK = 40
_depth = contextvars.ContextVar("opweave call depth", default=0)


class Callee:
    """A function that is planned at its first call, since a branch never taken may be broken."""

    def __init__(
        self,
        site: Site,
        function: FunctionRef,
        given: Sequence[DType],
        wanted: Sequence[DType] | None,
    ) -> None:
        self._site, self._function, self._types = site, function, (given, wanted)
        self._run: Function | None = None

    def prepared(self) -> Function:
        if self._run is None:
            body = body_of(self._function, FunctionLibrary())
            check_signature(self._function, body, *self._types)
            self._run = self._site.runtime.functions.prepare(self._function)
        return self._run

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self.call_nested(self.prepared(), inputs)

    def call_nested(self, run: Function, inputs: Sequence[Array]) -> Sequence[Array]:
        """Call `run` one level deeper, checking the limit on call depth."""
        depth = _depth.get() + 1
        if depth > limits.call_depth:
            raise over_limit("call_depth", f"calls to {self._function.name!r} nest {depth:,} deep")
        check_interrupt()
        token = _depth.set(depth)
        try:
            return run(*inputs) if depth % _CALLS_PER_STACK else _on_a_fresh_stack(run, inputs)
        finally:
            _depth.reset(token)


def _on_a_fresh_stack(run: Function, inputs: Sequence[Array]) -> Sequence[Array]:
    """Run a call on a new thread, since Python's recursion limit applies to each thread."""
    outcome: list[Any] = []

    def attempt() -> None:
        try:
            outcome.append(run(*inputs))
        except BaseException as exception:
            outcome.append(exception)

    context = contextvars.copy_context()
    start_thread("stack", lambda: context.run(attempt)).join()
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return outcome[0]


@shape_rule(*CALLS)
def _call_shapes(inputs: list[Fact], *, Tout: tuple[DType, ...]) -> list[Shape]:
    return [UNKNOWN] * len(Tout)


@kernel(*CALLS)
class _Call:
    def __init__(self, *, site: Site, f: FunctionRef) -> None:
        self._callee = Callee(site, f, site.binding.input_dtypes, site.binding.output_dtypes)

    def __call__(self, inputs: list[Array]) -> Sequence[Array]:
        return self._callee(inputs)


@shape_rule(*BRANCHES)
def _branch_shapes(
    selector: Fact, inputs: list[Fact], *, Tout: tuple[DType, ...], output_shapes: tuple[Shape, ...]
) -> Sequence[Shape]:
    return output_shapes if len(output_shapes) == len(Tout) else [UNKNOWN] * len(Tout)


@kernel(*BRANCHES)
class _Branch:
    def __init__(self, *, site: Site) -> None:
        self._binding = binding = site.binding
        types = binding.input_dtypes[1:], binding.output_dtypes
        self._branches = [Callee(site, function, *types) for function in branches_of(binding)]

    def __call__(self, selector: Array, inputs: list[Array]) -> Sequence[Array]:
        return self._branches[branch_index(self._binding, selector)](inputs)


@shape_rule(*LOOPS)
def _loop_shapes(inputs: list[Fact], *, output_shapes: tuple[Shape, ...]) -> list[Fact]:
    shapes = output_shapes if len(output_shapes) == len(inputs) else [x.shape for x in inputs]
    return [Fact(x.dtype, shape, x.contents) for x, shape in zip(inputs, shapes, strict=True)]


@kernel(*LOOPS)
class _While:
    def __init__(self, *, site: Site, cond: FunctionRef, body: FunctionRef, T: tuple[DType, ...]):
        self._site, self._may_compile = site, True
        self._cond, self._body = Callee(site, cond, T, None), Callee(site, body, T, T)

    def __call__(self, values: Sequence[Array]) -> Sequence[Array]:
        return self._body.call_nested(self._repeat, values)

    def _repeat(self, *initial: Array) -> Sequence[Array]:
        values: Sequence[Array] = initial
        cond = self._cond.prepared()
        if not is_true(cond(*values)[0]):
            return values
        body = self._body.prepared()
        values = body(*values)
        patience = perf_counter() + SECONDS_BEFORE_COMPILING
        compiled: list[Function | None] = []
        while is_true(cond(*values)[0]):
            check_interrupt()
            if self._may_compile and perf_counter() > patience:
                patience = math.inf
                functions = self._site.runtime.functions
                functions.compile_loop(self._site.binding, values, compiled.append)
            if compiled:
                if finish := compiled.pop():
                    return finish(*values)
                self._may_compile = False
            values = body(*values)
        return values


@kernel(FRAME)
class _Frame:
    """Runs an Enter/Exit loop of any form, by propagating dead values.

    Its body takes the entered values and then those of the back edges, and returns the exits and
    then the back edges' next values.
    """

    def __init__(self, *, site: Site, body: FunctionRef, constant: tuple[bool, ...], carried: int):
        self._step: Callable[..., Sequence[Any]] = site.runtime.functions.prepare(
            body, may_be_dead=True
        )
        self._constant, self._carried = constant, carried
        self._exit_count = len(site.binding.output_dtypes)

    def __call__(self, *entered: Any) -> Any:
        count = self._exit_count
        exits, carried = [DEAD] * count, [DEAD] * self._carried
        later = [x if stays else DEAD for x, stays in zip(entered, self._constant, strict=True)]
        inputs: Sequence[Any] = entered
        while True:
            check_interrupt()
            results = self._step(*inputs, *carried)
            exits = [new if old is DEAD else old for old, new in zip(exits, results, strict=False)]
            inputs, carried = later, list(results[count:])
            if all(value is DEAD for value in carried):
                return exits[0] if count == 1 else exits


@shape_rule(*SWITCHES)
def _switch_shapes(data: Fact, predicate: Fact) -> tuple[Fact, Fact]:
    predicate.shape.with_rank(0, "a predicate")
    return data, data


@kernel(*SWITCHES, needs_runtime=True)
def _switch(data: Any, predicate: Array) -> tuple[Any, Any]:
    return (DEAD, data) if predicate else (data, DEAD)


@shape_rule(*MERGES)
def _merge_shapes(inputs: list[Fact]) -> tuple[Fact, Shape]:
    return functools.reduce(Fact.generalize, inputs), SCALAR


@kernel(*MERGES, needs_runtime=True)
def _merge(inputs: list[Any]) -> tuple[Any, Any]:
    for position, value in enumerate(inputs):
        if value is not DEAD:
            return value, np.array(position, np.int32)
    return DEAD, DEAD


@shape_rule(*ENTERS)
def _enter_shape(data: Fact, *, is_constant: bool) -> Fact:
    # A loop variable may change its shape from one iteration to the next.
    return data if is_constant else Fact(data.dtype, UNKNOWN, data.contents)


@shape_rule(*EXITS, *NEXT_ITERATIONS)
def _passed_on(data: Fact) -> Fact:
    return data


@shape_rule("LoopCond")
def _loop_condition_shape(predicate: Fact) -> Shape:
    return predicate.shape.with_rank(0, "a predicate")


@kernel(*ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond", MAYBE_DEAD, needs_runtime=True)
def _pass_on(data: Any) -> Any:
    return data


@shape_rule("SymbolicGradient")
def _gradient_shapes(inputs: list[Fact], *, Tout: tuple[DType, ...]) -> list[Shape]:
    shapes = [UNKNOWN if fact.dtype.is_handle else fact.shape for fact in inputs]
    return (shapes + [UNKNOWN] * len(Tout))[: len(Tout)]


@shape_rule("FakeParam")
def _fake_shape(*, dtype: DType, shape: Shape) -> Shape:
    return UNKNOWN


@kernel("FakeParam")
def _fake_param(*, dtype: DType, shape: Shape) -> Array:
    """Fills a branch's result that only the other branch computes."""
    sizes = [size or 0 for size in shape.dims or ()]
    check_expansion(dtype, tuple(sizes))
    return zeros(sizes, dtype)


@shape_rule("ToBool")
def _to_bool_shape(value: Fact) -> Shape:
    return SCALAR


@kernel("ToBool")
def _to_bool(value: Array) -> Array:
    return np.array(is_true(value))
