import gzip
import io
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest
from google.protobuf import text_format

import opweave as ow
from opweave import ops, protos

TEXT = """# A comment with a brace {, and an accent: é
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node {
  name: "word" op: "Const"
  attr { key: "dtype" value { type: DT_STRING } }
  attr { key: "value" value { tensor { dtype: DT_STRING string_val: "café {{ # \\" }" } } }
}
versions { producer: 27 }
"""
GRAPH = text_format.Parse(TEXT, protos.GraphDef())
BINARY = GRAPH.SerializeToString(deterministic=True)
META_GRAPH = protos.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=GRAPH)


@pytest.fixture
def load(tmp_path):
    def load_bytes(data, name="modèle.pb", **options):
        (tmp_path / name).write_bytes(data)
        return ow.load(tmp_path / name, **options)

    return load_bytes


@pytest.mark.parametrize("name", ["a.pb", "a.pbtxt", "A.PB", "a"])
@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        GRAPH,
        META_GRAPH,
        protos.MetaGraphDef(graph_def=GRAPH),
        protos.SavedModel(saved_model_schema_version=1, meta_graphs=[META_GRAPH]),
        protos.SavedModel(meta_graphs=[META_GRAPH]),
    ],
)
def test_content_decides_the_format(load, message, is_text, name):
    data = text_format.MessageToBytes(message) if is_text else message.SerializeToString()
    assert load(data, name).graph.as_graph_def() == GRAPH


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_as_editors_save_it(load, line_end, encoding):
    graph = load(TEXT.replace("\n", line_end).encode(encoding)).graph
    assert graph.as_graph_def() == GRAPH
    assert graph["word"].get_attr("value") == 'café {{ # " }'.encode()


def test_a_string_may_hold_control_characters(load):
    graph = load(TEXT.replace("café", "\x1b[1m\x01").encode()).graph
    assert graph["word"].get_attr("value").item().startswith(b"\x1b[1m\x01 {{")


def test_a_saved_model_may_be_named_in_capitals(tmp_path):
    data = protos.SavedModel(meta_graphs=[META_GRAPH]).SerializeToString()
    (tmp_path / "SAVED_MODEL.PB").write_bytes(data)
    assert ow.load(tmp_path).graph.as_graph_def() == GRAPH


def test_the_list_of_checkpoints_as_editors_save_it(tmp_path):
    text = '# Meilleur\r\nmodel_checkpoint_path: "C:\\\\runs\\\\modèle-7"\r\n\r\n'
    ow.save_checkpoint({"w": 7.0}, tmp_path / "modèle-7")
    (tmp_path / "modèle-7.meta").write_bytes(META_GRAPH.SerializeToString())
    (tmp_path / "checkpoint").write_bytes(text.encode("utf-8-sig"))
    assert ow.load_checkpoint(tmp_path)["w"] == 7
    assert ow.load(tmp_path).tags == ["serve"]
    for encoding, cause in ("utf-16", "UTF-16"), ("utf-16-le", "UTF-16"), ("cp1252", "line 2"):
        (tmp_path / "checkpoint").write_bytes(text.encode(encoding))
        for read in ow.load, ow.load_checkpoint:
            with pytest.raises(ow.InvalidArgumentError, match=f"checkpoint'.*{cause}"):
                read(tmp_path)


def test_text_spells_out_an_any_under_tensorflows_name(load):
    text = f"""graph_def {{ {TEXT} }} collection_def {{ key: "saved_model_assets" value {{
      any_list {{ value {{ [type.googleapis.com/tensorflow.AssetFileDef] {{
        tensor_info {{ name: "word:0" }} filename: "words.txt" }} }} }} }} }}"""
    assert load(text.encode()).metadata.assets() == {"word:0": "words.txt"}


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, bytes(40_000))
    return buffer.getvalue()


NOT_MODELS = [
    ("empty", b""),
    ("empty", b" \n"),
    ("truncated", BINARY[:60]),
    ("truncated", BINARY[: 1 + 1]),
    (
        "truncated",
        protos.SavedModel(saved_model_schema_version=1, meta_graphs=[META_GRAPH]).SerializeToString(
            deterministic=True
        )[:50],
    ),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"),
    ("HTML", b"\n\n<!DOCTYPE html>\n<html></html>"),
    ("JSON", b'{"nodes": []}'),
    ("TensorFlow.js", b'{"format": "graph-model"}'),
    ("Keras model", b'{"module": "keras", "class_name": "Sequential"}'),
    ("OpenVINO", b'<?xml version="1.0"?>\n<net name="a">'),
    ("safetensors", b'\x08\0\0\0\0\0\0\0{"a":{}}'),
    ("list of checkpoints", b'model_checkpoint_path: "a"'),
    ("only comments", b"# node { }\n"),
    ("PyTorch", zipped("scripted/data/0", "scripted/data.pkl")),
    ("numpy .npz", zipped("weights.npy")),
    ("Caffe", b'name: "net"\nlayer { type: "Input" }'),
    ("zip archive", zipped("graph.pb")),
    ("Keras archive", zipped("metadata.json")),
    ("PyTorch", zipped("archive/data.pkl")),
    ("gzip", gzip.compress(BINARY)),
    ("tar archive", tarfile.TarInfo("graph.pb").tobuf()),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0\0"),
    ("TFLite", b"\x1c\0\0\0TFL3\0\0"),
    ("ONNX", b"\x08\x07\x12\x07pytorch\x3a\x04\x12\x02nn\x42\x02\x10\x0d"),
    ("pickle", pickle.dumps({"a": 1})),
    ("UTF-16", TEXT.encode("utf-16")),
    ("UTF-16", TEXT.encode("utf-16-be")),
    ("UTF-32", TEXT.encode("utf-32")),
    ("line 1 is not UTF-8", TEXT.encode("latin-1")),
    ("zeros", bytes(500)),
    ("text mode", BINARY.replace(b"\n", b"\r\n")),
    ("begins with 'hello'", b"hello world"),
    ('2:.*no field named "nmae"', b'node {\n nmae: "x" }'),
    ("1 more brace", b'node { name: "x"'),
    ("text_nesting", b"node { " + b"attr { value { func { " * 700 + b"}" * 2101),
    ("two nodes are named 'x'", BINARY + BINARY),
]


@pytest.mark.parametrize(("cause", "data"), NOT_MODELS, ids=[cause for cause, _ in NOT_MODELS])
def test_a_refusal_names_the_file_and_the_cause(load, cause, data):
    with pytest.raises(ow.Error, match=f"(?s)modèle.pb'.*{cause}"):
        load(data)


def test_another_frameworks_model_is_named_however_large_and_in_a_folder(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.write(b"GGUF")
        file.truncate(3 << 30)
    for path in tmp_path / "weights.bin", tmp_path:
        with pytest.raises(ow.Error, match=r"weights\.bin'.* is a GGUF model"):
            ow.load(path)


def test_the_nesting_limit_is_adjustable(load, monkeypatch):
    monkeypatch.setattr(ow.limits, "text_nesting", 3)
    with pytest.raises(ow.ResourceExhaustedError, match="nests 4 deep"):
        load(TEXT.encode())


@pytest.mark.parametrize(
    "original",
    [BINARY, TEXT.encode(), META_GRAPH.SerializeToString(deterministic=True)],
    ids=["binary", "text", "meta"],
)
def test_mutated_files_load_or_are_refused(load, original):
    draw, refusals = random.Random(0), 0
    for _ in range(200):
        data = bytearray(original)
        at = draw.randrange(len(data))
        data[at : at + draw.randrange(3)] = draw.randbytes(draw.randrange(3))
        try:
            load(data)
        except ow.Error:
            refusals += 1
    assert 0 < refusals < 200


def test_a_wrong_path_says_what_is_there(tmp_path):
    (tmp_path / "00000123").mkdir()
    (tmp_path / "00000123" / "saved_model.pb").touch()
    ow.save_checkpoint({"w": 1.0}, tmp_path / "weights")
    for path, message in [
        (tmp_path, "no saved_model.pb.*\n.*'00000123' inside"),
        (tmp_path / "0000123", "no such file.*\n.*Did you mean '00000123'"),
        (tmp_path / "weights", "no 'weights.meta'"),
        (tmp_path / "weights.index", "a checkpoint, which holds values and no graph"),
        (tmp_path / ("x" * 300), "too long"),
        (None, "expected a path"),
        ("a\0b", "not a file name"),
    ]:
        with pytest.raises(ow.Error, match=message):
            ow.load(path)


def test_tags_pick_a_meta_graph(load):
    def saved(*tag_sets):
        infos = [{"meta_info_def": {"tags": tags}, "graph_def": GRAPH} for tags in tag_sets]
        return protos.SavedModel(meta_graphs=infos).SerializeToString()

    data = saved(["train"], ["serve", "gpu"], ["serve"], [])
    assert load(data).tags == ["serve"]
    assert load(data, tags="train").tags == ["train"]
    assert load(data, tags=["gpu", "serve"]).tags == ["gpu", "serve"]
    assert load(data, tags=[]).tags == []
    assert load(saved(["train"])).tags == ["train"]
    with pytest.raises(ow.NotFoundError, match=r"\['serve'\]\n.*\['train'\] and \['eval'\]"):
        load(saved(["train"], ["eval"]))


@pytest.mark.parametrize("name", ["new/folder/g.pb", "g.pbtxt", "G.PBTXT"])
def test_a_saved_graph_loads_as_it_was(tmp_path, name):
    with ow.Graph().as_default() as graph:
        ops.constant(np.float32([0.1, -0.0, np.inf, 1e-45]))
        ops.constant(np.float32(1 / 3))
        ops.constant([b"\xff\0", "é".encode()])
    for original in graph, ow.Graph():
        ow.save(original, tmp_path / name)
        assert ow.load(tmp_path / name).graph.as_graph_def() == original.as_graph_def()
        assert (b"versions {" in (tmp_path / name).read_bytes()) == name.lower().endswith("txt")


def test_save_needs_a_graph(load, tmp_path):
    with pytest.raises(ow.InvalidArgumentError, match="needs a Graph, not a Model"):
        ow.save(load(BINARY), tmp_path / "g.pb")
