"""Calls, branches and loops. Variables and the record of checks travel with their values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....function.bodies import body_of
from ....function.inlining import unchanged_positions, with_definitions
from ....graph.body import Body
from ....graph.branching import BRANCHES, CALLS, IFS, LOOPS, branches_of, check_signature
from ....graph.branching import branch_index as known_branch
from ....graph.operation import GraphTensor, Operation
from ....opdefs.kernels import Site, evaluate, is_pure
from ....opdefs.rules import infer
from ....schemas.attrs import FunctionRef
from .. import stablehlo
from ..values import Cell, Items, UnsupportedError, as_data, fact_of, is_known, is_symbolic
from .lists import with_rows
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer

_MAX_COUNTED_ITERATIONS = 100_000


def _body(function: FunctionRef, op: Operation, *, is_test: bool = False) -> Body:
    body, binding = body_of(function, op.graph.library), op.binding
    given = binding.input_dtypes[op.type in BRANCHES :]
    check_signature(function, body, given, None if is_test else binding.output_dtypes)
    return body


def _truth(condition: Any) -> Any:
    return jnp.asarray(condition.size != 0) if condition.ndim else jnp.asarray(condition, bool)


class _Effects:
    """The state that a function may change."""

    def __init__(self, tracer: Tracer, arguments: Sequence[Any]) -> None:
        self._tracer = tracer
        self._cells = list(dict.fromkeys(x for x in arguments if isinstance(x, Cell)))

    def get(self) -> Any:
        return jnp.asarray(self._tracer.is_valid), [cell.value for cell in self._cells]

    def set(self, state: Any) -> None:
        self._tracer.is_valid, values = state
        for cell, value in zip(self._cells, values, strict=True):
            cell.value = value


def _carried(value: Any, tensor: GraphTensor) -> Any:
    if isinstance(value, Items):
        return value
    if not hasattr(value, "shape"):
        raise UnsupportedError("it chooses between resources")
    return jnp.asarray(as_data(value, tensor.dtype))


@lowering(*CALLS)
def _call(*arguments: Any, tracer: Tracer, op: Operation) -> list[Any]:
    function = with_definitions(op.binding, op.graph.library).attrs["f"]
    return tracer.call(_body(function, op), arguments)


@lowering("XlaCallModule")
def _call_module(arguments: list[Any], *, site: Site, tracer: Tracer) -> list[Any]:
    return stablehlo.called(site.binding, arguments, tracer.platform or "cpu")


@lowering(*BRANCHES)
def _branch(selector: Any, *arguments: Any, tracer: Tracer, op: Operation) -> list[Any]:
    bodies = [_body(function, op) for function in branches_of(op.binding)]
    selector = as_data(selector, op.inputs[0].dtype)
    if is_known(selector):
        return tracer.call(bodies[known_branch(op.binding, selector)], arguments)
    if op.type in IFS:
        index = 1 - _truth(selector).astype(np.int32)
    else:
        index = jnp.where(selector < 0, len(bodies) - 1, selector)  # jax clamps the rest.
    effects = _Effects(tracer, arguments)
    before = effects.get()

    def arm(body: Body) -> Any:
        effects.set(before)
        return list(map(_carried, tracer.call(body, arguments), op.outputs)), effects.get()

    after = before
    try:
        results, after = lax.switch(index, [functools.partial(arm, body) for body in bodies])
    except TypeError:
        raise UnsupportedError("the shapes of its results depend on the branch") from None
    finally:
        effects.set(after)
    return results


@lowering(*LOOPS)
def _loop(*initial: Any, tracer: Tracer, op: Operation) -> list[Any]:
    test, body = _body(op.attrs["cond"], op, is_test=True), _body(op.attrs["body"], op)
    unchanged = unchanged_positions(body)
    moving = [index for index in range(len(initial)) if index not in unchanged]
    count_trips = functools.cache(lambda: _trip_count(test, body, initial))
    values, final_counts = _with_room(list(initial), moving, body, tracer, count_trips)
    effects = _Effects(tracer, initial)

    def placed(changing: Sequence[Any]) -> list[Any]:
        changed = dict(zip(moving, changing, strict=True))
        return [changed.get(index, value) for index, value in enumerate(values)]

    def tested(current: Sequence[Any]) -> Any:
        proceed = _truth(as_data(tracer.call(test, current)[0], test.outputs[0].dtype))
        changing = [_carried(current[index], op.outputs[index]) for index in moving]
        return proceed & tracer.is_valid, changing, effects.get()

    def step(state: Any) -> Any:
        effects.set(state[2])
        return tested(tracer.call(body, placed(state[1])))

    state = tested(values)
    try:
        # jax can differentiate a loop backwards only if it knows the number of iterations.
        if tracer.is_differentiable and (trips := count_trips()) is not None:
            state = lax.scan(lambda state, _: (step(state), None), state, length=trips)[0]
        else:
            state = lax.while_loop(lambda state: state[0], step, state)
    except TypeError:
        raise UnsupportedError("the shape of one of its values varies") from None
    finally:
        effects.set(state[2])
    results = placed(state[1])
    for index, count in final_counts.items():
        results[index] = replace(results[index], count=np.array(count, np.int32))
    return results


def _with_room(
    values: list[Any],
    moving: Sequence[int],
    body: Body,
    tracer: Tracer,
    count_trips: Callable[[], int | None],
) -> tuple[list[Any], dict[int, int]]:
    """Give each list the shape that it keeps throughout the loop, as a trial iteration shows.

    The second result has the lengths that lists which are pushed to will end up with.
    """
    lists = {index: values[index] for index in moving if isinstance(values[index], Items)}
    if all(items.rows is not None and items.count is None for items in lists.values()):
        return values, {}
    effects, after = _Effects(tracer, values), list[Any]()
    before = effects.get()

    def attempt() -> None:
        pairs = enumerate(zip(values, body.inputs, strict=True))
        after.extend(tracer.call(body, [_carried(*x) if i in moving else x[0] for i, x in pairs]))

    try:
        jax.eval_shape(attempt)
    finally:
        effects.set(before)
    final_counts = {}
    for index, items in lists.items():
        if after[index].rows is not None:
            items = values[index] = with_rows(items, after[index].rows.shape[1:])
        if items.count is None or items.rows is None:
            continue
        if not (is_known(items.count) and is_known(after[index].count)):
            if after[index].rows.shape[0] < items.length or _pushes(body):
                raise UnsupportedError("its list may grow without a known bound")
        elif (growth := int(after[index].count - items.count)) > 0:
            if (trips := count_trips()) is not None:
                final_counts[index] = int(items.count) + growth * trips
            if (room := final_counts.get(index, items.length)) < 0:
                raise UnsupportedError("its list may grow without a known bound")
            spare = max(room, 1) - items.rows.shape[0]
            padding = [(0, max(spare, 0))] + [(0, 0)] * (items.rows.ndim - 1)
            values[index] = replace(items, rows=jnp.pad(items.rows, padding))
    return values, final_counts


def _pushes(body: Body) -> bool:
    return any(op.type == "TensorListPushBack" or op.binding.functions for op in body.operations())


def _trip_count(test: Body, body: Body, initial: Sequence[Any]) -> int | None:
    """The number of iterations, if constants alone decide it. It runs just the counters."""
    test = test._replace(targets=())
    counters = _inputs_read(test)
    while True:
        step = body._replace(outputs=tuple(body.outputs[i] for i in counters), targets=())
        if (wider := sorted({*counters, *_inputs_read(step)})) == counters:
            break
        counters = wider
    if not all(
        is_known(initial[i]) and not is_symbolic(initial[i], body.inputs[i].dtype) for i in counters
    ):
        return None
    parts = [(part, part.operations()) for part in (test, step)]
    if not all(is_pure(op.binding) and not op.defect for _, ops in parts for op in ops):
        return None

    def run(part: Body, operations: Sequence[Operation], current: Sequence[Any]) -> list[Any]:
        values = {part.inputs[i]: value for i, value in zip(counters, current, strict=True)}
        for op in operations:
            inputs = [values[tensor] for tensor in op.inputs]
            infer(op.binding, list(map(fact_of, inputs, op.binding.input_dtypes)))
            values.update(zip(op.outputs, evaluate(op.binding, inputs), strict=True))
        return [values[tensor] for tensor in part.outputs]

    current = [initial[i] for i in counters]
    for trips in range(_MAX_COUNTED_ITERATIONS):
        (proceed,) = run(*parts[0], current)
        if not (proceed.size if proceed.ndim else proceed):
            return trips
        current = run(*parts[1], current)
    return None


def _inputs_read(body: Body) -> list[int]:
    read = {*body.outputs, *(tensor for op in body.operations() for tensor in op.inputs)}
    return [index for index, tensor in enumerate(body.inputs) if tensor in read]
