"""Every kernel and shape rule, against TensorFlow's answers to generated cases.

scripts/record_op_answers.py stores the answers for the first seeds, so that most of this needs no
TensorFlow. Set OPWEAVE_TEST_SEEDS to compare more cases with TensorFlow itself.
"""

import contextlib
import os

import pytest

from support import op_cases
from support.op_checks import RECORDED_SEEDS, check_case, recorded_answers

SEEDS = range(int(os.environ.get("OPWEAVE_TEST_SEEDS", "10")))
each_op = pytest.mark.parametrize(
    ("family", "op_type"),
    [(family, op) for family, op_types in op_cases.families().items() for op in op_types],
)


@contextlib.contextmanager
def generated(op_type, seed):
    case = op_cases.generate(op_type, seed)
    try:
        yield case
    except BaseException as failure:
        failure.add_note(f"{op_type}, seed {seed}, inputs {case.inputs}")
        raise


@each_op
def test_gives_the_recorded_answers(family, op_type):
    answers = [recorded_answers(family)[f"{op_type}/{seed}"] for seed in RECORDED_SEEDS]
    assert any(answer is not None for answer in answers), "every recorded case is a refusal"
    for seed, answer in zip(RECORDED_SEEDS, answers, strict=True):
        with generated(op_type, seed) as case:
            check_case(case, answer)


@pytest.mark.tensorflow
@each_op
def test_agrees_with_tensorflow(family, op_type):
    from support import oracle

    for seed in SEEDS:
        with generated(op_type, seed) as case:
            answer = oracle.answer(case)
            check_case(case, answer)
            if answer is not None:
                oracle.check_shapes_are_as_sharp(case)
