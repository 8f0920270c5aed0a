from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import ops, workbench
from support.graphs import FLOAT, loaded, node
from support.workbench import add, altered, calling, chain, results, saved_model, stateful

CASES = Path(__file__).parents[1] / "cases"


def kinds(source):
    return sorted((problem.kind, problem.node) for problem in workbench.check(source))


def neglected():
    def damage(nodes):
        nodes["x"].device = "/job:worker/device:GPU:1"
        nodes["y"].input.insert(0, "^x")
        nodes["net/active"].attr["_class"].list.s.extend([b"loc:@gone", b"loc:@x"])
        nodes["net/scaled"].attr["_output_shapes"].list.shape.add().dim.add(size=7)

    return altered(chain(), damage)


def badly_frozen():
    def freeze(nodes):
        for name in ("w", "other"):
            constant = nodes[nodes[f"{name}/Assign"].input[1]]
            nodes[name].CopyFrom(ow.protos.NodeDef(name=name, op="Const", attr=constant.attr))
        nodes["other/Assign"].op = "AssignSub"
        del nodes["other/Assign"].attr["validate_shape"]

    return altered(stateful(), freeze)


def channels_first():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [1, 2, 6, 5], name="x")
        layout = {"data_format": "NCHW", "strides": [1, 1, 2, 1], "padding": "SAME"}
        weights = np.random.default_rng(0).normal(size=(3, 2, 2, 4)).astype(np.float32)
        y = add(
            graph,
            "MaxPool",
            "pool",
            add(graph, "Conv2D", "conv", x, weights, **layout),
            ksize=[1, 1, 2, 3],
            **layout | {"strides": [1] * 4},
        )
        add(graph, "Conv2DBackpropInput", "y", [1, 2, 6, 5], weights, y, **layout)
    return graph


def test_sound_models_have_no_problems(tmp_path):
    for source in (chain(), calling(), stateful(), saved_model(tmp_path / "model")):
        assert kinds(source) == []


def test_every_problem_is_found_at_once_and_repaired():
    assert kinds(neglected()) == [
        ("device-pin", "x"),
        ("input-order", "y"),
        ("stale-colocation", "net/active"),
        ("stale-shape", "net/scaled"),
    ]
    repaired = workbench.fix(neglected()).graph
    assert kinds(repaired) == []
    assert repaired["net/active"].attrs["_class"] == ("loc:@x",)
    ow.Graph().import_graph_def(repaired.as_graph_def())


def test_ref_ops_on_frozen_variables_become_plain():
    assert kinds(badly_frozen()) == [("frozen-ref", "other/Assign"), ("frozen-ref", "w/Assign")]
    repaired = workbench.fix(badly_frozen()).graph
    assert results(repaired, ["w/Assign:0", "other/Assign:0", "init"]) == [3, 0, None]


def test_a_read_of_a_frozen_resource_becomes_plain():
    constant = "attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 4 } } }"
    dtype = FLOAT.replace("'T'", "'dtype'")
    graph = loaded(
        node("w", "Const", attrs=dtype + constant), node("y", "ReadVariableOp", "w", attrs=dtype)
    )
    assert results(workbench.fix(graph).graph, "y:0") == 4


def test_channels_first_ops_are_transposed():
    repaired = workbench.fix(channels_first())
    assert (len(kinds(channels_first())), kinds(repaired)) == (3, [])
    assert workbench.diff_values(channels_first(), repaired).outputs == []


def test_optimizing_transposes_too_unless_told_not_to():
    assert kinds(workbench.optimize(channels_first()).graph) == []
    assert len(kinds(workbench.optimize(channels_first(), keep_layout=True).graph)) == 3


def test_pins_inside_functions_are_found_and_cleared():
    graph_def = calling().as_graph_def()
    graph_def.library.function[0].node_def[-1].device = "/gpu:0"
    graph = ow.Graph()
    graph.import_graph_def(graph_def)
    (problem,) = workbench.check(graph)
    assert (problem.kind, problem.function) == ("device-pin", *graph.library)
    assert kinds(workbench.fix(graph)) == []


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("refusals/attr_wrong_type", "invalid-node"),
        ("refusals/cycle_two_nodes", "invalid-node"),
        ("refusals/missing_input", "invalid-node"),
        ("refusals/tensor_content_too_short", "invalid-node"),
        ("refusals/shapes_incompatible_static", "shape-mismatch"),
        ("refusals/function_ret_unknown_node", "invalid-function"),
        ("refusals/variable_uninitialised_resource", "no-value"),
        ("reports/table_filler_pruned", "no-value"),
        ("reports/unknown_op_needed", "unknown-op"),
    ],
)
def test_what_has_no_single_remedy_is_reported_and_left(case, kind):
    (path,) = (CASES / case).glob("*.pb*")
    for source in (path, workbench.fix(path)):
        (problem, *_) = workbench.check(source)
        assert (problem.kind, problem.is_fixable) == (kind, False)
        assert problem.remedy


@pytest.mark.parametrize("case", ["function_missing", "function_wrong_arg_count"])
def test_a_bad_call_is_reported(case):
    assert workbench.check(*(CASES / "refusals" / case).glob("*.pb*"))


def test_a_missing_kernel_matters_only_if_a_signature_needs_it():
    model = ow.Model(chain())
    add(model.graph, "CrossReplicaSum", "summed", model.graph["y:0"], [[0]])
    assert kinds(model) == [("no-kernel", "summed")]
    model.add_signature("serve", {"x": "x:0"}, {"y": "y:0"})
    assert kinds(model) == []


def test_a_missing_or_damaged_checkpoint_is_reported(tmp_path):
    folder = saved_model(tmp_path / "model")
    for path in (folder / "variables").glob("*.data*"):
        path.write_bytes(b"\1" * path.stat().st_size)
    assert kinds(folder) == [("no-value", None)]
    (folder / "variables" / "variables.index").unlink()
    assert "no checkpoint" in workbench.check(folder)[0].message


def test_a_signature_that_misdescribes_a_tensor_is_corrected(tmp_path):
    model = ow.load(saved_model(tmp_path / "model"))
    model.metadata.proto.signature_def["serving_default"].inputs["x"].tensor_shape.dim.add(size=9)
    assert [kind for kind, _ in kinds(model)] == ["signature"]
    assert kinds(workbench.fix(model)) == []
    assert kinds(model)


@pytest.mark.tensorflow
@pytest.mark.parametrize("make", [neglected, badly_frozen, channels_first])
def test_tensorflow_runs_what_was_repaired(tf, make):
    feeds = {"x:0": workbench.sample_inputs(make(), outputs="y")["x"]}

    def in_tensorflow(graph):
        graph_def = tf.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(graph_def, name="")
            return session.run("y:0", feeds)

    if make is not channels_first:  # Whether that runs depends on how TensorFlow was built.
        with pytest.raises(ValueError):
            in_tensorflow(make())
    actual = in_tensorflow(workbench.fix(make()).graph)
    np.testing.assert_allclose(actual, results(make(), "y:0", feeds), 1e-4, 1e-5)
