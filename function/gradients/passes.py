"""The forward and backward passes of a function that a node calls.

The backward pass needs values from inside the forward one. To compute them again would repeat
its side effects and draw other random numbers, so the node is changed to return them as well.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any

from ...graph.body import Body
from ...graph.builder import add_constant, add_placeholder
from ...graph.graph import Graph
from ...graph.library import FunctionLibrary
from ...graph.operation import GraphTensor, Operation, known_value
from ...graph.seam import OpType, handled_by
from ...graph.tensor import Tensor
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...schemas.attrs import Attrs, FunctionRef
from ...schemas.errors import UnimplementedError
from ...schemas.shapes import UNKNOWN
from ...schemas.tensors import Literal
from ..bodies import body_of, definition_of
from ..nesting import one_level_deeper
from ..writing import GraphFunction
from .replay import learn, replay
from .tools import is_array_handle
from .walk import backpropagate, call_of

_MAX_COPIED_ELEMENTS = 64
# The forward pass saves these ops' small results as residuals, and not their large inputs.
_MEASURES = frozenset({"Shape", "Size", "Rank", "VariableShape", "TensorListLength"})


class Scratch(Graph):
    """A graph in which to build a function by hand, with no captures or automatic ordering."""

    is_tracing = True

    def __init__(self) -> None:
        super().__init__()
        self.library.is_shallow = True

    def argument(self, fact: Fact, name: str = "arg") -> GraphTensor:
        return add_placeholder(self, fact.as_argument(), name)

    def function(
        self,
        label: str,
        inputs: Iterable[GraphTensor],
        outputs: Iterable[Tensor],
        targets: Iterable[Operation] = (),
    ) -> FunctionRef:
        # TensorFlow cannot return an argument itself from every kind of function.
        results = tuple(self.apply("Identity", [y], None, "result").outputs[0] for y in outputs)
        body = Body(self, tuple(inputs), results, tuple(targets))
        return GraphFunction(label, body).as_function_ref()


class Forward(Scratch):
    """The forward pass: an extensible copy of a function, specialized to its arguments' facts."""

    def __init__(self, function: FunctionRef, caller: Graph, facts: Iterable[Fact]) -> None:
        super().__init__()
        library = caller.library
        self.callers: tuple[FunctionRef, ...] = (function, *getattr(caller, "callers", ()))
        if function in self.callers[1:]:
            raise UnimplementedError(f"cannot follow {function.name!r}, which calls itself")
        definition, body = definition_of(function, library), body_of(function, library)
        self.label: str = getattr(definition, "label", function.name)
        is_traced = isinstance(definition, GraphFunction)
        pairs = list(zip(facts, body.inputs, strict=True))
        self.inputs = [self.argument(fact, x.op.name) for fact, x in pairs]
        for ours, theirs in zip(self.inputs, body.inputs, strict=True) if is_traced else ():
            learn(ours, theirs.fact)
        with handled_by(self):
            self.outputs, self.targets = replay(body, self.inputs, trusts_facts=is_traced)
        # Gradient links may be known only to the graph in which the differentiation began.
        self.links: FunctionLibrary = getattr(caller, "links", library)
        for name in self.library:
            if gradient := self.links.find(self.links.gradients.get(name, "")):
                self.library.add(self.library.get(name), gradient)
        self.calls = [call_of(op) for op in self]

    def extended(self, inputs: Iterable[GraphTensor], outputs: Iterable[Tensor]) -> FunctionRef:
        """Copy a function with extra arguments and results."""
        return self.function(
            self.label, [*self.inputs, *inputs], [*self.outputs, *outputs], self.targets
        )


class Backward(Scratch):
    """The backward pass. Each residual, a forward tensor that it uses, becomes an argument."""

    def __init__(self, forward: Forward, at_hand: Container[GraphTensor]) -> None:
        super().__init__()
        self.forward = forward
        self._at_hand = at_hand  # Forward tensors that cost nothing to keep.
        self.captures: dict[GraphTensor, GraphTensor] = {}
        self._measures: dict[Any, Operation] = {}

    def gradients(
        self, seeds: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """A gradient for each forward input, given a seed for each forward output."""
        forward = self.forward
        sources = [x for x, is_wanted in zip(forward.inputs, wanted, strict=True) if is_wanted]
        with one_level_deeper("differentiated calls"), handled_by(self):
            pairs = zip(forward.outputs, seeds, strict=True)
            found = dict(zip(sources, backpropagate(forward.calls, pairs, sources), strict=True))
        return [found.get(x) for x in forward.inputs]

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Operation:
        x = inputs[0] if op_type in _MEASURES else None
        if not isinstance(x, GraphTensor) or x.graph is not self.forward or x in self._at_hand:
            return super().apply(op_type, inputs, attrs, name)
        key = op_type, x.name, str(attrs)
        if key not in self._measures:
            self._measures[key] = self.forward.apply(op_type, inputs, attrs, name)
        return self._measures[key]

    def adopt(self, tensor: Tensor, name: str) -> GraphTensor:
        if not isinstance(tensor, GraphTensor) or tensor.graph is not self.forward:
            return super().adopt(tensor, name)
        size = tensor.fact.shape.size
        is_small = size is not None and size <= _MAX_COPIED_ELEMENTS and not tensor.dtype.is_handle
        if is_small and (value := known_value(tensor)) is not None:
            return add_constant(self, Literal.adopt(value, tensor.dtype), name)
        if is_array_handle(tensor.fact) and tensor not in self._at_hand:
            return self._adopt_in_optional(tensor, name)
        if tensor not in self.captures or self.captures[tensor].op.name not in self:
            self.captures[tensor] = self.argument(tensor.fact, tensor.op.name)
        return self.captures[tensor]

    def _adopt_in_optional(self, handle: GraphTensor, name: str) -> GraphTensor:
        """TensorFlow cannot pop a handle from a list, but can pop an optional that holds one."""
        (optional,) = self.forward.apply("OptionalFromValue", [[handle]], None, name).outputs
        attrs = {"output_types": [handle.dtype], "output_shapes": [UNKNOWN]}
        (result,) = self.apply("OptionalGetValue", [optional], attrs, name).outputs
        learn(result, handle.fact)
        return result


def extend(
    op: Operation, functions: Attrs, inputs: Sequence[Tensor], facts: Sequence[Fact]
) -> Sequence[GraphTensor]:
    """Replace a node's functions, and append inputs and outputs. Returns the new outputs."""
    graph, count, attrs = op.graph, len(op.outputs), {**op.attrs, **functions}
    facts = [fact.as_argument() for fact in facts]
    types = "T" if "T" in op.binding.spec.attrs else "Tout"
    attrs[types] = (*attrs[types], *(fact.dtype for fact in facts))
    if "output_shapes" in op.binding.spec.attrs:
        attrs["output_shapes"] = tuple(x.shape for x in (*(y.fact for y in op.outputs), *facts))
    attrs.pop("_output_shapes", None)
    attrs.pop("_num_original_outputs", None)  # TensorFlow passes no gradient through later ones.
    op.binding = Binding(op.binding.spec, attrs)
    for function in op.binding.functions:
        graph.library.include(function.definition)
    op.outputs += tuple(GraphTensor(op, count + i, fact) for i, fact in enumerate(facts))
    added = [graph.adopt(x, op.name) for x in inputs]
    graph.nodes.rewire(op, (*op.inputs, *added), op.control_inputs)
    return op.outputs[count:]
