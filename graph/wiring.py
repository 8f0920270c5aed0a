"""Build operations from records. Strict import and tolerant loading share this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.spec import OpSpec
from ..schemas import dtypes, protos
from ..schemas.attrs import Attrs
from ..schemas.errors import Error, InvalidArgumentError, did_you_mean
from ..schemas.shapes import UNKNOWN
from .operation import GraphTensor, Operation
from .records import Reference

if TYPE_CHECKING:
    from .graph import Graph

MISSING_NODE = "MissingNode"


def input_facts(binding: Binding, inputs: Sequence[GraphTensor | None]) -> list[Fact]:
    """Check the inputs' types. None is a back edge, of which nothing is known yet."""
    wanted = binding.input_dtypes
    if len(inputs) != len(wanted):
        binding.check_inputs([dtypes.invalid] * len(inputs))
    facts: list[Fact] = []
    is_exact = True
    for tensor in inputs:
        dtype = wanted[len(facts)]
        facts.append(Fact(dtype, UNKNOWN) if tensor is None else tensor.fact)
        is_exact &= facts[-1].dtype is dtype
    if not is_exact:
        binding.check_inputs([fact.dtype for fact in facts])
    return facts


def find_output(ops: Mapping[str, Operation], reference: Reference) -> GraphTensor:
    name, index = reference
    outputs = find_node(ops, name).outputs
    if index >= len(outputs):
        raise InvalidArgumentError(f"{name!r} has {len(outputs)} outputs, so no output {index}")
    return outputs[index]


def find_node(ops: Mapping[str, Operation], name: str) -> Operation:
    if name not in ops:
        raise missing_node(name, ops)
    return ops[name]


def missing_node(name: str, names: Mapping[str, object]) -> Error:
    return InvalidArgumentError(
        f"refers to the node {name!r}, which is not there", hint=lambda: did_you_mean(name, names)
    )


def opaque_binding(op_type: str, attrs: Attrs) -> Binding:
    """For a node that fits no signature: nothing is known of it, so it may have any effect."""
    return bind_node(OpSpec(protos.OpDef(name=op_type, is_stateful=True)), attrs)


def stand_in(graph: Graph, name: str) -> Operation:
    """For a node that a file refers to and does not hold. It is in no graph's list."""
    op = Operation(graph, name, opaque_binding(MISSING_NODE, {}), (), ())
    op.defect = InvalidArgumentError("is read by another node, but is not in the graph")
    return op
