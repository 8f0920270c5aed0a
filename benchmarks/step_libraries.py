"""opweave, TensorFlow and jax behind one interface, so that a workload is written once.

What only one subject needs stays in that subject's module, which can branch on `lib.name`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from workloads import Step, Weights


class Opweave:
    """Attributes that are not listed here are the library's ops."""

    name = "opweave"

    def __init__(self) -> None:
        import opweave as ow

        self.top, self.modules = ow, [ow.ops, ow]

    def __getattr__(self, name: str) -> Any:
        for module in self.modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)

    def jit(self, function: Any) -> Any:
        return self.top.trace(function)

    def dense(self, gradient: Any) -> Any:
        return gradient

    def repeat(self, count: int, body: Any, state: Any) -> Any:
        return self.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, body(x)), (0, state))[1]

    def solve(self, matrix: Any, vector: Any) -> Any:
        return self.raw.MatrixSolve(matrix=matrix, rhs=vector[:, None])[:, 0]

    def trainer(self, loss_of: Any, weights: Weights, *batch: Any) -> Step:
        """A step of Adam."""
        variables = {name: self.Variable(x) for name, x in weights.items()}
        moments = {name: [self.Variable(0 * x) for _ in "mv"] for name, x in weights.items()}

        def step(*batch: Any) -> Any:
            with self.GradientTape() as tape:
                loss = loss_of(variables, *batch)
            for name, gradient in tape.gradient(loss, variables).items():
                old = variables[name], *moments[name]
                for variable, value in zip(old, adam(*old, self.dense(gradient)), strict=True):
                    variable.assign(value)
            return loss

        traced = self.jit(step)
        return lambda: traced(*batch)

    def table_trainer(self, loss_of: Any, table: np.ndarray, ids: np.ndarray) -> Step:
        variable = self.Variable(table)

        def step(ids: Any) -> Any:
            with self.GradientTape() as tape:
                loss = loss_of(self.gather(variable, ids))
            self.descend(variable, tape.gradient(loss, variable))
            return loss

        traced = self.jit(step)
        return lambda: traced(ids)

    def stateful(self, step: Any, state: Weights, *batch: Any) -> Step:
        """Repeat `step(state, *batch)`, which returns a loss and the next state."""
        variables = {name: self.Variable(x) for name, x in state.items()}

        def update(*batch: Any) -> Any:
            loss, following = step({name: x.read_value() for name, x in variables.items()}, *batch)
            for name, value in following.items():
                variables[name].assign(value)
            return loss

        traced = self.jit(update)
        return lambda: traced(*batch)

    def loss_and_gradients(self, loss_of: Any, weights: Weights, *batch: Any) -> Any:
        with self.GradientTape() as tape:
            tape.watch(weights)
            loss = loss_of(weights, *batch)
        return loss, {name: self.dense(x) for name, x in tape.gradient(loss, weights).items()}

    def drop(self, x: Any, rate: float, seed: int, count: Any) -> Any:
        """Dropout. `count` numbers the steps, for a library whose streams have no state."""
        return self.dropout(x, rate, seed=seed)

    def descend(self, variable: Any, gradient: Any) -> None:
        variable.assign_sub(0.1 * gradient)


class TensorFlow(Opweave):
    name = "tensorflow"

    def __init__(self) -> None:
        import tensorflow as tf

        self.top, self.modules, self.raw = tf, [tf, tf.math, tf.nn, tf.linalg], tf.raw_ops

    def jit(self, function: Any) -> Any:
        return self.top.function(function, autograph=False)

    def dense(self, gradient: Any) -> Any:
        return self.convert_to_tensor(gradient)

    def descend(self, variable: Any, gradient: Any) -> None:
        variable.scatter_sub(self.IndexedSlices(0.1 * gradient.values, gradient.indices))

    def grad(self, function: Any, method: str = "gradient") -> Any:
        def derivative(x: Any, *rest: Any) -> Any:
            with self.GradientTape() as tape:
                tape.watch(x)
                y = function(x, *rest)
            return getattr(tape, method)(y, x)

        return derivative

    def jacobian(self, function: Any) -> Any:
        return self.grad(function, "jacobian")

    def hessian(self, function: Any) -> Any:
        return self.jacobian(self.grad(function))

    def vmap(self, function: Any) -> Any:
        return lambda xs: self.vectorized_map(function, xs)


class Jax:
    name = "jax"

    def __init__(self) -> None:
        import jax
        import jax.numpy as jnp
        from jax import lax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.modules = jax, [jnp, jax.nn, jax, lax]
        self.reduce_mean, self.reduce_sum, self.solve = jnp.mean, jnp.sum, jnp.linalg.solve
        self.gather = lambda table, ids: table[ids]
        self.gelu = lambda x: jax.nn.gelu(x, approximate=False)
        self.repeat = lambda count, body, x: lax.fori_loop(0, count, lambda _, x: body(x), x)
        self.scan = lambda f, xs, h: lax.scan(lambda h, x: (f(h, x),) * 2, h, xs)[1]

    __getattr__ = Opweave.__getattr__

    def conv2d(self, x: Any, kernel: Any, stride: int, padding: str) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        return self.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    def max_pool2d(self, x: Any, size: int, stride: int, padding: str) -> Any:
        window, strides = (1, size, size, 1), (1, stride, stride, 1)
        return self.reduce_window(x, -np.inf, self.jax.lax.max, window, strides, padding)

    def sparse_softmax_cross_entropy_with_logits(self, labels: Any, logits: Any) -> Any:
        return -self.take_along_axis(self.log_softmax(logits), labels[..., None], -1)

    def trainer(self, loss_of: Any, weights: Weights, *batch: Any) -> Step:
        def step(state: Any, *batch: Any) -> Any:
            loss, slopes = self.value_and_grad(loss_of)({k: x[0] for k, x in state.items()}, *batch)
            return loss, {name: adam(*old, slopes[name]) for name, old in state.items()}

        return self.stateful(step, {name: (x, 0 * x, 0 * x) for name, x in weights.items()}, *batch)

    def table_trainer(self, loss_of: Any, table: np.ndarray, ids: np.ndarray) -> Step:
        def step(table: Any, ids: Any) -> Any:
            loss, slopes = self.value_and_grad(loss_of)(table[ids])
            return loss, table.at[ids].add(-0.1 * slopes)

        return self.stateful(step, table, ids)

    def loss_and_gradients(self, loss_of: Any, weights: Weights, *batch: Any) -> Any:
        return self.value_and_grad(loss_of)(weights, *batch)

    def drop(self, x: Any, rate: float, seed: int, count: Any) -> Any:
        key = self.jax.random.fold_in(self.jax.random.key(seed), count.astype("uint32"))
        return self.where(self.jax.random.uniform(key, x.shape, x.dtype) >= rate, x / (1 - rate), 0)

    def stateful(self, step: Any, state: Any, *batch: Any) -> Step:
        step, state = self.jit(step, donate_argnums=0), self.jax.tree.map(self.array, state)

        def run() -> Any:
            nonlocal state
            loss, state = self.block_until_ready(step(state, *batch))
            return loss

        return run


LIBRARIES = {library.name: library for library in (Opweave, TensorFlow, Jax)}


def adam(weight: Any, mean: Any, square: Any, gradient: Any) -> tuple[Any, Any, Any]:
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-4 * mean / (square**0.5 + 1e-5), mean, square
