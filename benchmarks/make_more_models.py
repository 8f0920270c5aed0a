"""Write further frozen models, to check that speed is not tied to the four in make_models.py.

Usage: python make_more_models.py OUT_DIR [NAME...]

Needs tensorflow and tf-keras. The folders have the same form as those of make_models.py.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tf_keras as keras
from make_models import Model, normal, randomise, write_case

Builder = Callable[[np.random.Generator], Model]
layers = keras.layers


def calibrated(model: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Model:
    """Randomise a model, and measure its batch norms' statistics on noise."""
    randomise(model, rng)
    norms = [layer for layer in model.submodules if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    model(normal(rng, (4, *shape[1:])), training=True)
    for norm in norms:
        norm.moving_variance.assign_add(np.full(norm.moving_variance.shape, 0.1, np.float32))
    return (lambda x: model(x, training=False)), normal(rng, shape)


def application(name: str, *shape: int) -> Builder:
    def build(rng: np.random.Generator) -> Model:
        model = getattr(keras.applications, name)(
            weights=None, input_shape=shape[1:], include_top=False, pooling="avg"
        )
        return calibrated(model, shape, rng)

    return build


def network(body: Callable[[Any], Any], *shape: int) -> Builder:
    def build(rng: np.random.Generator) -> Model:
        source = keras.Input(shape[1:])
        return calibrated(keras.Model(source, body(source)), shape, rng)

    return build


def unet(x: Any) -> Any:
    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    skipped = []
    for filters in (16, 32, 64):
        skipped.append(block(x, filters))
        x = layers.MaxPool2D()(skipped[-1])
    x = block(x, 128)
    for skip in reversed(skipped):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, strides=2, padding="same")(x)
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return layers.Conv2D(3, 1)(x)


def dilated_1d(x: Any) -> Any:
    x = layers.Conv1D(64, 1)(x)
    for dilation in (1, 2, 4, 8, 16, 32):
        signal, gate = (
            layers.Conv1D(64, 3, dilation_rate=dilation, padding="causal", activation=name)(x)
            for name in ("tanh", "sigmoid")
        )
        x = x + layers.Conv1D(64, 1)(signal * gate)
    return layers.Dense(10)(layers.GlobalAveragePooling1D()(x))


def bidirectional_gru(x: Any) -> Any:
    x = layers.Bidirectional(layers.RNN(layers.GRUCell(96), return_sequences=True))(x)
    return layers.Dense(10)(layers.RNN(layers.GRUCell(96))(x))


def stacked_lstm(x: Any) -> Any:
    for _ in range(2):
        x = layers.RNN(layers.LSTMCell(256), return_sequences=True)(x)
    return layers.Dense(29, activation="softmax")(x)


def attention(x: Any, depth: int = 3) -> Any:
    width = x.shape[-1]
    for _ in range(depth):
        normalised = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(num_heads=width // 64, key_dim=64)(normalised, normalised)
        hidden = layers.Dense(4 * width)(layers.LayerNormalization()(x))
        x = x + layers.Dense(width)(keras.activations.gelu(hidden, approximate=True))
    return x


def perceptron(x: Any) -> Any:
    for units in (1024, 512, 256):
        x = layers.Dense(units, activation="relu")(x)
    return layers.Dense(10, activation="softmax")(x)


BUILDERS: dict[str, Builder] = {
    "densenet121": application("DenseNet121", 1, 224, 224, 3),
    "efficientnet_b0": application("EfficientNetB0", 1, 224, 224, 3),
    "inception_v3": application("InceptionV3", 1, 299, 299, 3),
    "mobilenet_v3_small": application("MobileNetV3Small", 1, 224, 224, 3),
    "mobilenet_batch8": application("MobileNet", 8, 128, 160, 3),
    "vgg16": application("VGG16", 1, 128, 128, 3),
    "unet": network(unet, 1, 128, 192, 3),
    "dilated_1d": network(dilated_1d, 1, 1000, 20),
    "gru_batch8": network(bidirectional_gru, 8, 60, 40),
    "attention": network(attention, 2, 197, 192),
    "perceptron": network(perceptron, 32, 784),
    "wide_attention": network(lambda x: attention(x, depth=2), 1, 256, 768),
    "stacked_lstm": network(stacked_lstm, 1, 80, 26),
    "resnet50_v2_batch4": application("ResNet50V2", 4, 160, 160, 3),
    "xception": application("Xception", 1, 160, 160, 3),
    "nasnet_mobile": application("NASNetMobile", 1, 224, 224, 3),
}


def main() -> None:
    """Write the models named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description="Write further frozen benchmark models.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BUILDERS)}")
    arguments = parser.parse_args()
    for seed, (name, build) in enumerate(BUILDERS.items()):
        if name in arguments.names or not arguments.names:
            keras.backend.clear_session()
            write_case(arguments.out_dir / name, *build(np.random.default_rng(seed)))
            print(f"wrote {name}")


if __name__ == "__main__":
    main()
