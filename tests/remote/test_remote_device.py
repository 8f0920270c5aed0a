"""Single ops on workers, and the tensors that they leave there."""

import copy
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.forks import in_child
from support.graphs import refused
from support.remote import FIRST, PS, SECOND, client_def, cpu, eventually, kill, on, requests

pytestmark = pytest.mark.ray
SPARE = "/job:spare/replica:0/task:0"


def test_an_op_that_takes_long_holds_up_no_other(workers, context, tmp_path):
    def meet(task):
        with context.as_default():
            on(task, ops.raw.MeetAt, 1.0, str(tmp_path))

    threads = [threading.Thread(target=meet, args=[PS]) for _ in range(3)]
    for thread in threads:
        thread.start()
    eventually(lambda: workers[0].status().running == 3)
    assert float(on(PS, ops.negative, 2.0)) == -2 and workers[0].status().running == 3
    meet(FIRST)
    for thread in threads:
        thread.join()


def test_a_pickle_or_a_deep_copy_holds_the_value(context):
    far = context.copy_to([1.0, 2.0], PS)
    for near in (pickle.loads(pickle.dumps(far)), copy.deepcopy(far)):
        assert near.numpy().tolist() == [1, 2] and near.device != far.device


def test_an_op_runs_on_its_worker_and_leaves_its_outputs_there(workers, any_context):
    before = requests(workers[2], "fetch")
    with ow.device("/job:worker/task:1"):
        x = ops.constant([[1.0, 2.0], [3.0, 4.0]])
        square, pid = x @ x, ops.raw.ProcessId(x)
    assert (square.device, square.backing_device) == (cpu(SECOND),) * 2
    any_context.wait()
    assert square.shape == [2, 2] and requests(workers[2], "fetch") == before
    assert square.numpy().tolist() == [[7, 10], [15, 22]]
    assert int(pid) == workers[2].status().pid
    assert "22." in repr(square) and SECOND in repr(square)


@pytest.mark.parametrize(
    "value",
    [
        np.array([b"a\0", b"", "é".encode()], object),
        np.zeros((0, 3), np.int8),
        np.array(True),
        np.arange(6).astype(ml_dtypes.bfloat16),
        np.arange(400_000, dtype=np.float64).reshape(2, -1),
    ],
    ids=["strings", "empty", "scalar", "bfloat16", "large"],
)
def test_copies_work_to_between_and_from_workers(any_context, value):
    tensor = ops.constant(value)
    for device in (cpu(FIRST), cpu(SECOND), cpu(SECOND, 1), cpu(PS), cpu("/job:localhost")):
        tensor = any_context.copy_to(tensor, device)
        assert tensor.shape == value.shape and tensor.device.endswith(device[-12:])
    np.testing.assert_array_equal(tensor.numpy(), value, strict=True)


def test_a_value_goes_straight_from_one_worker_to_another(context, monkeypatch):
    with ow.device(FIRST):
        large = ops.ones([1000, 1000])
    monkeypatch.setattr(type(large.owner), "copy_out", lambda *_: pytest.fail("it came here"))
    with ow.device(SECOND):
        total = ops.reduce_sum(large)
    monkeypatch.undo()
    assert float(total) == 1e6


def test_views_and_lists_travel_too(context):
    with ow.device(FIRST):
        turned = ops.transpose(np.arange(60_000.0).reshape(200, 300))[::2]
        items = ops.raw.TensorListFromTensor([[1.0], [2.0]], [1])
    with ow.device(SECOND):
        longer = ops.raw.TensorListPushBack(items, [3.0])
    assert (turned.numpy() == np.arange(60_000.0).reshape(200, 300).T[::2]).all()
    stacked = ops.raw.TensorListStack(longer, [1], element_dtype="float32")
    assert stacked.numpy().tolist() == [[1], [2], [3]]


def test_the_last_handle_frees_the_value(workers, any_context):
    with ow.device(FIRST):
        tensor = ops.zeros([1000]) + 1
    twin = any_context.copy_to(tensor, FIRST)
    any_context.wait()
    eventually(lambda: workers[1].status().tensor_bytes == 4000)
    del tensor
    assert float(ops.reduce_sum(twin)) == 1000 and workers[1].status().tensors == 1
    del twin
    eventually(lambda: workers[1].status().tensors == 0)


def test_a_silent_copy_is_made_once_and_lives_as_long_as_its_original(workers, context):
    local, far = ops.ones([1000]), context.copy_to(np.ones(1000, np.float32), FIRST)
    before = requests(workers[1], "fetch")
    with ow.device(SECOND):
        assert all(float(ops.reduce_sum(local + far)) == 2000 for _ in range(3))
    assert requests(workers[1], "fetch") == before + 1
    assert far.device == cpu(FIRST) and "localhost" in local.device
    eventually(lambda: workers[2].status().tensor_bytes == 8000)
    del local, far
    eventually(lambda: workers[2].status().tensors == 0)


def test_the_placement_policy_holds_between_tasks(context):
    floats, ints = (context.copy_to(x, FIRST) for x in (1.0, 1))
    for device in (SECOND, "/job:localhost"):
        with ow.device(device):
            with refused(FIRST, "explicit"), ow.eager.options(placement_policy="explicit"):
                ints + 1
            with ow.eager.options(placement_policy="silent_for_int32"):
                assert int(ints + 1) == 2
                with refused(FIRST):
                    floats + 1


def test_a_variable_lives_on_its_task_and_draws_its_ops_there(workers, any_context):
    with ow.device(cpu(PS, 1)):
        variable = ow.Variable([1.0, 2.0])
    with ow.device(FIRST), ow.GradientTape() as tape:
        variable.assign_add(ops.ones([2]))
        loss = ops.reduce_sum(variable * variable)
    assert variable.read_value().device == cpu(PS, 1) and loss.device == cpu(FIRST)
    assert tape.gradient(loss, variable).numpy().tolist() == [4, 6]
    with refused("cannot leave"):
        any_context.copy_to(variable.handle, FIRST)
    with refused("cannot leave"):
        np.asarray(variable.handle)


def test_an_op_waits_for_an_input_behind_many_queued_copies(context):
    with ow.eager.Executor() as executor, ow.eager.options(executor=executor):
        tensor = ops.constant([1.0, 2.0])
        for index in range(50):
            tensor = context.copy_to(tensor, (FIRST, SECOND)[index % 2])
        packed = context.pack([context.copy_to(tensor, task) for task in (PS, FIRST)])
        with ow.eager.options(executor=ow.eager.Executor(asynchronous=False)), ow.device(PS):
            assert (tensor + packed).numpy().tolist() == [2, 4]
            assert ow.trace(ops.add)(tensor, packed).numpy().tolist() == [2, 4]


def test_a_remote_tensor_has_no_buffer_here(context):
    tensor = context.copy_to([1.0], FIRST)
    for use in (lambda: tensor.address, lambda: np.from_dlpack(tensor)):
        with refused(FIRST):
            use()


def test_a_kernel_error_keeps_its_code_and_names_the_task(context):
    with ow.device(FIRST):
        with refused("FloorDiv", "zero", FIRST):
            ops.constant(1) // 0
        handle = ops.raw.VarHandleOp(dtype="float32", shape=[], shared_name="never")
        with refused("'never'", code=ow.Code.FAILED_PRECONDITION):
            ops.raw.ReadVariableOp(handle, dtype="float32")
        assert int(ops.constant(1) + 1) == 2


def test_an_op_that_only_the_client_knows_is_named(context):
    ow.register_op("KnownOnlyHere", inputs=["x: float"], outputs=["y: float"])
    with ow.device(FIRST), refused("'KnownOnlyHere'", "plugins", code=ow.Code.NOT_FOUND):
        ops.raw.KnownOnlyHere(1.0)


def test_a_dead_worker_is_unavailable_and_the_others_go_on(spare, workers):
    worker = spare()
    with ow.Context() as context, context.as_default():
        context.set_server_def(client_def({"ps": [workers[0].address], "spare": [worker.address]}))
        lost = context.copy_to(1.0, SPARE)
        kill(worker)
        uses = lost.numpy, lambda: context.copy_to(lost, PS), lambda: context.copy_to(1.0, SPARE)
        for use in uses:
            with refused(SPARE, code=ow.Code.UNAVAILABLE):
                use()
        with ow.eager.Executor() as executor, ow.eager.options(executor=executor):
            with ow.device(SPARE):
                pending = lost + 1
            for use in (context.wait, pending.numpy, lambda: ops.negative(1)):
                with refused(SPARE, code=ow.Code.UNAVAILABLE):
                    use()
            executor.clear_error()
            assert float(context.copy_to(2.0, PS)) == 2
        assert "UnavailableError" in repr(lost)


def test_closing_with_ops_outstanding_leaves_the_worker_well(cluster, workers):
    with ow.Context(asynchronous=True) as context, context.as_default(), ow.device(FIRST):
        context.set_server_def(cluster.server_def)
        outstanding = [ops.ones([100, 100]) * index for index in range(20)]
    assert len(outstanding) == 20
    eventually(lambda: workers[1].status()[3:8] == (0, 0, 0, 0, 0))


def test_many_threads_use_one_context(context):
    with ow.device(PS):
        counter = ow.Variable(0)

    def count(device):
        with context.as_default(), ow.device(device):
            for _ in range(10):
                counter.assign_add(ops.constant(1) * 1)

    threads = [threading.Thread(target=count, args=(x,)) for x in (FIRST, SECOND) * 4]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert int(counter) == 80


@pytest.mark.parametrize("devices", [(FIRST, SECOND), ("/job:localhost", SECOND)])
def test_a_parallel_device_spans_tasks_and_their_collectives_meet(context, devices):
    name = "/job:localhost/replica:0/task:0/device:PARALLEL:0"
    pair = context.add_device(ow.devices.ParallelDevice(name, devices))

    def total(x):
        return ops.raw.CollectiveReduceV2(x, 2, 1, 1, [], merge_op="Mul", final_op="Id")

    x = pair.pack([7.0, 9.0])
    with ow.device(pair):
        results = [total(x), ow.trace(total)(x)]
    assert [float(part) for result in results for part in pair.unpack(result)] == [63] * 4


def test_a_forked_child_is_refused_and_leaves_its_parents_tensors(workers, context):
    held = on(PS, ops.negative, 2.0)
    with pytest.raises(ow.UnavailableError, match="forked"):
        in_child(lambda: float(on(PS, ops.negative, 1.0)))
    with pytest.raises(ow.FailedPreconditionError, match="forked"):
        in_child(ow.remote.connect)
    in_child(ow.remote.disconnect)
    assert float(held) == -2
