import logging
import time

import numpy as np
import pytest

import opweave as ow
from opweave.graph.ops import raw


def test_print_passes_its_input_on_and_stops_after_first_n(capsys):
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        passed = raw.Print(7, [np.arange(5), "hi"], message="seen ", first_n=2)
        assert [session.run(passed) for _ in range(3)] == [7, 7, 7]
    assert capsys.readouterr().err == "seen [0 1 2...]['hi']\n" * 2


def test_print_v2_reaches_each_stream(capsys, caplog, tmp_path):
    for stream in ("stdout", "stderr", "log(warning)", *[f"file://{tmp_path}/log"] * 2):
        raw.PrintV2("é", output_stream=stream, end="!")
    assert tuple(capsys.readouterr()) == ("é!", "é!")
    assert caplog.record_tuples == [("opweave", logging.WARNING, "é")]
    assert (tmp_path / "log").read_bytes() == "é!é!".encode()
    with pytest.raises(ow.InvalidArgumentError, match="cannot print to 'printer'"):
        raw.PrintV2("a", output_stream="printer")


def test_each_run_reads_the_file_again(tmp_path):
    name = str(tmp_path / "new folder" / "data")
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        contents = raw.ReadFile(name)
        with pytest.raises(ow.NotFoundError, match=r"cannot read .*data"):
            session.run(contents)
        for data in (b"first\0", b""):
            session.run(raw.WriteFile(name, data))
            assert session.run(contents).item() == data


@pytest.mark.parametrize(
    "touch",
    [
        lambda name: raw.ReadFile(name),
        lambda name: raw.WriteFile(name, "changed"),
        lambda name: raw.PrintV2("changed", output_stream=f"file://{name}"),
        lambda name: raw.InitializeTableFromTextFileV2(
            raw.HashTableV2(key_dtype="string", value_dtype="int64"),
            name,
            key_index=-2,
            value_index=-1,
        ),
    ],
)
def test_a_loaded_graph_cannot_touch_other_files(tmp_path, touch):
    (private := tmp_path / "private").write_text("kept")
    with ow.Graph().as_default() as graph:
        name = touch(str(private)).name
    ow.save(graph, tmp_path / "model" / "graph.pb")
    model = ow.load(tmp_path / "model" / "graph.pb")
    with model.session() as session, pytest.raises(ow.PermissionDeniedError, match="private"):
        session.run(name)
    assert private.read_text() == "kept"


def test_timestamp_is_the_time_of_the_run():
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        now = raw.Timestamp()
        session.run(now)
        assert time.time() <= session.run(now) <= time.time()
