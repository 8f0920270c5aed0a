"""Top-k, which is also how graphs sort, and searches in sorted rows."""

from __future__ import annotations

import numpy as np

from ....graph.operation import Operation
from ..builder import Builder
from ..emit import Value
from ..expressions import Apply, Load
from ..formulas import FLOATS, NUMBERS, Formula
from ..kernels.sorting import Search, Selection
from ..memory import UnsupportedError, View, allocate, constant
from ..sizes import same
from .arithmetic import check_dtype
from .scope import Lowered, Scope, element_type, rule
from .shapes import require


def _key_type(dtype: str) -> str:
    return "int64" if np.dtype(dtype).itemsize == 8 else "int32"


def _descending_key(x: Value) -> Value:
    """An integer that falls as x rises. The two zeros have the same, and NaN the greatest."""
    dtype = _key_type(x.type.element)
    limits = np.iinfo(dtype)
    if x.type.kind != "f":
        wraps = x.type.kind == "u" and x.type.bits == limits.bits
        return x.convert(dtype) ^ (limits.max if wraps else -1)
    bits = x.reinterpret(dtype)
    return x.equals(x).choose((bits < 0).choose(bits & limits.max, -bits), limits.max)


_DESCENDING_KEY = Formula(NUMBERS, _descending_key, 5)


def _as_rows(builder: Builder, view: View) -> View:
    return builder.reshape(view, [view.size // view.shape[-1], view.shape[-1]])


@rule("TopKV2")
def _top_k(scope: Scope, op: Operation) -> list[Lowered]:
    builder, view, count = scope.builder, scope.view(op.inputs[0]), scope.known(op.inputs[1])
    check_dtype("Max", view.dtype)
    if (index_type := element_type(op.outputs[1])) not in ("int32", "int64"):
        raise UnsupportedError(f"there is no native code for indices of {index_type}")
    require(not isinstance(count, list) and count <= view.shape[-1])
    values, indices = (allocate(x, [*view.shape[:-1], count]) for x in (view.dtype, index_type))
    rows = _as_rows(builder, view)
    keys = allocate(_key_type(view.dtype), rows.shape)
    builder.compute(Apply(_DESCENDING_KEY, [Load(rows)]), keys)
    builder.add(Selection(keys, rows, _as_rows(builder, indices), _as_rows(builder, values)))
    return [values, indices]


@rule("LowerBound", "UpperBound")
def _search(scope: Scope, op: Operation) -> View:
    sequences, values = map(scope.view, op.inputs)
    check_dtype("Less", values.dtype)
    require(sequences.rank == values.rank == 2 and same(sequences.shape[0], values.shape[0]))
    places = allocate(element_type(op.outputs[0]), values.shape)
    scope.builder.add(Search(sequences, values, places, op.type == "UpperBound"))
    return places


@rule("Bucketize")
def _bucketize(scope: Scope, op: Operation) -> View:
    builder, view = scope.builder, scope.view(op.inputs[0])
    dtype = view.dtype if view.dtype in FLOATS else "float32"
    boundaries = constant(np.array([op.attrs["boundaries"]], np.float32).astype(dtype))
    values = builder.converted(builder.reshape(view, [1, view.size]), dtype)
    builder.add(Search(boundaries, values, places := allocate("int32", values.shape), True))
    return places.reshaped(view.shape)
