import math

from opweave.schemas import protos
from support.draw import INDEX_TYPES
from support.index_cases import exactly
from support.op_cases import generates
from support.text_cases import strings

_KINDS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def _record(draw, types, shapes):
    if draw.chance(0.02):
        return b"\x0f"
    example = protos.Example()
    for key, dtype in {**types, "unused": "int64"}.items():
        if draw.chance(0.2):
            continue
        feature = example.features.feature[key]
        if draw.chance(0.05):
            continue
        count = math.prod(n or draw.integer(0, 3) for n in shapes.get(key, [None]))
        dtype = "int64" if draw.chance(0.02) else dtype
        values = getattr(feature, _KINDS[dtype])
        values.SetInParent()
        values.value.extend(draw.array([count + draw.chance(0.02)], dtype).tolist())
    return example.SerializeToString(deterministic=True)


def _default(draw, dtype, shape):
    return draw.array([] if None in shape else [0] if draw.chance(0.2) else shape, dtype)


@generates("ParseExample", "ParseExampleV2", "ParseSingleExample")
def parse_example(op, draw):
    sparse, dense, ragged = (
        {f"{kind}{i}": draw.choice(list(_KINDS)) for i in range(draw.integer(least, 2))}
        for kind, least in (("s", 0), ("dé", 1), ("r", 0))
    )
    shapes = {key: draw.choice([[], [2], [2, 1], [None], [None, 2]]) for key in dense}
    is_single = op == "ParseSingleExample" or (op == "ParseExampleV2" and draw.chance(0.3))
    records = [_record(draw, sparse | dense | ragged, shapes) for _ in range(3)]
    records = strings(records[0] if is_single else records[: draw.integer(0, 3)])
    defaults = [_default(draw, dense[key], shapes[key]) for key in dense]
    attrs = {"sparse_types": list(sparse.values()), "dense_shapes": list(shapes.values())}
    keys = [[key.encode() for key in group] for group in (sparse, dense, ragged)]
    if op == "ParseExample":
        lists = ([strings(key) for key in group] for group in keys[:2])
        return exactly(op, records, strings([]), *lists, defaults, **attrs)
    attrs["num_sparse"] = len(sparse)
    if op == "ParseSingleExample":
        return exactly(op, records, defaults, sparse_keys=keys[0], dense_keys=keys[1], **attrs)
    attrs["ragged_value_types"] = list(ragged.values())
    attrs["ragged_split_types"] = [draw.choice(INDEX_TYPES) for _ in ragged]
    return exactly(op, records, strings([]), *map(strings, keys), defaults, **attrs)
