"""Seeded loops that decode greedily, with a cache of keys and values."""

import numpy as np

import opweave as ow
from opweave import ops

raw = ops.raw
CACHES = ("stacked", "appended", "updated first")


class RandomDecoder:
    """Takes a token for each sequence, and the memory of an encoder as [batch, length, width]."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.cache = CACHES[seed % len(CACHES)]
        self.heads, self.depth = int(rng.integers(1, 4)), int(rng.choice([4, 16, 20]))
        self.width, self.steps = self.heads * self.depth, int(rng.integers(2, 9))
        self.vocabulary = int(rng.choice([7, 50, 131]))
        self._table = rng.standard_normal((self.vocabulary, self.width), np.float32)
        self._weights = (
            rng.standard_normal((3, self.width, self.width), np.float32) / self.width**0.5
        )
        self._rng = rng

    def request(self, batch, length):
        tokens = self._rng.integers(self.vocabulary, size=batch, dtype=np.int32)
        return [tokens, self._rng.standard_normal((batch, length, self.width), np.float32)]

    def build(self, first, memory):
        batch, table = ops.shape(first)[0], ops.constant(self._table)
        memory = self._heads(memory)
        blank = ops.fill(ops.stack([batch, self.heads, self.steps, self.depth]), 0.0)
        caches = [ops.stack([blank, blank])] if self.cache == "stacked" else [blank, blank]
        tokens = ops.tile(first[:, None], [1, self.steps + 1])

        def step(i, tokens, mask, total, *caches):
            x = ops.gather(table, tokens[:, i])[:, None]
            x = x + ops.cast(ops.cumsum(mask, 1)[:, -1], "float32")[:, None, None] * 0.1
            query, *new = (self._heads(x @ weights) for weights in self._weights)
            keys, values, caches = self._remember(caches, new, i)
            mask = raw.XlaDynamicUpdateSlice(mask, ops.ones_like(mask[:, :1]), ops.stack([0, i]))
            # A key that is appended lies after the cache, where its own place is still blank.
            seen = mask if self.cache == "updated first" else ops.concat([mask, mask[:, :1]], 1)
            y = _attend(query, keys, values, ops.cast(seen - 1, "float32")[:, None, None] * 1e9)
            y = ops.reshape(_attend(y, memory, memory, 0.0), [-1, self.width])
            logits = ops.matmul(y, table, transpose_b=True)
            places = ops.stack([ops.range(batch), ops.fill(batch[None], i + 1)], 1)
            chosen = ops.cast(ops.argmax(logits, 1), "int32")
            return i + 1, raw.TensorScatterUpdate(tokens, places, chosen), mask, total + y, *caches

        mask, total = ops.zeros_like(tokens[:, 1:]), ops.fill(ops.stack([batch, self.width]), 0.0)
        start = 0, tokens, mask, total, *caches
        return list(ow.while_loop(lambda i, *_: i < self.steps, step, start))

    def _heads(self, x):
        shape = ops.stack([ops.shape(x)[0], ops.shape(x)[1], self.heads, self.depth])
        return ops.transpose(ops.reshape(x, shape), [0, 2, 1, 3])

    def _remember(self, caches, new, i):
        """Return all the keys, all the values and the next turn's caches."""
        if self.cache == "updated first":
            corner = ops.stack([0, 0, i, 0])
            caches = [raw.XlaDynamicUpdateSlice(*x, corner) for x in zip(caches, new, strict=True)]
            return *caches, caches
        past = raw.Unpack(caches[0], num=2) if self.cache == "stacked" else caches
        keys, values = grown = [ops.concat(x, -2) for x in zip(past, new, strict=True)]
        corner = ops.stack([0] * (self.cache == "stacked") + [0, 0, i, 0])
        grown = [ops.stack(grown)] if self.cache == "stacked" else grown
        caches = [raw.XlaDynamicUpdateSlice(x[..., :-1, :], x[..., -1:, :], corner) for x in grown]
        return keys, values, caches


def _attend(query, keys, values, bias):
    return ops.softmax(ops.matmul(query, keys, transpose_b=True) * 0.3 + bias) @ values
