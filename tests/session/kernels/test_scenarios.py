"""Datasets, queues and other ops with state give TensorFlow's outcomes, run after run."""

import pytest

import opweave as ow
from support import scenarios

RECORDED = scenarios.recorded()
each_scenario = pytest.mark.parametrize("key", scenarios.SCENARIOS)


def outcomes(key, folder, seed=0):
    graph, steps = scenarios.built(key, folder, seed)
    with ow.Session(graph, ow.protos.ConfigProto(operation_timeout_in_ms=60_000)) as session:
        return scenarios.outcomes(session, steps, folder)


@each_scenario
def test_gives_the_recorded_outcomes(key, tmp_path):
    assert outcomes(key, tmp_path) == RECORDED[key]


@pytest.mark.tensorflow
@each_scenario
def test_agrees_with_tensorflow_on_another_seed(key, tmp_path):
    assert outcomes(key, tmp_path, 1) == scenarios.tensorflows_outcomes(key, tmp_path, 1)
