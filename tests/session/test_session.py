import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import feed, graph_def, loaded, node, planned_types, refused


def counter(name="count"):
    variable = ow.Variable(0, name=name)
    return variable, variable.assign_add(1)


def test_results_nest_like_the_fetches(graph):
    a, b = ops.constant(1, name="a"), ops.constant(b"text", name="b")
    results = ow.Session(graph).run({"pair": (a, "b:0"), "again": [a], "target": "a"})
    assert results == {"pair": (1, b"text"), "again": [1], "target": None}
    assert results["pair"][1].dtype == object == b.dtype


def test_only_what_is_needed_runs_and_only_once(graph):
    count, step = counter()
    ops.placeholder("float32")
    with graph.control_dependencies([step]):
        first, second = ops.constant(1), ops.constant(2)
    session = ow.Session(graph)
    session.run(count.initializer)
    session.run([first, second, step])
    assert session.run(count) == 1
    with refused("at least one"):
        session.run([])


def test_any_tensor_can_be_fed(graph):
    count, step = counter()
    x = ops.placeholder("int32", [])
    with graph.control_dependencies([step]):
        inner = ops.constant(5) + 0
    with graph.control_dependencies([inner, x]):
        waiting = ops.constant(7)
    session = ow.Session(graph)
    session.run(count.initializer)
    assert session.run([inner * 2, inner], {inner: 3}) == [6, 3] and session.run(count) == 0
    assert session.run(waiting, {inner: 3, x: 0}) == 7 and session.run(count) == 1


def test_bad_feeds_and_fetches_are_refused(graph):
    x, y = ops.placeholder("int32", [None, 2], "x"), ops.placeholder("bool", name="y")
    session = ow.Session(graph)
    with refused("'x:0' (int32[?, 2])", "'y:0'"):
        session.run([x, y])
    for value, mention in (
        ([1, 2], "[?, 2]"),
        ([[1, 2, 3]], "[1, 3]"),
        ([[0.5, 1]], "0.5"),
        ([["a", "b"]], "int32"),
    ):
        with refused("'x:0'", mention):
            session.run(x, {x: value})
    with refused("ndarray"):
        session.run(x, np.ones((1, 2)))
    with refused("twice"):
        session.run(x, {x: [[1, 2]], "x:0": [[1, 2]]})
    for fetch in (3, None, ow.Graph().create_op("NoOp")):
        with refused("cannot fetch"):
            session.run(fetch)
    for fetch, feeds in (("z:0", {}), ("z", {}), ("x:1", {}), (x, {"z:0": 1})):
        with refused(code=ow.Code.NOT_FOUND):
            session.run(fetch, feeds)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_feeds_may_be_held_in_any_way(graph, backend):
    x = ops.placeholder("float32", [2])
    run = ow.Session(graph, backend=backend).make_callable(ops.tanh(x) * 0 + x, [x])
    plain = np.float32([1, 2])
    for value in (
        [1, 2],
        plain.astype(float),
        plain.astype(">f4"),
        np.float32([1, 0, 2])[::2],
        np.broadcast_to(plain, 2),
    ):
        np.testing.assert_array_equal(run(value), plain, strict=True)


def test_a_failed_run_keeps_its_effects_and_the_session_usable(graph):
    count, step = counter()
    with graph.control_dependencies([step]):
        quotient = ops.raw.FloorDiv(1, ops.placeholder("int32", name="divisor"), name="quotient")
    session = ow.Session(graph)
    session.run(count.initializer)
    with refused("FloorDiv 'quotient'", "zero", "int32[2] from 'divisor:0'"):
        session.run(quotient, {"divisor:0": [1, 0]})
    assert session.run(count) == 1


def test_the_graph_can_grow_and_change_under_a_session(graph):
    session = ow.Session(graph)
    y = ops.negative(ops.constant(1.0), name="y")
    assert session.run(y) == -1
    y.op.update_input(0, ops.constant(2.0))
    assert session.run(y) == -2
    session.extend(graph_def(node("z", "Neg", "y")))
    assert session.run("z:0") == 2
    with refused("'z'"):
        session.extend(graph_def(feed("z")))


def test_changing_a_result_changes_nothing_else(graph):
    variable, constant, x = ow.Variable([1]), ops.constant([1]), ops.placeholder("int32")
    session, given, computed = ow.Session(graph), np.int32([1]), x + 0
    session.run(variable.initializer)
    for _ in range(5):
        for result in session.run([variable, constant, x, x[:], computed, computed], {x: given}):
            assert result.tolist() == [1]
            result[0] = 9
    assert given.tolist() == [1]


def test_threads_can_run_at_once(graph):
    count, step = counter()
    x = ops.placeholder("float32", [])
    session, y, wrong = ow.Session(graph), x * 2 + 1, []
    session.run(count.initializer)

    def work(value):
        wrong.extend(
            value for _ in range(200) if session.run([y, step], {x: value})[0] != value * 2 + 1
        )

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, session.run(count)) == ([], 800)


def test_a_closed_session_is_cancelled(graph):
    one = ops.constant(1)
    with ow.Session(graph) as session:
        call = session.make_callable(one)
        assert call() == 1
    session.close()
    for use in (call, lambda: session.run(one)):
        with refused("closed", code=ow.Code.CANCELLED):
            use()


def test_unknown_targets_and_back_ends_are_refused(graph):
    with refused("grpc://", code=ow.Code.NOT_FOUND):
        ow.Session(graph, target="grpc://somewhere")
    with refused("Did you mean 'native'"):
        ow.Session(graph, backend="natve")
    with refused("ConfigProto"):
        ow.Session(graph, b"\xff")


def test_missing_kernels_are_reported_together_before_anything_runs():
    graph = loaded(
        feed("x"),
        node("a", "Mystery", "x"),
        node("b", "BoostedTreesFlushQuantileSummaries"),
        node("c", "Enigma", "a"),
        node("d", "Neg", "x"),
    )
    session = ow.Session(graph)
    with refused("'Mystery' (node 'a')", "'Enigma'", "register_kernel", code=ow.Code.NOT_FOUND):
        session.run("c:0", {"x:0": 1})
    assert session.run("d:0", {"x:0": 1}) == -1


def test_a_variable_that_a_run_only_reads_is_a_constant_until_it_changes(graph):
    weight, x = ow.Variable(2.0), ops.placeholder("float32", [])
    session, y, grow = (
        ow.Session(graph, backend="numpy"),
        x * ops.square(weight),
        weight.assign_add(1),
    )
    session.run(weight.initializer)
    assert [session.run(y, {x: 1}) for _ in range(5)] == [4] * 5
    assert planned_types(session, y, {x: 1}) == ["Mul"]
    for value in (9, 16, 25, 36):
        session.run(grow)
        assert [session.run(y, {x: 1}) for _ in range(5)] == [value] * 5


def test_a_variable_may_change_its_shape(graph):
    handle, value = ops.raw.VarHandleOp(dtype="int32", shape=[1]), ops.placeholder("int32")
    with graph.control_dependencies([ops.raw.AssignVariableOp(handle, value)]):
        size = ops.size(ops.raw.ReadVariableOp(handle, dtype="int32"))
    session = ow.Session(graph)
    lengths = [1, 1, 1, 1, 3, 3, 3, 3, 1]
    assert [session.run(size, {value: [0] * length}) for length in lengths] == lengths


def test_many_shapes_all_give_right_answers(graph):
    x = ops.placeholder("float32", [None])
    run = ow.Session(graph).make_callable(ops.reduce_sum(x) / ops.cast(ops.size(x), "float32"), [x])
    assert {float(run(np.ones(length))) for length in range(1, 14) for _ in range(4)} == {1}


def test_explain_says_what_runs_where(graph):
    x = ops.placeholder("float32", [None, 8], "x")
    y = ops.raw.AsString(ops.tanh(x @ ops.ones([8, 8])), name="text")
    feeds = {x: np.ones((2, 8))}
    text = ow.Session(graph, backend="native").explain(y, feeds)
    assert (
        "3 after inlining" in text
        and "1 MatMul, 1 Tanh" in text
        and "numpy: AsString 'text'" in text
    )
    assert "string[1, 8]" in ow.Session(graph, backend="numpy").explain(y)
    assert " ms " in ow.Session(graph, backend="numpy").explain(y, feeds, profile=True)


def test_a_lone_feed_is_not_taken_for_a_list(graph):
    x = ops.placeholder("float32", [2], name="x")
    session = ow.Session(graph)
    for declare in (session.make_callable, session.partial_run_setup):
        for lone in (x, "x:0"):
            with refused("a list of the tensors to feed"):
                declare(x, lone)
    assert len(graph) == 1
