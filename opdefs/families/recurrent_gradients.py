"""The gradient ops of the fused LSTM and GRU cells, which training graphs from TensorFlow hold."""

from __future__ import annotations

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import Shape, multiply_dims
from ..facts import Fact
from ..kernels import Site, kernel
from ..rules import shape_rule
from .parameters import common_shape
from .recurrent import gru_shapes, lstm_state

_SAVED = "shapes for the states, the cell's outputs and their gradients"


def _step_back(
    previous: Array, peepholes: tuple[Array, ...], order: str, *saved: Array
) -> tuple[Array, ...]:
    """The gradients of the previous cell state, the gates' logits and the three peepholes."""
    i, cs, f, o, ci, co, of_cs, of_h = saved
    of_o = o * (1 - o) * of_h * co
    of_cs = (1 - co * co) * of_h * o + of_cs
    if peepholes:
        of_cs += of_o * peepholes[2]
    of_i, of_f = i * (1 - i) * of_cs * ci, f * (1 - f) * of_cs * previous
    gates = {"i": of_i, "f": of_f, "c": (1 - ci * ci) * of_cs * i, "o": of_o}
    of_previous, of_peepholes = of_cs * f, np.zeros((3, cs.shape[1]), cs.dtype)
    if peepholes:
        of_previous += of_i * peepholes[0] + of_f * peepholes[1]
        of_peepholes = np.sum([of_i * previous, of_f * previous, of_o * cs], axis=1)
    return of_previous, np.concatenate([gates[name] for name in order], axis=1), of_peepholes


@shape_rule("LSTMBlockCellGrad")
def _cell_shapes(x: Fact, *others: Fact) -> tuple[Shape, ...]:
    state = lstm_state(x.shape.with_rank(2, "x"), *others[:7])
    batch, cells = state = state.merge_with(common_shape(others[7:], _SAVED), _SAVED)
    return state, Shape([batch, multiply_dims(4, cells)]), *[Shape([cells])] * 3


@kernel("LSTMBlockCellGrad", widen=True)
def _cell(
    x: Array, cs: Array, h: Array, w: Array, *others: Array, use_peephole: bool
) -> tuple[Array, ...]:
    peepholes = others[:3] if use_peephole else ()
    of_cs, of_gates, of_peepholes = _step_back(cs, peepholes, "icfo", *others[4:])
    return of_cs, of_gates, *of_peepholes


@shape_rule("BlockLSTMGrad", "BlockLSTMGradV2")
def _block_shapes(length: Fact, x: Fact, *others: Fact) -> tuple[Shape, ...]:
    length.shape.with_rank(0, "seq_len_max")
    shape = x.shape.with_rank(3, "x")
    state = lstm_state(shape, *others[:7])
    (shape[:1] + state).merge_with(common_shape(others[7:], _SAVED), _SAVED)
    w, *vectors = (fact.shape for fact in others[2:7])
    return shape, state, state, w.with_rank(2), *(vector.with_rank(1) for vector in vectors)


@kernel("BlockLSTMGrad", "BlockLSTMGradV2", widen=True)
def _block(
    length: Array, x: Array, cs: Array, h: Array, *others: Array, use_peephole: bool, site: Site
) -> tuple[Array, ...]:
    steps, batch, inputs = x.shape
    if not 0 <= length <= steps:
        raise InvalidArgumentError(f"needs a seq_len_max from 0 to {steps}, but got {length}")
    order = "ifco" if site.binding.spec.name.endswith("V2") else "icfo"
    w, peepholes = others[0], others[1:4] if use_peephole else ()
    *saved, outputs, cs_grads, h_grads = others[5:]
    of_cs, of_h = np.zeros_like(cs), np.zeros_like(h)
    of_gates = np.zeros((length, batch, w.shape[1]), x.dtype)
    of_peepholes = np.zeros((3, cs.shape[1]), x.dtype)
    for t in reversed(range(length)):
        given = *(values[t] for values in saved), of_cs + cs_grads[t], of_h + h_grads[t]
        of_cs, of_gates[t], more = _step_back(
            saved[1][t - 1] if t else cs, peepholes, order, *given
        )
        of_h = of_gates[t] @ w[inputs:].T
        of_peepholes += more
    of_x = np.zeros_like(x)
    of_x[:length] = of_gates @ w[:inputs].T
    read = np.concatenate([x[:length], np.concatenate([h[None], outputs])[:length]], axis=2)
    of_w = np.tensordot(read, of_gates, ([0, 1], [0, 1]))
    return of_x, of_cs, of_h, of_w, *of_peepholes, of_gates.sum(axis=(0, 1))


@shape_rule("GRUBlockCellGrad")
def _gru_shapes(x: Fact, *others: Fact) -> tuple[Shape, ...]:
    state = gru_shapes(x, *others[:5])[0].merge_with(common_shape(others[5:], _SAVED), _SAVED)
    batch, cells = state
    of_x = x.shape.with_rank(2).with_dim(0, batch)
    return of_x, state, state, Shape([batch, multiply_dims(2, cells)])


@kernel("GRUBlockCellGrad")
def _gru(x: Array, h: Array, w_ru: Array, w_c: Array, *others: Array) -> tuple[Array, ...]:
    reset, update, candidate, grad = others[2:]
    of_candidate = grad * (1 - update) * (1 - candidate * candidate)
    of_x, of_reset_h = np.split(of_candidate @ w_c.T, [x.shape[1]], axis=1)
    of_reset = of_reset_h * h * reset * (1 - reset)
    of_gates = np.concatenate([of_reset, grad * (h - candidate) * update * (1 - update)], axis=1)
    more_x, of_h = np.split(of_gates @ w_ru.T, [x.shape[1]], axis=1)
    return of_x + more_x, of_h + of_reset_h * reset + grad * update, of_candidate, of_gates
