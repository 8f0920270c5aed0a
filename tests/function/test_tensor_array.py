"""TensorArray, eagerly and in a trace."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

ROWS = np.float32([[1, 2], [3, 4], [5, 6]])
ways = pytest.mark.parametrize("wrap", [lambda f: f, ow.trace], ids=["eager", "traced"])


@ways
def test_reads_and_writes(wrap):
    def f(rows):
        array = ow.TensorArray("float32", 4).unstack(rows)
        changed = array.write(np.int64(0), [0, 0]).scatter([3], rows[:1])
        return (
            array.stack(),
            array.size(),
            changed.gather([3, 0]),
            changed.read(1),
            changed.concat(),
        )

    assert [x.numpy().tolist() for x in wrap(f)(ops.constant(ROWS))] == [
        [[1, 2], [3, 4], [5, 6], [0, 0]],
        4,
        [[1, 2], [0, 0]],
        [3, 4],
        [0, 0, 3, 4, 5, 6, 1, 2],
    ]


@ways
def test_only_a_dynamic_array_grows(wrap):
    for write in (lambda a: a.write(2, 1.0), lambda a: a.unstack([1.0, 2, 3])):
        assert int(wrap(lambda: write(ow.TensorArray("float32", 2, True)).size())()) == 3  # noqa: B023
        with pytest.raises(ow.InvalidArgumentError, match=r"out of range|past the end"):
            wrap(lambda: write(ow.TensorArray("float32", 2)).size())()  # noqa: B023


@ways
def test_elements_of_different_lengths(wrap):
    def f(rows):
        array = ow.TensorArray("float32", 3, infer_shape=False)
        for i in ops.range(3):
            array = array.write(i, rows[:i])
        return array.concat()

    assert wrap(f)(ops.constant(ROWS)).numpy().tolist() == [[1, 2], [1, 2], [3, 4]]


def test_a_loop_keeps_the_static_shape_and_the_gradient():
    def f(rows):
        array = ow.TensorArray("float32", 3)
        for i, row in enumerate(rows):
            array = array.write(i, row * row)
        assert array.stack().shape == [3, 2]
        return ops.reduce_sum(array.stack())

    np.testing.assert_array_equal(ow.trace(ow.grad(f))(ROWS), 2 * ROWS)


def test_it_passes_into_and_out_of_a_traced_function():
    push = ow.trace(lambda array, x: array.write(array.size(), x))
    array = ow.TensorArray("float32", dynamic_size=True)
    for row in ROWS:
        array = push(array, row)
    np.testing.assert_array_equal(array.stack(), ROWS)


def test_another_dtype_or_shape_is_refused():
    with refused("float32 TensorArray cannot hold int32"):
        ow.TensorArray("float32", 1).write(0, ops.constant(1))
    with refused("shapes for the elements"):
        ow.trace(lambda x: ow.TensorArray("float32", 2).write(0, x).write(1, x[0]).size())(ROWS)
