import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops
from support.graphs import feed, loaded, node, refused
from support.workbench import (
    X,
    add,
    altered,
    branching,
    calling,
    chain,
    looping,
    results,
    stateful,
    types,
)


def test_a_cut_keeps_names_and_inferred_shapes_and_leaves_the_original():
    graph = chain()
    before = graph.as_graph_def()
    part = edit.cut(graph, "net/scaled", "net/active:0")
    assert types(part) == ["Placeholder", "Relu"]
    assert part["net/scaled:0"].shape == [None, 3]
    assert results(part, "net/active:0", {"net/scaled:0": X}).tolist() == X.clip(0).tolist()
    assert graph.as_graph_def() == before


def test_a_cut_at_a_later_output_answers_to_its_name(graph):
    left, right = ops.split(ops.placeholder("float32", [4], name="x"), 2, name="halves")
    ops.subtract(left, right, name="y")
    part = edit.cut(graph, "halves:1", "y")
    assert results(part, "y:0", {"x:0": [5, 6, 7, 8], "halves:1": [1, 1]}).tolist() == [4, 5]


def test_a_cut_cannot_enter_a_loop_or_unhinge_a_branch():
    with refused("'inside:0'", "the loop 'loop'"):
        edit.cut(looping(), "inside", "y")
    with refused("Merge 'merge'"):
        edit.cut(branching(), "infer", "y")
    with refused("net/active", code=ow.Code.NOT_FOUND):
        edit.prune(chain(), "active")


def test_pruning_keeps_a_whole_loop_and_control_inputs(graph):
    assert results(edit.prune(looping(), "exit"), "exit:0", {"x:0": 3}) == 192
    add(graph, "Assert", "guard", ops.placeholder("bool", [], name="ok"), [1])
    add(graph, "Identity", "y", 1.0, after=[graph["guard"]])
    assert types(edit.prune(graph, "y")) == ["Assert", "Identity", "Placeholder"]


def test_pruning_keeps_the_initializers_of_what_stays():
    pruned = edit.prune(stateful(), "y")
    assert "other" not in pruned
    with ow.Session(pruned) as session:
        session.run("init")
        assert session.run("y:0", {"x:0": X}).tolist() == (X * 3).tolist()


def test_pruning_drops_unused_functions_and_colocation_with_what_went():
    graph = calling()
    assert len(edit.prune(graph, "y").library) == 1
    graph["x"].colocate_with(graph["y"])
    pruned = edit.prune(graph, "x")
    assert (len(pruned.library), "_class" in pruned["x"].attrs) == (0, False)


def test_untouched_nodes_gain_no_default_attrs():
    graph = loaded(feed("x"), node("y", "MatMul", "x", "x"))
    assert list(edit.rename(graph, {"x": "z"})["y"].node_def.attr) == ["T"]


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({"net/active": lambda op: ops.abs(op.inputs[0])}, abs(X * 2) + 1),
        ({"net/active:0": lambda tensor: tensor * tensor}, (X * 2).clip(0) ** 2 + 1),
        ({"net/active:0": "x:0"}, X + 1),
        ({"net/active": [[7, 8, 9]]}, np.float32([[8, 9, 10]])),
    ],
    ids=["node", "inserted", "name", "value"],
)
def test_a_replacement_takes_over_the_name_and_the_readers(replacements, expected):
    y, active = results(edit.replace(chain(), replacements), ["y:0", "net/active:0"], {"x:0": X})
    assert (y.tolist(), active.tolist()) == (expected.tolist(), (expected - 1).tolist())


def test_one_output_of_several_is_replaced(graph):
    left, right = ops.split(ops.placeholder("float32", [2], name="x"), 2, name="halves")
    ops.subtract(left, right, name="y")
    edited = edit.replace(graph, {"halves:1": lambda half: half * 10.0})
    assert results(edited, "y:0", {"x:0": [1, 2]}).tolist() == [-19]


def test_a_replacement_keeps_control_edges_both_ways(graph):
    first = graph.create_op("NoOp", name="first")
    middle = add(graph, "Neg", "middle", 1.0, after=[first])
    add(graph, "NoOp", "last", after=[middle])
    edited = edit.replace(graph, {"middle": 5.0})
    assert [op.name for op in edited["middle"].control_inputs] == ["first"]
    assert edited["last"].control_inputs == (edited["middle"],)


def test_a_replacement_stays_in_its_branch_and_its_loop():
    edited = edit.replace(branching(), {"infer": np.zeros((2, 3))})
    for training, expected in ((True, X * 10), (False, X * 0)):
        y = results(edited, "y:0", {"x:0": X, "training:0": training})
        assert y.tolist() == expected.tolist()
    tripling = edit.replace(looping(), {"doubled": lambda op: op.inputs[0] * 3.0})
    assert results(tripling, "y:0", {"x:0": 2}) == 162


@pytest.mark.parametrize(
    ("make", "replacements", "mention"),
    [
        (chain, {"net/scaled:0": "y:0"}, "cycle"),
        (chain, {"net/scaled:0": lambda x: ops.cast(x, "int32")}, "int32"),
        (chain, {"net/scaled:0": lambda x: chain()["x:0"]}, "another graph"),
        (looping, {"doubled:0": lambda x: x + x.graph["x:0"]}, "outside any loop"),
        (lambda: edit.inline(calling()), {"x": np.ones((2, 5))}, "inner dimensions"),
    ],
)
def test_a_replacement_that_would_break_the_graph_is_refused(make, replacements, mention):
    with refused(mention):
        edit.replace(make(), replacements)


def test_an_old_defect_does_not_block_an_edit():
    graph = loaded(feed("x"), node("y", "Neg", "x"), node("odd", "Vendor", "y", "gone"))
    assert edit.rename(graph, {"y": "z"})["odd"].node_def.input == ["z", "gone"]


@pytest.mark.parametrize(("value", "gone", "y"), [(True, "infer", X * 10), (False, "train", -X)])
def test_binding_drops_the_branch_that_dies(value, gone, y):
    bound = edit.bind(branching(), {"training": value})
    assert gone not in bound
    assert {"Switch", "Merge"}.isdisjoint(types(bound))
    actual, side = results(bound, ["y:0", "side:0"], {"x:0": X})
    assert (actual.tolist(), side) == (y.tolist(), int(value))


def test_binding_decides_a_functional_branch(graph):
    x = ops.placeholder("float32", [], name="x")
    flag = ops.logical_not(ops.placeholder("bool", [], name="flag"))
    ops.identity(ow.cond(flag, lambda: x + 1.0, lambda: x - 1.0), name="y")
    bound = edit.bind(graph, {"flag:0": True})
    assert (len(bound.library), results(bound, "y:0", {"x:0": 5})) == (1, 4)


def test_binding_leaves_a_loop_and_checks_the_value():
    assert results(edit.bind(looping(), {"x": 30}), "y:0") == 120
    with refused("cannot bind 'x'", "[?, 3]"):
        edit.bind(chain(), {"x": [1, 2]})
    with refused("not a placeholder", "'x'"):
        edit.bind(chain(), {"y": 1})


def test_renaming_follows_edges_scopes_and_colocation():
    graph = chain()
    graph["y"].colocate_with(graph["net/active"])
    renamed = edit.rename(graph, {"x": "y", "y": "x", "net/": "body/"})
    assert renamed["x"].attrs["_class"] == ("loc:@body/active",)
    assert results(renamed, "x:0", {"y:0": X}).tolist() == ((X * 2).clip(0) + 1).tolist()
    with refused("2 nodes the name 'y'"):
        edit.rename(graph, {"x": "y"})
    with refused("not a valid node name"):
        edit.rename(graph, {"x": "a b"})


def test_resizing_forgets_recorded_shapes_and_looks_into_functions():
    graph = ow.Graph()
    graph.import_graph_def(calling().as_graph_def(add_shapes=True))
    graph = altered(graph, lambda nodes: nodes["y"].attr["_output_shapes"].list.shape.add())
    resized = edit.resize_inputs(graph, {"x": [None, 3]})
    assert b"_output_shapes" not in resized.as_graph_def().SerializeToString()
    assert results(resized, "y:0", {"x:0": np.zeros((5, 3))}).shape == (5, 2)
    with refused("MatMul", "inner dimensions"):
        edit.resize_inputs(graph, {"x": [2, 4]})


@edit.rewrite("Tanh")
def tanh_as_sigmoid(op):
    return ops.sigmoid(op.inputs[0] * 2.0) * 2.0 - 1.0


def test_a_rewrite_reaches_into_functions():
    graph = calling()
    rewritten = edit.apply_rewrites(graph, [tanh_as_sigmoid])
    assert not ow.workbench.find(rewritten, op_type="Tanh")
    assert ow.workbench.find(graph, op_type="Tanh")
    expected, actual = (results(x, "y:0", {"x:0": X / 10}) for x in (graph, rewritten))
    np.testing.assert_allclose(actual, expected, 1e-6)


def test_a_rewrite_can_replace_an_op_that_nobody_knows():
    graph = loaded(feed("x"), node("odd", "VendorSquare", "x"), node("y", "Neg", "odd"))
    rule = edit.rewrite("VendorSquare")(lambda op: ops.square(op.inputs[0]))
    assert results(edit.apply_rewrites(graph, [rule]), "y:0", {"x:0": 3}) == -9


def test_a_rewrite_that_declines_leaves_nothing_behind():
    @edit.rewrite("Relu")
    def declining(op):
        ops.abs(op.inputs[0])

    assert not ow.workbench.diff(chain(), edit.apply_rewrites(chain(), [declining]))
    with refused("@rewrite"):
        edit.apply_rewrites(chain(), [print])


def test_tensors_and_operations_stand_for_their_names():
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [1], name="x")
        y = ops.negative(ops.relu(x), name="y")
    pairs = [
        (edit.prune(graph, y), edit.prune(graph, "y:0")),
        (edit.cut(graph, [y.op.inputs[0]], y.op), edit.cut(graph, "Relu:0", "y")),
        (edit.bind(graph, {x: [2]}), edit.bind(graph, {"x": [2]})),
        (edit.replace(graph, {y: ops.abs}), edit.replace(graph, {"y:0": ops.abs})),
        (edit.rename(graph, {y.op: "z"}), edit.rename(graph, {"y": "z"})),
        (edit.resize_inputs(graph, {x: [2]}), edit.resize_inputs(graph, {"x": [2]})),
    ]
    assert all(a.as_graph_def() == b.as_graph_def() for a, b in pairs)
    assert ow.workbench.run(graph, {x: [2]}, y)["y"] == [-2]
    assert ow.workbench.diff_values(graph, graph, {x: [2]}, [y]).outputs == []
    assert ow.workbench.optimize(graph, x, y, shapes={x: [3]}).graph["y:0"].shape == [3]
    with refused("expected a name"):
        edit.prune(graph, 3)
