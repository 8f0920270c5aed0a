"""Gradients of CSR sparse matrices. A gradient stores no entry that its matrix lacks."""

from __future__ import annotations

from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.ops.arrays import swap_with_last
from ....graph.tensor import Tensor
from ....schemas.dtypes import DType
from ..composite import pull_back
from ..registry import Call, Gradients, gradient


def _parts(matrix: Tensor, dtype: DType) -> Any:
    return raw.CSRSparseMatrixToSparseTensor(matrix, type=dtype)


def _values_at(indices: Tensor, matrix: Tensor, dtype: DType) -> Tensor:
    stored, values, _ = _parts(matrix, dtype)
    return raw.SparseAddGrad(values, indices, indices, stored)[0]


def _restricted(grad: Tensor, matrix: Tensor, dtype: DType, factor: Any = 1) -> Tensor:
    indices, _, shape = _parts(matrix, dtype)
    return raw.SparseTensorToCSRSparseMatrix(
        indices, _values_at(indices, grad, dtype) * factor, shape
    )


def _operand(call: Call, name: str, matrix: Tensor, dtype: DType) -> Tensor:
    """The matrix as a product sees it. Doing this twice undoes it."""
    adjoint = call.attrs[f"adjoint_{name}"]
    if adjoint or call.attrs[f"transpose_{name}"]:
        return raw.SparseMatrixTranspose(matrix, conjugate=adjoint, type=dtype)
    return matrix


@gradient("SparseTensorToCSRSparseMatrix")
def _from_sparse(call: Call, grad: Tensor) -> Gradients:
    return None, _values_at(call.inputs[0], grad, call.attrs["T"])


@gradient("CSRSparseMatrixToSparseTensor")
def _to_sparse(call: Call, _: Any, grad: Tensor, __: Any) -> Gradients:
    return (raw.SparseTensorToCSRSparseMatrix(call.outputs[0], grad, call.outputs[2]),)


@gradient("DenseToCSRSparseMatrix")
def _from_dense(call: Call, grad: Tensor) -> Gradients:
    return (raw.CSRSparseMatrixToDense(grad, type=call.attrs["T"]),)


@gradient("CSRSparseMatrixToDense")
def _to_dense(call: Call, grad: Tensor) -> Gradients:
    return (raw.DenseToCSRSparseMatrix(grad, _parts(call.inputs[0], grad.dtype)[0]),)


@gradient("SparseMatrixTranspose")
def _transpose(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling(call.type, grad, type=call.attrs["type"]),)


@gradient("SparseMatrixAdd")
def _add(call: Call, grad: Tensor) -> Gradients:
    pairs = zip(call.inputs[:2], call.inputs[2:], strict=True)
    return [_restricted(grad, x, call.attrs["T"], ops.conj(factor)) for x, factor in pairs]


@gradient("SparseMatrixMul")
def _scale(call: Call, grad: Tensor) -> Gradients:
    return (raw.SparseMatrixMul(grad, ops.conj(call.inputs[1])),)


@gradient("SparseMatrixSoftmax")
def _softmax(call: Call, grad: Tensor) -> Gradients:
    def softmax(matrix: Tensor) -> list[Tensor]:
        indices, values, shape = _parts(matrix, call.attrs["type"])
        probs = raw.SparseSoftmax(indices, values, shape)
        return [raw.SparseTensorToCSRSparseMatrix(indices, probs, shape)]

    return pull_back(softmax, call.inputs, call.wanted, [grad])


@gradient("SparseMatrixMatMul")
def _dense_product(call: Call, grad: Tensor) -> Gradients:
    def flipped(x: Tensor, transpose: bool, conjugate: bool) -> Tensor:
        x = swap_with_last(x, -2) if transpose else x
        return ops.conj(x) if conjugate else x

    attrs, dtype = call.attrs, grad.dtype
    b_flags = attrs["transpose_b"] or attrs["adjoint_b"], attrs["adjoint_b"]
    a, b = _operand(call, "a", call.inputs[0], dtype), flipped(call.inputs[1], *b_flags)
    grad = flipped(grad, attrs["transpose_output"], attrs["conjugate_output"])

    def of_a() -> Tensor:
        indices, _, shape = _parts(a, dtype)
        inner = ops.concat([indices[:, :-2], indices[:, -1:]], 1)
        terms = ops.gather_nd(grad, indices[:, :-1]) * ops.conj(ops.gather_nd(b, inner))
        matrix = raw.SparseTensorToCSRSparseMatrix(indices, ops.reduce_sum(terms, 1), shape)
        return _operand(call, "a", matrix, dtype)

    return of_a, lambda: flipped(raw.SparseMatrixMatMul(a, grad, adjoint_a=True), *b_flags)


@gradient("SparseMatrixSparseMatMul")
def _sparse_product(call: Call, grad: Tensor) -> Gradients:
    dtype = call.attrs["type"]
    a, b = (_operand(call, name, x, dtype) for name, x in zip("ab", call.inputs, strict=True))

    def of(name: str, operand: Tensor, *factors: Tensor, **flags: Any) -> Tensor:
        full = raw.SparseMatrixSparseMatMul(*factors, type=dtype, **flags)
        return _operand(call, name, _restricted(full, operand, dtype), dtype)

    return lambda: of("a", a, grad, b, adjoint_b=True), lambda: of("b", b, a, grad, adjoint_a=True)
