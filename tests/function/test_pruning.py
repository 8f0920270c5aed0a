import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.body import Body
from opweave.graph.branching import LOOPS
from opweave.graph.rewrites.draft import Options
from opweave.session.plan.passes import optimize
from support import lowered_graphs
from support.lowered_graphs import USES, written

DATA = {"behind_x", "behind_a"}


def expected(kind, use, is_marked, has_control_output):
    control = {"control"} if has_control_output else set()
    if not is_marked:
        return DATA | control | {"loose"}
    if kind == "While" or use in ("output", "target"):
        return DATA | control
    return control if use == "edge" else set()


@pytest.mark.parametrize("kind", ["If", "Case", "While"])
@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("optimizes", [True, False])
def test_a_node_has_the_effects_that_it_has_in_tensorflow(kind, is_marked, optimizes):
    for use, has_control_output in itertools.product(USES, [True, False]):
        graph, fetch = lowered_graphs.build(
            [kind], use, is_marked=is_marked, has_control_output=has_control_output
        )
        session = ow.Session(graph, optimize=optimizes)
        assert written(session, fetch) == expected(kind, use, is_marked, has_control_output), use


@pytest.mark.parametrize("optimizes", [True, False])
def test_one_session_prunes_a_branch_anew_for_each_fetch(optimizes):
    graph, _ = lowered_graphs.build(["If", "Case"], "reader", has_control_output=True)
    session = ow.Session(graph, optimize=optimizes)
    for _ in range(4):  # Hot plans are simplified again.
        assert written(session, "reader:0") == set()
        assert written(session, "edge:0") == {"control"}
        assert written(session, "node:1") == DATA | {"control"}


@pytest.mark.parametrize("is_constant", [True, False])
def test_inlining_keeps_what_a_lowered_branch_does(is_constant):
    graph, fetch = lowered_graphs.build(
        ["If"], "edge", has_control_output=True, is_constant=is_constant
    )
    reads = [f"read_{name}" for name in lowered_graphs.VARIABLES]
    assert written(ow.Session(ow.edit.inline(graph, ["init", "edge", *reads])), fetch) == {
        "control"
    }


def test_our_own_branch_runs_its_effects_whichever_output_is_read(graph):
    handle = ops.raw.VarHandleOp(dtype="int32", shape=[], shared_name="v")

    def assigning():
        ops.raw.AssignVariableOp(handle, 5)
        return ops.constant(1), ops.constant(2)

    taken = ops.placeholder("bool", [])
    second = ow.cond(taken, assigning, lambda: (0, 0))[1] + 1
    session = ow.Session(graph)
    assert session.run(second, {taken: True}) == 3
    assert session.run(ops.raw.ReadVariableOp(handle, dtype="int32")) == 5


@pytest.mark.parametrize(("limit", "carried"), [(None, 1), (7, 3)])
def test_a_plan_carries_the_counter_only_under_a_limit(graph, limit, carried):
    x = ops.placeholder("float32", [])
    (y,) = ow.while_loop(lambda x: x < 9, lambda x: (x * 2,), (x,), maximum_iterations=limit)
    planned = optimize(Body(graph, (x,), (y,)), [x.fact], Options())
    assert [len(op.inputs) for op in planned.operations() if op.type in LOOPS] == [carried]


def test_the_counter_can_be_fetched(graph):
    (y,) = ow.while_loop(lambda x: x < 9, lambda x: (x * 2,), (1.0,))
    assert ow.Session(graph).run(list(y.op.outputs)) == [4, -1, 16]


@pytest.mark.parametrize("limit", [3, np.int64(3), 0, -1, 2**40])
def test_a_limit_means_the_same_traced_and_eagerly(limit):
    def doubled(x):
        return ow.while_loop(lambda x: x < 99, lambda x: (x * 2,), (x,), maximum_iterations=limit)

    wanted = 2 ** min(max(limit, 0), 7)
    assert doubled(1.0)[0].numpy() == ow.trace(doubled)(ops.constant(1.0))[0].numpy() == wanted


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("kinds", "is_marked"),
    [(["If"], False), (["While"], False)]
    + [(x.split(), True) for x in ("If", "Case", "While", "If Case", "If While", "While If")],
)
def test_tensorflow_has_the_same_effects(tf, kinds, is_marked):
    for use, has_control_output in itertools.product(USES, [True, False]):
        graph, fetch = lowered_graphs.build(
            kinds, use, is_marked=is_marked, has_control_output=has_control_output
        )
        graph_def = tf.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(graph_def, name="")
            assert written(ow.Session(graph), fetch) == written(session, fetch), use


EFFECTS = ("unread", "control", "behind_second")
CALL_USES = ("call:0", "first:0", "second:0", "call", "waiting")
every_call = pytest.mark.parametrize(
    ("kind", "has_control_output"),
    list(itertools.product(["PartitionedCall", "StatefulPartitionedCall", "f"], [False, True])),
)


def calling(kind, has_control_output):
    """A call with two outputs, whose function counts each of the EFFECTS in a variable."""
    with ow.Graph().as_default() as body:
        handles = [ops.placeholder("resource", []) for _ in EFFECTS]
        x = ops.placeholder("float32", [])
        _, control, behind = (ops.raw.AssignAddVariableOp(h, ops.constant(1.0)) for h in handles)
        outputs = [x * 2]
        with body.control_dependencies([behind]):
            outputs.append(x * 3)
    controls = [control] * has_control_output
    function = ow.Function.from_graph(body, "f", [*handles, x], outputs, control_outputs=controls)
    with ow.Graph().as_default() as graph:
        graph.add_function(function)
        handles = [ops.raw.VarHandleOp(dtype="float32", shape=[], shared_name=x) for x in EFFECTS]
        resets = [ops.raw.AssignVariableOp(h, ops.constant(0.0)) for h in handles]
        graph.create_op("NoOp", name="reset", control_inputs=resets)
        for name, handle in zip(EFFECTS, handles, strict=True):
            ops.raw.ReadVariableOp(handle, dtype="float32", name=name)
        inputs = [*handles, ops.placeholder("float32", [], "x")]
        indirect = [inputs], {"f": "f", "Tout": ["float32"] * 2}
        call = graph.create_op(kind, *([inputs] if kind == "f" else indirect), name="call")
        ops.identity(call.outputs[0], name="first")
        ops.identity(call.outputs[1], name="second")
        graph.create_op("NoOp", name="waiting", control_inputs=[call])
    return graph


def effects_run(session, fetch):
    session.run("reset")
    session.run(fetch, {"x:0": 1})
    counts = session.run([f"{name}:0" for name in EFFECTS])
    return {name for name, count in zip(EFFECTS, counts, strict=True) if count}


def expected_of_call(kind, use, has_control_output):
    if kind == "f":
        return set(EFFECTS)
    return ({"control"} if has_control_output else set()) | (
        set() if use == "first:0" else {"behind_second"}
    )


@every_call
def test_a_call_has_the_effects_that_it_has_in_tensorflow(kind, has_control_output):
    graph = calling(kind, has_control_output)
    with ow.Session(graph) as session:
        for use in CALL_USES:
            assert effects_run(session, use) == expected_of_call(kind, use, has_control_output), use
        ow.gradients(graph["second:0"], graph["x:0"])
        assert effects_run(session, "call") == expected_of_call(kind, "call", has_control_output)


def test_calling_a_function_object_has_the_same_effects_traced_and_eagerly():
    function = ow.Function.from_library(calling("f", has_control_output=False), "f")
    counts = [ow.Variable(0.0) for _ in EFFECTS]

    def first(x):
        return function(*[count.handle for count in counts], x)[0]

    assert float(first(ops.constant(1.0))) == float(ow.trace(first)(1.0)) == 2
    assert float(ow.trace(ow.grad(first))(ops.constant(1.0))) == 2
    assert [float(count) for count in counts] == [3, 3, 3]


@pytest.mark.tensorflow
@every_call
@pytest.mark.parametrize("uses_grappler", [True, False])
def test_tensorflow_runs_the_same_effects_of_a_call(tf, kind, has_control_output, uses_grappler):
    from support import oracle

    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not uses_grappler
    graph = oracle.imported(calling(kind, has_control_output))
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        for use in CALL_USES:
            # Grappler changes these two. Each has our effects in one of the two modes.
            if kind == "f" or use != ("waiting" if uses_grappler else "first:0"):
                assert effects_run(session, use) == expected_of_call(kind, use, has_control_output)
