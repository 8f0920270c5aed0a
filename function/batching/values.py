"""How a value is held for a whole batch, and conversions between the layouts."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph import ops
from ...graph.operation import GraphTensor, known_value
from ...graph.ops import raw
from ...graph.seam import Applied, apply
from ...graph.tensor import EagerTensor, Tensor
from ...opdefs.facts import Fact
from ...opdefs.variants import TensorList
from ...schemas import dtypes
from ...schemas.errors import UnimplementedError
from ...schemas.shapes import SCALAR, Shape
from ..control_flow import while_loop
from ..gradients.replay import learn
from ..gradients.tools import shape_of, stated
from .axes import prepend


class Layout(enum.IntEnum):
    """Each can hold whatever those before it can."""

    SHARED = 0
    """One ordinary tensor that is the same for every example."""
    STACKED = 1
    """A tensor with a leading batch axis, or a TensorList whose elements are stacked."""
    RAGGED = 2
    """A TensorList with an element for each example, since their shapes or lengths may differ."""


class Batched(Tensor):
    """A tensor that differs between examples. Its dtype and shape are those of one example."""

    __slots__ = ("fact", "layout", "value")

    fact: Fact

    def __init__(self, value: Tensor, fact: Fact, layout: Layout = Layout.STACKED) -> None:
        self.value, self.fact, self.layout, self.dtype = value, fact, layout, fact.dtype

    @property
    def op(self) -> Any:
        """The node that computes it, in a graph."""
        return getattr(self.value, "op", None)

    @property
    def device(self) -> str:
        return self.value.device


def layout_of(x: Tensor) -> Layout:
    return x.layout if isinstance(x, Batched) else Layout.SHARED


def value_of(x: Tensor) -> Tensor:
    return x.value if isinstance(x, Batched) else x


def fact_of(x: Tensor) -> Fact:
    """What is known of one example. An eager list says for itself what it holds."""
    if isinstance(x, EagerTensor) and x.dtype is dtypes.variant and x.ndim == 0:
        items = x.array.item()
        if isinstance(items, TensorList):
            return Fact(x.dtype, SCALAR, (Fact(items.dtype, items.element_shape),))
    return x.fact


def static(x: Tensor) -> Any:
    """An integer or bool tensor as an array if its value is known, and else as it is."""
    value = known_value(x)
    return x if value is None else value


class Batch:
    """What the ops of one vmap call share."""

    def __init__(self, size: Any) -> None:
        self.size = size
        """The number of examples: an int if it is static, and otherwise an int32 scalar."""
        self.static_size: int | None = size if isinstance(size, int) else None
        self.looped_ops: set[str] = set()
        self.empty_lists: dict[Tensor, Applied] = {}
        """The op that made each shared list with no element set. It can be made again, stacked."""

    def physical(self, fact: Fact, layout: Layout) -> Fact:
        """What is known of the tensor that holds such examples in a layout."""
        if layout is Layout.SHARED:
            return fact.without_value()
        if layout is Layout.RAGGED:
            return Fact(dtypes.variant, SCALAR, (fact.without_value(),))
        if fact.dtype is dtypes.variant:
            return Fact(fact.dtype, SCALAR, tuple(self.physical(x, layout) for x in fact.contents))
        return Fact(fact.dtype, Shape([self.static_size]) + fact.shape)

    def wrap(self, value: Tensor, fact: Fact, layout: Layout = Layout.STACKED) -> Tensor:
        """The examples that `value` holds. It and `fact` each gain what the other knows."""
        if isinstance(value, GraphTensor):
            learn(value, self.physical(fact, layout))
        if layout is Layout.SHARED:
            return value
        shape = fact.shape
        if layout is Layout.STACKED and not fact.dtype.is_handle:
            shape = shape.merge_with(
                value.shape[1:], "shapes for an example and a row of its batch"
            )
        return Batched(value, Fact(fact.dtype.base, shape, fact.contents, fact.origin), layout)

    def convert(self, x: Tensor, layout: Layout, fact: Fact | None = None) -> Tensor:
        """The tensor that holds x in a layout. `fact` may say more of a list's elements."""
        if layout_of(x) is layout:
            return value_of(x)
        if x.dtype is dtypes.resource:
            raise UnimplementedError("vmap needs every example to use the same Variable or table")
        fact = fact or fact_of(x)
        if layout is Layout.RAGGED:
            return self._ragged(x, fact)
        if not isinstance(x, Batched):
            return self._broadcast(x, fact)
        count = -1 if self.static_size is None else self.static_size
        attrs = {"element_dtype": x.dtype, "num_elements": count}
        name = "vmap_needs_one_shape_for_all_examples"
        shape = stated(x.shape)
        if x.ndim and not x.shape.is_fully_defined and not self.static_size:
            # An empty batch has no example to take the unknown sizes from.
            shape = ops.where(ops.equal(self.size, 0), np.maximum(shape, 0), shape)
        return apply("TensorListStack", (x.value, shape), attrs, name).outputs[0]

    def stack(self, x: Tensor) -> Tensor:
        return self.convert(x, Layout.STACKED)

    def element_shape(self, shape: Any, dtype: dtypes.DType) -> Any:
        """A list op's `element_shape` input, for stacked elements. A stacked list is a scalar."""
        return shape if shape.ndim == 0 or dtype is dtypes.variant else prepend(self.size, shape)

    def for_each(
        self, function: Callable[[Tensor], Sequence[Tensor]], facts: Sequence[Fact], name: str
    ) -> list[Tensor]:
        """Call `function(index)` for each example, and collect each result in a list."""
        return build_lists(self.size, function, facts, name)

    def _broadcast(self, x: Tensor, fact: Fact) -> Tensor:
        if x.dtype is not dtypes.variant:
            return ops.broadcast_to(x, prepend(self.size, shape_of(x)))
        if (made := self.empty_lists.get(x)) and made.inputs[0].ndim is not None:
            dtype = made.binding.attrs["element_dtype"]
            inputs = self.element_shape(static(made.inputs[0]), dtype), made.inputs[1]
            return apply(made.binding.spec.name, inputs, made.binding.attrs).outputs[0]
        element = element_of(fact)
        stacked = self.physical(element, Layout.STACKED)
        return map_list(x, element, lambda item: self._broadcast(item, element), stacked)

    def _ragged(self, x: Tensor, fact: Fact) -> Tensor:
        if not isinstance(x, Batched):
            return self.for_each(lambda _: [x], [fact], "repeat")[0]
        if x.dtype is not dtypes.variant:
            return raw.TensorListFromTensor(x.value, stated(x.shape))
        return self.for_each(lambda i: [self._example(x.value, fact, i)], [fact], "unstack")[0]

    def _example(self, stacked: Tensor, fact: Fact, index: Tensor) -> Tensor:
        if fact.dtype is not dtypes.variant:
            return ops.gather(stacked, index)
        element = element_of(fact)
        source = self.physical(element, Layout.STACKED)
        return map_list(stacked, source, lambda x: self._example(x, element, index), element)


def element_of(fact: Fact) -> Fact:
    if not fact.contents:
        raise UnimplementedError("vmap cannot batch a variant whose element type is unknown")
    return fact.contents[0]


def list_item(items: Tensor, index: Tensor, fact: Fact) -> Tensor:
    item = raw.TensorListGetItem(items, index, stated(fact.shape), element_dtype=fact.dtype.base)
    if isinstance(item, GraphTensor):
        learn(item, fact)
    return item


def map_list(
    items: Tensor, source: Fact, function: Callable[[Tensor], Tensor], result: Fact
) -> Tensor:
    """A list of `function(element)`. The facts describe the elements before and after."""
    length = raw.TensorListLength(items)
    return build_lists(length, lambda i: [function(list_item(items, i, source))], [result], "map")[
        0
    ]


def build_lists(
    count: Any, function: Callable[[Tensor], Sequence[Tensor]], facts: Sequence[Fact], name: str
) -> list[Tensor]:
    """A list for each result of `function(index)`, over `range(count)`."""

    def step(index: Tensor, lists: list[Tensor]) -> Any:
        pairs = zip(lists, function(index), strict=True)
        return index + 1, [raw.TensorListSetItem(items, index, x) for items, x in pairs]

    lists = [
        raw.TensorListReserve(stated(x.shape), count, element_dtype=x.dtype.base) for x in facts
    ]
    start = np.int32(0), lists
    return list(while_loop(lambda index, _: index < count, step, start, name=name)[1])
