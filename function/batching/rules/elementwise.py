"""Batching rules of elementwise ops."""

from __future__ import annotations

import functools

from ....graph import ops
from ....graph.ops import raw
from ....graph.tensor import Tensor
from ....schemas import dtypes
from ..axes import NotVectorizedError, rank, sizes, with_unit_axes
from ..registry import BatchedOp, Outputs, Shared, batching_rule
from ..values import Layout

# Ops of one input.
UNARY = """
    Abs Acos Acosh Angle AsString Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e
    Bitcast Cast Ceil CheckNumerics CheckNumericsV2 ComplexAbs Conj Cos Cosh DeepCopy Digamma Elu
    Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs Floor GuaranteeConst Imag Inv Invert IsFinite
    IsInf IsNan LeakyRelu Lgamma Log Log1p LogicalNot Ndtri Neg OnesLike PopulationCount
    PreventGradient Real Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot
    Softplus Softsign Sqrt Square Tan Tanh Bucketize StaticRegexFullMatch StaticRegexReplace
    StringLength StringLower StringStrip StringToHashBucket StringToHashBucketFast
    StringToHashBucketStrong StringToNumber StringUpper XlaReducePrecision XlaSharding
"""

# Ops whose inputs broadcast against each other.
BROADCASTING = """
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Equal FloorDiv FloorMod
    Greater GreaterEqual Igamma IgammaGradA Igammac LeftShift Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum Mod Mul MulNoNan NextAfter NotEqual Polygamma Pow RealDiv RightShift SelectV2
    SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
"""

# Ops whose inputs must have one shape, unless they are scalars.
SAME_SHAPE = """
    ApproximateEqual Betainc ClipByValue Cross EluGrad FakeQuantWithMinMaxArgsGradient InvGrad
    LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad
    SoftsignGrad SqrtGrad StringJoin TanhGrad
"""


@batching_rule(*UNARY.split())
def _unary(op: BatchedOp) -> Outputs:
    return op.apply(op.stacked(0))


@batching_rule(*BROADCASTING.split())
def _broadcasting(op: BatchedOp) -> Outputs:
    if not op.attrs.get("incompatible_shape_error", True):
        raise NotVectorizedError
    wanted = max(map(rank, op.facts))
    return op.apply(*(op.aligned(i, wanted) for i in range(len(op.inputs))))


@batching_rule("ClipByValue")
def _clip_to_shared_scalars(op: BatchedOp) -> Outputs:
    if op.rank(1) or op.rank(2):
        raise NotVectorizedError
    return op.apply(op.inputs[0], op.shared(1), op.shared(2))


@batching_rule(*SAME_SHAPE.split())
def _same_shape(op: BatchedOp) -> Outputs:
    ranks = list(map(rank, op.facts))
    widest = ranks.index(max(ranks))
    shape = [op.size, *sizes(op.inputs[widest])[op.is_batched[widest] :]]
    return op.apply(
        *(
            x
            if op.is_batched[i] and ranks[i] == ranks[widest]
            else ops.broadcast_to(op.aligned(i, ranks[widest]), shape)
            for i, x in enumerate(op.inputs)
        )
    )


@batching_rule("AddN", "AccumulateNV2")
def _add_n(op: BatchedOp) -> Outputs:
    if op.inputs[0].dtype is dtypes.variant:
        fact = next(x for x, is_batched in zip(op.facts, op.is_batched, strict=True) if is_batched)
        return ops.add_n([op.batch.convert(x, Layout.STACKED, fact) for x in op.operands])
    terms: list[list[Tensor]] = [[], []]
    for x, is_batched in zip(op.inputs, op.is_batched, strict=True):
        terms[is_batched].append(x)
    return functools.reduce(ops.add, [ops.add_n(part) for part in terms if part])


@batching_rule("ZerosLike")
def _zeros_like(op: BatchedOp) -> Outputs:
    if op.facts[0].shape.is_fully_defined and not op.inputs[0].dtype.is_handle:
        return [Shared(ops.zeros(op.facts[0].shape, op.inputs[0].dtype))]
    return op.apply(op.inputs[0])


@batching_rule("Select")
def _select(op: BatchedOp) -> Outputs:
    """Its condition is a scalar, a vector for the first axis, or of the whole shape."""
    missing = op.rank(1) - op.rank(0)
    return op.define(lambda mask, x, y: raw.SelectV2(with_unit_axes(mask, -1, missing), x, y))
