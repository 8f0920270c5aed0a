"""Elementwise ops, reductions and segments."""

import numpy as np

from opweave import ops
from opweave.ops import raw

from . import NO_KERNEL, NONE, case, cplx, op, real, unit

for name in [
    "Neg",
    "Square",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Sin",
    "Cos",
    "Tan",
    "Sinh",
    "Cosh",
    "Asinh",
    "Atan",
    "Atanh",
    "Asin",
    "Acos",
]:
    op(name, unit(2, 3))
    op(name, cplx(3))
for name in ["Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal"]:
    op(f"{name} {name}Grad", unit(2, 3), order=3)
    op(f"{name} {name}Grad", cplx(3))
_BESSEL = ["BesselI0", "BesselI0e", "BesselI1", "BesselI1e"]
for name in ["Erf", "Erfc", "Erfinv", "Ndtri", "Lgamma", "Digamma", "Inv", *_BESSEL]:
    op(name, unit(4))
for name in ["Relu", "Relu6", "Elu", "Selu", "Softsign", "LeakyRelu"]:
    op(f"{name} {name}Grad", real(3, 4) * 5)
for name in ["Abs", "Sign", "Softplus", "L2Loss"]:
    op(name, real(2, 3))
for name in ["Real", "Imag", "ComplexAbs", "Angle"]:
    op(name, cplx(3), Tout="float64")
op("Acosh", unit(3) + 1)
op("Acosh", cplx(4))
op("Sign", cplx(3), differs="it counts the result as constant")
op("Conj", cplx(3))
op("Complex", real(2, 3), real(3), Tout="complex128")
op("Cast", real(3), DstT="float32")
op("Cast", real(3), DstT="complex128")
op("Cast", cplx(3), DstT="float64")
op("InvGrad", unit(3), real(3), differs="its own calls an op that it has removed")
op("SoftplusGrad", real(3), real(3))

for name in (
    *("Add", "AddV2", "Sub", "Mul", "MulNoNan", "Div", "RealDiv", "DivNoNan"),
    *("Pow", "Xdivy", "Xlogy", "Xlog1py"),
):
    op(name, unit(2, 1, 3), unit(4, 1), knowledge="ranks")
    op(
        name,
        cplx(2, 3),
        cplx(),
        differs="it leaves out a conjugate" * (name in ["MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]),
    )
for name in ["Maximum", "Minimum", "SquaredDifference", "Atan2", "FloorMod"]:
    op(name, real(3), real(2, 1))
for name in ["Mod", "TruncateMod"]:
    op(name, real(4) * 3, real(4), differs=NONE)
op("SquaredDifference", cplx(3), cplx(3), differs="it ignores that the result is real")
op("Mul", real(0, 3), real(1, 3))
case("Pow", lambda x: x**3, real(4), order=3)
for name in ("Igamma", "Igammac"):
    op(name, unit(3) * 3, unit(2, 3) * 3, order=1)
    op(name, 1.5, unit(3))
op("Polygamma", [[1], [2]], unit(3) + 1)
op("Zeta", 2.5, unit(3) + 1)
op("Betainc", 1.5, 2.5, unit(3))
case("AddN", lambda x, y: ops.add_n([x, y, x]), real(2), real(2))
case("AccumulateNV2", lambda x, y: raw.AccumulateNV2([x, y, x], shape=[2]), real(2), real(2))
op("Select", [True, False], real(2, 3), real(2, 3))
op("SelectV2", [[True], [False]], real(3), real())
op("ClipByValue", real(9), np.array(-0.4), np.array(0.5), differs=NONE)

for name in ["Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm"]:
    op(name, real(2, 3, 4), [0, -1])
    op(name, real(2, 3), 1, keep_dims=True, knowledge="ranks")
    op(name, real(2, 3), [1, 0])
    op(name, real(), np.zeros(0, np.int32))
for name in ["Sum", "Mean", "Prod"]:
    op(name, cplx(2, 3), np.int64(0))
op("Mean", real(0, 3), 1)
ZEROS = np.array([[1.5, 0, 2, 3], [0, 2, 0, 4], [1, 2, 3, 4]])
op("Prod", ZEROS, 1)
op("Cumprod", ZEROS, 1, order=1, differs="it is wrong at zeros")
op("Cumprod", ZEROS, 1, exclusive=True, reverse=True, order=1, differs="it is wrong at zeros")
op("Cumprod", cplx(4), 0, differs="it leaves out a conjugate")
for name in ["Cumsum", "Cumprod", "CumulativeLogsumexp"]:
    op(name, real(2, 4), -1)
    op(name, real(4, 2), 0, reverse=True, exclusive=name != "CumulativeLogsumexp")
case("CumulativeLogsumexp", lambda x: raw.CumulativeLogsumexp(x, 0, exclusive=True)[1:], real(4))

for name in ["Sum", "Mean", "Max", "Min", "Prod"]:
    op(f"Segment{name}", real(5, 2), [0, 0, 2, 2, 3])
for name in ["Sum", "Max", "Min", "Prod"]:
    op(f"UnsortedSegment{name}", real(2, 3, 2), [[1, -1, 0], [1, 2, 1]], 3)
    op(f"Segment{name}V2", real(4, 2), [0, 0, 1, 1], 2, differs=NO_KERNEL)
op("UnsortedSegmentProd", ZEROS.ravel(), [0] * 4 + [1] * 4 + [2] * 4, 3, order=1)
for name in ["Sum", "Mean", "SqrtN"]:
    op(f"SparseSegment{name}", real(4, 2), [3, 0, 3], [0, 0, 2])
    op(f"SparseSegment{name}WithNumSegments", real(4, 2), [3, 0, 3], [0, 0, 2], 4)
op("Bincount", [1, 5, 1, 0], 3, real(4), differs=NONE)
op("DenseBincount", [[1, 5, 1], [0, 2, 2]], 3, real(2, 3), differs=NONE)
case("Exp", lambda x: ops.reduce_logsumexp(x, 1), real(2, 3))
