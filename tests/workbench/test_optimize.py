import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops, workbench
from support.graphs import feed, loaded, node, refused
from support.workbench import (
    X,
    add,
    branching,
    calling,
    convolutional,
    looping,
    results,
    saved_model,
    stateful,
    types,
)


def optimized(*arguments, **options):
    result = workbench.optimize(*arguments, **options)
    assert result.unverified is None
    assert workbench.check(result.graph) == []
    return result.graph


def test_a_batch_norm_folds_and_training_nodes_go():
    graph = optimized(convolutional())
    assert types(graph) == ["BiasAdd", "Conv2D", "Placeholder", "Relu"]
    assert workbench.diff_values(convolutional(), graph).outputs == []


def test_an_output_keeps_its_name_and_value_though_it_is_folded():
    graph = optimized(convolutional(), outputs=["conv", "norm"])
    assert "FusedBatchNormV3" not in types(graph)
    assert workbench.diff_values(convolutional(), graph, outputs=["conv", "norm"]).outputs == []


def test_binding_removes_a_branch_and_an_open_one_stays():
    graph = optimized(branching(), outputs="y", bind={"training": False})
    assert types(graph) == ["Identity", "Neg", "Placeholder"]
    graph = optimized(branching())
    assert results(graph, "y:0", {"x:0": X, "training:0": True}).tolist() == (X * 10).tolist()
    with refused("'train:0'", "branch"):
        workbench.optimize(branching(), outputs="train", bind={"training": False})


def test_loops_survive_and_calls_are_inlined():
    assert results(optimized(looping()), "y:0", {"x:0": 3}) == 192
    graph = optimized(calling(), shapes={"x": [None, 3]})
    assert (len(graph.library), graph["y:0"].shape) == (0, [None, 2])


def test_folding_has_a_cap_on_growth(graph):
    x = ops.placeholder("float32", [], name="x")
    weights = np.arange(10_000, dtype=np.float32).reshape(100, 100)
    ops.multiply(x, ops.tile(ops.constant([1.0, 2.0]), [5000]), name="grown")
    ops.multiply(x, ops.transpose(ops.constant(weights)), name="same")
    assert {"Tile", "Transpose"} & set(types(optimized(graph))) == {"Tile"}
    assert "Tile" not in types(optimized(graph, max_growth=40_000))


def test_a_default_stays_open_unless_the_inputs_are_named(graph):
    x = ops.placeholder("float32", [None, 3], name="x")
    keep = add(graph, "PlaceholderWithDefault", "keep", 1.0, shape=[])
    noise = add(graph, "RandomUniform", "noise", ops.shape(x), dtype="float32") * 1.0 + 0.0
    ops.multiply(x / keep, ops.floor(keep + noise), name="y")
    assert "keep" in optimized(graph)
    assert types(optimized(graph, "x")) == ["Identity", "Placeholder"]
    assert "RandomUniform" in types(optimized(graph, bind={"keep": 0.5}))


def test_initializers_stay():
    graph = optimized(stateful(), outputs="y")
    assert "init" in graph
    assert workbench.run(graph, {"x": X})["y"].tolist() == (X * 3).tolist()


def test_a_saved_model_is_frozen_and_answers_to_its_keys(tmp_path):
    folder = saved_model(tmp_path / "model")
    expected = ow.load(folder).signatures["serving_default"](x=X)["score"]
    result = workbench.optimize(folder)
    np.testing.assert_allclose(results(result.graph, "score:0", {"x:0": X}), expected)
    workbench.convert(result.model, tmp_path / "small")
    signature = ow.load(tmp_path / "small").signatures["serving_default"]
    np.testing.assert_allclose(signature(x=X)["score"], expected)
    inner = optimized(folder, outputs="product")
    np.testing.assert_allclose(
        results(inner, "product:0", {"x:0": X}), X @ np.full((3, 2), 0.2), 1e-6
    )


def test_verification_catches_a_wrong_rewrite():
    wrong = edit.rewrite("Tanh")(lambda op: op.inputs[0])
    with refused("would change 'y'", code=ow.Code.INTERNAL):
        workbench.optimize(calling(), rewrites=[wrong])


def test_an_unknown_op_survives_unverified():
    graph = loaded(
        feed("x"), node("i", "Identity", "x"), node("odd", "Vendor", "i"), node("y", "Neg", "odd")
    )
    result = workbench.optimize(graph, "x")
    assert "Vendor" in result.unverified
    assert types(result.graph) == ["Neg", "Placeholder", "Vendor"]


def test_a_loop_that_never_ends_on_samples_is_given_up(monkeypatch):
    monkeypatch.setattr("opweave.workbench.samples._LOOP_SECONDS", 0.05)
    endless = edit.replace(looping(), {"doubled": lambda op: op.inputs[0] * 1.0})
    assert "loop may never end" in workbench.optimize(endless).unverified


def test_no_attr_appears_that_the_source_left_out():
    graph = optimized(loaded(feed("x"), node("y", "MatMul", "x", "x")))
    assert list(graph["y"].node_def.attr) == ["T"]


@pytest.mark.tensorflow
def test_tensorflow_agrees_on_its_own_training_graph(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [None, 3], name="x")
        training = v1.placeholder("bool", [], name="training")
        rate = v1.placeholder("float32", [], name="rate")
        w = v1.get_variable("w", initializer=np.float32(np.arange(300).reshape(3, 100) / 300))
        h = tf.nn.dropout(x @ w, rate)
        h = tf.cond(training, lambda: h * 2, lambda: h + 1)
        h = tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h + w[0])), (0, h))[1]
        y = tf.identity(h, name="y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            expected = session.run(y, {x: X, training: False, rate: 0})
            prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    small = optimized(prefix, outputs="y", bind={"training": False, "rate": 0})
    assert {"RandomUniform", "If", "StatelessIf"}.isdisjoint(types(small))
    with tf.Graph().as_default() as graph, v1.Session(graph=graph) as session:
        data = small.as_graph_def().SerializeToString()
        tf.import_graph_def(v1.GraphDef.FromString(data), name="")
        np.testing.assert_allclose(session.run("y:0", {"x:0": X}), expected, 1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("flag", [True, False])
def test_tensorflow_agrees_on_old_branches_inside_old_loops(tf, flag):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as original:
            x = v1.placeholder("float32", [None, 3], name="x")
            chosen = v1.placeholder("bool", [], name="flag")

            def step(i, h):
                alternating = lambda: tf.cond(i > 0, lambda: h * 2, lambda: h - 1)  # noqa: E731
                return i + 1, tf.cond(chosen, alternating, lambda: tf.tanh(h) + tf.sqrt(4.0))

            looped = lambda: tf.while_loop(lambda i, h: i < 3, step, (0, x))[1]  # noqa: E731
            tf.add(looped(), tf.cond(chosen, lambda: -x, looped), name="y")
    finally:
        v1.enable_control_flow_v2()

    def in_tensorflow(graph_def, feeds):
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(v1.GraphDef.FromString(graph_def.SerializeToString()), name="")
            return session.run("y:0", {"x:0": X, **feeds})

    graph, fed = ow.Graph(), {"flag:0": flag}
    graph.import_graph_def(original.as_graph_def())
    expected = in_tensorflow(original.as_graph_def(), fed)
    for edited, feeds in (
        (edit.bind(graph, fed), {}),
        (optimized(graph, bind=fed), {}),
        (optimized(graph), fed),
    ):
        assert len(edited) < len(graph)
        np.testing.assert_allclose(in_tensorflow(edited.as_graph_def(), feeds), expected, 1e-6)
