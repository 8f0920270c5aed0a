from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.graph.ops import raw
from opweave.session.runtime import ANONYMOUS


@pytest.fixture
def eager():
    with ow.Context() as context, context.as_default():
        yield


@pytest.fixture
def session():
    with ow.Graph().as_default() as graph, ow.Session(graph) as session:
        yield session


def handle(name="v", dtype="float32", shape=None, **attrs):
    return raw.VarHandleOp(dtype=dtype, shape=ow.TensorShape(shape), shared_name=name, **attrs)


def read(variable, dtype="float32"):
    return np.asarray(raw.ReadVariableOp(variable, dtype=dtype)).tolist()


@pytest.mark.parametrize(("name", "is_shared"), [("v", True), ("", True), (ANONYMOUS, False)])
def test_equal_names_mean_one_variable(eager, name, is_shared):
    raw.AssignVariableOp(handle(name), 1.0)
    assert np.asarray(raw.VarIsInitializedOp(handle(name))) == is_shared
    assert not np.asarray(raw.VarIsInitializedOp(handle(name, container="other")))


def test_a_variable_that_does_not_exist_is_named(eager):
    with pytest.raises(ow.FailedPreconditionError, match="'v' is not initialized"):
        read(handle())
    with pytest.raises(ow.NotFoundError, match="'v' is not initialized"):
        raw.AssignAddVariableOp(handle(), 1.0)


def test_a_name_keeps_its_dtype_until_it_is_destroyed(eager):
    raw.AssignVariableOp(handle(), 1.0)
    with pytest.raises(ow.InvalidArgumentError, match="is float32, not int32"):
        raw.AssignVariableOp(handle(dtype="int32"), 2)
    raw.DestroyResourceOp(handle())
    raw.AssignVariableOp(handle(dtype="int32"), 2)
    assert read(handle(dtype="int32"), "int32") == 2


@pytest.mark.parametrize(
    "write",
    [
        lambda x: raw.AssignAddVariableOp(x, [1.0, 1.0]),
        lambda x: raw.ResourceScatterUpdate(x, [0], [9.0]),
        lambda x: raw.ResourceScatterNdAdd(x, [[0]], [9.0]),
        lambda x: raw.ResourceStridedSliceAssign(x, [0], [1], [1], [9.0]),
        lambda x: raw.ResourceSparseApplyProximalGradientDescent(x, 1.0, 0.0, 0.0, [9.0], [0]),
    ],
)
def test_a_value_once_read_is_unaffected_by_writes(eager, write):
    raw.AssignVariableOp(handle(), [1.0, 2.0])
    before = raw.ReadVariableOp(handle(), dtype="float32")
    write(handle())
    assert np.asarray(before).tolist() == [1, 2] != read(handle())


def test_a_refused_update_changes_nothing(eager):
    raw.AssignVariableOp(handle(dtype="int32"), [6, 8])
    with pytest.raises(ow.InvalidArgumentError, match=r"indices\[1\] = 2 is not in \[0, 2\)"):
        raw.ResourceScatterAdd(handle(dtype="int32"), [0, 2], [1, 1])
    with pytest.raises(ow.InvalidArgumentError, match="by zero"):
        raw.ResourceScatterDiv(handle(dtype="int32"), [0, 1], [2, 0])
    assert read(handle(dtype="int32"), "int32") == [6, 8]


def test_a_handle_carries_the_variables_shape(session):
    variable = handle(shape=[None, 3])
    assert variable.shape == []
    assert raw.ReadVariableOp(ops.identity(variable), dtype="float32").shape == [None, 3]
    assert raw.ResourceGather(variable, [[0, 1]], dtype="float32").shape == [1, 2, 3]


def test_ref_variables_last_between_runs_of_one_session(session):
    ref = raw.VariableV2(shape=[], dtype="float32", name="count")
    session.run(raw.Assign(ref, 1.0))
    assert [session.run(raw.AssignAdd(ref, 1.0)) for _ in range(2)] == [2, 3]
    with ow.Session(ref.graph) as other, pytest.raises(ow.FailedPreconditionError, match="'count'"):
        other.run(ref + 1.0)


@pytest.mark.parametrize("is_in_list", [False, True])
def test_a_variable_shares_nothing_with_feeds_or_results(session, is_in_list):
    fed = ops.placeholder("float32", [2])
    value = raw.TensorListFromTensor(fed, np.int32([])) if is_in_list else fed
    variable = handle(dtype=value.dtype)
    result = raw.ReadVariableOp(variable, dtype=value.dtype)
    if is_in_list:
        result = raw.TensorListStack(result, -1, element_dtype="float32")
    array = np.float32([1, 2])
    session.run(raw.AssignVariableOp(variable, value), {fed: array})
    array[:] = session.run(result)[:] = 0
    assert session.run(result).tolist() == [1, 2]


def test_threads_lose_no_update(session):
    variable, ones = handle(), np.ones(5000, np.float32)
    session.run(raw.AssignVariableOp(variable, 0 * ones))
    steps = [
        raw.AssignAddVariableOp(variable, ones),
        raw.ResourceApplyGradientDescent(variable, -1.0, ones),
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(session.run, steps * 100))
    assert set(session.run(raw.ReadVariableOp(variable, dtype="float32"))) == {200}
