"""The example learns, and what it saves gives the same answers elsewhere."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow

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
