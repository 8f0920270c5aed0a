"""What shape rules share: reading small inputs such as axes and paddings, and shape arithmetic."""

from __future__ import annotations

from collections.abc import Container, Iterable

from ...schemas.errors import ShapeError
from ...schemas.shapes import SCALAR, UNKNOWN, Dim, Shape, merge_dims
from ..facts import Fact


def lone_integer(fact: Fact, what: str) -> int | None:
    """The value of an input that holds one integer. Old graphs wrap it in a vector."""
    if fact.shape.size not in (1, None):
        raise ShapeError(f"needs {what} that is a single number, but got shape {fact.shape}")
    return None if (value := fact.value) is None else int(value.item())


def integers(fact: Fact, what: str, count: Dim = None) -> list[Dim] | None:
    """The elements of a vector that has `count` of them; None if even their number is unknown."""
    length = fact.shape.with_rank(1, what)[0]
    if None not in (length, count) and length != count:
        raise ShapeError(f"needs {what} of length {count}, but got {length}")
    items = fact.elements()
    return [None] * count if items is None and count is not None else items


def sizes_from(fact: Fact, what: str = "a shape") -> Shape:
    """The shape that a vector describes. Old graphs give a scalar for a vector of one size."""
    if fact.shape.rank != 0:
        return fact.as_shape(what)
    size = fact.scalar()
    if size is not None and size < 0:
        raise ShapeError(f"needs {what} with no negative size, but got {size}")
    return Shape([size])


def margins(fact: Fact, what: str, count: Dim) -> list[tuple[Dim, Dim]] | None:
    """The rows of a [count, 2] matrix of amounts before and after each axis."""
    rows, columns = fact.shape.with_rank(2, what)
    if columns not in (2, None):
        raise ShapeError(f"needs {what} with 2 columns, but got shape {fact.shape}")
    count = merge_dims(rows, count, f"numbers of rows in the {what} and of axes")
    items = fact.elements()
    if items is None:
        return None if count is None else [(None, None)] * count
    if any(item is not None and item < 0 for item in items):
        raise ShapeError(f"needs {what} that are not negative, but got {items}")
    return list(zip(items[::2], items[1::2], strict=True))


def exact_quotient(size: Dim, divisor: Dim, what: str) -> Dim:
    if size is None or divisor is None:
        return None
    if size % divisor:
        raise ShapeError(f"needs {what} that is a multiple of {divisor}, but got {size}")
    return size // divisor


def inserted(shape: Shape, axis: int, size: Dim) -> Shape:
    """A shape with one more axis; `axis` counts from the front."""
    return shape[:axis] + Shape([size]) + shape[axis:]


def reduced(shape: Shape, axes: Container[int], keep_dims: bool) -> Shape:
    """A shape without these axes, which count from the front, or with size 1 along them."""
    if keep_dims:
        return Shape(1 if axis in axes else size for axis, size in enumerate(shape))
    return Shape(size for axis, size in enumerate(shape) if axis not in axes)


def common_shape(facts: Iterable[Fact], what: str = "shapes") -> Shape:
    """The one shape that all these inputs must have."""
    shape = UNKNOWN
    for fact in facts:
        shape = shape.merge_with(fact.shape, what)
    return shape


def common_shape_or_scalar(facts: Iterable[Fact]) -> Shape:
    """The result's shape, for inputs that are each a scalar or else of that shape."""
    others = [fact for fact in facts if fact.shape.rank != 0]
    return common_shape(others, "shapes for the inputs that are not scalars") if others else SCALAR


def count_from(fact: Fact, what: str) -> Dim:
    """The value of a scalar input that must not be negative, if it is known."""
    if (count := fact.scalar(what)) is not None and count < 0:
        raise ShapeError(f"needs {what} that is not negative, but got {count}")
    return count
