"""A graph with seeded damage gives a result or an `opweave.Error`, and survives a save."""

import contextlib

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.tolerant_import import load_graph
from opweave.ops import raw
from support.draw import Draw

FEEDS = {"x:0": np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 4, 4, 2)}


@pytest.fixture(scope="module")
def original():
    draw = Draw("model", 0)
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 4, 4, 2], "x")
        padded = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        conv = ops.conv2d(padded, draw.array([3, 3, 2, 3]), 1, "VALID")
        norm = raw.FusedBatchNormV3(conv, *[draw.array([3], low=1)] * 4, is_training=False).y
        rows = ops.reshape(ops.transpose(ops.max_pool2d(norm, 2, 2, "SAME"), [0, 2, 1, 3]), [-1, 3])
        step = ow.trace(lambda a, b: ow.cond(a[0] > 0, lambda: ops.tanh(a + b), lambda: a * b))
        states = ow.scan(step, rows) @ draw.array([3, 3])
        false, true = raw.Switch(states, ops.reduce_sum(states) > 0)
        entered = raw.Enter(raw.Merge([-false, ops.gather(true, [1, 0])]).output, frame_name="f")
        head = raw.Merge([entered, entered]).output
        done, going = raw.Switch(
            head, raw.LoopCond(ops.size(head) < raw.Enter(20, frame_name="f", is_constant=True))
        )
        head.op.update_input(
            1,
            raw.NextIteration(
                raw.ConcatV2([going, going], raw.Enter(0, frame_name="f", is_constant=True))
            ),
        )
        ops.identity(raw.Exit(done), name="y")
    assert ow.Session(graph).run("y:0", FEEDS).size >= 20
    return graph.as_graph_def().SerializeToString()


def damage(graph_def, draw):
    nodes = draw.choice(
        [graph_def.node] * 3 + [x.node_def for x in graph_def.library.function if x.node_def]
    )
    node, other = draw.choice(nodes), draw.choice(nodes)
    kind = draw.choice(
        ["rewire", "rewire", "drop input", "control", "op", "remove", "attr", "attr", "value"]
    )
    if kind == "rewire" and node.input and other.input:
        node.input[draw.integer(0, len(node.input) - 1)] = draw.choice(other.input)
    elif kind == "drop input" and node.input:
        node.input.pop()
    elif kind == "control":
        node.input.append(f"^{other.name}")
    elif kind == "op":
        node.op = other.op
    elif kind == "remove":
        nodes.remove(node)
    elif kind == "attr" and node.attr and other.attr:
        name = draw.choice(sorted(node.attr))
        value = node.attr[name]
        if value.list.i:
            value.list.i[draw.integer(0, len(value.list.i) - 1)] = draw.integer(-1, 3)
        else:
            value.CopyFrom(
                other.attr[name if name in other.attr else draw.choice(sorted(other.attr))]
            )
    elif constants := [x.attr["value"].tensor for x in nodes if "value" in x.attr]:
        tensor = draw.choice(constants)
        tensor.ClearField("tensor_content")
        tensor.int_val[:] = [draw.choice([-2, -1, 0, 1, 7]) for _ in range(3)]


@contextlib.contextmanager
def succeeds_or_is_refused():
    try:
        yield
    except ow.Error as error:
        assert error.code != ow.Code.INTERNAL, error


@pytest.mark.parametrize("seed", [*range(100), 243, 705, 950])
def test_damage_is_reported_and_nothing_is_lost(original, seed):
    draw, graph_def = Draw("damage", seed), ow.protos.GraphDef.FromString(original)
    for _ in range(draw.integer(1, 2)):
        damage(graph_def, draw)
    data = graph_def.SerializeToString()
    with succeeds_or_is_refused():
        ow.Graph().import_graph_def(data)
    graph = load_graph(ow.protos.GraphDef.FromString(data))
    assert graph.as_graph_def() == graph_def
    config = ow.protos.ConfigProto(operation_timeout_in_ms=100)
    for options in ({"optimize": False}, {"backend": "native" if seed % 10 == 0 else "numpy"}):
        session = ow.Session(graph, config, **options)
        for _ in range(3):
            with succeeds_or_is_refused():
                session.run("y:0", FEEDS)
