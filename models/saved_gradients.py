"""Copy what a SavedModel's object graph says of its custom gradients onto the nodes that use them.

Only the object graph says which tensors a gradient function captures, and which of its results
are None. As attrs of the nodes, that survives edits, inlining and freezing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..graph import overrides
from ..graph.branching import BRANCHES
from ..opdefs import registry
from ..schemas import protos

_MAX_NESTING = 50


class _Caller(NamedTuple):
    function: str
    node: protos.NodeDef


def annotate_gradients(meta_graph: protos.MetaGraphDef) -> None:
    """Add the attrs. A node whose captures cannot be found gets none, and refuses its gradient."""
    library, saved = meta_graph.graph_def.library, meta_graph.object_graph_def.concrete_functions
    registered = {x.registered_op_type: x.gradient_func for x in library.registered_gradients}
    if not (registered and saved):
        return
    finder = _CaptureFinder(meta_graph)
    for name, function in finder.functions.items():
        earlier = {argument.name for argument in function.signature.input_arg}
        for node in function.node_def:
            gradient = registered.get(overrides.named_by_node(node) or "", "")
            is_known = gradient in saved and gradient in finder.functions
            if is_known and overrides.RESULTS not in node.attr:
                _note_results(node, saved[gradient].output_signature)
                captures = [finder.find(x, name) or "" for x in saved[gradient].bound_inputs]
                # A later tensor may depend on the node, and so cannot be its input.
                if captures and earlier.issuperset(x.rpartition(":")[0] for x in captures):
                    _note_captures(node, captures, finder.functions[gradient].signature)
            earlier.add(node.name)


def _note_results(node: protos.NodeDef, signature: Any) -> None:
    kind = signature.WhichOneof("kind")
    items = (
        getattr(signature, kind).values if kind in ("list_value", "tuple_value") else [signature]
    )
    positions = [i for i, item in enumerate(items) if not item.HasField("none_value")]
    node.attr[overrides.RESULTS].list.CopyFrom(protos.AttrValue.ListValue(i=positions))


def _note_captures(node: protos.NodeDef, captures: list[str], signature: protos.OpDef) -> None:
    if node.op == "IdentityN" and len(captures) < len(signature.input_arg):
        node.attr[overrides.CAPTURE_NAMES].list.s[:] = [name.encode() for name in captures]
        types = [argument.type for argument in signature.input_arg[-len(captures) :]]
        node.attr[overrides.CAPTURE_TYPES].list.type[:] = types


class _CaptureFinder:
    """Follows an object of the object graph down through calls, branches and loops."""

    def __init__(self, meta_graph: protos.MetaGraphDef) -> None:
        self._objects = meta_graph.object_graph_def
        self.functions = {x.signature.name: x for x in meta_graph.graph_def.library.function}
        self._callers: dict[str, list[_Caller]] = {}
        self._found: dict[tuple[int, str], str | None] = {}
        for name, function in self.functions.items():
            for node in function.node_def:
                for attr in node.attr.values():
                    for callee in (attr.func, *attr.list.func):
                        if callee.name:
                            self._callers.setdefault(callee.name, []).append(_Caller(name, node))

    def find(self, index: int, function: str, depth: int = 0) -> str | None:
        """The tensor, named like 'y:0', that stands for an object inside a function."""
        key = index, function
        if key not in self._found and depth < _MAX_NESTING:
            self._found[key] = None  # In case the function calls itself.
            self._found[key] = self._search(index, function, depth)
        return self._found.get(key)

    def _search(self, index: int, function: str, depth: int) -> str | None:
        objects, saved = self._objects.nodes, self._objects.concrete_functions
        if not 0 <= index < len(objects):
            return None
        if objects[index].captured_tensor.concrete_function == function:
            return objects[index].captured_tensor.name
        arguments = [f"{x.name}:0" for x in self.functions[function].signature.input_arg]
        bound = saved[function].bound_inputs if function in saved else ()
        for candidate, argument in zip(reversed(bound), reversed(arguments), strict=False):
            if candidate == index:
                return argument
        for caller, node in self._callers.get(function, ()):
            if outer := self.find(index, caller, depth + 1):
                pairs = zip(node.input[node.op in BRANCHES :], arguments, strict=False)
                # A loop may also start a variable from it, but its captures come last.
                for text, argument in reversed(list(pairs)):
                    if self._is_tensor(text, outer, caller):
                        return argument
        return None

    def _is_tensor(self, text: str, tensor: str, function: str) -> bool:
        """Whether an input, spelled 'x' or 'node:output:0', is the tensor named like 'node:0'."""
        name, *rest = text.split(":")
        if name != tensor.rpartition(":")[0] or len(rest) != 2:
            return f"{text}:0" == tensor
        kinds = [node.op for node in self.functions[function].node_def if node.name == name]
        spec = registry.find_spec(kinds[0]) if kinds else None
        outputs = spec.outputs if spec else ()
        if len(outputs) == 1:
            return tensor == f"{name}:{rest[1]}"
        names = [] if any(x.is_list for x in outputs) else [x.name for x in outputs]
        return rest[0] in names and tensor == f"{name}:{names.index(rest[0])}"
