"""Small ways to write and look at graphs."""

import contextlib

import pytest
from google.protobuf import text_format

import opweave as ow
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
