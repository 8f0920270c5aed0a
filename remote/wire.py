"""Serialization of requests and replies.

Ray passes bytes through, and would be slower at serializing the same objects itself. Large arrays
stay outside the bytes, so that they go through its object store.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from ..function.inlining import with_definitions
from ..function.writing import GraphFunction
from ..graph.body import Body
from ..graph.builder import add_placeholder
from ..graph.graph import Graph
from ..graph.library import Definition, FunctionLibrary
from ..graph.operation import GraphTensor, Operation
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..opdefs.facts import Fact
from ..opdefs.failures import Location
from ..opdefs.spec import OpSpec
from ..schemas import protos
from ..schemas.errors import Error, InvalidArgumentError, NotFoundError
from ..schemas.tensors import Literal

Packet: TypeAlias = "bytes | list[Any]"

VERSION: str = sys.modules[__name__.partition(".")[0]].__version__
"""Client and worker must have the same version, since the wire format is not stable."""
LARGEST_INLINE_BYTES = 64 << 10
OP_CACHE_SIZE, _MAX_CACHED_OP_BYTES = 1024, 2048


def pack(value: Any) -> Packet:
    file, large = io.BytesIO(), []

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= LARGEST_INLINE_BYTES:
            return True
        large.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    try:
        _Pickler(file, 5, buffer_callback=stays_inline).dump(value)
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise InvalidArgumentError(f"a value cannot be sent to another task: {error}") from None
    return [file.getvalue(), *large] if large else file.getvalue()


def unpack(packet: Packet) -> Any:
    if isinstance(packet, bytes):
        return pickle.loads(packet)
    # An array that stayed in the object store would hold that space for as long as it lives.
    return pickle.loads(packet[0], buffers=[array.copy() for array in packet[1:]])


def is_cacheable(description: Packet) -> TypeGuard[bytes]:
    """Whether a packed op is small enough to cache. A constant may be of any size."""
    return isinstance(description, bytes) and len(description) <= _MAX_CACHED_OP_BYTES


def enveloped(header: tuple[Any, ...], packet: Packet) -> Packet:
    """Join a header and a packet, since one argument costs Ray less than two.

    The header can be read even if the packet cannot be unpickled.
    """
    if isinstance(packet, bytes):
        return pickle.dumps((header, packet))
    return [pickle.dumps((header, packet[0])), *packet[1:]]


def opened(envelope: Packet) -> tuple[tuple[Any, ...], Packet]:
    if isinstance(envelope, bytes):
        return pickle.loads(envelope)
    header, inline = pickle.loads(envelope[0])
    return header, [inline, *envelope[1:]]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if reduce := _REDUCERS.get(type(value)):
            return reduce(value)
        if isinstance(value, Error):  # The other side may not have a user's subclass.
            kind = next(x for x in type(value).__mro__ if x.__module__ == Error.__module__)
            return kind, *Error.__reduce__(value)[1:]
        if isinstance(value, GraphFunction):
            attrs = {name: attr.SerializeToString() for name, attr in value.attrs.items()}
            return _graph_function, (value.label, value.body, attrs)
        if isinstance(value, Definition):
            library, message = FunctionLibrary(), protos.FunctionDefLibrary()
            library.add(value)
            library.write_to(message)
            return _definition, (value.name, message.SerializeToString())
        return NotImplemented


class _Node(NamedTuple):
    """An operation with numbers for its edges, so that pickling a graph does not recurse."""

    name: str
    type: str
    binding: Binding
    inputs: list[int]
    controls: list[int]
    facts: list[Fact]
    device: str
    location: Location | None
    defect: Error | None
    lineage: str


def _reduce_body(body: Body) -> Any:
    operations = body.operations()
    made = [*body.inputs, *(tensor for op in operations for tensor in op.outputs)]
    tensors: dict[GraphTensor, int] = {}
    for number, tensor in enumerate(made):
        tensors.setdefault(tensor, number)
    numbers = {op: number for number, op in enumerate(operations)}
    nodes = [
        _Node(
            op.name,
            op.type,
            _self_contained(op),
            [tensors[x] for x in op.inputs if x in tensors],
            [numbers[x] for x in op.control_inputs if x in numbers],
            [x.fact for x in op.outputs],
            op.device,
            op.location,
            op.defect,
            op.lineage,
        )
        for op in operations
    ]
    inputs = [(tensor.op.name, tensor.fact) for tensor in body.inputs]
    targets = [numbers[op] for op in body.targets if op in numbers]
    return _body, (inputs, nodes, [tensors[x] for x in body.outputs], targets)


def _self_contained(op: Operation) -> Binding:
    is_call = not op.defect and (op.binding.functions or op.binding.spec.is_function)
    return with_definitions(op.binding, op.graph.library) if is_call else op.binding


def _body(
    inputs: Sequence[tuple[str, Fact]], nodes: Sequence[_Node], outputs: list[int], ends: list[int]
) -> Body:
    graph = Graph()
    tensors = [add_placeholder(graph, fact, name) for name, fact in inputs]
    operations = []
    for node in nodes:
        is_taken = node.name in graph.nodes.by_name
        name = graph.nodes.free_name(node.name) if is_taken else node.name
        op = Operation(graph, name, node.binding, (), node.facts, (), node.device, node.location)
        op.type, op.defect, op.lineage = node.type, node.defect, node.lineage
        operations.append(op)
        tensors += op.outputs
        graph.nodes.add(op)
    for op, node in zip(operations, nodes, strict=True):  # A loop has edges that point backwards.
        controls = tuple(operations[x] for x in node.controls)
        graph.nodes.rewire(op, tuple(tensors[x] for x in node.inputs), controls)
    results, targets = (tensors[x] for x in outputs), (operations[x] for x in ends)
    return Body(graph, tuple(tensors[: len(inputs)]), tuple(results), tuple(targets))


def _reduce_spec(spec: OpSpec) -> Any:
    if registry.find_spec(spec.name) is spec:
        return _registered_spec, (spec.name,)
    return _own_spec, (spec.op_def.SerializeToString(), spec.is_function)


def _registered_spec(op_type: str) -> OpSpec:
    if (spec := registry.find_spec(op_type)) is None:
        raise NotFoundError(
            f"the op {op_type!r} is not registered on this worker",
            hint="Name the module that registers it in the worker's `plugins`.",
        )
    return spec


def _own_spec(op_def: bytes, is_function: bool) -> OpSpec:
    return OpSpec(protos.OpDef.FromString(op_def), is_function=is_function)


def _graph_function(label: str, body: Body, attrs: dict[str, bytes]) -> GraphFunction:
    values = {name: protos.AttrValue.FromString(data) for name, data in attrs.items()}
    return GraphFunction(label, body, None, values)


def _definition(name: str, functions: bytes) -> Definition:
    library = FunctionLibrary()
    library.add_proto(protos.FunctionDefLibrary.FromString(functions), tolerant=True)
    return library.get(name)


_REDUCERS: dict[type, Any] = {
    Binding: lambda x: (bind_node, (x.spec, x.attrs)),
    Body: _reduce_body,
    Fact: lambda x: (Fact, (x.dtype, x.shape, x.contents)),
    Literal: lambda x: (Literal.adopt, (x.array, x.dtype)),
    OpSpec: _reduce_spec,
}
