"""A signature as a function, which a tape can differentiate and a trace can call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..function.exporting import replace_functions
from ..function.gradients.passes import Scratch
from ..function.gradients.replay import replay
from ..function.library_function import check_may_wrap
from ..function.specs import TensorSpec
from ..graph import ops
from ..graph.body import Body
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.operation import GraphTensor, Operation
from ..graph.order import VARIABLES
from ..graph.seam import apply, handled_by
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.facts import Fact
from ..schemas import dtypes
from ..schemas.attrs import FunctionRef
from ..schemas.errors import Error, ShapeError
from ..schemas.shapes import SCALAR
from .detaching import detached
from .signatures import Names, Sparse, map_names
from .state import TABLE_OPS

if TYPE_CHECKING:
    from .signatures import Signature


class SignatureFunction(NamedTuple):
    """It takes the signature's inputs, and then the handles of the model's own state."""

    body: Body
    definition: Definition
    handles: Sequence[Tensor]

    @staticmethod
    def of(signature: Signature) -> SignatureFunction:
        body, shared, scratch = signature.body(), signature.model.shared_state(), Scratch()
        state = state_of(body)
        arguments = [scratch.argument(x.fact, "input") for x in body.inputs]
        handles = [scratch.argument(_handle_fact(op), "resource") for op in state]
        with handled_by(scratch):
            # A ref variable can only be read here, and an op that assigns to it is refused.
            values = [
                ops.raw.ReadVariableOp(x, dtype=op.attrs["dtype"]) if _is_ref(op) else x
                for op, x in zip(state, handles, strict=True)
            ]
            opened = body._replace(inputs=(*body.inputs, *(op.outputs[0] for op in state)))
            results, targets = replay(opened, [*arguments, *values])
        _detach_callees(scratch, body.graph)
        inputs = [*arguments, *handles]
        definition = scratch.function(signature.name, inputs, results, targets).definition
        scratch.library.complete()
        check_may_wrap(definition, body.graph)
        return SignatureFunction(body, definition, [shared.handle(op.outputs[0]) for op in state])

    def __call__(self, signature: Signature, feeds: Mapping[str, Any]) -> dict[str, Any]:
        arguments = [_argument(x, feeds[x.name]) for x in self.body.inputs]
        results = apply(self.definition, [*arguments, *self.handles]).outputs
        by_name = {y.name: result for y, result in zip(self.body.outputs, results, strict=True)}
        return {key: map_names(by_name.get, names) for key, names in signature.outputs.items()}


class TensorSignature:
    """A signature that always gives tensors, as those of `tf.saved_model.load` do."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def __call__(self, /, *only: Any, **values: Any) -> dict[str, Any]:
        results, graph = self.signature(*only, **values), self.signature.model.graph

        def as_tensors(names: Names, value: Any) -> Any:
            if isinstance(names, str):
                is_array = isinstance(value, np.ndarray)
                return EagerTensor(value, graph[names].dtype.base) if is_array else value
            parts = list(map(as_tensors, names, value))
            return Sparse(*parts) if isinstance(names, Sparse) else tuple(parts)

        return {key: as_tensors(x, results[key]) for key, x in self.signature.outputs.items()}

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), self._specs(self.signature.inputs)

    @property
    def structured_outputs(self) -> dict[str, Any]:
        return self._specs(self.signature.outputs)

    def _specs(self, tensors: Mapping[str, Names]) -> dict[str, Any]:
        def spec(key: str, name: str) -> TensorSpec | None:
            x = self.signature.model.graph[name]
            return TensorSpec(x.shape, x.dtype.base, key) if isinstance(x, GraphTensor) else None

        return {key: map_names(partial(spec, key), names) for key, names in tensors.items()}

    def __repr__(self) -> str:
        return repr(self.signature)


def _detach_callees(scratch: Scratch, graph: Graph) -> None:
    names = {x.name for op in scratch for x in op.binding.functions if x.name in graph.library}
    copies = detached(graph, names)

    def replaced(function: FunctionRef) -> FunctionRef:
        copy = copies.get(function.name)
        return FunctionRef(copy.name, function.attrs, copy) if copy else function

    for op in scratch:
        replace_functions(op, replaced)


def state_of(body: Body) -> list[Operation]:
    return [op for op in body.operations() if _holds_state(op)]


def _holds_state(op: Operation) -> bool:
    is_table = op.type in TABLE_OPS and not op.defect and not _is_ref(op)
    return is_table or (op.type in VARIABLES and not op.defect)


def _is_ref(op: Operation) -> bool:
    return op.outputs[0].dtype.is_ref


def _handle_fact(op: Operation) -> Fact:
    fact = op.outputs[0].fact
    return (
        Fact(dtypes.resource, SCALAR, (Fact(fact.dtype.base, fact.shape),)) if _is_ref(op) else fact
    )


def _argument(fed: GraphTensor, value: Any) -> Tensor:
    try:
        is_ready = isinstance(value, Tensor) and value.dtype is fed.dtype.base
        tensor: Tensor = value if is_ready else ops.constant(value, fed.dtype.base)
        if not fed.fact.shape.is_compatible_with(tensor.shape):
            raise ShapeError(f"needs shape {fed.fact.shape}, but got {tensor.shape}")
    except Error as error:
        raise error.within(f"cannot feed {fed.name!r}") from None
    return tensor
