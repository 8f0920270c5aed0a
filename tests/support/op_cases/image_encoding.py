import numpy as np

from opweave.ops import raw
from support.op_cases import call, generates, program


@generates("EncodePng")
def png(op, draw):
    """Encoders may compress differently, so the pixels are compared."""
    dtype = draw.choice(["uint8", "uint16"])
    shape = [2, draw.integer(1, 6), draw.integer(1, 6), draw.in_turn([1, 2, 3, 4, 5])]
    images, level = draw.array(shape, dtype, 0, 200, special=True), draw.integer(-1, 9)
    return program(
        lambda x: raw.DecodePng(raw.EncodePng(x, compression=level)[1], dtype=dtype), images
    )


@generates("EncodeJpeg", "EncodeJpegVariableQuality")
def jpeg(op, draw):
    shape = [draw.integer(1, 20), draw.integer(1, 20), draw.in_turn([3, 1, 3, 3, 2])]
    image, quality = draw.array(shape, "uint8", 0, 255), draw.integer(0, 100)
    if op == "EncodeJpegVariableQuality":
        return call(op, image, np.int32(quality))
    flags = {
        name: draw.chance() for name in ("progressive", "optimize_size", "chroma_downsampling")
    }
    texts = {"density_unit": draw.choice(["in", "cm"]), "xmp_metadata": draw.choice(["", "<x/>"])}
    return call(op, image, quality=quality, x_density=72, **flags, **texts)
