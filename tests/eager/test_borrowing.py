"""A traced function reads large numpy arguments in place, and keeps no view of them."""

import tracemalloc

import numpy as np
import pytest

import opweave as ow
from opweave import ops


@pytest.mark.parametrize("signature", [None, [ow.TensorSpec([None])]])
def test_a_large_argument_is_not_copied(signature):
    x, total = np.ones(1 << 20, np.float32), ow.Variable(0.0)
    peak = ow.trace(lambda x: ops.reduce_max(x))
    step = ow.trace(lambda x: total.assign_add(peak(x)), input_signature=signature)
    step(x)
    tracemalloc.start()
    try:
        step(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 2
    finally:
        tracemalloc.stop()
    assert (float(total), x.flags.writeable) == (2, True)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_changing_an_argument_afterwards_changes_no_result_and_no_variable(backend):
    with ow.Context(backend=backend) as context, context.as_default():
        kept = ow.Variable(np.zeros(1 << 15, np.float32))

        @ow.trace
        def views(x):
            kept.assign(x * 1)
            return x, x[1:], ops.reshape(x, [2, -1]), kept.read_value()

        for _ in range(4):
            x = np.ones(1 << 15, np.float32)
            results = views(x)
            x[:] = 7
            assert [np.max(y.numpy()) for y in (*results, kept)] == [1] * 5


def test_a_list_or_a_tape_keeps_its_own_copy():
    x, w = np.ones((2, 1 << 15), np.float32), ow.Variable(1.0)
    items = ow.trace(lambda x: ops.raw.TensorListFromTensor(x, -1))(x)
    with ow.GradientTape() as tape:
        y = ow.trace(lambda x: ops.reduce_mean(x * w))(x)
    x[:] = 7
    assert ops.raw.TensorListStack(items, -1, element_dtype="float32").numpy().max() == 1
    assert float(tape.gradient(y, w)) == pytest.approx(1)
