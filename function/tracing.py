"""The graph of a function that is being traced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from ..graph.body import Body
from ..graph.builder import add_constant, add_placeholder
from ..graph.graph import Graph
from ..graph.library import FunctionLibrary
from ..graph.operands import as_tensor
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import OpType, current_handler, handled_by
from ..graph.tensor import EagerTensor, Immediate, Tensor
from ..opdefs.effects import effects_of
from ..opdefs.facts import Fact
from ..schemas.attrs import Attrs
from ..schemas.errors import InvalidArgumentError
from ..schemas.tensors import Literal
from .nesting import one_level_deeper
from .writing import GraphFunction


class PassedTensor(EagerTensor):
    """A value that traces take as an input on each call, because a saved model replaces it."""

    __slots__ = ()


class FunctionGraph(Graph):
    """Tensors from outside become further inputs, and ops with effects run in program order."""

    is_tracing = True

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label
        self.library.is_shallow = True
        outer = current_handler().destination
        self.outer = outer if isinstance(outer, Graph) else None
        self.parameters: list[GraphTensor] = []
        self.captures: dict[Tensor, GraphTensor] = {}
        """What stands here for each outer tensor. For a plain eager value, that is a Const."""
        self._outer_libraries: list[FunctionLibrary] = []
        """Where it finds the functions that its nodes give by name alone, innermost first."""
        if library := getattr(outer, "library", None):
            self._outer_libraries.append(library)
        if isinstance(outer, FunctionGraph):
            self._outer_libraries += outer._outer_libraries
        self._last_effect: tuple[Operation, ...] = ()
        self._is_finished = False

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        with one_level_deeper("traced functions"), handled_by(self):
            yield self

    def add_parameter(self, fact: Fact, name: str) -> GraphTensor:
        self.parameters.append(add_placeholder(self, fact, name))
        return self.parameters[-1]

    def apply(
        self, op_type: OpType, inputs: Sequence[Any], attrs: Attrs | None, name: str | None
    ) -> Operation:
        if self._is_finished:
            raise _outlived("a tensor", self)
        if self._outer_libraries and isinstance(op_type, str):
            self._borrow(op_type)
        op = super().apply(op_type, inputs, attrs, name)
        for function in op.binding.functions:
            self._borrow(function.name)
        if effects_of(op.binding.spec):
            controls = tuple(dict.fromkeys(op.control_inputs + self._last_effect))
            self.nodes.rewire(op, op.inputs, controls)
            self._last_effect = (op,)
        return op

    def adopt(self, tensor: Tensor, name: str) -> GraphTensor:
        if type(tensor) is Immediate or (isinstance(tensor, GraphTensor) and tensor.graph is self):
            return super().adopt(tensor, name)
        known = self.captures.get(tensor)
        if known is None or self.nodes.by_name.get(known.op.name) is not known.op:
            known = self.captures[tensor] = self._capture(tensor, name)
        return known

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        last_effect = self._last_effect
        try:
            with super().transaction():
                yield
        except BaseException:
            self._last_effect = last_effect
            raise

    def finish(
        self, outputs: Sequence[Any], output_names: Sequence[str] | None = None, attrs: Any = None
    ) -> Traced:
        """End the trace. Outputs may be anything that converts to a tensor."""
        with handled_by(self):
            results = tuple(self.adopt(as_tensor(value), "result") for value in outputs)
        self._is_finished = True
        captures = {
            x: y for x, y in self.captures.items() if self.nodes.by_name.get(y.op.name) is y.op
        }
        body = Body(self, tuple(self.parameters), results, self._last_effect)
        traced = Traced(self.label, body, output_names, captures, attrs)
        # Whoever holds the function should not keep the outer graph or the variables alive.
        self.outer, self.captures, self._outer_libraries = None, {}, []
        return traced

    def _capture(self, tensor: Tensor, name: str) -> GraphTensor:
        if isinstance(tensor, EagerTensor):
            is_passed = tensor.dtype.is_handle or isinstance(tensor, PassedTensor)
            if tensor.is_in_host_memory and not is_passed:
                return add_constant(self, Literal.adopt(tensor.array.view(), tensor.dtype), name)
            return add_placeholder(self, tensor.fact, name)
        assert isinstance(tensor, GraphTensor)
        home, outer = tensor.graph, self.outer
        while outer is not home and isinstance(outer, FunctionGraph):
            outer = outer.outer
        if outer is not home and isinstance(home, FunctionGraph):
            raise _outlived(repr(tensor.name), home)
        captured = add_placeholder(self, tensor.fact.as_argument(), tensor.op.name)
        if not tensor.dtype.is_ref and isinstance(home, FunctionGraph):
            # Nothing can feed it, so its value holds here.
            captured.fact.origin = tensor.fact.origin
        return captured

    def _borrow(self, name: str) -> None:
        for library in self._outer_libraries:
            if name in library and name not in self.library:
                self.library.add(library.get(name), library.find(library.gradients.get(name, "")))


class Traced:
    """A finished trace, and the outer tensors that a call must pass after its arguments."""

    def __init__(
        self,
        label: str,
        body: Body,
        output_names: Sequence[str] | None,
        captures: dict[Tensor, GraphTensor],
        attrs: Any = None,
    ) -> None:
        self.label, self.body, self.output_names = label, body, output_names
        self._attrs = attrs
        self.captures = {x: y for x, y in captures.items() if y.op.type == "Placeholder"}
        self.definition = self.taking(list(self.captures.values()))
        """Eager values are constants in it."""
        floats = {x: y for x, y in captures.items() if x.dtype.is_floating or x.dtype.is_complex}
        self.all_captures = self.captures | floats
        """With the eager values that a gradient could be asked for."""
        is_same = len(self.all_captures) == len(self.captures)
        self.open_definition = (
            self.definition if is_same else self.taking(list(self.all_captures.values()))
        )
        """It takes all of those as inputs, so that a tape or an outer trace sees them used."""

    def taking(self, captured: Sequence[GraphTensor]) -> GraphFunction:
        body = self.body._replace(inputs=(*self.body.inputs, *captured))
        return GraphFunction(self.label, body, self.output_names, self._attrs)

    def stand_ins(self, outer: Iterable[Tensor]) -> list[GraphTensor]:
        """Add a placeholder input for each outer tensor, whether or not this function uses it."""
        graph, used = self.body.graph, self.all_captures
        return [used[x] if x in used else add_placeholder(graph, x.fact, "unused") for x in outer]


def trace_flat(
    function: Callable[..., Sequence[Any]], label: str, facts: Sequence[Fact]
) -> GraphFunction:
    """Trace a function from tensors to a list of tensors, which captures nothing."""
    graph = FunctionGraph(label)
    with graph.as_default():
        outputs = function(*[graph.add_parameter(fact, "input") for fact in facts])
    return graph.finish(outputs).definition


def _outlived(subject: str, graph: FunctionGraph) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{subject} from the trace of {graph.label!r} is used outside that trace",
        hint="Return it from the function, in place of keeping it in a list or an attribute.",
    )
