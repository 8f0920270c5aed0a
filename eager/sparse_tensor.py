"""The eager gradient of a gather, which becomes a dense table only if something needs that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..graph.tensor import EagerTensor, Tensor
from ..opdefs.binding import Binding
from ..opdefs.facts import Fact
from ..opdefs.kernels import Compute, is_built_in, quiet_context
from ..schemas.dtypes import Array, DType
from ..schemas.shapes import Shape
from ..session import sparse_rows
from ..session.sparse_rows import ELEMENTWISE, REDUCTIONS, SOURCES, UPDATES, SparseRows

_SPARSE_OPS = SOURCES | ELEMENTWISE | REDUCTIONS | set(UPDATES)


class SparseRowsTensor(EagerTensor):
    __slots__ = ("value",)

    def __init__(self, value: SparseRows, dtype: DType) -> None:
        self.value: SparseRows | Array = value
        self.dtype = dtype

    @property
    def is_plain(self) -> bool:  # type: ignore[override]
        return type(self.value) is not SparseRows

    @property
    def array(self) -> Array:
        self.value = array = quiet_context().run(sparse_rows.dense, self.value)
        return array

    @array.setter
    def array(self, array: Array) -> None:
        self.value = array

    @property
    def fact(self) -> Fact:
        return super().fact if self.is_plain else Fact(self.dtype, Shape(self.value.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self.array, self.dtype)


def may_stay_sparse(op_type: str, operands: Sequence[Tensor]) -> bool:
    if op_type not in _SPARSE_OPS or not is_built_in(op_type):
        return False
    return all(x.is_plain or type(x) is SparseRowsTensor for x in operands)


def run_sparse(binding: Binding, compute: Compute, operands: Sequence[Any]) -> list[EagerTensor]:
    values = [x.value if type(x) is SparseRowsTensor else x.array for x in operands]
    result = quiet_context().run(sparse_rows.run, binding, compute, *values)
    kind = SparseRowsTensor if type(result) is SparseRows else EagerTensor
    return [kind(result, dtype) for dtype in binding.output_dtypes]
