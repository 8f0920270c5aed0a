"""Replace the gradient of part of a computation."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...graph import ops
from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor
from ...graph.overrides import CAPTURES, GRADIENT_OP_TYPE, override_of
from ...graph.seam import Applied, OpType, apply, current_handler, handled_by
from ...graph.taping import is_recorded, opaque
from ...graph.tensor import Immediate, Tensor
from ...schemas import dtypes
from ...schemas.attrs import Attrs
from ...schemas.errors import InvalidArgumentError
from .. import nest
from ..autograph.conversion import converted
from ..tracing import FunctionGraph
from .passes import Scratch
from .recorder import Recorder, recorders
from .registry import NO_GRADIENT, Call, Rule
from .replay import replay
from .tools import is_differentiable, zeros_for
from .walk import checked_gradients

_Backward = Callable[..., Sequence[Tensor | None]]


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns its result, and a function that gives its gradients.

    That second function takes the gradient of each tensor in the result, and returns one for
    each tensor among the positional arguments. If the first reads trainable Variables, the second
    must also take `variables`, and return a pair: those gradients, and one for each variable.
    Keyword arguments and Python's numbers are passed as they are. A number may have a place among
    the gradients, which is ignored. A gradient that should reach a keyword argument, or a tensor
    that the function closes over, is refused.
    """
    label = getattr(function, "__name__", "custom")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = nest.flatten(args)
        is_tensor = [hasattr(type(leaf), "dtype") for leaf in leaves]
        leaves = [ops.identity(x) if so else x for x, so in zip(leaves, is_tensor, strict=True)]
        xs = list(itertools.compress(leaves, is_tensor))
        observer = _Observer(xs)
        with handled_by(observer), opaque():
            pair = converted(function)(*nest.pack(structure, leaves), **kwargs)
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
                problem = f"{label} should return its result and a gradient function"
                raise InvalidArgumentError(problem)
            results, structure = nest.flatten(pair[0])
            ys = [as_tensor(result) for result in results]
        variables, guards = observer.variables(), _guards(label, observer.closed_over(ys))
        xs += [variable.handle for variable in variables]
        backward = _flat_backward(label, pair[1], xs, variables, guards, is_tensor)
        return nest.pack(structure, with_gradient(label, backward, xs + guards, ys))

    return wrapper


def with_gradient(
    label: str, backward: _Backward, xs: list[Tensor], ys: list[Tensor]
) -> Sequence[Tensor]:
    """Copies of `ys`, whose gradients reach `xs` only by `backward(*grads)`."""
    is_graph = isinstance(current_handler().destination, Graph)
    return (_marked if is_graph else _recorded)(label, backward, xs, ys)


def _flat_backward(
    label: str,
    function: Callable[..., Any],
    xs: Sequence[Tensor],
    variables: list[Any],
    guards: Sequence[Tensor],
    is_tensor: list[bool],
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
        given = nest.flatten(converted(function)(*grads, **keywords))[0]
        if len(given) == len(is_tensor) + len(variables):  # Python's values have entries too.
            given = list(itertools.compress(given, is_tensor + [True] * len(variables)))
        given = checked_gradients(given, xs)
        return [*given, *(zeros_for(x) for x in guards)]

    return backward


def _recorded(
    label: str, backward: _Backward, xs: list[Tensor], ys: list[Tensor]
) -> Sequence[Tensor]:
    """Copy the results, and record on each tape one step from `xs` with this gradient."""
    copies = current_handler().destination.apply("IdentityN", [ys], None, None).outputs
    rule = Rule(lambda call, *grads: backward(*grads))
    for recorder in recorders():
        recorder.record(Call(label, xs, copies, {}, rule=rule))
    return copies


def _marked(
    label: str, backward: _Backward, xs: list[Tensor], ys: list[Tensor]
) -> Sequence[Tensor]:
    """Pass the results through an IdentityN that names the traced gradient, as TensorFlow does.

    The rule is then part of the graph, and is saved and loaded with it.
    """
    tracing = FunctionGraph(f"{label}_grad")
    with tracing.as_default():
        grads = backward(*[tracing.add_parameter(y.fact.without_value(), "grad") for y in ys])
    traced = tracing.finish([grad for grad in grads if grad is not None])
    sources = [_value_of(x) for x, grad in zip(xs, grads, strict=True) if grad is not None]
    # TensorFlow sends zeros back to the results, which an infinite slope would turn into NaN.
    inputs, captures = [*map(ops.stop_gradient, ys), *sources], list(traced.all_captures)

    gradient = Scratch()
    seeds, captured = ([gradient.argument(x.fact) for x in part] for part in (inputs, captures))
    with handled_by(gradient):
        values, targets = replay(
            traced.open_definition.body, [*seeds[: len(ys)], *captured], trusts_facts=True
        )
        results = [*map(ops.zeros_like, seeds[: len(ys)]), *values]
    function = gradient.function(f"{label}_grad", [*seeds, *captured], results, targets).definition
    name = f"CustomGradient-{function.name}"
    function.library.register_gradient(name, function.name)
    graph: Any = current_handler().destination
    graph.library.include(function)
    attrs = {GRADIENT_OP_TYPE: name, **({CAPTURES: len(captures)} if captures else {})}
    return apply("IdentityN", [[*inputs, *captures]], attrs, "custom_gradient").outputs[: len(ys)]


def _value_of(x: Tensor) -> Tensor:
    is_variable = x.dtype is dtypes.resource and x.fact.contents
    return ops.raw.ReadVariableOp(x, dtype=x.fact.contents[0].dtype) if is_variable else x


class _Observer(Recorder):
    """Finds the Variables that a function reads, and the other tensors that it closes over."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__(watches_variables=True)
        self._arguments: set[Tensor] = set(arguments)
        self._depends_on: dict[Tensor, Sequence[Tensor]] = {}

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Applied:
        applied = super().apply(op_type, inputs, attrs, name)
        given = {
            id(x) for item in inputs for x in (item if type(item) in (list, tuple) else [item])
        }
        # In a graph, a Python value has become a Const by now.
        operands = [x for x in applied.inputs if id(x) in given or not _is_literal(x)]
        is_cut = (override_of(attrs or {}) or op_type) in NO_GRADIENT
        self._note(() if is_cut else operands, applied.outputs)
        return applied

    def record(self, call: Call) -> None:
        self._note(() if call.type in NO_GRADIENT else call.inputs, call.outputs)
        super().record(call)

    def _note(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for y in outputs:
            self._depends_on.setdefault(y, inputs)

    def closed_over(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The outer tensors with which the results vary, other than trainable Variables."""
        pending, seen, found = list(results), set(self._arguments), []
        while pending:
            x = pending.pop()
            if x not in seen and is_differentiable(x.dtype):
                seen.add(x)
                pending += self._depends_on.get(x, ())
                is_outer = x not in self._depends_on and type(x) is not Immediate
                if is_outer and not (x in self.handles and self._variable_of(x) is not None):
                    found.append(x)
        return found


def _is_literal(x: Tensor) -> bool:
    if not isinstance(x, GraphTensor) or x.op.type != "Const":
        return False
    return all(x is not y for y in getattr(x.graph, "captures", {}).values())


def _guards(label: str, closed_over: Sequence[Tensor]) -> list[Tensor]:
    """PreventGradient copies of closed-over tensors, which fail if a gradient is needed."""
    if isinstance(current_handler().destination, Graph):
        values = list(map(_value_of, closed_over))
    else:
        values = [_value_of(x) for x in closed_over if is_recorded(x)]
    message = (
        f"{label} has a custom gradient, which gives none for a tensor that it closes over or "
        "takes by keyword. Pass that tensor by position, or through ops.stop_gradient"
    )
    return [ops.raw.PreventGradient(x, message=message) for x in values if not x.dtype.is_handle]
