"""Keep an op's custom gradient when it is batched, by batching that gradient too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...graph import ops
from ...graph.graph import Graph
from ...graph.order import needed_by
from ...graph.seam import current_handler
from ...graph.tensor import Tensor
from ...schemas.errors import Error
from ..gradients.custom import with_gradient
from ..gradients.recorder import recorders
from ..gradients.registry import Call
from ..gradients.staging import dry_run
from ..gradients.tools import is_differentiable
from ..gradients.walk import backpropagate
from .values import Batched, fact_of, layout_of, value_of

if TYPE_CHECKING:
    from .batcher import Batcher


def keep_gradient(batcher: Batcher, call: Call) -> list[Tensor]:
    """The call's outputs again, with `call.rule` as the gradient of each example."""
    batch, outputs = batcher.batch, list(call.outputs)
    if not (isinstance(current_handler().destination, Graph) or recorders()):
        return outputs
    floats = [i for i, y in enumerate(outputs) if y.dtype.is_floating or y.dtype.is_complex]
    try:
        seeded, sources = _dependencies(call, floats)
        message = ""
    except Error as error:  # The op still runs, and only its gradient is refused.
        seeded, sources, message = [], [], error.message
    for i in set(floats).difference(seeded):
        y = outputs[i]
        if message:
            outputs[i] = batch.wrap(
                ops.raw.PreventGradient(batch.stack(y), message=message), y.fact
            )
        else:
            outputs[i] = batch.wrap(ops.stop_gradient(value_of(y)), fact_of(y), layout_of(y))
    if not seeded:
        return outputs
    xs = [call.inputs[i] for i in sources]

    def backward(*grads: Any) -> list[Tensor]:
        seeds = [
            batch.wrap(g, outputs[i].fact.without_value())
            for i, g in zip(seeded, grads, strict=True)
        ]
        found = batcher.map(
            lambda *values: _gradients(call, values, seeded, sources),
            [*call.inputs, *call.outputs, *seeds],
            "gradient",
        )
        pairs = zip(xs, map(batch.stack, found), strict=True)
        return [grad if isinstance(x, Batched) else ops.reduce_sum(grad, 0) for x, grad in pairs]

    inputs = [batch.stack(x) if isinstance(x, Batched) else x for x in xs]
    ys = with_gradient("vmap", backward, inputs, [batch.stack(outputs[i]) for i in seeded])
    for i, y in zip(seeded, ys, strict=True):
        outputs[i] = batch.wrap(y, outputs[i].fact.without_value())
    return outputs


def _dependencies(call: Call, floats: list[int]) -> tuple[list[int], list[int]]:
    """The outputs whose gradients the rule reads, and the inputs that it gives gradients to.

    Leaving out the others keeps the weights that pass through an IdentityN from being broadcast.
    """
    candidates = [i for i, x in enumerate(call.inputs) if is_differentiable(x.dtype)]
    with dry_run() as graph:
        tensors = [*call.inputs, *call.outputs, *(call.outputs[i] for i in floats)]
        values = [graph.add_parameter(fact_of(x).as_argument(), "value") for x in tensors]
        grads = _gradients(call, values, floats, candidates)
        needed = set(needed_by(graph.adopt(x, "grad").op for x in grads if x is not None))
    seeds = zip(floats, values[len(values) - len(floats) :], strict=True)
    sources = [i for i, grad in zip(candidates, grads, strict=True) if grad is not None]
    return [i for i, seed in seeds if seed.op in needed], sources


def _gradients(
    call: Call, values: Sequence[Tensor], seeded: Sequence[int], sources: Sequence[int]
) -> list[Any]:
    """One example's gradients. `values` are its inputs, its outputs, and the seeds."""
    # Copies keep apart two inputs that are the same tensor.
    copies = [ops.identity(x) for x in values[: len(call.inputs) + len(call.outputs)]]
    inputs, outputs = copies[: len(call.inputs)], copies[len(call.inputs) :]
    seeds = zip([outputs[i] for i in seeded], values[len(copies) :], strict=True)
    example = call._replace(inputs=inputs, outputs=outputs)
    return backpropagate([example], seeds, [inputs[i] for i in sources])
