import sys

import numpy as np
import pytest

import opweave as ow
from opweave import ops

SPEC = ow.TensorSpec([])


def nested(depth):
    @ow.trace
    def add_ones(x, count):
        return add_ones(x, count - 1) + 1 if count else x * x

    return add_ones.get_concrete_function(SPEC, depth)


def test_calls_nest_deeper_than_pythons_stack_allows():
    limit, function = sys.getrecursionlimit(), nested(200)
    with ow.Graph().as_default() as graph:
        y = function(x := ops.placeholder("float32", []))
        (slope,) = ow.gradients(y, [x])
    assert ow.Session(graph).run([y, slope], {x: 3}) == [209, 6]
    assert sys.getrecursionlimit() == limit


def test_tracing_without_end_meets_the_call_depth(monkeypatch):
    monkeypatch.setattr(ow.limits, "call_depth", 100)
    limit = sys.getrecursionlimit()
    with pytest.raises(ow.ResourceExhaustedError, match=r"(?s)traced functions nest.*call_depth"):
        nested(-1)
    assert sys.getrecursionlimit() == limit


def test_only_a_graph_that_is_looked_at_lists_the_functions_inside_its_callees():
    function = nested(20)
    graph = function.as_definition().body.graph
    assert len(graph.library) == 1
    assert len(function.graph.library) == 20
    copy = ow.Graph()
    copy.import_graph_def(function.graph.as_graph_def())
    assert ow.Session(copy).run(copy["AddV2:0"], {"x:0": np.float32(2)}) == 24
