"""vmap's arguments, results, effects and efficiency."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.batching_checks import by_loop

rng = np.random.default_rng(0)
X, W = np.float32(rng.normal(size=(4, 3))), np.float32(rng.normal(size=(3, 5)))
in_each_mode = pytest.mark.parametrize("mode", [lambda f: f, ow.trace], ids=["eager", "traced"])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)
    assert np.shape(actual) == np.shape(expected)


def graph_of(function, *args):
    return ow.trace(function).get_concrete_function(*args).graph


@in_each_mode
def test_axes_may_be_nested_like_the_arguments_and_results(mode):
    def f(pair, scale, *, shift):
        return {"sum": pair["a"] + pair["b"][0] * scale + shift, "scale": scale, "none": None}

    mapped = ow.vmap(f, ({"a": -1, "b": 0}, None), {"sum": 1, "scale": None, "none": 0})
    result = mode(mapped)({"a": X.T, "b": (X, None)}, 2.0, shift=X[:, 0])
    close(result["sum"], (3 * X + X[:, :1]).T)
    assert (float(result["scale"]), result["none"]) == (2, None)


@in_each_mode
def test_a_default_argument_is_not_mapped(mode):
    mapped = mode(ow.vmap(lambda x, scale=2.0, *, shift=1.0: x * scale + shift))
    close(mapped(X), 2 * X + 1)
    close(mapped(X, X, shift=X), X * X + X)


def test_a_result_that_does_not_vary_is_repeated():
    close(ow.vmap(lambda x: 7.0)(X), np.full(4, 7))


def test_it_works_as_a_method():
    class Layer:
        @ow.trace
        def __call__(self, xs):
            return ow.vmap(self.one)(xs)

        def one(self, x):
            return x * 2

    close(Layer()(X), X * 2)


def test_a_traced_vmap_is_traced_once():
    traced = ow.trace(ow.vmap(lambda x: raw.Unique(x)[1]))
    traced(X), traced(X + 1)
    assert traced.trace_count == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.vmap(3), "needs a function"),
        (lambda: ow.vmap(ops.add)(X, X[:2]), r"one size, but got 4 in float32\[4, 3\], 2 in"),
        (lambda: ow.vmap(ops.add)(X, 1.0), r"cannot map over axis 0 of float32\[\]"),
        (lambda: ow.vmap(ops.abs, 2)(X), "cannot map over axis 2"),
        (lambda: ow.vmap(ops.abs, None)(X), "at least one tensor"),
        (lambda: ow.vmap(ops.add, (0,))(X, X), "in_axes"),
        (lambda: ow.vmap(ops.abs, "0")(X), "an int or None in in_axes"),
        (lambda: ow.vmap(ops.abs, 0, None)(X), "differs between examples"),
        (lambda: ow.vmap(ops.abs, 0, 2)(X), "along axis 2"),
        (lambda: ow.vmap(lambda x: x[x > 0])(np.float32([[1, 1], [1, 0]])), "one_shape_for_all"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ow.Error, match=message):
        call()


def test_unknown_batch_sizes_must_agree_when_it_runs():
    traced = ow.trace(ow.vmap(ops.add), input_signature=[ow.TensorSpec([None, 3], "float32")] * 2)
    close(traced(X, X), 2 * X)
    with pytest.raises(ow.InvalidArgumentError, match="mapped_axes_of_one_size"):
        traced(X, X[:1])


def test_an_unknown_rank_is_still_right():
    def f(x):
        return ops.reduce_sum(ops.tanh(x) * x, 0)

    traced = ow.trace(ow.vmap(f, 1, -1), input_signature=[ow.TensorSpec(None, "float32")])
    x = np.stack([X, 2 * X])
    close(traced(x), np.sum(np.tanh(x) * x, 0).T)


@in_each_mode
def test_an_op_with_no_rule_runs_in_a_loop_and_is_listed(mode):
    def f(x):
        return ops.reduce_sum(raw.Unique(ops.round(x))[0] * 2)

    mapped = ow.vmap(f)
    close(mode(mapped)(X), by_loop(f, [X])[0])
    assert mapped.looped_ops == ["Mul", "Sum", "Unique"]


@in_each_mode
@pytest.mark.parametrize(
    "draw",
    [
        lambda: ops.random_normal([8]),
        lambda: ops.random_uniform([8], seed=1),
        lambda: ops.random_uniform([8], 0, 1 << 30, "int32"),
        lambda: ops.random_shuffle(np.arange(40)),
        lambda: ops.dropout(ops.ones([64]), 0.5),
        lambda: raw.Multinomial(np.zeros((1, 50), np.float32), 8)[0],
        ow.trace(lambda: ops.random_normal([8])),
        lambda: ow.cond(ops.constant(True), lambda: ops.random_normal([8]), lambda: ops.zeros([8])),
        lambda: ow.scan(lambda x, _: x + ops.random_normal([]), ops.zeros([8]), 0.0),
    ],
)
def test_each_example_draws_its_own_random_numbers(mode, draw):
    mapped = mode(ow.vmap(lambda _: draw()))
    rows = np.concatenate([mapped(X), mapped(X)])
    assert len(np.unique(rows, axis=0)) == 8


def test_a_stateless_draw_depends_only_on_its_seed():
    seeds = np.int32([[1, 2], [3, 4], [1, 2]])

    def f(seed):
        return raw.StatelessRandomNormal([4], seed)

    close(ow.vmap(f)(seeds), by_loop(f, [seeds])[0])


def test_a_gradient_sees_the_same_draw_as_its_function():
    value, grad = ow.vmap(ow.value_and_grad(lambda x: x * ops.random_normal([])))(X[:, 0])
    close(value, grad * X[:, 0])


@in_each_mode
@pytest.mark.parametrize(
    "wrap", [lambda f: f, ow.trace, lambda f: lambda x: ow.cond(x > 0, lambda: f(x), lambda: x)]
)
def test_a_write_is_refused_and_changes_nothing(mode, wrap):
    total = ow.Variable(0.0)

    def add(x):
        total.assign_add(1.0)
        return x

    with pytest.raises(ow.UnimplementedError, match="AssignAddVariableOp, which changes state"):
        mode(ow.vmap(wrap(add)))(X[:, 0])
    assert float(total) == 0


@in_each_mode
def test_a_branch_sees_only_the_examples_that_take_it(mode, capfd):
    table = ops.constant([10.0, 20.0])

    def look_up(i):
        raw.Assert(i < 2, [i])
        return ops.gather(table, i)

    def f(i):
        return ow.cond(i < 2, lambda: look_up(i), lambda: -1.0)

    close(mode(ow.vmap(f))(np.int32([5, 1, 0, 9])), [-1, 20, 10, -1])
    close(mode(ow.vmap(f))(np.int32([5, 7])), [-1, -1])

    def shout(i):
        raw.PrintV2(raw.AsString(i))
        return i

    mode(ow.vmap(lambda i: ow.cond(i > 0, lambda: shout(i), lambda: i)))(np.int32([0, 3, 0, 4]))
    assert capfd.readouterr().err.split() == ["3", "4"]


@in_each_mode
def test_an_assertion_names_the_example_that_fails_it(mode):
    def checked(i):
        raw.Assert(i < 5, [i])
        return i

    with pytest.raises(ow.InvalidArgumentError, match="77"):
        mode(ow.vmap(checked))(np.int32([1, 77]))


@in_each_mode
def test_each_example_takes_its_own_number_of_steps(mode):
    def collatz(n):
        def step(n, count):
            return (ow.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1)

        return ow.while_loop(lambda n, _: n != 1, step, (n, 0))[1]

    mapped = ow.vmap(collatz)
    assert mode(mapped)(np.int32([1, 6, 7, 2])).numpy().tolist() == [0, 8, 16, 1]
    assert mapped.looped_ops == []


def test_a_loop_variable_may_grow():
    def doubled(x):
        def step(i, y):
            return (i + 1, ops.concat([y, y * x[0]], 0))

        return ow.while_loop(lambda i, _: i < 2, step, (0, ops.ones([1])), ([], [None]))[1]

    close(ow.vmap(doubled)(X), by_loop(doubled, [X])[0])


def test_in_a_plain_graph_with_its_variables_and_gradients():
    with ow.Graph().as_default() as graph:
        w, x = ow.Variable(W), ops.placeholder("float32", [None, 3])
        y = ow.vmap(lambda row: (row[None] @ w)[0])(x)
        _, slope = ow.jvp(lambda w: x @ w, (w,), (W,))
    (grad,) = ow.gradients(y, w)
    with ow.Session(graph) as session:
        session.run(w.initializer)
        for ours, expected in zip(
            session.run([y, slope, grad], {x: X}),
            [X @ W, X @ W, X.T @ np.ones((4, 5))],
            strict=True,
        ):
            close(ours, expected)


@in_each_mode
def test_a_loaded_signature_keeps_its_custom_gradient(mode, tmp_path):
    @ow.custom_gradient
    def steep(x):
        return x * x, lambda grad: 10 * grad * x

    w = ow.Variable(W)
    serve = ow.trace(
        lambda x: {"y": steep(x[None] @ w)[0]}, input_signature=[ow.TensorSpec([3], "float32")]
    )
    ow.save_model({"serving_default": serve}, tmp_path / "model")
    signature = ow.load(tmp_path / "model").signatures["serving_default"]

    def f(x):
        return signature(x=x)["y"]

    close(mode(ow.vmap(f))(X), (X @ W) ** 2)
    expected = 10 * (X @ W) @ W.T
    close(mode(ow.grad(lambda x: ops.reduce_sum(ow.vmap(f)(x))))(X) / 10, expected / 10)
    close(mode(ow.vmap(ow.grad(lambda x: ops.reduce_sum(f(x)))))(X) / 10, expected / 10)
    close(mode(lambda x: ow.jvp(f, (x,), (X[1],))[1])(X[0]) / 10, (X[0] @ W) * (X[1] @ W))


def test_weights_are_not_repeated_and_products_stay_products():
    w, filters = ow.Variable(W), ow.Variable(np.ones((2, 2, 1, 3), np.float32))

    @ow.custom_gradient
    def dense(x, w):
        return x @ w, lambda g: (
            ops.matmul(g, w, transpose_b=True),
            ops.matmul(x, g, transpose_a=True),
        )

    def loss(x, image):
        features = ops.reduce_mean(ops.conv2d(image, filters, 1, "SAME"), [1, 2])
        return ops.reduce_sum(ops.tanh(dense(x[None] * features, w)))

    def gradients(x, image):
        with ow.GradientTape() as tape:
            value = loss(x, image)
        return tape.gradient(value, [w, filters])

    mapped, images = ow.vmap(gradients), np.float32(rng.normal(size=(4, 1, 3, 3, 1)))
    for ours, theirs in zip(mapped(X, images), by_loop(gradients, [X, images]), strict=True):
        close(ours, theirs)
    assert mapped.looped_ops == []
    graph = graph_of(mapped, X, images)
    assert {"MatMul", "BatchMatMulV2", "Conv2D"} <= {op.type for op in graph}
    repeated = [op.inputs[0].shape for op in graph if op.type in ("BroadcastTo", "Tile")]
    assert w.shape not in repeated
    assert filters.shape not in repeated


@in_each_mode
def test_pythons_control_flow_and_tensor_arrays(mode):
    def f(x):
        sums, total = ow.TensorArray("float32", 3), 0.0
        for i in ops.range(3):
            if x[i] > 0:
                total += x[i]
            sums = sums.write(i, total)
        return sums.stack() + ow.map_fn(ops.square, x)

    mapped, expected = ow.vmap(f), np.cumsum(np.maximum(X, 0), 1) + X * X
    close(mode(mapped)(X), expected)
    assert mapped.looped_ops == []
    slopes = np.tril(np.ones((3, 3))) * (X > 0)[:, None] + 2 * np.eye(3) * X[:, None]
    close(mode(ow.vmap(ow.jacobian(f)))(X), slopes)
    close(mode(ow.vmap(lambda x: ow.jvp(f, (x,), (x,))[1]))(X), np.einsum("bij,bj->bi", slopes, X))


@in_each_mode
def test_a_layer_may_build_itself(mode):
    class Layer(ow.Module):
        w = None

        def __call__(self, x):
            if self.w is None:
                self.w = ow.Variable(ops.ones(x.shape))
            return x * self.w

    layer = Layer()
    close(mode(lambda x: ow.vmap(layer)(x))(X), X)
    assert layer.w.shape == [3]


@in_each_mode
def test_draws_under_a_global_seed_or_a_generator_are_all_distinct(mode):
    generator = ow.Generator.from_seed(1)

    def draws(x):
        one = ow.vmap(lambda _: ops.random_normal([2]))
        pair = ow.vmap(lambda _: [generator.normal([2]), generator.normal([2])])(x)
        return ops.concat([ops.random_normal([4, 2]), one(x), one(x), *pair], 0)

    ow.set_seed(7)
    try:
        function = mode(draws)
        rows = np.concatenate([function(X), function(X)])
    finally:
        ow.set_seed(None)
    assert len(np.unique(rows, axis=0)) == 40


@in_each_mode
def test_a_loaded_graph_with_a_switch_and_a_tensor_array(mode):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [3])
        if_false, if_true = raw.Switch(x, x[0] > 0)
        y = raw.Merge([-if_false, if_true * if_true])[0]
        handle, flow = raw.TensorArrayV3(1, dtype="float32")
        flow = raw.TensorArrayWriteV3(handle, 0, y, flow)
        z = raw.TensorArrayReadV3(handle, 0, flow, dtype="float32")
    model, expected = ow.Model(graph), np.where(X[:, :1] > 0, X * X, -X)
    plain, stateful = (
        model.add_signature(k, {"x": x}, {"y": v}) for k, v in {"a": y, "b": z}.items()
    )
    for signature, is_looped in ((plain, False), (stateful, True)):
        mapped = ow.vmap(lambda x, f=signature: f(x=x)["y"])
        close(mode(mapped)(X), expected)
        assert bool(mapped.looped_ops) == is_looped
    with pytest.raises(ow.UnimplementedError, match="jvp cannot follow"):
        mode(lambda x: ow.jvp(lambda x: stateful(x=x), (x,), (x,)))(X[0])


@in_each_mode
def test_a_custom_gradient_of_a_variable_is_summed_over_the_examples(mode):
    w = ow.Variable(W[:, 0])

    @ow.custom_gradient
    def scaled(x):
        return x * w, lambda grad, variables: (grad * w, [10 * grad * x])

    def gradient(x):
        with ow.GradientTape() as tape:
            y = ow.vmap(scaled)(x)
        return tape.gradient(y, w)

    close(mode(gradient)(X), 10 * X.sum(0))


@in_each_mode
def test_a_shared_result_may_have_a_gradient_for_each_example(mode):
    @ow.custom_gradient
    def with_scaled_gradient(w, scale):
        return w, lambda grad: (grad * scale, None)

    def total(w):
        return ops.reduce_sum(ow.vmap(with_scaled_gradient, (None, 0))(w, X))

    close(mode(ow.grad(total))(W[:, 0]), X.sum(0))


def test_a_linked_gradient_function_is_kept():
    spec = ow.TensorSpec([], "float32")
    square = ow.trace(lambda x: x * x).get_concrete_function(spec)
    steep = ow.trace(lambda x, grad: 10 * x * grad).get_concrete_function(spec, spec)
    with ow.Context() as context, context.as_default():
        name = context.add_function(square, steep)

        def f(x):
            return ow.apply(name, [x]).outputs[0]

        for mode in (lambda f: f, ow.trace):
            close(mode(ow.grad(mode(f)))(X[0, 0]), 10 * X[0, 0])
            close(mode(ow.grad(lambda x: ops.reduce_sum(ow.vmap(f)(x))))(X[0]), 10 * X[0])
            close(mode(ow.vmap(lambda x: ow.jvp(f, (x,), (1.0,))[1]))(X[0]), 10 * X[0])


def test_a_channels_first_convolution_with_filters_for_each_example():
    images = np.float32(rng.normal(size=(3, 2, 2, 5, 4)))
    filters = np.float32(rng.normal(size=(3, 2, 2, 2, 3)))

    def f(x, w):
        y = raw.Conv2D(x, w, strides=[1, 1, 2, 1], padding="SAME", data_format="NCHW")
        return ops.reduce_sum(y * y) / 100

    both = ow.grad(f, (0, 1))
    for ours, theirs in zip(
        ow.vmap(both)(images, filters), by_loop(both, [images, filters]), strict=True
    ):
        close(ours, theirs)
