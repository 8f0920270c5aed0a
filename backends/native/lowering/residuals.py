"""Results that only one arm of a branch computes, for the same arm of the branch's gradient.

The other arms give a dummy: an empty tensor or list, or zeros in place of sizes. Such a result
keeps the real one's shape or sizes, and a run that uses the dummy declines.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....function.bodies import body_of
from ....graph.body import Body
from ....graph.branching import BRANCHES, branches_of
from ....graph.operation import GraphTensor, Operation, known_value
from ....schemas import dtypes
from .counts import require_at_most
from .handles import Residual
from .scope import Scope


def _used_by(op: Operation) -> Sequence[GraphTensor]:
    """The inputs that an operation does more with than pass them on."""
    return op.inputs[:1] if op.type in (*BRANCHES, "TensorListPushBack") else op.inputs


def find_dummies(scope: Scope, op: Operation, bodies: Sequence[Body]) -> set[tuple[Body, int]]:
    """Find the results for which some arms, but not all, seem to have only a dummy."""
    found = set()
    is_arm = scope.depth > 0 and not scope.variables
    for result in op.outputs:
        # A loop's variable or a region's result is needed whichever arm ran.
        is_needed = result in scope.outputs and not is_arm
        if not (is_needed or any(result in _used_by(reader) for reader in result.consumers)):
            arms = [body for body in bodies if _is_dummy(body.outputs[result.index], result)]
            found.update((body, result.index) for body in arms if len(arms) < len(bodies))
    return found


def _is_dummy(tensor: GraphTensor, result: GraphTensor) -> bool:
    if tensor.dtype is dtypes.variant:
        return tensor.op.type == "EmptyTensorList"
    if tensor.dtype.is_integer and (tensor.fact.shape.rank == 1 or _is_length(result)):
        return (value := known_value(tensor)) is not None and not value.any()
    return tensor.fact.shape.size == 0


def _is_length(tensor: GraphTensor) -> bool:
    op = tensor.op
    functions = branches_of(op.binding) if op.type in BRANCHES else ()
    results = (body_of(function, op.graph.library).outputs[tensor.index] for function in functions)
    return op.type == "TensorListLength" or any(map(_is_length, results))


def use_residuals(scope: Scope, op: Operation) -> None:
    """Give an operation plain values, once it has been checked that they are the real ones."""
    for tensor in _used_by(op):
        if isinstance(residual := scope.values.get(tensor), Residual):
            require_at_most(scope, 1, residual.is_real)
            scope.values[tensor] = residual.value
