"""SavedModels for tests: one that TensorFlow exported, and one in the style of its version 1."""

from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops, protos

EXPORTED = Path(__file__).parent.parent / "models" / "exported"
"""Written by scripts/record_saved_model.py."""

# A signature of it, inputs, and the outputs for them.
CALLS = [
    ("serving_default", {"x": np.float32([[1, -1], [1, 1]])}, {"y": [[1, 1], [5, 7]], "total": 2}),
    ("repeat", {"x": np.float32([[1, 0]]), "n": np.int32(3)}, {"y": [[14, 20]]}),
    ("look_up", {"words": [b"tea", b"cat", b"emu"]}, {"ids": [2, 1, 0], "prices": [2.5, -1, -1]}),
]


def as_lists(outputs):
    return {key: np.asarray(value).tolist() for key, value in outputs.items()}


def old_meta_graph():
    """y = x * w + ids(words), with a ref variable, a saver and a table that an asset fills."""
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None], name="x")
        words = ops.placeholder("string", [None], name="words")
        w = ops.raw.VariableV2(shape=[], dtype="float32", name="w")
        ops.raw.Assign(w, 0.0, name="w/Assign")
        prefix = ops.constant("model", name="save/Const")
        (stored,) = ops.raw.RestoreV2(prefix, ["w"], [""], dtypes=["float32"])
        ops.raw.Assign(w, stored, name="save/restore_all")
        table = ops.raw.HashTable(key_dtype="string", value_dtype="int64", name="table")
        asset = ops.constant("/where/it/was/trained/words.txt", name="asset")
        ops.raw.InitializeTableFromTextFile(table, asset, key_index=-2, value_index=-1, name="init")
        ids = ops.raw.LookupTableFind(table, words, np.int64(-1))
        ops.identity(x * ops.identity(w, name="w/read") + ops.cast(ids, "float32"), name="y")
    variable = protos.VariableDef(
        variable_name="w:0", initializer_name="w/Assign", snapshot_name="w/read:0"
    )
    meta_graph = protos.MetaGraphDef(
        meta_info_def={"tags": ["serve"]},
        graph_def=graph.as_graph_def(),
        saver_def={"filename_tensor_name": "save/Const:0", "restore_op_name": "save/restore_all"},
        asset_file_def=[{"tensor_info": {"name": "asset:0"}, "filename": "words.txt"}],
    )
    signature = meta_graph.signature_def["serving_default"]
    signature.inputs["x"].name, signature.inputs["words"].name = "x:0", "words:0"
    signature.outputs["y"].name = "y"
    meta_graph.collection_def["variables"].bytes_list.value.append(variable.SerializeToString())
    meta_graph.collection_def["legacy_init_op"].node_list.value.append("init")
    return meta_graph


OLD_CALL = "serving_default", {"x": np.float32([1, 2]), "words": [b"b", b"z"]}, {"y": [11, 19]}


def write_old_model(folder, meta_graph=None):
    (folder / "assets").mkdir(parents=True)
    (folder / "assets" / "words.txt").write_text("a\nb\n")
    ow.save_checkpoint({"w": 10.0}, folder / "variables" / "variables")
    saved = protos.SavedModel(meta_graphs=[meta_graph or old_meta_graph()])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return folder


def traced_model():
    """Concrete functions by signature name, and calls to make in order."""
    w, count = ow.Variable([[1.0, 2.0], [3.0, 4.0]], name="w"), ow.Variable(5.0, False, name="w")
    types = {"key_dtype": "string", "value_dtype": "int64"}
    fixed, changing = (
        ops.raw.AnonymousHashTable(**types),
        ops.raw.AnonymousMutableHashTable(**types),
    )
    ops.raw.LookupTableImportV2(fixed, ["a"], np.int64([1]))
    ops.raw.LookupTableInsertV2(changing, ["b"], np.int64([2]))

    @ow.trace
    def power(x):
        return ow.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y @ w), (0, x))[1] + count

    @ow.trace(input_signature=[])
    def step():
        return {"Count": count.assign_add(1.0).read_value()}

    @ow.trace(input_signature=[ow.TensorSpec([None], "string")])
    def find(keys):
        return [ops.raw.LookupTableFindV2(x, keys, np.int64(0)) for x in (fixed, changing)]

    serve = power.get_concrete_function(ow.TensorSpec([None, 2]))
    x = {"x": np.float32([[1, 0]])}
    return {"serving_default": serve, "step": step, "find": find}, [
        ("serving_default", x, {"output_0": [[12, 15]]}),
        ("step", {}, {"Count": 6}),
        ("serving_default", x, {"output_0": [[13, 16]]}),
        ("find", {"keys": [b"a", b"b"]}, {"output_0": [1, 0], "output_1": [0, 2]}),
    ]
