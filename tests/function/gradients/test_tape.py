"""GradientTape, grad, value_and_grad, custom_gradient and register_gradient."""

import gc
import weakref

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.function.gradients.registry import NO_GRADIENT, ops_with_gradients
from opweave.ops import raw
from support.gradient_checks import GradientGraph, pulled_back


@pytest.fixture(params=[lambda f: f, ow.trace], ids=["eager", "traced"])
def run(request):
    """Call a function, and give its tensors as Python values."""

    def plain(value):
        if isinstance(value, tuple | list):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return None if value is None else np.asarray(value).tolist()

    return lambda function, *args: plain(request.param(function)(*map(ops.constant, args)))


def test_follows_watched_tensors_and_trainable_variables_only(run):
    w, frozen, unused = ow.Variable(3.0), ow.Variable(5.0, False), ow.Variable([1.0, 1.0])
    outer = ops.constant(7.0)

    def step(x, other):
        with ow.GradientTape() as tape:
            tape.watch([x, outer])
            y = x * x * w * frozen * other * outer
        assert tape.watched_variables() == (w,)
        return tape.gradient(y, {"a": [x, w, outer], "b": (frozen, other, unused)})

    assert run(step, 2.0, 1.0) == {"a": [420, 140, 60], "b": [None, None, None]}


def test_unconnected_sources_can_get_zeros(run):
    w = ow.Variable([1.0, 1.0])

    def step(x):
        with ow.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            y = ops.floor(x) * w + ops.stop_gradient(x)
        return tape.gradient(y, [x, w], unconnected_gradients="zero")

    assert run(step, 2.5) == [0, [0, 0]]


def test_a_persistent_tape_answers_many_times_and_for_intermediates(run):
    def step(x):
        with ow.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * x
            with tape.stop_recording():
                constant = x * 10
            z = y * y * constant
            slope = tape.gradient(y, x)
        return tape.gradient(z, [x, y]), tape.gradient([y, y], x, [1, 10]), tape.gradient(slope, x)

    assert run(step, 2.0) == [[640, 160], 44, 2]


def test_a_tape_lets_go_of_its_tensors_once_asked():
    x = ops.constant(1.0)
    with ow.GradientTape() as tape:
        tape.watch(x)
        middle = ops.exp(x)
        y = middle * 2
    middle = weakref.ref(middle)
    tape.gradient(y, x)
    gc.collect()
    assert middle() is None
    with pytest.raises(ow.FailedPreconditionError, match="persistent=True"):
        tape.gradient(y, x)


def test_variables_get_dense_gradients_through_gathers_calls_and_loops(run):
    table = ow.Variable(np.float32([[1, 2], [3, 4], [5, 6]]))

    @ow.trace
    def rows(index):
        return raw.ResourceGather(table.handle, [index, 0], dtype="float32")

    def step():
        with ow.GradientTape() as tape:
            start = raw.ResourceGatherNd(table.handle, [2, 1], dtype="float32")
            add = lambda i, y: (i + 1, y + ops.reduce_sum(rows(i)))  # noqa: E731
            y = ow.while_loop(lambda i, _: i < 2, add, (0, start))[1]
            y = ow.cond(y > 0, lambda: y * 2, lambda: table[0, 0])
        return tape.gradient(y, table)

    assert run(step) == [[6, 6], [2, 2], [0, 2]]


def test_grad_takes_nested_arguments_and_keeps_equal_ones_apart(run):
    def loss(parameters, x, *, power):
        return parameters["w"] * x**power + parameters["b"], x

    both = ow.value_and_grad(loss, (0, 1), has_aux=True)
    result = run(lambda x: both({"w": x, "b": 1.0}, x, power=2), 3.0)
    assert result == [[28, 3], [{"w": 9, "b": 1}, 18]]


def test_nested_grads_do_not_confuse_their_arguments(run):
    assert run(ow.grad(lambda x: x * ow.grad(lambda y: x + y)(x)), 1.0) == 1
    assert run(ow.grad(ow.grad(ow.grad(ow.grad(ops.sin)))), 0.5) == pytest.approx(np.sin(0.5))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x**0.0, 0.0, 0),
        (lambda y: 0.0**y, 2.0, 0),
        (lambda x: ops.reduce_max(x), [1.0, 2.0, 2.0], [0, 0.5, 0.5]),
        (lambda x: ops.maximum(x, 1.0), 1.0, 1),
        (lambda x: ops.reduce_mean(ops.tile(x, [1 << 17])), np.float16([1]), [1]),
    ],
)
def test_edge_cases(function, x, expected):
    np.testing.assert_allclose(ow.grad(function)(x), expected, rtol=0.01)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (ops.random_shuffle, [1.0], r"floating scalar, but got float32\[1\]"),
        (ops.square, 2, "int32 has no gradient"),
        (lambda x: ops.random_shuffle(x)[0], [1.0], "RandomShuffle has no gradient"),
        (lambda x: raw.Zeta(x, 2.0), 2.0, "Zeta has no gradient for input 0"),
        (lambda x: raw.Betainc(1.0, x, 0.5), 2.0, "Betainc has no gradient for input 1"),
        (lambda x: raw.PreventGradient(x, message="Why"), 2.0, "PreventGradient.*Why"),
    ],
)
def test_what_has_no_gradient_is_an_error(function, x, message):
    with pytest.raises(ow.Error, match=message):
        ow.grad(function)(x)


def test_an_op_without_a_gradient_does_no_harm_off_the_path(run):
    both = ow.trace(lambda x: (ops.reduce_sum(x * x), ops.random_shuffle(x)))
    assert run(ow.grad(lambda x: both(x)[0]), [3.0]) == [6]


def test_only_real_ops_are_listed():
    assert {*NO_GRADIENT, *ops_with_gradients()} <= set(ow.list_ops()) | {"_FusedMatMul"}


@ow.custom_gradient
def log1pexp(x):
    e = ops.exp(x)
    return ops.log1p(e), lambda grad: grad * (1 - 1 / (1 + e))


def in_a_loop(x):
    return ow.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, log1pexp(y)), (0, x))[1]


@pytest.mark.parametrize("function", [log1pexp, ow.trace(log1pexp), in_a_loop])
def test_a_custom_gradient_replaces_the_unstable_one(run, function):
    assert run(ow.grad(function), 100.0) == 1
    assert run(ow.grad(ow.grad(function)), 0.0) == 0.25


def test_a_custom_gradient_is_saved_with_the_graph(tmp_path):
    with ow.Graph().as_default() as graph:
        ops.identity(in_a_loop(ops.placeholder("float32", [], "x")), "y")
    ow.save(graph, tmp_path / "model.pb")
    model = ow.load(tmp_path / "model.pb")
    (slope,) = ow.gradients(model.graph["y:0"], model.graph["x:0"])
    assert model.session().run(slope, {"x:0": 100}) == 1


def test_two_custom_gradients_of_one_computation_stay_apart(run):
    @ow.custom_gradient
    def scaled(x, n, *, by):
        return {"x": x, "rounded": ops.round(x)}, lambda a, b: ((a + b) * by, None)

    assert run(ow.grad(lambda x: scaled(x, 1, by=2)["x"] + scaled(x, 1, by=5)["rounded"]), 0.3) == 7


def test_a_custom_gradient_must_cover_the_variables_that_it_reads(run):
    w = ow.Variable(2.0, name="w")

    def step(x, backward):
        with ow.GradientTape() as tape:
            y = ow.custom_gradient(lambda x: (x * w, backward))(x)
        return tape.gradient(y, w)

    assert run(lambda x: step(x, lambda g, variables: (g, [g * 9 * variables[0]])), 1.0) == 18
    with pytest.raises(ow.InvalidArgumentError, match=r"reads the variables \['w'\]"):
        run(lambda x: step(x, lambda g: g), 1.0)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g: (g, g), "needs 1 gradients, but got 2"),
        (lambda g: g[None], "cannot be the gradient"),
    ],
)
def test_a_wrong_custom_gradient_is_refused(run, backward, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        run(ow.grad(ow.custom_gradient(lambda x: (x, backward))), 1.0)


def test_a_users_op_can_be_given_a_gradient(run):
    name = f"Cube{len(ow.list_ops())}"
    ow.register_op(name, inputs=["x: float"], outputs=["y: float"])
    ow.register_kernel(name)(lambda x: x**3)
    ow.register_gradient(name)(lambda op, grad: 3 * grad * op.inputs[0] ** 2)
    assert run(ow.grad(ow.grad(getattr(raw, name))), 2.0) == 12
    for taken in (name, "Tanh", "Floor"):
        with pytest.raises(ow.AlreadyExistsError, match=taken):
            ow.register_gradient(taken)(lambda op, grad: grad)


VALUES, LOW, HIGH = np.float32([[-3, 0.4], [0.7, 5]]), np.float32([-1, -1]), np.float32([2, 2])
INSIDE = [[0, 1], [1, 0]]
QUANTIZERS = [
    (lambda x: raw.FakeQuantWithMinMaxArgs(x, min=-1.0, max=2.0), [VALUES], [INSIDE]),
    (raw.FakeQuantWithMinMaxVars, [VALUES, LOW[0], HIGH[0]], [INSIDE, 1, 1]),
    (raw.FakeQuantWithMinMaxVarsPerChannel, [VALUES, LOW, HIGH], [INSIDE, [1, 0], [0, 1]]),
    (lambda x: raw.QuantizeAndDequantizeV2(x, -1, 2, range_given=True), [VALUES], [[[1, 1]] * 2]),
    (lambda x: raw.QuantizeAndDequantizeV3(x, -1, 2, 8), [VALUES], [[[1, 1]] * 2]),
    (
        lambda x: raw.QuantizeAndDequantizeV4(x, LOW, HIGH, range_given=True, axis=0),
        [VALUES],
        [INSIDE],
    ),
]


@pytest.mark.parametrize(("function", "inputs", "expected"), QUANTIZERS)
def test_quantizers_pass_gradients_straight_through(function, inputs, expected):
    first, ones = pulled_back(function, len(inputs)), np.ones_like(VALUES)
    assert [np.asarray(x).tolist() for x in first(*inputs, ones)] == expected
    # The gradient is linear in the weights, so its own gradient adds up the same masks.
    total = ow.grad(lambda weights: sum(map(ops.reduce_sum, first(*inputs, weights))))(ones)
    np.testing.assert_array_equal(total, expected[0] if len(inputs) == 1 else ones)


@pytest.mark.tensorflow
@pytest.mark.parametrize(("function", "inputs", "expected"), QUANTIZERS)
def test_quantizers_have_tensorflows_gradients(function, inputs, expected):
    GradientGraph(function, inputs).check_equals_tensorflows()


@pytest.mark.tensorflow
def test_tensorflow_runs_a_custom_gradient():
    GradientGraph(in_a_loop, [np.float32(0.3)]).check_tensorflow_runs_it()


def test_a_registered_gradient_reads_attrs_as_tensorflows_do():
    seen = []

    def gradient(op, grad):
        seen.append(op.get_attr("label"))
        with pytest.raises(ow.InvalidArgumentError, match="label"):
            op.get_attr("lable")
        return grad

    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "attrs": ["label: string"]}
    labelled = ow.custom_op("Labelled", **spec, gradient=gradient)(lambda x: x)
    assert float(ow.grad(lambda x: labelled(x, label="a"))(2.0)) == 1 and seen == [b"a"]
