"""The RunMetadata of a context: the timing of each op, and the graphs of the functions it calls."""

from __future__ import annotations

import weakref
from time import time_ns

from ..function.bodies import body_of
from ..function.inlining import with_definitions
from ..graph.body import Body
from ..graph.branching import CALLS
from ..graph.export import write_node
from ..graph.graph import Graph
from ..graph.library import Definition
from ..graph.rewrites.draft import Options
from ..schemas import protos
from ..schemas.attrs import FunctionRef
from ..schemas.concurrency import Lock
from ..session.observed import Timing, add_timing
from ..session.plan.passes import optimize
from .devices.protocol import Device
from .op import Op


class MetadataCollector:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._metadata = protos.RunMetadata()
        self._described: weakref.WeakSet[Graph] = weakref.WeakSet()
        self._lock = Lock()

    def add(self, op: Op, device: Device, start_ns: int) -> None:
        end_ns, body = time_ns(), _body_of(op)
        with self._lock:
            timing = Timing(op.type, op.type, start_ns, end_ns)
            add_timing(self._metadata.step_stats, device.name, timing)
            if body is not None and body.graph not in self._described:
                self._described.add(body.graph)
                graphs = self._metadata.function_graphs.add()
                _write(body, graphs.pre_optimization_graph)
                facts = [tensor.fact.without_value() for tensor in body.inputs]
                _write(optimize(body, facts, self._options), graphs.post_optimization_graph)
                partition = graphs.partition_graphs.add()
                partition.CopyFrom(graphs.post_optimization_graph)
                for node in partition.node:
                    node.device = device.name

    def take(self) -> protos.RunMetadata:
        with self._lock:
            metadata, self._metadata = self._metadata, protos.RunMetadata()
            self._described.clear()
        return metadata


def _body_of(op: Op) -> Body | None:
    library = op.context.library
    if isinstance(op.callee, Definition):
        return body_of(FunctionRef("", None, op.callee), library)
    if op.function is None and op.type not in CALLS:
        return None
    return body_of(with_definitions(op.binding, library).attrs["f"], library)


def _write(body: Body, graph_def: protos.GraphDef) -> None:
    graph_def.versions.producer = body.graph.versions.producer
    for op in (*[tensor.op for tensor in body.inputs], *body.operations()):
        write_node(op, graph_def.node.add())
