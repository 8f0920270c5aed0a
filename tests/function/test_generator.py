import numpy as np
import pytest

import opweave as ow
from support.graphs import refused


def draws(kind, seed, trace):
    generator = kind.from_seed(seed)
    found = [generator.normal([2, 3], 1.0, 2.0), generator.uniform([]), generator.skip(5)]
    step = trace(lambda: generator.uniform([3], -1, 4, "float64"))
    found += [step(), step(), generator.truncated_normal([5]), generator.make_seeds(2)]
    found += [generator.uniform([4], 2, 9, "int32"), generator.uniform([2], None, None, "int64")]
    found += [x.normal([2]) for x in generator.split(2)]
    found += [kind.from_seed(0).state, generator.state.numpy()]
    generator.reset_from_seed(seed)
    return [np.asarray(x) for x in [*found, generator.uniform_full_int([2])]]


@pytest.mark.tensorflow
@pytest.mark.parametrize("seed", [1, -3, 2**130 + 2**63 + 5, [7, 8], np.int32([1, 2, 3, 4])])
def test_it_draws_what_tensorflows_does(tf, seed):
    theirs = draws(tf.random.Generator, seed, tf.function)
    for ours, expected in zip(draws(ow.Generator, seed, ow.trace), theirs, strict=True):
        assert ours.dtype == expected.dtype
        np.testing.assert_allclose(ours, expected, rtol=1e-5 * (ours.dtype.kind == "f"))


def test_traces_and_eager_code_share_one_sequence():
    for traced, eager in zip(
        draws(ow.Generator, 4, ow.trace), draws(ow.Generator, 4, lambda f: f), strict=True
    ):
        np.testing.assert_array_equal(traced, eager)


def test_a_state_can_be_copied_and_put_back():
    generator = ow.Generator.from_non_deterministic_state()
    twin, state = ow.Generator.from_state(generator.state), generator.state.numpy()
    first = float(generator.normal([]))
    assert first == float(twin.normal([])) != float(generator.normal([]))
    generator.reset(state)
    assert float(generator.normal([])) == first
    with refused("integers"):
        ow.Generator.from_seed(1.5)
