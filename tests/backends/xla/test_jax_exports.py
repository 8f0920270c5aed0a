"""Modules that jax exported, and opweave's code under the program's own jax settings."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.xla
X = np.float32([1, 2])


def by_platform(x):
    from jax import lax

    return lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x + 3)


def module_of(function, *args, platforms=None, **kwargs):
    import jax

    return ow.xla.Module(jax.export.export(jax.jit(function), platforms=platforms)(*args, **kwargs))


@pytest.mark.parametrize("platforms", [["cuda", "cpu"], ["cpu", "tpu"]])
def test_an_export_for_several_platforms_takes_this_ones_branch(platforms):
    module = module_of(by_platform, X, platforms=platforms)
    np.testing.assert_array_equal(module(X), X + 1)
    np.testing.assert_array_equal(ow.trace(lambda x: module(x), jit_compile=True)(X), X + 1)


def test_an_export_for_another_platform_is_refused():
    with pytest.raises(ow.NotFoundError, match=r"\['TPU'\], which cannot run on CPU"):
        module_of(by_platform, X, platforms=["tpu"])(X)


def test_unused_arguments_keep_their_places():
    np.testing.assert_array_equal(module_of(lambda a, b, c: b * 2, X, X, 1)(-X, X, 5), 2 * X)
    assert module_of(lambda x: np.float32(3), X)(X) == 3


def test_pytrees_and_keywords_are_as_in_jax():
    def function(weights, *, name, bias):
        return {"sum": weights["b"] - weights["a"][0] + bias, "rest": (name, None)}

    module = module_of(function, {"b": X, "a": [X]}, name=X, bias=X)
    result = module({"b": 5 * X, "a": [X]}, name=-X, bias=[10.0, 20.0])
    np.testing.assert_array_equal(result["sum"], 14 * X)
    np.testing.assert_array_equal(result["rest"][0], -X)
    assert result["rest"][1] is None
    np.testing.assert_array_equal(module(X, 5 * X, 10 * X, -X)["sum"], 14 * X)
    with pytest.raises(ow.InvalidArgumentError, match="do not fit the export 'function'"):
        module({"c": X}, name=X, bias=X)


def test_symbolic_sizes_are_solved_and_checked(jax):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * n"), np.float32)
    module = module_of(lambda unused, x: x.reshape(-1, 2), spec, spec, platforms=["tpu", "cpu"])
    assert module(np.tile(X, 3), np.tile(X, 3)).shape == [3, 2]
    with pytest.raises(ow.InvalidArgumentError):
        module(X[:1], X[:1])


def test_a_random_key_is_passed_as_its_data(jax):
    key = jax.random.key(7)
    result = module_of(jax.random.uniform, key)(np.asarray(jax.random.key_data(key)))
    assert np.asarray(result) == jax.random.uniform(key)


def test_tokens_are_no_arguments():
    module = ow.xla.Module("""func.func public @main(%t: !stablehlo.token, %x: tensor<2xf32>)
      -> (!stablehlo.token, tensor<2xf32>) { return %t, %x : !stablehlo.token, tensor<2xf32> }""")
    np.testing.assert_array_equal(module(X), X)


def test_a_module_for_several_devices_is_refused():
    module = ow.xla.Module("""module attributes {mhlo.num_partitions = 2 : i32} {
      func.func public @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> } }""")
    with pytest.raises(ow.UnimplementedError, match="for 2 devices"):
        module(X)


def one_device_mesh(jax):
    return jax.set_mesh(jax.make_mesh([1], ["rows"]))


SETTINGS = {
    "debug_nans": True,
    "debug_infs": True,
    "disable_jit": True,
    "no_tracing": True,
    "no_execution": True,
    "check_tracer_leaks": True,
    "enable_checks": True,
    "enable_x64": False,
    "allow_f16_reductions": False,
    "numpy_rank_promotion": "raise",
    "numpy_dtype_promotion": "strict",
    "default_matmul_precision": "BF16_BF16_F32",
    "transfer_guard": "disallow_explicit",
    "set_mesh": None,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_programs_jax_settings_change_nothing(jax, name, declined):
    def function(x):
        looped = ow.while_loop(lambda y: y[0, 0] < 9, lambda y: (y * 2 + x[0],), (x,))[0]
        half = ops.cast(ops.reduce_sum(ops.cast(x, "float16")), "float32")
        return ops.concat([looped @ x + half, x / 0.0, ops.sqrt(-x)], 0)

    x = np.float32([[1.001, 2], [3, 4]])
    expected = function(ops.constant(x))
    with one_device_mesh(jax) if name == "set_mesh" else getattr(jax, name)(SETTINGS[name]):
        module = ow.xla.export(ow.trace(function).get_concrete_function(x))
        ways = ow.trace(function, jit_compile=True), module, ow.xla.as_jax(function)
        results = [way(x) for way in ways]
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert not declined


@pytest.mark.tensorflow
def test_jax2tf_files_run_here_and_modules_run_in_tensorflow(jax, tmp_path):
    import tensorflow as tf
    from jax.experimental import jax2tf

    def function(unused, x):
        return by_platform(x).sum(0) * x.shape[0]

    x, spec = np.stack([X, X, X]), tf.TensorSpec([None, 2])
    converted = jax2tf.convert(
        function, polymorphic_shapes=["n, 2"] * 2, native_serialization_platforms=["cuda", "cpu"]
    )
    (root := tf.Module()).f = tf.function(lambda x: converted(x, x), autograph=False)
    tf.saved_model.save(root, tmp_path / "theirs", root.f.get_concrete_function(spec))
    result = ow.load(tmp_path / "theirs").signatures["serving_default"](x=x)
    np.testing.assert_array_equal(result["output_0"], 9 * (X + 1))

    module = module_of(function, x, x, platforms=["cuda", "cpu"])
    ours = ow.trace(lambda x: module(x, x)).get_concrete_function(x)
    ow.save_model({"serving_default": ours}, tmp_path / "ours")
    result = tf.saved_model.load(tmp_path / "ours").signatures["serving_default"](x=tf.constant(x))
    np.testing.assert_array_equal(result["output_0"], 9 * (X + 1))
