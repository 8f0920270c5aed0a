"""Neural-network and image ops."""

import numpy as np

from opweave import ops
from opweave.ops import raw

from . import NO_KERNEL, NONE, apart, case, op, real, single, unit

op("Softmax", real(2, 3, 4))
op("LogSoftmax", real(2, 4))
op("SparseSoftmaxCrossEntropyWithLogits", real(3, 4), [1, 3, 0])
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda x, y: raw.SoftmaxCrossEntropyWithLogits(x, ops.softmax(y)).loss,
    *(real(3, 4), real(3, 4)),
)
case(
    "SelectV2",
    lambda x: ops.sigmoid_cross_entropy_with_logits([0.3, 1], x),
    np.array([0.0, 2]),
    order=1,
)
op("BiasAdd BiasAddGrad", real(2, 3, 4), real(4))
op("BiasAdd BiasAddGrad", real(2, 3, 2, 4), real(3), data_format="NCHW")
op("BiasAddV1", real(2, 3), real(3))

STEPS = {"strides": [1, 2, 1, 1], "padding": "SAME"}
EXPLICIT = {
    "strides": [1, 1, 2, 1],
    "padding": "EXPLICIT",
    "explicit_paddings": [0, 0, 1, 0, 1, 1, 0, 0],
}
DILATED = {"strides": [1, 1, 1, 1], "padding": "VALID", "dilations": [1, 2, 1, 1]}
for attrs in (STEPS, EXPLICIT):
    op(
        "Conv2D Conv2DBackpropInput Conv2DBackpropFilter",
        real(2, 4, 5, 2),
        real(2, 3, 2, 3),
        **attrs,
    )
op("Conv2D", real(2, 4, 5, 2), real(2, 3, 2, 3), differs=NO_KERNEL, **DILATED)
DEPTHWISE = " ".join(f"DepthwiseConv2dNative{x}" for x in ("", "BackpropInput", "BackpropFilter"))
op(DEPTHWISE, real(2, 4, 5, 2), real(2, 3, 2, 2), strides=[1, 2, 2, 1], padding="SAME")
CUBES = {"strides": [1, 1, 2, 1, 1], "padding": "SAME"}
op(
    "Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2",
    *(real(1, 3, 4, 3, 2), real(2, 2, 2, 2, 3)),
    **CUBES,
)
WINDOW = [1, 2, 3, 1]
op("AvgPool AvgPoolGrad", real(2, 4, 5, 2), ksize=WINDOW, **STEPS)
op("AvgPool3D AvgPool3DGrad", single(1, 3, 4, 3, 2), ksize=[1, 2, 2, 2, 1], **CUBES)
op("MaxPool MaxPoolGrad", real(2, 4, 5, 2), ksize=WINDOW, **STEPS)
op("MaxPool MaxPoolGrad", real(2, 4, 5, 2), ksize=WINDOW, **EXPLICIT)
op("MaxPoolV2 MaxPoolGradV2", real(2, 4, 5, 2), WINDOW, [1, 2, 1, 1], padding="VALID")
op("MaxPool3D MaxPool3DGrad", apart(1, 3, 4, 3, 2), ksize=[1, 2, 2, 2, 1], **CUBES)
for name, x, inputs, attrs in [
    ("MaxPool", apart(1, 4, 4, 1), (), {"ksize": WINDOW, **STEPS}),
    ("MaxPool3D", apart(1, 2, 4, 2, 1), (), {"ksize": [1, 2, 2, 2, 1], **CUBES}),
    ("MaxPoolV2", apart(1, 4, 4, 1), (WINDOW, [1, 2, 1, 1]), {"padding": "SAME"}),
]:
    second = f"{name}GradGrad" if name != "MaxPoolV2" else "MaxPoolGradGradV2"

    def read_at_maxima(values, name=name, second=second, x=x, inputs=inputs, attrs=attrs):
        pooled = getattr(raw, name)(x, *inputs, **attrs)
        return getattr(raw, second)(x, pooled, values, *inputs, **attrs)

    case(second, read_at_maxima, single(*x.shape), differs=NONE * (name == "MaxPoolV2"))
for flag in (False, True):
    op("MaxPoolWithArgmax", real(2, 4, 5, 2), ksize=WINDOW, include_batch_in_index=flag, **STEPS)
op("Dilation2D", real(2, 4, 5, 2), real(2, 2, 2), rates=[1, 1, 2, 1], order=1, **STEPS)
op("LRN LRNGrad", single(2, 2, 2, 5), depth_radius=1, alpha=0.3, beta=0.7, bias=1.5)


def positive(size):
    return np.float32(unit(size) + 0.5)


for version in ("", "V2", "V3"):
    for is_training in (False, True):
        name, attrs = f"FusedBatchNorm{version}", {"is_training": is_training, "epsilon": 0.01}
        moments = single(2), positive(2)

        def normalized(*xs, name=name, attrs=attrs, moments=moments):
            return getattr(raw, name)(*xs, *moments, **attrs)

        def gradients(grad, *xs, version=version, attrs=attrs, f=normalized, moments=moments):
            saved = f(*xs)[3:]
            saved = saved if attrs["is_training"] else (*moments, *saved[2:])
            return getattr(raw, f"FusedBatchNormGrad{version}")(grad, *xs[:2], *saved, **attrs)[:3]

        inputs = single(2, 3, 2, 2), single(2), single(2)
        case(name, lambda *xs, f=normalized: f(*xs).y, *inputs)
        case(f"FusedBatchNormGrad{version}", gradients, single(2, 3, 2, 2), *inputs, order=1)
case(
    "FusedBatchNormV3",
    lambda *xs: raw.FusedBatchNormV3(*xs, exponential_avg_factor=0.3, data_format="NCHW")[:3],
    *(single(2, 3, 2, 2), single(3), single(3), single(3), positive(3)),
    differs="it counts the moments as constant",
)
op(
    "BatchNormWithGlobalNormalization",
    *(real(1, 2, 2, 3), real(3), unit(3), real(3), real(3)),
    variance_epsilon=0.01,
    scale_after_normalization=True,
    differs="it has removed the op",
)
case(
    "_FusedMatMul",
    lambda a, b, c: raw._FusedMatMul(a, b, [c], fused_ops=["BiasAdd", "Elu"], transpose_b=True),
    *(single(2, 3), single(4, 3), single(4)),
    differs=NONE,
)
op(
    "GRUBlockCell",
    *(single(*x) for x in [(2, 3), (2, 2), (5, 4), (5, 2), (4,), (2,)]),
    differs=NONE,
)
WEIGHTS = [single(*x) / 2 for x in [(2, 2), (2, 2), (5, 8), (2,), (2,), (2,), (8,)]]
op("LSTMBlockCell", single(2, 3), *WEIGHTS, use_peephole=True, cell_clip=0.4, differs=NONE)
for name in ("BlockLSTM", "BlockLSTMV2"):

    def states(*xs, name=name):
        results = getattr(raw, name)(np.int64(2), *xs, use_peephole=True)
        return results.cs[:2], results.h

    differs = "it disagrees with its own finite differences" * (name == "BlockLSTMV2")
    case(name, states, single(3, 2, 3), *WEIGHTS, order=1, differs=differs)

for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    op("ResizeBilinear ResizeBilinearGrad", single(2, 3, 4, 2), [5, 3], **attrs)
    op("ResizeBicubic ResizeBicubicGrad", single(2, 3, 4, 2), [5, 3], **attrs)
    op("ResizeNearestNeighbor ResizeNearestNeighborGrad", real(2, 3, 4, 2), [5, 3], **attrs)
op("ResizeBilinear", real(1, 3, 4, 2), [5, 3])
op("ResizeArea", single(2, 3, 5, 2), [4, 2], differs=NONE)
op("ScaleAndTranslate ScaleAndTranslateGrad", single(1, 3, 5, 2), [4, 3], [1.3, 0.6], [0.2, 0.0])
BOXES = np.float32([[0.1, 0.15, 0.8, 0.9], [0.9, 0.2, 0.15, 1.4]])
op("CropAndResize", single(2, 4, 5, 2), BOXES, [1, 0], [2, 3], order=1)
op(
    "CropAndResize CropAndResizeGradImage",
    *(single(2, 4, 5, 2), BOXES.tolist(), [1, 0], [2, 3]),
    method="nearest",
)
COLOURS = np.array([[[0.8, 0.5, 0.3], [0.2, 0.7, 0.4]], [[0.3, 0.15, 0.9], [0.7, 0.25, 0.55]]])
op("RGBToHSV", COLOURS)
op("HSVToRGB", COLOURS, differs=NONE)
op("AdjustContrastv2", np.float32(COLOURS), np.array(1.5, np.float32), differs=NONE)
op("AdjustHue", np.float32(COLOURS), np.array(0.2, np.float32), differs=NONE)
op("AdjustSaturation", np.float32(COLOURS), np.array(0.7, np.float32), differs=NONE)

for name in ("FractionalMaxPool", "FractionalAvgPool"):
    attrs = {"pooling_ratio": [1, 1.5, 2.2, 1], "deterministic": True, "seed": 3}
    op(name, apart(1, 5, 5, 2), overlapping=True, order=1, **attrs)
op("IsotonicRegression", apart(2, 6), order=1)

WARP = [[0.6, 0.3, -0.4, -0.2, 1.3, 0.1, 0.02, 0.01]]
INVERTS = "it applies the inverse transform instead"
for attrs in ({"interpolation": "NEAREST", "fill_mode": "REFLECT"}, {"interpolation": "BILINEAR"}):
    op("ImageProjectiveTransformV2", single(2, 3, 4, 2), WARP, [4, 3], differs=INVERTS, **attrs)
op(
    "ImageProjectiveTransformV3",
    single(2, 3, 4, 2),
    WARP,
    [4, 3],
    single(),
    differs=INVERTS,
    **attrs,
)
