"""Gradients of composite ops, by differentiating their decompositions into simpler ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...graph import ops
from ...graph.seam import handled_by
from ...graph.tensor import Tensor
from .recorder import Recorder
from .registry import Call, F, Gradients, find_rule, gradient

_definitions: dict[str, Callable[..., Any]] = {}


def pull_back(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Tensor],
    wanted: Sequence[bool],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Compute the vector-Jacobian product of `function(*inputs)`."""
    # Copies keep apart two inputs that are the same tensor.
    inputs = [ops.identity(x) for x in inputs]
    sources = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    recorder = Recorder(watches_variables=False)
    for x in sources:
        recorder.watch(x)
    with handled_by(recorder):
        results = function(*inputs)
    found = recorder.gradients(zip(results, grads, strict=False), sources)
    by_source = dict(zip(sources, found, strict=True))
    return [by_source.get(x) for x in inputs]


def defined_as(
    *op_types: str, shortcut: Callable[..., Gradients | None] | None = None
) -> Callable[[F], F]:
    """Register `function(call, *inputs)`, which computes an op's results from simpler ops.

    That gives the op its gradient, and a batching rule too. `shortcut(call, *grads)` may return the
    same gradients by a quicker way, or else None.
    """

    def register(function: F) -> F:
        _definitions.update(dict.fromkeys(op_types, function))

        @gradient(*op_types, fills=False)
        def rule(call: Call, *grads: Tensor | None) -> Gradients:
            if shortcut and (found := shortcut(call, *grads)) is not None:
                return found
            return pull_back(lambda *xs: function(call, *xs), call.inputs, call.wanted, grads)

        return function

    return register


def find_definition(op_type: str) -> Callable[..., Any] | None:
    """The function that `defined_as` registered for an op."""
    return _definitions.get(op_type) if find_rule(op_type) else None
