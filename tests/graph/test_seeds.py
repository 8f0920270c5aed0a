import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.seam import current_handler


@pytest.fixture(autouse=True)
def unseeded():
    yield
    ow.set_seed(None)


def draws(seed, set_seed, uniform, trace, cond):
    set_seed(seed)
    pair = trace(lambda: [uniform([2]), uniform([2], seed=3), uniform([2])])
    nested = trace(lambda: cond(uniform([]) < 2, lambda: uniform([2]), lambda: uniform([2]) + 1))
    found = [uniform([2]), uniform([2]), uniform([2], seed=0), uniform([2], seed=0)]
    found += [*pair(), *pair(), nested(), nested()]
    set_seed(seed)
    return np.array([*found, uniform([2]), uniform([2], seed=0), *pair()])


def ours(seed):
    return draws(seed, ow.set_seed, ops.random_uniform, ow.trace, ow.cond)


@pytest.mark.tensorflow
@pytest.mark.parametrize("seed", [0, 1234, -(2**40)])
def test_the_sequences_are_tensorflows(tf, seed):
    theirs = draws(seed, tf.random.set_seed, tf.random.uniform, tf.function, tf.cond)
    tf.random.set_seed(None)
    np.testing.assert_array_equal(ours(seed), theirs)


def test_a_seed_repeats_eager_ops_and_traces():
    first = ours(5)
    assert np.array_equal(first, ours(5)) and not np.isin(first, ours(6)).any()
    assert len(np.unique(first[:4])) == 8 and np.array_equal(first[-3:], first[4:7])


def test_a_graph_has_its_own_seed_and_sessions_go_on():
    with ow.Graph().as_default() as graph:
        ow.set_seed(1)
        values = [ops.random_normal([]), ops.random_normal([])]
    session = ow.Session(graph)
    first = session.run(values)
    ow.set_seed(1)
    assert first[0] != first[1] and session.run(values) != first == ow.Session(graph).run(values)


def test_eager_draws_leave_no_state_behind():
    with ow.Context() as context, context.as_default():
        ow.set_seed(1)
        assert len({float(ops.random_normal([])) for _ in range(20)}) == 20
        assert current_handler()._cpu.functions.runtime._node_state.values() == []
