"""Static information about a tensor: dtype, shape and known values."""

from __future__ import annotations

from collections.abc import Sequence

from ..schemas.dtypes import Array, DType
from ..schemas.errors import ShapeError
from ..schemas.public import public
from ..schemas.shapes import MAX_RANK, UNKNOWN, Dim, Shape
from ..schemas.tensors import Literal
from .binding import Binding
from .partial import Partial, partial_value

_MAX_LISTED = 1 << 20


@public("dtype shape value as_shape")
class Fact:
    """A dtype, a static shape, and as much of the value as follows from constants and shapes.

    The value is worked out only when it is asked for, from the facts that this one came from.
    """

    __slots__ = (
        "contents",
        "dtype",
        "origin",
        "partial",
        "shape",
        "value_was_dropped",
        "value_was_wanted",
    )

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        contents: tuple[Fact, ...] = (),
        origin: Literal | tuple[Binding, Sequence[Fact], int] | None = None,
    ) -> None:
        self.dtype = dtype
        """The type of its elements."""
        self.shape = shape
        """What is known of its shape."""
        self.contents = contents
        """For a resource or variant, what it holds: a variable's value, or a list's elements."""
        self.origin = origin
        """A constant, or the op, inputs and output index that compute the tensor."""
        self.partial: Partial | None = None
        self.value_was_dropped = False
        """Whether the value was worked out, but was too large to keep in `partial`."""
        self.value_was_wanted = False
        """Whether a shape rule has asked for the value, and so depends on more than shapes."""

    @staticmethod
    def of_literal(literal: Literal) -> Fact:
        return Fact(literal.dtype, literal.shape, (), literal)

    @staticmethod
    def of_array(array: Array, dtype: DType) -> Fact:
        fact = Fact(dtype, Shape(array.shape))
        fact.partial = Partial(array, None)
        return fact

    @property
    def value(self) -> Array | None:
        """The whole value, if it is known."""
        self.value_was_wanted = True
        return partial_value(self).whole

    def scalar(self, what: str = "an input") -> int | None:
        """The value of an integer that must be a scalar, if it is known."""
        self.shape.with_rank(0, what)
        return None if (value := self.value) is None else int(value)

    def elements(self) -> list[Dim] | None:
        """Integer elements in row-major order, with None for each unknown one.

        None if even their number is unknown.
        """
        self.value_was_wanted = True
        if (self.shape.size or 0) > _MAX_LISTED:
            raise ShapeError(f"needs a few sizes or axes, but got shape {self.shape}")
        values, known = partial_value(self)
        if values is None:
            size = self.shape.size
            return None if size is None or size > 2 * MAX_RANK else [None] * size
        items = values.ravel().tolist()
        if known is None:
            return items
        return [
            item if is_known else None for item, is_known in zip(items, known.flat, strict=True)
        ]

    def as_shape(self, what: str = "a shape") -> Shape:
        """The shape that this vector of sizes describes."""
        if (self.shape.with_rank(1, what)[0] or 0) > MAX_RANK:
            raise ShapeError(f"needs {what} of at most {MAX_RANK} sizes, but got {self.shape[0]}")
        sizes = self.elements()
        if sizes is None:
            return UNKNOWN
        if any(size is not None and size < 0 for size in sizes):
            raise ShapeError(f"needs {what} with no negative size, but got {sizes}")
        return Shape(sizes)

    def without_value(self) -> Fact:
        return Fact(self.dtype, self.shape, self.contents)

    def as_argument(self) -> Fact:
        """The fact as a function's argument has it, with a ref read."""
        return Fact(self.dtype.base, self.shape, self.contents)

    def generalize(self, other: Fact) -> Fact:
        """The dtype, shape and contents of a tensor that is either this one or the other."""
        pairs = list(zip(self.contents, other.contents, strict=False))
        same = len(self.contents) == len(other.contents) and all(
            a.dtype is b.dtype for a, b in pairs
        )
        contents = tuple(a.generalize(b) for a, b in pairs) if same else ()
        return Fact(self.dtype, self.shape.generalize(other.shape), contents)

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}{f' of {list(self.contents)}' if self.contents else ''}"
