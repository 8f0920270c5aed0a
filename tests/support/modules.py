"""Modules of the kinds that users save. Each is called on one float matrix."""

import numpy as np

import opweave as ow
from opweave import lookup, ops

X = np.float32([[0.5, -1.0], [2.0, 0.25], [-0.3, 0.7]])
SPEC = ow.TensorSpec([None, 2])


class Dense(ow.Module):
    def __init__(self, seed):
        self.w = ow.Variable(np.random.default_rng(seed).normal(size=(2, 2)).astype(np.float32) / 2)
        self.b = ow.Variable([0.1, -0.2], name="bias")

    @ow.trace
    def __call__(self, x):
        return ops.tanh(x @ self.w + self.b)


@ow.custom_gradient
def clipped(x):
    return x * 2, lambda grad: ops.minimum(grad, 0.5)


@ow.custom_gradient
def softened(x):
    y = ops.exp(x)
    return ops.log1p(y), lambda grad: grad * y * ops.cos(x)


def repeated(step, x, times=3):
    return ow.while_loop(lambda i, h: i < times, lambda i, h: (i + 1, step(h)), (0, x))[1]


def either(x, first, second):
    return ow.cond(ops.reduce_sum(x) > 0, lambda: first(x), lambda: second(x))


def with_variables(m, x):
    @ow.custom_gradient
    def scaled(x):
        return x * m.a.b, lambda grad, variables: (grad * m.a.b, [ops.reduce_sum(grad * x, 0) * 3])

    return scaled(m.b(x))


PROGRAMS = {
    "calls": lambda m, x: m.b(m.a(m.a(x))),
    "branch": lambda m, x: either(x, m.a, m.b) + either(-x, m.a, m.b),
    "switch": lambda m, x: ow.switch_case(ops.shape(x)[0] - 2, [lambda: m.a(x), lambda: m.b(x)]),
    "loop": lambda m, x: m.b(repeated(lambda h: ops.tanh(h @ m.a.w), x)),
    "calls_in_loop": lambda m, x: repeated(m.a, x),
    "loop_in_call": lambda m, x: m.b(ow.trace(lambda x: repeated(m.a, x))(x)),
    "branch_in_call": lambda m, x: ow.trace(lambda x: either(x, m.a, m.b))(x) * x,
    "branch_in_loop": lambda m, x: repeated(lambda h: either(h, m.a, m.b), x),
    "nested_loops": lambda m, x: repeated(lambda h: repeated(lambda g: g * m.a.b + h, h, 2), x),
    "loop_in_branch": lambda m, x: either(x, lambda h: repeated(lambda g: g * m.a.b, h), m.b),
    "nested_branches": lambda m, x: either(x, lambda h: either(-h, m.a, lambda g: g @ m.b.w), m.a),
    "scan": lambda m, x: ow.scan(lambda h, row: ops.tanh(h * m.a.b + row), m.b(x), ops.zeros([2])),
    "scan_in_call": lambda m, x: ow.trace(lambda x: ow.scan(lambda h, r: h * m.a.b + r, x))(x),
    "repeated_results": lambda m, x: sum(ow.trace(lambda y: (y, y, *[y * y] * 2))(m.a(x))),
    "embedding": lambda m, x: ops.gather(m.a.w, ops.cast(x[:, 0] > 0, "int32")) * x,
    "custom": lambda m, x: clipped(m.a(x)),
    "custom_capture": lambda m, x: softened(m.b(softened(m.a(x)))),
    "custom_in_call": lambda m, x: ow.trace(softened)(m.a(x)) * ow.trace(softened)(x),
    "custom_in_loop": lambda m, x: repeated(lambda h: softened(h * m.a.b), x),
    "custom_in_branch": lambda m, x: either(m.a(x), softened, lambda h: softened(-h)),
    "custom_variables": with_variables,
    "table": lambda m, x: m.a(x) * m.table[ops.cast(x > 0, "int64")],
    "constant": lambda m, x: m.a(x) * m.constant,
}


class Network(ow.Module):
    def __init__(self, program):
        self.program, self.a, self.b = PROGRAMS[program], Dense(0), Dense(1)
        self.a(X), self.b(X)
        source = lookup.KeyValueTensorInitializer(np.int64([1]), [3.0])
        self.table, self.constant = lookup.StaticHashTable(source, -1.0), ops.constant([2.0, 3.0])

    @ow.trace(input_signature=[SPEC])
    def __call__(self, x):
        return self.program(self, x)


def value_and_gradients(library, function, variables, x):
    """The result, and its gradients for the input and the variables, in TensorFlow or opweave."""
    constant = getattr(library, "ops", library).constant
    x = constant(x)
    with library.GradientTape() as tape:
        tape.watch([x] if x.dtype.is_floating else [])
        y = function(x)
        y = next(iter(y.values())) if isinstance(y, dict) else y
        square = y * y
    grads = tape.gradient(square, [x] * x.dtype.is_floating + list(variables), None, "zero")
    dense = getattr(library, "convert_to_tensor", constant)  # A gather's gradient is sparse there.
    return [dense(value).numpy() for value in (y, *grads)]


def assert_all_close(actual, expected, tolerance=1e-5):
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(a, b, rtol=10 * tolerance, atol=tolerance, err_msg=str(index))
