"""Convolutions, and the geometry that they share with pooling."""

from __future__ import annotations

from collections.abc import Sequence

from ....graph.operation import Operation
from ..kernels.window import Slide
from ..memory import Dims, UnsupportedError, View, inverse
from ..products import convolution
from ..sizes import maximum
from .scope import Scope, rule
from .shapes import window_attrs

MAX_POOL_GRADIENTS = ("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
_SUMS = ("Sum", "BiasAddGrad", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")


class Geometry:
    """An op's attrs and tensors, with the channels moved to the end."""

    def __init__(self, scope: Scope, op: Operation) -> None:
        self._scope, self._op, self.attrs = scope, op, window_attrs(scope, op)
        rank, data_format = len(scope.shape(op.outputs[0])), op.attrs.get("data_format", "NHWC")
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise UnsupportedError("its data format is not a plain one")
        self._order = [0, *range(2, rank), 1] if data_format[1] == "C" else list(range(rank))

    def spatial(self, values: Sequence[int]) -> list[int]:
        batch, *spatial, channel = (values[axis] for axis in self._order)
        if batch != 1 or channel != 1:
            raise UnsupportedError("its window moves along the batch or the channels")
        return spatial

    def image(self, position: int) -> View:
        return self._scope.floats(self._op.inputs[position]).transposed(self._order)

    def result(self) -> View:
        return self._scope.result(self._op.outputs[0], self._order).transposed(self._order)

    def restored(self, view: View) -> View:
        return view.transposed(inverse(self._order))

    def slides(self, window: Sequence[int], image: Dims, result: Dims) -> list[Slide]:
        attrs = self.attrs
        strides = self.spatial(attrs["strides"])
        dilations = self.spatial(attrs.get("dilations", (1,) * len(image)))
        slides = []
        for axis, slide in enumerate(map(Slide, window, strides, dilations), 1):
            before = 0
            if attrs["padding"] == "EXPLICIT":
                before = attrs["explicit_paddings"][2 * self._order[axis]]
            elif attrs["padding"] == "SAME":
                before = maximum(slide.span(result[axis]) - image[axis], 0) // 2
            slides.append(slide._replace(before=before))
        return slides


@rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(scope: Scope, op: Operation) -> View:
    geometry = Geometry(scope, op)
    image, weights, result = geometry.image(0), scope.floats(op.inputs[1]), geometry.result()
    slides = geometry.slides(weights.shape[:-2], image.shape, result.shape)
    if op.type == "DepthwiseConv2dNative":
        convolution.convolve_depthwise(scope.builder, image, weights, slides, result)
    else:
        keeps_ties = scope.builder.once(_shows_ties, lambda: _shows_ties(scope, op))
        convolution.convolve(scope.builder, image, weights, slides, result, keeps_ties)
    return geometry.restored(result)


def _shows_ties(scope: Scope, op: Operation) -> bool:
    """Whether a result depends on which of two equal windows gets max pooling's gradient.

    An image's gradient does. A weight's does not, since it sums over all windows.
    """
    pending = [x.outputs[0] for x in op.graph if x.type in MAX_POOL_GRADIENTS and not x.defect]
    seen = set(pending)
    while pending:
        tensor = pending.pop()
        if tensor in scope.outputs or not tensor.consumers:
            return True
        for reader in tensor.consumers:
            if not reader.outputs:
                return True
            if reader.type not in _SUMS and reader.outputs[0] not in seen:
                results = reader.outputs[:1] if "Grad" in reader.type else reader.outputs
                seen.update(results)
                pending += [x for x in results if x.dtype.is_floating]
    return False
