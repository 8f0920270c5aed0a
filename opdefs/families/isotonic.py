"""Isotonic regression: the nearest sequence that never rises."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


@shape_rule("IsotonicRegression")
def _shapes(x: Fact) -> tuple[Shape, Shape]:
    return x.shape.with_rank_at_least(1), x.shape


@kernel("IsotonicRegression")
def _pool_adjacent_violators(x: Array, *, output_dtype: DType) -> tuple[Array, Array]:
    """Equal neighbours stay in separate segments, where scipy would join them."""
    fitted, segments = np.empty(x.shape, output_dtype.numpy), np.empty(x.shape, np.int32)
    for row in np.ndindex(x.shape[:-1]) if x.size else ():
        totals: list[float] = []
        counts: list[int] = []
        for value in x[row].astype(np.float64).tolist():
            total, count = value, 1
            while totals and totals[-1] / counts[-1] < total / count:
                total, count = total + totals.pop(), count + counts.pop()
            totals.append(total)
            counts.append(count)
        fitted[row] = np.divide(totals, counts).repeat(counts)
        segments[row] = np.arange(len(counts)).repeat(counts)
    return fitted, segments
