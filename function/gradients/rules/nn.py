"""Gradients of softmax, losses, normalization, quantization and fused cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....graph import ops
from ....graph.ops import raw
from ....graph.seam import apply
from ....graph.tensor import Tensor
from ....schemas.errors import UnimplementedError
from ...control_flow import while_loop
from ..composite import defined_as
from ..registry import Call, Gradients, gradient
from ..tools import as_number, masked, rank_of, shape_of, size_along, static_shape, unbroadcast

_Results = Sequence[Tensor | None]


def _through_softmax(probs: Tensor, grad: Tensor) -> Tensor:
    return probs * (grad - ops.reduce_sum(grad * probs, -1, keepdims=True))


@gradient("Softmax")
def _softmax(call: Call, grad: Tensor) -> Gradients:
    return (_through_softmax(call.outputs[0], grad),)


@gradient("LogSoftmax")
def _log_softmax(call: Call, grad: Tensor) -> Gradients:
    return (grad - ops.exp(call.outputs[0]) * ops.reduce_sum(grad, -1, keepdims=True),)


@gradient("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", fills=False)
def _cross_entropy(call: Call, of_loss: Tensor | None, of_slope: Tensor | None) -> Gradients:
    """Gradient of a softmax cross-entropy.

    The second output is `softmax(logits) - labels`: the slope, for labels that sum to 1.
    """
    logits, labels = call.inputs
    weight = ops.zeros((), logits.dtype.base) if of_loss is None else ops.expand_dims(of_loss, -1)
    of_logits = weight * call.outputs[1]
    if of_slope is not None:
        of_logits += _through_softmax(ops.softmax(logits), of_slope)
    if call.type.startswith("Sparse"):
        return (of_logits,)

    def of_labels() -> Tensor:
        full = -weight * ops.log_softmax(ops.broadcast_to(logits, shape_of(call.outputs[1])))
        return unbroadcast(
            full if of_slope is None else full - of_slope, labels, static_shape(logits)
        )

    return unbroadcast(of_logits, logits, static_shape(labels)), of_labels


@gradient("BiasAdd", "BiasAddV1")
def _bias_add(call: Call, grad: Tensor) -> Gradients:
    return grad, lambda: call.sibling("BiasAddGrad", grad)


@gradient("BiasAddGrad")
def _bias_add_grad(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling("BiasAdd", ops.zeros_like(call.inputs[0]), grad),)


def _channels(call: Call) -> tuple[Any, Any]:
    """The axes other than the channel axis, and a shape that lays a vector along that one."""
    rank = len(call.attrs["data_format"])
    channel = 1 if call.attrs["data_format"].startswith("NC") else rank - 1
    return [i for i in range(rank) if i != channel], [-1] + [1] * (rank - 1 - channel)


def _fused_gradient(call: Call, grad: Tensor | None, *others: Tensor | None) -> Gradients | None:
    """Use the gradient op, which reuses the moments, unless those have gradients of their own."""
    if grad is None or any(x is not None for x in others):
        return None
    if not call.attrs["is_training"] and any(call.wanted[3:]):
        return None
    op_type = call.type.replace("Norm", "NormGrad")
    # Outside training, TensorFlow's kernels may leave the saved moments unwritten.
    moments = call.outputs[3:5] if call.attrs["is_training"] else call.inputs[3:5]
    inputs = grad, *call.inputs[:2], *moments, *call.outputs[5:]
    attrs = {name: call.attrs[name] for name in ("epsilon", "data_format", "is_training")}
    return *apply(op_type, inputs, attrs).outputs[:3], None, None


@defined_as("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", shortcut=_fused_gradient)
def _batch_norm(
    call: Call, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> _Results:
    axes, along = _channels(call)
    wide = ops.cast(x, scale.dtype.base)
    used = reported = [mean, variance]
    if call.attrs["is_training"]:
        used = list(ops.moments(wide, axes))
        count = as_number(ops.size(x) // ops.size(scale), wide)
        reported = [used[0], used[1] * count / ops.maximum(count - 1, 1)]
        if (rate := call.attrs["exponential_avg_factor"]) != 1:
            reported = [
                (1 - rate) * mean + rate * reported[0],
                (1 - rate) * variance + rate * reported[1],
            ]
    mean, variance, offset, scale = (ops.reshape(v, along) for v in (*used, offset, scale))
    y = ops.batch_normalization(wide, mean, variance, offset, scale, call.attrs["epsilon"])
    return ops.cast(y, x.dtype.base), *reported, *used


@defined_as("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def _batch_norm_grad(
    call: Call, grad: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, *_: Tensor
) -> _Results:
    axes, along = _channels(call)
    dtype = x.dtype.base
    grad, x = ops.cast(grad, scale.dtype.base), ops.cast(x, scale.dtype.base)
    if call.attrs["is_training"]:  # The op is then given the moments of x itself.
        mean, variance = ops.moments(x, axes)
    factor = ops.reshape(ops.rsqrt(variance + call.attrs["epsilon"]), along)
    normal = (x - ops.reshape(mean, along)) * factor
    of_x = grad
    if call.attrs["is_training"]:
        of_x = grad - ops.reduce_mean(grad, axes, keepdims=True)
        of_x -= normal * ops.reduce_mean(grad * normal, axes, keepdims=True)
    of_x = ops.cast(of_x * factor * ops.reshape(scale, along), dtype)
    return of_x, ops.reduce_sum(grad * normal, axes), ops.reduce_sum(grad, axes)


@defined_as("BatchNormWithGlobalNormalization")
def _global_norm(
    call: Call, x: Tensor, mean: Tensor, variance: Tensor, offset: Tensor, scale: Tensor
) -> _Results:
    factor = scale if call.attrs["scale_after_normalization"] else None
    epsilon = call.attrs["variance_epsilon"]
    return (ops.batch_normalization(x, mean, variance, offset, factor, epsilon),)


@gradient("LRN")
def _lrn(call: Call, grad: Tensor) -> Gradients:
    return (call.sibling("LRNGrad", grad, call.inputs[0], call.outputs[0]),)


@defined_as("LRNGrad")
def _lrn_grad(call: Call, grad: Tensor, x: Tensor, y: Tensor) -> _Results:
    bias, alpha, beta = (call.attrs[name] for name in ("bias", "alpha", "beta"))
    channels = ops.range(size_along(x, -1))
    is_near = ops.cast(
        abs(channels[:, None] - channels) <= call.attrs["depth_radius"], x.dtype.base
    )
    norm = bias + alpha * ((x * x) @ is_near)
    return (grad * norm**-beta - 2 * alpha * beta * x * ((grad * y / norm) @ is_near),)


@gradient("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quant(call: Call, grad: Tensor) -> Gradients:
    """Gradient of fake quantization: the straight-through estimator."""
    return call.siblings(f"{call.type}Gradient", grad, *call.inputs)


@gradient("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def _fake_quant_grad(call: Call, inside: Tensor, below: Tensor, above: Tensor) -> Gradients:
    _, x, low, high = call.inputs
    is_inside = call.sibling(call.type, ops.ones_like(x), x, low, high) > 0
    # The range is always moved so as to hold zero.
    return ops.where(is_inside, inside, ops.where(x < 0, below, above)), None, None, None


@gradient("QuantizeAndDequantize", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def _straight_through(call: Call, grad: Tensor) -> Gradients:
    return (grad, None, None)[: len(call.inputs)]


@gradient("QuantizeAndDequantizeV4")
def _straight_through_range(call: Call, grad: Tensor) -> Gradients:
    x, low, high = call.inputs
    if not call.attrs["range_given"]:
        return grad, None, None
    if (axis := call.attrs["axis"]) != -1:
        along = ops.where(ops.equal(ops.range(rank_of(x)), axis), -1, 1)
        low, high = ops.reshape(low, along), ops.reshape(high, along)
    return masked(grad, (x >= low) & (x <= high)), None, None


_FUSED_STEPS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": ops.relu,
    "Relu6": ops.relu6,
    "Elu": ops.elu,
    "Tanh": ops.tanh,
    "Sigmoid": ops.sigmoid,
    "GeluExact": ops.gelu,
    "GeluApproximate": lambda x: ops.gelu(x, approximate=True),
}


@defined_as("_FusedMatMul")
def _fused_matmul(call: Call, a: Tensor, b: Tensor, *terms: Tensor) -> _Results:
    y, rest = call.sibling("MatMul", a, b), list(terms)
    for step in call.attrs["fused_ops"]:
        if step in ("BiasAdd", "Add"):
            y += rest.pop(0)
        elif step == "LeakyRelu":
            y = ops.leaky_relu(y, call.attrs["leakyrelu_alpha"])
        elif step in _FUSED_STEPS:
            y = _FUSED_STEPS[step](y)
        else:
            raise UnimplementedError(f"does not know the fused step {step!r}")
    return (y,)


@defined_as("GRUBlockCell")
def _gru_cell(
    call: Call, x: Tensor, h: Tensor, w_gates: Tensor, w: Tensor, b_gates: Tensor, b: Tensor
) -> _Results:
    reset, update = ops.split(ops.sigmoid(ops.concat([x, h], 1) @ w_gates + b_gates), 2, 1)
    candidate = ops.tanh(ops.concat([x, h * reset], 1) @ w + b)
    return reset, update, candidate, update * (h - candidate) + candidate


@defined_as("LSTMBlockCell")
def _lstm_cell(call: Call, x: Tensor, state: Tensor, h: Tensor, *weights: Tensor) -> list[Tensor]:
    w, *peepholes, b = weights

    def gate(logits: Tensor, cell: Tensor, index: int) -> Tensor:
        return ops.sigmoid(
            logits + cell * peepholes[index] if call.attrs["use_peephole"] else logits
        )

    i, candidate, f, o = ops.split(ops.concat([x, h], 1) @ w + b, 4, 1)
    if call.type == "BlockLSTMV2":
        candidate, f = f, candidate
    i, f = gate(i, state, 0), gate(f + call.attrs.get("forget_bias", 0.0), state, 1)
    candidate = ops.tanh(candidate)
    state = candidate * i + state * f
    if (limit := call.attrs["cell_clip"]) > 0:
        state = ops.clip_by_value(state, -limit, limit)
    o, squashed = gate(o, state, 2), ops.tanh(state)
    return [i, state, f, o, candidate, squashed, squashed * o]


@defined_as("BlockLSTM", "BlockLSTMV2")
def _lstm(
    call: Call, length: Tensor, x: Tensor, state: Tensor, h: Tensor, *weights: Tensor
) -> _Results:
    def step(t: Tensor, state: Tensor, h: Tensor, lists: list[Tensor]) -> Any:
        results = _lstm_cell(call, x[t], state, h, *weights)
        lists = [raw.TensorListSetItem(a, t, b) for a, b in zip(lists, results, strict=True)]
        return t + 1, results[1], results[6], lists

    dtype, sizes, steps = x.dtype.base, shape_of(h), ops.cast(length, "int32")
    lists = [raw.TensorListReserve(-1, size_along(x, 0), element_dtype=dtype)] * 7
    vague = [[], [None, None], [None, None], [[]] * 7]
    lists = while_loop(lambda t, *_: t < steps, step, (0, state, h, lists), vague)[3]
    return [raw.TensorListStack(items, sizes, element_dtype=dtype) for items in lists]
