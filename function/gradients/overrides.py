"""Gradients that a node names by `_gradient_op_type`: another op's, or a library function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...graph.body import Body
from ...graph.library import FunctionLibrary
from ...graph.operation import GraphTensor
from ...graph.overrides import CAPTURES, RESULTS, override_of
from ...graph.tensor import Tensor
from ...schemas.errors import InvalidArgumentError, NotFoundError
from ..bodies import body_of
from .registry import NO_GRADIENT, Call, Rule, find_rule
from .replay import origin_of, replay
from .tools import is_differentiable, zeros_for


def overridden(call: Call, library: FunctionLibrary) -> Call:
    """The call with the gradient that its attrs name, if they name one."""
    name = override_of(call.attrs)
    if name is None or name == call.type:
        return call
    if name in NO_GRADIENT:
        return call._replace(type=name)
    if borrowed := find_rule(name):
        rule = Rule(functools.partial(_by_other_op, borrowed), borrowed.fills, is_trusted=False)
    else:
        rule = Rule(functools.partial(_by_function, library), fills=False, is_trusted=False)
    return call._replace(type=name, rule=rule)


def _by_other_op(rule: Rule, call: Call, *grads: Tensor | None) -> list[Any]:
    try:
        given = rule.function(call, *grads)
        given = given if isinstance(given, list | tuple) else [given]
        results = [
            (grad() if callable(grad) else grad) if wanted else None
            for grad, wanted in zip(given, call.wanted, strict=False)
        ]
    except (AssertionError, LookupError, TypeError, ValueError):
        results = []  # The node lacks the inputs, outputs or attrs of that op.
    if True in call.wanted[len(results) :]:
        raise InvalidArgumentError(f"it names the gradient of {call.type}, which does not fit it")
    return results + [None] * (len(call.inputs) - len(results))


def _by_function(library: FunctionLibrary, call: Call, *grads: Tensor | None) -> list[Any]:
    """Apply a registered gradient function to the output gradients and its captures."""
    body = _registered_body(library, call.type)
    captured = call.attrs.get(CAPTURES, 0)
    if type(captured) is not int or not 0 <= captured < len(call.inputs):
        raise InvalidArgumentError(f"its attr {CAPTURES!r} is no count of its inputs")
    count, captures = len(grads) - captured, call.inputs[len(call.inputs) - captured :]
    if len(body.inputs) != len(grads):
        raise NotFoundError(
            f"its gradient {call.type!r} takes {len(body.inputs)} tensors, but the file provides "
            f"{count} gradients and {captured} captured tensors",
            hint="Only a SavedModel says what a gradient captures, and the forward function must "
            "use those tensors too.",
        )
    positions = _result_positions(call, body, call.inputs[: len(call.inputs) - captured], grads)
    results = {
        position: y
        for position, y in zip(positions, body.outputs, strict=True)
        if call.wanted[position] and not _stands_for_none(y, body.inputs[position : position + 1])
    }
    body = body._replace(outputs=tuple(results.values()))
    used = set(body.outputs)
    for op in body.operations():
        used.update(op.inputs, *(source.outputs for source in op.control_inputs))
    seeds: list[Any] = [
        zeros_for(y) if grad is None and x in used else grad
        for x, y, grad in zip(body.inputs[:count], call.outputs, grads, strict=False)
    ]
    found = dict(zip(results, replay(body, [*seeds, *captures])[0], strict=True))
    return [found.get(position) for position in range(len(call.inputs))]


def _registered_body(library: FunctionLibrary, name: str) -> Body:
    functions = library.registered_gradients(name)
    if not functions:
        raise NotFoundError(
            f"it names the gradient {name!r}, which its file does not hold",
            hint="TensorFlow stores custom gradients only in a SavedModel, and only with "
            "SaveOptions(experimental_custom_gradients=True).",
        )
    if len(functions) > 1:
        names = " and ".join(repr(function.name) for function in functions)
        raise InvalidArgumentError(f"both {names} are registered as the gradient {name!r}")
    return body_of(functions[0].as_function_ref(), library)


def _result_positions(
    call: Call, body: Body, inputs: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> Sequence[int]:
    """The input that each result of a gradient function is for. A FunctionDef omits Nones."""
    count, every = len(body.outputs), range(len(inputs))
    floats = [i for i in every if is_differentiable(inputs[i].dtype)]
    if RESULTS in call.attrs:
        listed = call.attrs[RESULTS]
        is_valid = type(listed) is tuple and all(type(i) is int and i in every for i in listed)
        choices = [listed] if is_valid else []
    else:
        # tf.custom_gradient passes the results first, and gives them no gradient.
        read = [i for i, grad in enumerate(grads) if grad is not None or body.inputs[i].consumers]
        choices = [every, floats, *([i for i in floats if i > last] for last in (0, *read[-1:]))]
    for positions in choices:
        if len(positions) == count:
            return positions
    raise InvalidArgumentError(
        f"its gradient {call.type!r} has {count} results for {len(inputs)} inputs, and the file "
        "does not say which belongs to which"
    )


def _stands_for_none(result: GraphTensor, seed: Sequence[GraphTensor]) -> bool:
    """Whether a result is ZerosLike of the input's own seed, which is how None is saved."""
    op = origin_of(result).op
    return op.type == "ZerosLike" and any(op.inputs[0] is x for x in seed)
