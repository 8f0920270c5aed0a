"""Function: a FunctionDef as an object that can be made from a graph, changed and called."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..graph.body import Body
from ..graph.branching import call_type
from ..graph.graph import Graph
from ..graph.library import Definition, FunctionLibrary, as_definition
from ..graph.operands import bind_operands, call_failure
from ..graph.operation import GraphTensor, Operation
from ..graph.seam import apply, current_handler
from ..graph.tensor import Tensor
from ..opdefs.binding import group
from ..opdefs.effects import Effect, is_known_to
from ..opdefs.registry import find_spec
from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.attrs import FunctionRef, coerce_attr, decode_attr, encode_attr, public_attr
from ..schemas.errors import (
    Error,
    InvalidArgumentError,
    OutOfRangeError,
    PermissionDeniedError,
    did_you_mean,
)
from ..schemas.messages import as_message
from ..schemas.public import public
from .bodies import body_of
from .writing import with_hash, write_function


@public("__init__ from_graph from_library name description function_def get_attr set_attr")
class Function:
    """A FunctionDef that can be called. `source` is one, its bytes, or a concrete function."""

    def __init__(self, source: Any) -> None:
        self._definition = as_definition(source)

    @staticmethod
    def from_library(owner: Any, name: str) -> Function:
        """A function of a graph's or a context's library, with the functions that it calls."""
        library = FunctionLibrary()
        definition = library.get(library.add(owner.library.get(name)))
        check_may_wrap(definition, owner)
        return Function(definition)

    @staticmethod
    @explains_arguments
    def from_graph(
        graph: Graph,
        name: str,
        inputs: Tensor | Sequence[Any],
        outputs: Tensor | Sequence[Any],
        *,
        operations: Iterable[Any] | None = None,
        prune: bool = False,
        output_names: Sequence[str] | None = None,
        control_outputs: Sequence[Any] = (),
        description: str = "",
        append_hash: bool = False,
    ) -> Function:
        """Part of a graph, whose tensors and operations are given as objects or by name.

        The body is `operations`; with `prune`, what the outputs need; and otherwise every node
        but the inputs' producers. `control_outputs` run on every call. `append_hash` adds a
        hash of the definition to the name.
        """
        inputs, outputs = ([x] if isinstance(x, str | Tensor) else x for x in (inputs, outputs))
        try:
            body = Body(
                graph,
                tuple(_tensor(graph, item) for item in inputs),
                tuple(_tensor(graph, item) for item in outputs),
                tuple(_operation(graph, item) for item in control_outputs),
            )
            if len(set(body.inputs)) < len(body.inputs):
                raise InvalidArgumentError("one tensor is given as two of its inputs")
            if output_names is not None and len(output_names) != len(outputs):
                raise InvalidArgumentError(
                    f"has {len(outputs)} outputs, but {len(output_names)} names"
                )
            members = _members(body, operations, prune)
            function_def = write_function(body, members, output_names)
        except Error as error:
            raise error.within(f"function {name!r}") from None
        function_def.signature.description = description
        function_def.signature.name = with_hash(name, function_def) if append_hash else name
        library = FunctionLibrary()
        for callee in Definition(function_def, graph.library).callees():
            library.add(callee)
        definition = Definition(function_def, library)
        check_may_wrap(definition, graph)
        return Function(definition)

    @property
    def name(self) -> str:
        """The op type by which a graph or a context that holds it calls it."""
        return self._definition.name

    @property
    def description(self) -> str:
        """The description in its signature."""
        return self._definition.function_def.signature.description

    @property
    def function_def(self) -> protos.FunctionDef:
        """A copy of its definition."""
        return as_message(protos.FunctionDef, self._definition.function_def)

    def get_attr(self, name: str) -> Any:
        """One of the FunctionDef's own attrs."""
        attrs = self._definition.function_def.attr
        if name not in attrs:
            problem = f"the function {self.name!r} has no attr {name!r}"
            raise InvalidArgumentError(problem, hint=did_you_mean(name, attrs))
        return public_attr(decode_attr(attrs[name]))

    def set_attr(self, name: str, value: Any) -> None:
        """Add or change an attr. Copies that a graph or a context holds do not change."""
        function_def = self.function_def
        function_def.attr[name].Clear()
        encode_attr(coerce_attr(value), function_def.attr[name])
        self._definition = Definition(function_def, self._definition.library)

    def as_definition(self) -> Definition:
        return self._definition

    def as_function_ref(self) -> FunctionRef:
        return self._definition.as_function_ref()

    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        """Call it, for one result or a tuple. Keywords give values to the signature's attrs."""
        definition, spec = self._definition, self._definition.spec
        try:
            binding, operands = bind_operands(spec, inputs, attrs)
            function = FunctionRef(spec.name, {x: binding.attrs[x] for x in spec.attrs}, definition)
            body = body_of(function, definition.library)
        except Error as error:
            raise call_failure(error, spec, name, inputs) from None
        graph = current_handler().destination
        if isinstance(graph, Graph) and _has_unlisted_effects(definition, body):
            # An indirect call would be pruned of them, here and in TensorFlow.
            graph.library.include(definition)
            outputs = apply(spec.name, group(operands, binding.input_layout), attrs, name).outputs
        else:
            call_attrs = {"f": function, "Tout": binding.output_dtypes}
            outputs = apply(call_type(spec.is_stateful), [list(operands)], call_attrs, name).outputs
        for tensor, result in zip(outputs, body.outputs, strict=True):
            if isinstance(tensor, GraphTensor):
                tensor.fact.shape, tensor.fact.contents = result.shape, result.fact.contents
        results = group(outputs, binding.output_layout)
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        return f"<Function {self.name!r}>"


def _has_unlisted_effects(definition: Definition, body: Body) -> bool:
    """Whether it has no control outputs, and stateful nodes that no output needs."""
    if not body.targets or definition.function_def.signature.control_output:
        return False
    return not set(body.targets) <= set(body._replace(targets=()).operations())


def check_may_wrap(definition: Definition, owner: Any) -> None:
    """A function runs with its caller's rights and versions, and not with a loaded model's."""
    if getattr(owner, "own_files", None) is None:
        return
    owner.versions.check_readable()
    library = definition.library
    for function in (definition, *map(library.get, library)):
        for node in function.function_def.node_def:
            prints_to_file = (
                node.op == "PrintV2"
                and "output_stream" in node.attr
                and node.attr["output_stream"].s.startswith(b"file:")
            )
            spec = find_spec(node.op)
            if prints_to_file or (
                spec and is_known_to(spec, Effect.READS_FILE | Effect.WRITES_FILE)
            ):
                raise PermissionDeniedError(
                    f"cannot wrap the loaded {node.op} {node.name!r}, which uses files",
                    hint="Run it in the model's Session, which limits the files that it may touch.",
                )


def _tensor(graph: Graph, item: Any) -> GraphTensor:
    if isinstance(item, str):
        node, _, index = item.partition(":")
        if node in graph and index.isdecimal() and item not in graph:
            raise OutOfRangeError(f"{node!r} has no output {index}")
        item = graph[item if index else f"{item}:0"]
    if not isinstance(item, GraphTensor) or item.graph is not graph:
        raise InvalidArgumentError(f"{item!r:.80} is not a tensor of the graph")
    return item


def _operation(graph: Graph, item: Any) -> Operation:
    item = graph[item] if isinstance(item, str) else item
    item = item.op if isinstance(item, GraphTensor) else item
    if not isinstance(item, Operation) or item.graph is not graph:
        raise InvalidArgumentError(f"{item!r:.80} is not an operation of the graph")
    return item


def _members(body: Body, operations: Iterable[Any] | None, prune: bool) -> list[Operation]:
    if operations is not None:
        return list(dict.fromkeys(_operation(body.graph, item) for item in operations))
    if prune:
        return body.operations()
    producers = {tensor.op for tensor in body.inputs}
    for op in producers:
        if len(op.outputs) > 1:
            raise InvalidArgumentError(
                f"its input comes from {op.name!r}, which has other outputs",
                hint="Pass prune=True, or list the operations of the body.",
            )
    return [op for op in body.graph if op not in producers]
