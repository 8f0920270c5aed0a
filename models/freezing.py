"""One signature as a graph that needs no other file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..function.exporting import as_graph
from ..function.inlining import simplify
from ..graph.body import Body
from ..graph.builder import add_constant
from ..graph.graph import Graph
from ..graph.nodes import NodeTable, is_valid_name
from ..graph.operation import GraphTensor, Operation
from ..graph.order import PLACEHOLDERS, VARIABLES
from ..opdefs import registry
from ..opdefs.binding import bind_node
from ..opdefs.effects import Effect, is_known_to
from ..schemas.errors import Error, InvalidArgumentError
from ..schemas.tensors import Literal
from ..session.session import Session
from .constants import SIMPLIFYING, become, with_constants
from .diagnosis import MAX_MESSAGE_BYTES
from .function_signatures import with_trace_as_signature
from .model import Model
from .model_building import model_of
from .open_calls import name_readably
from .saved_functions import SavedFunction
from .saved_objects import CallableObject
from .signature_functions import TensorSignature
from .signatures import DEFAULT_SIGNATURE, Signature
from .state import TABLE_OPS, table_contents, table_op, variable_in
from .wire_format import too_large


def freeze(function: Any, *, session: Session | None = None) -> Graph:
    """A signature, a saved function or a concrete one as a graph, with its variables as constants.

    Inputs and outputs answer to their keys, as in 'x:0', and to their former tensor names. Lookup
    tables fill themselves. Values come from `session`, or else are those that a call would see.
    """
    if isinstance(function, Model | Graph):
        hint = "Pass one of a model's `signatures` or functions, or use opweave.workbench.freeze."
        raise InvalidArgumentError(f"freeze needs a function, not {function!r}", hint=hint)
    if isinstance(function, CallableObject):
        function = vars(function)["__call__"]
    if isinstance(function, TensorSignature):
        function = function.signature
    if not isinstance(function, Signature | SavedFunction):
        function = model_of({DEFAULT_SIGNATURE: function}).signatures[DEFAULT_SIGNATURE]
    name = function.name if isinstance(function, Signature) else function.label
    try:
        if isinstance(function, Signature):
            return _frozen(function, function.model.source_of_values(session))
        model = Model(function.state.graph, function.state.metadata)
        values = model.source_of_values(session or function.state.session)
        model = with_trace_as_signature(model, name, function.usual_trace())
        return _frozen(model.signatures[name], values)
    except Error as error:
        raise error.within(f"cannot freeze {name!r}") from None


def _frozen(signature: Signature, session: Session) -> Graph:
    original = signature.body()
    body = simplify(original, SIMPLIFYING)
    operations = body.operations()
    if unfed := [op.name for op in operations if op.type in PLACEHOLDERS]:
        raise InvalidArgumentError(f"it needs the placeholders {unfed}, which are not its inputs")
    values = {
        op: Literal.adopt(variable_in(session, op).read(), op.attrs["dtype"])
        for op in operations
        if op.type in VARIABLES and not op.defect
    }
    body, weights = with_constants(body, values), set(values.values())
    for op in body.operations():
        if op.type in TABLE_OPS:
            _embed_table(op, session)
    constants = [op.attrs["value"] for op in body.operations() if op.type == "Const"]
    size = sum(literal.array.nbytes for literal in constants if literal in weights)
    if size > MAX_MESSAGE_BYTES:
        raise too_large(f"its {size:,} bytes of weights")
    return as_graph(_named(body, original, signature), original.graph)


def _embed_table(table: Operation, session: Session) -> None:
    """Make its readers wait for an import, which a static table skips once it is filled."""
    graph, handle = table.graph, table.outputs[0]
    readers = handle.consumers
    if any(is_known_to(reader.binding.spec, Effect.INITIALIZES_TABLE) for reader in readers):
        return
    keys, values = table_contents(session, table)
    if table.type.removesuffix("V2") == "MutableHashTable" and keys.size:
        table.type = table.type.removeprefix("Mutable")
    private = {"container": "", "shared_name": "", "use_node_name_sharing": False}
    table.binding = bind_node(registry.get_spec(table.type), {**table.attrs, **private})
    contents = [
        add_constant(graph, Literal.adopt(array, table.attrs[dtype]), f"{table.name}/{name}")
        for array, dtype, name in ((keys, "key_dtype", "keys"), (values, "value_dtype", "values"))
    ]
    name = graph.nodes.free_name(f"{table.name}/fill")
    fill = graph.create_op(table_op("LookupTableImport", table), [handle, *contents], name=name)
    for reader in readers:
        reader.control_inputs += (fill,)


def _named(body: Body, original: Body, signature: Signature) -> Body:
    """The frozen nodes, with the names that the signature's tensors had and the keys' too."""
    frozen = dict(zip(original.inputs + original.outputs, body.inputs + body.outputs, strict=True))
    aliases: dict[str, dict[int, GraphTensor]] = {}
    for before, after in frozen.items():
        aliases.setdefault(before.op.name, {})[before.index] = after
    by_name = {before.name: after for before, after in frozen.items()}
    input_keys: dict[GraphTensor, str] = {}
    for key, name in signature.inputs.items():
        if name in by_name and is_valid_name(key) and key not in aliases:
            input_keys[by_name[name]] = key
    for key, name in signature.outputs.items():
        if name in by_name and is_valid_name(key) and key not in input_keys.values():
            aliases.setdefault(key, {0: by_name[name]})
    names = NodeTable()
    for name in (*aliases, *input_keys.values()):
        names.reserve(name)
    name_readably(body, names)

    ends = [tensor.op for tensor in body.inputs]
    for tensor in body.inputs:  # Those of a node that also has outputs are fed by key alone.
        tensor.op.name = input_keys.get(tensor) or names.free_name(tensor.op.name)
    fed = {tensor.name for tensor in original.inputs}
    for name, tensors in aliases.items():
        is_fed = fed.issuperset(f"{name}:{index}" for index in tensors)
        ends.append(
            _fed_alias(name, tensors, input_keys, names) if is_fed else _alias(name, tensors)
        )
    return Body(body.graph, (), (), (*ends, *body.targets))


def _fed_alias(
    name: str, inputs: dict[int, GraphTensor], keys: dict[GraphTensor, str], names: NodeTable
) -> Operation:
    """Inputs come from placeholders named by their keys, through a node that can be fed too."""
    only = inputs[0].op if set(inputs) == {0} else None
    if only and inputs[0] not in keys:
        only.name = name
        return only
    placeholders = {}
    for index, tensor in inputs.items():
        key = keys.get(tensor) or names.free_name(f"{name}/{index}")
        placeholders[index] = Operation(
            tensor.graph, key, tensor.op.binding, (), [tensor.fact]
        ).outputs[0]
    if only:
        only.name = name
        become(only, "Identity", (placeholders[0],))
        return only
    alias = _alias(name, placeholders)
    for index, tensor in inputs.items():
        tensor.op.name = names.free_name(f"{name}/read_{index}")
        become(tensor.op, "Identity", (alias.outputs[index],))
    return alias


def _alias(name: str, tensors: Mapping[int, GraphTensor]) -> Operation:
    """A node that has these tensors at these output positions."""
    graph = next(iter(tensors.values())).graph
    inputs: Sequence[GraphTensor] = [
        tensors[index]
        if index in tensors
        else add_constant(graph, Literal.of("not frozen"), f"{name}/unused")
        for index in range(max(tensors) + 1)
    ]
    types = tuple(tensor.dtype.base for tensor in inputs)
    op_type, attrs = (
        ("IdentityN", {"T": types}) if len(types) > 1 else ("Identity", {"T": types[0]})
    )
    binding = bind_node(registry.get_spec(op_type), attrs)
    return Operation(graph, name, binding, tuple(inputs), [tensor.fact for tensor in inputs])
