"""Reads and dense updates of resource variables, and optimizers' steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....graph.operation import Operation
from ....session.kernels.optimizers import DENSE_STEPS, formula_of
from ..builder import Builder
from ..expressions import Node, apply
from ..formulas import FLOATS
from ..halves import HALVES
from ..memory import MisfitError, UnsupportedError, View, allocate, constant
from ..sizes import same_shape
from .arithmetic import check_dtype
from .cells import Cell
from .scope import Lowered, Scope, holding, operand, rule

_UFUNCS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "RealDiv",
    np.power: "Pow",
    np.negative: "Neg",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.maximum: "Maximum",
    np.greater: "Greater",
}


def variable(scope: Scope, op: Operation, dtype: str, position: int = 0) -> Cell:
    cell = scope.value(op.inputs[position])
    if not isinstance(cell, Cell) or cell.memory.dtype != dtype:
        raise UnsupportedError(f"its resource is not a variable of {dtype}")
    return cell


def _read(scope: Scope, op: Operation) -> View:
    return variable(scope, op, op.attrs["dtype"].name).read(scope.builder)


rule("ReadVariableOp")(_read)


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


def _working(builder: Builder, view: View) -> View:
    return builder.widening.widened(view) if view.dtype in HALVES else view


@rule("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def _assign(scope: Scope, op: Operation) -> list[Lowered]:
    builder, value = scope.builder, scope.view(op.inputs[1])
    cell = variable(scope, op, value.dtype)
    if formula := op.type.removeprefix("Assign").removesuffix("VariableOp"):
        dtype, value = value.dtype, _working(builder, value)
        check_dtype(formula, value.dtype)
        if dtype not in HALVES and cell.try_adding_rows(builder, formula, value):
            return []
        old = _working(builder, cell.read(builder))
        if not same_shape(old.shape, value.shape):
            raise MisfitError
        node = apply(formula, operand(old, old.shape), operand(value, old.shape))
        new = builder.compute(node, allocate(old.dtype, old.shape))
        cell.assign(builder, builder.converted(new, dtype))
    else:
        cell.update(builder, value)
    return []


class _Symbolic(NDArrayOperatorsMixin):
    """A view that an optimizer's numpy formula can compute with."""

    def __init__(self, builder: Builder, view: View) -> None:
        self.builder, self.view = builder, view

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> _Symbolic:
        if ufunc is np.power and not isinstance(inputs[1], _Symbolic) and inputs[1] == 0.5:
            ufunc, inputs = np.sqrt, inputs[:1]
        if ufunc not in _UFUNCS:
            raise UnsupportedError("its settings are not constant")
        check_dtype(_UFUNCS[ufunc], self.view.dtype)
        dtype = "bool" if ufunc is np.greater else ""
        return self._computed(lambda *x: apply(_UFUNCS[ufunc], *x), inputs, dtype)

    def __array_function__(self, function: Any, types: Any, inputs: Any, keywords: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        return inputs[1]._computed(lambda *x: apply("SelectV2", *x), inputs)

    def __bool__(self) -> bool:
        raise UnsupportedError("its settings are not constant")

    __int__ = __bool__

    def _computed(self, build: Callable[..., Node], inputs: Any, dtype: str = "") -> _Symbolic:
        views = [
            x.view if isinstance(x, _Symbolic) else constant(np.array(x, self.view.dtype))
            for x in inputs
        ]
        shape = max((view.shape for view in views), key=len)
        node = build(*(operand(view, shape) for view in views))
        result = self.builder.compute(node, allocate(dtype or self.view.dtype, shape))
        return _Symbolic(self.builder, result)


@rule(*DENSE_STEPS)
def _optimizer_step(scope: Scope, op: Operation) -> list[Lowered]:
    builder, dtype = scope.builder, op.attrs["T"].name
    if dtype not in FLOATS | HALVES:
        raise UnsupportedError(f"there is no native code for it in {dtype}")
    formula, names = formula_of(op.binding)
    cells = [variable(scope, op, dtype, n) for n in range(len(op.inputs) - len(names))]
    inputs = (_working(builder, scope.view(tensor)) for tensor in op.inputs[len(cells) :])
    views = dict(zip(names, inputs, strict=True))
    shape = cells[0].memory.shape
    shapes = [views["grad"].shape, *(cell.memory.shape for cell in cells)]
    if not all(same_shape(x, shape) for x in shapes):
        raise MisfitError
    if any(view.rank for name, view in views.items() if name != "grad"):
        raise MisfitError("one of its settings is not a scalar")
    given = {
        name: view.read() if view.is_constant and name != "grad" else _Symbolic(builder, view)
        for name, view in views.items()
    }
    with np.errstate(all="ignore"):
        slots = (_Symbolic(builder, _working(builder, cell.read(builder))) for cell in cells)
        results: Any = formula(*slots, **given)
    for cell, result in zip(cells, results, strict=True):
        cell.update(builder, builder.converted(result.view, dtype))
    return []
