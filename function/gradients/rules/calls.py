"""Gradients of function calls, If and Case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....graph import ops
from ....graph.branching import BRANCHES, CALLS, branches_of, call_type, function_attrs
from ....graph.operation import GraphTensor, Operation
from ....graph.seam import apply, handled_by
from ....graph.tensor import Tensor
from ....opdefs.binding import Binding
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....schemas.attrs import FunctionRef
from ...inlining import with_definitions
from ...portability import named_together
from ...pruning import call_as_run
from ..composite import defined_as
from ..passes import Backward, Forward, extend
from ..registry import Call, Gradients, gradient
from ..replay import apply_link, learn, linked_gradient
from ..symbolic import expand
from ..tools import zeros_for


@gradient(*CALLS, fills=False)
def _call(call: Call, *grads: Tensor | None) -> Gradients:
    op = call.node
    binding = with_definitions(op.binding, op.graph.library)
    if link := linked_gradient(binding.attrs["f"], op.graph.library):
        return apply_link(link, call.inputs, call.outputs, grads)
    # A node whose type is its function cannot be extended, and must keep its effects without it.
    if (as_run := call_as_run(op)) or op.binding.spec.is_function:
        if as_run:
            function = as_run.attrs["f"].definition.as_function_ref()
            binding = Binding(as_run.spec, {**as_run.attrs, "f": function})
            op.graph.library.include(function.definition)
        op.type, op.binding = binding.spec.name, binding
        op.graph.nodes.note_edit(op)
    return _through_functions(call, op, [binding.attrs["f"]], grads)


@defined_as("SymbolicGradient")
def _symbolic(call: Call, *inputs: Tensor) -> list[Tensor]:
    return expand(call.attrs["f"], call.node.graph.library, inputs)


@gradient(*BRANCHES, fills=False)
def _branch(call: Call, *grads: Tensor | None) -> Gradients:
    return [None, *_through_functions(call, call.node, branches_of(call.node.binding), grads)]


def _through_functions(
    call: Call, op: Operation, functions: Sequence[FunctionRef], grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    start = int(op.type in BRANCHES)
    inputs, wanted = op.inputs[start:], call.wanted[start:]
    forwards = [Forward(f, op.graph, [x.fact for x in inputs]) for f in functions]
    # A loop around this would have to keep a whole list for its length.
    backwards = [
        Backward(forward, {x for x in forward.inputs if x.dtype is not dtypes.variant})
        for forward in forwards
    ]
    grads = [*grads, *[None] * (len(op.outputs) - len(grads))]
    seeds = [[g if g is None else x.argument(g.fact, "grad") for g in grads] for x in backwards]
    found = [x.gradients(seed, wanted) for x, seed in zip(backwards, seeds, strict=True)]
    types = {i: g.dtype for branch in found for i, g in enumerate(branch) if g is not None}
    types = dict(sorted(types.items()))
    if not types:
        return [None] * len(inputs)
    results = [_completed(x, branch, types) for x, branch in zip(backwards, found, strict=True)]

    # What each backward pass captured, as the caller's tensors.
    outer = {x: y for forward in forwards for x, y in zip(forward.inputs, inputs, strict=True)}
    if saved := [x for backward in backwards for x in backward.captures if x not in outer]:
        extended = [f.extended((), [_own_or_filler(f, x) for x in saved]) for f in forwards]
        added = extend(op, _as_attrs(op, extended), (), [x.fact for x in saved])
        outer.update(zip(saved, added, strict=True))
    captured = [x for backward in backwards for x in backward.captures]
    passes = []
    for backward, seed, outputs in zip(backwards, seeds, results, strict=True):
        rest = [
            backward.captures[x] if x in backward.captures else backward.argument(x.fact)
            for x in captured
        ]
        arguments = [*(x for x in seed if x is not None), *rest]
        passes.append(backward.function(f"{backward.forward.label}_grad", arguments, outputs))

    given = [*(g for g in grads if g is not None), *(outer[x] for x in captured)]
    by_position = dict(zip(types, _apply_like(op, passes, given, results), strict=True))
    return [by_position.get(i) for i in range(len(inputs))]


def _as_attrs(op: Operation, functions: Sequence[FunctionRef]) -> dict[str, Any]:
    if op.type in BRANCHES:
        functions = named_together([function.definition for function in functions], op.name)
    return function_attrs(op.type, functions)


def _completed(
    backward: Backward, grads: Sequence[Tensor | None], types: dict[int, dtypes.DType]
) -> list[Tensor]:
    """A branch's gradients, with zeros for those that only other branches have."""
    inputs = backward.forward.inputs
    with handled_by(backward):
        results = [
            zeros_for(inputs[i], t) if (g := grads[i]) is None else g for i, t in types.items()
        ]
        return [backward.adopt(result, "grad") for result in results]


def _own_or_filler(forward: Forward, x: GraphTensor) -> Tensor:
    """A residual of this branch, or the smallest dummy that fits another branch's."""
    if x.graph is forward:
        return x
    with handled_by(forward):
        if x.dtype is dtypes.variant:
            dtype = x.fact.contents[0].dtype if x.fact.contents else dtypes.float32
            return ops.raw.EmptyTensorList(-1, -1, element_dtype=dtype)
        if x.dtype is dtypes.resource:
            return ops.raw.FakeParam(dtype=x.dtype, shape=[])
        return ops.zeros([size or 0 for size in x.fact.shape.dims or ()], x.dtype.base)


def _apply_like(
    op: Operation,
    functions: Sequence[FunctionRef],
    arguments: Sequence[Tensor],
    results: Sequence[Sequence[Tensor]],
) -> Sequence[Tensor]:
    """Call whichever of the functions corresponds to the one that `op` called."""
    facts: list[Fact] = [y.fact for y in results[0]]
    for branch in results[1:]:
        facts = [fact.generalize(y.fact) for fact, y in zip(facts, branch, strict=True)]
    attrs = {**_as_attrs(op, functions), "Tout": [fact.dtype for fact in facts]}
    if op.type in CALLS:
        op_type = call_type(functions[0].definition.spec.is_stateful)
        applied = apply(op_type, [list(arguments)], attrs)
    else:
        is_stateful = any(function.definition.spec.is_stateful for function in functions)
        op_type = ("" if is_stateful else "Stateless") + op.type.removeprefix("Stateless")
        attrs["output_shapes"] = [fact.shape for fact in facts]
        applied = apply(op_type, [op.inputs[0], list(arguments)], attrs)
    for tensor, fact in zip(applied.outputs, facts, strict=True):
        learn(tensor, fact)
    return applied.outputs
