"""Functionalize a whole body, into While and If nodes that can be differentiated and saved."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph.body import Body
from ...graph.library import FunctionLibrary
from ...graph.rewrites.draft import UNCHANGED, Options
from ...opdefs.facts import Fact
from ..exporting import made_portable
from ..inlining import Inliner
from .branches import functionalize_branches
from .loops import portable_loops


def functionalize(body: Body, facts: Sequence[Fact]) -> Body:
    """A copy for inputs of which `facts` are known. Irregular loops and conditionals remain."""
    copy = _simplified(portable_loops(body), facts)
    made_portable(copy, FunctionLibrary())
    return copy


class _Functionalizer(Inliner):
    def before_copying(self, body: Body) -> Body:
        return portable_loops(body)

    def can_copy(self, body: Body) -> bool:
        return True

    def after_copying(self, body: Body) -> Body:
        body, has_changed = functionalize_branches(
            body, lambda part: Inliner(UNCHANGED).simplify(part), is_required=True
        )
        return _simplified(body, [x.fact for x in body.inputs]) if has_changed else body


def _simplified(body: Body, facts: Sequence[Fact]) -> Body:
    functionalizer = _Functionalizer(Options(fold=False))
    return functionalizer.after_copying(functionalizer.simplify(body, facts))
