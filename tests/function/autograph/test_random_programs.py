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


def check_transforms(seed):
    """Each example of a batch takes its own path, and forward mode agrees with reverse mode."""
    program, text = random_program(seed)
    examples = [[*map(ops.constant, x)] for x in random_arguments(seed)]

    def value(*arguments):
        return program(*arguments, Stateless())[0]

    batch = [ops.stack(column) for column in zip(*examples, strict=True)]
    expected = [value(*example) for example in examples]
    np.testing.assert_allclose(ow.vmap(value)(*batch), expected, rtol=1e-9, err_msg=text)

    @ow.trace
    def slope(x, *rest):
        return ow.jvp(lambda x: value(x, *rest), (x,), (np.float64(1),))[1]

    expected = [ow.grad(value)(*example) for example in examples]
    np.testing.assert_allclose([slope(*x) for x in examples], expected, atol=1e-9, err_msg=text)


class Stateless(int):
    """In place of the Variable, which the examples of a batch cannot each assign."""

    assign = assign_add = staticmethod(lambda value: None)


@pytest.mark.parametrize("seed", range(30, 33))
def test_vmap_and_jvp(seed):
    check_transforms(seed)
