"""Training steps of transformers."""

from __future__ import annotations

from typing import Any

import numpy as np

from workloads import Step, Weights, core_workload, kernel, normal, rng


@core_workload
def gpt_step(lib: Any) -> Step:
    layers, width, heads, length, batch, words = 4, 128, 4, 64, 16, 2000
    weights = {"words": normal(words, width, scale=0.1), "places": normal(length, width, scale=0.1)}
    for i in range(layers):
        weights |= {f"qkv{i}": kernel(width, 3 * width), f"out{i}": kernel(width, width)}
        weights |= {f"up{i}": kernel(width, 4 * width), f"down{i}": kernel(4 * width, width)}
        weights |= {f"gain{i}{part}": np.ones(width, np.float32) for part in "ab"}
    mask = np.triu(np.full((length, length), -1e9, np.float32), 1)

    def norm(x: Any, gain: Any) -> Any:
        x = x - lib.reduce_mean(x, -1, keepdims=True)
        return x * lib.rsqrt(lib.reduce_mean(x * x, -1, keepdims=True) + 1e-5) * gain

    def loss_of(w: Weights, text: Any, labels: Any) -> Any:
        x = lib.gather(w["words"], text) + w["places"]
        for i in range(layers):
            parts = lib.split(norm(x, w[f"gain{i}a"]) @ w[f"qkv{i}"], 3, -1)
            q, k, v = (lib.reshape(part, [batch, length, heads, width // heads]) for part in parts)
            scores = lib.softmax(
                lib.einsum("bqhd,bkhd->bhqk", q, k) * (width // heads) ** -0.5 + mask
            )
            mixed = lib.reshape(lib.einsum("bhqk,bkhd->bqhd", scores, v), [batch, length, width])
            x = x + mixed @ w[f"out{i}"]
            x = x + lib.gelu(norm(x, w[f"gain{i}b"]) @ w[f"up{i}"]) @ w[f"down{i}"]
        logits = lib.einsum("btd,wd->btw", x, w["words"])
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    return lib.trainer(loss_of, weights, *rng.integers(0, words, (2, batch, length), np.int32))
