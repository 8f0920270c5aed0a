import gzip
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.ops import raw
from opweave.schemas.record_files import as_tf_record
from support.graphs import refused
from support.scenarios import (
    INT,
    INTS,
    TEXTS,
    VECTORS,
    drained,
    i64,
    kind,
    make,
    mapped,
    numbers,
    traced,
)

Code = ow.Code


def listed(dataset, elements=INTS):
    """The first components of an eager dataset."""
    iterator, found = raw.AnonymousIteratorV3(**elements), []
    raw.MakeIterator(dataset, iterator)
    while raw.OptionalHasValue(item := raw.IteratorGetNextAsOptional(iterator, **elements)):
        found.append(raw.OptionalGetValue(item, **elements)[0].numpy().tolist())
    return found


def loaded(graph, folder):
    ow.save(graph, folder / "model" / "graph.pb")
    return ow.load(folder / "model" / "graph.pb")


def test_a_pipeline_runs_eagerly():
    squares = mapped(numbers(5), lambda x: x * x)
    assert listed(raw.BatchDataset(squares, i64(3), **VECTORS), VECTORS) == [[0, 1, 4], [9, 16]]


def test_an_unseeded_shuffle_is_a_new_permutation_each_time():
    dataset = raw.ShuffleDataset(numbers(40), i64(40), i64(0), i64(0), **INTS)
    first, second = listed(dataset), listed(dataset)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(40))


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_plan_sees_what_an_iterator_writes_to_a_variable(backend):
    with ow.Graph().as_default() as graph:
        handle = raw.VarHandleOp(dtype="int64", shape=[], shared_name="total")

        def add(x, total):
            raw.AssignAddVariableOp(total, x)
            return x

        f = traced(add, INT, ow.TensorSpec([], "resource"))
        _, start, (element,) = drained(raw.MapDataset(numbers(9), [handle], f=f, **INTS), count=1)
        total = raw.ReadVariableOp(handle, dtype="int64")
        total.op.set_control_inputs([element.op])
        with ow.Session(graph, backend=backend) as session:
            session.run([raw.AssignVariableOp(handle, i64(0)), start])
            assert [session.run(total) for _ in range(9)] == list(np.cumsum(range(9)))


def test_changing_a_feed_or_a_result_leaves_the_dataset_as_it_was(graph):
    fed, values = ops.placeholder("int64", [2]), i64([1, 2])
    dataset = raw.RepeatDataset(raw.TensorDataset([fed], output_shapes=[[2]]), i64(2), **VECTORS)
    _, start, (element,) = drained(dataset, VECTORS, 1)
    with ow.Session(graph) as session:
        session.run(start, {fed: values})
        values[:] = 0
        session.run(element)[:] = 0
        assert session.run(element).tolist() == [1, 2]


def test_a_timeout_ends_an_endless_search_even_where_errors_are_ignored(graph):
    never = traced(lambda x: x < 0, INT)
    dataset = raw.FilterDataset(numbers(2**62), [], predicate=never, **INTS)
    _, start, element = drained(raw.IgnoreErrorsDataset(dataset, **INTS), count=1)
    with ow.Session(graph) as session:
        session.run(start)
        with refused(code=Code.DEADLINE_EXCEEDED):
            session.run(element, options=ow.protos.RunOptions(timeout_in_ms=20))


def test_threads_that_share_an_iterator_get_each_element_once(graph):
    _, start, (element,) = drained(mapped(numbers(200), lambda x: x + 0), count=1)
    found = []
    with ow.Session(graph) as session:
        session.run(start)
        work = lambda: found.extend([session.run(element).item() for _ in range(50)])  # noqa: E731
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(found) == list(range(200))


@pytest.mark.parametrize(
    "op_type", ["TextLineDataset", "TFRecordDataset", "FixedLengthRecordDataset"]
)
def test_a_loaded_source_reads_only_what_is_allowed(tmp_path, op_type):
    (private := tmp_path / "private").write_bytes(as_tf_record(b"secret"))
    sizes = {"header_bytes": 0, "record_bytes": 2, "footer_bytes": 0, "buffer_size": 1}
    with ow.Graph().as_default() as graph:
        given = {name: i64(size) for name, size in sizes.items()}
        dataset = make(op_type, filenames=str(private), compression_type="", **given)
        _, start, (element,) = drained(raw.IgnoreErrorsDataset(dataset, **TEXTS), TEXTS, 1)
    model = loaded(graph, tmp_path)
    with model.session() as session:
        session.run(start.name)
        with refused("private", "allow_read", code=Code.PERMISSION_DENIED):
            session.run(element.name)
    with model.session(allow_read=[private]) as session:
        session.run(start.name)
        assert session.run(element.name).item() in private.read_bytes()


def test_a_loaded_graph_lists_and_writes_only_what_is_allowed(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "part").mkdir()
    (tmp_path / "private").touch()
    with ow.Graph().as_default() as graph:
        raw.MatchingFiles(ops.placeholder("string", [], name="pattern"), name="names")
        texts = raw.TensorDataset([ops.constant("a")], output_shapes=[[]])
        raw.DatasetToTFRecord(texts, str(data / "out"), "", name="write")
    with loaded(graph, tmp_path).session(allow_read=[data]) as session:
        assert session.run("names:0", {"pattern": f"{data}/p*"}).tolist() == [bytes(data / "part")]
        for pattern in (f"{tmp_path}/pr*", f"{data}/*/../../pr*"):
            with refused(code=Code.PERMISSION_DENIED) as refusal:
                session.run("names:0", {"pattern": pattern})
            assert "private" not in str(refusal.value)
        with refused("allow_write", code=Code.PERMISSION_DENIED):
            session.run("write")


@pytest.mark.parametrize(
    ("contents", "compression", "cause"),
    [
        (as_tf_record(b"record")[:-1], "", "truncated"),
        (as_tf_record(b"record").replace(b"r", b"R"), "", "corrupted"),
        (gzip.compress(as_tf_record(b"record"), mtime=0), "", "compression_type"),
        (gzip.compress(as_tf_record(b"record"), mtime=0)[:-9], "GZIP", "in the middle"),
        (as_tf_record(b"record"), "ZLIB", "cannot decompress"),
    ],
    ids=range(5),
)
def test_a_damaged_file_is_named(tmp_path, contents, compression, cause):
    (path := tmp_path / "damaged").write_bytes(contents)
    with refused("damaged", cause, code=Code.DATA_LOSS):
        listed(raw.TFRecordDataset(str(path), compression, i64(0)), TEXTS)


def test_joined_gzip_streams_are_read_and_a_huge_line_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "lines").write_bytes(gzip.compress(b"a\n") + gzip.compress(b"b" * 5000))
    dataset = raw.TextLineDataset(str(path), "GZIP", i64(0))
    assert listed(dataset, TEXTS) == [b"a", b"b" * 5000]
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1000)
    with refused("tensor_bytes", code=Code.RESOURCE_EXHAUSTED):
        listed(dataset, TEXTS)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: raw.BatchDataset(x, i64(0), **INTS), "positive batch_size"),
        (lambda x: raw.BatchDataset(x, i64(2), **INTS), r"expects shape \[\]"),
        (lambda x: raw.UnbatchDataset(x, **INTS), "first axes"),
        (lambda x: raw.TakeDataset(x, i64([1]), **INTS), "count"),
        (lambda x: raw.TakeDataset(raw.OptionalNone(), i64(1), **INTS), "needs a Dataset"),
        (lambda x: raw.TakeDataset(x, i64(1), **kind("int32")), "the iterator gives"),
        (lambda x: raw.ShardDataset(x, i64(2), i64(2), **INTS), "index"),
        (lambda x: raw.ShardDataset(x, i64(4), i64(0), require_non_empty=True, **INTS), "4 shards"),
        (lambda x: mapped(x, lambda y: ops.cast(y, "float32")), "element of types"),
        (lambda x: raw.FilterDataset(x, [], predicate=traced(abs, INT), **INTS), "type bool"),
        (lambda x: raw.MapDataset(x, [1.0], f=traced(abs, INT), **INTS), "element of types"),
    ],
)
def test_a_faulty_pipeline_is_refused(build, cause):
    with pytest.raises(ow.InvalidArgumentError, match=cause):
        listed(build(numbers(3)))


def test_resources_that_a_dataset_is_given_hold_its_state_until_they_are_deleted():
    cache, deleter = raw.AnonymousMemoryCache()
    for stop in (2, 5):
        assert listed(raw.CacheDatasetV2(numbers(stop), "", cache, **INTS)) == [0, 1]
    raw.DeleteMemoryCache(cache, deleter)
    seeds, deleter = raw.AnonymousRandomSeedGenerator(i64(1), i64(2))
    by_attrs = raw.ShuffleDataset(numbers(9), i64(9), i64(1), i64(2), **INTS)
    for delete in (raw.DeleteSeedGenerator, raw.DeleteRandomSeedGenerator):
        assert listed(raw.ShuffleDatasetV2(numbers(9), i64(9), seeds, **INTS)) == listed(by_attrs)
        delete(seeds, deleter)
    iterator, deleter = raw.AnonymousIteratorV2(**INTS)
    raw.MakeIterator(numbers(2), iterator)
    raw.DeleteIterator(iterator, deleter)
    with refused("not initialized", code=Code.FAILED_PRECONDITION):
        raw.IteratorGetNext(iterator, **INTS)


def test_ops_that_only_measure_or_rewrite_leave_the_elements_alone():
    dataset = raw.RewriteDataset(numbers(2), "any", **INTS)
    for op_type, maker in [
        ("SetStatsAggregatorDataset", "StatsAggregatorHandle"),
        ("SetStatsAggregatorDataset", "StatsAggregatorHandleV2"),
        ("ExperimentalSetStatsAggregatorDataset", "ExperimentalStatsAggregatorHandle"),
    ]:
        dataset = getattr(raw, op_type)(dataset, make(maker), "", "", **INTS)
    assert listed(dataset) == [0, 1]


@pytest.mark.tensorflow
def test_a_saved_model_with_ordinary_pipelines_gives_tensorflows_results(tf, tmp_path):
    (lines := tmp_path / "lines.txt").write_text("a b\nc\nb a d\nd d\n")
    Dataset = tf.data.Dataset  # noqa: N806
    module = tf.Module()
    module.asset, module.scale = tf.saved_model.Asset(str(lines)), tf.Variable(3, dtype=tf.int64)
    words = tf.lookup.KeyValueTensorInitializer(["a", "b", "c"], np.arange(3))
    module.table = tf.lookup.StaticHashTable(words, 9)

    def folded(dataset):
        total = tf.constant(0, tf.int64)
        for batch in dataset.prefetch(tf.data.AUTOTUNE):
            total = (total * 31 + tf.reduce_sum(batch) + tf.size(batch, tf.int64)) % 1000003
        return total

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def serve(x):
        rows = Dataset.from_tensor_slices(x)
        ids = tf.data.TextLineDataset(module.asset).map(
            lambda line: module.table.lookup(tf.strings.split(line)), tf.data.AUTOTUNE
        )
        pipelines = [
            rows.shuffle(4, seed=5).repeat(3).map(lambda y: y * module.scale).batch(2),
            rows.cache().shuffle(9, seed=1, reshuffle_each_iteration=False).repeat(2),
            rows.window(3, 2).flat_map(lambda window: window.batch(3)),
            rows.interleave(Dataset.range, 3, 2, tf.data.AUTOTUNE).batch(5).rebatch(2),
            Dataset.sample_from_datasets([rows, Dataset.range(5)], [0.4, 0.6], seed=3),
            ids.padded_batch(3, padding_values=np.int64(7)),
            ids.bucket_by_sequence_length(lambda y: tf.size(y), [2], [2, 2]),
            ids.ragged_batch(2).map(lambda y: y.row_lengths()),
            ids.sparse_batch(2, [4]).unbatch().map(lambda y: y.values),
        ]
        results = [folded(dataset) for dataset in pipelines]
        results.append(next(iter(rows.skip(2))))
        return {"y": tf.stack(results)}

    tf.saved_model.save(module, tmp_path / "model", signatures=serve)
    x = np.arange(7) * 2
    actual = ow.load(tmp_path / "model").signatures["serving_default"](x=x)["y"]
    np.testing.assert_array_equal(actual, serve(x)["y"])
