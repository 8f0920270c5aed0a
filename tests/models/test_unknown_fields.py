"""Fields from a newer TensorFlow survive loading, editing and saving."""

import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops
from support.graphs import refused


def mark(messages):
    """Give each message a field 1000 that holds its label."""
    for label, message in messages.items():
        message.MergeFromString(b"\xc2\x3e" + bytes([len(label) + 2]) + f"<{label}>".encode())
    return set(messages)


def missing(labels, path):
    return {label for label in labels if f"<{label}>".encode() not in path.read_bytes()}


@pytest.fixture
def marked(tmp_path):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [2], name="x")
        y = ops.raw.LeakyRelu(x * ops.constant(2.0, name="gain"), name="y")
        ops.identity(ow.trace(ops.negative)(y), name="z")
    graph_def = graph.as_graph_def()
    nodes, library = {node.name: node for node in graph_def.node}, graph_def.library
    (function,) = library.function
    name = function.signature.name
    labels = mark(
        {
            "graph": graph_def,
            "versions": graph_def.versions,
            "debug": graph_def.debug_info,
            "library": library,
            "link": library.gradient.add(function_name=name, gradient_func=name),
            "registered": library.registered_gradients.add(gradient_func=name),
            "function": function,
            "signature": function.signature,
            "function node": function.node_def[0],
            "node": nodes["y"],
            "attr": nodes["y"].attr["T"],
            "new kind": nodes["y"].attr["_new"],
            "tensor attr": nodes["gain"].attr["value"],
            "tensor": nodes["gain"].attr["value"].tensor,
            "shape": nodes["x"].attr["shape"].shape,
        }
    )
    (tmp_path / "in.pb").write_bytes(graph_def.SerializeToString())
    return tmp_path / "in.pb", labels


def in_place(graph):
    graph["y"].set_attr("alpha", 0.5)
    for op in graph:
        op.set_device("/cpu:0")
    return graph


def imported(graph):
    copy = ow.Graph()
    copy.import_graph_def(graph.as_graph_def())
    return copy


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: graph,
        in_place,
        imported,
        lambda graph: edit.prune(graph, "z"),
        lambda graph: edit.rename(graph, {"y": "w"}),
        lambda graph: edit.replace(graph, {"y:0": ops.relu}),
    ],
)
def test_a_graph_keeps_them(marked, tmp_path, change):
    path, labels = marked
    ow.save(change(ow.load(path).graph), tmp_path / "out.pb")
    assert not missing(labels, tmp_path / "out.pb")


def test_a_value_that_is_replaced_takes_its_own_with_it(marked, tmp_path):
    path, labels = marked
    graph = ow.load(path).graph
    graph["gain"].set_attr("value", np.float32(3))
    ow.save(graph, tmp_path / "out.pb")
    assert missing(labels, tmp_path / "out.pb") == {"tensor"}


def test_text_cannot_hold_them(marked, tmp_path):
    with refused("does not know", "binary"):
        ow.save(ow.load(marked[0]).graph, tmp_path / "out.pbtxt")
    assert not (tmp_path / "out.pbtxt").exists()


def test_a_saved_model_keeps_them(marked, tmp_path):
    path, labels = marked
    model = ow.load(path)
    model.add_signature("f", {"x": "x:0"}, {"z": "z:0"})
    ow.save_model(model, tmp_path / "first")
    file = tmp_path / "first" / "saved_model.pb"
    saved_model = ow.protos.SavedModel.FromString(file.read_bytes())
    (meta_graph,) = saved_model.meta_graphs
    signature = meta_graph.signature_def["f"]
    labels |= mark(
        {
            "saved model": saved_model,
            "meta graph": meta_graph,
            "meta info": meta_graph.meta_info_def,
            "signature def": signature,
            "tensor info": signature.inputs["x"],
        }
    )
    file.write_bytes(saved_model.SerializeToString())
    ow.save_model(ow.load(file), tmp_path / "second")
    assert not missing(labels, tmp_path / "second" / "saved_model.pb")


def test_a_rewritten_function_keeps_them(marked, tmp_path):
    path, labels = marked
    rule = edit.rewrite("Neg")(lambda op: 0 - op.inputs[0])
    ow.save(edit.apply_rewrites(ow.load(path).graph, [rule]), tmp_path / "out.pb")
    assert missing(labels, tmp_path / "out.pb") == {"function node"}  # That is the Neg.
