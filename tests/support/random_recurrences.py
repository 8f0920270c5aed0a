"""Seeded random nests of loops of every kind, with their gradients.

They are in float64, so that a wrong row of a list cannot pass for a rounding error.
"""

import numpy as np

import opweave as ow
from opweave import ops

_LENGTH = 4


class RandomRecurrences:
    """Every value is a matrix of one shape. Methods named `loop_` and `step_` make new ones."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        rows, self.width = self.pick((1, 1), (1, 2), (2, 3), (4, 4), (1, 30), (3, 17), (9, 70))
        shapes = [rows, self.width], [_LENGTH, rows, self.width], [self.width] * 2, [self.width]
        self.arrays = [self.rng.standard_normal(shape) for shape in shapes]
        self.arrays[2] /= np.sqrt(self.width)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def any_of(self, prefix):
        return self.pick(*(getattr(self, name) for name in dir(self) if name.startswith(prefix)))

    def build(self, *inputs):
        x, self.sequence, self.weights, self.bias = inputs
        total = ops.reduce_sum(ops.sin(self.any_of("loop_")([x, ops.cos(x)], 0)))
        wanted = [tensor for tensor in inputs if tensor is x or self.rng.random() < 0.7]
        return [total, *(x for x in ow.gradients(total, wanted) if x is not None)]

    def block(self, values, depth):
        """A few steps, of which the result depends on the last of the values."""
        values = list(values)
        for _ in range(self.pick(1, 2, 3)):
            if depth < 2 and self.rng.random() < 0.25:
                values.append(self.any_of("loop_")(values, depth + 1))
            elif depth < 3 and self.rng.random() < 0.15:
                values.append(self.branch(values, depth + 1))
            else:
                values.append(self.any_of("step_")(values[-1], self.pick(*values)))
        return values[-1]

    def branch(self, values, depth):
        arms = lambda: self.block(values, depth), lambda: self.pick(*values)
        first, second = (self.pick(*arms, arms[0]) for _ in arms)
        return ow.cond(self.pick(*values)[0, 0] > 0.1234, first, second)

    def step_layer(self, a, b):
        return ops.tanh(a @ self.weights + self.pick(b, self.bias, b @ self.weights))

    def step_transposed(self, a, b):
        return ops.sin(ops.matmul(a, self.weights, transpose_b=True)) * ops.cos(b)

    def step_gate(self, a, b):
        gate = ops.sigmoid(b)
        return gate * a + (1 - gate) * ops.tanh(a - b)

    def step_pairs(self, a, b):
        apart = ops.tanh(a)[:, None] - ops.cos(b)[None]
        return ops.reduce_mean(apart * apart, self.pick(0, 1))

    def step_parts(self, a, b):
        joined = ops.concat([a[:, ::-1], ops.tanh(b)], 1)
        return joined[:, 1 : self.width + 1] * ops.sin(self.bias[0] * a[-1, -1])

    def step_normalized(self, a, b):
        return self.pick(ops.softmax(a), a * ops.rsqrt(ops.reduce_sum(b * b) + 1))

    def loop_counted(self, values, depth):
        first, step = self.pick((0, 1), (0, 1), (1, 2), (3, -1))
        limit = first + step * self.pick(0, 1, 3)

        def body(i, a, b):
            row = self.pick(a, self.sequence[i % _LENGTH], ops.gather(self.sequence, i % _LENGTH))
            new = self.block([*values, b, row, a], depth)
            return i + step, *self.pick((new, a), (new, b), (b, new), (new, new))

        start = first, values[-1], self.pick(*values)
        _, a, b = ow.while_loop(lambda i, *_: i < limit if step > 0 else i > limit, body, start)
        return a + b / 2

    def loop_until(self, values, depth):
        def body(time, x):
            return time + 0.2 + ops.stop_gradient(x[0, 0] ** 2), self.block([*values, x], depth)

        start = ops.stop_gradient(ops.abs(values[-1][0, -1])), values[-1]
        most = self.pick(None, 3)
        return ow.while_loop(lambda t, _: t < 1.2345, body, start, maximum_iterations=most)[1]

    def loop_scan(self, values, depth):
        states = ow.scan(
            lambda h, x: self.block([*values, x, h], depth),
            self.pick(self.sequence, self.sequence * values[0]),
            self.pick(values[-1], values[-1], None),
            reverse=self.pick(False, True),
        )
        return self.pick(states[-1], ops.reduce_mean(states, 0))

    def loop_map(self, values, depth):
        rows = ow.map_fn(lambda x: self.block([*values, x], depth), self.sequence + values[-1])
        return ops.reduce_mean(rows * self.sequence, 0)

    def loop_array(self, values, depth):
        grows = self.pick(False, True)
        array = ow.TensorArray("float64", 1 if grows else 4, grows).write(0, values[-1])

        def body(i, array):
            earlier = array.read(self.pick(0, i // 2))
            return i + 1, array.write(i + 1, self.block([*values, earlier, array.read(i)], depth))

        array = ow.while_loop(lambda i, _: i < 3, body, (0, array))[1]
        return array.read(3) - array.read(1) / 2
