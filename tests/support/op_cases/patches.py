from support.op_cases import call, generates
from support.window_cases import draw_window, maybe_wrong

_TYPES = ("float32", "int32", "float64", "uint8", "float16", "int64")


@generates("ExtractImagePatches", "ExtractVolumePatches")
def patches(op, draw):
    is_flat = op == "ExtractImagePatches"
    window = draw_window(draw, 2 if is_flat else 3, dilated=is_flat, max_size=2)
    attrs = {key.replace("dilations", "rates"): value for key, value in window.attrs.items()}
    attrs["strides"][1] = draw.integer(1, 4)
    x = draw.array([draw.integer(1, 2), *window.sizes, draw.integer(1, 2)], draw.in_turn(_TYPES))
    return call(op, x, ksizes=[1, *window.taps, 1], **attrs).within(0)


@generates("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation(op, draw):
    window, dtype, channels = (
        draw_window(draw, dilated=True),
        draw.in_turn(_TYPES),
        draw.integer(1, 2),
    )
    attrs = {key.replace("dilations", "rates"): value for key, value in window.attrs.items()}
    x, gradient = (draw.array([2, *n, channels], dtype) for n in (window.sizes, window.counts))
    filters = maybe_wrong(draw, draw.array([*window.taps, channels], dtype, low=1), 2)
    return call(op, x, filters, *[gradient] * (op != "Dilation2D"), **attrs)
