"""A model mapped over batches."""

import io
import itertools

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused
from support.remote import eventually, requests

pytestmark = pytest.mark.ray
ROWS = ow.TensorSpec([None], "float32")


def saved(folder, function, *specs):
    concrete = ow.trace(function).get_concrete_function(*specs or [ROWS])
    ow.save_model({"serving_default": concrete}, folder / "model")
    return ow.load(folder / "model")


def test_results_come_in_order_and_each_worker_loads_once(workers, tmp_path):
    weight = ow.Variable(3.0)
    model = saved(tmp_path, lambda x: {"y": x * weight, "pid": ops.raw.ProcessId(x)})
    before = [requests(worker, "load_model") for worker in workers]
    results = list(ow.remote.map_batches(model, [[x] * (x % 3) for x in range(300)], workers))
    assert [x["y"].tolist() for x in results] == [[3 * x] * (x % 3) for x in range(300)]
    assert {int(x["pid"]) for x in results} <= {worker.status().pid for worker in workers}
    assert [requests(worker, "load_model") for worker in workers] == [x + 1 for x in before]
    eventually(lambda: not any(worker.status().clients for worker in workers))


def test_two_workers_run_at_the_same_time(workers, tmp_path):
    (place := tmp_path / "meeting").mkdir()
    model = saved(tmp_path, lambda x: ops.raw.MeetAt(x, str(place)))
    assert len(list(ow.remote.map_batches(model, [[1.0]] * 8, workers[1:]))) == 8


def test_an_edited_graph_travels_as_it_is_now(cluster, graph):
    x, y = ops.placeholder("float32", [None]), ops.placeholder("string", [])
    signature = ow.Model(graph).add_signature(
        "s", {"x": x, "y": y}, {"sum": x + 1, "text": y + "!"}
    )
    (result,) = ow.remote.map_batches(signature, [{"x": [1], "y": "é"}], cluster, backend="native")
    assert result["sum"].tolist() == [2] and result["text"] == "é!".encode()


@pytest.mark.parametrize("size", [1, 100_000])
def test_an_endless_reader_that_reuses_its_buffer_is_read_as_needed(workers, tmp_path, size):
    buffer, taken = np.zeros(size, np.float32), itertools.count()

    def batches():
        for buffer[0] in taken:
            yield buffer

    results = ow.remote.map_batches(saved(tmp_path, lambda x: {"y": -x}), batches(), workers)
    assert [x["y"][0] for x in itertools.islice(results, 20)] == list(range(0, -20, -1))
    assert next(taken) < 100
    results.close()
    eventually(lambda: not any(worker.status().clients for worker in workers))


def test_a_large_batch_may_be_strided_and_come_back_as_it_is(workers, tmp_path):
    batch = np.arange(200_000, dtype=np.float32)[::-2]
    (result,) = ow.remote.map_batches(saved(tmp_path, lambda x: {"y": x}), [batch], workers)
    assert np.array_equal(result["y"], batch) and result["y"].flags.writeable


@pytest.mark.parametrize(("bad", "mention"), [([0], "zero"), ([[1]], "shape"), ({"z": 1}, "'z'")])
def test_a_bad_batch_is_named_after_the_results_before_it(workers, tmp_path, bad, mention):
    model = saved(tmp_path, lambda x: {"y": 6 // x}, ow.TensorSpec([None], "int32"))
    results = ow.remote.map_batches(model, [[1], [2], bad, [3]], workers)
    assert [next(results)["y"][0] for _ in range(2)] == [6, 3]
    with refused("batch 2", mention):
        next(results)


def test_a_readers_own_exception_comes_after_the_results_before_it(workers, tmp_path):
    def batches():
        yield from ([1], [2])
        raise OSError("the disk is gone")

    results = ow.remote.map_batches(saved(tmp_path, lambda x: {"y": -x}), batches(), workers)
    assert [next(results)["y"][0] for _ in range(2)] == [-1, -2]
    with pytest.raises(OSError, match="the disk is gone"):
        next(results)


def test_a_batch_that_ends_its_workers_does_not_end_them_all(spare, tmp_path):
    four = [spare(index) for index in range(4)]
    model = saved(tmp_path, lambda x: ops.raw.DieOnce(x, ""))
    with refused("batch 0", "3 workers were lost", code=ow.Code.UNAVAILABLE):
        list(ow.remote.map_batches(model, [[-1]], four))
    assert len(list(ow.remote.map_batches(model, [[1]], four))) == 1


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_lost_worker_costs_a_retry_and_no_result(spare, tmp_path, size):
    pair = [spare(index) for index in range(2)]
    model = saved(tmp_path, lambda x: {"y": ops.raw.DieOnce(x, str(tmp_path / "died"))})
    values = [*range(20), -1, *range(20)]
    results = ow.remote.map_batches(model, [np.full(size, x) for x in values], pair)
    assert [x["y"][0] for x in results] == values and (tmp_path / "died").exists()

    (tmp_path / "died").unlink()  # The other one will go too, and the first is still gone.
    results = ow.remote.map_batches(model, [[1], [-1]], pair)
    with refused("every worker was lost", "/job:spare", code=ow.Code.UNAVAILABLE):
        list(results)


@pytest.mark.parametrize("progress", [True, False])
def test_a_terminal_shows_a_bar(workers, tmp_path, monkeypatch, progress):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    model = saved(tmp_path, ops.negative)
    list(ow.remote.map_batches(model, [[1]] * 7, workers[:1], progress=progress))
    assert ("7/7" in terminal.getvalue()) == progress


def test_wrong_arguments_are_refused_at_the_call(workers, tmp_path):
    model = saved(tmp_path, ops.negative)
    for arguments in ((model.graph, [], workers), (model, [], []), (model, {"x": 1}, workers)):
        with refused():
            ow.remote.map_batches(*arguments)
    with refused("nativ"):
        ow.remote.map_batches(model, [], workers, backend="nativ")
    assert not list(ow.remote.map_batches(model, [], workers))
