"""Seeded choices of attrs, shapes and arrays."""

import zlib

import numpy as np

import opweave as ow

FLOATS = ("float32", "float64", "float16", "bfloat16")
COMPLEX = ("complex64", "complex128")
SIGNED = ("int32", "int64", "int8", "int16")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
ALL_TYPES = (*NUMBERS, "bool", "string")
INDEX_TYPES = ("int32", "int64")

_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
_WORDS = [b"", b"a", b"ab c", b"\xc3\xa9t\xc3\xa9", b"nul\0", b" Z9 "]


class Draw:
    def __init__(self, label, seed):
        self.seed = seed
        # Recorded answers need a stream that never changes, which only RandomState promises.
        self.random = np.random.RandomState([zlib.crc32(label.encode()), seed])

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.random.randint(low, high + 1))

    def chance(self, probability=0.5):
        return bool(self.random.rand() < probability)

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def in_turn(self, options):
        """The next option for each seed, so that few seeds cover them all."""
        return options[self.seed % len(options)]

    def shape(self, min_rank=0, max_rank=3, *, max_size=4, empty=True):
        """Now and then an axis is empty."""
        rank = self.integer(min_rank, max_rank)
        return [
            0 if empty and self.chance(0.05) else self.integer(1, max_size) for _ in range(rank)
        ]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        return [1 if self.chance(0.3) else n for n in shape[self.integer(0, len(shape)) :]]

    def array(self, shape, dtype="float32", low=-3, high=3, *, special=False):
        """`special` mixes in NaN, infinities and signed zeros, or an integer type's extremes."""
        dtype = ow.as_dtype(dtype)
        if dtype == "string":
            words = [self.choice(_WORDS) for _ in range(int(np.prod(shape)))]
            return np.array(words, object).reshape(shape)
        if dtype == "bool":
            return np.asarray(self.random.random_sample(shape) < 0.5)
        if dtype.is_integer or dtype.is_quantized:
            limits = np.iinfo(dtype.numpy)
            values = np.asarray(
                self.random.randint(max(low, limits.min), high + 1, shape, np.int64)
            )
            extremes = [limits.min, limits.max]
        else:
            values = np.asarray(self.random.uniform(low, high, shape))
            if dtype.is_complex:
                values = np.asarray(values + 1j * self.random.uniform(low, high, shape))
            extremes = _SPECIAL
        values = values.astype(dtype.numpy)
        for index in range(values.size) if special else ():
            if self.chance(0.25):
                values.flat[index] = self.choice(extremes)
        return values
