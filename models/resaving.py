"""The object graph of a loaded model, when that is saved again.

The objects have functions of their own, which repeat what the signatures compute. After an edit
those would give the old answers, so they go, and the signatures are made anew from the graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..function.specs import TensorSpec
from ..function.writing import GraphFunction, argument_names
from ..graph.body import Body
from ..graph.edits import COLOCATION
from ..graph.graph import Graph
from ..graph.library import SHAPE_HINT, functions_reached
from ..graph.nodes import is_valid_name
from ..graph.operation import GraphTensor, Operation
from ..graph.order import needed_by
from ..graph.tolerant_import import load_graph
from ..schemas import dtypes, protos
from ..schemas.checkpoints.writing import Item
from ..schemas.errors import Error
from ..schemas.messages import as_message
from ..session.session import Session
from .function_export import export_functions, exported_name
from .model import Model
from .object_checkpoints import object_graph_item, read_object_graph
from .object_nodes import object_handles
from .object_writing import GENERIC, LIST, SIGNATURES, set_user_object
from .signatures import Signature
from .state import items_of
from .structure_encoding import encode
from .tracking import OBJECT_GRAPH_KEY, TABLE_PARTS, VARIABLE_VALUE, checkpoint_key

_ADDED = "_added_variables"
"""The root's list of the variables that edits have added to the graph."""


class InexpressibleError(Exception):
    """The object graph cannot stand for the model as it is now, which is saved without one."""


class Changes:
    """How a model differs from its file."""

    def __init__(self, model: Model, graph_def: protos.GraphDef) -> None:
        old = model.metadata.proto
        nodes = {node.name: node for node in graph_def.node}
        functions = {x.signature.name: x for x in graph_def.library.function}
        self.nodes = {x.name for x in old.graph_def.node if nodes.get(x.name) != x}
        """Those of the file that were changed or removed. So are `functions` and `signatures`."""
        self.functions = {
            x.signature.name
            for x in old.graph_def.library.function
            if functions.get(x.signature.name) != x
        }
        stored = Model(model.graph, model.metadata).signatures
        self.signatures = {
            name for name, x in stored.items() if _ends(model.signatures.get(name)) != _ends(x)
        }
        self.added_signatures = model.signatures.keys() - stored.keys()
        self.is_edited = bool(self.nodes or self.functions or self.signatures)


def _ends(signature: Signature | None) -> Any:
    return signature and (signature.inputs, signature.outputs)


class LoadedObjects:
    """A model's object graph, with the present values of its variables and tables."""

    def __init__(self, model: Model, session: Session, stateful: Sequence[str]) -> None:
        """`stateful` names the nodes whose values have to be saved."""
        self.proto = as_message(protos.SavedObjectGraph, model.metadata.proto.object_graph_def)
        snapshot = model.metadata.snapshot
        if not (self.proto.nodes and snapshot and model.metadata.has_checkpoint):
            raise InexpressibleError
        self.model, self.graph_def = model, model.graph.as_graph_def()
        self.changes = Changes(model, self.graph_def)
        self._checkpoint = snapshot.checkpoint.open()
        if OBJECT_GRAPH_KEY not in self._checkpoint:
            raise InexpressibleError
        self.record = read_object_graph(self._checkpoint)
        keys = {
            i: [x.checkpoint_key for x in y.attributes] for i, y in enumerate(self.record.nodes)
        }
        del self.record.nodes[len(self.proto.nodes) :]
        self.positions = self._positions(keys)
        """The object that each resource node of the graph stands for, by the node's name."""
        self.held = {name: items_of(session, session.graph[name]) for name in stateful}
        """The checkpoint's entries for each of those nodes."""
        self.unknown = [name for name, x in self.held.items() if x and name not in self.positions]
        for name in self.held.keys() & self.positions.keys():
            self.held[name] = self._under_keys(self.held[name], keys.get(self.positions[name], []))
        self.other_items = list(self._values_without_nodes(keys))
        """The checkpoint's entries besides those and the record of the objects."""

    def _positions(self, keys: Mapping[int, list[str]]) -> dict[str, int]:
        graph, metadata = self.model.graph, self.model.metadata
        # An edit may have removed the calls that tell which node is which.
        graphs = [load_graph(metadata.proto.graph_def)] * self.changes.is_edited + [graph]
        found = {i: x.op.name for y in graphs for i, x in object_handles(y, metadata, keys).items()}
        count = len(self.proto.nodes)
        return {name: i for i, name in found.items() if name in graph and 0 <= i < count}

    def _under_keys(self, items: list[Item], stored: list[str]) -> list[Item]:
        is_table = len(items) == len(TABLE_PARTS)
        keys = [stored[0] + x for x in TABLE_PARTS] if is_table and len(stored) == 1 else stored
        if items and not (len(keys) == len(items) and all(x in self._checkpoint for x in keys)):
            raise InexpressibleError
        return [item._replace(name=key) for item, key in zip(items, sorted(keys), strict=False)]

    def _values_without_nodes(self, keys: Mapping[int, list[str]]) -> Iterator[Item]:
        """What only the objects have, such as an optimizer's slots in some files."""
        written = [item.name for items in self.held.values() for item in items]
        if len(set(written)) < len(written):  # The parts of a sharded variable share a key.
            raise InexpressibleError
        # An earlier save over its own folder may have added variables, which are added anew.
        added = [x for i, listed in keys.items() if i >= len(self.proto.nodes) for x in listed]
        rest = set(self._checkpoint).difference(written, added, [OBJECT_GRAPH_KEY])
        for position, node in enumerate(self.proto.nodes):
            listed = keys.get(position, [])
            if node.HasField("variable") and len(listed) == 1 and listed[0] in rest:
                rest.remove(listed[0])
                variable = self.model.shared_state().saved_variable(position)
                yield Item(listed[0], variable.numpy(), variable.dtype)
        for key in sorted(rest):
            try:
                array = self._checkpoint[key]
            except Error:  # Such as the position of a dataset's iterator.
                raise InexpressibleError from None
            yield Item(key, array, dtypes.of_numpy(array.dtype))

    @property
    def is_as_loaded(self) -> bool:
        """Whether the file's own saver and objects still describe the model."""
        return not (self.changes.is_edited or self.changes.added_signatures or self.unknown)

    def record_item(self) -> Item:
        if self.is_as_loaded:
            return Item(OBJECT_GRAPH_KEY, self._checkpoint[OBJECT_GRAPH_KEY], dtypes.string)
        for position, node in enumerate(self.proto.nodes):
            entry = self.record_of(position)
            entry.ClearField("children")
            entry.children.extend(node.children)
        return object_graph_item(self.record)

    def record_of(self, position: int) -> Any:
        while len(self.record.nodes) <= position:
            self.record.nodes.add()
        return self.record.nodes[position]


class ObjectUpdater:
    """Brings the objects in line with `graph`, which is the model's without its old saver."""

    def __init__(self, objects: LoadedObjects, graph: Graph) -> None:
        self._objects, self._graph = objects, graph
        self._proto, self._nodes = objects.proto, objects.proto.nodes
        model, changes = objects.model, objects.changes
        init_op = (model.metadata.init_op() or "").partition(":")[0]
        initializing = needed_by([graph[init_op]] if init_op in graph else [])
        if changes.nodes.intersection([init_op, *(op.name for op in initializing)]):
            raise InexpressibleError  # The tables' own functions would fill them as before.
        self._assets = self._asset_variables(initializing)
        self._update_variables()
        if changes.is_edited:
            self._drop_stale_functions()
        fresh = model.signatures.keys() if changes.is_edited else changes.added_signatures
        entries = self._child(0, "signatures", SIGNATURES)
        if changes.is_edited:
            self._nodes[entries].ClearField("children")
        for name in sorted(fresh):
            self._link(entries, name, self._signature(model.signatures[name]))
        self._clear_unreachable()

    def _add(self) -> int:
        self._nodes.add()
        return len(self._nodes) - 1

    def _link(self, parent: int, name: str, child: int) -> None:
        self._nodes[parent].children.add(node_id=child, local_name=name)

    def _child(self, parent: int, name: str, identifier: str) -> int:
        for child in self._nodes[parent].children:
            if child.local_name == name and 0 <= child.node_id < len(self._nodes):
                return child.node_id
        set_user_object(self._nodes[position := self._add()], identifier)
        self._link(parent, name, position)
        return position

    def _asset_variables(self, initializing: Sequence[Operation]) -> dict[str, int]:
        """The asset object whose path each variable keeps."""
        files = self._objects.model.metadata.proto.asset_file_def
        fed = {
            files[index].tensor_info.name: position
            for position, node in enumerate(self._nodes)
            if node.HasField("asset")
            and 0 <= (index := node.asset.asset_file_def_index) < len(files)
        }
        pairs = [
            op.inputs for op in initializing if op.type == "AssignVariableOp" and not op.defect
        ]
        return {handle.op.name: fed[path.name] for handle, path in pairs if path.name in fed}

    def _update_variables(self) -> None:
        objects = self._objects
        for name in objects.unknown:
            if self._graph[name].type != "VarHandleOp":
                raise InexpressibleError
            (item,), position, holder = (
                objects.held[name],
                self._add(),
                self._child(0, _ADDED, LIST),
            )
            place = str(len(self._nodes[holder].children))
            self._link(holder, place, position)
            key = checkpoint_key((_ADDED, place), VARIABLE_VALUE)
            objects.record_of(position).attributes.add(name=VARIABLE_VALUE, checkpoint_key=key)
            objects.held[name], objects.positions[name] = [item._replace(name=key)], position
            saved = self._nodes[position].variable
            saved.name, saved.trainable = (
                name if is_valid_name(name) else "",
                item.dtype.is_floating,
            )
        for name, position in objects.positions.items():
            if (
                self._nodes[position].HasField("variable")
                and self._graph[name].type == "VarHandleOp"
            ):
                saved, attrs = self._nodes[position].variable, self._graph[name].attrs
                saved.dtype = attrs["dtype"].enum
                saved.shape.CopyFrom(attrs["shape"].as_proto())

    def _drop_stale_functions(self) -> None:
        """Where only functions were edited, a trace that reaches one of them has the edit."""
        changes, library = self._objects.changes, self._graph.library
        edited = set() if changes.nodes or changes.signatures else changes.functions
        is_stale = {}
        for node in self._nodes:
            if node.user_object.identifier.startswith("_tf_keras"):
                set_user_object(node, GENERIC)  # Keras would rebuild the layer from its config.
                node.user_object.ClearField("metadata")
        own = self._resource_functions()
        for position, node in enumerate(self._nodes):
            if position not in own and node.WhichOneof("kind") in _FUNCTIONS:
                kept = [
                    x for x in _traces(node) if x in library and edited & library.reachable([x])
                ]
                is_stale[position] = not kept
                if node.HasField("function"):
                    node.function.concrete_functions[:] = kept
        for node in self._nodes:
            for field in (node.children, node.dependencies):
                for index in reversed(range(len(field))):
                    if is_stale.get(field[index].node_id):
                        del field[index]

    def _resource_functions(self) -> set[int]:
        """Those that create, fill, save and restore state, with their traces."""
        found = set()
        for node in self._nodes:
            for saveable in node.saveable_objects.values():
                found |= {saveable.save_function, saveable.restore_function}
            if node.HasField("resource"):
                found |= {x.node_id for x in node.children if x.local_name in _RESOURCE_FUNCTIONS}
        valid = found.intersection(range(len(self._nodes)))
        return valid | {x.node_id for position in valid for x in self._nodes[position].children}

    def _signature(self, signature: Signature) -> int:
        graph = self._graph

        def found(ends: Mapping[str, Any]) -> dict[str, Any]:
            return {key: x in graph and graph[x] for key, x in sorted(ends.items())}

        inputs, outputs = found(signature.inputs), found(signature.outputs)
        tensors = [*inputs.values(), *outputs.values()]
        is_dense = all(isinstance(x, GraphTensor) and not x.dtype.is_ref for x in tensors)
        if not is_dense or len(set(inputs.values())) < len(inputs) or signature.as_proto().defaults:
            raise InexpressibleError
        body = Body(graph, tuple(inputs.values()), tuple(outputs.values()))
        captures = self._captures(body)
        body = body._replace(inputs=(*body.inputs, *captures))
        label = f"signature_wrapper_{len(self._nodes)}"
        function = GraphFunction(label, body, argument_names(outputs))
        for node in function.function_def.node_def:  # They may speak of the graph before the edit.
            for name in {COLOCATION, SHAPE_HINT}.intersection(node.attr):
                del node.attr[name]
        graph.library.add(function)
        saved = self._proto.concrete_functions[function.name]
        saved.bound_inputs.extend(captures.values())
        encode(((), _specs(inputs)), saved.canonicalized_input_signature)
        encode(_specs(outputs), saved.output_signature)
        bare = self._nodes[position := self._add()].bare_concrete_function
        bare.concrete_function_name, bare.allowed_positional_arguments = (
            function.name,
            int(len(inputs) == 1),
        )
        bare.argument_keywords.extend(inputs)
        return position

    def _captures(self, body: Body) -> dict[GraphTensor, int]:
        """The tensors that a function has to take from objects, and those objects."""
        positions, operations = self._objects.positions, body.operations()
        captures = {
            op.outputs[0]: self._assets[op.inputs[0].op.name]
            for op in operations
            if op.type == "ReadVariableOp"
            and not op.defect
            and op.inputs[0].op.name in self._assets
        }
        for op in body._replace(inputs=(*body.inputs, *captures)).operations():
            has_state = any(y.dtype is dtypes.resource or y.dtype.is_ref for y in op.outputs)
            if op.name in positions:
                captures[op.outputs[0]] = positions[op.name]
            elif op.defect or (has_state and not op.inputs):
                raise InexpressibleError
        return captures

    def _clear_unreachable(self) -> None:
        """A loader rebuilds every object, and the others must keep their positions."""
        described, pending, traces = self._proto.concrete_functions, [0], set[str]()
        reached = {0}
        for position in pending:
            node = self._nodes[position]
            names = [name for name in _traces(node) if name in described]
            traces.update(names)
            more = {x.node_id for x in (*node.children, *node.dependencies)}
            more.update(x.slot_variable_node_id for x in node.slot_variables)
            more.update(index for name in names for index in described[name].bound_inputs)
            for saveable in node.saveable_objects.values():
                more |= {saveable.save_function, saveable.restore_function}
            if not more.issubset(range(len(self._nodes))) or not all(
                x in self._graph.library for x in names
            ):
                raise InexpressibleError
            if node.HasField("constant") and node.constant.operation not in self._graph:
                raise InexpressibleError
            pending += more - reached
            reached |= more
        for name in set(described) - traces:
            del described[name]
        for position, node in enumerate(self._nodes):
            if position not in reached and not node.HasField("variable"):
                node.Clear()
                set_user_object(node, GENERIC)

    def write_to(self, meta_graph: protos.MetaGraphDef) -> None:
        """Add the objects to the MetaGraph of `graph`, which keeps just the functions in use."""
        graph, library, objects = (
            self._graph,
            meta_graph.graph_def.library,
            meta_graph.object_graph_def,
        )
        used = functions_reached(graph, graph) | graph.library.reachable(
            self._proto.concrete_functions
        )
        _keep(library.function, lambda x: x.signature.name in used)
        _keep(library.gradient, lambda x: x.function_name in used)
        _keep(library.registered_gradients, lambda x: x.gradient_func in used)
        objects.nodes.extend(self._nodes)
        for name, saved in self._proto.concrete_functions.items():
            objects.concrete_functions[exported_name(name)].CopyFrom(saved)
        for node in objects.nodes:
            if node.HasField("function"):
                node.function.concrete_functions[:] = [*map(exported_name, _traces(node))]
            elif node.HasField("bare_concrete_function"):
                node.bare_concrete_function.concrete_function_name = exported_name(*_traces(node))
        aliases = meta_graph.meta_info_def.function_aliases
        renamed = {exported_name(name): alias for name, alias in aliases.items() if name in used}
        aliases.clear()
        aliases.update(renamed)
        export_functions(meta_graph.graph_def, graph.library, objects)


_FUNCTIONS = ("function", "bare_concrete_function")
_RESOURCE_FUNCTIONS = ("_create_resource", "_initialize", "_destroy_resource")


def _traces(node: protos.SavedObject) -> list[str]:
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def _specs(tensors: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {key: TensorSpec(x.shape, x.dtype, key) for key, x in tensors.items()}


def _keep(field: Any, is_kept: Any) -> None:
    for index in reversed(range(len(field))):
        if not is_kept(field[index]):
            del field[index]
