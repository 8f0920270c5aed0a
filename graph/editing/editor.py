"""Edit a private copy of a graph, and check the result."""

from __future__ import annotations

from ...opdefs.binding import bind_node
from ...schemas import protos
from ...schemas.concurrency import collector_paused
from ...schemas.errors import InvalidArgumentError
from ..edits import COLOCATION
from ..graph import Graph
from ..inference import update_facts
from ..library import functions_reached
from ..operation import Operation
from ..order import MERGES, PLACEHOLDERS, is_back_edge
from ..tolerant_import import copy_graph
from .regions import Regions, downstream_of, in_order, is_unread
from .rewriter import Rewriter


class Editor(Rewriter):
    """Rewrites a copy of a graph. `finish` removes dead nodes, and checks what is left."""

    def __init__(self, source: Graph) -> None:
        if not isinstance(source, Graph):
            raise InvalidArgumentError(
                f"an edit needs a Graph, not a {type(source).__name__}",
                hint="Pass its `graph`." if hasattr(source, "graph") else "",
            )
        source.library.complete()
        with collector_paused():
            super().__init__(copy_graph(source, list(source), source.library))
        ends = [op for op in self.graph if is_unread(op) or op.type in PLACEHOLDERS]
        unreachable = set(self.graph).difference(in_order(self.graph, ends))
        self.ends = dict.fromkeys(op.name for op in (*ends, *unreachable))
        self.reshaped: list[Operation] = []
        """The nodes from which on recorded shapes no longer hold."""
        self.new_names: dict[str, str] = {}
        self._faulty = self.regions.faults()
        self._certain = {op: _certain_inputs(op, self.regions) for op in _merges(self.regions)}
        self._uncalled = set(self.graph.library) - functions_reached(self.graph, self.graph)

    def finish(self, *, keep_uncalled_functions: bool = True) -> Graph:
        """The edited graph. It raises if that has a fault that the original had not."""
        graph = self.graph
        operations = in_order(graph, [graph.nodes.by_name[name] for name in self.ends])
        names = {op.name for op in operations}
        for op in operations:
            self._update_colocation(op, names)
            if op.source is None and op.device and graph.own_files is not None:
                # A device that it took over from a loaded node is only a hint, as that one's was.
                op.source = protos.NodeDef(name=op.name, device=op.device)
        functions = functions_reached(graph, operations)
        if keep_uncalled_functions:
            functions |= graph.library.reachable(self._uncalled)
        with collector_paused():
            result = copy_graph(graph, operations, functions)
            stale = [result[op.name] for op in downstream_of(self.reshaped) if op.name in names]
            update_facts(stale, stale)
            self._check(result)
        return result

    def _update_colocation(self, op: Operation, names: set[str]) -> None:
        entries = op.binding.attrs.get(COLOCATION)
        if type(entries) is not tuple:
            return
        partners = [str(entry).removeprefix("loc:@") for entry in entries]
        partners = [self.new_names.get(name, name) for name in partners]
        kept = tuple(f"loc:@{name}" for name in partners if name in names)
        if kept != entries:
            attrs = {name: x for name, x in op.binding.attrs.items() if name != COLOCATION}
            op.binding = bind_node(op.binding.spec, {**attrs, COLOCATION: kept} if kept else attrs)
            self.graph.nodes.note_edit(op)

    def _check(self, result: Graph) -> None:
        regions, before = Regions(result), self.graph.nodes.by_name
        for op, fault in regions.faults().items():
            if before[op.name] not in self._faulty:
                raise op.failure(fault).within("the edit would break a node")
        for op in _merges(regions):
            if _certain_inputs(op, regions) > self._certain.get(before[op.name], len(op.inputs)):
                raise InvalidArgumentError(
                    f"the edit would make a branch of the Merge {op.name!r} run whatever its "
                    "condition says",
                    hint="Work before the Switch or after the Merge, or bind the condition first.",
                )


def _merges(regions: Regions) -> list[Operation]:
    return [op for op in regions.operations if op.type in MERGES and len(op.inputs) > 1]


def _certain_inputs(merge: Operation, regions: Regions) -> int:
    """Count a Merge's inputs that are live under every condition.

    How many of its inputs depend on no condition. A loop's head has no condition to lose.
    """
    if any(is_back_edge(tensor.op, merge) for tensor in merge.inputs):
        return 0
    return sum(not regions.liveness.of(tensor) for tensor in merge.inputs)
