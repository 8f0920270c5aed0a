"""Seeded scenarios for ops with state: a graph, and the fetches to run in one Session, in order.

An outcome is plain data, or the name of an error's code, so that TensorFlow's can be recorded.
"""

import gzip
import json
import random
import zlib
from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops
from opweave.schemas import dtypes
from opweave.schemas.record_files import as_tf_record

ANSWERS = Path(__file__).parents[1] / "session" / "kernels" / "answers.json.gz"
SCENARIOS = {}
INT = ow.TensorSpec([], dtypes.int64)
i64 = np.int64
_NO_REWRITES = "\x1a\x02\x08\x00\x3a\x02\x08\x00"
"""Options that turn off TensorFlow's dataset rewrites, which fail on older versions of ops."""


def scenario(names, **settings):
    """Register a function of an op type, a random generator and a folder for each of these ops."""

    def register(build):
        for name in names.split():
            SCENARIOS[" ".join([name, *map(str, settings.values())])] = name, build, settings
        return build

    return register


def built(key, folder, seed=0):
    name, build, settings = SCENARIOS[key]
    with ow.Graph().as_default() as graph:
        if ow.get_op_def(name).HasField("deprecation"):
            graph.versions = graph.versions._replace(producer=14)
        steps = build(name, random.Random(f"{key} {seed}"), folder, **settings)
    return graph, ow.nest.map_structure(lambda x: x.name, steps)


def outcomes(session, steps, folder):
    def plain(value):
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, bytes):
            return value.replace(bytes(folder), b"").decode("latin-1")
        return value

    def run(step):
        try:
            return plain(session.run(step))
        except Exception as error:
            return ow.Code(error.code if isinstance(error, ow.Error) else error.error_code).name

    return list(map(run, steps))


def tensorflows_outcomes(key, folder, seed=0):
    from support import oracle

    graph, steps = built(key, folder, seed)
    config = oracle.v1.ConfigProto(operation_timeout_in_ms=20_000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with oracle.v1.Session(graph=oracle.imported(graph), config=config) as session:
        return outcomes(session, steps, folder)


def recorded():
    return json.loads(gzip.decompress(ANSWERS.read_bytes()))


def record(folder):
    answers = {key: tensorflows_outcomes(key, folder) for key in SCENARIOS}
    ANSWERS.write_bytes(gzip.compress(json.dumps(answers).encode(), mtime=0))


def make(op_type, **given):
    """Apply an op to those of the values that this version of it takes."""
    op_def = ow.get_op_def(op_type)
    inputs = [
        given.get(x.name, []) if x.type_list_attr else given[x.name] for x in op_def.input_arg
    ]
    attrs = {x.name: given[x.name] for x in op_def.attr if x.name in given}
    return getattr(ops.raw, op_type)(*inputs, **attrs)


def traced(function, *specs):
    return ow.trace(function).get_concrete_function(*specs)


def kind(*types, shape=()):
    return {"output_types": list(types), "output_shapes": [shape] * len(types)}


INTS, TEXTS, VECTORS = kind(dtypes.int64), kind(dtypes.string), kind(dtypes.int64, shape=[None])
NESTED = ow.TensorSpec([], dtypes.variant)


def numbers(stop, start=0):
    start, stop = (i64(x) if isinstance(x, int) else x for x in (start, stop))
    return ops.raw.RangeDataset(start, stop, i64(1), **INTS)


def mapped(dataset, function, elements=INTS):
    f = traced(function, INT)
    return ops.raw.MapDataset(dataset, [], f=f, preserve_cardinality=True, **elements)


def drained(dataset, elements=INTS, count=14):
    iterator = ops.raw.IteratorV2(shared_name="", container="", **elements)
    element = ops.raw.IteratorGetNext(iterator, **elements)
    as_written = ops.raw.OptionsDataset(dataset, serialized_options=_NO_REWRITES, **elements)
    start = ops.raw.MakeIterator(as_written, iterator)
    return [ops.raw.DatasetCardinality(dataset), start, *[element] * count]


def transformed(op_type, draw, source=None, elements=INTS, **given):
    source = numbers(draw.randint(5, 11)) if source is None else source
    size = lambda most: i64(draw.randint(1, most))  # noqa: E731
    names = ("batch_size", "buffer_size", "count", "size", "shift", "stride", "cycle_length")
    names += ("window_size", "window_shift", "window_stride", "block_length", "num_replicas")
    values = {name: size(3) + (name == "buffer_size") for name in names}
    values |= dict.fromkeys(
        ["num_threads", "max_intra_op_parallelism", "sleep_microseconds"], i64(1)
    )
    values |= dict.fromkeys(["buffer_output_elements", "prefetch_input_elements"], i64(1))
    values |= dict.fromkeys(["optimizations", "transformations"], np.array([], object))
    values |= {
        f"optimizations_{x}": np.array([], object) for x in ("enabled", "disabled", "default")
    }
    values |= {
        "input_dataset": source,
        "another_dataset": numbers(2),
        "seed": size(99),
        "seed2": size(99),
        "seed_generator": ops.raw.DummySeedGenerator(),
        "cache": ops.raw.DummyMemoryCache(),
        "filename": "",
        "tag": "tag",
        "serialized_options": "",
        "num_shards": i64(3),
        "index": size(2),
        "rate": 0.5,
        "cardinality": i64(7),
        "sloppy": False,
        "drop_remainder": draw.random() < 0.5,
        "reshuffle_each_iteration": draw.random() < 0.7,
        "preserve_cardinality": True,
        "num_parallel_calls": np.int32(1) if op_type == "ParallelMapDataset" else i64(1),
    }
    return make(op_type, **values | elements | given)


@scenario("""
    TakeDataset SkipDataset ShardDataset RepeatDataset ConcatenateDataset CacheDataset
    CacheDatasetV2 PrefetchDataset OptionsDataset ModelDataset FinalizeDataset OptimizeDataset
    OptimizeDatasetV2 AssertNextDataset ExperimentalAssertNextDataset AssertPrevDataset
    BytesProducedStatsDataset ExperimentalBytesProducedStatsDataset LatencyStatsDataset
    ExperimentalLatencyStatsDataset SleepDataset ExperimentalSleepDataset NonSerializableDataset
    ExperimentalNonSerializableDataset MaxIntraOpParallelismDataset PrivateThreadPoolDataset
    ExperimentalMaxIntraOpParallelismDataset ExperimentalPrivateThreadPoolDataset SamplingDataset
    ShuffleDataset ShuffleDatasetV3 ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2
    RandomDataset RandomDatasetV2 ExperimentalRandomDataset
""")
def _plain(op_type, draw, folder):
    return drained(transformed(op_type, draw))


@scenario("AssertCardinalityDataset")
def _assert_cardinality(op_type, draw, folder):
    return drained(transformed(op_type, draw), count=8)


@scenario("ShuffleDatasetV3 CacheDatasetV2 RandomDatasetV2", again="repeated")
def _repeated(op_type, draw, folder, again):
    dataset = transformed(op_type, draw, rerandomize_each_iteration=True)
    dataset = ops.raw.TakeDataset(dataset, i64(5), **INTS)
    return drained(ops.raw.RepeatDataset(dataset, i64(-1), **INTS))


@scenario("AnonymousSeedGenerator")
def _seed_generators(op_type, draw, folder):
    handle, _ = make(op_type, seed=i64(draw.randint(1, 99)), seed2=i64(4), reshuffle=True)
    return drained(transformed("ShuffleDatasetV2", draw, seed_generator=handle))


@scenario("ThreadPoolDataset ExperimentalThreadPoolDataset")
def _thread_pools(op_type, draw, folder):
    maker = "ThreadPoolHandle" if op_type[0] == "T" else "ExperimentalThreadPoolHandle"
    pool = make(maker, num_threads=1, display_name="pool")
    return drained(transformed(op_type, draw, thread_pool=pool))


@scenario("""
    BatchDataset BatchDatasetV2 ParallelBatchDataset SlidingWindowDataset
    ExperimentalSlidingWindowDataset MapAndBatchDataset ExperimentalMapAndBatchDataset
""")
def _batches(op_type, draw, folder):
    f = traced(lambda x: x * 3, INT)
    steps = drained(transformed(op_type, draw, None, VECTORS, f=f), VECTORS)
    return steps["Sliding" in op_type :]  # TensorFlow only estimates how many windows there are.


@scenario("UnbatchDataset ExperimentalUnbatchDataset")
@scenario("RebatchDataset ExperimentalRebatchDataset RebatchDatasetV2")
def _from_batches(op_type, draw, folder):
    elements = INTS if "Unbatch" in op_type else VECTORS
    source = transformed("BatchDataset", draw, None, VECTORS, batch_size=i64(4))
    return drained(transformed(op_type, draw, source, elements, batch_sizes=i64([3, 1])), elements)


@scenario("PaddedBatchDataset PaddedBatchDatasetV2")
def _padded(op_type, draw, folder):
    source = mapped(numbers(6), lambda x: ops.fill([x], x), VECTORS)
    elements = kind(dtypes.int64, shape=[None, None])
    given = {"padded_shapes": [i64([draw.choice([-1, 6])])], "padding_values": [i64(-1)]}
    return drained(transformed(op_type, draw, source, elements, **given), elements)


def _dense(serialized, dtype=dtypes.int64):
    return list(ops.raw.DeserializeSparse(serialized, dtype=dtype))


@scenario("DenseToSparseBatchDataset ExperimentalDenseToSparseBatchDataset")
def _sparse_batches(op_type, draw, folder):
    source = mapped(numbers(6), lambda x: ops.fill([x], x), VECTORS)
    elements = kind(dtypes.variant, shape=None)
    dataset = transformed(op_type, draw, source, elements, row_shape=i64([draw.choice([-1, 6])]))
    *steps, (element,) = drained(dataset, elements, 1)
    return [*steps, *[_dense(element)] * 7]


@scenario("WindowDataset")
def _windows(op_type, draw, folder):
    windows = transformed(op_type, draw, None, kind(dtypes.variant))
    f = traced(lambda x: ops.raw.BatchDataset(x, i64(9), **VECTORS), NESTED)
    flat = ops.raw.FlatMapDataset(windows, [], f=f, **VECTORS)
    return [ops.raw.DatasetCardinality(windows), *drained(flat, VECTORS)[1:]]


@scenario("""
    MapDataset ParallelMapDataset ParallelMapDatasetV2 FilterDataset ParallelFilterDataset
    TakeWhileDataset ExperimentalTakeWhileDataset
""")
def _functions(op_type, draw, folder):
    f, predicate = traced(lambda x, y: x * y, INT, INT), traced(lambda x, y: x % 5 < y, INT, INT)
    given = {"f": f, "predicate": predicate, "other_arguments": [i64(draw.randint(2, 4))]}
    return drained(transformed(op_type, draw, **given))


@scenario("IgnoreErrorsDataset ExperimentalIgnoreErrorsDataset PrefetchDataset", source="failing")
@scenario("UniqueDataset ExperimentalUniqueDataset", source="failing")
def _after_errors(op_type, draw, folder, source):
    source = mapped(numbers(9), lambda x: 4 // (x % 4))
    return drained(transformed(op_type, draw, source))


@scenario("ScanDataset ExperimentalScanDataset")
def _scan(op_type, draw, folder):
    f = traced(lambda total, x: (total + x, total), INT, INT)
    return drained(transformed(op_type, draw, f=f, initial_state=[i64(2)]))


@scenario("""
    FlatMapDataset InterleaveDataset ParallelInterleaveDataset ParallelInterleaveDatasetV2
    ExperimentalParallelInterleaveDataset ParallelInterleaveDatasetV3 ParallelInterleaveDatasetV4
    LegacyParallelInterleaveDatasetV2
""")
def _interleave(op_type, draw, folder):
    f = traced(lambda x: numbers(10 * x + x % 4, 10 * x), INT)
    return drained(transformed(op_type, draw, f=f, deterministic="true"), count=18)[1:]


@scenario("GroupByWindowDataset ExperimentalGroupByWindowDataset")
def _group_by_window(op_type, draw, folder):
    functions = {
        "key_func": traced(lambda x: -(x % 3), INT),
        "reduce_func": traced(lambda _, x: ops.raw.BatchDataset(x, i64(9), **VECTORS), INT, NESTED),
        "window_size_func": traced(lambda key: 2 - key, INT),
    }
    return drained(transformed(op_type, draw, None, VECTORS, **functions), VECTORS)


@scenario("GroupByReducerDataset ExperimentalGroupByReducerDataset")
def _group_by_reducer(op_type, draw, folder):
    functions = {
        "key_func": traced(lambda x: -(x % 3), INT),
        "init_func": traced(lambda key: key * 100, INT),
        "reduce_func": traced(lambda total, x: total + x, INT, INT),
        "finalize_func": traced(lambda total: -total, INT),
    }
    return drained(transformed(op_type, draw, **functions))


@scenario("GeneratorDataset")
def _generator(op_type, draw, folder):
    double = traced(lambda x: x * 2, INT)
    functions = dict.fromkeys(["init_func", "next_func", "finalize_func"], double)
    return drained(make(op_type, init_func_other_args=[i64(3)], **functions, **INTS), count=2)


@scenario("ZipDataset")
def _zip(op_type, draw, folder):
    elements = kind(dtypes.int64, dtypes.int64)
    parts = [mapped(numbers(9), lambda x: 8 // (x % 4)), numbers(draw.randint(3, 12))]
    return drained(make(op_type, input_datasets=parts, **elements), elements)


@scenario("DirectedInterleaveDataset ExperimentalDirectedInterleaveDataset")
@scenario("ChooseFastestDataset ExperimentalChooseFastestDataset")
def _choices(op_type, draw, folder):
    given = {
        "selector_input_dataset": mapped(numbers(11), lambda x: x % 3 % 2),
        "data_input_datasets": [numbers(4), numbers(13, 10)],
        "stop_on_empty_dataset": draw.random() < 0.5,
        "input_datasets": [numbers(4), numbers(4)],
    }
    return drained(make(op_type, num_experiments=1, **given, **INTS))


@scenario("TensorDataset TensorSliceDataset ListDataset RangeDataset")
def _sources(op_type, draw, folder):
    values = i64([draw.randrange(99) for _ in range(3)])
    given = {"components": [values], "tensors": list(values)}
    given |= {"start": values[0], "stop": values[1], "step": i64(draw.choice([-20, 20]))}
    elements = VECTORS if op_type == "TensorDataset" else INTS
    return drained(make(op_type, **given, **elements), elements, 6)


@scenario("SparseTensorSliceDataset")
def _sparse_slices(op_type, draw, folder):
    indices = i64([[0, 1], [2, 0], [2, draw.randint(1, 3)]])
    dataset = ops.raw.SparseTensorSliceDataset(indices, i64([5, 6, 7]), i64([4, 4]))
    return drained(dataset, kind(*[dtypes.int64] * 3, shape=None), 5)


@scenario("ParseExampleDataset ParseExampleDatasetV2 ExperimentalParseExampleDataset")
def _parse(op_type, draw, folder):
    records = [ow.protos.Example(), ow.protos.Example()]
    for count, record in enumerate(records):
        record.features.feature["a"].int64_list.value.extend(range(count + 1))
        record.features.feature["b"].int64_list.value.append(draw.randrange(99))
    batch = np.array([[x.SerializeToString() for x in records]], object)
    source = ops.raw.TensorSliceDataset([batch], output_shapes=[[2]])
    elements = {"output_types": [dtypes.variant, dtypes.int64], "output_shapes": [[3], [None]]}
    given = {"sparse_keys": ["a"], "sparse_types": [dtypes.int64], "dense_keys": ["b"]}
    given |= {"dense_shapes": [[]], "dense_defaults": [i64(0)]}
    *steps, (a, b) = drained(transformed(op_type, draw, source, elements, **given), elements, 1)
    return [*steps, *[[*_dense(a), b]] * 2]


def _files(folder, draw, contents, compression=None):
    """Two files with these contents, and how they are compressed."""
    compression = draw.choice(["", "GZIP", "ZLIB"]) if compression is None else compression
    pack = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}[compression]
    for name in "ab":
        (folder / f"{name}.data").write_bytes(pack(contents))
    return [str(folder / f"{name}.data") for name in "ab"], compression


def _contents(op_type):
    if "TFRecord" in op_type:
        return b"".join(map(as_tf_record, [b"one", b"", b"three"]))
    return b"one\r\n\ntwo\nthree"


@scenario("""
    TextLineDataset TFRecordDataset TFRecordDatasetV2 FixedLengthRecordDataset
    FixedLengthRecordDatasetV2 MatchingFilesDataset ExperimentalMatchingFilesDataset
""")
def _file_sources(op_type, draw, folder):
    is_plain = op_type in ("FixedLengthRecordDataset", "TFRecordDatasetV2")
    names, compression = _files(folder, draw, _contents(op_type), "" if is_plain else None)
    given = {"header_bytes": 2, "record_bytes": 4, "footer_bytes": 1, "buffer_size": 64}
    given = {name: i64(x) for name, x in (given | {"byte_offsets": [0, 19]}).items()}
    given["patterns"] = [str(folder / "*.data")]
    return drained(make(op_type, filenames=names, compression_type=compression, **given), TEXTS, 9)


@scenario("MatchingFiles")
def _matching(op_type, draw, folder):
    _files(folder, draw, b"")
    return [ops.raw.MatchingFiles(str(folder / x)) for x in ("*.data", "[^a].dat?", "none")]


@scenario("CSVDataset CSVDatasetV2 ExperimentalCSVDataset")
def _csv(op_type, draw, folder):
    text = b'a,b,c\r\n1,x,"p,""q""\nr"\n,y,NA\rbad,z,s\n4,,t'
    names, compression = _files(folder, draw, text)
    excludes = op_type == "CSVDatasetV2"
    elements = kind(dtypes.int64, dtypes.string)
    dataset = make(
        op_type,
        filenames=names,
        compression_type=compression,
        buffer_size=i64(16),
        header=True,
        field_delim=",",
        use_quote_delim=True,
        na_value="NA",
        select_cols=i64([] if excludes else [0, 2]),
        exclude_cols=i64([1]),
        record_defaults=[i64([7]), ops.constant(["none"])],
        output_shapes=elements["output_shapes"],
    )
    return drained(dataset, elements, 9)


@scenario("DatasetToTFRecord ExperimentalDatasetToTFRecord")
def _written(op_type, draw, folder):
    given = {"compression_type": draw.choice(["", "GZIP", "ZLIB"]), "buffer_size": i64(9)}
    texts = ops.raw.TensorSliceDataset([ops.constant(["a", "bc"])], output_shapes=[[]])
    name = str(folder / "written")
    write = make(op_type, input_dataset=texts, filename=name, **given)
    return [write, *drained(make("TFRecordDataset", filenames=name, **given), TEXTS, 3)]


@scenario("""
    ReduceDataset DatasetToSingleElement GetElementAtIndex ExperimentalDatasetCardinality
    GetOptions
""")
def _consumers(op_type, draw, folder):
    f = traced(lambda total, x: total * 2 + x, INT, INT)
    given = {"f": f, "initial_state": [i64(draw.randrange(9))], "index": i64(2), **INTS}
    datasets = [numbers(count + 4, 4) for count in (0, 1, 5)]
    return [make(op_type, input_dataset=x, dataset=x, **given) for x in datasets]


@scenario("WrapDatasetVariant")
def _wrapped(op_type, draw, folder):
    return drained(ops.raw.UnwrapDatasetVariant(ops.raw.WrapDatasetVariant(numbers(2))), count=3)


@scenario("InitializeTableFromDataset")
def _table(op_type, draw, folder):
    table = ops.raw.HashTableV2(key_dtype=dtypes.int64, value_dtype=dtypes.int64)
    pairs = ops.raw.ZipDataset(
        [numbers(4), numbers(99, draw.randrange(9))], **kind(*[dtypes.int64] * 2)
    )
    find = ops.raw.LookupTableFindV2(table, i64([3, 0, 4]), i64(-1))
    return [ops.raw.InitializeTableFromDataset(table, pairs), find]


@scenario("Iterator IteratorV2 OneShotIterator")
def _iterators(op_type, draw, folder):
    factory = traced(lambda: numbers(4))
    iterator = make(op_type, shared_name="", container="", dataset_factory=factory, **INTS)
    token = ops.raw.IteratorToStringHandle(iterator)
    optional = ops.raw.IteratorGetNextAsOptional(iterator, **INTS)
    reads = [
        ops.raw.IteratorGetNextSync(ops.raw.IteratorFromStringHandle(token, **INTS), **INTS),
        ops.raw.IteratorGetNext(ops.raw.IteratorFromStringHandleV2(token), **INTS),
        ops.raw.OptionalHasValue(optional),
        ops.raw.IteratorFromStringHandleV2(token, **TEXTS).op,
    ]
    start = ops.raw.MakeIterator(numbers(draw.randint(2, 4)), iterator)
    devices = [ops.raw.IteratorGetDevice(iterator), ops.raw.ExperimentalIteratorGetDevice(iterator)]
    return [*reads, start, *reads, *reads, devices]


@scenario("AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3")
def _anonymous(op_type, draw, folder):
    made = make(op_type, **INTS)
    iterator = made[0] if op_type.endswith("V2") else made
    element = ops.raw.IteratorGetNext(iterator, **INTS)
    element[0].op.set_control_inputs(
        [ops.raw.MakeIterator(numbers(9, draw.randrange(9)), iterator)]
    )
    return [element, element]


def _versioned(op_type):
    """Applies the version of an op that goes with this one."""
    return lambda name, *inputs, **attrs: getattr(ops.raw, name + "V2" * op_type.endswith("V2"))(
        *inputs, **attrs
    )


@scenario("""
    FIFOQueue FIFOQueueV2 PaddingFIFOQueue PaddingFIFOQueueV2 RandomShuffleQueue
    RandomShuffleQueueV2 PriorityQueue PriorityQueueV2
""")
def _queues(op_type, draw, folder):
    call, types = _versioned(op_type), {"component_types": [dtypes.int64, dtypes.string]}
    shapes = [[], [None if "Padding" in op_type else 1]]
    first = "Priority" in op_type
    given = {"component_types": types["component_types"][first:], "shapes": shapes[first:]}
    queue = make(op_type, seed=draw.randint(1, 99), min_after_dequeue=2, capacity=20, **given)
    keys = draw.sample(range(99), 7)
    one = call("QueueEnqueue", queue, [i64(-1), ops.constant(["p", "q"])])
    size, take = call("QueueSize", queue), call("QueueDequeue", queue, **types)
    many = [call("QueueDequeueMany", queue, count, **types) for count in (0, 3)]
    return [
        one,
        call("QueueEnqueueMany", queue, [i64(keys), ops.constant([[str(x)] for x in keys])]),
        *(size, *many, take, call("QueueIsClosed", queue), call("QueueClose", queue)),
        *(call("QueueIsClosed", queue), one, *[call("QueueDequeueUpTo", queue, 3, **types)] * 3),
        *(take, many[1], size),
    ]


@scenario("""
    TextLineReader TextLineReaderV2 FixedLengthRecordReaderV2
    TFRecordReader TFRecordReaderV2 WholeFileReader WholeFileReaderV2 IdentityReader
    IdentityReaderV2
""")
def _readers(op_type, draw, folder):
    call = _versioned(op_type)
    may_compress = "TFRecord" in op_type or op_type == "FixedLengthRecordReaderV2"
    names, packing = _files(folder, draw, _contents(op_type), None if may_compress else "")
    given = {"header_bytes": 2, "record_bytes": 4, "footer_bytes": 1, "skip_header_lines": 1}
    given |= {"hop_bytes": draw.choice([0, 3, 5]), "compression_type": packing, "encoding": packing}
    reader = make(op_type, **given)
    queue = ops.raw.FIFOQueueV2(component_types=[dtypes.string], shapes=[[]])
    fill = [ops.raw.QueueEnqueueManyV2(queue, [ops.constant(names)]), ops.raw.QueueCloseV2(queue)]
    queue = queue if op_type.endswith("V2") else ops.raw.FakeQueue(queue)
    read, state = call("ReaderRead", reader, queue), call("ReaderSerializeState", reader)
    counts = [call(x, reader) for x in ("ReaderNumRecordsProduced", "ReaderNumWorkUnitsCompleted")]
    return [
        *(*fill, read, counts, *[call("ReaderReadUpTo", reader, queue, i64(3)), counts] * 2),
        *(*[read] * 4, counts, call("ReaderReset", reader), counts, state),
        call("ReaderRestoreState", reader, b"\x08\x02\x10\x02\x18\x02"),
        state,
    ]


@scenario("Stage")
def _staging(op_type, draw, folder):
    area = {"shared_name": "area", "dtypes": [dtypes.int64]}
    puts = [ops.raw.Stage([i64(draw.randrange(99))], **area) for _ in range(3)]
    size, take = ops.raw.StageSize(**area), ops.raw.Unstage(**area)
    return [*puts, size, ops.raw.StagePeek(1, **area), take, take, ops.raw.StageClear(**area), size]


@scenario("MapStage OrderedMapStage")
def _staging_maps(op_type, draw, folder):
    def call(name, *inputs, count=2):
        function = getattr(ops.raw, op_type.replace("Stage", name))
        return function(*inputs, shared_name="area", dtypes=[dtypes.int64] * count)

    def put(key, indices):
        return call("Stage", i64(key), indices, [i64(draw.randrange(99)) for _ in indices])

    sizes = [call("Size"), call("IncompleteSize")]
    return [
        *(put(5, [0, 1]), put(3, [1]), sizes, put(3, [1]), put(3, [0]), sizes),
        *(call("Peek", i64(3), [0, 1]), call("Unstage", i64(5), [1], count=1), sizes),
        *(call("Unstage", i64(5), [1], count=1), call("Unstage", i64(5), [0], count=1)),
        *(call("UnstageNoKey", [0, 1]), put(1, [0]), call("Clear"), sizes),
    ]


@scenario("ConditionalAccumulator ResourceConditionalAccumulator SparseConditionalAccumulator")
def _accumulators(op_type, draw, folder):
    prefix = op_type.removesuffix("ConditionalAccumulator")
    reduction = draw.choice(["MEAN", "SUM"])
    handle = make(op_type, dtype=dtypes.float32, shape=[None, 2], reduction_type=reduction)

    def call(name, **given):
        has_prefix = prefix == "Resource" or name.endswith("Gradient")
        return make(prefix * has_prefix + name, handle=handle, **given)

    def apply(step, rows, width=2):
        values = np.float32([[draw.randrange(9)] * width for _ in rows])
        given = {"gradient_indices": i64(rows), "gradient_values": values, "gradient": values}
        given |= {"gradient_shape": i64([]), "has_known_shape": False}
        return call("AccumulatorApplyGradient", local_step=i64(step), **given)

    count = call("AccumulatorNumAccumulated")
    take = call("AccumulatorTakeGradient", num_required=1, dtype=dtypes.float32)
    return [
        *(call("AccumulatorSetGlobalStep", new_global_step=i64(1)), apply(0, [0, 1])),
        *(apply(1, [0, 2]), apply(2, [2, 3]), apply(1, [0, 1], 3), count, take),
        *(apply(1, [0, 1]), count, apply(2, [1]), take),
    ]


@scenario("MutexV2")
def _mutex(op_type, draw, folder):
    return [ops.raw.ConsumeMutexLock(ops.raw.MutexLock(ops.raw.MutexV2()))] * 2


@scenario("For")
def _for(op_type, draw, folder):
    body = traced(
        lambda i, x: x * 2 + ops.cast(i, dtypes.int64), ow.TensorSpec([], dtypes.int32), INT
    )
    ranges = [(0, draw.randint(1, 9), 2), (5, 0, -2), (3, 3, 0), (0, 3, -1), (0, 3, 0)]
    return [ops.raw.For(*x, [i64(1)], body=body) for x in ranges]


@scenario("MapDefun")
def _map_defun(op_type, draw, folder):
    f = traced(lambda x, y: x * y, INT, INT)
    rows = [i64([draw.randrange(9) for _ in range(count)]) for count in (0, 3)]
    return [ops.raw.MapDefun([x], [i64(3)], f=f, **INTS) for x in rows]


@scenario("BatchFunction")
def _batch_function(op_type, draw, folder):
    f = traced(lambda x, y: x * y + ops.reduce_sum(x), ow.TensorSpec([None], dtypes.int64), INT)
    given = {"num_batch_threads": 1, "max_batch_size": 4, "batch_timeout_micros": 1}
    given |= {"f": f, "Tout": [dtypes.int64], "allowed_batch_sizes": [2, 4]}
    rows = [i64([draw.randrange(9) for _ in range(count)]) for count in (1, 3, 4)]
    return [ops.raw.BatchFunction([x], [i64(3)], **given) for x in rows]


@scenario(
    "ScalarSummary HistogramSummary AudioSummary AudioSummaryV2 TensorSummary TensorSummaryV2"
)
def _summaries(op_type, draw, folder):
    values = np.float32([[draw.randint(-8, 8) / 8 for _ in range(3)] for _ in range(2)])
    given = {"tag": "tag", "tags": [["a", "b", "c"], ["d", "e", "f"]], "sample_rate": 8000.0}
    given |= {"values": values, "tensor": values, "serialized_summary_metadata": b"\x12\x01x"}
    summary = make(op_type, **given)
    return [summary, ops.raw.MergeSummary([summary]), ops.raw.MergeSummary([summary, summary])]
