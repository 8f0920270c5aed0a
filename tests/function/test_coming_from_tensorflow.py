"""Idioms of tf.function other than control flow, each written once for both libraries.

Each gives its expected answer here, and, in the marked test, in TensorFlow too. Those that
opweave spells differently are at the end, with the advice that docs/tensorflow.md gives.
"""

import functools
import types

import numpy as np
import pytest

import opweave as ow
from opweave import ops

SAME_NAMES = "Variable TensorSpec TensorArray GradientTape Module nest name_scope map_fn debugging"
OURS = types.SimpleNamespace(
    function=ow.trace,
    control_dependencies=ow.control_dependencies,
    config=ow,
    **{name: getattr(ow, name) for name in SAME_NAMES.split()},
    **{name: getattr(ops, name) for name in ("constant", "range", "reduce_sum", "shape", "ones")},
)
IDIOMS = []


def gives(expected):
    return lambda function: IDIOMS.append(pytest.param(function, expected, id=function.__name__))


@gives([2, 3.0, b"aa"])
def polymorphism(tf):
    double = tf.function(lambda a: a + a)
    return [double(tf.constant(x)) for x in (1, 1.5, "a")]


@gives([3.0, 2.0])
def gradient_of_a_function_that_calls_another(tf):
    v, add = tf.Variable(1.0), tf.function(lambda a, b: a + b)
    with tf.GradientTape() as tape:
        y = tf.function(lambda: add(v, v) + 1)()
    return [y, tape.gradient(y, v)]


@gives([1, 3])
def python_values_retrace_and_tensors_do_not(tf):
    counts = []
    for wrap in (tf.constant, int):
        traces = []
        f = tf.function(lambda n, log=traces.append: log(1) or n)
        _ = [f(wrap(n)) for n in (1, 2, 3)]
        counts.append(len(traces))
    return counts


@gives(1)
def input_signature_with_unknown_sizes(tf):
    traces = []
    f = tf.function(lambda x: traces.append(1), input_signature=[tf.TensorSpec([None], "int32")])
    f(tf.constant([1])), f(tf.constant([1, 2]))
    return len(traces)


@gives(2)
def reduce_retracing(tf):
    traces = []
    f = tf.function(lambda x: traces.append(1), reduce_retracing=True)
    _ = [f(tf.ones([n])) for n in range(1, 6)]
    return len(traces)


@gives([100.0, 9.0])
def concrete_function_with_a_fixed_argument(tf):
    square = tf.function(lambda a, b: a**b).get_concrete_function(tf.TensorSpec(None, "float32"), 2)
    return [square(tf.constant(10.0)), square(a=tf.constant(3.0), b=2)]


@gives([3, 0])
def run_functions_eagerly(tf):
    seen = []
    f = tf.function(lambda x: seen.append(int(x)))
    tf.config.run_functions_eagerly(True)
    try:
        f(tf.constant(3)), f(tf.constant(0))
    finally:
        tf.config.run_functions_eagerly(False)
    return seen


@gives([2, 2, 11])
def closures_are_frozen_and_variables_are_not(tf):
    number, variable = [1], tf.Variable(1)
    frozen, live = tf.function(lambda: 1 + number[0]), tf.function(lambda: 1 + variable)
    first = frozen()
    live()
    number[0] = 10
    variable.assign(10)
    return [first, frozen(), live()]


@gives([1, 2])
def variable_created_in_the_first_call(tf):
    class Counter(tf.Module):
        count = None

        @tf.function
        def __call__(self):
            if self.count is None:
                self.count = tf.Variable(0)
            return self.count.assign_add(1)

    counter = Counter()
    return [counter(), counter()]


@gives(0.25)
def training_loop_inside_a_function(tf):
    w = tf.Variable(1.0)

    @tf.function
    def train(steps):
        for _ in tf.range(steps):
            with tf.GradientTape() as tape:
                loss = w * w
            w.assign_sub(0.25 * tape.gradient(loss, w))

    train(tf.constant(2))
    return w


@gives([[1.0, 3.0, 6.0], [2.0, 4.0, 6.0]])
def accumulating_in_a_tensor_array_and_mapping(tf):
    @tf.function
    def f(x):
        sums, total = tf.TensorArray("float32", size=tf.shape(x)[0]), 0.0
        for i in tf.range(tf.shape(x)[0]):
            total += x[i]
            sums = sums.write(i, total)
        return [sums.stack(), tf.map_fn(lambda y: y * 2, x)]

    return f(tf.constant([1.0, 2, 3]))


@gives([[1, 2], 3])
def effects_keep_their_order(tf):
    v = tf.Variable(1)

    @tf.function
    def f():
        before = v + 0
        with tf.name_scope("update"), tf.control_dependencies([v.assign_add(1)]):
            after = v + 0
        tf.debugging.assert_less(before, after)
        v.assign_add(1)
        return [before, after]

    return [f(), v]


@gives([[2, 4], 6])
def nested_arguments_partials_and_defaults(tf):
    def scale(tree, factor=3):
        return tf.nest.map_structure(lambda x: x * factor, tree)

    one, two = tf.constant(1), tf.constant(2)
    return [tf.function(functools.partial(scale, factor=2))([one, two]), tf.function(scale)(two)]


def plain(value):
    if isinstance(value, list):
        return [plain(x) for x in value]
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value).tolist()


@pytest.mark.parametrize(("idiom", "expected"), IDIOMS)
def test_idiom(idiom, expected):
    assert plain(idiom(OURS)) == expected


@pytest.mark.tensorflow
@pytest.mark.parametrize(("idiom", "expected"), IDIOMS)
def test_idiom_in_tensorflow(idiom, expected):
    import tensorflow as tf

    assert plain(idiom(tf)) == expected


def test_casts_in_place_of_int_and_float():
    with pytest.raises(ow.InvalidArgumentError, match=r"ops\.cast"):
        ow.trace(lambda x: int(x))(np.float32(2.5))
    assert int(ow.trace(lambda x: ops.cast(x, "int32"))(np.float32(2.5))) == 2


def test_reductions_in_place_of_any_and_all():
    with pytest.raises(ow.InvalidArgumentError, match="`any`, `all`"):
        ow.trace(lambda x: any(x > 0))(np.float32([1, -1]))
    assert ow.trace(lambda x: ops.reduce_any(x > 0))(np.float32([1, -1]))


def test_a_loop_in_place_of_recursion_on_a_tensor():
    def recursive(n):
        return 1 if n <= 0 else n * recursive(n - 1)

    def iterative(n):
        product = 1
        while n > 0:
            product, n = product * n, n - 1
        return product

    with pytest.raises(ow.InvalidArgumentError, match=r"calls itself.*\n.*`while`"):
        ow.trace(recursive)(np.int32(4))
    assert int(ow.trace(iterative)(np.int32(4))) == 24


def test_an_unconverted_trace_in_place_of_do_not_convert():
    helper = ow.trace(lambda x: x if x > 0 else -x, autograph=False)
    with pytest.raises(ow.InvalidArgumentError, match="a Python condition"):
        ow.trace(lambda x: helper(x))(np.float32(1))
