"""Files move both ways between opweave and the installed TensorFlow."""

import importlib

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support import keras_models
from support.checkpoint_values import VALUES, assert_same_values
from support.saved_models import CALLS, EXPORTED, OLD_CALL, as_lists, traced_model, write_old_model

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore::UserWarning:keras")]


@pytest.fixture
def tf():
    return importlib.import_module("tensorflow")


def by_each_loader(tf, folder, calls):
    """The outputs of the calls, made in order: by tf.saved_model.load, and by the v1 loader."""
    loaded = tf.saved_model.load(str(folder))
    yield [
        loaded.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
        for name, inputs, _ in calls
    ]
    results = []
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def
        for name, inputs, _ in calls:
            fetches = {key: info.name for key, info in signatures[name].outputs.items()}
            feeds = {signatures[name].inputs[key].name: x for key, x in inputs.items()}
            results.append(session.run(fetches, feeds))
    yield results


def run_frozen(signature, inputs):
    from support import oracle

    feeds = {f"{key}:0": value for key, value in inputs.items()}
    return oracle.run(ow.freeze(signature), signature.outputs, feeds)


@pytest.mark.parametrize("build", keras_models.BUILDERS)
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_fresh_keras_exports_run_freeze_and_save(tf, tmp_path, library, build):
    keras = importlib.import_module(library)
    keras.utils.set_random_seed(0)
    network, x = build(keras)
    (network.export if library == "keras" else network.save)(str(tmp_path / "theirs"))
    expected = np.asarray(network(tf.constant(x)))

    model = ow.load(tmp_path / "theirs")
    signature = model.signatures["serving_default"]
    ow.save_model(model, tmp_path / "ours")
    results = [signature(x=x), model.inlined().signatures["serving_default"](x=x)]
    results.append(
        model.session(backend="native").run(signature.outputs, {signature.inputs["x"]: x})
    )
    results.append(run_frozen(signature, {"x": x}))
    results += [
        y for (y,) in by_each_loader(tf, tmp_path / "ours", [(signature.name, {"x": x}, None)])
    ]
    for result in results:
        (actual,) = result.values()
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["traced", "loaded", "inlined", "old"])
def test_both_loaders_read_what_save_model_writes(tf, tmp_path, kind):
    model, calls = {
        "traced": traced_model,
        "loaded": lambda: (ow.load(EXPORTED), CALLS),
        "inlined": lambda: (ow.load(EXPORTED).inlined(), CALLS),
        "old": lambda: (ow.load(write_old_model(tmp_path / "old")), [OLD_CALL]),
    }[kind]()
    ow.save_model(model, tmp_path / "m")
    for results in by_each_loader(tf, tmp_path / "m", calls):
        assert list(map(as_lists, results)) == [outputs for _, _, outputs in calls]


def test_saved_variables_are_tensorflows_own_to_train_and_save(tf, tmp_path):
    ow.save_model(traced_model()[0], tmp_path / "ours")
    loaded, other = (tf.saved_model.load(str(tmp_path / "ours")) for _ in range(2))
    assert [variable.trainable for variable in loaded.variables] == [True, False]
    loaded.variables[1].assign(8.0)
    assert other.signatures["step"]()["Count"] == 6
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "ours")).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(tmp_path / "ck")})
    assert_same_values(ow.load_checkpoint(tmp_path / "ck"), ow.load_checkpoint(tmp_path / "ours"))


@pytest.mark.parametrize(("name", "inputs", "outputs"), CALLS)
def test_tensorflow_runs_frozen_loops_and_tables(name, inputs, outputs):
    assert as_lists(run_frozen(ow.load(EXPORTED).signatures[name], inputs)) == outputs


def test_sparse_and_ragged_signatures_of_a_v1_export(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        sparse, ragged = (
            v1.sparse_placeholder(tf.float32, [None, 4]),
            v1.ragged.placeholder(tf.float32, 1, []),
        )
        parts = v1.fixed_size_partitioner(2)
        w = v1.get_variable("w", [4, 1], initializer=v1.ones_initializer, partitioner=parts)
        outputs = {"y": tf.sparse.sparse_dense_matmul(sparse, w), "twice": ragged * 2}
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"s": sparse, "r": ragged}, outputs
        )
    ow.save_model(ow.load(tmp_path / "m"), tmp_path / "copy")
    inputs = {"s": ([[0, 2]], [10], [1, 4]), "r": ([1, 2, 3], [0, 1, 3])}
    for folder in "m", "copy":
        results = ow.load(tmp_path / folder).signatures["serving_default"](**inputs)
        assert results["y"].tolist() == [[10]]
        assert [part.tolist() for part in results["twice"]] == [[2, 4, 6], [0, 1, 3]]
    with tf.Graph().as_default(), v1.Session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(tmp_path / "copy"))
        assert meta_graph.signature_def["serving_default"].inputs["s"].HasField("coo_sparse")


@pytest.mark.parametrize("op_type", ["SaveV2", "SaveSlices"])
def test_checkpoints_move_both_ways(tf, tmp_path, op_type):
    wide = np.arange(40_000, dtype=np.float32).reshape(2, -1)
    names, values = [*VALUES, "wide", "wide"], [*VALUES.values(), wide[:, :9000], wide[:, 9000:]]
    slices = [""] * len(VALUES) + ["2 20000 -:0,9000", "2 20000 -:9000,11000"]
    ours, theirs, expected = (
        str(tmp_path / "ours"),
        str(tmp_path / "theirs"),
        {**VALUES, "wide": wide},
    )
    getattr(ops.raw, op_type)(ours, names, slices, values)
    keywords = [x.name for x in ow.get_op_def(op_type).input_arg]
    arguments = theirs, names, slices, list(map(tf.constant, values))
    getattr(tf.raw_ops, op_type)(**dict(zip(keywords, arguments, strict=True)))
    assert_same_values(ow.load_checkpoint(theirs), expected)
    types = [tf.constant(value).dtype for value in expected.values()]
    restored = tf.raw_ops.RestoreV2(
        prefix=ours, tensor_names=list(expected), shape_and_slices=[""] * len(types), dtypes=types
    )
    arrays = [np.asarray(x.numpy(), x.dtype.as_numpy_dtype) for x in restored]
    assert_same_values(dict(zip(expected, arrays, strict=True)), expected)


def test_tensorflow_reads_an_index_of_many_blocks(tf, tmp_path):
    values = {f"{'long name ' * 20}{n}": np.array(n) for n in range(3000)}
    ow.save_checkpoint(values, tmp_path / "ck")
    reader = tf.train.load_checkpoint(str(tmp_path / "ck"))
    assert all(reader.get_tensor(name) == values[name] for name in list(values)[::37])
