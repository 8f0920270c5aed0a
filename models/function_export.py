"""Give a graph's functions the form in which TensorFlow's loader can differentiate them.

It learns the shapes of a call's results only from attrs. And to differentiate a branch or a loop,
it rebuilds the body, and loses what it knew of the tensors there. It keeps the functions that the
body calls, so two kinds of node move into functions of their own: a custom gradient that captures
tensors, and control flow that uses variables inside other control flow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..function.bodies import body_of
from ..function.specs import TensorSpec
from ..function.writing import GraphFunction, with_hash, write_function
from ..graph import overrides
from ..graph.body import Body
from ..graph.branching import BRANCHES, LOOPS, call_type
from ..graph.builder import add_placeholder
from ..graph.graph import Graph
from ..graph.library import SHAPE_HINT, Definition, FunctionLibrary
from ..graph.operation import Operation
from ..graph.renaming import rename_functions
from ..schemas import protos
from ..schemas.attrs import encode_attr
from ..schemas.dtypes import as_dtype, resource
from .structure_encoding import encode


def exported_name(name: str) -> str:
    """The exported function differs from the traced one, and both may meet in one graph."""
    return f"{name}_saved"


class _Gradient(NamedTuple):
    function: protos.FunctionDef
    results: Sequence[int] | None
    """The input to which each result belongs, unless there is one for each."""
    captures: Sequence[str] = ()
    """Arguments of the function named `holder`."""
    holder: str = ""


def export_functions(
    graph_def: protos.GraphDef, library: FunctionLibrary, objects: protos.SavedObjectGraph
) -> None:
    """Rewrite the functions of a GraphDef that `library` wrote, and describe their gradients."""
    exporter = _Exporter(graph_def.library, library)
    nodes = [*graph_def.node, *(x for f in graph_def.library.function for x in f.node_def)]
    blocks = {
        function.name
        for node in nodes
        if node.op in BRANCHES | LOOPS
        for attr in node.attr.values()
        for function in (attr.func, *attr.list.func)
    }
    for function in [*graph_def.library.function]:
        exporter.rewrite(function, is_block=function.signature.name in blocks)
        if function.signature.name not in blocks:
            _give_own_results(function)
    exporter.add_gradient_copies()
    functions = graph_def.library.function
    types = {x.registered_op_type for x in graph_def.library.registered_gradients}
    rename_functions(
        graph_def,
        {x.signature.name: exported_name(x.signature.name) for x in functions},
        {kind: exported_name(kind) for kind in types},
    )
    for gradient in exporter.gradients:
        _describe(gradient, objects)


class _Exporter:
    def __init__(self, proto: protos.FunctionDefLibrary, library: FunctionLibrary) -> None:
        self._proto, self._library = proto, library
        self._functions = {x.signature.name: x for x in proto.function}
        self._registered = {
            x.registered_op_type: x.gradient_func for x in proto.registered_gradients
        }
        self._copies: dict[str, _Gradient] = {}
        self._described: dict[str, _Gradient] = {}

    @property
    def gradients(self) -> list[_Gradient]:
        return list(self._described.values())

    def rewrite(self, function: protos.FunctionDef, *, is_block: bool) -> None:
        definition = self._library.get(function.signature.name)
        operations = _operations(definition, function)
        for index, node in enumerate(function.node_def):
            op = operations[index] if operations else None
            if op and (op.binding.functions or op.binding.spec.is_function):
                encode_attr(tuple([y.shape for y in op.outputs]), node.attr[SHAPE_HINT])
            if op and is_block and op.type in BRANCHES | LOOPS and _takes_resources(op):
                self._outline_control_flow(op, node, function)
            gradient = self._functions.get(
                self._registered.get(overrides.named_by_node(node) or "", "")
            )
            if gradient is None:
                continue
            results = (
                [*node.attr[overrides.RESULTS].list.i] if overrides.RESULTS in node.attr else None
            )
            if op and op.type == "IdentityN" and op.attrs.get(overrides.CAPTURES):
                self._outline_gradient(op, node, _Gradient(gradient, results))
            else:
                self._described[gradient.signature.name] = _Gradient(gradient, results)

    def _outline_control_flow(
        self, op: Operation, node: protos.NodeDef, function: protos.FunctionDef
    ) -> None:
        prefix = f"{node.name}:output:"
        texts = [*function.ret.values(), *(x for other in function.node_def for x in other.input)]
        read = [int(text.removeprefix(prefix)) for text in texts if text.startswith(prefix)]
        holder = _holder(op, node, len(op.inputs), max(read, default=-1) + 1)
        holder.signature.name = with_hash(op.type.lower(), holder)
        self._call(holder, op, node)

    def _outline_gradient(self, op: Operation, node: protos.NodeDef, gradient: _Gradient) -> None:
        """The holder's last arguments are what its own copy of the gradient function captures."""
        count = len(op.inputs) - op.attrs[overrides.CAPTURES]
        plain = protos.NodeDef(op=node.op)
        plain.attr["T"].list.type[:] = node.attr["T"].list.type[:count]
        mark = plain.attr[overrides.GRADIENT_OP_TYPE]
        mark.s = f"{gradient.function.signature.name} {gradient.results}".encode()
        copy = with_hash(gradient.function.signature.name, _holder(op, plain, count, count))
        mark.s = f"CustomGradient-{copy}".encode()
        holder = _holder(op, plain, count, count)
        holder.signature.name = with_hash("custom_gradient", holder)
        captures = [f"{x.name}:0" for x in holder.signature.input_arg[count:]]
        self._copies[copy] = gradient._replace(captures=captures, holder=holder.signature.name)
        self._call(holder, op, node)

    def _call(self, holder: protos.FunctionDef, op: Operation, node: protos.NodeDef) -> None:
        """All these ops call their results `output`, so the node's readers need no change."""
        if holder.signature.name not in self._functions:
            self._functions[holder.signature.name] = holder
            self._proto.function.append(holder)
        outputs = op.outputs[: len(holder.signature.output_arg)]
        node.op = call_type(holder.signature.is_stateful)
        node.ClearField("attr")
        node.attr["f"].func.name = holder.signature.name
        encode_attr(tuple([x.dtype for x in op.inputs]), node.attr["Tin"])
        encode_attr(tuple([y.dtype for y in outputs]), node.attr["Tout"])
        encode_attr(tuple([y.shape for y in outputs]), node.attr[SHAPE_HINT])

    def add_gradient_copies(self) -> None:
        """Called last, since a gradient function may itself have been rewritten."""
        for name, gradient in self._copies.items():
            function = self._proto.function.add()
            function.CopyFrom(gradient.function)
            function.signature.name = name
            self._proto.registered_gradients.add(
                gradient_func=name, registered_op_type=f"CustomGradient-{name}"
            )
            self._described[name] = gradient._replace(function=function)


def _takes_resources(op: Operation) -> bool:
    return any(x.dtype is resource for x in op.inputs)


def _holder(op: Operation, node: protos.NodeDef, used: int, returned: int) -> protos.FunctionDef:
    """A function of all the op's inputs, in which a copy of the node takes the first ones."""
    graph = Graph()
    inputs = tuple(add_placeholder(graph, x.fact.without_value(), "x") for x in op.inputs)
    function = write_function(Body(graph, inputs, ()), [])
    signature = function.signature
    names = [x.name for x in signature.input_arg[:used]]
    function.node_def.add(name="node", op=node.op, input=names).attr.MergeFrom(node.attr)
    for index, tensor in enumerate(op.outputs[:returned]):
        signature.output_arg.add(name=f"output_{index}", type=tensor.dtype.enum)
        function.ret[f"output_{index}"] = f"node:output:{index}"
    if op.binding.spec.is_stateful:
        signature.is_stateful, function.control_ret["node"] = True, "node"
        signature.control_output.append("node")
    return function


def _operations(definition: Definition, function: protos.FunctionDef) -> list[Operation]:
    """An operation for each node, unless the function is from a file and can stay as it is."""
    if isinstance(definition, GraphFunction):
        return definition.body.operations()
    marks = (overrides.CAPTURE_NAMES, overrides.CAPTURES)
    if not any(mark in node.attr for node in function.node_def for mark in marks):
        return []
    body, signature = body_of(definition.as_function_ref(), definition.library), function.signature
    operations = body.operations()
    written = write_function(body, operations, [x.name for x in signature.output_arg])
    written.signature.name = signature.name
    written.attr.MergeFrom(function.attr)
    function.CopyFrom(written)
    return operations


def _give_own_results(function: protos.FunctionDef) -> None:
    """TensorFlow tells a function's results apart by their tensors."""
    taken = {x.name for x in function.signature.input_arg}
    names = taken | {node.name for node in function.node_def}
    for result in function.signature.output_arg:
        source = function.ret[result.name]
        if source in taken and result.type:
            name = f"{result.name}/result"
            while name in names:
                name += "_"
            names.add(name)
            function.node_def.add(name=name, op="Identity", input=[source]).attr[
                "T"
            ].type = result.type
            function.ret[result.name] = f"{name}:output:0"
        taken.add(source)


def _describe(gradient: _Gradient, objects: protos.SavedObjectGraph) -> None:
    """As TensorFlow does: it takes the op, as None, and then a gradient for each output."""
    signature = gradient.function.signature
    saved = objects.concrete_functions[signature.name]
    given = signature.input_arg[: len(signature.input_arg) - len(gradient.captures)]
    inputs = [TensorSpec(None, as_dtype(x.type), x.name) for x in given]
    outputs = [TensorSpec(None, as_dtype(x.type), x.name) for x in signature.output_arg]
    encode(((None, *inputs), {}), saved.canonicalized_input_signature)
    positions = range(len(outputs)) if gradient.results is None else gradient.results
    by_input = dict(zip(positions, outputs, strict=False))
    count = len(outputs) if gradient.results is None else len(inputs)
    encode([by_input.get(index) for index in range(count)], saved.output_signature)
    for name in gradient.captures:
        saved.bound_inputs.append(len(objects.nodes))
        captured = objects.nodes.add().captured_tensor
        captured.name, captured.concrete_function = name, exported_name(gradient.holder)
