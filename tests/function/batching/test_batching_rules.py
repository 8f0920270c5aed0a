"""The batching rule of every op, against a loop over the examples."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.function.batching.registry import rules_for
from opweave.function.batching.rules.elementwise import BROADCASTING, UNARY
from opweave.function.gradients.registry import ops_with_gradients
from opweave.opdefs.effects import Effect, is_known_to
from opweave.opdefs.registry import get_spec
from opweave.ops import raw
from support.batching_checks import BatchedCase, as_list, axes_to_try, batch_of, by_loop
from support.gradient_cases import CASES, NO_KERNEL, arithmetic, arrays, linalg, nn, sparse, xla  # noqa: F401
from support.gradient_checks import assert_all_close, pulled_back, weights_for

# Only old graphs may hold these ops, and a trace is a new one.
REMOVED = {"TopK", "BatchNormWithGlobalNormalization"}
# The lengths of their results depend on their inputs' values, so no one op can compute a batch.
ALWAYS_LOOPED = {"SparseAdd", "SparseAddGrad", "Range"}
# It computes its own gradient, as a second result.
ALWAYS_LOOPED |= {"CTCLoss"}
# Only lists, of all variants, have a stacked form.
ALWAYS_LOOPED |= {
    name
    for name in ops_with_gradients()
    if any(word in name for word in ("Variant", "SparseMatrix", "TensorMap"))
}
# Each example draws from a stream of its own.
ALWAYS_LOOPED |= {"RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3"}
ALWAYS_LOOPED |= {"StatelessParameterizedTruncatedNormal", "FractionalMaxPool", "FractionalAvgPool"}
# The handler takes these itself, or sees them only with shared inputs. They have their own tests.
NEED_NO_RULE = {
    *(f"{kind}{name}" for kind in ("", "Stateless") for name in ("If", "Case", "While")),
    *("PartitionedCall", "StatefulPartitionedCall", "Identity", "IdentityN", "ReadVariableOp"),
    *("Switch", "Merge", "RefSwitch", "RefMerge", "RefIdentity"),
}
cases = [case for case in CASES if case.op_types[0] not in REMOVED | ALWAYS_LOOPED]
# The last case of an op is its most unusual.
one_per_op = list({case.op_types[0]: case for case in cases}.values())
# These share a few rules, so more than one case for each op would show nothing new.
ELEMENTWISE = set(f"{UNARY} {BROADCASTING}".split())
distinct = [x for x in cases if x.op_types[0] not in ELEMENTWISE]
distinct += {x.op_types[0]: x for x in cases[::-1] if x.op_types[0] in ELEMENTWISE}.values()
with_shapes = [x for x in one_per_op if x.op_types[0] not in ELEMENTWISE - {"Exp", "Mul"}]


def test_every_op_with_a_gradient_has_a_rule():
    """TensorFlow 1's TensorArrays and stacks are state, so each example gets its own in a loop."""
    stateful = {x for x in ops_with_gradients() if is_known_to(get_spec(x), Effect.WRITES_RESOURCE)}
    lacking = {name for name in ops_with_gradients() if not rules_for(name)} - stateful
    assert lacking - NEED_NO_RULE == ALWAYS_LOOPED


@pytest.mark.parametrize("case", distinct, ids=lambda case: case.op_types[0])
def test_matches_a_loop(case):
    looped = []
    for axes in axes_to_try(len(case.inputs)):
        batched = BatchedCase(case, axes)
        batched.check_eagerly()
        looped.append(batched.mapped.looped_ops)
    assert [] in looped


@pytest.mark.parametrize("case", with_shapes, ids=lambda case: case.op_types[0])
def test_matches_a_loop_in_a_graph_with_unknown_sizes(case):
    batched = BatchedCase(case, (0,) * len(case.inputs))
    graph, results, feeds = batched.in_graph("shapes" if case.knowledge == "shapes" else "ranks")
    with ow.Session(graph, backend="numpy", optimize=False) as session:
        assert_all_close(session.run(results, feeds), batched.expected())


@pytest.mark.parametrize(
    "case", [x for x in cases if len(x.op_types) > 1], ids=lambda case: case.op_types[0]
)
def test_ops_within_gradients_match_a_loop(case):
    """These cases name ops that only their gradients apply."""
    count, weights = len(case.inputs), weights_for(case.function, case.inputs)
    gradients = pulled_back(case.function, count)
    axes = (0, *[None] * (count - 1), *[0] * len(weights))
    args = [
        x if a is None else batch_of(x, 0)
        for x, a in zip((*case.inputs, *weights), axes, strict=True)
    ]
    mapped = ow.vmap(gradients, axes)
    assert_all_close(mapped(*args), by_loop(gradients, args, axes))
    assert mapped.looped_ops == []


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "case", [x for x in with_shapes if x.differs != NO_KERNEL], ids=lambda x: x.op_types[0]
)
def test_tensorflow_runs_it(case):
    from support import oracle

    batched = BatchedCase(case, (0,) * len(case.inputs))
    graph, results, feeds = batched.in_graph("shapes")
    assert_all_close(oracle.run(graph, [y.name for y in results], feeds), batched.expected())


rng = np.random.default_rng(0)
X = rng.normal(size=(3, 4, 5)).astype(np.float32)
IDS = rng.integers(0, 4, (3, 2)).astype(np.int32)
TABLE = ow.Variable(X[0])
RANGE = {"min": -0.5, "max": 1.0}


# Functions of floats and integers, of which either or both may differ between examples.
WITH_INTEGERS = {
    "index": lambda x, i: (x[i[0]], x[:, i[1] - 4], x[None, i[0], ..., i[1]], x[i]),
    "whole": lambda x, i: (x[None][0], x[::-1], x[:, None], x[None][i[0] * 0]),
    "slice": lambda x, i: ops.slice(x, i // 2, [2, 3]),
    "gather": lambda x, i: (ops.gather(x, i, axis=1), ops.gather(x[:2], i, axis=1, batch_dims=1)),
    "gather_nd": lambda x, i: (ops.gather_nd(x, i), ops.gather_nd(x, i[:, None])),
    "variable": lambda x, i: (
        raw.ResourceGather(TABLE.handle, i, dtype="float32") + x[0],
        raw.ResourceGather(TABLE.handle, ops.tile(i, [2]), dtype="float32", batch_dims=1),
        raw.ResourceGatherNd(TABLE.handle, i, dtype="float32"),
    ),
    "scatter": lambda x, i: (
        ops.scatter_nd(i[:, None], x[:2], [4, 5]),
        raw.TensorScatterMax(x, i[:, None], x[2:]),
    ),
    "segments": lambda x, i: ops.unsorted_segment_sum(x[:2], i - 1, 3),
    "bincount": lambda x, i: (raw.Bincount(i, 3, x[0, :2]), raw.Bincount(i, 3, np.int32([]))),
    "one_hot": lambda x, i: ops.one_hot(i, 4, axis=0) * x[:, :2],
    "losses": lambda x, i: ops.sparse_softmax_cross_entropy_with_logits(i, x[:2]),
    "arg": lambda x, i: (ops.argmax(x, 1), ops.top_k(x, 2)[1], ops.reduce_any(i > 1)),
    "shapes": lambda x, i: (ops.shape(x), ops.size(x), ops.rank(i), *raw.ShapeN([x, x[0]])),
    "select": lambda x, i: (raw.Select(i > 1, x[:2], x[2:]), raw.Select(i[0] > 1, x, -x)),
    "list": lambda x, i: raw.TensorListGetItem(
        raw.TensorListFromTensor(x, [5]), i[0], [5], element_dtype="float32"
    ),
    "strings": lambda x, i: raw.StringLength(
        raw.StringJoin([raw.AsString(i), raw.AsString(x[0, 0])])
    ),
    "quantize": lambda x, i: (
        raw.FakeQuantWithMinMaxArgs(x, **RANGE),
        raw.FakeQuantWithMinMaxArgsGradient(x[::-1], x, **RANGE),
        raw.FakeQuantWithMinMaxVars(x, **RANGE),
        *raw.FakeQuantWithMinMaxVarsGradient(x[::-1], x, **RANGE),
        raw.FakeQuantWithMinMaxVarsPerChannel(x, [-0.5] * 5, [1.0] * 5),
        *raw.FakeQuantWithMinMaxVarsPerChannelGradient(x[::-1], x, [-0.5] * 5, [1.0] * 5),
        raw.QuantizeAndDequantizeV2(x, -1.0, 1.0, range_given=True),
        raw.QuantizeAndDequantizeV3(x, -1.0, 1.0, 4),
        raw.QuantizeAndDequantizeV4(x, [-1.0] * 4, [1.0, 2, 3, 4], range_given=True, axis=0),
    ),
}


@pytest.mark.parametrize("name", WITH_INTEGERS)
@pytest.mark.parametrize("axes", axes_to_try(2))
def test_batched_integers_match_a_loop(name, axes):
    args = [x if axis == 0 else x[0] for x, axis in zip((X, IDS), axes, strict=True)]
    mapped = ow.vmap(WITH_INTEGERS[name], axes)
    results = mapped(*map(ops.constant, args))
    expected = by_loop(WITH_INTEGERS[name], args, axes)
    for ours, theirs in zip(as_list(results), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)
    assert mapped.looped_ops == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ops.gather(x, i),
        lambda x, i: ops.gather_nd(x, i[:, None]),
        lambda x, i: ops.unsorted_segment_sum(x[:2], i, 4),
        lambda x, i: ops.scatter_nd(i[:, None], x[:2], [4, 5]),
    ],
)
def test_an_index_out_of_range_does_not_reach_the_next_example(function):
    with pytest.raises(ow.InvalidArgumentError):
        ow.vmap(function)(X, np.int32([[0, 4], [0, 0], [0, 0]]))
