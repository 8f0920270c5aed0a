"""Activation functions and their gradient ops."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.shapes import Shape
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule


@shape_rule("Softmax", "LogSoftmax")
def _along_last_axis(logits: Fact) -> Shape:
    return logits.shape.with_rank_at_least(1, "logits")


@kernel("Softmax", widen=True)
def _softmax(logits: Array) -> Array:
    # Subtracting the peak prevents overflow; `initial` lets an empty axis through.
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=-1, keepdims=True)


@kernel("LogSoftmax", widen=True)
def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
