"""Stacks, which carry an Enter/Exit loop's intermediate results to its gradient."""

from __future__ import annotations

from typing import Any

from ...opdefs.effects import Effect
from ...opdefs.facts import Fact
from ...opdefs.kernels import Site, kernel
from ...opdefs.rules import shape_rule
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError
from ...schemas.shapes import UNKNOWN, Shape
from .handles import PAIR, Handle, behind, handle_of


class Stack:
    def __init__(self, dtype: DType, capacity: int) -> None:
        self.dtype, self.capacity = dtype, capacity
        self.items: list[Array] | None = []
        """None once it is closed."""

    def open_items(self, dtype: DType) -> list[Array]:
        if self.items is None:
            raise InvalidArgumentError("the stack is closed")
        if dtype is not self.dtype:
            raise InvalidArgumentError(f"the stack holds {self.dtype}, not {dtype}")
        return self.items


@shape_rule("Stack", "StackV2")
def _stack_shape(max_size: Fact | None = None) -> Shape:
    if max_size is not None:
        max_size.shape.with_rank(0, "a size")
    return PAIR


@kernel("Stack", "StackV2", effects=Effect.CREATES_RESOURCE)
def _stack(max_size: Array | int = -1, *, site: Site, elem_type: DType) -> Any:
    return handle_of(Stack(elem_type, int(max_size)), site)


@shape_rule("StackPush", "StackPushV2")
def _push_shape(handle: Fact, item: Fact) -> Shape:
    return item.shape


@kernel("StackPush", "StackPushV2", effects=Effect.WRITES_RESOURCE)
def _push(handle: Handle, item: Array, *, T: DType) -> Array:
    stack = behind(handle, Stack)
    items = stack.open_items(T)
    if len(items) == stack.capacity:
        raise InvalidArgumentError(f"the stack is full: it may hold {stack.capacity} elements")
    items.append(item)
    return item


@shape_rule("StackPop", "StackPopV2", "StackClose", "StackCloseV2")
def _any_shape(handle: Fact) -> Shape:
    return UNKNOWN


@kernel("StackPop", "StackPopV2", effects=Effect.WRITES_RESOURCE)
def _pop(handle: Handle, *, elem_type: DType) -> Array:
    if not (items := behind(handle, Stack).open_items(elem_type)):
        raise InvalidArgumentError("cannot pop from an empty stack")
    return items.pop()


@kernel("StackClose", "StackCloseV2", effects=Effect.WRITES_RESOURCE)
def _close(handle: Handle) -> None:
    behind(handle, Stack).items = None
