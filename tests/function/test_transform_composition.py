"""vmap, jvp, grad and jacobian, nested in each order, over each kind of program."""

import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.transform_programs import (
    POINTS,
    PROGRAMS,
    REFERENCES,
    by_grad,
    by_jacobian,
    by_jvp,
    by_vmap,
    composed,
    loop_in_branch,
    uneven_list,
)

PAIRS = list(itertools.product(REFERENCES, repeat=2))


def some(count, start):
    """`count` pairs for each program, in rotation. All 16 for each would take minutes."""
    pairs = itertools.islice(itertools.cycle(PAIRS), start, None)
    return [(program, next(pairs)) for program in PROGRAMS for _ in range(count)]


def label(value):
    parts = value if isinstance(value, tuple) else [value]
    return "-".join(x.__name__.removeprefix("by_") for x in parts)


def check(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize(("program", "transforms"), some(2, 0), ids=label)
def test_eagerly(program, transforms):
    ours, reference = composed(program, transforms)
    check(ours(ops.constant(POINTS[0])), reference(POINTS[0]))


def over_any_number_of_points(function):
    return ow.trace(ow.vmap(function), input_signature=[ow.TensorSpec([None, 3], "float64")])


@pytest.mark.parametrize(
    ("program", "transforms"),
    [
        *(
            (program, (inner,))
            for program, inner in zip(PROGRAMS, itertools.cycle([by_grad, by_jvp]))
        ),
        (loop_in_branch, (by_jvp, by_jvp)),
        (uneven_list, (by_vmap, by_jacobian)),
    ],
    ids=label,
)
def test_traced_and_mapped(program, transforms):
    ours, reference = composed(program, transforms)
    traced = over_any_number_of_points(ours)
    check(traced(POINTS), [reference(x) for x in POINTS])
    assert traced(POINTS[:0]).shape == [0, 3]


@pytest.mark.tensorflow
@pytest.mark.parametrize(("program", "transforms"), some(1, 1), ids=label)
def test_tensorflow_runs_the_saved_function(program, transforms, tmp_path):
    import tensorflow as tf

    ours, reference = composed(program, transforms)
    ow.save_model({"serving_default": over_any_number_of_points(lambda x: ours(x))}, tmp_path / "m")
    signature = tf.saved_model.load(str(tmp_path / "m")).signatures["serving_default"]
    (actual,) = signature(x=tf.constant(POINTS)).values()
    check(actual, [reference(x) for x in POINTS])
