"""The Levenshtein distance between the rows of two sparse tensors."""

from __future__ import annotations

import math

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.shapes import UNKNOWN, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .gather import flat_positions
from .sparse import count_and_rank


@shape_rule("EditDistance")
def _distances_shape(*parts: Fact) -> Shape:
    rank = merge_dims(count_and_rank(*parts[:3])[1], count_and_rank(*parts[3:])[1], "ranks")
    Shape.of_rank(rank).with_rank_at_least(2, "sparse tensors")
    if rank is None:
        return UNKNOWN
    a, b = (x.as_shape().with_rank(rank)[:-1] for x in parts[2::3])
    return Shape([None if x is None or y is None else max(x, y) for x, y in zip(a, b, strict=True)])


def _levenshtein(a: Array, b: Array) -> int:
    """Fills the table a row at a time. A running minimum accounts for the insertions."""
    if len(a) > len(b):
        a, b = b, a
    row = steps = np.arange(len(b) + 1)
    for item in a.reshape(-1, 1):
        costs = row + 1
        np.minimum(costs[1:], row[:-1] + (b != item), out=costs[1:])
        row = np.minimum.accumulate(costs - steps) + steps
    return int(row[-1])


def _sequences(indices: Array, values: Array, batch: list[int]) -> dict[int, Array]:
    """The values of each row that has any, by its position in the batch."""
    rows = flat_positions(indices[:, :-1], batch)
    order = rows.argsort(kind="stable")
    filled, starts = np.unique(rows[order], return_index=True)
    return dict(zip(filled.tolist(), np.split(values[order], starts)[1:], strict=True))


@kernel("EditDistance")
def _edit_distance(*parts: Array, normalize: bool) -> Array:
    batch = np.maximum(parts[2], parts[5])[:-1].tolist()
    hypotheses, truths = (_sequences(parts[i], parts[i + 1], batch) for i in (0, 3))
    distances, nothing = np.zeros(math.prod(batch), np.float32), parts[1][:0]
    for row in hypotheses.keys() | truths.keys():
        truth = truths.get(row, nothing)
        distances[row] = _levenshtein(hypotheses.get(row, nothing), truth)
        if normalize:
            distances[row] /= len(truth)
    return distances.reshape(batch)
