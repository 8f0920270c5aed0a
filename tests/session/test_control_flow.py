"""If, Case and While as a file may state them, and loops and branches of Switch and Merge."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw
from support.graphs import loop, planned_types, refused


@pytest.fixture(params=[True, False], ids=["optimized", "plain"])
def run(graph, request):
    return ow.Session(graph, optimize=request.param).run


def function(python_function, *dtypes):
    return ow.trace(python_function).get_concrete_function(*[ow.TensorSpec([], x) for x in dtypes])


def returning(value):
    return function(lambda: value)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [(0, 0), (2.5, 1), (b"", 0), (b"a", 1), ([0], 1), ([], 0), (False, 0)],
)
def test_if_has_pythons_idea_of_truth(run, condition, expected):
    constant = ops.constant(condition)
    for tensor in (constant, ops.placeholder(constant.dtype)):
        (y,) = raw.If(
            tensor, [], Tout=["int32"], then_branch=returning(1), else_branch=returning(0)
        )
        assert run(y, None if tensor is constant else {tensor: condition}) == expected


@pytest.mark.parametrize(("index", "expected"), [(1, 1), (3, 2), (-1, 2)])
def test_case_out_of_range_takes_the_last_branch(run, index, expected):
    x = ops.placeholder("int32")
    (y,) = raw.Case(x, [], Tout=["int32"], branches=[returning(n) for n in range(3)])
    assert run(y, {x: index}) == expected


def test_a_function_with_the_wrong_results_is_refused(run):
    flag = ops.placeholder("bool")
    (y,) = raw.If(flag, [], Tout=["int32"], then_branch=returning(1), else_branch=returning(1.0))
    assert run(y, {flag: True}) == 1
    with refused("returns [float32]", "[int32]"):
        run(y, {flag: False})
    (z,) = raw.While(
        [0], cond=function(lambda i: i < 1, "int32"), body=function(lambda i: (i, i), "int32")
    )
    with refused("should return [int32]"):
        run(z)


def test_the_untaken_side_of_a_switch_is_dead(graph, run):
    flag = ops.placeholder("bool", [])
    false, true = raw.Switch(1, flag)
    with graph.control_dependencies([ops.identity(true)]):
        waiting = ops.constant(5)
    failing = ops.identity(false) // 0
    merge = raw.Merge([false - 1, waiting])
    assert run([merge, failing.op], {flag: True}) == [(5, 1), None]
    assert run(merge, {flag: False}) == (0, 0)
    for dead in (false, waiting):
        with refused(dead.name, "dead"):
            run(dead, {flag: dead is false})


def test_a_merge_of_dead_values_is_dead_and_a_trigger_fires_anyway(graph, run):
    flag = ops.placeholder("bool", [])
    true = raw.Switch(1, flag).output_true
    merged = raw.Merge([true, -true]).output
    with graph.control_dependencies([merged]):
        trigger = raw.ControlTrigger()
        despite = raw.Merge([flag]).output
    with graph.control_dependencies([trigger]):
        after = ops.constant(7)
    assert run([after, despite], {flag: False}) == [7, False]
    with refused("dead"):
        run(merged, {flag: False})


each_form = pytest.mark.parametrize("usual", [True, False])


@each_form
@pytest.mark.parametrize(("count", "expected"), [(0, 0), (4, 6), (1500, 1500 * 1499 // 2)])
def test_a_loop_of_switch_and_merge(graph, run, usual, count, expected):
    n = ops.placeholder("int32", [])
    _, total = loop(
        "sum",
        lambda i, s, n, one: i < n,
        lambda i, s, n, one: (i + one, s + i),
        [0, 0],
        [n, 1],
        with_loop_cond=usual,
    )
    assert run(total, {n: count}) == expected
    assert ("While" if usual else "_Frame") in planned_types(ow.Session(graph), total, {n: 1})


@each_form
@pytest.mark.parametrize("inner_usual", [True, False])
def test_each_entry_into_a_nested_loop_starts_afresh(run, usual, inner_usual):
    def outer(i, total, limit, one):
        inner = lambda j, s, i, one: (j + one, s + one)  # noqa: E731
        _, total = loop(
            "inner",
            lambda j, s, i, one: j < i,
            inner,
            [i - i, total],
            [i, one],
            with_loop_cond=inner_usual,
        )
        return i + one, total

    _, total = loop(
        "outer", lambda i, s, n, one: i < n, outer, [0, 0], [5, 1], with_loop_cond=usual
    )
    assert run(total) == 0 + 1 + 2 + 3 + 4


@each_form
def test_a_loop_with_dead_inputs_has_dead_exits(run, usual):
    flag = ops.placeholder("bool", [])
    false, true = raw.Switch(1, flag)
    (doubled,) = loop(
        "f", lambda x, n: x < n, lambda x, n: [x + x], [true], [true * 5], with_loop_cond=usual
    )
    result = raw.Merge([false, doubled]).output
    assert [run(result, {flag: value}) for value in (True, False)] == [8, 1]


def test_a_loop_can_update_a_ref_variable(graph, run):
    variable = raw.VariableV2(shape=[], dtype="int32")
    run(raw.Assign(variable, 0))
    inside = raw.RefEnter(variable, frame_name="f", is_constant=True)

    def body(i, limit, one):
        with graph.control_dependencies([raw.AssignAdd(inside, i)]):
            return [i + one]

    run(loop("f", lambda i, limit, one: i < limit, body, [0], [4, 1]))
    assert run(variable) == 6


def test_an_effect_that_waits_for_no_condition_also_runs_in_the_last_iteration(graph, run):
    count = ow.Variable(0)
    run(count.initializer)

    def condition(i, limit, one, handle):
        condition.effect = raw.AssignAddVariableOp(handle, i - i + one)
        return i < limit

    def body(i, limit, one, handle):
        with graph.control_dependencies([condition.effect]):
            return [i + one]

    run(loop("f", condition, body, [0], [3, 1, count.handle]))
    assert run(count) == 4


def test_frames_cannot_be_joined_fed_or_fetched(graph, run):
    (result,) = loop("f", lambda i, n: i < n, lambda i, n: [i + n], [0], [3])
    inside = graph["Merge:0"]
    with refused("different frames"):
        run(raw.Exit(inside + result))
    with refused("inside the loop 'f'"):
        run(inside)
    with refused():
        run(result, {inside: 1})


def test_a_loop_inside_a_function_can_be_called_twice(graph, run):
    with ow.Graph().as_default() as inner:
        x = ops.placeholder("int32", [])
        (y,) = loop("f", lambda i, n: i < n, lambda i, n: [i + i], [x], [x * 3])
        grow = ow.Function.from_graph(inner, "grow", [x], [y])
    assert run(grow(grow(1))) == 16


@pytest.mark.tensorflow
def test_tensorflow_1_loops_branches_and_their_gradients(tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as theirs, v1.Session() as session:
            x = v1.placeholder("float32", [None, 2], "x")

            def step(state, row):
                branch = tf.cond(row[0] > 0, lambda: tf.sin(state), lambda: state * row)
                return tf.while_loop(
                    lambda i, y: i < 2, lambda i, y: (i + 1, tf.tanh(y + row)), (0, branch)
                )[1]

            y = tf.scan(step, x)
            fetches = [y.name, tf.gradients(tf.reduce_sum(y), x)[0].name]
            feeds = {"x:0": np.float32([[1, 2], [-1, 0.5], [0.3, 0.1]])}
            expected = session.run(fetches, feeds)
    finally:
        v1.enable_control_flow_v2()
    graph = ow.Graph()
    graph.import_graph_def(theirs.as_graph_def())
    for options in ({"optimize": False}, {"backend": "numpy"}, {"backend": "native"}):
        session = ow.Session(graph, **options)
        for _ in range(4):
            np.testing.assert_allclose(session.run(fetches, feeds), expected, rtol=1e-4)


def test_a_ref_can_be_a_loop_variable(graph, run):
    variable = raw.VariableV2(shape=[], dtype="int32")
    run(raw.Assign(variable, 1))
    entered = raw.RefEnter(variable, frame_name="f")
    merge = raw.RefMerge([entered, entered]).output
    limit = raw.Enter(9, frame_name="f", is_constant=True)
    false, true = raw.RefSwitch(merge, raw.LoopCond(merge < limit))
    merge.op.update_input(1, raw.RefNextIteration(raw.AssignAdd(raw.RefIdentity(true), true)))
    assert (run(raw.RefExit(false)), run(variable)) == (16, 16)


def test_the_helpers_of_lowered_branches(run):
    assert run([raw.ToBool(b""), raw.ToBool([0])]) == [False, True]
    assert run(raw.FakeParam(dtype="int32", shape=[2, None])).shape == (2, 0)


def branch(flag, then, otherwise, *values):
    """A conditional as TensorFlow 1 builds it."""
    switches = [raw.Switch(x, flag) for x in values]
    results = (
        otherwise(*[x.output_false for x in switches]),
        then(*[x.output_true for x in switches]),
    )
    return raw.Merge(list(results)).output


def test_branches_become_if_nodes_when_nested_or_in_sequence(graph):
    x, p, q = (ops.placeholder(dtype, []) for dtype in ("int32", "bool", "bool"))
    first = branch(
        p, lambda x, q: branch(q, lambda x: x * 2, lambda x: x * 3, x), lambda x, q: -x, x, q
    )
    y = branch(p, lambda x: x + 1, lambda x: x, branch(q, lambda x: x + 10, lambda x: x, first))
    session = ow.Session(graph)
    assert planned_types(session, y, {x: 1, p: True, q: True}) == ["StatelessIf"] * 3
    results = [session.run(y, {x: 1, p: a, q: b}) for a in (True, False) for b in (True, False)]
    assert results == [13, 4, 9, -1]


def test_a_branchs_effect_runs_only_on_its_side(graph, run):
    count, flag = ow.Variable(0), ops.placeholder("bool", [])
    run(count.initializer)
    effect = raw.AssignAddVariableOp(raw.Switch(count.handle, flag).output_true, 1)
    for value in (True, False, True):
        run(effect, {flag: value})
    assert run(count) == 2


def test_the_other_spellings_of_case_and_placeholder(graph, run):
    graph.import_graph_def(ow.protos.GraphDef(versions={"producer": 22}))  # Since removed.
    index = raw.PlaceholderV2(dtype="int32", shape=[])
    (y,) = raw.StatelessCase(index, [], Tout=["int32"], branches=[returning(5), returning(6)])
    assert run(y, {index: 0}) == 5
    with refused(index.name):
        run(y)


def test_a_call_runs_once_its_missing_function_is_added(graph):
    function = ow.trace(lambda x: x + 1).get_concrete_function(ow.TensorSpec([]))
    (y,) = raw.PartitionedCall([ops.constant(1.0)], Tout=["float32"], f=function.name)
    session = ow.Session(graph)
    with refused(function.name, code=ow.Code.NOT_FOUND):
        session.run(y)
    graph.add_function(function)
    assert session.run(y) == 2


@pytest.mark.parametrize("optimize", [False, True])
def test_recursion_through_a_loops_second_turn_goes_deep(graph, optimize):
    def descend(depth):
        return raw.PartitionedCall([depth], Tout=["int32"], f="descend")[0]

    with ow.Graph().as_default() as inner:
        depth = ops.placeholder("int32", [])
        _, levels = ow.while_loop(
            lambda turn, _: (turn < 2) & (depth > 0),
            lambda turn, _: (turn + 1, descend(turn * (depth - 1)) + 1),
            (0, 0),
        )
    graph.add_function(ow.Function.from_graph(inner, "descend", [depth], [levels], prune=True))
    result, copy = descend(200), ow.Graph()
    copy.import_graph_def(graph.as_graph_def())
    assert ow.Session(copy, optimize=optimize).run(result.name) == 200
