import re

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.models import freezing
from support.saved_models import CALLS, EXPORTED, OLD_CALL, as_lists, write_old_model


def check_frozen(signature, inputs, outputs, path):
    """The saved file alone answers, by the keys and by the former names."""
    ow.save(ow.freeze(signature), path)
    model = ow.load(path)
    assert not re.search(r'op: ".*(Var|Resource)', path.read_text())
    with model.session() as session:
        by_key = {f"{key}:0": value for key, value in inputs.items()}
        assert as_lists(session.run({key: f"{key}:0" for key in outputs}, by_key)) == outputs
        by_name = {signature.inputs[key]: value for key, value in inputs.items()}
        assert as_lists(session.run(signature.outputs, by_name)) == outputs
    return model


@pytest.mark.parametrize(("name", "inputs", "outputs"), CALLS)
def test_functions_loops_branches_and_tables(tmp_path, name, inputs, outputs):
    signature = ow.load(EXPORTED).signatures[name]
    frozen = check_frozen(signature, inputs, outputs, tmp_path / "g.pbtxt")
    again = frozen.add_signature("again", signature.inputs, signature.outputs)
    check_frozen(again, inputs, outputs, tmp_path / "g.pbtxt")


def test_ref_variables_and_tables(tmp_path):
    name, inputs, outputs = OLD_CALL
    signature = ow.load(write_old_model(tmp_path)).signatures[name]
    check_frozen(signature, inputs, outputs, tmp_path / "g.pbtxt")


def test_a_plain_model_leaves_plain_nodes():
    graph = ow.freeze(ow.load(EXPORTED).signatures["serving_default"])
    assert graph["layer/Relu"].type == "Relu" and graph["scale"].type == "Const"
    assert not len(graph.library) and not any(op.control_inputs for op in graph)
    assert graph.own_files is not None


def test_values_come_from_the_given_session():
    model = ow.load(EXPORTED)
    signature, session = model.signatures["serving_default"], model.session()
    session.run(model.signatures["double"].outputs)
    assert ow.freeze(signature, session=session)["scale"].get_attr("value")[0, 0] == 2
    assert ow.freeze(signature)["scale"].get_attr("value")[0, 0] == 1
    with pytest.raises(ow.InvalidArgumentError, match="this model's own"):
        ow.freeze(signature, session=ow.load(EXPORTED).session())


def test_a_concrete_function_keeps_its_checks():
    w = ow.Variable([2.0, 3.0])

    @ow.trace(input_signature=[ow.TensorSpec([2])])
    def scale(x):
        ops.raw.Assert(ops.reduce_sum(x) > 0, ["not positive"])
        return {"Same": x, "scaled": x * w}

    session = ow.Session(ow.freeze(scale))
    assert as_lists(session.run({1: "scaled:0", 2: "Same:0"}, {"x:0": [1, 1]})) == {
        1: [2, 3],
        2: [1, 1],
    }
    with pytest.raises(ow.InvalidArgumentError, match="not positive"):
        session.run("scaled:0", {"x:0": [0, 0]})


@pytest.mark.parametrize(
    ("name", "state"), [("double", "variable 'scale'"), ("set_price", "table")]
)
def test_a_signature_that_changes_state_is_refused(name, state):
    with pytest.raises(ow.FailedPreconditionError, match=f"(?s)'{name}'.*{state}.*save_model"):
        ow.freeze(ow.load(EXPORTED).signatures[name])


def test_an_update_in_a_branch_that_is_off_goes_and_inner_tensors_can_be_cut():
    with ow.Graph().as_default() as graph:
        halves = ops.raw.Split(
            0, ops.placeholder("float32", [4], name="x"), num_split=2, name="split"
        )
        w = ops.raw.VariableV2(shape=[2], dtype="float32", name="w")
        initializer = ops.raw.Assign(w, [1.0, 2.0])
        training = ops.raw.PlaceholderWithDefault(False, shape=[], name="training")
        kept, updated = ops.raw.RefSwitch(w, training)
        updated = ops.raw.AssignAdd(updated, ops.raw.Switch(halves[1], training)[1])
        y = ops.raw.Merge([ops.identity(kept), updated])[0] * halves[1]
    model, session = ow.Model(graph), ow.Session(graph)
    session.run(initializer)
    frozen = ow.freeze(model.add_signature("cut", {"half": "split:1"}, {"y": y}), session=session)
    assert ow.Session(frozen).run("y:0", {"half:0": [3, 3]}).tolist() == [3, 6]
    assert ow.Session(frozen).run(y.name, {"split:1": [3, 3]}).tolist() == [3, 6]
    with pytest.raises(ow.InvalidArgumentError, match=r"placeholders \['x'\]"):
        ow.freeze(model.add_signature("unfed", {}, {"y": y}), session=session)


def test_writing_back_what_was_read_changes_nothing():
    w, other = ow.Variable(2.0), ow.Variable(3.0)

    def frozen(source):
        def function(x):
            w.assign(ops.identity(source))
            return ow.cond(x > 0, lambda: w.assign(w) * x, lambda: x)

        return ow.freeze(ow.trace(function).get_concrete_function(ow.TensorSpec([])))

    assert ow.Session(frozen(w)).run("output_0:0", {"x:0": 4}) == 8
    with pytest.raises(ow.FailedPreconditionError, match="it changes the variable"):
        frozen(other)


@pytest.mark.xla
def test_writing_back_what_passed_through_a_stablehlo_module_changes_nothing():
    module = b"""
    func.func public @main(%x: tensor<f32>, %w: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
      %y:2 = func.call @inner(%w, %x) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
      return %y#0, %y#1 : tensor<f32>, tensor<f32>
    }
    func.func private @inner(%w: tensor<f32>, %x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
      %y = stablehlo.multiply %x, %w : tensor<f32>
      return %y, %w : tensor<f32>, tensor<f32>
    }"""
    w, attrs = ow.Variable(2.0), {"version": 9, "Sout": [[], []], "Tout": ["float32"] * 2}

    def frozen(written):
        def function(x):
            results = ops.raw.XlaCallModule([x, w], module=module, **attrs)
            w.assign(results[written])
            return results[0]

        return ow.freeze(ow.trace(function).get_concrete_function(ow.TensorSpec([])))

    assert ow.Session(frozen(1)).run("output_0:0", {"x:0": 4}) == 8
    with pytest.raises(ow.FailedPreconditionError, match="it changes the variable"):
        frozen(0)


def test_past_the_size_of_a_file_it_points_to_save_model(monkeypatch):
    w = ow.Variable(np.ones(1000, np.float32))
    monkeypatch.setattr(freezing, "MAX_MESSAGE_BYTES", 3999)
    with pytest.raises(ow.ResourceExhaustedError, match=r"(?s)4,000 bytes.*2 GB.*save_model"):
        ow.freeze(ow.trace(lambda x: x * w).get_concrete_function(ow.TensorSpec([])))


def test_freezing_a_whole_model_points_to_its_signatures():
    with pytest.raises(ow.InvalidArgumentError, match="signatures"):
        ow.freeze(ow.Model(ow.Graph()))
