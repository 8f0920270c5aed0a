"""Seeded random networks over images with awkward sizes, and random loops."""

import numpy as np

import opweave as ow
from opweave import ops

raw = ops.raw
_CHANNELS = (1, 2, 3, 5, 8, 15, 16, 17, 24, 33, 48, 70)
_MAX_ELEMENTS = 60_000


class RandomNetwork:
    """Each method whose name starts with `add_` applies one kind of layer to an NHWC tensor."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        sizes = self.pick(1, 1, 2, 3), self.between(1, 19), self.between(1, 19)
        self.image = self.noise(*sizes, self.pick(*_CHANNELS))
        self.tensors = []

    def build(self, x):
        layers = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        self.tensors = [x]
        for _ in range(self.between(3, 12)):
            source = self.tensors[-1] if self.rng.random() < 0.8 else self.pick(*self.tensors)
            result = self.pick(*layers)(source)
            if np.prod(list(result.shape)) <= _MAX_ELEMENTS:
                self.tensors.append(result)
        return [self.tensors[-1] * 2.0, self.pick(*self.tensors) + 1.0]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        return self.noise(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def window(self, x, dilates=True):
        """A window's sizes, and attrs with which it fits the tensor."""
        sizes = self.pick((3, 3), (3, 3), (1, 1), (self.between(1, 9), self.between(1, 9)))
        strides = self.pick((1, 1), (1, 1), (2, 2), (self.between(1, 3), self.between(1, 3)))
        dilations = (self.between(1, 3), self.pick(1, 2)) if strides == (1, 1) else (1, 1)
        dilations = self.pick(dilations, (1, 1)) if dilates else (1, 1)
        axes = zip(sizes, dilations, x.shape[1:3], strict=True)
        fits = all((size - 1) * dilation < extent for size, dilation, extent in axes)
        attrs = {
            "strides": [1, *strides, 1],
            "padding": self.pick("SAME", "VALID" if fits else "SAME"),
        }
        return sizes, attrs | ({"dilations": [1, *dilations, 1]} if dilates else {})

    def add_convolution(self, x):
        sizes, attrs = self.window(x)
        groups = self.pick(1, self.pick(*(n for n in range(1, 71) if x.shape[3] % n == 0)))
        filters = groups * self.pick(*_CHANNELS[: 12 if groups < 3 else 4])
        weights = self.weights(*sizes, x.shape[3] // groups, filters)
        return raw.Conv2D(input=x, filter=weights, **attrs) + self.noise(filters)

    def add_plain_convolution(self, x):
        weights = self.weights(3, 3, x.shape[3], self.pick(*_CHANNELS))
        return ops.relu(ops.conv2d(x, weights, 1, "SAME"))

    def add_depthwise(self, x):
        sizes, attrs = self.window(x)
        attrs["strides"][2] = attrs["strides"][1]
        weights = self.weights(*sizes, x.shape[3], self.pick(1, 1, 2))
        return raw.DepthwiseConv2dNative(input=x, filter=weights, **attrs)

    def add_transposed_convolution(self, x):
        batch, height, width, channels = x.shape
        down, across, filters = self.between(1, 3), self.between(1, 2), self.pick(*_CHANNELS)
        shape = [batch, height * down - self.between(0, down - 1), width * across, filters]
        weights = self.weights(self.between(1, 4), self.between(1, 4), filters, channels)
        return ops.conv2d_transpose(x, weights, shape, [down, across], "SAME")

    def add_pooling(self, x):
        sizes, attrs = self.window(x, dilates=False)
        return self.pick(raw.MaxPool, raw.AvgPool)(x, ksize=[1, *sizes, 1], **attrs)

    def add_activation(self, x):
        return self.pick(ops.relu, ops.relu6, ops.tanh, ops.silu, ops.gelu, ops.elu, ops.abs)(x)

    def add_broadcast(self, x):
        other = self.noise(*(self.pick(1, extent) for extent in x.shape))
        return self.pick(ops.add, ops.multiply, ops.maximum, ops.subtract)(x, other)

    def add_residual(self, x):
        return x + self.pick(*(y for y in self.tensors if list(y.shape) == list(x.shape)))

    def add_concatenation(self, x):
        axis = self.pick(3, 3, 2, 1, 0)
        rest = np.delete(list(x.shape), axis).tolist()
        alike = [y for y in self.tensors if np.delete(list(y.shape), axis).tolist() == rest]
        return ops.concat([self.pick(*alike), x, *self.pick([], [self.add_activation(x)])], axis)

    def add_reduction(self, x):
        axes = self.rng.permutation(4)[: self.between(1, 3)].tolist()
        reduce = self.pick(ops.reduce_mean, ops.reduce_max, ops.reduce_min, ops.reduce_sum)
        reduced = reduce(x, axes, keepdims=True)
        return self.pick(reduced, x * ops.sigmoid(reduced))

    def add_normalisation(self, x):
        mean, variance = ops.moments(x, self.pick([3], [1, 2]), keepdims=True)
        return (x - mean) * ops.rsqrt(variance + 0.1)

    def add_softmax(self, x):
        return ops.softmax(x, self.pick(3, 3, 1))

    def add_product(self, x):
        y = self.add_activation(x)
        return self.pick(
            lambda: x @ self.weights(x.shape[3], self.pick(*_CHANNELS)),
            lambda: ops.matmul(x, y, transpose_b=True) / x.shape[3],
            lambda: ops.matmul(x, y, transpose_a=True) / x.shape[2],
            lambda: ops.einsum("bihc,bjhc->bhij", x, y) / x.shape[3],
        )()

    def add_transpose(self, x):
        return ops.transpose(x, self.rng.permutation(4).tolist())

    def add_reshape(self, x):
        return ops.reshape(x, self.rng.permutation(list(x.shape)).tolist())

    def add_slice(self, x):
        steps = (1, 1, 1, 2, -1)
        return x[tuple(slice(self.pick(None, n // 2), None, self.pick(*steps)) for n in x.shape)]

    def add_padding(self, x):
        mode = self.pick("CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")
        margins = [[self.between(0, min(n - 1, 2)) for _ in range(2)] for n in x.shape]
        return ops.pad(x, margins, mode)

    def add_gather(self, x):
        axis = self.between(0, 3)
        return ops.gather(x, self.rng.integers(x.shape[axis], size=self.between(1, 9)), axis=axis)

    def add_resize(self, x):
        size = [self.pick(2 * extent, self.between(1, 20)) for extent in x.shape[1:3]]
        attrs = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return self.pick(raw.ResizeBilinear, raw.ResizeNearestNeighbor)(x, size, **attrs)


class RandomLoops(RandomNetwork):
    """Nested loops, branches and lists, over values that all have one shape."""

    def __init__(self, seed):
        super().__init__(seed)
        self.shape = self.pick([], [], [1], [3], [2, 5], [3, 21])
        self.image = np.asarray(self.noise(*self.shape))

    def build(self, x):
        counter = ops.cast(ops.reduce_max(ops.tanh(x)) > 0, "int32")
        return self.loop([x, ops.cos(x)], counter, depth=0)

    def loop(self, outer, counter, depth):
        initial = [self.pick(*outer) for _ in range(self.between(1, 3))]
        blank = raw.TensorListReserve(np.int32(self.shape), 4, element_dtype="float32")
        full = raw.TensorListFromTensor(ops.stack([*outer * 4][:4]), np.int32(self.shape))

        def body(i, items, *state):
            values = [*outer, *state, self.item(items, self.pick(i, 0, 3 - i)), self.item(full, i)]
            for _ in range(self.between(1, 6)):
                values.append(self.value(values, i, depth))
            items = raw.TensorListSetItem(items, self.pick(i, 1), self.pick(*values))
            return i + 1, items, *(self.pick(*values[-5:], *state) for _ in state)

        limit = counter % 2 + self.between(0, 3)
        start = 0, self.pick(blank, full), *initial
        _, items, *state = ow.while_loop(lambda i, *_: i < limit, body, start)
        return [value * 1.5 for value in (*state, self.item(items, 1))]

    def item(self, items, index):
        return raw.TensorListGetItem(items, index, np.int32(self.shape), element_dtype="float32")

    def value(self, values, i, depth):
        a, b = self.pick(*values), self.pick(*values)
        options = [
            lambda: ops.tanh(a + b),
            lambda: a * 0.5 - ops.cast(i, "float32"),
            lambda: ops.sigmoid(a) - ops.reduce_mean(b),
            lambda: ow.cond(ops.equal(i % 2, 0), lambda: ops.sin(a), lambda: b),
            lambda: ops.gather(ops.stack([a, b]), i % 2),
        ]
        if depth < 2:
            options.append(lambda: self.pick(*self.loop([a, b], i, depth + 1)))
        if len(self.shape) == 2:
            width = self.shape[1]
            options += [
                lambda: ops.tanh(a @ self.weights(width, width) + b),
                lambda: ops.concat([a, ops.tanh(b)], 1) @ self.weights(2 * width, width),
                lambda: ops.pad(a, [[0, 0], [1, 0]])[:, :-1],
                lambda: ops.softmax(a)[::-1],
            ]
        return self.pick(*options)()


class OpenNetwork(RandomNetwork):
    """A network whose batch, height and width are open. No tensor of it is ever empty."""

    def __init__(self, seed):
        super().__init__(seed)
        self.channels = self.image.shape[3]

    def build(self, x):
        layers = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        self.tensors, self.growths = [x], 0
        for _ in range(self.between(3, 9)):
            source = self.tensors[-1] if self.rng.random() < 0.8 else self.pick(*self.tensors)
            result = self.pick(*layers)(source)
            if result.shape[3] <= 150:
                self.tensors.append(result)
        return [self.tensors[-1] * 2.0, self.pick(*self.tensors) + 1.0]

    def images(self, count):
        sizes = [(1, 1, 1), (2, 2, 2), (1, 17, 33)]
        sizes += [
            (self.between(1, 3), self.between(1, 20), self.between(1, 20)) for _ in range(count)
        ]
        return [self.noise(*sizes[n], self.channels) for n in self.rng.permutation(len(sizes))]

    def may_grow(self):
        self.growths += 1
        return self.growths <= 2

    def window(self, x, dilates=True):
        """No window fits an empty image, so the padding is always SAME."""
        return super().window(np.empty((1, 0, 0, 1)), dilates)

    def add_valid_convolution(self, x):
        padded = ops.pad(x, [[0, 0], [1, 1], [2, 0], [0, 0]])
        weights = self.weights(3, 3, x.shape[3], self.pick(*_CHANNELS))
        return ops.conv2d(padded, weights, self.pick(1, 2), "VALID")

    def add_transposed_convolution(self, x):
        if not self.may_grow():
            return x
        size, filters = ops.shape(x), self.pick(*_CHANNELS)
        down, across = self.between(1, 3), self.between(1, 2)
        shape = ops.stack([size[0], size[1] * down, size[2] * across, filters])
        weights = self.weights(self.between(1, 4), self.between(1, 4), filters, x.shape[3])
        return ops.conv2d_transpose(x, weights, shape, [down, across], "SAME")

    def add_broadcast(self, x):
        combine = self.pick(ops.add, ops.multiply, ops.maximum, ops.subtract)
        return combine(x, self.noise(self.pick(1, x.shape[3])))

    def add_residual(self, x):
        return x + self.add_activation(x)

    def add_concatenation(self, x):
        return ops.concat([self.add_activation(x), x], self.pick(3, 3, 2, 1, 0))

    def add_product(self, x):
        y = self.add_activation(x)
        return self.pick(
            lambda: x @ self.weights(x.shape[3], self.pick(*_CHANNELS)),
            lambda: ops.softmax(ops.matmul(x, y, transpose_b=True) / x.shape[3]) @ x,
            lambda: ops.matmul(x, y, transpose_a=True) / ops.cast(ops.shape(x)[2], "float32"),
            lambda: ops.einsum("bhij,bjhc->bihc", ops.tanh(ops.einsum("bihc,bjhc->bhij", x, y)), x),
        )()

    def add_transpose(self, x):
        return ops.transpose(x, [*self.rng.permutation(3).tolist(), 3])

    def add_reshape(self, x):
        size = ops.shape(x)
        first = self.pick([size[0], -1, 1], [size[2], size[0], size[1]], [1, size[1] * size[0], -1])
        return ops.reshape(x, ops.stack([*first, x.shape[3]]))

    def add_slice(self, x):
        half = ops.shape(x)[1] // 2
        parts = slice(None), slice(None, None, 2), slice(None, None, -1), slice(5), slice(-3, None)
        return self.pick(x, x[:, half:])[tuple(self.pick(*parts) for _ in range(4))]

    def add_padding(self, x):
        margins = [[self.between(0, 1) for _ in range(2)] for _ in range(4)]
        return ops.pad(x, margins, self.pick("CONSTANT", "CONSTANT", "SYMMETRIC"))

    def add_mask(self, x):
        size = ops.shape(x)
        below = ops.range(size[1])[:, None] >= ops.range(size[2])
        return ops.where(below[..., None], x, ops.fill(size, 0.5))

    def add_tile(self, x):
        first = ops.tanh(x[:1, :, :1])
        return x * ops.tile(first, ops.stack([ops.shape(x)[0], 1, ops.shape(x)[2], 1]))

    def add_gather(self, x):
        axis = self.between(0, 2)
        return ops.gather(x, ops.range(ops.shape(x)[axis] - 1, -1, -2), axis=axis)

    def add_resize(self, x):
        size = ops.shape(x)[1:3] * self.pick(2, 3) if self.may_grow() else [21, 4]
        attrs = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return self.pick(raw.ResizeBilinear, raw.ResizeNearestNeighbor)(x, size, **attrs)
