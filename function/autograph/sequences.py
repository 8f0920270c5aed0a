"""What a `for` loop can iterate over in a graph: tensors, and ranges, zips and such of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...graph import ops
from ...graph.graph import Graph
from ...graph.operands import as_tensor
from ...graph.operation import GraphTensor, known_value
from ...graph.seam import current_handler
from ...graph.tensor import Operand, Tensor, refusal
from ...schemas import dtypes
from ..tensor_lists import Rows
from .operands import is_symbolic


class Indexed(NamedTuple):
    """A While's count and its item at each step. Nothing is built until `open` is called."""

    open: Callable[[], tuple[Tensor, Callable[[Tensor], Any]]]
    length: int | None
    """If it is static."""
    unrolled: Callable[[], Any]
    """The same items for a Python loop, which fails if their number is unknown."""


def as_indexed(value: Any) -> Indexed | None:
    if type(value) is Indexed:
        return value
    if not isinstance(value, Operand) or not isinstance(current_handler().destination, Graph):
        return None
    tensor = as_tensor(value)
    if tensor.shape.rank == 0:
        raise refusal(f"cannot iterate over the scalar {tensor.describe()}", "Use range(n).")
    if isinstance(tensor, GraphTensor) and tensor.op.type == "Range" and tensor.dtype.is_integer:
        return Indexed(lambda: _open_range(*tensor.op.inputs), tensor.shape[0], lambda: tensor)

    def open_rows() -> tuple[Tensor, Callable[[Tensor], Any]]:
        rows = Rows(tensor)
        return rows.count, rows.at

    return Indexed(open_rows, tensor.shape[0], lambda: tensor)


def python_iterable(value: Any) -> Any:
    return value.unrolled() if type(value) is Indexed else value


def _open_range(
    start: Tensor, stop: Tensor, step: Tensor
) -> tuple[Tensor, Callable[[Tensor], Any]]:
    count = ops.cast(ops.maximum(-((start - stop) // step), 0), dtypes.int32)
    if known_value(as_tensor(step)) == 1 and known_value(as_tensor(start)) == 0:
        return count, lambda index: ops.cast(index, start.dtype)
    return count, lambda index: start + ops.cast(index, start.dtype) * step


def _range(*arguments: Any) -> Any:
    if not any(map(is_symbolic, arguments)):
        return range(*arguments)
    if not all(as_tensor(x).dtype.is_integer for x in arguments):
        raise refusal("range needs integers", "Use ops.range, or ops.cast.")
    return as_indexed(ops.range(*arguments))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (inner := as_indexed(iterable)) is None:
        return enumerate(iterable, start)

    def open_pairs() -> tuple[Tensor, Callable[[Tensor], Any]]:
        count, at = inner.open()
        return count, lambda index: (index + start, at(index))

    return Indexed(open_pairs, inner.length, lambda: enumerate(inner.unrolled(), start))


def _reversed(sequence: Any, /) -> Any:
    if (inner := as_indexed(sequence)) is None:
        return reversed(sequence)

    def open_backwards() -> tuple[Tensor, Callable[[Tensor], Any]]:
        count, at = inner.open()
        return count, lambda index: at(count - 1 - index)

    return Indexed(open_backwards, inner.length, lambda: reversed(list(inner.unrolled())))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    def unrolled() -> Iterator[Any]:
        return zip(*map(python_iterable, iterables), strict=strict)

    parts = [x for x in map(as_indexed, iterables) if x is not None]
    if not parts or len(parts) < len(iterables):
        return unrolled()

    def open_tuples() -> tuple[Tensor, Callable[[Tensor], Any]]:
        counts, getters = zip(*(part.open() for part in parts), strict=True)
        count = ops.reduce_min(counts)
        if strict:
            ops.raw.Assert(count == ops.reduce_max(counts), ["zip got unequal lengths", *counts])
        return count, lambda index: tuple(at(index) for at in getters)

    lengths = [part.length for part in parts if part.length is not None]
    return Indexed(open_tuples, min(lengths) if len(lengths) == len(parts) else None, unrolled)


_BUILDERS: dict[Any, Any] = {range: _range, enumerate: _enumerate, zip: _zip, reversed: _reversed}


def sequence_builder(function: Any) -> Any:
    """What a `for` header calls in place of a builtin, or of a function that shadows one."""
    if isinstance(function, type) and function in _BUILDERS:
        return _BUILDERS[function]
    return lambda *args, **kwargs: function(*map(python_iterable, args), **kwargs)
