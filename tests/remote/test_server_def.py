"""What needs no Ray."""

import pytest
from google.protobuf import text_format

import opweave as ow
from opweave.remote.server_def import as_server_def, tasks_of
from support.graphs import refused

JOBS = {"ps": ["a:1"], "worker": {0: "b:1", 7: "[::1]:2"}}


def test_every_form_gives_the_same_message():
    config = ow.protos.ConfigProto(isolate_session_state=True)
    message = ow.remote.server_def(JOBS, "worker", 7, config=config)
    assert (message.job_name, message.task_index, message.protocol) == ("worker", 7, "grpc")
    assert message.default_session_config.isolate_session_state
    assert tasks_of(message.cluster) == {
        "/job:ps/replica:0/task:0": "a:1",
        "/job:worker/replica:0/task:0": "b:1",
        "/job:worker/replica:0/task:7": "[::1]:2",
    }
    as_dict = {"cluster": JOBS, "job_name": "worker", "task_index": 7, "config": config}
    for form in (message.SerializeToString(), text_format.MessageToString(message), as_dict):
        assert as_server_def(form) == message


@pytest.mark.tensorflow
def test_tensorflows_message_is_accepted(tf):
    theirs = tf.train.ServerDef(
        cluster=tf.train.ClusterSpec(JOBS).as_cluster_def(),
        job_name="worker",
        task_index=7,
        protocol="grpc",
        port=5,
    )
    theirs.cluster_device_filters.jobs.add(name="ps").tasks[0].device_filters.append("/job:ps")
    for form in (theirs, str(theirs)):
        assert tf.train.ServerDef.FromString(as_server_def(form).SerializeToString()) == theirs


@pytest.mark.parametrize(
    ("value", "mention"),
    [
        (b"\xff\xff", "ServerDef"),
        ("job_nam: 'x'", "job_nam"),
        (3, "ServerDef"),
        ({"worker": ["a:1"]}, "'cluster' and 'job_name'"),
        ({"cluster": JOBS, "job_name": "chief"}, "lacks this task"),
        ({"cluster": JOBS, "job_name": "worker", "task_index": 1}, "/task:7"),
        ({"cluster": JOBS, "job_name": "ps", "task_index": "0"}, "integers"),
        ({"cluster": {"w": "a:1"}, "job_name": "w"}, "a list"),
        ({"cluster": {"w": ["a"]}, "job_name": "w"}, "'host:port'"),
        ({"cluster": {"w": [1]}, "job_name": "w"}, "strings"),
        ({"cluster": {"w": ["a:1", "A:1"]}, "job_name": "w"}, "both at a:1"),
        ({"cluster": {"w": {-1: "a:1"}}, "job_name": "w"}, "index"),
        ({"cluster": {"w/1": ["a:1"]}, "job_name": "w/1"}, "'w/1'"),
        ("cluster { job { name: 'w' tasks { value: 'a:1' } } } job_name: 'w' protocol: 'x'", "'x'"),
    ],
)
def test_a_malformed_one_is_refused_and_changes_nothing(value, mention):
    with ow.Context() as context:
        before = context.list_devices()
        with refused(mention):
            context.set_server_def(value)
        assert context.list_devices() == before


def test_a_context_must_be_set_before_it_is_updated_or_asked():
    with ow.Context() as context:
        with refused("set_server_def", code=ow.Code.FAILED_PRECONDITION):
            context.update_server_def(ow.remote.server_def(JOBS, "ps"))
        with refused("set_server_def", code=ow.Code.FAILED_PRECONDITION):
            context.is_alive("/job:ps/task:0")


def test_a_cluster_of_one_only_renames_the_devices():
    with ow.Context(cpus=2, placement_policy="explicit") as context, context.as_default():
        old, variable = ow.ops.constant(2.0), ow.Variable(1.0)
        context.set_server_def(ow.remote.server_def({"chief": {3: "a:1"}}, "chief", 3))
        names = [f"/job:chief/replica:0/task:3/device:CPU:{number}" for number in range(2)]
        assert [device.name for device in context.list_devices()] == names
        assert (old + variable).device == names[0]
        assert float(ow.trace(lambda x: x * variable)(old)) == 2
        assert context.is_alive("/job:chief/task:3")
        with refused("no device", "/job:chief"), ow.device("/job:localhost"):
            old + 1


@pytest.mark.parametrize(
    "jobs", [{}, {"worker": 0}, {"worker": -1}, {"localhost": 1}, {"a b": 1}, 2]
)
def test_a_mistake_in_the_jobs_starts_nothing(jobs):
    with refused():
        ow.remote.start_cluster(jobs)
