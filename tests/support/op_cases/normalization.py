import numpy as np

from opweave import ops
from support.draw import FLOATS
from support.op_cases import call, generates, program
from support.window_cases import maybe_wrong

_BIAS_TYPES = (*FLOATS, "int32", "complex64", "uint8", "int64")


@generates("BiasAdd", "BiasAddV1", "BiasAddGrad")
def bias(op, draw):
    x = draw.array(draw.shape(2, 5, max_size=3), draw.in_turn(_BIAS_TYPES))
    attrs = {"data_format": "NCHW"} if op != "BiasAddV1" and draw.chance() else {}
    if op == "BiasAddGrad":
        return call(op, x, **attrs)
    channels = x.shape[1 if attrs else -1] + draw.chance(0.1)
    return call(op, x, draw.array([channels], x.dtype), **attrs)


def _batch_norm(op, draw):
    """x, the four vectors and attrs."""
    data_format = draw.choice(["NHWC", "NCHW", "NDHWC", "NCDHW"][: 4 if "V3" in op else 2])
    dtype = draw.in_turn(("float32", "float16", "float32", "bfloat16")) if "V" in op else "float32"
    x = draw.array([draw.integer(2, 3) for _ in data_format], dtype)
    channels = [x.shape[data_format.index("C")]]
    vectors = [draw.array(channels, low=low, high=2) for low in (-2, -2, -2, 0.5)]
    attrs = {
        "data_format": data_format,
        "is_training": draw.chance(),
        "epsilon": draw.choice([1e-3, 0.1]),
    }
    return x, vectors, attrs


@generates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(op, draw):
    x, vectors, attrs = _batch_norm(op, draw)
    attrs["exponential_avg_factor"] = draw.choice([1.0, 0.25])
    if attrs["is_training"] and attrs["exponential_avg_factor"] == 1:
        vectors[2:] = [np.float32([])] * 2
    vectors[1] = maybe_wrong(draw, vectors[1], 0)
    # What the other outputs hold depends on the device.
    kept = 3 if attrs["is_training"] else 1
    return program(lambda *inputs: getattr(ops.raw, op)(*inputs, **attrs)[:kept], x, *vectors)


@generates("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(op, draw):
    x, vectors, attrs = _batch_norm(op, draw)
    attrs["is_training"] |= attrs["data_format"].startswith("NC")  # Its CPU kernel needs that.

    def run(gradient, x, scale, offset, *moments):
        saved = getattr(ops.raw, op.replace("Grad", ""))(x, scale, offset, *moments, **attrs)[3:]
        saved = saved if attrs["is_training"] else (*moments, *saved[2:])
        return getattr(ops.raw, op)(gradient, x, scale, *saved, **attrs)[:3]

    return program(run, draw.array(x.shape, x.dtype), x, *vectors)


@generates("LRN", "LRNGrad")
def local_response(op, draw):
    x = draw.array(
        [*draw.shape(3, 3, max_size=2, empty=False), draw.integer(1, 7)],
        draw.in_turn(("float32", "float16")),
    )
    attrs = {"depth_radius": draw.integer(0, 4), "bias": draw.choice([1.0, 2.5])}
    attrs |= {"alpha": draw.choice([1.0, 0.01]), "beta": draw.choice([0.5, 0.75, 1.0])}
    if op == "LRN":
        return call(op, x[0] if draw.chance(0.1) else x, **attrs)

    def run(gradient, x):
        return ops.raw.LRNGrad(gradient, x, ops.raw.LRN(x, **attrs), **attrs)

    return program(run, draw.array(x.shape, x.dtype), x)
