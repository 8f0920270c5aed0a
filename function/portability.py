"""Give the functions of a branch or a loop the form that TensorFlow and converters rely on."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence

from ..graph.branching import LOOPS, branches_of, function_attrs
from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation
from ..graph.tensor import Tensor
from ..opdefs.binding import Binding
from ..schemas.attrs import FunctionRef
from .tracing import FunctionGraph
from .writing import GraphFunction

_HASHES = re.compile(r"(_[0-9a-f]{12})+$")


class Block(FunctionGraph):
    """The trace of a branch, or of a loop's condition or body, for the node `name`."""

    def __init__(self, label: str, name: str) -> None:
        super().__init__(label)
        outer = self.outer
        assert outer is not None
        own = outer.nodes.free_name(outer.scopes.prefix + name)
        self.scope: str = f"{outer.scope if isinstance(outer, Block) else ''}{own}/"

    def move_under_scope(self) -> None:
        """ONNX has one namespace for a graph and its loops, so tf2onnx confuses equal names."""
        for op in list(self):
            self.nodes.remove(op)
            op.name = self.nodes.free_name(self.scope + op.name)
            self.nodes.add(op)


def own_results(
    graph: Graph, results: Iterable[Tensor], loop_variables: Sequence[GraphTensor] = ()
) -> list[GraphTensor]:
    """The results, with an Identity for each that is an argument, a constant or a repeat.

    Only a loop variable that stays in its place is returned as it is. TensorFlow's gradient takes
    any argument among the results for a constant of the loop, and ONNX needs distinct results.
    """
    owned: dict[GraphTensor, None] = {}
    for index, result in enumerate(results):
        tensor = graph.adopt(result, "result")
        is_in_place = index < len(loop_variables) and tensor is loop_variables[index]
        if not is_in_place and (tensor in owned or not tensor.op.inputs):
            tensor = graph.apply("Identity", [tensor], None, f"{tensor.op.name}/result").outputs[0]
        owned[tensor] = None
    return list(owned)


def named_together(functions: Sequence[GraphFunction], node: str) -> list[FunctionRef]:
    """Rename a node's new functions, so that each name stands for all of them and the node.

    TensorFlow's gradient rewrites them together, and names each result after its original alone.
    Two nodes that shared a function would clash.
    """
    names = [function.name for function in functions]
    digest = hashlib.blake2b(" ".join([node, *names]).encode(), digest_size=6).hexdigest()
    labels = [_HASHES.sub("", name) for name in names]
    for index, (function, label) in enumerate(zip(functions, labels, strict=True)):
        distinct = f"{label}_{index}" if labels.count(label) > 1 else label
        function.function_def.signature.name = f"{distinct}_{digest}"
        vars(function).pop("spec", None)  # It holds the name too.
    return [function.as_function_ref() for function in functions]


def with_portable_functions(op: Operation) -> Binding:
    """The binding of a branch or a loop, whose simplified functions have lost their identities."""
    is_loop = op.type in LOOPS
    given = (op.attrs["cond"], op.attrs["body"]) if is_loop else branches_of(op.binding)
    functions = []
    for index, function in enumerate(given):
        body = function.definition.body
        results = own_results(body.graph, body.outputs, body.inputs if is_loop and index else ())
        label = function.name.partition("__copy")[0]
        functions.append(GraphFunction(label, body._replace(outputs=tuple(results))))
    named = named_together(functions, op.name)
    attrs = {"cond": named[0], "body": named[1]} if is_loop else function_attrs(op.type, named)
    return Binding(op.binding.spec, {**op.attrs, **attrs})
