"""The gradient of isotonic regression, whose results are the means of runs of its input."""

from __future__ import annotations

from ....graph import ops
from ....graph.tensor import Tensor
from ..registry import Call, Gradients, gradient
from ..tools import reshape_like, size_along


@gradient("IsotonicRegression")
def _isotonic(call: Call, grad: Tensor, _: None) -> Gradients:
    count, size = ops.size(grad), size_along(grad, -1)
    runs = call.outputs[1] + reshape_like(ops.range(count) // size * size, grad)
    totals, lengths = (
        ops.unsorted_segment_sum(x, runs, count) for x in (grad, ops.ones_like(grad))
    )
    return (
        ops.cast(ops.gather(ops.divide_no_nan(totals, lengths), runs), call.inputs[0].dtype.base),
    )
