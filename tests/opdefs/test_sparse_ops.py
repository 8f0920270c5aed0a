"""Sparse, ragged and sequence ops, where the generated cases cannot ask TensorFlow."""

import zlib

import numpy as np
import pytest

import opweave as ow
from opweave import ops
from opweave.ops import raw

DOUBLE = {"type": "float64"}


def matrix(dense):
    return raw.DenseToCSRSparseMatrix(dense, np.argwhere(dense))


def dense_of(handle):
    return np.asarray(raw.CSRSparseMatrixToDense(handle, **DOUBLE))


def test_sparse_matrix_arithmetic_matches_numpy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2, 3, 4)) * (rng.random((2, 2, 3, 4)) < 0.6)
    total = raw.SparseMatrixAdd(matrix(a), matrix(b), np.float64(2), np.float64(-3))
    np.testing.assert_allclose(dense_of(total), 2 * a - 3 * b)
    factors = np.float64([2, 5]).reshape(2, 1, 1)
    np.testing.assert_allclose(dense_of(raw.SparseMatrixMul(matrix(a), factors)), a * factors)
    zeros = raw.SparseMatrixZeros(np.int64(a.shape), **DOUBLE)
    np.testing.assert_array_equal(dense_of(raw.AddN([zeros, matrix(a)])), a)

    weights = np.exp(a) * (a != 0)
    probs = weights / weights.sum(-1, keepdims=True).clip(1e-99)
    softmax = raw.SparseMatrixSoftmax(matrix(a), **DOUBLE)
    np.testing.assert_allclose(dense_of(softmax), probs)
    grad = raw.SparseMatrixSoftmaxGrad(softmax, matrix(b), **DOUBLE)
    np.testing.assert_allclose(dense_of(grad), probs * (b - (b * probs).sum(-1, keepdims=True)))


def test_a_slice_of_negative_size_is_refused():
    indices, shape, start, size = map(np.int64, ([[1]], [4], [0], [-1]))
    with pytest.raises(ow.Error, match=r"SparseSlice.*negative"):
        raw.SparseSlice(indices, [1.0], shape, start, size)


def test_a_cross_of_nothing_is_empty():
    attrs = {"num_buckets": 0, "hash_key": 0, "out_type": "string", "internal_type": "string"}
    results = raw.SparseCross([], [], [], [], hashed_output=False, **attrs)
    assert [x.shape for x in results] == [(0, 2), (0,), (2,)]


def test_a_short_sequence_needs_a_pad_width():
    attrs = {"separator": "", "left_pad": "", "right_pad": "", "preserve_short_sequences": True}
    with pytest.raises(ow.Error, match="pad_width"):
        raw.StringNGrams(["a"], [0, 1], ngram_widths=[], pad_width=-1, **attrs)


def test_a_failed_take_leaves_the_sparse_tensors_in_their_map():
    with ow.Context() as context, context.as_default():
        handle = raw.AddSparseToTensorsMap(np.int64([[1]]), [7.0], np.int64([3]), shared_name="m")
        attrs = {"dtype": "float32", "shared_name": "m"}
        with pytest.raises(ow.Error, match="no sparse tensor"):
            raw.TakeManySparseFromTensorsMap(ops.stack([handle, handle + 1]), **attrs)
        assert raw.TakeManySparseFromTensorsMap(handle[None], **attrs)[1].numpy().tolist() == [7]


def test_decompression_keeps_to_the_limit(monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 10_000)
    with pytest.raises(ow.Error, match="tensor_bytes"):
        raw.DecodeCompressed([zlib.compress(bytes(6000))] * 2, compression_type="ZLIB")


@pytest.mark.tensorflow
def test_gradients_pass_through_tensorflows_map_over_a_ragged_tensor():
    import tensorflow as tf

    values = np.float32([1, 2, 3, 4])
    with tf.Graph().as_default() as theirs:
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        rows = tf.map_fn(
            lambda row: row * tf.reduce_sum(row), tf.RaggedTensor.from_row_splits(x, [0, 3, 3, 4])
        )
        y = tf.reduce_sum(rows.flat_values, name="y")
    graph = ow.Graph()
    graph.import_graph_def(theirs.as_graph_def().SerializeToString())
    (grad,) = ow.gradients(graph[y.name], [graph[x.name]])
    with ow.Session(graph) as session:
        assert session.run(grad, {x.name: values}).tolist() == [12, 12, 12, 8]
