"""Connectionist temporal classification: the loss and beam search. The last class is blank."""

from __future__ import annotations

import heapq
import itertools
import math
from typing import Any

import numpy as np

from ...schemas import dtypes
from ...schemas.dtypes import Array
from ...schemas.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ShapeError,
)
from ...schemas.shapes import Shape, merge_dims
from ...schemas.tensors import check_expansion
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .ragged import rows_and_columns
from .sparse import check_sparse, sparse_rows, sparse_shapes

_NEVER = -math.inf


def _logits_shape(logits: Fact, lengths: Fact) -> Shape:
    steps, batch, classes = logits.shape.with_rank(3, "inputs")
    batch = merge_dims(batch, lengths.shape.with_rank(1, "sequence_length")[0], "batch sizes")
    if steps == 0 or classes == 0:
        raise ShapeError(f"needs at least one time step and one class, but got {logits.shape}")
    return Shape([steps, batch, classes])


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@shape_rule("CTCLoss")
def _loss_shapes(logits: Fact, indices: Fact, labels: Fact, lengths: Fact) -> tuple[Shape, Shape]:
    shape = _logits_shape(logits, lengths)
    if shape[1] == 0:
        raise ShapeError("needs a batch that is not empty")
    count = labels.shape.with_rank(1, "labels")
    indices.shape.merge_with(count + Shape([2]), "shapes for the indices and the labels' places")
    return shape[1:2], shape


def _targets(rows: Array, labels: Array, blank: int, collapses: bool) -> tuple[Array, Array]:
    """The rows and labels that count. A row ends at a label that is the blank or beyond."""
    follows = rows[1:] == rows[:-1]
    if (labels < 0).any():
        raise InvalidArgumentError(f"needs labels that are not negative, but got {labels.min()}")
    if (is_late := follows & (labels[:-1] >= blank) & (labels[1:] < blank)).any():
        row = rows[is_late.argmax()]
        raise InvalidArgumentError(f"row {row} has a label after one of {blank} or more, its end")
    is_kept = labels < blank
    if collapses:
        is_kept[1:] &= ~follows | (labels[1:] != labels[:-1])
    return rows[is_kept], labels[is_kept]


def _arrivals(emitted: Array, states: Array, blank: int, merges: bool) -> Array:
    """The log probability of reaching each state at each step, before it emits its class."""
    may_skip = states != blank
    if merges:
        may_skip[:, 2:] &= states[:, 2:] != states[:, :-2]
    stay, skip = (np.where(x, 0, _NEVER) for x in (merges | (states == blank), may_skip))
    arrivals = np.full(emitted.shape, _NEVER)
    arrivals[0, :, :2] = 0
    for step in range(1, len(emitted)):
        before, now = arrivals[step - 1] + emitted[step - 1], arrivals[step]
        np.add(before, stay, out=now)
        np.logaddexp(now[:, 1:], before[:, :-1], out=now[:, 1:])
        np.logaddexp(now[:, 2:], before[:, :-2] + skip[:, 2:], out=now[:, 2:])
    return arrivals


@kernel("CTCLoss")
def _ctc_loss(
    logits: Array,
    indices: Array,
    labels: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    """The forward-backward algorithm, on states that are the labels with blanks around each."""
    steps, batch, classes = logits.shape
    if lengths.min() < 0 or lengths.max() > steps:
        raise InvalidArgumentError(f"needs lengths from 0 to {steps}, but got {lengths}")
    check_sparse(indices, np.array([batch, np.iinfo(np.int64).max]))
    given = np.bincount(indices[:, 0], minlength=batch)
    if not given.all():
        raise InvalidArgumentError(f"row {given.argmin()} has no labels")
    if not (fits := given <= lengths).all() and not ignore_longer_outputs_than_inputs:
        at = fits.argmin()
        raise InvalidArgumentError(
            f"row {at} has {given[at]} labels, but only {lengths[at]} time steps",
            hint="With ignore_longer_outputs_than_inputs, such a row has a loss of zero.",
        )
    blank = classes - 1
    rows, labels = _targets(indices[:, 0], labels, blank, preprocess_collapse_repeated)
    counts = np.bincount(rows, minlength=batch)
    check_expansion(dtypes.float64, [steps, batch, 2 * counts.max() + 1], logits.nbytes)
    states = np.full((batch, 2 * counts.max() + 1), blank)
    states[rows, 2 * rows_and_columns(counts)[1] + 1] = labels

    # The backward pass is the forward one, with each row's own steps and states reversed.
    time, row, state = np.ogrid[:steps, :batch, : states.shape[1]]
    is_live = (time < lengths[:, None]) & fits[:, None]
    is_used = is_live & (state <= 2 * counts[:, None])
    mirror = (lengths[:, None] - 1 - time) % steps, row, (2 * counts[:, None] - state) % state.size
    log_probs = _log_softmax(logits)
    emitted = np.where(is_used, log_probs[time, row, states], _NEVER)
    forward = _arrivals(emitted, states, blank, ctc_merge_repeated)
    backward = _arrivals(emitted[mirror], states[mirror[1:]][0], blank, ctc_merge_repeated)
    through = np.where(is_used, forward + emitted + backward[mirror], _NEVER)
    total = np.logaddexp.reduce(through[0], 1)

    shares = np.exp(through - np.where(total == _NEVER, 0, total)[:, None])
    places = (time * batch + row) * classes + states
    expected = np.bincount(places.ravel(), shares.ravel(), logits.size).reshape(logits.shape)
    gradient = np.where(is_live, np.exp(log_probs) - expected, 0)
    return np.where(fits, -total, 0).astype(logits.dtype), gradient.astype(logits.dtype)


def _log_add(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == _NEVER else high + math.log1p(math.exp(low - high))


class _Prefix:
    """A node in the tree of labelings, with the log probabilities of the paths that spell it."""

    __slots__ = ("by_blank", "by_label", "children", "label", "parent", "total")

    def __init__(self, parent: _Prefix | None, label: int) -> None:
        self.parent, self.label = parent, label
        self.children: dict[int, _Prefix] = {}
        self.by_blank = self.by_label = self.total = _NEVER

    def labels(self, merges: bool) -> list[int]:
        found, node = [], self
        while node.parent:
            found.append(node.label)
            node = node.parent
        return [label for label, _ in itertools.groupby(found[::-1])] if merges else found[::-1]


def _advance(beam: list[_Prefix], log_probs: Array, width: int) -> list[_Prefix]:
    """The next beam, best first. Prefixes are tried in TensorFlow's order, which decides a few."""
    scores: list[float] = log_probs.tolist()
    before = {x: (x.total, x.by_blank) for x in beam if x.total != _NEVER}
    rivals: dict[_Prefix | None, list[int]] = {}
    for x in beam:
        total = x.total
        if x.parent and x.parent in before:
            x.by_label = _log_add(x.by_label, before[x.parent][x.label == x.parent.label])
        x.by_label += scores[x.label]
        x.by_blank = total + scores[-1]
        x.total = _log_add(x.by_blank, x.by_label)
        rivals.setdefault(x.parent, []).append(x.label)
    # Of equal prefixes, the latest is the first to go.
    ages = itertools.count(0, -1)
    heap = sorted((x.total, next(ages), x) for x in beam)

    def threshold() -> float:
        return heap[0][0] if len(heap) == width else _NEVER

    for x in beam:
        if x not in before or before[x][0] <= threshold():
            continue
        promising = np.flatnonzero(log_probs[:-1] + before[x][0] > threshold()).tolist()
        for label in sorted({*promising, *rivals.get(x, ())}):
            child = x.children.get(label)
            if child and child.total != _NEVER:
                continue
            score = scores[label] + before[x][label == x.label]
            if not score > threshold():
                if child:
                    before.pop(child, None)
                continue
            child = x.children[label] = child or _Prefix(x, label)
            child.by_blank, child.by_label, child.total = _NEVER, score, score
            if len(heap) == width:
                dropped = heapq.heappop(heap)[2]
                dropped.by_blank = dropped.by_label = dropped.total = _NEVER
            heapq.heappush(heap, (score, next(ages), child))
    return [x for _, _, x in sorted(heap, reverse=True)]


@shape_rule("CTCBeamSearchDecoder")
def _decoded_shapes(
    logits: Fact, lengths: Fact, *, beam_width: int, top_paths: int
) -> tuple[Any, ...]:
    if top_paths > beam_width:
        raise InvalidArgumentError(f"cannot take {top_paths} paths from a beam of {beam_width}")
    batch = _logits_shape(logits, lengths)[1]
    return *([shape] * top_paths for shape in sparse_shapes(None, 2)), Shape([batch, top_paths])


@kernel("CTCBeamSearchDecoder")
def _beam_search(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> tuple[Any, ...]:
    if (lengths > len(logits)).any():
        raise FailedPreconditionError(
            f"has {len(logits)} time steps, but a length of {lengths.max()}"
        )
    paths: list[list[list[int]]] = [[] for _ in range(top_paths)]
    scores = np.empty((len(lengths), top_paths), logits.dtype)
    for row, length in enumerate(lengths.clip(0).tolist()):
        beam = [_Prefix(None, -1)]
        beam[0].by_blank = beam[0].total = 0.0
        for log_probs in _log_softmax(logits[:length, row].astype(np.float64)):
            beam = _advance(beam, log_probs, beam_width)
        if len(beam) < top_paths:
            raise InvalidArgumentError(f"row {row} has only {len(beam)} of {top_paths} paths")
        for rank, prefix in enumerate(beam[:top_paths]):
            paths[rank].append(prefix.labels(merge_repeated))
            scores[row, rank] = prefix.total
    indices, shapes = zip(*(sparse_rows([len(x) for x in rows]) for rows in paths), strict=True)
    values = [np.fromiter(itertools.chain.from_iterable(rows), np.int64) for rows in paths]
    return list(indices), values, list(shapes), scores
