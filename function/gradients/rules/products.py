"""Gradients of matrix products and of einsum."""

from __future__ import annotations

import string
from functools import partial

from ....graph import ops
from ....graph.ops import conj, raw
from ....graph.tensor import Tensor
from ....schemas.shapes import UNKNOWN
from ..composite import defined_as
from ..registry import Call, Gradients, gradient
from ..tools import batch_shape, rank_of, shape_of, size_along, unbroadcast


@gradient("MatMul")
def _matmul(call: Call, grad: Tensor) -> Gradients:
    a, b = map(conj, call.inputs)
    flip_a, flip_b = call.attrs["transpose_a"], call.attrs["transpose_b"]

    def product(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> Tensor:
        return raw.MatMul(x, y, transpose_a=flip_x, transpose_b=flip_y)

    of_a, of_b = _factors(a, b, grad, flip_a, flip_b)
    return partial(product, *of_a), partial(product, *of_b)


def _factors(
    a: Tensor, b: Tensor, grad: Tensor, flip_a: bool, flip_b: bool
) -> list[tuple[Tensor, Tensor, bool, bool]]:
    """For the gradient of each operand: two matrices to multiply, and whether to flip each."""
    return [
        (b, grad, flip_b, True) if flip_a else (grad, b, False, not flip_b),
        (grad, a, True, flip_a) if flip_b else (a, grad, not flip_a, False),
    ]


@gradient("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(call: Call, grad: Tensor) -> Gradients:
    a, b = (ops.cast(x, grad.dtype) for x in call.inputs)
    flip_a, flip_b = call.attrs["adj_x"], call.attrs["adj_y"]

    def product(index: int, x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> Tensor:
        own, other = call.inputs[index], call.inputs[1 - index]
        full = raw.BatchMatMulV2(x, y, adj_x=flip_x, adj_y=flip_y)
        return ops.cast(unbroadcast(full, own, batch_shape(other)), own.dtype.base)

    of_a, of_b = _factors(a, b, grad, flip_a, flip_b)
    return partial(product, 0, *of_a), partial(product, 1, *of_b)


@gradient("SparseTensorDenseMatMul")
def _sparse_matmul(call: Call, grad: Tensor) -> Gradients:
    indices, values, shape, b = call.inputs
    flip_a, flip_b = call.attrs["adjoint_a"], call.attrs["adjoint_b"]

    def of_values() -> Tensor:
        rows, columns = indices[:, int(flip_a)], indices[:, 1 - flip_a]
        right = ops.transpose(b, [1, 0]) if flip_b else conj(b)
        sums = ops.reduce_sum(ops.gather(grad, rows) * ops.gather(right, columns), 1)
        return conj(sums) if flip_a else sums

    def of_b() -> Tensor:
        full = raw.SparseTensorDenseMatMul(indices, values, shape, grad, adjoint_a=not flip_a)
        return ops.transpose(full, [1, 0], conjugate=True) if flip_b else full

    return None, of_values, None, of_b


@gradient("Cross")
def _cross(call: Call, grad: Tensor) -> Gradients:
    a, b = call.inputs
    return lambda: raw.Cross(b, grad), lambda: raw.Cross(grad, a)


@defined_as("XlaEinsum")
def _xla_einsum(call: Call, a: Tensor, b: Tensor) -> list[Tensor]:
    return [raw.Einsum([a, b], equation=call.attrs["equation"])]


@gradient("Einsum")
def _einsum(call: Call, grad: Tensor) -> Gradients:
    return [partial(_einsum_input, call, grad, index) for index in range(len(call.inputs))]


def _einsum_input(call: Call, grad: Tensor, index: int) -> Tensor:
    """Gradient of one Einsum input: the einsum with that input and the result exchanged.

    A label that only this input has comes back by way of a vector of ones, and one that it
    repeats, by way of an identity matrix.
    """
    left, result = call.attrs["equation"].replace(" ", "").replace("...", ".").split("->")
    terms, operands = left.split(","), [conj(x) for x in call.inputs]
    term, x = terms.pop(index), call.inputs[index]
    del operands[index]
    has_broadcast = "." in term and any("." in other for other in terms)
    terms, operands = [result, *terms], [grad, *operands]
    unused = (letter for letter in string.ascii_letters if letter not in left)
    labels = list(term)
    for position, label in enumerate(term):
        axis = position - len(term) if "." in term[:position] else position
        if label in term[:position]:
            labels[position] = next(unused)
            terms.append(label + labels[position])
            size = size_along(x, axis)
            operands.append(ops.one_hot(ops.range(size), size, dtype=grad.dtype))
        elif label != "." and label not in "".join(terms):
            terms.append(label)
            operands.append(ops.ones([size_along(x, axis)], grad.dtype))
    named = "".join(labels).replace(".", "")
    if "." not in result:
        return _contract(terms, named, operands)
    if "." in term and not has_broadcast:
        return _contract(terms, "".join(labels), operands)
    # With the broadcast axes in front, they can be summed as those of an elementwise op are.
    full = _contract(terms, f".{named}", operands)
    if "." not in term:
        return ops.reduce_sum(full, ops.range(rank_of(full) - len(named)))
    in_front = _contract(["".join(labels)], f".{named}", [x])
    summed = unbroadcast(full, in_front, UNKNOWN)
    return ops.reshape(_contract([f".{named}"], "".join(labels), [summed]), shape_of(x))


def _contract(terms: list[str], result: str, operands: list[Tensor]) -> Tensor:
    if terms == [result]:
        return operands[0]
    return ops.einsum(f"{','.join(terms)}->{result}".replace(".", "..."), *operands)
