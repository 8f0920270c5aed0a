"""Gathers and scatters. jax would clamp a bad index or wrap it around, so each is checked."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ....opdefs.families.windows import lowest
from ..values import UnsupportedError
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer

COMBINERS = {"Update": "set", "Add": "add", "Sub": "subtract", "Min": "min", "Max": "max"}
"""The method of jax's `at` for each kind of scatter."""


def checked(indices: Any, size: Any, tracer: Tracer) -> Any:
    indices = indices.astype(np.int32) if indices.itemsize < 4 else indices
    tracer.require((indices >= 0) & (indices < size))
    return indices


@lowering("Gather", "GatherV2")
def gather(params: Any, indices: Any, axis: Any = 0, *, batch_dims: int = 0, tracer: Tracer) -> Any:
    axis = int(axis) % params.ndim
    batch_dims += indices.ndim if batch_dims < 0 else 0
    shape = params.shape[:axis] + indices.shape[batch_dims:] + params.shape[axis + 1 :]
    if 0 in shape:
        return jnp.zeros(shape, params.dtype)
    take = functools.partial(jnp.take, axis=axis - batch_dims, mode="clip")
    for _ in range(batch_dims):
        take = jax.vmap(take)
    return take(params, checked(indices, params.shape[axis], tracer))


def _positions(indices: Any, shape: Any, policy: str, tracer: Tracer) -> tuple[Any, ...]:
    """An index for `at`. Those that the policy ignores lie beyond the end."""
    columns = [indices[..., axis].astype(np.int64) for axis in range(indices.shape[-1])]
    if not columns or 0 in shape or policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise UnsupportedError("its indices are unusual")
    if policy == "IGNORE":
        return tuple(jnp.where(x < 0, size, x) for x, size in zip(columns, shape, strict=False))
    return tuple(checked(x, size, tracer) for x, size in zip(columns, shape, strict=False))


@lowering("GatherNd")
def gather_nd(params: Any, indices: Any, *, bad_indices_policy: str = "", tracer: Tracer) -> Any:
    if not indices.shape[-1] and params.size:
        return jnp.broadcast_to(params, indices.shape[:-1] + params.shape)
    index = _positions(indices, params.shape, bad_indices_policy, tracer)
    return jnp.asarray(params).at[index].get(mode="fill", fill_value=params.dtype.type(0).item())


def scatter_nd(
    method: str, target: Any, indices: Any, updates: Any, *, bad_indices_policy: str, tracer: Tracer
) -> Any:
    if not indices.size and not updates.size:
        return target
    indices = indices[:, None] if indices.ndim == 1 else indices
    index = _positions(indices, target.shape, bad_indices_policy, tracer)
    return getattr(jnp.asarray(target).at[index], method)(updates, mode="drop")


for _name, _method in COMBINERS.items():
    lowering(f"TensorScatter{_name}")(functools.partial(scatter_nd, _method))


@lowering("ScatterNd")
def _scatter_into_zeros(
    indices: Any, updates: Any, shape: Any, *, bad_indices_policy: str, tracer: Tracer
) -> Any:
    zeros = jnp.zeros(shape.tolist(), updates.dtype)
    method = "max" if updates.dtype == bool else "add"
    policy = bad_indices_policy
    return scatter_nd(method, zeros, indices, updates, bad_indices_policy=policy, tracer=tracer)


def _unsorted_segment(
    method: str, data: Any, ids: Any, count: Any, *, T: Any, tracer: Tracer
) -> Any:
    if method in ("max", "min"):
        least = lowest(T.numpy)
        empty = least if method == "max" else -least if T.is_floating else np.iinfo(T.numpy).max
    else:
        empty = method == "multiply"
    result = jnp.full((count.item(), *data.shape[ids.ndim :]), empty, data.dtype)
    if not data.size:
        return result
    ids = ids.astype(np.int64)
    tracer.require(ids < count.item())
    kept = jnp.where(ids < 0, count.item(), ids)
    return getattr(result.at[kept], method)(data, mode="drop") if result.size else result


for _name, _method in {"Sum": "add", "Prod": "multiply", "Max": "max", "Min": "min"}.items():
    lowering(f"UnsortedSegment{_name}")(functools.partial(_unsorted_segment, _method))


@lowering("ReverseSequence")
def _reverse_sequence(
    value: Any, lengths: Any, *, seq_dim: int, batch_dim: int, tracer: Tracer
) -> Any:
    steps = jnp.arange(value.shape[seq_dim])
    ends = checked(lengths, value.shape[seq_dim] + 1, tracer)[:, None]
    sources = jnp.where(steps < ends, ends - 1 - steps, steps)
    sequences = jnp.moveaxis(value, (batch_dim, seq_dim), (0, 1))
    result = sequences[jnp.arange(ends.shape[0])[:, None], sources] if value.size else sequences
    return jnp.moveaxis(result, (0, 1), (batch_dim, seq_dim))
