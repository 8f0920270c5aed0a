"""Replace and rename nodes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any

from ...schemas.errors import InvalidArgumentError, NotFoundError, did_you_mean
from ...schemas.shapes import Shape, ShapeLike
from ..graph import Graph
from ..nodes import check_name
from ..operation import GraphTensor, Operation
from ..order import PLACEHOLDERS
from .editor import Editor
from .roles import FEEDABLE, by_name, tensor_named


def replace(graph: Graph, replacements: Mapping[Any, Any]) -> Graph:
    """A copy in which something else stands for each of these tensors ('x:0') or nodes ('x').

    A replacement is the name of a tensor, a constant value, or a function that is given the
    tensor or the node and builds its successor with `ops`. That may read the original, which
    inserts it. The name, control edges, branch and loop carry over, and what is no longer needed
    goes.
    """
    editor, serials = Editor(graph), set()
    for name, replacement in by_name(replacements).items():
        item = editor.graph[name]
        serials.add(getattr(item, "op", item).serial)
        if not editor.substitute(item, _builder(replacement, graph, editor.graph)):
            raise InvalidArgumentError(f"the replacement for {name!r} is None, or is itself")
    # Even a value of the same shape may be the sizes of something else.
    editor.reshaped += [op for op in editor.graph if op.serial in serials]
    return editor.finish()


def _builder(replacement: Any, source: Graph, copy: Graph) -> Callable[[Any], Any]:
    if isinstance(replacement, GraphTensor | Operation) and replacement.graph is source:
        replacement = replacement.name
    if isinstance(replacement, str):
        return lambda item: (
            copy[replacement] if isinstance(item, Operation) else tensor_named(copy, replacement)
        )
    return replacement if callable(replacement) else lambda _: replacement


def rename(graph: Graph, names: Mapping[Any, str]) -> Graph:
    """A copy with new names for nodes. A name that ends in '/' is a scope, and '' is the top."""
    editor = Editor(graph)
    copy, new_names, names = editor.graph, editor.new_names, by_name(names)
    scopes = sorted((name for name in names if name.endswith("/") or not name), key=len)
    for scope in scopes:
        if not (members := [op.name for op in copy if op.name.startswith(scope)]):
            present = {op.name[: op.name.rfind("/") + 1] for op in copy}
            raise NotFoundError(f"there is no scope {scope!r}", hint=did_you_mean(scope, present))
        new_names.update({name: names[scope] + name.removeprefix(scope) for name in members})
    for name in names.keys() - scopes:
        new_names[copy[name.removesuffix(":0")].name] = names[name]
    for name in new_names.values():
        check_name(name)
    final = {op: new_names.get(op.name, op.name) for op in copy}
    for name, count in collections.Counter(final.values()).items():
        if count > 1:
            raise InvalidArgumentError(f"the edit would give {count} nodes the name {name!r}")
    for op, name in final.items():
        op.name = name
    copy.nodes.by_name = {name: op for op, name in final.items()}
    editor.ends = dict.fromkeys(final.values())
    return editor.finish()


def with_input_shapes(graph: Graph, shapes: Mapping[Any, ShapeLike]) -> Graph:
    """Give placeholders other shapes. Nothing here looks inside functions."""
    editor = Editor(graph)
    for name, shape in by_name(shapes).items():
        old = placeholder_named(editor.graph, name)
        attrs = {"dtype": old.attrs["dtype"], "shape": Shape(shape)}
        op_type = "Placeholder" if old.type in PLACEHOLDERS else old.type
        new = editor.add(op_type, old.inputs, old, attrs, old.control_inputs)
        editor.replace_node(old, new)
        editor.reshaped.append(new)
    return editor.finish()


def placeholder_named(graph: Graph, name: str) -> Operation:
    op = tensor_named(graph, name).op
    if op.type not in FEEDABLE:
        others = ", ".join(repr(x.name) for x in graph if x.type in FEEDABLE)
        raise InvalidArgumentError(
            f"{name!r} is a {op.type!r} node, not a placeholder",
            hint=f"The placeholders: {others:.300}." if others else "",
        )
    if op.defect:
        raise op.failure(op.defect)
    return op
