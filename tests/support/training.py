"""Run the same code on Variables under several back ends."""

import numpy as np

import opweave as ow

MODES = ["eager", "general", "numpy", "native"]


def in_mode(mode):
    """A context, and what to wrap a step in. 'general' is a trace's plan before it specialises."""
    context = ow.Context(backend="native" if mode == "native" else "numpy")
    if mode == "general":
        return context.as_default(), lambda step: lambda *inputs: ow.trace(step)(*inputs)
    return context.as_default(), (lambda step: step) if mode == "eager" else ow.trace


def address_of(variable):
    return variable.read_value().address


def assert_same_bits(actual, expected):
    """Equal, with the same signs of zero. NaNs may differ in sign."""
    if (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes()):
        return
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(x) & (x == 0) for x in (actual, expected)))
