import json
import math

import numpy as np
from google.protobuf import json_format

from opweave.schemas import protos
from support.draw import INDEX_TYPES
from support.index_cases import (
    exactly,
)
from support.op_cases import call, generates
from support.text_cases import strings

_KINDS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def _fill(draw, feature, dtype, shape):
    if shape is None and draw.chance(0.05):
        return
    count = draw.integer(0, 3) if shape is None else math.prod(shape) + draw.chance(0.01)
    dtype = "int64" if draw.chance(0.01) else dtype
    values = getattr(feature, _KINDS[dtype])
    values.SetInParent()
    values.value.extend(draw.array([count], dtype).tolist())


def _record(draw, groups, shapes):
    record = protos.SequenceExample()
    for group, types in groups.items():
        for key, dtype in types.items():
            if draw.chance(0.12):
                continue
            if group.startswith("context"):
                _fill(draw, record.context.feature[key], dtype, shapes.get(key))
                continue
            steps = record.feature_lists.feature_list[key]
            for _ in range(draw.integer(0, 3)):
                _fill(draw, steps.feature.add(), dtype, shapes.get(key))
    return b"\x0f" if draw.chance(0.02) else record.SerializeToString(deterministic=True)


def _without_outer_splits(case):
    """For a lone record, TensorFlow leaves them uninitialized."""

    def parse(*inputs):
        outputs = case.program(*inputs)
        return outputs[:5], outputs[6:12], outputs[13]

    return case._replace(program=parse)


@generates("ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample")
def parse(op, draw):
    kinds = ("sparse", "dense", "ragged") if "V2" in op else ("sparse", "dense")
    groups = {
        f"{part}_{kind}": {
            f"{part}{kind}{i}": draw.choice(list(_KINDS))
            for i in range(draw.integer(kind == "dense", 2))
        }
        for part in ("context", "feature_list")
        for kind in kinds
    }
    dense, lists = groups["context_dense"], groups["feature_list_dense"]
    shapes = {key: draw.choice([[], [2], [2, 1]]) for key in dense | lists}
    records = [_record(draw, groups, shapes) for _ in range(3)]
    is_single = "Single" in op or ("V2" in op and draw.chance(0.4))
    records = strings(records[0] if is_single else records[: draw.integer(1, 3)])
    defaults = [draw.array([0] if draw.chance(0.2) else shapes[x], dense[x]) for x in dense]
    optional = [key.encode() for key in lists if draw.chance(0.7)]
    keys = [[key.encode() for key in types] for types in groups.values()]
    attrs = {}
    for group, types in groups.items():
        if "ragged" in group:
            attrs[f"{group}_value_types"] = list(types.values())
            attrs[f"{group}_split_types"] = [draw.choice(INDEX_TYPES) for _ in types]
            continue
        if "dense" in group:
            attrs[f"{group}_shapes"] = [shapes[key] for key in types]
        if group != "context_dense":
            attrs[f"{group}_types"] = list(types.values())
        if "Single" not in op and (group != "context_dense" or "V2" not in op):
            attrs[f"N{group}"] = len(types)
    if "V2" in op:
        flags = np.array([key.encode() in optional for key in lists])
        case = exactly(op, records, strings([]), *map(strings, keys), flags, defaults, **attrs)
        return _without_outer_splits(case) if is_single else case
    if "Single" in op:
        inputs = ([strings(key) for key in group] for group in keys)
        return exactly(op, records, strings(optional), *inputs, defaults, strings(b""), **attrs)
    attrs |= {f"{group}_keys": list(types) for group, types in groups.items()}
    attrs["feature_list_dense_missing_assumed_empty"] = optional
    return exactly(op, records, strings([]), defaults, **attrs)


@generates("DecodeJSONExample")
def from_json(op, draw):
    example = protos.Example()
    keys = draw.random.permutation(["é", "a", "z"]).tolist()
    for key in keys:
        _fill(draw, example.features.feature[key], draw.choice(list(_KINDS)), None)
    fields = json_format.MessageToDict(example, preserving_proto_field_name=draw.chance())
    text = json.dumps(
        {"features": {"feature": {key: fields["features"]["feature"][key] for key in keys}}}
    )
    return call(op, strings([text.encode(), b"{}" if draw.chance(0.8) else b'{"a": 1}']))
