"""Graphs whose weights are written piece by piece."""

import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave import ops, protos, workbench
from opweave.graph.export import outline_of

SIDE = 256


def network(layers=2, dtype="float32"):
    with ow.Graph().as_default() as graph:
        y = ops.placeholder(dtype, [1, SIDE], name="x")
        for layer in range(layers):
            weights = np.random.default_rng(layer).uniform(-2, 2, (SIDE, SIDE)).T
            y = ops.tanh(y @ ops.constant(weights, dtype))
        ops.identity(y, name="y")
    return graph


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_a_file_holds_what_the_whole_message_does(dtype, tmp_path):
    graph = network(dtype=dtype)
    assert len(outline_of(graph).weights) == 2
    ow.save(graph, tmp_path / "built.pb")
    ow.save(ow.load(tmp_path / "built.pb").graph, tmp_path / "loaded.pb")
    for name in ("built.pb", "loaded.pb"):
        assert protos.GraphDef.FromString((tmp_path / name).read_bytes()) == graph.as_graph_def()


def test_a_saved_model_holds_its_constants(tmp_path):
    graph, feeds = network(), {"x": np.ones((1, SIDE), np.float32)}
    workbench.convert(graph, tmp_path / "model")
    expected = workbench.run(graph, feeds)["y"]
    np.testing.assert_array_equal(workbench.run(tmp_path / "model", feeds)["y"], expected)


def test_optimizing_and_saving_copy_no_weights(tmp_path):
    graph = network(layers=16)
    weights = {id(x) for x in outline_of(graph).weights.values()}
    result = workbench.optimize(graph).graph
    assert {id(x) for x in outline_of(result).weights.values()} == weights
    tracemalloc.start()
    ow.save(result, tmp_path / "graph.pb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "graph.pb").stat().st_size / 4
