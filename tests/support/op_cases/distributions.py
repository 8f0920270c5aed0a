import numpy as np

from opweave.graph.ops import raw
from support.op_cases import call, generates, program
from support.op_cases.random import draw_seed, draw_seeds
from support.op_cases.variables import resource_variable

_FLOATS = ("float64", "float32", "float16")


def _parameters(op, draw):
    """They reach every method that the distribution has."""
    dtype = draw.in_turn(_FLOATS)
    if "Binomial" in op:
        chances = np.array([0, 0.05, 0.4, 0.7, 0.99, 1], dtype)[:, None]
        return np.array([0, 7, draw.integer(30, 900)], dtype), chances
    scales = np.array([[0.2, 1, 3], [9, 30, 500]])
    return [np.where(scales == 1, 1, scales * draw.array([2, 3], dtype, 1, 2)).astype(dtype)]


def _shape(draw, parameters):
    batch = np.broadcast(*parameters).shape
    return np.int32([draw.integer(1, 3), *(batch[::-1] if draw.chance(0.1) else batch)])


@generates("RandomGamma", "RandomPoissonV2")
def stateful(op, draw):
    attrs = {"dtype": draw.choice(["int32", "float32"])} if "Poisson" in op else {}
    return call(
        op,
        np.int32(draw.shape(0, 2, max_size=2)),
        *_parameters(op, draw),
        **attrs,
        **draw_seeds(draw),
    )


@generates("StatelessRandomGammaV2", "StatelessRandomGammaV3")
@generates("StatelessRandomPoisson", "StatelessRandomBinomial")
def stateless(op, draw):
    parameters, source = _parameters(op, draw), [draw_seed(draw)]
    if op.endswith("V3"):
        source = [*(draw.array([count], "uint64", 0, 2**60) for count in (1, 2)), 1]
    attrs = {} if "Gamma" in op else {"dtype": draw.choice(["int64", "float32"])}
    return call(op, _shape(draw, parameters), *source, *parameters, **attrs)


@generates("StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt")
@generates("StatefulStandardNormalV2", "StatefulTruncatedNormal", "StatefulRandomBinomial")
def from_variable(op, draw):
    dtype = draw.in_turn(["int32", "int64"] if op.endswith("Int") else _FLOATS[:2])
    inputs = [np.int64(draw.shape())]
    if op == "StatefulUniformInt":
        inputs += list(np.array([-3, 90], dtype))
    elif op == "StatefulRandomBinomial":
        inputs = [_shape(draw, parameters := _parameters(op, draw)), *parameters]

    def run(state, *inputs):
        # TensorFlow's binomial op writes to the buffer that the variable was assigned.
        handle = resource_variable(raw.Neg(state))
        samples = getattr(raw, op)(handle, np.int64(1), *inputs, dtype=dtype)
        return samples, raw.ReadVariableOp(handle, dtype="int64")

    return program(run, draw.array([3], "int64", -999, 999), *inputs)


@generates("RandomGammaGrad")
def gamma_gradient(op, draw):
    dtype = draw.in_turn(_FLOATS[:2])
    return call(op, draw.array([3, 1], dtype, 0.1, 9), draw.array([4], dtype, 0, 9)).within(1e-8)


@generates("SobolSample")
def sobol(op, draw):
    sizes = draw.integer(0, 9), draw.integer(1, 5), draw.integer(0, 99)
    return call(op, *sizes, dtype=draw.in_turn(_FLOATS[:2]))


@generates("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2")
@generates("StatelessSampleDistortedBoundingBox")
def distorted_box(op, draw):
    size = draw.array([3], draw.in_turn(["int32", "int64"]), 5, 300)
    boxes = np.sort(draw.array([1, draw.integer(0, 3), 4], low=0, high=1))
    inputs = [size, boxes] + [np.float32(draw.choice([0, 0.3, 0.9]))] * (
        op != "SampleDistortedBoundingBox"
    )
    attrs = {
        "use_image_if_no_bounding_boxes": draw.chance(0.7),
        "area_range": draw.choice([[0.05, 1], [0.3, 0.35]]),
        "aspect_ratio_range": draw.choice([[0.75, 1.33], [0.2, 4]]),
    }
    if op.startswith("Stateless"):
        return call(op, *inputs, draw_seed(draw), **attrs)
    return call(op, *inputs, **attrs, **draw_seeds(draw))
