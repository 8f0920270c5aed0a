"""The copy on which an edit works, and the checks that stand between it and the user."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any

from ...schemas import protos
from ...schemas.attrs import FunctionRef
from ...schemas.concurrency import collector_paused
from ...schemas.errors import InvalidArgumentError
from ..branching import BRANCHES, LOOPS
from ..edits import COLOCATION
from ..export import envelope, write_node
from ..graph import Graph
from ..operation import Operation
from ..order import MERGES, PLACEHOLDERS, is_back_edge
from ..tolerant_import import load_graph
from .regions import Regions, downstream_of, in_order, is_unread
from .surgery import Surgery

SHAPE_HINT = "_output_shapes"
COLOCATED_WITH = b"loc:@"


def reloaded(graph_def: protos.GraphDef, like: Graph) -> Graph:
    """A graph of this message, with the files and source lines of the one it was made from."""
    graph = load_graph(graph_def)
    graph.own_files = like.own_files
    for op in like:
        if op.location and op.name in graph.nodes.by_name:
            graph.nodes.by_name[op.name].location = op.location
    return graph


class Scratch(Surgery):
    def __init__(self, source: Graph) -> None:
        if not isinstance(source, Graph):
            raise InvalidArgumentError(
                f"an edit needs a Graph, not a {type(source).__name__}",
                hint="Pass its `graph`." if hasattr(source, "graph") else "",
            )
        with collector_paused():
            super().__init__(reloaded(source.as_graph_def(), source))
        ends = [op for op in self.graph if is_unread(op) or op.type in PLACEHOLDERS]
        adrift = set(self.graph).difference(in_order(self.graph, ends))
        self.ends = dict.fromkeys(op.name for op in (*ends, *adrift))
        self.reshaped: list[Operation] = []
        """Whatever the file claims about shapes no longer holds from these on."""
        self.functions: dict[str, protos.FunctionDef] = {}
        """New definitions for functions of the library."""
        self.new_names: dict[str, str] = {}
        self._faulty = self.regions.faults()
        self._certain = {op: _certain_inputs(op, self.regions) for op in _merges(self.regions)}
        self._idle = set(self.graph.library) - functions_reached(self.graph, self.graph)

    def finish(self, *, keep_idle_functions: bool = True) -> Graph:
        """The edited graph, unless it has a fault that the original had not."""
        graph = self.graph
        operations = in_order(graph, [graph.nodes.by_name[name] for name in self.ends])
        graph_def = envelope(graph)
        stale, names = downstream_of(self.reshaped), {op.name for op in operations}
        for op in operations:
            node = self._written(op, graph_def.node.add(), names)
            if op in stale:
                _forget_shapes(node)
        kept = functions_reached(graph, operations, self._idle if keep_idle_functions else ())
        self._write_library(graph_def.library, kept, functions_reached(graph, stale))
        with collector_paused():
            result = reloaded(graph_def, graph)
            self._check(result)
        return result

    def _written(self, op: Operation, node: protos.NodeDef, names: set[str]) -> protos.NodeDef:
        if op.source is None:
            write_node(op, node)
        else:  # Writing it afresh would add attrs that the file's older readers do not know.
            node.CopyFrom(op.source)
            node.name = op.name
            node.input[:] = [x.name if x.index else x.op.name for x in op.inputs]
            node.input.extend(f"^{source.name}" for source in op.control_inputs)
        if COLOCATION in node.attr:
            partners = [self.new_names.get(name, name) for name in colocated_with(node)]
            set_colocation(node, [name for name in partners if name in names])
        return node

    def _write_library(
        self, proto: protos.FunctionDefLibrary, kept: set[str], stale: set[str]
    ) -> None:
        library = self.graph.library
        for name in set(library) - kept:
            library.discard(name)
        library.write_to(proto)
        for function in proto.function:
            name = function.signature.name
            if name in self.functions:
                function.CopyFrom(self.functions[name])
            if name in stale:
                for holder in (function, *function.node_def, *function.arg_attr.values()):
                    _forget_shapes(holder)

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
    """How many of its inputs depend on no condition. A loop's head has no condition to lose."""
    if any(is_back_edge(tensor.op, merge) for tensor in merge.inputs):
        return 0
    return sum(not regions.liveness.of(tensor) for tensor in merge.inputs)


def colocated_with(node: protos.NodeDef) -> list[str]:
    entries = node.attr[COLOCATION].list.s if COLOCATION in node.attr else ()
    return [x.removeprefix(COLOCATED_WITH).decode(errors="replace") for x in entries]


def set_colocation(node: protos.NodeDef, names: Iterable[str]) -> None:
    entries: MutableSequence[bytes] = node.attr[COLOCATION].list.s
    entries[:] = [COLOCATED_WITH + name.encode() for name in names]
    if not entries:
        del node.attr[COLOCATION]


def _forget_shapes(holder: Any) -> None:
    for name in (SHAPE_HINT, "_input_shapes"):
        if name in holder.attr:
            del holder.attr[name]
    if getattr(holder, "op", "") in BRANCHES | LOOPS:
        for shape in holder.attr["output_shapes"].list.shape:
            shape.CopyFrom(protos.TensorShapeProto(unknown_rank=True))


def functions_reached(
    graph: Graph, operations: Iterable[Operation], given: Iterable[str] = ()
) -> set[str]:
    """The names of the functions that these nodes and functions call, with their gradients."""
    library = graph.library
    found: set[str] = set()
    pending = [*given, *(name for op in operations if len(library) for name in _named_by(op))]
    while pending:
        name = pending.pop()
        if name not in found and (definition := library.find(name)):
            found.add(name)
            pending += [callee.name for callee in definition.callees()]
            pending.append(library.gradients.get(name, ""))
    return found


def _named_by(op: Operation) -> Iterator[str]:
    yield op.type
    for value in op.binding.attrs.values():
        for item in value if type(value) is tuple else (value,):
            if type(item) is FunctionRef:
                yield item.name
