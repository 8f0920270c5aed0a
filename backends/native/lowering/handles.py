"""Tensor lists as lowering sees them: a range of the rows of one array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..builder import Builder
from ..memory import View

Pattern: TypeAlias = tuple[int | None, ...] | None
"""A shape that is known in part, and whose sizes may be open."""
Count: TypeAlias = "int | View"
"""A size, or an int32 scalar if the data decides it."""


class Capacity(NamedTuple):
    """How many rows there is room for. A run that needs more declines, and is tried again."""

    rows: int
    peak: View  # The most that this run has needed so far.


@dataclass(eq=False)
class Items:
    """The elements of a tensor list or TensorArray, as one array that is updated in place."""

    rows: int
    dtype: str
    declared_shape: Pattern  # Of an element, as the op that made the list stated it.
    element_shape: Pattern  # With all that has been learnt since.
    owner: Builder  # Where it was made.
    array: View | None = None  # None until it is first used.
    version: int = 0
    is_shared: bool = False  # Then it must not change, because a tensor or another list sees it.
    is_blank: bool = False  # Whether no element is set. Such a list is always shared.
    is_opaque: bool = False  # Whether it has no array, and never will.
    limit: Count = -1  # How long pushing may make it.
    capacity: Capacity | None = None  # If it may grow in place.
    recall: Callable[[Any, View], Any] | None = None  # Gives a row in a scope, without the array.
    outlives: object = None  # The history of an outer loop, whose later turns leave it intact.
    marks: View | None = None  # What has been done to each element of a TensorArray.
    is_read_once: bool = False
    is_gradient: bool = False  # Whether it is a TensorArray that sums what is written to it.
    gradients: dict[Any, Items] = field(default_factory=dict)  # By their source.


class Handle(NamedTuple):
    """A list as a graph tensor saw it. It is stale once the list has been written again."""

    items: Items
    version: int
    end: Count
    start: Count = 0
    addends: tuple[tuple[View, View], ...] = ()
    """Of a blank list that is only added to another: the indices and values that were set."""


class Residual(NamedTuple):
    """A branch's result for which some arms have only a dummy. See `residuals.py`."""

    value: View | Handle
    is_real: Count  # 1 or 0.
