"""`inline`: a graph without functions or tensor lists, for readers that know neither."""

from __future__ import annotations

import functools

from ..graph.body import Body
from ..graph.branching import LOOPS, is_true
from ..graph.editing.regions import is_unread
from ..graph.editing.roles import FEEDABLE, NameList, listed
from ..graph.graph import Graph
from ..graph.rewrites.draft import Copied, Node, Options
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.simplify import Simplifier, Walk
from ..graph.rewrites.simplify_passes import ALL_NODES, CALL_NODES, Pass
from ..graph.seam import call
from ..schemas.errors import Error, InvalidArgumentError
from .concrete import ConcreteFunction
from .exporting import as_graph
from .inlining import Inliner, checked_body, with_definitions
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
    inliner = Inliner()
    passes = (
        Pass(inliner.eliminate_dead_arguments, CALL_NODES),
        Pass(functools.partial(_unroll_loops, inliner, max_iterations), CALL_NODES),
        Pass(inliner.inline_calls, CALL_NODES),
        Pass(KnownLists().forward_elements, ALL_NODES),
    )
    # Waiting for a list operation would keep it in the graph.
    options = Options(max_folded_bytes=_MAX_FOLDED_BYTES, waits_skip_pure=True)
    simplifier = Simplifier(options, passes)
    simplifier.kept = set(kept)
    return as_graph(simplifier.simplify(body), graph)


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


def _unroll_loops(inliner: Inliner, max_iterations: int, copy: Simplifier, node: Node) -> Walk:
    """Inline every iteration of a loop, if its condition folds each time.

    Nothing refers to what a failed attempt has added, so that is never written.
    """
    binding, name, values, waits, op = node
    if op.type not in LOOPS or copy.liveness.of_all((*values, *waits)):
        return None
    try:
        attrs = with_definitions(binding, op.graph.library).attrs
        cond, body = attrs["cond"], attrs["body"]
        bodies = (
            checked_body(cond, op, values, None),
            checked_body(body, op, values, binding.output_dtypes),
        )
    except Error:
        return None
    for index in range(max_iterations + 1):
        if not all(inliner.may_enter(copy, x) for x in bodies):
            break
        call = Node(binding, f"{name}/cond_{index}", values, waits, op)
        test = yield from inliner.inline(copy, cond, call)
        if (verdict := literal_of(test.outputs[0])) is None:
            break
        waits = test.done or ()
        if not is_true(verdict.array):
            return Copied([copy.forward(x, name, waits, op) for x in values], waits)
        call = Node(binding, f"{name}/body_{index}", values, waits, op)
        step = yield from inliner.inline(copy, body, call)
        values, waits = tuple(step.outputs), step.done or ()
    return None
