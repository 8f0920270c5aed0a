"""Remove tensor lists whose elements are all known statically."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..graph.operation import GraphTensor
from ..graph.rewrites.draft import Copied, Draft, Node, Tensors
from ..graph.rewrites.folding import literal_of
from ..graph.rewrites.simplify_passes import eliminate_common_subexpressions, fold_constants
from ..opdefs import registry
from ..opdefs.binding import bind_node
from ..schemas.tensors import Literal

Elements: TypeAlias = tuple[GraphTensor | None, ...]
"""None for one that was never set."""

_MAX_LENGTH = 10_000


class KnownLists:
    """Tracks the elements of lists as their operations are added. Those end up unread."""

    def __init__(self) -> None:
        self._elements: dict[GraphTensor, Elements] = {}

    def forward_elements(self, draft: Draft, node: Node) -> Copied | None:
        """The pass that replaces a read from a list by the tensor that was stored there."""
        kind, inputs = node.binding.spec.name, node.inputs
        if not (kind.startswith("TensorList") or kind in ("EmptyTensorList", "Identity")):
            return None
        copied = fold_constants(draft, node) or eliminate_common_subexpressions(draft, node)
        outputs = list(copied.outputs)
        if outputs[0].op.defect or draft.liveness.of(outputs[0]):
            return copied
        items = self._elements.get(inputs[0])
        if (made := _after(draft, node, items)) is not None:
            self._elements[outputs[0]] = made
        elif items is None:
            return copied
        if items is not None and (value := _read(draft, node, items, outputs[-1])):
            outputs[-1] = draft.forward(value[0], node.name, draft.waits_for(inputs), node.source)
        return Copied(outputs, draft.waits_for(outputs))


def _after(draft: Draft, node: Node, items: Elements | None) -> Elements | None:
    """The elements of the list that an operation makes."""
    kind, inputs = node.binding.spec.name, node.inputs
    if kind == "EmptyTensorList":
        return ()
    if kind == "TensorListReserve":
        length = _integer(inputs[1], _MAX_LENGTH)
        return None if length is None else (None,) * length
    if kind == "TensorListFromTensor":
        length = inputs[0].shape[0]
        if length is None or length > _MAX_LENGTH:
            return None
        return tuple(_add(draft, node, "Unpack", inputs[:1], num=length, T=inputs[0].dtype))
    if items is None:
        return None
    if kind == "TensorListSetItem":
        index = _integer(inputs[1], len(items))
        return None if index is None else (*items[:index], inputs[2], *items[index + 1 :])
    changes = {"Identity": items, "TensorListPushBack": (*items, inputs[-1])}
    return items[:-1] if kind == "TensorListPopBack" and items else changes.get(kind)


def _read(draft: Draft, node: Node, items: Elements, result: GraphTensor) -> Sequence[GraphTensor]:
    """The plain tensor that an operation takes from a list, if it is known."""
    kind, name, inputs = node.binding.spec.name, node.name, node.inputs
    if kind == "TensorListLength":
        return [draft.constant(Literal.of(len(items)), name)]
    if kind == "TensorListStack" and items:
        filled = [x for item in items for x in _or_zeros(draft, item, items, result, name)]
        if len(filled) == len(items):
            return _add(draft, node, "Pack", tuple(filled), N=len(items), T=result.dtype)
    if kind == "TensorListPopBack" and items:
        return _or_zeros(draft, items[-1], items, result, name)
    if kind == "TensorListGetItem" and (index := _integer(inputs[1], len(items))) is not None:
        return _or_zeros(draft, items[index], items, result, name)
    return ()


def _or_zeros(
    draft: Draft, item: GraphTensor | None, items: Elements, result: GraphTensor, name: str
) -> Sequence[GraphTensor]:
    if item is not None:
        return [item] if item.dtype is result.dtype else []
    shape = next((other.shape for other in items if other is not None), None)
    if shape is None or not shape.is_fully_defined or result.dtype.numpy.hasobject:
        return []
    zeros = Literal.adopt(np.zeros(shape.sizes, result.dtype.numpy), result.dtype)
    return [draft.constant(zeros, f"{name}/zeros")]


def _add(
    draft: Draft, node: Node, op_type: str, inputs: Tensors, **attrs: Any
) -> Sequence[GraphTensor]:
    binding = bind_node(registry.get_spec(op_type), attrs)
    return draft.add(Node(binding, f"{node.name}/{op_type}", inputs, (), node.source)).outputs


def _integer(tensor: GraphTensor, limit: int) -> int | None:
    literal = literal_of(tensor)
    value = int(literal.array) if literal and literal.shape.rank == 0 else -1
    return value if 0 <= value < limit else None
