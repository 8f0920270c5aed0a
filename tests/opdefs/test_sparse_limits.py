"""Sparse shapes whose number of elements TensorFlow cannot count."""

import numpy as np
import pytest

import opweave as ow
from opweave.ops import raw


@pytest.mark.parametrize("op", [raw.SparseSoftmax, lambda *x: raw.SparseReduceSumSparse(*x, [0])])
def test_a_shape_that_overflows_is_refused(op):
    indices, values = np.zeros((1, 2), np.int64), np.ones(1, np.float32)
    with pytest.raises(ow.InvalidArgumentError, match="overflows int64"):
        op(indices, values, np.array([1 << 32, 1 << 32]))
