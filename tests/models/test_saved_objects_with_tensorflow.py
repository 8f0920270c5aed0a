"""Loaded objects behave as they do in TensorFlow."""

import numpy as np
import pytest

import opweave as ow
from support import generated_models as generated
from support.generated_models import tf

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore::UserWarning:keras")]


@pytest.mark.parametrize("name", generated.NAMES)
def test_results_and_gradients_agree(name):
    folder, calls = generated.exported(name)
    theirs, eager, traced = tf.saved_model.load(str(folder)), ow.load(folder), ow.load(folder)
    moved = 0
    for call in calls:
        expected = generated.outcome(theirs, call)
        generated.assert_agree(generated.outcome(eager.root, call), expected)
        generated.assert_agree(generated.outcome(traced.root, call, ow.trace), expected)
        moved += sum(np.any(gradient) for gradient in expected[1].values())
    assert moved
    for model in (eager, traced):
        ours = generated.variables_of(model.root)
        for path, variable in generated.variables_of(theirs).items():
            np.testing.assert_allclose(ours[path].numpy(), variable.numpy(), rtol=1e-4, atol=1e-6)
