from support.math_cases import allowed_type, broadcasting_shapes, or_wrong
from support.op_cases import call, generates


def _dtype(draw):
    return draw.in_turn(["float32", "float64"])


@generates("Erf", "Erfc")
def error_function(op, draw):
    dtype = allowed_type(op, draw)
    # TensorFlow's float64 erf of an infinity is NaN.
    return call(op, draw.array(draw.shape(), dtype, -5, 5, special=dtype != "float64"))


@generates("Lgamma", "Digamma")
def gamma(op, draw):
    x = draw.array(draw.shape(), allowed_type(op, draw, ["bfloat16"]), -3, 9, special=True)
    return call(op, x).within(2e-4 if x.dtype == "float32" else None)


@generates("Erfinv", "Ndtri")
def quantile(op, draw):
    return call(op, draw.array(draw.shape(), _dtype(draw), -0.3, 1.1, special=True))


@generates(*(f"Bessel{kind}{order}" for kind in "IJKY" for order in "01"))
@generates("BesselI0e", "BesselI1e", "BesselK0e", "BesselK1e")
@generates("Dawsn", "Expint", "FresnelCos", "FresnelSin", "Spence")
def unary(op, draw):
    return call(op, draw.array(draw.shape(), _dtype(draw), -2, 9))


@generates("Igamma", "Igammac", "IgammaGradA", "Zeta", "Polygamma")
def binary(op, draw):
    a, x = (draw.array(shape, _dtype(draw), -0.5, 6) for shape in broadcasting_shapes(draw))
    return call(op, a.round() if op == "Polygamma" and draw.chance(0.8) else a, x)


@generates("Betainc")
def incomplete_beta(op, draw):
    shape = draw.shape()
    shapes = [[] if draw.chance(0.3) else or_wrong(draw, shape) for _ in range(3)]
    highs = zip(shapes, (5, 5, 1.1), strict=True)
    return call(op, *(draw.array(shape, _dtype(draw), -0.1, high) for shape, high in highs))
