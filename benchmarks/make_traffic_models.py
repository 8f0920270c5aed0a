"""Export SavedModels with open sizes, and describe the requests that traffic.py sends to each.

Usage: python make_traffic_models.py OUT_DIR [NAME...]

Needs tensorflow. The Keras 3 models have random weights. The published ones also need tf-keras and
transformers 4.49, and download their weights from huggingface.co.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

Inputs = dict[str, dict[str, Any]]
MOSTLY_ONE = {"one_of": [1, 1, 1, 1, 1, 2, 3, 8]}


class Export(NamedTuple):
    save: Callable[[str, list[tf.TensorSpec]], object]
    inputs: Inputs
    """Each one's dtype, range of values and shape. A name in a shape is one of `sizes`."""
    sizes: dict[str, dict[str, list[int]]]
    requests: int


def integers(low: int, high: int, *shape: str | int) -> dict[str, Any]:
    return {"dtype": "int32", "shape": shape, "range": [low, high]}


def floats(*shape: str | int) -> dict[str, Any]:
    return {"dtype": "float32", "shape": shape, "range": [-1, 1]}


def dims(shape: tuple[str | int, ...], open_size: int | None = None) -> list[int | None]:
    return [size if isinstance(size, int) else open_size for size in shape]


def from_keras(body: Callable[..., Any], inputs: Inputs, requests: int, **sizes: Any) -> Export:
    sources = [keras.Input(dims(x["shape"])[1:], dtype=x["dtype"]) for x in inputs.values()]
    model = keras.Model(sources, body(*sources))
    calibrate(model, inputs)

    def save(folder: str, specs: list[tf.TensorSpec]) -> None:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", lambda *given: model(list(given)), specs)
        archive.write_out(folder, verbose=False)

    return Export(save, inputs, sizes, requests)


def calibrate(model: Any, inputs: Inputs) -> None:
    """Measure batch norms' statistics on noise, so that values neither vanish nor overflow."""
    nested = (getattr(layer, "layers", [layer]) for layer in model.layers)
    norms = [x for group in nested for x in group if isinstance(x, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        rng = np.random.default_rng(0)
        noise = [rng.uniform(*x["range"], dims(x["shape"], 16)) for x in inputs.values()]
        model(noise, training=True)
    for norm in norms:
        norm.moving_variance.assign(norm.moving_variance + 0.1)


def lstm_tagger() -> Export:
    """Two masked loops. One token in forty is padding."""

    def body(tokens: Any) -> Any:
        x = layers.Embedding(40, 96, mask_zero=True)(tokens)
        x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(x)
        return layers.Dense(17, activation="softmax")(x)

    inputs = {"tokens": integers(0, 40, "batch", "length")}
    return from_keras(body, inputs, 800, batch=MOSTLY_ONE, length={"between": [5, 200]})


def gru_keywords() -> Export:
    """A causal convolution and two GRUs over audio features."""

    def body(x: Any) -> Any:
        x = layers.Conv1D(96, 5, strides=2, padding="causal", activation="relu")(x)
        x = layers.GRU(128, return_sequences=True)(layers.LayerNormalization()(x))
        return layers.Dense(12, activation="softmax")(layers.GRU(128)(x))

    inputs = {"frames": floats("batch", "length", 40)}
    return from_keras(body, inputs, 800, batch=MOSTLY_ONE, length={"between": [20, 300]})


def unet() -> Export:
    """Fully convolutional, with the batch, the height and the width open."""

    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    def body(x: Any) -> Any:
        skipped = []
        for filters in (16, 32, 64):
            skipped.append(block(x, filters))
            x = layers.MaxPooling2D()(skipped[-1])
        x = block(x, 128)
        for skip in reversed(skipped):
            is_last = skip is skipped[0]
            up = layers.UpSampling2D(interpolation="bilinear")
            x = (up if is_last else layers.Conv2DTranspose(skip.shape[-1], 2, strides=2))(x)
            x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
        return layers.Conv2D(3, 1)(x)

    inputs, side = (
        {"image": floats("batch", "height", "width", 3)},
        {"one_of": [*range(48, 161, 8)]},
    )
    return from_keras(body, inputs, 300, batch={"one_of": [1, 1, 1, 2]}, height=side, width=side)


def efficientnet() -> Export:
    """Depthwise convolutions, and squeeze-and-excitation."""
    network = keras.applications.EfficientNetV2B0(
        weights=None, input_shape=(128, 128, 3), classifier_activation=None
    )
    inputs = {"image": floats("batch", 128, 128, 3) | {"range": [0, 255]}}
    return from_keras(network, inputs, 240, batch={"between": [1, 6]})


def recommender() -> Export:
    """Scores candidates against a history of any length."""

    def body(user: Any, history: Any, candidate: Any, context: Any) -> Any:
        items = layers.Embedding(100_000, 64, mask_zero=True)
        taste = layers.GlobalAveragePooling1D()(items(history))
        who = layers.Flatten()(layers.Embedding(50_000, 64)(user))
        what = layers.Flatten()(items(candidate))
        likeness = layers.Dot(1, normalize=True)([taste, what])
        first = x = layers.Concatenate()([who, what, taste, likeness, context])
        for _ in range(2):
            x = first * layers.Dense(first.shape[-1])(x) + x
        for units in (512, 256):
            x = layers.Dense(units, activation="relu")(x)
        return layers.Dense(1, activation="sigmoid")(x)

    inputs = {
        "user": integers(0, 50_000, "batch", 1),
        "history": integers(0, 100_000, "batch", "length"),
        "candidate": integers(1, 100_000, "batch", 1),
        "context": floats("batch", 15),
    }
    return from_keras(body, inputs, 1500, batch={"between": [1, 400]}, length={"between": [2, 50]})


def translator() -> Export:
    """Masked, causal and cross attention, over two lengths."""

    def attend(x: Any, source: Any, **options: Any) -> Any:
        attended = layers.MultiHeadAttention(4, 48, dropout=0.1)(x, source, **options)
        return layers.LayerNormalization()(layers.Add()([x, attended]))

    def feed_forward(x: Any) -> Any:
        hidden = layers.Dropout(0.1)(layers.Dense(768, activation="relu")(x))
        return layers.LayerNormalization()(layers.Add()([x, layers.Dense(192)(hidden)]))

    def body(source: Any, target: Any) -> Any:
        embed = layers.Embedding(1000, 192, mask_zero=True)
        source, target = embed(source), embed(target)
        for _ in range(2):
            source = feed_forward(attend(source, source))
        for _ in range(2):
            target = feed_forward(attend(attend(target, target, use_causal_mask=True), source))
        return layers.Dense(1000)(target)

    inputs = {x: integers(0, 1000, "batch", f"{x}_length") for x in ("source", "target")}
    length = {"between": [4, 128]}
    return from_keras(
        body, inputs, 500, batch=MOSTLY_ONE, source_length=length, target_length=length
    )


def published(kind: str, name: str, serve: Callable[..., Any]) -> Callable[..., None]:
    import tf_keras
    import transformers

    # TensorFlow's own GELU uses Erfc, which tf2onnx cannot convert for the peers.
    tf_keras.activations.gelu = lambda x, approximate=False: (
        tf.nn.gelu(x, True) if approximate else x * 0.5 * (1.0 + tf.math.erf(x / 2**0.5))
    )
    model = getattr(transformers, kind).from_pretrained(name, use_safetensors=True)

    def save(folder: str, specs: list[tf.TensorSpec]) -> None:
        module = tf.Module()
        module.weights = list(model.weights)
        module.serve = tf.function(lambda *given: serve(model, *given), input_signature=specs)
        tf.saved_model.save(module, folder, {"serving_default": module.serve})

    return save


def tokens(*shape: str | int) -> Inputs:
    return {"input_ids": integers(1000, 20000, *shape), "attention_mask": integers(1, 1, *shape)}


def minilm() -> Export:
    """Sentence embeddings: mostly single short queries, now and then a batch of passages."""

    def serve(model: Any, ids: Any, mask: Any) -> dict[str, Any]:
        hidden = model(input_ids=ids, attention_mask=mask).last_hidden_state
        total = tf.reduce_sum(hidden * tf.cast(mask, tf.float32)[..., None], 1)
        return {"embedding": tf.math.l2_normalize(total, 1)}

    save = published("TFAutoModel", "sentence-transformers/all-MiniLM-L6-v2", serve)
    sizes = {"batch": MOSTLY_ONE, "length": {"between": [5, 256]}}
    return Export(save, tokens("batch", "length"), sizes, 800)


def distilgpt2_generate() -> Export:
    """Greedy decoding: a loop with a cache of keys and values."""

    def serve(model: Any, ids: Any, mask: Any) -> dict[str, Any]:
        options = {"max_new_tokens": 32, "do_sample": False, "pad_token_id": 50256}
        return {"tokens": model.generate(ids, attention_mask=mask, **options)}

    save = published("TFAutoModelForCausalLM", "distilbert/distilgpt2", serve)
    return Export(save, tokens("batch", 16), {"batch": {"one_of": [1, 1, 2, 3]}}, 30)


def resnet50() -> Export:
    """Channels-first images, in whatever batches a server has gathered."""
    save = published(
        "TFResNetForImageClassification",
        "microsoft/resnet-50",
        lambda model, pixels: {"logits": model(pixel_values=pixels).logits},
    )
    inputs = {"pixel_values": floats("batch", 3, 224, 224)}
    return Export(save, inputs, {"batch": {"between": [1, 12]}}, 160)


def whisper_encoder() -> Export:
    """Attention over 1,500 positions."""
    save = published(
        "TFWhisperModel",
        "openai/whisper-tiny",
        lambda model, features: {"hidden": model.model.encoder(features).last_hidden_state},
    )
    inputs = {"input_features": floats("batch", 80, 3000)}
    return Export(save, inputs, {"batch": {"one_of": [1, 1, 1, 2]}}, 60)


def distilbert() -> Export:
    """A sentiment classifier, whose short requests are bound by reading the weights."""
    save = published(
        "TFAutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        lambda model, ids, mask: {"logits": model(input_ids=ids, attention_mask=mask).logits},
    )
    sizes = {"batch": {"one_of": [1, 1, 1, 2]}, "length": {"between": [5, 64]}}
    return Export(save, tokens("batch", "length"), sizes, 160)


PUBLISHED = minilm, distilgpt2_generate, resnet50, whisper_encoder, distilbert
KERAS = lstm_tagger, gru_keywords, unet, efficientnet, recommender, translator
BUILDERS = {build.__name__: build for build in (*PUBLISHED, *KERAS)}


def write(folder: Path, export: Export, seed: int) -> None:
    specs = [tf.TensorSpec(dims(x["shape"]), x["dtype"], name) for name, x in export.inputs.items()]
    export.save(str(folder / "saved_model"), specs)
    traffic = {"seed": seed, "requests": export.requests, "sizes": export.sizes}
    (folder / "traffic.json").write_text(json.dumps(traffic | {"inputs": export.inputs}) + "\n")


def main() -> None:
    """Write the models named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description="Export SavedModels for traffic.py.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(BUILDERS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BUILDERS):
        parser.error(f"there is no model named {min(unknown)!r}")
    for seed, (name, build) in enumerate(BUILDERS.items()):
        if name in arguments.names or not arguments.names:
            keras.utils.set_random_seed(seed)
            write(arguments.out_dir / name, build(), seed)
            print(f"wrote {name}", flush=True)


if __name__ == "__main__":
    main()
