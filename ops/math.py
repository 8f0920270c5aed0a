"""Elementwise functions, reductions and segments, as in `tf.math`."""

from __future__ import annotations

from typing import Any, Protocol

from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops import (
    abs,
    add,
    add_n,
    argmax,
    argmin,
    atan2,
    ceil,
    conj,
    cos,
    cumprod,
    cumsum,
    divide,
    divide_no_nan,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    floormod,
    greater,
    greater_equal,
    imag,
    is_finite,
    is_nan,
    l2_normalize,
    less,
    less_equal,
    log,
    log1p,
    log_softmax,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    real,
    reciprocal,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_std,
    reduce_sum,
    reduce_variance,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    softmax,
    softplus,
    sqrt,
    square,
    squared_difference,
    subtract,
    tan,
    tanh,
    top_k,
    unsorted_segment_sum,
)
from ..graph.ops._rows import binary, described, unary
from ..graph.ops.arrays import all_axes
from ..graph.ops.math import real_dtype
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.dtypes import DTypeLike
from ..schemas.errors import InvalidArgumentError
from ._axes import check_choice, flatten, rank_of

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "angle",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bessel_i0",
    "bessel_i0e",
    "bessel_i1",
    "bessel_i1e",
    "betainc",
    "bincount",
    "ceil",
    "confusion_matrix",
    "conj",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_logsumexp",
    "digamma",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "igamma",
    "igammac",
    "imag",
    "in_top_k",
    "invert_permutation",
    "is_finite",
    "is_inf",
    "is_nan",
    "l2_normalize",
    "less",
    "less_equal",
    "lgamma",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "multiply_no_nan",
    "ndtri",
    "negative",
    "nextafter",
    "not_equal",
    "polygamma",
    "pow",
    "real",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_euclidean_norm",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "round",
    "rsqrt",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "top_k",
    "truncatediv",
    "truncatemod",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
    "xdivy",
    "xlog1py",
    "xlogy",
    "zeta",
]

acos = unary("acos", "Acos", "The inverse cosine.")
acosh = unary("acosh", "Acosh", "The inverse hyperbolic cosine.")
asin = unary("asin", "Asin", "The inverse sine.")
asinh = unary("asinh", "Asinh", "The inverse hyperbolic sine.")
atan = unary("atan", "Atan", "The inverse tangent.")
atanh = unary("atanh", "Atanh", "The inverse hyperbolic tangent.")
cosh = unary("cosh", "Cosh", "The hyperbolic cosine.")
sinh = unary("sinh", "Sinh", "The hyperbolic sine.")
erfc = unary("erfc", "Erfc", "`1 - erf(x)`, accurate for large x.")
erfinv = unary("erfinv", "Erfinv", "The inverse of `erf`.")
ndtri = unary("ndtri", "Ndtri", "The quantile function of the standard normal distribution.")
lgamma = unary("lgamma", "Lgamma", "The logarithm of the absolute value of the gamma function.")
digamma = unary("digamma", "Digamma", "The derivative of `lgamma`.")
bessel_i0 = unary("bessel_i0", "BesselI0", "The modified Bessel function of order 0.")
bessel_i0e = unary("bessel_i0e", "BesselI0e", "`exp(-abs(x)) * bessel_i0(x)`.")
bessel_i1 = unary("bessel_i1", "BesselI1", "The modified Bessel function of order 1.")
bessel_i1e = unary("bessel_i1e", "BesselI1e", "`exp(-abs(x)) * bessel_i1(x)`.")
is_inf = unary("is_inf", "IsInf", "Which elements are infinite.")
invert_permutation = unary("invert_permutation", "InvertPermutation", "The y with `y[x[i]] == i`.")

mod = binary("mod", "FloorMod", "`x % y`, which has the sign of y.")
truncatediv = binary("truncatediv", "TruncateDiv", "`x / y`, rounded towards zero.")
truncatemod = binary("truncatemod", "TruncateMod", "The remainder that has the sign of x.")
multiply_no_nan = binary("multiply_no_nan", "MulNoNan", "`x * y`, or zero where y is zero.")
xdivy = binary("xdivy", "Xdivy", "`x / y`, or zero where x is zero.")
xlogy = binary("xlogy", "Xlogy", "`x * log(y)`, or zero where x is zero.")
xlog1py = binary("xlog1py", "Xlog1py", "`x * log1p(y)`, or zero where x is zero.")


def logical_xor(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Whether exactly one of x and y is true."""
    return call("NotEqual", x, y, T=dtypes.bool_, name=name)


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return negative(softplus(negative(x)), name)


def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument of a complex number, which is 0 or pi for a real one."""
    x = as_tensor(input)
    if x.dtype.is_complex:
        return call("Angle", x, Tout=real_dtype(x.dtype), name=name)
    return ops.where(x < 0, as_tensor(3.141592653589793, x.dtype.base), 0, name)


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Tensor:
    """The next float after x1, in the direction of x2."""
    return call("NextAfter", x1, x2, name=name)


def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The lower regularized incomplete gamma function."""
    return call("Igamma", a, x, name=name)


def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """`1 - igamma(a, x)`."""
    return call("Igammac", a, x, name=name)


def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The derivative of order `a` of `digamma`."""
    return call("Polygamma", a, x, name=name)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """The Hurwitz zeta function."""
    return call("Zeta", x, q, name=name)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized incomplete beta function."""
    return call("Betainc", a, b, x, name=name)


def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    return call("CumulativeLogsumexp", x, axis, exclusive=exclusive, reverse=reverse, name=name)


def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of the sum of squares along some axes, or all."""
    x = as_tensor(input_tensor)
    axis = all_axes(x) if axis is None else axis
    return call("EuclideanNorm", x, axis, keep_dims=keepdims, name=name)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: bool = False,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """How many elements are not zero, false or empty, along some axes or all."""
    x = as_tensor(input)
    return reduce_sum(
        ops.cast(not_equal(x, ops.zeros([], x.dtype.base)), dtype), axis, keepdims, name
    )


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row of predictions, whether its target is among the k largest."""
    return call("InTopKV2", predictions, targets, k, name=name)


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its weights. With axis -1, by row."""
    check_choice("axis", axis, (None, 0, -1))
    values = as_tensor(arr, dtypes.int32 if isinstance(arr, list | tuple) else None)
    size = maximum(reduce_max(values), -1) + 1
    size = size if minlength is None else maximum(size, ops.cast(minlength, size.dtype))
    size = size if maxlength is None else minimum(size, ops.cast(maxlength, size.dtype))
    if weights is None:
        weights = ops.zeros([0], dtype)
    elif binary_output:
        raise InvalidArgumentError("bincount takes weights or binary_output, not both")
    if axis != -1:
        values, weights = flatten(values), flatten(as_tensor(weights))
    return call("DenseBincount", values, size, weights, binary_output=binary_output, name=name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """How often each label, by row, met each prediction, by column."""
    pairs = ops.stack([flatten(ops.cast(x, dtypes.int64)) for x in (labels, predictions)], 1)
    size = (
        maximum(reduce_max(pairs), -1) + 1
        if num_classes is None
        else ops.cast(num_classes, dtypes.int64)
    )
    counts = ops.ones(ops.shape(pairs)[:1], dtype) if weights is None else ops.cast(weights, dtype)
    return ops.scatter_nd(pairs, flatten(counts), [size, size], name=name)


class _Sorted(Protocol):
    def __call__(self, data: Any, segment_ids: Any, name: str | None = None) -> Tensor: ...


class _Unsorted(Protocol):
    def __call__(
        self, data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
    ) -> Tensor: ...


def _sorted(kind: str, what: str) -> _Sorted:
    def function(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        return call(f"Segment{kind}", data, segment_ids, name=name)

    doc = f"For each segment, the {what} of the rows that carry its id. The ids must be sorted."
    return described(function, f"segment_{kind.lower()}", doc)


def _unsorted(kind: str, what: str) -> _Unsorted:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
        return call(f"UnsortedSegment{kind}", data, segment_ids, num_segments, name=name)

    doc = f"For each segment, the {what} of the slices that carry its id."
    return described(function, f"unsorted_segment_{kind.lower()}", doc)


segment_sum = _sorted("Sum", "sum")
segment_mean = _sorted("Mean", "mean")
segment_prod = _sorted("Prod", "product")
segment_max = _sorted("Max", "maximum")
segment_min = _sorted("Min", "minimum")
unsorted_segment_prod = _unsorted("Prod", "product")
unsorted_segment_max = _unsorted("Max", "maximum")
unsorted_segment_min = _unsorted("Min", "minimum")


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """For each segment, the mean of the slices that carry its id, or zero if none does."""
    sums = unsorted_segment_sum(data, segment_ids, num_segments)
    counts = unsorted_segment_sum(ops.ones_like(segment_ids, sums.dtype), segment_ids, num_segments)
    return divide(sums, maximum(counts, 1)[(..., *[None] * (rank_of(sums) - 1))], name)


def __dir__() -> list[str]:
    return __all__
