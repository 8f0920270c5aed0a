import pytest

import opweave as ow
from opweave import ops
from support.graphs import feed, loaded, parsed, refused

CPU = "/job:localhost/replica:0/task:0/device:CPU:"
TWO_CPUS = "device_count { key: 'CPU' value: 2 }"


def session_with(graph, text=""):
    return ow.Session(graph, parsed(text, "ConfigProto"))


def metadata_of(session, fetches, text):
    metadata = ow.protos.RunMetadata()
    session.run(fetches, options=parsed(text, "RunOptions"), run_metadata=metadata)
    return metadata


def test_devices_are_listed(graph):
    devices = session_with(graph, TWO_CPUS).list_devices()
    assert [(x.name, x.device_type) for x in devices] == [(f"{CPU}0", "CPU"), (f"{CPU}1", "CPU")]
    assert all(x.incarnation and x.memory_limit_bytes for x in devices)


def test_placement_covers_the_whole_graph(graph):
    one = ops.constant(1)
    graph.create_op("NoOp", name="pinned", device="/device:GPU:0")
    with refused("'pinned'", "GPU:0", "allow_soft_placement"):
        ow.Session(graph).run(one)
    for text in ("allow_soft_placement: true", "graph_options { place_pruned_graph: true }"):
        assert session_with(graph, text).run(one) == 1


def test_a_loaded_nodes_device_is_only_a_hint():
    graph = loaded(feed("a", "device: '/device:GPU:7'"), feed("b", "device: 'nonsense//:'"))
    assert ow.Session(graph).run("a:0", {"a:0": 1}) == 1


def test_one_group_cannot_be_on_two_devices(graph):
    with graph.device("/cpu:1"):
        variable = ow.Variable(1)
    with graph.device("/cpu:0"):
        ops.constant(1).op.colocate_with(variable.handle.op)
    with refused("must be with"):
        session_with(graph, TWO_CPUS).run(variable.initializer)


def test_a_read_goes_to_its_variable_wherever_it_asks_to_be(graph, capsys):
    with graph.device("/cpu:1"):
        variable = ow.Variable(7)
    with graph.device("/cpu:0"):
        read = variable.read_value()
    config = ow.protos.ConfigProto(device_count={"CPU": 2}, log_device_placement=True)
    session = ow.Session(graph, config)
    session.run(variable.initializer)
    assert session.run(read) == 7
    assert capsys.readouterr().err.splitlines()[-1].endswith("device:CPU:1")


def test_run_metadata_has_timings_and_a_graph_for_each_device(graph, capsys):
    first = ops.random_uniform([], name="first")
    with graph.device("CPU:1"):
        second = ops.negative(first, name="second")
    session = session_with(graph, f"{TWO_CPUS} log_device_placement: true")
    metadata = metadata_of(session, second, "trace_level: FULL_TRACE output_partition_graphs: true")
    timed = {
        x.device: [node.node_name for node in x.node_stats] for x in metadata.step_stats.dev_stats
    }
    assert timed[f"{CPU}1"] == ["second"] and timed[f"{CPU}0"]
    assert [node.name for node in metadata.partition_graphs[1].node] == ["second"]
    assert f"'second' ('Neg') is on {CPU}1" in capsys.readouterr().err
    assert metadata_of(session, second, "") == ow.protos.RunMetadata()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_timeout_ends_an_endless_loop(graph, backend):
    forever = ow.while_loop(lambda x: x >= 0, lambda x: x * 0.5 + 1, [1.0])
    config = parsed("operation_timeout_in_ms: 20", "ConfigProto")
    with refused("20 ms", code=ow.Code.DEADLINE_EXCEEDED):
        ow.Session(graph, config, backend=backend).run(forever)
    with refused("10 ms", code=ow.Code.DEADLINE_EXCEEDED):
        metadata_of(ow.Session(graph, backend=backend), forever, "timeout_in_ms: 10")
