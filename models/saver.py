"""The nodes with which a SavedModel's graph saves and restores its own state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph import ops
from ..graph.graph import Graph
from ..graph.operation import Operation
from ..graph.order import VARIABLES
from ..schemas import dtypes, protos
from ..schemas.checkpoints.writing import Item
from .state import table_op


class Saver:
    """Adds to a graph the nodes that restore these entries, and that save them again."""

    def __init__(
        self, graph: Graph, held: Mapping[Operation, list[Item]], constants: Sequence[Item] = ()
    ) -> None:
        """`held` has the entries of each variable and table, and `constants` any others."""
        self.graph, held = graph, {op: items for op, items in held.items() if items}
        self.items = [*(item for items in held.values() for item in items), *constants]
        """The checkpoint."""
        self.variables: list[protos.VariableDef] = []
        self.proto: protos.SaverDef | None = None
        if self.items:
            with graph.as_default(), graph.name_scope("save"):
                self._build(held, constants)

    def _build(self, held: dict[Operation, list[Item]], constants: Sequence[Item]) -> None:
        prefix = ops.raw.PlaceholderWithDefault(ops.constant("model"), shape=[], name="prefix")
        names = ops.constant([item.name for item in self.items], name="names")
        slices = ops.constant([""] * len(self.items), name="slices")
        types = [item.dtype for item in self.items]
        restored = iter(ops.raw.RestoreV2(prefix, names, slices, dtypes=types))
        saved: list[Any] = []
        assignments = []
        for op, items in held.items():
            link = self._link_variable if op.type in VARIABLES else self._link_table
            current, assignment = link(op, [next(restored) for _ in items])
            saved += current
            assignments.append(assignment)
        saved += [ops.constant(item.array, item.dtype) for item in constants]
        with self.graph.control_dependencies([self._add("SaveV2", prefix, names, slices, saved)]):
            done = self.graph.apply("Identity", (prefix,), None, "save_all").outputs[0]
        with self.graph.control_dependencies(assignments):
            restore = self.graph.apply("NoOp", (), None, "restore_all")
        self.proto = protos.SaverDef(
            filename_tensor_name=prefix.name,
            save_tensor_name=done.name,
            restore_op_name=restore.name,
            version=protos.SaverDef.V2,
        )

    def _add(self, op_type: str, *inputs: Any, **attrs: Any) -> Operation:
        return self.graph.apply(op_type, inputs, attrs, None)

    def _link_variable(self, op: Operation, restored: list[Any]) -> tuple[Sequence[Any], Operation]:
        (handle,) = op.outputs
        is_resource = handle.dtype is dtypes.resource
        if is_resource:
            read = self._add("ReadVariableOp", handle, dtype=op.attrs["dtype"])
            assign = self._add("AssignVariableOp", handle, *restored)
        else:
            read = self._add("Identity", handle)
            assign = self._add("Assign", handle, *restored, validate_shape=False)
        self.variables.append(
            protos.VariableDef(
                variable_name=handle.name,
                initializer_name=assign.name,
                snapshot_name=read.outputs[0].name,
                is_resource=is_resource,
            )
        )
        return read.outputs, assign

    def _link_table(self, op: Operation, restored: list[Any]) -> tuple[Sequence[Any], Operation]:
        types = {"Tkeys": op.attrs["key_dtype"], "Tvalues": op.attrs["value_dtype"]}
        export = self._add(table_op("LookupTableExport", op), *op.outputs, **types)
        return export.outputs, self._add(table_op("LookupTableImport", op), *op.outputs, *restored)
