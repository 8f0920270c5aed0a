"""A part of a graph, seen as a computation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .order import needed_among, needed_by

if TYPE_CHECKING:
    from .graph import Graph
    from .operation import GraphTensor, Operation


class Body(NamedTuple):
    """A subgraph that computes `outputs` and runs `targets`, given `inputs`.

    A Session's request, a function's body and every stage of a plan are all one of these.
    """

    graph: Graph
    inputs: tuple[GraphTensor, ...]
    outputs: tuple[GraphTensor, ...]
    targets: tuple[Operation, ...] = ()

    def operations(self) -> list[Operation]:
        """The operations that must run, each after those it depends on."""
        given = set(self.inputs)
        roots = [tensor.op for tensor in self.outputs if tensor not in given]
        roots += self.targets
        quick = needed_among(self.graph.nodes.by_name.values(), roots, given)
        return needed_by(roots, given) if quick is None else quick
