import gc

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import PATIENCE, Gate, divide_by_zero, full, in_thread, running, value
from support.graphs import refused

Device, LoggingDevice = ow.devices.Device, ow.devices.LoggingDevice


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def context(request):
    with running(asynchronous=request.param) as context:
        yield context


class Boxing(Device):
    """Keeps each value in a list, and notes the hooks that are called."""

    def __init__(self, name="CUSTOM:0"):
        super().__init__(full(name))
        self.calls, self.seen = [], []

    def copy_in(self, tensor):
        self.calls.append("copy_in")
        return self.wrap([np.asarray(tensor)], tensor.dtype)

    def copy_out(self, tensor):
        self.calls.append("copy_out")
        return tensor.payload[0]

    def execute(self, op):
        self.calls.append("execute")
        self.seen.append(op)
        inputs = [x.payload[0] if self.holds(x) else x for x in op.inputs]
        outputs = op.replace(inputs=inputs, device="CPU:0").run()
        return [self.wrap([np.asarray(y)], y.dtype) for y in outputs]

    def shape_of(self, tensor):
        self.calls.append("shape_of")
        return tensor.payload[0].shape

    def summarize(self, tensor):
        self.calls.append("summarize")
        return "a box"

    def close(self):
        self.calls.append("close")


class Accelerator(Boxing):
    """A physical device with memory of its own."""

    is_physical, dlpack_device = True, (12, 0)

    def execute(self, op):
        assert all(map(self.holds, op.inputs))
        self.calls.append("execute")
        self.seen.append(op)
        inputs = [ops.constant(x.payload[0]) for x in op.inputs]
        outputs = ow.eager.Op(op.function or op.type, inputs, op.attrs).run()
        return [self.wrap([np.asarray(y)], y.dtype) for y in outputs]

    def can_run(self, op):
        return op.type != "Tanh"

    def from_dlpack(self, source):
        return self.wrap([source.array], "float32")

    def wait(self):
        self.calls.append("wait")


def test_a_device_needs_a_full_free_name_and_joins_one_context(context):
    device = context.add_device(Boxing())
    assert device.context is context
    assert (context.list_devices()[-1].name, context.list_devices()[-1].device_type) == (
        full("CUSTOM:0"),
        "CUSTOM",
    )
    for name in ("CUSTOM:0", "CPU:1"):
        with refused(name, code=ow.Code.ALREADY_EXISTS):
            context.add_device(Boxing(name))
    with refused("full name"):
        context.add_device(Device("/device:CUSTOM:1"))
    with refused("already belongs"):
        ow.Context().add_device(device)


def test_hooks_that_are_left_out_are_unimplemented(context):
    device = context.add_device(Device(full("CUSTOM:0")))
    x = device.wrap(object(), "float32")
    for use in (lambda: context.pack([x]), lambda: context.copy_to(1, device), x.numpy, x.__neg__):
        with refused("CUSTOM:0", code=ow.Code.UNIMPLEMENTED):
            use()


@pytest.mark.parametrize("end", ["close", "remove", "collect"])
def test_a_device_is_closed_once(end):
    context = ow.Context()
    device = context.add_device(Boxing())
    x = context.copy_to(1.0, device)
    if end == "remove":
        context.remove_device(device)
        with context.as_default(), refused("removed"):
            _ = -x
    if end != "collect":
        context.close()
        context.close()
    del context
    gc.collect()
    assert device.calls == ["copy_in", "close"]


def test_a_devices_tensor_does_nothing_until_it_is_asked(context):
    device = context.add_device(Boxing())
    y = -device.wrap([np.float32([1, 2])], "float32")
    assert (y.dtype, y.device, y.backing_device) == ("float32", device.name, device.name)
    assert device.calls == ["execute"]
    assert y.shape == y.shape == [2] and "a box" in repr(y) and value(y) == [-1, -2]
    assert device.calls == ["execute", "shape_of", "summarize", "copy_out"]
    for use in (lambda: y.address, lambda: y.nbytes, y.__dlpack__):
        with refused("CUSTOM:0"):
            use()


def test_execute_gets_placed_ops_and_unplaced_ones_with_its_tensors(context):
    device = context.add_device(Boxing())
    with ow.device("CUSTOM:0"):
        x = ops.concat([[1.0], [2.0]], 0)
    ops.constant(1.0) + 1
    y = ops.constant(1.0) + x
    placed, unplaced = device.seen
    assert (placed.type, placed.attrs["N"], len(placed.inputs)) == ("ConcatV2", 2, 3)
    assert (placed.device, unplaced.device) == ("/device:CUSTOM:0", "")
    assert unplaced.inputs[1] is x and value(y) == [2, 3]


def test_a_hooks_exception_keeps_its_code_and_bad_results_are_its_fault(context):
    device = context.add_device(Boxing())
    x = context.copy_to(1.0, device)

    def refuse(op):
        raise ow.AbortedError("not now")

    for hook, code in [
        (refuse, ow.Code.ABORTED),
        (lambda op: {}["key"], ow.Code.UNKNOWN),
        (lambda op: None, ow.Code.INTERNAL),
        (lambda op: [x, x], ow.Code.INTERNAL),
        (lambda op: [device.wrap(None, "int32")], ow.Code.INTERNAL),
    ]:
        device.execute = hook
        with refused(code=code):
            _ = -x
    context.wait()


def test_an_op_between_two_custom_devices_must_be_placed(context):
    first, second = (context.add_device(Boxing(f"CUSTOM:{n}")) for n in (0, 1))
    x, y = context.copy_to(1.0, first), context.copy_to(2.0, second)
    with refused("AddV2", first.name, second.name):
        x + y
    with ow.device("CPU:1"):
        total = x + y
    assert (value(total), total.device) == (3, full("CPU:1"))
    assert first.calls == second.calls == ["copy_in", "copy_out"]
    assert second.holds(context.copy_to(x, second))


def test_a_custom_device_takes_a_whole_call_but_no_node_inside_one(context):
    device = context.add_device(Boxing())
    weight = context.copy_to(3.0, device)
    with ow.device(device):
        assert value(ow.trace(lambda x: ops.tanh(x) + weight)(np.float32(0))) == 3
    (call,) = device.seen
    assert call.function.name == call.type and call.inputs[1] is weight

    def pinned(x):
        with ow.device(device):
            return ops.tanh(x, name="inside")

    with refused("'inside'", "custom device"):
        ow.trace(pinned)(np.float32(0))
    with ow.Graph().as_default() as graph, refused("'inside'", "CUSTOM:0"):
        ow.Session(graph).run(pinned(1.0))


def test_the_logging_device_records_copies_and_ops(context):
    logger = context.add_device(LoggingDevice(full("CUSTOM:0"), "CPU:1"))
    x = context.copy_to(ops.constant([[1.0, 2.0]]), logger)
    y = x @ ops.constant([[3.0], [4.0]]) + 1
    assert (logger.copies, logger.ops, y.shape) == (["float32[1, 2]"], ["MatMul", "AddV2"], [1, 1])
    assert (value(logger.unwrap(y)), logger.unwrap(y).device) == ([[12]], full("CPU:1"))
    for use in (y.numpy, lambda: context.copy_to(y, "CPU:0")):
        with refused("unwrap", code=ow.Code.INTERNAL):
            use()
    with refused("not on"):
        logger.unwrap(ops.constant(1))


def test_variables_functions_and_gradients_work_on_the_logging_device(context):
    logger = context.add_device(LoggingDevice(full("CUSTOM:0")))
    with ow.device(logger):
        variable = ow.Variable(2.0)
    ow.trace(lambda: variable.assign_add(1.0).read_value())()
    assert logger.ops[:2] == ["VarHandleOp", "AssignVariableOp"] and len(logger.ops) == 3
    with ow.GradientTape() as tape:
        loss = variable * variable
    assert value(logger.unwrap(variable)) == 3
    assert value(logger.unwrap(tape.gradient(loss, variable))) == 6


def test_a_strict_logging_device_refuses_unplaced_ops(context):
    logger = context.add_device(LoggingDevice(full("CUSTOM:0"), strict=True))
    x = context.copy_to(1.0, logger)
    with refused("Neg", "not placed"):
        _ = -x
    with ow.device(logger):
        assert value(logger.unwrap(-x)) == -1


def test_a_physical_device_keeps_values_and_copies_each_input_once(context):
    device = context.add_device(Accelerator("NPU:0"))
    x = ops.constant([1.0, 2.0])
    context.wait()
    device.calls.clear()
    with ow.device("NPU:0"):
        y = ow.trace(lambda y: y * y + y)(x * x + x)
    assert (y.device, x.device) == (device.name, full("CPU:0"))
    context.wait()
    assert [x for x in device.calls if x != "shape_of"] == ["copy_in", *["execute"] * 3, "wait"]
    assert (-y).device == full("CPU:0") and value(y) == value(y) == [6, 42]
    assert device.calls.count("copy_out") == 1
    with ow.eager.options(placement_policy="explicit"), ow.device("NPU:0"), refused("NPU:0"):
        x + y


def test_what_a_physical_device_cannot_run_needs_soft_placement():
    for is_soft in (False, True):
        with running(soft_placement=is_soft) as context, ow.device("NPU:0"):
            context.add_device(Accelerator("NPU:0"))
            if is_soft:
                assert ops.tanh(0.0).device == full("CPU:0")
            else:
                with refused("Tanh", "NPU", code=ow.Code.NOT_FOUND):
                    ops.tanh(0.0)


def test_a_node_that_asks_for_a_physical_device_runs_there(context):
    device = context.add_device(Accelerator("NPU:0"))

    def body(i, x):
        with ow.device("NPU:0"):
            x = x * x
        return i + 1, x

    loop = ow.trace(lambda x: ow.while_loop(lambda i, x: i < 3, body, (0, x))[1])
    with ow.eager.options(placement_policy="explicit"):
        assert value(loop(np.float32(2))) == 256
    assert [op.type for op in device.seen] == ["Mul"] * 3


def test_a_physical_device_follows_its_executor():
    with running(asynchronous=True) as context:
        device, gate = context.add_device(Accelerator("NPU:0")), Gate()
        x = gate(2.0)
        with ow.device("NPU:0"):
            y, failed = x * x, divide_by_zero()
        assert device.calls == []
        gate.open()
        assert in_thread(y.numpy).result(PATIENCE) == 4
        with refused("zero"):
            failed.numpy()


def test_dlpack_goes_to_the_device_that_holds_the_memory(context):
    class Foreign:
        array = np.float32([1, 2])

        def __dlpack_device__(self):
            return 12, 0

    with refused("(12, 0)"):
        ow.from_dlpack(Foreign())
    device = context.add_device(Accelerator("NPU:0"))
    assert device.holds(ow.from_dlpack(Foreign()))
    assert np.from_dlpack(device.wrap(Foreign.array, "float32")).tolist() == [1, 2]


def variables_on(devices):
    variables = []
    for number, device in enumerate(devices, 1):
        with ow.device(device):
            variables.append(ow.Variable(float(number)))
    return variables


def test_a_packed_tensor_has_one_composite_device_for_each_list_of_devices(context):
    a, b, c = (context.copy_to([1.0, 2.0], f"CPU:{n}") for n in range(3))
    packed = context.pack([a, b])
    assert (packed.dtype, packed.shape, packed.device) == ("float32", [2], full("COMPOSITE:0"))
    assert context.pack([b, c]).device == full("COMPOSITE:1")
    assert context.pack(variables_on(["CPU:0", "CPU:1"])).device == packed.device
    for group in ([], [a, ops.constant([1, 2])], [a, ops.constant(1.0)], [packed]):
        with refused("pack"):
            context.pack(group)
    with refused("no single value"):
        packed.numpy()
    with ow.device("CPU:2"), refused("CPU:2", "only on"):
        _ = -packed


def test_a_custom_devices_tensors_are_packed_by_its_hook(context):
    device = context.add_device(Boxing())
    device.pack = lambda tensors: device.wrap([sum(x.payload[0] for x in tensors)], "float32")
    assert value(context.pack([context.copy_to(x, device) for x in (1.0, 2.0)])) == 3


@pytest.mark.parametrize("placed_on", [None, "/task:2"])
@pytest.mark.parametrize("in_a_branch", [False, True])
def test_each_node_reads_the_component_on_its_own_device(context, placed_on, in_a_branch):
    tasks = [f"/job:worker/replica:0/task:{n}/device:CPU:0" for n in range(3)]
    for task in tasks:
        context.add_device(task)

    def total(handle):
        reads = []
        for task in tasks:
            with ow.device(task):
                reads.append(ops.raw.ReadVariableOp(handle, dtype="float32"))
        return ops.add_n(reads)

    def branching(handle, pred):
        return ow.cond(pred, lambda: total(handle), lambda: -total(handle))

    packed = context.pack(variables_on(tasks))
    with ow.device(placed_on):
        y = ow.trace(branching)(packed, np.array(True)) if in_a_branch else ow.trace(total)(packed)
    assert (value(y), y.device) == (6, tasks[2] if placed_on else full("CPU:0"))
