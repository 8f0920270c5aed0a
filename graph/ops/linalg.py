"""Products of matrices and tensors."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...schemas.arguments import explains_arguments
from ...schemas.errors import InvalidArgumentError
from ..seam import call
from ..tensor import Tensor, matmul_op_type
from . import math


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes. Earlier axes are a batch, and broadcast."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise InvalidArgumentError("matmul can transpose an input or take its adjoint, not both")
    a, b = math.as_pair(a, b)
    flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    op_type = matmul_op_type(a.ndim, b.ndim)
    if not (flip_a or flip_b):
        return call(op_type, a, b, name=name)
    # One op can only transpose, and the other can only take adjoints.
    if op_type == "MatMul":
        a, b = math.conj(a) if adjoint_a else a, math.conj(b) if adjoint_b else b
        return call(op_type, a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = math.conj(a) if transpose_a else a, math.conj(b) if transpose_b else b
    return call(op_type, a, b, adj_x=flip_a, adj_y=flip_b, name=name)


@explains_arguments
def einsum(equation: str, *inputs: Any, name: str | None = None) -> Tensor:
    """A sum of products in Einstein's notation, such as 'bij,jk->bik', taken from left to right."""
    left, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise InvalidArgumentError(
            f"einsum {equation!r} has {len(terms)} terms, but was given {len(inputs)} inputs"
        )
    if not arrow:
        counts = Counter("".join(terms))
        result = "".join(sorted(x for x, count in counts.items() if count == 1 or x == "."))
    operands = list(inputs)
    while len(terms) > 2:
        later = "".join(terms[2:]) + result
        kept = "".join(label for label in dict.fromkeys(terms[0] + terms[1]) if label in later)
        operands[:2] = [_einsum(terms[:2], kept, list(math.as_pair(*operands[:2])), None)]
        terms[:2] = [kept]
    return _einsum(terms, result, operands, name)


def _einsum(terms: list[str], result: str, operands: list[Any], name: str | None) -> Tensor:
    equation = f"{','.join(terms)}->{result}".replace(".", "...")
    return call("Einsum", operands, equation=equation, name=name)
