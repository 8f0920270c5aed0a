"""Ops, functions and Sessions on workers choose the same device for a request."""

import pytest

import opweave as ow
from opweave import ops
from support.placement import MODES, REFUSED, outcome
from support.remote import FIRST, PS, SECOND, cpu

pytestmark = pytest.mark.ray


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ("/job:ps", cpu(PS)),
        ("/job:worker", cpu(FIRST)),
        ("/job:worker/device:CPU:1", cpu(FIRST, 1)),
        ("/task:1", cpu(SECOND)),
        ("/job:worker/task:5", REFUSED),
        ("/job:ps/device:CPU:7", REFUSED),
    ],
)
def test_all_modes_agree(context, cluster, device, expected):
    def compute(x):
        with ow.device(device):
            return ops.raw.Neg(x, name="placed")

    found = {mode: outcome(mode, compute, None, cluster.target) for mode in MODES}
    assert found == dict.fromkeys(MODES, REFUSED if expected == REFUSED else -1)
    for run in () if expected == REFUSED else (compute, ow.trace(compute)):
        assert run(ops.constant(1.0)).device == expected
        with ow.Graph().as_default() as graph:
            x = ops.placeholder("float32", [])
            y = run(x)
        options, metadata = ow.protos.RunOptions(trace_level="FULL_TRACE"), ow.protos.RunMetadata()
        with ow.Session(graph, target=cluster.target) as session:
            session.run(y, {x: 1}, options, metadata)
        stats = metadata.step_stats.dev_stats
        ran = [a.device for a in stats for b in a.node_stats if b.node_name.endswith("placed")]
        assert ran == [expected]
