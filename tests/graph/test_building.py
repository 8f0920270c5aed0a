import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused


def snapshot(graph):
    return graph.as_graph_def().SerializeToString(deterministic=True)


def test_a_failed_build_leaves_the_graph_as_it_was(graph):
    x = ops.placeholder("float32", [2])
    before = snapshot(graph)
    with refused():
        ops.add(x, [1.0, 2.0, 3.0], name="sum")
    assert snapshot(graph) == before
    assert ops.add(x, x, name="sum").name == "sum:0"


def test_an_error_names_the_op_its_inputs_and_the_users_line(graph):
    a, b = ops.placeholder("float32", [None, 128], "a"), ops.placeholder("float32", [10, 128], "b")
    mentions = (
        "MatMul 'logits'",
        "float32[?, 128] from 'a:0'",
        "float32[10, 128]",
        "test_building.py:",
    )
    with refused(*mentions) as refusal:
        ops.matmul(a, b, name="logits")
    assert isinstance(refusal.value, ow.ShapeError)


def test_an_exact_name_must_be_free_and_valid(graph):
    graph.create_op("NoOp", name="a.b/c>d-e")
    for name in ("a.b/c>d-e", "_a", "a b", "a:0", ""):
        with refused():
            graph.create_op("NoOp", name=name)


def test_generated_names_ignore_case_and_join_scopes(graph):
    assert [ops.no_op(name).name for name in "QqQ"] == ["Q", "q_1", "Q_2"]
    for scope in ("outer", "outer_1"):
        with graph.name_scope("outer"), graph.name_scope("inner"):
            assert ops.no_op().name == f"{scope}/inner/NoOp"


def test_inputs_are_written_as_tensorflow_writes_them(graph):
    parts = ops.split(ops.placeholder("float32", [3]), 3, name="n")
    z, a = ops.no_op("z"), ops.no_op("a")
    total = graph.create_op("AddV2", [parts[0], parts[2]], control_inputs=[z, a, z])
    assert list(total.node_def.input) == ["n", "n:2", "^a", "^z"]


def test_an_unknown_op_is_not_found(graph):
    with refused("Conv2d", "Conv2D", code=ow.Code.NOT_FOUND):
        graph.create_op("Conv2d")


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (b"\xff\0", "string"),
        (-(2**63), "int"),
        (0.5, "float"),
        (True, "bool"),
        (ow.as_dtype("int8"), "type"),
        (ow.TensorShape([17, None]), "shape"),
        (ow.TensorShape(None), "shape"),
        (ow.TensorShape([]), "shape"),
        (np.int16(7).reshape(1), "tensor"),
        (ow.FunctionRef("f", {"n": 1}), "func"),
    ],
)
def test_each_kind_of_attr_round_trips(graph, value, kind):
    op = graph.create_op("NoOp", attrs={"one": value, "_many": [value, value]}, name="op")
    copy = ow.Graph()
    copy.import_graph_def(graph.as_graph_def())
    for holder in (op, copy["op"]):
        assert holder.get_attr("one", kind) == value
        assert holder.get_attr("_many", f"list({kind})") == [value, value]
    op.set_attr("again", op.attr_value("one"))
    assert op.attr_kind("again") == kind


def test_attrs_are_copied_and_an_empty_list_stays_a_list(graph):
    sizes, array = [1], np.ones(2)
    op = graph.create_op("NoOp", attrs={"sizes": sizes, "array": array, "none": []})
    sizes.append(2)
    array[0] = 5
    assert (op.get_attr("sizes"), op.get_attr("array").tolist(), op.get_attr("none")) == (
        [1],
        [1, 1],
        [],
    )


def test_a_shape_attr_can_be_a_serialized_message(graph):
    data = ow.TensorShape([17, None]).as_proto().SerializeToString()
    op = graph.create_op("Placeholder", attrs={"dtype": "int32", "shape": data})
    assert op.attr_value("shape").shape.SerializeToString() == data


def test_reading_an_absent_attr_or_the_wrong_kind_is_refused(graph):
    op = ops.placeholder("float32").op
    with refused("'dtyp'", "Did you mean 'dtype'"):
        op.get_attr("dtyp")
    with refused("is a type"):
        op.get_attr("dtype", "int")


def test_inputs_imply_attrs_and_defaults_are_stored(graph):
    x, flag = ops.constant([1.0]), ops.constant(True)
    concat = graph.create_op("Concat", [0, [x, x]])
    assert (concat.get_attr("T"), concat.get_attr("N")) == ("float32", 2)
    check = graph.create_op("Assert", [flag, [flag, x, ops.constant(1)]])
    assert check.get_attr("T") == ["bool", "float32", "int32"]
    assert check.node_def.attr["summarize"].i == 3


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "mention"),
    [
        ("Neg", "", {}, "takes 1 inputs"),
        ("Neg", "ff", {}, "takes 1 inputs"),
        ("AddN", "f", {}, "list of tensors"),
        ("AddV2", "fi", {}, "makes T"),
        ("Neg", "f", {"T": "int32"}, "attr 'T'"),
        ("LeakyRelu", "f", {"alpha": "small"}, "alpha"),
        ("Sqrt", "i", {}, "cannot be int32"),
        ("Cast", "f", {}, "DstT"),
        ("Neg", "o", {}, "not part of this graph"),
    ],
)
def test_a_call_that_breaks_the_signature_is_refused(graph, op_type, inputs, attrs, mention):
    other = ow.Graph().create_op("Placeholder", attrs={"dtype": "float32"}).outputs[0]
    tensors = {"f": ops.constant(1.0), "i": ops.constant(1), "o": other}
    with refused(op_type, mention):
        graph.create_op(op_type, [tensors[letter] for letter in inputs], attrs)


def test_a_list_has_its_minimum_length(graph):
    with refused("at least 1"):
        graph.create_op("AddN", [[]], {"T": "float32"})


def test_a_plain_tensor_cannot_be_a_ref_but_a_ref_can_be_read(graph):
    variable = ops.raw.VariableV2(shape=[], dtype="float32")
    assert variable.dtype.is_ref and (-variable).op.get_attr("T") == "float32"
    with refused("float32_ref"):
        ops.raw.Assign(ops.constant(1.0), 2.0)


def test_an_operation_describes_itself(graph):
    x, first = ops.placeholder("float32", [4], "x"), ops.no_op()
    with graph.control_dependencies([first]), graph.device("/cpu:0"):
        split = graph.create_op("Split", [0, x], {"num_split": 2}, name="split")
    assert (split.name, split.type, split.device) == ("split", "Split", "/cpu:0")
    assert x.consumers == [split] and first.control_outputs == [split]
    assert split.control_inputs == (first,) and split.inputs[1] is x
    assert (split.input_length("value"), split.output_length("output")) == (1, 2)
    with refused("'outputs'"):
        split.output_length("outputs")


def test_a_removed_op_cannot_be_built(graph):
    with refused("version 7", code=ow.Code.UNIMPLEMENTED):
        ops.raw.TopK([1.0], k=1)


def test_equal_graphs_give_equal_bytes_in_creation_order():
    def build():
        with ow.Graph().as_default() as graph:
            ow.trace(lambda x: x * 2)(ops.placeholder("float32", [], "z"))
            ops.no_op("a")
        return graph

    assert snapshot(build()) == snapshot(build())
    graph_def = build().as_graph_def()
    assert [node.name for node in graph_def.node] == ["z", "PartitionedCall", "a"]
    assert (len(graph_def.library.function), graph_def.versions.producer) == (1, 2474)


def test_ops_on_a_graphs_tensors_join_it_outside_as_default():
    x = ow.Graph().create_op("Placeholder", attrs={"dtype": "float32"}).outputs[0]
    assert ow.Session(x.graph).run(x * 2 + 1, {x: 3}) == 7


def test_to_networkx_has_an_edge_for_each_input(graph):
    x = ops.placeholder("float32", [2], "x")
    with graph.control_dependencies([ops.no_op("first")]):
        ops.add(x, x, name="sum")
    edges = [(a, b, data["control"]) for a, b, data in graph.to_networkx().edges(data=True)]
    assert sorted(edges) == [("first", "sum", True), ("x", "sum", False), ("x", "sum", False)]


def test_a_missing_name_gets_a_suggestion(graph):
    with graph.name_scope("model"):
        ops.placeholder("float32", name="input")
    with refused("model/input:0", code=ow.Code.NOT_FOUND):
        graph["input:0"]


def test_a_node_cannot_claim_countless_outputs(graph):
    with refused("limits.node_outputs", code=ow.Code.RESOURCE_EXHAUSTED):
        ops.raw.Unpack(ops.placeholder("float32"), num=10**6)


def test_an_attr_placeholder_outside_a_function_cannot_run(graph):
    with refused("placeholder"):
        ow.Session(graph).run(ops.raw.LeakyRelu(1.0, alpha=ow.AttrPlaceholder("slope")))


def test_device_blocks_complete_one_another_and_none_withdraws_them(graph):
    with graph.device("/job:a/cpu:0"), graph.device("CPU:1"):
        assert ops.no_op().device == "/job:a/device:CPU:1"
        assert graph.create_op("NoOp", device="CPU:2").device == "CPU:2"
        with graph.device(None):
            assert ops.no_op().device == ""


def test_none_clears_the_control_dependencies_of_outer_blocks(graph):
    with graph.control_dependencies([ops.no_op()]), graph.control_dependencies(None):
        assert ops.no_op().control_inputs == ()


def test_dtypes_shapes_and_tensors_answer_to_tensorflows_names(graph):
    ref = ops.raw.VariableV2(shape=[2, 3], dtype="float32")
    assert ref.dtype.base_dtype == "float32" and ref.dtype.as_datatype_enum == 101
    assert ref.dtype.as_numpy_dtype is np.float32 and ref.shape.num_elements() == 6
    indices = ops.top_k(ref, index_type="int64").indices
    assert (indices.value_index, indices.dtype) == (1, "int64")
    with refused("no value until its graph runs"):
        indices.numpy()
