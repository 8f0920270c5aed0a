"""Whole kinds of broken and oversized graphs. Each refusal names its culprit and its cause."""

import os
import shutil
import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.backends.native.memory import UnsupportedError, allocate
from opweave.graph.tolerant_import import load_graph
from opweave.ops import raw
from opweave.schemas.checkpoints.slices import Slice
from opweave.schemas.checkpoints.writing import Item, write_checkpoint
from opweave.schemas.dtypes import float32
from opweave.schemas.errors import did_you_mean
from support.call_graphs import call, calling, doubling, function
from support.graphs import FLOAT, feed, graph_def, node, planned_types, refused
from support.saved_models import write_old_model

EXHAUSTED = ow.Code.RESOURCE_EXHAUSTED
each_way = pytest.mark.parametrize(
    "options",
    [
        pytest.param({"optimize": False}, id="plain"),
        pytest.param({}, id="auto"),
        pytest.param({"backend": "native"}, id="native"),
        pytest.param({"backend": "xla"}, id="xla", marks=pytest.mark.xla),
    ],
)


def with_x(*nodes):
    return graph_def(feed("x"), *nodes)


def with_number(name, op, attr, number):
    return with_x(
        node(name, op, "x", attrs=f"{FLOAT} attr {{ key: '{attr}' value {{ i: {number} }} }}")
    )


def constant(tensor):
    value = f"attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }}"
    return with_x(node("y", "Const", attrs=f"{FLOAT.replace('T', 'dtype', 1)} {value}"))


def of_sizes(*sizes):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return constant(f"dtype: DT_FLOAT tensor_shape {{ {dims} }}")


def calls(name, callee):
    return function(name, "c:output:0", call("c", callee, "a"))


COUNTLESS = (
    "input_arg { name: 'a' type: DT_FLOAT number_attr: 'N' }"
    "output_arg { name: 'b' type: DT_FLOAT }"
    "attr { name: 'N' type: 'int' default_value { i: 10000000 } }"
)
BROKEN = {
    "cycle": (with_x(node("y", "AddV2", "x", "z"), node("z", "Neg", "y")), "cycle", "'z'"),
    "own input": (with_x(node("y", "AddV2", "x", "y")), "cycle 'y' -> 'y'"),
    "control cycle": (with_x(node("y", "Neg", "x", "^z"), node("z", "Neg", "y")), "cycle", "'z'"),
    "cycle in a function": (
        calling("f", function("f", "n:y:0", node("n", "Neg", "m:y:0"), node("m", "Neg", "n:y:0"))),
        "cycle 'm' -> 'n'",
    ),
    "Switch short of inputs": (with_x(node("y", "Switch", "x")), "Switch 'y'", "2 inputs"),
    "mutual recursion": (calling("f", calls("f", "g"), calls("g", "f")), "'f'", "call_depth"),
    "doubling calls": (doubling(40), "'f40'", "called_nodes"),
    "untyped argument": (
        calling("f", function("f", "a", signature="input_arg { name: 'a' }")),
        "'y': function 'f': argument 'a' has no type",
    ),
    "countless arguments": (calling("f", function("f", "a", signature=COUNTLESS)), "'f'", "'N'"),
    "two functions of one name": (
        calling("f", function("f", "a"), calls("f", "g")),
        "two functions are named 'f'",
    ),
    "countless outputs": (with_number("y", "Unpack", "num", 2 * 10**9), "'y'", "node_outputs"),
    "countless inputs": (with_number("y", "AddN", "N", 10**9), "'y'", "'N'"),
    "constant of another dtype": (constant("dtype: DT_INT32"), "'y'", "int32"),
    "constant of no dtype": (constant(""), "'y'", "dtype"),
    "size beyond 64 bits": (of_sizes(2**62, 2**62), "'y'", "beyond"),
    "rank beyond numpy's": (of_sizes(*[1] * 65), "'y'", "rank 65"),
    "rank beyond TensorFlow's": (of_sizes(*[2**62] * 300), "'y'", "254 axes"),
}


@each_way
@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_graph_is_refused(case, options):
    message, *mentions = BROKEN[case]
    with pytest.raises(ow.Error) as refusal:
        ow.Session(load_graph(message), **options).run("y:0", {"x:0": 1.0})
    assert refusal.value.code in (ow.Code.INVALID_ARGUMENT, EXHAUSTED)
    assert [word for word in mentions if word not in str(refusal.value)] == []


def unset_array(n):
    return raw.TensorArrayV3(n, dtype="float32", element_shape=[9])


def unset_list(n):
    return raw.TensorListReserve([9], n, element_dtype="float32")


IMAGE = np.ones((1, 2, 2, 1), np.float32)
WAV = b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0" + bytes(10) + b"\x10\0data\2\0\0\0\0\0"
HUGE = 2**31 - 1
# Each takes a huge int32 scalar, or has such an attr.
OVERSIZED = {
    "Fill": lambda n: raw.Fill([n, 3], 1.0),
    "Tile": lambda n: raw.Tile([1.0, 2.0], [n]),
    "Range": lambda n: raw.Range(0, n, 1),
    "Pad": lambda n: raw.Pad([1.0], [[n, n]]),
    "OneHot": lambda n: raw.OneHot([1, 2], n, 1.0, 0.0),
    "BroadcastTo": lambda n: ops.reduce_sum(raw.BroadcastTo(1.0, [n, 1000])),
    "RandomUniform": lambda n: raw.RandomUniform([n], dtype="float32"),
    "ResizeBilinear": lambda n: raw.ResizeBilinear(IMAGE, [n, 2]),
    "AddV2": lambda n: raw.Fill([n // 9999, 1], 1.0) + raw.Fill([n // 9999], 1.0),
    "SegmentSum": lambda n: raw.SegmentSum([1.0], [n]),
    "RaggedRange": lambda n: raw.RaggedRange(0, n, 1)[1],
    "AvgPool": lambda n: ops.avg_pool2d(IMAGE, [HUGE, 1], 1, "SAME"),
    "DecodeWav": lambda n: raw.DecodeWav(WAV, desired_channels=HUGE)[0],
    "StringNGrams": lambda n: raw.StringNGrams(
        ["a"],
        [0, 1],
        separator="",
        ngram_widths=[HUGE],
        left_pad="",
        right_pad="",
        pad_width=-1,
        preserve_short_sequences=False,
    )[0],
    "TensorListStack": lambda n: raw.TensorListStack(unset_list(n), [9], element_dtype="float32"),
    "TensorListConcat": lambda n: raw.TensorListConcat(unset_list(n), element_dtype="float32")[0],
    "TensorArrayConcatV3": lambda n: raw.TensorArrayConcatV3(*unset_array(n), dtype="float32")[0],
}


@each_way
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("op_type", OVERSIZED)
def test_an_oversized_result_is_refused_before_it_is_allocated(graph, op_type, is_fed, options):
    n = ops.placeholder("int32", []) if is_fed else ops.constant(HUGE)
    y = OVERSIZED[op_type](n)
    with refused(f"{op_type} '", "limits.tensor_bytes", code=EXHAUSTED):
        ow.Session(graph, **options).run(y, {n: HUGE} if is_fed else {})


def test_check_lists_what_a_limit_would_refuse(graph):
    raw.Fill([HUGE, 3], 1.0, name="y")
    for source in (graph, load_graph(of_sizes(10**6, 10**6)), load_graph(doubling(25))):
        (problem,) = ow.workbench.check(source)
        assert (problem.node, "opweave.limits." in problem.remedy) == ("y", True)


def test_a_function_that_calls_itself_twice_is_frozen_without_unrolling_it():
    twice = function("f", "d:output:0", call("c", "f", "a"), call("d", "f", "c:output:0"))
    assert len(ow.workbench.freeze(load_graph(calling("f", twice))).library) < 10


def test_an_oversized_result_on_a_branch_not_taken_does_no_harm(graph):
    flag = ops.placeholder("bool", [])
    y = ow.cond(flag, lambda: ops.reduce_sum(raw.Fill([HUGE, 3], 1.0)), lambda: 2.0)
    assert ow.Session(graph).run(y, {flag: False}) == 2


def test_doubling_past_the_machines_memory_is_refused_before_anything_runs(graph):
    y = x = ops.placeholder("float32", [1])
    for _ in range(50):
        y = ops.concat([y, y], 0)
    with refused("ConcatV2", "machine's memory", code=EXHAUSTED):
        ow.Session(graph).run(y, {x: [1]})


def test_tiling_nothing_takes_no_time():
    assert raw.Tile(np.ones((3, 0)), [HUGE, 2]).shape == [3 * HUGE, 0]


def doubled_text():
    text = ops.constant("a")
    for _ in range(60):
        text = raw.StringJoin([text, text])
    return raw.StringLength(text)


def long_chain():
    values = raw.Fill([1 << 20], 1)
    for _ in range(200):
        values = -values
    return values[0]


@pytest.mark.parametrize("size", [doubled_text, long_chain])
def test_inference_gives_up_on_values_that_pile_up(graph, size):
    sizes = [size()]
    tracemalloc.start()
    try:
        assert raw.Fill(sizes, 1.0).shape == [None]
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_folding_counts_the_bytes_of_strings(graph):
    y = raw.StringJoin([ops.constant("a" * 600)] * 2)
    config = ow.protos.ConfigProto()
    config.graph_options.optimizer_options.max_folded_constant_in_bytes = 1000
    assert planned_types(ow.Session(graph, config), y) == ["StringJoin"]


def test_a_timeout_ends_calls_that_are_within_the_limits():
    config = ow.protos.ConfigProto(operation_timeout_in_ms=50)
    with refused("50 ms", code=ow.Code.DEADLINE_EXCEEDED):
        ow.Session(load_graph(doubling(24)), config, optimize=False).run("y:0", {"x:0": 1.0})


def test_native_code_leaves_alone_what_its_offsets_cannot_reach():
    allocate("uint8", [2**31 - 1])
    with pytest.raises(UnsupportedError):
        allocate("uint8", [2**16, 2**15])


@each_way
def test_an_unwritten_element_of_unknown_shape_cannot_be_read(graph, options):
    x = ops.placeholder("float32", [3])
    handle, flow = raw.TensorArrayV3(2, dtype="float32")
    y = raw.TensorArrayReadV3(
        handle, 1, raw.TensorArrayWriteV3(handle, 0, x, flow), dtype="float32"
    )
    with refused("element 1 was not written"):
        ow.Session(graph, **options).run(y, {x: [1, 2, 3]})


def test_a_huge_array_that_is_hardly_used_costs_nothing_to_compile(graph):
    handle, flow = raw.TensorArrayV3(HUGE, dtype="float32")
    flow = raw.TensorArrayScatterV3(handle, [0], [1.0], flow)
    y = raw.TensorArrayGatherV3(handle, [0], flow, dtype="float32")
    assert ow.Session(graph, backend="native").run(y) == [1]


def test_slices_cannot_claim_far_more_than_the_checkpoint_holds(tmp_path):
    specs = [f"{2**40} {start},1" for start in (0, 1)]
    items = [Item("w", np.float32([1]), float32, Slice.parse(spec)) for spec in specs]
    write_checkpoint(str(tmp_path / "ck"), items)
    with refused("'w'", "tensor_bytes", code=EXHAUSTED):
        ow.load_checkpoint(tmp_path / "ck")["w"]


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_a_checkpoint_left_in_git_lfs_is_named_as_such(tmp_path, suffix):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"
    (write_old_model(tmp_path) / "variables" / f"variables.{suffix}").write_text(pointer)
    with refused(suffix, "git lfs pull", code=ow.Code.DATA_LOSS):
        ow.load(tmp_path).session()


def test_any_run_of_a_model_without_its_checkpoint_names_the_file(tmp_path):
    shutil.rmtree(write_old_model(tmp_path) / "variables")
    with refused("'w'", "variables.index' is missing", code=ow.Code.FAILED_PRECONDITION):
        ow.load(tmp_path).session().run("w/read:0")


def test_an_asset_that_is_a_pipe_is_not_waited_for(tmp_path):
    asset = write_old_model(tmp_path) / "assets" / "words.txt"
    asset.unlink()
    os.mkfifo(asset)
    with refused("words.txt", "pipe"):
        ow.load(tmp_path).session().run("y:0", {"x:0": [1.0], "words:0": ["a"]})


def test_a_constant_with_an_attr_placeholder_imports():
    attrs = f"{FLOAT.replace('T', 'dtype', 1)} attr {{ key: 'value' value {{ placeholder: 'v' }} }}"
    (graph := ow.Graph()).import_graph_def(graph_def(node("y", "Const", attrs=attrs)))
    with refused("'y'", "placeholder"):
        ow.Session(graph).run("y:0")


def test_a_large_frame_in_a_gif_raises_no_warning_of_pillows(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1 << 20)
    frame = b",\0\0\0\0\x10\x27\x10\x27\0\2\2D\1\0;"  # 10,000 pixels each way.
    with refused("10000 x 10000 pixels", code=EXHAUSTED):
        raw.DecodeGif(b"GIF89a\1\0\1\0\x80\0\0" + bytes(6) + frame)


def test_a_spec_that_is_not_text_is_refused():
    with refused("spec"):
        ow.register_op("Unwritable", attrs=["T: type = DT_\udcff"])


def test_a_near_miss_is_found_among_very_many_names():
    names = [f"block_{n}/dense/kernel" for n in range(10_000, 13_000)]
    assert "'block_12345/dense/kernel'" in did_you_mean("block_12345/dense/kernl", names)
