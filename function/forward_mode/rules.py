"""The tangents of an op's outputs, given those of its inputs.

Every op with a gradient has them: a gradient is linear in its seeds, so the gradient of that
function is the Jacobian-vector product. The tables only give common ops a shorter way.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ...graph import ops
from ...graph.seam import apply
from ...graph.tensor import Tensor
from ...opdefs import registry
from ...opdefs.binding import bind_node, group
from ...opdefs.effects import Effect, is_known_to
from ...schemas.errors import Error, UnimplementedError
from ..gradients.composite import pull_back
from ..gradients.registry import Call
from ..gradients.tools import is_differentiable, shape_of, zeros_for
from ..gradients.walk import backpropagate

Tangent: TypeAlias = "Tensor | Error | None"
"""None stands for zero. An Error says why there is none, and is raised only if it is needed."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Ops that are linear in all their floating inputs together.
_LINEAR = _names("""
    AddN AvgPool AvgPool3D BroadcastTo ConcatV2 Conj Cumsum EnsureShape ExpandDims Fill GatherNd
    GatherV2 Mean Neg Pack Pad Reshape ReverseV2 ScatterNd SelectV2 Slice Split SplitV Squeeze
    StridedSlice StridedSliceGrad Sum TensorListPushBack TensorListSetItem Tile Transpose Unpack
    UnsortedSegmentSum
    RaggedTensorFromVariant RaggedTensorToVariant
""")
# Ops that are linear in each floating input while the others are fixed.
_MULTILINEAR = _names("""
    BatchMatMul BatchMatMulV2 Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
    DepthwiseConv2dNative Einsum MatMul Mul
""")
# Elementwise ops of one real input. Their Jacobian is diagonal, so their gradient serves as it is.
_DIAGONAL = _names("""
    Abs Cos Elu Erf Exp Expm1 LeakyRelu Log Log1p Reciprocal Relu Relu6 Rsqrt Selu Sigmoid Sin
    Softplus Sqrt Square Tan Tanh
""")
_IDENTITIES = frozenset({"Identity", "IdentityN", "ReadVariableOp"})


def output_tangents(call: Call, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """A tangent for each output. At least one input has one."""
    given: list[Any] = list(tangents)
    if call.rule is None and call.type in _IDENTITIES:
        return tangents
    if (spec := registry.find_spec(call.type)) and is_known_to(spec, Effect.WRITES_RESOURCE):
        # Its gradient goes through a resource, out of sight of the transposition.
        problem = f"jvp cannot follow the values that {call.type} passes through a resource"
        return [UnimplementedError(problem, hint="Use vjp or grad.")] * len(call.outputs)
    if call.rule or any(isinstance(x, Error) for x in tangents):
        return _transposed_gradient(call, tangents)
    if call.type in _LINEAR:
        zeros = {i: zeros_for(x) for i, x in enumerate(call.inputs) if _needs_zeros(x, given[i])}
        return _again(call, {i: x for i, x in enumerate(given) if x is not None} | zeros)
    if call.type in _MULTILINEAR:
        terms = [_again(call, {i: x})[0] for i, x in enumerate(given) if x is not None]
        return [terms[0] if len(terms) == 1 else terms[0] + terms[1]]
    if call.type in ("Add", "AddV2", "Sub"):
        return [_sum(call, *given)]
    if call.type in _DIAGONAL and call.inputs[0].dtype.is_floating:
        return backpropagate([call], [(call.outputs[0], given[0])], call.inputs)
    return _transposed_gradient(call, tangents)


def _needs_zeros(x: Tensor, tangent: Tangent) -> bool:
    return tangent is None and is_differentiable(x.dtype)


def _again(call: Call, replaced: Mapping[int, Tensor]) -> Sequence[Tensor]:
    """The same op, with some of its inputs replaced."""
    spec = registry.get_spec(call.type)
    attrs = {name: call.attrs[name] for name in spec.attrs}
    inputs = [replaced.get(i, x) for i, x in enumerate(call.inputs)]
    return apply(call.type, group(inputs, bind_node(spec, attrs).input_layout), attrs).outputs


def _sum(call: Call, dx: Tensor | None, dy: Tensor | None) -> Tensor:
    if dx is not None and dy is not None:
        return _again(call, {0: dx, 1: dy})[0]
    term: Any = dy if dx is None else dx
    term, (result,) = -term if dx is None and call.type == "Sub" else term, call.outputs
    is_whole = result.shape.is_fully_defined and term.shape == result.shape
    return term if is_whole else ops.broadcast_to(term, shape_of(result))


def _transposed_gradient(call: Call, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    by_input = {x: t for x, t in zip(call.inputs, tangents, strict=True) if t is not None}
    outputs = [y for y in call.outputs if is_differentiable(y.dtype)]
    found = _transposed(call, by_input, outputs)
    if len(outputs) > 1 and isinstance(found[0], Error):  # It may concern only some of them.
        found = [_transposed(call, by_input, [y])[0] for y in outputs]
    by_output = dict(zip(outputs, found, strict=True))
    return [by_output.get(y) for y in call.outputs]


def _transposed(
    call: Call, tangents: Mapping[Tensor, Tangent], outputs: Sequence[Tensor]
) -> Sequence[Tangent]:
    def gradients(*seeds: Tensor) -> list[Tensor | None]:
        grads = backpropagate([call], zip(outputs, seeds, strict=True), list(tangents))
        for grad, tangent in zip(grads, tangents.values(), strict=True):
            if grad is not None and isinstance(tangent, Error):
                raise tangent
        return grads

    # Any seeds will do for a linear function. Built-in rules may branch on a seed's sign, and a
    # user's may clip it, so each gets seeds around which it is linear.
    seeds = [zeros_for(y) if call.rule or y.dtype.is_handle else _ones(y) for y in outputs]
    weights = [None if isinstance(x, Error) else x for x in tangents.values()]
    try:
        return pull_back(gradients, seeds, [True] * len(outputs), weights)
    except Error as error:
        is_inherited = any(error is x for x in tangents.values())
        return [error if is_inherited else error.within(f"jvp of {call.type}")] * len(outputs)


def _ones(like: Tensor) -> Tensor:
    return ops.ones(shape_of(like), like.dtype.base)
