"""Count the labels of trained classifiers that change in bfloat16 and in int8, on real inputs.

Usage: python label_changes.py EXPORT_DIR [--texts FILE...] [--images FOLDER...]

Texts go to DistilBERT fine-tuned on SST-2, and are separated by blank lines or by lines of '%'.
Images go to ResNet-50. No true labels are needed, since the reference is the model in float32.
Needs tensorflow, tf-keras and transformers 4.49, and downloads weights from huggingface.co.
"""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import opweave as ow

os.environ["TF_USE_LEGACY_KERAS"] = "1"

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
OBJECTS = "microsoft/resnet-50"
MAX_TOKENS = 64
Feeds = dict[str, np.ndarray]


def exported(folder: Path, kind: str, name: str, example: Feeds) -> Path:
    if not folder.exists():
        import tensorflow as tf
        import transformers

        model = getattr(transformers, kind).from_pretrained(name, use_safetensors=True)
        specs = {
            key: tf.TensorSpec([None, None] if x.ndim == 2 else [None, *x.shape[1:]], x.dtype, key)
            for key, x in example.items()
        }
        serve = tf.function(lambda given: {"logits": model(**given).logits}, [specs])
        tf.saved_model.save(model, str(folder), signatures=serve)
    return folder


def texts_in(files: Sequence[Path], count: int) -> Iterator[Feeds]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    texts = [x for file in files for x in re.split(r"\n%?\n", file.read_text()) if x.strip()]
    for text in texts[:: max(1, len(texts) // count)][:count]:
        tokens = tokenizer([text], truncation=True, max_length=MAX_TOKENS, return_tensors="np")
        yield {key: x.astype(np.int32) for key, x in tokens.items()}


def images_in(folders: Sequence[Path], count: int) -> Iterator[Feeds]:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(OBJECTS, use_fast=False)
    files = sorted(
        x for folder in folders for x in folder.rglob("*") if x.suffix in (".png", ".jpg")
    )
    for file in files[:: max(1, len(files) // count)][:count]:
        image = Image.open(file).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        yield dict(processor(on_white.convert("RGB"), return_tensors="np"))


def compare(folder: Path, requests: Sequence[Feeds]) -> None:
    def logits(precision: str) -> Any:
        model = ow.load(folder, backend="native", precision=precision)
        return np.concatenate(
            [model.signatures["serving_default"](**x)["logits"] for x in requests]
        )

    exact = logits("float32")
    second, first = np.sort(exact, 1)[:, -2:].T
    for precision in ("bfloat16", "int8"):
        narrow = logits(precision)
        changed = narrow.argmax(1) != exact.argmax(1)
        lead = (first - second)[changed].max(initial=0)
        print(
            f"{folder.name} in {precision}: {changed.sum()} of {len(exact)} labels change "
            f"({changed.mean():.1%}), by a lead of at most {lead:.2f}; "
            f"the logits' error is {np.linalg.norm(narrow - exact) / np.linalg.norm(exact):.1%}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--texts", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=1000, help="the most inputs of each kind")
    args = parser.parse_args()
    if args.texts:
        requests = list(texts_in(args.texts, args.count))
        kind = "TFAutoModelForSequenceClassification"
        compare(exported(args.exports / "distilbert_sst2", kind, SENTIMENT, requests[0]), requests)
    if args.images:
        requests = list(images_in(args.images, args.count))
        kind = "TFResNetForImageClassification"
        compare(exported(args.exports / "resnet50", kind, OBJECTS, requests[0]), requests)


if __name__ == "__main__":
    main()
