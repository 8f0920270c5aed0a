"""Training steps of transformers."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from step_optimizers import with_adamw

from workloads import (
    Step,
    Weights,
    core_workload,
    kernel,
    normal,
    random_workload,
    rng,
)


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


@random_workload
def encoder_step(lib: Any) -> Step:
    """A classifier in the manner of BERT, with biases, dropout, AdamW and clipping."""
    layers, width, heads, length, batch = 2, 256, 4, 128, 8
    sizes = dict.fromkeys(("query", "key", "value", "out"), (width, width))
    sizes |= {"up": (width, 4 * width), "down": (4 * width, width)}
    weights = {"head": kernel(width, 5), "head/bias": normal(5, scale=0.1)}
    for i in range(layers):
        for name, shape in sizes.items():
            weights |= {
                f"{name}{i}": kernel(*shape),
                f"{name}{i}/bias": normal(shape[1], scale=0.1),
            }
        for name in f"first{i}", f"second{i}":
            weights |= {name: np.ones(width, np.float32), f"{name}/bias": normal(width, scale=0.1)}

    def loss_of(w: Weights, count: Any, x: Any, padding: Any, labels: Any) -> Any:
        seeds = itertools.count(1)

        def dense(x: Any, name: str) -> Any:
            return x @ w[name] + w[f"{name}/bias"]

        def drop(x: Any) -> Any:
            return lib.drop(x, 0.1, next(seeds), count)

        def norm(x: Any, name: str) -> Any:
            x = x - lib.reduce_mean(x, -1, keepdims=True)
            x = x * lib.rsqrt(lib.reduce_mean(lib.square(x), -1, keepdims=True) + 1e-5)
            return x * w[name] + w[f"{name}/bias"]

        def by_head(x: Any, *order: int) -> Any:
            return lib.transpose(lib.reshape(x, [batch, length, heads, width // heads]), order)

        for i in range(layers):
            q, v = (by_head(dense(x, f"{name}{i}"), 0, 2, 1, 3) for name in ("query", "value"))
            scores = q @ by_head(dense(x, f"key{i}"), 0, 2, 3, 1) * (width // heads) ** -0.5
            mixed = lib.transpose(drop(lib.softmax(scores + padding)) @ v, [0, 2, 1, 3])
            mixed = dense(lib.reshape(mixed, [batch, length, width]), f"out{i}")
            x = norm(x + drop(mixed), f"first{i}")
            x = norm(x + drop(dense(lib.gelu(dense(x, f"up{i}")), f"down{i}")), f"second{i}")
        logits = dense(x[:, 0], "head")
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    is_padding = np.arange(length) >= rng.integers(length // 2, length, (batch, 1, 1, 1))
    padding, labels = np.float32(-1e9) * is_padding, rng.integers(0, 5, batch, np.int32)
    return with_adamw(lib, loss_of, weights, normal(batch, length, width), padding, labels)
