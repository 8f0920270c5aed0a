"""Every lowering, against TensorFlow's recorded answers to generated cases."""

import os

import pytest

import opweave as ow
from support import op_cases
from support.op_checks import RECORDED_SEEDS, Built, assert_same, recorded_answers

pytestmark = pytest.mark.xla
# Each case takes a compilation. Set OPWEAVE_TEST_SEEDS=6 to run all that are recorded.
COMPILED_PER_OP = int(os.environ.get("OPWEAVE_TEST_SEEDS", "1"))


@pytest.mark.parametrize("family", op_cases.families())
def test_gives_the_recorded_answers(family, strict, declined):
    from opweave.backends.xla.lowering import LOWERINGS

    op_types = [op_type for op_type in op_cases.families()[family] if op_type in LOWERINGS]
    if not op_types:
        pytest.skip("numpy runs this family")
    for op_type in op_types:
        compiled = 0
        for seed in RECORDED_SEEDS:
            case = op_cases.generate(op_type, seed)
            answer = recorded_answers(family)[f"{op_type}/{seed}"]
            if answer is None:
                with pytest.raises(ow.Error) as refusal:
                    Built(case, "shapes").run(backend="xla")
                assert refusal.value.code != ow.Code.INTERNAL, (op_type, seed, refusal.value)
            elif compiled < COMPILED_PER_OP:
                declined.clear()
                results, is_whole = _run(case, strict)
                compiled += is_whole and not declined
                for actual, expected in zip(results, answer, strict=True):
                    try:
                        assert_same(actual, expected, case.tolerance)
                    except AssertionError as failure:
                        failure.add_note(f"{op_type}, seed {seed}, inputs {case.inputs}")
                        raise
        # A list's cases mix in ops that numpy runs. The tests of loops compile lists.
        assert compiled or family == "tensor_lists", f"no case of {op_type} was compiled"


def _run(case, strict):
    """The results, and whether XLA took every operation."""
    try:
        return Built(case, "shapes").run(backend=strict), True
    except ow.InvalidArgumentError as error:
        if "must be compiled" not in str(error):
            raise
        return Built(case, "shapes").run(backend="xla"), False
