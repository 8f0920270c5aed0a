"""Graphs in which a branch, loop or call has several effects, each on a variable of its own.

The function takes (x, y) and returns (a, b). `a` needs `x` and the write to `behind_a`, and `b`
needs only `y`. Outside, `x` needs the write to `behind_x`. Nothing reads the write to `loose`,
and that to `control` is a control output, if the function has one.
"""

import opweave as ow
from opweave import ops

VARIABLES = ("behind_x", "behind_a", "loose", "control")
USES = ("reader", "output", "target", "edge")
MARK = "_lower_using_switch_merge"


def _write(handle):
    return ops.raw.AssignVariableOp(handle, ops.constant(1))


def _function(name, build):
    with ow.Graph().as_default() as graph:
        inputs = [ops.placeholder("int32", [], name=x) for x in "xy"]
        inputs += [ops.placeholder("resource", [], name=x) for x in VARIABLES]
        outputs, controls = build(graph, *inputs)
        outputs = [ops.identity(x) for x in outputs]
    return ow.Function.from_graph(graph, name, inputs, outputs, control_outputs=controls)


def _effects(has_control_output):
    def build(graph, x, y, *handles):
        with graph.control_dependencies([_write(handles[1])]):
            a = ops.identity(x)
        _write(handles[2])
        controls = [_write(handles[3])] if has_control_output else []
        return [a, y + 1, *handles], controls

    return _function("effects", build)


def _node(graph, kind, function, inputs, is_marked, predicate):
    types = [x.dtype for x in inputs]
    attrs = {"Tin": types, "Tout": types}
    if kind == "If":
        attrs |= {"then_branch": function, "else_branch": function}
        inputs = [predicate(), *inputs]
    elif kind == "Case":
        attrs |= {"branches": [function, function]}
        inputs = [ops.cast(predicate(), "int32"), *inputs]
    elif kind == "While":
        test = _function("test", lambda graph, x, y, *handles: ([y < 2], []))
        attrs = {"T": types, "cond": test, "body": function}
    else:
        attrs["f"] = function
    attrs |= {MARK: True} if is_marked and kind != "StatefulPartitionedCall" else {}
    return graph.create_op(kind, inputs, attrs, name="node")


def build(kinds, use, *, is_marked=True, has_control_output=False, is_constant=False):
    """A graph, and what to fetch after running 'init'. `kinds` nests ops, outermost first."""
    function = _effects(has_control_output)
    for depth, kind in enumerate(kinds[:0:-1]):

        def nested(graph, *inputs, kind=kind, inner=function):
            node = _node(graph, kind, inner, inputs, is_marked, lambda: inputs[1] < 5)
            return node.outputs, [node] if has_control_output else []

        function = _function(f"level_{depth}", nested)
    with ow.Graph().as_default() as graph:
        handles = [
            ops.raw.VarHandleOp(dtype="int32", shape=[], shared_name=x, name=x) for x in VARIABLES
        ]
        with graph.control_dependencies([ops.raw.AssignVariableOp(x, 0) for x in handles]):
            ops.raw.NoOp(name="init")
        for name, handle in zip(VARIABLES, handles, strict=True):
            ops.raw.ReadVariableOp(handle, dtype="int32", name=f"read_{name}")
        y = ops.placeholder("int32", [], name="y")
        with graph.control_dependencies([_write(handles[0])]):
            x = ops.identity(y)
        predicate = (lambda: ops.constant(True)) if is_constant else (lambda: y < 5)
        node = _node(graph, kinds[0], function, [x, y, *handles], is_marked, predicate)
        ops.identity(node.outputs[1], name="reader")
        with graph.control_dependencies([node]):
            ops.identity(y, name="edge")
    fetches = {"reader": "reader:0", "output": "node:1", "target": "node", "edge": "edge:0"}
    return graph, fetches[use]


def written(session, fetch):
    """The variables that one run writes to."""
    session.run("init")
    session.run(fetch, {"y:0": 0})
    return {name for name in VARIABLES if session.run(f"read_{name}:0")}
