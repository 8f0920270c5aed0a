"""Ops that only old files hold, and calls for which TensorFlow has no answer on a CPU."""

import numpy as np
import pytest
import scipy.linalg

import opweave as ow
from opweave import ops
from opweave.ops import raw
from opweave.schemas import dtypes, protos
from opweave.schemas.attrs import encode_attr
from support.draw import Draw
from support.graphs import refused


def run_old(op_type, *inputs, **attrs):
    with ow.Graph().as_default() as graph:
        names = [ops.constant(x).op.name for x in inputs]
    old = graph.as_graph_def()
    old.versions.CopyFrom(protos.VersionDef(producer=1))
    node = old.node.add(name="old", op=op_type, input=names)
    types = (
        {"S": dtypes.int32, "dtype": dtypes.float32}
        if op_type == "RandomPoisson"
        else {"T": dtypes.float32}
    )
    for name, value in (types | attrs).items():
        encode_attr(value, node.attr[name])
    graph = ow.Graph()
    graph.import_graph_def(old)
    with ow.Session(graph) as session:
        return session.run("old:0")


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_removed_ops_agree_with_their_successors():
    x = Draw("old", 0).array([2, 4, 4])
    close(run_old("MatrixExponential", x), scipy.linalg.expm(x.astype(float)))
    close(run_old("TileGrad", x, [2, 1, 2]), x.reshape(2, 1, 4, 2, 2).sum((0, 3)))
    close(
        run_old("AdjustContrast", x, 2.0, -1.0, 1.0),
        raw.AdjustContrastv2(x, 2.0).numpy().clip(-1, 1),
    )
    close(run_old("BatchCholeskyGrad", x, x.mT), raw.CholeskyGrad(x, x.mT))
    values, vectors = raw.SelfAdjointEigV2(x)
    for name in ("SelfAdjointEig", "BatchSelfAdjointEig"):
        close(run_old(name, x), ops.concat([values[:, None], vectors], 1))
    close(run_old("RandomPoisson", [9], 5.0, seed=1), raw.RandomPoissonV2([9], 5.0, seed=1))
    crop = run_old("RandomCrop", x, np.int64([2, 3]))
    assert any(np.array_equal(crop, x[:, left : left + 3]) for left in (0, 1))


def test_the_oldest_batch_norm_gradient():
    draw = Draw("norm", 0)
    (x, grad), (mean, variance, gamma) = draw.array([2, 1, 2, 2, 3]), draw.array([3, 3], low=0.5)
    attrs = {"variance_epsilon": 0.1, "scale_after_normalization": True}
    actual = run_old(
        "BatchNormWithGlobalNormalizationGrad", x, mean, variance, gamma, grad, **attrs
    )
    close(actual, grad * gamma / np.sqrt(variance + 0.1))


def test_conv_with_groups_dilations_and_channels_first():
    draw, attrs = Draw("conv", 0), {"strides": [1] * 4, "padding": "SAME"}
    x, filters = draw.array([2, 4, 5, 5]), draw.array([2, 2, 2, 6])
    attrs["dilations"] = [1, 1, 2, 1]
    expected = raw.Conv2D(x, filters, data_format="NCHW", **attrs)
    close(raw.Conv(x, filters, data_format="CHANNELS_FIRST", groups=2, **attrs), expected)
    with refused("not empty"):
        raw.Conv2D(x, np.ones([1, 0, 5, 1], "f"), strides=[1] * 4, padding="SAME")


def test_no_boxes_still_need_a_vector_of_indices():
    with refused("box_ind"):
        raw.CropAndResize(np.ones([1, 2, 2, 1]), np.ones([0, 4], "f"), np.ones([0, 1], "i"), [1, 1])


def test_singular_systems():
    diagonals, rhs = [[1.0, 0], [1, 1], [0, 1]], [[1.0], [2]]
    assert np.isnan(raw.TridiagonalSolve(diagonals, rhs).numpy()).all()
    close(raw.TridiagonalSolve(diagonals, rhs, perturb_singular=True), [[1 - 2**23], [2**23]])
    with refused("not invertible"):
        raw.BandedTriangularSolve([[1.0, 0], [0, 1]], rhs)


def test_a_matrix_without_a_real_root_gives_nan_and_spoils_no_other():
    roots = raw.MatrixSquareRoot([[[-1.0, 0], [0, 4]], [[0, 1], [0, 0]], [[0, -2], [2, 0]]]).numpy()
    assert np.isnan(roots[:2]).all()
    close(roots[2], [[1, -1], [1, 1]])


def test_the_smallest_elements_along_the_first_axis():
    values, indices = raw.ApproxTopK(
        [[3.0, 0], [1, 5], [2, 4]], k=2, reduction_dimension=0, is_max_k=False
    )
    close(values, [[1, 0], [2, 4]])
    close(indices, [[1, 0], [2, 2]])


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_noise_around_a_glimpse_is_within_the_range_of_the_image(noise):
    image = np.arange(4, 8, dtype="f").reshape(1, 2, 2, 1)
    attrs = {"centered": False, "normalized": False, "uniform_noise": False, "noise": noise}
    glimpse = raw.ExtractGlimpseV2(image, [4, 4], [[-1.0, -1]], **attrs).numpy()
    close(glimpse[:, 1:3, 1:3], image)
    assert 4 <= glimpse.min() <= glimpse.max() <= 7 and len(np.unique(glimpse)) > 4


def test_a_selected_ref_can_be_assigned(graph):
    refs = [raw.VariableV2(shape=[], dtype="float32") for _ in range(2)]
    index = ops.placeholder("int32", [])
    selected = raw.DebugGradientRefIdentity(raw.RefSelect(index, refs))
    add = raw.AssignAdd(selected, 5.0)
    with ow.Session(graph) as session:
        session.run([raw.Assign(ref, 1.0) for ref in refs])
        session.run(add, {index: 1})
        assert session.run(refs) == [1, 6]
        with refused("index from 0 to 1"):
            session.run(add, {index: 2})
