"""The example learns as the same program does under TensorFlow."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import opweave as ow
from support.native_checks import watching

EXAMPLE = str(Path(__file__).parents[3] / "examples" / "train_transformer.py")


def losses_on(backend, steps):
    with ow.Context(backend=backend) as context, context.as_default():
        try:
            return runpy.run_path(EXAMPLE)["train"](steps)[0]
        finally:
            ow.set_seed(None)


def test_the_loss_falls():
    losses = losses_on("numpy", 30)
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.tensorflow
def test_one_native_region_reaches_the_loss_that_tensorflow_does(tf, monkeypatch):
    with watching() as seen:
        ours = losses_on("native", 200)
    assert (seen.reasons, seen.completed) == ({}, [True] * 200)

    names = {"trace": tf.function, "set_seed": tf.random.set_seed}
    ops = SimpleNamespace(**vars(tf.nn) | vars(tf.math) | vars(tf))
    monkeypatch.setitem(sys.modules, "opweave", SimpleNamespace(**vars(tf) | names, ops=ops))
    try:
        theirs, _ = runpy.run_path(EXAMPLE)["train"](200)
    finally:
        tf.random.set_seed(None)
    np.testing.assert_allclose(ours[:20], theirs[:20], rtol=1e-3)
    np.testing.assert_allclose(np.mean(ours[-20:]), np.mean(theirs[-20:]), rtol=0.05)
    assert np.mean(ours[-20:]) < 0.2 * ours[0]
