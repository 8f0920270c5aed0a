"""Situations from public bug reports, and ordinary mistakes. Each is a folder under cases/.

Its case.json names the model, the feeds and fetches (whose arrays are in values.npz), and for a
refusal, what the message must mention.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import opweave as ow

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("cases/*/*/case.json"))


def arrays(folder, prefix, count):
    if not count:
        return []
    with np.load(folder / "values.npz") as values:
        found = [values[f"{prefix}{index}"] for index in range(count)]
    return [array.astype(object) if array.dtype.kind == "S" else array for array in found]


def run(folder, case, optimize):
    feeds = dict(zip(case["feeds"], arrays(folder, "in", len(case["feeds"])), strict=True))
    with ow.load(folder / case["model"]).session(optimize=optimize) as session:
        for target in case.get("init", []):
            session.run(target)
        return session.run(case["fetches"], feeds)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder, optimize):
    case = json.loads((folder / "case.json").read_text())
    if case["kind"] == "refused":
        with pytest.raises(ow.Error) as refusal:
            run(folder, case, optimize)
        message = str(refusal.value).replace(str(folder), "").lower()
        assert [word for word in case["mentions"] if word.lower() not in message] == []
        return
    expected = arrays(folder, "out", len(case["fetches"]))
    for actual, wanted in zip(run(folder, case, optimize), expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, case["rtol"], case["atol"], strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
