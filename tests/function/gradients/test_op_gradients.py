"""The gradient of every op."""

import pytest

from opweave.function.gradients.registry import ops_with_gradients
from support.gradient_cases import CASES, NO_KERNEL, arithmetic, arrays, linalg, nn, sparse, xla  # noqa: F401
from support.gradient_checks import GradientGraph, check_against_differences

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_types[0])

# These have no finite differences to compare, or need more than one op, and have their own tests.
TESTED_APART = {
    *("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3"),
    "StatelessParameterizedTruncatedNormal",
    *(f"{kind}{name}" for kind in ("", "Stateless") for name in ("If", "Case", "While")),
    *("PartitionedCall", "StatefulPartitionedCall", "SymbolicGradient", "PreventGradient"),
    *("Switch", "Merge", "RefSwitch", "RefMerge", "RefIdentity"),
    *("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "StackPop", "StackPopV2"),
    *(f"TensorArray{name}V3" for name in ("Read", "Write", "Gather", "Scatter", "Concat", "Split")),
}


def producer_for(case):
    """Some ops are only allowed in old graphs."""
    return 6 if case.op_types[0] in ("TopK", "BatchNormWithGlobalNormalization") else None


@every_case
def test_matches_finite_differences(case):
    check_against_differences(case.function, case.inputs, case.order)


@every_case
def test_is_the_same_in_a_graph_with_unknown_shapes(case):
    built = GradientGraph(case.function, case.inputs, case.knowledge, producer_for(case))
    built.check_equals_eager()
    assert set(case.op_types) <= {op.type for op in built.graph}


def test_every_gradient_has_a_case():
    smooth = {name for name in ops_with_gradients() if "Quant" not in name}
    assert smooth - TESTED_APART == {name for case in CASES for name in case.op_types}


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "case", [x for x in CASES if x.differs != NO_KERNEL], ids=lambda x: x.op_types[0]
)
def test_tensorflow_runs_it_and_agrees(case):
    built = GradientGraph(case.function, case.inputs, "shapes", producer_for(case))
    built.check_tensorflow_runs_it()
    if not case.differs:
        built.check_equals_tensorflows()
