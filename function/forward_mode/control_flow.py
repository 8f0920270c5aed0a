"""Forward mode through If, Case and While: each is built again, with tangents beside its values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...graph.tensor import Tensor
from ...opdefs.binding import Binding
from ...schemas import dtypes
from ...schemas.errors import Error
from ..control_flow import while_loop
from ..gradients.replay import learn
from ..gradients.staging import Callee, Loop, as_predicate, branch_callees, choose, dry_run, joined
from ..gradients.tools import static_shape, zeros_for
from .rules import Tangent

Duals: TypeAlias = "tuple[list[Tensor], list[Tangent]]"
"""Values, and a tangent for each."""
Run: TypeAlias = "Callable[[Callee, Sequence[Tensor], Sequence[Tangent]], Duals]"


def _either(a: Tangent, b: Tangent) -> Tangent:
    """Of two paths' tangents, the one that decides: an error, or else one that is not zero."""
    return b if a is None or (isinstance(b, Error) and not isinstance(a, Error)) else a


def _carried(duals: Duals, pattern: Sequence[Tangent]) -> dict[int, Tensor]:
    """A tensor for each position at which the pattern has one, with zeros for a missing tangent."""
    values, tangents = duals
    return {
        i: tangent if isinstance(tangent := tangents[i], Tensor) else zeros_for(values[i])
        for i, wanted in enumerate(pattern)
        if isinstance(wanted, Tensor)
    }


def _restored(carried: dict[int, Tensor], pattern: Sequence[Tangent]) -> list[Tangent]:
    return [carried.get(i, tangent) for i, tangent in enumerate(pattern)]


def through_branches(
    run: Run, binding: Binding, operands: Sequence[Tensor], tangents: Sequence[Tangent]
) -> Duals:
    callees = branch_callees(binding)
    with dry_run():
        found = [run(callee, operands[1:], tangents[1:])[1] for callee in callees]
    pattern = [functools.reduce(_either, column) for column in zip(*found, strict=True)]

    def branch(callee: Callee) -> Any:
        duals = run(callee, operands[1:], tangents[1:])
        return duals[0], _carried(duals, pattern)

    branches = [functools.partial(branch, callee) for callee in callees]
    values, carried = choose(binding.spec.name, operands[0], branches)
    return values, _restored(carried, pattern)


def through_loop(
    run: Run, binding: Binding, operands: Sequence[Tensor], tangents: Sequence[Tangent]
) -> Duals:
    loop = Loop(binding, operands)
    start = loop.select(operands), loop.select(tangents)

    def advance(values: Sequence[Tensor], given: Sequence[Tangent]) -> Duals:
        results, found = run(loop.body, loop.complete(values), loop.complete(given, tangents))
        return loop.select(results), loop.select(found)

    # Find the shapes that hold at every step, and the variables that come to have tangents.
    facts, pattern = [x.fact.as_argument() for x in start[0]], start[1]
    while True:
        with dry_run() as graph:
            values: list[Tensor] = [graph.add_parameter(fact, "value") for fact in facts]
            zeros = _carried((values, [None] * len(values)), pattern)
            results, found = advance(values, _restored(zeros, pattern))
        wider = [joined(fact, y.fact) for fact, y in zip(facts, results, strict=True)]
        more = list(map(_either, pattern, found))
        if repr(wider) == repr(facts) and all(a is b for a, b in zip(more, pattern, strict=True)):
            break
        facts, pattern = wider, more

    def described(values: list[Tensor], carried: dict[int, Tensor]) -> Duals:
        for i, x in [*enumerate(values), *carried.items()]:
            if x.dtype is dtypes.variant:
                learn(x, facts[i])
        return values, _restored(carried, pattern)

    def test(values: list[Tensor], _: Any) -> Tensor:
        return as_predicate(run(loop.cond, loop.complete(values), [None] * len(operands))[0][0])

    def step(values: list[Tensor], carried: dict[int, Tensor]) -> Any:
        duals = advance(*described(values, carried))
        return duals[0], _carried(duals, pattern)

    first = _carried(start, pattern)
    shapes = [fact.shape for fact in facts]
    is_variable = [fact.dtype is dtypes.resource for fact in facts]
    invariants = (
        shapes,
        {i: static_shape(start[0][i]) if is_variable[i] else shapes[i] for i in first},
    )
    values, found = described(*while_loop(test, step, (start[0], first), invariants))
    return loop.complete(values), loop.complete(found, tangents)
