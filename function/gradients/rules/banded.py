"""Gradients of products and solves with tridiagonal and banded matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ....graph import ops
from ....graph.ops import conj
from ....graph.ops.arrays import swap_with_last
from ....graph.tensor import Tensor
from ..composite import defined_as
from ..registry import Call, Gradients, gradient
from ..tools import batch_shape, masked, size_along, unbroadcast


def _next_rows(x: Tensor) -> Tensor:
    return ops.concat([x[..., 1:, :], ops.zeros_like(x[..., :1, :])], -2)


def _previous_rows(x: Tensor) -> Tensor:
    return ops.concat([ops.zeros_like(x[..., :1, :]), x[..., :-1, :]], -2)


@defined_as("TridiagonalMatMul")
def _product(call: Call, *inputs: Tensor) -> Sequence[Tensor]:
    (above, main, below), x = (swap_with_last(row, -2) for row in inputs[:3]), inputs[3]
    return (above * _next_rows(x) + main * x + below * _previous_rows(x),)


@gradient("TridiagonalSolve")
def _solve(call: Call, grad: Tensor) -> Gradients:
    above, main, below = ops.split(swap_with_last(conj(call.inputs[0]), -2), 3, -1)
    adjoint = ops.concat([_next_rows(below), main, _previous_rows(above)], -1)
    of_rhs, x = call.sibling(call.type, swap_with_last(adjoint, -2), grad), conj(call.outputs[0])

    def of_diagonals() -> Tensor:
        neighbours = ops.stack([_next_rows(x), x, _previous_rows(x)], -3)
        return -ops.reduce_sum(neighbours * of_rhs[..., None, :, :], -1)

    return of_diagonals, of_rhs


@gradient("BandedTriangularSolve")
def _banded_solve(call: Call, grad: Tensor) -> Gradients:
    (bands, rhs), (x,) = call.inputs, call.outputs
    of_rhs = call.sibling(call.type, bands, grad, adjoint=not call.attrs["adjoint"])

    def of_bands() -> Tensor:
        left, right = (x, of_rhs) if call.attrs["adjoint"] else (of_rhs, x)
        count, size = size_along(bands, -2), size_along(bands, -1)
        columns = ops.range(size) - ops.range(count)[:, None]
        columns += 0 if call.attrs["lower"] else count - 1
        inside = ops.clip_by_value(columns, 0, size - 1)
        terms = left[..., None, :, :] * ops.gather(conj(right), inside, axis=-2)
        full = masked(-ops.reduce_sum(terms, -1), ops.equal(columns, inside))
        return unbroadcast(full, bands, batch_shape(rhs))

    return of_bands, partial(unbroadcast, of_rhs, rhs, batch_shape(bands))
