"""A tensor has no mask, so an array with masked elements is refused wherever it enters."""

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import refused


def feed(value):
    with ow.Graph().as_default() as graph:
        x = ops.placeholder("int32")
    return ow.Session(graph).run(x, {x: value})


def through_a_checkpoint(value):
    ow.save_checkpoint({"x": value}, "saved")
    return ow.load_checkpoint("saved")["x"]


@pytest.mark.parametrize(
    "enter",
    [
        ops.constant,
        ow.Variable,
        feed,
        ow.trace(lambda x: x),
        lambda x: ops.constant([(x, x)])[0, 0],
        lambda x: ops.constant([0, 0]) + x,
        lambda x: ops.constant([0, 1])[x],
        through_a_checkpoint,
    ],
)
def test_masked_elements_are_refused(enter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with refused("masked elements", "filled"):
        enter(np.ma.array([0, 1], np.int32, mask=[False, True]))
    np.testing.assert_array_equal(enter(np.ma.array([0, 1], np.int32)), [0, 1])
