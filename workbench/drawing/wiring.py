"""Connect the items of one graph: their inputs, their edges, and the nodes that have no box."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

from ...graph.editing.roles import FEEDABLE
from ...graph.operation import GraphTensor, Operation
from ...graph.order import VARIABLES, is_back_edge
from . import nodes
from .items import CONTROL, Edge, as_text
from .tree import Result, Tree

_MAX_VALUE_LENGTH = 16
_BRACKETS = "\N{MATHEMATICAL LEFT ANGLE BRACKET}{}\N{MATHEMATICAL RIGHT ANGLE BRACKET}"


@dataclass
class Wiring:
    """A graph whose results, and whose nodes apart from the hidden ones, are in the tree."""

    tree: Tree
    operations: Sequence[Operation]
    hidden: Container[Operation]
    results: Mapping[int, Result]
    unchanged: Mapping[int, Operation] = field(default_factory=dict)
    """The results that only hand back an argument, whose box stands for them too."""
    aside: Collection[Operation] = ()
    """No edge joins these nodes to the others."""
    unordered: Container[Operation] = ()
    """The nodes whose control inputs are not drawn."""
    _counted: set[Operation] = field(default_factory=set)

    def connect(self, function: str | None) -> None:
        tree, hosts = self.tree, self._hosts()
        for op in self.operations:
            if op in self.hidden:
                tree.add_node(tree.items[hosts[op]].parent, op, "").host = hosts[op]
        for position, op in self.unchanged.items():
            tree.items[position].host = hosts[op]
        tree.nodes[function] = {op.name: tree.positions[op] for op in self.operations}
        for op in self.operations:
            labels = op.binding.input_names()
            labels = labels if len(labels) == len(op.inputs) else [""] * len(op.inputs)
            for label, tensor in zip(labels, op.inputs, strict=True):
                self._add_input(tree.positions[op], op, label, tensor)
            for source in sorted(op.control_inputs, key=lambda x: x.name):
                self._add_control_input(tree.positions[op], op, source)
        for position, result in self.results.items():
            if isinstance(result.source, Operation):
                self._add_control_input(position, None, result.source)
            else:
                self._add_input(position, None, "", result.source)

    def _hosts(self) -> dict[Operation, int]:
        """The box of each node. A hidden node takes a reader's, if it can one that is not aside."""
        hosts = {op: self.tree.positions[op] for op in self.operations if op not in self.hidden}
        boxes_aside = {hosts[op] for op in self.aside}
        for position, result in self.results.items():
            if position not in self.unchanged:
                hosts.setdefault(nodes.op_of(result.source), position)
        for op in reversed(self.operations):
            readers = (x for tensor in op.outputs for x in tensor.consumers)
            if op not in hosts and (boxes := [hosts[x] for x in readers if x in hosts]):
                hosts[op] = min(boxes, key=lambda x: (x in boxes_aside, x))
        for op in self.operations:
            if op not in hosts:  # It only passes a loop's argument on.
                hosts[op] = hosts[op.inputs[0].op]
        return hosts

    def _add_input(
        self, position: int, op: Operation | None, label: str, tensor: GraphTensor
    ) -> None:
        item, positions = self.tree.items[position], self.tree.positions
        origin = nodes.origin(tensor, self.hidden)
        if tensor.op not in positions or origin.op not in positions:
            item.inputs.append((as_text(label), 0, 0))
            return
        item.inputs.append((as_text(label), positions[tensor.op], tensor.index))
        if item.host:
            return
        if origin.op in self.hidden or origin.op.type in VARIABLES:
            sizes, value = nodes.sizes(tensor), self.tree.items[positions[origin.op]].value
            is_brief = 0 < len(value) <= _MAX_VALUE_LENGTH
            item.constants.append(value if is_brief else sizes and _BRACKETS.format(sizes))
            if not (origin.op in self._counted or origin.op.type in FEEDABLE or op in self.aside):
                self._counted.add(origin.op)
                item.parameters += nodes.parameter_count(origin)
        closes_loop = op is not None and is_back_edge(origin.op, op)
        edge = Edge(positions[origin.op], position, origin.index, nodes.sizes(tensor), closes_loop)
        self._add_edge(edge, origin.op, op)

    def _add_control_input(self, position: int, op: Operation | None, source: Operation) -> None:
        item, positions = self.tree.items[position], self.tree.positions
        if source not in positions:
            return
        item.inputs.append(("after", positions[source], CONTROL))
        target = self.tree.items[item.host or position]
        if op not in self.unordered and (not item.host or target.kind == "result"):
            self._add_edge(Edge(positions[source], item.host or position, CONTROL), source, op)

    def _add_edge(self, edge: Edge, source: Operation, target: Operation | None) -> None:
        is_across = (source in self.aside) != (target in self.aside)
        if not (is_across or source in self.hidden or edge.source == edge.target):
            self.tree.outline.edges.append(edge)
