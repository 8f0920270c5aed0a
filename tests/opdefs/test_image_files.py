"""Every kind of image file decodes as in TensorFlow, or is refused by name."""

import numpy as np
import pytest
from PIL import ImageFile

import opweave as ow
from opweave.ops import raw
from support import image_corpus
from support.image_corpus import chunk, gamma, png, saved

NOISE = np.random.RandomState(0).randint(0, 256, [40, 40, 3]).astype(np.uint8)


def outcome(errors, function, *inputs, **attrs):
    try:
        return np.asarray(function(*inputs, **attrs))
    except errors:
        return None


@pytest.mark.tensorflow
@pytest.mark.parametrize("kind", image_corpus.FORMATS)
def test_the_corpus_decodes_as_in_tensorflow(kind):
    import tensorflow as tf

    for label, op_type, inputs, attrs in image_corpus.calls(kind):
        named = dict(zip(["contents", "crop_window"], inputs, strict=False))
        expected = outcome(tf.errors.OpError, getattr(tf.raw_ops, op_type), **named, **attrs)
        try:
            actual = outcome(ow.InvalidArgumentError, getattr(raw, op_type), *inputs, **attrs)
        except ow.UnimplementedError:
            assert attrs["dct_method"] == "INTEGER_ACCURATE", label
            assert len(inputs) == 2 or not attrs["fancy_upscaling"], label
            continue
        if attrs.get("try_recover_truncated"):  # The last row of blocks is lost, and made up.
            assert actual.shape == expected.shape, label
            actual, expected = actual[:31], expected[:31]
        np.testing.assert_array_equal(actual, expected, label, strict=True)


RED = np.array([[[255, 0, 0]]])
DEEP = np.array([[[0x1234, 0xFEDC, 7]]])


@pytest.mark.parametrize(
    ("data", "attrs", "expected"),
    [
        (png(RED, 8, 2), {"channels": 1}, [76]),
        (png(RED, 8, 2, gamma(45455)), {"channels": 1}, [147]),
        (png(RED, 8, 2, gamma(45455, damage=1)), {"channels": 1}, [76]),
        (png(RED, 8, 2, chunk(b"tRNS", b"\0\xff\0\0\0\0")), {}, [255, 0, 0]),
        (png(RED, 8, 2, chunk(b"tRNS", b"\0\xff\0\0\0\0")), {"channels": 4}, [255, 0, 0, 0]),
        (png(DEEP, 16, 2), {"dtype": "uint16"}, [0x1234, 0xFEDC, 7]),
        (png(DEEP[..., :2], 16, 4), {}, [0x12, 0xFE]),
        (png(np.array([[[2]]]), 2, 0), {"channels": 4}, [170, 170, 170, 3]),
    ],
    ids=["gray", "gamma", "bad gamma", "key", "key as alpha", "16 bits", "two channels", "2 bits"],
)
def test_png_pixels(data, attrs, expected):
    assert np.asarray(raw.DecodePng(data, **attrs)).tolist() == [[expected]]


def test_a_bmp_gives_its_stored_bytes():
    files = dict(image_corpus.bmps(np.random.RandomState(0)))
    rows = np.frombuffer(files["8-40-3"][-24:], np.uint8).reshape(3, 8, 1)
    np.testing.assert_array_equal(raw.DecodeBmp(files["8-40-3"]), rows[::-1, :5])
    rows = np.frombuffer(files["32-40--3"][-60:], np.uint8).reshape(3, 5, 4)
    np.testing.assert_array_equal(raw.DecodeBmp(files["32-40--3"]), rows[..., [2, 1, 0, 3]])


def test_a_webp_has_an_axis_of_frames():
    np.testing.assert_array_equal(raw.DecodeWebP(saved(NOISE, "WEBP", lossless=True)), NOISE[None])


def test_a_truncated_jpeg_is_decoded_only_on_request(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = saved(NOISE, "JPEG", subsampling=0)
    whole, short = np.asarray(raw.DecodeJpeg(data)), data[:-40]
    with pytest.raises(ow.InvalidArgumentError, match="truncated after 32 of 40 rows"):
        raw.DecodeJpeg(short)
    padded = np.asarray(raw.DecodeJpeg(short, acceptable_fraction=0.5))
    np.testing.assert_array_equal(padded, whole * (np.arange(40) < 32)[:, None, None])
    recovered = np.asarray(raw.DecodeJpeg(short, try_recover_truncated=True))
    np.testing.assert_array_equal(recovered[:, :24], whole[:, :24])


def test_what_cannot_be_matched_is_refused():
    data = saved(NOISE, "JPEG", subsampling=1)
    with pytest.raises(ow.UnimplementedError, match="INTEGER_ACCURATE"):
        raw.DecodeAndCropJpeg(data, [0, 0, 8, 8], dct_method="INTEGER_ACCURATE")
    with pytest.raises(ow.UnimplementedError, match="JPEG XL"):
        raw.DecodeImage(b"\xff\x0a")


@pytest.mark.parametrize("kind", image_corpus.FORMATS)
def test_a_damaged_file_gives_pixels_or_an_opweave_error(kind, monkeypatch):
    monkeypatch.setattr(ow.limits, "tensor_bytes", 1 << 20)
    random = np.random.RandomState(0)
    files = [data for _, data in image_corpus.FORMATS[kind](random)]
    for _ in range(150):
        data = bytearray(files[random.randint(len(files))])
        data[random.randint(min(len(data), 200))] = random.randint(64)
        size = random.randint(3 * len(data))
        result = outcome(ow.Error, raw.DecodeImage, bytes(data[:size]))
        assert result is None or result.ndim in (3, 4)
