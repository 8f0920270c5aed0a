import numpy as np
import pytest

import opweave as ow
from opweave import ops
from support.graphs import planned_types


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sparse_lookup_reads_the_table_directly(graph, axis):
    ids = ops.placeholder("int64", [None])
    distinct, places = ops.raw.Unique(ids)
    rows = ops.gather(np.arange(16, dtype=np.float32).reshape(4, 4), distinct, axis=axis)
    means, feeds = ops.raw.SparseSegmentMean(rows, places, [0, 0, 2, 2]), {ids: [3, 1, 3, 0]}
    session = ow.Session(graph, backend="numpy")
    assert ("Unique" in planned_types(session, means, feeds)) == (axis == 1)
    plain = ow.Session(graph, optimize=False).run(means, feeds)
    np.testing.assert_array_equal(session.run(means, feeds), plain)
    with pytest.raises(ow.InvalidArgumentError):
        session.run(means, {ids: [3, 1, 4, 0]})
