"""Shape inference through the bodies of calls, branches and loops."""

from __future__ import annotations

from ..graph.body import Body
from ..graph.operation import Operation
from ..graph.rewrites.draft import Options
from ..opdefs.facts import Fact
from .inlining import simplify


def infer_call(op: Operation) -> list[Fact]:
    """What follows for a node's results from the shapes and contents of its inputs alone."""
    # A detached twin keeps the node's control inputs, and all behind them, out of the copy.
    twin = Operation(op.graph, op.name, op.binding, op.inputs, [x.fact for x in op.outputs])
    body = Body(op.graph, tuple(dict.fromkeys(op.inputs)), twin.outputs)
    copy = simplify(body, Options(max_folded_bytes=1024))
    return [
        Fact(ours.dtype, theirs.fact.shape, theirs.fact.contents)
        for ours, theirs in zip(op.outputs, copy.outputs, strict=True)
    ]
