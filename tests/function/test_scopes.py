"""`name_scope` and `control_dependencies` apply to whatever is being built."""

import numpy as np

import opweave as ow
from opweave import ops


def test_scopes_in_a_trace_and_eagerly():
    v = ow.Variable(0.0)

    def f(x):
        first = x + 1
        with ow.name_scope("outer"), ow.name_scope("inner"):
            with ow.control_dependencies([first, v.assign_add(1.0), None]):
                y = ops.identity(x, name="y")
            if x > 0:
                with ow.control_dependencies([first, first.op] if hasattr(first, "op") else []):
                    y = y + v
        return y

    assert [float(run(ops.constant(1.0))) for run in (f, ow.trace(f))] == [2, 3]
    graph = ow.trace(f).get_concrete_function(np.float32(1)).graph
    assert [x.type for x in graph["outer/inner/y"].control_inputs] == ["AddV2", "ReadVariableOp"]
