"""Write one of each kind of file that users store, for the tests of every later release to open.

Usage: python scripts/record_stored_files.py (with jax installed)
"""

import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import opweave as ow
from opweave import ops

FOLDER = Path(__file__).parents[1] / "tests" / "stored" / ow.__version__
VECTOR = ow.TensorSpec([None], "float32")


def write_graphs() -> None:
    """Nested calls, a branch, a switch, a loop, a scan, a gradient link and a variable."""

    @ow.custom_gradient
    def steep(x):
        return x + 1, lambda grad: grad * 7

    @ow.trace
    def power(x, n):
        return ow.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (1, x))[1]

    @ow.trace
    def signed_power(x, n):
        return ow.cond(n > 0, lambda: power(x, n), lambda: -x)

    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None], name="x")
        n = ops.placeholder("int32", [], name="n")
        ops.identity(signed_power(x, n), name="power")
        ops.identity(ow.switch_case(n, [lambda: x * 10, lambda: x * 100]), name="case")
        ops.identity(ow.scan(lambda total, item: total + item, x), name="sums")
        ops.identity(steep(x), name="steep")
        ops.constant([b"caf\xc3\xa9", b"\xff\x00"], name="text")
        ops.identity(ow.Variable(np.int64(41), name="count") + 1, name="next")
    ow.save(graph, FOLDER / "graph.pb")
    ow.save(graph, FOLDER / "graph.pbtxt")


def write_functions() -> None:
    traced = ow.trace(lambda x, y: {"sum": x + y, "product": x * y})
    function_def = traced.get_concrete_function(VECTOR, VECTOR).function_def
    (FOLDER / "function.pb").write_bytes(function_def.SerializeToString(deterministic=True))
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None], name="x")
        y = ops.leaky_relu(x, name="y")
    y.op.set_attr("alpha", ow.AttrPlaceholder("slope"))
    function_def = ow.Function.from_graph(graph, "leaky", [x], [y]).function_def
    (FOLDER / "template.pb").write_bytes(function_def.SerializeToString(deterministic=True))


def write_models() -> None:
    weights = ow.Variable([[1.0, 2.0], [3.0, 4.0]], name="weights")

    @ow.trace
    def predict(x):
        return {"y": x @ weights}

    @ow.trace
    def scale(by):
        return {"total": ops.reduce_sum(weights.assign(weights * by))}

    serve = predict.get_concrete_function(ow.TensorSpec([None, 2]))
    signatures = {"serving_default": serve, "scale": scale.get_concrete_function(ow.TensorSpec([]))}
    ow.save_model(signatures, FOLDER / "saved_model")
    ow.save(ow.freeze(serve), FOLDER / "frozen.pb")


def write_tables() -> None:
    """A model that was built as a graph, and its frozen form, whose table fills itself."""
    with ow.Graph().as_default() as graph:
        table = ops.raw.MutableHashTableV2(key_dtype="string", value_dtype="int64", name="table")
        fill = ops.raw.LookupTableInsertV2(table, ["cat", "dog"], np.int64([3, 5]))
        words = ops.placeholder("string", [None], name="words")
        ids = ops.raw.LookupTableFindV2(table, words, np.int64(-1), name="ids")
    model = ow.Model(graph)
    signature = model.add_signature("serving_default", {"words": words}, {"ids": ids})
    with ow.Session(graph) as session:
        session.run(fill)
        ow.save_model(model, FOLDER / "table_model", session=session)
        ow.save(ow.freeze(signature, session=session), FOLDER / "frozen_table.pb")


def write_checkpoint() -> None:
    values = {
        "layer/weights": np.float32([[1.5, -2], [0, 4]]),
        "step": np.int64(1 << 40),
        "brain": np.array([0.5, 3], ml_dtypes.bfloat16),
        "flags": np.array([True, False]),
        "phase": np.complex64([1 + 2j]),
        "words": np.array([b"cat", b"", b"\xff\x00"], object),
        "empty": np.zeros((0, 3), np.float16),
    }
    ow.save_checkpoint(values, FOLDER / "checkpoint" / "ckpt")


class Tagger(ow.Module):
    """A submodule, containers, both kinds of table, an asset, a generator and two traces."""

    def __init__(self, words: Path) -> None:
        self.layer = ow.Module()
        self.layer.w = ow.Variable([2.0, 3.0], name="w")
        self.extras = {"steps": [ow.Variable(np.int64(5), trainable=False)]}
        lines = ow.lookup.TextFileInitializer(words, "string", -2, "int64", -1)
        self.ids = ow.lookup.StaticHashTable(lines, -1)
        self.counts = ow.lookup.MutableHashTable("string", "int32", 0)
        self.rng = ow.Generator.from_seed(1)

    @ow.trace
    def __call__(self, x, training=False):
        @ow.custom_gradient
        def steep(y):
            return y + 1, lambda grad: grad * y

        return steep(x * self.layer.w) + (10 if training else 0)

    @ow.trace(input_signature=[ow.TensorSpec([None], "string")])
    def tag(self, words):
        return {"ids": self.ids[words], "counts": self.counts[words]}


def write_objects(folder: Path) -> None:
    """A Module as a checkpoint and as a SavedModel, and that model after an edit."""
    with tempfile.TemporaryDirectory() as scratch:
        (words := Path(scratch, "words.txt")).write_text("cat\ndog\n", "utf-8")
        tagger = Tagger(words)
        tagger.counts.insert(["dog"], [4])
        serve = tagger.__call__.get_concrete_function(VECTOR)
        tagger.__call__.get_concrete_function(VECTOR, training=True)
        signatures = {"serving_default": serve, "tag": tagger.tag}
        ow.save_model(tagger, folder / "module", signatures=signatures)
    ow.save_checkpoint({"model": tagger}, folder / "module_checkpoint" / "ckpt")
    model = ow.load(folder / "module")
    signature = model.signatures["serving_default"]
    with model.graph.as_default():
        negated = -model.graph[signature.outputs["output_0"]]
    model.add_signature("serving_default", signature.inputs, {"y": negated})
    ow.save_model(model, folder / "edited_module")


def write_custom_op() -> None:
    ow.register_op("StoredScale", inputs=["x: T"], outputs=["y: T"], attrs=["T: type", "by: int"])
    with ow.Graph().as_default() as graph:
        ops.raw.StoredScale(ops.placeholder("float32", [None], name="x"), by=3, name="y")
    ow.save(graph, FOLDER / "custom_op.pb")


def write_xla() -> None:
    """StableHLO alone and inside a graph, and a function that carries options for XLA."""

    def squares(x):
        return x * x + 1

    module = ow.xla.export(ow.trace(squares).get_concrete_function(VECTOR))
    (FOLDER / "module.mlirbc").write_bytes(module.artifact)
    compiled = ow.trace(squares, jit_compile=ow.xla.Options(must_compile=True, precision="high"))
    for name, function in ("stablehlo.pb", module), ("jit_compiled.pb", compiled):
        with ow.Graph().as_default() as graph:
            ops.identity(function(ops.placeholder("float32", [None], name="x")), name="y")
        ow.save(graph, FOLDER / name)


def main() -> None:
    if FOLDER.exists():
        sys.exit(f"{FOLDER} exists, and what a release has written is never written again.")
    FOLDER.mkdir(parents=True)
    write_graphs()
    write_functions()
    write_models()
    write_tables()
    write_checkpoint()
    write_objects(FOLDER)
    write_custom_op()
    write_xla()


if __name__ == "__main__":
    main()
