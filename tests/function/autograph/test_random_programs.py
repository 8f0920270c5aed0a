"""Random Python programs give the same results, effects and gradients eagerly and traced."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.python_programs import random_arguments, random_program


def check(seed, transform=lambda f: f):
    program, text = random_program(seed)
    state = ow.Variable(0)
    function = transform(program)
    traced = ow.trace(function)
    for arguments in random_arguments(seed):
        outcomes = []
        for run in (function, traced):
            state.assign(1)
            result = run(*map(ops.constant, arguments), state)
            outcomes.append(np.hstack([*ow.nest.flatten(result), state.numpy()]))
        np.testing.assert_allclose(*outcomes, rtol=1e-9, atol=1e-12, err_msg=text)
    assert traced.trace_count == 1


def with_gradients(program):
    return ow.value_and_grad(program, (0, 1, 3), has_aux=True)


@pytest.mark.parametrize("seed", range(20))
def test_results_and_effects(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(20, 26))
def test_gradients(seed):
    check(seed, with_gradients)
