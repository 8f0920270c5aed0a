import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import opweave as ow
from opweave import ops
from opweave.cli.app import app

X = np.float32([[1.5, -2], [3, 4]])
WORDS = ["café #1", 'a "//" b']
BOTH = json.dumps({"x": X.tolist(), "words": WORDS}, indent=1, ensure_ascii=False)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ow.Graph().as_default() as graph:
        ops.identity(ops.placeholder("float32", [2, 2], name="x"), name="y")
        ops.identity(ops.placeholder("string", [2], name="words"), name="same")
    ow.save(graph, "model.pb")


def run(feed, *more):
    arguments = ["run", "model.pb", "--json", "--feed", feed, *more]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("x.json", data)
    return buffer.getvalue()


NPY, NPZ = saved(np.save, X), saved(np.savez, x=X, words=WORDS)


@pytest.mark.parametrize(
    "data",
    [
        NPZ,
        saved(np.savez_compressed, x=X.astype(">f8"), words=WORDS),
        BOTH.encode(),
        BOTH.encode("utf-8-sig"),
        BOTH.replace("\n", " \r\n").encode() + b"\r\n\r\n",
        f"// Données\n{BOTH}".replace(",\n", ', # "so"\r').encode(),
    ],
    ids=["npz", "swapped", "json", "mark", "crlf", "comments"],
)
def test_a_file_of_values_as_people_save_it(data):
    Path("day=1 é.TXT").write_bytes(data)
    assert json.loads(run("day=1 é.TXT").stdout) == {"y": X.tolist(), "same": WORDS}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("X.NPY", NPY),
        ("x.npz", NPY),
        ("x", saved(np.save, np.asfortranarray(X))),
        ("x.npy", NPZ),
        ("x.npy", b"[[1.5, -2], [3e0, 4.0]]\n"),
        ("x.json", BOTH.encode()),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_content_decides_the_format(name, data, monkeypatch, tmp_path):
    Path(name).write_bytes(data)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert json.loads(run(f"x=~/{name}").stdout)["y"] == X.tolist()


REFUSALS = [
    ("UTF-16", BOTH.encode("utf-16")),
    ("UTF-16", BOTH.encode("utf-16-le")),
    ("line 13 is not UTF-8", BOTH.encode("cp1252")),
    ("gzip archive", gzip.compress(NPY)),
    ("zip archive", zipped(BOTH)),
    ("an image", b"\x89PNG\r\n\x1a\n\0\0"),
    ("not JSON.*line 1 column 4", b"1.5,-2\n3,4\n"),
    ("empty", b""),
    ("truncated", NPY[:-1]),
    ("truncated", NPZ[:-30]),
    ("damaged", NPY.replace(b"}", b"(")),
    ("pickles", saved(np.savez, x=np.array([{}], object))),
    ("unknown format", X.tobytes()),
]


@pytest.mark.parametrize(("cause", "data"), REFUSALS, ids=[cause for cause, _ in REFUSALS])
def test_a_refusal_names_the_file_and_the_cause(cause, data):
    Path("x.npy").write_bytes(data)
    result = run("x=x.npy")
    assert result.exit_code == 2
    assert re.search(f"'x.npy'.*{cause}", result.stderr)


def test_results_can_be_fed_back_whatever_the_case_of_their_extension():
    for name in "Y.JSON", "Y.NPY", "Y.NPZ":
        assert run("x=[[1.5, -2], [3, 4]]", "--outputs", "y", "-o", name).exit_code == 0
        assert json.loads(run(f"x={name}").stdout)["y"] == X.tolist()
    assert Path("Y.JSON").read_text().startswith("{")
    assert "--force" in run("x=Y.NPY", "-o", "Y.NPY").stderr
