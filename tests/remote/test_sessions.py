"""Sessions whose target is a worker."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.tolerant_import import load_graph
from support.graphs import loop, refused
from support.remote import FIRST, PS, SECOND, cpu, eventually, kill, on, requests

pytestmark = pytest.mark.ray
ISOLATED = ow.protos.ConfigProto(isolate_session_state=True)


@pytest.fixture
def session(graph, workers):
    with ow.Session(graph, ISOLATED, target=workers[1].target) as session:
        yield session


def test_nodes_run_on_the_target_unless_they_ask_otherwise(session, workers):
    x = ops.placeholder("float32", [])
    pids = [on(device, ops.raw.ProcessId, x) for device in ("/job:ps", None, "/task:1")]
    before = [requests(worker, "share") for worker in workers]
    assert session.run([pids, x], {x: 2}) == [[worker.status().pid for worker in workers], 2]
    assert [requests(worker, "share") for worker in workers] == [count + 1 for count in before]
    names = [cpu(task, number) for task in (FIRST, PS, SECOND) for number in range(2)]
    assert [device.name for device in session.list_devices()] == names


def test_sessions_on_two_workers_train_one_variable(graph, workers):
    variable = on("/job:ps", ow.Variable, 0.0, name="between_graphs")
    update = variable.assign_add(ops.constant(1.0) + variable * 0)
    with ow.Session(graph, target=workers[1].target) as first:
        first.run(variable.initializer)
        first.run(update)
    with ow.Session(graph, target=workers[2].target) as second:
        second.run(update)
        assert second.run(variable) == 2
    isolated = ow.Session(graph, ISOLATED, target=workers[2].target)
    with isolated, refused("between_graphs", PS, code=ow.Code.FAILED_PRECONDITION):
        isolated.run(variable)
    eventually(lambda: not any(worker.status().clients for worker in workers))


def test_a_ref_is_read_when_its_reader_on_another_task_would_read_it(graph, session):
    variable = on(PS, ops.raw.VariableV2, shape=[], dtype="float32")
    start, grown = ops.raw.Assign(variable, 1.0), on(SECOND, ops.multiply, variable, 10.0)
    with graph.control_dependencies([ops.raw.AssignAdd(variable, grown)]):
        after = on(SECOND, ops.negative, variable)
    assert session.run(start) == 1
    assert session.run([grown, after]) == [10, -11] and session.run(variable) == 11
    assert [session.run(after) for _ in range(4)] == [-(11**power) for power in range(2, 6)]


@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_loop_across_tasks_gives_back_what_it_does_not_change(graph, session, is_skipped):
    limit, skips = ops.placeholder("int32", []), ops.placeholder("bool", [])

    def count(name, start):
        def test(index, bound, _):
            return on(PS, ops.less, index, bound)

        def body(index, bound, one):
            return [on(SECOND, ops.add, index, one), bound]

        bound = on(SECOND, ops.square, limit + start)
        return loop(name, test, body, [start, bound], [start + 1])[1]

    start, other = ops.raw.Switch(0, skips)
    plain, guarded = count("plain", ops.constant(0)), count("guarded", start)
    either, _ = ops.raw.Merge([guarded, other])
    assert session.run([plain, either], {limit: 2, skips: is_skipped}) == [4, 4 * (not is_skipped)]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_write_waits_for_every_one_of_its_control_inputs(graph, session, is_read_only):
    table, written = on(SECOND, ow.Variable, [1.0]), on(PS, ow.Variable, 0.0)
    index = ops.placeholder("int32", [])
    late = on(PS, ops.abs, on(FIRST, ops.abs, index))
    with ow.device(SECOND):
        if is_read_only:
            gather = ops.raw.ResourceGather(table.handle, late, dtype="float32")
            controls = [gather, table.read_value()]
        else:
            controls = [ops.raw.Assert(late < 1, ["too far"]), ops.negative(index)]
    with graph.control_dependencies(controls):
        write = on(PS, ops.raw.AssignVariableOp, written.handle, 5.0)
    session.run([table.initializer, written.initializer])
    with refused(SECOND):
        session.run(write, {index: 7})
    assert session.run(written) == 0


def test_a_recursive_function_runs_whole_on_its_task(graph, session):
    n = ops.placeholder("int32", [])
    with ow.Graph().as_default() as inner:
        m = ops.placeholder("int32", [])
        (rest,) = ops.raw.PartitionedCall([m - 1], f="total", Tout=["int32"])
        more = ow.Function.from_graph(inner, "more", [m], [rest + m])
        done = ow.Function.from_graph(inner, "done", [m], [m], prune=True)
    (result,) = ops.raw.StatelessIf(n > 0, [n], Tout=["int32"], then_branch=more, else_branch=done)
    graph.add_function(ow.Function.from_graph(graph, "total", [n], [result]).function_def)
    (total,) = on(PS, ops.raw.PartitionedCall, [on(SECOND, ops.abs, n)], f="total", Tout=["int32"])
    assert session.run(total, {n: -40}) == 40 * 41 // 2


def test_a_dead_fetch_and_a_damaged_constant_are_named(graph, session, cluster):
    flag = ops.placeholder("bool", [])
    with refused("'only_if:0'", "dead"):
        session.run(on(PS, ops.negative, ops.raw.Switch(1, flag)[1], name="only_if"), {flag: False})
    ops.constant([1.0, 2.0], name="short")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].attr["value"].tensor.tensor_shape.dim[0].size = 3
    damaged = ow.Session(load_graph(graph_def), target=cluster.target)
    with damaged, refused("'short'", "bytes"):
        damaged.run("short:0")


def test_two_loaded_models_keep_their_own_variables(workers, tmp_path):
    sessions = []
    for value in (2.0, 3.0):
        weight = ow.Variable(value, name="weight")
        function = ow.trace(weight.read_value).get_concrete_function()
        ow.save_model({"serving_default": function}, tmp_path / str(value))
        model = ow.load(tmp_path / str(value))
        fetch = model.signatures["serving_default"].outputs["output_0"]
        sessions.append((model.session(target=workers[1].target), fetch))
    assert [session.run(fetch) for session, fetch in sessions] == [2, 3]
    for session, _ in sessions:
        session.close()


def test_a_variable_follows_its_first_user_and_then_stays(graph, session):
    variable = ow.Variable(1.0)
    session.run(variable.initializer)
    assert session.run(on(PS, variable.read_value)) == 1


def test_colocation_is_followed(graph, session, workers):
    pid = ops.raw.ProcessId(1.0)
    pid.op.colocate_with(on(SECOND, ops.constant, 0).op)
    assert session.run(pid) == workers[2].status().pid


def test_dead_values_and_dead_control_edges_cross_tasks(graph, session):
    flag, variable = ops.placeholder("bool", []), on(PS, ow.Variable, 0.0)
    low, high = on(SECOND, ops.raw.Switch, 3.0, flag)
    with graph.control_dependencies([on(FIRST, ops.identity, high)]):
        marked = variable.assign_add(1.0)
    merged, _ = on(PS, ops.raw.Merge, [on(FIRST, ops.negative, low), on(PS, ops.square, high)])
    session.run(variable.initializer)
    assert [session.run([merged, marked], {flag: x})[0] for x in (True, False, True)] == [9, -3, 9]
    assert session.run(variable) == 2
    with refused("dead"):
        session.run(low, {flag: True})


def test_a_loop_across_tasks_may_lie_behind_a_switch(session):
    flag, variable = ops.placeholder("bool", []), on(PS, ow.Variable, 2.0)
    low, high = ops.raw.Switch(1.0, flag)
    (power,) = ow.while_loop(
        lambda x: x < 9, lambda x: (on(SECOND, ops.multiply, x, variable),), (high,)
    )
    merged, _ = ops.raw.Merge([low, power])
    session.run(variable.initializer)
    assert [session.run(merged, {flag: x}) for x in (True, False)] == [16, 1]


@pytest.mark.tensorflow
def test_a_tensorflow_1_training_graph_runs_as_it_is_pinned(workers, tmp_path):
    tf = pytest.importorskip("tensorflow")  # The tests of Ray do not ask for it otherwise.
    v1, setter = tf.compat.v1, {"ps_tasks": 1, "worker_device": "/job:worker/task:1"}
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as theirs, v1.device(v1.train.replica_device_setter(**setter)):
            x = v1.placeholder("float32", [None, 3], name="x")
            w = v1.Variable(np.eye(3, dtype="float32"), use_resource=False)
            b = v1.Variable(np.zeros(3, "float32"), use_resource=True)
            _, y = v1.while_loop(
                lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w + b)), (0, x)
            )
            loss = tf.identity(v1.cond(x[0, 0] > 0, lambda: tf.reduce_sum(y), lambda: 1.0), "loss")
            v1.train.AdamOptimizer(0.1).minimize(loss, name="train")
            v1.global_variables_initializer()
    finally:
        v1.enable_control_flow_v2()
    (tmp_path / "graph.pb").write_bytes(theirs.as_graph_def().SerializeToString())

    def losses(session):
        session.run("init")
        feeds = [{"x:0": np.full((2, 3), value)} for value in (0.5, -1, 0.2, 0.7)]
        return [session.run(["loss:0", "train"], feed)[0] for feed in feeds]

    before = requests(workers[0], "share")
    with tf.Graph().as_default():
        v1.train.import_meta_graph(v1.train.export_meta_graph(graph=theirs), clear_devices=True)
        expected = losses(v1.Session())
    with ow.load(tmp_path / "graph.pb").session(ISOLATED, target=workers[2].target) as session:
        np.testing.assert_allclose(losses(session), expected, rtol=1e-5)
    assert requests(workers[0], "share") == before + 5


def test_mistakes_are_told_as_in_a_local_session(graph, session):
    x = ops.placeholder("float32", [2], name="x")
    with refused("feed", "'x:0'"):
        session.run(x + 1)
    with refused("'x:0'", "shape"):
        session.run(x + 1, {x: [1]})
    with refused("cannot leave"):
        session.run(ow.Variable(1.0).handle)
    with refused(code=ow.Code.UNIMPLEMENTED):
        session.partial_run_setup(x, [x])
    call = ow.trace(lambda x: on("/job:chief", ops.exp, x))(x)
    with refused("'Exp'", "/job:chief"):
        session.run(call, {x: [1, 2]})
    with refused("/task:9"):
        session.run(on("/task:9", ops.exp, x), {x: [1, 2]})


def test_a_timeout_ends_a_loop_on_every_task(session, workers):
    (endless,) = ow.while_loop(lambda x: x > 0, lambda x: (on(PS, ops.abs, x),), (1.0,))
    with refused("300 ms", code=ow.Code.DEADLINE_EXCEEDED):
        session.run(endless, options=ow.protos.RunOptions(timeout_in_ms=300))
    eventually(lambda: not any(worker.status().running for worker in workers))


def test_metadata_and_explain_tell_what_ran_on_each_device(session):
    x = ops.placeholder("float32", [])
    y = on(SECOND, ops.sin, on(PS, ops.exp, x, name="grown"), name="waved")
    options = ow.protos.RunOptions(trace_level=3, output_partition_graphs=True)
    session.run(y, {x: 1}, options, metadata := ow.protos.RunMetadata())
    timed = {x.device: [y.node_name for y in x.node_stats] for x in metadata.step_stats.dev_stats}
    assert timed == {cpu(PS): ["grown"], cpu(SECOND): ["waved"]}
    last = {x.node[-1].device: x.node[-1].op for x in metadata.partition_graphs}
    assert last == {cpu(PS): "Exp", cpu(SECOND): "Sin"}
    assert f"{PS}:\n  CPU:0 runs 1 Exp\n  sends {SECOND} message" in session.explain(y)


def test_a_loaded_model_is_restored_on_the_worker_and_stays_confined(workers, tmp_path):
    variable = ow.Variable([2.0, 3.0])
    scale = ow.trace(lambda x: x * variable).get_concrete_function(ow.TensorSpec([2], "float32"))
    ow.save_model({"serving_default": scale}, tmp_path / "model")
    (tmp_path / "secret").write_text("no")
    model = ow.load(tmp_path / "model")
    signature = model.signatures["serving_default"]
    with model.session(ISOLATED, target=workers[0].target) as session:
        (result,) = session.run(signature.outputs, {signature.inputs["x"]: [1, 2]}).values()
        assert result.tolist() == [2, 6]
        with model.graph.as_default(), refused("secret", code=ow.Code.PERMISSION_DENIED):
            session.run(ops.raw.ReadFile(str(tmp_path / "secret")))
        with refused("held by a worker", code=ow.Code.UNIMPLEMENTED):
            ow.save_model(model, tmp_path / "copy", session=session)


def test_a_config_may_name_or_filter_the_tasks_and_a_lost_one_is_named(graph, spare, workers):
    worker = spare()
    jobs = {"ps": [workers[0].address], "spare": [worker.address], "absent": ["nowhere:1"]}
    config = ow.protos.ConfigProto(
        cluster_def=ow.remote.server_def(jobs, "ps").cluster, device_filters=["/job:spare"]
    )
    x = ops.placeholder("float32", [])
    near, far = ops.negative(x), on("/job:spare", ops.square, x)
    with ow.Session(graph, config, target=workers[0].target) as session:
        assert session.run(far + near, {x: 3}) == 6
        kill(worker)
        with refused("/job:spare", code=ow.Code.UNAVAILABLE):
            session.run(far + near, {x: 3})
        assert session.run(near, {x: 3}) == -3
