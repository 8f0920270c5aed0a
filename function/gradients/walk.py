"""Backpropagation over a list of ops, for both graphs and tapes."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from ...graph import ops
from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor, Operation
from ...graph.order import EXITS, NEXT_ITERATIONS
from ...graph.tensor import Tensor
from ...schemas import dtypes
from ...schemas.errors import Error, InvalidArgumentError, NotFoundError
from .overrides import overridden
from .registry import NO_GRADIENT, Call, Rule, find_rule
from .tools import is_array_handle, is_differentiable, static_shape, zeros_for

Seeds = Iterable[tuple[Tensor, Tensor | None]]
"""The outputs to differentiate, each with its cotangent or None."""
_walk_name = ContextVar("walk_name", default="")


def walk_name() -> str:
    """A name for the outermost running walk. A TensorArray has one gradient array for each."""
    return _walk_name.get()


def call_of(op: Operation) -> Call:
    call = Call(op.type, op.inputs, op.outputs, op.binding.attrs, op=op)
    return overridden(call, op.graph.library)


def backpropagate(
    calls: Sequence[Call],
    seeds: Seeds,
    sources: Sequence[Tensor],
    stops: Container[Tensor] = (),
    name: str = "",
) -> list[Tensor | None]:
    """The gradient of each source, or None if no seed depends on it. `calls` are in order.

    `name` must differ from that of every other walk over these calls. By default it is random.
    """
    token = _walk_name.set(walk_name() or name or os.urandom(8).hex())
    try:
        return _walk(calls, seeds, sources, stops)
    finally:
        _walk_name.reset(token)


def _walk(
    calls: Sequence[Call], seeds: Seeds, sources: Sequence[Tensor], stops: Container[Tensor]
) -> list[Tensor | None]:
    terms: dict[Tensor, list[Tensor]] = {}
    for y, grad in seeds:
        if grad is not None:
            terms.setdefault(y, []).append(grad)
    kept = set(sources)

    def total(tensor: Tensor) -> Tensor | None:
        # Letting go of each gradient once it is used frees its memory in eager execution.
        parts = terms.pop(tensor, None)
        if not parts:
            return None
        result = parts[0] if len(parts) == 1 else ops.add_n(parts)
        if tensor in kept:
            terms[tensor] = [result]
        return result

    for call in reversed(affected_calls(calls, sources, stops)):
        grads = [None if y in stops else total(y) for y in call.outputs]
        if any(grad is not None for grad in grads):
            for x, grad in zip(call.inputs, _input_gradients(call, grads), strict=True):
                if grad is not None:
                    terms.setdefault(x, []).append(grad)
    return [total(x) if is_differentiable(x.dtype) else None for x in sources]


def affected_calls(
    calls: Sequence[Call], sources: Iterable[Tensor], stops: Container[Tensor] = ()
) -> list[Call]:
    """The calls that depend on the sources, with `wanted` set for the inputs that do."""
    varying = {x for x in sources if is_differentiable(x.dtype)}
    while True:
        affected, count = [], len(varying)
        for call in calls:
            wanted = [x in varying for x in call.inputs]
            if True in wanted and call.type not in NO_GRADIENT:
                affected.append(call._replace(wanted=wanted))
                varying.update([y for y in call.outputs if may_vary(y) and y not in stops])
        # Only a loop's back edge can reach a call that was already passed over.
        if len(varying) == count or all(call.type not in NEXT_ITERATIONS for call in affected):
            return affected


def may_vary(tensor: Tensor) -> bool:
    """Whether it can have a gradient. That of a TensorArray goes by its flow, not its handle."""
    if not tensor.dtype.is_handle:
        return is_differentiable(tensor.dtype) or tensor.dtype is dtypes.invalid
    fact = tensor.fact
    while fact.dtype is dtypes.variant and fact.contents:
        fact = fact.contents[0]
    return not is_array_handle(fact)


def _input_gradients(call: Call, grads: list[Tensor | None]) -> list[Tensor | None]:
    if call.op and call.op.defect:
        raise call.op.failure(call.op.defect)
    is_function = call.op and call.op.binding.spec.is_function
    rule = call.rule or find_rule("PartitionedCall" if is_function else call.type)
    if rule is None:
        raise _no_gradient(call, "")
    try:
        results = _apply_rule(rule, call, grads)
    except Error as error:
        raise error.within(f"the gradient of {_subject(call)}") from error.__cause__
    if True in call.wanted[len(results) :]:
        raise _no_gradient(call, f" for input {call.wanted.index(True, len(results))}")
    return results + [None] * (len(call.inputs) - len(results))


def _apply_rule(rule: Rule, call: Call, grads: list[Tensor | None]) -> list[Tensor | None]:
    if rule.fills and len(grads) > 1:
        grads = [
            zeros_for(y) if grad is None and is_differentiable(y.dtype) else grad
            for y, grad in zip(call.outputs, grads, strict=True)
        ]
    given = rule.function(call, *grads)
    if not rule.is_trusted:
        given = checked_gradients(given, call.inputs)
    results = []
    for x, wanted, grad in zip(call.inputs, call.wanted, given, strict=False):
        result = (grad() if callable(grad) else grad) if wanted else None
        if isinstance(result, GraphTensor):
            # A gradient has its input's shape, even where inference cannot follow the rule.
            result.fact.shape = result.fact.shape.merge_with(static_shape(x), "shapes for x and dx")
        results.append(result)
    return results


def checked_gradients(given: Any, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """Validate the number, dtypes and shapes of the gradients that a user's function returned."""
    grads = list(given) if isinstance(given, list | tuple) else [given]
    if len(grads) != len(inputs):
        raise InvalidArgumentError(f"needs {len(inputs)} gradients, but got {len(grads)}")
    return [checked_gradient(grad, x) for grad, x in zip(grads, inputs, strict=True)]


def checked_gradient(given: Any, x: Tensor) -> Tensor | None:
    if given is None or not is_differentiable(x.dtype):
        return None
    is_variable = x.dtype is dtypes.resource
    grad = as_tensor(given, None if is_variable else x.dtype.base)
    is_typed = is_variable or grad.dtype.base is x.dtype.base
    if not (is_typed and static_shape(grad).is_compatible_with(static_shape(x))):
        raise InvalidArgumentError(f"{grad.describe()} cannot be the gradient of {x.describe()}")
    return ops.identity(grad)  # In a graph, a plain value must become a node to be fetched.


def _subject(call: Call) -> str:
    return f"{call.op.type} {call.op.name!r}" if call.op else call.type


def _no_gradient(call: Call, which: str) -> Error:
    where = (
        f", created at {':'.join(map(str, call.op.location))},"
        if call.op and call.op.location
        else ""
    )
    hint = "Wrap it in opweave.custom_gradient, or its input in ops.stop_gradient."
    if call.type in EXITS:
        hint = "Use opweave.gradients, or put the loop in a function."
    return NotFoundError(f"{_subject(call)}{where} has no gradient{which}", hint=hint)
