"""String hashes. Trained weights are indexed by them, so every bit counts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .farmhash import fingerprints
from .strings import mapped, one_per_string, quoted, strings_from

_MASK = (1 << 64) - 1
_MURMUR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_STATE = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)

shape_rule("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")(
    one_per_string
)


def bucketed(hashes: Array, num_buckets: int) -> Array:
    return (hashes % np.uint64(num_buckets)).astype(np.int64)


@kernel("StringToHashBucketFast")
def _fast_buckets(texts: Array, *, num_buckets: int) -> Array:
    return bucketed(fingerprints(texts), num_buckets)


def _by_length(hash_words: Callable[[Array, int], Array], texts: Array) -> Array:
    """Hash strings of one length together, as rows of 64-bit words that end in a zero byte."""
    flat = texts.ravel()
    lengths = mapped(len, flat, np.intp)
    hashes = np.empty(len(flat), np.uint64)
    for length in np.unique(lengths).tolist():
        chosen = lengths == length
        padding = bytes(8 - length % 8)
        words = np.frombuffer(padding.join(flat[chosen]) + padding, "<u8")
        hashes[chosen] = hash_words(words.reshape(-1, length // 8 + 1), length)
    return hashes.reshape(texts.shape)


def _mixed(values: Array) -> Array:
    return values ^ (values >> 47)


def _murmur_step(state: Array, word: Array) -> Array:
    return (state ^ (_mixed(word * _MURMUR) * _MURMUR)) * _MURMUR


def _murmur_finish(state: Array) -> Array:
    return _mixed(_mixed(state) * _MURMUR)


def _murmur(words: Array, length: int) -> Array:
    """MurmurHash64A."""
    start = np.full(len(words), _MURMUR_SEED ^ (length * _MURMUR & _MASK), np.uint64)
    state = functools.reduce(_murmur_step, words.T[:-1], start)
    return _murmur_finish((state ^ words[:, -1]) * _MURMUR if length % 8 else state)


def chained_hashes(first: Array, second: Array) -> Array:
    """The hash of each pair of hashes: TensorFlow's FingerprintCat64."""
    return _murmur_finish(_murmur_step(first ^ _MURMUR, second))


def murmur_hashes(texts: Array) -> Array:
    return _by_length(_murmur, texts)


@kernel("StringToHashBucket")
def _murmur_buckets(texts: Array, *, num_buckets: int) -> Array:
    return bucketed(murmur_hashes(texts), num_buckets)


def _rotated(values: Array, bits: int) -> Array:
    return (values << bits) | (values >> (64 - bits))


def _sip_rounds(state: Array, count: int) -> None:
    a, b, c, d = state
    for _ in range(count):
        for total, term, bits in (a, b, 13), (c, d, 16), (c, b, 17), (a, d, 21):
            total += term
            term[...] = _rotated(term, bits) ^ total
            if term is b:
                total[...] = _rotated(total, 32)


def _sip(key: tuple[int, ...], words: Array, length: int) -> Array:
    """SipHash-2-4."""
    start = [(constant ^ key[i % 2]) & _MASK for i, constant in enumerate(_SIP_STATE)]
    state = np.array(start, np.uint64)[:, None].repeat(len(words), 1)
    for word in (*words.T[:-1], words[:, -1] | (length << 56 & _MASK)):
        state[3] ^= word
        _sip_rounds(state, 2)
        state[0] ^= word
    state[2] ^= 0xFF
    _sip_rounds(state, 4)
    return np.bitwise_xor.reduce(state)


def strong_hashes(texts: Array, key: tuple[int, ...]) -> Array:
    return _by_length(functools.partial(_sip, key), texts)


@kernel("StringToHashBucketStrong")
def _strong_buckets(texts: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    if len(key) != 2:
        raise InvalidArgumentError(f"needs a key of 2 numbers, but got {len(key)}")
    return bucketed(strong_hashes(texts, key), num_buckets)


shape_rule("_TensorToHashBucketFast")(one_per_string)


@kernel("_TensorToHashBucketFast")
def _integer_buckets(numbers: Array, *, num_buckets: int) -> Array:
    if numbers.dtype.kind not in "iu":
        raise InvalidArgumentError(f"needs integers, but got {numbers.dtype}")
    return _fast_buckets(mapped(b"%d".__mod__, numbers), num_buckets=num_buckets)


@shape_rule("Fingerprint")
def _fingerprint_shape(data: Fact, method: Fact) -> Shape:
    method.shape.with_rank(0, "a method")
    return Shape([data.shape.with_rank_at_least(1, "data")[0], 8])


@kernel("Fingerprint")
def _fingerprint(data: Array, method: Array, *, T: DType) -> Array:
    if method.item() != b"farmhash64":
        raise InvalidArgumentError(f"needs the method 'farmhash64', not {quoted(method.item())}")
    if T.is_handle:
        raise InvalidArgumentError(f"cannot take the fingerprint of a {T}")
    hashes = fingerprints(data).astype("<u8") if data.dtype.hasobject else None
    if hashes is None or data.size != len(data):
        rows = data if hashes is None else hashes
        hashes = fingerprints(strings_from(rows[i, ...].tobytes() for i in range(len(rows))))
    return hashes.astype("<u8").reshape(-1, 1).view(np.uint8)
