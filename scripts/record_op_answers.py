"""Store TensorFlow's answers to the generated op cases, for the tests that run without it.

Usage: python scripts/record_op_answers.py [FAMILY...]
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # As in the tests.

from support import op_cases, oracle
from support.op_checks import RECORDED_SEEDS, record_answers

for family in sys.argv[1:] or op_cases.families():
    answers = {
        f"{op_type}/{seed}": oracle.answer(op_cases.generate(op_type, seed))
        for op_type in op_cases.families()[family]
        for seed in RECORDED_SEEDS
    }
    record_answers(family, answers)
    refused = sum(answer is None for answer in answers.values())
    print(f"{family}: {len(answers)} cases, of which TensorFlow refuses {refused}")
