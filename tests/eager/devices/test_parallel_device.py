import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import PATIENCE, Gate, all_reduce, full, in_thread, running, value
from support.graphs import refused

UNIMPLEMENTED = ow.Code.UNIMPLEMENTED


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def context(request):
    with running(cpus=4, asynchronous=request.param) as context:
        yield context


@pytest.fixture
def pair(context):
    return spanning(context, "CPU:0", "CPU:1")


def spanning(context, *components):
    name = full(f"CUSTOM:{len(context.list_devices())}")
    return context.add_device(ow.devices.ParallelDevice(name, components))


def values(device, tensor):
    return list(map(value, device.unpack(tensor)))


def test_ops_and_functions_run_once_on_each_components_device(context):
    device = spanning(context, "CPU:2", "CPU:1", "CPU:2")
    x = device.pack([1.0, 2.0, 3.0])
    with ow.device(device):
        y = ow.trace(lambda y: y + x)(x * 10)
    assert values(device, y) == [11, 22, 33] and y.device == device.name
    assert [part.device for part in device.unpack(y)] == [full(f"CPU:{n}") for n in (2, 1, 2)]


def test_a_variable_has_a_value_for_each_component(pair):
    with ow.device(pair):
        variable = ow.Variable(10.0)
        variable.assign_add(pair.pack([1.0, 2.0]))
        with ow.GradientTape() as tape:
            loss = variable * variable
        gradient = tape.gradient(loss, variable)
    assert (values(pair, variable), values(pair, gradient)) == ([11, 12], [22, 24])


def test_parallel_devices_nest(context, pair):
    other = spanning(context, "CPU:2", "CPU:3")
    outer = spanning(context, pair, other)
    x = outer.pack([pair.pack([1.0, 2.0]), other.pack([3.0, 4.0])])
    with ow.device(outer):
        left, right = outer.unpack(all_reduce(x, 4) + x)
    assert (values(pair, left), values(other, right)) == ([11, 12], [13, 14])


def test_packing_and_unpacking_have_op_spellings(pair):
    parts = [ops.constant(1), ops.constant(2)]
    with ow.device(pair):
        x = ops.raw.TPUReplicatedInput(parts)
        assert list(map(value, ops.raw.TPUReplicatedOutput(-x, num_replicas=2))) == [-1, -2]
        with refused("2 components, not 3"):
            ops.raw.TPUReplicatedOutput(x, num_replicas=3)
        with refused("2 components, not 1"):
            ops.raw.TPUReplicatedInput(parts[:1])


def test_values_are_not_copied_in_or_out(context, pair):
    x = pair.pack([1, 2])
    for use in (lambda: context.copy_to(1, pair), lambda: context.copy_to(x, "CPU:0"), x.numpy):
        with refused("pack and unpack", code=UNIMPLEMENTED):
            use()


def test_what_does_not_fit_is_refused(pair):
    x, plain = pair.pack([1, 2]), ops.constant(1)
    with refused("not 3"):
        pair.pack([1, 2, 3])
    with refused("already on"):
        pair.pack([x, x])
    with refused("dtypes"):
        pair.pack([1, 2.0])
    with refused("cannot unpack"):
        pair.unpack(plain)
    with refused("AddV2", "its input"), ow.device(pair):
        x + plain
    with refused("Neg", "not placed"):
        _ = -x
    with refused("list of tensors"):
        pair.pack(1)
    for components in ([], "CPU:0", ["CUSTOM:9"]):
        with refused("list of other devices"):
            ow.devices.ParallelDevice(full("CUSTOM:9"), components)


def test_components_may_differ_in_shape(pair):
    uneven = pair.pack([[1, 2], [3, 4, 5]])
    assert uneven.shape == [None] and pair.pack([[1], [2]]).shape == [1]
    assert "'CPU:0': [1 2], 'CPU:1': [3 4 5]" in repr(uneven)
    ragged = pair.pack([1, [2, 3]])
    with refused("shape", code=UNIMPLEMENTED):
        _ = ragged.shape
    with ow.device(pair):
        assert values(pair, ow.trace(ops.reduce_sum)(uneven)) == [3, 12]
        assert values(pair, ragged + 1) == [2, [3, 4]]


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("parts", "merge_op", "final_op", "expected"),
    [
        ([1.0, 2.0], "Add", "Id", 3),
        ([7.0, 9.0], "Mul", "Id", 63),
        ([[1, 5], [3, 2]], "Max", "Id", [3, 5]),
        ([[1, 5], [3, 2]], "Min", "Id", [1, 2]),
        ([1.0, 2.0], "Add", "Div", 1.5),
        ([[-1, 1], [-2, 2]], "Add", "Div", [-1, 1]),
    ],
)
def test_components_reduce_together(pair, parts, merge_op, final_op, expected, is_traced):
    reduce = ow.trace(all_reduce) if is_traced else all_reduce
    with ow.device(pair):
        for _ in range(4):
            assert values(pair, reduce(pair.pack(parts), 2, merge_op, final_op)) == [expected] * 2


def test_components_gather_in_the_order_of_their_devices(pair):
    x, group = pair.pack([[[1, 2]], [[3, 4]]]), {"group_size": 2, "group_key": 1, "instance_key": 1}

    @ow.trace
    def gather(x):
        both = ops.raw.CollectiveGather(x, shape=[2, 2], **group)
        also = ops.raw.CollectiveGatherV2(x, 2, 1, 2, [])
        assert both.shape == also.shape == [2, 2]
        return both, also, ops.raw.CollectiveReduceV2(x, 2, 1, 3, [], merge_op="Add", final_op="Id")

    with ow.device(pair):
        results = [values(pair, y) for y in gather(x)]
    assert results == [[[[1, 2], [3, 4]]] * 2] * 2 + [[[[4, 6]]] * 2]


@pytest.mark.parametrize("is_old", [False, True])
def test_one_component_broadcasts_to_the_others(pair, is_old):
    attrs = {"group_size": 2, "group_key": 1, "instance_key": 1, "shape": [2]}

    def send(x):
        if is_old:
            return ops.raw.CollectiveBcastSend(x, **attrs)
        return ops.raw.CollectiveBcastSendV2(x, 2, 1, 1)

    def receive(x):
        if is_old:
            return ops.raw.CollectiveBcastRecv(T=x.dtype, **attrs)
        return ops.raw.CollectiveBcastRecvV2(2, 1, 1, [2], T=x.dtype)

    broadcast = ow.trace(lambda sends, x: ow.cond(sends, lambda: send(x), lambda: receive(x)))
    x = pair.pack([[1.0, 2.0], [3.0, 4.0]])
    with ow.device(pair):
        assert values(pair, broadcast(pair.pack([False, True]), x)) == [[3, 4]] * 2
        with refused("one sender", "2"):
            broadcast(pair.pack([True, True]), x)


@pytest.mark.parametrize("divisors", [[0, 1], [1, 0]])
def test_a_failing_component_cancels_the_others(context, pair, divisors):
    step = ow.trace(lambda x: all_reduce(6 // x, 2, timeout_seconds=0))
    with ow.device(pair):
        with refused("FloorDiv", "zero"):
            in_thread(lambda: step(pair.pack(divisors)), inherits=True).result(PATIENCE)
        assert values(pair, step(pair.pack([1, 2]))) == [9, 9]
    context.wait()


def test_members_that_disagree_or_stay_away_end_the_collective(pair):
    with ow.device(pair):
        with refused("disagree", "[1]", "[2]"):
            all_reduce(pair.pack([[1], [2, 3]]), 2)
        with refused("of 3", code=ow.Code.DEADLINE_EXCEEDED):
            all_reduce(pair.pack([1, 2]), 3, timeout_seconds=0.02)


def test_a_session_runs_only_collectives_of_one(graph):
    assert ow.Session(graph).run(all_reduce(2.0, 1)) == 2
    with refused("CollectiveReduce", "ParallelDevice", code=UNIMPLEMENTED):
        ow.Session(graph).run(all_reduce(2.0, 2))


def test_a_parallel_op_sees_the_effects_of_earlier_pending_ops():
    with running(asynchronous=True) as context:
        device, gate, variable = spanning(context, "CPU:0"), Gate(), ow.Variable(1.0)
        handles = device.pack([variable.handle])
        variable.assign(gate(np.float32(2)))
        with ow.device(device):
            read = in_thread(lambda: ops.raw.ReadVariableOp(handles, dtype="float"), inherits=True)
        gate.open()
        assert values(device, read.result(PATIENCE)) == [2]
