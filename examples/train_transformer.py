"""Train a small transformer to sort digits, with dropout, clipping and AdamW.

    python examples/train_transformer.py

The whole step is one traced function. It starts on numpy, and soon runs as native code.
"""

import argparse

import numpy as np

import opweave as ow
from opweave import ops

DIGITS, LENGTH, WIDTH, HEADS = 10, 8, 64, 4


def make_batch(rng, count):
    digits = rng.integers(DIGITS, size=(count, LENGTH))
    return digits, np.sort(digits)


def weights(rng, *shape):
    return ow.Variable(np.float32(rng.normal(0, shape[0] ** -0.5, shape)))


def normalize(x):
    x -= ops.reduce_mean(x, -1, keepdims=True)
    return x * ops.rsqrt(ops.reduce_mean(x * x, -1, keepdims=True) + 1e-5)


class Block(ow.Module):
    def __init__(self, rng):
        self.attend, self.mix = weights(rng, WIDTH, 3 * WIDTH), weights(rng, WIDTH, WIDTH)
        self.up, self.down = weights(rng, WIDTH, 2 * WIDTH), weights(rng, 2 * WIDTH, WIDTH)

    def __call__(self, x, drop):
        heads = ops.reshape(normalize(x) @ self.attend, [-1, LENGTH, 3, HEADS, WIDTH // HEADS])
        queries, keys, values = ops.unstack(heads, axis=2)
        scores = ops.einsum("bqhd,bkhd->bhqk", queries, keys) * (WIDTH // HEADS) ** -0.5
        mixed = ops.einsum("bhqk,bkhd->bqhd", ops.softmax(scores), values)
        x += drop(ops.reshape(mixed, [-1, LENGTH, WIDTH]) @ self.mix)
        return x + drop(ops.gelu(normalize(x) @ self.up) @ self.down)


class Transformer(ow.Module):
    def __init__(self, rng):
        self.digits, self.places = weights(rng, DIGITS, WIDTH), weights(rng, LENGTH, WIDTH)
        self.blocks = [Block(rng), Block(rng)]
        self.head = weights(rng, WIDTH, DIGITS)

    def __call__(self, digits, drop=ops.identity):
        x = ops.gather(self.digits, digits) + self.places
        for block in self.blocks:
            x = block(x, drop)
        return normalize(x) @ self.head


def make_step(model, total_steps):
    variables = model.trainable_variables
    moments = [[ow.Variable(ops.zeros_like(x), trainable=False) for _ in "mv"] for x in variables]
    count = ow.Variable(0.0, trainable=False)

    @ow.trace
    def step(digits, targets):
        with ow.GradientTape() as tape:
            logits = model(digits, lambda x: ops.dropout(x, 0.05))
            loss = ops.reduce_mean(ops.sparse_softmax_cross_entropy_with_logits(targets, logits))
        gradients, _ = ops.clip_by_global_norm(tape.gradient(loss, variables), 1.0)

        count.assign_add(1.0)
        rate = 0.005 * ops.minimum(count / 20, 1 - count / total_steps)
        for variable, (mean, square), gradient in zip(variables, moments, gradients, strict=True):
            mean.assign(0.9 * mean + 0.1 * ops.convert_to_tensor(gradient))
            square.assign(0.99 * square + 0.01 * ops.square(gradient))
            spread = ops.sqrt(square / (1 - 0.99**count)) + 1e-6
            variable.assign_sub(rate * (mean / (1 - 0.9**count) / spread + 0.01 * variable))
        return loss

    return step


def train(steps):
    """Return the loss at each step, and the share of new sequences that then come out sorted."""
    ow.set_seed(0)
    rng = np.random.default_rng(0)
    model = Transformer(rng)
    step = make_step(model, steps)
    losses = [float(step(*make_batch(rng, 64))) for _ in range(steps)]
    digits, targets = make_batch(rng, 500)
    return losses, np.mean((model(digits).numpy().argmax(-1) == targets).all(-1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1000)
    losses, accuracy = train(parser.parse_args().steps)
    for index in range(0, len(losses), 100):
        print(f"step {index}: loss {losses[index]:.3f}")
    print(f"sequences sorted without a mistake: {accuracy:.1%}")
