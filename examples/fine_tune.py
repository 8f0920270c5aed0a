"""Load a published image classifier, fine-tune its head on new classes, and save it for TensorFlow.

    python examples/fine_tune.py resnet50 tuned --shape 3,224,224

The model is any SavedModel that maps a batch of images to logits, such as ResNet-50 exported from
Hugging Face's `microsoft/resnet-50`. The new classes are stripes in four directions. They take the
place of its first four. `tf.saved_model.load("tuned")` then gives the same object with new weights.
"""

import argparse

import numpy as np

import opweave as ow
from opweave import ops

DIRECTIONS = np.float32([[0, 1], [1, 0], [1, 1], [1, -1]])


def make_batch(rng, count, shape):
    """Noisy stripes of any width, and the index of their direction. The shortest axis is colour."""
    labels = rng.permutation(np.arange(count) % len(DIRECTIONS))
    colour = int(np.argmin(shape))
    places = np.tensordot(DIRECTIONS[labels], np.indices(np.delete(shape, colour)), 1)
    stripes = np.expand_dims(np.sin(places * rng.uniform(0.4, 0.8, (count, 1, 1))), 1 + colour)
    return np.float32(stripes + rng.normal(0, 0.1, (count, *shape))), labels


def logits_of(model, images):
    """Many published models are callable objects, and others have only a signature."""
    function = model if callable(model.root) else model.root.signatures["serving_default"]
    (logits,) = ow.nest.flatten(function(images))
    return logits


def make_step(model, head, rate):
    """One step of Adagrad. The loaded model, its gradients and the updates become one function."""
    totals = [ow.Variable(ops.zeros_like(x) + 1e-8, trainable=False) for x in head]

    @ow.trace
    def step(images, labels):
        with ow.GradientTape() as tape:
            losses = ops.sparse_softmax_cross_entropy_with_logits(labels, logits_of(model, images))
            loss = ops.reduce_mean(losses)
        for variable, total, grad in zip(head, totals, tape.gradient(loss, head), strict=True):
            total.assign_add(grad * grad)
            variable.assign_sub(rate * grad * ops.rsqrt(total))
        return loss

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the folder of the published SavedModel")
    parser.add_argument("folder", help="where to write the tuned one")
    parser.add_argument("--shape", default="224,224,3", help="the shape of one image")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=0.08)
    options = parser.parse_args()
    rng, shape = np.random.default_rng(0), [int(size) for size in options.shape.split(",")]

    model = ow.load(options.model)
    head = model.trainable_variables[-2:]  # The last layer's weights and biases.
    print("training", " and ".join(f"{x.name} {x.shape}" for x in head))
    images, labels = make_batch(rng, 16, shape)

    def accuracy():
        return np.mean(logits_of(model, images).numpy().argmax(1) == labels)

    print(f"accuracy before: {accuracy():.2f}")
    step = make_step(model, head, options.rate)
    for index in range(options.steps):
        print(f"step {index}: loss {step(*make_batch(rng, 4, shape)):.3f}")
    print(f"accuracy after: {accuracy():.2f}")
    ow.save_model(model, options.folder)


if __name__ == "__main__":
    main()
