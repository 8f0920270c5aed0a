"""Activations, convolutions, pooling, embeddings and losses, as in `tf.nn`."""

from __future__ import annotations

from typing import Any

from ..function.control_flow import while_loop
from ..graph import ops
from ..graph.operands import as_tensor
from ..graph.ops import (
    avg_pool2d,
    batch_normalization,
    bias_add,
    conv1d,
    conv2d,
    conv2d_transpose,
    depthwise_conv2d,
    dropout,
    elu,
    gelu,
    l2_normalize,
    leaky_relu,
    log_softmax,
    max_pool2d,
    moments,
    relu,
    relu6,
    selu,
    sigmoid,
    sigmoid_cross_entropy_with_logits,
    silu,
    softmax,
    softmax_cross_entropy_with_logits,
    softplus,
    sparse_softmax_cross_entropy_with_logits,
    tanh,
    top_k,
)
from ..graph.ops.math import as_pair
from ..graph.ops.nn import drop
from ..graph.seam import call
from ..graph.tensor import Tensor
from ..schemas import dtypes
from ..schemas.errors import InvalidArgumentError
from ._axes import named, pad_along, rank_of, size_of
from ._norms import clip_by_norm
from ._windows import (
    avg_pool,
    avg_pool1d,
    avg_pool3d,
    conv1d_transpose,
    conv3d,
    conv3d_transpose,
    conv_transpose,
    convolution,
    max_pool,
    max_pool1d,
    max_pool3d,
    pool,
    separable_conv2d,
)
from .math import in_top_k
from .random import stateless_uniform

__all__ = [
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_normalization",
    "bias_add",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "conv_transpose",
    "convolution",
    "ctc_loss",
    "depth_to_space",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "embedding_lookup",
    "gelu",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "local_response_normalization",
    "log_softmax",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "moments",
    "pool",
    "relu",
    "relu6",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "silu",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softplus",
    "softsign",
    "space_to_depth",
    "sparse_softmax_cross_entropy_with_logits",
    "stateless_dropout",
    "swish",
    "tanh",
    "top_k",
    "weighted_cross_entropy_with_logits",
]

_LOG_ZERO = -1e30  # An infinity would make gradients NaN.

swish = silu


def softsign(features: Any, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return call("Softsign", features, name=name)


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    return call("L2Loss", t, name=name)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divide by `(bias + alpha * s) ** beta`, where s sums the squares of nearby channels."""
    return call(
        "LRN", input, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta, name=name
    )


def depth_to_space(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Spread each pixel's channels over a square block of pixels."""
    return call("DepthToSpace", input, block_size=block_size, data_format=data_format, name=name)


def space_to_depth(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Gather each square block of pixels into the channels of one."""
    return call("SpaceToDepth", input, block_size=block_size, data_format=data_format, name=name)


def embedding_lookup(
    params: Any, ids: Any, max_norm: Any = None, name: str | None = None
) -> Tensor:
    """The rows of one table at `ids`, each scaled down to a norm of at most `max_norm`."""
    if isinstance(params, list | tuple) and any(hasattr(x, "dtype") for x in params):
        if len(params) > 1:
            raise InvalidArgumentError(
                f"embedding_lookup takes one table, not {len(params)} shards"
            )
        (params,) = params
    table = as_tensor(params)
    if max_norm is None:
        return ops.gather(table, ids, name=name)
    return clip_by_norm(ops.gather(table, ids), max_norm, list(range(1 - rank_of(table), 0)), name)


def stateless_dropout(
    x: Any, rate: Any, seed: Any, *, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout` whose choice depends only on the seed, which is a pair of integers."""
    return drop(
        x, rate, noise_shape, lambda sizes, dtype: stateless_uniform(sizes, seed, dtype=dtype), name
    )


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with the loss on positive labels scaled."""
    x, labels = as_pair(logits, labels)
    x.shape.merge_with(labels.shape, "shapes for logits and labels")
    return ops.add(labels * pos_weight * softplus(-x), (1 - labels) * softplus(x), name)


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    *,
    blank_index: int | None = None,
    name: str | None = None,
) -> Tensor:
    """The connectionist temporal classification loss of each row of dense labels.

    The blank is class 0 by default. Labels that do not fit into their frames lose 1e30 or more.
    """
    logits, labels = as_tensor(logits), ops.cast(labels, dtypes.int32)
    logits = logits if logits_time_major else ops.transpose(logits, [1, 0, 2])
    logits = ops.cast(logits, dtypes.float32) if logits.dtype.base in dtypes.HALVES else logits
    label_length, logit_length = (
        ops.cast(x, dtypes.int32)[:, None] for x in (label_length, logit_length)
    )
    blank = (blank_index or 0) % size_of(logits, 2)
    batch, longest = size_of(labels, 0), size_of(labels, 1)

    # The states are the labels, with a blank around each. A path may skip a blank between two
    # labels that differ.
    labels = ops.where(ops.range(longest) < label_length, labels, blank)
    pairs = ops.stack([ops.zeros_like(labels) + blank, labels], 2)
    states = pad_along(ops.reshape(pairs, [batch, 2 * longest]), 1, 0, 1, blank)
    may_skip = ops.not_equal(states, pad_along(states, 1, 2, 0, blank)[:, :-2])
    chances = ops.transpose(log_softmax(logits), [1, 0, 2])
    emissions = ops.transpose(ops.gather(chances, states, axis=2, batch_dims=1), [1, 0, 2])

    def advance(time: Tensor, paths: Tensor) -> tuple[Tensor, Tensor]:
        earlier = pad_along(paths, 1, 2, 0, _LOG_ZERO)
        ways = [paths, earlier[:, 1:-1], ops.where(may_skip, earlier[:, :-2], _LOG_ZERO)]
        later = ops.reduce_logsumexp(ops.stack(ways), 0) + ops.gather(emissions, time)
        return time + 1, call(
            "EnsureShape", ops.where(time < logit_length, later, paths), shape=paths.shape
        )

    start = ops.one_hot(
        ops.zeros([batch], dtypes.int32), 2 * longest + 1, 0, _LOG_ZERO, dtype=logits.dtype
    )
    frames = ops.reduce_max(logit_length)
    _, paths = while_loop(lambda time, _: time < frames, advance, (ops.constant(0), start))
    ends = ops.gather(pad_along(paths, 1, 1, 0, _LOG_ZERO), 2 * label_length + [0, 1], batch_dims=1)
    return named(-ops.reduce_logsumexp(ends, 1), name)


def __dir__() -> list[str]:
    return __all__
