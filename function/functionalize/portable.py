"""Functionalize a whole body, into While and If nodes that can be differentiated and saved."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph.body import Body
from ...graph.branching import LOOPS, LOWERED
from ...graph.library import FunctionLibrary
from ...graph.rewrites.draft import UNCHANGED, Options
from ...graph.rewrites.simplify import Simplifier
from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ..exporting import made_portable
from ..inlining import Inliner, simplify
from ..writing import PreparedFunction
from .branches import functionalize_branches
from .loops import portable_loops


def functionalize(body: Body, facts: Sequence[Fact]) -> Body:
    """A copy for inputs of which `facts` are known. Irregular loops and conditionals remain."""
    copy = _simplified(portable_loops(body), facts)
    _mark_loops_for_lowering(copy)
    made_portable(copy, FunctionLibrary())
    return copy


def _mark_loops_for_lowering(body: Body) -> None:
    """Let TensorFlow turn the loops back into Enter and Exit, except for those under an If.

    A Session shares the kernel of a stateful While among its runs, while Grappler renames the
    conditions for each set of fetches. So a While that is left in the graph may call the wrong one.
    """
    pending = [body]
    while pending:
        for op in (x for x in pending.pop().operations() if x.type in LOOPS and not x.defect):
            if isinstance(step := op.attrs["body"].definition, PreparedFunction):
                op.binding = Binding(op.binding.spec, {**op.attrs, LOWERED: True})
                pending.append(step.body)


def _simplified(body: Body, facts: Sequence[Fact]) -> Body:
    inliner = Inliner(prepare=lambda _, inner: portable_loops(inner), finish=_with_if_nodes)
    simplifier = Simplifier(Options(fold=False), inliner.passes)
    return _with_if_nodes(simplifier, simplifier.simplify(body, facts))


def _with_if_nodes(_: Simplifier, body: Body) -> Body:
    body, has_changed = functionalize_branches(
        body, lambda part: simplify(part, UNCHANGED), is_required=True
    )
    return _simplified(body, [x.fact for x in body.inputs]) if has_changed else body
