"""A value that leaves a tape keeps its gradient, or the gradient is refused."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.eager import Op


def slope(through):
    """Of `through(2v) * v` at 3: 12 if the gradient is whole, and 6 if it is cut."""
    v = ow.Variable(3.0)
    with ow.GradientTape() as tape:
        y = ops.reduce_sum(ops.cast(through(v * 2), "float32")) * v
    return float(tape.gradient(y, v))


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def in_another_context(x):
    with ow.Context() as context, context.as_default():
        return x + 0


def under_its_own_tape(x):
    with ow.GradientTape():
        return x + 0


def by_a_session(x):
    with ow.Graph().as_default() as graph:
        fed = ops.placeholder("float32")
    return ow.Session(graph).run(fed, {fed: x})


CONVERSIONS = [
    ops.constant,
    lambda x: ops.constant(x, "float64"),
    lambda x: ops.constant([[x, 0.0], (0, 0)]),
    lambda x: ops.constant([x, ops.constant(0.0, "float64")]),
    lambda x: ops.constant(x, shape=[2, 2]) / 4,
    lambda x: ops.constant([x, x], shape=[2, 1]) / 2,
    copy.copy,
    lambda x: copy.deepcopy({"x": x})["x"],
]


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_a_conversion_keeps_the_gradient(convert):
    assert slope(convert) == slope(ow.trace(convert)) == 12
    assert slope(lambda x: ow.trace(lambda: convert(x))()) == 12


def test_a_constant_of_a_variable_is_a_read():
    v = ow.Variable(3.0)
    read = ow.trace(lambda: ops.constant([v, v]))
    with ow.GradientTape() as tape:
        y = read() * ops.constant(v)
    assert float(tape.gradient(y, v)) == 12
    v.assign(4.0)
    assert read().numpy().tolist() == [4, 4]


def test_a_constant_does_not_round_a_traced_tensor():
    with pytest.raises(ow.InvalidArgumentError, match="might change it"):
        ow.trace(lambda x: ops.constant(x, "int32"))(np.float32(1.5))


@pytest.mark.parametrize(
    "through",
    [np.asarray, np.sin, np.mean, lambda x: np.stack([x, x]), by_a_session, ow.from_dlpack],
)
def test_numpy_is_refused_a_recorded_tensor(through):
    with pytest.raises(ow.FailedPreconditionError, match="a tape is recording"):
        slope(through)


def test_values_can_still_be_taken_on_purpose():
    assert slope(lambda x: x.numpy()) == slope(float) == 6
    assert slope(lambda x: np.asarray(ops.stop_gradient(x))) == 6
    v = ow.Variable(3.0)
    with ow.GradientTape() as tape:
        y = v * 2
        assert v.numpy() == float(v) == np.asarray(ops.constant(3.0)) == 3
        with pytest.raises(ow.FailedPreconditionError):
            np.square(v)
        with tape.stop_recording():
            assert np.square(y) == 36
    assert np.square(y) == 36


def test_an_op_object_and_a_copy_to_a_device_are_recorded():
    assert slope(lambda x: Op("AddN", [[x, x]]).run()[0]) == 24
    with ow.Context(cpus=2) as context, context.as_default():
        assert slope(lambda x: context.copy_to(x, "CPU:1")) == 12
        v = ow.Variable(3.0)
        with ow.GradientTape() as tape:
            y = context.copy_to(v, "CPU:1") * v
        assert float(tape.gradient(y, v)) == 6


@pytest.mark.parametrize(
    "through",
    [
        lambda x: in_a_thread(lambda: (x + 1) - 1),
        lambda x: in_a_thread(ow.trace(lambda x: x + 0), x),
        lambda x: in_a_thread(ops.constant, x),
        lambda x: in_a_thread(under_its_own_tape, x),
        in_another_context,
    ],
)
def test_a_step_out_of_the_tapes_sight_is_refused(through):
    with pytest.raises(ow.NotFoundError, match="another thread or context"):
        slope(through)
    assert slope(lambda x: ops.stop_gradient(through(x))) == 6


def test_other_threads_may_use_the_variables_of_a_tape():
    v, other = ow.Variable(3.0), ow.Variable(1.0)
    with ow.GradientTape(persistent=True) as tape:
        y = v * v
        elsewhere = in_a_thread(lambda: v * 2)
        assert in_a_thread(lambda: np.asarray(v * other)) == 3
    assert float(tape.gradient(y, v)) == 6 and len(tape.watched_variables()) == 1
    with pytest.raises(ow.NotFoundError, match="in another thread"):
        tape.gradient(elsewhere, v)


def test_a_parallel_device_does_not_cut_a_gradient():
    with ow.Context(cpus=2) as context, context.as_default():
        name = "/job:localhost/replica:0/task:0/device:CUSTOM:0"
        both = context.add_device(ow.devices.ParallelDevice(name, ["CPU:0", "CPU:1"]))

        def through(x):
            packed = both.pack([x, x])
            with ow.device(both):
                doubled = packed + packed
            return both.unpack(doubled)[0]

        with pytest.raises(ow.NotFoundError, match=r"ParallelDevice\.unpack"):
            slope(through)


@pytest.mark.parametrize("wrap", [lambda f: f, ow.trace])
def test_a_custom_gradient_is_refused_for_what_it_closes_over(wrap):
    def product(x, w, cut=ops.identity):
        w = cut(w)
        return ow.custom_gradient(lambda x: (x * w, lambda g: g * 7))(x)

    assert float(wrap(ow.grad(product))(ops.constant(2.0), ops.constant(3.0))) == 7
    with pytest.raises(ow.NotFoundError, match="closes over"):
        wrap(ow.grad(product, 1))(ops.constant(2.0), ops.constant(3.0))
    with pytest.raises(ow.NotFoundError, match="closes over"):
        slope(lambda w: wrap(lambda: product(1.0, w))())
    assert slope(lambda w: wrap(product)(1.0, w, ops.stop_gradient)) == 6


def test_a_custom_gradient_may_compute_in_numpy():
    assert slope(ow.custom_gradient(lambda x: (np.asarray(x), lambda g: np.asarray(g)))) == 12


def test_a_recorded_tensor_is_not_made_a_constant_of_a_graph_or_function():
    def by_a_graph(x):
        with ow.Graph().as_default():
            return x + 0

    for through in (
        by_a_graph,
        lambda x: ow.Function(ow.trace(lambda: x + 0).get_concrete_function()),
    ):
        with pytest.raises(ow.FailedPreconditionError, match="a tape is recording"):
            slope(through)
