"""Training steps of convolutional networks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from workloads import Step, Weights, core_workload, kernel, normal, rng, workload


@core_workload
def convnet_step(lib: Any) -> Step:
    widths = [3, 32, 64, 128]
    weights = {"head": kernel(4 * 4 * widths[-1], 10)}
    for i, (before, after) in enumerate(itertools.pairwise(widths)):
        weights |= {f"kernel{i}": kernel(3, 3, before, after), f"bias{i}": normal(after, scale=0.1)}

    def loss_of(w: Weights, x: Any, labels: Any) -> Any:
        for i in range(len(widths) - 1):
            x = lib.relu(lib.conv2d(x, w[f"kernel{i}"], 1, "SAME") + w[f"bias{i}"])
            x = lib.max_pool2d(x, 2, 2, "VALID")
        logits = lib.reshape(x, [64, -1]) @ w["head"]
        return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

    return lib.trainer(loss_of, weights, normal(64, 32, 32, 3), rng.integers(0, 10, 64, np.int32))


Layer = Callable[[Weights, Any], Any]


class Network:
    """Each method makes a layer's weights, and returns the layer."""

    def __init__(self, lib: Any) -> None:
        self.lib = lib
        self.weights: Weights = {}

    def add(self, array: np.ndarray) -> str:
        self.weights[name := f"weight{len(self.weights)}"] = array
        return name

    def convolution(self, before: int, after: int, size: int = 3, stride: int = 1) -> Layer:
        name = self.add(kernel(size, size, before, after))
        return lambda w, x: self.lib.conv2d(x, w[name], stride, "SAME")

    def depthwise(self, channels: int, stride: int) -> Layer:
        lib, name = self.lib, self.add(normal(3, 3, channels, 1, scale=1 / 3))
        if lib.name != "jax":
            return lambda w, x: lib.depthwise_conv2d(x, w[name], [1, stride, stride, 1], "SAME")
        options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": channels}
        return lambda w, x: lib.conv_general_dilated(
            x, w[name].reshape(3, 3, 1, channels), (stride, stride), "SAME", **options
        )

    def bias(self, channels: int) -> Layer:
        name = self.add(normal(channels, scale=0.1))
        return lambda w, x: x + w[name]

    def batch_norm(self, channels: int) -> Layer:
        """With the batch's moments, in the steps that Keras takes."""
        lib = self.lib
        scale, offset = (self.add(np.full(channels, x, np.float32)) for x in (1, 0))

        def layer(w: Weights, x: Any) -> Any:
            mean = lib.reduce_mean(x, (0, 1, 2))
            variance = lib.reduce_mean(lib.square(x - lib.stop_gradient(mean)), (0, 1, 2))
            gain = lib.rsqrt(variance + 1e-3) * w[scale]
            return x * gain + (w[offset] - mean * gain)

        return layer

    def relu(self, _: Weights, x: Any) -> Any:
        return self.lib.relu(x)

    def classifier(self, layers: list[Layer], channels: int, images: np.ndarray) -> Step:
        """Train the layers, global average pooling and a dense layer on ten classes."""
        lib, head = self.lib, self.add(kernel(channels, 10))

        def loss_of(w: Weights, x: Any, labels: Any) -> Any:
            logits = lib.reduce_mean(chain(*layers)(w, x), (1, 2)) @ w[head]
            return lib.reduce_mean(lib.sparse_softmax_cross_entropy_with_logits(labels, logits))

        return lib.trainer(
            loss_of, self.weights, images, rng.integers(0, 10, len(images), np.int32)
        )


def chain(*layers: Layer) -> Layer:
    return lambda w, x: functools.reduce(lambda x, layer: layer(w, x), layers, x)


@workload
def resnet_step(lib: Any) -> Step:
    """ResNet-14 for CIFAR."""
    net = Network(lib)

    def normed(before: int, after: int, size: int = 3, stride: int = 1) -> Layer:
        return chain(net.convolution(before, after, size, stride), net.batch_norm(after))

    def block(before: int, after: int) -> Layer:
        stride = after // before
        residual = chain(normed(before, after, 3, stride), net.relu, normed(after, after))
        shortcut = normed(before, after, 1, stride) if stride > 1 else chain()
        return lambda w, x: lib.relu(residual(w, x) + shortcut(w, x))

    blocks = itertools.starmap(block, itertools.pairwise([16, 16, 16, 32, 32, 64, 64]))
    return net.classifier([normed(3, 16), net.relu, *blocks], 64, normal(32, 32, 32, 3))


@workload
def mobilenet_step(lib: Any) -> Step:
    net, widths = Network(lib), [32, 64, 128, 128, 256, 256]
    layers = [net.convolution(3, 32, 3, 2), net.batch_norm(32), net.relu]
    for (before, after), stride in zip(itertools.pairwise(widths), [1, 2, 1, 2, 1], strict=True):
        layers += net.depthwise(before, stride), net.batch_norm(before), net.relu
        layers += net.convolution(before, after, 1), net.batch_norm(after), net.relu
    return net.classifier(layers, widths[-1], normal(16, 64, 64, 3))


@workload
def unet_step(lib: Any) -> Step:
    net = Network(lib)

    def pair(before: int, after: int) -> Layer:
        first = net.convolution(before, after), net.bias(after), net.relu
        return chain(*first, net.convolution(after, after), net.bias(after), net.relu)

    def enlarged(x: Any) -> Any:
        batch, height, width, channels = x.shape
        if lib.name == "jax":
            return lib.image.resize(x, (batch, 2 * height, 2 * width, channels), "bilinear")
        return lib.raw.ResizeBilinear(
            images=x, size=[2 * height, 2 * width], half_pixel_centers=True
        )

    def level(before: int, width: int, depth: int) -> Layer:
        down = pair(before, width)
        if not depth:
            return down
        inner, up = level(width, 2 * width, depth - 1), pair(3 * width, width)
        join = lib.concatenate if lib.name == "jax" else lib.concat

        def layer(w: Weights, x: Any) -> Any:
            x = down(w, x)
            return up(w, join([x, enlarged(inner(w, lib.max_pool2d(x, 2, 2, "VALID")))], 3))

        return layer

    model = chain(level(3, 16, 2), net.convolution(16, 1, 1))

    def loss_of(w: Weights, x: Any, masks: Any) -> Any:
        return lib.reduce_mean(lib.square(lib.sigmoid(model(w, x)) - masks))

    masks = np.float32(normal(4, 64, 64, 1) > 0)
    return lib.trainer(loss_of, net.weights, normal(4, 64, 64, 3), masks)


@workload
def conv1d_step(lib: Any) -> Step:
    """Signals of 512 samples, through strided convolutions with windows of seven."""
    net = Network(lib)

    def convolution(before: int, after: int, stride: int) -> Layer:
        name = net.add(kernel(7, before, after))
        if lib.name == "jax":
            return lambda w, x: lib.conv2d(x, w[name][None], stride, "SAME")
        return lambda w, x: lib.conv1d(x[:, 0], w[name], stride, "SAME")[:, None]

    layers: list[Layer] = []
    for before, after, stride in (8, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2):
        layers += convolution(before, after, stride), net.bias(after), net.relu
    return net.classifier(layers, 128, normal(32, 1, 512, 8))
