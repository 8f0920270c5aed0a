"""Seeded attention blocks, in many spellings and with many kinds of mask."""

import numpy as np

from opweave import ops

MASKS = ("none", "padding", "select", "causal", "bias", "per query", "after", "capped")


def softmax_by_hand(x):
    powers = ops.exp(x - ops.reduce_max(x, -1, keepdims=True))
    return powers / ops.reduce_sum(powers, -1, keepdims=True)


class RandomAttention:
    """Takes queries, keys and values as [batch, length, heads, depth], a mask and a bias."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.heads = int(rng.choice([1, 2, 3]))
        self.depth, self.value_depth = map(int, rng.choice([2, 5, 8, 16, 24, 64, 81], 2))
        self.mask = MASKS[seed % len(MASKS)]
        self.spelling = rng.choice(["matmul", "merged", "einsum", "transposed"])
        self.key_heads = 1 if self.spelling == "matmul" and rng.random() < 0.5 else self.heads
        self.scales_first = rng.random() < 0.5
        softmaxes = [ops.softmax, lambda x: ops.softmax(x + 1e-9), softmax_by_hand]
        # Reductions down the columns of transposed scores are not taken for a softmax.
        self.softmax = rng.choice(softmaxes[:2] if self.spelling == "transposed" else softmaxes)

    def shapes(self, batch, queries, keys):
        return [
            [batch, queries, self.heads, self.depth],
            [batch, keys, self.key_heads, self.depth],
            [batch, keys, self.key_heads, self.value_depth],
            [batch, keys],
            [self.heads, queries, keys],
        ]

    def request(self, batch, queries, keys, special=False):
        arrays = [
            self.rng.standard_normal(x, np.float32) for x in self.shapes(batch, queries, keys)
        ]
        for array in arrays[:3] if special else ():
            array.flat[self.rng.integers(array.size)] = self.rng.choice([np.nan, np.inf, -np.inf])
        arrays[3] = arrays[3] > -0.5
        arrays[3][0] &= not special  # Every key of the first sequence is masked.
        return arrays

    def build(self, queries, keys, values, mask, bias):
        scale = self.depth**-0.5
        scores = self._scores(queries * scale if self.scales_first else queries, keys)
        scores = scores if self.scales_first else scores * scale
        mask = mask[:, None, None, :]
        weights = self.softmax(self._masked(scores, mask, bias))
        if self.mask == "after":
            weights = ops.where(mask, weights, 0.0) * bias
        return self._mixed(weights, values) + 1.0

    def _scores(self, queries, keys):
        if self.spelling == "einsum":
            return ops.einsum("aecd,abcd->acbe", keys, queries)
        queries, keys = (ops.transpose(x, [0, 2, 1, 3]) for x in (queries, keys))
        if self.spelling == "transposed":
            return ops.transpose(ops.matmul(keys, queries, transpose_b=True), [0, 1, 3, 2])
        if self.spelling == "merged":
            return self._split(ops.matmul(_merged(queries), _merged(keys), transpose_b=True))
        return queries @ ops.transpose(keys, [0, 1, 3, 2])

    def _masked(self, scores, mask, bias):
        if self.mask == "padding":
            return scores + (1.0 - ops.cast(mask, "float32")) * np.finfo(np.float32).min
        if self.mask in ("select", "after"):
            return ops.where(mask, scores, -np.inf)
        if self.mask == "causal":
            rows, columns = (ops.range(ops.shape(scores)[axis]) for axis in (2, 3))
            return scores - 1e9 * ops.cast(~(mask & (rows[:, None] >= columns)), "float32")
        if self.mask == "capped":
            return ops.tanh(scores / 5.0) * 5.0
        if self.mask == "per query":
            return scores * bias[:, :, :1]
        return scores + bias if self.mask == "bias" else scores

    def _mixed(self, weights, values):
        if self.spelling == "einsum":
            return ops.einsum("acbe,aecd->abcd", weights, values)
        values = ops.transpose(values, [0, 2, 1, 3])
        if self.spelling == "merged":
            return self._split(_merged(weights) @ _merged(values))
        return ops.transpose(weights @ values, [0, 2, 1, 3])

    def _split(self, x):
        return ops.reshape(x, ops.stack([-1, self.heads, ops.shape(x)[1], ops.shape(x)[2]]))


def _merged(x):
    return ops.reshape(x, ops.stack([-1, ops.shape(x)[2], ops.shape(x)[3]]))
