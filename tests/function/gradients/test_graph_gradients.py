"""`gradients` on graphs, gradient links and the SymbolicGradient op."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw

SCALAR = ow.TensorSpec([], "float32")


@pytest.fixture
def graph(graph):
    ops.placeholder("float32", [], "x")
    return graph


def at(graph, fetches, x):
    with ow.Session(graph) as session:
        return session.run(fetches, {"x:0": x})


def function(body, count=1):
    return ow.trace(body).get_concrete_function(*[SCALAR] * count)


def test_paths_and_targets_are_summed_and_weighted(graph):
    x = graph["x:0"]
    square = x * x
    ys = [square * x, square]
    assert at(graph, ow.gradients(ys, [x, square]), 2) == [16, 3]
    assert at(graph, ow.gradients(ys, x, [None, 10.0]), 2) == [52]
    assert at(graph, ow.gradients(ys, [x, square], stop_gradients=[square]), 2) == [4, 3]
    assert at(graph, ow.gradients(x + 1, x, 5.0), 2) == [5]
    assert ow.gradients(square, [ys[0], ops.constant(1)]) == [None, None]


def test_a_long_chain_needs_no_recursion(graph):
    y = graph["x:0"]
    for _ in range(1501):
        y = -y
    assert at(graph, ow.gradients(y, graph["x:0"]), 2) == [-1]


def test_each_call_gets_a_scope_of_its_own(graph):
    x = graph["x:0"]
    y = ops.exp(x, "gradients_1/loaded")

    def scopes(**options):
        before = len(graph)
        ow.gradients(y, x, **options)
        return {op.name.split("/")[0] for op in list(graph)[before:]}

    assert [scopes(), scopes()] == [{"gradients"}, {"gradients_2"}]
    assert scopes(prefix="g") == scopes(prefix="g/sub") == {"g"}
    assert scopes(prefix="h/sub") == {"h"}
    for prefix in ("g", "h", "x"):
        with pytest.raises(ow.InvalidArgumentError, match=f"under, '{prefix}'"):
            scopes(prefix=prefix)


def test_a_failure_names_the_op_and_leaves_the_graph_as_it_was(graph):
    x = graph["x:0"]
    shuffled = ops.random_shuffle(x[None], name="mix")
    y = ow.while_loop(lambda y: y[0] < 9, lambda y: ops.exp(y), [ow.trace(ops.exp)(shuffled)])
    before = graph.as_graph_def()
    with pytest.raises(ow.NotFoundError, match=r"RandomShuffle 'mix', created at .*test_graph"):
        ow.gradients(y, x)
    assert graph.as_graph_def() == before
    assert at(graph, ow.gradients(y, shuffled), 3) == [pytest.approx([np.exp(3)])]


def test_an_unknown_op_in_a_file_is_not_taken_for_constant(graph, tmp_path):
    ops.exp(graph["x:0"], "y")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].op = "Mystery"
    graph_def.node.add(name="z", op="Neg", input=["y"]).attr["T"].type = 1
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    loaded = ow.load(tmp_path / "model.pb").graph
    with pytest.raises(ow.NotFoundError, match="Mystery"):
        ow.gradients(loaded["z:0"], loaded["x:0"])


def test_bad_requests_are_refused(graph):
    x = graph["x:0"]
    with pytest.raises(ow.InvalidArgumentError, match="cannot be the gradient of"):
        ow.gradients(x, x, [1.0, 2.0])
    with pytest.raises(ow.InvalidArgumentError, match="1 starting gradients for 2 targets"):
        ow.gradients([x, x], x, [1.0])
    with ow.Graph().as_default(), pytest.raises(ow.InvalidArgumentError, match="not part of"):
        ow.gradients(x, ops.constant(1.0))
    with pytest.raises(ow.InvalidArgumentError, match="GradientTape"):
        ow.gradients(np.float32(1), x)


def test_variables_of_both_kinds_have_gradients(graph):
    resource, ref = ow.Variable(3.0), raw.VariableV2(shape=[], dtype="float32")
    no, yes = raw.RefSwitch(raw.RefIdentity(ref), graph["x:0"] > 0)
    grads = ow.gradients(raw.RefMerge([no, yes]).output * resource * resource, [resource, ref])
    with ow.Session(graph) as session:
        session.run([resource.initializer, raw.Assign(ref, 5.0)])
        assert session.run(grads, {"x:0": 1}) == [30, 9]


def test_gradients_work_inside_a_trace():
    w = ow.Variable(3.0)
    grads = ow.trace(lambda x: ow.gradients(x * w * w, [x, w]))(ops.constant(2.0))
    assert list(map(float, grads)) == [9, 12]


def test_a_function_used_as_an_op_type_is_differentiated(graph):
    name = graph.add_function(function(lambda x: ops.exp(x * x) * 2))
    y = graph.create_op(name, [graph["x:0"]]).outputs[0]
    assert at(graph, [y, *ow.gradients(y, graph["x:0"])], 1) == pytest.approx([2 * np.e, 4 * np.e])


def test_a_function_that_calls_itself_is_refused(graph):
    function_def = function(ops.exp).function_def
    function_def.signature.name = function_def.node_def[0].op = "Again"
    function_def.node_def[0].attr.clear()
    output = function_def.signature.output_arg[0].name
    function_def.ret[output] = f"{function_def.node_def[0].name}:{output}:0"
    y = graph.create_op(graph.add_function(function_def), [graph["x:0"]]).outputs
    with pytest.raises(ow.UnimplementedError, match="calls itself"):
        ow.gradients(y, graph["x:0"])


def symbolic(f, inputs, count=1):
    return raw.SymbolicGradient(inputs, Tout=["float32"] * count, f=f)


def test_a_gradient_link_is_preferred_to_the_body(graph):
    x = graph["x:0"]
    name = graph.add_function(function(ops.square), function(lambda x, grad: grad * x * 7, 2))
    direct = graph.create_op(name, [x]).outputs[0]
    indirect = raw.PartitionedCall([x], Tout=["float32"], f=name)
    grads = [*ow.gradients(direct, x), *ow.gradients(indirect, x), *symbolic(name, [x, 1.0])]
    assert at(graph, grads, 2) == [14, 14, 14]


def test_a_link_of_the_wrong_form_is_refused(graph):
    name = graph.add_function(function(ops.square), function(ops.exp))
    with pytest.raises(ow.InvalidArgumentError, match="should take 1 inputs and 1 gradients"):
        ow.gradients(graph.create_op(name, [graph["x:0"]]).outputs, graph["x:0"])


def test_a_tape_follows_a_contexts_functions_and_links():
    with ow.Context() as context, context.as_default():
        plain = context.add_function(function(ops.square))
        linked = context.add_function(function(ops.exp), function(lambda x, grad: grad * 7, 2))
        slopes = [ow.grad(lambda x, f=f: ow.apply(f, [x]).outputs[0])(3.0) for f in (plain, linked)]
        assert list(map(float, slopes)) == [6, 7]


def symbolic_gradients(graph):
    x = graph["x:0"]
    name = graph.add_function(function(lambda a, b, unused: a * a * a * b, 3))
    of_function = symbolic(name, [x, x, x, 10.0], 3)
    return [*of_function, *symbolic(ow.FunctionRef("Square", {"T": np.float32}), [x, 1.0])]


def test_symbolic_gradient_differentiates_functions_and_ops(graph):
    grads = symbolic_gradients(graph)
    assert at(graph, grads, 2) == [240, 80, 0, 4]
    assert at(graph, ow.gradients(grads[1], graph["x:0"]), 2) == [120]


def test_symbolic_gradient_refuses_the_wrong_inputs(graph):
    grads = symbolic(graph.add_function(function(ops.square)), [graph["x:0"]])
    with pytest.raises(ow.InvalidArgumentError, match="gradients for its results"):
        at(graph, grads, 2)


@pytest.mark.tensorflow
def test_symbolic_gradient_means_the_same_to_tensorflow(graph):
    from support import oracle

    grads = symbolic_gradients(graph)
    assert oracle.run(graph, [x.name for x in grads], {"x:0": 2}) == at(graph, grads, 2)
