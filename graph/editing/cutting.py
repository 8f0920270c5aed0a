"""Prune a graph, or extract a subgraph."""

from __future__ import annotations

from collections.abc import Sequence

from ...schemas import dtypes
from ...schemas.errors import InvalidArgumentError
from ...schemas.tensors import Literal
from ..builder import add_constant
from ..graph import Graph
from ..operation import GraphTensor, Operation
from ..order import PLACEHOLDERS
from .editor import Editor
from .regions import in_order
from .roles import NameList, has_default, initializers, listed, tensor_named


def prune(graph: Graph, outputs: NameList) -> Graph:
    """A copy with only the nodes and functions that `outputs` need.

    Whatever initializes a variable or a table that stays, stays too.
    """
    return cut(graph, (), outputs)


def cut(graph: Graph, inputs: NameList, outputs: NameList) -> Graph:
    """The part between `inputs` and `outputs`, which are tensors, nodes or their names.

    Each input becomes a placeholder with its name, its dtype and its inferred shape. Any other
    placeholder that the outputs need stays, as do initializers.
    """
    editor = Editor(graph)
    copy = editor.graph
    given = list(dict.fromkeys(tensor_named(copy, name) for name in listed(inputs)))
    wanted = [copy[name] for name in listed(outputs)]
    if not wanted:
        raise InvalidArgumentError("a cut needs at least one output")
    ends = {x.name: x if isinstance(x, Operation) else x.op for x in (*given, *wanted)}
    for name, op in ends.items():
        if frame := editor.regions.loop_of(op):
            raise InvalidArgumentError(
                f"cannot cut at {name!r}, which is inside the loop {frame.name!r}",
                hint="Cut at what its Enter nodes read, or at its Exit nodes.",
            )
    editor.ends = dict.fromkeys(op.name for op in ends.values())
    fetched = {x for item in wanted for x in getattr(item, "outputs", [item])[:1]}
    for op in dict.fromkeys(tensor.op for tensor in given):
        if op.type not in PLACEHOLDERS and not has_default(op):
            _open_at(editor, op, [x for x in given if x.op is op], fetched)
    _keep_initializers(editor)
    return editor.finish(keep_uncalled_functions=False)


def _open_at(
    editor: Editor, op: Operation, given: Sequence[GraphTensor], fetched: set[GraphTensor]
) -> None:
    fed = {}
    for tensor in given:
        if tensor.dtype is dtypes.invalid:
            raise op.failure(InvalidArgumentError("cannot be an input: its dtype is unknown"))
        attrs = {"dtype": tensor.dtype.base, "shape": tensor.shape}
        (fed[tensor],) = editor.add("Placeholder", (), op, attrs).outputs
        editor.redirect(tensor, fed[tensor])
    # Later outputs keep their names through a node that has them at the same positions.
    named = [tensor for tensor in op.outputs if tensor in fed or tensor in fetched]
    if named[-1].index == 0:
        editor.transfer_name(op, fed[named[0]].op)
        return
    for tensor, placeholder in fed.items():
        name = editor.graph.nodes.free_name(f"{op.name}_{tensor.index}")
        editor.rename(placeholder.op, name)
    unused = add_constant(editor.graph, Literal.of("cut away"), f"{op.name}/unused")
    row = [fed.get(x, x if x in fetched else unused) for x in op.outputs[: named[-1].index + 1]]
    alias = editor.identity_of(row, op)
    for tensor, placeholder in fed.items():
        editor.redirect(placeholder, alias.outputs[tensor.index], [alias])
    editor.transfer_name(op, alias)


def _keep_initializers(editor: Editor) -> None:
    graph = editor.graph
    candidates = initializers(graph)
    kept = [graph[name] for name in editor.ends]
    while candidates:
        needed = set(in_order(graph, kept))
        if not (fresh := [x for x in candidates if x.inputs[0].op in needed and x not in needed]):
            break
        kept += fresh
    editor.ends.update(dict.fromkeys(op.name for op in kept))
    # The nodes that group them, such as `init`, shrink to those that are left.
    members = set(candidates)
    for op in editor.regions.operations if candidates else ():
        if op.type == "NoOp" and op.control_inputs and members.issuperset(op.control_inputs):
            members.add(op)
            if op not in needed and (left := tuple(x for x in op.control_inputs if x in needed)):
                graph.nodes.rewire(op, (), left)
                needed.add(op)
                editor.ends[op.name] = None
