"""Each limit, just below, at and just above what an input needs."""

import io
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import opweave as ow
from opweave import ops
from opweave.cli.app import app
from opweave.graph.tolerant_import import load_graph
from opweave.ops import raw
from opweave.schemas.sorted_table import read_table, write_table
from support.call_graphs import counting_down, doubling, nested
from support.graphs import feed, loaded, node, planned_types, refused

ONE = {"x:0": 1.0}


def repeated_constant(count):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: {count} }} }} float_val: 1"
    attrs = "attr { key: 'dtype' value { type: DT_FLOAT } } "
    return loaded(
        node(
            "y", "Const", attrs=attrs + f"attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}"
        )
    )


def run_fill(**options):
    with ow.Graph().as_default() as graph:
        y = ops.fill([5000], ops.placeholder("float32", [], name="x"))
    ow.Session(graph, **options).run(y, ONE)


def decode_image():
    from PIL import Image

    Image.new("L", (100, 50)).save(file := io.BytesIO(), "PNG")
    raw.DecodePng(file.getvalue())


def run_calls(graph_def, **options):
    assert abs(ow.Session(load_graph(graph_def), **options).run("y:0", ONE)) == 1


def count_down(steps):
    assert ow.Session(load_graph(counting_down()), optimize=False).run("y:0", {"x:0": steps}) == 0


# Keys share all but their ends, so that each expands by the 1,000 bytes that it takes over.
TABLE = write_table({b"k" * 1000 + bytes([n]): b"" for n in range(11)})


def load_text():
    Path("deep.pbtxt").write_text(feed("x"))
    ow.load("deep.pbtxt")


NEEDS = {
    "a constant": ("tensor_bytes", 20_000, lambda: ow.Session(repeated_constant(5000)).run("y:0")),
    "Fill": ("tensor_bytes", 20_000, run_fill),
    "Fill, unoptimized": ("tensor_bytes", 20_000, lambda: run_fill(optimize=False)),
    "Fill, compiled": ("tensor_bytes", 20_000, lambda: run_fill(backend="native")),
    "Fill, eager": ("tensor_bytes", 20_000, lambda: ops.fill([5000], 1.0)),
    "an image": ("tensor_bytes", 20_000, decode_image),
    "nested calls": ("call_depth", 50, lambda: run_calls(nested(50))),
    "nested calls, unoptimized": ("call_depth", 50, lambda: run_calls(nested(50), optimize=False)),
    "recursion": ("call_depth", 102, lambda: count_down(50)),
    "doubling calls": ("called_nodes", 5 * 2**4 - 3, lambda: run_calls(doubling(4))),
    "outputs": ("node_outputs", 77, lambda: raw.Unpack(np.zeros(77), num=77)),
    # The footer, the empty meta-index and two blocks' checksums are in the file and never expanded.
    "an index": ("decompressed_bytes", 10_000 - 48 - 13 - 10, lambda: read_table(TABLE)),
    "text": ("text_nesting", 3, load_text),
}


@pytest.mark.parametrize("case", NEEDS)
def test_a_limit_refuses_only_what_is_above_it(case, monkeypatch, tmp_path):
    name, needed, attempt = NEEDS[case]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ow.limits, name, needed - 1)
    mentions = f"limit of {needed - 1:,}", f"opweave.limits.{name}", f"--limit {name}="
    with refused(*mentions, code=ow.Code.RESOURCE_EXHAUSTED):
        attempt()
    for limit in (needed, needed + 1):
        monkeypatch.setattr(ow.limits, name, limit)
        attempt()


@pytest.mark.parametrize(("limit", "calls_left"), [(16, 1), (17, 0), (18, 0)])
def test_a_call_too_large_to_inline_stays_a_call(limit, calls_left, monkeypatch):
    monkeypatch.setattr(ow.limits, "inlined_nodes", limit)
    session = ow.Session(load_graph(doubling(2)))
    assert planned_types(session, "y:0", ONE).count("PartitionedCall") == calls_left
    assert session.run("y:0", ONE) == 1


@pytest.mark.parametrize(("limit", "left"), [(0, 3), (11_999, 1), (12_000, 0), (12_001, 0)])
def test_folding_stops_at_a_total(graph, limit, left, monkeypatch):
    monkeypatch.setattr(ow.limits, "folded_bytes", limit)
    fills = [ops.fill([1000], float(n)) for n in range(3)]
    session = ow.Session(graph)
    assert planned_types(session, fills) == ["Fill"] * left
    assert [x.sum() for x in session.run(fills)] == [0, 1000, 2000]


def test_shapes_fold_whatever_the_total(graph, monkeypatch):
    monkeypatch.setattr(ow.limits, "folded_bytes", 0)
    assert planned_types(ow.Session(graph), ops.constant([1, 2]) * 2) == []


def test_a_result_in_proportion_to_its_inputs_has_no_limit(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 100)
    row = np.ones((1, 998), np.float32)  # With the multiples, 4,000 bytes.
    assert ops.tile(row, [1002, 1]).shape == [1002, 998]
    with refused("Tile", "tensor_bytes", code=ow.Code.RESOURCE_EXHAUSTED):
        ops.tile(row, [1003, 1])


def test_raising_a_limit_mends_a_session_that_was_refused(graph, monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 100)
    y, session = ops.fill([5000], 1.0), ow.Session(graph)
    with refused("tensor_bytes", code=ow.Code.RESOURCE_EXHAUSTED):
        session.run(y)
    monkeypatch.setattr(ow.limits, "tensor_bytes", 20_000)
    assert session.run(y).sum() == 5000


@pytest.mark.parametrize("value", [-1, 1.5, 2e9, "2 GiB", None, True, [1]])
def test_a_limit_must_be_a_count(value):
    with refused("call_depth", repr(value)):
        ow.limits.call_depth = value
    assert ow.limits.call_depth == 1000


def test_limits_cannot_be_added_or_removed():
    with refused("Did you mean 'tensor_bytes'"):
        ow.limits.tensor_byte = 1
    with refused("call_depth"):
        del ow.limits.call_depth


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ("tensor_bytes=19,999", 2, "--limit tensor_bytes=N"),
        ("tensor_bytes=20_000", 0, ""),
        ("tensor_bytes=2GB", 2, "something like"),
        ("bytes=1", 2, "no limit named 'bytes'"),
    ],
)
def test_the_command_takes_limits(setting, status, message, tmp_path, monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1)  # To be put back afterwards.
    ow.save(repeated_constant(5000), path := tmp_path / "model.pb")
    result = CliRunner().invoke(app, ["--limit", setting, "run", str(path), "--outputs", "y"])
    assert (result.exit_code, message in " ".join(result.output.split())) == (status, True)
