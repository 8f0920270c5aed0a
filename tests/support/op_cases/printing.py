from support.index_cases import data
from support.op_cases import call, generates

_TYPES = ("float32", "int64", "complex64", "bool", "float64", "string", "uint8", "bfloat16", "int8")


@generates("AsString")
def as_string(op, draw):
    values = data(draw, dtypes=_TYPES)
    attrs = {"width": draw.choice([-1, 0, 3, 12]), "fill": draw.choice(["", "", *" +-0#"])}
    if values.dtype.kind in "fcV" or draw.chance(0.1):
        attrs |= {"scientific": draw.chance(0.3), "shortest": draw.chance(0.3)}
        attrs["precision"] = draw.integer(-1, 4)
    return call(op, values, **attrs)


@generates("StringFormat")
def string_format(op, draw):
    dtypes = [dtype for dtype in _TYPES if dtype != "complex64"]
    values = [data(draw, dtypes=dtypes, max_size=5, empty=False) for _ in range(draw.integer(1, 2))]
    template = "é: " + " and ".join(["{}"] * len(values))
    return call(op, values, template=template, placeholder="{}", summarize=draw.choice([-1, 1, 2]))
