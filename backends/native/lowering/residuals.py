"""Results that only one arm of a branch computes, for the same arm of the branch's gradient.

The other arms give a dummy: an empty tensor, list or optional, or zeros in place of sizes. Such a
result keeps the real one's shape or sizes, and a run that uses the dummy declines.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....function.bodies import body_of
from ....graph.body import Body
from ....graph.branching import BRANCHES, branches_of
from ....graph.operation import GraphTensor, Operation, known_value
from ....schemas import dtypes
from ..kernels.call_out import Foreign
from ..memory import UnsupportedError, View
from .counts import require_at_most
from .handles import Handle, Residual
from .scope import Lowered, Scope, rule


def _used_by(op: Operation) -> Sequence[GraphTensor]:
    """The inputs that an operation does more with than pass them on."""
    return op.inputs[:1] if op.type in (*BRANCHES, "TensorListPushBack") else op.inputs


def find_dummies(scope: Scope, op: Operation, bodies: Sequence[Body]) -> set[tuple[Body, int]]:
    """Find the results for which some arms, but not all, seem to have only a dummy."""
    found: set[tuple[Body, int]] = set()
    is_arm = scope.depth > 0 and not scope.variables
    for result in op.outputs:
        # A loop's variable or a region's result is needed whichever arm ran.
        is_needed = result in scope.outputs and not is_arm
        if not (is_needed or any(result in _used_by(reader) for reader in result.consumers)):
            arms = [body for body in bodies if _is_dummy(body.outputs[result.index], result)]
            found.update((body, result.index) for body in arms if len(arms) < len(bodies))
    return found


def with_real_zeros(
    arms: Sequence[Scope], position: int, values: Sequence[Lowered | None]
) -> Sequence[Lowered | None]:
    """Take zeros at their word if the other arms' integers are not sizes anyway."""
    tensors = [arm.outputs[position] for arm in arms]
    is_computed = any(isinstance(x, View) and x.buffer.contents is None for x in values)
    if is_computed and all(x.dtype.is_integer and x.fact.shape.size != 0 for x in tensors):
        return [arm.value(tensor) for arm, tensor in zip(arms, tensors, strict=True)]
    return values


def _is_dummy(tensor: GraphTensor, result: GraphTensor) -> bool:
    if tensor.dtype is dtypes.variant:
        return tensor.op.type in ("EmptyTensorList", "OptionalNone")
    if tensor.dtype.is_integer and (tensor.fact.shape.rank == 1 or _is_length(result)):
        return (value := known_value(tensor)) is not None and not value.any()
    return tensor.fact.shape.size == 0


def _is_length(tensor: GraphTensor) -> bool:
    op = tensor.op
    functions = branches_of(op.binding) if op.type in BRANCHES else ()
    results = (body_of(function, op.graph.library).outputs[tensor.index] for function in functions)
    return op.type == "TensorListLength" or any(map(_is_length, results))


@rule("OptionalNone")
def _no_value(scope: Scope, op: Operation) -> list[Lowered]:
    if op.outputs[0].consumers or not scope.depth:
        raise UnsupportedError("it is not a branch's residual")
    return []


@rule("OptionalFromValue")
def _wrap(scope: Scope, op: Operation) -> Residual:
    """TensorFlow's gradients of branches keep each residual in an optional."""
    value = scope.value(op.inputs[0])
    is_array = op.inputs[0].dtype is dtypes.resource
    if len(op.inputs) > 1 or is_array or not isinstance(value, View | Handle):
        raise UnsupportedError("it holds more than one tensor or list")
    if not all(x.type in (*BRANCHES, "TensorListPushBack") for x in op.outputs[0].consumers):
        raise UnsupportedError("it is not a branch's residual")
    return Residual(value, 1)


@rule("OptionalGetValue")
def _unwrap(scope: Scope, op: Operation) -> Lowered:
    if len(op.outputs) > 1 or isinstance(value := scope.value(op.inputs[0]), Residual | Foreign):
        raise UnsupportedError("it is not a branch's residual")
    return value


def use_residuals(scope: Scope, op: Operation) -> None:
    """Give an operation plain values, once it has been checked that they are the real ones."""
    for tensor in _used_by(op):
        if isinstance(residual := scope.values.get(tensor), Residual):
            require_at_most(scope, 1, residual.is_real)
            scope.values[tensor] = residual.value
