"""StableHLO in both directions, and plain jax functions."""

import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops

pytestmark = pytest.mark.xla
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 2, 3)
W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
SPEC = ow.TensorSpec([None, 2, 3], "float32")


@pytest.fixture
def dense():
    weights = ow.Variable(W)

    @ow.trace
    def dense(x):
        return ops.tanh(ops.reshape(x, [ops.shape(x)[0], -1]) @ weights)

    return dense.get_concrete_function(SPEC)


def expected(x):
    return np.tanh(x.reshape(len(x), -1) @ W)


def test_either_form_can_be_called_and_registered(dense):
    module = ow.xla.export(dense)
    assert module.text.count("func.func public") == 1
    assert "tensor<?x2x3xf32>" in module.text
    for form in (module, ow.xla.Module(module.artifact), ow.xla.Module(module.text)):
        for x in (X, X[:1]):
            np.testing.assert_allclose(form(x), expected(x), atol=1e-6)
    with ow.Context() as context, context.as_default():
        (result,) = ow.apply(context.add_function(module), [X]).outputs
    np.testing.assert_allclose(result, expected(X), atol=1e-6)


def test_a_module_compiles_inside_a_region(dense, declined):
    module = ow.xla.export(dense)
    result = ow.trace(lambda x: module(x) + 1, jit_compile=True)(X)
    np.testing.assert_allclose(result, expected(X) + 1, atol=1e-6)
    assert not declined


def test_jax_alone_runs_an_export(dense, tmp_path):
    (tmp_path / "model").write_bytes(ow.xla.export(dense).to_jax().serialize())
    np.save(tmp_path / "x.npy", X)
    script = (
        "import sys; sys.modules['opweave'] = None; import jax, numpy as np;"
        "model = jax.export.deserialize(bytearray(open('model', 'rb').read()));"
        "np.save('y.npy', model.call(np.load('x.npy'))[0])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected(X), atol=1e-6)


def test_inputs_that_must_agree_share_a_size():
    module = ow.xla.export(ow.trace(lambda x, y: x + y, input_signature=[SPEC, SPEC]))
    np.testing.assert_array_equal(module(X, X), 2 * X)
    with pytest.raises(ow.InvalidArgumentError):
        module(X, X[:3])


def test_convert_writes_stablehlo(dense, tmp_path):
    ow.save_model({"serving_default": dense}, tmp_path / "saved")
    for name in ("model.mlir", "model.mlirbc"):
        ow.workbench.convert(tmp_path / "saved", tmp_path / name)
        module = ow.xla.Module((tmp_path / name).read_bytes())
        np.testing.assert_allclose(module(X), expected(X), atol=1e-6)


def test_runs_a_module_for_several_platforms(jax):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2, 3"), np.float32)
    exported = jax.export.export(jax.jit(jax.numpy.sin), platforms=["cuda", "cpu"])(spec)
    attrs = {"version": 9, "module": exported.mlir_module_serialized, "Tout": ["float32"]}
    attrs |= {"Sout": [ow.TensorShape([None, 2, 3])], "platforms": ["CUDA", "CPU"]}
    (result,) = ow.apply("XlaCallModule", [[X]], attrs).outputs
    np.testing.assert_allclose(result, np.sin(X), atol=1e-6)


def test_a_module_may_not_call_out_of_xla():
    module = ow.xla.Module("""func.func public @main(%x: tensor<f32>) -> tensor<f32> {
      %y = stablehlo.custom_call @host_function(%x) : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32> }""")
    with pytest.raises(ow.PermissionDeniedError, match="host_function"):
        module(np.float32(1))


@pytest.mark.parametrize("source", [b"ML\xefR damaged", "not a module", "module {}"])
def test_a_bad_module_is_refused(source):
    with pytest.raises(ow.InvalidArgumentError, match="StableHLO"):
        ow.xla.Module(source)


def test_a_model_works_under_jit_grad_and_vmap(dense, jax, tmp_path):
    ow.save_model({"serving_default": dense}, tmp_path)
    model = ow.xla.as_jax(ow.load(tmp_path))
    np.testing.assert_allclose(jax.jit(model)(X)["output_0"], expected(X), atol=1e-6)
    np.testing.assert_allclose(
        jax.vmap(model)(X[:, None])["output_0"][:, 0], expected(X), atol=1e-6
    )
    slope = jax.grad(lambda x: model(x)["output_0"].sum())(X)
    np.testing.assert_allclose(slope.reshape(4, 6), (1 - expected(X) ** 2) @ W.T, atol=1e-6)


def test_a_counted_loop_can_be_differentiated(jax):
    def cubed(x):
        return ow.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), (0, x))[1]

    function = ow.xla.as_jax(ow.trace(cubed))
    np.testing.assert_allclose(jax.grad(lambda x: function(x).sum())(X), 3 * X * X, atol=1e-6)


def test_a_bad_index_raises_or_gives_nan(jax):
    function = ow.xla.as_jax(ow.trace(lambda x, index: ops.gather(x, index)))
    with pytest.raises(ow.InvalidArgumentError, match="out of range"):
        function(X, np.int32(4))
    assert np.isnan(jax.jit(function)(X, np.int32(4))).all()


def test_a_function_that_changes_a_variable_is_refused():
    count = ow.Variable(0, name="count")
    with pytest.raises(ow.InvalidArgumentError, match="cannot change the variable"):
        ow.xla.export(ow.trace(lambda: count.assign_add(1) * 1, input_signature=[]))
