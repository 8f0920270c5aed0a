"""Cross-entropy losses, each with its gradient as a second output."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


def _surprises_and_probabilities(logits: Array) -> tuple[Array, Array]:
    shifted = logits - logits.max(axis=1, keepdims=True, initial=-np.inf)
    weights = np.exp(shifted)
    total = weights.sum(axis=1, keepdims=True)
    return np.log(total) - shifted, weights / total


@shape_rule("SoftmaxCrossEntropyWithLogits")
def _dense_shapes(logits: Fact, labels: Fact) -> tuple[Shape, Shape]:
    shape = logits.shape.broadcast(labels.shape).with_rank(2, "logits and labels")
    return shape[:1], shape


@kernel("SoftmaxCrossEntropyWithLogits", widen=True)
def _dense(logits: Array, labels: Array) -> tuple[Array, Array]:
    logits, labels = np.broadcast_arrays(logits, labels)
    surprises, probabilities = _surprises_and_probabilities(logits)
    return (labels * surprises).sum(axis=1), probabilities - labels


@shape_rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_shapes(logits: Fact, labels: Fact) -> tuple[Shape, Shape]:
    batch, classes = logits.shape.with_rank(2, "logits")
    batch = merge_dims(batch, labels.shape.with_rank(1, "labels")[0], "batch sizes")
    if classes == 0:
        raise ShapeError("needs logits for at least one class")
    return Shape([batch]), Shape([batch, classes])


@kernel("SparseSoftmaxCrossEntropyWithLogits", widen=True)
def _sparse(logits: Array, labels: Array) -> tuple[Array, Array]:
    batch, classes = logits.shape
    if (outside := (labels < 0) | (labels >= classes)).any():
        raise InvalidArgumentError(
            f"needs labels from 0 to {classes - 1}, but got {labels[outside][0]}"
        )
    surprises, probabilities = _surprises_and_probabilities(logits)
    probabilities[np.arange(batch), labels] -= 1
    return surprises[np.arange(batch), labels], probabilities
