"""Make If, Case and While nodes of blocks that have been traced."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..graph.branching import function_attrs
from ..graph.seam import apply
from ..graph.tensor import Tensor
from ..opdefs.facts import Fact
from .portability import Block, named_together, own_results
from .tracing import Traced


def branch_node(
    kind: str,
    selector: Tensor,
    blocks: Sequence[Block],
    results: Sequence[Sequence[Tensor]],
    name: str,
) -> Sequence[Tensor]:
    """The outputs of an If or a Case, given each block's results."""
    traces = [_finished(block, tensors) for block, tensors in zip(blocks, results, strict=True)]
    captures = _all_captures(traces)
    functions = [traced.taking(traced.stand_ins(captures)) for traced in traces]
    for graph in blocks:
        graph.move_under_scope()
    columns = zip(*(function.output_facts for function in functions), strict=True)
    facts = [functools.reduce(Fact.generalize, column) for column in columns]
    attrs: dict[str, Any] = {
        "Tout": [x.dtype for x in facts],
        "output_shapes": [x.shape for x in facts],
    }
    attrs |= function_attrs(kind, named_together(functions, name))
    outputs = apply(_op_type(kind, traces), (selector, captures), attrs, name).outputs
    for tensor, fact in zip(outputs, facts, strict=True):
        tensor.fact.contents = fact.contents
    return outputs


def while_node(
    cond: Block,
    test: Tensor,
    body: Block,
    results: Sequence[Tensor],
    start: Sequence[Tensor],
    name: str,
) -> Sequence[Tensor]:
    """The last values of a While's variables, which begin with TensorFlow's counter and limit."""
    shapes = [x.shape for x in body.parameters]
    tested, stepped = traces = _finished(cond, [test]), _finished(body, results, is_loop=True)
    captures = _all_captures(traces)
    passed = stepped.stand_ins(captures)
    stepped.body = stepped.body._replace(outputs=(*stepped.body.outputs, *passed))
    functions = [tested.taking(tested.stand_ins(captures)), stepped.taking(passed)]
    for graph in (cond, body):
        graph.move_under_scope()
    attrs: dict[str, Any] = dict(
        zip(("cond", "body"), named_together(functions, name), strict=True)
    )
    attrs["output_shapes"] = [*shapes, *(tensor.shape for tensor in captures)]
    outputs = apply(_op_type("While", traces), ([*start, *captures],), attrs, name).outputs
    return outputs[: len(start)]


def _finished(block: Block, results: Sequence[Tensor], *, is_loop: bool = False) -> Traced:
    with block.as_default():
        tensors = own_results(block, results, block.parameters if is_loop else ())
    return block.finish(tensors)


def _all_captures(traces: Sequence[Traced]) -> list[Tensor]:
    return list(dict.fromkeys(tensor for traced in traces for tensor in traced.all_captures))


def _op_type(kind: str, traces: Sequence[Traced]) -> str:
    """Nodes are not marked for lowering, which prunes effects and breaks nested loops in ONNX."""
    return kind if any(traced.body.targets for traced in traces) else f"Stateless{kind}"
