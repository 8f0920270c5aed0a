import numpy as np

from opweave import ops
from support.op_cases import call, generates, program

_NATIVE = "_MklNative"


def _onednn(op, *inputs, keep=None, **attrs):
    """TensorFlow finds these kernels by a label. `keep` drops outputs that are scratch space."""
    case = call(op, *inputs, _kernel="MklNameChangeOp", **attrs)
    return case._replace(program=lambda *xs: case.program(*xs)[:keep]) if keep else case


@generates("_UnaryOpsComposition")
def unary_chain(op, draw):
    names = [draw.choice(["Abs", "Neg", "Relu", "Tanh", "Square", "Elu", "Sin"]) for _ in "abc"]
    return call(op, draw.array(draw.shape(), draw.in_turn(["float32", "float64"])), op_names=names)


@generates("_HostCast", "_EagerConst")
def renamed(op, draw):
    return call(op, draw.array(draw.shape()), **({"DstT": "int32"} if op == "_HostCast" else {}))


@generates("_ListToArray", "_ArrayToList")
def regroup(op, draw):
    values = [draw.array(draw.shape()) for _ in range(draw.integer(2, 3))]
    if op == "_ListToArray":
        return call(op, values, T="float32", N=len(values))
    return call(op, values, out_types=["float32"] * len(values))


@generates("_MklSoftmax")
def softmax(op, draw):
    return _onednn(op, draw.array(draw.shape(1, empty=False)))


@generates("_MklSwish", "_MklFusedMish")
def activation(op, draw):
    return call(op, draw.array(draw.shape(1, empty=False)))


@generates("_MklTranspose", "_MklConjugateTranspose")
def transpose(op, draw):
    return _onednn(op, draw.array([2, 3, 4]), np.int32(draw.random.permutation(3)))


@generates("_MklMatMul", "_MklBatchMatMul", "_MklBatchMatMulV2", "_MklEinsum")
def product(op, draw):
    batch = [] if op == "_MklMatMul" else [2]
    a, b = draw.array([*batch, 3, 3]), draw.array([*batch, 3, 3])
    if op == "_MklEinsum":
        return _onednn(op, [a, b], equation=draw.in_turn(["bij,bjk->bik", "bij,bkj->bki"]))
    flags = ("adj_x", "adj_y") if batch else ("transpose_a", "transpose_b")
    return _onednn(op, a, b, **{flag: draw.chance() for flag in flags})


@generates("_MklNativeFusedMatMul")
def fused_product(op, draw):
    last = draw.in_turn(["GeluExact", "GeluApproximate", "Tanh", "Sigmoid", "LeakyRelu", "Relu6"])
    a, b, bias = draw.array([2, 3]), draw.array([3, 4]), draw.array([4])
    return _onednn(op, a, b, [bias], fused_ops=["BiasAdd", last])


def _convolution(op, draw):
    """An input, a filter, something shaped as the result, and the attrs."""
    rank, stride = 3 if "3D" in op else 2, draw.integer(1, 2)
    x, filters = draw.array([1, *[4] * rank, 2]), draw.array([*[2] * rank, 2, 2])
    y = draw.array([1, *[4 // stride] * rank, 4 if "Depthwise" in op else 2])
    return x, filters, y, {"strides": [1, *[stride] * rank, 1], "padding": "SAME"}


@generates("_MklNativeConv2D", "_MklNativeConv3D", "_MklNativeDepthwiseConv2dNative")
@generates("_MklNativeConv2DWithBias")
def convolution(op, draw):
    x, filters, _, attrs = _convolution(op, draw)
    return _onednn(op, x, filters, *[draw.array([2])] * ("Bias" in op), **attrs)


@generates("_MklNativeConv2DBackpropInput", "_MklNativeConv2DBackpropFilter")
@generates("_MklNativeConv3DBackpropInputV2", "_MklNativeConv3DBackpropFilterV2")
@generates("_MklNativeDepthwiseConv2dNativeBackpropInput", "_MklNativeConv2DBackpropFilterWithBias")
@generates("_MklNativeDepthwiseConv2dNativeBackpropFilter")
def convolution_gradient(op, draw):
    x, filters, y, attrs = _convolution(op, draw)
    inputs = (np.int32(x.shape), filters) if "Input" in op else (x, np.int32(filters.shape))
    return _onednn(op, *inputs, y, **attrs)


@generates("_MklNativeFusedConv2D", "_MklNativeFusedConv3D", "_MklNativeFusedDepthwiseConv2dNative")
def fused_convolution(op, draw):
    x, filters, y, attrs = _convolution(op, draw)
    endings = [["Relu"], ["Elu"], []]
    if op.endswith("Conv2D"):
        endings += [["_MklSwish"], ["_FusedHardSwish"], ["Add", "Relu6"]]
    steps = ["BiasAdd", *draw.in_turn(endings)]
    args = [draw.array(y.shape[-1:]), *[y] * ("Add" in steps)]
    if op.endswith("Conv2D"):
        return _onednn(op, x, filters, args, [], num_args=len(args), fused_ops=steps, **attrs)
    if op.endswith("3D") and draw.chance():
        attrs |= {"padding": "VALID", "padding_list": [0, 0, 1, 0, 0, 1, 1, 1, 0, 0]}
    return _onednn(op, x, filters, args, fused_ops=steps, **attrs)


@generates("_MklNativePadWithConv2D", "_MklNativePadWithFusedConv2D")
def padded_convolution(op, draw):
    x, filters, _, attrs = _convolution(op, draw)
    attrs["padding"] = "VALID"
    paddings = np.pad(draw.array([2, 2], "int32", 0, 1), [(1, 1), (0, 0)])
    args = [[draw.array([2])]] if "Fused" in op else []
    attrs |= {"fused_ops": ["BiasAdd", "Relu"]} if args else {}
    case = _onednn(op, x, filters, *args, paddings, **attrs)
    # The paddings stay constant: TensorFlow's inference does not wait to know them.
    return program(lambda *xs: case.program(*xs, ops.constant(paddings)), *case.inputs[:-1])


@generates("_MklNativeAvgPool", "_MklNativeAvgPool3D", "_MklNativeMaxPool", "_MklNativeMaxPool3D")
@generates("_MklNativeAvgPoolGrad", "_MklNativeAvgPool3DGrad")
def pooling(op, draw):
    x, filters, y, attrs = _convolution(op, draw)
    inputs = (np.int32(x.shape), y) if "Grad" in op else (x,)
    keep = 1 if "Max" in op else None
    return _onednn(op, *inputs, keep=keep, ksize=[1, *filters.shape[:-2], 1], **attrs)


@generates("_MklNativeMaxPoolGrad", "_MklNativeMaxPool3DGrad")
def max_pool_gradient(op, draw):
    x, filters, y, attrs = _convolution(op, draw)
    attrs |= {"ksize": [1, *filters.shape[:-2], 1], "workspace_enabled": True}
    attrs["_kernel"] = "MklNameChangeOp"

    def run(x, gradient):
        pooled, workspace = getattr(ops.raw, op.removesuffix("Grad"))(x, **attrs)
        return getattr(ops.raw, op)(x, pooled, gradient, workspace, **attrs)

    return program(run, x, y)


@generates(*(f"{_NATIVE}FusedBatchNorm{version}" for version in ("", "V2", "V3", "Ex")))
def batch_norm(op, draw):
    inputs = [draw.array([2, 2, 2, 3]), *(draw.array([3], low=0.5) for _ in range(4))]
    attrs = {"is_training": draw.chance(), "keep": 3}
    if op.endswith("Ex"):
        return _onednn(op, *inputs, [], activation_mode="Relu", **attrs)
    return _onednn(op, *inputs, **attrs)


@generates(*(f"{_NATIVE}FusedBatchNormGrad{version}" for version in ("", "V2", "V3")))
def batch_norm_gradient(op, draw):
    gradient, x = draw.array([2, 2, 2, 3]), draw.array([2, 2, 2, 3])
    moments = [x.mean((0, 1, 2)), x.var((0, 1, 2)), *[np.float32(0)] * op.endswith("V3")]
    return _onednn(op, gradient, x, draw.array([3]), *moments, is_training=draw.chance(), keep=3)


@generates("_MklLayerNorm")
def layer_norm(op, draw):
    x = draw.array([*draw.shape(1, 2, empty=False), 4])
    return call(op, x, draw.array([4]), draw.array([4]), epsilon=0.01)


@generates("_MklFusedInstanceNorm")
def instance_norm(op, draw):
    axes = draw.in_turn([[1, 2], [2, 3], [1, 2, 3], [2, 3, 4]])
    attrs = {"reduction_axes": axes, "fused_ops": draw.choice([[], ["Relu"], ["LeakyRelu"]])}
    x = draw.array([draw.integer(1, 2), *[3] * (len(axes) + 1)])
    return call(op, x, draw.array([3]), draw.array([3]), **attrs)
