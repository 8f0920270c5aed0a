import sys

import numpy as np
import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

import opweave as ow
from opweave import monitoring, ops
from support.eager import PATIENCE, in_thread
from support.graphs import refused


def test_a_metric_has_a_cell_for_each_tuple_of_labels():
    counter = monitoring.Counter("/test/cells", "Cells", ["kind", "size"])
    assert counter.cell("a", "1") is counter.cell("a", "1") is not counter.cell("a", "2")
    for values in ((), ("a",), ("a", "1", "x"), ("a", 1)):
        with refused("/test/cells", "kind"):
            counter.cell(*values)
    with refused("/test/cells", code=ow.Code.ALREADY_EXISTS):
        monitoring.Gauge("/test/cells")


def test_updates_from_many_threads_all_count():
    counter = monitoring.Counter("/test/threads", labels=["kind"])
    sampler = monitoring.Sampler("/test/samples", buckets=[1])

    def update():
        for index in range(1000):
            counter.cell(str(index % 2)).increment(2)
            sampler.cell().add(index % 2)

    for future in [in_thread(update) for _ in range(4)]:
        future.result(PATIENCE)
    assert (counter.cell("1").value, sampler.cell().value.bucket) == (4000, [2000, 2000])


def test_a_counter_accumulates_integers_from_zero():
    cell = monitoring.Counter("/test/counter").cell()
    assert cell.value == 0
    cell.increment()
    cell.increment(np.int64(4))
    for amount in (-1, 0.5, "1"):
        with refused(repr(amount)):
            cell.increment(amount)
    assert cell.value == 5


@pytest.mark.parametrize(
    ("start", "later", "wrong"), [(0, -3, "1"), ("", "x", 1), (False, True, 1)]
)
def test_a_gauge_holds_the_last_value_set(start, later, wrong):
    gauge = monitoring.Gauge(f"/test/gauge/{later}", labels=list("abcd"), holds=type(start))
    cell = gauge.cell(*"wxyz")
    assert repr(cell.value) == repr(start)
    cell.set(later)
    with refused("cannot hold"):
        cell.set(wrong)
    assert cell.value == later


def test_a_sample_at_a_limit_falls_in_the_next_bucket():
    buckets = monitoring.exponential_buckets(1, 2, 3)
    cell = monitoring.Sampler("/test/sampler", buckets=buckets).cell()
    for sample in (0.5, 1, 2, 100):
        cell.add(sample)
    assert cell.value == ow.protos.HistogramProto(
        min=0.5,
        max=100,
        num=4,
        sum=103.5,
        sum_squares=10005.25,
        bucket_limit=[1, 2, 4, sys.float_info.max],
        bucket=[1, 1, 1, 1],
    )
    cell.add(float("inf"))
    assert cell.value.bucket == [1, 1, 1, 2]
    with refused("nan"):
        cell.add(float("nan"))


def test_buckets_must_rise():
    for buckets in ([2, 1], [1, 1], [float("inf")], [float("nan")]):
        with refused("rise"):
            monitoring.Sampler("/test/bad", buckets=buckets)
    with refused("growth"):
        monitoring.exponential_buckets(1, 1, 3)


def test_collecting_gives_a_snapshot_of_the_live_metrics():
    counter = monitoring.Counter("/test/live", "Alive", ["kind"])
    counter.cell("a").increment()
    snapshot = monitoring.collect()["/test/live"]
    counter.cell("a").increment()
    assert snapshot == ("counter", "Alive", ("kind",), {("a",): 1})
    counter.delete()
    assert "/test/live" not in monitoring.collect()
    successor = monitoring.Gauge("/test/live")
    counter.delete()
    assert monitoring.collect()["/test/live"].kind == "gauge"
    del successor
    assert "/test/live" not in monitoring.collect()


def test_the_runtime_counts_its_own_work():
    def counts():
        metrics = monitoring.collect().items()
        return {(name[9:], *key): x for name, y in metrics for key, x in y.cells.items()}

    before, negate = counts(), ow.trace(lambda x: -x)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32")
        y, session = negate(negate(x)), ow.Session(graph, backend="numpy")
    for _ in range(5):
        session.run(y, {x: 1})
    after = counts()
    assert {x: after[x] - before.get(x, 0) for x in after if after[x] != before.get(x, 0)} == {
        ("session_runs",): 5,
        ("plans",): 1,
        ("plan_cache_hits",): 4,
        ("traces",): 1,
        ("trace_cache_hits",): 1,
        ("compilations", "numpy"): 1,
    }


def test_prometheus_exports_every_kind_of_metric():
    counter = monitoring.Counter("/test/requests", "Requests", ["model-name"])
    twin = monitoring.Gauge("test.requests", holds=bool)
    version = monitoring.Gauge("/test/version", labels=["value"], holds=str)
    latency = monitoring.Sampler("/test/latency", labels=["le"], buckets=[1, 2])
    counter.cell('a "b"').increment(3)
    twin.cell().set(True)
    version.cell("m").set("1.2")
    for sample in (0.5, 1.5, 9):
        latency.cell("m").add(sample)
    registry = prometheus_client.CollectorRegistry()
    registry.register(monitoring.PrometheusCollector())
    families = text_string_to_metric_families(prometheus_client.generate_latest(registry).decode())
    samples = [sample[:3] for family in families for sample in family.samples]
    assert "opweave_session_runs_total" in [name for name, _, _ in samples]
    for expected in [
        ("test_requests_total", {"model_name": 'a "b"'}, 3),
        ("test_requests_", {}, 1),
        ("test_version_info", {"value": "m", "value_": "1.2"}, 1),
        ("test_latency_bucket", {"le_": "m", "le": "2.0"}, 2),
        ("test_latency_count", {"le_": "m"}, 3),
        ("test_latency_sum", {"le_": "m"}, 11),
    ]:
        assert expected in samples


@pytest.mark.tensorflow
def test_a_histogram_is_tensorflows(tf):
    from tensorflow.python.eager import monitoring as theirs

    their_sampler = theirs.Sampler("/test/oracle", theirs.ExponentialBuckets(0.5, 3, 5), "")
    ours = monitoring.Sampler("/test/oracle", buckets=monitoring.exponential_buckets(0.5, 3, 5))
    for sample in (None, -1, 0.5, 1.5, 2, 40.5, 1e9):
        if sample is not None:
            their_sampler.get_cell().add(sample)
            ours.cell().add(sample)
        expected = their_sampler.get_cell().value().SerializeToString()
        assert ours.cell().value == ow.protos.HistogramProto.FromString(expected)


def test_no_two_prometheus_samples_share_a_name():
    counters = [monitoring.Counter(f"/clash/a{x}") for x in ("", "_total", "_total_total")]
    others = ("a/total", "b/sum", "b/count", "b/bucket", "c/info")
    gauges = [monitoring.Gauge(f"/clash/{name}") for name in others]
    sampler, text = (
        monitoring.Sampler("/clash/b", buckets=[1]),
        monitoring.Gauge("/clash/c", holds=str),
    )
    for metric in (*counters, *gauges, sampler):
        metric.cell()
    text.cell().set("text")
    families = [x for x in monitoring.PrometheusCollector().collect() if "clash" in x.name]
    names = [name for x in families for name in {x.name, *(sample.name for sample in x.samples)}]
    assert len(families) == 10 and len(names) == len(set(names))
