"""Shapes, values and contents follow an edit in place."""

import random

import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops
from opweave.graph import inference
from opweave.graph.tolerant_import import load_graph
from support.graphs import loop, refused


def slope(y, x, value):
    (gradient,) = ow.gradients(y, x)
    return ow.Session(x.graph).run(gradient, {x: value})


def test_a_gradient_follows_a_wider_placeholder(graph):
    x = ops.placeholder("float32", [2])
    y = ops.reduce_mean(ops.relu(x))
    x.op.set_attr("shape", [None])
    assert slope(y, x, np.ones(4)).tolist() == [0.25] * 4


@pytest.mark.parametrize("size", [3, 20_000])
def test_known_values_follow_a_constant(graph, size):
    source = ops.constant(np.ones(size, np.float32))
    total = ops.cast(ops.reduce_max(abs(-source)), "int32")
    filled = ops.zeros([total, 2])
    assert filled.shape == [1, 2]
    source.op.set_attr("value", np.full(size, 5, np.float32))
    assert (edit.known_value(total), filled.shape) == (5, [5, 2])
    source.consumers[0].update_input(0, ops.placeholder("float32", [size]))
    assert (edit.known_value(total), filled.shape) == (None, [None, 2])


def test_a_value_that_nobody_had_asked_for_follows_too(graph):
    source = ops.constant(1)
    last = (source + 1) * 2 + 3
    source.op.set_attr("value", np.int32(10))
    assert edit.known_value(last) == 25


def test_the_contents_of_variables_and_lists_follow(graph):
    handle = ops.raw.VarHandleOp(dtype="float32", shape=[2])
    read = ops.raw.ReadVariableOp(ops.identity(handle), dtype="float32")
    items = ops.raw.TensorListFromTensor(ops.stack([read, read]), ops.shape(read))
    item = ops.raw.TensorListGetItem(items, 0, -1, element_dtype="float32")
    assert item.shape == [2]
    handle.op.set_attr("shape", [5])
    assert read.shape == item.shape == [5]


def test_a_misfit_downstream_claims_nothing_until_it_is_mended(graph):
    a, b = ops.placeholder("float32", [2]), ops.placeholder("float32", [2])
    y = -ops.add(a, b, name="sum")
    session = ow.Session(graph)
    session.run(y, {a: [1, 1], b: [1, 1]})
    a.op.set_attr("shape", [3])
    assert y.shape.rank is None
    with refused("'sum'"):
        session.run(y, {a: [1, 1, 1], b: [1, 1]})
    b.op.set_attr("shape", [3])
    assert y.shape == [3]
    assert session.run(y, {a: [1, 1, 1], b: [1, 1, 1]}).tolist() == [-2] * 3


def test_a_refused_edit_changes_no_fact(graph):
    x = ops.placeholder("float32", [2, 3])
    product = ops.matmul(x, ops.ones([3, 4]))
    y = -product
    before = graph.as_graph_def(add_shapes=True)
    with refused("inner dimensions"):
        product.op.set_attr("transpose_a", True)
    with refused("int32"):
        x.op.set_attr("dtype", "int32")
    assert (y.shape, graph.as_graph_def(add_shapes=True)) == ([2, 4], before)


def test_set_shape_holds_until_the_shape_may_have_changed(graph):
    x = ops.placeholder("float32", [None, None, None, 1])
    active = ops.raw.LeakyRelu(x)
    conv = ops.conv2d(active, np.ones((1, 1, 1, 1), "f"), 1, "SAME")
    y = ops.relu(conv)
    y.set_shape([None, 8, 8, 1])
    active.op.set_attr("alpha", 0.5)
    conv.op.set_attr("_note", 1)
    conv.op.update_input(0, -x)
    x.op.set_attr("shape", [2, None, None, 1])
    assert y.shape == [2, 8, 8, 1]
    conv.op.set_attr("strides", [1, 2, 2, 1])
    assert y.shape == [2, None, None, 1]
    y.set_shape([2, 4, 4, 1])
    x.op.set_attr("shape", [2, 6, 6, 1])
    assert y.shape == [2, 3, 3, 1]


@pytest.mark.parametrize("is_strict", [False, True])
def test_recorded_shapes_go_when_they_are_outdated(graph, is_strict):
    ops.relu(ops.placeholder("float32", [1, 3], name="x"), name="y")
    ops.relu(ops.placeholder("float32", [7]), name="other")
    copy = ow.Graph() if is_strict else load_graph(graph.as_graph_def(add_shapes=True))
    if is_strict:
        copy.import_graph_def(graph.as_graph_def(add_shapes=True))
    copy["x"].set_attr("shape", [None, 3])
    assert copy["y:0"].shape == load_graph(copy.as_graph_def())["y:0"].shape == [None, 3]
    assert is_strict or "_output_shapes" in copy["other"].node_def.attr


def _doubled_mean(x):
    return x * 2, ops.reduce_mean(x * x)


def _in_branch(x):
    return ow.cond(ops.reduce_sum(x) > 0, lambda: _doubled_mean(x), lambda: _doubled_mean(-x))


def _in_loop(x):
    def step(i, *_):
        return i + 1, *_doubled_mean(x)

    return ow.while_loop(lambda i, *_: i < 2, step, (0, x, 0.0), [[], [None], []])[1:]


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    "build", [ow.trace(_doubled_mean), _in_branch, _in_loop, ow.trace(_in_branch)]
)
def test_facts_and_gradients_follow_through_functions(graph, build, is_loaded):
    doubled, mean = build(ops.placeholder("float32", [2], name="x"))
    ops.identity(doubled, name="doubled"), ops.identity(mean, name="mean")
    edited = load_graph(graph.as_graph_def(add_shapes=True)) if is_loaded else graph
    edited["x"].set_attr("shape", [4])
    for version in (load_graph(edited.as_graph_def()), edited):
        assert version["doubled:0"].shape.is_compatible_with([4])
        assert slope(version["mean:0"], version["x:0"], np.ones(4)).tolist() == [0.5] * 4
    assert edited["doubled:0"].shape == [4]


def test_a_function_can_be_called_again_after_its_shapes_were_dropped(graph):
    function = ow.trace(_doubled_mean)
    x = ops.placeholder("float32", [2])
    function(x)
    x.op.set_attr("shape", [3])
    assert function(ops.placeholder("float32", [2]))[0].shape == [2]


def test_a_back_edge_outdates_what_was_said_of_a_loop(graph):
    start = ops.placeholder("float32", [2])
    copies = ops.constant([1])
    (result,) = loop(
        "f",
        lambda x, n, limit: ops.size(x) < limit,
        lambda x, n, limit: [ops.tile(x, n)],
        [start],
        [copies, ops.constant(8)],
    )
    for op in graph:
        if op.type in ("Merge", "Tile", "Exit", "NextIteration"):
            op.outputs[0].set_shape([2])
    copies.op.set_attr("value", np.int32([2]))
    assert result.shape.rank is None
    assert ow.Session(graph).run(result, {start: [1, 1]}).shape == (8,)


def _function(build):
    with ow.Graph().as_default() as source:
        x = ops.placeholder("float32", [2])
        return ow.Function.from_graph(source, "f", [x], [build(x)])


def test_calls_follow_a_function_that_is_replaced(graph):
    x = ops.placeholder("float32", [2])
    y = -_function(ops.negative)(x)
    named = graph.create_op("f", [x]).outputs[0]
    session = ow.Session(graph)
    assert session.run(y, {x: [1, 2]}).tolist() == [1, 2]
    graph.library.remove("f")
    with refused("'f'", code=ow.Code.NOT_FOUND):
        session.run(y, {x: [1, 2]})
    graph.add_function(_function(ops.reduce_sum))
    assert y.shape == named.shape == []
    assert session.run([y, named], {x: [1, 2]}) == [-3, 3]


def test_adding_a_function_mends_the_loaded_nodes_that_call_it(graph):
    graph.add_function(function := _function(ops.negative))
    graph.create_op("f", [[1.0, 2.0]], name="call")
    graph_def = graph.as_graph_def()
    graph_def.ClearField("library")
    loaded = load_graph(graph_def)
    loaded.add_function(function)
    assert ow.Session(loaded).run("call:0").tolist() == [-1, -2]


@pytest.mark.parametrize("seed", range(25))
def test_an_edited_graph_knows_what_a_fresh_one_would(graph, seed):
    rng = random.Random(seed)
    shapes = [[2, 2], [None, 2], [None, None], [4, 2], [1, 2], None]
    tensors = [ops.placeholder("float32", [2, 2]) for _ in range(2)]
    axes = [ops.constant(0), ops.constant(1)]
    makers = [
        lambda a, b, axis: ops.reduce_sum(a, axis * 1, keepdims=True),
        lambda a, b, axis: ops.zeros(ops.shape(a) + axis),
        lambda a, b, axis: ops.concat([a, a], axis),
        lambda a, b, axis: ops.reduce_sum(a) + b,
        lambda a, b, axis: ops.transpose(a, [axis, 1 - axis]),
    ]
    for _ in range(12):
        tensors.append(rng.choice(makers)(*rng.choices(tensors, k=2), rng.choice(axes)))
    for _ in range(8):
        rng.choice(tensors[:2]).op.set_attr("shape", rng.choice(shapes))
        rng.choice(axes).op.set_attr("value", np.int32(rng.randrange(2)))
        fresh = load_graph(graph.as_graph_def())
        for tensor in tensors:
            assert tensor.shape == fresh[tensor.name].shape


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("kind", ["value", "insert", "bypass"])
def test_editing_every_node_of_a_chain_takes_linear_work(graph, monkeypatch, dtype, kind):
    chain = [ops.placeholder(dtype, [None])]
    for _ in range(200):
        chain.append(chain[-1] + 1)
    visits = []
    for module, name in ((inference, "infer"), (ow.graph.order, "sources_of")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, real=real: visits.append(1) or real(*x))
    for index, tensor in enumerate(chain[1:]):
        if kind == "value":
            tensor.op.inputs[1].op.set_attr("value", np.array(2, dtype))
        else:
            tensor.op.update_input(0, -chain[index] if kind == "insert" else chain[index // 2])
    for index, tensor in enumerate(chain[3:]):
        tensor.op.add_control_input(chain[index].op)
    assert len(visits) < 10 * len(chain)


@pytest.mark.parametrize("seed", range(5))
def test_just_the_edges_that_would_close_a_cycle_are_refused(graph, seed):
    rng = random.Random(seed)
    nodes = [ops.no_op() for _ in range(12)]
    for _ in range(60):
        reader, source = rng.choices(nodes, k=2)
        if reader in ow.graph.order.needed_by([source]):
            with refused("cycle"):
                reader.add_control_input(source)
        else:
            reader.set_control_inputs([*reader.control_inputs[-1:], source])
