"""String hashes and feature crosses. Trained weights are indexed by them, so every bit counts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ...schemas.dtypes import Array, DType, int64, string
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Dim, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .farmhash import fingerprints
from .gather import checked_indices
from .ragged import rows_and_columns, splits_of
from .sparse import Sparse, SparseShapes, count_and_rank, sparse_rows, sparse_shapes
from .strings import mapped, one_per_string, strings_from

_MASK = (1 << 64) - 1
_MURMUR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_STATE = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)

shape_rule("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")(
    one_per_string
)


def _bucketed(hashes: Array, num_buckets: int) -> Array:
    return (hashes % np.uint64(num_buckets)).astype(np.int64)


@kernel("StringToHashBucketFast")
def _fast_buckets(texts: Array, *, num_buckets: int) -> Array:
    return _bucketed(fingerprints(texts), num_buckets)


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


def murmur_hashes(texts: Array) -> Array:
    return _by_length(_murmur, texts)


@kernel("StringToHashBucket")
def _murmur_buckets(texts: Array, *, num_buckets: int) -> Array:
    return _bucketed(murmur_hashes(texts), num_buckets)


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


@kernel("StringToHashBucketStrong")
def _strong_buckets(texts: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    if len(key) != 2:
        raise InvalidArgumentError(f"needs a key of 2 numbers, but got {len(key)}")
    return _bucketed(_by_length(functools.partial(_sip, key), texts), num_buckets)


@shape_rule("SparseCross", "SparseCrossV2")
def _cross_shapes(
    indices: list[Fact],
    values: list[Fact],
    shapes: list[Fact],
    dense: list[Fact],
    separator: Fact | None = None,
) -> SparseShapes:
    if len(values) != len(indices) or not (values or dense):
        raise InvalidArgumentError(f"cannot cross {len(indices)} indices and {len(values)} values")
    if separator is not None:
        separator.shape.with_rank(0, "a separator")
    for parts in zip(indices, values, shapes, strict=True):
        merge_dims(count_and_rank(*parts)[1], 2, "ranks for each feature and a matrix")
    batch: Dim = None
    for shape in [x.as_shape() for x in shapes] + [x.shape for x in dense]:
        batch = merge_dims(batch, shape.with_rank(2, "features")[0], "batch sizes")
    return sparse_shapes(None, 2)


def _crossed(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> tuple[Array, list[tuple[Array, Array]], Array]:
    """The result's indices, each feature's values with those that the crosses use, its shape."""
    batch = shapes[0].item(0) if shapes else len(dense[0])
    given_bytes = sum(x.nbytes for x in values + dense)
    check_expansion(int64, [batch], given_bytes)
    counts = [np.bincount(checked_indices(x[:, 0], batch), minlength=batch) for x in indices]
    counts += [np.full(batch, x.shape[1]) for x in dense]
    check_expansion(int64, [np.prod(counts, 0, np.float64).sum().clip(0, 2.0**63), 2], given_bytes)
    lengths = np.prod(counts, 0)
    rows, rest = rows_and_columns(lengths)
    choices = []
    for count, feature in reversed(list(zip(counts, values + dense, strict=True))):
        rest, column = np.divmod(rest, count[rows])
        choices.append((feature.ravel(), splits_of(count)[rows] + column))
    places, shape = sparse_rows(lengths.tolist())
    return places, choices[::-1], shape


def _joined(choices: list[tuple[Array, Array]], separator: bytes) -> Array:
    texts = (
        (x if x.dtype.hasobject else mapped(b"%d".__mod__, x))[chosen] for x, chosen in choices
    )
    return strings_from(map(separator.join, zip(*texts, strict=True)))


@kernel("SparseCross")
def _sparse_cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> Sparse:
    places, choices, shape = _crossed(indices, values, shapes, dense)
    if out_type is string:
        return places, _joined(choices, b"_X_"), shape
    hashes = np.full(len(places), hash_key & _MASK, np.uint64)
    for feature, chosen in choices:
        words = fingerprints(feature) if feature.dtype.hasobject else feature.astype(np.uint64)
        hashes = _murmur_finish(_murmur_step(hashes ^ _MURMUR, words[chosen]))
    return places, _bucketed(hashes, num_buckets or np.iinfo(int64.numpy).max), shape


@kernel("SparseCrossV2")
def _sparse_cross_v2(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    separator: Array,
) -> Sparse:
    places, choices, shape = _crossed(indices, values, shapes, dense)
    return places, _joined(choices, separator.item()), shape
