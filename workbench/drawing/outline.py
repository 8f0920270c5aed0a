"""Build the outline of a model: what its signatures compute, or all of a bare graph."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ...graph.editing.regions import in_order
from ...graph.editing.roles import FEEDABLE, likely_outputs
from ...graph.graph import Graph
from ...graph.operation import GraphTensor, Operation
from ...graph.order import VARIABLES, needed_by
from ...models.model import Model
from ...models.open_calls import with_calls_opened
from ...models.signatures import DEFAULT_SIGNATURE
from ...schemas.errors import Error
from ..ports import flat_keys, key_of
from . import nodes
from .functions import add_functions
from .items import ROOT, as_text
from .scopes import grouped, worth_lifting
from .tree import Result, Tree
from .wiring import Wiring

_Key = tuple[str, str]
"""A signature's key, and the name of its tensor."""


def tree_of(model: Model) -> Tree:
    tree = _with_calls_inlined(model)
    if model.signatures:
        _add_signatures(tree, model)
    else:
        _add_bare_graph(tree)
    add_functions(tree)
    return tree


def _with_calls_inlined(model: Model) -> Tree:
    if model.signatures and len(model.graph.library):
        signatures = [model.signatures[name] for name in sorted(model.signatures)]
        inlined: dict[str, str] = {}
        with contextlib.suppress(Error):  # A model in any state can be drawn.
            return Tree(with_calls_opened(model.graph, signatures, inlined), inlined)
    return Tree(model.graph, {})


def _add_bare_graph(tree: Tree) -> None:
    operations, outputs = in_order(tree.graph), likely_outputs(tree.graph)
    ends = {tensor.op for tensor in outputs}
    inputs = [op for op in needed_by(ends) if op.type in FEEDABLE and op.outputs]
    hidden = nodes.embedded_nodes(operations, ends)
    shown = [op for op in operations if op not in hidden]
    tree.add_members(ROOT, grouped(shown, worth_lifting([*inputs, *ends])))
    Wiring(tree, operations, hidden, {}).connect(None)
    for op in ends:
        tree.items[tree.positions[op]].role = "output"
    sides = {"inputs": [op.outputs[0] for op in inputs], "outputs": outputs}
    rows = {
        side: [
            [as_text(key_of(x)), tree.positions.get(x.op, ROOT), nodes.described(x)] for x in each
        ]
        for side, each in sides.items()
    }
    tree.outline.signatures.append({"name": "", **rows})


def _add_signatures(tree: Tree, model: Model) -> None:
    keys = {
        name: {"inputs": flat_keys(each.inputs), "outputs": flat_keys(each.outputs)}
        for name, each in sorted(
            model.signatures.items(), key=lambda x: (x[0] != DEFAULT_SIGNATURE, x[0])
        )
    }
    inputs, outputs = (
        _tensors([x[side] for x in keys.values()], model.graph, tree.graph)
        for side in ("inputs", "outputs")
    )
    fed = {key: nodes.op_of(x.source) for key, x in inputs.items()}
    results = _add_computation(tree, set(fed.values()), list(outputs.values()))
    known = {
        "inputs": {key: (tree.positions[op], inputs[key].described) for key, op in fed.items()},
        "outputs": {
            key: (x, results[x].described) for key, x in zip(outputs, results, strict=True)
        },
    }
    for position, _ in known["inputs"].values():
        tree.items[position].role = "input"
    for name, sides in keys.items():
        signature: dict[str, Any] = {"name": as_text(name), "inputs": [], "outputs": []}
        for side, tensors in sides.items():
            for key, tensor in tensors.items():
                position, described = known[side].get((key, tensor), (ROOT, "missing"))
                signature[side].append([as_text(key), position, described])
                if position != ROOT:
                    tree.items[position].keys.append((as_text(name), as_text(key)))
        tree.outline.signatures.append(signature)


def _tensors(keys: Sequence[Mapping[str, str]], stored: Graph, drawn: Graph) -> dict[_Key, Result]:
    """The tensors of these keys, each with all that the two graphs know of its shape."""
    found = {}
    for key, name in (pair for each in keys for pair in each.items() if pair[1] in stored):
        before, after = stored[name], drawn[name]
        if isinstance(before, GraphTensor) and isinstance(after, GraphTensor):
            found[key, name] = Result(key, after, nodes.described(after, before.shape))
        else:
            found[key, name] = Result(key, after, "operation")
    return found


def _add_computation(tree: Tree, fed: set[Operation], outputs: list[Result]) -> dict[int, Result]:
    """Add what the outputs need, and set the rest aside."""
    operations, ends = in_order(tree.graph), {nodes.op_of(x.source) for x in outputs}
    hidden = nodes.embedded_nodes(operations, fed)
    hidden |= nodes.trailing_identities(operations, ends, fed)
    # Inlining makes many identities and control edges, which say nothing of the model.
    names = {*tree.inlined.values(), *(path.partition("/")[0] for path in tree.inlined)}
    inlined = {op for op in operations if op.name in names}
    identities = {op for op in inlined - fed if op.type in nodes.IDENTITIES and not op.defect}
    hidden |= {op for op in identities if any(tensor.consumers for tensor in op.outputs)}
    needed = set(needed_by(ends))
    written = {x.op for op in needed if nodes.writes_variables(op) for x in op.inputs}
    needed -= {op for op in needed if op.type in VARIABLES and op not in written}
    needed -= {op for op in inlined if op.type == "NoOp"} | identities
    needed |= fed | ends

    shown = [op for op in operations if op not in hidden]
    tree.add_members(ROOT, grouped([op for op in shown if op in needed], worth_lifting(fed)))
    results = tree.add_results(ROOT, outputs)
    if rest := [op for op in shown if op not in needed]:
        aside = tree.add_scope(ROOT, "aside", "variables, saving and the rest")
        tree.add_members(aside, grouped(rest))
    Wiring(tree, operations, hidden, results, aside=set(rest), unordered=inlined).connect(None)
    return results
