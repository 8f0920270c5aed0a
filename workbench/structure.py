"""How two models differ in their nodes, functions, signatures and weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ..graph.export import write_node
from ..graph.graph import Graph
from ..graph.library import SHAPE_HINT
from ..graph.order import VARIABLES
from ..graph.records import Record, read_records
from ..models.model import Model
from ..models.state import variable_in
from ..opdefs import registry
from ..schemas import protos, tensors
from ..schemas.attrs import attr_key
from ..schemas.dtypes import as_dtype
from ..schemas.errors import Error
from .comparing import mismatch
from .ports import Source, as_model

_ABSENT = "nothing"


class Difference(NamedTuple):
    """One thing that `diff` finds."""

    change: Literal["added", "removed", "changed"]
    """From the first model to the second."""
    kind: Literal["node", "function", "signature", "variable"]
    name: str
    detail: str
    function: str | None = None
    """The function that a node is in."""


def diff(first: Source, second: Source) -> list[Difference]:
    """Every difference between two models, whose parts are paired by name.

    What cannot matter is none: the order of nodes or of control inputs, whether a default attr is
    written out, how a constant is encoded, and recorded shapes.
    """
    a, b = as_model(first), as_model(second)
    return [
        *_nodes(_records(a.graph), _records(b.graph), None),
        *_functions(a.graph, b.graph),
        *_signatures(a, b),
        *_variables(a, b),
    ]


def _records(graph: Graph) -> dict[str, Record]:
    records = {}
    for op in graph:
        node = op.source if op.is_as_loaded and op.source is not None else None
        if node is None:
            write_node(op, node := protos.NodeDef())
        records[op.name] = Record(node)
    return records


def _paired(
    kind: Any, a: Mapping[str, Any], b: Mapping[str, Any], label: Any, function: str | None = None
) -> Iterator[Difference]:
    """What only one of them has."""
    yield from (Difference("removed", kind, x, label(a[x]), function) for x in a if x not in b)
    yield from (Difference("added", kind, x, label(b[x]), function) for x in b if x not in a)


def _nodes(
    a: Mapping[str, Record], b: Mapping[str, Record], function: str | None
) -> Iterator[Difference]:
    yield from _paired("node", a, b, lambda record: record.type, function)
    for name in (name for name in a if name in b):
        for detail in _node_changes(a[name], b[name]):
            yield Difference("changed", "node", name, detail, function)


def _node_changes(a: Record, b: Record) -> Iterator[str]:
    for label, before, after in (
        ("op", a.type, b.type),
        ("inputs", _inputs(a), _inputs(b)),
        ("control inputs", sorted(set(a.controls)), sorted(set(b.controls))),
        ("device", a.node.device, b.node.device),
    ):
        if before != after:
            yield f"{label}: {before!r} -> {after!r}"
    if a.type != b.type:
        return
    ours, theirs = _attrs(a), _attrs(b)
    for name in sorted(ours.keys() | theirs.keys()):
        if change := _attr_change(ours.get(name, _ABSENT), theirs.get(name, _ABSENT)):
            yield f"attr {name}: {change}"


def _inputs(record: Record) -> list[str]:
    return [f"{name}:{index}" if index else name for name, index in record.inputs]


def _attrs(record: Record) -> dict[str, Any]:
    spec = registry.find_spec(record.type)
    declared = spec.attrs.items() if spec else ()
    attrs = {name: attr.default for name, attr in declared if attr.default is not None}
    return {name: value for name, value in {**attrs, **record.attrs}.items() if name != SHAPE_HINT}


def _attr_change(a: Any, b: Any) -> str:
    if isinstance(a, tensors.Literal) and isinstance(b, tensors.Literal):
        return _constant_change(a, b)
    if type(a) is tuple and type(b) is tuple and len(a) == len(b):
        is_same = not any(map(_attr_change, a, b))
    else:
        is_same = attr_key(a) == attr_key(b)
    shown = (
        _ABSENT if x is _ABSENT else f"{list(x) if type(x) is tuple else x!r:.80}" for x in (a, b)
    )
    return "" if is_same else " -> ".join(shown)


def _constant_change(a: tensors.Literal, b: tensors.Literal) -> str:
    try:
        x, y = a.array, b.array
    except Error:
        stored = protos.TensorProto(), protos.TensorProto()
        a.write_to(stored[0])
        b.write_to(stored[1])
        return "" if stored[0] == stored[1] else "they differ, and one cannot be decoded"
    if change := mismatch(x, y):
        return change
    is_same = x.dtype.hasobject or x.tobytes() == y.tobytes()
    return "" if is_same else "equal but for the sign of a zero, or the bits of a NaN"


def _functions(a: Graph, b: Graph) -> Iterator[Difference]:
    ours, theirs = ({x: g.library.get(x).function_def for x in g.library} for g in (a, b))
    yield from _paired("function", ours, theirs, lambda x: f"{len(x.node_def)} nodes")
    for name in (name for name in ours if name in theirs):
        first, second = ours[name], theirs[name]
        for label, before, after in (
            ("arguments", *(_arguments(x.signature.input_arg) for x in (first, second))),
            ("result types", *(_arguments(x.signature.output_arg) for x in (first, second))),
            ("results", *(dict(sorted(x.ret.items())) for x in (first, second))),
            ("control results", *(sorted(x.control_ret.values()) for x in (first, second))),
            ("gradient", *(graph.library.gradients.get(name) for graph in (a, b))),
        ):
            if before != after:
                yield Difference("changed", "function", name, f"{label}: {before} -> {after}")
        yield from _nodes(read_records(first.node_def), read_records(second.node_def), name)


def _arguments(arguments: Iterable[protos.OpDef.ArgDef]) -> list[str]:
    return [f"{x.name}: {x.type_attr or as_dtype(x.type)}" for x in arguments]


def _signatures(a: Model, b: Model) -> Iterator[Difference]:
    yield from _paired("signature", a.signatures, b.signatures, lambda x: ", ".join(x.outputs))
    for name in (name for name in a.signatures if name in b.signatures):
        for side in ("inputs", "outputs"):
            before, after = (getattr(model.signatures[name], side) for model in (a, b))
            if before != after:
                yield Difference("changed", "signature", name, f"{side}: {before} -> {after}")


def _variables(a: Model, b: Model) -> Iterator[Difference]:
    if not any(x.metadata.has_checkpoint for x in (a, b)):
        return
    names = [{op.name for op in x.graph if op.type in VARIABLES and not op.defect} for x in (a, b)]
    if not (common := sorted(names[0] & names[1])):
        return
    with a.copy_of_session() as first, b.copy_of_session() as second:
        for name in common:
            values: list[Any] = []
            for session in (first, second):
                try:
                    values.append(variable_in(session, session.graph[name]).read())
                except Error:
                    values.append(None)
            if values[0] is None or values[1] is None:
                change = "" if values[0] is values[1] else "only one has a value"
            else:
                change = mismatch(*values)
            if change:
                yield Difference("changed", "variable", name, change)
