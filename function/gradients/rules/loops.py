"""The gradient of While: a second loop that backpropagates through the steps in reverse.

The forward loop is changed to count its steps, and to push what the backward step needs onto
lists, from which the backward loop pops it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....graph import ops
from ....graph.body import Body
from ....graph.branching import LOOP_HEADER, LOOPS, LOWERED
from ....graph.operation import GraphTensor, Operation
from ....graph.ops import raw
from ....graph.seam import apply, handled_by
from ....graph.tensor import Tensor
from ....opdefs.facts import Fact
from ....schemas import dtypes
from ....schemas.errors import UnimplementedError
from ....schemas.shapes import SCALAR
from ...portability import named_together
from ..passes import Backward, Forward, Scratch, extend
from ..registry import NO_GRADIENT, Call, Gradients, gradient
from ..replay import learn, origin_of, replay
from ..tools import stated, zeros_for
from ..walk import affected_calls, may_vary

_COUNTER = Fact(dtypes.int32, SCALAR)


@gradient(*LOOPS, fills=False)
def _loop(call: Call, *given: Tensor | None) -> Gradients:
    op = call.node
    missing = len(op.inputs) - len(given)
    grads, wanted = [*given, *[None] * missing], [*call.wanted, *[False] * missing]
    forward = _forward_step(op)
    fixed = [i for i, y in enumerate(forward.outputs) if origin_of(y) is forward.inputs[i]]
    needed = _needed(forward, {i for i, grad in enumerate(grads) if grad is not None})
    involved = _varying(forward, {i for i, x in enumerate(wanted) if x}) & needed
    carried = sorted(involved.difference(fixed))
    if not carried:
        return grads
    if any(forward.inputs[i].dtype is dtypes.resource for i in carried):
        raise UnimplementedError("needs each Variable to keep its place among the loop variables")

    backward = Backward(forward, {forward.inputs[i] for i in fixed})
    seeds = {i: backward.argument(forward.inputs[i].fact, "grad") for i in carried}
    positions = range(len(grads))
    found = backward.gradients(
        [seeds.get(i) for i in positions], [i in involved for i in positions]
    )
    with handled_by(backward):
        results = {
            i: zeros_for(forward.inputs[i]) if (g := found[i]) is None else g for i in carried
        }
    results |= {i: g for i in fixed if (g := found[i]) is not None}
    outputs = tuple(backward.adopt(grad, "grad") for grad in results.values())
    step = Body(backward, (*seeds.values(), *backward.captures.values()), outputs)

    outer = {forward.inputs[i]: op.inputs[i] for i in fixed}
    saved = [x for x in backward.captures if x not in outer]
    ends = {i: (op.inputs if i in fixed else op.outputs)[i] for i in results}
    count, *lists = _keep_steps(op, forward, saved)
    outer.update(zip(saved, lists, strict=True))
    starts = [
        zeros_for(ends[i], results[i].dtype) if (g := grads[i]) is None else g for i in results
    ]
    facts = [_gradient_fact(forward.inputs[i], grad) for i, grad in results.items()]
    captures = [(outer[x], x in set(saved)) for x in backward.captures]
    totals = _run_backwards(op, forward.label, step, count, starts, facts, len(carried), captures)
    by_position = dict(zip(results, totals, strict=True))
    return [by_position.get(i, grads[i] if i in fixed else None) for i in positions]


def _forward_step(op: Operation) -> Forward:
    """A copy of the body, with the loop variables' shapes generalized to a fixed point."""
    facts = [x.fact.as_argument() for x in op.inputs]
    while True:
        forward = Forward(op.attrs["body"], op.graph, facts)
        widened = [a.generalize(b.fact) for a, b in zip(facts, forward.outputs, strict=True)]
        if repr(widened) == repr(facts):
            return forward
        facts = widened


def _varying(forward: Forward, positions: set[int]) -> set[int]:
    """These loop variables, and all that depend on them after some number of steps."""
    while True:
        sources = [forward.inputs[i] for i in positions]
        reached = {
            *sources,
            *(y for x in affected_calls(forward.calls, sources) for y in x.outputs),
        }
        more = {i for i, y in enumerate(forward.outputs) if y in reached and may_vary(y)}
        if more <= positions:
            return positions
        positions = positions | more


def _needed(forward: Forward, positions: set[int]) -> set[int]:
    """These loop variables, and all on which they depend after some number of steps."""
    while True:
        reached = {forward.outputs[i] for i in positions}
        for call in reversed(forward.calls):
            if call.type not in NO_GRADIENT and not reached.isdisjoint(call.outputs):
                reached.update(filter(may_vary, call.inputs))
        more = {i for i, x in enumerate(forward.inputs) if x in reached}
        if more <= positions:
            return positions
        positions = positions | more


def _gradient_fact(x: GraphTensor, grad: Tensor) -> Fact:
    return grad.fact if x.dtype is dtypes.resource else x.fact


def _keep_steps(op: Operation, forward: Forward, saved: list[GraphTensor]) -> Sequence[GraphTensor]:
    """Make the loop also return its number of steps, and a list of each saved tensor's values."""
    with handled_by(op.graph):
        starts = [ops.constant(0)] + [
            raw.EmptyTensorList(stated(x.fact.shape), -1, element_dtype=x.dtype.base) for x in saved
        ]
    facts = [_COUNTER, *(Fact(dtypes.variant, SCALAR, (x.fact.without_value(),)) for x in saved)]
    count, *lists = arguments = [forward.argument(fact, "steps") for fact in facts]
    with handled_by(forward):
        pushed = [raw.TensorListPushBack(items, x) for items, x in zip(lists, saved, strict=True)]
        body = forward.extended(arguments, [count + 1, *pushed])
    cond = Forward(op.attrs["cond"], op.graph, [x.fact for x in forward.inputs])
    test = cond.extended([cond.argument(x, "steps") for x in facts], ())
    test, body = named_together([test.definition, body.definition], op.name)
    return extend(op, {"cond": test, "body": body}, starts, facts)


def _run_backwards(
    op: Operation,
    label: str,
    step: Body,
    count: Tensor,
    starts: list[Tensor],
    facts: list[Fact],
    carried: int,
    captures: list[tuple[GraphTensor, bool]],
) -> Sequence[Tensor]:
    """Repeat the step. Its first `carried` results feed the next one, and the rest are summed.

    A capture comes with whether it is a list that holds a value for each step.
    """
    facts = [*[_COUNTER] * (LOOP_HEADER + 1), *facts, *(x.fact for x, _ in captures)]
    cond, body = Scratch(), Scratch()
    tested = [cond.argument(fact) for fact in facts]
    with handled_by(cond):
        attrs = {"cond": cond.function(f"{label}_grad_cond", tested, [tested[0] < tested[2]])}
    arguments = [body.argument(fact) for fact in facts]
    counter, limit, steps, *rest = list[Tensor](arguments)
    grads, kept = rest[: len(starts)], rest[len(starts) :]
    with handled_by(body):
        values: list[Tensor] = list(kept)
        for i, (x, is_list) in enumerate(captures):
            if is_list:
                element = x.fact.contents[0]
                kept[i], values[i] = raw.TensorListPopBack(
                    kept[i], stated(element.shape), element_dtype=element.dtype
                )
                learn(values[i], element)
        results, _ = replay(step, [*grads[:carried], *values], trusts_facts=True)
        sums = [ops.add_n(pair) for pair in zip(grads[carried:], results[carried:], strict=True)]
        outputs = [counter + 1, limit, steps, *results[:carried], *sums, *kept]
        attrs["body"] = body.function(f"{label}_grad", arguments, outputs)
    attrs["cond"], attrs["body"] = named_together([x.definition for x in attrs.values()], op.name)
    op_type = "While" if attrs["body"].definition.spec.is_stateful else "StatelessWhile"
    inputs = [ops.constant(0), ops.constant(-1), count, *starts, *(x for x, _ in captures)]
    mark = {LOWERED: True} if op.attrs.get(LOWERED) is True else {}
    shapes = [x.shape for x in facts]
    ends = apply(op_type, [inputs], {**attrs, **mark, "output_shapes": shapes}).outputs
    for tensor, fact in zip(ends, facts, strict=True):
        learn(tensor, fact)
    return ends[LOOP_HEADER + 1 :][: len(starts)]
