"""The gradients of seeded random networks, whose weights are fed."""

import numpy as np

import opweave as ow
from opweave import ops
from support.random_networks import OpenNetwork, RandomNetwork, raw


class _Trained:
    def gradients(self, x):
        """Build the gradients of the input and of all weights, whose values go in `feeds`."""
        self.feeds, self.trained = {}, []
        with ow.GradientTape() as self.tape:
            self.tape.watch(x)
            loss = sum(ops.reduce_sum(ops.tanh(y * 0.1) * y) for y in self.build(x))
        sources = [x, *self.trained]
        return [x for x in self.tape.gradient(loss, sources) if x is not None]

    def weights(self, *shape):
        fed = ops.placeholder("float32", shape)
        self.feeds[fed.name] = super().weights(*shape)
        self.tape.watch(fed)
        self.trained.append(fed)
        return fed

    def add_reduction(self, x):
        """No maximum: its gradient needs an equality that the jitter would break."""
        axes = self.rng.permutation(4)[: self.between(1, 3)].tolist()
        return x * ops.sigmoid(ops.reduce_mean(x, axes, keepdims=True))

    def add_pooled_convolution(self, x):
        return ops.max_pool2d(self.add_plain_convolution(x), self.pick(2, 3), 2, "SAME")

    def add_batch_norm(self, x):
        scale, offset = self.weights(x.shape[3]), self.weights(x.shape[3])
        if self.pick(True, False):
            return raw.FusedBatchNormV3(
                x, scale, offset, *np.ones((2, 0), np.float32), epsilon=0.1
            )[0]
        return ops.batch_normalization(x, *ops.moments(x, [0, 1, 2]), offset, scale, 0.1)


class TrainedNetwork(_Trained, RandomNetwork):
    pass


class TrainedOpenNetwork(_Trained, OpenNetwork):
    pass
