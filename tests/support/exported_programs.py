"""Programs with control flow, for other tools to read.

Each takes a float32 [3] and returns a float32 tensor. Run eagerly, it gives the right answer.
"""

import functools

import numpy as np

import opweave as ow
from opweave import ops
from opweave.function.autograph.conversion import call_converted

X = np.array([0.5, -1.25, 2.0], np.float32)
ROWS = np.arange(1, 13, dtype=np.float32).reshape(4, 3) / 8


def _steps(x):
    """4, in a way that cannot be folded."""
    return ops.cast(x[2] * 2, "int32")


def two_counters(x):
    return ow.while_loop(lambda i, j, h: i < 5, lambda i, j, h: (i + 1, j + 1, h * x), (0, 2, x))[2]


def one_variable(x):
    return ow.while_loop(lambda h: ops.reduce_sum(h * h) < 100, lambda h: (h * 1.5,), (x,))[0]


def late_start(x):
    def body(i, h):
        return i + 2, h * 0.5 + ops.cast(i, "float32") * x

    return ow.while_loop(lambda i, h: i < _steps(x) + 4, body, (3, x))[1]


def swapped(x):
    def body(i, a, b):
        return i + 1, b, a * b

    return ow.while_loop(lambda i, a, b: i < _steps(x), body, (0, x, x + 1))[2]


def repeated(x):
    def body(i, a, b, c):
        both = a * b + c
        return i + 1, both, both, x

    return ow.while_loop(lambda i, *_: i < _steps(x) - 1, body, (0, x, x * 0.5, x + 1))[1]


def limited(x):
    return ow.while_loop(lambda h: h[2] > 0, lambda h: (h * x,), (x,), maximum_iterations=3)[0]


def limited_by_a_tensor(x):
    limit = _steps(x)
    return ow.while_loop(lambda h: h[2] > 0, lambda h: (h * x,), (x,), maximum_iterations=limit)[0]


def limited_by_an_int64(x):
    limit = np.int64(3)
    return ow.while_loop(lambda h: h[2] > 0, lambda h: (h * x,), (x,), maximum_iterations=limit)[0]


def no_steps(x):
    return ow.while_loop(lambda h: h[0] > 9, lambda h: (h * x,), (x * 3,))[0]


def nested(x):
    def body(i, h):
        inner = ow.while_loop(lambda j, g: j < i, lambda j, g: (j + 1, g * 0.5 + x * x), (0, h))
        return i + 1, inner[1]

    return ow.while_loop(lambda i, h: i < _steps(x), body, (0, x))[1]


def two_equal_loops(x):
    for _ in range(2):
        x = ow.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, ops.sin(h) + h), (0, x))[1]
    return x


def branch(x):
    y = x * x
    first, second = ow.cond(x[0] > 0, lambda: (y, x), lambda: (x * 3, ops.constant(X)))
    return first * second + x


def repeating_branch(x):
    y = x * x
    first, second = ow.cond(x[0] > 0, lambda: (y, y), lambda: (x * 3, ops.constant(X)))
    return first * second + x


def branch_in_loop(x):
    def body(i, h):
        return i + 1, ow.cond(i < 2, lambda: h * x, lambda: h)

    return ow.while_loop(lambda i, h: i < _steps(x), body, (0, x))[1]


def two_branches(x):
    y = ow.cond(x[0] > 0, lambda: ops.exp(x * x), lambda: x)
    return ow.cond(x[0] > 0, lambda: ops.tanh(y * y * 0.1) * ops.sin(y), lambda: y)


def case(x):
    return ow.switch_case(_steps(x) - 3, [lambda: x, lambda: x * x * x, lambda: -x])


def call(x):
    first, second = ow.trace(lambda a, b: (b, a * b))(x, x + 1)
    return first * second


def scan(x):
    return ow.scan(lambda state, row: state * 0.5 + row * x, ROWS * x, x)


def scan_from_first(x):
    return ow.scan(lambda state, row: state * 0.5 + row * x, ROWS * x)


def scan_reversed(x):
    return ow.scan(lambda state, row: state * 0.5 + row * x, ROWS * x, x, reverse=True)


def mapped(x):
    return ow.map_fn(lambda row: row * x, ROWS * x)


def _converted(function):
    """As a trace converts it, but with no call node, which tf2onnx would refuse."""

    @functools.wraps(function)
    def program(x):
        return call_converted(function, None, x)

    return program


@_converted
def python_for(x):
    total = x
    for row in ROWS * x:
        total = total * 0.5 + row
    return total


@_converted
def python_while(x):
    h = x
    while ops.reduce_sum(h * h) < 100:
        h = h * 1.5
        if h[0] > 1.5:
            break
    return h * x if h[1] < 0 else h


PROGRAMS = [
    *(two_counters, one_variable, late_start, swapped, repeated, no_steps, nested, two_equal_loops),
    *(limited, limited_by_a_tensor, limited_by_an_int64),
    *(branch, repeating_branch, two_branches, branch_in_loop, case, call),
    *(scan, scan_from_first, scan_reversed, mapped, python_for, python_while),
]
FORMS = ["built", "frozen", "optimized", "inlined"]


def concrete(program):
    return ow.trace(lambda x: {"y": program(x)}).get_concrete_function(ow.TensorSpec([3], name="x"))


def graph_of(program, form):
    """The program from 'x:0' to 'y:0'."""
    if form == "frozen":
        return ow.freeze(concrete(program))
    with ow.Graph().as_default() as graph:
        ops.identity(program(ops.placeholder("float32", [3], name="x")), name="y")
    if form == "optimized":
        return ow.workbench.optimize(graph, ["x"], ["y"], verify=False).graph
    return ow.edit.inline(graph, ["y"]) if form == "inlined" else graph


def value_of(program):
    return program(ops.constant(X)).numpy()


def gradient_of(program):
    """A program for the gradient of the sum of this one's result."""

    def gradient(x):
        with ow.GradientTape() as tape:
            tape.watch(x)
            y = ops.reduce_sum(program(x))
        return tape.gradient(y, x, unconnected_gradients="zero")

    return gradient
