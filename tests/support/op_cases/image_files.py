import io

import numpy as np
from PIL import Image

from support.op_cases import call, generates

_MODES = {
    "JPEG": ["RGB"] * 4 + ["L"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "I;16"],
    "GIF": ["P"],
    "BMP": ["RGB", "L"],
}


def _file(draw, kind, frames=1, subsampling=2):
    size, mode = [draw.integer(1, 12), draw.integer(1, 24)], draw.choice(_MODES[kind])
    pictures = [Image.fromarray(draw.array([*size, 4], "uint8", 0, 255)) for _ in range(frames)]
    if mode == "P":
        pictures = [picture.getchannel(0).convert("P") for picture in pictures]
        palette = draw.array([768], "uint8", 0, 255).tolist()
        for picture in pictures:
            picture.putpalette(palette)
    elif mode == "I;16":
        pictures = [Image.fromarray(draw.array(size, "uint16", 0, 65535))]
    options = {"subsampling": draw.integer(0, subsampling)} if kind == "JPEG" else {}
    if frames > 1:
        options = {"save_all": True, "append_images": pictures[1:]}
    file = io.BytesIO()
    pictures[0].convert(mode).save(file, kind, **options)
    return np.array(file.getvalue()[: 20 if draw.chance(0.1) else None], object)


@generates("DecodeJpeg", "DecodeAndCropJpeg")
def jpeg(op, draw):
    attrs = draw.choice([{}, {}, {"fancy_upscaling": False}, {"dct_method": "INTEGER_ACCURATE"}])
    attrs["channels"] = draw.choice([0, 3, 3, 1])
    if op == "DecodeAndCropJpeg":
        # The corpus in image_corpus.py has the crops of subsampled files.
        window = np.int32([draw.integer(0, 2), draw.integer(0, 2), 2, draw.integer(1, 4)])
        return call(op, _file(draw, "JPEG", subsampling=0), window, **attrs)
    return call(op, _file(draw, "JPEG"), ratio=draw.choice([1, 1, 1, 2, 4]), **attrs)


@generates("DecodePng")
def png(op, draw):
    attrs = {"channels": draw.choice([0, 0, 1, 3, 4]), "dtype": draw.choice(["uint8", "uint16"])}
    return call(op, _file(draw, "PNG"), **attrs)


@generates("DecodeGif")
def gif(op, draw):
    return call(op, _file(draw, "GIF", draw.integer(1, 2)))


@generates("DecodeBmp")
def bmp(op, draw):
    return call(op, _file(draw, "BMP"), channels=draw.choice([0, 0, 3, 4]))


@generates("DecodeImage")
def any_image(op, draw):
    attrs = {"channels": draw.choice([0, 3]), "dtype": draw.choice(["uint8", "uint16", "float32"])}
    return call(
        op, _file(draw, draw.in_turn(list(_MODES))), expand_animations=draw.chance(), **attrs
    )


@generates("ExtractJpegShape")
def jpeg_shape(op, draw):
    return call(op, _file(draw, "JPEG"), output_type=draw.choice(["int32", "int64"]))
