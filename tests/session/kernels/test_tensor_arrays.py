import numpy as np
import pytest

import opweave as ow
from opweave.graph.ops import raw


def test_each_run_has_its_own_array():
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        handle, flow = raw.TensorArrayV3(1, dtype="int32", tensor_array_name="same")
        flow = raw.TensorArrayWriteV3(handle, 0, 5, flow)
        value = raw.TensorArrayReadV3(handle, 0, flow, dtype="int32")
        assert [session.run(value), session.run(value)] == [5, 5]


def test_reading_twice_says_how_to_allow_it():
    handle, flow = raw.TensorArrayV3(1, dtype="int32", element_shape=[])
    assert np.asarray(raw.TensorArrayReadV3(handle, 0, flow, dtype="int32")) == 0
    with pytest.raises(ow.InvalidArgumentError, match="clear_after_read=False"):
        raw.TensorArrayReadV3(handle, 0, flow, dtype="int32")


def test_a_handle_made_of_strings_can_be_closed():
    handle = raw.TensorArrayV2(1, dtype="int32")
    raw.TensorArrayCloseV2(handle)
    with pytest.raises(ow.InvalidArgumentError, match="closed"):
        raw.TensorArraySizeV2(handle, 0.0)


def test_other_strings_are_not_a_handle():
    with pytest.raises(ow.InvalidArgumentError, match="needs a TensorArray"):
        raw.TensorArraySizeV2(["a", "b"], 0.0)
