"""The ResourceApply ops, which are lowered by running their numpy formulas on symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....graph.operation import Operation
from ....session.kernels.optimizers import DENSE_STEPS, SPARSE_STEPS, formula_of
from ..builder import Builder
from ..expressions import Load, Node, Store, apply, replace_loads, walk
from ..formulas import FLOATS
from ..halves import HALVES
from ..kernels.scatter import SparseStep
from ..memory import MisfitError, UnsupportedError, View, allocate, constant
from ..sizes import same_shape
from .arithmetic import check_dtype
from .cells import Cell
from .scatters import row_numbers
from .scope import Lowered, Scope, operand, rule
from .variables import variable, working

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


class _Symbolic(NDArrayOperatorsMixin):
    """What a formula computes with: a view, or else an expression that has a view's shape."""

    def __init__(self, builder: Builder, view: View, node: Node | None = None) -> None:
        self.builder, self.view, self.node = builder, view, node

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
        nodes = [getattr(x, "node", None) for x in inputs]
        node = build(*(x or operand(view, shape) for x, view in zip(nodes, views, strict=True)))
        if any(nodes):
            return _Symbolic(self.builder, max(views, key=lambda view: view.rank), node)
        result = self.builder.compute(node, allocate(dtype or self.view.dtype, shape))
        return _Symbolic(self.builder, result)


def _operands(
    scope: Scope, op: Operation, dtypes: frozenset[str]
) -> tuple[Callable[..., Any], list[Cell], dict[str, View]]:
    """An op's formula with its settings bound, its variables, and its gradient and indices."""
    builder, dtype = scope.builder, op.attrs["T"].name
    if dtype not in dtypes:
        raise UnsupportedError(f"there is no native code for it in {dtype}")
    formula, names = formula_of(op.binding)
    cells = [variable(scope, op, dtype, n) for n in range(len(op.inputs) - len(names))]
    inputs = (working(builder, scope.view(tensor)) for tensor in op.inputs[len(cells) :])
    views = dict(zip(names, inputs, strict=True))
    tensors: dict[str, View] = {x: views.pop(x) for x in ("grad", "indices") if x in views}
    if any(view.rank for view in views.values()):
        raise MisfitError("one of its settings is not a scalar")
    if len(set(cells)) < len(cells) or len({cell.memory.shape for cell in cells}) > 1:
        raise MisfitError("its slots do not suit its variable")
    settings = {x: y.read() if y.is_constant else _Symbolic(builder, y) for x, y in views.items()}

    def step(slots: Sequence[_Symbolic], grad: _Symbolic) -> Any:
        with np.errstate(all="ignore"):
            return formula(*slots, grad=grad, **settings)

    return step, cells, tensors


@rule(*DENSE_STEPS)
def _dense_step(scope: Scope, op: Operation) -> list[Lowered]:
    builder, (step, cells, tensors) = scope.builder, _operands(scope, op, FLOATS | HALVES)
    if not same_shape(tensors["grad"].shape, cells[0].memory.shape):
        raise MisfitError
    slots = [_Symbolic(builder, working(builder, cell.read(builder))) for cell in cells]
    for cell, result in zip(cells, step(slots, _Symbolic(builder, tensors["grad"])), strict=True):
        cell.update(builder, builder.converted(result.view, cell.memory.dtype))
    return []


@rule(*SPARSE_STEPS)
def _sparse_step(scope: Scope, op: Operation) -> list[Lowered]:
    builder, (step, cells, tensors) = scope.builder, _operands(scope, op, FLOATS)
    grad, indices, shape = tensors["grad"], tensors["indices"], cells[0].memory.shape
    if not (shape and indices.rank == 1 and same_shape(grad.shape, indices.shape + shape[1:])):
        raise MisfitError
    if any(cell.scatters for cell in cells):
        raise UnsupportedError("it follows another sparse update")
    width = cells[0].memory.size // shape[0]
    tables = [builder.reshape(cell.memory, [shape[0], width]) for cell in cells]
    # The step runs with the commit, by when the memory of a variable may have changed.
    grad = builder.contiguous(builder.reshape(grad, [indices.size, width]))
    *rows, change = (view.item(0, 0) for view in (*tables, grad))
    results = step(
        [_Symbolic(builder, x, Load(x)) for x in rows], _Symbolic(builder, change, Load(change))
    )
    loads = (x.view for x in walk(result.node for result in results) if isinstance(x, Load))
    scalars = {
        x: builder.contiguous(x.axes([])).broadcast(x.shape)
        for x in loads
        if x not in (*rows, change)
    }
    stores = [Store(row, result.node) for row, result in zip(rows, results, strict=True)]
    stores = replace_loads(stores, lambda view: Load(scalars.get(view, view)))
    numbers = row_numbers(builder, indices, shape[:1])
    update = SparseStep(
        tables[0], numbers, grad, None, tables=tables, scalars=list(scalars.values()), stores=stores
    )
    for cell in cells:
        cell.scatter(builder, update)
    return []
