"""Run the shared cases with their nodes placed at random on three Ray workers.

Takes the path of the case runner, and then its arguments.
"""

import random
import runpy
import sys

import opweave as ow

CONFIG = ow.protos.ConfigProto(allow_soft_placement=True, isolate_session_state=True)
CHANGES_PER_GRAPH = 8
local_session = ow.Model.session


def devices_for(count, tasks, draw):
    """Runs of neighbours share a task, so that a large model does not take a message per node."""
    device = ""
    for _ in range(count):
        device = draw.choice(tasks) if draw.random() * count < CHANGES_PER_GRAPH else device
        yield device


def remote_session(model, **options):
    graph, tasks = model.graph, list(cluster.workers)
    draw = random.Random(len(graph))
    for op, device in zip(list(graph), devices_for(len(graph), tasks, draw), strict=True):
        op.device = device
    for definition in map(graph.library.get, graph.library):
        nodes = definition.function_def.node_def
        for node, device in zip(nodes, devices_for(len(nodes), tasks, draw), strict=True):
            node.device = device
        definition.bodies.clear()
    return local_session(model, CONFIG, target=cluster.target, **options)


if __name__ == "__main__":
    ow.Model.session = remote_session
    sys.argv = sys.argv[1:]
    with ow.remote.start_cluster({"worker": 3}) as cluster:
        runpy.run_path(sys.argv[0], run_name="__main__")
