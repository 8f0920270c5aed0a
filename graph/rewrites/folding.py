"""Constant folding of one operation."""

from __future__ import annotations

from collections.abc import Sequence

from ...opdefs.binding import Binding
from ...opdefs.facts import Fact
from ...opdefs.kernels import evaluate
from ...opdefs.partial import SHAPE_OPS, partial_value
from ...schemas.tensors import Literal, content_bytes
from ..operation import GraphTensor

DEFAULT_MAX_BYTES = 10 << 20


def literal_of(tensor: GraphTensor) -> Literal | None:
    """The tensor's value, if a Const node produces it."""
    origin = tensor.fact.origin
    return origin if type(origin) is Literal else None


def fold(
    binding: Binding, inputs: Sequence[GraphTensor], facts: Sequence[Fact], max_bytes: int
) -> list[Literal] | None:
    """Evaluate a pure op on constants, or a shape op. None if it fails or a result is too big."""
    if binding.spec.name in SHAPE_OPS:
        values = [value for fact in facts if (value := partial_value(fact).whole) is not None]
    else:
        if any(fact.dtype.is_handle for fact in facts):
            return None
        try:
            if any((x.shape.size or 0) * x.dtype.numpy.itemsize > max_bytes for x in facts):
                return None
            values = evaluate(binding, [x.op.binding.attrs["value"].array for x in inputs])
        except Exception:
            return None  # The failure belongs to the node, if it ever runs.
    if len(values) < len(facts) or any(content_bytes(value) > max_bytes for value in values):
        return None
    return [Literal.adopt(value.view(), x.dtype) for value, x in zip(values, facts, strict=True)]
