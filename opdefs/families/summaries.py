"""Ops that describe a tensor as a serialized Summary, for TensorBoard."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from ...schemas import dtypes, protos
from ...schemas.arrays import boxed
from ...schemas.dtypes import Array, DType
from ...schemas.errors import InvalidArgumentError, ShapeError
from ...schemas.shapes import SCALAR, Shape
from ...schemas.tensors import Literal
from ..facts import Fact
from ..kernels import Site, kernel
from ..rules import checked_kernel, shape_rule

M = TypeVar("M", bound=Message)


def parsed(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"cannot read its input as a {kind.__name__}") from None


def _text(tag: Any) -> str:
    return tag.decode(errors="replace")


def _tags(tag: Array, kind: str, most: int, count: int) -> list[str]:
    stem = f"{_text(tag.item())}/{kind}"
    return [f"{stem}/{index}" if most > 1 else stem for index in range(min(most, count))]


def scalar_summary(tags: Array, values: Array) -> protos.Summary:
    summary = protos.Summary()
    for tag, value in zip(tags.flat, values.astype(np.float32).flat, strict=True):
        summary.value.add(tag=_text(tag), simple_value=value)
    return summary


@functools.cache
def _bucket_limits() -> Array:
    """TensorFlow's buckets, which grow by a tenth from 1e-12 to 1e20 on both sides of zero."""
    growing = itertools.accumulate(itertools.repeat(1.1), float.__mul__, initial=1e-12)
    limits = np.array([*itertools.takewhile(lambda x: x < 1e20, growing), sys.float_info.max])
    return np.concatenate([-limits[::-1], [0], limits])


def histogram_summary(tag: Array, values: Array) -> protos.Summary:
    numbers, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(numbers).all():
        raise InvalidArgumentError(f"the histogram {_text(tag.item())!r} has a NaN or an infinity")
    counts = np.bincount(np.searchsorted(limits[:-1], numbers, "right"), minlength=len(limits))
    is_kept = (counts > 0) | np.append(counts[1:] > 0, True)  # A run of empty buckets is one.
    histogram = protos.HistogramProto(
        min=numbers.min(initial=limits[-1]),
        max=numbers.max(initial=limits[0]),
        num=numbers.size,
        sum=numbers.sum(),
        sum_squares=np.square(numbers).sum(),
        bucket_limit=limits[is_kept].tolist(),
        bucket=counts[is_kept].tolist(),
    )
    summary = protos.Summary()
    summary.value.add(tag=_text(tag.item()), histo=histogram)
    return summary


def _pixels(image: Array, bad_color: Array) -> Array:
    """Scale floats to bytes. If any is negative, zero becomes the middle gray."""
    if image.dtype == np.uint8:
        return image
    if bad_color.size < image.shape[-1]:
        raise ShapeError(f"needs a bad_color of {image.shape[-1]} channels")
    values = image.astype(np.float32)
    is_good = np.isfinite(values).all(axis=-1, keepdims=True)
    peak = np.abs(values).max(where=is_good, initial=0)
    span, offset = (127, 128) if values.min(where=is_good, initial=0) < 0 else (255, 0)
    scaled = values * (np.float32(span) / peak if peak >= 1e-6 else 0) + offset
    return np.where(is_good, scaled, bad_color.ravel()[: image.shape[-1]]).astype(np.uint8)


def image_summary(tag: Array, images: Array, bad_color: Array, most: int) -> protos.Summary:
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
        raise ShapeError(f"needs images of 1, 3 or 4 channels, but got {Shape(images.shape)}")
    summary, encode = protos.Summary(), checked_kernel("EncodePng", T=dtypes.uint8)
    for name, image in zip(_tags(tag, "image", most, len(images)), images, strict=False):
        entry = summary.value.add(tag=name).image
        entry.height, entry.width, entry.colorspace = image.shape
        entry.encoded_image_string = encode(_pixels(image, bad_color))[0].item()
    return summary


def audio_summary(tag: Array, clips: Array, rate: float, most: int) -> protos.Summary:
    if clips.ndim not in (2, 3) or not 0 < rate < 2**31:
        raise InvalidArgumentError("needs audio of rank 2 or 3, and a positive sample rate")
    summary, encode = protos.Summary(), checked_kernel("EncodeWav")
    clips = clips if clips.ndim == 3 else clips[..., None]
    for name, clip in zip(_tags(tag, "audio", most, len(clips)), clips, strict=False):
        entry = summary.value.add(tag=name).audio
        entry.sample_rate, entry.content_type = rate, "audio/wav"
        entry.length_frames, entry.num_channels = clip.shape
        entry.encoded_audio_string = encode(clip, np.array(max(1, round(rate)), np.int32))[0].item()
    return summary


def tensor_summary(tag: Array, tensor: Array, metadata: Array, dtype: DType) -> protos.Summary:
    summary = protos.Summary()
    value = summary.value.add(
        tag=_text(tag.item()), metadata=parsed(protos.SummaryMetadata, metadata.item())
    )
    _write_tensor(tensor, dtype, value.tensor)
    return summary


def _write_tensor(tensor: Array, dtype: DType, proto: protos.TensorProto) -> None:
    if dtype.is_handle:
        raise InvalidArgumentError(f"cannot summarize a {dtype}")
    Literal.of(tensor, dtype).write_to(proto)


@shape_rule("ScalarSummary")
def _scalars_shape(tags: Fact, values: Fact) -> Shape:
    tags.shape.merge_with(values.shape, "shapes for the tags and the values")
    return SCALAR


@shape_rule("HistogramSummary", "ImageSummary", "AudioSummary", "AudioSummaryV2", "TensorSummaryV2")
def _tagged_shape(tag: Fact, tensor: Fact, *settings: Fact) -> Shape:
    for fact in settings:
        fact.shape.with_rank(0)
    return tag.shape.with_rank(0, "a tag")


@shape_rule("TensorSummary", "MergeSummary")
def _summary_shape(inputs: Any) -> Shape:
    return SCALAR


@kernel("ScalarSummary")
def _scalars(tags: Array, values: Array) -> Array:
    return boxed(scalar_summary(tags, values).SerializeToString())


@kernel("HistogramSummary")
def _histogram(tag: Array, values: Array) -> Array:
    return boxed(histogram_summary(tag, values).SerializeToString())


@kernel("ImageSummary")
def _images(tag: Array, images: Array, *, max_images: int, bad_color: Literal) -> Array:
    return boxed(image_summary(tag, images, bad_color.array, max_images).SerializeToString())


@kernel("AudioSummary", "AudioSummaryV2")
def _audio(tag: Array, clips: Array, rate: Array | None = None, **attrs: Any) -> Array:
    hertz = attrs["sample_rate"] if rate is None else float(rate)
    return boxed(audio_summary(tag, clips, hertz, attrs["max_outputs"]).SerializeToString())


@kernel("TensorSummaryV2")
def _tensor(tag: Array, tensor: Array, metadata: Array, *, T: DType) -> Array:
    return boxed(tensor_summary(tag, tensor, metadata, T).SerializeToString())


@kernel("TensorSummary", needs_runtime=True)  # Its result depends on its name.
def _named_tensor(tensor: Array, *, site: Site, T: DType) -> Array:
    summary = protos.Summary()
    _write_tensor(tensor, T, summary.value.add(node_name=site.name).tensor)
    return boxed(summary.SerializeToString())


@kernel("MergeSummary")
def _merge(inputs: list[Array]) -> Array:
    merged = protos.Summary()
    for data in itertools.chain.from_iterable(x.flat for x in inputs):
        merged.value.extend(parsed(protos.Summary, data).value)
    for tag, count in collections.Counter(x.tag for x in merged.value).items():
        if tag and count > 1:
            raise InvalidArgumentError(f"has the tag {tag!r} in {count} summaries")
    return boxed(merged.SerializeToString())
