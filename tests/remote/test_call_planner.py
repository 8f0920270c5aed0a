"""Functions whose nodes are on several tasks."""

import gc
import threading

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused
from support.random_programs import RandomProgram
from support.remote import FIRST, PS, SECOND, client_def, cpu, eventually, kill, on, requests

pytestmark = pytest.mark.ray
HERE, SPARE = "/job:localhost/replica:0/task:0", "/job:spare/replica:0/task:0"
ONE = np.float32(1)


def forever(x):
    return ow.while_loop(lambda x: x > 0, lambda x: (x * 0.5 + 1,), (x,))[0]


def test_each_node_runs_where_it_asks_whatever_the_policy(workers, any_context):
    @ow.trace
    def where(x):
        names = "/job:ps", "/job:worker/task:1", cpu(FIRST, 1), "/job:localhost", "CPU:1", None
        return [on(name, ops.raw.ProcessId, x + 1) for name in names]

    with ow.eager.options(placement_policy="explicit"), ow.device(SECOND):
        results = where(any_context.copy_to(ONE, PS))
    devices = [cpu(PS), cpu(SECOND), cpu(FIRST, 1), cpu(HERE), cpu(SECOND, 1), cpu(SECOND)]
    assert [x.device for x in results] == devices
    pids = {x.status().task: x.status().pid for x in workers} | {HERE: int(ops.raw.ProcessId(ONE))}
    assert [int(x) for x in results] == [pids[x.rpartition("/")[0]] for x in devices]


def test_a_step_is_registered_once_and_costs_one_call_for_each_task(workers, context):
    with ow.device(PS):
        layers = [ow.Variable(np.eye(3, dtype=np.float32)) for _ in range(10)]

    def gradients(x):
        with ow.GradientTape() as tape:
            for layer in layers:
                x = ops.tanh(x @ layer)
        return tape.gradient(x, layers)

    @ow.trace
    def step(x):
        both = [on(task, gradients, x) for task in (FIRST, SECOND)]
        for layer, first, second in zip(layers, *both, strict=True):
            layer.assign_sub(first + second)

    before = [x.status().requests for x in workers]
    for _ in range(5):
        step(np.ones((2, 3), np.float32))
    counts = [
        [x.status().requests.get(kind, 0) - old.get(kind, 0) for kind in ("share", "deliver", "op")]
        for x, old in zip(workers, before, strict=True)
    ]
    assert counts == [[5, 10, 0], [5, 5, 0], [5, 5, 0]]
    assert [x.status().programs for x in workers] == [1, 1, 1]
    del step
    gc.collect()
    eventually(lambda: not any(x.status().programs for x in workers))


@pytest.mark.parametrize("home", [PS, FIRST, "each"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_two_workers_work_at_the_same_time(context, tmp_path, home, is_nested):
    tasks = FIRST, SECOND
    variables = [on(task if home == "each" else home, ow.Variable, 1.0) for task in tasks]

    def work(variable, x):
        noise = ops.random_uniform(ops.shape(x * 2), maxval=0.0)
        return ops.raw.MeetAt(x * variable + noise, str(tmp_path))

    @ow.trace
    def step(x):
        function = ow.trace(work) if is_nested else work
        parts = [on(task, function, y, x) for task, y in zip(tasks, variables, strict=True)]
        variables[0].assign(on(SECOND, ops.add_n, parts))

    step(ONE)
    assert float(variables[0]) == 2


def test_a_failed_assert_keeps_another_task_from_writing(context):
    variable = on(PS, ow.Variable, 0.0)

    @ow.trace
    def guarded(x):
        with ow.device(FIRST):
            ops.raw.Assert(ops.reduce_sum(ops.ones([500, 500]) * x) > 0, ["positive, please"])
        variable.assign(5.0)

    with refused("positive, please", FIRST, __file__):
        guarded(-ONE)
    assert float(variable) == 0
    guarded(ONE)
    assert float(variable) == 5


def test_the_effects_of_a_loops_condition_and_body_keep_their_order(context):
    tested, stepped = on(PS, ow.Variable, 0), on(PS, ow.Variable, 0)

    def check(index, limit):
        with ow.device(FIRST):
            ops.raw.Assert(ops.reduce_max(ops.fill([1000, 1000], index)) < limit, ["far enough"])

    @ow.trace
    def count(test_limit, body_limit):
        def test(index):
            tested.assign_add(1)
            check(index, test_limit)
            return on(SECOND, ops.less, index, 100)

        def body(index):
            stepped.assign_add(1)
            check(index, body_limit)
            return (on(SECOND, ops.add, index, 1),)

        ow.while_loop(test, body, (0,))

    for limits, counts in (((3, 9), (4, 3)), ((9, 3), (4, 4))):
        with refused("far enough"):
            count(*np.int32(limits))
        assert (int(tested), int(stepped)) == counts
        tested.assign(0), stepped.assign(0)


def test_a_table_and_a_tensor_array_stay_on_their_task(context):
    table = on(PS, ops.raw.AnonymousMutableHashTable, key_dtype="int32", value_dtype="float32")

    @ow.trace
    def collect(x):
        ops.raw.LookupTableInsertV2(table, [0, 1], on(FIRST, ops.stack, [x, x * 2]))
        array, flow = on(SECOND, ops.raw.TensorArrayV3, 3, dtype="float32")

        def body(index, flow):
            found = on(FIRST, ops.negative, ops.raw.LookupTableFindV2(table, index, 7.0))
            return index + 1, ops.raw.TensorArrayWriteV3(array, index, found, flow)

        _, flow = ow.while_loop(lambda index, _: index < 3, body, (0, flow))
        return ops.raw.TensorArrayGatherV3(array, [0, 1, 2], flow, dtype="float32")

    assert collect(ONE).numpy().tolist() == [-1, -2, -7]


def test_a_call_that_cannot_be_split_runs_on_one_task_or_is_refused(workers, context):
    pytest.importorskip("jax")  # The mark `xla` would select it where Ray is not on loopback.
    whole = ow.trace(lambda x: x * 2, jit_compile=True)
    doubled = on(FIRST, whole, ONE)
    assert float(doubled) == 2 and doubled.device == cpu(FIRST)
    del whole
    gc.collect()
    eventually(lambda: not workers[1].status().programs)
    with refused("must run on one task", PS, SECOND, code=ow.Code.UNIMPLEMENTED):
        ow.trace(lambda x: on(PS, ops.exp, on(SECOND, ops.exp, x)), jit_compile=True)(ONE)


def test_a_function_with_remote_variables_can_be_saved(context, tmp_path):
    weight = on(PS, ow.Variable, [2.0, 3.0], name="weight")
    function = ow.trace(lambda x: on(FIRST, ops.multiply, x, weight)).get_concrete_function(ONE)
    ow.save_model({"serving_default": function}, tmp_path / "model")
    (result,) = ow.load(tmp_path / "model").signatures["serving_default"](2.0).values()
    assert result.tolist() == [4, 6]


@pytest.mark.parametrize("placed", [None, HERE, SECOND])
def test_each_node_reads_its_own_component_of_a_packed_variable(any_context, placed):
    tasks = HERE, FIRST, SECOND
    packed = any_context.pack([on(x, ow.Variable, y + 1.0) for y, x in enumerate(tasks)])
    assert packed.device == f"{HERE}/device:COMPOSITE:0" and packed.dtype == "resource"

    def read(handle):
        return ops.raw.ReadVariableOp(handle, dtype="float32")

    @ow.trace
    def total(handle):
        return ops.add_n([on(task, read, ops.identity(handle)) for task in tasks])

    @ow.trace
    def twice(handle):
        return ow.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, x + total(handle)), (0, 0.0))

    assert float(on(placed, total, packed)) == 6 and float(on(placed, twice, packed)[1]) == 12
    assert float(on(FIRST, read, packed)) == 2
    with refused("packed", PS):
        on(PS, ow.trace(read), packed).numpy()
    any_context.clear_errors()


def test_a_loop_across_tasks_is_one_call_to_each(workers, context):
    variable = on(PS, ow.Variable, 0)

    def body(index):
        variable.assign_add(on(SECOND, ops.square, index))
        return (index + 1,)

    count = ow.trace(lambda n: ow.while_loop(lambda i: i < n, body, (0,))[0])
    before = [requests(x, "share") for x in workers]
    assert int(on(FIRST, count, np.int32(30))) == 30
    assert int(variable) == sum(x * x for x in range(30))
    assert [requests(x, "share") for x in workers] == [x + 1 for x in before]


def test_a_loop_on_one_worker_sends_nothing_and_is_compiled_there(cluster, workers):
    with ow.Context(backend="native") as context, context.as_default():
        context.set_server_def(cluster.server_def)
        before = [requests(x, "deliver") for x in workers]

        @ow.trace
        def count(n):
            return on(FIRST, ow.while_loop, lambda i: i < n, lambda i: (i + 1,), (0,))[0]

        assert int(count(np.int32(200_000_000))) == 200_000_000  # numpy would take an hour.
        assert [requests(x, "deliver") for x in workers] == before


@pytest.mark.parametrize("seed", range(30))
def test_any_placement_gives_the_results_of_a_local_run(context, seed):
    devices = [HERE, PS, FIRST, SECOND, cpu(SECOND, 1), None]
    expected = RandomProgram(seed, [None] * len(devices)).results()
    np.testing.assert_allclose(RandomProgram(seed, devices).results(), expected, rtol=1e-12)


def test_gradients_flow_through_a_call_across_tasks(context):
    variable = on(PS, ow.Variable, 3.0)
    function = ow.trace(lambda x: on(SECOND, ops.multiply, on(FIRST, ops.square, x), variable))
    x = context.copy_to(2.0, FIRST)
    with ow.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    assert [float(x) for x in tape.gradient(y, [x, variable])] == [12, 4]


def test_collectives_meet_inside_one_function(context):
    def total(x):
        return ops.raw.CollectiveReduceV2(x, 2, 1, 1, [], merge_op="Add", final_op="Id")

    @ow.trace
    def twice(x):
        for _ in range(2):
            x, y = on(FIRST, total, x), on(SECOND, total, on(FIRST, ops.add, x, 1.0))
        return x, y

    assert [float(x) for x in twice(ONE)] == [7, 7]


def test_a_function_by_name_runs_on_any_worker_until_it_is_removed(workers, context):
    inner = ow.trace(lambda x: x + 1)
    outer = ow.trace(lambda x: inner(x) * 2).get_concrete_function(ONE)
    context.add_function(inner.get_concrete_function(ONE).function_def.SerializeToString())
    name = context.add_function(outer.function_def.SerializeToString())
    for task in (PS, FIRST, SECOND):
        (result,) = on(task, ow.apply, name, [ONE]).outputs
        assert float(result) == 4 and result.device == cpu(task)
    assert [x.status().programs for x in workers] == [1, 1, 1]
    context.remove_function(name)
    eventually(lambda: not any(x.status().programs for x in workers))
    with refused(name, code=ow.Code.NOT_FOUND):
        on(FIRST, ow.apply, name, [ONE])


def test_inputs_and_constants_are_results_too(any_context):
    far = any_context.copy_to(2.0, SECOND)
    same, constant, copy = on(FIRST, ow.trace(lambda x: (x, 5, on(PS, ops.identity, x))), far)
    assert [x.device for x in (same, constant, copy)] == [cpu(SECOND), cpu(FIRST), cpu(PS)]
    assert [float(x) for x in (same, constant, copy)] == [2, 5, 2]


def test_a_node_that_asks_for_no_task_of_the_cluster_is_named(context):
    lost = ow.trace(lambda x: on("/job:worker/task:7", ops.exp, on(FIRST, ops.exp, x)))
    with refused("'Exp_1'", "/job:worker/task:7"):
        lost(ONE)


@pytest.mark.parametrize("failing", [HERE, PS, SECOND])
@pytest.mark.parametrize("busy", [HERE, FIRST])
def test_the_first_error_ends_the_other_parts(workers, context, failing, busy):
    @ow.trace
    def parts(x, zero):
        quotient = on(failing, ops.floordiv, 1, zero)
        waiting = on(FIRST, ops.cast, quotient, "float32")
        return on(busy, forever, x) + waiting

    with refused("FloorDiv", "zero"):
        parts(ONE, np.int32(0))
    eventually(lambda: not any(x.status().running for x in workers))


def test_a_part_that_cannot_be_set_up_ends_the_others(workers, context):
    ow.register_op("SetUpOnlyHere", inputs=["x: float"], outputs=["y: float"])
    function = ow.trace(lambda x: on(FIRST, ops.exp, on(SECOND, ops.raw.SetUpOnlyHere, x)))
    with refused("'SetUpOnlyHere'", SECOND, code=ow.Code.NOT_FOUND):
        function(ONE)
    eventually(lambda: not any(x.status().running for x in workers))


def test_cancelling_stops_the_worker_too(workers, context):
    cancellation = ow.eager.Cancellation()

    def cancel_once_it_runs():
        eventually(lambda: workers[1].status().running)
        cancellation.cancel()

    threading.Thread(target=cancel_once_it_runs).start()
    with refused(code=ow.Code.CANCELLED), ow.eager.options(cancellation=cancellation):
        on(FIRST, ow.trace(forever), ONE)
    eventually(lambda: not workers[1].status().running)


def test_leaving_a_context_by_an_exception_ends_its_endless_calls(cluster, workers):
    with pytest.raises(KeyError), ow.Context(asynchronous=True) as context, context.as_default():
        context.set_server_def(cluster.server_def)
        on(FIRST, ow.trace(forever), ONE)
        eventually(lambda: workers[1].status().running)
        raise KeyError
    eventually(lambda: not workers[1].status().running and not workers[1].status().clients)


def test_a_worker_killed_in_the_middle_of_a_function_is_named(spare, workers):
    worker = spare()
    with ow.Context() as context, context.as_default():
        context.set_server_def(client_def({"ps": [workers[0].address], "spare": [worker.address]}))
        rounds = on(PS, ow.Variable, 0)

        def body(x):
            rounds.assign_add(1)
            return (on(SPARE, ops.abs, x),)

        def kill_after_some_rounds():
            with context.as_default():
                eventually(lambda: int(rounds) > 3)
            kill(worker)

        threading.Thread(target=kill_after_some_rounds).start()
        with refused(SPARE, worker.address, code=ow.Code.UNAVAILABLE):
            ow.trace(lambda x: ow.while_loop(lambda x: x > 0, body, (x,)))(ONE)
        eventually(lambda: not workers[0].status().running)
        assert int(rounds.assign(-1)) == -1
