"""Gradients through Enter/Exit loops and TensorArrays, against finite differences."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.gradient_checks import check_against_differences, noise
from support.graphs import loop, refused

X = noise(np.zeros((3, 2)), 1)
DIRECTION = noise(X, 2)


def repeat(frame, count, step, starts, constants=(), **options):
    """`step` takes the counter, the variables and the constants."""
    size = len(starts)

    def body(i, *rest):
        one = rest[size + 1]
        return [i + one, *step(i, *rest[:size], *rest[size + 2 :])]

    starts, constants = [count - count, *starts], [count, raw.OnesLike(count), *constants]
    return loop(frame, lambda i, *rest: i < rest[size], body, starts, constants, **options)[1:]


def power(x, n):
    return repeat("power", n, lambda i, a, b, x: [ops.sin(b) * x, a], [x, x * x], [x])


def nested(x, n):
    def step(i, a, x):
        return repeat("inner", i, lambda j, b, x: [ops.sin(b * x)], [a + x], [x])

    return repeat("outer", n, step, [x], [x])


def branching(x, n):
    def step(i, a, x):
        low, high = raw.Switch(a, ops.cast(i, "bool"))
        return [raw.Merge([ops.cos(low), high * high]).output * x]

    return repeat("loop", n, step, [x], [x])


def in_a_branch(x, n):
    low, high = raw.Switch(x, n > 0)
    count = raw.Switch(n, n > 0).output_true
    return [raw.Merge([low * low, power(high, count)[0]]).output]


def array(size, **options):
    return raw.TensorArrayV3(size, dtype="float64", clear_after_read=False, **options)


def mapped(x, n):
    source, flow = array(n)
    flow = raw.TensorArrayScatterV3(source, ops.range(n), x[:n], flow)
    results, start = array(0, dynamic_size=True, element_shape=[2])

    def step(i, written, source, flow, results):
        a, b = (raw.TensorArrayReadV3(source, j, flow, dtype="float64") for j in (i, i - i))
        return [raw.TensorArrayWriteV3(results, i, ops.sin(a) * b, written)]

    (end,) = repeat("map", n, step, [start], [source, flow, results])
    return [raw.TensorArrayGatherV3(results, ops.range(n), end, dtype="float64")]


@pytest.mark.parametrize("program", [power, nested, branching, in_a_branch, mapped])
def test_first_and_second_derivatives(program):
    with ow.Graph().as_default() as graph:
        x, n = ops.placeholder("float64", X.shape, "x"), ops.placeholder("int32", [], "n")
        y = ops.add_n([ops.reduce_sum(ops.sin(result)) for result in program(x, n)])
    model = ow.Model(graph)
    signature = model.add_signature("f", {"x": x, "n": n}, {"y": y})
    taped = ow.grad(lambda x: signature(x=x, n=3)["y"])(ops.constant(X))
    with ow.Session(graph) as session:
        before = session.run(y, {x: X, n: 3})
    (slope,) = ow.gradients(y, x)
    (curvature,) = ow.gradients(slope, x, DIRECTION)
    again = ow.Graph()
    again.import_graph_def(graph.as_graph_def())
    with ow.Session(again, backend="numpy") as session:

        def run(count, step):
            fetches = [y.name, slope.name, curvature.name]
            return session.run(fetches, {"x:0": X + step * DIRECTION, "n:0": count})

        for count in (0, 3):
            here, above, below = (run(count, step) for step in (0, 1e-6, -1e-6))
            assert np.isclose(np.vdot(here[1], DIRECTION), (above[0] - below[0]) / 2e-6)
            assert np.allclose(here[2], (above[1] - below[1]) / 2e-6, atol=1e-7)
    assert np.isclose(here[0], before) and np.allclose(taped, here[1])


def test_arrays_under_a_tape():
    def function(x):
        handle, flow = array(2)
        flow = raw.TensorArraySplitV3(handle, x * x, np.int64([1, 2]), flow)
        last = raw.TensorArrayReadV3(handle, 1, flow, dtype="float64")
        return ops.sin(raw.TensorArrayConcatV3(handle, flow, dtype="float64").value), last * last

    check_against_differences(function, [X], order=2)
    check_against_differences(ow.trace(function), [X], order=2)


def test_two_gradients_of_one_array_do_not_mix(graph):
    x = ops.constant(X)
    (y,) = mapped(x, ops.constant(3))
    (once,), (twice,) = ow.gradients(y, x), ow.gradients(y * 2, x)
    with ow.Session(graph) as session:
        alone = session.run(once)
        assert np.allclose(session.run([once, twice]), [alone, alone * 2])


def test_random_numbers_are_drawn_once(graph):
    def step(i, a, b, shape):
        with graph.control_dependencies([i]):
            factor = raw.RandomUniform(shape, dtype="float64")
        return [a * factor, b * factor]

    x = ops.constant(X)
    starts = [x, ops.ones_like(x)]
    y, factors = repeat("loop", ops.constant(3), step, starts, [ops.shape(x)])
    with ow.Session(graph) as session:
        slope, drawn = session.run([ow.gradients(y, x)[0], factors])
    assert np.allclose(slope, drawn)


def test_an_unrelated_loop_variable_needs_no_feed(graph):
    x, unfed = ops.constant(3.0), ops.placeholder("float32", [])
    y, z = repeat("loop", ops.constant(2), lambda i, a, b: [a * a, b + a], [x, unfed])
    (of_y,), (of_z,) = ow.gradients(y, x), ow.gradients(z, x)
    with ow.Session(graph) as session:
        assert session.run([y, of_y]) == [81, 108]
        assert session.run([z, of_z], {unfed: 1}) == [13, 7]


def test_stop_gradient_counts_inside_a_loop(graph):
    x = ops.constant(3.0)
    (y,) = repeat("loop", ops.constant(1), lambda i, a: [a * ops.stop_gradient(a)], [x])
    with ow.Session(graph) as session:
        assert session.run(ow.gradients(y, x)) == [3]


def test_a_refusal_leaves_the_loops_as_they_were(graph):
    x, n = ops.placeholder("float32", [2]), ops.constant(2)
    (first,) = repeat("first", n, lambda i, a: [a * a], [x])
    (unusual,) = repeat("unusual", n, lambda i, a: [a * a], [first], with_loop_cond=False)
    (shuffled,) = repeat("shuffled", n, lambda i, a: [raw.RandomShuffle(a)], [first])
    inside = first.op.inputs[0]
    before = graph.as_graph_def()
    with refused("'unusual'", "form of a while loop", code=ow.Code.NOT_FOUND):
        ow.gradients(unusual, x)
    with refused("RandomShuffle", code=ow.Code.NOT_FOUND):
        ow.gradients(shuffled, x)
    with refused("inside the loop 'first'"):
        ow.gradients(first, inside)
    assert graph.as_graph_def() == before
    assert ow.gradients(ops.stop_gradient(unusual), x) == [None]


def test_a_loop_that_assigns_to_a_ref_is_refused(graph):
    x, ref = ops.constant(2.0), raw.VariableV2(shape=[], dtype="float32")
    inside = raw.RefEnter(ref, frame_name="loop", is_constant=True)
    (y,) = repeat("loop", ops.constant(2), lambda i, a: [a * raw.Assign(inside, a)], [x])
    with refused("'Assign' takes a ref", code=ow.Code.NOT_FOUND):
        ow.gradients(y, x)
