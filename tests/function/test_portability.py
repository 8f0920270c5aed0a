"""Other tools read the branches, loops and signatures that we write, and get our numbers."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support import exported_programs as programs
from support.exported_programs import FORMS, PROGRAMS, X, gradient_of, graph_of, value_of


def each(*, without=()):
    chosen = [x for x in PROGRAMS if x.__name__ not in without]
    return pytest.mark.parametrize("program", chosen, ids=lambda x: x.__name__)


def assert_close(actual, expected, form=""):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, err_msg=form, strict=True)


def their_graph_def(tf, graph):
    return tf.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())


def their_gradient(tf, graph):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ends = ["x:0", "y:0"]
        x, y = tf.import_graph_def(their_graph_def(tf, graph), name="", return_elements=ends)
        return session.run(tf.gradients(y, x)[0], {x: X})


def saved(program, folder):
    ow.save_model({"serving_default": programs.concrete(program)}, folder / "model")
    return str(folder / "model")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("program", [programs.swapped, programs.one_variable])
def test_a_loop_starts_with_a_counter_and_a_limit(program, form):
    (loop,) = [op for op in graph_of(program, form) if op.type == "StatelessWhile"]
    assert [ow.edit.known_value(x) for x in loop.inputs[:2]] == [0, -1]


def test_a_backward_loop_starts_with_them_too():
    graph = graph_of(gradient_of(programs.limited), "built")
    loops = [op for op in graph if op.type == "StatelessWhile"]
    assert [[ow.edit.known_value(x) for x in op.inputs[:2]] for op in loops] == [[0, 3], [0, -1]]


@pytest.mark.parametrize("form", FORMS)
def test_a_body_returns_an_argument_only_in_its_own_place(form):
    graph = graph_of(programs.swapped, form)
    (loop,) = [op for op in graph if op.type == "StatelessWhile"]
    body = graph.library.get_function_def(loop.attrs["body"].name)
    arguments = [x.name for x in body.signature.input_arg]
    for argument, result in zip(arguments, body.signature.output_arg, strict=True):
        assert body.ret[result.name] == argument or body.ret[result.name] not in arguments


def test_a_limit_must_be_a_scalar():
    with pytest.raises(ow.Error, match="maximum_iterations should be a scalar"):
        ow.while_loop(lambda x: x < 9, lambda x: (x + 1,), (0,), maximum_iterations=[1, 2])


@pytest.mark.tensorflow
@each()
def test_tensorflow_differentiates_our_graphs(tf, program):
    expected = value_of(gradient_of(program))
    for form in ("built", "optimized"):
        assert_close(their_gradient(tf, graph_of(program, form)), expected, form)


@pytest.mark.tensorflow
@pytest.mark.parametrize("form", ["frozen", "inlined"])
def test_tensorflow_differentiates_our_converted_graphs(tf, form):
    for program in (programs.swapped, programs.repeated, programs.branch_in_loop):
        assert_close(their_gradient(tf, graph_of(program, form)), value_of(gradient_of(program)))


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["swapped", "two_equal_loops", "two_branches"])
def test_tensorflow_differentiates_our_gradients(tf, name):
    first = gradient_of(getattr(programs, name))
    assert_close(their_gradient(tf, graph_of(first, "built")), value_of(gradient_of(first)))


@pytest.mark.tensorflow
def test_tensorflow_trains_a_saved_model_with_a_loop(tf, tmp_path):
    weight = ow.Variable(X * 0.5, name="weight")

    def recurrent(x):
        return ow.while_loop(
            lambda i, h: i < 3, lambda i, h: (i + 1, ops.tanh(h * weight)), (0, x)
        )[1]

    with ow.GradientTape() as tape:
        y = recurrent(ops.constant(X))
    model, x = tf.saved_model.load(saved(recurrent, tmp_path)), tf.constant(X)
    with tf.GradientTape() as theirs:
        theirs.watch(x)
        result = model.signatures["serving_default"](x=x)["y"]
    for_x, for_weight = theirs.gradient(result, [x, model.variables[0]])
    assert_close(for_x.numpy(), value_of(gradient_of(recurrent)))
    assert_close(for_weight.numpy(), tape.gradient(y, weight).numpy())


@pytest.mark.tensorflow
def test_signature_keys_are_tensorflows(tf, tmp_path):
    def serve(inputIds, x):
        return {"Sum": inputIds + x}

    ours = ow.trace(serve, input_signature=[ow.TensorSpec([]), ow.TensorSpec([], name="Mask")])
    theirs = tf.function(serve, input_signature=[tf.TensorSpec([]), tf.TensorSpec([], name="Mask")])
    ow.save_model({"serving_default": ours}, tmp_path / "ours")
    tf.saved_model.save(tf.Module(), str(tmp_path / "theirs"), signatures=theirs)
    a, b = (ow.load(tmp_path / x).signatures["serving_default"] for x in ("ours", "theirs"))
    assert (list(a.inputs), list(a.outputs)) == (list(b.inputs), list(b.outputs))


@pytest.mark.tensorflow
@each(without=["case"])  # TFLite has no Case.
def test_tflite_converts_our_saved_models(tf, program, tmp_path):
    converted = tf.lite.TFLiteConverter.from_saved_model(saved(program, tmp_path)).convert()
    runner = tf.lite.Interpreter(model_content=converted).get_signature_runner()
    assert_close(runner(x=X)["y"], value_of(program))


@pytest.mark.onnx
# It refuses Case, a list that is set before its loop, and a branch that returns a tensor twice.
@each(without=["case", "scan_from_first", "repeating_branch"])
def test_tf2onnx_converts_our_graphs(tf, program):
    import onnxruntime
    import tf2onnx

    for form in ("built", "optimized"):
        graph_def = their_graph_def(tf, graph_of(program, form))
        model, _ = tf2onnx.convert.from_graph_def(
            graph_def, input_names=["x:0"], output_names=["y:0"]
        )
        (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x:0": X})
        assert_close(y, value_of(program), form)
