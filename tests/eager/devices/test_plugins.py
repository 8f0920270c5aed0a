import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import full, new_op, private_registries, running, value
from support.graphs import planned, refused

PLUGIN = """
import opweave as ow

ow.devices.register_device_type("TOY", count=2)
ow.register_op("ToyCube", inputs=["x: float"], outputs=["y: float"])
ow.register_kernel("ToyCube", device_type="TOY")(lambda x: x**3)
"""


@pytest.fixture(autouse=True)
def toy():
    """Two devices on which adding floats gives 100 too much."""
    with private_registries():
        ow.devices.register_device_type("TOY", count=2)
        register = ow.register_kernel("AddV2", device_type="TOY", constraints={"T": "float32"})
        register(lambda x, y: x + y + np.float32(100))
        yield


def toys(owner):
    return [x.name for x in owner.list_devices() if x.device_type == "TOY"]


def test_a_plug_in_is_loaded_once_and_only_on_request(tmp_path):
    (tmp_path / "toy_plugin.py").write_text(PLUGIN)
    (info := tmp_path / "toy-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opweave.plugins]\ntoy = toy_plugin\n")
    code = """
import sys, opweave as ow
ow.ops.constant(1)
assert "toy" in ow.devices.list_plugins() and "toy_plugin" not in sys.modules
for name in ("toy", "toy", "toy_plugin"):
    assert [op.name for op in ow.load_plugin(name)] == ["ToyCube"]
with ow.device("TOY:1"):
    print(ow.ops.raw.ToyCube(2.0))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "8." in printed and full("TOY:1") in printed


@pytest.mark.parametrize("name", ["no_such_plugin", "no_such.plugin", "", "../a.py"])
def test_a_missing_plug_in_is_not_found(name):
    with refused(repr(name), code=ow.Code.NOT_FOUND):
        ow.load_plugin(name)


def test_a_device_type_is_registered_once():
    for name in ("TOY", "CPU"):
        with refused(name, code=ow.Code.ALREADY_EXISTS):
            ow.devices.register_device_type(name)
    with refused("capitals"):
        ow.devices.register_device_type("a/b")


def test_contexts_and_sessions_list_the_devices(graph):
    assert toys(ow.Context()) == toys(ow.Session(graph)) == [full("TOY:0"), full("TOY:1")]
    config = ow.protos.ConfigProto(device_count={"TOY": 1})
    assert toys(ow.Context(config)) == toys(ow.Session(graph, config)) == [full("TOY:0")]


def test_a_type_may_bring_its_own_kind_of_device():
    class Own(ow.devices.Device):
        is_physical = True

    ow.devices.register_device_type("OWN", create=Own)
    with ow.Context() as context:
        assert [x.name for x in context.devices if isinstance(x, Own)] == [full("OWN:0")]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_eager_ops_and_functions_run_the_devices_kernels(asynchronous):
    def pinned(x):
        with ow.device("TOY:0"):
            y = x + x
        return y + y

    with running(asynchronous=asynchronous):
        with ow.device("TOY:1"):
            variable = ow.Variable(1.0)
            y = variable + 2
            whole = ow.trace(lambda x: -x + variable)(y)
            with refused("AddV2", "TOY", "float32", code=ow.Code.NOT_FOUND):
                ops.constant(1) + 2
        assert (value(y), y.device, value(y + 1)) == (103, full("TOY:1"), 104)
        assert (value(whole), value(ow.trace(pinned)(np.float32(1)))) == (-2, 204)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_session_runs_the_devices_kernels_however_hot(graph, backend):
    x = ops.placeholder("float32", [64])
    with ow.device("TOY:1"):
        y = ops.identity(ops.raw.AddV2(x, x, name="toy")) + (ops.constant(0.0) + 0)
    z, session, feeds = y * 2 + (x + x), ow.Session(graph, backend=backend), {x: np.ones(64)}
    for _ in range(5):
        assert session.run(z, feeds)[0] == 606
    nodes = {node.name: (node.op, node.device) for node in planned(session, z, feeds)}
    assert nodes["toy"] == ("AddV2", full("TOY:1"))


def test_a_session_refuses_a_device_that_lacks_the_kernel(graph):
    with ow.device("TOY:0"):
        y = ops.raw.AddV2(1, 2, name="sum")
    with refused("'sum'", "no kernel for TOY"):
        ow.Session(graph).run(y)
    assert ow.Session(graph, ow.protos.ConfigProto(allow_soft_placement=True)).run(y) == 3


@pytest.mark.parametrize("asynchronous", [False, True])
def test_host_memory_arguments_stay_on_the_cpu(asynchronous):
    name = new_op(inputs=["x: float", "n: int32"], outputs=["y: float", "size: int32"])
    register = ow.register_kernel(name, device_type="TOY", host_memory=["n", "size"])
    register(lambda x, n: (x * np.float32(n), np.int32(x.size)))
    with running(placement_policy="explicit", asynchronous=asynchronous) as context:
        x, n = context.copy_to([1.0], "TOY:0"), ops.constant(2)
        with ow.device("TOY:0"):
            y, size = getattr(ops.raw, name)(x, n)
            with refused("CPU:0"):
                getattr(ops.raw, name)(x, context.copy_to(n, "TOY:0"))
        assert y.device == y.backing_device == size.device == full("TOY:0")
        assert (size.backing_device, value(-size), value(y)) == (full("CPU:0"), -1, [2])
