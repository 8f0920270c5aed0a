"""A Module, or a dict of functions, as the object graph that `tf.saved_model.load` rebuilds."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..function.assets import Asset, AssetPath
from ..function.concrete import ConcreteFunction
from ..function.decorator import TracedFunction
from ..function.module import Module, Trackable, members
from ..function.specs import TensorSpec
from ..function.tables import StaticHashTable, Table, TextFileInitializer
from ..function.tracing import FunctionGraph
from ..function.variable import Variable, variable_of
from ..function.writing import GraphFunction
from ..graph import ops
from ..graph.library import Definition
from ..graph.operation import Operation
from ..graph.seam import apply
from ..graph.tensor import Tensor
from ..opdefs.facts import Fact
from ..schemas import dtypes, protos
from ..schemas.checkpoints.writing import Item
from ..schemas.errors import Error, InvalidArgumentError, first_few
from ..session.kernels import hash_tables, variables
from .function_export import exported_name
from .model_building import ModelBuilder, as_concrete, input_keys, output_keys, table_kind
from .object_checkpoints import object_graph_item
from .saved_functions import SavedFunction
from .saved_objects import TensorSignatures
from .signatures import DEFAULT_SIGNATURE
from .structure_encoding import (
    IndescribableError,
    arguments_of,
    call_structure,
    encode,
    encode_parameters,
)
from .tracking import (
    TABLE,
    TABLE_PARTS,
    VARIABLE_VALUE,
    ObjectPath,
    checkpoint_key,
    is_function,
    path_text,
    track,
)

GENERIC, LIST, SIGNATURES = "_generic_user_object", "trackable_list_wrapper", "signature_map"
_UNTRACKED = "_captures"
"""The root's list of what its functions use and no attribute holds."""


class ObjectWriter:
    """Builds the object graph, and through `builder` the graph that other loaders use."""

    def __init__(self, root: Any, signatures: Any) -> None:
        self.builder = ModelBuilder(saves_assets=True)
        self.objects = protos.SavedObjectGraph()
        self.held: dict[Operation, list[Item]] = {}
        """The checkpoint's entries for each variable and mutable table of the builder's graph."""
        self._attributes: dict[
            int, protos.TrackableObjectGraph.TrackableObject.SerializedTensor
        ] = {}
        self._state: dict[Any, int] = {}
        self._untracked: list[int] = []
        self._left_out: list[str] = []
        if isinstance(root, Mapping) and root and signatures is None:
            root, signatures = Trackable(), root
        if not isinstance(root, Trackable):
            raise InvalidArgumentError(
                "needs a Model, or a dict like {'serving_default': function}, or a Module, "
                f"not {root!r:.60}"
            )
        self._write(root, signatures)
        if self._left_out:
            warnings.warn(f"the saved model lacks {first_few(self._left_out, 4)}", stacklevel=4)

    def _write(self, root: Any, signatures: Any) -> None:
        # Tracing comes first, since layers may create their Variables in it.
        named = _signatures(root, signatures)
        for value, _, _ in track(root, functions=True):
            if is_function(value) and getattr(value, "input_signature", None) is not None:
                value.get_concrete_function()
        objects = track(root, functions=True)
        if "signatures" in objects[0].children:
            raise InvalidArgumentError("a SavedModel keeps the attribute 'signatures' for its own")
        for _, _, edges in objects:
            self._link(self._add(), edges)
        for position, (value, path, _) in enumerate(objects):
            self._write_object(position, value, path)
        for position, (value, path, _) in enumerate(objects):
            if is_function(value):
                self._write_function(position, value, path)
            elif isinstance(value, Table):
                self._write_table(position, value.resource_handle, path, value)
        entries = {name: self._signature(name, function) for name, function in named.items()}
        self._link(0, {"signatures": self._add(SIGNATURES, entries)})
        self._list_variables(root, objects[0].children)

    def checkpoint_record(self) -> Item:
        """The checkpoint's own record of the objects, which has the same numbering."""
        graph = protos.TrackableObjectGraph()
        for position, node in enumerate(self.objects.nodes):
            attributes = [self._attributes[position]] if position in self._attributes else []
            graph.nodes.add(children=node.children, attributes=attributes)
        return object_graph_item(graph)

    def _add(self, identifier: str = "", children: Mapping[str, int] | None = None) -> int:
        self.objects.nodes.add()
        position = len(self.objects.nodes) - 1
        if identifier:
            set_user_object(self.objects.nodes[position], identifier)
        self._link(position, children or {})
        return position

    def _link(self, position: int, children: Mapping[str, int]) -> None:
        for name, child in children.items():
            self.objects.nodes[position].children.add(node_id=child, local_name=name)

    def _write_object(self, position: int, value: Any, path: ObjectPath) -> None:
        try:
            if isinstance(value, Variable):
                self._write_variable(position, value.handle, path)
            elif isinstance(value, Asset):
                self._write_asset(position, value.asset_path)
            elif isinstance(value, Table):
                self._state[self.builder.held(value.resource_handle)] = position
            elif not is_function(value):
                set_user_object(self.objects.nodes[position], _identifier(value))
        except Error as error:
            raise error.within(path_text(path)) from None

    def _write_variable(self, position: int, handle: Tensor, path: ObjectPath) -> None:
        held, op = self.builder.held(handle), self.builder.node(handle).op
        self._state[held], variable = position, variable_of(handle)
        saved = self.objects.nodes[position].variable
        saved.dtype, saved.name = held.dtype.enum, self.builder.name_of(handle)
        saved.shape.CopyFrom(op.attrs["shape"].as_proto())
        saved.trainable = getattr(variable, "trainable", True)
        key = self._note_attribute(position, path, VARIABLE_VALUE, saved.name)
        self.held[op] = [Item(key, held.read(), held.dtype)]

    def _note_attribute(self, position: int, path: ObjectPath, name: str, label: str = "") -> str:
        key, kind = checkpoint_key(path, name), protos.TrackableObjectGraph.TrackableObject
        self._attributes[position] = kind.SerializedTensor(
            name=name, full_name=label, checkpoint_key=key
        )
        return key

    def _write_asset(self, position: int, tensor: Tensor) -> None:
        self.builder.node(tensor)
        path = self.builder.held(tensor)
        self._state[path] = position
        self.objects.nodes[position].asset.asset_file_def_index = [*self.builder.assets].index(path)

    def _write_table(self, position: int, handle: Tensor, path: ObjectPath, table: Any) -> None:
        """A resource is described by the functions that create it and fill it."""
        held = self.builder.held(handle)
        kind, attrs = table_kind(held)
        is_static = isinstance(held, hash_tables.StaticTable)
        source = table.source if isinstance(table, StaticHashTable) else None
        self.objects.nodes[position].resource.SetInParent()

        def create() -> Any:
            return apply(kind, (), {**attrs, "shared_name": f"table_{position}"}).outputs[0]

        def initialize() -> int:
            if isinstance(source, TextFileInitializer):
                apply(source.op_type, (handle, *source.inputs), source.attrs)
            elif is_static:
                ops.raw.LookupTableImportV2(handle, *held.export())
            return 1

        functions = {"_create_resource": create, "_initialize": initialize}
        functions["_destroy_resource"] = lambda: 1
        traces = {name: _traced(function) for name, function in functions.items()}
        self._link(position, {name: self._own_function(x) for name, x in traces.items()})
        op = self.builder.add_table(handle, traces["_initialize"] if is_static else None)
        if not is_static:
            key = self._note_attribute(position, path, TABLE)
            parts = zip(TABLE_PARTS, held.export(), (held.key_dtype, held.value_dtype), strict=True)
            self.held[op] = [Item(key + part, array, dtype) for part, array, dtype in parts]
            self._write_table_saver(position, handle, held)

    def _write_table_saver(self, position: int, handle: Tensor, held: hash_tables.Table) -> None:
        def save(checkpoint_key: Tensor) -> list[dict[str, Any]]:
            tensors = ops.raw.LookupTableExportV2(
                handle, Tkeys=held.key_dtype, Tvalues=held.value_dtype
            )
            return [
                {"name": checkpoint_key + part, "tensor": tensor, "slice_spec": ""}
                for part, tensor in zip(TABLE_PARTS, tensors, strict=True)
            ]

        def restore(keys: Tensor, values: Tensor) -> int:
            ops.raw.LookupTableImportV2(handle, keys, values)
            return 1

        entries = TensorSpec(None, held.key_dtype), TensorSpec(None, held.value_dtype)
        save_function = self._bare_function(_traced(save, TensorSpec([], dtypes.string)))
        restore_function = self._bare_function(_traced(restore, *entries))
        saveable = self.objects.nodes[position].saveable_objects[TABLE]
        saveable.save_function, saveable.restore_function = save_function, restore_function

    def _own_function(self, function: ConcreteFunction) -> int:
        self._write_traces(position := self._add(), function.python_signature, (), [function], ())
        return position

    def _bare_function(self, function: ConcreteFunction) -> int:
        self._write_bare(position := self._add(), function)
        return position

    def _write_function(self, position: int, function: Any, path: ObjectPath) -> None:
        try:
            if isinstance(function, ConcreteFunction):
                self._write_bare(position, function)
                return
            if isinstance(function, SavedFunction):
                self._write_loaded(position, function)
                return
            traces = self._current_traces(function, path)
            # TensorFlow allows a function with an input signature no other Python values.
            specs = function.input_signature if len(traces) == 1 else None
            signature = inspect.signature(function.python_function)
            self._write_traces(position, signature, specs, traces, path)
        except Error as error:
            raise error.within(path_text(path)) from None

    def _write_loaded(self, position: int, function: SavedFunction) -> None:
        """A loaded function keeps the description that its file gave."""
        described, names = self.objects.concrete_functions, []
        for loaded in function.traces:
            wrapper, captures, _ = loaded.wrapper(is_portable=True)
            bound = [self._bound_input(handle) for handle in captures]
            definition = GraphFunction(f"{wrapper.label}_{len(described)}", wrapper.body)
            names.append(exported_name(self.builder.graph.library.add(definition)))
            described[names[-1]].CopyFrom(function.objects.concrete_functions[loaded.trace.name])
            described[names[-1]].bound_inputs[:] = bound
        node = self.objects.nodes[position]
        if function.node.HasField("function"):
            node.function.CopyFrom(function.node.function)
            node.function.concrete_functions[:] = names
        else:
            node.bare_concrete_function.CopyFrom(function.node.bare_concrete_function)
            node.bare_concrete_function.concrete_function_name = names[0]

    def _current_traces(self, function: Any, path: ObjectPath) -> list[ConcreteFunction]:
        """A trace for each kind of call so far, with the object's attributes as they are now."""
        current: dict[ConcreteFunction, None] = {}
        for earlier in (traces := function.traces()):
            with self._leaving_out(path):
                arguments = arguments_of(earlier)
                current[function.get_concrete_function(*arguments.args, **arguments.kwargs)] = None
        if not traces:
            self._left_out.append(
                f"a trace of {path_text(path)}, which has no input_signature and was never called"
            )
        # A loader takes the first that fits.
        return sorted(current, key=lambda trace: (_vagueness(trace), trace.name))

    @contextlib.contextmanager
    def _leaving_out(self, path: ObjectPath) -> Any:
        try:
            yield
        except IndescribableError as error:
            self._left_out.append(f"a trace of {path_text(path)}, since {error.message}")

    def _write_traces(
        self,
        position: int,
        signature: inspect.Signature,
        specs: Any,
        traces: Sequence[ConcreteFunction],
        path: ObjectPath,
    ) -> None:
        names = []
        for trace in traces:
            with self._leaving_out(path):
                inputs = call_structure(arguments_of(trace))
                names.append(self._concrete(trace, inputs, trace.structured_outputs)[0])
        saved = self.objects.nodes[position].function
        saved.concrete_functions.extend(dict.fromkeys(names))
        encode_parameters(signature, specs if names else None, saved.function_spec)

    def _write_bare(self, position: int, function: ConcreteFunction) -> None:
        saved = self.objects.nodes[position].bare_concrete_function
        try:
            inputs = call_structure(arguments_of(function))
            name, specs = self._concrete(function, inputs, function.structured_outputs)
            encode_parameters(function.python_signature, None, saved.function_spec)
        except IndescribableError:  # It is then called with its tensors alone.
            flat: Any = tuple(function.inputs), {}
            name, specs = self._concrete(function, flat, function.structured_outputs)
        saved.concrete_function_name, saved.allowed_positional_arguments = name, len(specs)
        saved.argument_keywords.extend(str(spec.name) for spec in specs)

    def _signature(self, name: str, function: ConcreteFunction) -> int:
        """A signature takes keywords and gives a dict."""
        inputs = dict(zip(input_keys(function), function.inputs, strict=True))
        outputs = dict(zip(output_keys(function), function.outputs, strict=True))
        for handle in function.captures:
            self._bound_input(handle)
        self.builder.add_signature(name, function)
        concrete, _ = self._concrete(function, ((), inputs), outputs, is_signature=True)
        saved = self.objects.nodes[position := self._add()].bare_concrete_function
        saved.concrete_function_name = concrete
        saved.allowed_positional_arguments = int(len(inputs) == 1)
        saved.argument_keywords.extend(sorted(inputs))
        return position

    def _concrete(
        self, function: ConcreteFunction, inputs: Any, outputs: Any, *, is_signature: bool = False
    ) -> tuple[str, list[TensorSpec]]:
        """Add a trace, with its tensors in the order of these structures. Gives its name."""
        saved = protos.SavedConcreteFunction()
        given = encode(inputs, saved.canonicalized_input_signature)
        returned = encode(outputs, saved.output_signature)
        if len(given) != len(function.inputs) or len(returned) != len(function.outputs):
            raise IndescribableError(
                "a SavedModel cannot describe tensors in a container's attributes"
            )
        saved.bound_inputs.extend([self._bound_input(x) for x in function.captures])
        if is_signature:
            fields = saved.canonicalized_input_signature.tuple_value.values[1].dict_value.fields
            for key, spec in (*fields.items(), *saved.output_signature.dict_value.fields.items()):
                spec.tensor_spec_value.name = key
        definition, described = function.as_definition(), self.objects.concrete_functions
        is_direct = (given, returned) == (function.inputs, function.outputs) and not is_signature
        # Traces that are equal but for their Variables or Python values have one name.
        if not is_direct or described.get(exported_name(definition.name), saved) != saved:
            label = "signature_wrapper" if is_signature else "wrapper"
            definition = _wrapper(f"{label}_{len(described)}", function, given, returned)
        self.builder.graph.library.add(definition)
        described[name := exported_name(definition.name)].CopyFrom(saved)
        return name, given

    def _bound_input(self, handle: Tensor) -> int:
        held = self.builder.held(handle)
        if held not in self._state:
            path, position = (_UNTRACKED, str(len(self._untracked))), self._add()
            self._state[held] = position
            self._untracked.append(position)
            if isinstance(handle, AssetPath):
                self._write_asset(position, handle)
            elif isinstance(held, variables.VariableResource):
                self._write_variable(position, handle, path)
            else:
                self._write_table(position, handle, path, None)
        return self._state[held]

    def _list_variables(self, root: Any, taken: Mapping[str, int]) -> None:
        """A loaded object has no methods, so the root gets lists, as Keras's exports have."""
        nodes = self.objects.nodes
        own = (
            [x for x in members(root) if isinstance(x, Variable)]
            if isinstance(root, Module)
            else []
        )
        found = [self._state[self.builder.held(x.handle)] for x in own]
        found += [i for i, node in enumerate(nodes) if node.HasField("variable")]
        found = list(dict.fromkeys(found))
        lists = {
            "variables": found,
            "trainable_variables": [i for i in found if nodes[i].variable.trainable],
            "non_trainable_variables": [i for i in found if not nodes[i].variable.trainable],
        }
        if self._untracked and _UNTRACKED in taken:
            raise InvalidArgumentError(
                f"a SavedModel keeps the attribute {_UNTRACKED!r} for its own"
            )
        lists |= {_UNTRACKED: self._untracked} if self._untracked else {}
        for name, positions in lists.items():
            if name not in taken:
                children = {str(index): position for index, position in enumerate(positions)}
                self._link(0, {name: self._add(LIST, children)})


def set_user_object(node: protos.SavedObject, identifier: str) -> None:
    node.user_object.identifier = identifier
    node.user_object.version.producer = node.user_object.version.min_consumer = 1


def _identifier(value: Any) -> str:
    if isinstance(value, Trackable) or not isinstance(value, Mapping | Sequence):
        return GENERIC
    if isinstance(value, Mapping):
        return "trackable_dict_wrapper"
    return "trackable_tuple_wrapper" if isinstance(value, tuple) else LIST


def _signatures(root: Any, given: Any) -> dict[str, ConcreteFunction]:
    """By default, the root's only function that has an input signature and gives tensors."""
    if given is None and isinstance(own := vars(root).get("signatures"), TensorSignatures):
        given = own
    if given is None:
        objects = track(root, functions=True)
        functions = [objects[x].value for x in set(objects[0].children.values())]
        ready = [
            as_concrete(x)
            for x in filter(is_function, functions)
            if isinstance(x, ConcreteFunction) or getattr(x, "input_signature", None) is not None
        ]
        return {DEFAULT_SIGNATURE: ready[0]} if len(ready) == 1 and ready[0].outputs else {}
    named = given if isinstance(given, Mapping) else {DEFAULT_SIGNATURE: given}
    return {name: as_concrete(function) for name, function in named.items()}


def _traced(function: Callable[..., Any], *specs: TensorSpec) -> ConcreteFunction:
    return TracedFunction(function, None).get_concrete_function(*specs)


def _vagueness(trace: ConcreteFunction) -> tuple[int, int]:
    shapes = [spec.shape.dims for spec in trace.inputs]
    return shapes.count(None), sum(dims.count(None) for dims in shapes if dims)


def _wrapper(
    label: str,
    function: ConcreteFunction,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
) -> Definition:
    """A function that calls a trace, and has its inputs and outputs in these orders."""
    graph = FunctionGraph(label)
    given = {x.name: graph.add_parameter(Fact(x.dtype, x.shape), str(x.name)) for x in inputs}
    captures = [graph.add_parameter(x.fact.without_value(), "capture") for x in function.captures]
    arguments = [*(given[spec.name] for spec in function.inputs), *captures]
    call = graph.apply(function.as_definition(), arguments, None, None)
    results = dict(zip((spec.name for spec in function.outputs), call.outputs, strict=True))
    names = [str(spec.name) for spec in outputs]
    return graph.finish([results[name] for name in names], names).definition
