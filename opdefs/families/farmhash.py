"""FarmHash's Fingerprint64, computed for all strings of a size class at once.

The formulas take arrays or numpy scalars alike. `words[i]` is the little-endian 64-bit word that
begins at byte i of the joined strings.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...schemas.dtypes import Array

_K0, _K1, _K2 = np.array([0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F], np.uint64)
_BLOCK = 64
_LONGEST = np.array([0, 3, 7, 16, 32, _BLOCK])
"""The greatest length of each size class. Longer strings are classed by their count of blocks."""
_FEW = 6
"""For fewer strings than this, scalars are faster than arrays."""


def fingerprints(texts: Array) -> Array:
    """The uint64 fingerprint of each string."""
    flat = texts.ravel().tolist()
    lengths = np.fromiter(map(len, flat), np.intp, len(flat))
    starts = lengths.cumsum() - lengths
    joined = b"".join(flat) + bytes(8)
    words = np.ndarray(len(joined) - 7, "<u8", joined, strides=1)
    classes = _LONGEST.searchsorted(lengths) + np.maximum(lengths - _BLOCK - 1, 0) // _BLOCK
    hashes = np.empty(len(flat), np.uint64)
    with np.errstate(over="ignore"):
        for size_class in np.bincount(classes).nonzero()[0].tolist():
            formula = _FORMULAS[min(size_class, len(_LONGEST))]
            (members,) = (classes == size_class).nonzero()
            for chosen in members if len(members) < _FEW else [members]:
                start, length = starts[chosen], lengths[chosen]
                hashes[chosen] = formula(words, start, start + length, length.astype(np.uint64))
    return hashes.reshape(texts.shape)


def _rotated(value: Any, bits: int) -> Any:
    return (value >> bits) | (value << (64 - bits))


def _mixed(value: Any) -> Any:
    return value ^ (value >> 47)


def _combined(u: Any, v: Any, factor: Any) -> Any:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def _folded(a: Any, b: Any, c: Any, d: Any, offset: Any) -> tuple[Any, Any]:
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + offset, 18) + c


def _empty(words: Array, start: Any, end: Any, length: Any) -> Any:
    return _K2


def _up_to_3(words: Array, start: Any, end: Any, length: Any) -> Any:
    first, middle, last = (words[at] & 0xFF for at in (start, (start + end) // 2, end - 1))
    return _mixed((first + (middle << 8)) * _K2 ^ (length + (last << 2)) * _K0) * _K2


def _up_to_7(words: Array, start: Any, end: Any, length: Any) -> Any:
    first, last = words[start] & 0xFFFFFFFF, words[end - 4] & 0xFFFFFFFF
    return _combined(length + (first << 3), last, _K2 + 2 * length)


def _up_to_16(words: Array, start: Any, end: Any, length: Any) -> Any:
    a, b, factor = words[start] + _K2, words[end - 8], _K2 + 2 * length
    return _combined(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)


def _up_to_32(words: Array, start: Any, end: Any, length: Any) -> Any:
    factor = _K2 + 2 * length
    a, b, c, d = words[start] * _K1, words[start + 8], words[end - 8] * factor, words[end - 16]
    return _combined(*_folded(a, b, c, d * _K2, _K2), factor)


def _up_to_64(words: Array, start: Any, end: Any, length: Any) -> Any:
    factor, a = _K2 + 2 * length, words[start] * _K2
    y, rest = _folded(a, words[start + 8], words[end - 8] * factor, words[end - 16] * _K2, _K2)
    g = (y + words[end - 32]) * factor
    h = (_combined(y, rest, factor) + words[end - 24]) * factor
    return _combined(*_folded(words[start + 16] * factor, words[start + 24], g, h, a), factor)


def _half_block(words: list[Any], a: Any, b: Any) -> tuple[Any, Any]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return total + words[3], _rotated(b + first + words[3], 21) + _rotated(total, 44) + first


def _absorbed(state: Any, words: Array, start: Any, factor: Any, weight: int) -> tuple[Any, ...]:
    x, y, z, v0, v1, w0, w1 = state
    block = [words[start + offset] for offset in range(0, _BLOCK, 8)]
    x = _rotated(x + y + v0 + block[1], 37) * factor ^ w1 * weight
    y = _rotated(y + v1 + block[6], 42) * factor + v0 * weight + block[5]
    z = _rotated(z + w0, 33) * factor
    v = _half_block(block[:4], v1 * factor, x + w0)
    return z, y, x, *v, *_half_block(block[4:], z + w1, y + block[2])


def _long(words: Array, start: Any, end: Any, length: Any) -> Any:
    y, zero = 81 * _K1 + 113, np.uint64(0)
    state = (81 * _K2 + words[start], y, _mixed(y * _K2 + 113) * _K2, zero, zero, zero, zero)
    for offset in range(0, int(length.max()) - _BLOCK, _BLOCK):
        state = _absorbed(state, words, start + offset, _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    factor, w0 = _K1 + ((z & 0xFF) << 1), w0 + (length - 1) % _BLOCK
    state = (x, y, z, v0 + w0, v1, v0 + 2 * w0, w1)
    x, y, z, v0, v1, w0, w1 = _absorbed(state, words, end - _BLOCK, factor, 9)
    low, high = _combined(v0, w0, factor), _combined(v1, w1, factor)
    return _combined(low + _mixed(y) * _K0 + z, high + x, factor)


_FORMULAS = (_empty, _up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64, _long)
