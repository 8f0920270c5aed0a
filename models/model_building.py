"""Traced functions as a model: a graph with a node for each piece of state, and signatures."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..function.assets import AssetPath
from ..function.concrete import ConcreteFunction
from ..function.decorator import TracedFunction
from ..function.specs import TensorSpec
from ..function.variable import VariableHandle, variable_of
from ..graph import ops
from ..graph.body import Body
from ..graph.branching import BRANCHES, LOOPS
from ..graph.graph import Graph
from ..graph.nodes import is_valid_name
from ..graph.operation import GraphTensor, Operation
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import group
from ..schemas import dtypes, protos
from ..schemas.errors import InvalidArgumentError
from ..schemas.shapes import SCALAR, Shape
from ..session.kernels.hash_tables import StaticTable, Table
from ..session.kernels.variables import VariableResource
from .metadata import INIT_COLLECTIONS, Metadata
from .model import Model
from .saved_functions import SavedFunction
from .signature_functions import TensorSignature
from .signatures import Signature
from .state import table_in, variable_in


def model_of(functions: Mapping[str, Any]) -> Model:
    """Each function becomes a signature. The model shares the variables' values of this moment."""
    builder = ModelBuilder(saves_assets=False)
    for name, function in functions.items():
        builder.add_signature(name, as_concrete(function))
    model = builder.finish()
    session = model.shared_session()
    for held, tensor in builder.nodes.items():
        if isinstance(held, VariableResource):
            variable_in(session, tensor.op).adopt(held.read())
        elif type(held) is Table:
            table_in(session, tensor.op).load(*held.export())
    return model


def as_concrete(function: Any) -> ConcreteFunction:
    """The trace of a function that has just one, which may be a loaded function or signature."""
    function = function.on_tensors() if isinstance(function, Signature) else function
    if isinstance(function, SavedFunction | TensorSignature):
        args, kwargs = function.structured_input_signature
        traced = TracedFunction(lambda *args, **kwargs: function(*args, **kwargs), None)
        return traced.get_concrete_function(*args, **kwargs)
    if getattr(function, "input_signature", None) is not None:
        function = function.get_concrete_function()
    if not isinstance(function, ConcreteFunction):
        raise InvalidArgumentError(
            f"needs a concrete function, not {function!r:.60}",
            hint="Get one with opweave.trace(f).get_concrete_function(opweave.TensorSpec(...)).",
        )
    return function


class ModelBuilder:
    def __init__(self, *, saves_assets: bool) -> None:
        """Unless it `saves_assets`, the graph reads them where they lie now."""
        self.graph, self._proto = Graph(), protos.MetaGraphDef()
        self._model = Model(self.graph, Metadata(self._proto))
        self.nodes: dict[Any, GraphTensor] = {}
        """The tensor that stands for each variable, table and asset."""
        self.assets: dict[Path, str] = {}
        """The name that each file has in the model's folder."""
        self._saves_assets = saves_assets
        self._fed_paths: dict[Path, GraphTensor] = {}
        self._stand_ins: dict[Tensor, VariableResource] = {}
        self._initializers: list[Operation] = []

    def held(self, handle: Tensor) -> Any:
        """The variable, the table or the path to which a captured tensor leads."""
        if isinstance(handle, AssetPath):
            return Path(os.fsdecode(handle.array.item()))
        if isinstance(handle, VariableHandle) and not handle.resource.is_in_host_memory:
            if handle not in self._stand_ins:
                copy = VariableResource(self.name_of(handle), handle.fact.contents[0].dtype)
                copy.adopt(ops.raw.ReadVariableOp(handle, dtype=copy.dtype).numpy())
                self._stand_ins[handle] = copy
            return self._stand_ins[handle]
        held = handle.array.flat[0] if isinstance(handle, EagerTensor) else None
        if not isinstance(held, VariableResource) and type(held) not in (Table, StaticTable):
            raise InvalidArgumentError(
                f"the function uses {handle.describe()}, which is no eager variable or hash table",
                hint="For a graph, use opweave.Model(graph).add_signature, and pass its session.",
            )
        return held

    def name_of(self, handle: Tensor) -> str:
        """A variable's name, if a node can have it."""
        owner = variable_of(handle)
        is_at_hand = not isinstance(handle, VariableHandle) or handle.resource.is_in_host_memory
        cell = handle.array.flat[0] if is_at_hand else None  # type: ignore[attr-defined]
        name = getattr(cell if owner is None else owner, "name", "")
        return name if is_valid_name(name) else "Variable"

    def node(self, handle: Tensor) -> GraphTensor:
        """The graph's own tensor for a captured one."""
        held = self.held(handle)
        if isinstance(held, VariableResource) and held not in self.nodes:
            self.nodes[held] = self._variable(held, handle)
        elif isinstance(held, Path) and held not in self.nodes:
            self.nodes[held] = self._asset(held)
        elif held not in self.nodes:
            self.add_table(handle, None)
        return self.nodes[held]

    def add_table(self, handle: Tensor, initializer: ConcreteFunction | None) -> Operation:
        """A static table is filled by `initializer`, or else from constants."""
        held, graph = self.held(handle), self.graph
        (kind, attrs), name = table_kind(held), graph.nodes.free_name("table")
        # A name of its own keeps it from the tables of other graphs in TensorFlow's process.
        attrs["shared_name"] = f"{name}_{os.urandom(8).hex()}"
        table = graph.create_op(kind, (), attrs, name=name)
        self.nodes[held] = table.outputs[0]
        if initializer is not None:
            given = [self._fed_paths.get(self.held(x), self.node(x)) for x in initializer.captures]
            self._initializers.append(graph.apply(initializer.as_definition(), given, None, None))
        elif isinstance(held, StaticTable):
            fill = graph.create_op("LookupTableImportV2", (*table.outputs, *held.export()))
            self._initializers.append(fill)
        return table

    def add_signature(self, name: Any, function: ConcreteFunction) -> None:
        scope = name if is_valid_name(str(name)) else "signature"
        captured = [self.node(handle) for handle in function.captures]
        with self.graph.as_default():
            inputs = {
                key: ops.placeholder(x.dtype, x.shape, name=f"{scope}_{x.name}")
                for key, x in zip(input_keys(function), function.inputs, strict=True)
            }
            results = self._results(function, [*inputs.values(), *captured], scope)
        if not results:
            raise InvalidArgumentError(f"the function for {name!r} must return at least one tensor")
        outputs = dict(zip(output_keys(function), results, strict=True))
        self._model.add_signature(name, inputs, outputs)

    def _results(
        self, function: ConcreteFunction, arguments: list[Tensor], scope: str
    ) -> Sequence[Tensor]:
        """`tf.gradients` cannot pass control flow behind a call, so such a body is copied."""
        definition = function.as_definition()
        body = definition.bodies[()]
        if definition.attrs or not any(op.type in BRANCHES | LOOPS for op in body.graph):
            return self.graph.apply(definition, arguments, None, None).outputs
        for callee in definition.callees():
            self.graph.library.add(callee)
        with self.graph.name_scope(scope):
            return _copied(body, arguments, self.graph)

    def finish(self) -> Model:
        """The model, whose variables and mutable tables have no values yet."""
        if self._initializers:
            name = self.graph.nodes.free_name("init")
            self.graph.create_op("NoOp", name=name, control_inputs=self._initializers)
            self._proto.collection_def[INIT_COLLECTIONS[0]].node_list.value.append(name)
        return self._model

    def _variable(self, held: VariableResource, handle: Tensor) -> GraphTensor:
        declared = handle.fact.contents[0].shape if handle.fact.contents else None
        shape = Shape(held.read().shape) if declared is None else declared
        tensor = self._handle(self.name_of(handle), held.dtype, shape)
        listed = protos.VariableDef(variable_name=tensor.name).SerializeToString()
        self._proto.collection_def["variables"].bytes_list.value.append(listed)
        if getattr(variable_of(handle), "trainable", True):
            self._proto.collection_def["trainable_variables"].bytes_list.value.append(listed)
        return tensor

    def _handle(self, wanted: str, dtype: dtypes.DType, shape: Shape) -> GraphTensor:
        name = self.graph.nodes.free_name(wanted)
        attrs = {"dtype": dtype, "shape": shape, "shared_name": name}
        return self.graph.create_op("VarHandleOp", (), attrs, name=name).outputs[0]

    def _asset(self, path: Path) -> Any:
        """Loaders feed an asset's path only to the init op, so a variable has to keep it."""
        with self.graph.as_default():
            if not self._saves_assets:
                return ops.constant(os.fsencode(path), name="asset_path")
            names = (f"{path.stem}{n or ''}{path.suffix}" for n in itertools.count())
            taken = {name.casefold() for name in self.assets.values()}
            self.assets[path] = name = next(x for x in names if x.casefold() not in taken)
            fed: Any = ops.placeholder(dtypes.string, [], name="asset_path_initializer")
            self._fed_paths[path] = fed
            self._proto.asset_file_def.add(tensor_info={"name": fed.name}, filename=name)
            kept = self._handle("asset_path", dtypes.string, SCALAR)
            self._initializers.append(ops.raw.AssignVariableOp(kept, fed))
            return ops.raw.ReadVariableOp(kept, dtype=dtypes.string)


def table_kind(table: Table) -> tuple[str, dict[str, Any]]:
    """The op that creates such a table, and its attrs."""
    attrs: dict[str, Any] = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
    if table.value_shape:
        return "MutableHashTableOfTensorsV2", {**attrs, "value_shape": table.value_shape}
    return "HashTableV2" if isinstance(table, StaticTable) else "MutableHashTableV2", attrs


def _copied(body: Body, arguments: list[Tensor], graph: Graph) -> list[Tensor]:
    """Copy a body's nodes with all their attrs. The results wait for its effects."""
    copies: dict[Any, Any] = dict(zip(body.inputs, arguments, strict=True))
    for op in body.operations():
        controls = [copies[x if x in copies else x.outputs[0]] for x in op.control_inputs]
        inputs = group([copies[x] for x in op.inputs], op.binding.input_layout)
        with graph.control_dependencies(controls), graph.scopes.using(device=op.device):
            copies[op] = graph.apply(op.type, inputs, op.binding.attrs, op.name)
        for old, new in zip(op.outputs, copies[op].outputs, strict=True):
            new.fact.shape, new.fact.contents = old.fact.shape, old.fact.contents
            copies[old] = new
    with graph.control_dependencies([copies[op] for op in body.targets]):
        return [ops.identity(copies[y], name="result") for y in body.outputs]


def input_keys(function: ConcreteFunction) -> list[str]:
    """As the user spelled them. A key that repeats gets a number."""
    keys = function.input_keys
    taken: dict[str, None] = {}
    for key in keys:
        numbered = (f"{key}_{n}" for n in itertools.count())
        free = (x for x in numbered if x not in taken and x not in keys)
        taken[next(free) if key in taken else key] = None
    return list(taken)


def output_keys(function: ConcreteFunction) -> list[str]:
    """A dict's keys as they are, and otherwise TensorFlow's numbering."""
    outputs, structured = function.outputs, function.structured_outputs
    if isinstance(structured, TensorSpec):
        return ["output_0"]
    items = structured.items() if isinstance(structured, Mapping) else ()
    keys = {x.name: key for key, x in items if isinstance(key, str) and isinstance(x, TensorSpec)}
    return [keys[x.name] if len(keys) == len(outputs) else str(x.name) for x in outputs]
