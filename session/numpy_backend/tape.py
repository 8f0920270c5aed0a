"""A list of numpy calls whose arguments, results included, are all fixed in advance."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...opdefs.families.convolution import blocks
from ...schemas.dtypes import Array

_ALIGNMENT = 64
_BLOCK_BYTES = 192 << 10
"""A few blocks of this size fit in a core's own cache."""


class _Pass(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Array]
    out: Array


class Tape:
    """Records calls, and lends out the memory that they use."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []
        self.nbytes = 0
        self._passes: list[_Pass] = []
        self._free: list[Array] = []
        self._holders: dict[int, int] = {}
        self._dropped: list[Array] = []

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.flush()
        self.calls.append(functools.partial(function, *arguments, **keywords))

    def call_early(self, function: Callable[..., Any], *arguments: Any) -> None:
        """For a call that touches only memory that has just been allocated."""
        self.calls.append(functools.partial(function, *arguments))

    def map(self, function: Callable[..., Any], operands: Sequence[Array], out: Array) -> None:
        """Record `function(*operands, out)`, for a function that works element by element.

        A run of these over one shape is done a block at a time, so it stays in the cache.
        """
        if self._passes and self._passes[0].out.shape != out.shape:
            self.flush()
        self._passes.append(_Pass(function, operands, out))

    def flush(self) -> None:
        """End the run of elementwise passes."""
        passes, self._passes = self._passes, []
        is_long = len(passes) > 1 and all(is_row_major(x.out) for x in passes)
        is_blocked = is_long and passes[0].out.nbytes > _BLOCK_BYTES
        for block in blocks(passes[0].out, _BLOCK_BYTES) if is_blocked else [()]:
            for function, operands, out in passes:
                *parts, target = (_part(x, block, out.ndim) for x in (*operands, out))
                if function in (np.maximum, np.minimum):  # These take `out` only by name.
                    self.calls.append(functools.partial(function, *parts, out=target))
                else:
                    self.calls.append(functools.partial(function, *parts, target))
        self.drop(())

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
        """Count another user of the array's buffer, if it is one of the tape's."""
        if id(array.base) in self._holders:
            self._holders[id(array.base)] += 1
        return array

    def has_one_holder(self, array: Array) -> bool:
        return self._holders.get(id(array.base)) == 1

    def drop(self, arrays: Iterable[Array]) -> None:
        """Each has one user fewer. That waits for the open run, whose passes interleave."""
        self._dropped += arrays
        while self._dropped and not self._passes:
            buffer: Any = self._dropped.pop().base
            if id(buffer) in self._holders:
                self._holders[id(buffer)] -= 1
                if not self._holders[id(buffer)]:
                    self._free.append(buffer)


def is_row_major(array: Array) -> bool:
    return not array.ndim or array.shape[-1] == 1 or array.strides[-1] == array.itemsize


def _part(array: Array, block: tuple[slice, ...], rank: int) -> Array:
    """What an array contributes to a block of a result that it is broadcast to."""
    if not block or not array.ndim:
        return array
    array = array[(np.newaxis,) * (rank - array.ndim)]
    pairs = zip(block, array.shape, strict=False)
    return array[tuple(part if size > 1 else slice(None) for part, size in pairs)]
