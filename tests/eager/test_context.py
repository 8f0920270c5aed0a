import copy
import logging
import pickle

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.eager import Gate, full, in_thread, running, value
from support.graphs import refused

Op = ow.eager.Op
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
NOT_FOUND, PRECONDITION = ow.Code.NOT_FOUND, ow.Code.FAILED_PRECONDITION


@pytest.fixture
def context():
    with running() as context:
        yield context


def names(context):
    return [x.name for x in context.list_devices() if x.device_type == "CPU"]


def handle(name="", container="", dtype="float32"):
    return ops.raw.VarHandleOp(dtype=dtype, shape=None, shared_name=name, container=container)


def read(resource, dtype="float32"):
    return ops.raw.ReadVariableOp(resource, dtype=dtype)


def function_of(python, name, count=1):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder("float32") for _ in range(count)]
        return ow.Function.from_graph(graph, name, inputs, [python(*inputs)])


def test_a_context_is_configured_by_keywords_or_a_config_proto():
    config = ow.protos.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True)
    with ow.Context(config.SerializeToString()) as context, context.as_default():
        assert names(context) == [full("CPU:0"), full("CPU:1")]
        assert all(x.incarnation for x in context.list_devices())
        assert (context.placement_policy, context.executor.is_asynchronous) == ("silent", False)
        with ow.device("TPU:0"):
            assert ops.constant(1).device == full("CPU:0")
    with ow.Context(config, cpus=3, placement_policy="warn", asynchronous=True) as context:
        assert (len(names(context)), context.placement_policy) == (3, "warn")
        assert context.executor.is_asynchronous


@pytest.mark.parametrize(
    "options", [{"cpus": 0}, {"placement_policy": "loud"}, {"config": b"\xff"}]
)
def test_bad_options_are_refused(options):
    with refused():
        ow.Context(**options)


def test_there_is_no_tfrt_runtime():
    with refused("TFRT", code=ow.Code.UNIMPLEMENTED):
        ow.Context(ow.protos.ConfigProto(experimental={"use_tfrt": True}))


def test_placement_is_logged_on_request(capsys):
    with running(config=ow.protos.ConfigProto(log_device_placement=True)), ow.device("CPU:2"):
        ops.tanh(1.0)
    assert f"'Tanh' is on {full('CPU:2')}" in capsys.readouterr().err


def test_contexts_are_independent(context):
    ops.raw.AssignVariableOp(handle("v"), 1.0)
    context.add_function(function_of(ops.tanh, "f"))
    with running():
        assert not ops.raw.VarIsInitializedOp(handle("v"))
        with refused("'f'", code=NOT_FOUND):
            ow.apply("f", [1.0])


def test_devices_can_be_added_and_removed_later(context):
    context.add_device(full("CPU:7"))
    with ow.device("CPU:7"):
        variable = ow.Variable(1.0)
    assert variable.read_value().device == full("CPU:7")
    with refused("NPU"):
        context.add_device(full("NPU:0"))
    context.remove_device("CPU:7")
    with refused("CPU:7"):
        variable.read_value()
    with refused("first CPU"):
        context.remove_device("CPU:0")


def test_a_tensor_knows_its_type_shape_and_devices(context):
    with ow.device("CPU:1"):
        x = ops.constant([[1, 2, 3]], "int64")
    assert (x.dtype, x.shape, x.shape.size) == ("int64", [1, 3], 3)
    assert x.device == x.backing_device == full("CPU:1")
    assert "CPU:1" in repr(x)
    assert not np.asarray(x).flags.writeable
    x.numpy()[...] = 0
    assert value(x) == [[1, 2, 3]]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("device", ["CPU:0", "CPU:1"])
def test_a_sharing_copy_outlives_the_original(device, asynchronous):
    with running(asynchronous=asynchronous), ow.device(device):
        x = ops.constant([1.0, 2.0]) * 2
    assert value(pickle.loads(pickle.dumps(x))) == [2, 4]
    address, twin = x.address, copy.copy(x)
    del x
    assert (twin.address, value(twin), twin.device) == (address, [2, 4], full(device))


def test_a_missing_input_is_refused(context):
    with refused("AddV2", "'y'", "None"):
        ow.apply("AddV2", [ops.constant(1.0), None])


def test_a_closed_context_refuses_all_but_closing(context):
    x, double = ops.constant(1.0), ow.trace(lambda x: x + x)
    double(x)
    context.close()
    uses = [lambda: x + x, lambda: double(x), lambda: context.copy_to(x, "CPU:0"), context.wait]
    for use in [*uses, context.list_devices, Op("Neg", [x]).run]:
        with refused("closed", code=PRECONDITION):
            use()
    context.close()
    assert value(x) == 1


def test_an_op_object_runs_repeatedly_and_is_reused_by_replacing(context):
    variable = ow.Variable(0.0)
    op = Op("AssignAddVariableOp", [variable.handle, 2.0], {"dtype": "float32"})
    assert op.run() == op.run() == []
    op.replace(inputs=[variable.handle, 3.0]).run()
    assert float(variable) == 7
    (y,) = Op("Neg", [1.0]).replace(device="CPU:2").run()
    assert (value(y), y.device) == (-1, full("CPU:2"))
    with refused("Nope", code=NOT_FOUND):
        Op("Nope")


def test_attrs_are_inferred_unless_a_list_is_flattened(context):
    x = ops.constant(2.0)
    assert value(Op("AddN", [[x, x, x]]).run()[0]) == 6
    for attrs in ({}, {"N": 2}, {"N": 3, "T": "float32"}):
        with refused("AddN"):
            Op("AddN", [x, x], attrs).run()
    assert value(Op("AddN", [x, x], {"N": 2, "T": "float32"}).run()[0]) == 4


def test_argument_lengths_are_known_once_attrs_fix_them(context):
    x = ops.constant(2.0)
    op = Op("IdentityN", [[x, ops.constant(1)]])
    assert (op.input_length("input"), op.output_length("output")) == (2, 2)
    assert Op("Split", attrs={"num_split": 3}).output_length("output") == 3
    assert Op("ConcatV2", [[x, x]]).input_length("values") == 2
    assert Op("ConcatV2").input_length("axis") == 1
    with refused("'N'"):
        Op("ConcatV2").input_length("values")
    with refused("'nope'"):
        op.input_length("nope")


def test_attrs_export_and_merge_without_overwriting(context):
    x = ops.constant([[1.0, 2.0]])
    source = Op("MatMul", [x, x], {"transpose_a": True, "transpose_b": True})
    message = source.as_name_attr_list()
    assert (message.name, message.attr["T"].type, message.attr["transpose_a"].b) == ("MatMul", 1, 1)
    wide = ops.cast(x, "float64")
    merged = Op("MatMul", [wide, wide], {"transpose_a": False}).with_attrs_of(source)
    assert (merged.attrs["transpose_a"], merged.attrs["transpose_b"]) == (False, True)
    assert value(merged.run()[0]) == [[5]]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_wrong_dtype_is_refused_at_the_call(asynchronous):
    with running(asynchronous=asynchronous) as context:
        with refused("AddV2", "int32"):
            ops.constant(1.0) + ops.constant(1)
        context.wait()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_copies_keep_the_value_and_share_the_buffer(asynchronous):
    with running(asynchronous=asynchronous) as context:
        x = ops.constant([1.0, 2.0])
        with refused("no device", "CPU:9"):
            context.copy_to(x, "CPU:9")
        there = context.copy_to(x, "CPU:1")
        assert (value(there), there.device) == ([1, 2], full("CPU:1"))
        assert context.copy_to(there, "CPU:1").address == there.address
        assert context.copy_to(there, "CPU:0").device == full("CPU:0")
        with refused("resource"):
            context.copy_to(handle(), "CPU:1")
        context.wait()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_op_runs_by_its_resource_then_as_requested_then_on_the_first_cpu(asynchronous):
    with running(asynchronous=asynchronous):
        with ow.device("CPU:1"):
            variable = ow.Variable(1.0)
        with ow.device("CPU:2"):
            x = variable.read_value()
            y = x + 1
        assert [x.device, y.device, (y + 1).device] == [full(f"CPU:{n}") for n in (1, 2, 0)]


@pytest.mark.parametrize("name", ["CPU:5", "TPU:0", "/job:elsewhere"])
def test_an_impossible_request_needs_soft_placement(name):
    with running(), ow.device(name), refused("Neg", "no device", "soft_placement"):
        ops.raw.Neg(1.0)
    with running(soft_placement=True), ow.device(name):
        assert ops.raw.Neg(1.0).device == full("CPU:0")


def test_device_blocks_nest_alike_eagerly_in_graphs_and_in_traces(context):
    def requests(request_of):
        with ow.device("/job:localhost/device:CPU:2"):
            with ow.device("CPU:1"):
                inner = request_of(ops.constant(1))
            with ow.device(None):
                return inner, request_of(ops.constant(1)), None

    assert requests(lambda x: x.device)[:2] == (full("CPU:1"), full("CPU:0"))
    found = []
    with ow.Graph().as_default():
        found.append(requests(lambda x: x.op.device))
    ow.trace(lambda: found.append(requests(lambda x: x.op.device)))()
    assert found == [("/job:localhost/device:CPU:1", "", None)] * 2
    with refused("not a device name"), ow.device("CPU:one:two"):
        pass


def test_a_traced_node_must_ask_for_a_device_that_exists(context):
    def pinned(x):
        with ow.device("TPU:3"):
            return ops.tanh(x, name="far")

    with refused("'cond/far'", "TPU:3"):
        ow.trace(lambda x: ow.cond(x > 0, lambda: pinned(x), lambda: x))(ops.constant(0.0))
    from_a_file = ow.Function(ow.trace(pinned).get_concrete_function(np.float32(0)).function_def)
    assert value(from_a_file(0.0)) == 0
    assert value(ow.trace(ow.grad(from_a_file))(np.float32(0))) == 1
    assert value(ow.trace(lambda x: from_a_file(x) + 1)(np.float32(0))) == 1


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("policy", "copied"),
    [
        ("explicit", []),
        ("silent_for_int32", ["int32"]),
        ("warn", ["int32", "float32"]),
        ("silent", ["int32", "float32"]),
    ],
)
def test_the_policy_decides_on_inputs_from_other_devices(policy, copied, asynchronous, caplog):
    with running(placement_policy=policy, asynchronous=asynchronous) as context:
        for dtype in ("int32", "float32"):
            x = context.copy_to(ops.constant(2, dtype), "CPU:1")
            if dtype in copied:
                assert value(-x) == -2
            else:
                with refused("Neg", "CPU:0", "CPU:1", policy):
                    _ = -x
            with ow.device("CPU:1"):
                assert value(x + 1) == 3
            assert ops.identity(x).device == full("CPU:0")
    warnings = [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]
    assert len(warnings) == (2 if policy == "warn" else 0)
    assert all("CPU:1" in message for message in warnings)


def test_a_thread_overrides_the_policy_for_itself_alone(context):
    x = context.copy_to(1.0, "CPU:1")

    def negate():
        with context.as_default():
            return value(-x)

    with ow.eager.options(placement_policy="explicit"):
        assert in_thread(negate).result() == -1
        with refused("explicit"):
            negate()
    assert negate() == -1


def test_functions_are_added_as_objects_or_bytes_and_counted(context):
    function = function_of(lambda x: x + x, "double")
    assert context.add_function(function) == "double"
    context.add_function(function.function_def.SerializeToString())
    with refused("FunctionDef"):
        context.add_function(b"\xff")
    with refused("different"):
        context.add_function(function_of(ops.tanh, "double"))
    assert context.get_function("double").function_def == function.function_def
    for inputs in ([], [1.0, 2.0]):
        with refused("takes 1 inputs"):
            ow.apply("double", inputs)
    context.remove_function("double")
    assert value(Op("double", [2.0]).run()[0]) == 4
    context.remove_function("double")
    with refused("'double'"):
        context.remove_function("double")
    for use in (context.get_function, Op, lambda name: ow.apply(name, [1.0])):
        with refused("'double'", code=NOT_FOUND):
            use("double")


def test_a_queued_call_survives_the_removal_of_its_function():
    with running(asynchronous=True) as context:
        gate = Gate()
        context.add_function(function_of(lambda x: -x, "negate"))
        (y,) = ow.apply("negate", [gate(1.0)]).outputs
        removal = in_thread(lambda: context.remove_function("negate"))
        gate.open()
        removal.result()
        assert value(y) == -1


def test_clearing_caches_keeps_functions_and_variables(context):
    context.add_function(function_of(lambda x: x + x, "double"))
    ops.raw.AssignVariableOp(handle("v"), 2.0)
    context.clear_caches()
    assert value(ow.apply("double", [read(handle("v"))]).outputs[0]) == 4


@pytest.mark.parametrize("name", ["v", ""])
def test_device_container_and_name_identify_a_variable(context, name):
    first = handle(name)
    assert (first.dtype, first.shape) == ("resource", [])
    ops.raw.AssignVariableOp(first, 1.0)
    assert value(read(handle(name))) == 1
    with ow.device("CPU:1"):
        others = [handle(name)]
    others += [handle(name, "box"), handle("other")]
    assert not any(map(ops.raw.VarIsInitializedOp, others))


def test_the_reserved_name_gives_a_fresh_variable(context):
    ops.raw.AssignVariableOp(handle(ANONYMOUS), 1.0)
    assert not ops.raw.VarIsInitializedOp(handle(ANONYMOUS))


@pytest.mark.parametrize("was_destroyed", [False, True])
def test_an_absent_variable_cannot_be_read_updated_or_destroyed(context, was_destroyed):
    resource = handle("v")
    if was_destroyed:
        ops.raw.AssignVariableOp(resource, 1.0)
        ops.raw.DestroyResourceOp(resource, ignore_lookup_error=False)
    assert not ops.raw.VarIsInitializedOp(resource)
    with refused("'v'", code=PRECONDITION):
        read(resource)
    with refused("'v'", code=NOT_FOUND):
        ops.raw.AssignAddVariableOp(resource, 1.0)
    with refused("'v'", code=NOT_FOUND):
        ops.raw.DestroyResourceOp(resource, ignore_lookup_error=False)
    ops.raw.DestroyResourceOp(resource, ignore_lookup_error=True)


def test_a_variable_keeps_its_dtype_and_earlier_reads_keep_their_value(context):
    resource = handle("v")
    ops.raw.AssignVariableOp(resource, [1.0])
    before = read(resource)
    with refused("int32"):
        read(resource, "int32")
    with refused("int32"):
        ops.raw.AssignVariableOp(resource, ops.constant([1]))
    with refused("shape"):
        ops.raw.AssignVariableOp(resource, [1.0, 2.0], validate_shape=True)
    ops.raw.AssignVariableOp(resource, [1.0, 2.0])
    for update in (ops.raw.AssignAddVariableOp, ops.raw.AssignSubVariableOp):
        with refused("shape"):
            update(resource, [1.0])
    ops.raw.AssignAddVariableOp(resource, [1.0, 1.0])
    assert (value(before), value(read(resource))) == ([1], [2, 3])


def test_a_trace_registered_with_a_context_computes_what_its_ops_do_eagerly(context):
    def model(x, y):
        return ops.tanh(x @ y) + x

    x = np.arange(4, dtype=np.float32).reshape(2, 2) / 4
    concrete = ow.trace(model).get_concrete_function(*[ow.TensorSpec([2, 2])] * 2)
    (y,) = Op(context.add_function(concrete), [x, x]).run()
    np.testing.assert_array_equal(y, model(ops.constant(x), x))


def test_eager_and_symbolic_values_do_not_cross_at_the_low_level(context):
    variable = ow.Variable(1.0)
    with ow.Graph().as_default():
        symbol = ops.placeholder("float32")
        with refused("not run eagerly"):
            Op("Neg", [1.0])
        with refused("not part of this graph"):
            variable.read_value()
    for use in (Op("Neg", [symbol]).run, lambda: context.copy_to(symbol, "CPU:0")):
        with refused("part of a graph"):
            use()
    with refused("not a tensor of the graph"):
        ow.Function.from_graph(symbol.graph, "f", [symbol], [ops.constant(1.0)])
    with pytest.raises(AttributeError):
        Op("Neg").type = "Abs"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_gradients_flow_across_devices(asynchronous):
    with running(asynchronous=asynchronous):
        with ow.device("CPU:1"):
            w = ow.Variable([1.0, 2.0])
        with ow.GradientTape() as tape, ow.device("CPU:2"):
            loss = ops.reduce_sum(ow.trace(lambda: w * w)() * 3)
        assert value(tape.gradient(loss, w)) == [6, 12]


def test_run_metadata_waits_for_pending_ops_and_resets():
    with running(asynchronous=True) as context:
        gate, traced = Gate(), ow.trace(lambda x: ops.identity(x * (ops.constant(2.0) + 1)))
        ops.tanh(1.0)
        with context.collecting_run_metadata(), ow.device("CPU:1"):
            traced(traced(gate(1.0)))
        ops.tanh(1.0)
        export = in_thread(context.export_run_metadata)
        gate.open()
        metadata = export.result()
        assert context.export_run_metadata() == ow.protos.RunMetadata()
    (graphs,), (stats,) = metadata.function_graphs, metadata.step_stats.dev_stats
    assert (stats.device, len(stats.node_stats)) == (full("CPU:1"), 3)
    assert "AddV2" in [node.op for node in graphs.pre_optimization_graph.node]
    assert {x.op for x in graphs.post_optimization_graph.node} == {"Placeholder", "Const", "Mul"}
    assert {node.device for node in graphs.partition_graphs[0].node} == {full("CPU:1")}


def test_run_metadata_sees_plain_ops_and_calls_by_name(context):
    context.add_function(function_of(ops.tanh, "f"))
    with context.collecting_run_metadata():
        ow.apply("f", [ops.raw.Neg(1.0)])
    metadata = context.export_run_metadata()
    assert [x.node_name for x in metadata.step_stats.dev_stats[0].node_stats] == ["Neg", "f"]
    assert len(metadata.function_graphs) == 1
