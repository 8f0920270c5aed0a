"""Every mode of execution treats a device request alike."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import full, private_registries, running
from support.placement import MODES, REFUSED, outcome

# The TOY kernel for Neg adds 100, which shows where the op ran. There is none for Abs.
REQUESTS = [
    # request, op, the outcome, and that under soft placement
    ("", "Neg", -1, -1),
    ("CPU:1", "Neg", -1, -1),
    ("/job:localhost", "Abs", 1, 1),
    (full("CPU:2"), "Abs", 1, 1),
    ("TOY", "Neg", 99, 99),
    ("/task:0/device:TOY:1", "Neg", 99, 99),
    ("TOY:0", "Abs", REFUSED, 1),
    ("CPU:7", "Neg", REFUSED, -1),
    ("TPU:0", "Neg", REFUSED, -1),
    ("/job:elsewhere", "Neg", REFUSED, -1),
    ("/task:3/device:CPU:0", "Abs", REFUSED, 1),
]


@pytest.fixture(autouse=True, scope="module")
def toy_devices():
    with private_registries():
        ow.devices.register_device_type("TOY", count=2)
        ow.register_kernel("Neg", device_type="TOY")(lambda x: 100 - x)
        yield


@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize(("device", "op_type", "strictly", "softly"), REQUESTS)
def test_all_modes_agree(device, op_type, strictly, softly, is_soft):
    def compute(x):
        with ow.device(device):
            return getattr(ops.raw, op_type)(x)

    config = ow.protos.ConfigProto(device_count={"CPU": 3}, allow_soft_placement=is_soft)
    with running(config=config):
        found = {mode: outcome(mode, compute, config) for mode in MODES}
    assert found == dict.fromkeys(MODES, softly if is_soft else strictly)


@pytest.mark.parametrize(("device", "expected"), [("CPU:1", 5), ("TOY:0", 5), ("CPU:7", REFUSED)])
def test_an_op_goes_to_its_variable_in_all_modes(device, expected):
    def compute(x):
        handle = ops.raw.VarHandleOp(dtype="float32", shape=[1], shared_name="v")
        ops.raw.AssignVariableOp(handle, [5.0])
        with ow.device(device):  # TOY has no kernel for this, and needs none.
            return ops.raw.ResourceGather(handle, 0, dtype="float32")

    config = ow.protos.ConfigProto(device_count={"CPU": 3})
    modes = [mode for mode in MODES if mode != "graph"]  # There, nothing orders the assignment.
    with running():
        assert {x: outcome(x, compute, config) for x in modes} == dict.fromkeys(modes, expected)


@pytest.mark.parametrize("device", ["CPU:7", "TOY:0"])
def test_a_request_in_a_function_from_a_file_is_a_hint_in_all_modes(device):
    def compute(x):
        with ow.device(device):
            return ops.raw.Abs(x)

    stored = ow.Function(ow.trace(compute).get_concrete_function(np.float32(0)).function_def)
    with running():
        assert {x: outcome(x, stored, None) for x in MODES} == dict.fromkeys(MODES, 1)


def test_run_metadata_of_a_graph_whose_hints_were_ignored(graph):
    def compute(x):
        with ow.device("CPU:7"):
            return ops.raw.Abs(x)

    stored = ow.Function(ow.trace(compute).get_concrete_function(np.float32(0)).function_def)
    x, metadata = ops.placeholder("float32", []), ow.protos.RunMetadata()
    options = ow.protos.RunOptions(trace_level="FULL_TRACE")
    assert ow.Session(graph).run(stored(x), {x: -2}, options, metadata) == 2
    assert [x.device for x in metadata.step_stats.dev_stats] == [full("CPU:0")]
