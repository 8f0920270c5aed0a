"""The files that each release wrote still open, and give the values that they gave then."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave import workbench

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())
X = {"x:0": [1, 2, 3]}
GRAPH_RUNS = [
    ("power:0", X | {"n:0": 3}, [1, 8, 27]),
    ("power:0", X | {"n:0": 0}, [-1, -2, -3]),
    ("case:0", X | {"n:0": 0}, [10, 20, 30]),
    ("case:0", X | {"n:0": 5}, [100, 200, 300]),
    ("sums:0", X, [1, 3, 6]),
    ("steep:0", X, [2, 3, 4]),
    ("text:0", {}, [b"caf\xc3\xa9", b"\xff\x00"]),
    ("count/Assign", {}, None),
    ("next:0", {}, 42),
]
RUNS = {
    "graph.pb": GRAPH_RUNS,
    "graph.pbtxt": GRAPH_RUNS,
    "frozen.pb": [("y:0", {"x:0": [[1, 1]]}, [[4, 6]])],
    "frozen_table.pb": [("ids:0", {"words:0": ["dog", "emu"]}, [5, -1])],
    "jit_compiled.pb": [("y:0", X, [2, 5, 10])],
    "stablehlo.pb": [("y:0", X, [2, 5, 10])],
}
CHECKPOINT = {
    "brain": ("bfloat16", (2,), [0.5, 3]),
    "empty": ("float16", (0, 3), []),
    "flags": ("bool", (2,), [True, False]),
    "layer/weights": ("float32", (2, 2), [[1.5, -2], [0, 4]]),
    "phase": ("complex64", (1,), [1 + 2j]),
    "step": ("int64", (), 1 << 40),
    "words": ("object", (3,), [b"cat", b"", b"\xff\x00"]),
}
_NEEDS_JAX = ("jit_compiled.pb", "stablehlo.pb")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture(
    params=[None, *(x for x in RELEASES if x.name != "0.1.0")],  # That had no Modules.
    ids=lambda folder: folder.name if folder else "unreleased",
    scope="module",
)
def objects(request, tmp_path_factory):
    """The Module's files of each release, and those that the script writes today."""
    if request.param:
        return request.param
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "record_stored_files.py"))
    script["write_objects"](folder := tmp_path_factory.mktemp("stored"))
    return folder


def check_module(root, library, constant):
    x = constant([1.0, 2.0])
    with library.GradientTape() as tape:
        y = root(x)
    assert tape.gradient(y, root.layer.w).numpy().tolist() == [2, 12]
    assert [y.numpy().tolist(), root(x, training=True).numpy().tolist()] == [[3, 7], [13, 17]]
    assert int(root.extras["steps"][0]) == 5 and len(root.trainable_variables) == 1
    check_tags(root.tag(constant(["dog", "emu"])))


def check_edited_module(root, constant):
    assert root.signatures["serving_default"](x=constant([1.0, 2.0]))["y"].numpy().tolist() == [
        -3,
        -7,
    ]
    check_tags(root.signatures["tag"](words=constant(["dog", "emu"])))
    assert root.layer.w.numpy().tolist() == [2, 3] and not callable(root)


def check_tags(results):
    assert {k: x.numpy().tolist() for k, x in results.items()} == {"ids": [1, -1], "counts": [4, 0]}


def check_runs(session, name):
    for fetch, feeds, expected in RUNS[name]:
        assert np.asarray(session.run(fetch, feeds)).tolist() == expected, fetch


def test_this_release_has_stored_its_files():
    assert ow.__version__ in [x.name for x in RELEASES], "Run scripts/record_stored_files.py"


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.xla] * (x in _NEEDS_JAX)) for x in RUNS]
)
def test_graphs_run(folder, name):
    with ow.load(folder / name).session() as session:
        check_runs(session, name)


@pytest.mark.parametrize("name", [x for x in RUNS if x.endswith(".pb")])
def test_graphs_pass_the_strict_import(folder, name):
    graph = ow.Graph()
    graph.import_graph_def((folder / name).read_bytes())
    assert all(fetch in graph for fetch, _, _ in RUNS[name])


def test_the_text_and_the_binary_graph_are_one(folder):
    assert workbench.diff(folder / "graph.pb", folder / "graph.pbtxt") == []


def test_gradients_pass_through_stored_functions_and_links(folder):
    graph = ow.load(folder / "graph.pb").graph
    slopes = [ow.gradients(graph[y], graph["x:0"])[0] for y in ("power:0", "steep:0")]
    results = ow.Session(graph).run(slopes, X | {"n:0": 3})
    assert [x.tolist() for x in results] == [[3, 12, 27], [7, 7, 7]]


def test_functions_can_be_called(folder):
    product, total = ow.Function((folder / "function.pb").read_bytes())([2.0], [5.0])
    assert (product.numpy().tolist(), total.numpy().tolist()) == ([10], [7])
    leaky = ow.Function((folder / "template.pb").read_bytes())
    assert leaky([-4.0, 4.0], slope=0.25).numpy().tolist() == [-1, 4]


def test_a_saved_model_restores_its_variables_and_can_be_saved_again(folder, tmp_path):
    model = ow.load(folder / "saved_model")
    assert model.signatures["serving_default"](x=[[1, 1]])["y"].tolist() == [[4, 6]]
    assert model.signatures["scale"](by=2)["total"] == 20
    ow.save_model(model, tmp_path / "again")
    signature = ow.load(tmp_path / "again").signatures["serving_default"]
    assert signature(x=[[1, 1]])["y"].tolist() == [[8, 12]]


def test_a_saved_model_restores_its_tables(folder):
    signature = ow.load(folder / "table_model").signatures["serving_default"]
    assert signature(words=["cat", "emu"])["ids"].tolist() == [3, -1]


def test_a_saved_module_gives_its_objects(objects):
    check_module(ow.load(objects / "module").root, ow, ow.ops.constant)
    check_edited_module(ow.load(objects / "edited_module").root, ow.ops.constant)


def test_a_modules_checkpoint_is_restored(objects):
    model = ow.Module()
    model.layer, model.rng = {"w": ow.Variable([0.0, 0.0])}, ow.Generator.from_seed(9)
    model.extras = {"steps": [ow.Variable(np.int64(0))]}
    model.counts = ow.lookup.MutableHashTable("string", "int32", 0)
    ow.restore_checkpoint({"model": model}, objects / "module_checkpoint")
    values = [*model.variables, model.rng.state, model.counts["dog"]]
    assert [x.numpy().tolist() for x in values] == [5, [2, 3], [1, 0, 0], 4]


@pytest.mark.tensorflow
def test_tensorflow_gives_the_same_objects(tf, objects):
    check_module(tf.saved_model.load(objects / "module"), tf, tf.constant)
    check_edited_module(tf.saved_model.load(objects / "edited_module"), tf.constant)


def test_a_checkpoint_gives_every_value(folder):
    values = ow.load_checkpoint(folder / "checkpoint" / "ckpt")
    assert {name: (x.dtype.name, x.shape, x.tolist()) for name, x in values.items()} == CHECKPOINT


def test_a_custom_op_runs_once_it_is_registered_again(folder):
    code = f"""
import opweave as ow
model = ow.load({str(folder / "custom_op.pb")!r})
ow.register_op("StoredScale", inputs=["x: T"], outputs=["y: T"], attrs=["T: type", "by: int"])
ow.register_kernel("StoredScale")(lambda x, *, by: x * by)
print(model.session().run("y:0", {X}).tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[3.0, 6.0, 9.0]\n"


@pytest.mark.xla
def test_a_stablehlo_artifact_can_be_called(folder):
    module = ow.xla.Module((folder / "module.mlirbc").read_bytes())
    assert module([1.0, 2.0]).numpy().tolist() == [2, 5]


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", [x for x in RUNS if x.endswith(".pb")])
def test_tensorflow_gives_the_same_values_for_graphs(folder, name):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString((folder / name).read_bytes()), name="")
        check_runs(session, name)


@pytest.mark.tensorflow
def test_tensorflow_gives_the_same_values_for_models(folder):
    import tensorflow as tf

    dense, table = (tf.saved_model.load(folder / x) for x in ("saved_model", "table_model"))
    assert dense.signatures["serving_default"](x=tf.ones([1, 2]))["y"].numpy().tolist() == [[4, 6]]
    assert table.signatures["serving_default"](words=tf.constant(["cat"]))["ids"] == [3]
    reader = tf.train.load_checkpoint(str(folder / "checkpoint" / "ckpt"))
    for name, (_, _, expected) in CHECKPOINT.items():
        assert np.asarray(reader.get_tensor(name)).tolist() == expected
