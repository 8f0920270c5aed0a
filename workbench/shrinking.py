"""The passes of `optimize`, on a graph that has been pruned."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..function.editing import apply_rewrites
from ..function.exporting import as_graph
from ..function.inlining import Inliner
from ..graph.body import Body
from ..graph.editing.branches import without_dead_branches
from ..graph.editing.regions import is_unread
from ..graph.editing.roles import FEEDABLE
from ..graph.export import outline_of
from ..graph.graph import Graph
from ..graph.operation import GraphTensor, Operation
from ..graph.order import PLACEHOLDERS, sources_of
from ..graph.rewrites.draft import Copied, Draft, Node, Options, joined
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.linear import fold_batch_norm, fold_channel_scale, merge_transposes
from ..graph.rewrites.local import Rewrite
from ..graph.rewrites.simplify import Simplifier
from ..graph.rewrites.simplify_passes import ALL_NODES, Pass, fold_constants
from ..graph.rewrites.training import drop_idle_dropout, drop_numeric_check
from ..graph.tolerant_import import reloaded
from ..opdefs import registry
from ..opdefs.kernels import is_pure
from ..schemas import protos
from ..schemas.attrs import attr_key, decode_attr
from ..schemas.concurrency import collector_paused
from .ports import all_nodes, op_types

# In the order in which they are tried.
_REWRITES = (
    drop_numeric_check,
    drop_idle_dropout,
    fold_batch_norm,
    fold_channel_scale,
    merge_transposes,
)
_MAX_ROUNDS = 6
_MAX_COPIED_ELEMENTS = 64


def shrunk(
    source: Graph, keep: Collection[str], max_growth: int, rewrites: Sequence[Rewrite]
) -> Graph:
    """An equivalent graph, with its placeholders, its unread nodes and these tensors by name."""
    nodes = {name.partition(":")[0] for name in keep}
    nodes |= {op.name for op in source if is_unread(op)}
    rules = (*rewrites, *_REWRITES)
    wanted = frozenset().union(*(rule.op_types for rule in rules))
    # Inlining and folding may hide a pattern, so the given rewrites also see the graph as it is.
    has_match = any(not rule.op_types.isdisjoint(op_types(source)) for rule in rewrites)
    graph = apply_rewrites(source, rewrites, keep=keep) if has_match else source
    size = None
    for _ in range(_MAX_ROUNDS):
        graph = _simplified(without_dead_branches(graph, nodes), nodes, max_growth)
        kinds = op_types(graph)
        if size is not None and len(kinds) >= size:
            break
        size = len(kinds)
        if not wanted.isdisjoint(kinds):
            graph = apply_rewrites(graph, rules, keep=keep)
    return _in_the_manner_of(source, graph)


def _simplified(graph: Graph, names: Collection[str], max_growth: int) -> Graph:
    inputs = tuple(op.outputs[0] for op in graph if op.type in PLACEHOLDERS and not op.defect)
    kept = [op for op in graph if op.name in names]
    # Weights stay outside a branch or a loop, or the file would hold them twice.
    inliner = Inliner(
        finish=lambda _, inner: _without_idle_controls(inner, ()),
        max_copied_elements=_MAX_COPIED_ELEMENTS,
    )
    passes = (*inliner.passes, Pass(_remove_no_ops, ALL_NODES), Pass(_fold_constants, ALL_NODES))
    simplifier = Simplifier(Options(fold=False, max_folded_bytes=max_growth), passes)
    simplifier.kept = set(kept)
    with collector_paused():
        body = simplifier.simplify(Body(graph, inputs, (), tuple(kept)))
        return as_graph(_without_idle_controls(body, body.targets), graph)


def _remove_no_ops(draft: Draft, node: Node) -> Copied | None:
    """Remove an Assert that always holds, and a NoOp that saves no edges."""
    binding, _, inputs, controls, source = node
    if binding.spec.name == "Assert":
        condition = literal_of(inputs[0])
        is_idle = bool(condition and condition.shape.rank == 0 and condition.array)
    else:
        is_idle = (
            binding.spec.name == "NoOp" and min(len(controls), len(source.control_outputs)) <= 1
        )
    if not is_idle or source in draft.kept:
        return None
    return Copied((), joined(controls, draft.waits_for(inputs)))


def _fold_constants(draft: Draft, node: Node) -> Copied | None:
    """Fold a node if its result is at most `max_folded_bytes` larger than the inputs it frees."""
    literals = [literal_of(tensor) for tensor in node.inputs]
    pairs = zip(literals, node.source.inputs, strict=False) if all(literals) else ()
    freed = sum(x.stored_bytes for x, old in pairs if x and _has_one_reader(old))
    return fold_constants(draft, node, extra_bytes=freed)


def _has_one_reader(tensor: GraphTensor) -> bool:
    while len(tensor.consumers) == 1 and tensor.op.type == "Identity" and tensor.op.inputs:
        tensor = tensor.op.inputs[0]
    return len(tensor.consumers) <= 1


def _without_idle_controls(body: Body, kept: Collection[Operation]) -> Body:
    """Drop control edges from operations that always run and have no effect behind them."""
    observable: set[Operation] = set()
    for op in body.operations():
        op.control_inputs = tuple(source for source in op.control_inputs if source in observable)
        is_idle = not op.defect and (is_pure(op.binding) or op.type in (*FEEDABLE, "NoOp"))
        if not is_idle or not observable.isdisjoint(sources_of(op)):
            observable.add(op)
    return body._replace(targets=tuple(op for op in body.targets if op in observable or op in kept))


def _in_the_manner_of(source: Graph, graph: Graph) -> Graph:
    """Strip the default attrs that the source left out, since its readers may not know them."""
    stated: dict[str, set[str]] = {}
    originals = [op.source for op in source if op.source is not None]
    originals += [
        x for name in source.library for x in source.library.get(name).function_def.node_def
    ]
    for node in originals:
        stated.setdefault(node.op, set()).update(node.attr)
    outline = outline_of(graph)
    for node in all_nodes(outline.graph_def):
        for name in _unstated_defaults(node, stated):
            del node.attr[name]
    return reloaded(outline, source)


def _unstated_defaults(node: protos.NodeDef, stated: Mapping[str, set[str]]) -> list[str]:
    spec = registry.find_spec(node.op)
    if spec is None or node.op not in stated:
        return []
    return [
        name
        for name, attr in spec.attrs.items()
        if name not in stated[node.op] and name in node.attr and attr.default is not None
        if attr_key(decode_attr(node.attr[name])) == attr_key(attr.default)
    ]
