"""Einstein summation of one or two operands."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple, TypeAlias

import numpy as np

from ...schemas.dtypes import Array
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import UNKNOWN, Dim, Shape, merge_dims
from ..facts import Fact
from ..kernels import kernel
from ..narrow_numbers import matrix_product
from ..rules import shape_rule

Label: TypeAlias = str | int
"""A letter, or for an axis that the ellipsis covers, its distance from the last such axis."""
Labels: TypeAlias = tuple[Label, ...]

_ELLIPSIS = "..."


class _Subscript(NamedTuple):
    before: str
    ellipsis: str
    after: str

    def spare_axes(self, shape: Shape) -> int | None:
        """How many axes the ellipsis covers."""
        named, what = len(self.before + self.after), f"an operand for {''.join(self)!r}"
        if not self.ellipsis:
            shape.with_rank(named, what)
            return 0
        rank = shape.with_rank_at_least(named, what).rank
        return None if rank is None else rank - named

    def labels(self, spare_axes: int) -> Labels:
        return (*self.before, *reversed(range(spare_axes)), *self.after)


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, count: int) -> tuple[list[_Subscript], _Subscript]:
    left, arrow, right = equation.partition("->")
    texts = [*left.split(","), right]
    if not arrow or "->" in right or len(texts) != count + 1 or count > 2:
        raise InvalidArgumentError(
            f"needs an equation with one '->' and a subscript for each of one or two inputs, "
            f"but got {equation!r} for {count}"
        )
    for text in texts:
        if not re.fullmatch(r"[^.]*(\.\.\.)?[^.]*", text):
            raise InvalidArgumentError(f"allows dots only as one ellipsis, but got {text!r}")
    if unknown := set(right) - set(left) - {"."}:
        raise InvalidArgumentError(f"finds {min(unknown)!r} in no input of {equation!r}")
    *inputs, output = (_Subscript(*text.partition(_ELLIPSIS)) for text in texts)
    return inputs, output


@shape_rule("Einsum")
def _einsum_shape(operands: list[Fact], *, equation: str) -> Shape:
    inputs, output = _parse(equation, len(operands))
    sizes: dict[str, Dim] = {}
    batch = Shape(())
    for subscript, operand in zip(inputs, operands, strict=True):
        shape, start = operand.shape, len(subscript.before)
        spare = subscript.spare_axes(shape)
        named = [*enumerate(subscript.before), *enumerate(subscript.after, -len(subscript.after))]
        for axis, label in named:
            sizes[label] = merge_dims(sizes.get(label), shape[axis], f"sizes for {label!r}")
        if spare != 0:
            batch = batch.broadcast(UNKNOWN if spare is None else shape[start : start + spare])
    if not output.ellipsis:
        if batch.rank:
            raise ShapeError(f"needs '...' in the result of {equation!r} for the axes {batch}")
        batch = Shape(())
    return Shape(map(sizes.get, output.before)) + batch + map(sizes.get, output.after)


@shape_rule("XlaEinsum")
def _xla_einsum_shape(a: Fact, b: Fact, *, equation: str) -> Shape:
    return _einsum_shape([a, b], equation=equation)


@kernel("XlaEinsum", widen=True)
def _xla_einsum(a: Array, b: Array, *, equation: str) -> Array:
    return _einsum([a, b], equation=equation)


@kernel("Einsum", widen=True)
def _einsum(operands: list[Array], *, equation: str) -> Array:
    inputs, output = _parse(equation, len(operands))
    spare = [x.ndim - len(s.before + s.after) for s, x in zip(inputs, operands, strict=True)]
    labels = [subscript.labels(n) for subscript, n in zip(inputs, spare, strict=True)]
    wanted = output.labels(max(spare))
    distinct = tuple(dict.fromkeys(wanted))
    if len(operands) == 1:
        result = _rearranged(operands[0], labels[0], distinct)
    else:
        result = _contracted(operands[0], labels[0], operands[1], labels[1], distinct)
    return result if wanted == distinct else _on_diagonal(result, distinct, wanted)


def _rearranged(x: Array, labels: Labels, wanted: Labels) -> Array:
    """Take diagonals of repeated labels, sum over unwanted ones and order the rest."""
    if len(labels) == len(wanted):
        return x.transpose([labels.index(label) for label in wanted])
    return np.asarray(np.einsum(x, [*map(labels.index, labels)], [*map(labels.index, wanted)]))


def _contracted(a: Array, of_a: Labels, b: Array, of_b: Labels, wanted: Labels) -> Array:
    """As one batch of matrix products, which is many times faster than numpy's einsum."""
    batch = tuple(x for x in wanted if x in of_a and x in of_b)
    rows = tuple(x for x in wanted if x not in of_b)
    columns = tuple(x for x in wanted if x not in of_a)
    inner = tuple(x for x in dict.fromkeys(of_a) if x in of_b and x not in wanted)
    a = _rearranged(a, of_a, batch + rows + inner)
    b = _rearranged(b, of_b, batch + inner + columns)
    start = len(batch)
    row_sizes, column_sizes = a.shape[start : start + len(rows)], b.shape[start + len(inner) :]
    depth = math.prod(a.shape[start + len(rows) :])
    a = a.reshape(*a.shape[:start], math.prod(row_sizes), depth)
    b = b.reshape(*b.shape[:start], depth, math.prod(column_sizes))
    product = a * b if depth == 1 else matrix_product(a, b)
    if depth == 1:
        product += product.dtype.type(0)  # A sum starts from 0.0, so it is never -0.0.
    product = product.reshape(product.shape[:start] + row_sizes + column_sizes)
    return _rearranged(product, batch + rows + columns, wanted)


def _on_diagonal(x: Array, labels: Labels, wanted: Labels) -> Array:
    """A label that the result repeats spreads its values along a diagonal."""
    axes = [*map(labels.index, wanted)]
    result = np.zeros([x.shape[axis] for axis in axes], x.dtype)
    np.einsum(result, axes, [*range(x.ndim)])[...] = x
    return result
