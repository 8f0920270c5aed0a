"""The tensors through which a model is used, whether or not it has signatures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..function.bodies import body_of
from ..graph.body import Body
from ..graph.editing.roles import FEEDABLE, NameList, by_name, likely_outputs, listed, tensor_named
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.operation import GraphTensor
from ..models.entry_points import callable_functions, choices_described, trace_named
from ..models.function_signatures import with_trace_as_signature
from ..models.loading import load
from ..models.model import Model
from ..models.signatures import DEFAULT_SIGNATURE, Names, Signature
from ..opdefs.kernels import has_kernel
from ..schemas import protos
from ..schemas.errors import (
    Error,
    InvalidArgumentError,
    MissingKeyError,
    NotFoundError,
    did_you_mean,
)
from ..session.access import PathLike
from .feeds import as_feed

Source: TypeAlias = "Model | Graph | PathLike"
_HUB_DEFAULT = "default"


def as_model(source: Source) -> Model:
    if isinstance(source, Model):
        return source
    return Model(source) if isinstance(source, Graph) else load(source)


def with_function(model: Model, name: str | None) -> Model:
    """If the name is a saved function's and no signature's, a copy that has it as its signature.

    With no name, a model that has no signature gets its `__call__`, or its only function.
    """
    objects = model.metadata.proto.object_graph_def
    if not objects.nodes or name in model.signatures or (name is None and model.signatures):
        return model
    functions = callable_functions(objects)
    default = next(iter(functions)) if len(functions) == 1 else "__call__"
    if (trace := trace_named(objects, default if name is None else name)) is None:
        return model
    return with_trace_as_signature(model, name or DEFAULT_SIGNATURE, trace)


def all_nodes(graph_def: protos.GraphDef) -> Iterator[protos.NodeDef]:
    """Those of its functions too."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def op_types(graph: Graph) -> list[str]:
    """The type of each node, in the graph and in its functions."""
    functions = [graph.library.get(name).function_def for name in graph.library]
    return [op.type for op in graph] + [node.op for each in functions for node in each.node_def]


def function_bodies(graph: Graph) -> Iterator[tuple[Definition, Body | Error | None]]:
    """Each function with its body, or what is wrong with it. A generic function has none."""
    for definition in map(graph.library.get, graph.library):
        try:
            is_generic = bool(definition.spec.attrs)
            body = None if is_generic else body_of(definition.as_function_ref(), graph.library)
        except Error as error:
            yield definition, error
        else:
            yield definition, body


def can_run(op_type: str) -> bool:
    return op_type == "SymbolicGradient" or has_kernel(op_type)  # Planning makes that one a call.


def key_of(tensor: GraphTensor) -> str:
    return tensor.name if tensor.index else tensor.op.name


def flat_keys(tensors: Mapping[str, Names]) -> dict[str, str]:
    """The parts of a sparse or ragged tensor get keys such as 'x.indices' and 'x.0'."""
    flat = {}
    for key, names in tensors.items():
        if isinstance(names, str):
            flat[key] = names
        else:
            labels = getattr(names, "_fields", range(len(names)))
            flat |= flat_keys({f"{key}.{a}": b for a, b in zip(labels, names, strict=True)})
    return flat


class Ports(NamedTuple):
    """Tensors by key. The key is a signature's, or else the tensor's name without ':0'."""

    model: Model
    inputs: dict[str, GraphTensor]
    outputs: dict[str, GraphTensor]
    signature: str | None

    def input_key(self, name: str) -> str:
        """The key for an input's key or tensor name."""
        if key := _key_in(self.inputs, name):
            return key
        keys = ", ".join(map(repr, self.inputs)) or "none"
        hint = did_you_mean(name, self.inputs) or f"The inputs: {keys:.300}."
        raise NotFoundError(f"there is no input {name!r}", hint=hint)

    def keyed(self, values: Mapping[Any, Any] | None) -> dict[str, Any]:
        """Put values under their inputs' keys. Files and dicts of features become strings."""
        keyed = {self.input_key(name): value for name, value in by_name(values or {}).items()}
        return {key: as_feed(self.inputs[key], value) for key, value in keyed.items()}


def ports_of(
    source: Source,
    signature: str | None = None,
    inputs: NameList = (),
    outputs: NameList = (),
) -> Ports:
    """Those that are named, with the signature's or the likely ones where none are.

    Any placeholder that the outputs need is an input too. A name may be a key of the signature,
    or lie inside a function that it calls.
    """
    model, inputs, outputs = as_model(source), listed(inputs), listed(outputs)
    if signature is not None or not outputs or not all(x in model.graph for x in outputs):
        model = with_function(model, signature)
    chosen = _chosen_signature(model, signature, is_needed=not outputs)
    in_keys, out_keys = map(flat_keys, (chosen.inputs, chosen.outputs) if chosen else ({}, {}))
    known = {*in_keys, *out_keys}
    if model.signatures and not all(x in known or x in model.graph for x in (*inputs, *outputs)):
        model = model.inlined()
    graph = model.graph
    if outputs:
        results = dict(_entry(graph, out_keys, name) for name in outputs)
    elif chosen:
        found = {key: graph[name] for key, name in out_keys.items()}
        results = {key: item for key, item in found.items() if isinstance(item, GraphTensor)}
    else:
        results = {key_of(tensor): tensor for tensor in likely_outputs(graph)}
    if not results:
        raise InvalidArgumentError("the model has no evident outputs", hint="Name them.")
    given = dict(_entry(graph, in_keys, name) for name in inputs)
    if chosen and not (inputs or outputs):
        given = {key: tensor_named(graph, name) for key, name in in_keys.items()}
    body = Body(graph, tuple(given.values()), tuple(results.values()))
    key_by_name = {name: key for key, name in in_keys.items()}
    declared = {graph[name] for name in key_by_name if name in graph}
    for tensor in _needed_inputs(body, declared, with_defaults=not chosen):
        given[key_by_name.get(tensor.name) or key_of(tensor)] = tensor
    return Ports(model, given, results, chosen.name if chosen else None)


def _needed_inputs(
    body: Body, declared: set[GraphTensor], *, with_defaults: bool
) -> list[GraphTensor]:
    operations = body._replace(inputs=(*body.inputs, *declared)).operations()
    read = [*(tensor for op in operations for tensor in op.inputs), *body.outputs]
    kinds = FEEDABLE if with_defaults else FEEDABLE - {"PlaceholderWithDefault"}
    found = [tensor for tensor in read if tensor in declared]
    found += [op.outputs[0] for op in operations if op.type in kinds]
    fed = set(body.inputs)
    return [tensor for tensor in dict.fromkeys(found) if tensor not in fed]


def _chosen_signature(model: Model, name: str | None, *, is_needed: bool) -> Signature | None:
    signatures = model.signatures
    has_objects = bool(model.metadata.proto.object_graph_def.nodes)
    if name is not None and name not in signatures and has_objects:
        hint = choices_described(model)
        raise MissingKeyError(f"the model has no signature or function {name!r}", hint=hint)
    if name is not None:
        return signatures[name]
    if is_needed and has_objects and not signatures:
        raise InvalidArgumentError(
            "the model has no signature and no __call__", hint=choices_described(model)
        )
    if len(signatures) == 1:
        return next(iter(signatures.values()))
    if default := signatures.get(DEFAULT_SIGNATURE) or signatures.get(_HUB_DEFAULT):
        return default
    if signatures and is_needed:
        raise InvalidArgumentError(
            f"the model has {len(signatures)} signatures, and none is {DEFAULT_SIGNATURE!r}",
            hint=f"Choose a signature: {', '.join(map(repr, signatures))}.",
        )
    return None


def _entry(graph: Graph, keys: Mapping[str, str], name: str) -> tuple[str, GraphTensor]:
    if name not in keys and name not in graph and (hint := did_you_mean(name, keys)):
        raise NotFoundError(f"there is no key or tensor {name!r}", hint=hint)
    tensor = tensor_named(graph, keys.get(name, name))
    key_by_name = {stored: key for key, stored in keys.items()}
    return name if name in keys else key_by_name.get(tensor.name) or key_of(tensor), tensor


def _key_in(tensors: Mapping[str, GraphTensor], name: str) -> str | None:
    if name in tensors:
        return name
    return next((key for key, x in tensors.items() if name in (x.name, key_of(x))), None)
