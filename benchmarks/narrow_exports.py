"""Race opweave against TensorFlow on Keras exports in bfloat16, float16 and int8.

Usage: python narrow_exports.py make OUT_DIR [NAME...]
       python narrow_exports.py race MODEL_FOLDER...

Needs tensorflow and Keras 3. `make` writes a SavedModel with TensorFlow's answer for each model in
each dtype, such as OUT_DIR/transformer-int8. `race` runs both with their default settings, each
in a process of its own. The ratio is opweave's median latency over TensorFlow's, and the error is
the distance between their answers, relative to the size of TensorFlow's.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DTYPES = "float32", "mixed_bfloat16", "float16", "mixed_float16", "int8"
TIMED_SECONDS = 0.5


def transformer(layers: Any, tokens: Any) -> Any:
    x = layers.Embedding(2000, 256)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        hidden = layers.Dense(1024, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(256)(hidden))
    return layers.Dense(10)(layers.GlobalAveragePooling1D()(x))


def convnet(layers: Any, x: Any) -> Any:
    for filters in (32, 64, 128):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
        x = x + layers.SeparableConv2D(filters, 3, padding="same", activation="silu")(x)
        x = layers.MaxPooling2D()(x)
    x = layers.Dense(256, activation="relu")(layers.Flatten()(x))
    return layers.Dense(10, activation="softmax")(x)


def perceptron(layers: Any, x: Any) -> Any:
    for _ in range(3):
        x = layers.Dense(1024, activation="relu")(x)
    return layers.Dense(10)(x)


def lstm(layers: Any, x: Any) -> Any:
    return layers.Dense(10)(layers.LSTM(256)(x))


MODELS = {
    transformer: ("int32", (4, 128)),
    convnet: ("float32", (8, 64, 64, 3)),
    perceptron: ("float32", (128, 784)),
    lstm: ("float32", (8, 64, 64)),
}


def make(out_dir: Path, names: list[str]) -> None:
    import keras

    for (body, (kind, shape)), dtype in itertools.product(MODELS.items(), DTYPES):
        folder = out_dir / f"{body.__name__}-{dtype}"
        if names and not {folder.name, body.__name__, dtype} & set(names):
            continue
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy("float32" if dtype == "int8" else dtype)
        source = keras.Input(shape[1:], dtype=kind, name="x")
        model = keras.Model(source, body(keras.layers, source))
        if dtype == "int8":
            model.quantize("int8")
        model.export(str(folder), verbose=False)
        rng = np.random.default_rng(0)
        x = (rng.integers(2000, size=shape) if kind == "int32" else rng.normal(size=shape)).astype(
            kind
        )
        np.savez(folder / "values.npz", x=x, y=np.asarray(tensorflow(folder)(x), np.float32))
        print(f"wrote {folder.name}")


def tensorflow(folder: Path) -> Callable[[np.ndarray], Any]:
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))
    return lambda x: model.serve(x).numpy()


def opweave(folder: Path) -> Callable[[np.ndarray], Any]:
    import opweave as ow

    signature = ow.load(folder).signatures["serving_default"]
    with np.load(folder / "values.npz") as values:
        signature.warm_up(x=values["x"])
    return lambda x: signature(x=x)["output_0"]


def measure(contender: str, folders: list[Path]) -> None:
    """Print the median milliseconds and the error for each model."""
    for folder in folders:
        run = {"opweave": opweave, "tensorflow": tensorflow}[contender](folder)
        with np.load(folder / "values.npz") as values:
            x, y = values["x"], values["y"]
        error = np.linalg.norm(np.asarray(run(x), np.float32) - y) / np.linalg.norm(y)
        times: list[float] = []
        while len(times) < 3 or sum(times) < TIMED_SECONDS:
            start = time.perf_counter()
            run(x)
            times.append(time.perf_counter() - start)
        print(1e3 * statistics.median(times), error)


def race(folders: list[Path]) -> None:
    def results(contender: str) -> list[list[float]]:
        command = [sys.executable, __file__, contender, *map(str, folders)]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [list(map(float, line.split())) for line in lines]

    rows = zip(folders, results("opweave"), results("tensorflow"), strict=True)
    for folder, (ours, error), (theirs, _) in rows:
        print(
            f"{folder.name:28} opweave {ours:7.2f} ms   tensorflow {theirs:7.2f} ms   "
            f"ratio {ours / theirs:.2f}   error {error:.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["make", "race", "opweave", "tensorflow"])
    parser.add_argument("paths", nargs="+", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "make":
        make(arguments.paths[0], list(map(str, arguments.paths[1:])))
    elif arguments.command == "race":
        race(arguments.paths)
    else:
        measure(arguments.command, arguments.paths)


if __name__ == "__main__":
    main()
