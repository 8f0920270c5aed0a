"""Ops that make, pad and slice arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ....opdefs.families.basic import IDENTITIES
from ....opdefs.families.slicing import strided_index
from ....opdefs.kernels import Site
from ..values import Items, UnsupportedError, is_known
from .lists import zeros_like
from .table import lowering

if TYPE_CHECKING:
    from ..tracer import Tracer

_PASS_ON = (*IDENTITIES, "IdentityN", "PlaceholderWithDefault", "EnsureShape")
lowering(*_PASS_ON, any_type=True, sizes=True)(lambda value: value)
lowering("NoOp")(lambda: None)
lowering("Pack")(lambda values, *, axis: jnp.stack(values, axis))
lowering("Tile")(lambda value, multiples: jnp.tile(value, multiples.tolist()))
lowering("Fill")(lambda sizes, value: jnp.full(sizes.ravel().tolist(), value.reshape(())))
lowering("OnesLike")(lambda value: jnp.ones_like(value))


@lowering("StopGradient", any_type=True, sizes=True)
def _stop_gradient(value: Any) -> Any:
    return lax.stop_gradient(value) if isinstance(value, jnp.ndarray) else value


@lowering("ZerosLike", any_type=True)
def _zeros_like(value: Any) -> Any:
    return zeros_like(value) if isinstance(value, Items) else jnp.zeros_like(value)


@lowering("Reverse")
def _reverse(value: Any, flags: Any) -> Any:
    return jnp.flip(value, np.flatnonzero(flags.tolist()).tolist()) if value.ndim else value


@lowering("Roll")
def _roll(value: Any, shifts: Any, axes: Any) -> Any:
    for shift, axis in zip(shifts.ravel(), axes.ravel().tolist(), strict=True):
        value = jnp.roll(value, shift % value.shape[axis], axis)
    return value


@lowering("Pad", "PadV2")
def _pad(value: Any, paddings: Any, fill: Any = None) -> Any:
    fill = np.zeros((), value.dtype) if fill is None else fill
    return lax.pad(value, fill, [(before, after, 0) for before, after in paddings.tolist()])


@lowering("MirrorPad")
def _mirror_pad(value: Any, paddings: Any, *, mode: str) -> Any:
    return jnp.pad(value, paddings.tolist(), mode.lower()) if value.ndim else value


@lowering("SpaceToBatchND")
def _space_to_batch(value: Any, block: Any, paddings: Any) -> Any:
    blocks, count = block.tolist(), len(block)
    rest = value.shape[count + 1 :]
    padded = jnp.pad(value, [(0, 0), *paddings.tolist(), *[(0, 0)] * len(rest)])
    steps = [size // n for size, n in zip(padded.shape[1:], blocks, strict=False)]
    split = [n for pair in zip(steps, blocks, strict=True) for n in pair]
    tiles = padded.reshape(value.shape[0], *split, *rest)
    moved = jnp.moveaxis(tiles, range(2, 2 * count + 1, 2), range(count))
    return moved.reshape(-1, *steps, *rest)


@lowering("SpaceToBatch")
def _square_space_to_batch(value: Any, paddings: Any, *, block_size: int) -> Any:
    return _space_to_batch(value, np.full(2, block_size), paddings)


@lowering("Slice")
def _slice(value: Any, begin: Any, size: Any, *, tracer: Tracer) -> Any:
    lengths = size.tolist()
    if is_known(begin) or -1 in lengths:
        bounds = zip(begin.tolist(), lengths, strict=True)
        return value[(*(slice(start, None if n == -1 else start + n) for start, n in bounds), ...)]
    for start, length, extent in zip(begin, lengths, value.shape, strict=True):
        tracer.require((start >= 0) & (start <= extent - length))
    return lax.dynamic_slice(value, list(begin), lengths)


class _Bounds:
    """A vector of bounds whose entries are traced, as `strided_index` reads it."""

    def __init__(self, vector: Any) -> None:
        self._vector = vector

    def tolist(self) -> list[Any]:
        return self._vector.tolist() if is_known(self._vector) else list(self._vector)


def _index(shape: Any, bounds: tuple[Any, ...], site: Site, tracer: Tracer) -> tuple[Any, ...]:
    """Single items may be picked by traced numbers, as a loop does with its counter."""
    begin, end, strides = bounds
    index = strided_index(_Bounds(begin), _Bounds(end), strides, site.binding.attrs)  # type: ignore[arg-type]
    used = [item for item in index if item is not None]
    gap = next(axis for axis, item in enumerate(used) if item is ...)
    for axis, item in [*enumerate(used[:gap]), *enumerate(used[gap + 1 :], gap + 1 - len(used))]:
        if isinstance(item, slice):
            if any(isinstance(bound, jnp.ndarray) for bound in (item.start, item.stop)):
                raise UnsupportedError("its bounds are not known until it runs", needs_value=True)
        elif isinstance(item, jnp.ndarray):
            tracer.require((item >= -shape[axis]) & (item < shape[axis]))
    return index


@lowering("StridedSlice")
def _strided_slice(value: Any, *bounds: Any, site: Site, tracer: Tracer) -> Any:
    return jnp.asarray(value)[_index(value.shape, bounds, site, tracer)]


@lowering("TensorStridedSliceUpdate")
def strided_update(target: Any, *inputs: Any, site: Site, tracer: Tracer) -> Any:
    target, index = jnp.asarray(target), _index(target.shape, inputs[:3], site, tracer)
    part = target[index]
    if not part.size:
        return target
    spare = max(inputs[3].ndim - part.ndim, 0)
    return target.at[index].set(inputs[3].reshape(inputs[3].shape[spare:]))


@lowering("StridedSliceGrad")
def _strided_slice_grad(shape: Any, *inputs: Any, site: Site, tracer: Tracer) -> Any:
    zeros = jnp.zeros(shape.tolist(), inputs[3].dtype)
    return strided_update(zeros, *inputs, site=site, tracer=tracer)


@lowering("OneHot")
def _one_hot(indices: Any, depth: Any, on: Any, off: Any, *, axis: int) -> Any:
    wide = indices.astype(np.promote_types(indices.dtype, np.int32))
    is_on = wide[..., None] == jnp.arange(depth.item(), dtype=wide.dtype)
    return jnp.moveaxis(jnp.where(is_on, on, off), -1, axis)


@lowering("MatrixBandPart")
def _band(value: Any, lower: Any, upper: Any, *, tracer: Tracer) -> Any:
    rows, columns = value.shape[-2:]
    tracer.require((lower <= jnp.asarray(rows)) & (upper <= jnp.asarray(columns)))
    below = jnp.arange(rows)[:, None] - jnp.arange(columns)
    is_kept = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return jnp.where(is_kept, value, np.zeros((), value.dtype))
