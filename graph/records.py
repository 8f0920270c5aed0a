"""NodeDefs read into plain records, and put in an order in which they can be built."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ..schemas import protos
from ..schemas.attrs import Attrs, FunctionRef, decode_attr
from ..schemas.dtypes import as_dtype
from ..schemas.errors import Error, InvalidArgumentError
from .order import MERGES, NEXT_ITERATIONS

if TYPE_CHECKING:
    from .operation import Operation

Reference: TypeAlias = tuple[str, int]
"""A node's name, and the index of one of its outputs."""
CONTROL = -1
"""The index in a reference to a node itself."""


_DTYPES = {dtype.enum: dtype for dtype in map(as_dtype, range(1, 24))}


def parse_reference(text: str) -> Reference:
    if text[:1] == "^":
        return text[1:], CONTROL
    if ":" not in text:
        return text, 0
    name, _, index = text.rpartition(":")
    if index.isascii() and index.isdecimal() and len(index) < 10:
        return name, int(index)
    return text, 0


class Record:
    """One parsed NodeDef."""

    __slots__ = (
        "attrs",
        "controls",
        "defect",
        "device",
        "inputs",
        "is_misordered",
        "name",
        "node",
        "type",
    )

    def __init__(self, node: protos.NodeDef) -> None:
        self.node: Any = node
        """Its NodeDef, or None for a node that was built in code."""
        self.name, self.type, self.device = node.name, node.op, node.device
        self.defect: Error | None = None
        self.inputs: list[Reference] = []
        self.controls: list[str] = []
        self.is_misordered = False
        for text in node.input[:]:
            if text[:1] == "^":
                self.controls.append(text[1:])
            else:
                self.inputs.append(parse_reference(text) if ":" in text else (text, 0))
                if self.controls:
                    self.is_misordered = True
        self.attrs: dict[str, Any] = {}
        stored = node.attr
        # Starting to iterate costs more than all the rest, and most nodes have only this attr.
        if len(stored) == 1 and "T" in stored and (dtype := _DTYPES.get(stored["T"].type)):
            self.attrs["T"] = dtype
            return
        for name in stored:
            try:
                self.attrs[name] = decode_attr(stored[name])
            except Error as error:
                if name != "_output_shapes":
                    self.defect = error.within(f"attr {name!r}")

    @staticmethod
    def of(op: Operation) -> Record:
        """The record that saving a node and reading it back would give."""
        record = Record.__new__(Record)
        record.node, record.is_misordered = op.source, False
        record.name, record.type, record.device = op.name, op.type, op.device
        record.inputs = [(tensor.op.name, tensor.index) for tensor in op.inputs]
        record.controls = [source.name for source in op.control_inputs]
        record.attrs = by_function_name(op.binding.attrs)
        # The importer finds every other defect again, but not an attr that could not be decoded.
        record.defect = Record(op.source).defect if op.defect and op.source is not None else None
        return record


def by_function_name(attrs: Attrs) -> dict[str, Any]:
    """A copy in which functions are only named, so that they are looked up in the library."""

    def named(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(named, value))
        return FunctionRef(value.name, value.attrs) if type(value) is FunctionRef else value

    return {name: named(value) for name, value in attrs.items()}


def read_records(nodes: Iterable[protos.NodeDef]) -> dict[str, Record]:
    return by_name(map(Record, nodes))


def by_name(listed: Iterable[Record]) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for record in listed:
        if records.setdefault(record.name, record) is not record:
            raise InvalidArgumentError(f"two nodes are named {record.name!r}")
    return records


def in_building_order(records: Mapping[str, Record]) -> list[Record]:
    """Sort records topologically, ignoring back edges. Those on an illegal cycle get a defect."""
    ordered: list[Record] = []
    placed: set[str] = set()
    for start in records.values():
        if start.name in placed:
            continue
        for name, _ in start.inputs:
            if name not in placed:
                break
        else:
            if not start.controls or placed.issuperset(start.controls):
                ordered.append(start)
                placed.add(start.name)
                continue
        path = {start.name: _sources(start, records)}
        while path:
            name, rest = next(reversed(path.items()))
            source = rest.popleft() if rest else None
            if source is None:
                path.popitem()
                ordered.append(records[name])
                placed.add(name)
            elif source in path:
                records[name].defect = records[name].defect or _cycle(list(path), source)
            elif source not in placed:
                path[source] = _sources(records[source], records)
    return ordered


def _sources(record: Record, records: Mapping[str, Record]) -> collections.deque[str]:
    names = [name for name, _ in record.inputs if name in records]
    if record.type in MERGES:
        names = [name for name in names if records[name].type not in NEXT_ITERATIONS]
    return collections.deque(names + [name for name in record.controls if name in records])


def _cycle(path: list[str], start: str) -> Error:
    members = [repr(name) for name in reversed(path[path.index(start) :])]
    shown = members if len(members) <= 6 else [*members[:3], "...", *members[-2:]]
    return InvalidArgumentError(
        f"is on the cycle {' -> '.join([*shown, members[0]])}",
        hint="Only an edge from NextIteration to Merge may close a cycle.",
    )
