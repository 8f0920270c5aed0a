import os

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native import cache, constants
from opweave.backends.native.running import workspace
from opweave.schemas import paging
from support.native_checks import assert_close, graph_of, noise, watching

WEIGHTS = noise(256, 200, scale=0.1)


def large_constants(seen):
    """The distinct blocks of memory that the programs' weights take."""
    arrays = [x for program in seen.programs for x in program._constants if x.nbytes > 100_000]
    return list({array.ctypes.data: array for array in arrays}.values())


def test_fixed_and_open_shapes_and_sessions_share_one_packed_copy():
    with watching() as seen:
        for batch in 1, 50, None:
            with ow.Graph().as_default() as graph:
                x = ops.placeholder("float32", [batch, 256])
                y = ops.tanh(x @ WEIGHTS)
            ow.Session(graph, backend="native").run(y, {x: noise(batch or 9, 256)})
    assert (len(seen.programs), len(large_constants(seen))) == (3, 1)


def test_a_gather_reads_its_table_in_place():
    graph, fetches, feeds = graph_of(lambda i: ops.gather(WEIGHTS, i) * 2.0, np.int32([3, 1]))
    with watching() as seen:
        ow.Session(graph, backend="native").run(fetches, feeds)
    (table,) = (x.attrs["value"].array for x in graph if x.outputs[0].shape == WEIGHTS.shape)
    assert [np.shares_memory(x, table) for x in large_constants(seen)] == [True]


@pytest.mark.parametrize(
    "joined",
    [
        lambda w: ops.stack([w]),
        lambda w: ops.stack([w, w])[1],
        lambda w: ops.transpose(ops.concat([ops.transpose(w), WEIGHTS.T[::-1]], 0)),
    ],
)
def test_a_weight_that_passes_through_layout_ops_is_packed_once(joined):
    graph, fetches, feeds = graph_of(lambda x: x @ joined(ops.constant(WEIGHTS)), noise(1, 4, 256))
    config = ow.protos.ConfigProto()
    config.graph_options.optimizer_options.max_folded_constant_in_bytes = 1000
    with watching() as seen:
        (result,) = ow.Session(graph, config, backend="native").run(fetches, feeds)
    assert_close(result, ow.Session(graph, backend="numpy").run(fetches, feeds)[0], 1e-5)
    assert seen.programs[0].arena_size < WEIGHTS.nbytes / 4


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX mappings")
def test_originals_are_paged_out_and_numpy_can_still_read_them(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "_PAGED_OUT_BYTES", 0)
    table, dense = ow.Variable(noise(400, 256)), ow.Variable(noise(256, 400))
    function = ow.trace(lambda i: {"y": ops.gather(table, i) @ dense})
    concrete = function.get_concrete_function(ow.TensorSpec([None], "int32"))
    ow.save_model({"serving_default": concrete}, tmp_path / "model")
    model = ow.load(tmp_path / "model")
    signature, session = model.signatures["serving_default"], model.session(backend="native")
    session.run(signature.outputs, {signature.inputs["i"]: [1, 2]})
    values = [x.value for x in session.runtime.resources.values() if hasattr(x, "value")]
    paged_out = {x.shape: paging.pages_of(x).is_paged_out for x in values}
    assert paged_out == {(400, 256): False, (256, 400): True}
    for path in (tmp_path / "model" / "variables").iterdir():
        path.write_bytes(b"")
    np.testing.assert_array_equal(next(x for x in values if len(x) == 256), noise(256, 400))


def test_a_workspace_is_kept_for_steady_runs_and_given_back_after_a_rare_large_one(monkeypatch):
    monkeypatch.setattr(workspace, "_ALWAYS_KEPT_BYTES", 100)
    pool = workspace.Workspaces(0)

    def idle_after(*sizes):
        for size in sizes:
            pool.give_back(pool.take(size), size)
        return sum(x.size for x in pool._idle)

    assert idle_after(500, 1000, 400) == 1000
    assert idle_after(100_000) == 0
    assert idle_after(100_000, 400) == 100_000
    assert idle_after(*[400] * 10) == 400


def test_no_more_workspaces_stay_idle_than_there_are_cores(monkeypatch):
    monkeypatch.setattr(workspace, "available_threads", lambda: 2)
    pool = workspace.Workspaces(0)
    for each in [pool.take(10) for _ in range(9)]:
        pool.give_back(each, 10)
    assert len(pool._idle) == 2
