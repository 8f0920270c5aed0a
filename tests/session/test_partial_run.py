import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused


@pytest.fixture
def steps(graph):
    a, b = ops.placeholder("int32", [], "a"), ops.placeholder("int32", [], "b")
    ops.add(ops.add(a, 2, name="first"), b, name="second")
    session = ow.Session(graph)
    handle = session.partial_run_setup(["first:0", "second:0"], ["a:0", "b:0"])
    return lambda fetches, feeds=None: session.partial_run(handle, fetches, feeds)


def test_steps_share_intermediate_values(steps):
    assert steps("first:0", {"a:0": 1}) == 3
    assert steps("second:0", {"b:0": 4}) == 7
    with refused("is over"):
        steps("second:0")


def test_a_refused_step_loses_nothing(steps):
    with refused("'b:0'", "not fed yet"):
        steps("second:0", {"a:0": 1})
    assert steps("first:0", {"a:0": 1}) == 3
    for fetch, feeds, mention in (
        ("first:0", {}, "second time"),
        ("second:0", {"a:0": 1}, "second time"),
        ("a:0", {}, "without declaring"),
        ("second:0", {"first:0": 1}, "without declaring"),
    ):
        with refused(mention):
            steps(fetch, feeds)
    assert steps("second:0", {"b:0": 4}) == 7


def test_each_node_runs_once(graph):
    noise = ops.random_uniform([])
    same, target = noise + 0, ops.no_op()
    session = ow.Session(graph)
    handle = session.partial_run_setup([noise, same, target])
    assert session.partial_run(handle, noise) == session.partial_run(handle, [same, target])[0]


def test_a_node_that_fails_does_so_each_time_that_it_is_needed(graph):
    index = ops.placeholder("int32", [])
    item, session = ops.gather([1, 2], index), ow.Session(graph)
    handle = session.partial_run_setup([item], [index])
    for feeds in ({index: 5}, {}):
        with refused("GatherV2", "5 is not in"):
            session.partial_run(handle, item, feeds)
