"""Routines for string hashes and hashed crosses."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ....schemas.dtypes import Array, string
from .calling import DeclinedError, Routine
from .language import Bytes, Ints, Texts, read32, read64, require
from .strings import AnyStrings, Strings, allocated, packed
from .substitution import substitute

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFCAFFE
_MOST_CROSSES = 1 << 24


def _rotated(value: int, bits: int) -> int:
    return value >> bits | value << 64 - bits


def _mixed(value: int) -> int:
    return value ^ value >> 47


def _combined(u: int, v: int, factor: int) -> int:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def _folded(a: int, b: int, c: int, d: int, offset: int) -> tuple[int, int]:
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + offset, 18) + c


def _half_block(text: Bytes, at: int, a: int, b: int) -> tuple[int, int]:
    first, last = a + read64(text, at), read64(text, at + 24)
    total = first + read64(text, at + 8) + read64(text, at + 16)
    return total + last, _rotated(b + first + last, 21) + _rotated(total, 44) + first


def _long_fingerprint(text: Bytes) -> int:
    x, y, factor, weight = 81 * _K2 + read64(text, 0), 81 * _K1 + 113, _K1, 1
    z, v0, v1, w0, w1 = _mixed(y * _K2 + 113) * _K2, 0, 0, 0, 0
    for at in range(0, len(text), 64):
        if at + 64 >= len(text):  # The last block overlaps the one before it.
            at, factor, weight = len(text) - 64, _K1 + ((z & 0xFF) << 1), 9
            w0 += len(text) - 1 & 63
            v0 += w0
            w0 += v0
        x = _rotated(x + y + v0 + read64(text, at + 8), 37) * factor ^ w1 * weight
        y = _rotated(y + v1 + read64(text, at + 48), 42) * factor
        y += v0 * weight + read64(text, at + 40)
        z = _rotated(z + w0, 33) * factor
        v0, v1 = _half_block(text, at, v1 * factor, x + w0)
        w0, w1 = _half_block(text, at + 32, z + w1, y + read64(text, at + 16))
        x, z = z, x
    low, high = _combined(v0, w0, factor), _combined(v1, w1, factor)
    return _combined(low + _mixed(y) * _K0 + z, high + x, factor)


def _fingerprint(text: Bytes) -> int:
    """FarmHash's Fingerprint64."""
    size = len(text)
    factor = _K2 + 2 * size
    if size == 0:
        return _K2
    if size < 4:
        front, back = text[0] + (text[size >> 1] << 8), size + (text[size - 1] << 2)
        return _mixed(front * _K2 ^ back * _K0) * _K2
    if size < 8:
        return _combined(size + (read32(text, 0) << 3), read32(text, size - 4), factor)
    a, last = read64(text, 0), read64(text, size - 8)
    if size <= 16:
        a += _K2
        return _combined(_rotated(last, 37) * factor + a, (_rotated(a, 25) + last) * factor, factor)
    if size > 64:
        return _long_fingerprint(text)
    a *= _K1 if size <= 32 else _K2
    y, rest = _folded(a, read64(text, 8), last * factor, read64(text, size - 16) * _K2, _K2)
    if size > 32:
        g = (y + read64(text, size - 32)) * factor
        h = (_combined(y, rest, factor) + read64(text, size - 24)) * factor
        y, rest = _folded(read64(text, 16) * factor, read64(text, 24), g, h, a)
    return _combined(y, rest, factor)


@Routine
def fingerprint_all(texts: Texts, hashes: Ints, buckets: int) -> None:
    """With no buckets, it gives the whole fingerprints."""
    for i in range(len(texts)):
        hashes[i] = _fingerprint(texts[i])
        if buckets:
            hashes[i] %= buckets


def fingerprints(texts: Strings, buckets: int = 0) -> Array:
    fingerprint_all(texts.spans, hashes := np.empty(texts.shape, np.int64), buckets)
    return hashes


@substitute("StringToHashBucketFast", uses=[fingerprint_all])
def _fast_buckets(texts: AnyStrings, *, num_buckets: int) -> Array:
    return fingerprints(packed(texts), num_buckets)


def _tail(text: Bytes) -> int:
    """The bytes after the last whole word."""
    word = 0
    for at in range(len(text) & -8, len(text)):
        word |= text[at] << 8 * (at & 7)
    return word


def _murmur_step(state: int, word: int) -> int:
    return (state ^ _mixed(word * _MURMUR) * _MURMUR) * _MURMUR


def _murmur_finish(state: int) -> int:
    return _mixed(_mixed(state) * _MURMUR)


@Routine
def _murmur_all(texts: Texts, hashes: Ints, buckets: int) -> None:
    for i in range(len(texts)):
        text = texts[i]
        state = _MURMUR_SEED ^ len(text) * _MURMUR
        for at in range(0, len(text) - 7, 8):
            state = _murmur_step(state, read64(text, at))
        state = (state ^ _tail(text)) * _MURMUR if len(text) & 7 else state
        hashes[i] = _murmur_finish(state) % buckets


@substitute("StringToHashBucket", uses=[_murmur_all])
def _murmur_buckets(texts: AnyStrings, *, num_buckets: int) -> Array:
    source, hashes = packed(texts), np.empty(texts.shape, np.int64)
    _murmur_all(source.spans, hashes, num_buckets)
    return hashes


def _sip_rounds(a: int, b: int, c: int, d: int, count: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotated(b, 64 - 13) ^ a, _rotated(d, 64 - 16) ^ c
        a, c = _rotated(a, 32) + d, c + b
        b, d = _rotated(b, 64 - 17) ^ c, _rotated(d, 64 - 21) ^ a
        c = _rotated(c, 32)
    return a, b, c, d


@Routine
def _sip_all(texts: Texts, hashes: Ints, buckets: int, key0: int, key1: int) -> None:
    """SipHash-2-4."""
    for i in range(len(texts)):
        text = texts[i]
        a, b = key0 ^ 0x736F6D6570736575, key1 ^ 0x646F72616E646F6D
        c, d = key0 ^ 0x6C7967656E657261, key1 ^ 0x7465646279746573
        for at in range(0, len(text) + 1, 8):
            if at + 8 <= len(text):  # noqa: SIM108 - A routine would compute both.
                word = read64(text, at)
            else:
                word = _tail(text) | len(text) << 56
            a, b, c, d = _sip_rounds(a, b, c, d ^ word, 2)
            a ^= word
        a, b, c, d = _sip_rounds(a, b, c ^ 0xFF, d, 4)
        hashes[i] = (a ^ b ^ c ^ d) % buckets


@substitute("StringToHashBucketStrong", uses=[_sip_all], when=lambda op: len(op.attrs["key"]) == 2)
def _strong_buckets(texts: AnyStrings, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    source, hashes = packed(texts), np.empty(texts.shape, np.int64)
    _sip_all(source.spans, hashes, num_buckets, *key)
    return hashes


@Routine
def _count_rows(indices: Ints, counts: Ints) -> None:
    for i in range(0, len(indices), 2):
        counts[indices[i]] += 1


@Routine
def _count_crosses(counts: Ints, lengths: Ints, shape: Ints) -> int:
    rows, total = len(lengths), 0
    shape[0], shape[1] = rows, 0
    for row in range(rows):
        length = 1
        for at in range(row, len(counts), rows):
            length *= counts[at]
            require(0 <= length <= _MOST_CROSSES)
        lengths[row], shape[1] = length, max(shape[1], length)
        total += length
    require(total <= _MOST_CROSSES)
    return total


@Routine
def _cross_all(
    words: Ints,
    starts: Ints,
    counts: Ints,
    lengths: Ints,
    indices: Ints,
    hashes: Ints,
    key: int,
    buckets: int,
) -> None:
    """`starts` says where each feature's next row is among the words. The last varies fastest."""
    rows, done = len(lengths), 0
    for row in range(rows):
        for column in range(lengths[row]):
            state, period = key, lengths[row]
            for feature in range(len(starts)):
                count = counts[feature * rows + row]
                period //= count
                word = words[starts[feature] + column // period % count]
                state = _murmur_finish(_murmur_step(state ^ _MURMUR, word))
            indices[2 * done], indices[2 * done + 1], hashes[done] = row, column, state % buckets
            done += 1
        for feature in range(len(starts)):
            starts[feature] += counts[feature * rows + row]


@substitute(
    "SparseCross",
    uses=[fingerprint_all, _count_rows, _count_crosses, _cross_all],
    when=lambda op: op.inputs and op.attrs["out_type"] is not string,
)
def _cross(
    indices: list[Array],
    values: list[Any],
    shapes: list[Array],
    dense: list[Any],
    *,
    num_buckets: int,
    hash_key: int,
) -> tuple[Array, Array, Array]:
    rows = shapes[0].item(0) if shapes else dense[0].shape[0]
    if not 0 <= rows <= _MOST_CROSSES or num_buckets < 0:
        raise DeclinedError
    counts = np.zeros((len(values) + len(dense), rows), np.int64)
    for places, count in zip(indices, counts, strict=False):
        _count_rows(places, count)
    for feature, count in zip(dense, counts[len(values) :], strict=True):
        count.fill(feature.shape[1])
    words = [
        (x if type(x) is not Strings and x.dtype.kind == "i" else fingerprints(packed(x))).ravel()
        for x in values + dense
    ]
    starts = np.array([0, *itertools.accumulate(map(len, words[:-1]))], np.int64)
    lengths, shape = np.empty(rows, np.int64), np.empty(2, np.int64)
    total = _count_crosses(counts, lengths, shape)
    places, hashes = allocated(2 * total, np.int64).reshape(-1, 2), np.empty(total, np.int64)
    buckets = num_buckets or (1 << 63) - 1
    _cross_all(np.concatenate(words), starts, counts, lengths, places, hashes, hash_key, buckets)
    return places, hashes, shape
