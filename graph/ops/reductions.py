"""Combine the elements along axes, or within segments."""

from __future__ import annotations

from typing import Any, Protocol

from ...schemas import dtypes
from ...schemas.dtypes import DTypeLike
from ..operands import as_tensor
from ..seam import call
from ..tensor import Tensor
from . import arrays, math
from ._rows import described


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor: ...


def _reduction(op_type: str, what: str) -> _Reduction:
    def function(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        x = as_tensor(input_tensor)
        axis = arrays.all_axes(x) if axis is None else axis
        return call(op_type, x, axis, keep_dims=keepdims, name=name)

    return described(function, f"reduce_{op_type.lower()}", f"{what} along some axes, or all.")


reduce_sum = _reduction("Sum", "The sum")
reduce_mean = _reduction("Mean", "The mean")
reduce_prod = _reduction("Prod", "The product")
reduce_max = _reduction("Max", "The largest element")
reduce_min = _reduction("Min", "The smallest element")
reduce_all = _reduction("All", "Whether every element is true,")
reduce_any = _reduction("Any", "Whether some element is true,")


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """`log(reduce_sum(exp(x)))`, without overflow."""
    x = as_tensor(input_tensor)
    peak = reduce_max(x, axis, keepdims=True)
    peak = arrays.stop_gradient(arrays.where(math.is_finite(peak), peak, 0))
    logarithm = math.log(reduce_sum(math.exp(x - peak), axis, keepdims))
    return math.add(logarithm, peak if keepdims else reduce_sum(peak, axis), name)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean."""
    x = as_tensor(input_tensor)
    squares = math.squared_difference(x, reduce_mean(x, axis, keepdims=True))
    return reduce_mean(math.real(squares), axis, keepdims, name)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of the variance."""
    return math.sqrt(reduce_variance(input_tensor, axis, keepdims), name)


def argmax(
    input: Any, axis: Any = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first largest element along an axis, which is the first by default."""
    return call("ArgMax", input, 0 if axis is None else axis, output_type=output_type, name=name)


def argmin(
    input: Any, axis: Any = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """The index of the first smallest element along an axis, which is the first by default."""
    return call("ArgMin", input, 0 if axis is None else axis, output_type=output_type, name=name)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """The running sum along an axis."""
    return call("Cumsum", x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """The running product along an axis."""
    return call("Cumprod", x, axis, exclusive=exclusive, reverse=reverse, name=name)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """For each segment, the sum of the slices that carry its id. Negative ids are dropped."""
    return call("UnsortedSegmentSum", data, segment_ids, num_segments, name=name)
