import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.function import nest
from support.graphs import refused


def eagerly(function, *arrays):
    return nest.map_leaves(np.asarray, function(*map(ops.constant, arrays)))


def traced(function, *arrays):
    return nest.map_leaves(np.asarray, ow.trace(function)(*map(ops.constant, arrays)))


def unoptimized(function, *arrays):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder(ops.constant(x).dtype, [None] * np.ndim(x)) for x in arrays]
        return ow.Session(graph, optimize=False).run(
            function(*inputs), dict(zip(inputs, arrays, strict=True))
        )


each_way = pytest.mark.parametrize("run", [eagerly, traced, unoptimized])


@each_way
@pytest.mark.parametrize(("x", "expected"), [(2.0, 4), (-3.0, 3)])
def test_cond_takes_one_branch(run, x, expected):
    result = run(lambda x: ow.cond(x > 0, lambda: {"y": x * x}, lambda: {"y": -x}), x)
    assert result == {"y": expected}


@each_way
@pytest.mark.parametrize(("index", "expected"), [(0, 10), (1, 11), (2, -1), (-1, -1)])
def test_switch_case_falls_back_on_its_default(run, index, expected):
    branches = {0: lambda: ops.constant(10), 1: lambda: ops.constant(11)}
    assert run(lambda i: ow.switch_case(i, branches, lambda: ops.constant(-1)), index) == expected


@each_way
@pytest.mark.parametrize(("start", "limit", "expected"), [(-9, None, 3), (5, None, 5), (-9, 2, -3)])
def test_while_loop(run, start, limit, expected):
    def loop(a, b):
        return ow.while_loop(
            lambda a, b: a < b, lambda a, b: (a + b + 1, b), (a, b), maximum_iterations=limit
        )

    assert run(loop, start, 2) == (expected, 2)


@each_way
def test_a_shape_may_change_only_under_an_invariant(run):
    def grow(x, invariants=None):
        return ow.while_loop(
            lambda x: ops.size(x) < 5, lambda x: ops.concat([x, x], 0), [x], invariants
        )

    assert run(lambda x: grow(x, [[None]]), [1.0])[0].tolist() == [1] * 8
    with refused("loop_vars[0]", "shape_invariants"):
        run(lambda x: grow(ops.reshape(x, [1])), [1.0])


@each_way
def test_scan(run):
    values = [1.0, 2.0, 3.0]
    assert run(lambda x: ow.scan(lambda a, b: a + b, x), values).tolist() == [1, 3, 6]
    assert run(lambda x: ow.scan(lambda a, b: a + b, x, reverse=True), values).tolist() == [6, 5, 3]
    sums, counts = run(
        lambda x: ow.scan(lambda s, e: (s[0] + e[0] * e[1], s[1] + 1), (x, x), (0.0, 0)), values
    )
    assert (sums.tolist(), counts.tolist()) == ([1, 5, 14], [1, 2, 3])
    assert run(lambda x: ow.scan(lambda a, b: a + b, x, 0.0), np.zeros(0, np.float32)).shape == (0,)


def test_loops_and_branches_nest_and_update_variables():
    evens = ow.Variable(0)

    def step(i):
        ow.cond(i % 2 == 0, lambda: evens.assign_add(i), lambda: evens)
        return i + 1

    count = ow.trace(lambda n: ow.while_loop(lambda i: i < n, step, [0]))
    for total in (20, 40, 60, 80):
        count(np.int32(10))
        assert int(evens) == total


def test_the_functional_ops_are_emitted_with_shapes(graph):
    x, flag = ops.placeholder("float32", [2, 3]), ops.placeholder("bool", [])
    y = ow.cond(flag, lambda: x, lambda: x[:1])
    (z,) = ow.while_loop(lambda z: flag, lambda z: z + ops.random_uniform([]), [x])
    assert (y.op.type, y.shape, z.op.type, z.shape) == ("StatelessIf", [None, 3], "While", [2, 3])
    assert ow.scan(lambda a, b: a + b, x).shape == [2, 3]


@pytest.mark.parametrize(
    ("build", "mention"),
    [
        (lambda x: ow.cond(x, lambda: x, lambda: x), "bool scalar"),
        (lambda x: ow.cond([True], lambda: x, lambda: x), "bool scalar"),
        (lambda x: ow.cond(True, lambda: x, lambda: (x, x)), "(float32, float32)"),
        (lambda x: ow.cond(True, lambda: x, lambda: 1), "false_fn returns int32"),
        (lambda x: ow.switch_case(0, {1: lambda: x}), "numbered from 0"),
        (lambda x: ow.while_loop(lambda y: y[0], lambda y: [y], [[x, x]]), "bool scalar"),
        (lambda x: ow.while_loop(lambda y: y < 1, lambda y: (y, y), [x]), "should nest like"),
        (lambda x: ow.while_loop(lambda y: y < 1, lambda y: y > 0, [x]), "is float32"),
    ],
)
def test_a_mismatch_is_refused_and_leaves_the_graph_as_it_was(graph, build, mention):
    x = ops.placeholder("float32", [])
    before = graph.as_graph_def()
    with refused(mention):
        build(x)
    assert graph.as_graph_def() == before


def test_a_nested_body_can_call_a_function_of_the_graph_by_name(graph):
    double = ow.trace(lambda x: x * 2).get_concrete_function(ow.TensorSpec([], "float32"))
    x = double(ops.constant(1.0))

    def step(x):
        return ops.raw.PartitionedCall([x], Tout=["float32"], f=double.name)

    (y,) = ow.cond(x > 0, lambda: ow.while_loop(lambda x: x < 9, step, [x]), lambda: [x])
    assert ow.Session(graph).run(y) == 16


@pytest.mark.parametrize("length", [2, 5])
@pytest.mark.parametrize(
    "loop",
    [
        lambda x: ow.scan(lambda total, item: total + item, x),
        lambda x: ow.scan(lambda total, item: total + item[0], (x, x), 0.0, reverse=True),
        lambda x: ow.map_fn(lambda item: item * 2, x),
    ],
)
def test_loops_over_rows_follow_an_edit_of_their_length(loop, length):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [3])
        y = loop(x)
    assert y.shape == [3]
    x.op.set_attr("shape", [None])
    value = np.arange(length, dtype=np.float32)
    np.testing.assert_array_equal(ow.Session(graph).run(y, {x: value}), loop(value))


@pytest.mark.parametrize("loop", [lambda f, x: ow.scan(lambda _, y: f(y), x, 0.0), ow.map_fn])
def test_lengths_that_differ_only_in_a_run_are_refused(loop):
    specs = [ow.TensorSpec([None])] * 2
    function = ow.trace(lambda a, b: loop(lambda y: y[0] + y[1], (a, b)), input_signature=specs)
    assert function([1, 2], [3, 4]).numpy().tolist() == [4, 6]
    with refused("Reshape"):
        function([1, 2], [3, 4, 5])


@pytest.mark.parametrize("wrap", [lambda f: f, ow.trace])
def test_map_fn(wrap):
    calls = []

    def row_function(pair):
        calls.append(1)
        return {"sum": ops.reduce_sum(pair[0] * pair[1]), "size": ops.size(pair[0]), "none": None}

    mapped = wrap(lambda x: ow.map_fn(row_function, (x, x)))
    rows = ops.constant([[1.0, 2], [3, 4]])
    result = mapped(rows)
    assert (result["sum"].numpy().tolist(), result["size"].numpy().tolist()) == ([5, 25], [2, 2])
    assert result["none"] is None
    assert len(calls) == (1 if wrap is ow.trace else 2)
    assert mapped(rows[:0])["size"].describe() == "int32[0]"
    gradient = wrap(ow.grad(lambda x: ops.reduce_sum(mapped(x)["sum"])))(rows)
    np.testing.assert_array_equal(gradient, 2 * rows)
    with refused("result of map_fn's function", "should be int32"):
        wrap(lambda x: ow.map_fn(ops.abs, x, fn_output_signature="int32"))(rows)
