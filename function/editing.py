"""Edits of a whole graph. Each returns a new, valid graph, and never changes the one it is given.

This module is `opweave.edit`. It adds what needs to look inside functions to `graph.editing`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..graph.body import Body
from ..graph.editing.branches import bind
from ..graph.editing.cutting import cut, prune
from ..graph.editing.editor import Editor
from ..graph.editing.regions import downstream_of
from ..graph.editing.replacing import rename, replace, with_input_shapes
from ..graph.editing.rewriter import Rewriter
from ..graph.editing.roles import NameList, listed, tensor_named
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.operation import Operation, known_value
from ..graph.order import PLACEHOLDERS
from ..graph.overrides import override_of
from ..graph.rewrites.draft import Options
from ..graph.rewrites.local import Rewrite, rewrite
from ..schemas import protos
from ..schemas.arguments import explains_arguments
from ..schemas.errors import Error, InvalidArgumentError, ShapeError
from ..schemas.messages import unknown_fields
from ..schemas.shapes import ShapeLike
from .bodies import body_of
from .flattening import inline
from .inlining import simplify
from .writing import write_function

__all__ = [
    "Rewrite",
    "apply_rewrites",
    "bind",
    "cut",
    "inline",
    "known_value",
    "prune",
    "rename",
    "replace",
    "resize_inputs",
    "rewrite",
]


def resize_inputs(graph: Graph, shapes: Mapping[Any, ShapeLike]) -> Graph:
    """A copy whose placeholders have these shapes, with None for a size that may vary.

    Shapes are inferred afresh from there on. It fails if a node cannot take what it would get.
    """
    result = with_input_shapes(graph, shapes)
    affected = downstream_of(tensor_named(result, name).op for name in listed(shapes))
    calls = [op.name for op in affected if op.binding.functions or op.binding.spec.is_function]
    if calls and (misfits := _misfits(result, calls)):
        known = _misfits(graph, calls)
        for name, op in misfits.items():
            if op.defect and name not in known:
                raise op.failure(op.defect).within("the edit would break a node")
    return result


def _misfits(graph: Graph, calls: Iterable[str]) -> dict[str, Operation]:
    """The nodes whose shapes cannot fit, once these calls are inlined."""
    inputs = tuple(op.outputs[0] for op in graph if op.type in PLACEHOLDERS)
    body = Body(graph, inputs, (), tuple(graph[name] for name in sorted(calls)))
    inlined = simplify(body, Options(max_folded_bytes=1024))
    return {op.name: op for op in inlined.operations() if isinstance(op.defect, ShapeError)}


@explains_arguments
def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite], *, keep: NameList = ()) -> Graph:
    """A copy in which each node, also in functions, gets the first rewrite that applies to it.

    A replacement takes over the node's name, readers and control edges. Nodes that are then no
    longer read are removed, except for those in `keep`.
    """
    for rule in rewrites:
        if not isinstance(rule, Rewrite):
            raise InvalidArgumentError(
                f"{rule!r:.60} is not a rewrite", hint="Decorate it with @rewrite(op_type, ...)."
            )
    editor = Editor(graph)
    kept = [editor.graph[name] for name in listed(keep)]
    editor.ends.update(dict.fromkeys(getattr(item, "op", item).name for item in kept))
    _rewrite_all(editor, rewrites, {item.name for item in kept})
    wanted = frozenset().union(*(rule.op_types for rule in rewrites))
    for definition in map(editor.graph.library.get, editor.graph.library):
        if wanted.isdisjoint(node.op for node in definition.function_def.node_def):
            continue
        if function_def := _rewritten(definition, rewrites):
            editor.graph.library.put(function_def)
    return editor.finish()


def _rewrite_all(rewriter: Rewriter, rewrites: Sequence[Rewrite], kept: Collection[str]) -> bool:
    has_changed = False
    for op in rewriter.regions.operations:
        rules = [rule for rule in rewrites if op.type in rule.op_types]
        # A rewrite stands for the first output alone. An op that nobody knows may be rewritten.
        if not rules or (op.defect and op.binding.spec.outputs):
            continue
        if override_of(op.attrs):  # Its replacement would have another gradient.
            continue
        if any(tensor.consumers or tensor.name in kept for tensor in op.outputs[1:]):
            continue
        if any(rewriter.substitute(op, rule.propose) for rule in rules):
            rewriter.detach(op)
            has_changed = True
    return has_changed


def _rewritten(definition: Definition, rewrites: Sequence[Rewrite]) -> protos.FunctionDef | None:
    try:
        if definition.spec.attrs:
            return None  # Its nodes have no dtypes until it is called.
        body = body_of(definition.as_function_ref(), definition.library)
    except Error:
        return None
    graph, old = body.graph, definition.function_def
    results, targets = ([x.name for x in items] for items in (body.outputs, body.targets))
    rewriter = Rewriter(graph)
    rewriter.ends = dict.fromkeys([*targets, *(tensor.op.name for tensor in body.outputs)])
    if not _rewrite_all(rewriter, rewrites, results):
        return None
    outputs, waits = (tuple(graph[name] for name in names) for names in (results, targets))
    body = Body(graph, body.inputs, outputs, waits)
    names = [argument.name for argument in old.signature.output_arg]
    try:
        new = write_function(body, body.operations(), names, old.signature.control_output)
    except Error as error:
        raise error.within(f"function {definition.name!r}") from None
    new.signature.name = definition.name
    new.signature.is_stateful |= old.signature.is_stateful
    new.ClearField("arg_attr")
    new.MergeFrom(protos.FunctionDef(attr=old.attr, arg_attr=old.arg_attr))
    new.MergeFromString(unknown_fields(old))
    new.signature.MergeFromString(unknown_fields(old.signature))
    return new
