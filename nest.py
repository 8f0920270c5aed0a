"""`opweave.nest`: work on the leaves of nested containers, as traces and gradients do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .function import nest as _nest
from .function.tensor_array import TensorArray
from .schemas.errors import InvalidArgumentError

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]

_flatten = functools.partial(_nest.flatten, opaque=(TensorArray,))


class _StructureError(InvalidArgumentError, ValueError, TypeError):
    """Also what TensorFlow raises, which is either of Python's two."""


def is_nested(seq: Any) -> bool:
    """Whether it is a container, and not a leaf."""
    return _flatten(seq)[1] is not None


def flatten(structure: Any) -> list[Any]:
    """The leaves, with a mapping's in the order of its sorted keys."""
    return _flatten(structure)[0]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: containers like those of `structure`, with these leaves."""
    (leaves, nesting), given = _flatten(structure), list(flat_sequence)
    if len(given) != len(leaves):
        raise _StructureError(
            f"{_nest.describe(nesting)} has {len(leaves)} leaves, but {len(given)} were given"
        )
    return _nest.pack(nesting, given)


def map_structure(func: Callable[..., Any], *structure: Any, check_types: bool = True) -> Any:
    """`func` of the corresponding leaves of each structure, nested like the first."""
    if not structure:
        raise _StructureError("map_structure needs at least one structure")
    first, *rest = structure
    for other in rest:
        assert_same_structure(first, other, check_types)
    leaves, nesting = _flatten(first)
    others = [_nest.flatten_like(nesting, other) for other in rest]
    return _nest.pack(nesting, [func(*row) for row in zip(leaves, *others, strict=True)])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless both nest alike. Without `check_types`, the containers' types may differ."""
    first, second = (_flatten(x)[1] for x in (nest1, nest2))
    if _outline(first, check_types) != _outline(second, check_types):
        raise _StructureError(
            f"{_nest.describe(first)} does not nest like {_nest.describe(second)}"
        )


def _outline(structure: _nest.Structure, with_types: bool) -> Any:
    if structure is None:
        return None
    is_mapping = structure.order is not None
    kind = dict if is_mapping else structure.kind if with_types else tuple
    children = [_outline(child, with_types) for child in structure.children]
    return kind, structure.keys if is_mapping else None, children


def __dir__() -> list[str]:
    return __all__
