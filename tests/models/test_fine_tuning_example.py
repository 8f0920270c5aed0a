import runpy
import sys
from pathlib import Path

import numpy as np

import opweave as ow
from opweave import ops

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune.py"


class Classifier(ow.Module):
    """Its features tell how much an image changes in each direction."""

    def __init__(self):
        filters = np.zeros((2, 2, 1, 4), np.float32)
        filters[[0, 0, 0, 0], [0, 0, 0, 1], 0, range(4)] = 1
        filters[[0, 1, 1, 1], [1, 0, 1, 0], 0, range(4)] = -1
        self.filters = ow.Variable(filters)
        self.head = [ow.Variable(np.zeros((4, 6), np.float32)), ow.Variable([0.0] * 5 + [1.0])]

    @ow.trace(input_signature=[ow.TensorSpec([None, 12, 12, 1])])
    def __call__(self, images):
        changes = ops.reduce_mean(abs(ops.conv2d(images, self.filters, 1, "VALID")), [1, 2])
        return (changes - ops.reduce_mean(changes, 1, True)) * 4 @ self.head[0] + self.head[1]


def test_the_example_tunes_the_head_alone_and_saves_it(tmp_path, monkeypatch, capsys):
    published, tuned, original = tmp_path / "published", tmp_path / "tuned", Classifier()
    ow.save_model(original, published)
    options = ["--shape", "12,12,1", "--steps", "30", "--rate", "0.5"]
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", str(published), str(tuned), *options])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "accuracy before: 0.00" in capsys.readouterr().out

    model = ow.load(tuned)
    images, labels = example["make_batch"](np.random.default_rng(1), 40, [12, 12, 1])
    assert np.mean(model(images).numpy().argmax(1) == labels) > 0.9
    np.testing.assert_array_equal(model.root.filters, original.filters)
