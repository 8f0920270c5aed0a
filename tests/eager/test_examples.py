"""Each of these examples checks its own result."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "ending"),
    [("custom_op", "4.625"), ("custom_device", "256"), ("data_parallel", "the single device")],
)
def test_an_example_runs(name, ending, tmp_path):
    command = [sys.executable, "-W", "error", EXAMPLES / f"{name}.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    assert printed.rstrip().endswith(ending)
