"""Samples and feeds for inputs that take tf.Examples, images and other encoded strings."""

import gzip
import io
import json

import pytest
from PIL import Image
from typer.testing import CliRunner

import opweave as ow
from opweave import ops, protos, workbench
from opweave.cli.app import app
from opweave.schemas.record_files import as_tf_record

raw = ops.raw
STRINGS = [ow.TensorSpec([None], "string", name="x")]


def brightness(contents):
    image = ops.reshape(raw.DecodePng(contents, channels=3), [6, 5, 3])
    return ops.reduce_mean(ops.cast(image, "float32"))


def each(function, strings):
    return ow.map_fn(function, strings, fn_output_signature=ow.TensorSpec([], "float32"))


def parse(x, **features):
    """Every feature is required."""
    empty = ops.zeros([0], "string")
    return raw.ParseExampleV2(
        x,
        empty,
        empty,
        ops.constant(list(features)),
        empty,
        [ops.zeros([0], dtype) for dtype, _ in features.values()],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[],
        ragged_split_types=[],
        dense_shapes=[shape for _, shape in features.values()],
    ).dense_values


def ages(x):
    age, counts = parse(x, age=("float32", []), counts=("int64", [3]))
    return age + ops.cast(ops.reduce_sum(counts, 1), "float32")


DECODERS = {
    "examples": ages,
    "images": lambda x: each(brightness, x),
    "base64": lambda x: each(brightness, raw.DecodeBase64(x)),
    "images_in_examples": lambda x: each(brightness, parse(x, image=("string", []))[0]),
    "raw": lambda x: ops.reshape(raw.DecodeRaw(x, out_type="float32"), [-1, 7]),
    "csv": lambda x: raw.DecodeCSV(x, [ops.zeros([0], t) for t in ("string", "float32")])[1] + 1,
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name):
        inner = ow.trace(DECODERS[name])
        outer = ow.trace(lambda x: {"y": inner(x)}, input_signature=STRINGS)
        ow.save_model({"serving_default": outer}, "model")
        return "model"

    return save


def run(*feeds):
    result = CliRunner().invoke(app, ["run", "model", "--json", *(f"--feed=x={x}" for x in feeds)])
    return json.loads(result.stdout)["y"] if result.exit_code == 0 else result.stderr


@pytest.mark.parametrize("name", DECODERS)
def test_samples_suit_the_decoder(saved, name):
    model = ow.load(saved(name))
    feeds = workbench.sample_inputs(model, shapes={"x": [3]})
    assert feeds["x"].tolist() == workbench.sample_inputs(model, shapes={"x": [3]})["x"].tolist()
    assert len(set(feeds["x"].tolist())) > 1
    assert len(workbench.run(model, feeds)["y"]) == 3
    assert workbench.optimize(model).unverified is None


def test_image_files_are_a_batch(saved, tmp_path):
    saved("images")
    for level in (10, 200):
        Image.new("RGB", (5, 6), (level,) * 3).save(tmp_path / f"{level}.png")
    assert run("10.png") == [10]
    assert run("200.png", "10.png") == [200, 10]


def test_examples_come_from_json_records_and_text(saved, tmp_path):
    saved("examples")
    assert run('[{"age": 30, "counts": [1, 2, 3]}]') == [36]
    assert "It parses age, counts" in run('{"height": 30}')
    example = protos.Example()
    example.features.feature["age"].float_list.value.append(2)
    example.features.feature["counts"].int64_list.value.extend([1, 1, 1])
    records = as_tf_record(example.SerializeToString()) * 2
    files = {
        "one.pb": (example.SerializeToString(), [5]),
        "one.pbtxt": (f"# A comment\n{example}".encode(), [5]),
        "two.tfrecord": (records, [5, 5]),
        "two.tfrecord.gz": (gzip.compress(records), [5, 5]),
    }
    for name, (data, expected) in files.items():
        (tmp_path / name).write_bytes(data)
        assert run(name) == expected
    (tmp_path / "cut.tfrecord").write_bytes(records[:-3])
    assert "truncated" in run("cut.tfrecord")


def test_an_image_is_refused_for_numbers(tmp_path):
    with ow.Graph().as_default() as graph:
        ops.placeholder("float32", [None, 6, 5, 3], name="x") + 1
    Image.new("RGB", (5, 6)).save(file := io.BytesIO(), "PNG")
    (tmp_path / "cat.png").write_bytes(file.getvalue())
    with pytest.raises(ow.InvalidArgumentError, match="an image, and 'x' takes float32"):
        workbench.run(graph, {"x": tmp_path / "cat.png"})
