"""A model's one set of Variables, which are the very cells that its Session reads and writes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..function.variable import Variable, VariableHandle
from ..graph.operation import GraphTensor, Operation
from ..graph.order import VARIABLES
from ..graph.tensor import EagerTensor
from ..schemas import dtypes, protos
from ..schemas.arrays import boxed
from ..schemas.checkpoints.writing import Item
from ..schemas.concurrency import Lock, cached_property
from ..schemas.shapes import Shape
from ..session.kernels.variables import VariableResource
from .metadata import Metadata
from .object_nodes import checkpoint_keys, object_handles
from .state import TABLE_OPS, table_in, values_of, variable_in

if TYPE_CHECKING:
    from ..session.session import Session


class SharedState:
    """It holds no value itself, and does not refer to the model."""

    def __init__(self, session: Session, metadata: Metadata) -> None:
        self.session, self.graph, self.metadata = session, session.graph, metadata
        self.objects = metadata.proto.object_graph_def
        snapshot = metadata.snapshot if metadata.has_checkpoint and self.objects.nodes else None
        self._checkpoint = session.runtime.files.checkpoint(snapshot.prefix) if snapshot else None
        self.keys = {} if self._checkpoint is None else checkpoint_keys(self._checkpoint)
        """The checkpoint keys of the objects, by their positions in the object graph."""
        self.tensors = object_handles(self.graph, metadata, self.keys) if self.objects.nodes else {}
        """The top-level graph's handle for each variable and resource that it has."""
        self._positions = {tensor.op: index for index, tensor in self.tensors.items()}
        self._variables: dict[VariableResource | int, Variable] = {}
        self._lock = Lock()

    def handle(self, tensor: GraphTensor) -> EagerTensor:
        """The resource that a tensor of the graph has in the Session."""
        if tensor.op.type in VARIABLES:
            return self.variable(tensor.op).handle  # type: ignore[return-value]
        if tensor.op.type in TABLE_OPS:
            return EagerTensor(boxed(table_in(self.session, tensor.op)), dtypes.resource)
        return EagerTensor(self.session.run(tensor), dtypes.resource)

    def variable(self, op: Operation) -> Variable:
        """The Variable of a node. Nodes that share a name share it."""
        cell = variable_in(self.session, op)
        with self._lock:
            if cell not in self._variables:
                self._variables[cell] = self._new_variable(op, cell)
            return self._variables[cell]

    def saved_variable(self, index: int) -> Variable:
        """The Variable of an object. If the graph has no node for it, it has a cell of its own."""
        tensor = self.tensors.get(index)
        if tensor is not None and tensor.op.type in VARIABLES and not tensor.op.defect:
            return self.variable(tensor.op)
        with self._lock:
            if index not in self._variables:
                saved = self.objects.nodes[index].variable
                cell = VariableResource(saved.name, dtypes.as_dtype(saved.dtype))
                for key in self.keys.get(index, ())[:1]:
                    if self._checkpoint is not None and key in self._checkpoint:
                        cell.adopt(self._checkpoint.read(key, cell.dtype))
                self._variables[index] = _as_saved(cell, saved)
            return self._variables[index]

    def values(self) -> dict[str, list[Item]]:
        return values_of(self.session)

    def graph_variables(self) -> list[Variable]:
        """Those that the MetaGraph lists, and then those of the other nodes."""
        graph, metadata = self.graph, self.metadata
        names = [x.variable_name.partition(":")[0] for x in metadata.variables()]
        nodes = [graph[name] for name in names if name in graph] + [*graph]
        return [self.variable(op) for op in nodes if op.type in VARIABLES and not op.defect]

    def _new_variable(self, op: Operation, cell: VariableResource) -> Variable:
        index = self._positions.get(op, -1)
        if 0 <= index < len(self.objects.nodes) and self.objects.nodes[index].HasField("variable"):
            return _as_saved(cell, self.objects.nodes[index].variable)
        fact, listed = op.outputs[0].fact, self._trainable
        shape = (fact.contents[0] if fact.contents else fact).shape
        is_trainable = cell.dtype.is_floating if listed is None else op.name in listed
        return _over(cell, op.name, shape, is_trainable)

    @cached_property
    def _trainable(self) -> set[str] | None:
        """The names of the trainable nodes, if the MetaGraph lists its variables."""
        trainable = self.metadata.variables("trainable_variables")
        if not (trainable or self.metadata.variables()):
            return None
        return {x.variable_name.partition(":")[0] for x in trainable}


def _as_saved(cell: VariableResource, saved: protos.SavedVariable) -> Variable:
    return _over(cell, saved.name or "Variable", Shape.from_proto(saved.shape), saved.trainable)


def _over(cell: VariableResource, name: str, shape: Shape, trainable: bool) -> Variable:
    """A Variable whose resource exists already."""
    variable = object.__new__(Variable)
    variable.name, variable.dtype, variable.trainable = name, cell.dtype, trainable
    variable._shape, variable._read, variable.initializer = shape, None, None
    variable.handle = VariableHandle(EagerTensor(boxed(cell), dtypes.resource), variable)
    return variable
