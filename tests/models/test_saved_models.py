import shutil

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.saved_models import (
    CALLS,
    EXPORTED,
    OLD_CALL,
    as_lists,
    old_meta_graph,
    traced_model,
    write_old_model,
)


def check(folder, calls):
    signatures = ow.load(folder).signatures
    for name, inputs, outputs in calls:
        assert as_lists(signatures[name](**inputs)) == outputs


def test_traced_functions_share_their_variables_and_keep_their_tables(tmp_path):
    functions, calls = traced_model()
    ow.save_model(functions, tmp_path)
    check(tmp_path, calls)
    metadata = ow.load(tmp_path).metadata
    assert [x.variable_name for x in metadata.variables("trainable_variables")] == ["w:0"]


def test_a_loaded_model_no_longer_needs_its_source_and_does_not_grow(tmp_path):
    shutil.copytree(EXPORTED, tmp_path / "source")
    write_old_model(tmp_path / "old")
    for source, calls in (tmp_path / "source", CALLS), (tmp_path / "old", [OLD_CALL]):
        copy = tmp_path / f"{source.name} copy"
        ow.save_model(ow.load(source), copy)
        shutil.rmtree(source)
        first = ow.load(copy)
        ow.save_model(first, copy)
        check(copy, calls)
        assert len(ow.load(copy).graph) == len(first.graph)
        assert ow.load(copy).metadata.proto.collection_def == first.metadata.proto.collection_def


def test_edits_new_signatures_and_current_values_are_saved(tmp_path):
    model = ow.load(EXPORTED).inlined()
    relu = model.graph["layer/Relu"]
    with model.graph.as_default():
        gain = ow.Variable(-1.0, name="gain")
        relu.update_input(0, relu.inputs[0] * gain)
    model.add_signature(
        "hidden", model.signatures["serving_default"].inputs, {"h": relu.outputs[0]}
    )
    with pytest.raises(ow.FailedPreconditionError, match="'gain' is not initialized"):
        ow.save_model(model, tmp_path)
    with model.session() as session:
        session.run([gain.initializer, model.signatures["double"].outputs])
        ow.save_model(model, tmp_path, session=session, tags=["serve", "edited"])
    check(tmp_path, [("hidden", {"x": [[-1, 0]]}, {"h": [[2, 4]]}), ("double", {}, {"calls": 2})])
    assert ow.load(tmp_path).tags == ["edited", "serve"]


def test_a_model_saved_over_its_own_folder_still_makes_sessions(tmp_path):
    shutil.copytree(EXPORTED, tmp_path / "m")
    model = ow.load(tmp_path / "m")
    model.signatures["double"]()
    ow.save_model(model, tmp_path / "m")
    assert model.session().run(model.signatures["double"].outputs) == {"calls": 2}


def test_what_cannot_be_saved_says_what_would_do(tmp_path):
    with ow.Graph().as_default() as graph:
        outer = ops.constant(np.ones(2))
        capturing = ow.trace(lambda: outer + 1).get_concrete_function()
    for model, message in [
        (graph, "needs a Model, or a dict"),
        ({"f": ow.trace(lambda x: x)}, "get_concrete_function"),
        ({"f": capturing}, "add_signature"),
        ({"f": ow.trace(lambda: None).get_concrete_function()}, "at least one tensor"),
    ]:
        with pytest.raises(ow.InvalidArgumentError, match=message):
            ow.save_model(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_read_that_tensorflow_looks_up_outlives_the_old_saver(tmp_path, is_listed):
    read = "w/Read/ReadVariableOp"
    meta_graph = old_meta_graph()
    meta_graph.graph_def.node.add(name=read, op="Identity", input=["w"]).attr["T"].type = 1
    meta_graph.saver_def.save_tensor_name = f"{read}:0"
    variable = ow.protos.VariableDef(variable_name="w:0", initializer_name="w/Assign")
    variable.snapshot_name = f"{read}:0" if is_listed else ""
    meta_graph.collection_def["variables"].bytes_list.value[:] = [variable.SerializeToString()]
    ow.save_model(ow.load(write_old_model(tmp_path, meta_graph)), tmp_path)
    assert read in ow.load(tmp_path).graph
