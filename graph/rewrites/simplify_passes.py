"""The passes that every simplification runs, and their order.

A pass looks at one node as it is about to be copied, its inputs already simplified. It returns
what stands for the node, or None to leave it to the next pass. `Simplifier` runs them all in one
traversal. The passes for function calls are in `function/inlining.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ...opdefs import registry
from ...opdefs.binding import bind_node
from ...opdefs.families.basic import IDENTITIES
from ...opdefs.partial import SHAPE_OPS
from ...opdefs.rules import infer, infer_for_running
from ...schemas.tensors import Literal
from ..order import MERGES, is_back_edge
from .draft import Copied, Draft, Node, joined
from .folding import fold, literal_of

ALL_NODES = ("<all>",)
"""Every node that reaches `Draft.add`, whether it is copied or made by another pass."""
CALL_NODES = ("<call>",)
"""Calls, branches and loops. A pass for these is a generator: see `simplify.Walk`."""

VARIABLE_READS = ("ReadVariableOp", "ResourceGather")

_ALWAYS_FOLDED_BYTES = 1024  # Shapes and the like, on which back ends depend.


class Pass(NamedTuple):
    run: Callable[[Any, Node], Any]
    """It takes the Simplifier and the node."""
    op_types: Collection[str]
    option: str = ""
    """The field of `Options` that turns it on, if it is not always on."""


def propagate_constant_variables(draft: Draft, node: Node) -> Copied | None:
    """Replace a read of a variable by its value, if that is known or was passed for the handle."""
    binding, name, (handle, *indices), controls, source = node
    known = handle.fact.contents[0].origin if handle.fact.contents else None
    if not handle.dtype.is_handle:
        value = draft.forward(handle, name, controls, source)
    elif isinstance(known, Literal) and known.dtype is binding.attrs["dtype"]:
        if draft.liveness.of(handle):
            controls = joined(controls, draft.waits_for([handle]))
        value = draft.constant(known, name, controls)
    else:
        return None
    if not indices:
        return Copied([value], controls and draft.waits_for([value]))
    batch_dims = binding.attrs["batch_dims"]
    axis = draft.constant(Literal.of(batch_dims), f"{name}/axis")
    types = {"Tparams": value.dtype, "Tindices": indices[0].dtype.base, "Taxis": axis.dtype}
    gather = bind_node(registry.get_spec("GatherV2"), {"batch_dims": batch_dims, **types})
    return draft.add(Node(gather, name, (value, *indices, axis), (), source))


def remove_identities(draft: Draft, node: Node) -> Copied | None:
    """Let the readers of an Identity or the like read its input."""
    if node.source.type == "PlaceholderWithDefault" and node.source in draft.kept:
        return None  # It may be fed.
    if len(node.inputs) > 1 and (draft.liveness or any(x.dtype.is_ref for x in node.inputs)):
        return None
    return draft.bypass(node)


def eliminate_dead_branches(draft: Draft, node: Node) -> Copied | None:
    """Remove a Switch with a constant predicate. The traversal skips what its dead side reaches."""
    data, selector = node.inputs
    predicate = literal_of(selector)
    # A Switch that is fetched by name stays, since no other op has one dead output.
    if not predicate or predicate.shape.rank != 0 or node.source in draft.kept:
        return None
    controls = joined(node.controls, draft.waits_for([selector]))
    (live,), waits = draft.bypass(node._replace(inputs=(data,), controls=controls))
    return Copied((None, live) if predicate.array else (live, None), waits)


def remove_trivial_merges(draft: Draft, node: Node) -> Copied | None:
    """Remove a Merge of which only one input can be live."""
    merge = node.source
    live = [(index, tensor) for index, tensor in enumerate(node.inputs) if tensor is not None]
    if len(live) != 1 or merge.outputs[0].dtype.is_ref or draft.liveness.of_all(node.controls):
        return None
    if any(is_back_edge(tensor.op, merge) for tensor in merge.inputs):
        return None
    ((index, tensor),) = live
    (value,), waits = draft.bypass(node._replace(inputs=(tensor,)))
    position = draft.constant(Literal.of(index), f"{node.name}/index", waits or ())
    return Copied((value, position), waits)


def fold_constants(draft: Draft, node: Node, extra_bytes: int = 0) -> Copied | None:
    """Compute a pure op whose inputs are constants, or of which it needs only the shapes.

    `extra_bytes` raises the options' limit on the size of a result.
    """
    for tensor in node.inputs:
        if type(tensor.fact.origin) is not Literal and node.binding.spec.name not in SHAPE_OPS:
            return None
    binding, name, inputs, controls, source = node
    if not draft.is_pure(binding):
        return None
    options, budget = draft.options, draft.budget
    try:
        given = [tensor.fact for tensor in inputs]
        facts = infer_for_running(binding, given) if options.for_running else infer(binding, given)
    except Exception:
        return None  # The node is added with this error as its defect.
    room = max(budget.folded_bytes, _ALWAYS_FOLDED_BYTES)
    literals = fold(binding, inputs, facts, min(options.max_folded_bytes + extra_bytes, room))
    if not literals or not (options.may_fold is None or options.may_fold(source)):
        return None
    budget.folded_bytes -= sum(x.stored_bytes for x in literals)
    controls = joined(controls, draft.waits_for(inputs))
    return Copied([draft.constant(x, name, controls) for x in literals], controls)


def eliminate_common_subexpressions(draft: Draft, node: Node) -> Copied:
    """Reuse an earlier pure node with the same op, attrs and inputs. Else add this one."""
    binding, _, inputs, controls, _ = node
    if not draft.is_pure(binding):
        return draft.emit(node)
    for tensor in inputs:
        if tensor.dtype.is_ref:
            return draft.emit(node)  # Each reader of a ref sees the value of its own moment.
    key = (binding.key, inputs, controls)
    copied = draft.available.get(key)
    if copied is None:
        copied = draft.available[key] = draft.emit(node)
        if draft.failed and copied.done == (draft.failed[-1],):
            del draft.available[key]  # Each node fails under its own name.
    return copied


PASSES = (
    Pass(propagate_constant_variables, VARIABLE_READS),
    Pass(remove_identities, (*IDENTITIES, "IdentityN", "PlaceholderWithDefault"), "eliminate"),
    Pass(eliminate_dead_branches, ("Switch",), "eliminate"),
    Pass(remove_trivial_merges, MERGES, "eliminate"),
    Pass(fold_constants, ALL_NODES, "fold"),
    Pass(eliminate_common_subexpressions, ALL_NODES, "eliminate"),
)
