"""Traced functions as a model: a graph that calls them, and a Session that has their state."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..function.concrete import ConcreteFunction
from ..function.specs import TensorSpec
from ..function.variable import VariableHandle, variable_of
from ..graph import ops
from ..graph.body import Body
from ..graph.branching import BRANCHES, LOOPS
from ..graph.graph import Graph
from ..graph.nodes import is_valid_name
from ..graph.operation import Operation
from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import group
from ..schemas import protos
from ..schemas.errors import InvalidArgumentError
from ..session.kernels.hash_tables import StaticTable, Table
from ..session.kernels.variables import VariableResource
from .metadata import Metadata
from .model import Model
from .state import table_in, variable_in


def model_of(functions: Any) -> Model:
    """Each function becomes a signature. The model shares the variables' values of this moment."""
    if not isinstance(functions, Mapping) or not functions:
        raise InvalidArgumentError(
            f"needs a Model, or a dict like {{'serving_default': function}}, not {functions!r:.60}"
        )
    concrete = {name: _concrete(function) for name, function in functions.items()}
    handles = {id(x): x for function in concrete.values() for x in function.captures}
    builder = _Builder({key: _state_behind(handle) for key, handle in handles.items()})
    with builder.graph.as_default():
        for name, function in concrete.items():
            builder.add_signature(name, function)
    return builder.finish()


def _concrete(function: Any) -> ConcreteFunction:
    if getattr(function, "input_signature", None) is not None:
        function = function.get_concrete_function()
    if not isinstance(function, ConcreteFunction):
        raise InvalidArgumentError(
            f"needs a concrete function, not {function!r:.60}",
            hint="Get one with opweave.trace(f).get_concrete_function(opweave.TensorSpec(...)).",
        )
    return function


def _state_behind(handle: Tensor) -> Any:
    """A variable that is outside host memory is read into one that stands in for it."""
    if not isinstance(handle, VariableHandle) or handle.resource.is_in_host_memory:
        return handle.array.flat[0] if isinstance(handle, EagerTensor) else None
    stand_in = VariableResource(getattr(handle.variable, "name", ""), handle.fact.contents[0].dtype)
    stand_in.adopt(ops.raw.ReadVariableOp(handle, dtype=stand_in.dtype).numpy())
    return stand_in


class _Builder:
    def __init__(self, states: Mapping[int, Any]) -> None:
        """`states` has what each captured handle leads to, by the handle's id."""
        self._states = states
        self.graph, self._proto = Graph(), protos.MetaGraphDef()
        self._model = Model(self.graph, Metadata(self._proto))
        self._nodes: dict[VariableResource | Table, Operation] = {}

    def add_signature(self, name: Any, function: ConcreteFunction) -> None:
        scope = name if is_valid_name(str(name)) else "signature"
        inputs = {
            key: ops.placeholder(x.dtype, x.shape, name=f"{scope}_{x.name}")
            for key, x in zip(_distinct(function.input_keys), function.inputs, strict=True)
        }
        arguments = [*inputs.values(), *map(self._captured, function.captures)]
        results = self._results(function, arguments, scope)
        if not results:
            raise InvalidArgumentError(f"the function for {name!r} must return at least one tensor")
        outputs = dict(zip(_output_keys(function), results, strict=True))
        self._model.add_signature(name, inputs, outputs)

    def _results(
        self, function: ConcreteFunction, arguments: list[Tensor], scope: str
    ) -> Sequence[Tensor]:
        """TensorFlow cannot differentiate control flow behind a call, so such a body is copied."""
        definition = function.as_definition()
        body = definition.bodies[()]
        if definition.attrs or not any(op.type in BRANCHES | LOOPS for op in body.graph):
            return self.graph.apply(definition, arguments, None, None).outputs
        for callee in definition.callees():
            self.graph.library.add(callee)
        with self.graph.name_scope(scope):
            return _copied(body, arguments, self.graph)

    def finish(self) -> Model:
        session = self._model.shared_session()
        for held, op in self._nodes.items():
            if isinstance(held, VariableResource):
                variable_in(session, op).adopt(held.read())
            elif type(held) is Table:
                table_in(session, op).load(*held.export())
        return self._model

    def _captured(self, handle: Tensor) -> Tensor:
        held = self._states[id(handle)]
        if not isinstance(held, VariableResource) and type(held) not in (Table, StaticTable):
            raise InvalidArgumentError(
                f"the function uses {handle.describe()}, which is no eager variable or hash table",
                hint="For a graph, use opweave.Model(graph).add_signature, and pass its session.",
            )
        if held not in self._nodes:
            is_variable = isinstance(held, VariableResource)
            self._nodes[held] = self._variable(held, handle) if is_variable else self._table(held)
        return self._nodes[held].outputs[0]

    def _variable(self, held: VariableResource, handle: Tensor) -> Operation:
        name = self.graph.nodes.free_name(held.name if is_valid_name(held.name) else "Variable")
        attrs = {"dtype": held.dtype, "shape": held.read().shape, "shared_name": name}
        listed = protos.VariableDef(variable_name=f"{name}:0").SerializeToString()
        self._proto.collection_def["variables"].bytes_list.value.append(listed)
        if getattr(variable_of(handle), "trainable", True):
            self._proto.collection_def["trainable_variables"].bytes_list.value.append(listed)
        return self.graph.create_op("VarHandleOp", (), attrs, name=name)

    def _table(self, held: Table) -> Operation:
        attrs: dict[str, Any] = {"key_dtype": held.key_dtype, "value_dtype": held.value_dtype}
        kind = "HashTableV2" if isinstance(held, StaticTable) else "MutableHashTableV2"
        if held.value_shape:
            kind, attrs["value_shape"] = "MutableHashTableOfTensorsV2", held.value_shape
        name = self.graph.nodes.free_name("table")
        # TensorFlow shares tables by name across all the models in a process.
        attrs["shared_name"] = f"{name}_{os.urandom(8).hex()}"
        table = self.graph.create_op(kind, (), attrs, name=name)
        if isinstance(held, StaticTable):
            fill = self.graph.create_op("LookupTableImportV2", (*table.outputs, *held.export()))
            self._proto.collection_def["table_initializer"].node_list.value.append(fill.name)
        return table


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


def _distinct(keys: Sequence[str]) -> list[str]:
    """A key that repeats gets a number."""
    taken: dict[str, None] = {}
    for key in keys:
        numbered = (f"{key}_{n}" for n in itertools.count())
        free = (x for x in numbered if x not in taken and x not in keys)
        taken[next(free) if key in taken else key] = None
    return list(taken)


def _output_keys(function: ConcreteFunction) -> list[str]:
    """A dict's keys as they are, and otherwise TensorFlow's numbering."""
    outputs, structured = function.outputs, function.structured_outputs
    if isinstance(structured, TensorSpec):
        return ["output_0"]
    items = structured.items() if isinstance(structured, Mapping) else ()
    keys = {x.name: key for key, x in items if isinstance(key, str) and isinstance(x, TensorSpec)}
    return [keys[x.name] if len(keys) == len(outputs) else str(x.name) for x in outputs]
