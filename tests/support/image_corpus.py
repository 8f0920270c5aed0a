"""Image files of every kind that the formats allow, most of which Pillow cannot write."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def saved(pixels, kind, mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def chunk(kind, body, damage=0):
    checksum = zlib.crc32(kind + body) ^ damage
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)


def png(samples, depth, color_type, before=b"", after=b"", interlaced=False, lost=0):
    rows = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for index, row in enumerate(samples[top::down, left::across]):
            if row.size:
                bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
                rows += bytes([index % 5 * (index > 1)]) + np.packbits(bits).tobytes()
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], depth, color_type, 0, 0, interlaced)
    stream = zlib.compress(rows[: len(rows) - lost])
    parts = chunk(b"IHDR", header), before, chunk(b"IDAT", stream[:9]), chunk(b"IDAT", stream[9:])
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts) + after + chunk(b"IEND", b"")


def gamma(value, damage=0):
    return chunk(b"gAMA", struct.pack(">I", value), damage)


def pngs(random):
    kinds = {0: (1, [1, 2, 4, 8, 16]), 2: (3, [8, 16]), 3: (1, [1, 2, 4, 8])}
    for color_type, (count, depths) in (kinds | {4: (2, [8, 16]), 6: (4, [8, 16])}).items():
        for depth in depths:
            name, samples = f"{color_type}-{depth}", random.randint(0, 1 << depth, [7, 11, count])
            palette = chunk(b"PLTE", random.bytes(3 << depth)) if color_type == 3 else b""
            key = random.bytes(2) if palette else samples[0, 0].astype(">u2").tobytes()
            key = chunk(b"tRNS", key)
            yield name, png(samples, depth, color_type, palette)
            yield f"{name}-interlaced", png(samples, depth, color_type, palette, interlaced=True)
            yield f"{name}-tiny", png(samples[:1, :2], depth, color_type, palette, interlaced=True)
            yield f"{name}-tRNS", png(samples, depth, color_type, palette + key)
            yield f"{name}-late-tRNS", png(samples, depth, color_type, palette, key)
            yield f"{name}-gAMA", png(samples, depth, color_type, gamma(45455) + palette + key)
    srgb, primaries = chunk(b"sRGB", b"\0"), [31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000]
    extras = {f"gAMA-{x}": gamma(x) for x in (0, 30000, 95100, 96000, 100000, 220000)} | {
        "sRGB": srgb,
        "bad-sRGB": chunk(b"sRGB", b"\7") + gamma(50000),
        "gAMA-sRGB": gamma(80000) + srgb,
        "sRGB-gAMA": srgb + gamma(80000),
        "sRGB-near-gAMA": srgb + gamma(44000),
        "gAMA-twice": gamma(50000) + gamma(70000),
        "damaged-gAMA": gamma(50000, 1),
        "late-gAMA": chunk(b"PLTE", bytes(6)) + gamma(50000),
        "cHRM": chunk(b"cHRM", struct.pack(">8I", *primaries)) + gamma(50000),
        "sBIT": chunk(b"sBIT", b"\7\7\7") + srgb,
        "iCCP": chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(200))),
        "damaged-tEXt": chunk(b"tEXt", b"a\0b", 1),
        "huge-zTXt": chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2_000_000))),
        "acTL": chunk(b"acTL", bytes(8)),
        "unknown-critical": chunk(b"ABCD", b""),
    }
    for depth in (8, 16):
        samples = random.randint(0, 1 << depth, [4, 150, 3])
        samples[0] = samples[0, :, :1]
        for name, extra in extras.items():
            yield f"{depth}-{name}", png(samples, depth, 2, extra)
    indices, palette = random.randint(0, 9, [2, 9, 1]), chunk(b"PLTE", random.bytes(12))
    yield "short-palette", png(indices, 8, 3, palette)
    yield "long-tRNS", png(indices, 8, 3, palette + chunk(b"tRNS", bytes(5)))
    yield "early-tRNS", png(indices, 8, 3, chunk(b"tRNS", bytes(2)) + palette)
    yield "no-palette", png(indices, 8, 3)
    yield "lost-row", png(indices, 8, 0, lost=10)
    yield "no-end", png(indices, 8, 0)[:-12]
    yield "trailing", png(indices, 8, 0) + b"more"


def bmps(random):
    for depth, header, height in itertools.product([1, 4, 8, 16, 24, 32], [40, 124], [3, -3]):
        rows = random.bytes(3 * ((5 * depth + 31) // 32 * 4))
        palette = random.bytes(4 << depth) if depth <= 8 and header == 40 else b""
        info = struct.pack("<IiiHH", header, 5, height, 1, depth).ljust(header, b"\0") + palette
        data = b"BM" + struct.pack("<III", 0, 0, 14 + len(info)) + info + rows
        yield f"{depth}-{header}-{height}", data
    yield from {"short": data[:-1], "long": data + b"\0\0", "header": data[:20]}.items()


def resampled(data, size, factors):
    """The same blocks under other sampling factors, which must add up to as many."""
    data, at = bytearray(data), data.index(b"\xff\xc0")
    data[at + 5 : at + 9] = struct.pack(">HH", *size)
    data[at + 11 : at + 11 + 3 * len(factors) : 3] = factors
    return bytes(data)


def without(data, marker):
    at = data.index(marker)
    return data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4]) :]


def jpegs(random):
    pixels = random.randint(0, 256, [37, 43, 3]).astype(np.uint8)
    for sampling in range(3):
        for mode, progressive in ("RGB", False), ("RGB", True), ("L", False), ("CMYK", False):
            data = saved(pixels, "JPEG", mode, subsampling=sampling, progressive=progressive)
            yield f"{mode}-{sampling}-{progressive}", data
        at = data.index(b"Adobe") + 11
        yield f"YCCK-{sampling}", data[:at] + b"\2" + data[at + 1 :]
        yield f"plain-CMYK-{sampling}", without(data, b"\xff\xee")
        for width in (1, 4, 5, 9):
            yield f"{sampling}-{width}", saved(pixels[:3, :width], "JPEG", subsampling=sampling)
        data = saved(pixels, "JPEG", subsampling=sampling)
        yield f"truncated-{sampling}", data[: len(data) * 9 // 10]
    yield "4:1:1", resampled(data, (21, 90), b"\x41\x11\x11")
    yield "4:4:0", resampled(saved(pixels, "JPEG", subsampling=1), (75, 21), b"\x12\x11\x11")
    yield "no-JFIF", without(data, b"\xff\xe0")
    yield "trailing", data + b"more"
    yield "truncated-end", data[:-2]
    yield "header", data[:100]
    yield "stored-RGB", saved(pixels, "JPEG", keep_rgb=True, subsampling=0)
    yield "restarts", saved(pixels, "JPEG", restart_marker_blocks=2)
    (exif := Image.Exif())[0x112] = 6
    yield "rotated", saved(pixels, "JPEG", exif=exif)


def webps(random):
    frames = random.randint(0, 256, [3, 9, 13, 4]).astype(np.uint8)
    frames[:, :2, :, 3] = 0
    more = {"save_all": True, "append_images": [Image.fromarray(x) for x in frames[1:]]}
    for lossless in (False, True):
        for mode in ("RGB", "RGBA"):
            yield f"{mode}-{lossless}", (data := saved(frames[0], "WEBP", mode, lossless=lossless))
        yield f"exif-{lossless}", saved(frames[0], "WEBP", "RGB", lossless=lossless, exif=b"II*\0")
        yield f"animated-{lossless}", saved(frames[0], "WEBP", lossless=lossless, **more)
        yield f"short-{lossless}", data[:-30]


def gif_frame(random, box, disposal=0, transparent=None, flags=0, colors=8):
    """Its LZW codes are literals of 8 bits, between clear codes."""
    indices = random.randint(0, colors, box[2] * box[3])
    codes = bytes([*(x for index in indices for x in (128, index)), 129])
    control = struct.pack("<BHB", disposal << 2 | (transparent is not None), 0, transparent or 0)
    descriptor = b"," + struct.pack("<4HB", *box, flags) + random.bytes(24 * (flags >> 7))
    return b"!\xf9\4" + control + b"\0" + descriptor + bytes([7, len(codes)]) + codes + b"\0"


def gifs(random):
    start, whole = b"GIF89a" + struct.pack("<HHBBB", 9, 10, 0x82, 3, 0), (0, 0, 9, 10)
    start += random.bytes(24)
    for disposal, transparent in itertools.product(range(4), [None, 2]):
        boxes = [(whole, 0), ((2, 3, 4, 5), 0x82), (whole, 0x40), ((7, 7, 5, 5), 0)]
        frames = [gif_frame(random, box, disposal, transparent, flags) for box, flags in boxes]
        yield f"{disposal}-{transparent}", start + b"".join(frames) + b";"
    yield "one", start + gif_frame(random, whole, transparent=1) + b";"
    yield "small", start + gif_frame(random, (1, 2, 4, 5)) + b";"
    yield "large", start + gif_frame(random, (0, 0, 11, 11)) + b";"
    yield "growing", start + gif_frame(random, (1, 1, 3, 3)) + frames[0] + b";"
    yield "outside-palette", start + gif_frame(random, whole, colors=12) + b";"
    yield "transparent-outside", start + gif_frame(random, whole, 0, 8, colors=9) + b";"
    yield "no-trailer", start + frames[0]
    yield "empty", start + b";"
    yield "compressed", saved(random.randint(0, 256, [70, 80]).astype(np.uint8), "GIF")


FORMATS = {"png": pngs, "bmp": bmps, "jpeg": jpegs, "webp": webps, "gif": gifs}


def calls(kind):
    """(label, op type, inputs, attrs) for each way to decode each file of a format."""
    for index, (name, data) in enumerate(FORMATS[kind](np.random.RandomState(0))):
        for op_type, attrs in _ways(kind, name, index):
            window = [np.int32(attrs.pop("window"))] if "window" in attrs else []
            yield f"{name}: {op_type} {attrs} {window}", op_type, [data, *window], attrs


def _ways(kind, name, index):
    for channels, dtype in itertools.product([0, 1, 3, 4], ["uint8", "uint16", "float32"]):
        # TensorFlow crashes when it widens a BMP that is stored from the top down.
        if dtype == "uint8" or not (kind == "bmp" and name.endswith("--3")):
            for expand in (True, False) if kind in ("gif", "webp") else (True,):
                attrs = {"channels": channels, "dtype": dtype, "expand_animations": expand}
                yield "DecodeImage", attrs
    if index % 4 == 0 or kind == "webp":
        yield from ((op_type, {}) for op_type in ("DecodeGif", "ExtractJpegShape"))
        # Across WebP and the other formats, TensorFlow's ops break their own promise of a rank.
        for op_type in (
            ["DecodeWebP"] if kind == "webp" else ["DecodePng", "DecodeJpeg", "DecodeBmp"]
        ):
            yield from ((op_type, {"channels": channels}) for channels in (0, 3, 4))
    if kind != "jpeg":
        return
    for method, fancy in itertools.product(["", "INTEGER_ACCURATE"], [True, False]):
        attrs = {"dct_method": method, "fancy_upscaling": fancy}
        for ratio in (1, 2, 4, 8):
            yield "DecodeJpeg", attrs | {"ratio": ratio, "channels": int(ratio == 4)}
        if name.startswith("truncated"):
            yield from (("DecodeJpeg", attrs | {"acceptable_fraction": x}) for x in (0.3, 0.95))
            yield "DecodeJpeg", attrs | {"try_recover_truncated": True}
            yield "DecodeAndCropJpeg", attrs | {"window": [1, 0, 5, 43]}
            continue
        for window in [3, 5, 10, 7], [17, 16, 4, 18], [1, 0, 2, 2], [0, 16, 5, 3], [2, 17, 9, 4]:
            yield "DecodeAndCropJpeg", attrs | {"window": window}
        yield "DecodeAndCropJpeg", attrs | {"window": [1, 9, 6, 7], "ratio": 2}
