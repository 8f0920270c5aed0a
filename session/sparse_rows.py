"""Tables of which few rows differ from the rest, such as the gradient of a gather.

On numpy, such a value passes from kernel to kernel as a `SparseRows`, for as long as the ops are
elementwise, until it updates a variable. Every answer is the one that the dense table would give.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..opdefs.binding import Binding
from ..opdefs.kernels import Compute
from ..schemas.dtypes import Array
from ..schemas.limits import limits
from .kernels.variables import VariableResource

MIN_ELEMENTS = 1 << 16
"""A smaller table is quicker to treat as dense."""
MIN_ROWS_PER_INDEX = 4

SOURCES = frozenset({"UnsortedSegmentSum", "ScatterNd"})
SUMS = {"Add": np.add, "AddV2": np.add, "Sub": np.subtract}
ELEMENTWISE = frozenset(
    {*SUMS, "AddN", "Mul", "RealDiv", "Div", "DivNoNan", "Neg", "Abs", "Sign", "Square", "Cast"}
    | {"Minimum", "Maximum", "ClipByValue", "Identity", "StopGradient"}
)
REDUCTIONS = frozenset({"Sum", "L2Loss"})
UPDATES: dict[str, Any] = {
    **dict.fromkeys(("AssignAddVariableOp", "AssignAdd"), np.add),
    **dict.fromkeys(("AssignSubVariableOp", "AssignSub"), np.subtract),
    **dict.fromkeys(("ResourceApplyGradientDescent", "ApplyGradientDescent"), np.subtract),
    "AssignVariableOp": None,
}


class SparseRows(NamedTuple):
    shape: tuple[int, ...]
    rows: Array
    """Distinct and sorted positions along some leading axes, taken as one."""
    values: Array
    """A row for each of those."""
    background: Array
    """The one element of which all other rows consist."""
    base: Array | None = None
    combine: Any = None
    """With these, the other rows are `combine(base, background)`."""

    def dense(self) -> Array:
        if self.base is not None:
            table: Array = self.combine(self.base, self.background, order="C")
        elif any(self.background.tobytes()):
            table = np.full(self.shape, self.background, self.values.dtype)
        else:
            table = np.zeros(self.shape, self.values.dtype)
        self.rows_of(table)[self.rows] = self.values
        return table

    def rows_of(self, table: Array) -> Array:
        """View a contiguous table of this shape with the axes that `rows` counts merged."""
        return table.reshape(-1, *self.values.shape[1:])


def dense(value: Any) -> Any:
    return value.dense() if type(value) is SparseRows else value


def run(binding: Binding, compute: Compute, *inputs: Any) -> Any:
    """Run an op, given its kernel. Its inputs and its result may be `SparseRows`."""
    op_type, result = binding.spec.name, None
    if op_type in SOURCES:
        result = _scattered(op_type, compute, *map(dense, inputs))
    elif any(type(x) is SparseRows for x in inputs):
        if op_type in UPDATES:
            result = _update(op_type, *inputs)
        elif all(type(x) is not SparseRows or x.base is None for x in inputs):
            if op_type in REDUCTIONS:
                result = _reduced(compute, *inputs)
            elif op_type in ELEMENTWISE:
                result = _elementwise(compute, inputs) or _onto_dense(op_type, inputs)
    return compute(*map(dense, inputs)) if result is None else result


def _scattered(op_type: str, compute: Compute, *inputs: Array) -> SparseRows | None:
    """Have the kernel scatter into a table of only the rows that are named."""
    if op_type == "ScatterNd":
        indices, data, sizes = inputs
        if indices.ndim < 2 or sizes.ndim != 1:
            return None
        shape, depth = tuple(sizes.tolist()), indices.shape[-1]
    else:
        data, ids, count = inputs
        if count.ndim:
            return None
        indices, shape, depth = ids[..., None], (count.item(), *data.shape[ids.ndim :]), 1
    batch, extents, row = indices.shape[:-1], shape[:depth], shape[depth:]
    if data.dtype.kind != "f" or not indices.size or data.shape != batch + row:
        return None
    if math.prod(shape) < MIN_ELEMENTS or math.prod(extents) < MIN_ROWS_PER_INDEX * math.prod(
        batch
    ):
        return None
    if math.prod(shape) * data.itemsize > limits.tensor_bytes or min(shape) < 1:
        return None
    if op_type != "ScatterNd" and indices.min() < 0:
        is_kept = indices[..., 0] >= 0
        indices, data = indices[is_kept], data[is_kept]
    try:
        positions = np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), extents)
    except ValueError:
        return None  # The kernel says what is wrong.
    rows, slots = np.unique(positions, return_inverse=True)
    data = data.reshape(-1, *row)
    if op_type == "ScatterNd":
        values = compute(slots[:, None], data, np.array([len(rows), *row]))
    else:
        values = compute(data, slots, np.array(len(rows)))
    return SparseRows(shape, rows, values, np.zeros(1, data.dtype))


def _elementwise(compute: Compute, inputs: Sequence[Any]) -> SparseRows | None:
    """Compute on tables of one shape, and scalars."""
    tables = [x for x in inputs if type(x) is SparseRows]
    if len({(x.shape, x.values.ndim) for x in tables}) > 1:
        return None
    if not all(type(x) is SparseRows or _is_scalar(x) for x in inputs):
        return None
    rows = tables[0].rows
    if any(x.rows is not rows for x in tables):
        rows = np.unique(np.concatenate([x.rows for x in tables]))
    values = compute(*(_on_rows(x, rows) if type(x) is SparseRows else x for x in inputs))
    background = compute(*(x.background if type(x) is SparseRows else x for x in inputs))
    return SparseRows(tables[0].shape, rows, values, background)


def _is_scalar(value: Any) -> bool:
    return type(value) is np.ndarray and not value.ndim


def _on_rows(table: SparseRows, rows: Array) -> Array:
    if table.rows is rows:
        return table.values
    values = np.full((len(rows), *table.values.shape[1:]), table.background, table.values.dtype)
    values[rows.searchsorted(table.rows)] = table.values
    return values


def _onto_dense(op_type: str, inputs: Sequence[Any]) -> SparseRows | None:
    """Add to a dense table, which may be the value of the variable that the sum will replace."""
    if op_type not in SUMS:
        return None
    base, change = inputs if op_type == "Sub" or type(inputs[0]) is np.ndarray else inputs[::-1]
    if type(base) is not np.ndarray or base.shape != change.shape or not base.flags.c_contiguous:
        return None
    values = SUMS[op_type](change.rows_of(base)[change.rows], change.values)
    return change._replace(values=values, base=base, combine=SUMS[op_type])


def _reduced(compute: Compute, table: Any, *axes: Any) -> Any:
    """Sum over all of a table whose other rows are zeros."""
    if type(table) is not SparseRows or table.background.item() != 0:
        return None
    rank, row = len(table.shape), table.values.shape[1:]
    for given in map(dense, axes):
        if not all(x in given or x - rank in given for x in range(rank - len(row))):
            return None
    values = np.concatenate([table.values, np.full((1, *row), table.background)])
    return compute(values.reshape(len(values), *[1] * (rank - len(row) - 1), *row), *axes)


def _update(op_type: str, target: Any, *operands: Any) -> Any:
    """Change only the rows of a variable that are named. None if others would change too."""
    variable = target.item() if type(target) is np.ndarray and not target.ndim else target
    *rate, change = operands
    if not isinstance(variable, VariableResource) or type(change) is not SparseRows:
        return None
    combine = UPDATES[op_type]
    if (combine is None) == (change.base is None) or not all(map(_is_scalar, rate)):
        return None
    if change.values.dtype != variable.dtype.numpy or change.values.dtype.kind != "f":
        return None
    if rate:
        if change.values.itemsize < 4:  # Its kernel would round only once.
            return None
        change = change._replace(
            values=rate[0] * change.values, background=rate[0] * change.background
        )
    with variable.lock:
        if getattr(variable.stored, "shape", None) != change.shape:
            return None
        if change.base is not None and change.base is not variable.stored:
            return None
        if not _spares_other_rows(variable, combine or change.combine, change.background):
            return None
        # A sum that holds the old value stays right: it has all the rows that change.
        write = functools.partial(_write_rows, change, combine)
        variable.overwrite(write, other_holders=int(change.base is not None), only_adds=True)
    return variable


def _spares_other_rows(variable: VariableResource, combine: Any, background: Array) -> bool:
    """Adding -0.0 changes nothing, but adding 0.0 makes a negative zero positive."""
    if background.item() != 0:
        return False
    is_negative = bool(np.signbit(background).item())
    return is_negative == (combine is np.add) or variable.find_no_negative_zeros()


def _write_rows(change: SparseRows, combine: Callable[..., Array] | None, table: Array) -> None:
    rows = change.rows_of(table)
    rows[change.rows] = combine(rows[change.rows], change.values) if combine else change.values
