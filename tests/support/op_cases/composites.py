from opweave import ops
from opweave.ops import raw
from support.draw import FLOATS, INDEX_TYPES
from support.index_cases import (
    MOVED_TYPES,
    data,
    row_splits,
)
from support.op_cases import generates, program


def _ragged(draw, dtypes=MOVED_TYPES):
    nested, rows, index_type = [], draw.integer(1, 4), draw.choice(INDEX_TYPES)
    for _ in range(draw.integer(0, 3)):
        nested.append(row_splits(draw, rows).astype(index_type))
        rows = nested[-1][-1]
    dtype = draw.in_turn(dtypes)
    values = draw.array([rows, *draw.shape(0, 1, empty=False)], dtype)
    return nested, values, {"Tvalues": dtype, "Tsplits": index_type}


@generates("RaggedTensorToVariant", "RaggedTensorFromVariant")
def round_trip(op, draw):
    nested, values, types = _ragged(draw)
    is_batched = draw.chance(0.7)
    inner = max(len(nested) - is_batched, 0)
    picks = draw.array(draw.shape(0, 2, empty=False) if nested else [2], "int32", 0, 0)
    outer = picks.ndim if is_batched else 0
    if nested and is_batched:
        picks = draw.array(picks.shape, "int32", 0, len(nested[0]) - 2)
    ranks = {"input_ragged_rank": draw.choice([inner, -1])}
    ranks["output_ragged_rank"] = (inner + outer if nested else 0) + (
        is_batched and draw.chance(0.1)
    )

    def function(values, picks, *nested):
        encoded = raw.RaggedTensorToVariant(
            list(nested), values, batched_input=is_batched, Tsplits=types["Tsplits"]
        )
        chosen = ops.gather(encoded, picks) if is_batched else encoded
        return raw.SerializeTensor(chosen), raw.RaggedTensorFromVariant(chosen, **ranks, **types)

    return program(function, values, picks, *nested)


@generates("RaggedTensorToVariantGradient")
def gradient(op, draw):
    nested, values, types = _ragged(draw, FLOATS[:2])
    is_batched, adds = draw.chance(), draw.chance()

    def function(values, *nested):
        encoded = raw.RaggedTensorToVariant(
            list(nested), values, batched_input=is_batched, Tsplits=types["Tsplits"]
        )
        if adds and not is_batched:
            encoded = raw.AddN([encoded, raw.ZerosLike(encoded), encoded])
        splits = nested[0] if nested else ops.constant(0, types["Tsplits"])
        grad = getattr(raw, op)(encoded, splits, ops.shape(values), Tvalues=types["Tvalues"])
        return ops.reshape(grad, ops.shape(values))  # TensorFlow drops the axis of a lone row.

    return program(function, values, *nested)


@generates("CompositeTensorVariantFromComponents", "CompositeTensorVariantToComponents")
def components(op, draw):
    parts = [data(draw), draw.array([2], "int64")]
    kinds = [3, 3 if draw.chance(0.8) else 1]
    written, read = (bytes([0x0A, 2, 0x08, kind]) for kind in kinds)
    count = 2 if draw.chance(0.9) else 1

    def function(*xs):
        encoded = raw.CompositeTensorVariantFromComponents(list(xs), metadata=written)
        text, types = raw.SerializeTensor(encoded), [x.dtype for x in xs[:count]]
        parsed = raw.ParseTensor(text, out_type="variant")
        return text, raw.CompositeTensorVariantToComponents(
            parsed, metadata=read, Tcomponents=types
        )

    return program(function, *parts)
