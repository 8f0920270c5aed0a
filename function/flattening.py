"""`inline`: a graph without functions or tensor lists, for readers that know neither."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph.body import Body
from ..graph.branching import LOOPS, is_true
from ..graph.editing.regions import is_unread
from ..graph.editing.roles import FEEDABLE, NameList, listed
from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation
from ..graph.order import sources_of
from ..graph.rewrites.draft import Controls, Copied, Options, Tensors, joined
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.simplify import Walk
from ..graph.seam import call
from ..opdefs.binding import Binding
from ..opdefs.kernels import is_pure
from ..schemas.errors import Error, InvalidArgumentError
from .concrete import ConcreteFunction
from .exporting import as_graph
from .inlining import Inliner, with_definitions
from .known_lists import KnownLists

_MAX_FOLDED_BYTES = 4096  # Folding settles counters and shapes, and should not grow the file.


def inline(
    source: Graph | ConcreteFunction,
    outputs: NameList | None = None,
    *,
    max_iterations: int = 1000,
) -> Graph:
    """A new graph with calls inlined and loops of known length unrolled.

    Placeholders and outputs keep their names. `outputs` names nodes or tensors, and defaults to
    the nodes that nothing reads. A loop whose length is unknown or above `max_iterations` stays,
    as does a branch on a value that is unknown.
    """
    graph = _calling(source) if isinstance(source, ConcreteFunction) else source
    if not isinstance(graph, Graph):
        raise InvalidArgumentError(
            f"inline needs a Graph or a concrete function, not {graph!r:.60}"
        )
    if outputs is None:
        kept = list(filter(is_unread, graph))
    else:
        kept = [getattr(item, "op", item) for item in (graph[name] for name in listed(outputs))]
    kept += [op for op in graph if op.type in FEEDABLE]
    body = Body(graph, (), (), tuple(kept))
    flattener = _Flattener(Options(max_folded_bytes=_MAX_FOLDED_BYTES))
    flattener.max_iterations = max_iterations
    flattener.kept = set(kept)
    return as_graph(flattener.simplify(body), graph)


def _calling(function: ConcreteFunction) -> Graph:
    if function.captures:
        raise InvalidArgumentError(
            f"cannot inline {function!r}, which uses Variables or another graph's tensors",
            hint="opweave.freeze turns Variables into constants; inline its result.",
        )
    with Graph().as_default() as graph:
        inputs = [
            call("Placeholder", dtype=x.dtype, shape=x.shape, name=x.name) for x in function.inputs
        ]
        results = graph.apply(function.as_definition(), inputs, None, "call").outputs
        for tensor, spec in zip(results, function.outputs, strict=True):
            call("Identity", tensor, name=spec.name)
    return graph


class _Flattener(Inliner):
    def __init__(self, options: Options, variables: None = None, outer: _Flattener | None = None):
        super().__init__(options, variables, outer)
        self.max_iterations: int = outer.max_iterations if outer else 0
        self._lists = KnownLists(self)
        self._effects: dict[Operation, Controls] = {}

    def add(
        self, binding: Binding, name: str, inputs: Tensors, controls: Controls, source: Operation
    ) -> Copied:
        copied = super().add(binding, name, inputs, controls, source)
        return self._lists.resolved(binding, name, inputs, copied, source)

    def waits_for(self, tensors: Iterable[GraphTensor | None]) -> Controls:
        """Only the effects behind them: waiting for a list operation would keep it in the graph."""
        return joined(*map(self._effects_behind, super().waits_for(tensors)))

    def _effects_behind(self, start: Operation) -> Controls:
        known, pending = self._effects, [start]
        while pending:
            op = pending[-1]
            sources = sources_of(op)
            if op.type == "Placeholder":
                known[op] = ()
            elif op.defect or self.liveness.of(op) or not is_pure(op.binding):
                known[op] = (op,)
            elif unknown := [source for source in sources if source not in known]:
                pending += unknown
                continue
            else:
                known[op] = self.gathered(joined(*(known[source] for source in sources)), op.name)
            pending.pop()
        return known[start]

    def copy_pruned_call(
        self, op: Operation, name: str, inputs: Tensors, controls: Controls
    ) -> Walk:
        if op.type in LOOPS and not self.liveness.of_all((*inputs, *controls)):
            unrolled = yield from self._unrolled(op, name, inputs, controls)
            if unrolled.done is not None:
                return unrolled
        return (yield from super().copy_pruned_call(op, name, inputs, controls))

    def _unrolled(self, op: Operation, name: str, values: Tensors, waits: Controls) -> Walk:
        """Nothing refers to what a failed attempt has added, so that is never written."""
        failure = Copied((), None)
        try:
            attrs = with_definitions(op.binding, op.graph.library).attrs
            cond, body = attrs["cond"], attrs["body"]
            bodies = (
                self.checked_body(cond, op, values, None),
                self.checked_body(body, op, values, op.binding.output_dtypes),
            )
        except Error:
            return failure
        for index in range(self.max_iterations + 1):
            if not all(map(self.may_enter, bodies)):
                break
            test = yield from self.inline(cond, op, f"{name}/cond_{index}", values, waits)
            if (verdict := literal_of(test.outputs[0])) is None:
                break
            if not is_true(verdict.array):
                waits = test.done or ()
                return Copied([self.forward(x, name, waits, op) for x in values], waits)
            step = yield from self.inline(body, op, f"{name}/body_{index}", values, test.done or ())
            values, waits = tuple(step.outputs), step.done or ()
        return failure
