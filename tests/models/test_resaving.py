"""A loaded model is saved with all that its file had, and after an edit with nothing stale."""

import shutil

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support import generated_models as generated
from support.generated_models import X
from support.modules import SPEC, Network, assert_all_close, value_and_gradients
from support.modules import X as ROWS
from support.saved_models import CALLS, EXPORTED, as_lists

with_tensorflow = pytest.mark.tensorflow
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:keras")


def train(model, call):
    gradients = generated.outcome(model.root, call, ow.trace)[1]
    variables = generated.variables_of(model.root)
    for path, gradient in gradients.items():
        variables[path].assign_sub((0.01 * gradient).astype(variables[path].dtype.numpy))
    assert any(map(np.any, gradients.values()))


@with_tensorflow
@pytest.mark.parametrize("name", generated.NAMES)
def test_tensorflow_agrees_after_a_training_step_and_a_save_here(tf, tmp_path, name):
    folder, calls = generated.exported(name)
    model = ow.load(folder)
    train(model, calls[0])
    ow.save_model(model, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    for call in calls:
        generated.assert_agree(generated.outcome(model.root, call), generated.outcome(loaded, call))
    assert ow.load(tmp_path).metadata.proto == ow.load(folder).metadata.proto
    assert sorted(ow.load_checkpoint(tmp_path)) == sorted(ow.load_checkpoint(folder))


@with_tensorflow
def test_tf_keras_gets_its_model_back_with_the_new_weights_but_not_after_an_edit(tmp_path):
    import tf_keras

    folder, (call,) = generated.exported("tf_keras_dense")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    model = ow.load(tmp_path)
    train(model, call)
    ow.save_model(model, tmp_path)
    again, before = map(tf_keras.models.load_model, (tmp_path, folder))
    assert_all_close(
        [again(X), *again.optimizer.variables], [model(X), *before.optimizer.variables]
    )
    assert not np.allclose(again(X), before(X))

    ow.save_model(edited(model, "Tanh"), tmp_path)
    assert not (tmp_path / "keras_metadata.pb").exists()
    assert not callable(tf_keras.models.load_model(tmp_path))


def edited(model, op_type):
    """The model with the input of the default signature's first such node halved."""
    opened = model.inlined()
    needed = opened.signatures["serving_default"].body().operations()
    op = next(op for op in needed if op.type == op_type)
    with opened.graph.as_default():
        op.update_input(0, op.inputs[0] * 0.5)
    return opened


def functions_in(root):
    found = generated.objects_of(root).items()
    names = [path for path, x in found if callable(x) and not path.startswith("signatures.")]
    return [x for x in names if not x.endswith(("_resource", "_initialize"))]


@with_tensorflow
@pytest.mark.parametrize(
    ("name", "op_type"),
    [
        ("nested", "MatMul"),
        ("keras_lstm", "Transpose"),
        ("keras_text_embedding", "MatMul"),
        ("tf_keras_batch_norm", "Conv2D"),
    ],
)
def test_after_an_edit_tensorflow_trains_the_edited_signature_and_finds_no_other_way_in(
    tf, tmp_path, name, op_type
):
    folder, calls = generated.exported(name)
    model, call = ow.load(folder), generated.Call("signatures.serving_default", calls[0].args)
    changed = edited(model, op_type)
    ow.save_model(changed, tmp_path)
    loaded, again = tf.saved_model.load(str(tmp_path)), ow.load(tmp_path)
    expected = generated.outcome(loaded, call)
    generated.assert_agree(generated.outcome(again.root, call), expected)
    assert_all_close(changed.signatures["serving_default"](*call.args).values(), expected[0])
    assert not np.allclose(generated.outcome(model.root, call)[0], expected[0])
    assert functions_in(loaded) == [] and any(map(np.any, expected[1].values()))
    assert len(again.variables) == len(model.variables)


@with_tensorflow
def test_an_edit_keeps_tables_assets_custom_gradients_and_added_variables(tf, tmp_path):
    model = ow.load(EXPORTED).inlined()
    relu = model.graph["layer/Relu"]
    with model.graph.as_default():
        gain = ow.Variable(1.0, name="gain")
        relu.update_input(0, relu.inputs[0] * gain)
    model.shared_session().run(gain.initializer)
    ow.save_model(model, tmp_path / "tables")
    loaded = tf.saved_model.load(str(tmp_path / "tables"))
    for name, inputs, outputs in CALLS:
        given = {key: tf.constant(x) for key, x in inputs.items()}
        assert as_lists(loaded.signatures[name](**given)) == outputs
    assert "gain:0" in [x.name for x in loaded.signatures["serving_default"].variables]

    ow.save_model(Network("custom_capture"), tmp_path / "custom")
    changed = edited(ow.load(tmp_path / "custom"), "Tanh")
    ow.save_model(changed, tmp_path / "custom")
    loaded = tf.saved_model.load(str(tmp_path / "custom"))
    assert_all_close(
        value_and_gradients(tf, loaded.signatures["serving_default"], [], ROWS),
        value_and_gradients(ow, changed.signatures["serving_default"], [], ROWS),
    )


@pytest.fixture
def saved(tmp_path):
    ow.save_model(Network("calls"), tmp_path / "first")
    return ow.load(tmp_path / "first")


def test_a_new_signature_leaves_the_functions_in_place(saved, tmp_path):
    signature = saved.signatures["serving_default"]
    with saved.graph.as_default():
        doubled = saved.graph[signature.outputs["output_0"]] * 2
    saved.add_signature("doubled", signature.inputs, {"y": doubled})
    saved.root.a.b.assign([1, 1])
    ow.save_model(saved, tmp_path / "second")
    again = ow.load(tmp_path / "second")
    assert_all_close(
        [again(ROWS) * 2, again.signatures["doubled"](ROWS)["y"]], [saved(ROWS) * 2] * 2
    )

    saved.add_signature("serving_default", signature.inputs, {"y": doubled})
    ow.save_model(saved, tmp_path / "third")
    assert not callable(ow.load(tmp_path / "third").root)


def test_after_a_function_is_edited_only_the_traces_that_call_it_stay(saved, tmp_path):
    library = saved.graph.library
    called = library.reachable(op.attrs["f"].name for op in saved.graph if "f" in op.attrs)
    (name,) = [x for x in library if x in called and "Tanh" in str(library.get_function_def(x))]
    function = library.get_function_def(name)
    next(node for node in function.node_def if node.op == "Tanh").op = "Sin"
    library.remove(name)
    library.add(function)
    ow.save_model(saved, tmp_path / "second")
    again = ow.load(tmp_path / "second")
    assert_all_close([again(ROWS)], saved.signatures["serving_default"](ROWS).values())
    assert not np.allclose(again(ROWS), Network("calls")(ROWS))
    assert 'op: "Tanh"' not in str(again.graph.as_graph_def())


def test_an_edited_model_that_is_saved_over_its_folder_starts_from_what_it_saved(saved, tmp_path):
    changed = edited(saved, "Tanh")
    with changed.graph.as_default():
        extra = ow.Variable(4.0, name="extra")
    changed.shared_session().run(extra.initializer)
    changed.root.a.b.assign([1, 1])
    for _ in range(2):
        ow.save_model(changed, tmp_path / "first")
        signature = changed.signatures["serving_default"]
        fresh = changed.session().run([signature.outputs, extra], {signature.inputs["x"]: ROWS})
        assert_all_close([*fresh[0].values(), fresh[1]], [*signature(ROWS).values(), 4])
        assert len(ow.load(tmp_path / "first").variables) == 5


def test_an_edit_of_how_a_table_is_filled_leaves_no_objects(tmp_path):
    model = ow.load(EXPORTED)
    init = model.graph[model.metadata.init_op()]
    init.set_control_inputs(init.control_inputs[::-1][:-1])
    ow.save_model(model, tmp_path)
    assert not ow.load(tmp_path).metadata.proto.HasField("object_graph_def")


class Head(ow.Module):
    def __init__(self, base):
        self.base, self.scale = base, ow.Variable([2.0, 3.0])

    @ow.trace(input_signature=[SPEC])
    def __call__(self, x):
        return self.base(x) * self.scale


@pytest.mark.parametrize(
    "is_here", [True, pytest.param(False, marks=with_tensorflow)], ids=["here", "tf"]
)
@pytest.mark.parametrize("program", ["table", "custom_in_loop"])
def test_a_module_may_hold_a_loaded_model(request, tmp_path, is_here, program):
    library = ow if is_here else request.getfixturevalue("tf")
    ow.save_model(Network(program), tmp_path / "base")
    head = Head(ow.load(tmp_path / "base"))
    head.base.root.a.b.assign([0.3, 0.4])
    assert len(head.trainable_variables) == 5
    ow.save_model(head, tmp_path / "head")
    ow.save_model(head.base.root, tmp_path / "root")
    load = (lambda folder: ow.load(folder).root) if is_here else library.saved_model.load
    loaded, root = load(str(tmp_path / "head")), load(str(tmp_path / "root"))
    assert_all_close(
        value_and_gradients(library, loaded, loaded.trainable_variables, ROWS),
        value_and_gradients(ow, head, head.trainable_variables, ROWS),
    )
    results = [loaded.base(ROWS), root(ROWS), *root.signatures["serving_default"](x=ROWS).values()]
    assert_all_close(results, [head.base(ops.constant(ROWS))] * 3)
