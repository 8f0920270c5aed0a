"""Runs one computation in each mode of execution, to compare how they place it."""

import numpy as np

import opweave as ow
from opweave import ops

REFUSED = "refused"
ONE = np.float32(1)


def _in_session(compute, config, target):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [])
        y = compute(x)
    with ow.Session(graph, config, target=target) as session:
        return session.run(y, {x: ONE})


def _node_by_node(compute):
    packed = ow.eager.current_context().pack([ops.constant(ONE)])  # It rules out a single plan.
    return ow.trace(lambda x: compute(x + 0))(packed)


def _in_branch(compute):
    return ow.trace(lambda x: ow.cond(x > 0, lambda: compute(x), lambda: x))


MODES = {
    "op": lambda compute, *_: compute(ops.constant(ONE)),
    "function": lambda compute, *_: ow.trace(compute)(ONE),
    "function, node by node": lambda compute, *_: _node_by_node(compute),
    "branch": lambda compute, *_: _in_branch(compute)(ONE),
    "graph": _in_session,
    "function in a graph": lambda compute, *rest: _in_session(ow.trace(compute), *rest),
    "branch in a graph": lambda compute, *rest: _in_session(_in_branch(compute), *rest),
}


def outcome(mode, compute, config, target=""):
    """What `compute` gives for 1.0, or REFUSED. Eager modes use the current context."""
    try:
        return np.asarray(MODES[mode](compute, config, target)).item()
    except (ow.InvalidArgumentError, ow.NotFoundError) as error:
        assert "no device" in str(error) or "no kernel" in str(error), error
        return REFUSED
