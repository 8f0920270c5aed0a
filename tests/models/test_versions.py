"""A file may rule out opweave's version. It can then be examined, but not run."""

import numpy as np
import pytest

import opweave as ow
from opweave import edit, ops, workbench
from opweave.schemas.sorted_table import read_table, write_table
from support.graphs import refused


@pytest.mark.parametrize("versions", [{"min_consumer": 2475}, {"bad_consumers": [2474]}])
def test_a_graph_for_other_readers_opens_but_does_not_run(graph, tmp_path, versions):
    ops.identity(ow.trace(ops.negative)(ops.placeholder("float32", [], name="x")), name="y")
    graph_def, path = graph.as_graph_def(), tmp_path / "graph.pb"
    graph_def.versions.MergeFrom(ow.protos.VersionDef(**versions))
    path.write_bytes(graph_def.SerializeToString())
    model = ow.load(path)
    loaded = model.graph
    assert [problem.kind for problem in workbench.check(path)] == ["version"]
    assert "Placeholder" in str(workbench.inspect(path))
    for attempt in (
        model.session,
        lambda: model.add_signature("f", {"x": "x:0"}, {"y": "y:0"})(x=1.0),
        lambda: workbench.run(path, {"x": 1.0}),
        lambda: ow.Session(edit.prune(loaded, "y")),
        lambda: ow.Session(edit.inline(loaded)),
        lambda: ow.Function.from_graph(loaded, "f", ["x:0"], ["y:0"]),
        lambda: ow.Function.from_library(loaded, *loaded.library),
        lambda: ow.FunctionLibrary.from_graph_def(graph_def),
    ):
        with refused(*versions):
            attempt()


@pytest.mark.parametrize("versions", [{"min_consumer": 2}, {"bad_consumers": [1]}])
def test_a_checkpoint_for_other_readers_is_refused(tmp_path, versions):
    ow.save_checkpoint({"w": np.ones(2)}, tmp_path / "c")
    index = tmp_path / "c.index"
    table = dict(read_table(index.read_bytes()))
    table[b""] += ow.protos.BundleHeaderProto(version=versions).SerializeToString()
    index.write_bytes(write_table(table))
    with refused("c.index", *versions):
        ow.load_checkpoint(tmp_path / "c")
