"""Image ops, where generated cases cannot speak: limits, messages and TensorFlow's own faults."""

import io

import numpy as np
import pytest
from PIL import Image

import opweave as ow
from opweave.ops import raw


def _file(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


PIXELS = np.random.RandomState(0).randint(0, 256, [40, 30, 3]).astype(np.uint8)


def test_decode_jpeg_reads_a_png():
    np.testing.assert_array_equal(raw.DecodeJpeg(_file(PIXELS, "PNG")), PIXELS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "needs a JPEG or PNG or GIF file, but this one starts with b'<html>'"),
        (_file(PIXELS, "JPEG")[:900], "cannot decode the JPEG file: .*truncated"),
        (_file(PIXELS, "PNG")[:900], "cannot decode the PNG file: .*truncated"),
    ],
    ids=["text", "jpeg", "png"],
)
def test_a_damaged_file_is_named_as_such(data, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        raw.DecodeJpeg(data)


def test_a_small_file_cannot_claim_unbounded_memory(monkeypatch):
    data = _file(np.zeros([100, 100], np.uint8), "PNG")
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1000)
    with pytest.raises(ow.ResourceExhaustedError, match="1 x 100 x 100 pixels"):
        raw.DecodePng(data)


def test_bilinear_resizing_keeps_flat_areas_exact():
    flat = np.full([1, 3, 7, 1], 201, np.uint8)
    assert (np.asarray(raw.ResizeBilinear(flat, [11, 13], half_pixel_centers=True)) == 201).all()


def test_resizing_refuses_two_alignments_at_once():
    with pytest.raises(ow.InvalidArgumentError, match="both align_corners and half_pixel_centers"):
        raw.ResizeBilinear(PIXELS[None], [2, 2], align_corners=True, half_pixel_centers=True)


def test_a_box_must_belong_to_an_image():
    with pytest.raises(ow.OutOfRangeError, match="has 1 images, but a box_ind of -1"):
        raw.CropAndResize(PIXELS[None], [[0.0, 0.0, 1.0, 1.0]], [-1], [2, 2])


def test_fused_padding_convolves_every_image_of_a_batch():
    x, filters = np.float32(PIXELS.reshape(2, 20, 30, 3)), np.ones([2, 2, 3, 1], np.float32)
    paddings, attrs = [[0, 0], [1, 2], [0, 1], [0, 0]], {"strides": [1] * 4, "padding": "VALID"}
    expected = raw.Conv2D(raw.MirrorPad(x, paddings, mode="REFLECT"), filters, **attrs)
    actual = raw.FusedPadConv2D(x, paddings, filters, mode="REFLECT", **attrs)
    np.testing.assert_array_equal(actual, expected)
