"""No kernel goes untested, and none lacks a shape rule."""

import re
from pathlib import Path

import opweave as ow
from opweave.opdefs import kernels
from opweave.opdefs.rules import has_shape_rule
from support import op_cases, scenarios


def built_in_ops():
    return set(kernels.ops_with_kernels()) & set(ow.list_ops())


def test_every_kernel_has_a_shape_rule():
    assert {name for name in built_in_ops() if not has_shape_rule(name)} == set()


def test_every_kernel_has_generated_cases_or_is_named_in_a_test(tmp_path):
    generated = {name for names in op_cases.families().values() for name in names}
    generated |= {x.type for key in scenarios.SCENARIOS for x in scenarios.built(key, tmp_path)[0]}
    tests = Path(__file__).parents[1]
    sources = [*tests.rglob("test_*.py"), *(tests / "support" / "op_cases").glob("*.py")]
    words = {word for path in sources for word in re.findall(r"\w+", path.read_text("utf-8"))}
    assert built_in_ops() - generated - words == set()
