"""Judge each element of a result by what rounding could do to that very element."""

import numpy as np

from opweave.opdefs.kernels import evaluate

_JITTER = 2e-4  # Its effects partly cancel, and in a few trials may do so almost wholly.
_TRIAL_PAIRS = 5
_UNDERFLOW = 1e-20


def _evaluate(graph, fetches, feeds, jitter, seed):
    rng, values = np.random.default_rng(seed), {}
    for op in graph:
        if op.type == "Placeholder":
            results = [feeds[op.outputs[0].name]]
        else:
            results = evaluate(op.binding, [values[x.name] for x in op.inputs])
        for tensor, value in zip(op.outputs, map(np.asarray, results), strict=True):
            if jitter and value.dtype == np.float32:
                value = value * (1 + jitter * (2 * rng.random(value.shape, np.float32) - 1))
            values[tensor.name] = np.asarray(value)
    return [values[x.name] for x in fetches]


def assert_within_rounding(results, graph, fetches, feeds):
    """Compare with the kernels, allowing what a slight jitter of every value does to them.

    So an element gets no allowance from inputs that it does not depend on, and a zero that the
    jitter leaves alone must be that zero, with its sign. The graph must have only pure ops.
    """
    with np.errstate(all="ignore"):
        exact = _evaluate(graph, fetches, feeds, 0, 0)
        trials = [
            _evaluate(graph, fetches, feeds, jitter, seed)
            for seed in range(_TRIAL_PAIRS)
            for jitter in (_JITTER, -_JITTER)
        ]
        for actual, expected, *others in zip(results, exact, *trials, strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            allowed = np.abs(np.stack(others) - expected).max(axis=0)
            is_right = np.abs(actual - expected) <= allowed + _UNDERFLOW
            is_right |= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            keeps_sign = (np.signbit(others) == np.signbit(expected)).all(axis=0) & (allowed == 0)
            is_right &= ~(keeps_sign & (np.signbit(actual) != np.signbit(expected)))
            assert is_right.all(), (
                f"{np.count_nonzero(~is_right)} of {actual.size} differ, such as "
                f"{actual[~is_right][:3]} for {expected[~is_right][:3]} ± {allowed[~is_right][:3]}"
            )


def _with_outliers(x, rng):
    x.flat[rng.integers(x.size, size=3)] *= 1e8
    return x


def _masked(x, rng):
    return np.where(rng.random((*x.shape[:-1], 1)) < 0.1, x, 0)


def _with_signed_zeros(x, rng):
    return x * (rng.random(x.shape) < 0.02)


HARD_INPUTS = {
    "outliers": _with_outliers,
    "sparse mask": _masked,
    "large offset": lambda x, rng: x + 1000,
    "signed zeros": _with_signed_zeros,
}


def hard_input(kind, x):
    """Turn ordinary noise into one of the HARD_INPUTS."""
    return HARD_INPUTS[kind](x.copy(), np.random.default_rng(x.shape))
