"""Static shapes, whose rank and sizes may each be unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from . import protos
from .errors import ShapeError
from .public import public

Dim: TypeAlias = int | None
ShapeLike: TypeAlias = "Shape | Iterable[Dim] | None"

MAX_RANK = 254


@public(
    "__init__ dims rank is_fully_defined num_elements as_list as_proto from_proto",
    "is_compatible_with merge_with with_rank with_rank_at_least with_rank_at_most index count",
)
class TensorShape:
    """An immutable sequence of sizes, with None for an unknown one, or for an unknown rank.

    It can be indexed, sliced and joined with `+`, and equals a list or a tuple of its sizes.
    """

    __slots__ = ("dims", "is_fully_defined")

    dims: tuple[Dim, ...] | None
    """The sizes, or None if the rank is unknown."""
    is_fully_defined: bool
    """Whether the rank and every size are known."""

    def __init__(self, dims: ShapeLike) -> None:
        if isinstance(dims, Shape):
            dims = dims.dims
        if dims is None:
            self.dims, self.is_fully_defined = None, False
            return
        try:
            self.dims = sizes = tuple([_as_dim(dim) for dim in dims])
        except TypeError:
            raise ShapeError(f"{dims!r} is not a shape: it should list integers or None") from None
        self.is_fully_defined = None not in sizes

    @staticmethod
    def of_rank(rank: int | None) -> Shape:
        """A shape of unknown sizes."""
        if rank is not None and not 0 <= rank <= MAX_RANK:
            raise ShapeError(f"a rank must be from 0 to {MAX_RANK}, not {rank}")
        return UNKNOWN if rank is None else Shape([None] * rank)

    @staticmethod
    def from_proto(proto: protos.TensorShapeProto) -> Shape:
        """The shape that a TensorShapeProto describes."""
        sizes = [dim.size for dim in proto.dim]
        if proto.unknown_rank and sizes:
            raise ShapeError(f"a shape of unknown rank cannot list the sizes {sizes}")
        if len(sizes) > MAX_RANK:
            raise ShapeError(f"a shape may have {MAX_RANK} axes, not {len(sizes)}")
        return UNKNOWN if proto.unknown_rank else Shape(sizes)

    def as_proto(self) -> protos.TensorShapeProto:
        """As a TensorShapeProto."""
        proto = protos.TensorShapeProto(unknown_rank=self.dims is None)
        for dim in self.dims or ():
            proto.dim.add(size=-1 if dim is None else dim)
        return proto

    @property
    def rank(self) -> int | None:
        """The number of axes, if it is known."""
        return None if self.dims is None else len(self.dims)

    @property
    def size(self) -> int | None:
        if self.is_fully_defined:
            return math.prod(self.sizes)
        return 0 if self.dims and 0 in self.dims else None

    def num_elements(self) -> int | None:
        """The number of elements, if it is known."""
        return self.size

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes of a shape that is fully defined."""
        if not self.is_fully_defined:
            raise ShapeError(f"needs a fully defined shape, but got {self}")
        return self.dims  # type: ignore[return-value]

    def as_list(self) -> list[Dim]:
        """The sizes. It fails if the rank is unknown."""
        return list(self)

    def with_rank(self, rank: int, what: str = "an input") -> Shape:
        """This shape, given that it has `rank` axes. `what` names the tensor in an error."""
        if self.dims is None:
            return Shape.of_rank(rank)
        if len(self.dims) != rank:
            raise ShapeError(f"needs {what} of rank {rank}, but got shape {self}")
        return self

    def with_rank_at_least(self, rank: int, what: str = "an input") -> Shape:
        """This shape, unless it has fewer axes."""
        if self.dims is not None and len(self.dims) < rank:
            raise ShapeError(f"needs {what} of rank {rank} or more, but got shape {self}")
        return self

    def with_rank_at_most(self, rank: int, what: str = "an input") -> Shape:
        """This shape, unless it has more axes."""
        if self.dims is not None and len(self.dims) > rank:
            raise ShapeError(f"needs {what} of rank {rank} or less, but got shape {self}")
        return self

    def with_dim(self, axis: int, size: Dim) -> Shape:
        """This shape with one size replaced."""
        if self.dims is None:
            return self
        dims = list(self.dims)
        dims[axis] = size
        return Shape(dims)

    def is_compatible_with(self, other: ShapeLike) -> bool:
        """Whether one tensor could have both shapes."""
        ours, theirs = self.dims, as_shape(other).dims
        if ours is None or theirs is None or ours == theirs:
            return True
        return len(ours) == len(theirs) and all(
            a == b or a is None or b is None for a, b in zip(ours, theirs, strict=True)
        )

    def merge_with(self, other: ShapeLike, what: str = "shapes") -> Shape:
        """Combine what two compatible shapes know."""
        other = as_shape(other)
        if other.dims is None or self.dims == other.dims:
            return self
        if self.dims is None:
            return other
        if not self.is_compatible_with(other):
            raise ShapeError(f"needs equal {what}, but got {self} and {other}")
        return Shape(b if a is None else a for a, b in zip(self.dims, other.dims, strict=True))

    def generalize(self, other: Shape) -> Shape:
        """The most specific shape that is compatible with both."""
        if self.dims is None or other.dims is None or len(self.dims) != len(other.dims):
            return UNKNOWN
        return Shape(a if a == b else None for a, b in zip(self.dims, other.dims, strict=True))

    def broadcast(self, other: Shape) -> Shape:
        """The shape of an elementwise result."""
        ours, theirs = self.dims, other.dims
        if ours is None or theirs is None:
            return UNKNOWN
        if ours == theirs or not theirs:
            return self
        rank = max(len(ours), len(theirs))
        dims = []
        for a, b in zip(*((1,) * (rank - len(x)) + x for x in (ours, theirs)), strict=True):
            if a != b and a not in (1, None) and b not in (1, None):
                raise ShapeError(f"cannot broadcast shapes {self} and {other}")
            dims.append(b if a == 1 or (a is None and b != 1) else a)
        return Shape(dims)

    def __add__(self, other: ShapeLike) -> Shape:
        theirs = as_shape(other).dims
        return UNKNOWN if self.dims is None or theirs is None else Shape(self.dims + theirs)

    def __radd__(self, other: ShapeLike) -> Shape:
        return as_shape(other) + self

    @overload
    def __getitem__(self, index: int) -> Dim: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: int | slice) -> Dim | Shape:
        if isinstance(index, slice):
            return UNKNOWN if self.dims is None else Shape(self.dims[index])
        if self.dims is None:
            return None
        if not -len(self.dims) <= index < len(self.dims):
            raise ShapeError(f"shape {self} has no axis {index}")
        return self.dims[index]

    def __iter__(self) -> Iterator[Dim]:
        return iter(self._ranked())

    def __reversed__(self) -> Iterator[Dim]:
        return reversed(self._ranked())

    def index(self, size: Dim) -> int:
        """The first axis of a size."""
        return self._ranked().index(size)

    def count(self, size: Dim) -> int:
        """How many axes have a size."""
        return self._ranked().count(size)

    def __len__(self) -> int:
        return len(self._ranked())

    def __bool__(self) -> bool:
        return self.dims is not None

    def _ranked(self) -> tuple[Dim, ...]:
        if self.dims is None:
            raise ShapeError("a shape of unknown rank has no sizes to list")
        return self.dims

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return self.dims == other.dims
        # A tensor or an array then compares elements, as it does with a tuple.
        return self.dims == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.dims)

    def __str__(self) -> str:
        if self.dims is None:
            return "[...]"
        return f"[{', '.join('?' if dim is None else str(dim) for dim in self.dims)}]"

    def __repr__(self) -> str:
        return f"TensorShape({None if self.dims is None else list(self.dims)})"


Sequence.register(TensorShape)  # As a base class, it would slow every `isinstance` down.
Shape = TensorShape
"""For short, within the package."""


def _as_dim(value: Any) -> Dim:
    if value is None:
        return None
    size = operator.index(value)
    if not -1 <= size < 1 << 63:
        raise ShapeError(f"a shape cannot have the size {size}")
    return None if size == -1 else size


def as_shape(value: ShapeLike) -> Shape:
    return value if isinstance(value, Shape) else Shape(value)


def merge_dims(a: Dim, b: Dim, what: str = "sizes") -> Dim:
    """Merge two sizes that must be equal."""
    if a is not None and b is not None and a != b:
        raise ShapeError(f"needs equal {what}, but got {a} and {b}")
    return b if a is None else a


def add_dims(*dims: Dim) -> Dim:
    known = [dim for dim in dims if dim is not None]
    return sum(known) if len(known) == len(dims) else None


def multiply_dims(*dims: Dim) -> Dim:
    known = [dim for dim in dims if dim is not None]
    return math.prod(known) if len(known) == len(dims) or 0 in known else None


def normalize_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front."""
    try:
        if -rank <= axis < rank:
            return int(axis) % rank
    except (TypeError, ValueError):
        raise ShapeError(f"an axis should be an integer, not {axis!r:.60}") from None
    raise ShapeError(f"axis {axis} is out of range for rank {rank}")


UNKNOWN = Shape(None)
SCALAR = Shape(())
