"""Replace the gradient of part of a computation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ...graph import ops
from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.seam import apply, current_handler, handled_by
from ...graph.tensor import Tensor
from ...schemas import dtypes
from ...schemas.errors import InvalidArgumentError
from .. import nest
from ..tracing import FunctionGraph
from .passes import Scratch
from .recorder import Recorder, recorders
from .registry import Call, Rule
from .replay import replay
from .tools import zeros_for
from .walk import checked_gradients

_Backward = Callable[..., Sequence[Tensor | None]]


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns its result, and a function that gives its gradients.

    That second function takes the gradient of each tensor in the result, and returns one for
    each tensor among the positional arguments. If the first reads trainable Variables, the second
    must also take `variables`, and return a pair: those gradients, and one for each variable.
    Keyword arguments are passed as they are, and get no gradient.
    """
    label = getattr(function, "__name__", "custom")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten(args)
        xs = [ops.identity(leaf) for leaf in leaves]
        observer = Recorder(watches_variables=True)
        with handled_by(observer):
            pair = function(*nest.pack(structure, xs), **kwargs)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
            raise InvalidArgumentError(f"{label} should return its result and a gradient function")
        results, structure = nest.flatten(pair[0])
        ys, variables = [as_tensor(result) for result in results], observer.variables()
        xs += [variable.handle for variable in variables]
        backward = _flat_backward(label, pair[1], xs, variables)
        if isinstance(current_handler().destination, Graph):
            return nest.pack(structure, _linked(label, backward, xs, ys))
        return nest.pack(structure, _recorded(label, backward, xs, ys))

    return wrapper


def _flat_backward(
    label: str, function: Callable[..., Any], xs: Sequence[Tensor], variables: list[Any]
) -> _Backward:
    keywords = {"variables": variables} if variables else {}
    try:
        inspect.signature(function).bind_partial(**keywords)
    except TypeError:
        raise InvalidArgumentError(
            f"{label} reads the variables {[x.name for x in variables]}, so its gradient function "
            "must take `variables` and give their gradients too"
        ) from None

    def backward(*grads: Tensor | None) -> Sequence[Tensor | None]:
        return checked_gradients(nest.flatten(function(*grads, **keywords))[0], xs)

    return backward


def _recorded(
    label: str, backward: _Backward, xs: list[Tensor], ys: list[Tensor]
) -> Sequence[Tensor]:
    """Copies of the results, which tapes know only as coming from the inputs by this rule."""
    copies = current_handler().destination.apply("IdentityN", [ys], None, None).outputs
    rule = Rule(lambda call, *grads: backward(*grads))
    for recorder in recorders():
        recorder.record(Call(label, xs, copies, {}, rule=rule))
    return copies


def _linked(
    label: str, backward: _Backward, xs: list[Tensor], ys: list[Tensor]
) -> Sequence[Tensor]:
    """Pass the results through a function that the library links to the traced gradient.

    The rule is then part of the graph, and is saved and loaded with it.
    """
    tracing = FunctionGraph(f"{label}_grad")
    with tracing.as_default():
        grads = backward(*[tracing.add_parameter(y.fact.without_value(), "grad") for y in ys])
    traced = tracing.finish([grad for grad in grads if grad is not None])
    inputs = [*map(ops.stop_gradient, ys), *xs, *traced.all_captures]

    gradient = Scratch()
    arguments = [gradient.argument(x.fact) for x in (*inputs, *ys)]
    with handled_by(gradient):
        captured, seeds = arguments[len(ys) + len(xs) : len(inputs)], arguments[len(inputs) :]
        values, targets = replay(
            traced.open_definition.body, [*seeds, *captured], trusts_facts=True
        )
        results = [_nothing(x) for x in arguments[: len(inputs)]]
    for position, grad in enumerate(grads, len(ys)):
        results[position] = results[position] if grad is None else values.pop(0)
    link = gradient.function(f"{label}_grad", arguments, results, targets)

    identity = Scratch()
    arguments = [identity.argument(x.fact) for x in inputs]
    # Its name must differ whenever its gradient does.
    function = identity.function(f"with_{link.name}", arguments, arguments[: len(ys)]).definition
    identity.library.add(function, link.definition)
    return apply(function, inputs, None, "custom_gradient").outputs


def _nothing(x: Tensor) -> Tensor:
    """ZerosLike is how a gradient function says that it has no gradient for an input."""
    return ops.zeros_like(zeros_for(x) if x.dtype is dtypes.resource else x)
