import shutil
import types

import numpy as np
import pytest

import opweave as ow
from opweave import ops, protos
from opweave.models.state import variable_in
from opweave.schemas.checkpoints.shards import is_immutable
from opweave.schemas.pinned_files import SMALL_BYTES
from support.interrupted_saves import needs_links
from support.saved_models import (
    CALLS,
    EXPORTED,
    OLD_CALL,
    as_lists,
    old_meta_graph,
    write_old_model,
)


def check_old_call(model):
    name, inputs, outputs = OLD_CALL
    assert as_lists(model.signatures[name](**inputs)) == outputs


@pytest.fixture
def model():
    return ow.load(EXPORTED)


@pytest.mark.parametrize(("name", "inputs", "outputs"), CALLS)
def test_signatures_give_their_outputs(model, name, inputs, outputs):
    assert as_lists(model.signatures[name](**inputs)) == outputs
    assert as_lists(model.inlined().signatures[name](**inputs)) == outputs


def test_signatures_see_each_others_assignments_and_new_sessions_do_not(model):
    predict, x = model.signatures["serving_default"], [[1, 0]]
    for _ in range(40):  # Often enough for the plan to settle on the weights.
        assert predict(x)["y"].tolist() == [[2, 3]]
    assert model.signatures["double"]()["calls"] == 1
    assert predict(x)["y"].tolist() == [[3, 5]]
    with model.session() as session:
        assert session.run(predict.outputs["y"], {predict.inputs["x"]: x}).tolist() == [[2, 3]]


def test_mistakes_list_what_exists(model):
    with pytest.raises(ow.NotFoundError, match=r"no signature 'serve'\n.*'parse', 'repeat'"):
        model.signatures["serve"]
    assert "__saved_model_init_op" not in model.signatures
    listing = r"\n  Its inputs: n: int32\[\], x: float32\[1, 2\]"
    repeat = model.signatures["repeat"]
    with pytest.raises(ow.InvalidArgumentError, match=f"has no input 'count'{listing}"):
        repeat(x=[[1, 2]], count=1)
    with pytest.raises(ow.InvalidArgumentError, match=f"needs a value for 'n'{listing}"):
        repeat(x=[[1, 2]])
    with pytest.raises(ow.InvalidArgumentError, match=f"by keyword{listing}"):
        repeat([[1, 2]], 1)


def test_examples_may_be_bytes_messages_or_dicts(model):
    features = {
        "age": protos.Feature(int64_list={"value": [7]}),
        "size": protos.Feature(float_list={"value": [1, 2]}),
    }
    message = protos.Example(features={"feature": features})
    examples = [{"age": 7, "size": [1.0, 2.0], "name": "é"}, message, message.SerializeToString()]
    assert as_lists(model.signatures["parse"](examples)) == {
        "age": [7] * 3,
        "size": [[1, 2]] * 3,
        "name": ["é".encode(), b"", b""],
    }


def test_sparse_inputs_and_outputs_are_three_arrays():
    with ow.Graph().as_default() as graph:
        parts = [ops.placeholder(dtype) for dtype in ("int64", "float32", "int64")]
        doubled = parts[0], parts[1] * 2, parts[2]
    signature = ow.Model(graph).add_signature("double", {"x": tuple(parts)}, {"y": doubled})
    value = types.SimpleNamespace(indices=[[1]], values=[3], dense_shape=[4])
    for given in value, ([[1]], [3], [4]):
        y = signature(x=given)["y"]
        assert (y.indices.tolist(), y.values.tolist(), y.dense_shape.tolist()) == ([[1]], [6], [4])
    with pytest.raises(ow.InvalidArgumentError, match=r"'x' needs .*indices, values, dense_shape"):
        signature(x=np.zeros(3))


def test_an_input_may_have_a_default(tmp_path):
    meta_graph = old_meta_graph()
    default = meta_graph.signature_def["serving_default"].defaults["words"]
    default.CopyFrom(
        protos.TensorProto(
            dtype="DT_STRING", tensor_shape={"dim": [{"size": 1}]}, string_val=[b"b"]
        )
    )
    signature = ow.load(write_old_model(tmp_path, meta_graph)).signatures["serving_default"]
    assert signature(x=[1])["y"].tolist() == [11]


def test_tensors_inside_functions_have_their_authors_names(model):
    inlined = model.inlined()
    assert [op.name for op in inlined.graph if op.type == "Relu"] == ["layer/Relu"]
    assert "parse/ParseExample/ParseExampleV2" in inlined.graph
    assert "layer/Relu" not in model.graph
    inputs = inlined.signatures["serving_default"].inputs
    hidden = inlined.add_signature("hidden", inputs, {"relu": "layer/Relu:0"})
    assert hidden([[1, 0]])["relu"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "place", ["legacy_init_op", "saved_model_main_op", "table_initializer", None]
)
def test_each_convention_for_the_init_op(tmp_path, place):
    meta_graph = old_meta_graph()
    del meta_graph.collection_def["legacy_init_op"]
    if place:
        meta_graph.collection_def[place].node_list.value.append("init")
    else:
        meta_graph.signature_def["__saved_model_init_op"].outputs["op"].name = "init"
    check_old_call(ow.load(write_old_model(tmp_path, meta_graph)))


def test_assets_in_a_collection_and_variables_with_no_saver(tmp_path):
    meta_graph = old_meta_graph()
    packed = meta_graph.asset_file_def.pop().SerializeToString()
    meta_graph.collection_def["saved_model_assets"].any_list.value.add(value=packed)
    meta_graph.ClearField("saver_def")
    check_old_call(ow.load(write_old_model(tmp_path, meta_graph)))


@pytest.mark.parametrize(
    "name", ["run-7", "run-7.meta", "run-7.index", "run-7.data-00000-of-00001", "."]
)
def test_a_meta_graph_is_found_by_any_of_its_files(tmp_path, monkeypatch, name):
    write_old_model(tmp_path).joinpath("saved_model.pb").unlink()
    (tmp_path / "run-7.meta").write_bytes(old_meta_graph().SerializeToString())
    (tmp_path / "checkpoint").write_text(r'model_checkpoint_path: "C:\\elsewhere\\run-7"')
    ow.save_checkpoint({"w": 10.0}, tmp_path / "run-7")
    monkeypatch.chdir(tmp_path)
    model = ow.load(name)
    assert dict(ow.load_checkpoint(name)) == {"w": 10.0}
    monkeypatch.chdir(tmp_path.parent)
    check_old_call(model)


def test_without_its_variables_folder_only_the_variables_are_missed(tmp_path):
    shutil.copytree(EXPORTED, tmp_path / "m", ignore=shutil.ignore_patterns("variables"))
    signatures = ow.load(tmp_path / "m").signatures
    assert signatures["look_up"](["cat"])["ids"].tolist() == [1]
    with pytest.raises(
        ow.FailedPreconditionError, match=r"(?s)'scale.*variables.index' is missing"
    ):
        signatures["serving_default"]([[1, 2]])


@pytest.mark.parametrize(
    "name", ["variables/variables.index", "variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize(("keep", "kind"), [(2, ow.DataLossError), (None, ow.NotFoundError)])
def test_a_truncated_or_missing_file_is_named(tmp_path, name, keep, kind):
    path = write_old_model(tmp_path) / name
    path.write_bytes(path.read_bytes()[:keep]) if keep else path.unlink()
    with pytest.raises(kind, match=path.name):
        ow.load(tmp_path).session()


@needs_links
@pytest.mark.parametrize("way", ["relative", "absolute", "linked file", "linked folder"])
def test_an_asset_cannot_lie_outside_the_model(tmp_path, way):
    outside = tmp_path / "outside" / "words.txt"
    outside.parent.mkdir()
    outside.write_text("a\nb\n")
    meta_graph, assets = old_meta_graph(), tmp_path / "m" / "assets"
    names = {"relative": "../../outside/words.txt", "absolute": str(outside)}
    meta_graph.asset_file_def[0].filename = names.get(way, "words.txt")
    write_old_model(tmp_path / "m", meta_graph)
    (assets / "words.txt").unlink()
    if way == "linked folder":
        assets.rmdir()
        assets.symlink_to(outside.parent)
    else:
        (assets / "words.txt").symlink_to(outside)
    with pytest.raises(ow.PermissionDeniedError, match=r"words\.txt"):
        ow.load(tmp_path / "m").session()
    if way not in names:
        ow.load(tmp_path / "m").session(allow_read=[outside.parent]).close()


@needs_links
def test_every_file_may_be_a_link_into_one_store(tmp_path):
    (tmp_path / "blobs").mkdir()
    files = [path for path in write_old_model(tmp_path / "m").rglob("*") if path.is_file()]
    for number, path in enumerate(files):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    check_old_call(ow.load(tmp_path / "m"))


def test_a_loaded_model_writes_and_restores_elsewhere_only_when_allowed(model, tmp_path):
    saver = model.metadata.proto.saver_def
    feeds = {saver.filename_tensor_name: str(tmp_path / "ck")}
    with pytest.raises(ow.PermissionDeniedError, match="allow_write"):
        model.session().run(saver.save_tensor_name, feeds)
    assert not list(tmp_path.iterdir())
    model.session(allow_write=[tmp_path]).run(saver.save_tensor_name, feeds)
    assert sorted(ow.load_checkpoint(tmp_path / "ck")) == sorted(ow.load_checkpoint(EXPORTED))
    for derived in model, model.inlined():
        with pytest.raises(ow.PermissionDeniedError, match="allow_read"):
            derived.session().run(saver.restore_op_name, feeds)


def test_restoring_does_not_copy_the_weights_again(tmp_path):
    weights = ow.Variable(np.ones(SMALL_BYTES, np.float32), name="w")
    ow.save_model(
        {"sum": ow.trace(lambda: ops.reduce_sum(weights)).get_concrete_function()}, tmp_path
    )
    model = ow.load(tmp_path)
    assert is_immutable(variable_in(model.session(), model.graph["w"]).read())


def test_an_edited_graph_keeps_the_checkpoint_and_the_signatures_as_they_now_are(tmp_path):
    weight = ow.Variable(3.0)
    serve = ow.trace(lambda x: {"y": x * weight}).get_concrete_function(ow.TensorSpec([]))
    ow.save_model({"serve": serve}, tmp_path)
    model = ow.load(tmp_path)
    old = model.signatures["serve"]
    model.add_signature("serve", old.inputs, {"renamed": old.outputs["y"]})
    edited = model.with_graph(ow.edit.replace(model.graph, {old.outputs["y"]: lambda y: y + 1}))
    assert edited.signatures["serve"](x=2) == {"renamed": 7}
    assert model.signatures["serve"](x=2) == {"renamed": 6}
