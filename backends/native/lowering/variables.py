"""Reads and dense updates of resource variables."""

from __future__ import annotations

from ....graph.operation import Operation
from ..builder import Builder
from ..expressions import apply
from ..formulas import FORMULAS
from ..halves import HALVES
from ..memory import MisfitError, UnsupportedError, View, allocate
from ..sizes import same_shape
from .arithmetic import check_dtype
from .cells import Cell
from .scope import Lowered, Scope, holding, operand, rule


def variable(scope: Scope, op: Operation, dtype: str, position: int = 0) -> Cell:
    cell = scope.value(op.inputs[position])
    if not isinstance(cell, Cell) or cell.memory.dtype != dtype:
        raise UnsupportedError(f"its resource is not a variable of {dtype}")
    return cell


def _read(scope: Scope, op: Operation) -> View:
    return variable(scope, op, op.attrs["dtype"].name).read(scope.builder)


@rule("ReadVariableOp")
def _read_whole(scope: Scope, op: Operation) -> View:
    if any(reader.type in FORMULAS for reader in op.outputs[0].consumers):
        # All of it is about to be visited, as in Adagrad, and its update can join that pass.
        variable(scope, op, op.attrs["dtype"].name).make_dense(scope.builder)
    return _read(scope, op)


@rule("ResourceGather")
def _gather(scope: Scope, op: Operation) -> View:
    if op.attrs["batch_dims"]:
        raise UnsupportedError("it has batch dimensions")
    return scope.take(_read(scope, op), 0, scope.view(op.inputs[1]))


@rule("VariableShape")
def _shape(scope: Scope, op: Operation) -> View:
    if not isinstance(cell := scope.value(op.inputs[0]), Cell):
        raise UnsupportedError("its resource is not a variable")
    return holding(cell.memory.shape, [cell.memory.rank], op.outputs[0].dtype.name)


def working(builder: Builder, view: View) -> View:
    return builder.widening.widened(view) if view.dtype in HALVES else view


@rule("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def _assign(scope: Scope, op: Operation) -> list[Lowered]:
    builder, value = scope.builder, scope.view(op.inputs[1])
    cell = variable(scope, op, value.dtype)
    if formula := op.type.removeprefix("Assign").removesuffix("VariableOp"):
        dtype, value = value.dtype, working(builder, value)
        check_dtype(formula, value.dtype)
        if dtype not in HALVES and cell.try_adding_rows(builder, formula, value):
            return []
        old = working(builder, cell.read(builder))
        if not same_shape(old.shape, value.shape):
            raise MisfitError
        node = apply(formula, operand(old, old.shape), operand(value, old.shape))
        new = builder.compute(node, allocate(old.dtype, old.shape))
        cell.assign(builder, builder.converted(new, dtype))
    else:
        cell.update(builder, value)
    return []
