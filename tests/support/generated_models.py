"""Small SavedModels that TensorFlow writes, with calls to make of them.

`exported(name)` gives an Example for each of NAMES, once in a process. `outcome` makes a call of a
root that either library has loaded, and gives results and gradients that can be compared.
"""

import atexit
import collections
import contextlib
import functools
import importlib
import io
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

import opweave as ow
from support import keras_models


class _TensorFlow:
    """Imported on first use, since collecting the tests must not need it."""

    def __getattr__(self, name):
        if name == "pytestmark" or (name.startswith("_") and name != "__internal__"):
            raise AttributeError(name)  # pytest asks these of everything in a test module.
        return getattr(importlib.import_module("tensorflow"), name)


tf = _TensorFlow()
Pair = collections.namedtuple("Pair", "left right")
_builders = {}


class Call(NamedTuple):
    function: str
    """Attributes from the root, with dots between them."""
    args: tuple = ()
    kwargs: Mapping = {}


class Example(NamedTuple):
    folder: Path
    calls: list


class Ragged(NamedTuple):
    values: np.ndarray
    row_splits: np.ndarray


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


X = floats(2, 3)


def _rows():
    return tf.TensorSpec([None, 3])


def _module(build):
    """Register a function that fills a tf.Module and returns the calls."""

    def write(folder):
        root = tf.Module()
        calls = build(root, folder.parent)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=True)
        tf.saved_model.save(root, str(folder), vars(root).pop("exported", {}), options)
        return calls

    _builders[build.__name__] = write
    return build


def _traced(*specs):
    return tf.function(input_signature=specs, autograph=False)


def _dense(inputs, outputs, seed):
    layer = tf.Module()
    layer.w = tf.Variable(floats(inputs, outputs, seed=seed))  # All are named 'Variable'.
    layer.b = tf.Variable(floats(outputs, seed=seed))
    layer.__call__ = _traced(tf.TensorSpec([None, inputs]))(lambda x: x @ layer.w + layer.b)
    return layer


@_module
def nested(m, _):
    m.layers = [_dense(3, 3, 1), _dense(3, 3, 2)]
    m.heads = {"a/b": _dense(3, 1, 3), "c": (_dense(3, 2, 4), "not saved")}
    m.unused, m.again, m.layers[0].owner = tf.Variable(floats(3)), m.layers[0].w, m

    @_traced(_rows())
    def call(x):
        for layer in m.layers:
            x = tf.tanh(layer.__call__(x))
        return m.heads["a/b"].__call__(x), m.heads["c"][0].__call__(x)

    m.__call__ = call
    m.exported = {"serving_default": _traced(_rows())(lambda x: {"y": m.layers[1].__call__(x)})}
    return [
        Call("__call__", (X,)),
        Call("layers.1", (X,)),
        Call("signatures.serving_default", (X,)),
    ]


@_module
def several_traces(m, _):
    m.w = tf.Variable(floats(3))

    @tf.function(autograph=False)
    def call(x, training=False, *, scale=2, mode="sum"):
        y = tf.cast(x, tf.float32) * m.w * scale + float(training)
        return tf.reduce_sum(y) if mode == "sum" else y

    m.__call__ = call
    variants = [{}, {"training": True}, {"scale": 3, "mode": "all"}]
    for options in variants:
        call.get_concrete_function(_rows(), **options)
    call.get_concrete_function(tf.TensorSpec([3], tf.int32))
    others = [Call("__call__", (X, True)), Call("__call__", (), {"x": np.int32([1, 2, 3])})]
    return [Call("__call__", (X,), options) for options in variants] + others


@_module
def structures(m, _):
    m.w = tf.Variable(floats(3))

    @tf.function(autograph=False)
    def mix(batch, *rest, **extras):
        y = batch["z"] * m.w + batch["a"].left - batch["a"].right[0] * rest[0]
        return {"sum": y + extras["b"] * extras["a"], "more": [None, Pair(y * y, m.w + 1)]}

    m.mix = mix
    batch = {"z": X, "a": Pair(X + 1, [X * 3, None])}
    mix(batch, X - 2, "text", b=X * 5, a=X + 7)
    return [Call("mix", (batch, X - 2, "text"), {"b": X * 5, "a": X + 7})]


@_module
def concrete(m, _):
    m.w = tf.Variable(floats(3))
    function = tf.function(lambda x, y, power=2: (x * m.w) ** power - y, autograph=False)
    m.cube = function.get_concrete_function(_rows(), _rows(), 3)
    return [Call("cube", (X, X + 1)), Call("cube", (), {"y": X, "x": X + 1, "power": 3})]


@_module
def sparse_and_ragged(m, _):
    m.w = tf.Variable(floats(3, 2))
    m.project = _traced(tf.SparseTensorSpec([None, 3]))(
        lambda x: (tf.sparse.to_dense(x) @ m.w, x.with_values(x.values * 2))
    )
    m.embed = _traced(tf.RaggedTensorSpec([None, None], tf.int32))(
        lambda ids: ids.with_values(tf.gather(m.w, ids.values))
    )
    sparse = ow.types.Sparse(np.int64([[0, 1], [1, 2]]), floats(2), np.int64([2, 3]))
    ragged = Ragged(np.int32([2, 0, 2]), np.int64([0, 2, 2, 3]))
    return [Call("project", (sparse,)), Call("embed", (ragged,))]


@_module
def static_tables(m, scratch):
    (file := scratch / "words.txt").write_text("cat\ndog\nemu\n")
    lines = tf.lookup.TextFileInitializer(str(file), tf.string, -2, tf.int64, -1)
    pairs = tf.lookup.KeyValueTensorInitializer(["dog", "ox"], [2.0, 3.0])
    m.ids = tf.lookup.StaticVocabularyTable(lines, 2)
    m.weights = tf.lookup.StaticHashTable(pairs, 0.5)
    m.file, m.rows = tf.saved_model.Asset(str(file)), tf.Variable(floats(5, 2))
    m.__call__ = _traced(tf.TensorSpec([None], tf.string))(
        lambda words: tf.gather(m.rows, m.ids[words]) * m.weights[words][:, None]
    )
    return [Call("__call__", (np.array([b"dog", b"ant", b"cat", b"dog"], object),))]


@_module
def mutable_state(m, _):
    m.seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    m.spare = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 7)
    m.seen.insert(np.int64([1]), [5.0])
    m.spare.insert(["a"], np.int64([3]))
    m.count, m.w = tf.Variable(3, trainable=False), tf.Variable(1.5)

    @_traced(tf.TensorSpec([None], tf.int64))
    def visit(keys):
        before = m.seen.lookup(keys)
        m.seen.insert(keys, before + 10)
        return before * m.w, m.count.assign_add(1)

    m.visit = visit
    return [Call("visit", (np.int64([1, 2]),))] * 2


@_module
def constants(m, _):
    m.shift, hidden = tf.constant(floats(3)), tf.constant(floats(3, 3, seed=1))
    m.w = tf.Variable(floats(3, 3).astype(np.float64))
    m.__call__ = _traced(_rows())(lambda x: tf.cast(x @ hidden + m.shift, tf.float64) @ m.w)
    return [Call("__call__", (X,))]


@_module
def branches(m, _):
    m.a, m.b = tf.Variable(floats(3)), tf.Variable(floats(3, seed=1))
    m.__call__ = _traced(_rows(), tf.TensorSpec([], tf.bool))(
        lambda x, flag: tf.cond(flag, lambda: tf.sin(x * m.a) + m.b, lambda: x * m.b * m.a)
    )
    return [Call("__call__", (X, np.bool_(flag))) for flag in (True, False)]


@_module
def loops(m, _):
    m.w = tf.Variable(floats(3, 3) / 2)
    m.__call__ = _traced(_rows(), tf.TensorSpec([], tf.int32))(
        lambda x, n: tf.while_loop(
            lambda i, _: i < n, lambda i, h: (i + 1, tf.tanh(h @ m.w)), (0, x)
        )[1]
    )
    return [Call("__call__", (X, np.int32(3)))]


@_module
def custom_gradient(m, _):
    m.w = tf.Variable(floats(3))

    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda grad: grad * 0.5 * x

    m.__call__ = _traced(_rows())(lambda x: rounded(x * m.w) * m.w)
    return [Call("__call__", (X,))]


@_module
def variable_argument(m, _):
    m.w, m.v = tf.Variable(floats(3)), tf.Variable(floats(3, seed=1))
    m.scale = tf.function(lambda x, by: x * by + m.w, autograph=False)
    m.scale.get_concrete_function(_rows(), m.v)
    m.__call__ = _traced(_rows())(lambda x: m.scale(x, m.v))
    return [Call("__call__", (X,))]


@_module
def holding_a_loaded_model(m, _):
    m.inner, m.w = tf.saved_model.load(str(exported("nested").folder)), tf.Variable(2.0)
    m.exported = _traced(_rows())(lambda x: m.inner(x)[1] * m.w)
    return [Call(f"{path}signatures.serving_default", (X,)) for path in ("", "inner.")]


def _keras(build):
    def write(folder):
        import keras

        keras.utils.set_random_seed(0)
        model, batch = build(keras)
        with contextlib.redirect_stdout(io.StringIO()):
            model.export(str(folder))
        return [Call("serve", (batch,)), Call("signatures.serving_default", (batch,))]

    _builders[f"keras_{build.__name__}"] = write


def _tf_keras(build, modes=({},), *, fits=False):
    def write(folder):
        import tf_keras

        tf_keras.utils.set_random_seed(0)
        model, batch = build(tf_keras)
        if fits:
            model.compile("adam", "mse")
            model.train_on_batch(batch, model(batch) + 1)
        model.save(str(folder))
        return [Call("__call__", (batch,), options) for options in modes]

    _builders[f"tf_keras_{build.__name__}"] = write


def dense(keras):
    layers = keras.layers
    return keras_models.chain(keras, X, layers.Dense(4, "tanh", trainable=False), layers.Dense(2))


def batch_norm(keras):
    layers = keras.layers
    norm = layers.BatchNormalization(moving_mean_initializer="random_normal")
    return keras_models.chain(keras, floats(2, 4, 4, 2), layers.Conv2D(2, 3), norm)


def simple_rnn(keras):
    return keras_models.chain(keras, floats(2, 4, 3), keras.layers.SimpleRNN(2))


def lstm(keras):
    return keras_models.chain(keras, floats(2, 4, 3), keras.layers.LSTM(2, return_sequences=True))


for _build in (batch_norm, lstm, keras_models.attention, keras_models.text_embedding):
    _keras(_build)
_tf_keras(dense, fits=True)
_tf_keras(batch_norm, [{}, {"training": True}, {"training": False}])
_tf_keras(simple_rnn)
_tf_keras(keras_models.categories)

NAMES = tuple(_builders)


@functools.cache
def exported(name):
    """Tests share the folder, so they must not change it."""
    folder = Path(tempfile.mkdtemp(), "model")
    atexit.register(shutil.rmtree, folder.parent)
    return Example(folder, _builders[name](folder))


def children(value):
    """What a loaded object of either library holds, by name."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return {str(index): item for index, item in enumerate(value) if item is not None}
    if isinstance(value, ow.Module):
        return dict(vars(value))
    if isinstance(value, tf.__internal__.tracking.AutoTrackable):
        return {name: getattr(value, name) for name in value._trackable_children()}
    return {}


def objects_of(root):
    """Each object under its shortest path, and of those the first in the alphabet."""
    found, seen = [("", root)], {id(root)}
    for path, value in found:
        for name, child in sorted(children(value).items()):
            if id(child) not in seen:
                seen.add(id(child))
                found.append((f"{path}.{name}".lstrip("."), child))
    return dict(found)


def variables_of(root):
    return {k: x for k, x in objects_of(root).items() if isinstance(x, tf.Variable | ow.Variable)}


def function_of(root, call):
    for name in call.function.split("."):
        is_item = isinstance(root, Mapping | list)
        root = root[int(name) if name.isdigit() else name] if is_item else getattr(root, name)
    return root


def _for_tensorflow(value):
    if isinstance(value, ow.types.Sparse):
        return tf.SparseTensor(*value)
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(*value)
    if isinstance(value, np.ndarray | np.generic):
        return tf.constant(value)
    if isinstance(value, Mapping):
        return {key: _for_tensorflow(item) for key, item in value.items()}
    if isinstance(value, Pair):
        return Pair(*map(_for_tensorflow, value))
    return type(value)(map(_for_tensorflow, value)) if isinstance(value, list | tuple) else value


def outcome(root, call, wrap=lambda step: step):
    """The flat results, and the gradient of their sines' sum for each trainable variable's path."""
    is_ours = isinstance(root, ow.Module)
    library, math = (ow, ow.ops) if is_ours else (tf, tf)
    args, kwargs = call[1:] if is_ours else _for_tensorflow(call[1:])
    variables = {k: x for k, x in variables_of(root).items() if x.trainable and x.dtype.is_floating}
    function = function_of(root, call)

    def step():
        with library.GradientTape() as tape:
            flat = tf.nest.flatten(function(*args, **kwargs), expand_composites=True)
            results = [math.identity(y) for y in flat if y is not None]
            sines = [math.sin(math.cast(y, "float32")) for y in results if y.dtype.is_floating]
            loss = math.add_n([math.reduce_sum(y) for y in sines])
        return results, tape.gradient(loss, [*variables.values()])

    results, gradients = wrap(step)()
    dense = [g if is_ours or g is None else tf.convert_to_tensor(g) for g in gradients]
    return [np.asarray(y) for y in results], {
        path: np.zeros(tuple(x.shape)) if g is None else np.asarray(g)
        for (path, x), g in zip(variables.items(), dense, strict=True)
    }


def assert_agree(ours, theirs):
    """Compare two outcomes."""
    assert ours[1].keys() == theirs[1].keys()
    assert [y.dtype for y in ours[0]] == [y.dtype for y in theirs[0]]
    pairs = [
        *zip(ours[0], theirs[0], strict=True),
        *((ours[1][k], x) for k, x in theirs[1].items()),
    ]
    for actual, expected in pairs:
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
