"""Non-max suppression, of all classes at once: candidates leave a heap until enough are chosen."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....graph.operation import Operation
from ....schemas.dtypes import Array, float32
from .calling import DeclinedError, Routine
from .language import Floats, Ints, bits_of_float, exp, float_of_bits, require
from .substitution import substitute_part

_LOW_HALF = (1 << 32) - 1
_FARTHEST = 1e18  # Areas of boxes within this are finite.
_KEPT = 5  # For each chosen box: its top, left, bottom, right and area.


def _sift_down(heap: Ints, at: int) -> None:
    key = heap[at]
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        child += heap[min(child + 1, len(heap) - 1)] > heap[child]
        if heap[child] <= key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


def _popped(heap: Ints) -> Ints:
    heap[0], heap = heap[len(heap) - 1], heap[: len(heap) - 1]
    if len(heap):
        _sift_down(heap, 0)
    return heap


def _candidates(heap: Ints, scores: Floats, classes: int, least: float) -> Ints:
    """A heap of keys that order by score, and then by lower class and lower row."""
    count, rows = 0, len(scores) // classes
    for i in range(len(scores)):
        heap[count] = i
        count += scores[i] > least
    for i in range(count):
        bits = bits_of_float(scores[heap[i]] + 0.0)
        rank = bits ^ 0x7FFFFFFF if bits < 0 else bits
        heap[i] = rank << 32 | _LOW_HALF - (heap[i] % classes * rows + heap[i] // classes)
    for i in range(count // 2):
        _sift_down(heap[:count], count // 2 - 1 - i)
    return heap[:count]


def _note_box(note: Floats, box: Floats) -> None:
    for i in range(4):
        require(abs(box[i]) < _FARTHEST)
    note[0], note[1] = min(box[0], box[2]), min(box[1], box[3])
    note[2], note[3] = max(box[0], box[2]), max(box[1], box[3])
    note[4] = (note[2] - note[0]) * (note[3] - note[1])


def _overlap(a: Floats, b: Floats) -> float:
    height = max(min(a[2], b[2]) - max(a[0], b[0]), 0.0)
    shared = height * max(min(a[3], b[3]) - max(a[1], b[1]), 0.0)
    return shared / (a[4] + b[4] - shared) if shared > 0 else 0.0


@Routine
def _suppress(
    boxes: Floats,
    scores: Floats,
    per_class: int,
    thresholds: Floats,
    heap: Ints,
    latest: Ints,
    counts: Ints,
    earlier: Ints,
    notes: Floats,
    chosen: Ints,
) -> int:
    """`latest` and `earlier` link the chosen boxes of each class, by their numbers from 1."""
    classes, count = len(counts), 0
    rows = len(scores) // classes
    heap, variants = _candidates(heap, scores, classes, thresholds[1]), len(boxes) // (4 * rows)
    while len(heap) and count < len(chosen):
        place = _LOW_HALF - (heap[0] & _LOW_HALF)
        heap = _popped(heap)
        label, row = place // rows, place % rows
        if counts[label] >= per_class:
            continue
        note, at = notes[_KEPT * count :][:_KEPT], 4 * (row * variants + label % variants)
        _note_box(note, boxes[at : at + 4])
        other = latest[label]
        while other and not _overlap(note, notes[_KEPT * (other - 1) :][:_KEPT]) > thresholds[0]:
            other = earlier[other - 1]
        if not other:
            chosen[count], earlier[count], latest[label] = place, latest[label], count + 1
            counts[label] += 1
            count += 1
    return count


def _choose(
    boxes: Array, scores: Array, per_class: int, total: int, threshold: Any, least: Any
) -> tuple[Array, Array]:
    if not 0 < scores.size <= _LOW_HALF:
        raise DeclinedError
    (rows, classes), total = scores.shape, min(total, scores.size, per_class * scores.shape[1])
    thresholds, heap = np.array([threshold, least], np.float32), np.empty(scores.size, np.int64)
    (latest, counts), (earlier, chosen) = (np.zeros((2, n), np.int64) for n in (classes, total))
    room = heap, latest, counts, earlier, np.empty(_KEPT * total, np.float32)
    count = _suppress(boxes, scores, per_class, thresholds, *room, chosen)
    labels, places = np.divmod(chosen[:count], rows)
    return places.astype(np.int32), labels


@Routine
def _suppress_softly(
    boxes: Floats,
    scores: Floats,
    options: Floats,
    heap: Ints,
    seen: Ints,
    notes: Floats,
    chosen: Ints,
    finals: Floats,
) -> int:
    """A score decays only when it reaches the top, by the boxes that it has not yet `seen`."""
    least, scale, count = options[0], options[1], 0
    heap = _candidates(heap, scores, 1, least)
    while len(heap) and count < len(chosen):
        row, before = _LOW_HALF - (heap[0] & _LOW_HALF), float_of_bits(heap[0] >> 32)
        require(heap[0] >= 0)  # A negative score would rise as it decays.
        note, score = notes[_KEPT * count :][:_KEPT], before
        _note_box(note, boxes[4 * row : 4 * row + 4])
        for other in range(seen[row], count):
            overlap = _overlap(note, notes[_KEPT * other :][:_KEPT])
            if overlap > 0:
                score *= exp(scale * (overlap * overlap))
        seen[row] = count
        if score == before:
            chosen[count], finals[count] = row, score
            count += 1
        if score == before or not score > least:
            heap = _popped(heap)
        else:
            heap[0] = bits_of_float(score) << 32 | heap[0] & _LOW_HALF
            _sift_down(heap, 0)
    return count


def _choose_softly(
    boxes: Array, scores: Array, limit: int, sigma: Array, least: Array
) -> tuple[Array, Array]:
    options, limit = np.array([least, -0.5 / sigma], np.float32), min(limit, scores.size)
    if scores.size > _LOW_HALF or not np.isfinite(options[1]):
        raise DeclinedError
    (heap, seen), notes = np.zeros((2, scores.size), np.int64), np.empty(_KEPT * limit, np.float32)
    chosen, finals = np.empty(limit, np.int64), np.empty(limit, np.float32)
    count = _suppress_softly(boxes, scores, options, heap, seen, notes, chosen, finals)
    return chosen[:count].astype(np.int32), finals[:count]


def _is_float32(op: Operation) -> bool:
    return all(x.dtype is float32 or x.dtype.is_integer for x in op.inputs)


substitute_part(
    *(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4")),
    "CombinedNonMaxSuppression",
    uses=[_suppress],
    when=_is_float32,
    choose=_choose,
)
substitute_part(
    "NonMaxSuppressionV5",
    uses=[_suppress, _suppress_softly],
    when=_is_float32,
    choose=_choose,
    choose_softly=_choose_softly,
)
