"""The code that CONTRIBUTING.md quotes is still in the files that it names."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_quoted_code_is_current():
    page = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    quotes = re.findall(r"(?ms)^```py\n# (\S+)\n(.*?)^```", page)
    assert len(quotes) == page.count("```py") > 0
    for name, code in quotes:
        source = (ROOT / name).read_text("utf-8")
        assert [part for part in code.split("...\n") if part.strip() not in source] == [], name
