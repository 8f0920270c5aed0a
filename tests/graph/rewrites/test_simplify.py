import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.function.inlining import Inliner, simplify
from opweave.graph.body import Body
from opweave.graph.rewrites.draft import Options
from opweave.graph.rewrites.simplify import Simplifier
from opweave.graph.rewrites.simplify_passes import Pass
from support.graphs import parsed, planned_types, refused


def simplified(output, *inputs, **options):
    return simplify(Body(output.graph, inputs, (output,)), Options(**options))


def types(body):
    return sorted(op.type for op in body.operations() if op.type != "Const")


def config(options):
    return parsed(f"graph_options {{ optimizer_options {{ {options} }} }}", "ConfigProto")


@pytest.mark.parametrize(
    ("options", "left"),
    [("", []), ("opt_level: L0", ["AddV2"]), ("opt_level: L0 do_constant_folding: true", [])],
)
def test_the_config_turns_folding_on_and_off(graph, options, left):
    y = ops.constant(1.0) + 2.0
    before = graph.as_graph_def()
    assert planned_types(ow.Session(graph, config(options)), y) == left
    assert graph.as_graph_def() == before


def test_folding_happens_after_feeds_are_applied(graph):
    sizes = ops.constant([2])
    y = ops.size(ops.fill(sizes, 0.0))
    session = ow.Session(graph)
    assert [session.run(y), session.run(y, {sizes: [5]})] == [2, 5]


def test_stateful_ops_never_fold_and_are_never_shared(graph):
    y = ops.random_uniform([]) - ops.random_uniform([])
    assert types(simplified(y)) == ["RandomUniform", "RandomUniform", "Sub"]


def test_a_predicate_can_exclude_more(graph):
    y = ops.exp(-ops.constant(1.0))
    assert types(simplified(y, may_fold=lambda op: op.type != "Exp")) == ["Exp"]


def test_static_shapes_fold_and_wait_for_their_source(graph):
    x = ops.placeholder("float32", [2, 3])
    for measure in (ops.shape, ops.size, ops.rank):
        (constant,) = simplified(measure(ops.exp(x)), x).outputs
        assert constant.op.type == "Const"
        assert [op.type for op in constant.op.control_inputs] == ["Exp"]
    partial = ops.placeholder("float32", [None, 3])
    assert types(simplified(ops.shape(partial), partial)) == ["Shape"]
    assert types(simplified(ops.rank(partial), partial)) == []
    huge = ops.placeholder("float32", [1 << 20, 1 << 20])
    assert types(simplified(ops.size(huge), huge)) == ["Size"]


def test_an_op_whose_result_is_only_measured_still_fails(graph):
    index = ops.placeholder("int32", [1])
    size = ops.size(ops.gather([1.0, 2.0], index, name="lookup"))
    with refused("lookup"):
        ow.Session(graph).run(size, {index: [5]})


def test_a_folded_constant_inherits_control_inputs(graph):
    with graph.control_dependencies([ops.no_op("first")]):
        inner = ops.constant(1.0) + 1.0
    (constant,) = simplified(inner * 3.0).outputs
    assert (constant.op.type, [op.name for op in constant.op.control_inputs]) == (
        "Const",
        ["first"],
    )


def test_a_large_result_is_not_substituted(graph):
    y = ops.fill([100], 1.0)
    assert planned_types(ow.Session(graph, config("max_folded_constant_in_bytes: 399")), y) == [
        "Fill"
    ]
    assert planned_types(ow.Session(graph, config("max_folded_constant_in_bytes: 400")), y) == []


def test_a_failure_while_folding_waits_until_the_node_runs(graph):
    flag = ops.placeholder("bool", [])
    y = ow.cond(flag, lambda: ops.constant(1) // 0, lambda: ops.constant(7))
    session = ow.Session(graph)
    assert session.run(y, {flag: False}) == 7
    with refused("FloorDiv", "zero"):
        session.run(y, {flag: True})


def test_equal_nodes_are_shared_but_signed_zeros_are_not(graph):
    x = ops.placeholder("float32", [])
    assert types(simplified(ops.exp(x * 2.0) + ops.exp(ops.identity(x) * 2.0), x)) == [
        "AddV2",
        "Exp",
        "Mul",
    ]
    results = ow.Session(graph).run([x * 0.0, x * -0.0], {x: 1})
    assert np.signbit(results).tolist() == [False, True]


def test_calls_and_branches_on_constants_are_inlined(graph):
    x = ops.placeholder("float32", [])
    inner = ow.trace(lambda x, flag: ow.cond(flag, lambda: ops.exp(x), lambda: ops.sin(x)))
    assert types(simplified(ow.trace(lambda x: inner(x, ops.constant(False)))(x), x)) == ["Sin"]


def test_a_switch_on_a_constant_loses_its_dead_side(graph):
    x = ops.placeholder("float32", [])
    false, true = ops.raw.Switch(x, ops.placeholder_with_default(True, []))
    merge = ops.raw.Merge([ops.sin(false), ops.exp(true)])
    assert types(simplified(merge.output, x)) == ["Exp"]
    assert ow.Session(graph).run(merge.value_index, {x: 0}) == 1


def test_a_wrong_claim_about_a_shape_does_not_change_a_result(graph):
    x = ops.placeholder("float32")
    y = -x
    y.set_shape([3])
    assert ow.Session(graph).run(ops.shape(y), {x: [1, 2]}).tolist() == [2]


def test_a_callers_pass_runs_first_and_inside_functions_too(graph):
    seen = []

    def drop_negation(draft, node):
        seen.append(node.source.type)
        return draft.bypass(node)

    x = ops.placeholder("float32", [])
    y = ow.trace(lambda a: ops.exp(-a))(x) + -ops.constant(2.0)
    passes = [*Inliner().passes, Pass(drop_negation, ["Neg"])]
    body = Simplifier(Options(), passes).simplify(Body(graph, (x,), (y,)))
    assert seen == ["Neg", "Neg"]
    assert types(body) == ["AddV2", "Exp"]
    assert body.outputs[0].op.inputs[1].op.attrs["value"].array == 2
