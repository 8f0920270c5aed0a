"""Keras exports in bfloat16, float16 and int8, as native code and in TensorFlow."""

import importlib

import numpy as np
import pytest

import opweave as ow
from support.native_checks import noise, watching

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore::UserWarning")]


def network(keras, policy):
    layers, dtype = keras.layers, {"dtype": policy}
    source = keras.Input((8, 8, 4), name="x")
    x = layers.Conv2D(16, 3, padding="same", activation="relu", **dtype)(source)
    x = layers.Reshape((16, 16), **dtype)(layers.MaxPooling2D(**dtype)(x))
    x = layers.LayerNormalization(**dtype)(layers.MultiHeadAttention(2, 8, **dtype)(x, x))
    x = layers.GlobalAveragePooling1D(**dtype)(layers.Dense(32, "gelu", **dtype)(x))
    return keras.Model(source, layers.Dense(10, **dtype)(x))


@pytest.mark.parametrize(
    ("policy", "tolerance"), [("mixed_bfloat16", 2**-7), ("float16", 2**-9), ("int8", 2**-10)]
)
def test_an_export_is_one_region_with_tensorflows_answer(tmp_path, policy, tolerance):
    keras, tf = map(importlib.import_module, ("keras", "tensorflow"))
    keras.utils.set_random_seed(0)
    model = network(keras, "float32" if policy == "int8" else policy)
    if policy == "int8":
        model.quantize("int8")
    model.export(str(tmp_path), verbose=False)
    x = noise(5, 8, 8, 4)
    theirs = tf.saved_model.load(str(tmp_path))
    expected = theirs.serve(x).numpy()

    loaded = ow.load(tmp_path)
    signature = loaded.signatures["serving_default"]
    with loaded.session(backend="native") as session, watching() as seen:
        (actual,) = session.run(signature.outputs, {signature.inputs["x"]: x}).values()
    assert not seen.reasons
    assert seen.completed == [True]
    assert actual.dtype == expected.dtype
    actual, expected = (y.astype(np.float64) for y in (actual, expected))
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
