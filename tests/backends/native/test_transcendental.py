"""The accuracy of the inline functions, in units in the last place."""

import itertools
import math

import numpy as np
import pytest
import scipy.special

from opweave import ops
from support.native_checks import run_both

# Where long double is no wider than float64, the reference has an error of its own.
SLACK = float(np.finfo(np.longdouble).eps == np.finfo(np.float64).eps)
FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])


def from_math(function):
    return lambda x: np.vectorize(function)(x.astype(np.float64))


REFERENCES = {
    "Exp": (np.exp, 1.5),
    "Expm1": (np.expm1, 2.5),
    "Log": (np.log, 1.5),
    "Log1p": (np.log1p, 3),
    "Tanh": (np.tanh, 6),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "Softplus": (lambda x: np.logaddexp(x, 0), 4),
    "Sinh": (np.sinh, 3),
    "Cosh": (np.cosh, 2),
    "Asinh": (np.arcsinh, 4),
    "Acosh": (np.arccosh, 4),
    "Atanh": (np.arctanh, 4),
    "Erf": (from_math(math.erf), 6),
    "Erfc": (from_math(math.erfc), 6),
    "Asin": (np.arcsin, 3),
    "Acos": (np.arccos, 3),
    "Atan": (np.arctan, 2.5),
}
PERIODIC = {"Sin": (np.sin, 2), "Cos": (np.cos, 2), "Tan": (np.tan, 4)}


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2, 3, limits.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def arguments(dtype):
    """Numbers of every size, with more near 1 and where exp overflows."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    edge = np.log(limits.max)
    sizes = [
        np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp, 1500)),
        *(rng.uniform(0, top, 1500) for top in (1, 4, 30, 1.06 * edge)),
        1 + rng.choice([-1, 1], 500) * np.exp2(rng.uniform(-limits.nmant, 0, 500)),
        edge + rng.uniform(-2, 2, 200),
    ]
    x = np.concatenate(sizes).astype(dtype)
    return np.concatenate([x, -x, special_values(dtype)])


def assert_within(units, ours, reference, *inputs, name="", floor=0.0):
    """Also compare infinities, NaNs and signs. Errors below `floor` do not count."""
    with np.errstate(all="ignore"):
        exact = reference(*(x.astype(np.longdouble) for x in inputs))
        rounded = exact.astype(ours.dtype)
        error = np.maximum(np.abs(ours - exact) - floor, 0)
        error /= np.spacing(np.nextafter(np.abs(rounded), 0))
    is_finite, is_number = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(ours[~is_finite], rounded[~is_finite], name)
    np.testing.assert_array_equal(np.signbit(ours[is_number]), np.signbit(rounded[is_number]), name)
    assert error[is_finite].max() <= units + SLACK, name


def native(build, *arrays):
    actual, expected, seen = run_both(build, *arrays)
    assert (seen.completed, seen.reasons) == ([True], {})
    return actual, expected


@FLOATS
def test_functions_are_within_a_few_units_of_the_last_place(dtype):
    x, limits = arguments(dtype), np.finfo(dtype)
    actual, _ = native(lambda x: [getattr(ops.raw, name)(x) for name in REFERENCES], x)
    for (name, (reference, units)), ours in zip(REFERENCES.items(), actual, strict=True):
        floor = 2 * limits.tiny if name == "Sigmoid" else 0
        assert_within(units, ours, reference, x, name=name, floor=floor)


@pytest.mark.parametrize(("dtype", "largest"), [("float32", 2.0**20), ("float64", 2.0**40)])
def test_angles_keep_their_digits_near_multiples_of_a_right_angle(dtype, largest):
    x = arguments(dtype)
    turns = np.unique(np.geomspace(1, largest / 2, 3000).round())
    x = np.append(x[~np.isfinite(x) | (np.abs(x) <= largest)], (turns * np.pi / 2).astype(dtype))
    actual, _ = native(lambda x: [getattr(ops.raw, name)(x) for name in PERIODIC], x)
    for (name, (reference, units)), ours in zip(PERIODIC.items(), actual, strict=True):
        assert_within(units, ours, reference, x, name=name)


@FLOATS
def test_functions_of_two_arguments(dtype):
    rng, x = np.random.default_rng(1), arguments(dtype)
    with np.errstate(all="ignore"):  # These powers cover the type's whole range.
        far = rng.uniform(-1.1, 1.1, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    whole = np.array(list(itertools.product(range(-12, 13), range(-3, 16)))).T
    special = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    pairs = [(x, rng.permutation(x)), (np.abs(x), far), (x, far.round()), special, whole]
    x, y = np.concatenate(pairs, axis=1).astype(dtype)
    (power, angle), _ = native(lambda x, y: (ops.pow(x, y), ops.raw.Atan2(x, y)), x, y)
    assert_within(1.5, power, np.power, x, y)
    assert_within(2.5, angle, np.arctan2, x, y)
    for base, exponent, ours in zip(*whole.tolist(), power[-whole.shape[1] :], strict=True):
        if exponent >= 0 and abs(base**exponent) <= 1 / np.finfo(dtype).eps:
            assert ours == base**exponent


def digamma(x):
    """scipy's loses its digits near negative poles."""
    with np.errstate(all="ignore"):
        reflected = scipy.special.psi(1 - x) - np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.where(x < 0, reflected, scipy.special.psi(x))


@FLOATS
def test_gamma_functions(dtype):
    x, eps = arguments(dtype), np.finfo(dtype).eps
    x = np.append(x, np.arange(-9, 9, 0.5, dtype))
    x = x[~((np.abs(x) < np.finfo(dtype).tiny) & (x != 0))]  # scipy overflows there.
    actual, expected = native(lambda x: (ops.raw.Lgamma(x), ops.raw.Digamma(x)), x)
    references = scipy.special.gammaln, digamma
    for ours, theirs, reference in zip(actual, expected, references, strict=True):
        is_finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~is_finite], theirs[~is_finite])
        ours, points = ours[is_finite], x[is_finite].astype(np.float64)
        exact = reference(points)
        # Near the zeros of negative arguments, two terms cancel. scipy's lgamma does so near 1.
        is_loose = (points < 0) | (dtype == "float64" and reference is scipy.special.gammaln)
        allowed = 12 * eps * (np.abs(exact) + is_loose * np.log(np.abs(points) + 2))
        assert (np.abs(ours - exact) <= allowed).all()


@FLOATS
def test_remainders_are_exact(dtype):
    rng, special = np.random.default_rng(2), [0.0, -0.0, 1, -1, 0.1, np.inf, -np.inf, np.nan]
    y = (rng.uniform(0.1, 3, 2000) * rng.choice([-1, 1], 2000)).astype(dtype)
    pairs = [(y * rng.integers(-999, 999, y.size), y), (rng.normal(0, 99, y.size), y)]
    pairs.append(np.array(list(itertools.product(special, repeat=2))).T)
    x, y = np.concatenate(pairs, axis=1).astype(dtype)
    for ours, theirs in zip(*native(lambda x, y: (x % y, x // y), x, y), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(*np.signbit([ours, theirs])[:, ~np.isnan(theirs)])
