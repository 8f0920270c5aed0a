import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

INPUT = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@ow.trace
def cell(state, x):
    return ops.tanh(state * 0.5 + x)


@ow.trace
def recurrent(x):
    states = ow.scan(cell, x, ops.zeros([3]))
    return {"states": states, "last": states[-1], "same": x}


def op_types(graph):
    return {op.type for op in graph}


def check(graph, run):
    expected = recurrent(INPUT)
    for key, value in run(graph, {key: f"{key}:0" for key in expected}, {"x:0": INPUT}).items():
        np.testing.assert_allclose(value, expected[key], rtol=1e-5)


def run_here(graph, fetches, feeds):
    return ow.Session(graph).run(fetches, feeds)


def test_calls_loops_and_lists_go_and_names_stay():
    graph = ow.edit.inline(recurrent.get_concrete_function(INPUT))
    assert len(graph.library) == 0
    assert not any("List" in kind or "While" in kind or "Call" in kind for kind in op_types(graph))
    check(graph, run_here)


@pytest.mark.parametrize(("length", "limit"), [(None, 1000), (4, 3)])
def test_a_loop_of_unknown_or_great_length_stays(length, limit):
    concrete = recurrent.get_concrete_function(ow.TensorSpec([length, 3]))
    graph = ow.edit.inline(concrete, max_iterations=limit)
    assert "StatelessWhile" in op_types(graph) and len(graph.library) == 2
    assert graph.as_graph_def() == ow.edit.inline(concrete, max_iterations=limit).as_graph_def()
    check(graph, run_here)


def test_a_graphs_effects_and_optional_inputs_survive(graph):
    total, step = ow.Variable(0, name="total"), ops.placeholder_with_default(1, [], name="step")

    def body(i):
        total.assign_add(step * i)
        return i + 1

    @ow.trace
    def program():
        ow.while_loop(lambda i: i < 4, body, [0])
        return total.read_value()

    ops.identity(program(), name="result")
    flat = ow.edit.inline(graph)
    assert len(flat.library) == 0
    session = ow.Session(flat)
    session.run("total/Assign")
    assert [session.run("result:0"), session.run("result:0", {"step:0": 10})] == [6, 66]


def test_a_function_with_variables_must_be_frozen_first():
    weight = ow.Variable(1.0)
    with refused("freeze"):
        ow.edit.inline(ow.trace(lambda: weight * 2).get_concrete_function())


@pytest.mark.tensorflow
@pytest.mark.parametrize("length", [4, None])
def test_tensorflow_runs_the_result(length):
    from support import oracle

    check(ow.edit.inline(recurrent.get_concrete_function(ow.TensorSpec([length, 3]))), oracle.run)


def test_variants_that_are_no_lists_pass_through(graph):
    ops.raw.OptionalHasValue(ops.raw.OptionalNone(), name="y")
    handle = ops.raw.VarHandleOp(dtype="variant", shape=[], shared_name="held")
    ops.raw.AssignVariableOp(handle, ops.raw.OptionalNone(), name="store")
    assert ow.Session(ow.edit.inline(graph)).run(["y:0", "store"]) == [False, None]


def test_only_graphs_and_concrete_functions_are_inlined():
    with pytest.raises(ow.InvalidArgumentError, match="Graph or a concrete function"):
        ow.edit.inline(ow.Model(ow.Graph()))
