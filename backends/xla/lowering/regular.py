"""The ops whose numpy kernels can be traced as they are."""

from __future__ import annotations

from ....opdefs.families.elementwise import BINARY, UNARY
from .table import by_kernel

_DIFFERENTIATED = ["Inv", "Reciprocal", "Rsqrt", "Sigmoid", "Sqrt", "Tanh", "Elu", "LeakyRelu"]
_DIFFERENTIATED += ["Relu", "Relu6", "Selu", "Softplus", "Softsign", "BiasAdd"]

by_kernel(*UNARY, *BINARY, *(f"{name}Grad" for name in _DIFFERENTIATED))
by_kernel("Equal", "NotEqual", "ApproximateEqual", "SelectV2", "ClipByValue", "CheckNumerics")
by_kernel("CheckNumericsV2", "Real", "Imag", "Angle", "ComplexAbs", "Conj", "OnesLike", "Cross")
by_kernel("Softsign", "Softmax", "LogSoftmax", "SoftmaxCrossEntropyWithLogits", "L2Loss")
by_kernel("All", "Any", "Prod", "AccumulateNV2")
by_kernel("MatMul", "SparseMatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
by_kernel("BiasAdd", "BiasAddV1", "BatchNormWithGlobalNormalization")
by_kernel(*(f"FusedBatchNorm{x}{y}" for x in ("", "Grad") for y in ("", "V2", "V3")))
by_kernel("Reshape", "ExpandDims", "Squeeze", "Transpose", "ConjugateTranspose")
by_kernel("Concat", "ConcatV2", "ParallelConcat", "Unpack", "Split", "SplitV", "ReverseV2")
by_kernel("BroadcastTo", "SpaceToDepth", "DepthToSpace", "BatchToSpace", "BatchToSpaceND")
by_kernel("InvertPermutation")
by_kernel(*(f"{x}FFT{y}" for x in ("", "I", "R", "IR") for y in ("", "2D", "3D")))
