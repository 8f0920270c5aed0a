"""Gradients of graphs that TensorFlow 1 writes, with Enter/Exit loops and TensorArrays."""

import contextlib
import types

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.tensorflow
RANDOM = np.random.default_rng(0)
X, W, DX, DW = (RANDOM.normal(size=shape) / 2 for shape in [(4, 3), (3, 3)] * 2)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def repeat(v1, n, step, *starts, **options):
    results = v1.while_loop(
        lambda i, *_: i < n, lambda i, *xs: (i + 1, *step(i, *xs)), (0, *starts), **options
    )
    return list(results[1:])


@program
def several_results(v1, x, w, n):
    return repeat(v1, n, lambda i, a, b, c: (v1.atan(b @ w), a * c, x + c), x, x + 1, x * 2)


@program
def consecutive_and_bounded(v1, x, w, n):
    (y,) = repeat(v1, n, lambda i, a: [v1.sin(a @ w)], x, maximum_iterations=2)
    return repeat(v1, n, lambda i, a: [a * y], x)


@program
def nested(v1, x, w, n):
    return repeat(v1, n, lambda i, a: repeat(v1, i, lambda j, b: [v1.atan(b @ w) + a], a), x)


@program
def cond_in_loop(v1, x, w, n):
    def step(i, a):
        def odd():
            return v1.cond(i > 1, lambda: a * x, lambda: a)

        with v1.control_dependencies([v1.Assert(i >= 0, [i])]):
            b = v1.cond(v1.equal(i % 2, 0), lambda: v1.atan(a @ w), odd)
        return [v1.cond(n > 2, lambda: v1.sin(b), lambda: b * b)]

    return repeat(v1, n, step, x)


@program
def conds_that_share_work(v1, x, w, n):
    v = v1.get_variable("v", initializer=W, use_resource=True)

    def step(i, a):
        b = v1.cond(i > 0, lambda: v1.sin(a), lambda: a @ w)

        def both():
            shared = v1.atan(a @ v)
            return shared, shared * b

        return [v1.add(*v1.cond(i < 2, both, lambda: (a, b)))]

    return repeat(v1, n, step, x)


@program
def loop_in_cond(v1, x, w, n):
    def inner(a):
        return repeat(v1, n, lambda i, b: [v1.atan(b @ w)], a)[0]

    y = v1.cond(n > 1, lambda: inner(x), lambda: x * x)
    return repeat(v1, n, lambda i, a: [v1.cond(i > 0, lambda: inner(a), lambda: a + x)], y)


@program
def growing(v1, x, w, n):
    shapes = v1.TensorShape([]), v1.TensorShape([None, 3])
    return repeat(v1, n, lambda i, a: [v1.concat([a, a @ w], 0)], x, shape_invariants=shapes)


@program
def map_scan_and_fold(v1, x, w, n):
    def step(a, row):
        return v1.atan(v1.linalg.matvec(w, a) + row)

    rows = v1.map_fn(lambda row: row * w[0], x[: n + 1])
    return [rows, v1.scan(step, x, reverse=True), v1.foldl(step, rows, w[1]), v1.foldr(step, x)]


@program
def nested_maps(v1, x, w, n):
    def each(row):
        return v1.map_fn(lambda item: v1.sin(item * row) * w[0], row)

    return [v1.map_fn(lambda row: v1.cond(row[0] > 0, lambda: each(row), lambda: w * row), x)]


@program
def recurrent_network(v1, x, w, n):
    from tf_keras.src.layers.rnn.legacy_cells import GRUCell

    v1.set_random_seed(1)
    inputs, lengths = v1.reshape(x @ w, [2, 2, 3]), v1.stack([v1.minimum(n, 2), 1])
    cell = GRUCell(2, v1.atan, dtype=x.dtype)
    return list(v1.nn.dynamic_rnn(cell, inputs, lengths, dtype=x.dtype))


@program
def dynamic_array_read_twice(v1, x, w, n):
    def step(i, array):
        return [array.write(i + 1, v1.sin(array.read(i) @ w) * array.read(0))]

    start = v1.TensorArray(x.dtype, 0, dynamic_size=True, clear_after_read=False).write(0, x)
    (array,) = repeat(v1, n, step, start)
    return [array.stack(), array.read(0) ** 2]


@program
def arrays_without_loops(v1, x, w, n):
    def new(size, **options):
        return v1.TensorArray(x.dtype, size, clear_after_read=False, **options)

    scattered = new(5).scatter([3, 0, 4, 1], x @ w)
    pieces = new(2, infer_shape=False).split(x * x, [1, 3])
    return [v1.sin(scattered.gather([4, 0, 4])), pieces.concat() @ w, new(3).unstack(w).read(1) * x]


@program
def variables(v1, x, w, n):
    resource = v1.get_variable("resource", initializer=W, use_resource=True)
    ref = v1.get_variable("ref", initializer=W + 1, use_resource=False)

    def step(i, a):
        b = v1.cond(i > 0, lambda: a @ resource + a @ ref._ref(), lambda: a @ ref)
        return [v1.atan(b @ w + v1.gather(resource, i % 3))]

    return [v1.cond(n > 1, lambda: repeat(v1, n, step, x)[0] @ resource, lambda: x @ w)]


READ_TWICE = dynamic_array_read_twice, arrays_without_loops


@contextlib.contextmanager
def building(function):
    """The program's loss and TensorFlow's gradients, in a Session with its variables set."""
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x = v1.placeholder("float64", [None, 3], "x")
            w, n = v1.placeholder("float64", W.shape, "w"), v1.placeholder("int32", [], "n")
            ys = [v1.sin(y) for y in function(v1, x, w, n)]
            loss = v1.add_n([v1.reduce_sum(y) for y in ys], name="loss")
            held = v1.trainable_variables()
            session.run(v1.global_variables_initializer())
            values = session.run(held)
            v1.group([v.assign(value) for v, value in zip(held, values, strict=True)], name="set")
            forward = graph.as_graph_def()
            xs = [x, w, *(v.handle if hasattr(v, "handle") else v._ref() for v in held)]
            grads = [v1.convert_to_tensor(g) for g in v1.gradients(ys, [x, w, *held])]
            yield types.SimpleNamespace(**locals())
    finally:
        v1.enable_control_flow_v2()


def imported(graph_def):
    graph = ow.Graph()
    graph.import_graph_def(graph_def.SerializeToString())
    return graph


def feeds(n, step=0.0):
    return {"x:0": X + step * DX, "w:0": W + step * DW, "n:0": n}


def assert_agree(ours, theirs, tolerance=1e-9):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_gradients_agree_with_tensorflows(function, tmp_path):
    with building(function) as theirs:
        v1, wanted = theirs.v1, [theirs.loss, *theirs.grads]
        expected = {n: theirs.session.run(wanted, feeds(n)) for n in (3, 0)}
        above, below = (theirs.session.run(theirs.grads, feeds(3, x)) for x in (1e-6, -1e-6))
        inputs = {"x": theirs.x, "w": theirs.w, "n": theirs.n}
        v1.saved_model.simple_save(theirs.session, str(tmp_path / "m"), inputs, {"y": theirs.loss})

    graph = imported(theirs.forward)
    xs = [graph[x.name] for x in theirs.xs]
    grads = ow.gradients([graph[y.name] for y in theirs.ys], xs)
    second = [x.name for x in ow.gradients(grads[:2], xs, [DX, DW])]
    first = ["loss:0", *(x.name for x in grads)]
    differences = [(a - b) / 2e-6 for a, b in zip(above, below, strict=True)]
    saved = graph.as_graph_def().SerializeToString()
    with v1.Graph().as_default() as again:
        v1.import_graph_def(v1.GraphDef.FromString(saved), name="")
    for session in ow.Session(graph), v1.Session(graph=again):
        with session:
            session.run("set")
            for n, values in expected.items():
                assert_agree(session.run(first, feeds(n)), values)
            # TensorFlow clears an element of a gradient array when it is first read.
            if isinstance(session, ow.Session) or function not in READ_TWICE:
                assert_agree(session.run(second, feeds(3)), differences, 1e-5)

    signature = ow.load(tmp_path / "m").signatures["serving_default"]
    gradient = ow.grad(lambda x, w, n: signature(x=x, w=w, n=n)["y"], argnums=(0, 1))
    for run in gradient, ow.trace(gradient):
        assert_agree(run(*map(ops.constant, feeds(3).values())), expected[3][1:3])


def test_a_graph_that_holds_tensorflows_gradients(tmp_path):
    """They keep values on stacks, which hide the path of a second derivative."""
    with building(map_scan_and_fold) as theirs:
        expected = theirs.session.run(theirs.grads, feeds(3))
        graph = imported(theirs.graph.as_graph_def())
        inputs, outputs = {"x": theirs.x, "w": theirs.w, "n": theirs.n}, {"dx": theirs.grads[0]}
        theirs.v1.saved_model.simple_save(theirs.session, str(tmp_path / "m"), inputs, outputs)
    xs, held = [graph["x:0"], graph["w:0"]], [graph[x.name] for x in theirs.grads]
    with pytest.raises(ow.UnimplementedError, match="stacks"):
        ow.gradients(held[0], xs)
    grads = ow.gradients(graph["loss:0"], xs)
    with ow.Session(graph) as session:
        assert_agree(session.run([*grads, *held], feeds(3)), expected * 2)
    signature = ow.load(tmp_path / "m").signatures["serving_default"]
    with pytest.raises(ow.UnimplementedError, match="stacks"):
        ow.grad(lambda x: ops.reduce_sum(signature(x=x, w=W, n=3)["dx"]))(ops.constant(X))
