"""An index takes sizes from the run, since an edit may widen a shape that was static."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused

LONGER = np.arange(10, dtype=np.float32).reshape(5, 2)


def run_widened(index):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("float32", [3, 2])
        y = x[index]
    x.op.set_attr("shape", [None, 2])
    return ow.Session(graph).run(y, {x: LONGER})


@pytest.mark.parametrize("index", [-1, np.s_[::-1], np.s_[-2:], [-1, 0], ([-1, -2], [0, -1])])
def test_negative_indices_count_from_the_end_of_the_run(index):
    np.testing.assert_array_equal(run_widened(index), LONGER[index])


@pytest.mark.parametrize("mask", [np.ones(3, bool), np.ones((3, 2), bool)])
def test_a_mask_that_no_longer_fits_is_refused(mask):
    with refused("Reshape"):
        run_widened(mask)
