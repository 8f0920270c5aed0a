"""Gradients of samples with respect to their distributions' parameters.

A sample moves so that its quantile stays the same (Figurnov et al., 2018).
"""

from __future__ import annotations

import math

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas.dtypes import float64
from ..registry import Call, Gradients, gradient
from ..tools import static_shape, unbroadcast

_FAR = 1e100  # It stands for an infinite bound, where the density is zero all the same.


def _summed(grad: Tensor, slope: Tensor, parameter: Tensor) -> Tensor:
    return unbroadcast(grad * ops.cast(slope, grad.dtype), parameter, static_shape(grad))


@gradient("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def _gamma(call: Call, grad: Tensor) -> Gradients:
    *others, alpha = call.inputs
    slope = raw.RandomGammaGrad(ops.cast(alpha, float64), ops.cast(call.outputs[0], float64))
    return *[None] * len(others), _summed(grad, slope, alpha)


@gradient("StatelessParameterizedTruncatedNormal")
def _bounded_normal(call: Call, grad: Tensor) -> Gradients:
    parameters = call.inputs[2:]
    mean, deviation, *values = (ops.cast(x, float64) for x in (*parameters, *call.outputs))
    low, high, z = (ops.clip_by_value((x - mean) / deviation, -_FAR, _FAR) for x in values)
    # Tails on the interval's own side of the mean keep their digits.
    scale = ops.where(low > 0, ops.ones_like(low), -1) / math.sqrt(2)
    first, last, own = (raw.Erfc(x * scale) for x in (low, high, z))
    of_low = (last - own) / (last - first) * ops.exp((z * z - low * low) / 2)
    of_high = (own - first) / (last - first) * ops.exp((z * z - high * high) / 2)
    slopes = 1 - of_low - of_high, z - low * of_low - high * of_high, of_low, of_high
    return None, None, *(_summed(grad, *pair) for pair in zip(slopes, parameters, strict=True))
