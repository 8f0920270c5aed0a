"""Inspecting, running, converting and comparing."""

import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops, workbench
from support.graphs import feed, loaded, node, refused
from support.workbench import (
    X,
    add,
    altered,
    branching,
    calling,
    chain,
    convolutional,
    looping,
    saved_model,
    stateful,
)


def outputs_of(source):
    return [info.name for info in workbench.inspect(source).outputs]


def test_a_summary_of_a_text_graph(tmp_path):
    ow.save(convolutional(), tmp_path / "model.pbtxt")
    summary = workbench.inspect(tmp_path / "model.pbtxt")
    assert summary.format == "GraphDef (text)"
    assert summary.inputs == [("image:0", "float32", [None, 6, 6, 2], False)]
    assert summary.outputs == [("features:0", "float32", [None, 6, 6, 4], False)]
    assert (summary.parameter_count, summary.parameter_bytes) == (72 + 5 * 4, 368)
    assert summary.op_counts["Conv2D"] == 1


def test_a_summary_of_a_saved_model(tmp_path):
    summary = workbench.inspect(saved_model(tmp_path / "model"))
    assert (summary.format, summary.tags, summary.parameter_count) == (
        "SavedModel (binary)",
        ["serve"],
        6,
    )
    assert summary.signatures["serving_default"].inputs["x"].shape == [None, 3]
    assert summary.op_counts["Tanh"] == 1


def test_likely_outputs_leave_out_the_machinery():
    assert outputs_of(branching()) == ["y:0", "side:0"]
    assert outputs_of(looping()) == ["y:0"]
    graph = stateful()
    with graph.as_default():
        slope = ops.multiply(graph["y:0"], 2.0, name="gradients/y_grad/Mul")
        add(graph, "ApplyGradientDescent", "step", graph["w:0"], 0.1, ops.reduce_sum(slope))
    assert outputs_of(graph) == ["y:0", "z:0"]


def test_a_branch_is_closed_though_its_switches_read_the_condition_differently():
    graph = branching()
    graph["gate"].update_input(1, add(graph, "Identity", "pred_id", graph["training:0"]))
    assert outputs_of(graph) == ["y:0", "side:0"]


def test_ops_with_no_kernel_are_listed():
    graph = loaded(feed("x"), node("y", "Vendor", "x"))
    assert workbench.inspect(graph).missing_kernels == ["Vendor"]


def test_search_by_name_and_type():
    assert [x.name for x in workbench.find(chain(), "NET/", op_type="re*")] == ["net/active"]
    assert [x.name for x in workbench.find(chain(), "?")] == ["x", "y"]
    (found,) = workbench.find(calling(), op_type="tanh")
    assert (found.function, found.outputs[0].shape) == (*calling().library, [2, 2])


def test_a_run_goes_by_keys_and_reaches_inside_calls(tmp_path):
    folder = saved_model(tmp_path / "model")
    hidden = np.tanh(X @ np.full((3, 2), 0.2))
    np.testing.assert_allclose(workbench.run(folder, {"x": X})["score"], hidden * 3, 1e-6)
    np.testing.assert_allclose(workbench.run(folder, {"x": X}, "hidden")["hidden"], hidden, 1e-6)
    with refused("Did you mean 'score'", code=ow.Code.NOT_FOUND):
        workbench.run(folder, {"x": X}, "scores")


def test_a_profile_names_the_steps():
    timings = workbench.profile(calling(), {"x": X}, backend="numpy")
    assert timings
    assert [x.seconds for x in timings] == sorted((x.seconds for x in timings), reverse=True)


def test_samples_are_seeded_and_fit_the_model(graph):
    x = ops.placeholder("float32", None, name="x")
    ops.log(x @ np.eye(7, dtype=np.float32), name="y")
    first, again, other = (workbench.sample_inputs(graph, seed=x)["x"] for x in (1, 1, 2))
    assert (first.shape, first.dtype, first.min() > 0) == ((1, 7), np.float32, True)
    assert first.tolist() == again.tolist() != other.tolist()
    assert workbench.sample_inputs(graph, shapes={"x:0": [5, 7]})["x"].shape == (5, 7)


@pytest.mark.parametrize("make", [calling, stateful, saved_model])
def test_conversions_keep_the_results(make, tmp_path):
    source = first = make(tmp_path / "first") if make is saved_model else make()
    for name in ("a.pbtxt", "b.pb", "c", "d", "e.pb"):
        workbench.convert(source, tmp_path / name)
        source = tmp_path / name
        assert workbench.diff_values(first, source).outputs == []
    assert ow.load(tmp_path / "c").signatures["serving_default"].inputs.keys() == {"x"}


def test_structural_differences():
    edited = edit.replace(chain(), {"net/active": lambda op: ops.abs(op.inputs[0])})
    edited = edit.replace(edit.rename(edited, {"x": "z"}), {"y/y": 4.0})
    found = {(x.change, x.name): x.detail for x in workbench.diff(chain(), edited)}
    assert found["removed", "x"] == found["added", "z"] == "Placeholder"
    assert found["changed", "net/active"] == "op: 'Relu' -> 'Abs'"
    assert found["changed", "y/y"] == "attr value: 1.0 against 4.0"


def test_what_cannot_matter_is_no_difference():
    def respell(nodes):
        del nodes["conv"].attr["dilations"]
        nodes["conv"].input[0] += ":0"
        nodes["conv"].attr["_output_shapes"].list.shape.add(unknown_rank=True)

    assert workbench.diff(convolutional(), altered(convolutional(), respell)) == []


def test_checkpoints_are_compared_and_the_first_tensor_to_diverge_is_named(tmp_path):
    a, b = saved_model(tmp_path / "a"), saved_model(tmp_path / "b", scale=3.0)
    assert [x.kind for x in workbench.diff(a, b)] == ["variable"]
    comparison = workbench.diff_values(a, b)
    assert [x.name for x in comparison.outputs] == ["score"]
    assert comparison.first.problem.startswith("6 of 6 values differ by up to 0.1")


def test_a_divergence_is_traced_to_its_start():
    edited = edit.replace(chain(), {"net/active": lambda op: ops.abs(op.inputs[0])})
    assert workbench.diff_values(chain(), edited, {"x": X}).first.name == "net/active:0"
    assert workbench.diff_values(chain(), edited, {"x": abs(X)}).outputs == []


@pytest.mark.parametrize(
    ("a", "b", "agree"),
    [(np.nan, np.nan, True), (np.nan, 1, False), (np.inf, -np.inf, False), (1, 1.00001, True)],
)
def test_special_values(a, b, agree):
    graphs = [edit.bind(chain(), {"x": [[1, 1, x]]}) for x in (a, b)]
    assert (not workbench.diff_values(*graphs).outputs) == agree


def test_inputs_and_outputs_are_paired_though_renamed_or_bound():
    assert workbench.diff_values(chain(), edit.rename(chain(), {"x": "a", "y": "b"})).outputs == []
    bound = edit.bind(branching(), {"training": True})
    assert workbench.diff_values(bound, branching(), {"training": True}).outputs == []
    assert workbench.diff_values(bound, branching(), {"training": False}).outputs


def test_random_ops_draw_alike_on_both_sides(graph):
    add(graph, "RandomUniform", "y", [50], dtype="float32")
    assert workbench.diff_values(graph, graph).outputs == []
