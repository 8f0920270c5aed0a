"""The example learns, and what it saves gives the same answers elsewhere."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from support.native_checks import watching

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_convnet.py"


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """The saved model, new images with their labels, and the model's probabilities for them."""
    monkeypatch.setattr(sys, "argv", ["train_convnet.py", str(tmp_path / "model"), "--steps", "60"])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    images, labels = example["make_batch"](np.random.default_rng(1), 200)
    results = ow.load(tmp_path / "model").signatures["serving_default"](images=images)
    return tmp_path / "model", images, labels, results["probabilities"]


def test_a_short_run_does_far_better_than_chance(trained):
    _, _, labels, probabilities = trained
    assert np.mean(probabilities.argmax(1) == labels) > 0.6


@pytest.mark.tensorflow
def test_tensorflow_runs_the_saved_model(trained, tf):
    folder, images, _, probabilities = trained
    model = tf.saved_model.load(str(folder))
    results = model.signatures["serving_default"](images=tf.constant(images))
    np.testing.assert_allclose(results["probabilities"], probabilities, atol=1e-5)


@pytest.mark.tensorflow
def test_native_steps_reach_the_loss_that_tensorflow_reaches(tf):
    example, rng = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
    model = example["ConvNet"](rng)
    batches = [(*example["make_batch"](rng, 32), np.float32(0.05 - n / 3000)) for n in range(150)]
    weights = [tf.Variable(x.numpy()) for x in model.variables]
    velocities = [tf.Variable(tf.zeros_like(x)) for x in weights]

    @tf.function(autograph=False)
    def reference(x, labels, rate):
        with tf.GradientTape() as tape:
            for filters, bias in weights[:2], weights[2:4]:
                x = tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME") + bias)
                x = tf.nn.max_pool2d(x, 2, 2, "VALID")
            logits = tf.reduce_mean(x, [1, 2]) @ weights[4] + weights[5]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for x, velocity, grad in zip(
            weights, velocities, tape.gradient(loss, weights), strict=True
        ):
            x.assign_add(velocity.assign(0.9 * velocity - rate * grad))
        return loss

    expected = [float(reference(*batch)) for batch in batches]
    with watching() as seen, ow.Context(backend="native") as context, context.as_default():
        step = example["make_step"](example["ConvNet"](np.random.default_rng(0)))
        losses = [float(step(*batch)) for batch in batches]
    assert seen.completed == [True] * len(batches), seen.reasons
    np.testing.assert_allclose(losses[:10], expected[:10], rtol=1e-4)
    # A ReLU that rounds to the other side of zero parts the two runs a little.
    np.testing.assert_allclose(np.mean(losses[-20:]), np.mean(expected[-20:]), rtol=0.05)
    assert np.mean(losses[-20:]) < losses[0] / 2
