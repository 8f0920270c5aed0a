"""Preprocessing of text and images."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from workloads import Step, calling, core_workload, rng


@core_workload
def text_preprocessing(lib: Any) -> Step:
    words = [f"{'WORD' if i % 7 else 'Other'}{i}{',' * (i % 3)}" for i in range(5000)]
    text = lib.constant([" ".join(rng.choice(words, 90)) for _ in range(256)])

    def ids(text: Any) -> Any:
        text = lib.raw.StringLower(input=text)
        text = lib.raw.StaticRegexReplace(input=text, pattern="[[:punct:]]", rewrite="")
        words = lib.raw.StringSplitV2(input=text, sep=" ")[1]
        return lib.raw.StringToHashBucketFast(input=words, num_buckets=1000)

    return calling(lib, ids, text)


@core_workload
def image_preprocessing(lib: Any) -> Step:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(rng.integers(0, 255, (60, 80, 3), np.uint8)).resize((800, 600)).save(
        file, "JPEG"
    )

    def resized(contents: Any) -> Any:
        image = lib.raw.DecodeJpeg(contents=contents, channels=3)
        return lib.raw.ResizeBilinear(images=image[None], size=[224, 224], half_pixel_centers=True)

    return calling(lib, resized, lib.constant(file.getvalue()))
