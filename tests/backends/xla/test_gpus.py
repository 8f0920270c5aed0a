"""Each test runs on a real GPU if there is one, and with jax's CPU standing in for one."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.eager.devices import plugins

pytestmark = pytest.mark.xla
X = np.arange(6, dtype=np.float64).reshape(2, 3)


@pytest.fixture(params=["real", "stand-in"])
def gpu(request, jax):
    from opweave.backends.xla import gpus as devices
    from opweave.eager.devices.gpu import offer

    found = devices.visible_gpus() if request.param == "real" else jax.devices("cpu")
    if not found:
        pytest.skip("jax sees no GPU")
    types, gpus = dict(plugins.device_types), list(devices.gpus)
    offer(found)
    with ow.Context() as context, context.as_default():
        yield found[0]
    plugins.device_types.clear()
    plugins.device_types.update(types)
    devices.gpus[:] = gpus


def test_a_session_lists_it_and_compiles_what_is_placed_there(gpu):
    with ow.Graph().as_default() as graph, graph.device("/device:GPU:0"):
        x = ops.placeholder("float64", [2, 3])
        y = ops.tanh(x) * 2
    session = ow.Session(graph)
    assert any(x.name.endswith("/device:GPU:0") for x in session.list_devices())
    np.testing.assert_allclose(session.run(y, {x: X}), np.tanh(X) * 2)
    assert f"xla: 2 operations on {gpu.platform}:{gpu.id}" in session.explain(y, {x: X})


def test_eager_and_traced_results_stay_on_it(gpu, declined):
    with ow.device("/device:GPU:0"):
        y = ow.trace(lambda x: x * 2)(ops.tanh(X))
    assert y.device.endswith("GPU:0")
    assert y.payload.devices() == {gpu}
    np.testing.assert_allclose(y, np.tanh(X) * 2)
    assert not declined


def test_dlpack_shares_its_memory(gpu, jax):
    with ow.device("/device:GPU:0"):
        y = ops.tanh(X.astype(np.float32))
    assert jax.dlpack.from_dlpack(y).unsafe_buffer_pointer() == y.payload.unsafe_buffer_pointer()


def test_variables_strings_and_errors_work_on_it(gpu):
    with ow.device("/device:GPU:0"):
        total = ow.Variable(X)
        total.assign_add(X)
        np.testing.assert_array_equal(total.read_value(), 2 * X)
        assert np.asarray(ops.raw.AsString(ops.constant([1]) + 1)).tolist() == [b"2"]
        with pytest.raises(ow.InvalidArgumentError, match="is not in"):
            ops.gather(X, 2)
