"""Joining a cluster, changing it, and the state that workers keep for their clients."""

import subprocess
import sys
import threading
import time

import pytest

import opweave as ow
from opweave import ops
from opweave.remote.ray_cluster import find_actor
from support.graphs import refused
from support.remote import (
    FIRST,
    HOSTS,
    PS,
    SECOND,
    client_def,
    cpu,
    eventually,
    fresh_address,
    kill,
    stuck,
)

pytestmark = pytest.mark.ray
SPARE = "/job:spare/replica:0/task:0"
ISOLATED = ow.protos.ConfigProto(isolate_session_state=True)


def jobs_of(workers, **more):
    return {"ps": [workers[0].address], "worker": [x.address for x in workers[1:]], **more}


def on(device, value):
    with ow.device(device):
        return ops.identity(value)


def named_variable(name):
    with ow.device(PS):
        return ops.raw.VarHandleOp(dtype="float32", shape=[], shared_name=name, container="c")


def has_value(context, name):
    with context.as_default():
        return bool(ops.raw.VarIsInitializedOp(named_variable(name)))


def test_setting_renames_this_task_and_lists_the_devices_of_all(workers):
    with ow.Context() as context, context.as_default():
        jobs = {"chief": ["here:1"], "worker": {1: workers[2].address}}
        context.set_server_def(ow.remote.server_def(jobs, "chief"))
        chief = "/job:chief/replica:0/task:0"
        devices = context.list_devices()
        assert [x.name for x in devices] == [cpu(chief), cpu(SECOND), cpu(SECOND, 1)]
        assert len({x.incarnation for x in devices} - {0}) == 3
        assert (on(SECOND, 2.0) + 1).device == cpu(chief)


def test_a_client_may_be_a_task_of_the_workers_own_job(workers):
    with ow.Context() as context, context.as_default():
        jobs = {"ps": [workers[0].address], "worker": ["here:1", workers[2].address]}
        context.set_server_def(ow.remote.server_def(jobs, "worker", 0))
        assert on("CPU:0", 1).device == cpu(FIRST) and on("/task:0", 1).device == cpu(FIRST)
        assert int(on("/task:1", on("/job:ps", 3))) == 3


def test_workers_go_to_the_node_on_their_host(spare, cluster):
    assert {x.status().node_address for x in cluster.workers.values()} == set(HOSTS)
    assert spare(address=fresh_address(HOSTS[1])).status().node_address == HOSTS[1]


def test_setting_again_refuses_old_names_and_handles_but_not_local_tensors(context, workers):
    local, remote, dropped = ops.constant(1.0), on(FIRST, 2.0), on(PS, 3.0)
    context.set_server_def(client_def({"worker": [workers[1].address]}))
    for use in (lambda: remote + 1, lambda: on(FIRST, remote), remote.numpy, dropped.numpy):
        with refused("replaced"):
            use()
    with refused("no device"):
        on(PS, local)
    assert float(on(FIRST, local)) == 1
    eventually(lambda: [x.status().clients for x in workers] == [0, 1, 0])


def test_a_worker_that_comes_up_in_time_is_joined(spare):
    address = fresh_address()
    late = threading.Timer(0.3, spare, (0, address))
    late.start()
    with ow.Context() as context, context.as_default():
        context.set_server_def(client_def({"spare": [address]}))
        assert float(on(SPARE, 4.0)) == 4
    late.join()


@pytest.mark.parametrize("change", ["set_server_def", "update_server_def"])
def test_a_failed_change_names_the_task_and_leaves_the_cluster_in_force(context, workers, change):
    held, before = on(FIRST, 5.0), context.list_devices()
    with refused(SPARE, "nowhere:1", code=ow.Code.DEADLINE_EXCEEDED):
        getattr(context, change)(client_def(jobs_of(workers, spare=["nowhere:1"])), timeout=1.5)
    with refused("another task's worker"):
        getattr(context, change)(client_def({"spare": [workers[0].address]}))
    assert context.list_devices() == before and float(on(PS, held)) == 5
    eventually(lambda: [x.status().clients for x in workers] == [1, 1, 1])
    getattr(context, change)(client_def({"ps": [workers[0].address]}))
    assert len(context.list_devices()) == 3


def test_an_update_keeps_the_state_of_the_tasks_that_stay(context, workers, cluster):
    with ow.device(PS):
        variable = ow.Variable(1.0)
    held, leaving, before = on(FIRST, 2.0), on(SECOND, 3.0), context.list_devices()
    context.update_server_def(cluster.server_def)
    assert context.list_devices() == before and float(leaving + 0) == 3
    context.update_server_def(client_def(jobs_of(workers[:2])))
    assert context.list_devices() == before[:-2] and float(held + variable) == 3
    with refused(SECOND, "removed"):
        leaving + 1
    context.update_server_def(cluster.server_def)
    assert context.list_devices() == before and float(on(SECOND, held + variable)) == 3


def test_a_replacement_joins_by_an_update_and_the_old_incarnation_is_refused(spare, workers):
    worker = spare()
    server_def = client_def(jobs_of(workers, spare=[worker.address]))
    with ow.Context() as context, context.as_default():
        context.set_server_def(server_def)
        name = context.add_function(ow.trace(ops.square).get_concrete_function(ops.constant(1.0)))
        ops.raw.AssignVariableOp(named_variable("kept"), 8.0)
        with ow.device(SPARE):
            old, old_variable = ops.identity(2.0), ow.Variable(1.0)
            assert float(ow.apply(name, [old]).outputs[0]) == 4
        incarnation = context.list_devices()[-1].incarnation

        kill(worker)
        with refused(SPARE, worker.address, code=ow.Code.UNAVAILABLE):
            on(SPARE, 1.0)
        assert not context.is_alive(SPARE) and context.is_alive("/job:worker/task:1")
        with refused(SPARE, code=ow.Code.DEADLINE_EXCEEDED):
            context.update_server_def(server_def, timeout=0.5)
        spare(address=worker.address)
        with refused(SPARE, code=ow.Code.UNAVAILABLE):
            on(SPARE, 1.0)

        context.update_server_def(server_def)
        assert context.is_alive(SPARE)
        assert context.list_devices()[-1].incarnation not in (0, incarnation)
        reads = ow.trace(lambda: old_variable + 1)
        for use in (lambda: on(SPARE, old), old.numpy, old_variable.numpy, reads):
            with refused("replaced"):
                use()
        with ow.device(SPARE):
            assert float(ow.apply(name, [3.0]).outputs[0]) == 9
        with ow.Context() as other:
            other.set_server_def(server_def)
            assert has_value(other, "kept")


@pytest.mark.parametrize("task", ["/job:worker/task:2", "/job:chief/task:0", "/job:worker", "x y"])
def test_liveness_is_asked_only_of_one_task_of_the_cluster(context, task):
    with refused(task):
        context.is_alive(task)


def test_a_worker_that_is_stuck_is_not_alive_but_keeps_its_state(context, cluster, workers):
    held, cancellation = on(SECOND, 1.0), ow.eager.Cancellation()
    with stuck(workers[2]):
        assert not context.is_alive(SECOND, timeout=0.3)
        with refused(SECOND, code=ow.Code.DEADLINE_EXCEEDED):
            context.update_server_def(cluster.server_def, timeout=0.3)
        threading.Timer(0.1, cancellation.cancel).start()
        with refused(code=ow.Code.CANCELLED), ow.eager.options(cancellation=cancellation):
            held.numpy()
    assert context.is_alive(SECOND) and float(held) == 1


def test_a_workers_device_is_not_removed_alone(context):
    with refused(cpu(PS, 1), "update_server_def"):
        context.remove_device(cpu(PS, 1))
    assert float(on(cpu(PS, 1), 1.0)) == 1


def test_a_worker_has_the_limits_of_its_starter_and_is_known_by_its_address(spare, monkeypatch):
    first = spare()
    first.stop()
    with monkeypatch.context() as patch:
        patch.setattr(ow.limits, "tensor_bytes", 100)
        second = spare(address=first.address)
    assert first.status().pid == second.status().pid
    with ow.Context() as context, context.as_default(), ow.device(SPARE):
        context.set_server_def(client_def({"spare": [first.address]}))
        with refused("tensor_bytes", SPARE, code=ow.Code.RESOURCE_EXHAUSTED):
            ops.fill([5000], 1.0)


LOOPING_CLIENT = """
import sys
import opweave as ow

ow.remote.connect(sys.argv[1])
jobs = {"client": ["here:1"], "worker": sys.argv[2:]}
context = ow.Context()
context.set_server_def(ow.remote.server_def(jobs, "client"), keep_alive=2)

def body(x):
    for task in range(2):
        with ow.device(f"/job:worker/task:{task}"):
            x = abs(x) + 0.5
    return (x,)

with context.as_default(), ow.device("/job:worker/task:0"):
    ow.trace(lambda: ow.while_loop(lambda x: x > 0, body, (1.0,)))()
"""


def test_workers_do_not_keep_each_other_busy_for_a_client_that_died(ray_address, workers):
    pair = workers[1:]
    command = [sys.executable, "-c", LOOPING_CLIENT, ray_address, *(x.address for x in pair)]
    with subprocess.Popen(command) as client:
        try:
            eventually(lambda: all(x.status().running for x in pair))
        finally:
            client.kill()
    eventually(lambda: not any(x.status().clients for x in pair))


def test_clients_share_named_variables_unless_they_are_isolated(context, workers):
    ops.raw.AssignVariableOp(named_variable("shared"), 1.0)
    with ow.Context() as sharing, ow.Context() as isolated:
        sharing.set_server_def(client_def(jobs_of(workers)))
        isolated.set_server_def(client_def(jobs_of(workers), ISOLATED))
        assert not has_value(isolated, "shared")
        with sharing.as_default():
            ops.raw.AssignAddVariableOp(named_variable("shared"), 2.0)
        with isolated.as_default():
            ops.raw.AssignVariableOp(named_variable("shared"), 50.0)
    assert float(ops.raw.ReadVariableOp(named_variable("shared"), dtype="float32")) == 3


def test_a_worker_may_isolate_all_its_clients(spare):
    worker = spare(config=ISOLATED)
    with ow.Graph().as_default() as graph:
        variable = ow.Variable(1.0)
    with ow.Session(graph, target=worker.target) as one:
        one.run(variable.initializer)
        with refused("not initialized", code=ow.Code.FAILED_PRECONDITION):
            ow.Session(graph, target=worker.target).run(variable)


def test_clearing_drops_the_contexts_that_workers_hold(context, workers, cluster):
    held = on(PS, 1.0)
    with ow.Context() as other:
        other.set_server_def(client_def({"ps": [workers[0].address]}), clear_existing_contexts=True)
        with refused("no longer has this client's state", PS, code=ow.Code.ABORTED):
            held.numpy()
    assert not context.is_alive(PS) and float(on(FIRST, 2.0)) == 2
    context.update_server_def(cluster.server_def)
    assert float(on(PS, 3.0)) == 3


CLIENT = """
import sys
import opweave as ow

ow.remote.connect(sys.argv[1])
worker = ow.remote.start_worker(ow.remote.server_def({"spare": [sys.argv[2]]}, "spare"))
ow.remote.start_cluster({"passing": [sys.argv[3]]})
jobs = {"client": ["here:1"], "spare": [worker.address]}
contexts = [ow.Context(), ow.Context()]
for context, keep_alive in zip(contexts, (2, 0)):
    context.set_server_def(ow.remote.server_def(jobs, "client"), keep_alive=keep_alive)
held = [context.copy_to(1.0, "/job:spare") for context in contexts]
print("ready", flush=True)
input()
"""


def test_a_worker_outlives_its_starter_and_keeps_state_only_while_it_is_renewed(ray_address):
    address, of_a_cluster = fresh_address(), fresh_address()
    command = [sys.executable, "-c", CLIENT, ray_address, address, of_a_cluster]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        try:
            assert b"ready\n" in iter(client.stdout.readline, b"")
            worker = ow.remote.Worker(address)
            time.sleep(3)
            assert worker.status().tensors == 2 and find_actor(of_a_cluster)
        finally:
            client.kill()
    eventually(lambda: worker.status().clients == 1 and not find_actor(of_a_cluster))
    time.sleep(1)
    assert worker.status().tensors == 1
    worker.stop()
    with refused(address, code=ow.Code.DEADLINE_EXCEEDED):
        ow.remote.Worker(address, timeout=0)


def test_an_address_has_one_worker_and_a_failed_start_leaves_none(workers):
    with refused(workers[0].address, code=ow.Code.ALREADY_EXISTS):
        ow.remote.start_worker(workers[0].server_def)
    address = fresh_address()
    with refused("no_such_module", code=ow.Code.NOT_FOUND):
        ow.remote.start_cluster({"spare": [address]}, plugins=["no_such_module"])
    with refused(code=ow.Code.DEADLINE_EXCEEDED):
        ow.remote.Worker(address, timeout=0)
    assert workers[0].status().task == PS


def test_a_context_that_is_dropped_frees_its_state(cluster, workers):
    context = ow.Context()
    context.set_server_def(cluster.server_def)
    assert workers[0].status().clients == 1
    del context
    eventually(lambda: not workers[0].status().clients)
