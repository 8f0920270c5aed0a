"""Replace ops that treat a frozen variable as a ref by plain ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..graph.editing.regions import Regions
from ..graph.operation import GraphTensor, Operation
from ..schemas import dtypes, protos
from ..schemas.attrs import encode_attrs
from ..schemas.tensors import Literal
from .problems import Finding

_PASSING = frozenset({"Identity", "Switch", "Enter", "Exit"})
_ARITHMETIC = {"AssignAdd": "Add", "AssignSub": "Sub"}
_QUESTIONS = ("IsVariableInitialized", "VarIsInitializedOp")


def frozen_ref(op: Operation, regions: Regions) -> Finding | None:
    if op.type != op.binding.spec.name and op.type.startswith("Ref"):
        plain = op.binding.spec.name
        message = f"{op.type} needs a variable, but is given a value"
        fix = functools.partial(_rename_op, plain)
        return Finding("frozen-ref", message, f"Make it a {plain}.", fix)
    wanted = op.binding.input_dtypes
    if not op.defect or not op.inputs or len(wanted) != len(op.inputs):
        return None
    constant = _constant_behind(op.inputs[0])
    if not (constant and (wanted[0].is_ref or wanted[0] is dtypes.resource)):
        return None
    message = f"{op.type} needs a variable, but {constant.name!r} is frozen"
    if not (plain_form := _plain_form(op, constant.outputs[0].dtype, regions)):
        return Finding("frozen-ref", message, "Cut it away, or keep that variable when freezing.")
    op_type, inputs, attrs = plain_form
    fix = functools.partial(_become, op, op_type, inputs, attrs)
    return Finding("frozen-ref", message, f"Make it a plain {op_type}, which stores nothing.", fix)


def _constant_behind(tensor: GraphTensor) -> Operation | None:
    op, seen = tensor.op, set()
    while op.type.removeprefix("Ref") in _PASSING and op.inputs and op not in seen:
        seen.add(op)
        op = op.inputs[0].op
    return op if op.type == "Const" and not op.defect else None


def _plain_form(
    op: Operation, dtype: dtypes.DType, regions: Regions
) -> tuple[str, Sequence[GraphTensor], dict[str, Any]] | None:
    """The plain op that replaces a ref op.

    An op type, its inputs and its attrs. It gives what the old op would on its first run.
    """
    kind, inputs, typed = op.type, op.inputs, {"T": dtype}
    if kind in _PASSING:
        return kind, inputs, {name: op.attrs[name] for name in op.binding.spec.attrs} | typed
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind], inputs, typed
    if kind == "Assign" and regions.liveness.of(inputs[0]):  # It must stay in its branch.
        return "IdentityN", inputs[::-1], {"T": (dtype, dtype)}
    if kind == "Assign":
        return "Identity", inputs[1:], typed
    if kind in ("ReadVariableOp", "CountUpTo") or kind.startswith(("Apply", "SparseApply")):
        return "Identity", inputs[:1], typed
    if kind in ("ResourceGather", "ResourceGatherNd") and not op.attrs.get("batch_dims"):
        types = {"Tparams": dtype, "Tindices": inputs[1].dtype}
        return kind.removeprefix("Resource"), inputs, types
    if kind == "VariableShape":
        return "Shape", inputs, {**typed, "out_type": op.attrs["out_type"]}
    if kind in _QUESTIONS:
        return "Const", (), {"dtype": dtypes.bool_, "value": Literal.of(True)}
    if not op.outputs:
        return "IdentityN", inputs, {"T": (dtype, *(x.dtype.base for x in inputs[1:]))}
    is_unread = not any(tensor.consumers for tensor in op.outputs)
    return ("Identity", inputs[:1], typed) if is_unread else None


def _rename_op(op_type: str, node: protos.NodeDef) -> None:
    node.op = op_type


def _become(
    op: Operation,
    op_type: str,
    inputs: Sequence[GraphTensor],
    attrs: dict[str, Any],
    node: protos.NodeDef,
) -> None:
    waits = op.control_inputs if inputs else (*op.control_inputs, op.inputs[0].op)
    node.op = op_type
    node.input[:] = [*(tensor.name for tensor in inputs), *(f"^{x.name}" for x in waits)]
    node.attr.clear()
    encode_attrs(attrs, node.attr)
