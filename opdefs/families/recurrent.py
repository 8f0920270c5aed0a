"""Fused LSTM and GRU cells, and the decoding of their outputs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import FailedPreconditionError, InvalidArgumentError, ShapeError
from ...schemas.shapes import Dim, Shape, add_dims, merge_dims, multiply_dims
from ..facts import Fact
from ..kernels import kernel
from ..rules import shape_rule
from .elementwise import sigmoid

_LSTM_OUTPUTS = 7


def _cell_sizes(x: Shape, *states: Fact) -> tuple[Shape, Dim]:
    """The shape of a state, and how many rows the weights have."""
    state = Shape([x[-2], None])
    for fact in states:
        state = state.merge_with(
            fact.shape, "[batch, cell] shapes for the input's batch and the states"
        )
    return state, add_dims(x[-1], state[1])


def _expect(fact: Fact, name: str, *dims: Dim) -> None:
    if not fact.shape.is_compatible_with(dims):
        raise ShapeError(f"needs {name} of shape {Shape(dims)}, but got {fact.shape}")


def lstm_state(x: Shape, cs: Fact, h: Fact, w: Fact, *vectors: Fact) -> Shape:
    (batch, cells), rows = _cell_sizes(x, cs, h)
    *peepholes, b = vectors
    if cells is None and (gates := b.shape.with_rank(1, "b")[0]) is not None:
        cells = gates // 4
    _expect(w, "w", rows, multiply_dims(4, cells))
    _expect(b, "b", multiply_dims(4, cells))
    for name, peephole in zip(("wci", "wcf", "wco"), peepholes, strict=True):
        _expect(peephole, name, cells)
    return Shape([batch, cells])


def _lstm_step(
    gates: Array,
    cs: Array,
    peepholes: tuple[Array, ...],
    *,
    order: str = "icfo",
    forget_bias: float = 0,
    cell_clip: float,
    use_peephole: bool,
    **_: Any,
) -> tuple[Array, ...]:
    cells = cs.shape[1]
    i, f, c, o = (gates[:, order.index(gate) * cells :][:, :cells] for gate in "ifco")
    if use_peephole:
        i, f = i + cs * peepholes[0], f + cs * peepholes[1]
    i, f, c = sigmoid(i), sigmoid(f + forget_bias), np.tanh(c)
    cs = c * i + cs * f
    if cell_clip > 0:
        cs = np.clip(cs, -cell_clip, cell_clip)
    o, co = sigmoid(o + cs * peepholes[2] if use_peephole else o), np.tanh(cs)
    return i, cs, f, o, c, co, co * o


@shape_rule("LSTMBlockCell")
def _lstm_cell_shapes(x: Fact, *others: Fact) -> tuple[Shape, ...]:
    return (lstm_state(x.shape.with_rank(2, "x"), *others),) * _LSTM_OUTPUTS


@kernel("LSTMBlockCell", widen=True)
def _lstm_cell(
    x: Array, cs: Array, h: Array, w: Array, *vectors: Array, **attrs: Any
) -> tuple[Array, ...]:
    return _lstm_step(np.concatenate([x, h], axis=1) @ w + vectors[3], cs, vectors, **attrs)


@shape_rule("BlockLSTM", "BlockLSTMV2")
def _lstm_shapes(length: Fact, x: Fact, *others: Fact) -> tuple[Shape, ...]:
    length.shape.with_rank(0, "seq_len_max")
    shape = x.shape.with_rank(3, "x")
    return (shape[:1] + lstm_state(shape, *others),) * _LSTM_OUTPUTS


@kernel("BlockLSTM", widen=True)
def _lstm(
    length: Array, x: Array, cs: Array, h: Array, w: Array, *vectors: Array, **attrs: Any
) -> tuple[Array, ...]:
    steps, batch, inputs = x.shape
    if not 0 <= length <= steps:
        raise InvalidArgumentError(f"needs a seq_len_max from 0 to {steps}, but got {length}")
    projected = x[:length].reshape(length * batch, inputs) @ w[:inputs] + vectors[3]
    results = np.zeros((_LSTM_OUTPUTS, steps, *cs.shape), x.dtype)
    for step, gates in enumerate(projected.reshape(length, batch, w.shape[1])):
        results[:, step] = outputs = _lstm_step(gates + h @ w[inputs:], cs, vectors, **attrs)
        cs, h = outputs[1], outputs[-1]
    return tuple(results)


kernel("BlockLSTMV2", widen=True)(functools.partial(_lstm, order="ifco"))


@shape_rule("GRUBlockCell")
def gru_shapes(x: Fact, h: Fact, w_ru: Fact, w_c: Fact, b_ru: Fact, b_c: Fact) -> tuple[Shape, ...]:
    state, rows = _cell_sizes(x.shape.with_rank(2, "x"), h)
    for name, weights, bias, gates in (("ru", w_ru, b_ru, 2), ("c", w_c, b_c, 1)):
        _expect(weights, f"w_{name}", rows, multiply_dims(gates, state[1]))
        _expect(bias, f"b_{name}", multiply_dims(gates, state[1]))
    return (state,) * 4


@kernel("GRUBlockCell")
def _gru(x: Array, h: Array, w_ru: Array, w_c: Array, b_ru: Array, b_c: Array) -> tuple[Array, ...]:
    reset, update = np.split(sigmoid(np.concatenate([x, h], axis=1) @ w_ru + b_ru), 2, axis=1)
    candidate = np.tanh(np.concatenate([x, h * reset], axis=1) @ w_c + b_c)
    return reset, update, candidate, update * (h - candidate) + candidate


@shape_rule("CTCGreedyDecoder")
def _decoded_shapes(logits: Fact, lengths: Fact, *, blank_index: int) -> tuple[Shape, ...]:
    steps, batch, classes = logits.shape.with_rank(3, "inputs")
    batch = merge_dims(batch, lengths.shape.with_rank(1, "sequence_length")[0], "batch sizes")
    if steps == 0:
        raise ShapeError("needs inputs with at least one time step")
    if classes is not None and not -classes <= blank_index < classes:
        raise ShapeError(f"has the blank_index {blank_index}, but only {classes} classes")
    return Shape([None, 2]), Shape([None]), Shape([2]), Shape([batch, 1])


@kernel("CTCGreedyDecoder")
def _decode_greedily(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, ...]:
    steps, batch, classes = logits.shape
    if (lengths > steps).any():
        raise FailedPreconditionError(f"has {steps} time steps, but a length of {lengths.max()}")
    is_live, best = np.arange(steps) < lengths[:, None], logits.argmax(axis=2).T
    is_kept = is_live & (best != blank_index % classes)
    if merge_repeated:
        is_kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    counts = is_kept.cumsum(axis=1)
    indices = np.stack([is_kept.nonzero()[0], counts[is_kept] - 1], axis=1).astype(np.int64)
    costs = np.sum(-logits.max(axis=2).T, axis=1, keepdims=True, where=is_live)
    shape = np.array([batch, counts.max(initial=0)], np.int64)
    return indices, best[is_kept].astype(np.int64), shape, costs
