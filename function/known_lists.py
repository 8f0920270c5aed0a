"""Tensor lists whose elements are all known tensors, so that reading them needs no list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..graph.operation import GraphTensor, Operation
from ..graph.rewrites.draft import Copied, Draft, Tensors
from ..graph.rewrites.folding import literal_of
from ..opdefs import registry
from ..opdefs.binding import Binding, bind_node
from ..schemas.tensors import Literal

Elements: TypeAlias = tuple[GraphTensor | None, ...]
"""None for one that was never set."""

_MAX_LENGTH = 10_000


class KnownLists:
    """It watches list operations being added to a draft. They stay there, but end up unread."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._elements: dict[GraphTensor, Elements] = {}

    def resolved(
        self, binding: Binding, name: str, inputs: Tensors, copied: Copied, source: Operation
    ) -> Copied:
        """What was added for an operation, with results that are known taken out of the list."""
        kind, outputs = binding.spec.name, list(copied.outputs)
        if not (kind.startswith("TensorList") or kind in ("EmptyTensorList", "Identity")):
            return copied
        if outputs[0].op.defect or self._draft.liveness.of(outputs[0]):
            return copied
        items = self._elements.get(inputs[0])
        if (made := self._after(kind, name, inputs, items, source)) is not None:
            self._elements[outputs[0]] = made
        elif items is None:
            return copied
        if items is not None and (
            value := self._read(kind, name, inputs, items, outputs[-1], source)
        ):
            outputs[-1] = self._draft.forward(value[0], name, self._draft.waits_for(inputs), source)
        return Copied(outputs, self._draft.waits_for(outputs))

    def _after(
        self, kind: str, name: str, inputs: Tensors, items: Elements | None, source: Operation
    ) -> Elements | None:
        """The elements of the list that an operation makes."""
        if kind == "EmptyTensorList":
            return ()
        if kind == "TensorListReserve":
            length = _integer(inputs[1], _MAX_LENGTH)
            return None if length is None else (None,) * length
        if kind == "TensorListFromTensor":
            length = inputs[0].shape[0]
            if length is None or length > _MAX_LENGTH:
                return None
            return tuple(
                self._add("Unpack", name, inputs[:1], source, num=length, T=inputs[0].dtype)
            )
        if items is None:
            return None
        if kind == "TensorListSetItem":
            index = _integer(inputs[1], len(items))
            return None if index is None else (*items[:index], inputs[2], *items[index + 1 :])
        changes = {"Identity": items, "TensorListPushBack": (*items, inputs[-1])}
        return items[:-1] if kind == "TensorListPopBack" and items else changes.get(kind)

    def _read(
        self,
        kind: str,
        name: str,
        inputs: Tensors,
        items: Elements,
        result: GraphTensor,
        source: Operation,
    ) -> Sequence[GraphTensor]:
        """The plain tensor that an operation takes from a list, if it is known."""
        if kind == "TensorListLength":
            return [self._draft.constant(Literal.of(len(items)), name)]
        if kind == "TensorListStack" and items:
            filled = [x for item in items for x in self._or_zeros(item, items, result, name)]
            if len(filled) == len(items):
                return self._add("Pack", name, tuple(filled), source, N=len(items), T=result.dtype)
        if kind == "TensorListPopBack" and items:
            return self._or_zeros(items[-1], items, result, name)
        if kind == "TensorListGetItem" and (index := _integer(inputs[1], len(items))) is not None:
            return self._or_zeros(items[index], items, result, name)
        return ()

    def _or_zeros(
        self, item: GraphTensor | None, items: Elements, result: GraphTensor, name: str
    ) -> Sequence[GraphTensor]:
        if item is not None:
            return [item] if item.dtype is result.dtype else []
        shape = next((other.shape for other in items if other is not None), None)
        if shape is None or not shape.is_fully_defined or result.dtype.numpy.hasobject:
            return []
        zeros = Literal.adopt(np.zeros(shape.sizes, result.dtype.numpy), result.dtype)
        return [self._draft.constant(zeros, f"{name}/zeros")]

    def _add(
        self, op_type: str, name: str, inputs: Tensors, source: Operation, **attrs: Any
    ) -> Sequence[GraphTensor]:
        binding = bind_node(registry.get_spec(op_type), attrs)
        return self._draft.add(binding, f"{name}/{op_type}", inputs, (), source).outputs


def _integer(tensor: GraphTensor, limit: int) -> int | None:
    literal = literal_of(tensor)
    value = int(literal.array) if literal and literal.shape.rank == 0 else -1
    return value if 0 <= value < limit else None
