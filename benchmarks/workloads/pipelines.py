"""Whole input and output pipelines, in the ops that Keras and feature columns give."""

from __future__ import annotations

import importlib
import io
from typing import Any

import numpy as np

from workloads import Step, calling, kernel, normal, rng, workload

KERAS_PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def vocabulary_table(lib: Any, keys: Any) -> Any:
    """Number the keys from 1. Others are 0."""
    keys = lib.constant(keys)
    table = lib.raw.AnonymousHashTable(key_dtype=keys.dtype, value_dtype="int64")
    numbers = np.arange(1, keys.shape[0] + 1)
    lib.raw.LookupTableImportV2(table_handle=table, keys=keys, values=numbers)
    return lambda x: lib.raw.LookupTableFindV2(
        table_handle=table, keys=x, default_value=np.int64(0)
    )


def serialized_examples(lib: Any, count: int, numbers: list[str], categories: list[str]) -> Any:
    messages = lib.train if lib.name == "tensorflow" else importlib.import_module("opweave.protos")
    records = []
    for _ in range(count):
        example = messages.Example()
        features = example.features.feature
        for name in numbers:
            if rng.random() < 0.95:
                features[name].float_list.value.append(rng.random())
        for name in categories:
            ids = rng.integers(0, 12_000, rng.integers(0, 4))
            features[name].bytes_list.value.extend(b"item_%d" % x for x in ids)
        records.append(example.SerializeToString())
    return lib.constant(records)


@workload
def recommender(lib: Any) -> Step:
    """256 tf.Examples: 13 numbers, 6 hashed features, 6 with a vocabulary, and 3 crosses."""
    raw, size, width = lib.raw, 10_000, 16
    numbers, categories = [f"number{i}" for i in range(13)], [f"category{i}" for i in range(12)]
    look_up = vocabulary_table(lib, [f"item_{i}" for i in range(size - 1)])
    tables = [lib.constant(normal(size, width)) for _ in range(15)]
    hidden, last = kernel(15 * width + 13, 128), kernel(128, 1)

    def embedded(table: Any, indices: Any, ids: Any, shape: Any) -> Any:
        indices, ids, is_empty, _ = raw.SparseFillEmptyRows(
            indices=indices, values=ids, dense_shape=shape, default_value=np.int64(0)
        )
        distinct, places = raw.Unique(x=ids)
        rows = lib.gather(table, distinct)
        means = raw.SparseSegmentMean(data=rows, indices=places, segment_ids=indices[:, 0])
        return lib.where(is_empty[:, None], 0.0, means)

    def scores(records: Any) -> Any:
        nothing = lib.constant(np.zeros(0, object), "string")
        indices, values, shapes, dense, _, _ = raw.ParseExampleV2(
            serialized=records,
            names=nothing,
            sparse_keys=categories,
            dense_keys=numbers,
            ragged_keys=nothing,
            dense_defaults=[np.zeros(1, np.float32)] * len(numbers),
            num_sparse=len(categories),
            sparse_types=["string"] * len(categories),
            ragged_value_types=[],
            ragged_split_types=[],
            dense_shapes=[[1]] * len(numbers),
        )
        ids = [raw.StringToHashBucketFast(input=x, num_buckets=size) for x in values[:6]]
        features = list(zip(indices, ids + [look_up(x) for x in values[6:]], shapes, strict=True))
        for pair in (slice(i, i + 2) for i in (0, 2, 4)):
            crossed = raw.SparseCross(
                indices=indices[pair],
                values=values[pair],
                shapes=shapes[pair],
                dense_inputs=[],
                hashed_output=True,
                num_buckets=size,
                hash_key=0xDECAFCAFFE,
                out_type="int64",
                internal_type="string",
            )
            features.append(crossed)
        columns = [embedded(table, *x) for table, x in zip(tables, features, strict=True)]
        return lib.sigmoid(lib.relu(lib.concat([*dense, *columns], 1) @ hidden) @ last)

    return calling(lib, scores, serialized_examples(lib, 256, numbers, categories))


@workload
def detector_tail(lib: Any) -> Step:
    """Decode 6,300 boxes of 80 classes from their anchors, and keep the best 100."""
    anchors = rng.uniform([0, 0, 0.05, 0.05], [1, 1, 0.3, 0.3], (6300, 4)).astype(np.float32)

    def detections(offsets: Any, logits: Any) -> Any:
        centres = anchors[:, :2] + 0.1 * offsets[..., :2] * anchors[:, 2:]
        halves = lib.exp(0.2 * offsets[..., 2:]) * anchors[:, 2:] / 2
        found = lib.raw.CombinedNonMaxSuppression(
            boxes=lib.concat([centres - halves, centres + halves], -1)[:, :, None],
            scores=lib.sigmoid(logits),
            max_output_size_per_class=100,
            max_total_size=100,
            iou_threshold=0.5,
            score_threshold=0.05,
        )
        return found[0] * found[1][..., None]

    return calling(lib, detections, normal(1, 6300, 4), normal(1, 6300, 80) - 4.5)


@workload
def text_vectorization(lib: Any) -> Step:
    """Keras's TextVectorization, with words and pairs of them, on 64 reviews."""
    raw, letters = lib.raw, list("abcdefghijklmnopqrstuvwxyz")
    words = sorted({"".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(20_000)})
    look_up = vocabulary_table(lib, words)
    forms = ["{}"] * 12 + ["{},", "{}.", "'{}'", "{}!<br />", "É{}", "The {}"]
    reviews = [
        " ".join(forms[rng.integers(len(forms))].format(words[i]) for i in ids)
        for ids in (rng.zipf(1.2, rng.integers(50, 400)) % len(words) for _ in range(64))
    ]

    def token_ids(text: Any) -> Any:
        text = raw.StaticRegexReplace(
            input=raw.StringLower(input=text), pattern="<[^>]+>", rewrite=" "
        )
        text = raw.StaticRegexReplace(input=text, pattern=KERAS_PUNCTUATION, rewrite="")
        indices, tokens, shape = raw.StringSplitV2(input=text, sep="")
        rows = lib.cast(indices[:, 0], "int32")
        counts = raw.Bincount(arr=rows, size=lib.cast(shape[0], "int32"), weights=np.int64([]))
        grams, splits = raw.StringNGrams(
            data=tokens,
            data_splits=lib.concat([np.int64([0]), lib.cumsum(counts)], 0),
            separator=" ",
            ngram_widths=[1, 2],
            left_pad="",
            right_pad="",
            pad_width=0,
            preserve_short_sequences=False,
        )
        return raw.RaggedTensorToTensor(
            shape=np.int64([-1, 500]),
            values=look_up(grams),
            default_value=np.int64(0),
            row_partition_tensors=[splits],
            row_partition_types=["ROW_SPLITS"],
        )

    return calling(lib, token_ids, lib.constant(reviews))


@workload
def png_preprocessing(lib: Any) -> Step:
    """Decode a PNG, crop its centre and shrink that with antialiasing."""
    from PIL import Image

    file = io.BytesIO()
    image = Image.fromarray(rng.integers(0, 255, (48, 64, 3), np.uint8)).resize((640, 480))
    image.save(file, "PNG")

    def resized(contents: Any) -> Any:
        centre = lib.raw.DecodePng(contents=contents, channels=3)[None, 16:464, 96:544]
        pixels = lib.raw.ScaleAndTranslate(
            images=centre,
            size=[224, 224],
            scale=[0.5, 0.5],
            translation=[0.0, 0.0],
            kernel_type="triangle",
            antialias=True,
        )
        return pixels / 127.5 - 1

    return calling(lib, resized, lib.constant(file.getvalue()))
