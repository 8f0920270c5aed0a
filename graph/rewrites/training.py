"""Rewrites that remove what only training needs."""

from __future__ import annotations

from ..operation import GraphTensor, Operation
from ..tensor import Tensor
from .folding import literal_of
from .local import rewrite

_ADDS = ("Add", "AddV2")
_SCALINGS = ("Mul", "RealDiv", "Div")


@rewrite("CheckNumerics", "CheckNumericsV2")
def drop_numeric_check(check: Operation) -> Tensor:
    """check_numerics(x) -> x"""
    return check.inputs[0]


@rewrite("Mul", "SelectV2")
def drop_idle_dropout(op: Operation) -> Tensor | None:
    """dropout(x) -> x, where the rate is zero, in each way that TensorFlow has spelled it"""
    mask, scaled = op.inputs[:2] if op.type == "SelectV2" else op.inputs[::-1]
    noise, data = _noise_that_keeps_all(mask), _operand(scaled, _SCALINGS, 1)
    if noise is None or data is None:
        return None
    sizes = noise.inputs[0].op
    is_like_data = sizes.type == "Shape" and any(sizes.inputs[0] is x for x in (data, scaled))
    shape = noise.outputs[0].fact.shape
    return data if is_like_data or (shape.is_fully_defined and shape == data.fact.shape) else None


def _noise_that_keeps_all(mask: GraphTensor) -> Operation | None:
    """The RandomUniform u of floor(1 + u) or of u >= 0."""
    if mask.op.type == "Floor":
        noise = _operand(mask.op.inputs[0], _ADDS, 1)
    else:
        noise = _operand(
            mask.op.inputs[0] if mask.op.type == "Cast" else mask, ("GreaterEqual",), 0
        )
    for kinds, neutral in ((_ADDS, 0), (("Mul",), 1)):  # Its range is set by u * 1 + 0.
        if noise is not None and (inner := _operand(noise, kinds, neutral)) is not None:
            noise = inner
    return noise.op if noise is not None and noise.op.type == "RandomUniform" else None


def _operand(tensor: GraphTensor, kinds: tuple[str, ...], number: int) -> GraphTensor | None:
    """x, if the tensor is `x OP number`."""
    op = tensor.op
    if op.type not in kinds or op.defect:
        return None
    for data, other in (op.inputs, op.inputs[::-1])[: 2 if op.type in (*_ADDS, "Mul") else 1]:
        literal = literal_of(other)
        if literal and literal.shape.rank == 0 and literal.array == number:
            return data
    return None
