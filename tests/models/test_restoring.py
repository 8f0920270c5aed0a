"""A step of restoring or initializing that cannot run blocks only what depends on it."""

import importlib

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.saved_objects import X, save_network

ITEMS = {"output_types": ["int64"], "output_shapes": [[]]}


def write(folder, graph, values, *, tag_sets=((),), **fields):
    """Each Identity node is the output of a signature of its name."""
    saved = ow.protos.SavedModel(saved_model_schema_version=1)
    for tags in tag_sets:
        meta = saved.meta_graphs.add(graph_def=graph.as_graph_def(), **fields)
        meta.meta_info_def.tags.extend(tags)
        for op in graph:
            if op.type == "Identity":
                meta.signature_def[op.name].outputs["y"].name = f"{op.name}:0"
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    ow.save_checkpoint(values, folder / "variables" / "variables")
    return ow.load(folder)


def ref(name, shape=()):
    variable = ops.raw.VariableV2(shape=shape, dtype="float32", name=name)
    ops.identity(variable, name=f"read_{name}")
    return variable


def group(graph, name, *steps):
    graph.create_op("NoOp", name=name, control_inputs=[getattr(x, "op", x) for x in steps])


def read(model, name):
    return model.signatures[f"read_{name}"]()["y"].tolist()


def test_an_init_op_runs_each_step_that_it_can_once(tmp_path):
    with ow.Graph().as_default() as graph:
        count, stale, after = ref("count"), ref("stale"), ref("after")
        iterator = ops.raw.IteratorV2(shared_name="", container="", **ITEMS)
        start = ops.raw.MakeIterator(ops.raw.SqlDataset("sqlite", "", "", **ITEMS), iterator)
        bump = ops.raw.AssignAdd(count, 1.0)
        refresh = ops.raw.Assign(stale, ops.placeholder("float32", [], name="unfed"))
        with ow.control_dependencies([start, bump]):
            late = ops.raw.Assign(after, 1.0)
        table = ops.raw.HashTableV2(key_dtype="int64", value_dtype="int64")
        ops.identity(ops.raw.LookupTableFindV2(table, np.int64(1), np.int64(0)), name="read_table")
        group(
            graph, "init", late, refresh, ops.raw.LookupTableImportV2(table, *np.int64([[1], [9]]))
        )
    main = {"saved_model_main_op": {"node_list": {"value": ["init"]}}}
    values = dict.fromkeys(["count", "stale", "after"], np.float32(5))
    model = write(tmp_path, graph, values, collection_def=main)
    assert read(model, "count") == 6 and read(model, "table") == 9
    with pytest.raises(ow.InvalidArgumentError, match=r"'stale' could not be restored.*unfed"):
        read(model, "stale")
    with pytest.raises(ow.NotFoundError, match=r"'after' could not be restored.*no kernel"):
        read(model, "after")
    assert {x.node for x in ow.workbench.check(model) if x.kind == "no-value"} == {"stale", "after"}
    model.variables[1].assign(2.0)
    assert read(model, "stale") == 2


def test_a_saver_restores_what_it_can(tmp_path):
    with ow.Graph().as_default() as graph:
        kept, lost = ref("kept"), ref("lost")
        table = ops.raw.MutableHashTableV2(key_dtype="int64", value_dtype="float32")
        ops.identity(ops.raw.LookupTableFindV2(table, np.int64(1), 0.0), name="read_table")
        keys, types = ["kept", "lost", "input", "k"], ["float32", "float32", "variant", "int64"]
        file = ops.placeholder("string", [], name="file")
        a, b, position, k = ops.raw.RestoreV2(file, keys, [""] * 4, dtypes=types)
        iterator = ops.raw.IteratorV2(shared_name="", container="", **ITEMS)
        steps = [ops.raw.Assign(kept, a), ops.raw.Assign(lost, b)]
        steps += (
            ops.raw.DeserializeIterator(iterator, position),
            ops.raw.LookupTableImportV2(table, k, b),
        )
        group(graph, "restore", *steps)
    saver = {"filename_tensor_name": "file:0", "restore_op_name": "restore"}
    model = write(tmp_path, graph, {"kept": np.float32(4)}, saver_def=saver)
    assert read(model, "kept") == 4
    with pytest.raises(ow.NotFoundError, match="the variable 'lost' could not be restored"):
        read(model, "lost")
    with pytest.raises(ow.NotFoundError, match="the table could not be filled"):
        read(model, "table")  # An empty one would give wrong answers.


def test_an_object_based_saver_restores_what_it_can(tmp_path):
    values = dict(ow.load_checkpoint(save_network(tmp_path)))
    del values["layers/1/factor/.ATTRIBUTES/VARIABLE_VALUE"]
    ow.save_checkpoint(values, tmp_path / "variables" / "variables")
    model = ow.load(tmp_path)
    assert model.signatures["serving_default"](X)["y"].tolist() == [[2, 4]]
    assert model.root.extras["spare"].numpy() == 7
    with pytest.raises(ow.NotFoundError, match="layers/1/factor"):
        model(X)


def test_a_hub_module_needs_no_saver_and_no_tags(tmp_path):
    whole, listed = np.float32([[1, 2, 3], [4, 5, 6]]), []
    with ow.Graph().as_default() as graph:
        for name, offset, shape in (("left", [0, 0], [2, 1]), ("right", [0, 1], [2, 2])):
            part = dict(full_name="w", full_shape=[2, 3], var_offset=offset, var_shape=shape)  # noqa: C408
            listed.append(
                ow.protos.VariableDef(variable_name=ref(name, shape).name, save_slice_info_def=part)
            )
        ref("other")
    variables = {"variables": {"bytes_list": {"value": [x.SerializeToString() for x in listed]}}}
    values = {"w": whole, "other": np.int32(1)}
    model = write(tmp_path, graph, values, tag_sets=[["train"], []], collection_def=variables)
    assert model.tags == [] and model.trainable_variables == []
    assert (read(model, "left"), read(model, "right")) == ([[1], [4]], [[2, 3], [5, 6]])
    with pytest.raises(ow.InvalidArgumentError, match="'other' could not be restored"):
        read(model, "other")


@pytest.mark.tensorflow
@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tensorflow_1_export_with_an_input_pipeline_runs_and_trains(tmp_path, use_resource):
    tf = importlib.import_module("tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        rows = tf.data.make_initializable_iterator(tf.data.Dataset.range(3))
        position = tf.data.experimental.make_saveable_from_iterator(rows)
        tf.add_to_collection(tf.GraphKeys.SAVEABLE_OBJECTS, position)
        parts = tf.fixed_size_partitioner(2)
        table = tf.get_variable("table", [5, 2], partitioner=parts, use_resource=use_resource)
        ids = tf.placeholder(tf.int32, [None])
        y = tf.reduce_sum(tf.nn.embedding_lookup(table, ids) ** 2)
        gradients = [*map(tf.convert_to_tensor, tf.gradients(y, list(table)))]
        session.run([tf.global_variables_initializer(), rows.initializer])
        expected = session.run([y, *gradients], {ids: [4, 1, 1]})
        builder = tf.saved_model.Builder(str(tmp_path / "m"))
        signatures = {"f": tf.saved_model.predict_signature_def({"ids": ids}, {"y": y})}
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=rows.initializer
        )
        builder.save()
    model = ow.load(tmp_path / "m")
    with ow.GradientTape() as tape:
        loss = model.signatures["f"]([4, 1, 1])["y"]
    actual = [loss, *tape.gradient(loss, model.trainable_variables)]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-5)
    ow.save_model(model, tmp_path / "again")
    assert ow.load(tmp_path / "again").signatures["f"]([4, 1, 1])["y"] == pytest.approx(expected[0])
