"""What vmap and jvp share: tracing a function, and replaying it under a transform's handler."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...graph import ops
from ...graph.body import Body
from ...graph.branching import BRANCHES, CALLS, IFS, LOOPS, branches_of
from ...graph.graph import Graph
from ...graph.library import FunctionLibrary
from ...graph.operation import GraphTensor, Operation
from ...graph.seam import Handler, current_handler, handled_by
from ...graph.seeds import continue_op_seeds
from ...graph.tensor import Tensor
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...schemas import dtypes
from ...schemas.attrs import FunctionRef
from ..bodies import body_of, definition_of
from ..control_flow import cond, switch_case
from ..nesting import one_level_deeper
from ..tracing import FunctionGraph
from ..writing import GraphFunction
from .replay import origin_of, replay

FUNCTIONAL = CALLS | BRANCHES | LOOPS


class Callee(NamedTuple):
    """The body of a function that a transform enters."""

    body: Body
    is_traced: bool
    """Otherwise it is from a file, whose shapes are only claims."""

    @staticmethod
    def of(function: FunctionRef) -> Callee:
        library = FunctionLibrary()  # `replay` has resolved every function.
        is_traced = isinstance(definition_of(function, library), GraphFunction)
        return Callee(body_of(function, library), is_traced)

    def run(self, handler: Handler, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Apply each of its ops through the handler, and return its results."""
        awaited = {source for op in self.body.graph for source in op.control_inputs}
        with one_level_deeper("transformed calls"), handled_by(handler):
            # A control input must be a node of the graph that is being built.
            pairs = zip(inputs, self.body.inputs, strict=True)
            inputs = [ops.identity(x) if argument.op in awaited else x for x, argument in pairs]
            return replay(self.body, inputs, trusts_facts=self.is_traced)[0]


class Expanded:
    """What `apply` returns for an op that a transform has replaced by others."""

    def __init__(
        self, binding: Binding, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.binding, self.inputs, self.outputs = binding, inputs, outputs

    @property
    def op(self) -> Operation:
        """A node that stands for it as a control input."""
        graph: Any = current_handler().destination
        sources = [getattr(y, "op", None) for y in self.outputs]
        controls = [op for op in sources if op is not None and op.graph is graph]
        return graph.create_op("NoOp", control_inputs=controls)


class Loop:
    """A While's functions, as functions of only the loop variables that its body changes."""

    def __init__(self, binding: Binding, inputs: Sequence[Tensor]) -> None:
        self.cond, self.body = Callee.of(binding.attrs["cond"]), Callee.of(binding.attrs["body"])
        body, self.inputs = self.body.body, inputs
        pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
        self.carried = [i for i, (x, y) in pairs if origin_of(y) is not x] or [0]

    def select(self, values: Sequence[Any]) -> list[Any]:
        """The carried ones among values for all loop variables."""
        return [values[i] for i in self.carried]

    def complete(self, carried: Sequence[Any], inputs: Sequence[Any] | None = None) -> list[Any]:
        """Values for all loop variables. The invariant ones come from `inputs`, or the op's."""
        changed = dict(zip(self.carried, carried, strict=True))
        return [changed.get(i, x) for i, x in enumerate(self.inputs if inputs is None else inputs)]


def trace_closure(
    function: Callable[..., Sequence[Any]], label: str, facts: Sequence[Fact] = ()
) -> tuple[Callee, list[Tensor]]:
    """Trace a function of tensors. Returns it, and the captures that follow its arguments."""
    graph = FunctionGraph(label)
    if graph.outer is not None:
        continue_op_seeds(graph, graph.outer)
    with graph.as_default():
        outputs = function(*[graph.add_parameter(fact, "input") for fact in facts])
    traced = graph.finish(outputs)
    return Callee(traced.open_definition.body, True), list(traced.all_captures)


@contextlib.contextmanager
def dry_run() -> Iterator[FunctionGraph]:
    """Build into a graph that is thrown away, to learn what the results would be like."""
    with FunctionGraph("dry_run").as_default() as graph:
        yield graph


def outside_plain_graph(
    function: Callable[[], Sequence[Tensor]], label: str, operands: Sequence[Any]
) -> Sequence[Tensor]:
    """Call a function. In a plain Graph, make it a call node, since only those order effects."""
    handler = current_handler()
    graphs = [handler.destination, *(x.graph for x in operands if isinstance(x, GraphTensor))]
    graph = next((x for x in graphs if isinstance(x, Graph)), None)
    if graph is None or isinstance(graph, FunctionGraph):
        return function()
    with handled_by(handler if handler.destination is graph else graph), graph.transaction():
        callee, captures = trace_closure(function, label)
        return (
            current_handler()
            .apply(GraphFunction(label, callee.body), captures, None, label)
            .outputs
        )


def branch_callees(binding: Binding) -> list[Callee]:
    return [Callee.of(function) for function in branches_of(binding)]


def choose(op_type: str, selector: Tensor, branches: Sequence[Callable[[], Any]]) -> Any:
    """Run or build the branch that an If or a Case would take."""
    if op_type in IFS:
        return cond(as_predicate(selector), branches[0], branches[1])
    return switch_case(selector, branches)


def as_predicate(x: Tensor) -> Tensor:
    """If and While take any tensor as a condition."""
    return x if x.dtype is dtypes.bool_ and x.ndim == 0 else ops.raw.ToBool(x)


def joined(a: Fact, b: Fact) -> Fact:
    """What holds of both tensors. Unlike `generalize`, it keeps contents that only one states."""
    contents = a.contents or b.contents
    if a.contents and b.contents:
        contents = tuple(map(joined, a.contents, b.contents))
    return Fact(a.dtype.base, a.shape.generalize(b.shape), contents)
