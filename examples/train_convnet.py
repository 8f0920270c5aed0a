"""Train a small convolutional network to tell four shapes apart, and save it as a SavedModel.

    python examples/train_convnet.py shapes_model

TensorFlow runs the result: `tf.saved_model.load("shapes_model").signatures["serving_default"]`.
"""

import argparse

import numpy as np

import opweave as ow
from opweave import ops

SIZE = 16
SHAPES = ("square", "frame", "plus", "cross")


def make_batch(rng, count):
    """Noisy images that each show one shape, of any size and anywhere, and the shapes' indices."""
    labels = rng.integers(len(SHAPES), size=count)
    radius = rng.integers(2, 5, (count, 1, 1))
    centre = rng.integers(radius, SIZE - radius, (2, count, 1, 1))
    y, x = np.abs(np.indices((SIZE, SIZE))[:, None] - centre)
    distance = np.maximum(x, y)
    drawings = [distance >= 0, distance == radius, np.minimum(x, y) == 0, x == y]
    images = np.choose(labels[:, None, None], drawings) & (distance <= radius)
    return np.float32(images + rng.normal(0, 0.2, images.shape))[..., None], labels


class ConvNet:
    def __init__(self, rng):
        def layer(name, *shape):
            weights = rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape)
            return (
                ow.Variable(np.float32(weights), name=f"{name}/weights"),
                ow.Variable(np.zeros(shape[-1], np.float32), name=f"{name}/bias"),
            )

        self.layers = [layer("first", 3, 3, 1, 16), layer("second", 3, 3, 16, 32)]
        self.layers.append(layer("last", 32, len(SHAPES)))
        self.variables = [variable for pair in self.layers for variable in pair]

    def logits(self, images):
        x = images
        for filters, bias in self.layers[:-1]:
            x = ops.relu(ops.bias_add(ops.conv2d(x, filters, 1, "SAME"), bias))
            x = ops.max_pool2d(x, 2, 2, "VALID")
        weights, bias = self.layers[-1]
        return ops.reduce_mean(x, [1, 2]) @ weights + bias

    def predict(self, images):
        return {"probabilities": ops.softmax(self.logits(images))}


def make_step(model, momentum=0.9):
    """One step of gradient descent. The forward pass, gradients and updates are one function."""
    velocities = [ow.Variable(ops.zeros_like(x), trainable=False) for x in model.variables]

    @ow.trace
    def step(images, labels, rate):
        with ow.GradientTape() as tape:
            losses = ops.sparse_softmax_cross_entropy_with_logits(labels, model.logits(images))
            loss = ops.reduce_mean(losses)
        grads = tape.gradient(loss, model.variables)
        for variable, velocity, grad in zip(model.variables, velocities, grads, strict=True):
            change = momentum * velocity - rate * grad
            velocity.assign(change)
            variable.assign_add(change)
        return loss

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where to write the SavedModel")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    model = ConvNet(rng)
    step = make_step(model)
    for index in range(options.steps):
        # A numpy scalar is a tensor argument. Each new Python float would be traced anew.
        rate = np.float32(0.05 * (1 - index / options.steps))
        loss = step(*make_batch(rng, 32), rate)
        if index % 50 == 0:
            print(f"step {index}: loss {loss:.3f}")

    predict = ow.trace(model.predict).get_concrete_function(
        ow.TensorSpec([None, SIZE, SIZE, 1], "float32")
    )
    images, labels = make_batch(rng, 500)
    guesses = predict(images)["probabilities"].numpy().argmax(1)
    print(f"accuracy on new images: {np.mean(guesses == labels):.3f}")
    ow.save_model({"serving_default": predict}, options.folder)


if __name__ == "__main__":
    main()
