"""Apply a function body's ops through the seam, to record, extend or transform them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...graph.body import Body
from ...graph.branching import LOOPS, LOWERED, call_type
from ...graph.graph import Graph
from ...graph.library import FunctionLibrary
from ...graph.liveness import FRAME
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, SWITCHES, needed_by
from ...graph.overrides import GRADIENT_OP_TYPE, override_attrs
from ...graph.seam import apply, current_handler
from ...graph.tensor import Tensor
from ...opdefs.binding import group
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ...schemas.errors import InvalidArgumentError, UnimplementedError
from ..bodies import body_of
from ..functionalize.portable import functionalize
from ..inlining import with_definitions
from .tools import zeros_for

_DATAFLOW = ENTERS | SWITCHES
STACK_POPS = frozenset({"StackPop", "StackPopV2"})
THROUGH_STACK = "has no gradient through the stacks that tf.gradients adds to a loop"


def replay(
    body: Body, inputs: Sequence[Tensor], *, trusts_facts: bool = False
) -> tuple[list[Any], list[Any]]:
    """Apply a body's ops through the seam. Returns its results, and its targets' copies.

    Enter/Exit loops and Switch/Merge conditionals are applied as While and If.
    `trusts_facts` keeps what the body knows of shapes, which from a file is only a claim.
    """
    operations = body.operations()
    if not _DATAFLOW.isdisjoint([op.type for op in operations]):
        pairs = zip(inputs, body.inputs, strict=True)
        facts = [(y if x is None else x).fact.as_argument() for x, y in pairs]
        results, targets = _replay(functionalize(body, facts), inputs, trusts_facts)
        if any(op.type in STACK_POPS for op in operations):
            results = [_guarded(y, x, inputs) for y, x in zip(results, body.outputs, strict=True)]
        return results, targets
    return _replay(body, inputs, trusts_facts, operations)


def _guarded(result: Tensor, original: GraphTensor, inputs: Sequence[Tensor | None]) -> Tensor:
    """Refuse the gradient of a result that comes off a stack, since no edge leads to the pushes."""
    if STACK_POPS.isdisjoint(op.type for op in needed_by([original.op])):
        return result
    sources = [x for x in inputs if x is not None]
    return apply("IdentityN", [[result, *sources]], {GRADIENT_OP_TYPE: "StackPopV2"}).outputs[0]


def _replay(
    body: Body, inputs: Sequence[Tensor], trusts_facts: bool, operations: Sequence[Operation] = ()
) -> tuple[list[Any], list[Any]]:
    graph = current_handler().destination
    copies: dict[Any, Any] = dict(zip(body.inputs, inputs, strict=True))
    for op in operations or body.operations():
        if op.defect or op.type == FRAME:
            raise op.failure(op.defect or UnimplementedError("is a loop that no While can replace"))
        arguments = [copies[x] for x in op.inputs]
        if not isinstance(graph, Graph):
            copy: Any = apply_copy(op, arguments)
        else:
            controls = [copies[x if x in copies else x.outputs[0]] for x in op.control_inputs]
            # A device from a file is a hint, which a new node would turn into a demand.
            device = op.device if op.source is None else ""
            with graph.control_dependencies(controls), graph.scopes.using(device=device):
                copy = apply_copy(op, arguments)
            copy.location = op.location
            for old, new in zip(op.outputs, copy.outputs, strict=False) if trusts_facts else ():
                learn(new, old.fact)
        copies[op] = copy
        copies.update(zip(op.outputs, copy.outputs, strict=True))
    return [copies[y] for y in body.outputs], [copies[op] for op in body.targets]


def apply_copy(op: Operation, inputs: list[Any]) -> Any:
    """Apply the same op as a node's to other inputs."""
    binding = op.binding
    if binding.functions or binding.spec.is_function:
        binding = with_definitions(binding, op.graph.library)
        _copy_links(binding.functions, op.graph.library)
    if op.type == "ReadVariableOp" and inputs[0].dtype is not dtypes.resource:
        # A saved gradient function reads its variables, even after they are frozen.
        return apply("Identity", inputs, None, op.name)
    override = override_attrs(op.binding.attrs)
    attrs = {name: binding.attrs[name] for name in binding.spec.attrs} | override
    if op.type in LOOPS and LOWERED in binding.attrs:
        attrs[LOWERED] = binding.attrs[LOWERED]
    arguments = binding.spec.name, group(inputs, binding.input_layout), attrs, op.name
    if override:
        handler: Any = current_handler()
        if isinstance(handler.destination, Graph):
            handler.destination.library.include_gradient_of(op)
        elif handler is not handler.destination:
            return handler.apply_overridden(op.graph.library, *arguments)
    return apply(*arguments)


def _copy_links(functions: Sequence[FunctionRef], library: FunctionLibrary) -> None:
    """Give the graph being built the gradient links that a library has for these functions."""
    graph: Any = current_handler().destination
    for function in functions if isinstance(graph, Graph) else ():
        if gradient := library.find(library.gradients.get(function.name, "")):
            graph.library.add(function.definition, gradient)


def linked_gradient(function: FunctionRef, library: FunctionLibrary | None) -> FunctionRef | None:
    """The function that a library names as this one's gradient, under the same attrs."""
    for holder in (library, function.definition and function.definition.library):
        if holder is not None and function.name in holder.gradients:
            name = holder.gradients[function.name]
            return FunctionRef(name, function.attrs, holder.get(name))
    return None


def apply_link(
    link: FunctionRef,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Call a gradient function. Results that it makes with ZerosLike come back as None."""
    body = body_of(link, FunctionLibrary())
    if (len(body.inputs), len(body.outputs)) != (len(inputs) + len(grads), len(inputs)):
        raise InvalidArgumentError(
            f"the linked function {link.name!r} should take {len(inputs)} inputs and "
            f"{len(grads)} gradients, and return {len(inputs)} gradients, but takes "
            f"{len(body.inputs)} tensors and returns {len(body.outputs)}"
        )
    grads = [zeros_for(y) if g is None else g for y, g in zip(outputs, grads, strict=True)]
    attrs = {"f": link, "Tout": [y.dtype.base for y in body.outputs]}
    op_type = call_type(link.definition.spec.is_stateful)
    results = apply(op_type, [[*inputs, *grads]], attrs).outputs
    return [
        None if origin_of(y).op.type == "ZerosLike" else x
        for x, y in zip(results, body.outputs, strict=True)
    ]


def origin_of(tensor: GraphTensor) -> GraphTensor:
    """The tensor with any Identity nodes in front of it skipped."""
    while tensor.op.type == "Identity" and not tensor.op.defect:
        tensor = tensor.op.inputs[0]
    return tensor


def learn(tensor: Tensor, theirs: Fact) -> None:
    """Refine a tensor's static shape and contents with another Fact."""
    ours = tensor.fact
    if ours.shape.is_compatible_with(theirs.shape):
        ours.shape = ours.shape.merge_with(theirs.shape)
    ours.contents = _completed(ours.contents, theirs.contents)


def _completed(ours: tuple[Fact, ...], theirs: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """Contents, with what only the other side knows. For a list of lists, that may lie deeper."""
    if len(ours) == len(theirs) == 1 and ours[0].dtype is theirs[0].dtype is dtypes.variant:
        inner = _completed(ours[0].contents, theirs[0].contents)
        return (Fact(dtypes.variant, ours[0].shape, inner),)
    return ours or theirs
