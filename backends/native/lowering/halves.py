"""Which ops compute in float32 when their tensors are bfloat16 or float16.

As on numpy, the rule of such an op is given float32 inputs, and its results are rounded once. So a
rule knows nothing of 16-bit floats. Ops that only move elements take them as they are.
"""

from __future__ import annotations

from ....graph.operation import Operation
from ....opdefs.kernels import built_in_kernel
from ..formulas import FORMULAS
from ..halves import HALVES

# Their numpy kernels have no need to widen, but native code has no arithmetic on 16-bit floats.
_ALSO_WIDENED = frozenset(
    {name for name, formula in FORMULAS.items() if HALVES.isdisjoint(formula.dtypes)}
    | {"BiasAdd", "BiasAddV1", "CheckNumerics", "CheckNumericsV2"}
    | {"MaxPool", "MaxPool3D", "MaxPoolV2", "MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradV2"}
    | {"ResizeBilinear"}
)
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv")


def is_widened(op: Operation) -> bool:
    if HALVES.isdisjoint([tensor.dtype.name for tensor in (*op.inputs, *op.outputs)]):
        return False
    return op.type in _ALSO_WIDENED or (not op.binding.functions and built_in_kernel(op.type)[1])


def multiplies_bfloat16(op: Operation) -> bool:
    """Whether it is a product whose factors lose nothing by being rounded to bfloat16."""
    factors = [tensor.dtype.name for tensor in op.inputs if tensor.dtype.is_floating]
    return op.type.startswith(_PRODUCTS) and factors == ["bfloat16"] * 2
