"""Small ways to write and look at graphs."""

import contextlib

import pytest
from google.protobuf import text_format

import opweave as ow
from opweave import ops
from opweave.graph.tolerant_import import load_graph

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"


def parsed(text, message="GraphDef"):
    return text_format.Parse(text, getattr(ow.protos, message)())


def node(name, op, *inputs, attrs=FLOAT):
    listed = " ".join(f"input: '{source}'" for source in inputs)
    return f"node {{ name: '{name}' op: '{op}' {listed} {attrs} }}"


def feed(name, more=""):
    return node(
        name, "Placeholder", attrs=f"attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }} {more}"
    )


def graph_def(*nodes, producer=2474):
    return parsed(" ".join(nodes) + f" versions {{ producer: {producer} }}")


def loaded(*nodes):
    """As `opweave.load` would give it."""
    return load_graph(graph_def(*nodes))


@contextlib.contextmanager
def refused(*mentions, code=ow.Code.INVALID_ARGUMENT):
    with pytest.raises(ow.Error) as refusal:
        yield refusal
    assert refusal.value.code == code, refusal.value
    for word in mentions:
        assert word in str(refusal.value)


def planned(session, fetches, feeds=None):
    """The nodes that a run executes, after optimizing."""
    metadata = ow.protos.RunMetadata()
    session.run(fetches, feeds, ow.protos.RunOptions(output_partition_graphs=True), metadata)
    return [node for partition in metadata.partition_graphs for node in partition.node]


def planned_types(session, fetches, feeds=None):
    kinds = [node.op for node in planned(session, fetches, feeds)]
    return sorted(kind for kind in kinds if kind not in ("Const", "Placeholder"))


def loop(frame, condition, body, starts, constants=(), *, with_loop_cond=True):
    """A loop as TensorFlow 1 builds it. Without LoopCond it is legal, but unusual."""
    enters = [ops.raw.Enter(x, frame_name=frame) for x in starts]
    fixed = [ops.raw.Enter(x, frame_name=frame, is_constant=True) for x in constants]
    merges = [ops.raw.Merge([x, x]).output for x in enters]
    test = condition(*merges, *fixed)
    test = ops.raw.LoopCond(test) if with_loop_cond else test
    switches = [ops.raw.Switch(x, test) for x in merges]
    for merge, value in zip(
        merges, body(*[ops.identity(x.output_true) for x in switches], *fixed), strict=True
    ):
        merge.op.update_input(1, ops.raw.NextIteration(value))
    return [ops.raw.Exit(x.output_false) for x in switches]
