"""A list of numpy calls whose arguments, results included, are all fixed in advance."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...opdefs.families.convolution import blocks
from ...schemas.arrays import read_only
from ...schemas.dtypes import Array

_ALIGNMENT = 64
_BLOCK_BYTES = 128 << 10
"""A few blocks of this size fit in a core's own cache."""
_SMALL_TILE = 8192
_EXTREMES = (np.maximum, np.minimum)


class _Pass(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Array]
    tiled: Sequence[bool]
    out: Array


class CallList:
    """Records calls, and lends out the memory that they use. Constants are read-only arrays."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []
        self.nbytes = 0
        self._passes: list[_Pass] = []
        self._tiles: dict[Hashable, Array] = {}
        self._free: list[Array] = []
        self._holders: dict[int, int] = {}
        self._dropped: list[Array] = []

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.flush()
        self.calls.append(functools.partial(function, *arguments, **keywords))

    def call_early(self, function: Callable[..., Any], *arguments: Any) -> None:
        """For a call that touches only memory that has just been allocated."""
        self.calls.append(functools.partial(function, *arguments))

    def map(self, function: Callable[..., Any], out: Array, *operands: Array | float) -> Array:
        """Record `function(*operands, out)`, for a function that works element by element.

        A run of these over one shape is done a block at a time, so it stays in the cache.
        Python numbers take the result's dtype.
        """
        if self._passes and self._passes[0].out.shape != out.shape:
            self.flush()
        arrays = [x if isinstance(x, np.ndarray) else constant(x, out.dtype) for x in operands]
        # numpy's maximum and minimum are not vectorized against a scalar.
        least = 1 if function in _EXTREMES else 2
        tiled = [_is_row_major(out) and is_constant(x) and x.size >= least for x in arrays]
        self._passes.append(_Pass(function, arrays, tiled, out))
        return out

    def map_rows(self, function: Callable[[Array, Array], Any], out: Array, source: Array) -> None:
        """Start a run with `function(source, out)`. The two have their first two axes in common."""
        self.flush()
        self._passes.append(_Pass(function, [source], [False], out))

    def flush(self) -> None:
        """End the run that `map` has been adding to."""
        passes, self._passes = self._passes, []
        parts: list[tuple[slice, ...]] = [()]
        is_large = len(passes) > 1 and passes[0].out.nbytes > _BLOCK_BYTES
        if is_large and all(_is_row_major(x.out) for x in passes):
            parts = list(blocks(passes[0].out, _BLOCK_BYTES))
        for block in parts:
            for function, operands, tiled, out in passes:
                *arguments, target = (_part(x, block, out.ndim) for x in (*operands, out))
                pairs = zip(arguments, tiled, strict=True)
                arguments = [self._tiled(x, target, len(parts)) if tile else x for x, tile in pairs]
                if function in _EXTREMES:  # These take `out` only by name.
                    self.calls.append(functools.partial(function, *arguments, out=target))
                else:
                    self.calls.append(functools.partial(function, *arguments, target))
        self.drop(())

    def _tiled(self, values: Array, out: Array, uses: int) -> Array:
        """A constant repeated along the last axes: numpy is twice as fast without broadcasting."""
        is_shared = uses > 2 or values.size == 1
        shape, most = out.shape, _BLOCK_BYTES // out.itemsize if is_shared else _SMALL_TILE
        while math.prod(shape) > most:
            shape = shape[1:]
        leading = max(values.ndim - len(shape), 0)
        if not shape or values.size > _SMALL_TILE or math.prod(values.shape[:leading]) > 1:
            return values
        key = values.dtype, values.shape, values.tobytes(), shape
        if key not in self._tiles:
            self._tiles[key] = np.broadcast_to(values, (1,) * leading + shape).copy()
        return self._tiles[key]

    def allocate(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """An array with one holder, in the smallest free buffer that fits and was freed last."""
        size = math.prod(shape) * dtype.itemsize
        fitting = [i for i, buffer in enumerate(self._free) if len(buffer) >= size + _ALIGNMENT]
        if fitting:
            buffer = self._free.pop(min(reversed(fitting), key=lambda i: len(self._free[i])))
        else:
            buffer = np.zeros(size + _ALIGNMENT, np.uint8)
            self.nbytes += len(buffer)
        self._holders[id(buffer)] = 1
        start = -buffer.ctypes.data % _ALIGNMENT
        return buffer[start : start + size].view(dtype).reshape(shape)

    def hold(self, array: Array) -> Array:
        """Count another user of the array's buffer."""
        self._holders[id(array.base)] += 1
        return array

    def has_one_holder(self, array: Array) -> bool:
        return not is_constant(array) and self._holders[id(array.base)] == 1

    def drop(self, arrays: Iterable[Array]) -> None:
        """Release the buffers, once the open run of elementwise calls has ended."""
        self._dropped += [array for array in arrays if not is_constant(array)]
        while self._dropped and not self._passes:
            buffer: Any = self._dropped.pop().base
            self._holders[id(buffer)] -= 1
            if not self._holders[id(buffer)]:
                self._free.append(buffer)


def constant(value: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """A read-only view of the value, laid out as BLAS wants it."""
    return read_only(np.require(np.asarray(value, dtype), None, ["C", "A"]).view())


def is_constant(array: Array) -> bool:
    return not array.flags.writeable


def copy(source: Array, out: Array) -> None:
    out[...] = source


def _is_row_major(array: Array) -> bool:
    return not array.ndim or array.shape[-1] == 1 or array.strides[-1] == array.itemsize


def _part(array: Array, block: tuple[slice, ...], rank: int) -> Array:
    """What an array contributes to a block of a result that it is broadcast to."""
    if not block or not array.ndim:
        return array
    array = array[(np.newaxis,) * (rank - array.ndim)]
    pairs = zip(block, array.shape, strict=False)
    return array[tuple(part if size > 1 else slice(None) for part, size in pairs)]
