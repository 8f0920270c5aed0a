"""Smooth functions from a float64[3] to a float64[3], and every way to compose transforms."""

import numpy as np

import opweave as ow
from opweave import ops
from opweave.ops import raw

rng = np.random.default_rng(0)
MATRIX = rng.normal(size=(3, 3))
WEIGHTS = ow.Variable(MATRIX)
POINTS = np.array([[0.3, -0.8, 0.5], [-0.9, 0.4, -0.2], [1.7, 0.6, 0.9], [0.1, 0.2, 0.15]])
DIRECTION = rng.normal(size=3)
DOUBLE = {"element_dtype": "float64"}


def dense(x):
    return ops.tanh((x[None] @ WEIGHTS)[0]) * x


traced = ow.trace(dense)


def shared_branch(x):
    return ow.cond(WEIGHTS[0, 0] > 0, lambda: dense(x), lambda: ops.constant(DIRECTION))


def branch(x):
    """The square root would be NaN for the examples that do not take it."""
    total = ops.reduce_sum(x)
    return ow.cond(total > 0.2, lambda: x * ops.sqrt(total), lambda: dense(x))


def case(x):
    index = ops.cast(ops.floor(x[0] * 4), "int32")
    return ow.switch_case(index, [lambda: x * x, lambda: ops.constant(DIRECTION)], lambda: dense(x))


def loop(x):
    def step(i, y):
        return (i + 1, ops.sin(y * x + DIRECTION[::-1]) + ops.constant(DIRECTION)[i])

    return ow.while_loop(lambda i, _: i < 2, step, (0, ops.ones([3], "float64")))[1]


def uneven_loop(x):
    """The examples take 2, 1, 0 and 3 steps."""

    def test(i, y):
        return (ops.reduce_sum(y * y) < 2.0) & (i < 3)

    return ow.while_loop(test, lambda i, y: (i + 1, y + ops.sin(x) * 0.35 + y * y / 8), (0, x))[1]


def scanned(x):
    return ow.scan(lambda h, item: ops.tanh(h * item + 0.5), x, np.float64(0.3))


def loop_in_branch(x):
    return ow.cond(x[0] > 0.2, lambda: scanned(x), lambda: x * x)


def branch_in_loop(x):
    return ow.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, branch(y)), (0, x))[1]


def uneven_list(x):
    """A list with elements set beforehand, which grows to a length of each example's own."""
    count = ops.cast(x[0] > 0.2, "int32") + 1

    def step(i, items):
        return (i + 1, raw.TensorListPushBack(items, x * ops.sin(x)))

    items = ow.while_loop(lambda i, _: i < count, step, (0, raw.TensorListFromTensor(MATRIX, [3])))
    return ops.reduce_sum(raw.TensorListStack(items[1], [3], **DOUBLE) ** 2, 0)


def masked(x):
    return x * ops.reduce_sum(x[x > 0.12] ** 2)


@ow.custom_gradient
def scaled_sine(x, scale):
    return ops.sin(x) * scale, lambda grad: (grad * ops.cos(x) * scale, grad * ops.sin(x))


def custom(x):
    return scaled_sine(x, WEIGHTS[0]) * scaled_sine(ops.constant(DIRECTION), x)


PROGRAMS = [
    *(dense, traced, shared_branch, branch, case, loop, uneven_loop, scanned),
    *(loop_in_branch, branch_in_loop, uneven_list, masked, custom),
]


# Each takes a function of one vector, and gives another, of the same shapes.
def by_vmap(f):
    return lambda x: ops.reduce_sum(ow.vmap(f)(x * np.array([[1.0], [-0.7]])), 0)


def by_jvp(f):
    return lambda x: ow.jvp(f, (x,), (DIRECTION,))[1]


def by_grad(f):
    return ow.grad(lambda x: ops.reduce_sum(f(x) * DIRECTION))


def by_jacobian(f):
    return lambda x: ops.reduce_sum(ow.jacobian(f)(x) * MATRIX, 0)


def numeric_jacobian(f, x, step):
    return np.stack([(f(x + e) - f(x - e)) / (2 * step) for e in np.eye(3) * step], -1)


# The same on numpy arrays, by loops and finite differences.
REFERENCES = {
    by_vmap: lambda f: lambda x: f(x) + f(-0.7 * x),
    by_jvp: lambda f: lambda x: (f(x + 1e-4 * DIRECTION) - f(x - 1e-4 * DIRECTION)) / 2e-4,
    by_grad: lambda f: lambda x: DIRECTION @ numeric_jacobian(f, x, 1e-4),
    by_jacobian: lambda f: lambda x: (numeric_jacobian(f, x, 1e-4) * MATRIX).sum(0),
}


def composed(program, transforms):
    """The transformed program and its reference. The first transform is the innermost."""
    ours, reference = program, lambda x: program(ops.constant(x)).numpy()
    for transform in transforms:
        ours, reference = transform(ours), REFERENCES[transform](reference)
    return ours, reference
