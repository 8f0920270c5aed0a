"""A model as plain data for drawing: a tree of scopes with nodes as its leaves, and edges.

An item is a dict with its `parent` (a position in the list of items, before its own), `label`
and `name`. A node also has a `type`, and a scope the `count` of nodes in it. An edge is a list of
its source, its target, the output index or -1 for a control edge, its label, and whether it
closes a loop.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ...graph.body import Body
from ...graph.editing.regions import in_order
from ...graph.editing.roles import FEEDABLE, likely_outputs
from ...graph.graph import Graph
from ...graph.operation import GraphTensor, Operation
from ...graph.order import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES, VARIABLES, is_back_edge
from ...models.model import Model
from ...models.signatures import flat_names
from ...schemas.errors import Error, printable
from ...schemas.tensors import Literal
from ..ports import function_bodies

Scope: TypeAlias = "dict[str | Operation, Scope | None]"

_MAX_SIBLINGS = 80  # The layout engine's time and stack grow quickly beyond this.
_MAX_DEPTH = 12
_MAX_VALUES_SHOWN = 8
_MAX_TEXT = 1000
_ROUTING = SWITCHES | MERGES | ENTERS | EXITS | NEXT_ITERATIONS | {"LoopCond"}


def outline(model: Model) -> dict[str, Any]:
    """Build the outline of a model.

    A model with signatures shows what they compute, with their calls opened.
    """
    builder = _Builder()
    signatures = model.signatures.values()
    named = [name for signature in signatures for name in flat_names(signature.outputs)]
    if named and all(x in model.graph for y in signatures for x in (*named, *flat_names(y.inputs))):
        graph = model.inlined().graph if len(model.graph.library) else model.graph
        builder.add_graph(graph, 0, [graph[name] for name in named], sets_rest_aside=True)
    else:
        graph = model.graph
        builder.add_graph(graph, 0, likely_outputs(graph))
    bodies = [(x.name, body) for x, body in function_bodies(graph) if isinstance(body, Body)]
    if bodies:
        library = builder.add_scope(0, "functions", "", "library")
        for parent, (name, body) in builder.spread(library, bodies):
            builder.functions[name] = builder.add_scope(parent, name, name, "function")
            builder.add_graph(body.graph, builder.functions[name], body.outputs)
    return builder.finished()


class _Builder:
    def __init__(self) -> None:
        self.items: list[dict[str, Any]] = [{"parent": -1, "label": "", "name": "", "count": 0}]
        self.edges: list[list[Any]] = []
        self.functions: dict[str, int] = {}

    def add_scope(self, parent: int, label: str, name: str, role: str) -> int:
        texts = {"label": _printable(label), "name": _printable(name)}
        self.items.append({"parent": parent, **texts, "role": role, "count": 0})
        return len(self.items) - 1

    def spread(self, parent: int, members: Sequence[Any]) -> Iterable[tuple[int, Any]]:
        """Each member with its parent. A long list is divided into parts, in order."""
        if len(members) <= _MAX_SIBLINGS:
            yield from ((parent, member) for member in members)
            return
        parts = min(math.ceil(len(members) / (_MAX_SIBLINGS / 2)), _MAX_SIBLINGS // 4)
        for part in range(parts):
            scope = self.add_scope(parent, f"part {part + 1} of {parts}", "", "part")
            start, stop = (len(members) * x // parts for x in (part, part + 1))
            yield from self.spread(scope, members[start:stop])

    def add_graph(
        self, graph: Graph, parent: int, results: Iterable[Any], *, sets_rest_aside: bool = False
    ) -> None:
        outputs = {getattr(result, "op", result) for result in results}
        operations = in_order(graph)
        tucked = _tucked(operations, outputs)
        shown = [op for op in operations if op not in tucked]
        positions: dict[Operation, int] = {}
        if sets_rest_aside:
            needed = _data_behind(outputs)
            needed -= tucked
            held = [op for op in needed - outputs if op.type in VARIABLES]
            needed -= {op for op in held if needed.isdisjoint(op.outputs[0].consumers)}
            if rest := [op for op in shown if op not in needed]:
                aside = self.add_scope(parent, "variables, saving and the rest", "", "library")
                self._add_members(_scopes(rest), aside, positions)
            shown = [op for op in shown if op in needed]
        self._add_members(_scopes(shown), parent, positions)
        main = set(shown)
        for op, position in positions.items():
            self.items[position] |= _node(op, op in outputs, tucked)
            for tensor in op.inputs:
                if tensor.op in positions and (op in main) == (tensor.op in main):
                    ends = positions[tensor.op], position
                    self.edges.append(
                        [*ends, tensor.index, _sizes(tensor), is_back_edge(tensor.op, op)]
                    )
            # Opening calls makes many control edges. The functions show those of the author.
            is_opened = sets_rest_aside and len(graph.library)
            waits = [x for x in op.control_inputs if x in positions and not is_opened]
            self.edges += [[positions[source], position, -1, "", False] for source in waits]

    def _add_members(self, scope: Scope, position: int, positions: dict[Operation, int]) -> None:
        for parent, (key, inner) in self.spread(position, list(scope.items())):
            outer = (
                self.items[position]["name"] if self.items[position].get("role") == "scope" else ""
            )
            while inner and len(inner) == 1:  # A scope with one member is no help.
                ((key, inner),) = inner.items()
            name = _printable(key.name if isinstance(key, Operation) else key)
            label = name.removeprefix(f"{outer}/") if name != outer else name.rpartition("/")[2]
            if inner:
                self._add_members(inner, self.add_scope(parent, label, name, "scope"), positions)
            elif isinstance(key, Operation):
                positions[key] = len(self.items)
                self.items.append({"parent": parent, "label": label, "name": name})

    def finished(self) -> dict[str, Any]:
        for item in reversed(self.items[1:]):
            self.items[item["parent"]]["count"] += item.get("count", 1)
            if "calls" in item:
                item["calls"] = [self.functions[x] for x in item["calls"] if x in self.functions]
        return {"items": self.items, "edges": self.edges}


def _data_behind(outputs: Iterable[Operation]) -> set[Operation]:
    found = set(outputs)
    pending = list(found)
    while pending:
        fresh = {tensor.op for tensor in pending.pop().inputs} - found
        found |= fresh
        pending += fresh
    return found


def _scopes(operations: Sequence[Operation]) -> Scope:
    """Assign each node to a scope.

    A node that is named like a scope, as an op is after its own constants, goes inside it.
    """
    paths = {op: _enclosing(op.name) for op in operations}
    members = collections.Counter(name for path in paths.values() for name in path)
    # One that holds only a helper or two of that node is not worth a box.
    slight = {op.name for op in operations if members[op.name] <= 2}
    paths = {op: [name for name in path if name not in slight] for op, path in paths.items()}
    present = members.keys() - slight
    root: Scope = {}
    for op, path in paths.items():
        scope: Any = root
        for name in (*path, op.name) if op.name in present else path:
            scope = scope.setdefault(name, {})
        scope[op] = None
    return root


def _enclosing(name: str) -> list[str]:
    parts = name.split("/")[:-1][:_MAX_DEPTH]
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _tucked(operations: Sequence[Operation], outputs: set[Operation]) -> set[Operation]:
    """Constants and the reads of variables, which are shown inside the nodes that use them."""
    found: set[Operation] = set()
    for op in operations:
        if op.defect or op in outputs or not op.outputs or not op.outputs[0].consumers:
            continue
        source = op.inputs[0].op if op.inputs else op
        is_stored = source in found or source.type in VARIABLES or _is_handle_argument(source)
        if op.type == "Const" or (op.type in ("Identity", "ReadVariableOp") and is_stored):
            found.add(op)
    arguments = [op for op in operations if _is_handle_argument(op) and op not in outputs]
    return found | {op for op in arguments if found.issuperset(op.outputs[0].consumers)}


def _is_handle_argument(op: Operation) -> bool:
    return op.type == "Placeholder" and op.outputs[0].dtype == "resource"


def _node(op: Operation, is_output: bool, tucked: set[Operation]) -> dict[str, Any]:
    constants = [tensor for tensor in op.inputs if tensor.op in tucked]
    labels = op.binding.input_names()
    labels = labels if len(labels) == len(op.inputs) else [""] * len(op.inputs)
    inputs = [
        [label, tensor.name, _described(tensor) if tensor.op not in tucked else _constant(tensor)]
        for label, tensor in zip(labels, op.inputs, strict=True)
    ]
    inputs += [["after", source.name, ""] for source in op.control_inputs]
    attrs = [[name, _attr(value)] for name, value in op.attrs.items() if name != "_output_shapes"]
    attrs += [["device", op.device]] * bool(op.device)
    attrs += [["problem", op.defect.message]] if op.defect else []
    node: dict[str, Any] = {
        "type": _printable(op.type),
        "role": _role(op, is_output),
        "weights": ", ".join(_sizes(x) for x in constants if x.shape.rank and x.dtype.is_floating),
        "inputs": [list(map(_printable, row)) for row in inputs],
        "outputs": list(map(_described, op.outputs)),
        "attrs": [list(map(_printable, row)) for row in attrs],
    }
    if op.type in FEEDABLE or is_output:
        node["weights"] = ", ".join(node["outputs"][:1])
    calls = [function.name for function in op.binding.functions]
    return node | ({"calls": [op.type, *calls]} if calls or op.binding.spec.is_function else {})


def _role(op: Operation, is_output: bool) -> str:
    roles = {
        "broken": op.defect,
        "input": op.type in FEEDABLE,
        "output": is_output,
        "state": op.type in VARIABLES or op.type == "Const",
        "call": op.binding.functions or op.binding.spec.is_function,
        "routing": op.type in _ROUTING,
    }
    return next((role for role, applies in roles.items() if applies), "op")


def _sizes(tensor: GraphTensor) -> str:
    dims = tensor.shape.dims
    if dims is None or tensor.dtype.is_handle:
        return ""
    return "\N{MULTIPLICATION SIGN}".join("?" if x is None else str(x) for x in dims) or "scalar"


def _described(tensor: GraphTensor) -> str:
    return f"{tensor.dtype}{tensor.shape}"


def _constant(tensor: GraphTensor) -> str:
    op = tensor.op
    while op.inputs:
        op = op.inputs[0].op
    return _attr(op.attrs["value"]) if op.type == "Const" else f"{_described(tensor)} in {op.name}"


def _attr(value: Any) -> str:
    if not isinstance(value, Literal):
        return f"[{', '.join(map(_attr, value))}]" if type(value) is tuple else str(value)
    described = f"{value.dtype}{value.shape}"
    try:
        is_small = (value.shape.size or 0) <= _MAX_VALUES_SHOWN
        return f"{described} = {' '.join(str(value.array).split())}" if is_small else described
    except Error:
        return described


def _printable(text: str) -> str:
    return printable(text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}...")
