"""What `tf.saved_model.load` makes of a Module that was saved here."""

import collections
import dataclasses
import shutil

import numpy as np
import pytest

import opweave as ow
from opweave import lookup, ops
from support.graphs import refused
from support.modules import PROGRAMS, SPEC, Dense, Network, X, assert_all_close, value_and_gradients

Pair = collections.namedtuple("Pair", "second first")
Record = dataclasses.make_dataclass("Record", ["z", "a"])


@pytest.mark.parametrize("program", ["calls", "custom_capture", "custom_in_loop", "table"])
def test_a_saved_module_runs_and_differentiates_here(tmp_path, program):
    network = Network(program)
    ow.save_model(network, tmp_path)
    signature = ow.load(tmp_path).signatures["serving_default"]
    expected = value_and_gradients(ow, network, [], X)
    assert_all_close(value_and_gradients(ow, signature, [], X), expected)
    assert "a/w/.ATTRIBUTES/VARIABLE_VALUE" in ow.load_checkpoint(tmp_path)


@pytest.mark.tensorflow
@pytest.mark.parametrize("program", PROGRAMS)
def test_tensorflow_gets_the_same_results_and_gradients(tf, tmp_path, program):
    network = Network(program)
    ow.save_model(network, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    expected = value_and_gradients(ow, network, network.trainable_variables, X)
    function = loaded.signatures["serving_default"] if "call" in program else loaded
    assert_all_close(value_and_gradients(tf, function, loaded.trainable_variables, X), expected)


class Varied(ow.Module):
    def __init__(self, words):
        self.layers = [Dense(0), "skipped", (Dense(1),)]
        self.named = {"a/b.c": self.layers[0].w, "pair": Pair(ow.Variable(3, False), 1)}
        self.empty, self.scale, self.rng = [], 1.0, ow.Generator.from_seed(1)
        self.notes = ow.Asset(words)
        self.words = lookup.StaticHashTable(
            lookup.TextFileInitializer(words, "string", -2, "int64", -1), -1
        )
        self.counts = lookup.MutableHashTable("string", "float32", [0.0, 0.0])
        self.fixed = ow.trace(lambda x, by=2: x * by).get_concrete_function(SPEC, 5)

    @ow.trace
    def __call__(self, x, training=False, activation=ops.relu):
        y = self.layers[2][0](self.layers[0](x)) * self.scale
        return activation(y) + 10 * training

    @ow.trace
    def nested(self, inputs, *rest, z, a=1.5, **more):
        total = inputs["b"] - inputs["a"].first * a + rest[0] * z - more["m"]
        return {"record": Record(total, z), "pair": Pair(None, [z * 2])}

    @ow.trace(input_signature=[ow.TensorSpec([None], "string")])
    def count(self, words):
        self.counts.insert(words, self.counts[words] + 1)
        text = ops.raw.ReadFile(self.notes)
        return {"ids": self.words[words], "counts": self.counts[words], "text": text}

    @ow.trace(input_signature=[])
    def draw(self):
        return self.rng.normal([2])


def call_nested(module, convert):
    one, two, three, four, five = map(convert, np.float32([1, 2, 3, 4, 5]))
    return module.nested({"b": one, "a": Pair("text", two)}, three, m=five, z=four)


@pytest.fixture
def varied(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    module = Varied(tmp_path / "words.txt")
    module(X), module(X, training=True), module.count(["dog"]), module.draw()
    call_nested(module, ops.constant)
    module.scale = 2.0  # Its earlier traces are now out of date.
    ow.save_model(module, tmp_path / "first", signatures={"count": module.count})
    (tmp_path / "words.txt").unlink()
    return module, shutil.move(tmp_path / "first", tmp_path / "moved")


def test_tables_and_assets_travel_with_the_model(varied):
    results = ow.load(varied[1]).signatures["count"](words=["dog", "emu"])
    assert results["ids"].tolist() == [1, -1] and results["counts"][:, 0].tolist() == [2, 1]
    assert results["text"] == b"cat\ndog\n"


@pytest.mark.tensorflow
def test_tensorflow_gets_the_attributes_functions_tables_and_assets(tf, varied, tmp_path):
    module, folder = varied
    loaded = tf.saved_model.load(str(folder))
    assert loaded.named["a/b.c"] is loaded.layers[0].w and loaded.layers[1] is None
    assert int(loaded.named["pair"][0]) == 3 and loaded.empty == []
    assert_all_close(loaded.trainable_variables, module.trainable_variables)
    assert loaded.layers[0].b.name == "bias:0" and len(loaded.non_trainable_variables) == 2
    for options in ({}, {"training": True}):
        assert_all_close([loaded(X, **options)], [module(X, **options)])
    with pytest.raises(ValueError, match="Could not find matching"):
        loaded(X, training=2)
    nested = call_nested(loaded, tf.constant)
    assert (float(nested["record"]["z"]), float(nested["record"]["a"])) == (5, 4)
    assert nested["pair"].second is None and float(nested["pair"].first[0]) == 8
    assert_all_close([loaded.fixed(tf.constant(X)), loaded.draw()], [X * 5, module.draw()])

    tf.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    for model in (loaded, tf.saved_model.load(str(tmp_path / "again"))):
        results = model.count(["dog", "emu"])
        assert results["ids"].numpy().tolist() == [1, -1] and results["text"] == b"cat\ndog\n"
        assert results["counts"].numpy()[:, 0].tolist() == [2, 1]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        count = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def[
            "count"
        ]
        names = [count.outputs[key].name for key in ("ids", "text")]
        assert session.run(names, {count.inputs["words"].name: ["cat"]}) == [[0], b"cat\ndog\n"]


@pytest.mark.tensorflow
def test_signatures_answer_to_any_keys_in_tensorflow(tf, tmp_path):
    weight = ow.Variable(2.0)
    specs = [ow.TensorSpec([], name=name) for name in ("z-1/ids", "A", "a")]
    function = ow.trace(lambda x, y, z: {"b": x - y, "B": z * weight}, input_signature=specs)
    ow.save_model({"serving_default": function}, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    inputs = {key: tf.constant(x) for key, x in {"z-1/ids": 5.0, "A": 2.0, "a": 7.0}.items()}
    assert loaded.signatures["serving_default"](**inputs) == {"b": 3, "B": 14}
    assert [float(x) for x in loaded.trainable_variables] == [2]


@pytest.mark.tensorflow
def test_keras_fine_tunes_a_saved_module(tf, tmp_path):
    import keras

    network = Network("loop_in_call")
    ow.save_model(network, tmp_path)
    for endpoint in ("serving_default", "__call__"):
        layer = keras.layers.TFSMLayer(str(tmp_path), call_endpoint=endpoint)
        assert len(layer.trainable_weights) == 4
        assert_all_close(tf.nest.flatten(layer(X)), [network(X)])
    model = keras.Sequential([keras.Input((2,)), layer])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = [model.train_on_batch(X, X) for _ in range(3)]
    assert losses[2] < losses[0]


def test_variables_that_a_save_creates_by_tracing_are_saved(tmp_path):
    class Lazy(ow.Module):
        @ow.trace(input_signature=[SPEC])
        def __call__(self, x):
            if not hasattr(self, "w"):
                self.w = ow.Variable(ops.fill(ops.shape(x)[1:], 3.0))
            return x * self.w

    ow.save_model(Lazy(), tmp_path)
    assert ow.load_checkpoint(tmp_path)["w/.ATTRIBUTES/VARIABLE_VALUE"].tolist() == [3, 3]


def test_assets_with_one_name_stay_apart(tmp_path):
    module = ow.Module()
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "data.txt").write_text(name)
    module.files = [ow.Asset(tmp_path / name / "data.txt") for name in "aba"]
    module.read = ow.trace(lambda: [*map(ops.raw.ReadFile, module.files)], input_signature=[])
    ow.save_model(module, tmp_path / "m")
    assert [*ow.load(tmp_path / "m").signatures["serving_default"]().values()] == [b"a", b"b", b"a"]
    assert len(list((tmp_path / "m" / "assets").iterdir())) == 2


def test_what_is_left_out_is_named(tmp_path):
    module = ow.Module()
    module.unused, module.apply = ow.trace(lambda x: x), ow.trace(lambda f, x: f(x))
    module.apply(ops.relu, X)
    with pytest.warns(UserWarning, match="'apply'.*argument f.*'unused'.*never called"):
        ow.save_model(module, tmp_path)


def test_what_cannot_be_saved_is_refused(tmp_path):
    with ow.Graph().as_default():
        symbolic = ow.Variable(1.0)
    for name, value, words, code in [
        ("bag", {ow.Variable(1.0)}, "'bag' is a set", ow.Code.INVALID_ARGUMENT),
        ("signatures", Dense(0).w, "'signatures'", ow.Code.INVALID_ARGUMENT),
        ("keys", {1: Dense(0).w, "1": Dense(0).w}, "two keys", ow.Code.INVALID_ARGUMENT),
        ("v", symbolic, "'v'", ow.Code.INVALID_ARGUMENT),
        ("file", ow.Asset(tmp_path / "absent"), "absent", ow.Code.NOT_FOUND),
    ]:
        module = ow.Module()
        setattr(module, name, value)
        with refused(words, code=code):
            ow.save_model(module, tmp_path / "m")
    assert not list(tmp_path.iterdir())
