"""Elementwise ops and reductions that jax spells differently, or has better derivatives for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....opdefs.kernels import Site
from ....schemas.dtypes import DType
from ..standin import exact_divisor
from ..values import Items, UnsupportedError, is_known
from ..zeros import as_sum
from .lists import added
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer


def _lgamma(x: Any) -> Any:
    """XLA's is not quite zero at 1 and 2."""
    y = lax.lgamma(x.astype(np.promote_types(x.dtype, np.float32)))
    return y - lax.stop_gradient(jnp.where((x == 1) | (x == 2), y, 0))


_DIRECT: dict[str, Callable[..., Any]] = {
    "Sigmoid": lax.logistic,
    "Sign": lambda x: as_sum(jnp.sign(x)),
    "Rsqrt": lax.rsqrt,
    "Erf": lax.erf,
    "Erfc": lax.erfc,
    "Erfinv": lax.erf_inv,
    "Lgamma": _lgamma,
    "Relu": lambda x: jax.nn.relu(x),
    "Relu6": lambda x: jax.nn.relu6(x),
    "Elu": lambda x: jax.nn.elu(x),
    "Selu": lambda x: jax.nn.selu(x),
    "Softplus": lambda x: jax.nn.softplus(x),
    "LeakyRelu": lambda x, *, alpha: jnp.where(x > 0, x, x * alpha),
    "Complex": lambda real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)),
    "Bucketize": lambda x, *, boundaries: jnp.searchsorted(
        np.array(boundaries, np.float32),
        x.astype(np.float32) if x.dtype.kind == "i" else x,
        "right",
    ),
}
for _op_type, _function in _DIRECT.items():
    lowering(_op_type)(_function)


@lowering("AddN", any_type=True)
def _add_n(terms: list[Any]) -> Any:
    return functools.reduce(added if isinstance(terms[0], Items) else jnp.add, terms)


@lowering("Pow")
def _power(x: Any, y: Any, *, tracer: Tracer) -> Any:
    if x.dtype.kind == "i" and x.size:
        tracer.require(y >= 0)
    elif x.dtype.kind == "f" and is_known(y) and not y.ndim and y in (2, 3):
        return lax.integer_pow(x, int(y))
    elif x.dtype.kind == "f" and is_known(y) and not y.ndim and y == 0.5:
        return jnp.sqrt(x)  # As numpy does. They differ at -0.0 and at minus infinity.
    if x.dtype.kind not in "iu":
        return jnp.power(x, y)
    # jax looks only at the lowest six bits of an exponent, though a result may wrap around.
    result = jnp.ones(jnp.broadcast_shapes(x.shape, y.shape), x.dtype)
    for bit in range(int(y.max(initial=0)).bit_length() if is_known(y) else 8 * y.itemsize):
        result, x = jnp.where((y >> bit) & 1, result * x, result), jnp.multiply(x, x)
    return result


@lowering("Select")
def _select(condition: Any, a: Any, b: Any) -> Any:
    return jnp.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@lowering("Cast")
def _cast(x: Any, *, SrcT: DType, DstT: DType, Truncate: bool) -> Any:
    if Truncate and not (DstT.is_integer or SrcT.is_integer):
        raise UnsupportedError("there is no XLA code for a cast that truncates")
    x = jnp.real(x) if SrcT.is_complex and not DstT.is_complex else jnp.asarray(x)
    if DstT.is_floating and DstT.numpy.itemsize < 4 <= x.itemsize:
        x = x.astype(np.float32)  # TensorFlow rounds twice.
    if DstT.is_integer and x.dtype.kind not in "biu" and DstT.name not in ("int32", "int64"):
        # XLA would saturate, where the processor's conversion wraps around.
        if DstT.name == "uint64":
            return jnp.where(x < 0, x.astype(np.int64).astype(np.uint64), x.astype(np.uint64))
        x = x.astype(np.int64 if DstT.name == "uint32" else np.int32)
    return x.astype(DstT.numpy)


@lowering("Bitcast")
def _bitcast(x: Any, *, type: DType) -> Any:
    return lax.bitcast_convert_type(x, type.numpy)


def _listed(axes: Any) -> tuple[int, ...]:
    return tuple(axes.ravel().tolist())


def _total(x: Any, axes: Any, dtype: Any, keep_dims: bool) -> Any:
    total = jnp.sum(x, _listed(axes), dtype, keepdims=keep_dims)
    return total if all(x.shape[axis] == 1 for axis in _listed(axes)) else as_sum(total)


def _extreme(find: Callable[..., Any], end: int, x: Any, axes: Any, *, keep_dims: bool) -> Any:
    is_integer = x.dtype.kind in "iu"
    limits = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if is_integer else (-np.inf, np.inf)
    initial = None if x.size else np.array(limits[end], x.dtype)
    return find(x, _listed(axes), keepdims=keep_dims, initial=initial)


lowering("Max")(functools.partial(_extreme, jnp.max, 0))
lowering("Min")(functools.partial(_extreme, jnp.min, 1))


@lowering("Sum")
def _sum(x: Any, axes: Any, *, keep_dims: bool) -> Any:
    return _total(x, axes, x.dtype, keep_dims)


@lowering("Mean")
def _mean(x: Any, axes: Any, *, keep_dims: bool) -> Any:
    count = math.prod(x.shape[axis] for axis in _listed(axes))
    wide = x.dtype if x.dtype.kind in "fc" else np.dtype(f"{x.dtype.kind}8")
    total = _total(x, axes, wide, keep_dims)
    if not isinstance(count, int):
        return lax.div(total, jnp.asarray(count).astype(wide))
    # Only the floats' mean of nothing is NaN.
    return lax.div(total, exact_divisor(total, np.array(count or x.dtype.kind != "f", wide)))


@lowering("EuclideanNorm")
def _norm(x: Any, axes: Any, *, keep_dims: bool) -> Any:
    total = _sum(x * jnp.conj(x), axes, keep_dims=keep_dims)
    return jnp.sqrt(total if x.dtype.kind in "fc" else total.astype(np.float64))


def _position(find: Callable[..., Any], never_chosen: float, x: Any, axis: Any) -> Any:
    x = jnp.where(jnp.isnan(x), never_chosen, x) if x.dtype.kind == "f" else x
    return find(x, int(axis))


lowering("ArgMax")(functools.partial(_position, jnp.argmax, -np.inf))
lowering("ArgMin")(functools.partial(_position, jnp.argmin, np.inf))


def _running(
    accumulate: Callable[..., Any],
    first: float,
    x: Any,
    axis: Any,
    *,
    exclusive: bool,
    reverse: bool,
) -> Any:
    along = int(axis) % x.ndim
    if exclusive:
        shift = [(0, 0, 0)] * x.ndim
        shift[along] = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(x, np.array(first, x.dtype), shift)
    return accumulate(x, along, reverse)


lowering("Cumsum")(functools.partial(_running, lax.cumsum, 0))
lowering("Cumprod")(functools.partial(_running, lax.cumprod, 1))
lowering("CumulativeLogsumexp")(functools.partial(_running, lax.cumlogsumexp, -np.inf))


@lowering("Einsum")
def _einsum(operands: list[Any], *, equation: str) -> Any:
    result = jnp.einsum(equation, *operands, preferred_element_type=operands[0].dtype)
    return as_sum(result) if len(operands) > 1 else result


@lowering("TopK", "TopKV2")
def _top_k(x: Any, *count: Any, site: Site) -> Any:
    k = count[0].item() if count else site.binding.attrs["k"]
    if site.binding.output_dtypes[1].numpy.itemsize < 4 and x.shape[-1] > 1 << 15:
        raise UnsupportedError("its indices may not fit their type")
    if x.dtype.kind != "f":
        return lax.top_k(x, k)
    # XLA orders by bits, so -0 is below 0 and NaN above everything.
    _, indices = lax.top_k(jnp.where(x == 0, 0, jnp.where(jnp.isnan(x), -np.inf, x)), k)
    return jnp.take_along_axis(x, indices, -1), indices


@lowering("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Any, labels: Any, *, tracer: Tracer) -> tuple[Any, Any]:
    is_label = labels[:, None] == jnp.arange(logits.shape[1], dtype=labels.dtype)
    tracer.require(is_label.any(axis=1))
    surprises = -jax.nn.log_softmax(logits)
    return jnp.where(is_label, surprises, 0).sum(axis=1), jax.nn.softmax(logits) - is_label


@lowering("Assert", any_type=True)
def _assert(condition: Any, data: list[Any], *, tracer: Tracer) -> None:
    tracer.require(condition)
