import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.xla


def test_the_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "xla.md").read_text("utf-8")
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks:
        exec(block, namespace)
