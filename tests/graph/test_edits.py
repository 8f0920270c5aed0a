import opweave as ow
from opweave import ops
from support.graphs import feed, loaded, node, refused


def test_colocation_is_a_sorted_set(graph):
    a, b, op = (ops.no_op(name) for name in ("a", "b", "op"))
    for other in (b, a, b):
        op.colocate_with(other)
    assert op.get_attr("_class") == [b"loc:@a", b"loc:@b"]
    op.set_attr("_class", ["loc:@b"])
    assert op.get_attr("_class") == [b"loc:@b"]
    op.set_attr("_class", [])
    assert "_class" not in op.node_def.attr


def test_updating_an_edge_moves_the_consumer(graph):
    old, new = ops.constant(1.0, name="old"), ops.constant(2.0, name="new")
    op = (-old).op
    op.update_input(0, new)
    assert (old.consumers, new.consumers, list(op.node_def.input)) == ([], [op], ["new"])


def test_a_bad_edge_is_refused_and_changes_nothing(graph):
    op = (-ops.constant([1.0])).op
    wrong = {"shape": ops.constant([1.0, 2.0]), "int32": ops.constant([1]), "cycle": -op.outputs[0]}
    before = graph.as_graph_def()
    for mention, tensor in wrong.items():
        with refused(mention):
            op.update_input(0, tensor)
    with refused("no input 1", code=ow.Code.OUT_OF_RANGE):
        op.update_input(1, op.inputs[0])
    with refused("cycle"):
        op.add_control_input(wrong["cycle"].op)
    assert graph.as_graph_def() == before


def test_controls_attrs_and_devices_can_be_changed(graph):
    op = ops.raw.LeakyRelu(ops.constant(-1.0, name="x")).op
    op.add_control_input(ops.no_op("first"))
    op.set_attr("alpha", 0.5)
    op.set_device("/job:anything")
    written = op.node_def
    assert (list(written.input), written.attr["alpha"].f, written.device) == (
        ["x", "^first"],
        0.5,
        "/job:anything",
    )


def test_an_edit_can_mend_a_loaded_node():
    graph = loaded(feed("x"), node("y", "Neg", "gone"))
    with refused("'gone'"):
        ow.Session(graph).run("y:0")
    graph["y"].update_input(0, graph["x:0"])
    assert ow.Session(graph).run("y:0", {"x:0": 1}) == -1


def test_a_failed_transaction_takes_back_its_edits(graph):
    x = ops.placeholder("float32", [2])
    y = ops.relu(x)
    before = graph.as_graph_def(add_shapes=True)
    with refused("cycle"), graph.transaction():
        x.op.set_attr("shape", [3])
        y.op.update_input(0, -x)
        y.op.set_device("/cpu:0")
        y.op.add_control_input(ops.no_op())
        x.op.add_control_input(y.op)
    assert graph.as_graph_def(add_shapes=True) == before
    assert x.consumers == [y.op]
