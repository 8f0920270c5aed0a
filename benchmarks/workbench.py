"""Time `opweave inspect` against TensorFlow's `saved_model_cli show --all`, as whole commands.

Usage: python benchmarks/workbench.py [SAVED_MODEL_FOLDER...]. With none, it makes a model.
"""

import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import opweave as ow
from opweave import ops

ROUNDS = 3
LAYERS = 50


def make_model(folder):
    random = np.random.default_rng(0)
    weights = [ow.Variable(random.normal(size=(64, 64)).astype(np.float32)) for _ in range(LAYERS)]

    @ow.trace
    def serve(x):
        for w in weights:
            x = ops.tanh(x @ w)
        return {"y": x}

    function = serve.get_concrete_function(ow.TensorSpec([None, 64], "float32"))
    ow.save_model({"serving_default": function}, folder)
    return folder


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def race(folder):
    ours = "opweave", "inspect", folder
    theirs = "tensorflow.python.tools.saved_model_cli", "show", "--all", "--dir", folder
    seconds(*ours)  # The first run may have to compile bytecode.
    rounds = [(seconds(*ours), seconds(*theirs)) for _ in range(ROUNDS)]
    a, b = map(statistics.median, zip(*rounds, strict=True))
    print(f"{folder}: inspect {a:.2f} s, saved_model_cli {b:.2f} s, ratio {a / b:.3f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sys.argv[1:] or [make_model(f"{scratch}/model")]:
            race(folder)
